"""The summary's options, its named rows, its intervals and its rendering."""

import html
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import cvxrobust as cr

SIMULATION = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "coverage.py"))


@pytest.mark.parametrize(
    ("name", "noise"), [("RSBN", "uneven"), ("Huber", "clustered"), ("l1", "uneven"), ("S", "even")]
)
def test_intervals_cover(name, noise):
    shares = SIMULATION["coverage"](SIMULATION["MODELS"][name], SIMULATION[noise], 200, 250)
    assert 0.92 <= shares.mean() <= 0.98


def test_a_quantile_interval_without_columns_is_that_of_the_order_statistics():
    frame = pd.DataFrame({"y": np.random.default_rng(0).exponential(size=2001)})
    summary = cr.MRegressor(cr.Quantile(0.8), formula="y ~ 1").fit(frame).summary(frame)
    known = stats.quantile_test(frame["y"], p=0.8).confidence_interval()
    ranks = [np.searchsorted(np.sort(frame["y"]), limits) for limits in (summary.table.iloc[0, 4:], list(known))]
    assert_allclose(*ranks, atol=2)
    assert "from a sign test" in str(summary)


@pytest.mark.parametrize("loss", [cr.L1(), cr.Quantile(0.3)])
def test_a_sign_test_rejects_zero_just_where_its_interval_excludes_it(base, loss):
    X, y = base
    model = cr.MRegressor(loss).fit(X, y := y - X @ [1.8, -0.8, 0.4])
    for name, p_value in model.summary(X, y).table["p_value"].iloc[1:].items():
        for factor in (0.999, 1.001):
            row = model.summary(X, y, level=1 - factor * p_value).table.loc[name]
            assert (row["lower"] < 0 < row["upper"]) == (factor < 1)


def test_a_rare_level_has_too_few_signs_to_test(base):
    X, y = np.column_stack([base[0], np.arange(200) < 5]), base[1]
    summary = cr.MRegressor(cr.L1()).fit(X, y).summary(X, y)
    assert summary.sign_tested == ["Intercept", "x0", "x1", "x2"]
    assert summary.table.notna().all(axis=None)


@pytest.mark.parametrize("terms", ["bs(x, df=6)", "x + I(x**2) + I(x**3)", "x * g", "np.log(size) + C(k)"])
def test_a_formula_does_not_make_leverage_points(terms):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"x": rng.uniform(-1, 1, 300), "g": rng.choice(["a", "b", "b"], 300), "k": [0, 1, 2, 99, 1] * 60}
    )
    frame.loc[7, "x"] = 9.0
    frame = frame.assign(size=np.exp(3 * frame["x"]), y=rng.normal(size=300))
    assert cr.MRegressor(formula=f"y ~ {terms}").fit(frame).summary(frame).leverage_points == [7]


def test_a_lassos_many_zeros_are_counted_and_not_printed():
    X = np.random.default_rng(0).normal(size=(100, 30))
    y = 5 * X[:, 3] + np.sin(np.arange(100))
    summary = cr.MRegressor(penalty=cr.Lasso(0.5)).fit(X, y).summary(X, y)
    assert len(summary.table) == 31
    for shown in (str(summary), summary._repr_html_()):
        assert "29 coefficients that are 0" in shown
        assert "x3" in shown
        assert "x4" not in shown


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
