"""The exact optimum of losses with kinks, from the few rows that lie near one (after Portnoy and Koenker, 1997).

Every other row is replaced by a tangent, which lies below its loss. So if no replaced row leaves its tangent, the
small problem's answer is the whole one's, and the sum by which they do leave is a duality gap. Smooth losses come here
too when their core is too narrow for Newton's method.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from cvxrobust.losses import Array
from cvxrobust.solvers.algebra import squared_norms, widened
from cvxrobust.solvers.measures import ROUNDING, Gauge, gauge, typical_slope
from cvxrobust.solvers.newton.descent import EXACT, WARM_DAMPING, Plan
from cvxrobust.solvers.newton.model import check_size
from cvxrobust.solvers.newton.splits import Split, leavers, split_rows
from cvxrobust.solvers.newton.working_set import can_rest_at_zero, descend_sparsely
from cvxrobust.solvers.rest import Hinges, Rest, hinge_gaps
from cvxrobust.solvers.rows import Term
from cvxrobust.solvers.solution import OPTIMALITY_LIMIT, Solution

GAP = 1e-13
BOX = 30  # typical residuals


def finish(smooth: list[Term], kinked: list[Term], rest: Rest, x: Array, growth: float, max_iter: int) -> Solution:
    """Solve exactly from a point near the optimum, or end with "user_limit" if more rows must be kept than planned."""
    for term in kinked if can_rest_at_zero(rest, kinked) is None else []:
        check_size(term.rows, term.rows.width)
    sizes, iterations, least, idle = gauge(kinked + smooth, x), 0, np.inf, 0
    splits = [split_rows(term, x, growth, *size) for term, *size in zip(kinked, *sizes[3:], strict=False)]
    own = 0 if rest.hinges is None else len(rest.hinges.offset)
    while iterations < max_iter:
        stiffness = stiffness_of(splits, sizes, len(x))
        small = small_problem(splits, rest, x)
        if any(split.tangents for split in splits):
            small = boxed(small, x, stiffness / sizes.unit, BOX * growth**2)
        plan = Plan(max_iter - iterations, EXACT, WARM_DAMPING if iterations else 0.1, sizes=sizes, stiffness=stiffness)
        solution = descend_sparsely(smooth, small, x, plan)
        x, multipliers, iterations = solution.x, solution.multipliers, iterations + solution.iterations
        if multipliers is None:
            return replace(solution, iterations=iterations)
        sizes = _gauge(kinked + smooth, rest, x)
        gaps, strays = zip(*map(partial(leavers, x), splits, sizes.sizes), strict=True) if splits else ((), ())
        gap = max(sum(gaps) + _kept_gap(splits, x, multipliers.hinges[own:]) - sizes.rounding, 0) / sizes.unit
        error, left = solution.optimality * solution.unit / sizes.unit, any(map(len, strays))
        is_held = on_box(small, rest, x).any()
        # Another round helps if a tangent or a curved loss's model was wrong, or a poor start gave poor units.
        idle = idle + 1 if not left and max(gap, error) > least / 2 else 0
        target = GAP + 2 * error if rest.cones is None or left else OPTIMALITY_LIMIT / 10
        settled = gap <= target and error < max(1e-8, min(10 * solution.optimality, OPTIMALITY_LIMIT / 2))
        if not is_held and (settled or idle > (0 if gap < max(1e-8, 10 * error) else 10)):
            multipliers = multipliers._replace(hinges=multipliers.hinges[:own])
            return Solution(x, "optimal", iterations, multipliers, max(gap, error), *sizes[:2])
        if (is_held and not left) or any(
            len(new) > len(old.numbers) + 10 for old, new in zip(splits, strays, strict=True)
        ):
            break
        splits, least = list(map(Split.adding, splits, strays)), min(least, max(gap, error))
    return Solution(x, "user_limit", iterations)


def _gauge(terms: list[Term], rest: Rest, x: Array) -> Gauge:
    """A fit that interpolates leaves only the penalty, and a conic solver is accurate only in proportion to that."""
    sizes, groups = gauge(terms, x), rest.groups
    penalty = 0.0 if groups is None else float(rest.linear[groups.heads] @ x[groups.heads])
    return sizes._replace(unit=max(sizes.unit, penalty / 100))


def stiffness_of(splits: list[Split], sizes: Gauge, size: int) -> Array:
    """Return the curvature that the kinked terms give each unknown, seen from afar."""
    stiffness = np.zeros(size)
    for split, spread in zip(splits, sizes.spreads, strict=False):
        term = split.term
        rows = split.kept if split.tangents is None else term.rows.probe
        squares = np.append(squared_norms(rows.X, axis=0) / rows.count, np.ones(int(rows.intercept)))
        if split.tangents is not None and (totals := term.rows.column_squares) is not None:
            # A rare column may be missing from the probe.
            squares = np.maximum(squares, totals / (term.rows.total_weight**2 / term.rows.weighted_count))
        stiffness[term.index] += (
            term.factor * term.rows.total_weight * typical_slope(term.loss, spread) / spread * squares
        )
    return stiffness


def small_problem(splits: list[Split], rest: Rest, x: Array) -> Rest:
    """Return the rest with the kept rows and the tangents of the others."""
    linear, parts = rest.linear.copy(), []
    for term, _, kept, tangents in splits:
        matrix, worth = widened(-kept.matrix(), term.index, rest.size), term.factor * kept.weigh(np.ones(kept.count))
        for hinge in term.loss.hinges(kept.residuals(term.part(x))):
            parts.append(
                Hinges(matrix, hinge.position - kept.y, worth * hinge.low, worth * hinge.high, hinge.softness / worth)
            )
        if tangents is not None:
            shape, anchor, pull = tangents
            kept_pull = kept.transpose_dot(kept.weigh(shape.on(kept).psi(kept.residuals(anchor))))
            linear[term.index] -= term.factor * (pull - kept_pull)
    return replace(rest, linear=linear).with_hinges(parts)


def boxed(rest: Rest, x: Array, stiffness: Array, spreads: float) -> Rest:
    """Keep each unknown from moving the fit by more than so many typical residuals, as tangents alone might."""
    reach = np.divide(spreads, np.sqrt(stiffness), out=np.full(len(x), np.inf), where=stiffness > 0)
    centre = np.clip(x, rest.lower, rest.upper)
    return replace(rest, lower=np.maximum(rest.lower, centre - reach), upper=np.minimum(rest.upper, centre + reach))


def on_box(box: Rest, rest: Rest, x: Array) -> Array:
    """Return which unknowns are at a bound of the ``box`` that the ``rest`` does not have."""
    return ((x == box.lower) & (x > rest.lower)) | ((x == box.upper) & (x < rest.upper))


def _kept_gap(splits: list[Split], x: Array, slopes: Array) -> float:
    """Return the kept rows' share of the duality gap, under their exact losses."""
    gap = 0.0
    for term, _, kept, *_ in splits:
        r, worth = kept.residuals(term.part(x)), term.factor * kept.weigh(np.ones(kept.count))
        # A row whose own coefficient has followed an outlier is far coarser than the typical one.
        rounding = ROUNDING * replace(kept, X=abs(kept.X)).fitted(np.abs(term.part(x)))
        for position, low, high, softness in term.loss.hinges(r):
            own, slopes = slopes[: kept.count], slopes[kept.count :]
            gaps = hinge_gaps(r - position, np.clip(own / worth, low, high), low, high, softness)
            gap += float(worth @ np.maximum(gaps - (high - low) * rounding, 0))
    return gap
