"""Choosing the method for a subproblem, and returning its answer in the problem's own units."""

from typing import NamedTuple

import numpy as np

from cvxrobust.losses import Array
from cvxrobust.solvers.algebra import Matrix, factorize, plus_diagonal
from cvxrobust.solvers.rest import Rest, hinge_slopes
from cvxrobust.solvers.solution import Multipliers
from cvxrobust.solvers.subproblem.active_set import active_set
from cvxrobust.solvers.subproblem.conic import conic
from cvxrobust.solvers.subproblem.interior import interior_point
from cvxrobust.solvers.subproblem.scaling import Point, Program, balanced, natural_units, scaled_program, zoomed

SHIFT = 1e-11  # keeps rounding from moving the unknowns along aliased columns
ACCURATE = 1e-8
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
    units = natural_units(gradient, curvature, rest, x, unit)
    program, point = scaled_program(gradient, hessian, rest, x, units), None
    if rest.cones is None and stiffness is None:
        point = _from_guess(program, None if slopes is None else slopes * units.hinges / units.objective)
    point, status = (point, "optimal") if point else _from_scratch(program)
    for _ in range(0 if point.error < 10 * ACCURATE else 2):
        # The units were a guess. Try those that this answer suggests, which may also overturn a verdict.
        length = np.abs(point.step).max() if status == "optimal" else 1.0
        other_units = zoomed(units, length) if 100 < length < np.inf else balanced(units, rest)
        other_program = scaled_program(gradient, hessian, rest, x, other_units)
        other, other_status = _from_scratch(other_program)
        if other_status == "optimal" and other.error < (point.error if status == "optimal" else ACCURATE):
            units, program, point, status = other_units, other_program, other, other_status
        if point.error < 10 * ACCURATE or length <= 100:
            break
    if status != "optimal" or point.error > USABLE:
        return Step(x, "failed" if status == "optimal" else status)
    moved = np.where(np.abs(point.step - program.kinks) < 1e-14, 0.0, x + units.unknowns * point.step)
    moved = np.where(point.step <= program.rest.lower, rest.lower, np.maximum(moved, rest.lower))
    moved = np.where(point.step >= program.rest.upper, rest.upper, np.minimum(moved, rest.upper))
    return Step(moved, "optimal", units.restored(point.multipliers), point.error * units.objective / unit)


def _from_guess(program: Program, slopes: Array | None) -> Point | None:
    hinges = program.hinges
    t = -hinges.offset
    if slopes is None:
        slopes = hinge_slopes(t, *hinges[2:])
    beyond = t - hinges.softness * slopes
    sides = ((slopes >= hinges.high) & (beyond > NEAR)).astype(int) - ((slopes <= hinges.low) & (beyond < -NEAR))
    return active_set(program, np.zeros(program.rest.size), slopes, sides, patience=3)


def _from_scratch(program: Program) -> tuple[Point, str]:
    best = None
    if program.rest.cones is None:
        step, slopes, sides = interior_point(program)
        with np.errstate(all="ignore"):  # it may have diverged
            best = program.checked(step, slopes, np.zeros(0))
        if best.error < USABLE:
            best = _polished(program, best, sides) or best._replace(step=_snapped(program, best.step))
        if best.error < ACCURATE:
            return best, "optimal"
    for cautious in (False, True):
        point, verdict = conic(program, cautious)
        if verdict != "optimal" and (best is None or best.error > USABLE):
            return point._replace(error=np.inf), verdict
        if best is None or point.error < best.error:
            best = point._replace(step=_snapped(program, point.step))
        if best.error < 10 * ACCURATE:
            break
    assert best is not None
    return best, "optimal"


def _polished(program: Program, point: Point, sides: Array) -> Point | None:
    """Turn an interior answer into an exact one, by holding the rows that it shows to be active."""
    count, rest = len(program.noise), program.rest
    touched = count + np.flatnonzero(sides[count:] == 0)
    unknowns = np.concatenate([np.flatnonzero(has) for has in (rest.l1 > 0, rest.lower > -np.inf, rest.upper < np.inf)])
    step = point.step.copy()
    step[unknowns[touched - count]] = program.all_hinges.offset[touched]
    return active_set(program, step, point.multipliers.hinges, sides[:count], patience=1)


def _snapped(program: Program, step: Array) -> Array:
    """Put unknowns on the bounds and kinks that they all but touch, the tips of cones (a group lasso's) included."""
    rest, cones = program.rest, program.rest.cones
    kinked = rest.l1 > 0
    if cones is not None:
        at_tip = cones.largest(np.abs(cones.offset - cones.matrix @ step)) < 100 * NEAR
        kinked = kinked | (abs(cones.matrix).T @ at_tip > 0)
    step = np.where(kinked & (np.abs(step - program.kinks) < NEAR), program.kinks, step)
    return np.where(step < rest.lower + NEAR, rest.lower, np.where(step > rest.upper - NEAR, rest.upper, step))
