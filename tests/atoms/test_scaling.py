"""Plain ``problem.solve()`` on gross outliers and in odd units."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cvxrobust as cr
from cvxrobust._cvxpy.extension import split_affine
from cvxrobust.atoms.outliers import gross_outliers
from tests.atoms.atom_cases import ATOMS, every_atom, fit, regression


def with_outliers(y, size):
    return np.concatenate([size * np.array([1, 1, 1, -1]), y[4:]])


def flagged(X, y, slopes=(-1.0, 1.0)):
    linear, constant = split_affine(y - X @ cp.Variable(X.shape[1]))
    return np.flatnonzero(gross_outliers(linear, constant.value, 0.0, np.array(slopes))).tolist()


@every_atom
def test_the_size_of_an_outlier_does_not_matter(atom):
    X, y = regression()
    expected = fit(atom, X, with_outliers(y, 30))  # too near to be shifted
    for size in (1e3, 1e9, 1e15, 9.97e36):
        assert_allclose(fit(atom, X, with_outliers(y, size)), expected, atol=1e-5)


@every_atom
def test_outliers_of_every_size_under_an_offset_and_constraints(atom):
    X, y = regression()

    def constrained_fit(outliers):
        z = 1e4 + np.concatenate([outliers, y[40:]])
        return fit(lambda r, delta: atom(-r / 3, delta), X, z, constraints=lambda b: [b[1:] >= 0, sum(b[1:]) == 2])

    assert_allclose(constrained_fit(np.logspace(2, 36, 40)), constrained_fit(np.full(40, 30.0)), atol=5e-5)


@every_atom
def test_the_shift_keeps_the_optimum_when_the_fit_must_follow_an_outlier(atom):
    y, x = np.array([0.0, 0.1, -0.1, 0.2, 500.0, -700.0]), cp.Variable()
    for level in (499.5, 900.0, -900.0):
        problem = cp.Problem(cp.Minimize(cp.sum(atom(y - x, 1.0))), [x == level])
        assert problem.solve() == pytest.approx(problem.solution.opt_val, rel=2e-6)


@every_atom
def test_a_signal_with_a_spike(atom):
    def denoised(spike):
        y, x = np.where(np.arange(40) == 9, spike, np.sin(np.arange(40) / 4)), cp.Variable(40)
        cp.Problem(cp.Minimize(cp.sum(atom(y - x, 0.1)) + 20 * cp.sum_squares(cp.diff(x)))).solve(cp.CLARABEL)
        return x.value

    assert_allclose(denoised(1e12), denoised(20), atol=1e-4)


@every_atom
def test_outliers_in_a_constant_response(atom):
    X, _ = regression()
    assert_allclose(fit(atom, X, with_outliers(np.full(200, 5.0), 1e15), 1e-3), [5, 0, 0, 0], atol=2e-3)


def test_far_responses_that_the_model_explains_are_not_outliers():
    X, y = regression()
    X[:, 1] = np.arange(200) % 4 == 0
    assert flagged(X, y + 1e6 * X[:, 1]) == []
    assert flagged(X, with_outliers(y + 1e6 * X[:, 1], 1e15)) == [0, 1, 2, 3]


def test_far_responses_that_an_extreme_quantile_follows_are_not_outliers():
    y = np.concatenate([np.full(20, 1e9), regression(180)[1]])
    assert flagged(np.ones((200, 1)), y) == list(range(20))
    assert flagged(np.ones((200, 1)), y, slopes=(-0.05, 0.95)) == []


@every_atom
def test_a_large_offset_and_a_large_effect(atom):
    X, y = regression()
    assert_allclose(fit(atom, X, y + 1e9) - [1e9, 0, 0, 0], fit(atom, X, y), atol=2e-5)
    assert_allclose(fit(atom, X, y + 1e4 * X[:, 1]) - [0, 1e4, 0, 0], fit(atom, X, y), atol=1e-4)


@pytest.mark.parametrize("name", ATOMS)
@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
def test_units(name):
    X, y = regression()
    expected = fit(ATOMS[name], X, y)
    for unit in (1e-5, 1e-3, 1e3, 1e4, 1e7 if name == "huber" else 1e9):
        assert_allclose(fit(ATOMS[name], X, unit * y, unit) / unit, expected, atol=5e-5)
    assert_allclose(fit(ATOMS[name], X, 1e-8 * y, 1e-8) / 1e-8, expected, atol=2e-3)


@every_atom
def test_daily_returns_on_the_simplex(atom):
    rng = np.random.default_rng(3)
    X = rng.normal(size=(200, 4))
    y = X @ [0.5, 0.3, 0.2, 0] + 0.1 * rng.standard_t(3, 200)

    def weights(unit):
        return fit(atom, unit * X, unit * y, 0.1 * unit, lambda w: [w >= 0, cp.sum(w) == 1])

    assert_allclose(weights(0.01), weights(1.0), atol=5e-6)


@every_atom
@pytest.mark.parametrize("noise", [0, 1e-17, 1e-9, 1e-5])
def test_a_tiny_constant_term_does_not_spoil_ordinary_residuals(atom, noise):
    X, y = regression(40)
    beta, r = cp.Variable(4), cp.Variable(40)
    cp.Problem(cp.Minimize(cp.sum(atom(r + noise * y, 1.0))), [r == (1 - noise) * y - X @ beta]).solve()
    assert atom(y - X @ beta.value, 1.0).value.sum() == pytest.approx(atom(y - X @ fit(atom, X, y), 1.0).value.sum())


def test_the_search_for_outliers_leaves_the_variables_alone():
    X, y = regression()
    beta = cp.Variable(4)
    cp.Problem(cp.Minimize(cp.sum(cr.l1(with_outliers(y, 1e9) - X @ beta)))).get_problem_data(cp.CLARABEL)
    assert beta.value is None
