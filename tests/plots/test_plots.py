"""Each plot draws the numbers that it claims to, on the axes that it is given."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError

import cvxrobust as cr
from cvxrobust import plots

NAMES = ["_hidden", r"$\nonsense$", "plain", "noise"]


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def data():
    """Row 0 is an outlier, row 1 a good leverage point and row 2 a bad one."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(-2, 2, (100, 4)), columns=NAMES, index=[rf"$\row{i}$" for i in range(100)])
    X.iloc[1:3, 3] = 20.0
    y = X @ [3, -2, 1, 0] + rng.uniform(-1, 1, 100)
    y.iloc[0], y.iloc[2] = 1e30, 100
    return X, y


@pytest.fixture(scope="module")
def summary(data):
    return cr.MMRegressor().fit(*data).summary(*data)


@pytest.fixture(scope="module")
def model(data):
    X, y = data
    return cr.MRegressorCV(strengths=8, cv=3).fit(X[3:], y[3:])


def lines(ax):
    ax.figure.canvas.draw()  # a label that is read as mathematics fails here
    return {line.get_label(): line.get_xydata() for line in ax.lines}


@pytest.mark.parametrize("kind", ["rho", "psi"])
def test_loss_curves(kind):
    drawn = lines(plots.loss_curves({"a": cr.Huber(), "b": cr.RSBN(2.0)}, kind))
    for label, loss in (("a", cr.Huber(1.345)), ("b", cr.RSBN(2.0))):
        assert_allclose(drawn[label][:, 1], getattr(loss, kind)(drawn[label][:, 0]))
    assert drawn["a"][-1, 0] == 5


def test_a_jump_is_left_open():
    assert np.isnan(lines(plots.loss_curves(cr.DeadZone(1.0), "psi"))["DeadZone(delta=1.0)"]).sum() == 2


@pytest.mark.parametrize("plot", [plots.residuals, plots.normal_quantiles, plots.outlier_map])
def test_diagnostics_draw_every_row_and_name_the_worst(summary, plot):
    ax = plt.subplots()[1]
    assert plot(summary, ax=ax) is ax
    assert len(plt.get_fignums()) == 1
    lines(ax)
    heights = np.concatenate([line.get_ydata() for line in ax.lines if line.get_linestyle() == "None"])
    assert_allclose(np.sort(heights), np.sort(summary.diagnostics["standardized"]))
    assert ax.texts[0].get_text() == r"\$\row0\$"
    assert ax.get_yscale() == "symlog"
    assert not plot(summary, labels=0).texts


def test_the_outlier_map_sorts_the_rows(summary):
    drawn, rows = lines(plots.outlier_map(summary)), summary.diagnostics[["distance", "standardized"]]
    for row, kind in enumerate(["outlier", "good leverage point", "bad leverage point"]):
        assert_allclose(drawn[kind], rows.iloc[[row]])


@pytest.mark.parametrize("plot", [plots.residuals, plots.normal_quantiles, plots.outlier_map])
def test_an_exact_fit_is_drawn_in_the_units_of_y(plot):
    X = np.arange(30.0)[:, None]
    y = 3 + 2 * X[:, 0] + 7 * (X[:, 0] == 4)
    assert_allclose(lines(plot(cr.MRegressor().fit(X, y).summary(X, y)))["outlier"][:, 1], [7])


def test_coefficient_path(model):
    ax = plots.coefficient_path(model)
    assert_allclose(lines(ax)["plain"], np.column_stack([model.strengths_, model.coef_path_[:, 2]]))
    assert [text.get_text().strip() for text in ax.get_legend().texts][:3] == ["_hidden", r"\$\nonsense\$", "plain"]


def test_cv_curve(model):
    drawn = lines(plots.cv_curve(model))
    assert_allclose(drawn["mean over the splits"], np.column_stack([model.strengths_, model.cv_mean_]))
    assert drawn["1se rule (chosen)"][0, 0] == model.strength_


def test_bad_input_is_named_and_draws_nothing(model):
    X, y = np.arange(40)[:, None] % 2, np.random.default_rng(0).standard_normal(40)
    for call, error, message in [
        (lambda: plots.residuals(model), TypeError, "summary"),
        (lambda: plots.cv_curve(cr.MRegressor()), TypeError, "MRegressorCV"),
        (lambda: plots.coefficient_path(cr.MRegressorCV()), NotFittedError, "not fitted"),
        (lambda: plots.loss_curves("huber"), ValueError, "losses"),
        (lambda: plots.loss_curves(cr.L1(), "weight"), ValueError, "kind"),
        (lambda: plots.outlier_map(cr.MRegressor().fit(X, y).summary(X, y)), ValueError, "continuous"),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert not plt.get_fignums()


def test_losses_in_different_units_can_be_rescaled():
    ax = cr.plots.loss_curves([cr.RSBN(0.005), cr.Huber(0.005)], "psi", rescale=True)
    assert [line.get_ydata().max() for line in ax.lines[1:]] == [1, 1]
