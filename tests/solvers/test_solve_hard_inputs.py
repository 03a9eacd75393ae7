"""Ordinary inputs that mislead solvers, through `solve` with its defaults and with every loss."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

import cvxrobust as cr
from tests.solvers.problems import LOSSES, base, fit, regression, stock_value

pytestmark = pytest.mark.parametrize("loss", LOSSES)
X, y = base(201)


def test_timestamps(loss):
    rng = np.random.default_rng(0)
    elapsed = rng.uniform(0, 6e4, (201, 1))
    response = 3e-4 * elapsed[:, 0] + rng.normal(0, 0.1, 201)
    slope = fit(loss, 1.6e12 + elapsed, response, 0.1)[1]
    assert slope == pytest.approx(fit(loss, elapsed, response, 0.1)[1], rel=1e-5)
    assert slope == pytest.approx(3e-4, rel=0.01)


@pytest.mark.parametrize("unit", [1e9, 1e-8])
@pytest.mark.parametrize("norm", [cp.norm1, cp.norm2])
def test_units_of_the_response(loss, unit, norm):
    expected = fit(loss, X, y, constraints=lambda b: [norm(b) <= 2])
    assert_allclose(
        fit(loss, X, unit * y, unit, constraints=lambda b: [norm(b) <= 2 * unit]) / unit, expected, atol=1e-4
    )
    assert_allclose(fit(loss, X, unit * y, unit) / unit, fit(loss, X, y), atol=1e-6)


def test_units_of_the_columns(loss):
    units = np.array([1e-6, 1, 1e6])
    assert_allclose(fit(loss, X * units, y) * np.r_[1, units], fit(loss, X, y), atol=1e-6)


@pytest.mark.parametrize("outlier", [1e9, 1e15, 9.97e36])
def test_one_gross_outlier(loss, outlier):
    assert_allclose(fit(loss, X, np.r_[outlier, y[1:]]), fit(loss, X, np.r_[1e3, y[1:]]), atol=1e-6)


def test_an_exact_fit_to_most_rows(loss):
    x = np.arange(30.0)
    response = 3 + 2 * x + 40 * np.isin(x, [4, 15, 22])
    assert_allclose(fit(loss, x[:, None], response, 1e-7), [3, 2], atol=1e-6)


def test_a_constant_response(loss):
    assert_allclose(fit(loss, X, np.full(201, 7.0), 1e-7), [7, 0, 0, 0], atol=1e-7)
    assert_allclose(fit(loss, X, np.zeros(201), 1e-9), 0, atol=1e-9)


def test_aliased_columns(loss):
    dummies = np.eye(3)[np.arange(201) % 3]
    values = []
    for design in (np.c_[X, dummies[:, 1:]], np.c_[X, dummies, X[:, 0], np.full(201, 5.0)]):
        coefficients = fit(loss, design, y)
        assert np.abs(coefficients).max() < 10
        values.append(LOSSES[loss](y - design @ coefficients[1:] - coefficients[0]).value.sum())
    assert values[1] == pytest.approx(values[0], rel=1e-9)


@pytest.mark.parametrize("constraints", [lambda b: [], lambda b: [b >= 0, b <= 1.5], lambda b: [cp.sum(b) == 4]])
def test_exact_zeros_and_bounds(loss, constraints):
    rng = np.random.default_rng(0)
    design = rng.normal(size=(200, 30))
    response = design[:, :3] @ [2, 1, 1.5] + 0.5 * rng.standard_t(3, 200)
    strength = {"rsbn": 25, "huber": 80, "quantile": 25}.get(loss, 50)
    problem, b, _ = regression(loss, design, response, 1.0, lambda b: strength * cp.norm1(b), constraints)
    value = cr.solve(problem).value
    exact = b.value
    assert all(np.max(constraint.violation()) <= 1e-14 * (constraint.size == 1) for constraint in problem.constraints)
    assert value == pytest.approx(stock_value(problem), rel=1e-6)
    assert np.array_equal(exact == 0, np.abs(b.value) < 1e-5)
    assert np.count_nonzero(exact) < 10


def test_a_column_of_responses_is_refused(loss):
    with pytest.raises(ValueError, match=r"\(201, 1\)"):
        cr.solve(regression(loss, X, y[:, None])[0])


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["X", "y", "weights"])
def test_data_that_is_not_finite(loss, bad, name):
    data = {"X": X.copy(), "y": y.copy(), "weights": np.ones(201)}
    data[name][[17, 40]] = bad
    b = cp.Variable(3)
    with pytest.raises(ValueError, match=r"(row|entry|index) 17"):
        cr.solve(cp.Problem(cp.Minimize(data["weights"] @ LOSSES[loss](data["y"] - data["X"] @ b))))


def test_no_rows(loss):
    with pytest.raises(ValueError, match=r"no rows|empty"):
        cr.solve(regression(loss, X[:0], y[:0])[0])


def test_the_iteration_limit(loss):
    problem, _, _ = regression(loss, *base(3000))
    with pytest.warns(ConvergenceWarning):
        assert cr.solve(problem, max_iter=1).status == "user_limit"


@pytest.mark.parametrize(
    "constraints",
    [lambda b: [b >= 1, b <= 0], lambda b: [b >= 1, cp.sum(b) == 1], lambda b: [cp.norm2(b) <= 1, b[0] >= 2]],
)
def test_contradictory_constraints(loss, constraints):
    result = cr.solve(regression(loss, X, y, constraints=constraints)[0])
    assert (result.status, result.backend) == ("infeasible", "newton")


def test_an_unbounded_objective(loss):
    assert cr.solve(regression(loss, X, y, penalty=lambda b: 1e4 * b[0])[0]).status == "unbounded"


def test_a_penalty_that_is_not_convex(loss):
    with pytest.raises(cp.error.DCPError, match=r"term -\(?norm1\("):
        cr.solve(regression(loss, X, y, penalty=lambda b: -cp.norm1(b))[0])


def test_daily_returns_on_the_simplex(loss):
    def simplex(b):
        return [b >= 0, cp.sum(b) == 1]

    returns = X @ [0.7, 0.3, 0] + 0.1 * (y - X @ [2, -1, 0.5])
    small = fit(loss, 1e-2 * X, 1e-2 * returns, 1e-3, constraints=simplex)
    assert_allclose(small[1:], fit(loss, X, returns, 0.1, constraints=simplex)[1:], atol=1e-7)


def test_sorted_rows_and_a_rare_dummy(loss):
    design, response = base(30_001)
    rare = np.isin(np.arange(30_001), [5, 6, 7, 8, 9])
    design, response = np.c_[design, rare], response + 20 * rare
    order = np.argsort(response)
    fits = fit(loss, design[order], response[order]), fit(loss, design, response)
    assert_allclose(fits[0][:4], fits[1][:4], atol=1e-5)
    # Five rows may leave the dummy's coefficient an interval of minimisers.
    values = [LOSSES[loss](response - design @ each[1:] - each[0]).value.sum() for each in fits]
    assert values[0] == pytest.approx(values[1], abs=1e-5)
