"""A problem as the partial inverse takes it: a quadratic, plus functions of the entries of ``A @ x - b``.

The rows of ``A`` are those of the loss terms, then the hinges (with the l1 terms and bounds), then the cones.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cvxrobust.losses import Array, Loss, PiecewiseLinear
from cvxrobust.solvers.algebra import Matrix, dense, widened
from cvxrobust.solvers.crosscheck.stacked import Stacked
from cvxrobust.solvers.projections import projector
from cvxrobust.solvers.rest import Hinges, Rest, term_sizes
from cvxrobust.solvers.rows import Rows, Term
from cvxrobust.solvers.solution import Multipliers, Unsuitable


class LossRows(NamedTuple):
    """The function ``sum(weights * loss(y - matrix @ x))``, with positive weights."""

    matrix: Matrix
    y: Array
    weights: Array
    loss: Loss

    @classmethod
    def of(cls, term: Term, size: int) -> "LossRows":
        """Return a term's rows, with a column for every unknown."""
        if not term.rows.is_local:
            raise Unsuitable("This backend keeps a number for every row, so the rows must be in this process.")
        rows = term.rows if isinstance(term.rows, Rows) else term.rows.take(np.arange(term.rows.count))
        if rows.weights is not None and not rows.weights.all():
            rows = rows.take(np.flatnonzero(rows.weights))
        weights = rows.weigh(np.full(rows.count, float(term.factor)))
        return cls(widened(rows.matrix(), term.index, size), rows.y, weights, term.loss)

    @property
    def limits(self) -> tuple[float, float]:
        """The slopes at minus and plus infinity of a row of unit weight, as a function of its fitted value."""
        hinges = self.loss.hinges(np.zeros(1))
        return -sum(hinge.high for hinge in hinges), -sum(hinge.low for hinge in hinges)

    def typical(self, values: Array) -> float:
        """Return the median size of ``values``, by count or by weight. Outliers may have a majority of either."""
        if self.weights.min() == self.weights.max():
            return typical(values)
        weighted = np.quantile(np.abs(values), 0.5, weights=self.weights, method="inverted_cdf")
        return min(typical(values), float(weighted))

    def stiffness(self, sizes: Array | float) -> Array:
        """Return each row's slope at a residual of the given size, over that size."""
        if isinstance(self.loss, PiecewiseLinear):
            low, high = self.limits
            return self.weights * (high - low) / 2 / sizes
        return self.weights * self.loss.psi(sizes) / sizes

    def slopes(self, points: Array, steps: Array) -> Array:
        """Return the slopes at the prox of ``points``. They equal ``(points - prox) / steps``, which would cancel."""
        if not isinstance(self.loss, PiecewiseLinear):
            return -self.weights * self.loss.psi(self.loss.prox(-points, steps * self.weights))
        steps = steps * self.weights
        kinks = self.loss.kinks
        return -self.weights * sum(np.clip((-points - kink.position) / steps, kink.low, kink.high) for kink in kinks)


@dataclass(frozen=True, eq=False)
class Splitting:
    """A problem in the unknowns ``z``, where a change in ``x`` is ``basis`` times a change in ``z``.

    Attributes
    ----------
    losses : list of LossRows
    rest : Rest
        The rest with its ridge as a quadratic, and its l1 terms and bounds as the last hinges.
    start : ndarray
        A rough fit to the loss rows alone.
    sizes : ndarray
        The typical residual of each loss term there.
    basis : matrix
        It makes the loss rows' columns about orthonormal, with the weights ``1 / steps``.
    matrix : Stacked
        ``A @ basis``.
    steps : ndarray
        For each row, a typical argument over a typical slope. The rows of a cone share one.
    """

    losses: list[LossRows]
    rest: Rest
    start: Array
    sizes: Array
    basis: Matrix
    matrix: Stacked
    steps: Array

    @property
    def hinges(self) -> Hinges:
        """The hinges, which may have no rows."""
        assert self.rest.hinges is not None
        return self.rest.hinges

    @cached_property
    def spans(self) -> list[slice]:
        """The rows of each loss term, then of the hinges, then of the cones."""
        ends = np.cumsum([0] + [len(rows.y) for rows in self.losses] + [len(self.hinges.offset)]).tolist()
        return list(map(slice, ends, [*ends[1:], len(self.steps)]))

    @cached_property
    def groups(self) -> Array:
        """A number for each row, which only the rows of a cone share."""
        return row_groups(self.spans[-2].start, self.rest)

    @cached_property
    def quadratic(self) -> Matrix | None:
        """The rest's Hessian in the scaled unknowns."""
        return None if self.rest.quadratic is None else self.basis.T @ self.rest.quadratic @ self.basis

    @cached_property
    def limits(self) -> tuple[Array, Array]:
        """The slopes at minus and plus infinity of the loss rows and hinges."""
        ends = [[rows.weights * end for end in rows.limits] for rows in self.losses]
        low, high = zip(*ends, (self.hinges.low, self.hinges.high), strict=True)
        return np.concatenate(low), np.concatenate(high)

    @cached_property
    def least_length(self) -> float:
        """The least change in the scaled unknowns that moves some term's residuals by their typical size."""
        pairs = zip(self.sizes, self.spans, strict=False)
        return min((size * float(np.sum(1 / self.steps[span])) ** 0.5 for size, span in pairs), default=1.0)

    @cached_property
    def typical_slopes(self) -> Array:
        """The size of each row's slope, as far as it can be told before solving."""
        losses = [size / self.steps[span] for size, span in zip(self.sizes, self.spans, strict=False)]
        return np.concatenate([*losses, 1e-3 * self.least_length / np.sqrt(self.steps[self.spans[-2].start :])])

    @cached_property
    def _blocks(self) -> list[tuple[Matrix, Array]]:
        return [(block[0], block[1]) for block in (*self.losses, self.hinges, self.rest.cones) if block is not None]

    @cached_property
    def _project(self) -> Callable[[Array], Array]:
        return projector(() if self.rest.cones is None else self.rest.cones.kinds)

    def arguments(self, x: Array) -> Array:
        """Return ``A @ x - b``."""
        return np.concatenate([matrix @ x - offset for matrix, offset in self._blocks])

    def magnitudes(self, x: Array) -> Array:
        """Return ``abs(A) @ abs(x) + abs(b)``, to which the rounding in the arguments is proportional."""
        return np.concatenate([term_sizes(matrix, offset, x) for matrix, offset in self._blocks])

    def gradient(self, x: Array) -> Array:
        """Return the gradient of the linear and quadratic parts, in the scaled unknowns."""
        return self.basis.T @ self.rest.smooth_gradient(x)

    def slopes(self, points: Array, steps: Array) -> Array:
        """Return the slopes of the rows' functions at the prox of ``points``."""
        *spans, kinked, conic = self.spans
        slopes = np.empty_like(points)
        for rows, span in zip(self.losses, spans, strict=True):
            slopes[span] = rows.slopes(points[span], steps[span])
        _, _, low, high, softness = self.hinges
        if len(low):
            slopes[kinked] = np.minimum(np.maximum(points[kinked] / (steps[kinked] + softness), low), high)
        if self.rest.cones is not None:
            slopes[conic] = self.outside_cones(points[conic]) / steps[conic]
        return slopes

    def outside_cones(self, arguments: Array) -> Array:
        """Return the cone rows' arguments less the nearest that are allowed. It lies in the dual cones."""
        return arguments + self._project(-arguments)

    def typical_residuals(self, arguments: Array) -> Array:
        """Return the median size of each loss term's arguments."""
        return np.array([rows.typical(arguments[span]) for rows, span in zip(self.losses, self.spans, strict=False)])

    def unit(self, sizes: Array) -> float:
        """Return the size of the objective if each loss term's residuals were of the given size."""
        pairs = zip(sizes, self.spans, strict=False)
        return float(sum(size**2 * np.sum(1 / self.steps[span]) for size, span in pairs)) or 1.0

    def multipliers(self, slopes: Array, rest: Rest) -> Multipliers:
        """Return the rows' slopes as the multipliers of the ``rest`` that was stacked."""
        own = 0 if rest.hinges is None else len(rest.hinges.offset)
        hinges = slopes[self.spans[-2]]
        return Multipliers(self.hinges.matrix[own:].T @ hinges[own:], hinges[:own], slopes[self.spans[-1]])

    def snapped(self, x: Array, held: Array, rest: Rest) -> Array:
        """Return ``x`` within the bounds of ``rest``, and exactly at those bounds and zeros whose hinges are held."""
        own = 0 if rest.hinges is None else len(rest.hinges.offset)
        index = (self.hinges.matrix[own:] @ np.arange(rest.size, dtype=float)).astype(int)[held[own:]]
        target = x.copy()
        target[index] = self.hinges.offset[own:][held[own:]]
        target = np.clip(target, rest.lower, rest.upper)
        fixed = target != x
        fixed[index] = True
        # Where columns are nearly collinear, even so small a change must be made up for by the other unknowns.
        mixed = np.flatnonzero(fixed & ((self.basis != 0).sum(axis=1) > 1))
        if len(mixed):
            rows = dense(self.basis[mixed])
            norms = np.linalg.norm(rows, axis=1)
            x = x + self.basis @ np.linalg.lstsq(rows / norms[:, None], (target - x)[mixed] / norms)[0]
        return np.where(fixed, target, np.clip(x, rest.lower, rest.upper))


def typical(values: Array) -> float:
    """Return the lower median of the sizes of ``values``."""
    middle = (len(values) - 1) // 2
    return float(np.partition(np.abs(values), middle)[middle])


def row_groups(first: int, rest: Rest) -> Array:
    """Return a number for each of ``first`` rows and then of the rest's, which only the rows of a cone share."""
    single = first + (0 if rest.hinges is None else len(rest.hinges.offset))
    counts = [] if rest.cones is None else [count for *_, count in rest.cones.kinds]
    return np.concatenate([np.arange(single), single + np.repeat(np.arange(len(counts)), np.array(counts, int))])


def group_maxima(values: Array, groups: Array) -> Array:
    """Return for each row the largest value in its group."""
    if len(groups) == 0 or groups[-1] == len(groups) - 1:
        return values
    return np.maximum.reduceat(values, np.flatnonzero(np.diff(groups, prepend=-1)))[groups]
