import copy
import pickle

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import cvxrobust as cr
from cvxrobust.atoms import atom_of
from tests.atoms.atom_cases import every_atom, regression

SHAPES = [(), (1,), (5,), (3, 4), (2, 3, 2)]


@pytest.mark.parametrize(
    "loss", [cr.RSBN(0.7, 0.05), cr.Huber(0.7), cr.L1(), cr.DeadZone(0.7), cr.Quantile(0.8), cr.Squared()], ids=repr
)
@pytest.mark.parametrize("shape", SHAPES)
def test_value_and_gradient_are_the_losss(loss, shape):
    x = cp.Variable(shape)
    expression = atom_of(loss, 2 * x - 0.1)
    assert expression.shape == shape
    assert expression.value is None
    x.value = np.random.default_rng(1).normal(size=shape)
    r = 2 * x.value - 0.1
    assert_allclose(expression.value, loss.rho(r), rtol=1e-15)
    gradient = expression.grad[x]
    gradient = gradient.toarray() if sparse.issparse(gradient) else gradient
    assert_allclose(gradient, np.diag(2 * np.ravel(loss.psi(r), order="F")), rtol=1e-15)


def test_huber_is_cvxpys():
    r = np.linspace(-3, 3, 13)
    assert_allclose(cr.huber(r, 1.2).value, cp.huber(r, 1.2).value)


@every_atom
def test_curvature_sign_and_monotonicity(atom):
    x = cp.Variable(3)
    assert atom(x, 1.0).is_nonneg()
    assert atom(x, 1.0).curvature == "CONVEX"
    assert atom(cp.abs(x), 1.0).is_convex()
    assert atom(-cp.abs(x), 1.0).is_convex()
    assert not atom(cp.abs(x) - 1, 1.0).is_dcp()
    assert not atom(cp.sqrt(x), 1.0).is_dcp()


@every_atom
def test_bounds(atom):
    x = cp.Variable(3, bounds=[np.array([-3.0, 2.0, -np.inf]), np.array([1.0, 4.0, -2.0])])
    rho = atom(x, 1.0).loss.rho
    assert_allclose(atom(x, 1.0).get_bounds(), [rho([0, 2, -2]), rho([-3, 4, -np.inf])])


@every_atom
def test_constant_arguments(atom):
    r = np.array([[0.0, 2.5], [-0.5, 0.0]])
    expected = atom(r, 1.0).loss.rho(r)
    assert_array_equal(atom(sparse.csr_array(r), 1.0).value, expected)
    x = cp.Variable()
    assert cp.Problem(cp.Minimize(x), [x >= cp.sum(atom(r, 1.0))]).solve() == pytest.approx(expected.sum())


@every_atom
@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda problem: pickle.loads(pickle.dumps(problem))])
def test_a_copied_problem_has_the_same_optimum(atom, duplicate):
    X, y = regression(20)
    problem = cp.Problem(cp.Minimize(cp.sum(atom(y - X @ cp.Variable(4), cp.Parameter(value=0.8)))))
    assert duplicate(problem).solve() == pytest.approx(problem.solve(), rel=1e-7)


def test_atoms_that_differ_only_in_a_constant_stay_apart():
    x = cp.Variable()
    terms = [cr.rsbn(x, 1, 0.1), cr.rsbn(x, 1, 0.5), cr.rsbn(x, 2, 0.5), cr.quantile(x, 0.2), cr.quantile(x, 0.9)]
    problem = cp.Problem(cp.Minimize(sum(terms)), [x == 3])
    assert problem.solve() == pytest.approx(problem.solution.opt_val, rel=2e-6)


def test_an_unknown_loss_is_refused():
    with pytest.raises(TypeError, match="loss must be"):
        atom_of("huber", cp.Variable())
