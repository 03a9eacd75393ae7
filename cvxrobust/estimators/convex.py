"""Regression with a convex loss."""

import copy
from functools import partial
from numbers import Integral
from typing import Any

import cvxpy as cp
import numpy as np

from cvxrobust.atoms import atom_of
from cvxrobust.estimators.base import Fit, RobustRegressor
from cvxrobust.estimators.data import Data, is_dask
from cvxrobust.estimators.scale import LossFit, fit_loss
from cvxrobust.losses import RSBN, Array, LinearTailed, Loss, PiecewiseLinear
from cvxrobust.solvers.rest import Rest
from cvxrobust.solvers.rows import RowSource
from cvxrobust.solvers.solution import Solution
from cvxrobust.solvers.solve import solve

DEFAULT_LOSS = RSBN()


class ConvexRegressor(RobustRegressor):
    """What `MRegressor` and `MRegressorCV` share: a loss, and the rule for its scale."""

    loss: Loss
    scale: str
    max_iter: int

    def _solver(self) -> Any:
        """Return `fit_loss` with this estimator's options, once they are checked."""
        if not isinstance(self.loss, Loss):
            raise ValueError(f"loss must be a loss such as RSBN(), Huber() or Quantile(0.5); got {self.loss!r}.")
        if self.scale not in ("mad", "proposal2"):
            raise ValueError(f"scale must be 'mad' or 'proposal2'; got {self.scale!r}.")
        check_count("max_iter", self.max_iter, 1)
        # A loss caches what it computes, and a fit must leave the parameters as they are.
        return partial(fit_loss, loss=copy.copy(self.loss), scale=self.scale, max_iter=int(self.max_iter))

    def _fit(self, rows: RowSource, rest: Rest) -> Fit:
        return self._accept(self._solver()(rows, rest=rest))

    def _fit_again(self, rows: RowSource, rest: Rest) -> Fit:
        x = np.append(self._x[self._estimable], np.zeros(rest.size - rows.width))
        start = LossFit(Solution(x, self.status_, 0), self.scale_, self.loss_, np.nan)
        return self._accept(self._solver()(rows, rest=rest, start=start if len(x) == rest.size else None))

    def _accept(self, fit: LossFit) -> Fit:
        self.loss_, solution = fit.loss, fit.solution
        weight = partial(robustness_weights, fit.loss, fit.scale)
        return Fit(solution.x, fit.scale, solution.status, solution.iterations, weight)

    def _depends_on_scale(self) -> bool:
        return isinstance(self.loss, LinearTailed) and self.loss.delta is None


def check_count(name: str, value: Any, least: int) -> None:
    """Raise unless ``value`` is a whole number of at least ``least``."""
    if not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}; got {value!r}.")


def robustness_weights(loss: Loss, scale: float, r: Array) -> Array:
    """Return ``psi(r) / r`` over its largest value; where a kink makes that infinite, 1 up to one scale."""
    if isinstance(loss, LinearTailed):
        size = np.maximum(np.abs(r), 1e-9 * loss.edge)
        return np.minimum(loss.psi(size) / size * (loss.edge / loss.tail_slope), 1.0)
    if isinstance(loss, PiecewiseLinear):
        reach = max(scale, float(loss.kinks[-1].position))
        return reach / np.maximum(np.abs(r), reach)
    return np.ones(len(r))


class MRegressor(ConvexRegressor):
    """Linear regression with a robust convex loss, under any convex penalty and constraints.

    It minimises the weighted mean loss plus the penalty, a smooth loss being divided by ``psi'(0)``. It resists
    outliers in ``y``; for outliers in ``X`` use `MMRegressor`.

    Parameters
    ----------
    loss : Loss, default RSBN()
        Without a ``delta``, one is estimated with the fit, as a multiple of the residuals' scale.
    penalty : penalty, function, or list of these, optional
        Such as ``Lasso(0.1)``, or a function from the coefficient variable to a convex CVXPY expression.
    constraints : list or function, optional
        Such as ``[Bounds(lower=0), SumTo(1)]``, or a function from that variable to CVXPY constraints.
    fit_intercept : bool, default True
        The intercept is never penalised or constrained.
    formula : str, optional
        Such as ``"y ~ bs(x, df=5) + C(batch)"``. Then ``X`` is a data frame, whose incomplete rows are dropped.
    scale : {"mad", "proposal2"}, default "mad"
        ``median(abs(r)) / 0.6745``, or Huber's proposal 2.
    backend : str, default "auto"
        As in `solve`. Any but "auto" and "newton" solves the problem again, at the delta that "newton" found.
    max_iter : int, default 500

    Attributes
    ----------
    coef_ : ndarray of shape (n_coefficients,)
    coef_names_ : list of str
    intercept_ : float
    scale_ : float
        The residuals' scale, which is 0 if most rows lie on the fit.
    weights_ : ndarray of shape (n_rows,)
        Robustness weights in [0, 1], small for outliers. They do not include ``sample_weight``. None for Dask input.
    loss_ : Loss
        The loss that was minimised, with its delta.
    aliased_ : list of str
        The columns that earlier ones span, whose coefficients are held at 0.
    n_dropped_ : int
        The number of incomplete rows that the formula dropped.
    status_ : str
    n_iter_ : int
    """

    def __init__(
        self,
        loss: Loss = DEFAULT_LOSS,
        *,
        penalty: Any = None,
        constraints: Any = None,
        fit_intercept: bool = True,
        formula: str | None = None,
        scale: str = "mad",
        backend: str = "auto",
        max_iter: int = 500,
    ):
        self.loss = loss
        self.penalty = penalty
        self.constraints = constraints
        self.fit_intercept = fit_intercept
        self.formula = formula
        self.scale = scale
        self.backend = backend
        self.max_iter = max_iter

    def _learn_design(self, X: Any, y: Any, sample_weight: Any) -> Data:
        if is_dask(X) and self.backend not in ("auto", "newton"):
            raise ValueError(f"backend={self.backend!r} needs the rows in memory. For distributed data use 'auto'.")
        return super()._learn_design(X, y, sample_weight)

    def _fit(self, rows: RowSource, rest: Rest) -> Fit:
        if self.backend in ("auto", "newton"):
            return super()._fit(rows, rest)
        fit = self._solver()(rows, rest=rest)
        if fit.solution.status not in ("infeasible", "unbounded"):
            fit = fit._replace(solution=self._solve_in_cvxpy(rows, rest, fit))
        return self._accept(fit)

    def _solve_in_cvxpy(self, source: RowSource, rest: Rest, fit: LossFit) -> Solution:
        rows, x = source.take(np.arange(source.count)), cp.Variable(source.width)
        penalty = None
        constraints: list[Any] = []
        if not rest.is_empty:
            variable, penalty, constraints = self._side_conditions()
            x = cp.hstack([variable, cp.Variable(1)]) if rows.intercept else variable
        objective = rows.weigh(np.full(rows.count, fit.factor)) @ atom_of(fit.loss, rows.y - rows.matrix() @ x)
        problem = cp.Problem(cp.Minimize(objective if penalty is None else objective + penalty), constraints)
        result = solve(problem, backend=self.backend)
        if x.value is None:
            raise cp.SolverError(f"backend={self.backend!r} ended with status {result.status!r}; 'auto' has a fit.")
        return Solution(x.value, result.status, result.iterations or 0)
