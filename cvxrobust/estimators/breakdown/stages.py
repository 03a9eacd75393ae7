"""From rows and a rest to a finished high-breakdown fit."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cvxrobust.estimators.aliasing import estimable_columns
from cvxrobust.estimators.breakdown import passes
from cvxrobust.estimators.breakdown.criteria import LEAST_U_PSI, FixedScale, MScale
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
from cvxrobust.estimators.breakdown.search import TOLERANCE, search
from cvxrobust.estimators.breakdown.squares import Squares
from cvxrobust.estimators.residual_scale import can_interpolate, effective_count
from cvxrobust.losses import Array, Squared, tuning
from cvxrobust.solvers.conditioning import well_conditioned
from cvxrobust.solvers.newton.minimize import minimize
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
        The unknowns that the search found: for an MM-estimate, those of its S stage.
    """

    solution: Solution
    scale: float
    cutoffs: Array
    factors: Array
    searched: Array


def estimate(rows: RowSource, rest: Rest, method: Method, rng: np.random.Generator, max_iter: int) -> Estimate:
    """Search for the least of the method's criterion plus the rest, then run its second stage if it has one."""
    count, width, free = effective_count(rows), rows.width, rest.is_empty
    if not free and (check := minimize([], rest)).status == "infeasible":
        return Estimate(check, np.nan, np.ones(1), np.ones(1), check.x)
    wide = can_interpolate(rows, rest)
    # Each coefficient can zero a residual, and the scale allows for that as lmrob's does.
    rank = 0 if wide else width if free else len(estimable_columns(rows))
    criterion = method.criterion(method.breakdown * max(count - rank, 0.5) / count)
    basis = well_conditioned([Term(rows, Squared())], rest)
    if basis is not None:
        rows, rest = basis.terms[0].rows, basis.rest
    problem = Problem(rows, criterion, None if free else rest)
    first = search(problem, rng, wide=wide, max_iter=max_iter)
    last, scale = (_finish_wide if wide else _finish)(problem, criterion, first, method.second_cutoff, max_iter)
    state = first.state[0] if last.state[0] == SETTLED else last.state[0]
    solution, searched = Solution(last.x[0], STATUSES[state], int(last.steps[0])), first.x[0]
    if basis is not None:
        solution, searched = basis.back(solution), basis.matrix @ searched
    return Estimate(solution, scale, last.cutoffs[0], last.factors[0], searched[:width])


def _finish(
    problem: Problem, criterion: MScale, first: Batch, cutoff: float | None, max_iter: int
) -> tuple[Batch, float]:
    """Return the final fit, and the estimate of the noise's standard deviation."""
    deviation = _deviation(first.scale, first, criterion)
    if cutoff is None or deviation == 0:
        return first, deviation
    squares = None if problem.rest is None else passes.squares(problem.rows, first.x, first.floor)
    return _second_stage(problem, first, squares, deviation, cutoff, max_iter), deviation


def _finish_wide(
    problem: Problem, criterion: MScale, first: Batch, cutoff: float | None, max_iter: int
) -> tuple[Batch, float]:
    """Do as `_finish`, with the scale of held-out residuals, since so many columns can fit the noise.

    An efficient fit predicts better than the first, so its errors give a truer scale, which gives a better fit.
    """
    fit, deviation = first, np.inf
    for _ in range(6):
        squares = _held_out_squares(problem, fit)
        lower = _deviation(squares.m_scale(criterion.target, fit.floor, None, 1e-8)[0], fit, criterion)
        if lower > 0.9 * deviation:
            break
        if (deviation := lower) == 0:
            return fit, 0.0
        fit = _second_stage(problem, fit, squares, deviation, cutoff or tuning.mm_cutoff(0.95), max_iter)
    return first if cutoff is None else fit, deviation


def _deviation(scale: Array, fit: Batch, criterion: MScale) -> float:
    return float(scale[0] / criterion.normal_scale) if scale[0] > fit.floor[0] else 0.0


def _second_stage(
    problem: Problem, start: Batch, squares: Squares | None, deviation: float, cutoff: float, max_iter: int
) -> Batch:
    """Descend on the mean of ``rho`` at ``cutoff`` standard deviations, given the ``squares`` if there is a rest."""
    factor = 1.0
    if squares is not None:
        # The loss is made to pull against the penalty as hard as the first stage did. It is bounded, so that with a
        # weaker pull the fit could slide all the way to the penalty's own minimum.
        factor = 6 / (cutoff**2 * max(squares.moments(np.array([cutoff * deviation]))[1][0], LEAST_U_PSI))
    second = replace(problem, criterion=FixedScale(cutoff * deviation, factor))
    # Few rows can have several minima nearby, and long first steps could leap to another.
    damping = 0.05 if problem.rows.count > 100 * problem.rows.width else 1.0
    return descend(second, second.judge(start.x), max_iter, tolerance=TOLERANCE, damping=damping)


def _held_out_squares(problem: Problem, fit: Batch) -> Squares:
    """Return the squared residuals of refits, with the fit's weights, that leave out a fold each."""
    rows = every_row(problem.rows)
    working, r = working_rows(fit, 1.0, rows), passes.residuals(rows, fit.x)
    folds = np.unique(rows.y, return_inverse=True)[1] % FOLDS
    for fold in np.unique(folds):
        training, held = working.take(np.flatnonzero(folds != fold)), np.flatnonzero(folds == fold)
        share = rows.weigh(folds != fold).sum()
        x = least_squares(training, 1 / share, problem.rest, fit.x[0]) if training.total_weight > 0 else None
        if x is not None:
            r[0, held] = passes.residuals(rows.take(held), x[None])[0]
    return Squares(r * r, rows.shares)
