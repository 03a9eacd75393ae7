"""Solving a scaled program: from a guess at the active set, by an interior point method, or by Clarabel."""

import numpy as np

from cvxrobust.losses import Array
from cvxrobust.solvers.rest import hinge_slopes
from cvxrobust.solvers.subproblem.active_set import active_set
from cvxrobust.solvers.subproblem.conic import conic
from cvxrobust.solvers.subproblem.interior import interior_point
from cvxrobust.solvers.subproblem.scaling import Point, Program

ACCURATE = 1e-8
GOOD_ENOUGH = 3e-7  # with cones, Clarabel seldom does better on a second try
USABLE = 1e-3
NEAR = 1e-8  # an interior method leaves what belongs on a kink or bound at most this far from it, in scaled units


def from_guess(program: Program, slopes: Array | None) -> Point | None:
    """Return the answer if the active set is near that of these ``slopes``, or of the start, and else None."""
    hinges = program.hinges
    t = -hinges.offset
    if not len(t):
        return active_set(program, np.zeros(program.rest.size), t, t, patience=0)
    if slopes is None:
        slopes = hinge_slopes(t, *hinges[2:])
    beyond = t - hinges.softness * slopes
    sides = ((slopes >= hinges.high) & (beyond > NEAR)).astype(int) - ((slopes <= hinges.low) & (beyond < -NEAR))
    return active_set(program, np.zeros(program.rest.size), slopes, sides, patience=3)


def from_scratch(program: Program, quick: bool) -> tuple[Point, str]:
    """Return the best answer found, and its status. To be ``quick``, Clarabel is left out if another method applies."""
    best = None
    for boldness in (1.0, 1e4) if program.rest.cones is None and not _is_wide(program) else ():
        step, slopes, sides = interior_point(program, boldness)
        with np.errstate(all="ignore"):  # it may have diverged
            point = program.checked(step, slopes, np.zeros(0))
        if point.error < USABLE:
            point = _polished(program, point, sides) or point._replace(step=_snapped(program, point))
        best = point if best is None or point.error < best.error else best
        if best.error < ACCURATE:
            return best, "optimal"
    if quick and best is not None:
        return best, "optimal"
    for cautious in (False, True):
        point, verdict = conic(program, cautious)
        if verdict != "optimal" and (best is None or best.error > USABLE):
            return point._replace(error=np.inf), verdict
        if best is None or point.error < best.error:
            best = point._replace(step=_snapped(program, point))
        if best.error < GOOD_ENOUGH:
            break
    assert best is not None
    return best, "optimal"


def _is_wide(program: Program) -> bool:
    """Return whether a few dense rows would fill a large normal matrix, where Clarabel's system stays sparse."""
    size, matrix = program.rest.size, program.hinges.matrix
    if size <= 300 or (program.hessian != 0).sum() > 10 * size:
        return False
    return 0 < 3 * int(np.sum((matrix != 0).sum(axis=1) > size / 10)) < size


def _polished(program: Program, point: Point, sides: Array) -> Point | None:
    """Turn an interior answer into an exact one, by holding the rows that it shows to be active."""
    count, rest = len(program.noise), program.rest
    touched = count + np.flatnonzero(sides[count:] == 0)
    unknowns = np.concatenate([np.flatnonzero(has) for has in (rest.l1 > 0, rest.lower > -np.inf, rest.upper < np.inf)])
    step = point.step.copy()
    step[unknowns[touched - count]] = program.all_hinges.offset[touched]
    return active_set(program, step, point.multipliers.hinges, sides[:count], patience=1)


def _snapped(program: Program, point: Point) -> Array:
    """Put unknowns on the bounds and kinks that they all but touch, the tips of cones (a group lasso's) included."""
    rest, cones, step, slopes = program.rest, program.rest.cones, point.step, point.multipliers.separable
    # Of an unknown's distance from a kink and its slope's distance from the next piece's, one tends to zero.
    near_kink = np.clip(rest.l1 - np.abs(slopes), NEAR, 100 * NEAR) * (rest.l1 > 0)
    near_bound = np.clip(np.abs(np.abs(slopes) - rest.l1), NEAR, 100 * NEAR)
    if cones is not None:
        # Every unknown in the cone must be near zero: one of them may have so large a unit that it hides the others.
        is_away = abs(cones.matrix) @ (np.abs(step - program.kinks) >= 100 * NEAR) > 0
        at_tip = cones.largest(np.abs(cones.offset - cones.matrix @ step) + is_away) < 100 * NEAR
        near_kink[abs(cones.matrix).T @ at_tip > 0] = 100 * NEAR
    step = np.where(np.abs(step - program.kinks) < near_kink, program.kinks, step)
    step = np.where(step < rest.lower + near_bound, rest.lower, step)
    return np.where(step > rest.upper - near_bound, rest.upper, step)
