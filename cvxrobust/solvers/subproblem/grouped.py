"""A quadratic plus a group lasso, by Newton's method in the groups' sizes.

A norm ``|v|`` is the least of ``(|v|**2 / size + size) / 2``, so at given sizes the problem is a ridge. The sizes are
right when the pull on each group, over its weights, has a norm of 1, or less if the size is zero. The reciprocal of
that norm is nearly linear in the sizes, as in the secular equation of a trust region. Zeros are exact.
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from cvxrobust.losses import Array
from cvxrobust.solvers.algebra import factorize, plus_diagonal, submatrix
from cvxrobust.solvers.groups import Groups

MAX_ITERATIONS = 30
TOLERANCE, ACCEPTABLE = 1e-12, 1e-8


def minimize_grouped(
    gradient: Array, hessian: Array, groups: Groups, x: Array, unit: float
) -> tuple[Array, Array, float] | None:
    """Return the minimiser, the pull on each unknown there, and its error; or None if the method fails."""
    heads, members, owners, weights = groups.heads, groups.members, groups.owners, groups.weights(gradient)
    base, scales = x.copy(), np.sqrt(unit * hessian.diagonal()) + np.finfo(float).tiny
    base[members], scales[members], scales[heads] = 0.0, scales[members] + weights, np.inf
    force, sizes, error = hessian @ (x - base) - gradient, groups.norms(weights * x[members]), np.inf
    for _ in range(MAX_ITERATIONS):
        ridge = np.zeros(len(x))
        ridge[heads], ridge[members] = np.inf, _ridge(weights, sizes[owners])
        (free,), move = (ridge < np.inf).nonzero(), np.zeros(len(x))
        solve = factorize(plus_diagonal(submatrix(hessian, free), ridge[free]), 1e-14)
        move[free] = solve(force[free])
        pull, found = force - hessian @ move, groups.norms(weights * move[members])
        norms, slopes = groups.norms(pull[members] / weights), np.zeros(len(x))
        slopes[members] = np.where(
            found[owners] > 0,
            weights**2 * move[members] / np.where(found > 0, found, 1.0)[owners],
            pull[members] / np.maximum(norms, 1.0)[owners],
        )
        error, previous = float((np.abs(pull - slopes) / scales).max()), error
        if error < TOLERANCE or previous / 2 < error < ACCEPTABLE:
            point, slopes[heads] = base + move, pull[heads]
            point[heads] = found / gradient[heads]
            return point, slopes, error
        if not np.isfinite(error):
            break
        try:
            sizes = _next_sizes(hessian, free, solve, groups, pull[members] / weights**2, sizes, norms)
        except (np.linalg.LinAlgError, RuntimeError):  # rounding has swamped the curvature
            break
    return None


def _ridge(weights: Array, sizes: Array) -> Array:
    return np.divide(weights**2, sizes, out=np.full(len(sizes), np.inf), where=sizes > 0)


def _next_sizes(
    hessian: Array, free: Array, solve: Callable, groups: Groups, growth: Array, sizes: Array, norms: Array
) -> Array:
    """Take Newton's step, among sizes that are not negative. ``growth`` is each member's value for a size of 1."""
    from scipy.optimize import nnls

    directions = np.zeros((len(hessian), len(sizes)))
    directions[groups.members, groups.owners] = growth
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
