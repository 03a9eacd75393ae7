"""From rows and a rest to a finished high-breakdown fit."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cvxrobust.estimators.breakdown import passes
from cvxrobust.estimators.breakdown.criteria import FixedScale, MScale
from cvxrobust.estimators.breakdown.descent import (
    MOVING,
    SETTLED,
    STUCK,
    Batch,
    Problem,
    descend,
    least_squares,
    working_rows,
)
from cvxrobust.estimators.breakdown.sampling import every_row
from cvxrobust.estimators.breakdown.search import TOLERANCE, NoStart, search
from cvxrobust.estimators.breakdown.squares import Squares
from cvxrobust.estimators.coefficients import is_empty
from cvxrobust.estimators.scale import effective_count
from cvxrobust.losses import Array, Squared
from cvxrobust.solvers.conditioning import well_conditioned
from cvxrobust.solvers.minimize import minimize
from cvxrobust.solvers.rest import Rest
from cvxrobust.solvers.rows import RowSource, Term
from cvxrobust.solvers.solution import Solution

FOLDS = 5
STATUSES = {SETTLED: "optimal", MOVING: "user_limit", STUCK: "optimal_inaccurate"}


class Method(NamedTuple):
    """What distinguishes the four estimators.

    Attributes
    ----------
    breakdown : float
    criterion : callable
        From the mean of ``rho`` that defines the M-scale to the criterion of the search.
    second_cutoff : float, optional
        For an MM-estimate, the cutoff of its second stage in standard deviations.
    """

    breakdown: float
    criterion: Callable[[float], MScale]
    second_cutoff: float | None = None


class Estimate(NamedTuple):
    """A fit, and what its standard errors need.

    Attributes
    ----------
    solution : Solution
    scale : float
        An estimate of the noise's standard deviation.
    cutoffs, factors : ndarray
        As in `Tangent`.
    searched : ndarray
        The unknowns that the search found, at which the mean of ``rho`` at the M-scale is ``target``.
    target : float
    """

    solution: Solution
    scale: float
    cutoffs: Array
    factors: Array
    searched: Array
    target: float


def estimate(rows: RowSource, rest: Rest, method: Method, rng: np.random.Generator, max_iter: int) -> Estimate:
    """Search for the least of the method's criterion plus the rest, then run its second stage if it has one."""
    count, width = effective_count(rows), rows.width
    wide = not is_empty(rest) and (width >= count or (2 * width > count and _is_penalised(rest)))
    # Each coefficient can zero a residual, and the scale allows for that as lmrob's does.
    criterion = method.criterion(method.breakdown * (1.0 if wide else max(count - width, 0.5) / count))
    basis = None if wide else well_conditioned([Term(rows, Squared())], rest)
    if basis is not None:
        rows, rest = basis.terms[0].rows, basis.rest
    problem = Problem(rows, criterion, None if is_empty(rest) else rest)
    try:
        first = last = search(problem, rng, wide=wide, max_iter=max_iter)
    except NoStart:
        return Estimate(_failure(rest), np.nan, np.ones(1), np.ones(1), np.zeros(rest.size), criterion.target)
    scale = _held_out_scale(problem, criterion, first) if wide else first.scale[0] * (first.scale[0] > first.floor[0])
    if method.second_cutoff is not None and scale > 0:
        ratio = method.second_cutoff / criterion.normal_scale
        last = _second_stage(problem, first, ratio * scale, max_iter)
        # The more efficient fit predicts better, so its errors are nearer to the noise.
        if wide and 0 < (lower := _held_out_scale(problem, criterion, last)) < scale:
            last, scale = _second_stage(problem, last, ratio * lower, max_iter), lower
    status = STATUSES[max(first.state[0], last.state[0], key=lambda state: state != SETTLED)]
    solution, searched = Solution(last.x[0], status, int(last.steps[0])), first.x[0]
    if basis is not None:
        solution, searched = basis.back(solution), basis.matrix @ searched
    deviation = float(scale / criterion.normal_scale)
    return Estimate(solution, deviation, last.cutoffs[0], last.factors[0], searched[:width], criterion.target)


def _is_penalised(rest: Rest) -> bool:
    hinges = rest.hinges
    priced = hinges is not None and (np.isfinite(hinges.high - hinges.low).any() or hinges.softness.any())
    return bool(priced or rest.quadratic is not None or rest.linear.any() or rest.ridge.any() or rest.l1.any())


def _failure(rest: Rest) -> Solution:
    solution = minimize([], rest)
    if solution.status not in ("infeasible", "unbounded"):
        raise ArithmeticError("No start could be made to meet the constraints, though they can be met.")
    return solution


def _second_stage(problem: Problem, start: Batch, cutoff: float, max_iter: int) -> Batch:
    second = replace(problem, criterion=FixedScale(cutoff))
    # Few rows can have several minima nearby, and long first steps could leap to another.
    damping = 0.05 if passes.is_binned(problem.rows) else 1.0
    return descend(second, second.judge(start.x), max_iter, tolerance=TOLERANCE, damping=damping)


def _held_out_scale(problem: Problem, criterion: MScale, fit: Batch) -> float:
    """Return the M-scale of cross-validated residuals. With so many columns, a fit's own say little of the noise."""
    rows = every_row(problem.rows)
    working, r = working_rows(fit, 1.0, rows), passes.residuals(rows, fit.x)
    folds = np.unique(rows.y, return_inverse=True)[1] % FOLDS
    for fold in np.unique(folds):
        training, held = working.take(np.flatnonzero(folds != fold)), np.flatnonzero(folds == fold)
        share = rows.weigh(folds != fold).sum()
        x = least_squares(training, 1 / share, problem.rest, fit.x[0]) if training.total_weight > 0 else None
        if x is not None:
            r[0, held] = passes.residuals(rows.take(held), x[None])[0]
    squares = Squares(r * r, rows.weigh(np.ones(rows.count)) / rows.total_weight)
    scale = squares.m_scale(criterion.target, fit.floor, None, 1e-8)[0][0]
    return scale * (scale > fit.floor[0])
