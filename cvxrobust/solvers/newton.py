"""A proximal Newton method for smooth losses: fold the rows into a quadratic, minimise that plus the rest, and search.

It searches and stops on slopes, never on the objective's value, which one outlier would swamp.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from cvxrobust.losses import Array
from cvxrobust.solvers.measures import ROUNDING, Gauge, gauge
from cvxrobust.solvers.model import Model, Observer, check_size, local_model
from cvxrobust.solvers.rest import Rest
from cvxrobust.solvers.rows import Term
from cvxrobust.solvers.solution import Solution
from cvxrobust.solvers.subproblem import minimize_quadratic

EXACT = 1e-14  # a predicted decrease of this share of the unit moves the fit by 1e-7 typical residuals
FAR = 1e-3  # a step that decreases the objective by more than this share of the unit outdates the Hessian
CHEAP_HESSIAN = 3e6  # multiplications, up to which a fresh Hessian costs less than the steps that it saves
WARM_DAMPING = 3e-3


class Tuner(Protocol):
    """Changes the losses between steps, as estimating a scale with the fit does."""

    def applied(self, terms: list[Term]) -> list[Term]:
        """Return the terms with the present losses."""

    def observer(self, terms: list[Term]) -> Observer:
        """Return what to gather from each block of a pass."""

    def retune(self, terms: list[Term], x: Array, model: Model) -> tuple[Model | None, float]:
        """Change the losses. Return their model if the old one gives it, and the relative change; inf to give up."""


class Plan(NamedTuple):
    """How far to go, and what the caller knows.

    Attributes
    ----------
    tolerance : float
        Stop at a predicted decrease of this share of the unit.
    damping : float
        The first damping: 1 from a poor start.
    patience : int
        The most steps on one working set, after which some other method is the better way.
    sizes, stiffness
        For a rest that holds loss rows: the whole problem's gauge, and the curvature that those rows give.
    """

    max_iter: int
    tolerance: float = EXACT
    damping: float = 1.0
    patience: int = 40
    sizes: Gauge | None = None
    stiffness: Array | None = None
    tuner: Tuner | None = None

    def tuned(self, terms: list[Term]) -> list[Term]:
        """Return the terms with the tuner's present losses."""
        return terms if self.tuner is None else self.tuner.applied(terms)


class State(NamedTuple):
    """An iterate with its model. The damping never again falls below ``least_damping``."""

    x: Array
    model: Model
    damping: float
    least_damping: float = 1e-9


class Proposal(NamedTuple):
    """The model's minimiser, the rest's change there, the predicted decrease, and how much of that may be noise."""

    x: Array
    rest_change: float
    decrease: float
    noise: float


def descend(given: list[Term], rest: Rest, x: Array, plan: Plan) -> Solution:
    """Minimise smooth terms plus the rest. The status is "optimal", "infeasible" or, failing those, "user_limit".

    Without terms that have linear tails, it may also be "unbounded".
    """
    for term in given:
        check_size(term.rows, term.rows.width)
    terms, cheap = plan.tuned(given), sum(term.rows.count * term.rows.width**2 for term in given) < CHEAP_HESSIAN
    state = State(x, _evaluate(terms, plan, x, plan.damping), plan.damping)
    sizes, feasible = plan.sizes or gauge(terms, x), rest.admits(x)
    slopes, last_decrease, drift, iteration = None, np.inf, 0.0, 0
    # A linear reward can outweigh linear tails, though never their quadratic model. Then the steps run away.
    start, tailed = x, any(hasattr(term.loss, "edge") for term in terms)
    runaway = 1e9 * sizes.unit if tailed and rest.linear.any() else np.inf
    for iteration in range(1, min(plan.max_iter, plan.patience) + 1):
        x, model = state[:2]
        if plan.tuner is not None:
            retuned, drift = plan.tuner.retune(terms, x, model)
            if drift == np.inf:
                break
            terms = plan.tuned(given)
            state = state._replace(model=(model := retuned or _evaluate(terms, plan, x, state.damping)))
        step = minimize_quadratic(*model[:2], rest, x, sizes.unit, slopes=slopes, stiffness=plan.stiffness)
        if step.multipliers is None:
            if step.status == "infeasible" or (step.status == "unbounded" and not tailed):
                return Solution(x, step.status, iteration)
            break
        slopes, unit = step.multipliers.hinges, sizes.unit * sizes.core
        rounding = sizes.rounding * min(sizes.rounding / unit, 1.0)
        proposal = _propose(state, step.x, rest, rounding + 2 * step.error * sizes.unit)
        if feasible and proposal.decrease > runaway:
            return Solution(start, "user_limit", iteration)
        excess = max(proposal.decrease - proposal.noise, 0.0) if terms else 0.0
        solved = not terms or (feasible and excess <= plan.tolerance * unit)
        if solved and drift**2 <= plan.tolerance + proposal.noise / sizes.unit:
            return Solution(
                step.x, "optimal", iteration, step.multipliers, excess / sizes.unit + step.error, *sizes[:2]
            )
        far = not feasible or proposal.decrease > FAR * unit
        refresh = far or cheap or proposal.decrease > 0.01 * last_decrease
        # The first step is taken whole if that makes the point feasible.
        found = _search(partial(_evaluate, terms, plan), state, proposal, refresh, whole=solved or not feasible)
        if found is None:
            break
        state, feasible, last_decrease = found, True, proposal.decrease
        if far and plan.sizes is None:
            sizes = gauge(terms, state.x)
    return Solution(state.x, "user_limit", iteration, None, np.inf, *sizes[:2])


def _evaluate(terms: list[Term], plan: Plan, x: Array, damping: float | None) -> Model:
    return local_model(terms, x, damping, None if plan.tuner is None else plan.tuner.observer(terms))


def _propose(state: State, x: Array, rest: Rest, noise: float) -> Proposal:
    move, gradient = x - state.x, state.model.gradient
    rest_change = rest.change(state.x, move)
    noise += ROUNDING * ((np.abs(gradient) + rest.l1) @ np.abs(x))
    return Proposal(x, rest_change, -(gradient @ move + rest_change), noise)


def _search(
    evaluate: Callable[[Array, float | None], Model], state: State, proposal: Proposal, refresh: bool, whole: bool
) -> State | None:
    """Shorten the step until it descends. Damping fades while whole steps succeed, and returns when they fail."""
    x, rest_change, decrease, noise = proposal
    move, length = x - state.x, 1.0
    damping = max(state.damping / (30 if state.damping < 1 else 10), state.least_damping)
    for _ in range(3 if state.damping < 1 else 40):
        model = evaluate(x, damping if refresh else None)
        # The objective is convex along the step, so its slope at the far end bounds its change.
        slope = model.gradient @ move + rest_change
        if whole or slope <= decrease / 9 + noise:
            return State(x, model if refresh else model._replace(hessian=state.model.hessian), damping, state[3])
        length *= min(max(decrease / (decrease + slope), 0.1), 0.9)
        x, refresh = state.x + length * move, True
        damping = min(max(state.damping * (10 if length < 0.3 else 1), WARM_DAMPING), 1.0)
    if state.damping == 1:
        return None
    damping = min(max(100 * state.damping, 0.03), 1.0)
    return State(state.x, evaluate(state.x, damping), damping, least_damping=1e-4)
