"""Losses whose kinks are rounded off, so that Newton's method applies to them."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from cvxrobust.losses import Array, Hinge
from cvxrobust.solvers.measures import NEGLIGIBLE
from cvxrobust.solvers.rows import Rows, Term


@dataclass(frozen=True)
class Ramps:
    """A loss whose slope crosses each kink along a ramp that reaches ``edge`` to either side.

    A row of high leverage gets a wider ramp, up to ``widest``: its fitted value is less certain, and its column may
    have no other row near a kink. A row's ramp is ``edge`` times its leverage under ``column_squares``.
    """

    kinks: list[Hinge]
    edge: float | Array
    column_squares: Array | None = None
    widest: float = np.inf

    def on(self, block: Rows) -> "Ramps":
        """Return the ramps of a block's rows."""
        if self.column_squares is None:
            return self
        return Ramps(self.kinks, np.clip(self.edge * block.leverages(self.column_squares), self.edge, self.widest))

    def among(self, chosen: Array) -> "Ramps":
        """Return the ramps for rows that have only the ``chosen`` columns."""
        squares = self.column_squares
        return self if squares is None else replace(self, column_squares=squares[chosen] * len(chosen) / len(squares))

    def slopes(self, r: Array) -> list[Array]:
        """Return the slope that each kink contributes."""
        return [
            (kink.high + kink.low) / 2 + (kink.high - kink.low) / 2 / self.edge * self._offset(r, kink)
            for kink in self.kinks
        ]

    def psi(self, r: Array) -> Array:
        """Return the slope."""
        return _total(self.slopes(r))

    def derivatives(self, r: Array) -> tuple[Array, Array]:
        """Return the slope and the curvature."""
        curvatures = [(np.abs(r - k.position) < self.edge) * ((k.high - k.low) / 2 / self.edge) for k in self.kinks]
        return self.psi(r), _total(curvatures)

    def distances(self, r: Array) -> Array:
        """Return how far each residual is from the nearest kink."""
        return functools.reduce(np.minimum, [np.abs(r - kink.position) for kink in self.kinks])

    def _offset(self, r: Array, kink: Hinge) -> Array:
        return np.clip(r - kink.position, -self.edge, self.edge)


def _total(parts: list[Array]) -> Array:
    return sum(parts[1:], parts[0])


def ramp_rows(term: Term, x: Array) -> int:
    """Return how many rows should lie on the ramps: enough for a Hessian, and to bring the fit within their reach."""
    width = min(term.rows.width, 2 * int(np.count_nonzero(term.part(x))) + 30)
    return int(max(12 * width, 0.6 * (term.rows.count * width) ** 0.5, 60))


def ramps(term: Term, x: Array, spread: float, size: float) -> Ramps:
    """Return the term's loss with ramps that hold about `ramp_rows` rows at ``x``."""
    shape = Ramps(term.loss.hinges(np.zeros(1)), 1.0)
    distances = np.sort(shape.distances(term.rows.probe.residuals(term.part(x))))
    share = min(ramp_rows(term, x) / term.rows.weighted_count, 0.5)
    rank = min(max(int(share * len(distances)), 30), len(distances) // 2)  # a lower rank would be mostly noise
    edge = distances[rank] * share * len(distances) / max(rank, 1)
    edge = max(edge, 1e-7 * spread, 100 * NEGLIGIBLE * size, getattr(term.loss, "edge", 0.0))
    squares = term.rows.column_squares
    average = None if squares is None else squares * (term.rows.width / term.rows.weighted_count)
    return Ramps(shape.kinks, edge, average, max(edge, min(spread, edge / share)))
