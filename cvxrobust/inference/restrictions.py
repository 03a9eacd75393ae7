"""What a fit's penalties and constraints mean for its standard errors."""

import numpy as np
from scipy import linalg

from cvxrobust.losses import Array
from cvxrobust.solvers.algebra import dense, squared_norms
from cvxrobust.solvers.rest import Hinges, Rest

ACTIVE = 1e-4  # an inequality binds if its slack is below this many standard errors
NUDGE = 0.02  # in standard errors


def equalities(rest: Rest, aliased: Array) -> Array:
    """Return independent rows ``A`` such that the equality constraints fix ``A @ x``, for the first unknowns ``x``."""
    width, pinned = len(aliased), np.flatnonzero(rest.lower == rest.upper)
    matrix = (pinned[:, None] == np.arange(rest.size)).astype(float)
    if rest.hinges is not None:
        matrix = np.vstack([matrix, dense(rest.hinges.matrix[np.flatnonzero(_is_equality(rest.hinges))])])
    if len(matrix) and matrix[:, width:].any():
        # Only the combinations in which the auxiliary unknowns cancel restrict the coefficients.
        mixing = linalg.null_space(matrix[:, width:].T).T
        sizes = np.abs(matrix).max(axis=0)
        matrix = mixing @ matrix
        matrix[np.abs(matrix) < 1e-12 * sizes] = 0.0
    matrix = matrix[:, :width] * ~aliased
    matrix = matrix[matrix.any(axis=1)]
    if len(matrix) < 2:
        return matrix
    factor, order = linalg.qr(_balanced(matrix).T, mode="r", pivoting=True)
    return matrix[order[: np.count_nonzero(np.abs(factor.diagonal()) > 1e-10)]]


def fixed_by(equalities: Array) -> Array:
    """Return which coefficients the independent ``equalities`` determine."""
    if len(equalities) == 0:
        return np.zeros(equalities.shape[1], dtype=bool)
    return squared_norms(linalg.qr(_balanced(equalities).T, mode="economic")[0], 1) > 1 - 1e-12


def at_kink(rest: Rest, x: Array) -> Array:
    """Return which coefficients are held at a bound, or at zero by an l1 penalty."""
    width = len(x)
    return (x <= rest.lower[:width]) | (x >= rest.upper[:width]) | ((x == 0) & (rest.l1[:width] > 0))


def binds(rest: Rest, x: Array, spread: Array) -> bool:
    """Return whether an inequality stops ``x`` from moving along the columns of ``spread``, a rough covariance root."""
    if rest.is_smooth:
        return False
    if rest.cones is not None or rest.size > len(x):
        return _blocks_a_nudge(rest, x, spread)
    hinges = rest.with_hinges([rest.separable_hinges(np.arange(len(x)))]).hinges
    assert hinges is not None
    errors = np.sqrt(squared_norms(hinges.matrix @ spread, 1))
    movable = errors > 1e-10 * (abs(hinges.matrix) @ np.sqrt(squared_norms(spread, 1)))
    slack = np.where(np.isinf(hinges.high), -1.0, 1.0) * hinges.arguments(x)
    return bool(np.any(movable & ~_is_equality(hinges) & (slack <= ACTIVE * errors)))


def _blocks_a_nudge(rest: Rest, x: Array, spread: Array) -> bool:
    """On the boundary of a convex set, almost any small step or its opposite leaves the set."""
    from cvxrobust.solvers.subproblem import minimize_quadratic

    errors = NUDGE * np.sqrt(squared_norms(spread, 1))
    units = np.where(errors > 0, errors, np.maximum(np.abs(x), errors.max()))
    padding = (0, rest.size - len(x))
    hessian = np.diag(np.pad(units**-2, padding))
    nudges = NUDGE * np.random.default_rng(0).standard_normal((2, spread.shape[1])) @ spread.T
    for nudge in (*nudges, *-nudges):
        nearest = minimize_quadratic(np.zeros(rest.size), hessian, rest, np.pad(x + nudge, padding), 1.0)
        if nearest.status != "optimal" or np.any(np.abs(nearest.x[: len(x)] - x - nudge) > 0.01 * units):
            return True
    return False


def _is_equality(hinges: Hinges) -> Array:
    return (hinges.softness == 0) & np.isinf(hinges.low) & np.isinf(hinges.high)


def _balanced(matrix: Array) -> Array:
    """Scale rows and columns to like sizes, so that a decision on rank does not depend on units."""
    for axis in (1, 0, 1):
        sizes = np.abs(matrix).max(axis=axis, keepdims=True)
        matrix = matrix / np.where(sizes > 0, sizes, 1.0)
    return matrix
