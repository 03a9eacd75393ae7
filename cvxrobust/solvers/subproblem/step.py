"""Choosing the method for a subproblem, and returning its answer in the problem's own units."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from cvxrobust.losses import Array
from cvxrobust.solvers.algebra import Matrix, factorize, plus_diagonal
from cvxrobust.solvers.rest import Rest, hinge_slopes
from cvxrobust.solvers.solution import Multipliers
from cvxrobust.solvers.subproblem.active_set import active_set
from cvxrobust.solvers.subproblem.confinement import limits_from_end, limits_from_start
from cvxrobust.solvers.subproblem.conic import conic
from cvxrobust.solvers.subproblem.interior import interior_point
from cvxrobust.solvers.subproblem.scaling import (
    Point,
    Program,
    Units,
    balanced,
    capped,
    natural_units,
    scaled_program,
    zoomed,
)

SHIFT = 1e-11  # keeps rounding from moving the unknowns along aliased columns
ACCURATE = 1e-8
GOOD_ENOUGH = 3e-7  # with cones, Clarabel seldom does better on a second try
USABLE = 1e-3
NEAR = 1e-8  # an interior method leaves what belongs on a kink or bound at most this far from it, in scaled units


class Step(NamedTuple):
    """The answer to a subproblem.

    Attributes
    ----------
    x : ndarray
        The new point.
    status : {"optimal", "infeasible", "unbounded", "failed"}
    multipliers : Multipliers, optional
    error : float
        How far the optimality conditions are from holding, relative to the objective's unit.
    """

    x: Array
    status: str
    multipliers: Multipliers | None = None
    error: float = np.inf


def minimize_quadratic(
    gradient: Array,
    hessian: Matrix,
    rest: Rest,
    x: Array,
    unit: float,
    *,
    slopes: Array | None = None,
    stiffness: Array | None = None,
) -> Step:
    """Minimise ``gradient @ d + d @ hessian @ d / 2 + rest(x + d)``.

    Parameters
    ----------
    unit : float
        The rough size of the objective.
    slopes : ndarray, optional
        The hinges' multipliers in a like subproblem, from which to guess the active ones.
    stiffness : ndarray, optional
        Where the rest holds loss rows, the curvature that they give each unknown, seen from afar. It only sets units.
    """
    if not rest.is_empty:
        gradient = gradient + rest.smooth_gradient(x)
        hessian = plus_diagonal(hessian, rest.ridge) if rest.ridge.any() else hessian
        hessian = hessian if rest.quadratic is None else hessian + rest.quadratic
    if rest.is_smooth:
        move = factorize(hessian, SHIFT)(-gradient)
        # Along a direction without curvature, only the shift would have kept the move finite.
        if move @ (hessian @ move) >= -0.5 * (gradient @ move) - 1e-16 * unit:
            return Step(x + move, "optimal", Multipliers(np.zeros(len(x)), np.zeros(0), np.zeros(0)), 0.0)
    if (rest.lower > rest.upper).any():
        return Step(x, "infeasible")
    curvature = hessian.diagonal() if stiffness is None else hessian.diagonal() + stiffness
    attempt = partial(_attempt, gradient, hessian, rest, x, unit)
    units = natural_units(gradient, curvature, rest, x, unit)
    best = _improved(attempt(units, stiffness is None, slopes), attempt, rest)
    if (limits := limits_from_start(best.units, rest, x, best.step.x if best.error < USABLE else None)) is not None:
        other = _improved(attempt(capped(best.units, limits, rest, gradient, curvature)), attempt, rest)
        best = other if min(best.error, other.error) < USABLE else best
    for _ in range(3):
        moved, _, multipliers, _ = best.step
        if multipliers is None or best.error > USABLE:
            break
        if (limits := limits_from_end(best.units, rest, moved, multipliers.hinges, unit)) is None:
            break
        units = capped(best.units, limits, rest, gradient, curvature)
        best = _attempt(gradient + hessian @ (moved - x), hessian, rest, moved, unit, units)
        if best.step.status != "optimal":
            return Step(x, "failed")
    return best.step if best.error < USABLE or best.step.status != "optimal" else Step(x, "failed")


class Attempt(NamedTuple):
    """A step, the units in which it was found, and its error and length in those."""

    step: Step
    units: Units
    error: float
    length: float


def _attempt(
    gradient: Array,
    hessian: Matrix,
    rest: Rest,
    x: Array,
    unit: float,
    units: Units,
    guess: bool = False,
    slopes: Array | None = None,
) -> Attempt:
    program, point = scaled_program(gradient, hessian, rest, x, units), None
    if guess and rest.cones is None:
        point = _from_guess(program, None if slopes is None else slopes * units.hinges / units.objective)
    point, status = (point, "optimal") if point else _from_scratch(program)
    if status != "optimal" or point.error == np.inf:
        return Attempt(Step(x, status), units, np.inf, np.abs(point.step).max())
    moved = np.where(np.abs(point.step - program.kinks) < 1e-14, 0.0, x + units.unknowns * point.step)
    moved = np.where(point.step <= program.rest.lower, rest.lower, np.maximum(moved, rest.lower))
    moved = np.where(point.step >= program.rest.upper, rest.upper, np.minimum(moved, rest.upper))
    # A force that is left unbalanced does work in proportion to the distances at stake.
    length = np.abs(point.step).max()
    error = point.error * max(length / 10, 1.0) * units.objective / unit
    return Attempt(Step(moved, status, units.restored(point.multipliers), error), units, point.error, length)


def _improved(best: Attempt, attempt: Callable[[Units], Attempt], rest: Rest) -> Attempt:
    """The units were a guess. Where the answer is poor, try those that it suggests, which may overturn a verdict."""
    for _ in range(2):
        if best.error < GOOD_ENOUGH:
            break
        is_long = best.step.status == "optimal" and 100 < best.length < np.inf
        other = attempt(zoomed(best.units, best.length) if is_long else balanced(best.units, rest))
        best = other if other.error < (best.error if best.step.status == "optimal" else ACCURATE) else best
        if not is_long:
            break
    return best


def _from_guess(program: Program, slopes: Array | None) -> Point | None:
    hinges = program.hinges
    t = -hinges.offset
    if not len(t):
        return active_set(program, np.zeros(program.rest.size), t, t, patience=0)
    if slopes is None:
        slopes = hinge_slopes(t, *hinges[2:])
    beyond = t - hinges.softness * slopes
    sides = ((slopes >= hinges.high) & (beyond > NEAR)).astype(int) - ((slopes <= hinges.low) & (beyond < -NEAR))
    return active_set(program, np.zeros(program.rest.size), slopes, sides, patience=3)


def _from_scratch(program: Program) -> tuple[Point, str]:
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
