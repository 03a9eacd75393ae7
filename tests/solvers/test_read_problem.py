import gc
import weakref

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

import cvxrobust as cr
from cvxrobust._cvxpy.nodes import descendants
from cvxrobust.solvers.reading.read_problem import Folded
from tests.solvers.problems import LOSSES, assert_duals_are_optimal, base, regression, stock_value

X, y = base(60)
w = np.random.default_rng(1).integers(0, 4, 60).astype(float)
Y = np.c_[y, y[::-1]]


def pinball(r):
    return cp.sum(0.2 * cp.pos(r) + 0.8 * cp.neg(r))


# Of slopes b, an intercept c and a 3 x 2 matrix B, each with its number of terms.
OBJECTIVES = {
    "mean": (1, lambda b, c, B: cp.mean(cr.rsbn(y - X @ b - c, 1.0))),
    "weights on the left": (1, lambda b, c, B: w @ cr.huber(y - (c + X @ b), 1.0)),
    "weights on the right": (1, lambda b, c, B: cr.l1(y - b @ X.T) @ w / 7),
    "multiplied weights": (1, lambda b, c, B: 3 * cp.sum(cp.multiply(w, cr.deadzone(X @ b - y, 0.2)))),
    "some rows": (1, lambda b, c, B: cp.sum(cr.huber(y - X @ b, 1.0)[10:])),
    "mirrored quantile": (1, lambda b, c, B: cp.sum(cr.quantile(X @ b + c - y, 0.2))),
    "scaled residuals": (2, lambda b, c, B: sum(cp.sum(f((X @ b - y) / 3)) for f in LOSSES.values())),
    "scaled quantile": (1, lambda b, c, B: cp.sum(cr.quantile(2 * (X @ b) - y, 0.2)) + cp.norm1(b)),
    "scaled dead zone": (1, lambda b, c, B: cp.sum(cr.deadzone((y - X @ b) / 3, 0.2)) + cp.norm1(b)),
    "scaled rows": (1, lambda b, c, B: cp.sum(cr.rsbn(cp.multiply(w, y - X @ b - c), 1.0))),
    "opposite intercept": (1, lambda b, c, B: cp.sum(cr.huber(y - X @ b + c, 1.0))),
    "intercept among the slopes": (1, lambda b, c, B: cp.norm1(y - X[:, :2] @ b[1:] - b[0])),
    "two matrices": (1, lambda b, c, B: cp.norm1(y - X @ b - X**2 @ B[:, 0])),
    "location": (1, lambda b, c, B: cp.sum(cr.rsbn(y - c, 1.0))),
    "sparse": (1, lambda b, c, B: cp.sum(cr.huber(y - sparse.csr_array(X * (X > 0)) @ b - c, 1.0))),
    "responses": (2, lambda b, c, B: cp.sum(cr.huber(Y - X @ B - b[:2], 1.0)) + cp.norm1(B)),
    "weighted responses": (2, lambda b, c, B: w @ cr.quantile(Y - X @ B - b[None, :2], 0.7) @ np.array([1, 2])),
    "responses in rows": (2, lambda b, c, B: cp.sum(cp.sum(cr.l1(Y.T - B.T @ X.T), axis=0) @ w)),
    "many responses": (1, lambda b, c, B: cp.sum(cr.huber(np.outer(y, w[:20]) - X @ cp.Variable((3, 20)), 1.0))),
    "multi-task": (2, lambda b, c, B: cp.sum_squares(Y - X @ B) + 9 * cp.sum(cp.norm(B, 2, axis=1))),
    "stock huber": (1, lambda b, c, B: cp.sum(cp.huber(X @ b - y, 0.7)) + cp.sum_squares(b)),
    "stock abs": (1, lambda b, c, B: cp.sum(cp.abs(X @ b - y)) + 4 * cp.tv(b)),
    "stock squares": (1, lambda b, c, B: w @ cp.square(2 * X @ b - y) + 30 * cp.norm1(b)),
    "pinball by maximum": (1, lambda b, c, B: cp.sum(cp.maximum(0.2 * (r := y - X @ b), -0.8 * r))),
    "pinball by parts": (1, lambda b, c, B: pinball(y - X @ b - c)),
    "pinball by abs": (1, lambda b, c, B: cp.sum(0.5 * cp.abs(y - X @ b) - 0.3 * (y - X @ b))),
    "dead zone by pos": (1, lambda b, c, B: cp.sum(cp.pos(cp.abs(y - X @ b) - 0.4))),
    "hinge loss": (1, lambda b, c, B: cp.sum(cp.pos(1 - cp.multiply(np.sign(y), X @ b + c))) + cp.sum_squares(b)),
    "shortfall": (1, lambda b, c, B: cp.sum(cp.neg(y - X @ b - c)) - 20 * c),
    "quadratic form": (1, lambda b, c, B: cp.norm1(y - X @ b) + cp.quad_form(b, np.eye(3) + 1) + cp.abs(c - b[0])),
    "indicator": (1, lambda b, c, B: cp.norm1(y - X @ b) + cp.transforms.indicator([b >= 0])),
    "first power": (1, lambda b, c, B: cp.norm1(y - X @ b) + cp.sum(cp.power(b, 1))),
    "row by row": (20, lambda b, c, B: sum(cr.huber(y[i] - X[i] @ b, 1.0) for i in range(20))),
    "power cone": (1, lambda b, c, B: cp.norm1(y - X @ b) + 2 * cp.pnorm(b, 3, approx=False) + cp.exp(c) - c),
}


@pytest.mark.parametrize("name", OBJECTIVES)
def test_the_forms_that_people_write_fold(name):
    count, objective = OBJECTIVES[name]
    problem = cp.Problem(cp.Minimize(objective(cp.Variable(3), cp.Variable(), cp.Variable((3, 2)))))
    assert len(Folded(problem).terms) == count
    result = cr.solve(problem, "newton")
    assert result.status == "optimal"
    assert result.value == pytest.approx(stock_value(problem), rel=1e-6)


@pytest.mark.parametrize("loss", LOSSES)
def test_maximising_the_negative(loss):
    b = cp.Variable(3)
    gain = -cp.sum(LOSSES[loss](y - X @ b)) - cp.norm1(b) + cp.log(b[2])
    problem = cp.Problem(cp.Maximize(gain), [b >= 0, cp.sum(b) <= 1])
    value = cr.solve(problem, "newton").value
    assert_duals_are_optimal(problem)
    assert value == pytest.approx(stock_value(problem), rel=1e-6)


CONSTRAINTS = {
    "repeated bounds": lambda b: [b >= -5, 2 * b >= 0, b[[1, 1]] >= 0, cp.NonNeg(1 - b), b[0] <= 1],
    "fixed entries": lambda b: [b[0] <= 1, 3 * b[0] == 3, b[1] == 0],
    "matrix": lambda b: [cp.vstack([b, b[::-1] + b]) <= np.array([[0.5, 1, 1], [0.2, 1, 1]])],
    "broadcast": lambda b: [b[0] <= np.array([1.0, 0.5]), cp.cumsum(b) >= b[2]],
    "mixed": lambda b: [cp.norm_inf(b) <= 1, cp.sum(b) == 1, cp.sum_squares(b) <= 1.2, b[2] <= 0.4],
}


@pytest.mark.parametrize("name", CONSTRAINTS)
def test_duals(name):
    problem, _, _ = regression("huber", X, y, penalty=lambda b: 3 * cp.norm1(b), constraints=CONSTRAINTS[name])
    assert cr.solve(problem, "newton").status == "optimal"
    assert_duals_are_optimal(problem)


@pytest.mark.parametrize("attributes", [{"nonneg": True}, {"nonpos": True}, {"bounds": [np.array([0, -0.5, 1]), 1.5]}])
@pytest.mark.parametrize("penalty", [cp.norm1, cp.norm2])
def test_attributes_that_are_bounds(attributes, penalty):
    b = cp.Variable(3, **attributes)
    problem = cp.Problem(cp.Minimize(cp.sum(cr.huber(y - X @ b, 1.0)) + penalty(b)))
    value = cr.solve(problem, "newton").value
    assert np.array_equal(b.project(b.value), b.value)
    assert value == pytest.approx(stock_value(problem), rel=1e-7)


@pytest.mark.parametrize("attribute", ["symmetric", "PSD", "diag"])
def test_attributes_that_are_structure(attribute):
    B = cp.Variable((2, 2), **{attribute: True})
    problem = cp.Problem(cp.Minimize(cp.sum(cr.huber(Y - X[:, :2] @ B, 1.0))))
    value = cr.solve(problem, "newton").value
    assert abs(B.value - B.value.T).sum() == 0
    assert value == pytest.approx(stock_value(problem), rel=1e-7)


@pytest.mark.parametrize("residual", [lambda b, c: y - X @ b - c, lambda b, c: (c + X @ b - y) / 2])
def test_the_design_is_not_copied(residual):
    problem = cp.Problem(cp.Minimize(cp.sum(cr.quantile(residual(cp.Variable(3), cp.Variable()), 0.2))))
    (held,) = (node.value for node in descendants(problem.objective.expr) if node.shape == X.shape)
    (term,) = Folded(problem).terms
    assert term.rows.intercept
    assert np.shares_memory(term.rows.X, held)


def test_a_sparse_design_stays_sparse():
    design = sparse.random_array((3000, 500), density=0.01, rng=0)
    b, g = cp.Variable(500), cp.Variable(2)
    for fitted in (design @ b, design @ (b + g[0]), design @ b + np.ones((3000, 2)) @ g):
        (term,) = Folded(cp.Problem(cp.Minimize(cp.norm1(1 - fitted)))).terms
        assert term.rows.X.format == "csr"


def test_trend_filtering_has_one_term_and_sparse_hinges():
    signal, noisy = cp.Variable(2000), np.sin(np.arange(2000) / 100) + np.random.default_rng(0).normal(size=2000)
    problem = cp.Problem(cp.Minimize(cp.norm1(noisy - signal) + 50 * cp.norm1(cp.diff(signal, 2))))
    folded = Folded(problem)
    assert [term.rows.X.nnz for term in folded.terms] == [2000]
    assert folded.rest.hinges.matrix.nnz == 3 * 1998
    assert cr.solve(problem, "newton").value == pytest.approx(stock_value(problem), rel=1e-6)


@pytest.mark.parametrize("is_dpp", [True, False])
def test_no_parameter_goes_stale(is_dpp):
    strength, delta, radius = (cp.Parameter(pos=True) for _ in range(3))
    design, response, cap = cp.Parameter(X.shape), cp.Parameter(60), cp.Parameter(3)
    b = cp.Variable(3, bounds=[-2, cap])
    penalty = strength * cp.norm1(b) + (strength if is_dpp else strength * radius) * cp.norm2(b[1:])
    loss = cp.sum(cr.huber(response - design @ b, delta))
    problem = cp.Problem(cp.Minimize(loss + penalty), [cp.norm2(b) <= radius])
    compilers = set()
    for size in (1.0, 0.3, 2.0):
        strength.value, delta.value, radius.value = 5 * size, size, 1 / size
        design.value, response.value, cap.value = X + size, y * size, np.full(3, 0.4 * size)
        value = cr.solve(problem, "newton").value
        compilers.add(Folded(problem).memory.compiler)
        assert value == pytest.approx(stock_value(problem), rel=1e-6)
    assert len(compilers) == 1


def test_a_second_solve_starts_from_the_first():
    strength = cp.Parameter(nonneg=True, value=5.0)
    problem, _, _ = regression("rsbn", X, y, penalty=lambda b: strength * cp.norm1(b))
    cr.solve(problem)
    strength.value = 5.01
    assert cr.solve(problem).iterations < cr.solve(problem, warm_start=False).iterations


def test_the_cache_does_not_keep_a_problem_alive():
    problem, _, _ = regression("rsbn", X, y, penalty=cp.norm2)
    cr.solve(problem)
    alive = weakref.ref(problem)
    del problem
    gc.collect()
    assert alive() is None
