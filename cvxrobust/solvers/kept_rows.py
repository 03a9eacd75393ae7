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
from cvxrobust.solvers.newton import WARM_DAMPING, Plan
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
    if can_rest_at_zero(rest) is None:
        for term in kinked:
            check_size(term.rows, term.rows.width)
    sizes, iterations, least_gap = gauge(kinked + smooth, x), 0, np.inf
    splits = [_split(term, x, growth, *size) for term, *size in zip(kinked, *sizes[3:], strict=False)]
    while iterations < max_iter:
        stiffness, reach = _stiffness(kinked, splits, sizes, len(x)), 30 * growth**2
        small = _small_problem(
            splits, rest, x, reach * np.sqrt(sizes.unit / np.where(stiffness > 0, stiffness, 1e-300))
        )
        plan = Plan(
            max_iter - iterations, damping=WARM_DAMPING if iterations else 0.1, sizes=sizes, stiffness=stiffness
        )
        solution = descend_sparsely(smooth, small, x, plan)
        iterations += solution.iterations
        if solution.multipliers is None:
            return replace(solution, iterations=iterations)
        x, own = solution.x, 0 if rest.hinges is None else len(rest.hinges.offset)
        sizes, stale = gauge(kinked + smooth, x), sizes
        gap = _kept_gap(splits, x, solution.multipliers.hinges[own:])
        checks = [_leavers(split, x, size) for split, size in zip(splits, sizes.sizes, strict=False)]
        gap = max(gap + sum(check[0] for check in checks) - sizes.rounding, 0) / sizes.unit
        boxed = ((x == small.lower) & (x > rest.lower)) | ((x == small.upper) & (x < rest.upper))
        leavers = [check[1] for check in checks]
        error = solution.optimality * stale.unit / sizes.unit
        # From a poor start the small problem was solved in poor units, so go on for as long as that helps.
        stalled = not any(map(len, leavers)) and max(gap, error) > least_gap / 2 and (gap < 1e-9 or gap < 10 * error)
        if ((gap <= GAP + 2 * error and error < 1e-9) or stalled) and not boxed.any():
            multipliers = solution.multipliers._replace(hinges=solution.multipliers.hinges[:own])
            return Solution(x, "optimal", iterations, multipliers, max(gap, error), *sizes[:2])
        crowded = any(len(new) > len(split.numbers) + 10 for split, new in zip(splits, leavers, strict=True))
        if crowded or (boxed.any() and not any(map(len, leavers))):
            break
        splits, least_gap = list(map(_with_rows, splits, leavers)), min(least_gap, max(gap, error))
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


def _stiffness(kinked: list[Term], splits: list[Split], sizes: Gauge, size: int) -> Array:
    """Return the curvature that the kinked terms give each unknown, seen from afar."""
    stiffness = np.zeros(size)
    for term, split, spread in zip(kinked, splits, sizes.spreads, strict=False):
        rows = split.kept if split.shape is None else term.rows.probe
        squares = np.append(squared_norms(rows.X, axis=0) / rows.count, np.ones(int(rows.intercept)))
        if split.shape is not None:  # a rare column may be missing from the probe
            squares[: rows.X.shape[1]] += squared_norms(split.kept.X, axis=0) / term.rows.count
        stiffness[term.index] += (
            term.factor * term.rows.total_weight * typical_slope(term.loss, spread) / spread * squares
        )
    return stiffness


def _small_problem(splits: list[Split], rest: Rest, x: Array, reach: Array) -> Rest:
    """Return the rest with the kept rows and the tangents, and a box where tangents alone could be unbounded."""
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
    if any(split.shape for split in splits):
        reach = np.where(reach < 1e100, reach, np.inf)
        rest = replace(rest, lower=np.maximum(rest.lower, x - reach), upper=np.minimum(rest.upper, x + reach))
    return replace(rest, linear=linear).with_hinges(parts)


def _kept_gap(splits: list[Split], x: Array, slopes: Array) -> float:
    """Return the kept rows' share of the duality gap, under their exact losses."""
    gap = 0.0
    for term, _, kept, *_ in splits:
        r, worth = kept.residuals(term.part(x)), term.factor * kept.weigh(np.ones(kept.count))
        for position, *shape in term.loss.hinges(r):
            own, slopes = slopes[: kept.count], slopes[kept.count :]
            gap += worth @ hinge_gaps(r - position, np.clip(own / worth, *shape[:2]), *shape)
    return gap


def _leavers(split: Split, x: Array, size: float) -> tuple[float, Array]:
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
