"""A quadratic plus a group lasso, by Newton's method in the groups' sizes.

A norm ``|v|`` is the least of ``(|v|**2 / size + size) / 2``, so at given sizes the problem is a ridge. The sizes are
right when the pull on each group, over its weights, has a norm of 1, or less if the size is zero. The reciprocal of
that norm is nearly linear in the sizes, as in the secular equation of a trust region. Zeros are exact.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg

from cvxrobust.losses import Array
from cvxrobust.solvers.algebra import factorize, plus_diagonal, submatrix
from cvxrobust.solvers.groups import Groups

MAX_ITERATIONS = 60
TOLERANCE, ACCEPTABLE = 1e-12, 1e-8


class _Ridge(NamedTuple):
    """The ridge at some sizes: its answer, the pull there, its value, and the unknowns that are free to move."""

    sizes: Array
    move: Array
    pull: Array
    value: float
    free: Array
    solve: Callable[[Array], Array]


def minimize_grouped(
    gradient: Array, hessian: Array, groups: Groups, x: Array, unit: float
) -> tuple[Array, Array, float] | None:
    """Return the minimiser, the pull on each unknown there, and its error; or None if the method fails."""
    heads, members, weights = groups.heads, groups.members, groups.weights(gradient)
    base, scales = x.copy(), np.sqrt(unit * hessian.diagonal()) + np.finfo(float).tiny
    base[members], scales[members], scales[heads] = 0.0, scales[members] + weights, np.inf
    ridge_at = partial(_ridge, hessian, hessian @ (x - base) - gradient, groups, weights)
    ridge, error = ridge_at(groups.norms(weights * x[members])), np.inf
    for _ in range(MAX_ITERATIONS):
        slopes = _slopes(groups, weights, ridge)
        error, previous = float((np.abs(ridge.pull - slopes) / scales).max()), error
        if error < TOLERANCE or previous / 2 < error < ACCEPTABLE:
            point = base + ridge.move
            point[heads] = groups.norms(weights * point[members]) / gradient[heads]
            return point, slopes, error
        try:
            change = _next_sizes(hessian, groups, weights, ridge) - ridge.sizes
        except (np.linalg.LinAlgError, RuntimeError, ValueError):  # rounding has swamped the curvature
            return None
        trials = (ridge_at(ridge.sizes + change / 8**cuts) for cuts in range(20))
        bar = ridge.value + 1e-13 * (abs(ridge.value) + ridge.sizes.sum())
        if (lower := next((trial for trial in trials if trial.value <= bar), None)) is None:
            return None
        ridge = lower
    return None


def _ridge(hessian: Array, force: Array, groups: Groups, weights: Array, sizes: Array) -> _Ridge:
    ridge, own, move = np.zeros(len(force)), sizes[groups.owners], np.zeros(len(force))
    ridge[groups.heads], ridge[groups.members] = np.inf, np.where(own > 0, weights**2 / own, np.inf)
    (free,) = (ridge < np.inf).nonzero()
    solve = factorize(plus_diagonal(submatrix(hessian, free), ridge[free]), 1e-14)
    move[free] = solve(force[free])
    return _Ridge(sizes, move, force - hessian @ move, (sizes.sum() - force @ move) / 2, free, solve)


def _slopes(groups: Groups, weights: Array, ridge: _Ridge) -> Array:
    """Return the penalty's slopes at the ridge's answer: for a group at zero, those that come nearest to the pull."""
    values, pull, slopes = ridge.move[groups.members], ridge.pull[groups.members], np.zeros(len(ridge.move))
    lengths, norms = groups.norms(weights * values)[groups.owners], groups.norms(pull / weights)[groups.owners]
    slopes[groups.members] = np.where(lengths > 0, weights**2 * values / lengths, pull / np.maximum(norms, 1.0))
    slopes[groups.heads] = ridge.pull[groups.heads]
    return slopes


def _next_sizes(hessian: Array, groups: Groups, weights: Array, ridge: _Ridge) -> Array:
    """Take Newton's step, among sizes that are not negative."""
    from scipy.optimize import nnls

    sizes, _, pull, _, free, solve = ridge
    norms, directions = groups.norms(pull[groups.members] / weights), np.zeros((len(hessian), len(sizes)))
    directions[groups.members, groups.owners] = pull[groups.members] / weights**2
    (moving,) = (((sizes > 0) & (norms > 0)) | (norms > 1)).nonzero()
    new = np.zeros(len(sizes))
    if len(moving):
        pushes = hessian @ directions[:, moving]
        direct = directions[:, moving].T @ pushes
        roots = np.sqrt(direct.diagonal()) + np.finfo(float).tiny ** 0.25
        curvature = (direct - pushes[free].T @ solve(pushes[free])) / roots / roots[:, None]
        factor = linalg.cholesky(plus_diagonal(curvature, np.full(len(moving), 1e-11)), check_finite=False)
        wanted = (norms**2 * (norms - 1))[moving] / roots
        target = factor @ (sizes[moving] * roots) + linalg.solve_triangular(
            factor, wanted, trans="T", check_finite=False
        )
        new[moving] = nnls(factor, target, maxiter=50 * len(moving))[0] / roots
    return new
