"""One descent for every criterion, on a batch of candidates.

A step minimises a quadratic plus the penalty, within the constraints. With a *damping* of 1 the quadratic is the
criterion's tangent, and the step cannot raise the objective. With less it is nearer to Newton's, and the step is kept
only if it does not.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf

from cvxrobust.estimators.breakdown import passes
from cvxrobust.estimators.breakdown.criteria import Criterion, MScale
from cvxrobust.estimators.breakdown.squares import BINNING_ERROR
from cvxrobust.losses import Array, Squared
from cvxrobust.solvers.algebra import DENSE_WIDTH, dense
from cvxrobust.solvers.mapped_rows import mapped
from cvxrobust.solvers.newton.minimize import minimize
from cvxrobust.solvers.rest import Rest
from cvxrobust.solvers.rows import Rows, RowSource, Term, scattered
from cvxrobust.solvers.subproblem import minimize_quadratic

ZERO = 64 * np.finfo(float).eps  # a residual is zero if it is below this share of the numbers that it came from
SHIFT = 1e-12  # of a Hessian's diagonal, so that a level which has lost all its weight stays where it is
GRAM_WIDTH = 1_500
MOVING, SETTLED, STUCK = range(3)


class Batch(NamedTuple):
    """Candidate fits, one to a row of each array. The objective is infinite until a start has taken a step."""

    x: Array
    objective: Array
    floor: Array
    value: Array
    scale: Array
    cutoffs: Array
    factors: Array
    steps: Array
    state: Array

    def take(self, index: Array | slice | list[int]) -> "Batch":
        """Return some of the candidates."""
        return Batch(*(field[index] for field in self))

    def best(self, count: int) -> "Batch":
        """Return the ``count`` lowest candidates, in order."""
        return self.take(np.argsort(self.objective, kind="stable")[:count])

    def join(self, other: "Batch") -> "Batch":
        """Return these candidates and the others."""
        return Batch(*map(np.concatenate, zip(self, other, strict=True)))


@dataclass(frozen=True, eq=False)
class Problem:
    """The least of a criterion of the rows' residuals plus a rest, which is None if there is nothing in it."""

    rows: RowSource
    criterion: Criterion
    rest: Rest | None = None

    @property
    def has_grams(self) -> bool:
        """Whether steps come from Gram matrices, which for wide rows would be larger than the rows."""
        return self.rows.width <= min(GRAM_WIDTH, max(self.rows.count, DENSE_WIDTH))

    @cached_property
    def _magnitudes(self) -> tuple[float, Array]:
        probe = self.rows.probe
        sizes = np.sort(np.abs(probe.y))
        zeros = int(np.count_nonzero(sizes == 0))
        size = sizes[min(max(len(sizes) // 2, zeros), len(sizes) - 1)]
        return float(size), np.abs(dense(probe.take(scattered(probe.count, 15)).matrix())).T

    def judge(self, xs: Array, *, feasible: bool = True, guess: Array | None = None, rough: bool = False) -> Batch:
        """Return the candidates with these unknowns, given a ``guess`` at their scales."""
        size, few_rows = self._magnitudes
        terms = np.sort(np.abs(xs[:, : self.rows.width]) @ few_rows, axis=1)[:, few_rows.shape[1] // 2]
        floor = np.clip(ZERO * (size + terms), 1e-75, 1e70)
        squares = passes.squares(self.rows, xs, floor)
        tangent = self.criterion.tangent(squares, floor, guess, rough)
        # Coefficients that chase a gross outlier can round away all the noise, which is no exact fit.
        resolved = floor <= max(1e-4 * self.rows.response_spread, 1e3 * ZERO * size, 1e-75)
        if len(exact := np.flatnonzero((tangent.scale <= floor) & resolved)):
            # Their criterion is zero but for rounding. Rank them below all others, by the rows that they miss.
            missed = squares.take(exact).moments(floor[exact])[0]
            tangent.value[exact] = max(ZERO * size, 1e-75) ** 2 * (0.1 + missed) / 100
        if feasible:
            objective = tangent.value + (0.0 if self.rest is None else [self.rest.value(x) for x in xs])
        else:
            objective = np.full(len(xs), np.inf)
        return Batch(xs, objective, floor, *tangent, np.zeros(len(xs), dtype=int), np.full(len(xs), MOVING))


def descend(problem: Problem, batch: Batch, steps: int, *, tolerance: float = 0.0, damping: float = 1.0) -> Batch:
    """Move each candidate downhill, until its fitted values change by less than ``tolerance`` of its scale.

    With no tolerance all the steps are tangent steps, and the criterion is evaluated roughly.
    """
    batch = Batch(*map(np.copy, batch))
    batch.state[:] = MOVING
    dampings, idle = np.where(np.isinf(batch.objective), 1.0, damping), np.zeros(len(batch.x), dtype=int)
    for _ in range(steps):
        active = np.flatnonzero(batch.state == MOVING)
        if not len(active):
            break
        now = batch.take(active)
        xs, sizes, used = (_gram_steps if problem.has_grams else _row_steps)(problem, now, dampings[active])
        trial = problem.judge(xs, guess=None if np.isinf(now.objective[0]) else now.scale, rough=not tolerance)
        blur = now.floor / (8 * now.scale)
        noise = now.value * (blur + (BINNING_ERROR if passes.is_binned(problem.rows) else 1e-13))
        failed = np.isnan(sizes)
        kept = ~failed & (trial.objective <= now.objective + noise)
        idle[active] = np.where(trial.objective < now.objective - noise, 0, idle[active] + 1)
        settled = (sizes <= tolerance + blur) | np.where(kept, idle[active] > 3, used == 1)
        # A tangent step that clearly rises was solved badly, and is no sign of a minimum.
        failed |= (trial.objective - now.objective > 1e-6 * np.abs(now.objective) + noise) & (
            now.scale > 100 * now.floor
        )
        state = np.where(failed, np.where(used == 1, STUCK, MOVING), np.where(settled, SETTLED, MOVING))
        for field, new in zip(batch[:-2], trial, strict=False):
            field[active[kept]] = new[kept]
        batch.steps[active] += 1
        batch.state[active] = state
        if tolerance:
            dampings[active] = np.where(kept, np.maximum(used / 5, 1e-4), np.minimum(4 * used + 0.05, 1.0))
    return batch


def _gram_steps(problem: Problem, now: Batch, dampings: Array) -> tuple[Array, Array, Array]:
    """Return the next points, their distances in scales (NaN if there is none), and the dampings that were used."""
    width, bend = problem.rows.width, bool(np.any(dampings < 1))
    gradients, tangents, bends, crossed, squared = passes.tangent_sums(
        problem.rows, now.x, now.cutoffs, now.factors, bend
    )
    if bend and problem.rest is not None and isinstance(problem.criterion, MScale):
        # Against a rest the gradient stays, so the scale moves with each step, and takes the cutoffs along.
        drift = gradients / (2 * now.value[:, None])
        term = drift[:, :, None] * (crossed + squared[:, None] * drift / 2)[:, None, :]
        bends = bends + term + term.mT
    diagonals = np.einsum("kii->ki", tangents)
    diagonals *= 1 + SHIFT
    if problem.rest is None:
        diagonals[diagonals == 0] = 1.0
    hessians = _convex_hessians(problem.rest, now.x, tangents, bends, dampings) if bend else tangents
    if problem.rest is None:
        # Pivoting is not blind to the columns' units.
        roots = diagonals**-0.5
        balanced = hessians * (roots[:, :, None] * roots[:, None, :])
        moves = -roots * np.linalg.solve(balanced, (roots * gradients)[..., None])[..., 0]
        xs, solved = now.x + moves, np.ones(len(moves), dtype=bool)
    else:
        units = now.scale**2 * now.factors.sum(axis=1) / 6
        found = [_held_step(problem.rest, *parts) for parts in zip(gradients, hessians, now.x, units, strict=True)]
        xs, solved = map(np.array, zip(*found, strict=True))
        moves = (xs - now.x)[:, :width]
    change = np.abs(np.vecdot(moves, (tangents @ moves[..., None])[..., 0])) / now.factors.sum(axis=1)
    return xs, np.where(solved, _distances(change, now), np.nan), dampings


def _distances(mean_squares: Array, now: Batch) -> Array:
    # A step to feasibility is never the last.
    return np.where(np.isinf(now.objective), np.inf, np.sqrt(mean_squares) / now.scale)


def _convex_hessians(rest: Rest | None, xs: Array, tangents: Array, bends: Array, dampings: Array) -> Array:
    """Return the damped Hessians, having raised each of ``dampings`` until its Hessian is positive definite."""
    hessians = tangents - (1 - dampings)[:, None, None] * bends
    for i, (tangent, bend, hessian) in enumerate(zip(tangents, bends, hessians, strict=True)):
        own: Any = 0.0
        if rest is not None:
            x, width = xs[i], len(tangent)
            own = np.diag(rest.ridge[:width] + (tangent.diagonal() == 0))
            held = ((x == 0) | (x == rest.lower) | (x == rest.upper))[:width]
            if dampings[i] < 1 and held.any() and dpotrf(hessian + own, clean=0)[1]:
                # Unknowns on a kink or a bound will mostly stay, and only the others need their true curvature.
                tangent, bend = tangent * (held == held[:, None]), bend * ~(held | held[:, None])
                hessian[:] = tangent - (1 - dampings[i]) * bend
        while dampings[i] < 1 and dpotrf(hessian + own, clean=0)[1]:
            dampings[i] = min(1.5 * dampings[i] + 0.03, 1.0)
            hessian[:] = tangent - (1 - dampings[i]) * bend if dampings[i] < 1 else tangents[i]
    return hessians


def _held_step(rest: Rest, gradient: Array, hessian: Array, x: Array, unit: float) -> tuple[Array, bool]:
    extra = (0, rest.size - len(gradient))
    if extra[1]:
        gradient, hessian = np.pad(gradient, extra), np.pad(hessian, extra)
    step = minimize_quadratic(gradient, hessian, rest, x, unit)
    if step.status != "optimal":
        # A close fit that breaks the constraints must move by far more than its own scale.
        step = minimize_quadratic(gradient, hessian, rest, x, unit + hessian.diagonal() @ x**2)
    return (step.x, True) if step.status == "optimal" else (x, False)


def _row_steps(problem: Problem, now: Batch, dampings: Array) -> tuple[Array, Array, Array]:
    """Do as `_gram_steps` does by weighted least squares on the rows, where less damping only lengthens the step."""
    rows, dampings = problem.rows, np.maximum(dampings, 0.15)
    xs, change = now.x.copy(), np.full(len(now.x), np.nan)
    for i, x in enumerate(now.x):
        working = mapped(rows, partial(working_rows, now.take([i]), dampings[i]))
        found = least_squares(working, dampings[i] / rows.total_weight, problem.rest, x)
        if found is not None:
            xs[i], move = found, (found - x)[: rows.width]
            change[i] = working.reduce(partial(_sum_of_squares, move)) / rows.total_weight
    return xs, np.where(np.isnan(change), np.nan, _distances(change / now.factors.sum(axis=1), now)), dampings


def _sum_of_squares(move: Array, block: Rows) -> float:
    return block.weigh(block.fitted(move) ** 2).sum()


def working_rows(one: Batch, damping: float, block: Rows) -> Rows:
    """Return the rows with the weights of one candidate's tangent, and residuals stretched by ``1 / damping``."""
    r = passes.residuals(block, one.x)
    weights = passes.tangent_weights(r, one.cutoffs, one.factors)[0][0]
    y = block.fitted(one.x[0, : block.width]) + np.where(weights > 0, r[0] / damping, 0.0)
    return Rows(block.X, y, block.weigh(weights), block.intercept, block.first)


def least_squares(rows: RowSource, factor: float, rest: Rest | None, start: Array | None = None) -> Array | None:
    """Minimise ``factor`` times half the weighted sum of squares, plus the rest. Return None on failure."""
    solution = minimize([Term(rows, Squared(), factor / 2)], rest or Rest.empty(rows.width), start=start)
    return solution.x if solution.status in ("optimal", "optimal_inaccurate") else None
