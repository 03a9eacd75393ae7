"""A proximal Newton method for smooth losses: fold the rows into a quadratic, minimise that plus the rest, and search.

It searches and stops on slopes, never on the objective's value, which one outlier would swamp.
"""

from typing import NamedTuple, Protocol

import numpy as np

from cvxrobust.losses import Array
from cvxrobust.solvers import working_set
from cvxrobust.solvers.algebra import Matrix
from cvxrobust.solvers.measures import ROUNDING, Gauge, gauge
from cvxrobust.solvers.model import Model, Observer, local_model
from cvxrobust.solvers.rest import Rest
from cvxrobust.solvers.rows import Term
from cvxrobust.solvers.solution import Multipliers, Solution
from cvxrobust.solvers.subproblem import Step, minimize_quadratic

EXACT = 1e-14  # a predicted decrease of this share of the unit moves the fit by 1e-7 typical residuals
CHEAP_HESSIAN = 3e6  # multiplications, up to which a fresh Hessian costs less than the steps that it saves
WARM_DAMPING = 3e-3


class Tuner(Protocol):
    """Changes the losses between steps, as estimating a scale with the fit does."""

    def observer(self) -> Observer:
        """Return what to gather from each block of a pass."""

    def retuned(self, terms: list[Term], x: Array, model: Model) -> tuple[list[Term], Model | None, float]:
        """Return the new terms, their model if the old one gives it, and the squared relative change."""


class Plan(NamedTuple):
    """How far to go, and what the caller knows.

    Attributes
    ----------
    tolerance : float
        Stop at a predicted decrease of this share of the unit.
    damping : float
        The first damping: 1 from a poor start.
    sizes, stiffness
        For a rest that holds loss rows: the whole problem's gauge, and the curvature that those rows give.
    """

    max_iter: int
    tolerance: float = EXACT
    damping: float = 1.0
    sizes: Gauge | None = None
    stiffness: Array | None = None
    tuner: Tuner | None = None


class Curvature(NamedTuple):
    """A Hessian in the ``chosen`` unknowns, or in all of them."""

    matrix: Matrix
    chosen: Array | None


def descend(terms: list[Term], rest: Rest, x: Array, plan: Plan) -> Solution:
    """Minimise smooth terms plus the rest. The status is "optimal", "infeasible" or, failing those, "user_limit".

    Without terms there is one subproblem, which may also be "unbounded".
    """
    resting, tuner, damping = working_set.can_rest_at_zero(rest), plan.tuner, plan.damping

    def evaluate(point: Array, refresh: bool) -> Model:
        whole = refresh and resting is None
        return local_model(terms, point, damping if whole else None, observer=tuner and tuner.observer())

    model, sizes, feasible = evaluate(x, True), plan.sizes or gauge(terms, x), rest.admits(x)
    curvature, chosen, multipliers, complete = None, None, None, True
    last_decrease, drift, least_damping, iteration = np.inf, 0.0, 1e-9, 0
    for iteration in range(1, plan.max_iter + 1):
        if tuner is not None:
            terms, retuned, drift = tuner.retuned(terms, x, model)
            if not terms:
                break
            model, curvature = (retuned, curvature) if retuned else (evaluate(x, True), None)
        if resting is not None:
            pull = working_set.pull_on_unknowns(model.gradient, rest, x, multipliers)
            chosen = working_set.choose(rest, resting, x, pull, chosen)
        if model.hessian is not None:
            curvature = Curvature(model.hessian, None)
        elif curvature is None or curvature.chosen is not chosen:
            curvature = Curvature(local_model(terms, x, damping, chosen).hessian, chosen)
        step = _step(model.gradient, curvature, rest, x, sizes.unit, multipliers, plan.stiffness)
        if step.status == "infeasible" and chosen is not None and len(chosen) < len(x):
            chosen = np.arange(len(x))
            continue
        if step.status == "infeasible" or (step.status == "unbounded" and not terms):
            return Solution(x, step.status, iteration)
        if step.status != "optimal":
            break

        move, multipliers = step.x - x, step.multipliers
        rest_change = rest.change(x, move)
        decrease = -(model.gradient @ move + rest_change)
        noise = _noise(model.gradient, rest, x, sizes, step.error)
        solved = not terms or (feasible and decrease <= plan.tolerance * sizes.unit * sizes.core + noise)
        if solved and drift <= plan.tolerance + noise / sizes.unit:
            if resting is not None and multipliers is not None:
                pull = working_set.pull_on_unknowns(model.gradient, rest, step.x, multipliers)
                separable, pull[chosen] = pull, multipliers.separable
                multipliers = multipliers._replace(separable=separable)
                complete = working_set.choose(rest, resting, step.x, pull, chosen) is chosen
            if complete:
                excess = max(decrease - noise, 0) / sizes.unit if terms else 0.0
                return Solution(step.x, "optimal", iteration, multipliers, excess + step.error, *sizes[:2])

        far = not feasible or decrease > 1e-3 * sizes.unit * sizes.core
        refresh = far or decrease > 0.01 * last_decrease or _cheap(terms, chosen)
        damping, last_damping = max(damping / 30, least_damping) if not far or damping < 1 else 0.1, damping
        length, trial = 1.0, evaluate(step.x, refresh)
        if feasible and not solved:
            for _ in range(3 if last_damping < 1 else 40):
                # The objective is convex along the step, so its slope at the far end bounds its change.
                slope = trial.gradient @ move + rest_change
                if slope <= decrease / 9 + noise:
                    break
                length *= min(max(decrease / (decrease + slope), 0.1), 0.9)
                damping, refresh = min(max(last_damping * (10 if length < 0.3 else 1), WARM_DAMPING), 1.0), True
                trial = evaluate(x + length * move, refresh)
            else:
                if last_damping == 1:
                    break
                damping, least_damping = min(max(100 * last_damping, 0.03), 1.0), 1e-4
                length, trial = 0.0, evaluate(x, refresh)
        x, model, feasible = step.x if length == 1 else x + length * move, trial, True
        curvature, last_decrease = None if refresh else curvature, decrease
        if far and plan.sizes is None:
            sizes = gauge(terms, x)
    return Solution(x, "user_limit", iteration, None, np.inf, *sizes[:2])


def _step(
    gradient: Array,
    curvature: Curvature,
    rest: Rest,
    x: Array,
    unit: float,
    multipliers: Multipliers | None,
    stiffness: Array | None,
) -> Step:
    slopes, chosen = multipliers and multipliers.hinges, curvature.chosen
    if chosen is None:
        return minimize_quadratic(gradient, curvature.matrix, rest, x, unit, slopes=slopes, stiffness=stiffness)
    stiffness = None if stiffness is None else stiffness[chosen]
    step = minimize_quadratic(
        gradient[chosen], curvature.matrix, rest.restricted(chosen), x[chosen], unit, slopes=slopes, stiffness=stiffness
    )
    return working_set.expanded(step, chosen, len(x))


def _noise(gradient: Array, rest: Rest, x: Array, sizes: Gauge, error: float) -> float:
    """Return the predicted decrease that rounding, and the subproblem's own error, could account for."""
    forces = np.abs(gradient) + rest.l1
    return sizes.rounding**2 / (sizes.unit * sizes.core) + ROUNDING * (forces @ np.abs(x)) + 2 * error * sizes.unit


def _cheap(terms: list[Term], chosen: Array | None) -> bool:
    work = sum(term.rows.count * (term.rows.width if chosen is None else len(chosen)) ** 2 for term in terms)
    return work < CHEAP_HESSIAN
