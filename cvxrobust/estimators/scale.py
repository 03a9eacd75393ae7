"""Fitting a loss whose delta is a multiple of the residuals' scale, which is estimated with the fit."""

from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from cvxrobust.estimators.joint_scale import descend_jointly, negligible, normaliser, with_scale
from cvxrobust.estimators.residual_scale import (
    ScaleRule,
    can_interpolate,
    effective_count,
    residual_scale,
    weighted_median,
)
from cvxrobust.losses import L1, Array, Huber, LinearTailed, Loss
from cvxrobust.solvers.algebra import column_variances
from cvxrobust.solvers.conditioning import well_conditioned
from cvxrobust.solvers.mapped_rows import mapped
from cvxrobust.solvers.measures import data_size, typical_residual
from cvxrobust.solvers.newton.descent import EXACT, WARM_DAMPING, Plan
from cvxrobust.solvers.newton.minimize import DOUBTFUL, minimize
from cvxrobust.solvers.newton.recentring import recentred
from cvxrobust.solvers.newton.starts import first_guess
from cvxrobust.solvers.rest import Rest
from cvxrobust.solvers.rows import Rows, RowSource, Term
from cvxrobust.solvers.solution import Solution


class LossFit(NamedTuple):
    """A fit, with the loss that it minimises and that loss's factor, which holds the reciprocal of the strength."""

    solution: Solution
    scale: float
    loss: Loss
    factor: float


def fit_loss(
    rows: RowSource,
    loss: Loss,
    rest: Rest,
    *,
    scale: str = "mad",
    strength: float = 1.0,
    start: LossFit | None = None,
    max_iter: int = 500,
    measure: bool = True,
) -> LossFit:
    """Minimise the weighted mean loss, divided by ``psi'(0)`` if it is smooth, plus ``strength`` times the rest.

    Without ``measure``, a scale that the fit does not need is left as NaN, which saves a pass.
    """
    rule, x = _rule(scale, loss, rows), None if start is None else start.solution.x
    fitter = _Fitter(rows, loss, rest, 1 / (strength * rows.total_weight), rule, max_iter, start)
    if not isinstance(loss, LinearTailed) or loss.delta is not None:
        return fitter.measured(fitter.fit(loss, x)) if measure else fitter.fit(loss, x)
    if can_interpolate(rows, rest) and effective_count(rows) > 2:
        held = _pilot_scale(rows) if start is None else start.scale
        return fitter.at_scale(held, x)
    return fitter.recentred(fitter.jointly(x, start.scale if start and start.scale > 0 else None))


def _rule(scale: str, loss: Loss, rows: RowSource) -> ScaleRule:
    if scale == "mad":
        return ScaleRule()
    count = effective_count(rows)
    clip = (loss if isinstance(loss, LinearTailed) else Huber()).delta_in_scales
    return ScaleRule(clip, max(count - rows.width, 1) / count)


@dataclass(frozen=True)
class _Fitter:
    rows: RowSource
    loss: Loss
    rest: Rest
    weight: float
    rule: ScaleRule
    max_iter: int
    last: LossFit | None = None

    def pull(self, loss: Loss) -> Array | None:
        """Return the forces on the unknowns at the end of the last fit, as they would be at this strength."""
        if self.last is None or self.last.solution.multipliers is None:
            return None
        return self.last.solution.multipliers.separable * (self.weight * normaliser(loss) / self.last.factor)

    def fit(self, loss: Loss, x: Array | None, scale: float = np.nan) -> LossFit:
        factor = self.weight * normaliser(loss)
        solution = minimize(
            [Term(self.rows, loss, factor)], self.rest, start=x, pull=self.pull(loss), max_iter=self.max_iter
        )
        return LossFit(solution, scale, loss, factor)

    def measured(self, fit: LossFit) -> LossFit:
        """Return the fit with the scale of its residuals, which is zero where it is only the solver's error."""
        x = fit.solution.x[: self.rows.width]
        scale = residual_scale(self.rows, x, self.rule)
        least = max(negligible(self.rows, x), 0 if self.rest.cones is None else 1e-8 * self.rows.response_spread)
        return fit._replace(scale=scale if scale > least else 0.0)

    def at_scale(self, scale: float, x: Array | None) -> LossFit:
        """Fit at a given scale. As that tends to zero, the loss tends to a vanishing multiple of l1."""
        if scale > 0:
            return self.fit(with_scale(self.loss, scale), x, scale)
        # Beside a penalty the multiple matters, and it must have the response's units.
        multiple = 1e-4 * (self.rows.response_spread or data_size(self.rows, np.zeros(self.rows.width)) or 1.0)
        return replace(self, weight=self.weight * multiple).fit(L1(), x, 0.0)

    def jointly(self, x: Array | None, scale: float | None) -> LossFit:
        """Move the scale with every Newton step; should that not settle, solve for it between whole fits."""
        terms, rest, warm = [Term(self.rows, self.loss, self.weight)], self.rest, x is not None
        x = first_guess(terms, rest) if x is None else np.concatenate([x, np.zeros(rest.size - len(x))])
        basis = well_conditioned(terms, rest)
        if basis is not None:
            terms, rest, x = basis.terms, basis.rest, basis.forward(x)
        plan = Plan(self.max_iter, EXACT, WARM_DAMPING if warm else 1.0)
        if basis is None and self.last is not None:
            plan = plan._replace(pull=self.pull(self.last.loss))
        solution, scale = descend_jointly(terms[0], rest, x, scale, self.rule, plan)
        solution = solution if basis is None else basis.back(solution)
        loss = with_scale(self.loss, scale)
        fit = LossFit(solution, scale, loss, self.weight * normaliser(loss))
        if solution.optimality <= DOUBTFUL or solution.iterations >= self.max_iter:
            return fit
        return self._by_root_finding(fit)

    def recentred(self, fit: LossFit) -> LossFit:
        """Return a joint fit, found again if some of its coefficients have followed gross outliers."""
        fits = [fit]

        def again(terms: list[Term], x: Array) -> Solution:
            fits.append(replace(self, rows=terms[0].rows, last=None).jointly(x, fit.scale or None))
            return fits[-1].solution

        solution = recentred([Term(self.rows, self.loss)], self.rest, fit.solution, again)
        accepted = [each for each in fits if each.solution.multipliers is solution.multipliers]
        return accepted[0]._replace(solution=solution)

    def _by_root_finding(self, fit: LossFit) -> LossFit:
        fits: dict[float, LossFit] = {}

        @cache  # a second fit at the same scale could differ in the last digits, and so in sign
        def surplus(log_scale: float) -> float:
            fits[log_scale] = self.at_scale(np.exp(log_scale), next(reversed(fits.values()), limit).solution.x)
            return self.measured(fits[log_scale]).scale / fits[log_scale].scale - 1

        limit = self.measured(self.at_scale(0.0, fit.solution.x))
        if limit.solution.status in ("infeasible", "unbounded"):
            return limit
        # If most rows fit exactly under l1, the scale falls for ever unless it rises when far below the residuals.
        floor = np.log(1e-2 * typical_residual(self.rows, limit.solution.x[: self.rows.width]))
        if limit.scale == 0 and surplus(floor) < 0:
            return limit
        here = np.log(max(fit.scale, np.exp(floor), limit.scale / 10))
        sign = np.sign(surplus(here))
        for stride in (0.1, 0.3, 0.6, 1.2, *[2.4] * 40):
            if np.sign(surplus(here + sign * stride)) != sign or sign == 0:
                limit = fits[brentq(surplus, here, here + sign * stride, xtol=1e-9, disp=False) if sign else here]
                break
            here += sign * stride
        iterations = min(sum(each.solution.iterations for each in [fit, *fits.values()]), self.max_iter)
        return limit._replace(solution=replace(limit.solution, iterations=iterations))


def _pilot_scale(rows: RowSource) -> float:
    """Return the scale of a Huber lasso whose strength is in proportion to it (Sun and Zhang's scaled lasso).

    With about as many columns as rows, a weakly penalised fit interpolates, and its own residuals say nothing.
    """
    probe, count = rows.probe, effective_count(rows)
    variances, columns = column_variances(probe.X, probe.shares, probe.intercept), probe.X.shape[1]
    l1 = np.zeros(rows.width)
    l1[:columns] = np.sqrt(np.where(variances > 0, variances, 1) * np.log(max(columns, 3)) / count)
    rest = replace(Rest.empty(rows.width), l1=l1)
    x = np.zeros(rows.width)
    x[columns:] = weighted_median(probe.y, probe.weights)
    scale = ceiling = residual_scale(rows, x, ScaleRule())
    # On few rows the freed columns below can chase an outlier. Its size must then not matter.
    rows = mapped(rows, partial(_clipped, x.sum() - 50 * scale, x.sum() + 50 * scale), width=1)
    for _ in range(8 if scale > 0 else 0):
        fitter = _Fitter(rows, Huber(), rest, 1 / (scale * rows.total_weight), ScaleRule(), 500)
        x = fitter.at_scale(scale, x).solution.x
        chosen = np.abs(x) * l1 > 1e-6 * scale
        # The lasso's shrinkage would pass for noise and keep the strength up, so the chosen columns are nearly freed.
        relaxed = replace(fitter, rest=replace(rest, l1=l1 * np.where(chosen, 0.1, 10)))
        found = relaxed.measured(relaxed.at_scale(scale, x)).scale / max(1 - (chosen.sum() + 1) / count, 0.5)
        if not 0 < found < 0.95 * scale:
            return float(min(found, ceiling) or scale)
        scale = float(found)
    return scale


def _clipped(low: float, high: float, block: Rows) -> Rows:
    return replace(block, y=np.clip(block.y, low, high))
