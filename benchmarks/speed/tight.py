"""Optimal values to judge answers by, found with NumPy and SciPy and none of the contestants' solvers."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize, sparse

import cvxrobust as cr
from benchmarks.speed.data import arrays, dense, with_ones
from benchmarks.speed.task import Task
from cvxrobust.losses import Array

FREE_ROWS = 20  # for each unknown


def newton(task: Task, x: Array, loss_at: Callable[[Array], Any]) -> tuple[Array, Any]:
    """Polish a fit whose loss may depend on its residuals. Return it with the loss that it ends at."""
    X, y, weights = arrays(task.data)
    A, w = with_ones(X), np.ones(len(y)) if weights is None else weights
    r = y - A @ x
    hessian = dense(A.T @ (sparse.diags_array(w * loss_at(r).psi_prime(r)) @ A))
    units = 1 / np.sqrt(np.abs(np.diag(hessian)) + 1e-300)
    inverse = np.outer(units, units) * np.linalg.pinv(np.outer(units, units) * hessian, hermitian=True)
    for _ in range(100):
        loss = loss_at(r)
        step, before = inverse @ (A.T @ (w * loss.psi(r))), w @ loss.rho(r)
        change = A @ step
        while np.abs(change).max() > 1e-8 and w @ loss.rho(r - change) > before * (1 + 1e-14):
            step, change = step / 2, change / 2
        x, r = x + step, r - change
        if np.abs(change).max() <= 1e-8:
            break
    return x, loss


def constrained(task: Task, x: Array) -> Array:
    """Polish a smooth fit under a lasso, signs and a sum, in the positive and negative parts of the coefficients."""
    (X, y, _), p = arrays(task.data), task.data.columns
    join = np.block([[np.eye(p), -np.eye(p), np.zeros((p, 1))], [np.zeros((1, 2 * p)), np.ones((1, 1))]])
    A, cost = with_ones(X), np.append(np.full(2 * p, task.strength), 0.0)

    def value_and_slope(z: Array) -> tuple[float, Array]:
        r, factor = y - A @ (join @ z), 1 / (len(y) * task.curvature)
        return factor * task.loss.rho(r).sum() + cost @ z, cost - factor * (task.loss.psi(r) @ A) @ join

    found = optimize.minimize(
        value_and_slope,
        np.concatenate([np.maximum(x[:p], 0), np.maximum(-x[:p], 0), x[p:]]),
        jac=True,
        method="SLSQP",
        bounds=[(0, None)] * p + [(0, 0)] * (p // 2) + [(0, None)] * (p - p // 2) + [(None, None)],
        constraints=optimize.LinearConstraint(join[:p].sum(axis=0), 1, 1),
        options={"ftol": 1e-15, "maxiter": 50},
    )
    return join @ found.x


def huber_lasso_bound(task: Task, x: Array, strength: float) -> float:
    """Return the dual's value at the fit's slopes, or at those after a Newton step on its support: a lower bound."""
    X, y, _ = arrays(task.data)
    delta, r, weight = task.loss.delta, y - X @ x[:-1] - x[-1], len(y) * strength

    def dual(r: Array) -> float:
        u, inside = np.clip(r, -delta, delta), np.abs(r) < delta
        u[inside] -= u.sum() / max(inside.sum(), 1)
        u /= max(1.0, np.abs(u).max() / delta, np.abs(X.T @ u).max() / weight)
        return float(np.mean(u * y - u**2 / 2))

    support = np.flatnonzero(np.abs(x[:-1]) > 1e-7)
    A = with_ones(dense(X[:, support]))
    core, pull = A[np.abs(r) < delta], A.T @ np.clip(r, -delta, delta) - weight * np.append(np.sign(x[support]), 0)
    return max(dual(r), dual(r - A @ np.linalg.lstsq(core.T @ core, pull)[0]))


def _kinks(loss: Any) -> Array:
    """Return a row for each kink: its position, and the slopes on either side of it."""
    if isinstance(loss, cr.DeadZone):
        return np.array([[-loss.delta, -1, 0], [loss.delta, 0, 1]])
    return np.array([[0, loss.tau - 1, loss.tau] if isinstance(loss, cr.Quantile) else [0, -1, 1]], dtype=float)


def piecewise_bound(task: Task, x: Array) -> float | None:
    """Return the dual's optimum with the slopes fixed at the rows far from a kink, which is a lower bound."""
    (X, y, _), p = arrays(task.data), task.data.columns
    A, (position, left, right) = with_ones(X), _kinks(task.loss).T
    offset = (y - A @ x)[:, None] - position
    row, kink = np.unravel_index(np.argsort(np.abs(offset), axis=None)[: FREE_ROWS * (p + 1)], offset.shape)
    slopes = np.where(offset > 0, right, left)
    slopes[row, kink] = 0

    # Beside the free slopes, the unknowns are a subgradient for each coefficient and the sum's multiplier.
    weight, is_constrained = len(y) * task.strength * ("lasso" in task.shape), "constraints" in task.shape
    signed = p // 2 * is_constrained
    bounds = [*zip(left[kink], right[kink], strict=True), *[(None, weight)] * signed]
    bounds += [*[(-weight, weight)] * (p - signed), (None, None) if is_constrained else (0, 0)]
    matrix = np.column_stack([dense(A[row]).T, -np.eye(p + 1, p), np.append(np.ones(p), 0)])
    gain = np.concatenate([offset[row, kink] + A[row] @ x, np.zeros(p), [1]])
    found = optimize.linprog(-gain, A_eq=matrix, b_eq=-(A.T @ slopes.sum(axis=1)), bounds=bounds)
    return (np.sum(slopes * (y[:, None] - position)) - found.fun) / len(y) if found.success else None
