"""A proximal Newton method for smooth losses: fold the rows into a quadratic, minimise that plus the rest, and search.

It searches and stops on slopes, never on the objective's value, which one outlier would swamp.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from cvxrobust.losses import Array
from cvxrobust.solvers.algebra import Matrix
from cvxrobust.solvers.measures import ROUNDING, Gauge, gauge
from cvxrobust.solvers.newton.model import Model, Observer, Tailed, hessian_work, local_model
from cvxrobust.solvers.rest import Rest
from cvxrobust.solvers.rows import Term
from cvxrobust.solvers.solution import Solution
from cvxrobust.solvers.subproblem import Step, minimize_quadratic

EXACT = 1e-13  # a predicted decrease of this share of the unit moves the fit by 3e-7 typical residuals
FAR = 1e-3  # the tolerance for a fit that is only a start
STALE = 0.03  # a step that decreases the objective by more than this share of the unit outdates Hessian and gauge
CHEAP_HESSIAN = 3e6  # multiplications, up to which a fresh Hessian costs less than the steps that it saves
WARM_DAMPING = 3e-3


class Tuner(Protocol):
    """Changes the losses between steps, as estimating a scale with the fit does."""

    def applied(self, terms: list[Term]) -> list[Term]:
        """Return the terms with the present losses."""

    def observer(self, terms: list[Term]) -> Observer:
        """Return what to gather from each block of a pass."""

    def leap(self, terms: list[Term], x: Array) -> bool:
        """If the residuals at ``x`` are far smaller than the losses expect, change those, and say so."""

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
    pull : ndarray, optional
        A guess at the force on each unknown, from which to choose the first working set.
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
    pull: Array | None = None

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
    terms, tuner, cheap = plan.tuned(given), plan.tuner, hessian_work(given) < CHEAP_HESSIAN
    state = State(x, _evaluate(terms, plan, x, plan.damping), plan.damping)
    sizes, feasible, tailed = (
        plan.sizes or gauge(terms, x),
        rest.admits(x),
        any(isinstance(t.loss, Tailed) for t in terms),
    )
    # A linear reward can outweigh linear tails, though never their quadratic model. Then the steps run away.
    # So can a tuner's, which are taken whole, until their error is as large as the objective.
    runaway = 1e9 * sizes.unit if tailed and rest.linear.any() else np.inf
    tolerance, slopes, last_share, iteration = _tolerance(given, plan), None, np.inf, 0
    for iteration in range(1, min(plan.max_iter, plan.patience) + 1):
        terms, state, drift = _retuned(given, terms, plan, state)
        if drift == np.inf:
            break
        step = minimize_quadratic(*state.model[:2], rest, state.x, sizes.unit, slopes=slopes, stiffness=plan.stiffness)
        if step.multipliers is None:
            certain = step.status == "infeasible" or (step.status == "unbounded" and not tailed)
            return Solution(state.x, step.status if certain else "user_limit", iteration)
        proposal, slopes = _propose(state, step, rest, sizes), step.multipliers.hinges
        excess, unit = max(proposal.decrease - proposal.noise, 0.0) if terms else 0.0, sizes.unit * sizes.core
        solved = not terms or (feasible and excess <= tolerance * unit)
        if solved and _has_settled(drift, plan, proposal, sizes):
            return Solution(
                step.x, "optimal", iteration, step.multipliers, excess / sizes.unit + step.error, *sizes[:2]
            )
        if feasible and (proposal.decrease > runaway or (tuner is not None and step.error > 1)):
            return Solution(x, "user_limit", iteration)
        share, slow = proposal.decrease / unit if feasible else np.inf, max(0.03 * last_share, 10 * drift**2)
        if leaps := tuner is not None and share > STALE and tuner.leap(terms, step.x):
            # A run of such whole steps is safe only at a damping of 1, to which the search fades 10.
            terms, state = plan.tuned(given), state._replace(damping=1.0 if iteration == 1 else 10.0)
        # After a leap the residuals are as large as before beside delta, so the Hessian is much the same.
        refresh = cheap or (share > min(STALE, slow) and not leaps)
        whole = solved or leaps or not feasible or share < min(10 * drift**2, 1e-8)
        if (found := _search(partial(_evaluate, terms, plan), state, proposal, refresh, whole)) is None:
            break
        state, feasible, last_share = found, True, share
        sizes = gauge(terms, state.x) if share > STALE and plan.sizes is None else sizes
    return Solution(state.x, "user_limit", iteration, None, np.inf, *sizes[:2])


def _retuned(given: list[Term], terms: list[Term], plan: Plan, state: State) -> tuple[list[Term], State, float]:
    """Return the terms and the state once the tuner has changed the losses, and by how much it did."""
    if plan.tuner is None:
        return terms, state, 0.0
    model, drift = plan.tuner.retune(terms, state.x, state.model)
    if drift == np.inf:
        return terms, state, drift
    terms = plan.tuner.applied(given)
    return terms, State(state.x, model or _evaluate(terms, plan, state.x, state.damping), *state[2:]), drift


def _has_settled(drift: float, plan: Plan, proposal: Proposal, sizes: Gauge) -> bool:
    """Return whether the losses have stopped changing. A conic step's error overstates the noise in them."""
    return drift**2 <= plan.tolerance + min(proposal.noise / sizes.unit, 1e-10 + sizes.rounding / sizes.unit)


def _tolerance(terms: list[Term], plan: Plan) -> float:
    """Return the plan's tolerance, or less if an exact fit has a coefficient that rests on a few of many rows."""
    many = [term.rows for term in terms if plan.tolerance < 1e-10 and term.rows.count > 10_000 and term.rows.is_local]
    return min([plan.tolerance, *(1e-10 / rows.count for rows in many if rows.column_squares is not None)])


def _evaluate(terms: list[Term], plan: Plan, x: Array, damping: float | None) -> Model:
    return local_model(terms, x, damping, None if plan.tuner is None else plan.tuner.observer(terms))


def _propose(state: State, step: Step, rest: Rest, sizes: Gauge) -> Proposal:
    move, gradient = step.x - state.x, state.model.gradient
    rest_change = rest.change(state.x, move)
    noise = sizes.rounding * min(sizes.rounding / (sizes.unit * sizes.core), 1.0) + 2 * step.error * sizes.unit
    noise += ROUNDING * ((np.abs(gradient) + rest.kink_forces) @ np.abs(step.x))
    return Proposal(step.x, rest_change, -(gradient @ move + rest_change), noise)


def _updated(old: Model, new: Model, move: Array) -> Model:
    """Return the new model with the old Hessian, corrected along the step as in BFGS."""
    hessian: Matrix = old.hessian
    expected, found = hessian @ move, new.gradient - old.gradient
    expected_curvature, curvature = expected @ move, found @ move
    if isinstance(hessian, np.ndarray) and expected_curvature / 2 < curvature < 2 * expected_curvature:
        sides = np.array([found, expected])
        hessian = hessian + (sides.T * [1 / curvature, -1 / expected_curvature]) @ sides
    return Model(new.gradient, hessian, new.observed)


def _search(
    evaluate: Callable[[Array, float | None], Model], state: State, proposal: Proposal, refresh: bool, whole: bool
) -> State | None:
    """Shorten the step until it descends, unless it must be taken ``whole``, as the step that reaches feasibility is.

    Damping fades while whole steps succeed, and returns when they fail.
    """
    x, rest_change, decrease, noise = proposal
    move, length = x - state.x, 1.0
    damping = max(state.damping / (30 if state.damping < 1 else 10), state.least_damping)
    for _ in range(3 if state.damping < 1 else 40):
        model = evaluate(x, damping if refresh else None)
        # The objective is convex along the step, so its slope at the far end bounds its change.
        slope = model.gradient @ move + rest_change
        if whole or slope <= decrease / 9 + noise:
            return State(x, model if refresh else _updated(state.model, model, x - state.x), damping, state[3])
        length *= min(max(decrease / (decrease + slope), 0.1), 0.9)
        x, refresh = state.x + length * move, True
        damping = min(max(state.damping * (10 if length < 0.3 else 1), WARM_DAMPING), 1.0)
    if state.damping == 1:
        return None
    damping = min(max(100 * state.damping, 0.03), 1.0)
    return State(state.x, evaluate(state.x, damping), damping, least_damping=1e-4)
