import cvxpy as cp
import numpy as np
import pytest

import cvxrobust as cr
from tests.atoms.atom_cases import every_atom, every_atom_with_delta, fit, regression


def fresh_optimum(atom, X, y, delta, factor=1.0):
    beta = cp.Variable(4)
    return cp.Problem(cp.Minimize(factor * cp.sum(atom(y - X @ beta, delta)) + cp.norm1(beta))).solve()


@every_atom
@pytest.mark.parametrize("options", [{"enforce_dpp": True}, {"ignore_dpp": True}], ids=str)
def test_no_solve_is_stale(atom, options):
    X, y, scale, beta = cp.Parameter((30, 4)), cp.Parameter(30), cp.Parameter(pos=True), cp.Variable(4)
    problem = cp.Problem(cp.Minimize(cp.sum(atom(y - X @ beta, 1.5 * scale)) + cp.norm1(beta)))
    for seed, scale.value in enumerate([1.0, 0.1, 3.0]):
        X.value, y.value = regression(30, seed)
        expected = fresh_optimum(atom, X.value, y.value, 1.5 * scale.value)
        assert problem.solve(**options) == pytest.approx(expected, rel=1e-6)
        assert problem.solution.opt_val == pytest.approx(expected, rel=2e-6)


@every_atom_with_delta
@pytest.mark.filterwarnings("ignore:.*not DPP")
def test_a_parameter_times_an_atom_with_a_parameter(atom):
    X, y = regression(30)
    factor, delta, beta = cp.Parameter(nonneg=True), cp.Parameter(), cp.Variable(4)
    problem = cp.Problem(cp.Minimize(factor * cp.sum(atom(y - X @ beta, delta)) + cp.norm1(beta)))
    for factor.value, delta.value in [(1.0, 1.0), (0.2, 0.4)]:
        assert problem.solve() == pytest.approx(fresh_optimum(atom, X, y, delta.value, factor.value), rel=1e-6)


@every_atom
def test_the_outliers_may_move_between_solves(atom):
    X, clean = regression(60)
    y, beta = cp.Parameter(60), cp.Variable(4)
    problem = cp.Problem(cp.Minimize(cp.sum(atom(y - X @ beta, 1.0))))
    for row, sign in [(3, 1), (8, -1)]:
        y.value = np.where(np.arange(60) == row, sign * 50, clean)
        problem.solve(enforce_dpp=True)
        expected = beta.value
        y.value = np.where(np.arange(60) == row, sign * 1e15, clean)
        problem.solve(enforce_dpp=True)
        assert beta.value == pytest.approx(expected, abs=2e-5)


@every_atom
@pytest.mark.parametrize("outlier", [400, 9.97e36])
def test_a_few_parameters_stay_few_and_keep_the_outliers_shifted(atom, outlier):
    X, y = regression(60)
    y[0] = outlier
    level, delta, beta = cp.Parameter(), cp.Parameter(), cp.Variable(4)
    problem = cp.Problem(cp.Minimize(cp.sum(atom(y - level - X @ beta, delta))))
    for level.value, delta.value in [(0.0, 1.0), (3.0, 0.2), (-1.0, 1.5)]:
        assert problem.solve(enforce_dpp=True) == pytest.approx(problem.solution.opt_val, rel=2e-6)
        assert beta.value == pytest.approx(fit(atom, X, y - level.value, delta.value), abs=5e-5)
    assert problem.get_problem_data(cp.CLARABEL)[0]["param_prob"].total_param_size < 20


def test_a_large_huber_follows_its_parameter():
    X, y = regression(30)
    delta, beta = cp.Parameter(value=2e4), cp.Variable(4)
    problem = cp.Problem(cp.Minimize(cp.sum(cr.huber(1e4 * y - X @ beta, delta)) + cp.norm1(beta)))
    for delta.value in (2e4, 5e3):
        assert problem.solve(enforce_dpp=True) == pytest.approx(fresh_optimum(cp.huber, X, 1e4 * y, delta.value))


@every_atom_with_delta
def test_delta_is_checked_whenever_it_is_used(atom):
    delta = cp.Parameter()
    expression = atom(cp.Variable(value=1.0), delta)
    assert expression.value is None
    with pytest.raises(ValueError, match="delta has no value"):
        _ = expression.loss
    delta.value = 2.0
    assert expression.loss.delta == 2.0
    problem = cp.Problem(cp.Minimize(expression))
    problem.solve()
    delta.value = -1.0
    with pytest.raises(ValueError, match="delta must be"):
        problem.solve()
