"""A summary prints only what is valid, and says why the rest is missing."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import cvxrobust as cr

TESTS = ["statistic", "p_value", "lower", "upper"]


def summary(X, y, options=None, **parameters):
    return cr.MRegressor(**parameters).fit(X, y).summary(X, y, **options or {})


def assert_missing(found, reason):
    assert found.table.drop(columns="estimate").isna().all(axis=None)
    assert reason in " ".join(found.notes)
    assert "nan" not in str(found).lower()
    with pytest.raises(ValueError, match=reason):
        found.wald_test("x0")


@pytest.mark.parametrize("options", [{}, {"cov": "classical"}, {"cov": "hac"}, {"groups": np.arange(200) // 10}])
@pytest.mark.parametrize("loss", [cr.Huber(), cr.L1()])
def test_an_equality_is_a_substitution(base, loss, options):
    X, y = base
    constrained = summary(X, y, options, loss=loss, constraints=lambda b: [cp.sum(b) == 1, 2 * cp.sum(b) == 2])
    reduced = summary(X[:, :2] - X[:, 2:], y - X[:, 2], options, loss=loss)
    assert_allclose(constrained.table[:3], reduced.table, rtol=1e-4)
    assert_allclose(constrained.covariance.iloc[3, 3], reduced.covariance.iloc[1:, 1:].to_numpy().sum(), rtol=1e-4)
    with pytest.raises(ValueError, match="settle"):
        constrained.wald_test("x0 + x1 + x2 = 1")


def test_a_fixed_coefficient_has_no_test(base):
    X, y = base
    found = summary(X, y, constraints=lambda b: [b[2] == 0, b[2] >= 0])
    assert_allclose(found.table[:3], summary(X[:, :2], y).table, rtol=1e-5)
    assert found.table.loc["x2", "std_error"] == 0
    assert np.isnan(found.table.loc["x2", "p_value"])
    assert "fix x2" in str(found)


def test_a_constraint_identifies_a_full_set_of_dummies(base):
    X, y = np.eye(4)[np.arange(200) % 4], base[1]
    found, coded = summary(X, y, constraints=[cr.SumTo(0)]), summary(X[:, :3] - X[:, 3:], y)
    assert_allclose(found.table[:4], coded.table, rtol=1e-5)
    assert_allclose(found.wald_test(["x0", "x1", "x2", "x3"])[:2], coded.wald_test(["x0", "x1", "x2"])[:2], rtol=1e-5)


@pytest.mark.parametrize("size", [cp.max, cp.sum, cp.norm1, cp.norm2, cp.sum_squares, cp.log_sum_exp])
@pytest.mark.parametrize("loss", [cr.RSBN(), cr.L1()])
def test_an_inequality_matters_only_if_it_binds(base, loss, size):
    free = summary(*base, loss=loss)
    reached = size(free.table["estimate"].to_numpy()[1:]).value
    slack = summary(*base, loss=loss, constraints=lambda b: [size(b) <= 1.05 * reached])
    assert_allclose(slack.table["std_error"], free.table["std_error"], rtol=1e-3)
    assert_missing(summary(*base, loss=loss, constraints=lambda b: [size(b) <= 0.95 * reached]), "is active")


@pytest.mark.parametrize("penalty", [cr.Lasso(0.1), cr.Ridge(0.1), cr.FusedLasso(0.1), lambda b: 0.1 * cp.norm2(b)])
def test_a_penalty_leaves_no_formula(base, penalty):
    assert_missing(summary(*base, penalty=penalty), "penalty")


@pytest.mark.parametrize("parameters", [{"penalty": cr.Lasso(0.5)}, {"constraints": lambda b: [b >= [0, -5, 1]]}])
def test_the_bootstrap_gives_only_a_spread_away_from_kinks(base, parameters):
    table = summary(*base, {"cov": "bootstrap", "resamples": 10}, **parameters).table
    assert table["std_error"].isna().tolist() == [False, False, False, True]
    assert table[TESTS].isna().all(axis=None)


@pytest.mark.filterwarnings("ignore:.*tied")
@pytest.mark.parametrize("model", [cr.MRegressor(), cr.MRegressor(cr.L1()), cr.MMRegressor()], ids=repr)
@pytest.mark.parametrize("cov", ["sandwich", "classical", "bootstrap"])
def test_ties_give_a_reason_and_no_zero_errors(base, model, cov):
    X, y = base[0], np.where(np.arange(200) % 3, 0.0, base[1])
    found = model.fit(X, y).summary(X, y, cov=cov)
    assert_missing(found, "ties in y")
    assert sorted(found.outliers) == list(range(0, 200, 3))


def test_a_minority_of_ties_on_a_kink(base):
    y = np.where(np.arange(200) % 3, base[1] - base[0] @ [2, -1, 0.5] - 1, 0.0)
    assert_missing(summary(base[0], y, loss=cr.L1()), "tied on a kink")


def test_too_few_rows(base):
    X, y = base
    assert_missing(summary(X[:4, :1], y[:4], loss=cr.L1()), "too few residuals")
    assert_missing(summary(X[:4], y[:4], loss=cr.Squared()), "exact fit")
    assert_missing(summary(X, y, loss=cr.DeadZone(1e3)), "too few residuals")
    assert_missing(summary(X, y, loss=cr.Quantile(0.999)), "too few residuals")


@pytest.mark.parametrize("loss", [cr.Huber(1e-5), cr.RSBN(1e-5)])
def test_a_narrow_core_has_the_errors_of_l1(base, loss):
    assert_allclose(
        summary(*base, loss=loss).table["std_error"], summary(*base, loss=cr.L1()).table["std_error"], rtol=0.15
    )


@pytest.mark.parametrize("model", [cr.MMRegressor(), cr.TauRegressor()], ids=repr)
@pytest.mark.parametrize("cov", ["sandwich", "classical", "hac"])
@pytest.mark.parametrize("far", [30.0, 9.97e36])
def test_rejected_leverage_points_add_no_information(base, model, cov, far):
    X, y = base
    clean, spoilt = model.fit(X[3:], y[3:]).summary(X[3:], y[3:], cov=cov), np.vstack([np.full((3, 3), far), X[3:]])
    found = model.fit(spoilt, y).summary(spoilt, y, cov=cov)
    assert_allclose(found.table["std_error"], clean.table["std_error"], rtol=0.05)


def test_a_rare_level_has_few_degrees_of_freedom(base):
    df = summary(np.column_stack([base[0], np.arange(200) < 3]), base[1]).df
    assert 2 <= df["x3"] <= 4
    assert df["x0"] == 195


@pytest.mark.filterwarnings("ignore:.*aliased")
@pytest.mark.parametrize("model", [cr.MRegressor(), cr.MMRegressor()], ids=repr)
@pytest.mark.parametrize("options", [{}, {"cov": "bootstrap", "resamples": 3}])
def test_aliased_columns_have_no_error(base, model, options):
    X, y = base
    plain, padded = model.fit(X, y).summary(X, y, **options), np.column_stack([X, X[:, 0], np.full(200, 7.0)])
    found = model.fit(padded, y).summary(padded, y, **options)
    assert_allclose(found.table[:4], plain.table, rtol=1e-5)
    assert found.table[4:].drop(columns="estimate").isna().all(axis=None)
    assert "x3, x4" in found.notes[0]
    assert_allclose(found.confidence_interval(padded), plain.confidence_interval(X), atol=1e-6)


def test_a_level_of_one_row_has_an_error_like_the_noise(base):
    X, y = np.column_stack([base[0], np.arange(200) == 0]), base[1]
    found = summary(X, y)
    assert 0.8 < found.table.loc["x3", "std_error"] / found.scale < 1.5


def test_cluster_dummies_have_no_cluster_error(base):
    frame = pd.DataFrame({"x": base[0][:, 0], "y": base[1], "g": np.arange(200) // 10})
    model = cr.MRegressor(formula="y ~ x + C(g)").fit(frame)
    found = model.summary(frame, groups="g")
    assert found.table["std_error"].dropna().index.tolist() == ["x"]
    assert "single clusters" in str(found)
    assert "undetermined" in str(model.summary(frame, groups="g", cov="bootstrap"))


def test_one_cluster_or_too_many_equations(base):
    assert_missing(summary(*base, {"groups": np.zeros(200)}), "one cluster")
    with pytest.raises(ValueError, match="too few"):
        summary(*base, {"groups": np.arange(200) % 3}).wald_test(["x0", "x1", "x2"])


def test_a_cross_validated_fit_is_penalised(base):
    model = cr.MRegressorCV(strengths=5, cv=2).fit(*base)
    assert_missing(model.summary(*base), "penalty")
    assert model.summary(*base, cov="bootstrap", resamples=5).table.loc["x0", "std_error"] > 0
