"""The summary's options, its named rows, its intervals and its rendering."""

import html
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import cvxrobust as cr

SIMULATION = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "coverage.py"))


@pytest.mark.parametrize(("name", "noise"), [("RSBN", "uneven"), ("Huber", "clustered"), ("l1", "even")])
def test_intervals_cover(name, noise):
    shares = SIMULATION["coverage"](SIMULATION["MODELS"][name], SIMULATION[noise], 200, 250)
    assert 0.92 <= shares.mean() <= 0.98


def test_prediction_intervals_cover_skewed_noise():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((22_000, 2))
    y = X[:, 0] + rng.exponential(size=22_000)
    limits = (
        cr.MRegressor().fit(X[:2000], y[:2000]).summary(X[:2000], y[:2000], level=0.9).prediction_interval(X[2000:])
    )
    assert_allclose([np.mean(y[2000:] < limits["lower"]), np.mean(y[2000:] > limits["upper"])], 0.05, atol=0.015)


def test_bootstrap_is_seeded_and_near_the_sandwich(base, capsys):
    model = cr.MRegressor().fit(*base)
    before = model.coef_.copy(), model.scale_, model.loss_
    few = [model.summary(*base, cov="bootstrap", resamples=4, random_state=seed).table for seed in (0, 0, 1)]
    assert few[0].equals(few[1])
    assert not few[0].equals(few[2])
    assert capsys.readouterr().err == ""
    table = model.summary(*base, cov="bootstrap", resamples=200, progress=True).table
    assert "Bootstrap" in capsys.readouterr().err
    assert_allclose(table["std_error"], model.summary(*base).table["std_error"], rtol=0.2)
    np.testing.assert_equal((model.coef_, model.scale_, model.loss_), before)


def test_bootstrap_resamples_clusters(base):
    X, y, groups = np.repeat(base[0], 9, axis=0), np.repeat(base[1], 9), np.repeat(np.arange(200), 9)
    table = cr.MRegressor().fit(X, y).summary(X, y, cov="bootstrap", groups=groups, resamples=150).table
    assert_allclose(table["std_error"], cr.MRegressor().fit(*base).summary(*base).table["std_error"], rtol=0.2)


@pytest.mark.parametrize("model", [cr.MRegressor(), cr.MMRegressor()], ids=repr)
@pytest.mark.parametrize(("width", "bad"), [(1, 30), (3, 30), (10, 60)])
def test_a_clump_of_leverage_points_is_named(model, width, bad):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_normal((200, width)), index=np.arange(200) + 1000)
    y = 2 * X[0] + rng.standard_normal(200)
    X.iloc[:bad, 0], y.iloc[:bad] = 10.0, -10.0
    summary = model.fit(X, y).summary(X, y)
    assert set(summary.leverage_points[:bad]) == set(X.index[:bad])
    assert len(summary.leverage_points) <= bad + 2
    assert str(summary.leverage_points[0]) in str(summary)
    assert ("Compare with MMRegressor" in " ".join(summary.notes)) == isinstance(model, cr.MRegressor)


def test_dummies_and_rows_of_no_weight_are_not_named(base):
    X, y, weights = np.column_stack([base[0], np.arange(200) % 7 == 0]), base[1], np.ones(200)
    X[3, 0], y[3], weights[3] = 1e3, -1e3, 0
    summary = cr.MRegressor().fit(X, y, weights).summary(X, y, weights)
    assert len(summary.leverage_points) <= 1
    assert 3 not in summary.diagnostics.index


@pytest.mark.filterwarnings("ignore:The formula dropped")
def test_formula_with_dropped_rows_groups_and_terms(base):
    frame = pd.DataFrame({"x": base[0][:, 0], "y": base[1], "f": list("abcd") * 50, "g": np.arange(200) // 10})
    frame.loc[5, "x"], frame.loc[9, "y"] = np.nan, 100
    complete = frame.dropna()
    summary = cr.MRegressor(formula="y ~ x + f").fit(frame).summary(frame, groups="g")
    other = cr.MRegressor(formula="y ~ x + f").fit(complete).summary(complete, groups=[f"g{g}" for g in complete["g"]])
    assert_allclose(summary.table, other.table)
    assert summary.outliers[0] == 9
    assert "dropped" in str(summary)
    assert summary.wald_test("f") == summary.wald_test(np.eye(5)[2:])
    assert summary.wald_test("f").df == (3, 17)
    assert summary.wald_test("x", 2.0) == summary.wald_test("x = 2")
    assert_allclose(summary.wald_test("`f[T.b]` = 0").p_value, summary.table.loc["f[T.b]", "p_value"])
    assert summary.confidence_interval(complete).index.equals(complete.index)


def test_names_stay_text_in_html(base):
    names = ["<b>a</b>", "$b$ & c", "long " * 30]
    X, y = pd.DataFrame(base[0], columns=names, index=[f"<i>{i}" for i in range(200)]), base[1]
    page = cr.MRegressor().fit(X, y).summary(X, y)._repr_html_()
    assert all(html.escape(name.strip()) in page for name in names)
    assert "<b>" not in page
    assert "<i>" not in page


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cov": "HC3"}, "cov must be"),
        ({"cov": "cluster"}, "needs groups"),
        ({"cov": "hac", "groups": np.arange(200)}, "cannot use groups"),
        ({"groups": np.arange(5)}, "each of the 200 rows"),
        ({"groups": "g"}, "not a column"),
        ({"groups": [1, None] * 100}, "first in row 1"),
        ({"level": 95}, "level"),
        ({"lags": 3}, "only for"),
        ({"cov": "hac", "lags": -1}, "lags"),
        ({"cov": "hac", "lags": 200}, "lags"),
        ({"cov": "bootstrap", "resamples": 1}, "resamples"),
        ({"sample_weight": np.arange(200)}, "not the data"),
    ],
)
def test_bad_options_are_named(base, options, message):
    with pytest.raises(ValueError, match=message):
        cr.MRegressor().fit(*base).summary(*base, **options)


@pytest.mark.parametrize(
    "hypothesis", ["x9", "x0 * x1 = 0", "x0 +", "", [1, 0], [], ["x0 = 1", "x0 = 2"], [np.nan] * 4]
)
def test_bad_hypotheses_are_refused(base, hypothesis):
    with pytest.raises(ValueError, match=r"hypothesis|linear equation"):
        cr.MRegressor().fit(*base).summary(*base).wald_test(hypothesis)
