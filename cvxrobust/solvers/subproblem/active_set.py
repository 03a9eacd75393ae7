"""A primal-dual active-set method: guess which kinks, bounds and rows hold, solve the linear system, and revise.

From a good guess it takes one or two factorisations, and its zeros and bounds are exact. If it cycles it gives up.
"""

import numpy as np

from cvxrobust.losses import Array
from cvxrobust.solvers.algebra import factorize, gram, squared_norms, submatrix
from cvxrobust.solvers.solution import Multipliers
from cvxrobust.solvers.subproblem.scaling import Point, Program

GIVE = 1e-6  # the softness lent to active rows, so that dependent ones do no harm; refinement takes it back
TOLERANCE = 1e-11
MAX_REVISIONS = 60  # about the factorisations that the interior point method needs


def active_set(program: Program, step: Array, slopes: Array, sides: Array, patience: int) -> Point | None:
    """Solve a program without cones, or return None.

    Parameters
    ----------
    step : ndarray
        The first guess. Unknowns that lie exactly on a kink or bound start out held there.
    slopes, sides : ndarray
        For each hinge, a guess at its slope, and whether that is its lowest (-1), its highest (1) or between (0).
    patience : int
        How many revisions that are no smaller than an earlier one to allow.
    """
    rest, hinges = program.rest, program.hinges
    step = np.minimum(np.maximum(step, rest.lower), rest.upper)
    pull = -(rest.linear + program.hessian @ step + hinges.matrix.T @ slopes)
    held = (step == rest.lower) | (step == rest.upper) | ((step == program.kinks) & (rest.l1 > 0))
    left, right, _ = _segments(program, step, pull, held)
    first, fewest = step, np.inf
    for _ in range(MAX_REVISIONS):
        # A wrong guess at the rows can send the step far along a flat direction, where later revisions would leave it.
        start = np.minimum(np.maximum(first, left), right) if len(sides) else step
        step, slopes, pull, error = _stationary_point(program, start, slopes, sides, left, right)
        strayed = (step < left - TOLERANCE) | (step > right + TOLERANCE)
        if not len(sides) and strayed.any():
            step, strayed, is_whole = _best_on_arc(program, start, step - start, left, right)
            if not is_whole:
                left, right = np.where(strayed, step, left), np.where(strayed, step, right)
                continue
        step = np.minimum(np.maximum(step, left), right)
        new_left, new_right, released = _segments(program, step, pull, left == right)
        new_sides = _sides(program, step, slopes, sides) if len(sides) else sides
        changes = int(np.count_nonzero(strayed | released) + np.count_nonzero(new_sides != sides))
        slopes = np.minimum(np.maximum(slopes, hinges.low), hinges.high)
        if changes == 0:
            # A long step has more rounding, but one that only the factorisation's shift kept finite is no answer.
            holds = error < 100 * TOLERANCE * min(1 + np.abs(step).max(), 1e3)
            return Point(step, Multipliers(pull, slopes, np.zeros(0)), error) if holds else None
        if len(sides) and changes >= fewest and (patience := patience - 1) < 0:
            break
        sides, fewest = new_sides, min(fewest, changes)
        left = np.where(strayed, step, np.where(released, new_left, left))
        right = np.where(strayed, step, np.where(released, new_right, right))
    return None


def _best_on_arc(program: Program, start: Array, move: Array, left: Array, right: Array) -> tuple[Array, Array, bool]:
    """Return the best of some points along a move that bends at the segments' ends, and which unknowns stop there.

    The last value says whether that is the whole move. Without rows, this makes every revision a descent.
    """
    distances = np.where(move > 0, right - start, left - start)
    stops = np.divide(distances, move, out=np.full(len(move), np.inf), where=move != 0)
    bends = np.sort(stops[(stops > 0) & (stops < 1)])
    lengths = np.append(bends[2 ** np.arange(len(bends).bit_length()) - 1], 1.0)
    points = np.minimum(np.maximum(start + lengths[:, None] * move, left), right)
    slopes = program.rest.linear + np.where(left >= program.kinks, program.rest.l1, -program.rest.l1)
    best = np.argmin(((points - start) * (slopes + (points + start) @ program.hessian / 2)).sum(axis=1))
    stopped = stops <= lengths[best]
    return np.where(stopped, np.where(move > 0, right, left), points[best]), stopped, best == len(lengths) - 1


def _segments(program: Program, step: Array, pull: Array, held: Array) -> tuple[Array, Array, Array]:
    """Return the ends of the linear piece on which each unknown may move, and which of the held ones are released."""
    rest, kinks = program.rest, program.kinks
    slack = TOLERANCE * (rest.l1 + np.abs(rest.linear)) + TOLERANCE**1.3
    rises = held & (step < rest.upper) & (pull > np.where(step >= kinks, rest.l1, -rest.l1) + slack)
    falls = held & (step > rest.lower) & (pull < np.where(step > kinks, rest.l1, -rest.l1) - slack)
    kinked, above = rest.l1 > 0, (step > kinks) | ((step == kinks) & rises)
    left = np.where(kinked & above, np.maximum(kinks, rest.lower), rest.lower)
    right = np.where(kinked & ~above, np.minimum(kinks, rest.upper), rest.upper)
    released = rises | falls
    stays = held & ~released
    return np.where(stays, step, left), np.where(stays, step, right), released


def _sides(program: Program, step: Array, slopes: Array, sides: Array) -> Array:
    hinges = program.hinges
    slack = TOLERANCE * np.abs(slopes).max()
    from_between = (slopes > hinges.high + slack).astype(int) - (slopes < hinges.low - slack)
    crossed = sides * (hinges.arguments(step) - hinges.softness * slopes) < -(TOLERANCE / 10 + program.noise)
    return np.where(sides == 0, from_between, sides * ~crossed)


def _stationary_point(
    program: Program, step: Array, slopes: Array, sides: Array, left: Array, right: Array
) -> tuple[Array, Array, Array, float]:
    """Solve for the free unknowns and the active rows' slopes. Also return the pull on each unknown, and the error."""
    rest, hinges = program.rest, program.hinges
    (free,), (active,) = (left < right).nonzero(), (sides == 0).nonzero()
    l1_slopes = np.where(left >= program.kinks, rest.l1, -rest.l1)[free]
    system, force = submatrix(program.hessian, free), -rest.linear
    if len(sides):
        slopes = np.where(sides == 0, slopes, np.where(sides > 0, hinges.high, hinges.low))
    if len(active):
        rows, offset, softness = hinges.matrix[active], hinges.offset[active], hinges.softness[active]
        free_rows, noise = rows[:, free], program.noise[active]
        lengths = squared_norms(free_rows, 1)
        firmness = 1 / (softness + GIVE * np.where(lengths > 1e-24, lengths, 1.0))
        prices = hinges.prices[active] * (softness == 0)
        system = system + gram(free_rows, firmness)
    solve, step, previous = factorize(system, 1e-13), step.copy(), np.inf
    size = 1 + np.abs(force[free]) + np.abs(l1_slopes)
    for refinement in range(12):
        pull = force - program.hessian @ step
        if len(sides):
            pull -= hinges.matrix.T @ slopes
        imbalance = pull[free] - l1_slopes
        error = (np.abs(imbalance) / size).max(initial=0.0)
        if len(active):
            miss = rows @ step - offset - softness * slopes[active]
            error = ((np.abs(miss) - noise) * (1 + np.abs(slopes[active]) + prices)).max(initial=error)
            imbalance -= free_rows.T @ (firmness * miss)
        is_exact = error < (1e-15 if len(active) else 1e-12)
        if refinement and (is_exact or (refinement > 1 and error > previous / 2) or refinement == 11):
            break
        change, previous = solve(imbalance), error
        step[free] += change
        if len(active):
            slopes[active] += firmness * (free_rows @ change + miss)
    return step, slopes, pull, error
