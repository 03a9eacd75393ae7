import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import cvxrobust as cr
from cvxrobust.atoms.rsbn_forms import logarithmic_terms, rational_terms
from tests.atoms.atom_cases import ATOMS, every_atom, fit, regression


def assert_cone_optimum_is_exact(problem, **options):
    # CVXPY recomputes the value from the formula, while opt_val is the cone program's.
    assert problem.solve(**options) == pytest.approx(problem.solution.opt_val, rel=2e-6)


@pytest.mark.parametrize("form", ["exp", "soc"])
@pytest.mark.parametrize("alpha", [1e-9, 1e-4, 0.01, 0.2, 0.5, 0.99])
def test_rsbn_cone_optimum(form, alpha):
    X, y = regression(100)
    assert_cone_optimum_is_exact(cp.Problem(cp.Minimize(cp.sum(cr.rsbn(y - X @ cp.Variable(4), 1, alpha, form=form)))))


@given(st.floats(-12, -1e-6))
def test_both_approximations_of_the_core(exponent):
    alpha = 10.0**exponent
    lambda1 = cr.lambda1_from_alpha(alpha)
    t = lambda1 * np.linspace(1e-3, 1, 701)
    exact = -np.log1p(-2 * np.sin(t / 2) ** 2)
    q, w, x = logarithmic_terms()
    assert_allclose(q * t**2 - np.log1p(-np.outer(t**2, x)) @ w, exact, rtol=1e-6)
    q, w, x = rational_terms(alpha)
    assert min([q, *w, *x]) > 0
    assert_allclose(t**2 * (q + 1 / (1 - np.outer(t**2, x)) @ w), exact, rtol=1e-6)


def test_each_form_uses_its_own_cones():
    for form, cones in (("exp", 6), ("soc", 0)):
        problem = cp.Problem(cp.Minimize(cp.sum(cr.rsbn(cp.Variable(3) - 1, 1.0, form=form))))
        assert problem.get_problem_data(cp.CLARABEL)[0]["dims"].exp == cones


@every_atom
@pytest.mark.parametrize("shape", [(), (4,), (2, 3), (2, 3, 2)])
def test_each_entry_has_its_own_epigraph(atom, shape):
    r = 2 * np.random.default_rng(2).normal(size=shape)
    x, bound = cp.Variable(shape), cp.Variable(shape)
    cp.Problem(cp.Minimize(cp.sum(bound)), [atom(x + r / 2, 1.0) <= bound, x == r / 2]).solve()
    assert_allclose(bound.value, atom(r, 1.0).value, rtol=2e-6, atol=1e-7)


@settings(max_examples=25)
@given(st.sampled_from(list(ATOMS)), st.integers(0, 10**6), st.floats(0.1, 3))
def test_cone_optimum_with_penalties_and_constraints(name, seed, delta):
    X, y = regression(30, seed)
    beta = cp.Variable(4)
    objective = np.linspace(0.5, 2, 30) @ ATOMS[name](y - X @ beta, delta) + cp.norm1(beta)
    assert_cone_optimum_is_exact(cp.Problem(cp.Minimize(objective), [beta >= 0, cp.sum(beta) == 1]))


@every_atom
@pytest.mark.parametrize(
    "outer", [cp.max, cp.sum_squares, lambda v: cp.sum_largest(v, 5), lambda v: sum(cr.huber(v, 2))]
)
def test_under_other_atoms(atom, outer):
    X, y = regression(15)
    problem = cp.Problem(cp.Minimize(outer(atom(cp.abs(y - X @ cp.Variable(4)), 0.5))))
    assert_cone_optimum_is_exact(problem, solver=cp.CLARABEL)


@every_atom
def test_the_dual_of_a_bound_on_the_loss(atom):
    x = cp.Variable()
    loss = atom(x, 1.0).loss
    bound = atom(x, 1.0) <= loss.rho(3.0)
    assert cp.Problem(cp.Maximize(x), [bound]).solve() == pytest.approx(3.0, rel=2e-6)
    assert bound.dual_value == pytest.approx(1 / loss.psi(3.0), rel=1e-5)


def test_constants_anywhere_in_the_argument():
    x = cp.Variable((2, 2), symmetric=True)
    shifted = cp.hstack([cp.cumsum(x[0] - 1), np.array([3.0]), cp.diag(np.eye(2) @ (x + 2)) / 4, cp.trace(x - 5)])
    argument = cp.multiply(np.arange(6.0), shifted) + cp.concatenate([np.ones(4), x[1]])
    assert_cone_optimum_is_exact(cp.Problem(cp.Minimize(cp.sum(cr.huber(argument, 1.0)))))


@pytest.mark.parametrize("delta", [0.7, 5e3])
def test_huber_fits_as_cvxpys_does(delta):
    X, y = regression()
    expected = fit(cp.huber, X, delta * y, delta, solve=lambda problem: problem.solve(cp.CLARABEL))
    for solver in (None, cp.CLARABEL):
        found = fit(cr.huber, X, delta * y, delta, solve=lambda problem, solver=solver: problem.solve(solver))
        assert_allclose(found, expected, atol=1e-5 * delta)


@every_atom
def test_scs_takes_every_atom(atom):
    X, y = regression(50)
    problem = cp.Problem(cp.Minimize(cp.sum(atom(y - X @ cp.Variable(4), 1.0))))
    assert problem.solve(cp.SCS) == pytest.approx(problem.solve(cp.CLARABEL), rel=1e-3)


def test_a_large_huber_in_a_constraint():
    x = cp.Variable()
    problem = cp.Problem(cp.Minimize(cp.square(x - 9e3)), [cr.huber(x, 2e3) <= 16e6])
    problem.solve()
    assert x.value == pytest.approx(5e3, rel=1e-6)


@pytest.mark.parametrize("name", ["rsbn", "rsbn-soc", "huber"])
@pytest.mark.parametrize("solver", [cp.OSQP, cp.HIGHS])
@pytest.mark.parametrize("ridge", [False, True])
def test_a_solver_without_the_cones_is_refused(name, solver, ridge):
    x = cp.Variable(3)
    problem = cp.Problem(cp.Minimize(cp.sum(ATOMS[name](x - 1, 1.0)) + (cp.sum_squares(x) if ridge else 0)))
    with pytest.raises(cp.SolverError, match="cannot solve"):
        problem.solve(solver)
    problem.solve()
    assert problem.status == cp.OPTIMAL


@pytest.mark.parametrize("name", ["l1", "deadzone", "quantile"])
def test_piecewise_linear_atoms_take_integer_variables(name):
    X, y = regression(40)
    beta = cp.Variable(4, integer=True)
    cp.Problem(cp.Minimize(cp.sum(ATOMS[name](X @ [3, 2, -1, 0] + 0.01 * y - X @ beta, 0.01)))).solve(cp.HIGHS)
    assert_allclose(beta.value, [3, 2, -1, 0], atol=1e-6)
