"""Approaching the optimum of losses with kinks, by rounding the kinks off and taking Newton steps."""

import functools
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from cvxrobust.losses import Array, Hinge, Loss
from cvxrobust.solvers.measures import NEGLIGIBLE, gauge
from cvxrobust.solvers.newton.descent import WARM_DAMPING, Plan
from cvxrobust.solvers.newton.working_set import descend_sparsely
from cvxrobust.solvers.rest import Rest
from cvxrobust.solvers.rows import Rows, Term
from cvxrobust.solvers.solution import Solution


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


def approach(smooth: list[Term], kinked: list[Term], rest: Rest, x: Array, warm: bool, max_iter: int) -> Solution:
    """Come near the optimum, narrowing the ramps for as long as the residuals shrink."""
    solution, iterations, edges = Solution(x, "user_limit", 0), 0, np.full(len(kinked), np.inf)
    for _ in range(12):
        sizes = gauge(kinked, solution.x)
        losses = [ramps(term, solution.x, *size) for term, *size in zip(kinked, *sizes[3:], strict=True)]
        edges, last_edges = np.array([loss.edge for loss in losses]), edges
        if (edges > last_edges / 3).all() or iterations >= max_iter:
            break
        # Newton's method asks of a loss only its derivatives and its edge.
        rounded = [replace(term, loss=cast(Loss, loss)) for term, loss in zip(kinked, losses, strict=True)]
        tolerance = 0.05 * min((edges / sizes.spreads).min(), 0.3) ** 2
        whole = gauge(smooth + kinked, solution.x)._replace(core=1.0)
        plan = Plan(max_iter - iterations, tolerance, WARM_DAMPING if warm else 1.0, patience=15, sizes=whole)
        solution = descend_sparsely(smooth + rounded, rest, solution.x, plan)
        iterations += solution.iterations
        if solution.status == "infeasible":
            break
    return replace(solution, iterations=iterations)
