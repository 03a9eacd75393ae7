"""Working sets: under a lasso, a group lasso or sign constraints, most unknowns stay at zero and need no Hessian."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cvxrobust.losses import Array
from cvxrobust.solvers.mapped_rows import MappedRows, mapped
from cvxrobust.solvers.newton.descent import WARM_DAMPING, Plan, descend
from cvxrobust.solvers.newton.model import local_model
from cvxrobust.solvers.newton.ramps import Ramps
from cvxrobust.solvers.newton.starts import thinned
from cvxrobust.solvers.rest import Rest
from cvxrobust.solvers.rows import Rows, Term
from cvxrobust.solvers.solution import Multipliers, Solution

MIN_UNKNOWNS = 64  # with fewer, the whole Hessian is cheap
FIRST_BATCH = 40
CROWDED = 0.05  # the tolerance while many unknowns are missing
PRUNING_ROUNDS = 12  # after these the set only grows, so it cannot cycle


def can_rest_at_zero(rest: Rest, terms: list[Term]) -> Array | None:
    """Return which unknowns have a kink or bound at zero, or None if they are too few for a working set to pay."""
    if rest.size < MIN_UNKNOWNS:
        return None
    resting = (rest.l1 > 0) | (rest.lower == 0) | (rest.upper == 0)
    if (groups := rest.groups) is not None:
        if any(np.isin(groups.heads, term.index).any() for term in terms):
            return None
        resting[groups.heads] = resting[groups.members] = True
    resting &= (rest.lower <= 0) & (rest.upper >= 0)
    return resting if 2 * np.count_nonzero(resting) > rest.size else None


def descend_sparsely(terms: list[Term], rest: Rest, x: Array, plan: Plan) -> Solution:
    """Do as `descend`, on a set of unknowns that grows until those left at zero meet their optimality conditions."""
    resting = can_rest_at_zero(rest, terms)
    if resting is None:
        return descend(terms, rest, x, plan)
    solution, working = Solution(x, "user_limit", 0), np.zeros(rest.size, dtype=bool)
    tolerance, rounding, damping = np.inf, None, plan.damping
    for round_number in range(plan.max_iter):
        x, iterations, multipliers = solution.x, solution.iterations, solution.multipliers
        pull = None if round_number or rest.groups is not None else plan.pull
        if pull is None:
            pull = _pull(local_model(plan.tuned(terms), x).gradient, rest, x, multipliers)
        rounding = 1e-11 * (np.abs(pull) + rest.l1) if rounding is None else rounding
        needed, excess = _in_whole_groups(rest, ~resting | (x != 0)), _excess(rest, pull, rounding)
        violators = int(np.sum((excess > 0) & ~(working | needed)))
        if multipliers is not None and not violators and tolerance <= plan.tolerance:
            return replace(solution, multipliers=_completed(rest, multipliers, pull, working))
        working = _grown(needed | (working & (round_number >= PRUNING_ROUNDS)), excess, rest)
        # While many unknowns are missing, a precise answer in the others would be wasted.
        crowded = terms and violators > max(int(needed.sum()), FIRST_BATCH // 4)
        tolerance = max(plan.tolerance, CROWDED if crowded else 0.0)
        remaining = plan._replace(max_iter=plan.max_iter - iterations, damping=damping)
        if 3 * np.count_nonzero(working) < 2 * rest.size:
            on_sample = tolerance > plan.tolerance and round_number < 3 and plan.sizes is None
            loose = remaining._replace(tolerance=tolerance)
            solution = _descend_in(np.flatnonzero(working), terms, rest, x, loose, on_sample)
        if 3 * np.count_nonzero(working) >= 2 * rest.size or solution.status == "infeasible":
            solution, working = descend(terms, rest, x, remaining), np.ones(rest.size, dtype=bool)
        solution, damping = replace(solution, iterations=iterations + solution.iterations), WARM_DAMPING
        if solution.status != "optimal" or working.all():
            return solution
    return Solution(solution.x, "user_limit", solution.iterations)


def _pull(gradient: Array, rest: Rest, x: Array, multipliers: Multipliers | None) -> Array:
    """Return the force on each unknown that its l1 term, its bounds and its group must resist."""
    pull = -gradient - rest.smooth_gradient(x)
    if multipliers is not None and rest.hinges is not None:
        pull -= rest.hinges.matrix.T @ multipliers.hinges
    if multipliers is not None and rest.cones is not None and rest.groups is None:
        pull -= rest.cones.matrix.T @ multipliers.cones
    return pull


def _urge(rest: Rest, pull: Array) -> Array:
    """Return how far the pull on each unknown at zero exceeds what its l1 term and bounds can resist."""
    return np.maximum(np.where(rest.upper > 0, pull, -np.inf), np.where(rest.lower < 0, -pull, -np.inf)) - rest.l1


def _excess(rest: Rest, pull: Array, rounding: Array) -> Array:
    """Return how much each unknown wants to leave zero. Those of a group want it together."""
    excess = _urge(rest, pull) - rounding
    if (groups := rest.groups) is not None:
        weights = groups.weights(rest.linear)
        together = (groups.norms(np.maximum(excess[groups.members], 0) / weights) - 1) * groups.norms(weights)
        excess[groups.heads], excess[groups.members] = together, together[groups.owners]
    return excess


def _in_whole_groups(rest: Rest, chosen: Array) -> Array:
    return chosen if rest.groups is None else rest.groups.whole(chosen)


def _completed(rest: Rest, multipliers: Multipliers, pull: Array, working: Array) -> Multipliers:
    """Return the working set's multipliers, with those that hold the other unknowns at zero."""
    cones = multipliers.cones
    if rest.groups is not None and rest.cones is not None:
        held = rest.groups.duals(np.sign(pull) * np.maximum(_urge(rest, pull), 0) * ~working, len(cones))
        pull, cones = pull - rest.cones.matrix.T @ held, cones + held
    pull[working] = multipliers.separable
    return Multipliers(pull, multipliers.hinges, cones)


def _grown(working: Array, excess: Array, rest: Rest) -> Array:
    """Add the worst violators, at most doubling the set, and a few near misses, which often enter next."""
    excess, count = np.where(working, -np.inf, excess), int(working.sum())
    # Clarabel's time grows so slowly with the unknowns that a few large rounds beat many small ones.
    growth = 15 if rest.groups is not None and rest.has_corners and count >= FIRST_BATCH else 1
    batch = min(max(growth * count, FIRST_BATCH), int(np.sum(excess > 0)) + max(count // 5, FIRST_BATCH // 4))
    working[np.argpartition(-excess, min(batch, len(excess) - 1))[:batch]] = True
    return _in_whole_groups(rest, working)


def _descend_in(chosen: Array, terms: list[Term], rest: Rest, x: Array, plan: Plan, on_sample: bool) -> Solution:
    narrow = []
    for term in terms:
        own = np.flatnonzero(np.isin(term.index, chosen))
        part, places = partial(Rows.columns, chosen=own), np.searchsorted(chosen, term.index[own])
        loss: Any = term.loss.among(own) if isinstance(term.loss, Ramps) else term.loss
        lazy = Term(MappedRows(term.rows, part), loss, term.factor, places)
        thin = thinned([lazy]) if on_sample and term.rows.count > 200 * len(own) else None
        narrow += thin or [replace(lazy, rows=mapped(term.rows, part, len(own)))]
    stiffness = None if plan.stiffness is None else plan.stiffness[chosen]
    solution = descend(narrow, rest.restricted(chosen), x[chosen], plan._replace(stiffness=stiffness))
    x = np.zeros(rest.size)
    x[chosen], multipliers = solution.x, solution.multipliers
    if multipliers is not None and rest.cones is not None:
        duals = np.zeros(len(rest.cones.offset))
        duals[rest.cones.in_use(chosen)] = multipliers.cones
        multipliers = multipliers._replace(cones=duals)
    return replace(solution, x=x, multipliers=multipliers)
