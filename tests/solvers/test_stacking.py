"""Inputs that depend on the scaling, through both of the backends that use it."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

from cvxrobust.losses import DeadZone
from cvxrobust.solvers.crosscheck.proximal import proximal
from cvxrobust.solvers.crosscheck.slsqp import slsqp
from cvxrobust.solvers.rest import Rest
from cvxrobust.solvers.rows import Rows, Term
from tests.solvers.crosscheck_cases import POLYHEDRAL, ROBUST, SMOOTH, base, fit, rest_of

CASES = [(proximal, loss) for loss in ROBUST] + [(slsqp, loss) for loss in SMOOTH]
pytestmark = pytest.mark.parametrize(
    ("backend", "loss"), CASES, ids=lambda value: getattr(value, "__name__", repr(value))
)


def in_units(loss, factor):
    return replace(loss, delta=loss.delta * factor) if hasattr(loss, "delta") else loss


def assert_same_fit(loss, y, fitted, expected, tolerance=1e-9):
    """Compare objectives, since a loss with kinks may have many minimisers."""
    assert loss(y - fitted).sum() == pytest.approx(loss(y - expected).sum(), rel=tolerance)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("model", [None, lambda b: (None, [b[1] >= 0])])
def test_timestamps(backend, loss, form, model):
    rng = np.random.default_rng(0)
    t = rng.integers(60_000, size=200).astype(float)
    y, centred = 3e-4 * t + 0.1 * rng.normal(size=200), np.column_stack([np.ones(200), t])
    X = centred + np.array([0, 1.6e12])
    x = fit(backend, form(X), y, in_units(loss, 0.1), model)
    expected = fit(backend, centred, y, in_units(loss, 0.1))
    assert x[1] == pytest.approx(3e-4, rel=0.01)
    assert_same_fit(in_units(loss, 0.1), y, X @ x, centred @ expected, 1e-5)  # X @ x itself rounds at 1e-7


@pytest.mark.parametrize(("factor", "columns"), [(1e9, 1.0), (1e-8, 1.0), (1.0, np.array([1, 1e-6, 1, 1e6]))])
def test_units(backend, loss, factor, columns):
    X, y = base()
    x = fit(backend, X * columns, y * factor, in_units(loss, factor))
    np.testing.assert_allclose(x * columns / factor, fit(backend, X, y, loss), atol=1e-6)


@pytest.mark.parametrize("outlier", [1e9, 1e15, 9.97e36])
def test_the_size_of_an_outlier(backend, loss, outlier):
    X, y = base()
    fits = [fit(backend, X, np.r_[value, y[1:]], loss) for value in (outlier, 1e3)]
    np.testing.assert_allclose(*fits, atol=1e-6)


def test_exact_fits(backend, loss):
    X = np.column_stack([np.ones(30), np.arange(30.0)])
    y, slack = X @ [3, 2], 0.5 if isinstance(loss, DeadZone) else 0
    for exact in (y, np.full(30, 7.0), np.zeros(30)):
        np.testing.assert_allclose(X @ fit(backend, X, exact, loss), exact, atol=slack + 1e-9)
    y[[4, 15, 22]] += [50, -80, 1e4]
    np.testing.assert_allclose(fit(backend, X, y, in_units(loss, 1e-7)), [3, 2], atol=1e-6)


def test_aliased_columns(backend, loss):
    X, y = base()
    dummies = np.eye(3)[np.arange(200) % 3]
    full, aliased = np.hstack([X, dummies[:, 1:]]), np.hstack([X, dummies, 3 * X[:, :2], np.zeros((200, 1))])
    x = fit(backend, aliased, y, loss)
    assert np.abs(x).max() < 10
    assert_same_fit(loss, y, aliased @ x, full @ fit(backend, full, y, loss))


def test_exact_zeros_and_bounds(backend, loss):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 30))
    y, strength = X[:, :3] @ [3, -2, 1] + 0.3 * rng.normal(size=200), 60 * float(loss.psi(9.0))
    x = fit(backend, X, y, loss, lambda b: (strength * cp.norm1(b) / 2, [b <= 1.5, cp.sum(b) == 0.5]))
    assert x[0] == 1.5
    assert np.count_nonzero(x) == np.count_nonzero(np.abs(x) > 1e-6) < 15
    assert x.sum() == pytest.approx(0.5, abs=1e-9)


def test_daily_returns_on_the_simplex(backend, loss):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(250, 8))
    y = X[:, :3] @ [0.5, 0.3, 0.2] + rng.standard_t(3, 250)
    x = fit(backend, 1e-3 * X, 1e-3 * y, in_units(loss, 1e-3), POLYHEDRAL["simplex"])
    np.testing.assert_allclose(x, fit(backend, X, y, loss, POLYHEDRAL["simplex"]), atol=1e-6)


@pytest.mark.parametrize("factor", [1e-8, 1.0, 1e9])
def test_statuses(backend, loss, factor):
    X, y = base()
    terms = [Term(Rows(X, factor * y), in_units(loss, factor))]
    for model in (
        lambda b: (None, [b >= 0, cp.sum(b) <= -factor]),
        lambda b: (None, [cp.sum(b) == factor, cp.sum(b) == 1.001 * factor]),
    ):
        assert backend(terms, rest_of(model, 4)).status == "infeasible"
    steep = 300 * float(terms[0].loss.psi(9 * factor))
    for model in (lambda b: (-steep * b[0], [b[1] >= 0]), lambda b: (steep * b[4], [b[4] <= b[0]])):
        solution = backend(terms, rest_of(model, 5))
        assert solution.status == "unbounded"
        assert solution.iterations < 500
    assert backend(terms, rest_of(lambda b: (-steep * b[0], [b[0] <= 1e4 * factor]), 4)).status == "optimal"
    limited = backend(terms, Rest.empty(4), max_iter=2)
    assert (limited.status, limited.iterations) == ("user_limit", 2)
