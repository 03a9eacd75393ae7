"""The pass over the residuals that follows a fit, and the check for tied responses."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cvxrobust.losses import Array
from cvxrobust.solvers.algebra import squared_norms
from cvxrobust.solvers.measures import data_size
from cvxrobust.solvers.rows import Rows, RowSource

EXACT = 1e-9  # a residual below this share of the terms that cancel in it lies on the fit


@dataclass(frozen=True, eq=False)
class Fingerprint:
    """A few sums over the rows, by which a model that keeps no data knows its own.

    The terms are smooth and bounded, so that neither the order of the rows, nor the rounding of another container,
    nor a huge outlier matters.
    """

    x: Array
    unit: float  # of the residuals
    size: float  # of the response
    unused: Array | None  # a combination of the columns that leave no trace in the residuals
    sums: Array

    @classmethod
    def with_weights(
        cls, rows: RowSource, x: Array, scale: float, weight: Callable[[Array], Array]
    ) -> tuple["Fingerprint", Array | None]:
        """Return the fingerprint of a fit, and each row's robustness weight if they can be held here, in one pass."""
        probe, unused, local, size = rows.magnitudes, None, rows.is_local, data_size(rows, x) or 1.0
        if not (coefficients := x[: probe.X.shape[1]]).all():
            norms = np.sqrt(squared_norms(probe.X, 0) / probe.count)
            unused = (coefficients == 0) * np.sin(np.arange(1.0, len(norms) + 1)) / np.where(norms > 0, norms, 1.0)
        blank = cls(x, max(scale, 1e-6 * size), size, unused, np.zeros(0))

        def visit(block: Rows) -> tuple[Array, list[Array] | None]:
            r = block.residuals(x)
            if not local:
                return blank._sums(block, r), None
            weights = weight(r) if scale > 0 else 1.0 * (np.abs(r) <= EXACT * (_term_sizes(block, x) + size))
            return blank._sums(block, r), [weights]

        sums, weights = rows.reduce(visit)
        return replace(blank, sums=sums), None if weights is None else np.concatenate(weights)

    def matches(self, rows: RowSource) -> bool:
        """Whether ``rows`` are those of the fit."""
        sums = rows.reduce(lambda block: self._sums(block, block.residuals(self.x)))
        return bool(sums[0] == self.sums[0] and np.abs(sums - self.sums).max() <= 1e-9 * self.sums[1])

    def _sums(self, block: Rows, r: Array) -> Array:
        u = r / (np.abs(r) + self.unit)
        other = block.y / self.size if self.unused is None else block.y / self.size + block.X @ self.unused
        v, weighted = other / (np.abs(other) + 1), block.weigh(u)
        total = block.count if block.weights is None else block.weights.sum()
        return np.array([block.count, total, weighted.sum(), weighted @ u, weighted @ v, block.weigh(v).sum()])


def _term_sizes(rows: Rows, x: Array) -> Array:
    return np.abs(rows.y) + abs(rows.X) @ np.abs(x[: rows.X.shape[1]])


class Tie(NamedTuple):
    """A value of the response, and the share of the weight that it has."""

    value: float
    share: float


def majority_tie(rows: RowSource) -> Tie | None:
    """Return the value that more than half of the responses have, if there is one and they are not all the same."""
    probe = rows.probe
    order = np.argsort(probe.y)
    mass = np.cumsum(probe.weigh(np.ones(probe.count))[order])
    value = float(probe.y[order[np.searchsorted(mass, mass[-1] / 2)]])
    if probe.weigh(probe.y == value).sum() < 0.4 * mass[-1]:
        return None
    tied, others = rows.reduce(lambda block: (block.weigh(block.y == value).sum(), block.weigh(block.y != value).sum()))
    return Tie(value + 0.0, float(tied / (tied + others))) if tied > others > 0 else None
