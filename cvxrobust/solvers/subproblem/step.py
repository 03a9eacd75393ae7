"""Solving a subproblem in units that suit it, which may take several tries, and returning the answer in its own."""

from functools import partial
from typing import NamedTuple

import numpy as np

from cvxrobust.losses import Array
from cvxrobust.solvers.algebra import Matrix, dense, factorize, plus_diagonal
from cvxrobust.solvers.rest import Rest
from cvxrobust.solvers.solution import Multipliers
from cvxrobust.solvers.subproblem.confinement import limits_from_end, limits_from_start
from cvxrobust.solvers.subproblem.grouped import minimize_grouped
from cvxrobust.solvers.subproblem.methods import ACCURATE, GOOD_ENOUGH, USABLE, from_guess, from_scratch
from cvxrobust.solvers.subproblem.scaling import (
    Units,
    balanced,
    capped,
    natural_units,
    scaled_program,
    zoomed,
)

MAX_DENSE = 3_000  # unknowns, beyond which a sparse Hessian stays sparse
SHIFT = 1e-11  # keeps rounding from moving the unknowns along aliased columns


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
    if (step := _with_groups_alone(gradient, hessian, rest, x, unit)) is not None:
        return step
    if (rest.lower > rest.upper).any():
        return Step(x, "infeasible")
    curvature = hessian.diagonal() if stiffness is None else hessian.diagonal() + stiffness
    problem = _Subproblem(gradient, hessian, curvature, rest, x, unit)
    best = _improved(problem, _first(problem, stiffness is None, slopes))
    best = _confined(problem, best)
    return best.step if best.error < USABLE or best.step.status != "optimal" else Step(x, "failed")


def _with_groups_alone(gradient: Array, hessian: Matrix, rest: Rest, x: Array, unit: float) -> Step | None:
    groups, cones = rest.groups, rest.cones
    if (
        groups is None
        or cones is None
        or rest.has_corners
        or rest.size > MAX_DENSE
        or hessian.diagonal()[groups.heads].any()
    ):
        return None
    with np.errstate(all="ignore"):  # a failure may overflow
        found = minimize_grouped(gradient, dense(hessian), groups, x, unit)
    if found is None:
        return None
    point, pull, error = found
    return Step(
        point, "optimal", Multipliers(np.zeros(len(x)), np.zeros(0), groups.duals(pull, len(cones.offset))), error
    )


class Attempt(NamedTuple):
    """A step, the units in which it was found, and its error and length in those."""

    step: Step
    units: Units
    error: float
    length: float


class _Subproblem(NamedTuple):
    """The gradient at ``x`` and the Hessian include the rest's own. The ``curvature`` only sets units."""

    gradient: Array
    hessian: Matrix
    curvature: Array
    rest: Rest
    x: Array
    unit: float

    def attempt(self, units: Units, guess: bool = False, slopes: Array | None = None, quick: bool = False) -> Attempt:
        gradient, hessian, _, rest, x, unit = self
        program, point = scaled_program(gradient, hessian, rest, x, units), None
        if guess and rest.cones is None:
            point = from_guess(program, None if slopes is None else slopes * units.hinges / units.objective)
        point, status = (point, "optimal") if point else from_scratch(program, quick)
        if status != "optimal" or point.error == np.inf:
            return Attempt(Step(x, status), units, np.inf, np.abs(point.step).max())
        moved = np.where(np.abs(point.step - program.kinks) < 1e-14, 0.0, x + units.unknowns * point.step)
        moved = np.where(point.step <= program.rest.lower, rest.lower, np.maximum(moved, rest.lower))
        moved = np.where(point.step >= program.rest.upper, rest.upper, np.minimum(moved, rest.upper))
        # A force that is left unbalanced does work in proportion to the distances at stake.
        length = np.abs(point.step).max()
        error = point.error * max(length / 10, 1.0) * units.objective / unit
        return Attempt(Step(moved, status, units.restored(point.multipliers), error), units, point.error, length)

    def within(self, limits: Array, units: Units) -> Attempt:
        return self.attempt(capped(units, limits, self.rest, self.gradient, self.curvature))


def _first(problem: _Subproblem, guess: bool, slopes: Array | None) -> Attempt:
    """Try the natural units. Rows that tie unknowns of very different units are then all but parallel, and can fail."""
    gradient, _, curvature, rest, x, unit = problem
    units, quick = natural_units(gradient, curvature, rest, x, unit), rest.hinges is not None and rest.cones is None
    best = problem.attempt(units, guess, slopes, quick)
    if best.error < ACCURATE or not quick:
        return best
    other = best if (even := balanced(units, rest)) is units else problem.attempt(even, quick=True)
    return other if other.error < ACCURATE else problem.attempt(units)


def _improved(problem: _Subproblem, best: Attempt) -> Attempt:
    """The units were a guess. Where the answer is poor, try those that it suggests, which may overturn a verdict."""
    for _ in range(2):
        if best.error < GOOD_ENOUGH:
            break
        is_long = best.step.status == "optimal" and 100 < best.length < np.inf
        if (units := zoomed(best.units, best.length) if is_long else balanced(best.units, problem.rest)) is best.units:
            break
        other = problem.attempt(units)
        best = other if other.error < (best.error if best.step.status == "optimal" else ACCURATE) else best
        if not is_long:
            break
    return best


def _confined(problem: _Subproblem, best: Attempt) -> Attempt:
    """Solve again in smaller units if rows were overlooked: first from the start, and then from the answer."""
    gradient, hessian, _, rest, x, unit = problem
    if rest.hinges is None and rest.cones is None:
        return best
    if (limits := limits_from_start(best.units, rest, x, best.step.x if best.error < USABLE else None)) is not None:
        other = _improved(problem, problem.within(limits, best.units))
        best = other if min(best.error, other.error) < USABLE else best
    for _ in range(3):
        moved, _, multipliers, _ = best.step
        if multipliers is None or best.error > USABLE:
            break
        overlooked = partial(limits_from_end, best.units, rest, moved, multipliers.hinges, unit)
        if (limits := overlooked(lenient=False)) is None:
            break
        closer = problem._replace(gradient=gradient + hessian @ (moved - x), x=moved).within(limits, best.units)
        if not closer.error < GOOD_ENOUGH and closer.step.status != "infeasible" and overlooked(lenient=True) is None:
            break  # all the unknowns in the rows are noise around zero
        best = closer if closer.step.status == "optimal" else closer._replace(step=Step(x, "failed"))
    return best
