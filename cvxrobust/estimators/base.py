"""What all estimators share: their input, their side conditions, and what becomes of a finished fit."""

import copy
import dataclasses
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from cvxrobust.estimators import data as in_memory
from cvxrobust.estimators.aliasing import estimable_columns, restricted
from cvxrobust.estimators.coefficients import Coefficients, side_conditions
from cvxrobust.estimators.data import Data, Design, is_dask
from cvxrobust.estimators.reporting import Reporting
from cvxrobust.estimators.residuals import Fingerprint, majority_tie
from cvxrobust.losses import Array
from cvxrobust.solvers.reading.read_rest import read_rest
from cvxrobust.solvers.rest import Rest
from cvxrobust.solvers.rows import RowSource
from cvxrobust.solvers.threads import single_threaded_blas

_FAILURES = {
    "infeasible": "The problem is infeasible: the constraints contradict each other.",
    "unbounded": "The problem is unbounded: the penalty falls faster than the loss rises.",
}


class Fit(NamedTuple):
    """What a subclass's ``_fit`` returns.

    Attributes
    ----------
    x : ndarray
        The coefficients of the rows' columns, the intercept last. Auxiliary unknowns may follow.
    scale : float
    status : str
        As in `Solution`.
    iterations : int
    weight : callable
        From residuals to robustness weights. If the scale is 0 it is not called: rows on the fit get 1, others 0.
    """

    x: Array
    scale: float
    status: str
    iterations: int
    weight: Callable[[Array], Array]


class RobustRegressor(Reporting, RegressorMixin, BaseEstimator, ABC):
    """A linear model with formulas, weights, penalties and constraints. A subclass adds ``__init__`` and ``_fit``."""

    penalty: Any
    constraints: Any
    fit_intercept: bool
    formula: str | None

    # What the warning about tied responses advises.
    _WAY_ROUND_TIES = "Use MRegressor with a given delta, as in Huber(delta=...), or with a Quantile beyond the ties."

    @abstractmethod
    def _fit(self, rows: RowSource, rest: Rest) -> Fit:
        """Check the parameters and fit rows that hold no aliased column. It may set attributes, and does not warn."""

    def fit(self, X: Any, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            With a formula, a pandas or Polars frame that holds its variables. A Dask array or DataFrame is read
            where it lies, and a ``numpy.memmap`` in blocks.
        y : array-like of shape (n_samples,), optional
            The response, unless the formula names it.
        sample_weight : array-like of shape (n_samples,), optional
            Whole numbers count as repeated rows. Other weights matter only relative to each other.

        Returns
        -------
        self
        """
        with self._all_or_nothing(), single_threaded_blas():
            self._estimate(self._learn_design(X, y, sample_weight), self._fit)
        return self

    def predict(self, X: Any) -> Array:
        """Return the fitted values at ``X``. A frame's columns are matched by name. Dask input gives a Dask array."""
        if is_dask(X):
            x = self._x
            return _reader(X).predict(X, self._layout, x)
        rows, x = self._design(X), self._x
        return np.concatenate(rows.reduce(lambda block: [block.fitted(x)]))

    def score(self, X: Any, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the ordinary R² of the predictions. With a formula, ``y`` is read from the frame as in `fit`."""
        x = self._x
        rows = self._data(X, y, sample_weight).rows
        if not rows.is_local:
            return _reader(X).r_squared(rows, x)
        parts = rows.reduce(lambda block: [(block.y, block.fitted(x), block.weights)])
        observed, fitted, weights = (None if p[0] is None else np.concatenate(p) for p in zip(*parts, strict=True))
        return float(r2_score(observed, fitted, sample_weight=weights))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters; if ``deep``, also those of the loss and the penalty, such as ``loss__alpha``."""
        params = super().get_params(deep)
        if deep:
            for name, part in list(params.items()):
                params.update({f"{name}__{field}": getattr(part, field) for field in _fields(part)})
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A loss or a penalty may be shared, so it is replaced by a changed copy."""
        parts = self.get_params(deep=False) | params
        for key in list(params):
            name, _, field = key.partition("__")
            if field and not hasattr(parts.get(name), "set_params"):
                if field not in _fields(parts.get(name)):
                    raise ValueError(f"Invalid parameter {key!r}: {name}={parts.get(name)!r} has no {field!r}.")
                params[name] = parts[name] = dataclasses.replace(parts[name], **{field: params.pop(key)})
        return super().set_params(**params)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.formula is None
        tags.target_tags.required = self.formula is None
        return tags

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Leave the estimator as it was if a fit fails."""
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _learn_design(self, X: Any, y: Any, sample_weight: Any) -> Data:
        if not isinstance(self.fit_intercept, bool | np.bool_):
            raise ValueError(f"fit_intercept must be True or False; got {self.fit_intercept!r}.")
        asked = Design(type(self).__name__, self.formula, bool(self.fit_intercept))
        data = _reader(X).read_data(X, y, sample_weight, asked)
        self._layout = design = data.design
        self.n_features_in_, self.coef_names_ = design.input_width, list(design.names)
        self.__dict__.pop("feature_names_in_", None)
        if design.input_names is not None:
            self.feature_names_in_ = np.array(design.input_names, dtype=object)
        self.n_dropped_ = 0 if data.kept is None else int(np.count_nonzero(~data.kept))
        if self.n_dropped_:
            count = f"{self.n_dropped_} of {self.n_dropped_ + data.rows.count}"
            warnings.warn(f"The formula dropped {count} rows for their missing values.", stacklevel=3)
        return data

    def _estimate(self, data: Data, fitter: Callable[[RowSource, Rest], Fit]) -> None:
        rows, names = data.rows, self.coef_names_
        fit, self._estimable = self._fit_estimable(rows, self._rest(), fitter)
        self.coef_, self.intercept_ = fit.x[: len(names)], float(fit.x[-1]) if data.design.intercept else 0.0
        self.scale_, self.status_, self.n_iter_ = float(fit.scale), fit.status, max(int(fit.iterations), 1)
        self.aliased_ = [names[j] for j in sorted(set(range(len(names))).difference(self._estimable.tolist()))]
        self._fingerprint, self.weights_ = Fingerprint.with_weights(rows, fit.x, fit.scale, fit.weight)
        for message, category in self._cautions(rows):
            warnings.warn(message, category, stacklevel=3)

    def _fit_estimable(
        self, rows: RowSource, rest: Rest, fitter: Callable[[RowSource, Rest], Fit]
    ) -> tuple[Fit, Array]:
        """Return a fit with an entry for each of the rows' columns, and the numbers of those that are not aliased."""
        chosen = np.arange(rows.width)
        if self._is_free(rest):
            chosen = estimable_columns(rows)
        fit = (
            fitter(rows, rest)
            if len(chosen) == rows.width
            else fitter(restricted(rows, chosen), Rest.empty(len(chosen)))
        )
        if fit.status in _FAILURES:
            raise ValueError(_FAILURES[fit.status])
        x = np.zeros(rows.width)
        x[chosen] = fit.x[: len(chosen)]
        return fit._replace(x=x), chosen

    def _is_free(self, rest: Rest) -> bool:
        """Whether the data alone must determine the coefficients."""
        return (self.penalty is None and self.constraints is None) or rest.is_empty

    def _cautions(self, rows: RowSource) -> Iterator[tuple[str, type[Warning]]]:
        if self.aliased_:
            shown = ", ".join(map(repr, self.aliased_[:10])) + (", ..." if len(self.aliased_) > 10 else "")
            cause = "Some columns are aliased, being combinations of the intercept and earlier columns"
            if rows.width > rows.weighted_count:
                cause = "There are more columns than distinct rows and no penalty, so the surplus columns are aliased"
            yield f"{cause}: {shown}. Their coefficients are held at 0; see aliased_.", UserWarning
        if (self.scale_ == 0 or self._depends_on_scale()) and (tie := majority_tie(rows)):
            effect = "is 0 and the fit ignores the other rows" if self.scale_ == 0 else "says little about the noise"
            ties = f"{tie.share:.0%} of y is tied at {tie.value:g}. With so many ties the scale {effect}."
            yield f"{ties} {self._WAY_ROUND_TIES}", UserWarning
        if self.status_ != "optimal":
            cause = "reached its iteration limit; raise max_iter" if self.status_ == "user_limit" else "is inaccurate"
            yield f"{type(self).__name__} did not converge (status {self.status_!r}): it {cause}.", ConvergenceWarning

    def _depends_on_scale(self) -> bool:
        """Whether the coefficients depend on a scale that is estimated from the residuals."""
        return True

    @property
    def _x(self) -> Array:
        """The coefficients, then the intercept if there is one."""
        check_is_fitted(self)
        return np.append(self.coef_, self.intercept_) if self._layout.intercept else self.coef_

    def _data(self, X: Any, y: Any = None, sample_weight: Any = None) -> Data:
        """Return the rows of the fitted design, with all its columns."""
        check_is_fitted(self)
        return _reader(X).read_data(X, y, sample_weight, self._layout)

    def _design(self, X: Any) -> RowSource:
        """Return the rows of the fitted design, with zeros for the response."""
        check_is_fitted(self)
        return _reader(X).read_design(X, self._layout)

    def _check_fitted_to(self, data: Data) -> None:
        if not self._fingerprint.matches(data.rows):
            raise ValueError(
                "This is not the data that the model was fitted to. Pass the same X, y and sample_weight as to fit."
            )

    def _penalty(self) -> Any:
        return self.penalty

    def _side_conditions(self) -> tuple[Coefficients, Any, list[Any]]:
        """Return a new coefficient variable, and the penalty and the constraints on it, in CVXPY."""
        variable = Coefficients(self._layout.names, self._layout.terms)
        return variable, *side_conditions(variable, self._penalty(), self.constraints)

    def _rest(self) -> Rest:
        """Return the penalty and the constraints, on the coefficients, then the intercept, then any auxiliaries."""
        if self._penalty() is None and self.constraints is None:
            return Rest.empty(len(self._layout.names) + self._layout.intercept)
        variable, penalty, constraints = self._side_conditions()
        return read_rest([variable], penalty, constraints, extra=int(self._layout.intercept))

    def _refit(self, rest: Rest, rows: RowSource) -> Array:
        """Return the coefficients, intercept last, for other rows of the fitted design. The model is not changed.

        A column that is aliased in these rows, but was not in the fit, gets NaN.
        """
        twin = copy.copy(self)
        fit, chosen = twin._fit_estimable(rows, rest, twin._fit_again)
        fit.x[np.setdiff1d(self._estimable, chosen)] = np.nan
        return fit.x

    def _fit_again(self, rows: RowSource, rest: Rest) -> Fit:
        """Fit a resample. A search among local minima starts afresh, since its choice is part of the error."""
        return self._fit(rows, rest)


def _reader(X: Any) -> Any:
    """Return the module that reads such input. Dask is optional, and is imported only for its own collections."""
    if not is_dask(X):
        return in_memory
    from cvxrobust.estimators import distributed

    return distributed


def _fields(part: Any) -> list[str]:
    is_instance = dataclasses.is_dataclass(part) and not isinstance(part, type)
    return [field.name for field in dataclasses.fields(part) if field.init] if is_instance else []
