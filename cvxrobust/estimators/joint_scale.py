"""Newton's method with a scale that moves at every step, so that estimating it costs few further passes."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cvxrobust.estimators.residual_scale import MAD_AT_NORMAL, ScaleRule, Sizes, sizes_of
from cvxrobust.losses import Array, LinearTailed, Loss, PiecewiseLinear
from cvxrobust.solvers.measures import NEGLIGIBLE, data_size, typical_residual
from cvxrobust.solvers.newton.descent import FAR, WARM_DAMPING, Plan
from cvxrobust.solvers.newton.model import Model, Observer
from cvxrobust.solvers.newton.starts import thinned
from cvxrobust.solvers.newton.working_set import descend_sparsely
from cvxrobust.solvers.rest import Rest
from cvxrobust.solvers.rows import Rows, RowSource, Term
from cvxrobust.solvers.solution import Solution

MANY_ROWS = 20_000  # the median then hops between residuals 1e-4 apart, and its seventh digit takes several passes
LINEAR = 0.2  # up to this relative change in the scale, the gradient follows it linearly


def negligible(rows: RowSource, x: Array) -> float:
    """Return the scale below which residuals are only rounding."""
    return max(NEGLIGIBLE * data_size(rows, x), 1e-12 * rows.response_spread)


def normaliser(loss: Loss) -> float:
    """Return ``1 / psi'(0)`` for a smooth loss, which makes it ``r**2 / 2`` near zero, and otherwise 1."""
    if isinstance(loss, LinearTailed):
        return 1 / loss.central_curvature
    return 1.0 if isinstance(loss, PiecewiseLinear) else 1 / float(loss.psi_prime(0.0))


def with_scale(loss: Loss, scale: float) -> Loss:
    """Return the loss with the delta that belongs to ``scale``."""
    assert isinstance(loss, LinearTailed)
    return replace(loss, delta=loss.delta_in_scales * scale)


def descend_jointly(
    term: Term, rest: Rest, x: Array, scale: float | None, rule: ScaleRule, plan: Plan
) -> tuple[Solution, float]:
    """Descend on a term whose loss has no delta yet, from the like fit to a tenth of its rows."""
    thin = thinned([term]) if plan.damping == 1 else None
    if thin is not None:
        rough, rough_scale = descend_jointly(thin[0], rest, x, scale, rule, Plan(100, FAR))
        if rough_scale < 0.01 * term.rows.response_spread and rough.status == "user_limit":
            return rough, rough_scale  # it would collapse on all the rows too, at ten times the cost
        if rough.status == "optimal":
            x, scale, plan = rough.x, rough_scale, plan._replace(damping=WARM_DAMPING)
    if term.rows.count > MANY_ROWS:
        plan = plan._replace(tolerance=max(plan.tolerance, 3e-12))
    tuner = _ScaleTuner(rule, scale or typical_residual(term.rows, term.part(x)) / MAD_AT_NORMAL)
    return descend_sparsely([term], rest, x, plan._replace(tuner=tuner)), tuner.scale


@dataclass
class _ScaleTuner:
    """Moves the scale to that of the residuals, and further by the secant method if it closes in slowly."""

    rule: ScaleRule
    scale: float
    drift: Array | None = None  # the derivative of X.T @ psi in the scale
    last: tuple[float, float] | None = None  # a scale, and that of the residuals which it led to
    falls: int = 0
    last_leap: float = np.inf

    def applied(self, terms: list[Term]) -> list[Term]:
        (term,) = terms
        loss = with_scale(term.loss, self.scale)
        return [Term(term.rows, loss, term.factor * normaliser(loss), term.columns)]

    def observer(self, terms: list[Term]) -> Observer:
        return partial(_observe, None if terms[0].rows.is_local else self.rule.centre(self.scale))

    def leap(self, terms: list[Term], x: Array) -> bool:
        (term,) = terms
        scale = typical_residual(term.rows, term.part(x)) / MAD_AT_NORMAL
        # A leap's step is not searched. If the probe keeps showing less than all the rows do, such steps run away.
        if shrinks := scale < (1 - LINEAR) * min(self.scale, self.last_leap):
            self.scale, self.last_leap, self.last = scale, scale, None
        return shrinks

    def retune(self, terms: list[Term], x: Array, model: Model) -> tuple[Model | None, float]:
        (term,), (drift, sizes) = terms, model.observed
        scale, target = self.scale, self.rule(sizes)
        change, self.drift = target / scale - 1, self.drift if drift is None else drift / scale
        self.falls = self.falls + 1 if change < -0.03 else 0
        if self.falls > 12 or (change < -0.5 and target <= negligible(term.rows, term.part(x))):
            return None, np.inf  # the scale seems to be collapsing
        if self.last is not None and 1e-12 < abs(scale / self.last[0] - 1) < 0.1:
            change /= 1 - min(max((target - self.last[1]) / (scale - self.last[0]), -3), 0.7)
        # The first residuals come from a start, not from a fit at this scale, and would mislead the secant.
        self.last = (scale, target) if self.last else (np.inf, 0.0)
        self.scale = scale * max(1 + change, 1e-12)
        if abs(change) > LINEAR:
            return None, abs(change)
        gradient, drift = model.gradient.copy(), np.asarray(self.drift)
        gradient[term.place] -= change * scale * term.factor * drift
        return Model(gradient, model.hessian), abs(change)


def _observe(
    centre: float | None, block: Rows, r: Array, slope: Array, curvature: Array | None
) -> tuple[Array | None, Sizes]:
    # The normalised psi is homogeneous in r and the scale, which gives its derivative in the latter.
    drift = None if curvature is None else block.transpose_dot(block.weigh(slope - r * curvature))
    return drift, sizes_of(block, r, centre)
