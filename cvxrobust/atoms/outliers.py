"""Finding the gross outliers in a residual's constant term, before any solver has run.

A wrong guess cannot change the cone program's optimum, only the accuracy with which a solver finds it.
"""

import cvxpy as cp
import numpy as np

from cvxrobust._cvxpy.extension import coefficients
from cvxrobust.losses import Array

FAR = 100.0  # in median distances from the median
LARGEST_PILOT = 1e10  # rows times columns squared


def gross_outliers(linear: cp.Expression, constant: Array, delta: float, slopes: Array) -> Array:
    """Mark the entries of ``linear + constant`` that are likely to end far out in a tail of the loss.

    Parameters
    ----------
    linear : Expression
        The residual's linear part.
    constant : ndarray
        Its constant part, flattened.
    delta : float
        The half-width of the loss's core.
    slopes : ndarray
        The slopes of its two tails.
    """
    size = np.abs(constant - np.median(constant))
    spread = max(np.median(size), delta)
    suspects = size > FAR * spread
    rows, columns = linear.size, sum(variable.size for variable in linear.variables())
    if not suspects.any() or not 0 < 2 * columns <= rows or rows * columns**2 > LARGEST_PILOT:
        return suspects
    # A far response is no outlier if the model explains it, as a dummy with a large effect would.
    residuals = _rough_residuals(coefficients(linear), constant, spread or size[suspects].min() / FAR, slopes)
    return suspects & (np.abs(residuals) > size / 2)


def _rough_residuals(matrix: Array, residuals: Array, spread: float, slopes: Array) -> Array:
    """Return the residuals of a fit with no constraints or penalties, by reweighted least squares."""
    for _ in range(100):
        size = np.maximum(np.abs(residuals), spread)
        weighted = matrix.T * (np.where(residuals < 0, -slopes[0], slopes[1]) / size)
        gram = weighted @ matrix
        lengths = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
        step = np.linalg.lstsq(gram / np.outer(lengths, lengths), weighted @ residuals / lengths)[0] / lengths
        change = matrix @ step
        residuals = residuals - change
        if np.all(np.abs(change) < 0.01 * size):
            break
    return residuals
