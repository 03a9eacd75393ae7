"""Splitting a term's rows into the few that lie near a kink, which are kept, and the many that tangents replace."""

from functools import partial
from typing import NamedTuple

import numpy as np

from cvxrobust.losses import Array, Loss
from cvxrobust.solvers.measures import ROUNDING
from cvxrobust.solvers.newton.ramps import Ramps, ramp_rows, ramps
from cvxrobust.solvers.rest import hinge_gaps
from cvxrobust.solvers.rows import Rows, Term, add

KEPT_PER_RAMP_ROW = 2.5


class Candidates(NamedTuple):
    """Row numbers, of which those with the lowest keys are wanted most."""

    numbers: Array
    keys: Array

    def best(self, limit: int) -> "Candidates":
        if len(self.keys) <= limit:
            return self
        chosen = np.argpartition(self.keys, limit)[:limit]
        return Candidates(self.numbers[chosen], self.keys[chosen])


class Tangents(NamedTuple):
    """Lines with the ``shape``'s slopes at the ``anchor``. ``pull`` is ``X.T @ slopes`` over all rows, kept or not."""

    shape: Ramps
    anchor: Array
    pull: Array


class Split(NamedTuple):
    """A term's kept rows, with their numbers, and the tangents of the others, if any are left."""

    term: Term
    numbers: Array
    kept: Rows
    tangents: Tangents | None = None

    def adding(self, numbers: Array) -> "Split":
        """Return the split with these rows kept too."""
        numbers = np.union1d(self.numbers, numbers)
        return (
            self
            if len(numbers) == len(self.numbers)
            else self._replace(numbers=numbers, kept=self.term.rows.take(numbers))
        )


def keeps_all(term: Term, x: Array, growth: float = 1.0) -> bool:
    """Return whether so many of the term's rows would be kept that leaving any out does not pay."""
    return 1.5 * growth * KEPT_PER_RAMP_ROW * ramp_rows(term, x) >= term.rows.weighted_count


def split_rows(term: Term, x: Array, growth: float, spread: float, size: float) -> Split:
    """Keep the rows that are nearest to a kink at ``x``: ``growth`` times as many as usual."""
    if keeps_all(term, x, growth):
        if not isinstance(term.rows, Rows) or term.rows.weights is not None:
            numbers = np.concatenate(term.rows.reduce(lambda block: [block.first + _weighted(block)]))
            return Split(term, numbers, term.rows.take(numbers))
        return Split(term, np.arange(term.rows.count), term.rows)
    shape, anchor = ramps(term, x, spread, size), term.part(x)
    limit = int(growth * KEPT_PER_RAMP_ROW * ramp_rows(term, x))
    near = partial(_near_rows, shape, anchor, 4 * growth * KEPT_PER_RAMP_ROW, limit)
    pull, candidates = term.rows.reduce(near, partial(_merge, limit))
    numbers = np.sort(candidates.best(limit).numbers)
    return Split(term, numbers, term.rows.take(numbers), Tangents(shape, anchor, pull))


def _weighted(block: Rows) -> Array:
    return np.arange(block.count) if block.weights is None else np.flatnonzero(block.weights)


def _near_rows(shape: Ramps, x: Array, band: float, limit: int, block: Rows) -> tuple[Array, Candidates]:
    r, usual, shape = block.residuals(x), shape.edge, shape.on(block)
    distances = shape.distances(r) / shape.edge
    near = np.flatnonzero(block.weigh(distances <= band))
    numbers = block.first + near
    # Rows that tie at a kink are thinned evenly, by the fractional parts of multiples of the golden ratio.
    # Those of high leverage come first.
    keys = np.maximum(distances[near], 1) * (1 + 1e-3 * (numbers * 0.6180339887498949 % 1))
    keys *= (usual / np.broadcast_to(shape.edge, r.shape)[near]) ** 0.01
    return block.transpose_dot(block.weigh(shape.psi(r))), Candidates(numbers, keys).best(limit)


def _merge(limit: int, first: tuple, second: tuple) -> tuple:
    both = Candidates(*map(np.concatenate, zip(first[1], second[1], strict=True)))
    return add(first[0], second[0]), both.best(limit) if len(both.keys) > 2 * limit else both


def leavers(x: Array, split: Split, size: float) -> tuple[float, Array]:
    """Return the replaced rows' share of the duality gap, and the numbers of those that left their tangents."""
    term, numbers, _, tangents = split
    if tangents is None:
        return 0.0, np.zeros(0, dtype=int)
    shape, anchor, limit = tangents.shape, tangents.anchor, len(numbers) + 11
    check = partial(_block_leavers, term.loss, shape, anchor, term.part(x), numbers, ROUNDING * size, limit)
    gap, candidates = term.rows.reduce(check, partial(_merge, limit))
    return term.factor * gap, candidates.best(limit).numbers


def _block_leavers(
    loss: Loss, shape: Ramps, anchor: Array, x: Array, kept: Array, rounding: float, limit: int, block: Rows
) -> tuple[float, Candidates]:
    before, move, shape = block.residuals(anchor), block.fitted(anchor - x), shape.on(block)
    distances = shape.distances(before)
    suspect = distances <= shape.edge + np.abs(move)
    suspect[block.positions(kept)] = False
    rows = np.flatnonzero(suspect)
    r, gaps = before[rows] + move[rows], np.zeros(len(rows))
    shape = Ramps(shape.kinks, np.broadcast_to(shape.edge, before.shape)[rows])
    for (position, low, high, softness), slopes in zip(loss.hinges(r), shape.slopes(before[rows]), strict=True):
        gaps += hinge_gaps(r - position, slopes, low, high, softness)
    left = gaps > rounding * (shape.kinks[-1].high - shape.kinks[0].low)
    if block.weights is not None:
        gaps, left = gaps * block.weights[rows], left & (block.weights[rows] > 0)
    return gaps.sum(), Candidates(block.first + rows[left], distances[rows[left]]).best(limit)
