"""A path of penalty strengths, and the criterion by which held-out rows judge it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cvxrobust.estimators.joint_scale import normaliser, with_scale
from cvxrobust.estimators.residual_scale import MAD_AT_NORMAL, effective_count, weighted_median
from cvxrobust.estimators.scale import LossFit
from cvxrobust.losses import L1, Array, LinearTailed, Loss, PiecewiseLinear, Squared
from cvxrobust.solvers.algebra import column_variances
from cvxrobust.solvers.mapped_rows import COPY_ENTRIES
from cvxrobust.solvers.measures import typical_residual
from cvxrobust.solvers.rest import Rest
from cvxrobust.solvers.rows import Rows, RowSource

OUTLYING = 3.0  # in scales: what a row loses beyond this at the best strength counts against no strength


@dataclass(frozen=True)
class Path:
    """Fits of the same rows and rest, which differ only in the strength."""

    solver: Callable[..., LossFit]
    rows: RowSource
    rest: Rest

    def at(self, strength: float, start: LossFit | None = None) -> LossFit:
        """Return the fit at one strength."""
        return self.solver(self.rows, rest=self.rest, strength=strength, start=start)

    def along(self, strengths: Array, start: LossFit | None = None) -> list[LossFit]:
        """Return the fits at falling strengths, each started from the last. A scale that is not needed is NaN."""
        rows = self.rows
        is_worth_a_copy = 10 * rows.width < rows.count < COPY_ENTRIES / rows.width
        if is_worth_a_copy and isinstance(rows, Rows) and isinstance(rows.X, np.ndarray):
            rows = replace(rows, X=np.asfortranarray(rows.X))  # each fit gathers its working set's columns
        solver = partial(self.solver, rows, rest=self.rest, measure=False)
        return [start := solver(strength=strength, start=start) for strength in strengths]

    def default_strengths(self, count: int, null: LossFit) -> Array:
        """Return strengths that fall geometrically from the least at which the penalty has its full effect."""
        rest, x = self.rest, null.solution.x[: self.rows.width]
        depth = 1e-2 if self.rows.width > effective_count(self.rows) else 1e-3
        coupled = rest.hinges is not None or rest.cones is not None
        if rest.ridge.any() and not rest.l1.any():  # a ridge zeroes nothing: start where it leaves a hundredth
            curvature = 1 / typical_residual(self.rows, x) if isinstance(null.loss, PiecewiseLinear) else 1.0
            ratios = self._variances() / np.where(rest.ridge > 0, rest.ridge, np.inf)[: len(x)]
            ratios = ratios[ratios > 0] if ratios.any() else np.ones(1)
            return np.geomspace(1e2 * ratios.max(), depth / 10 * ratios.min(), count) * (curvature or 1.0)
        pull = self.rows.reduce(lambda block: block.transpose_dot(block.weigh(null.loss.psi(block.residuals(x)))))
        pull = np.abs(pull) * normaliser(null.loss) / self.rows.total_weight
        top = (pull / np.where(rest.l1 > 0, rest.l1, np.inf)[: len(x)]).max() * (1 + 1e-6)
        bounded = np.isfinite(rest.lower).any() or np.isfinite(rest.upper).any()
        if coupled or bounded or top == 0 or isinstance(null.loss, PiecewiseLinear):
            top = self._saturating(top or pull.sum() or 1.0, null)
        return np.geomspace(top, self._below_noise(top * depth, null), count)

    def null_fit(self) -> LossFit:
        """Return the fit with the penalised coefficients at zero, or as near as their bounds allow."""
        rest = self.rest
        separable = (rest.l1 > 0) | (rest.ridge > 0)
        held = separable if separable.any() else np.arange(rest.size) < self.rows.probe.X.shape[1]
        nearest = np.clip(0.0, rest.lower, rest.upper)
        lower, upper = np.where(held, nearest, rest.lower), np.where(held, nearest, rest.upper)
        # The l1 term changes nothing here, but marks the fit as penalised, so that it has the path's scale.
        pinned = replace(Rest.empty(rest.size), l1=1.0 * held, lower=lower, upper=upper)
        return self.solver(self.rows, rest=pinned)

    def _variances(self) -> Array:
        """Return the variance of each of the rows' columns, which is 0 for the intercept and for a constant."""
        probe = self.rows.probe
        return column_variances(probe.matrix(), probe.shares, probe.intercept)

    def _below_noise(self, strength: float, fit: LossFit) -> float:
        """Lower a strength until it moves no coefficient by over a tenth of its standard error.

        With little noise, or with columns in very different units, the best strength lies far below the greatest.
        """
        count, l1 = effective_count(self.rows), self.rest.l1[: self.rows.width]
        spreads = np.sqrt(self._variances()) / (np.where(l1 > 0, l1, np.inf) if l1.any() else 1.0)
        if 2 * self.rows.width > count or not spreads.any():  # a weak penalty could interpolate
            return strength
        for _ in range(6):
            fit = self.at(strength, fit)
            noise = 1.0 if isinstance(fit.loss, PiecewiseLinear) else min(fit.scale, getattr(fit.loss, "delta", np.inf))
            enough = 0.1 * noise * spreads[spreads > 0].min() / np.sqrt(count)
            if fit.solution.status != "optimal" or fit.scale == 0 or enough > strength / 2:
                break
            strength = enough
        return strength

    def _saturating(self, guess: float, null: LossFit) -> float:
        """Find, within 5%, the strength above which the fit stays as it is."""
        probe, width = self.rows.probe, self.rows.width
        limit = self.at(100 * guess, null)
        if limit.solution.status in ("infeasible", "unbounded"):
            return guess
        tolerance = 1e-5 * typical_residual(self.rows, limit.solution.x[:width])

        def is_saturated(strength: float) -> bool:
            change = (self.at(strength, limit).solution.x - limit.solution.x)[: probe.X.shape[1]]
            return bool(np.abs(probe.X @ change).max() <= tolerance)  # a quantile's intercept need not be unique

        high = 100 * guess
        for factor in (10.0, 10**0.25, 10**0.0625, 1.05):
            while high > 1e-6 * guess and is_saturated(high / factor):
                high /= factor
        return high if high > 1e-6 * guess else guess


def held_out_losses(loss: Loss, y: Array, predictions: Array, weights: Array | None) -> Array:
    """Return the loss of each held-out row (columns) at each strength (rows), on one scale for all strengths.

    An outlier adds the same large amount at every strength, which would swamp the differences and inflate their
    standard error. That amount is taken off, which leaves the differences as they are.
    """
    if isinstance(loss, Squared):
        return (y - predictions) ** 2 / 2
    scales = [weighted_median(np.abs(y - row), weights) / MAD_AT_NORMAL for row in predictions]
    best = int(np.argmin(scales))
    if isinstance(loss, LinearTailed) and loss.delta is None:
        loss = with_scale(loss, scales[best]) if scales[best] > 0 else L1()
    reach = OUTLYING * scales[best] + getattr(loss, "delta", 0.0)
    r = np.clip(y, predictions.min(axis=0) - reach, predictions.max(axis=0) + reach) - predictions
    return normaliser(loss) * (loss.rho(r) - (loss.rho(r[best]) - loss.rho(np.clip(r[best], -reach, reach))))
