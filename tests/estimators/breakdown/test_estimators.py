import pickle

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from sklearn.utils.estimator_checks import check_estimator

from cvxrobust import CMRegressor, MMRegressor, SRegressor, TauRegressor
from tests.estimators.breakdown.cases import CRITERIA, ESTIMATORS, base, every_estimator, mean_rho, unknowns


@every_estimator
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_scikit_learn_checks(estimator):
    check_estimator(estimator())


@every_estimator
@settings(max_examples=4)
@given(seed=st.integers(0, 2**31))
def test_regression_scale_and_affine_equivariance(estimator, seed):
    rng = np.random.default_rng(seed)
    X, y = base(40, seed)
    y[:8] += 10
    mixing, origin, slopes = rng.normal(size=(3, 3)), 10 * rng.normal(size=3), 10 * rng.normal(size=3)
    unit, order = rng.choice([-1, 1]) * 10 ** rng.uniform(-6, 6), rng.permutation(40)
    model = estimator().fit(X, y)
    other = estimator().fit((X @ mixing + origin)[order], unit * (y + X @ slopes + 5)[order])
    assert_allclose(other.predict(X @ mixing + origin) / unit, model.predict(X) + X @ slopes + 5, atol=1e-5)
    assert other.scale_ == pytest.approx(abs(unit) * model.scale_, rel=1e-5)


@pytest.mark.parametrize("estimator", CRITERIA)
def test_penalised_fit_under_constraints_minimises_its_definition(estimator):
    X, y = base(60)
    model = estimator(penalty=lambda b: 0.2 * cp.sum_squares(b), constraints=lambda b: [cp.sum(b) == 1, b >= -0.5])
    model.fit(X, y)

    def objective(z):
        coef = np.array([1 - z[0] - z[1], z[0], z[1]])
        return CRITERIA[estimator](y - X @ coef - z[2], 0.5 * 56 / 60) + 0.2 * coef @ coef

    other = minimize(objective, [0, 0, 1], method="SLSQP", bounds=[(-0.5, 2), (-0.5, 2), (None, None)], tol=1e-12)
    assert model.coef_.sum() == pytest.approx(1, abs=1e-9)
    assert model.coef_.min() >= -0.5
    assert objective(unknowns(model)[1:]) <= other.fun + 1e-9


def test_penalised_mm_is_stationary_at_the_penalised_s_scale():
    X, y = base()
    model, first = (kind(penalty=lambda b: 0.1 * cp.norm1(b)).fit(X, y) for kind in (MMRegressor, SRegressor))
    cutoff, r = 4.685065 * first.scale_, y - model.predict(X)
    first_r = y - first.predict(X)
    factor = first.scale_**2 / np.mean(np.maximum(1 - (first_r / cutoff) ** 2, 0) ** 2 * first_r**2)
    slopes = [
        factor * cutoff**2 / 6 * (mean_rho(r + 1e-6 * x, cutoff) - mean_rho(r - 1e-6 * x, cutoff)) / 2e-6 for x in X.T
    ]
    assert model.scale_ == first.scale_
    assert_allclose(slopes, 0.1 * np.sign(model.coef_), atol=1e-6)


@every_estimator
def test_slack_constraints_change_nothing(estimator):
    X, y = base(80)
    held = estimator(constraints=lambda b: [cp.norm2(b) <= 10]).fit(X, y)
    assert_allclose(unknowns(held), unknowns(estimator().fit(X, y)), atol=1e-4)


@every_estimator
def test_constraints_can_rule_out_the_free_optimum(estimator):
    rng = np.random.default_rng(0)
    x = rng.uniform(-5, 5, size=200)
    y = np.where(np.arange(200) < 96, -3 * x + 0.01 * rng.normal(size=200), 3 * x + rng.normal(size=200))
    assert estimator(constraints=lambda b: [b >= 0]).fit(x[:, None], y).coef_[0] >= 0
    assert SRegressor(constraints=lambda b: [b >= 0]).fit(x[:, None], y).coef_[0] == pytest.approx(3, abs=0.3)


@every_estimator
@pytest.mark.parametrize("constraints", [None, lambda b: [b >= 0, cp.sum(b) <= 40]])
def test_resists_thirty_percent_of_bad_leverage(estimator, constraints):
    # A slope of 15 is thrice the largest bias that any of the four can have at this contamination.
    for seed in range(2):
        rng = np.random.default_rng(seed)
        X, noise = rng.normal(size=(200, 5)), rng.normal(size=200)
        X[:60] = 0.1 * X[:60] + [10, 0, 0, 0, 0]
        noise[:60] = 0.1 * noise[:60] + 150
        model = estimator(constraints=constraints).fit(X, X.sum(axis=1) + noise)
        assert np.abs(model.coef_ - 1).max() < 0.5
        assert not model.weights_[:60].any()


@pytest.mark.parametrize("clusters", [1, 2])
def test_finds_the_clean_fit_where_hardly_a_random_start_is_clean(clusters):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X, y = rng.normal(size=(1000, 30)), rng.normal(size=1000)
        X[np.arange(300), np.arange(300) % clusters] += 10
        y[:300] += 200
        assert np.abs(MMRegressor().fit(X, y).coef_).max() < 0.3


@pytest.mark.parametrize("estimator", [MMRegressor, CMRegressor, TauRegressor])
@pytest.mark.parametrize("efficiency", [0.85, 0.95])
def test_score_has_the_stated_efficiency(estimator, efficiency):
    # The error is the mean of x psi(r) / E psi', so one large sample measures its variance.
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(100_000, 1)), rng.normal(size=100_000)
    model = estimator(efficiency=efficiency).fit(X, y)
    score = model._estimating_equation()
    assert np.mean(score.psi_prime(y)) ** 2 / np.mean(score.psi(y) ** 2) == pytest.approx(efficiency, abs=0.01)
    assert model.scale_ == pytest.approx(1, abs=0.01)


def test_hundred_rows_of_fifteen_columns_converge_for_every_seed():
    for seed in range(40):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(100, 15))
        model = ESTIMATORS[seed % 4](random_state=seed).fit(X, X.sum(axis=1) + rng.normal(size=100))
        assert model.status_ == "optimal"
        assert 0.6 < model.scale_ < 1.6


def test_random_state():
    X, y = base(60)
    model = MMRegressor().fit(X, y)
    assert_array_equal(MMRegressor().fit(X, y).coef_, model.coef_)
    for state in (None, 7, np.random.RandomState(1), np.random.default_rng(1)):
        assert_allclose(MMRegressor(random_state=state).fit(X, y).coef_, model.coef_, atol=1e-6)


@every_estimator
def test_summary_survives_pickling_and_is_near_least_squares_on_clean_data(estimator):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(5000, 2)), rng.normal(size=5000)
    errors = pickle.loads(pickle.dumps(estimator().fit(X, y))).summary(X, y).table["std_error"]
    assert_allclose(errors, (5000 * (0.2868 if estimator is SRegressor else 0.95)) ** -0.5, rtol=0.2)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (SRegressor(breakdown=0.6), "breakdown"),
        (MMRegressor(efficiency=1.0), "efficiency"),
        (TauRegressor(efficiency=0.1), "efficiency"),
        (CMRegressor(efficiency=0.4), "jumps"),
        (MMRegressor(max_iter=0), "max_iter"),
        (MMRegressor(random_state=-1), "random_state"),
    ],
)
def test_bad_parameters_are_named(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*base(20))
