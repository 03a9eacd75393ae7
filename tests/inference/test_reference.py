"""Standard errors and tests against R and statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import cvxrobust as cr

DATA_SETS = ["stackloss", "starsCYG", "hbk", "phones", "engel", "coleman", "education"]


@pytest.fixture(params=DATA_SETS)
def classic(request, reference, answers):
    answer = answers[request.param]
    frame = pd.read_csv(reference / answer["file"])
    X = frame[answer["predictors"]].astype(dict.fromkeys(answer["factors"], "category"))
    return X, frame[answer["response"]], answer


@pytest.mark.parametrize("scale", ["mad", "proposal2"])
def test_classical_errors_match_rlm(classic, scale):
    X, y, answer = classic
    table = cr.MRegressor(cr.Huber(), scale=scale).fit(X, y).summary(X, y, cov="classical").table
    assert_allclose(table["std_error"], answer[f"rlm_huber_{scale}"]["se"], rtol=1e-6)


def test_mm_errors_and_r_squared_match_lmrob(classic):
    X, y, answer = classic
    summary, lmrob = cr.MMRegressor().fit(X, y).summary(X, y), answer["lmrob_MM"]
    assert_allclose(summary.table["std_error"], lmrob["se"], rtol=1e-5)
    # lmrob's consistency factor, 1.207617, is right to five decimals only.
    assert_allclose(summary.r_squared, lmrob["r_squared"], atol=3e-6)
    assert_allclose(summary.adjusted_r_squared, lmrob["adj_r_squared"], atol=3e-6)


@pytest.mark.parametrize(("name", "rows"), [("hbk", range(14)), ("starsCYG", [6, 10, 19, 29, 33])])
def test_known_leverage_points_are_named(reference, answers, name, rows):
    frame, answer = pd.read_csv(reference / f"{name}.csv"), answers[name]
    X, y = frame[answer["predictors"]], frame[answer["response"]]
    assert sorted(cr.MRegressor().fit(X, y).summary(X, y).leverage_points) == list(rows)


@pytest.mark.parametrize(("cov", "theirs"), [("classical", "nonrobust"), ("sandwich", "HC3")])
def test_least_squares_matches_statsmodels(base, cov, theirs):
    X, y = base
    summary = cr.MRegressor(cr.Squared()).fit(X, y).summary(X, y, cov=cov, level=0.9)
    ols = sm.OLS(y, sm.add_constant(X)).fit(cov_type=theirs, use_t=True)
    assert list(summary.table) == ["estimate", "std_error", "statistic", "p_value", "lower", "upper"]
    assert_allclose(summary.table, np.column_stack([ols.params, ols.bse, ols.tvalues, ols.pvalues, ols.conf_int(0.1)]))
    assert_allclose(summary.covariance, ols.cov_params())
    assert_allclose([summary.r_squared, summary.adjusted_r_squared], [ols.rsquared, ols.rsquared_adj])
    ours, test = summary.wald_test(["x0 + 2 * x1 = 0", "x2 = 0.4"]), ols.f_test("x1 + 2 * x2 = 0, x3 = 0.4")
    assert_allclose([ours.statistic, ours.p_value], [test.fvalue, test.pvalue])
    band = ols.get_prediction(sm.add_constant(X)[:5]).conf_int(alpha=0.1)
    assert_allclose(summary.confidence_interval(X[:5])[["lower", "upper"]], band)


def test_cluster_errors_of_least_squares_are_the_jackknife(base):
    X, y = base
    groups, design = np.repeat(np.arange(20), [2, 18] * 10), sm.add_constant(X)
    model = cr.MRegressor(cr.Squared()).fit(X, y)
    moves = np.array([np.linalg.lstsq(design[groups != g], y[groups != g])[0] for g in range(20)])
    moves -= np.append(model.intercept_, model.coef_)
    summary = model.summary(X, y, groups=groups)
    assert_allclose(summary.table["std_error"], np.sqrt(19 / 20 * np.sum(moves**2, axis=0)), rtol=1e-3)
    assert set(summary.df) == {19}


@pytest.mark.parametrize("lags", [0, 7])
def test_hac_errors_match_statsmodels_in_a_long_series(lags):
    rng = np.random.default_rng(0)
    X = np.cumsum(rng.standard_normal((120_003, 2)), axis=0)
    X = X[3:] - X[:-3]
    y = X[:, 0] + np.convolve(rng.standard_normal(120_004), np.ones(5), "valid")
    ols = sm.OLS(y, sm.add_constant(X)).fit(cov_type="HAC", cov_kwds={"maxlags": lags})
    table = cr.MRegressor(cr.Squared()).fit(X, y).summary(X, y, cov="hac", lags=lags).table
    assert_allclose(table["std_error"], ols.bse, rtol=2e-4)


@pytest.mark.parametrize("cov", ["sandwich", "classical"])
@pytest.mark.parametrize(
    ("loss", "deviation"),
    [(cr.L1(), 1.2533), (cr.Quantile(0.9), 1.7094), (cr.DeadZone(1.0), 1.1640), (cr.Huber(), 1.0260)],
)
def test_errors_reach_their_limits_under_normal_noise(loss, deviation, cov):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((100_000, 1)), rng.standard_normal(100_000)
    table = cr.MRegressor(loss).fit(X, y).summary(X, y, cov=cov).table
    assert_allclose(table["std_error"] * np.sqrt(100_000), deviation, rtol=0.08)
