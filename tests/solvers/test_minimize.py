"""The Newton backend on terms and rests, against linear programs and optimality conditions."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import linprog
from threadpoolctl import threadpool_info, threadpool_limits

from cvxrobust.losses import L1, RSBN, DeadZone, Huber, Quantile, Squared
from cvxrobust.solvers.measures import loss_change
from cvxrobust.solvers.newton.minimize import minimize
from cvxrobust.solvers.rest import Hinges, Rest
from cvxrobust.solvers.rows import Rows, Term
from cvxrobust.solvers.solution import Unsuitable
from cvxrobust.solvers.subproblem import minimize_quadratic


def data(count, width, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, width)) + rng.normal(size=(count, 1))
    return X, X[:, :3] @ [2, -1, 0.5] + 1 + rng.standard_t(2, count)


def lasso(width, strength):
    return replace(Rest.empty(width + 1), l1=np.append(np.full(width, strength), 0))


def sums_to_one(rest):
    row = np.append(np.ones(rest.size - 1), 0)[None]
    return rest.with_hinges([Hinges(row, np.ones(1), np.array([-np.inf]), np.array([np.inf]), np.zeros(1))])


def assert_stationary(term, rest, solution, tolerance=1e-7):
    """The exact gradient must be balanced by slopes that the rest really has at the answer."""
    x, (separable, slopes, _) = solution.x, solution.multipliers
    forces = term.factor * term.rows.weigh(term.loss.psi(term.rows.residuals(x)))
    size = abs(term.rows.matrix()).T @ np.abs(forces)
    gradient = rest.ridge * x - term.rows.matrix().T @ forces
    if rest.hinges is not None:
        gradient += rest.hinges.matrix.T @ slopes
        assert np.abs(rest.hinges.arguments(x)).max() < 1e-12
    assert solution.status == "optimal"
    assert np.all(np.abs(gradient + separable) <= tolerance * size)
    lowest = np.where(x == rest.lower, -np.inf, np.where(x > 0, rest.l1, -rest.l1))
    highest = np.where(x == rest.upper, np.inf, np.where(x < 0, -rest.l1, rest.l1))
    assert np.all((lowest - tolerance * size <= separable) & (separable <= highest + tolerance * size))


def least_pinball_loss(X, y, tau, weights):
    """The optimum of the dual linear program, by HiGHS."""
    A = np.column_stack([X, np.ones(len(y))]).T
    return -linprog(-y, A_eq=A, b_eq=np.zeros(len(A)), bounds=np.outer(weights, [tau - 1, tau])).fun


@given(
    seed=st.integers(0, 10_000),
    loss=st.sampled_from([Huber(1.0), Huber(0.02), RSBN(1.0), RSBN(3.0, 1e-4), Squared()]),
    shape=st.sampled_from([(40, 3), (300, 12), (9000, 4), (80, 150)]),
    signed=st.booleans(),
    summed=st.booleans(),
    is_sparse=st.booleans(),
)
def test_smooth_losses_meet_the_optimality_conditions(seed, loss, shape, signed, summed, is_sparse):
    X, y = data(*shape, seed)
    weights = np.random.default_rng(seed).integers(0, 4, len(y)).astype(float)
    term = Term(Rows(sparse.csr_array(X) if is_sparse else X, y, weights, True), loss, 1 / len(y))
    rest = lasso(shape[1], 0.1 * float(loss.psi(1.0)))
    rest = replace(rest, lower=np.append(np.zeros(shape[1]), -np.inf)) if signed else rest
    rest = sums_to_one(rest) if summed else rest
    assert_stationary(term, rest, minimize([term], rest))


@pytest.mark.parametrize("tau", [0.5, 0.97])
@pytest.mark.parametrize("kind", ["plain", "sorted", "rounded", "tied", "rare", "heavy"])
def test_kept_rows_give_the_linear_programs_optimum(kind, tau):
    X, y = data(8000, 4)
    weights = np.ones(len(y))
    if kind == "sorted":
        X, y = X[np.argsort(y)], np.sort(y)
    elif kind == "rounded":
        X, y = np.round(X), np.round(y)
    elif kind == "tied":
        y[::3] = y[1::3] = 0
    elif kind == "rare":
        X[:, 3] = np.arange(len(y)) < 3
        y[:3] += 500
    elif kind == "heavy":
        X, weights = X**5, np.random.default_rng(1).exponential(size=len(y)) ** 3
    rows = Rows(X, y, weights, True)
    solution = minimize([Term(rows, Quantile(tau))], Rest.empty(5))
    assert solution.status == "optimal"
    value = weights @ Quantile(tau).rho(rows.residuals(solution.x))
    assert value == pytest.approx(least_pinball_loss(X, y, tau, weights), rel=1e-9)


@pytest.mark.parametrize("loss", [Huber(1e-9), RSBN(1e-9), DeadZone(1e-9)])
def test_a_vanishing_delta_gives_the_l1_fit(loss):
    rows = Rows(*data(5000, 5), None, True)
    fits = [minimize([Term(rows, each)], Rest.empty(6)) for each in (loss, L1())]
    assert [fit.status for fit in fits] == ["optimal", "optimal"]
    np.testing.assert_allclose(fits[0].x, fits[1].x, atol=1e-7)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_ridge_on_very_many_columns_is_stationary(is_sparse):
    X, y = data(40, 30_000)
    term = Term(Rows(sparse.csr_array(X * (X > 2)) if is_sparse else X, y, None, True), Huber(0.5))
    rest = replace(Rest.empty(30_001), ridge=np.append(np.linspace(1e4, 1e5, 30_000), 0))
    assert_stationary(term, rest, minimize([term], rest))


def test_a_rare_column_is_as_accurate_as_the_others():
    X, y = data(300_000, 4)
    X[:, 3] = np.arange(len(y)) % 60_000 == 7
    rows = Rows(X, y, None, True)
    solution = minimize([Term(rows, RSBN(3.0))], Rest.empty(5))
    assert abs(X[:, 3] @ RSBN(3.0).psi(rows.residuals(solution.x))) < 1e-6


def test_high_powers_of_one_column_reach_the_least_squares_fit():
    t = np.linspace(1, 2, 400)
    X, y = t[:, None] ** np.arange(1, 9), np.sin(9 * t)
    rows = Rows(X, y, None, True)
    fitted = rows.fitted(minimize([Term(rows, Squared())], Rest.empty(9)).x)
    np.testing.assert_allclose(fitted, np.polynomial.Legendre.fit(t, y, 8)(t), atol=1e-7)


@pytest.mark.parametrize("loss", [Huber(30.0), Squared(), L1()])
def test_outliers_do_not_drown_a_small_feasible_set(loss):
    X, y = data(30, 3)
    X[:, 0] = np.arange(30) < 3  # this column sees nothing but outliers
    y[:3] = 1e30
    rest = sums_to_one(replace(Rest.empty(4), lower=np.array([0, 0, 0, -np.inf])))
    solution = minimize([Term(Rows(X, y, None, True), loss)], rest)
    assert solution.status == "optimal"
    assert solution.x[:3].min() >= 0
    assert solution.x[:3].sum() == pytest.approx(1, abs=1e-9)


def test_a_change_in_the_loss_is_the_same_however_far_an_outlier_is():
    X, y = data(50, 3)
    start, end = np.zeros(3), np.ones(3)
    near, far = (np.append(outlier, y[1:]) for outlier in (1e3, 1e30))
    expected = (Huber(1.0)(near - X @ end) - Huber(1.0)(near)).sum()
    assert loss_change([Term(Rows(X, far), Huber(1.0))], start, end) == pytest.approx(expected, rel=1e-12)


def test_a_diagonal_quadratic_is_soft_thresholded_and_clipped():
    target, curvature = np.array([3.0, -0.5, -4.0, 9.0]), np.array([1.0, 1.0, 1e-6, 1e6])
    rest = replace(Rest.empty(4), l1=curvature.copy(), upper=np.full(4, 5.0))
    step = minimize_quadratic(-curvature * target, np.diag(curvature), rest, np.zeros(4), 1.0)
    np.testing.assert_allclose(step.x, [2, 0, -3, 5], rtol=1e-12)


@pytest.mark.parametrize("loss", [Huber(1.0), L1()])
def test_a_huge_dense_hessian_is_refused_with_the_limit(loss):
    X, y = data(20, 200_000)
    with pytest.raises(Unsuitable, match="10,000 dense columns"):
        minimize([Term(Rows(X, y), loss)], Rest.empty(200_000))


def test_threads_give_the_same_sums_and_leave_blas_as_it_was():
    X, y = data(250_000, 20)
    with threadpool_limits(2):
        before = threadpool_info()
        gram, ys = Rows(X, y).reduce(lambda block: (block.gram(np.ones(block.count)), [block.y]))
        assert threadpool_info() == before
    np.testing.assert_allclose(gram, X.T @ X, rtol=1e-12)
    np.testing.assert_array_equal(np.concatenate(ys), y)
