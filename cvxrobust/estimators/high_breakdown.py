"""S-, MM-, CM- and tau-regression, which resist bad leverage points, under any convex penalty and constraints."""

import inspect
from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_random_state, check_scalar

from cvxrobust.estimators.base import Fit, RobustRegressor
from cvxrobust.estimators.breakdown.criteria import ConstrainedM, MScale, TauScale
from cvxrobust.estimators.breakdown.stages import Method, estimate
from cvxrobust.inference import EstimatingEquation, ScaleEquation
from cvxrobust.losses import Array, biweight, tuning
from cvxrobust.solvers.rest import Rest
from cvxrobust.solvers.rows import RowSource

_SHARED_DOC = """
    Parameters
    ----------
    breakdown : float, default 0.5
        The share of the rows that may be arbitrarily wrong, in (0, 0.5].{efficiency}
    penalty : penalty or callable, optional
        As in `MRegressor`. It is added to a criterion that is scaled to resemble half the mean squared residual.
    constraints : list or callable, optional
        As in `MRegressor`. They hold in every stage of the fit.
    fit_intercept : bool, default True
    formula : str, optional
        Such as ``"y ~ dose + C(batch)"``, for a data frame.
    max_iter : int, default 500
        The most steps in one descent.
    random_state : int, Generator, RandomState or None, default 0
        The source of the search's starts. The default gives the same fit on every run.

    Attributes
    ----------
    coef_ : ndarray of shape (n_coefficients,)
    intercept_ : float
    scale_ : float
        An estimate of the noise's standard deviation, from the M-scale of the residuals. It is 0 for an exact fit.
    weights_ : ndarray of shape (n_samples,)
        Each row's robustness weight: 1 on the fit, and 0 for a row that the fit ignores. None for Dask input.
    n_iter_ : int
        The steps of the last descent.
    status_ : str
        "optimal" if the descent ended at a local minimum. The search makes it likely, not certain, to be the lowest.
    coef_names_, aliased_ : list of str
        The names of the coefficients, and of those that the data do not determine.
    """
_EFFICIENCY_DOC = """
    efficiency : float, default 0.95
        The efficiency relative to least squares under normal noise, in large samples."""


@dataclass(frozen=True, eq=False)
class _Score:
    """A mixture of biweights, as functions of the residual, scaled so that the weight at zero is 1."""

    cutoffs: Array
    shares: Array

    def weight(self, r: Array) -> Array:
        return self._mix(biweight.weight, r, 1 / 3)

    def psi(self, r: Array) -> Array:
        return self._mix(biweight.psi, r, self.cutoffs / 6)

    def psi_prime(self, r: Array) -> Array:
        return self._mix(biweight.psi_prime, r, 1 / 6)

    def _mix(self, function: Any, r: Array, factors: Array | float) -> Array:
        parts = zip(self.cutoffs, self.shares * factors, strict=True)
        return np.sum([share * function(np.clip(r, -cutoff, cutoff) / cutoff) for cutoff, share in parts], axis=0)


class _HighBreakdownRegressor(RobustRegressor):
    breakdown: float
    max_iter: int
    random_state: Any

    _WAY_ROUND_TIES = f"Lower breakdown below the share of the other rows. {RobustRegressor._WAY_ROUND_TIES}"

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__module__ == __name__ and cls.__doc__:
            shared = _SHARED_DOC.format(efficiency=_EFFICIENCY_DOC if "efficiency" in cls._get_param_names() else "")
            cls.__doc__ = f"{inspect.cleandoc(cls.__doc__)}\n\n{inspect.cleandoc(shared)}"

    @abstractmethod
    def _method(self) -> Method:
        """Check the tuning parameters, and return the method that they define."""

    def _fit(self, rows: RowSource, rest: Rest) -> Fit:
        method = self._method()
        check_scalar(self.max_iter, "max_iter", Integral, min_val=1)
        found = estimate(rows, rest, method, _generator(self.random_state), self.max_iter)
        self._score = _Score(found.cutoffs, found.factors / found.factors.sum())
        self._searched = found.searched
        solution = found.solution
        return Fit(solution.x, found.scale, solution.status, solution.iterations, self._score.weight)

    def _estimating_equation(self) -> EstimatingEquation:
        score = self._score
        return EstimatingEquation(
            score.psi, score.psi_prime, score.weight, self.scale_, (), self._scale_equation(), resists_leverage=True
        )

    def _scale_equation(self) -> ScaleEquation | None:
        return None


class SRegressor(_HighBreakdownRegressor):
    """The fit whose residuals have the least M-scale (Rousseeuw and Yohai 1984).

    It has the least bias of the four under heavy contamination, but at ``breakdown=0.5`` is only 29% efficient.
    """

    def __init__(
        self,
        *,
        breakdown: float = 0.5,
        penalty: Any = None,
        constraints: Any = None,
        fit_intercept: bool = True,
        formula: str | None = None,
        max_iter: int = 500,
        random_state: Any = 0,
    ) -> None:
        self.breakdown = breakdown
        self.penalty = penalty
        self.constraints = constraints
        self.fit_intercept = fit_intercept
        self.formula = formula
        self.max_iter = max_iter
        self.random_state = random_state

    def _method(self) -> Method:
        return Method(self.breakdown, partial(MScale, normal_scale=tuning.s_cutoff(self.breakdown)))


class _EfficientRegressor(_HighBreakdownRegressor):
    def __init__(
        self,
        *,
        breakdown: float = 0.5,
        efficiency: float = 0.95,
        penalty: Any = None,
        constraints: Any = None,
        fit_intercept: bool = True,
        formula: str | None = None,
        max_iter: int = 500,
        random_state: Any = 0,
    ) -> None:
        self.breakdown = breakdown
        self.efficiency = efficiency
        self.penalty = penalty
        self.constraints = constraints
        self.fit_intercept = fit_intercept
        self.formula = formula
        self.max_iter = max_iter
        self.random_state = random_state


class MMRegressor(_EfficientRegressor):
    """An efficient biweight fit that starts from the S-estimate and keeps its scale (Yohai 1987).

    With the defaults it is the estimator of R's ``lmrob``, and the one to try first.
    """

    def _method(self) -> Method:
        criterion = partial(MScale, normal_scale=tuning.s_cutoff(self.breakdown))
        return Method(self.breakdown, criterion, tuning.mm_cutoff(self.efficiency, self.breakdown))

    def _fit(self, rows: RowSource, rest: Rest) -> Fit:
        fit = super()._fit(rows, rest)
        # As in lmrob, the sandwich takes the scale's equation without its small-sample correction.
        self._s_cutoff, self._target = fit.scale * tuning.s_cutoff(self.breakdown), float(self.breakdown)
        return fit

    def _scale_equation(self) -> ScaleEquation:
        x = np.zeros(len(self._x))
        x[self._estimable] = self._searched
        return ScaleEquation(x, partial(_rho, self._s_cutoff), partial(_rho_prime, self._s_cutoff), self._target)


class CMRegressor(_EfficientRegressor):
    """The constrained M-estimate of Mendes and Tyler (1996).

    It minimises ``c * mean(rho(r / s)) + log(s)`` over the coefficients and over ``s`` no less than the M-scale, with
    ``c`` set by ``efficiency``. It is efficient on clean data, and is the S-estimate under heavy contamination.
    """

    def _method(self) -> Method:
        criterion = partial(
            ConstrainedM,
            normal_scale=tuning.s_cutoff(self.breakdown),
            c=tuning.cm_constant(self.breakdown, self.efficiency),
            normal_cutoff=tuning.mm_cutoff(self.efficiency, self.breakdown),
        )
        return Method(self.breakdown, criterion)


class TauRegressor(_EfficientRegressor):
    """The fit whose residuals have the least tau-scale, which is both robust and efficient (Yohai and Zamar 1988)."""

    def _method(self) -> Method:
        first, second = tuning.s_cutoff(self.breakdown), tuning.tau_cutoff(self.breakdown, self.efficiency)
        return Method(self.breakdown, partial(TauScale, normal_scale=first, normal_cutoff=second))


def _generator(random_state: Any) -> np.random.Generator:
    if isinstance(random_state, np.random.Generator) or random_state is None:
        return np.random.default_rng(random_state)
    if isinstance(random_state, Integral):
        return np.random.default_rng(check_scalar(int(random_state), "random_state", int, min_val=0))
    return np.random.default_rng(check_random_state(random_state).randint(2**31))


def _rho(cutoff: float, r: Array) -> Array:
    return biweight.rho(r / cutoff)


def _rho_prime(cutoff: float, r: Array) -> Array:
    return biweight.psi(r / cutoff) / cutoff
