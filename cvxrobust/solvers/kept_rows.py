"""The exact optimum of losses with kinks, from the few rows that lie near one (after Portnoy and Koenker, 1997).

Every other row is replaced by a tangent, which lies below its loss. So if no replaced row leaves its tangent, the
small problem's answer is the whole one's, and the sum by which they do leave is a duality gap. Smooth losses come here
too when their core is too narrow for Newton's method.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from cvxrobust.losses import Array, Loss
from cvxrobust.solvers.algebra import squared_norms, widened
from cvxrobust.solvers.measures import ROUNDING, Gauge, gauge, typical_slope
from cvxrobust.solvers.model import check_size
from cvxrobust.solvers.newton import EXACT, WARM_DAMPING, Plan
from cvxrobust.solvers.rest import Hinges, Rest, hinge_gaps
from cvxrobust.solvers.rows import Rows, Term, add
from cvxrobust.solvers.smoothing import Ramps, ramp_rows, ramps
from cvxrobust.solvers.solution import Solution
from cvxrobust.solvers.working_set import can_rest_at_zero, descend_sparsely

KEPT_PER_RAMP_ROW = 2.5
GAP = 1e-13


class Candidates(NamedTuple):
    """Row numbers, of which those with the lowest keys are wanted most."""

    numbers: Array
    keys: Array

    def best(self, limit: int) -> "Candidates":
        if len(self.keys) <= limit:
            return self
        chosen = np.argpartition(self.keys, limit)[:limit]
        return Candidates(self.numbers[chosen], self.keys[chosen])


class Split(NamedTuple):
    """A term's kept rows, and the tangents of the others, which have the ``shape``'s slopes at the ``anchor``.

    ``pull`` is ``X.T @ slopes`` over all the rows. Where all are kept there is no shape.
    """

    term: Term
    numbers: Array
    kept: Rows
    shape: Ramps | None = None
    anchor: Array | None = None
    pull: Array | None = None


def keeps_all(term: Term, x: Array, growth: float = 1.0) -> bool:
    """Return whether so many of the term's rows would be kept that leaving any out does not pay."""
    return 1.5 * growth * KEPT_PER_RAMP_ROW * ramp_rows(term, x) >= term.rows.weighted_count


def finish(smooth: list[Term], kinked: list[Term], rest: Rest, x: Array, growth: float, max_iter: int) -> Solution:
    """Solve exactly from a point near the optimum, or end with "user_limit" if more rows must be kept than planned."""
    for term in kinked if can_rest_at_zero(rest) is None else []:
        check_size(term.rows, term.rows.width)
    sizes, iterations, least = gauge(kinked + smooth, x), 0, np.inf
    splits = [_split(term, x, growth, *size) for term, *size in zip(kinked, *sizes[3:], strict=False)]
    own = 0 if rest.hinges is None else len(rest.hinges.offset)
    while iterations < max_iter:
        stiffness = _stiffness(splits, sizes, len(x))
        small = _small_problem(splits, rest, x)
        if any(split.shape for split in splits):
            small = _boxed(small, x, stiffness / sizes.unit, 30 * growth**2)
        plan = Plan(max_iter - iterations, EXACT, WARM_DAMPING if iterations else 0.1, sizes=sizes, stiffness=stiffness)
        solution = descend_sparsely(smooth, small, x, plan)
        x, multipliers, iterations = solution.x, solution.multipliers, iterations + solution.iterations
        if multipliers is None:
            return replace(solution, iterations=iterations)
        sizes = gauge(kinked + smooth, x)
        gaps, leavers = zip(*map(partial(_leavers, x), splits, sizes.sizes), strict=True) if splits else ((), ())
        gap = max(sum(gaps) + _kept_gap(splits, x, multipliers.hinges[own:]) - sizes.rounding, 0) / sizes.unit
        error, left = solution.optimality * solution.unit / sizes.unit, any(map(len, leavers))
        boxed = (((x == small.lower) & (x > rest.lower)) | ((x == small.upper) & (x < rest.upper))).any()
        # From a poor start the small problem was solved in poor units, so go on for as long as that helps.
        stalled = not left and max(gap, error) > least / 2 and gap < max(1e-9, 10 * error)
        if not boxed and (stalled or (gap <= GAP + 2 * error and error < 1e-8)):
            multipliers = multipliers._replace(hinges=multipliers.hinges[:own])
            return Solution(x, "optimal", iterations, multipliers, max(gap, error), *sizes[:2])
        if (boxed and not left) or any(
            len(new) > len(old.numbers) + 10 for old, new in zip(splits, leavers, strict=True)
        ):
            break
        splits, least = list(map(_with_rows, splits, leavers)), min(least, max(gap, error))
    return Solution(x, "user_limit", iterations)


def _split(term: Term, x: Array, growth: float, spread: float, size: float) -> Split:
    if keeps_all(term, x, growth):
        if not term.rows.is_local or not isinstance(term.rows, Rows) or term.rows.weights is not None:
            numbers = np.concatenate(term.rows.reduce(lambda block: [block.first + _weighted(block)]))
            return Split(term, numbers, term.rows.take(numbers))
        return Split(term, np.arange(term.rows.count), term.rows)
    shape, anchor = ramps(term, x, spread, size), term.part(x)
    limit = int(growth * KEPT_PER_RAMP_ROW * ramp_rows(term, x))
    near = partial(_near_rows, shape, anchor, 4 * growth * KEPT_PER_RAMP_ROW * shape.edge, limit)
    pull, candidates = term.rows.reduce(near, partial(_merge, limit))
    numbers = np.sort(candidates.best(limit).numbers)
    return Split(term, numbers, term.rows.take(numbers), shape, anchor, pull)


def _weighted(block: Rows) -> Array:
    return np.arange(block.count) if block.weights is None else np.flatnonzero(block.weights)


def _near_rows(shape: Ramps, x: Array, band: float, limit: int, block: Rows) -> tuple[Array, Candidates]:
    r = block.residuals(x)
    distances = shape.distances(r)
    near = np.flatnonzero(block.weigh(distances <= band))
    numbers = block.first + near
    # Rows that tie at a kink are thinned evenly, by the fractional parts of multiples of the golden ratio.
    keys = np.maximum(distances[near], shape.edge) * (1 + 1e-3 * (numbers * 0.6180339887498949 % 1))
    return block.transpose_dot(block.weigh(sum(shape.slopes(r)))), Candidates(numbers, keys).best(limit)


def _merge(limit: int, first: tuple, second: tuple) -> tuple:
    both = Candidates(*map(np.concatenate, zip(first[1], second[1], strict=True)))
    return add(first[0], second[0]), both.best(limit) if len(both.keys) > 2 * limit else both


def _with_rows(split: Split, numbers: Array) -> Split:
    if not len(numbers):
        return split
    numbers = np.union1d(split.numbers, numbers)
    return split._replace(numbers=numbers, kept=split.term.rows.take(numbers))


def _stiffness(splits: list[Split], sizes: Gauge, size: int) -> Array:
    """Return the curvature that the kinked terms give each unknown, seen from afar."""
    stiffness = np.zeros(size)
    for split, spread in zip(splits, sizes.spreads, strict=False):
        term = split.term
        rows = split.kept if split.shape is None else term.rows.probe
        squares = np.append(squared_norms(rows.X, axis=0) / rows.count, np.ones(int(rows.intercept)))
        if split.shape is not None:  # a rare column may be missing from the probe
            squares[: rows.X.shape[1]] += squared_norms(split.kept.X, axis=0) / term.rows.count
        stiffness[term.index] += (
            term.factor * term.rows.total_weight * typical_slope(term.loss, spread) / spread * squares
        )
    return stiffness


def _small_problem(splits: list[Split], rest: Rest, x: Array) -> Rest:
    """Return the rest with the kept rows and the tangents of the others."""
    linear, parts = rest.linear.copy(), []
    for term, _, kept, shape, anchor, pull in splits:
        matrix, worth = widened(-kept.matrix(), term.index, rest.size), term.factor * kept.weigh(np.ones(kept.count))
        for hinge in term.loss.hinges(kept.residuals(term.part(x))):
            parts.append(
                Hinges(matrix, hinge.position - kept.y, worth * hinge.low, worth * hinge.high, hinge.softness / worth)
            )
        if shape is not None:
            kept_pull = kept.transpose_dot(kept.weigh(sum(shape.slopes(kept.residuals(anchor)))))
            linear[term.index] -= term.factor * (pull - kept_pull)
    return replace(rest, linear=linear).with_hinges(parts)


def _boxed(rest: Rest, x: Array, stiffness: Array, spreads: float) -> Rest:
    """Keep each unknown from moving the fit by more than so many typical residuals, as tangents alone might."""
    reach = np.divide(spreads, np.sqrt(stiffness), out=np.full(len(x), np.inf), where=stiffness > 0)
    centre = np.clip(x, rest.lower, rest.upper)
    return replace(rest, lower=np.maximum(rest.lower, centre - reach), upper=np.minimum(rest.upper, centre + reach))


def _kept_gap(splits: list[Split], x: Array, slopes: Array) -> float:
    """Return the kept rows' share of the duality gap, under their exact losses."""
    gap = 0.0
    for term, _, kept, *_ in splits:
        r, worth = kept.residuals(term.part(x)), term.factor * kept.weigh(np.ones(kept.count))
        for position, *shape in term.loss.hinges(r):
            own, slopes = slopes[: kept.count], slopes[kept.count :]
            gap += worth @ hinge_gaps(r - position, np.clip(own / worth, *shape[:2]), *shape)
    return gap


def _leavers(x: Array, split: Split, size: float) -> tuple[float, Array]:
    """Return the replaced rows' share of the duality gap, and the numbers of those that left their tangents."""
    term, numbers, _, shape, anchor, _ = split
    if shape is None:
        return 0.0, np.zeros(0, dtype=int)
    limit = len(numbers) + 11
    check = partial(_block_leavers, term.loss, shape, anchor, term.part(x), numbers, ROUNDING * size, limit)
    gap, candidates = term.rows.reduce(check, partial(_merge, limit))
    return term.factor * gap, candidates.best(limit).numbers


def _block_leavers(
    loss: Loss, shape: Ramps, anchor: Array, x: Array, kept: Array, rounding: float, limit: int, block: Rows
) -> tuple[float, Candidates]:
    before, move = block.residuals(anchor), block.fitted(anchor - x)
    distances = shape.distances(before)
    suspect = distances <= shape.edge + np.abs(move)
    suspect[block.positions(kept)] = False
    rows = np.flatnonzero(suspect)
    r, gaps = before[rows] + move[rows], np.zeros(len(rows))
    for (position, low, high, softness), slopes in zip(loss.hinges(r), shape.slopes(before[rows]), strict=True):
        gaps += hinge_gaps(r - position, slopes, low, high, softness)
    left = gaps > rounding * (shape.kinks[-1].high - shape.kinks[0].low)
    if block.weights is not None:
        gaps, left = gaps * block.weights[rows], left & (block.weights[rows] > 0)
    return gaps.sum(), Candidates(block.first + rows[left], distances[rows[left]]).best(limit)
