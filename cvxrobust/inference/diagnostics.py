"""Which rows are outliers in y, and which lie far from the others in X."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import linalg, special

from cvxrobust.inference.equation import Unavailable
from cvxrobust.inference.fit import Fitted
from cvxrobust.losses import Array
from cvxrobust.solvers.algebra import dense, squared_norms
from cvxrobust.solvers.rows import Rows, RowSource

OUTLIER_CUTOFF = 3.0  # in scales
LEVERAGE_TAIL = 0.001  # the share of normal rows that lie beyond the cutoff
TRIM_TAIL = 0.025
SAMPLE_ROWS = 2_000
MOST_COLUMNS = 100


@dataclass(frozen=True, eq=False)
class Ellipsoid:
    """Squared distances are ``|(X[:, columns] - centre) @ whitening|**2``, estimated from ``count`` rows."""

    columns: Array
    centre: Array
    whitening: Array
    count: int

    def squared_distances(self, X: Array) -> Array:
        """Return the squared distances of rows that hold only the ``columns``."""
        return squared_norms((X - self.centre) @ self.whitening, 1)

    def cutoff(self, tail: float) -> float:
        """Return the squared distance that a new normal row exceeds with probability ``tail``."""
        width, count = self.whitening.shape[1], self.count
        return float(special.fdtri(width, count - width, 1 - tail) * width * (count**2 - 1) / (count * (count - width)))


def standardized(fit: Fitted, residuals: Array) -> Array:
    """Return the residuals in scales. Those off an exact fit are infinite."""
    if fit.is_exact:
        return np.where(np.abs(residuals) <= 100 * fit.zero, 0.0, np.copysign(np.inf, residuals))
    return residuals / fit.equation.scale


def robust_distances(rows: RowSource) -> tuple[Array, float]:
    """Return each row's distance from the bulk of the continuous columns, and the cutoff for a leverage point.

    Leverage points hide each other from the hat matrix. So the bulk is taken to be the half of the rows whose
    covariance has the least determinant, grown for as long as it takes in more rows.
    """
    sample = rows.sample(SAMPLE_ROWS)
    columns = _continuous_columns(sample)
    if len(columns) == 0:
        return np.zeros(rows.count), np.inf
    if len(columns) > MOST_COLUMNS or sample.count < 3 * len(columns) + 2:
        raise Unavailable(
            f"robust distances need at most {MOST_COLUMNS} continuous columns, and over three rows for each."
        )
    bulk = _bulk(dense(sample.X[:, columns]), columns)
    distances = rows.reduce(partial(_distances, bulk))
    return np.sqrt(np.concatenate(distances)), np.sqrt(bulk.cutoff(LEVERAGE_TAIL))


def _distances(bulk: Ellipsoid, block: Rows) -> list[Array]:
    X = block.X if len(bulk.columns) == block.X.shape[1] else block.X[:, bulk.columns]
    return [bulk.squared_distances(dense(X))]


def _continuous_columns(sample: Rows) -> Array:
    """Return the columns in which no value fills half the rows. In the others the bulk has no spread."""
    candidates = np.flatnonzero(2 * (sample.X != 0).sum(axis=0) > sample.count)
    ordered, half = np.sort(dense(sample.X[:, candidates]), axis=0), (sample.count - 1) // 2
    return candidates[np.all(ordered[half:] != ordered[: sample.count - half], axis=0)]


def _bulk(X: Array, columns: Array) -> Ellipsoid:
    count, width = X.shape
    # Half of a small sample is nearly flat in some direction by chance.
    size = max((count + width + 1) // 2, min(3 * count // 4, 5 * width))
    units = np.median(np.abs(X - (centre := np.median(X, axis=0))), axis=0)
    X = (X - centre) / units
    _, inside = min((_concentrate(X, start, size) for start in _starts(X)), key=lambda found: found[0])
    share = size / count
    for _ in range(20):
        bulk = _ellipsoid(X[inside], columns, share)[0]
        grown = inside | (bulk.squared_distances(X) <= bulk.cutoff(TRIM_TAIL))
        if share == 1 - TRIM_TAIL and np.array_equal(grown, inside):
            break
        inside, share = grown, 1 - TRIM_TAIL
    return replace(bulk, centre=centre + units * bulk.centre, whitening=bulk.whitening / units[:, None])


def _starts(X: Array) -> list[Array]:
    """Return first guesses at the rows' squared distances, which need no random search."""
    squares = squared_norms(X, 1)
    signs = X / np.sqrt(np.where(squares > 0, squares, 1.0))[:, None]
    rotated = X @ linalg.eigh(signs.T @ signs)[1]
    rotated -= np.median(rotated, axis=0)
    return [squares, squared_norms(rotated / np.maximum(np.median(np.abs(rotated), axis=0), 1e-6), 1)]


def _concentrate(X: Array, distances: Array, size: int) -> tuple[float, Array]:
    """Refit the ``size`` nearest rows until their determinant stops falling. Return its logarithm, and those rows."""
    volume = np.inf
    while True:
        inside = distances <= np.partition(distances, size - 1)[size - 1] * (1 + 1e-9)
        before, (bulk, volume) = volume, _ellipsoid(X[inside], np.arange(0), 1.0)
        if volume > before - 1e-3:
            return volume, inside
        distances = bulk.squared_distances(X)


def _ellipsoid(X: Array, columns: Array, share: float) -> tuple[Ellipsoid, float]:
    """Fit the innermost ``share`` of normal rows. Also return the logarithm of their covariance's determinant."""
    centre = X.mean(axis=0)
    values, vectors = linalg.eigh((X - centre).T @ (X - centre) / (len(X) - 1))
    floor = 1e-12 * values[-1]
    spread = values > floor  # collinear columns add no direction
    width = np.count_nonzero(spread)
    shrinkage = special.chdtr(width + 2, special.chdtri(width, 1 - share)) / share
    whitening = vectors[:, spread] * np.sqrt(shrinkage / values[spread])
    return Ellipsoid(columns, centre, whitening, len(X)), float(np.log(np.maximum(values, floor)).sum())
