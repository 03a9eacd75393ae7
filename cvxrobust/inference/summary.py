"""The table of a fit's coefficients, with its tests and intervals."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from cvxrobust.inference.covariance import Covariance
from cvxrobust.inference.diagnostics import OUTLIER_CUTOFF
from cvxrobust.inference.equation import Unavailable
from cvxrobust.inference.rendering import as_html, as_text
from cvxrobust.inference.wald import WaldTest, read_hypothesis, wald
from cvxrobust.losses import Array
from cvxrobust.solvers.algebra import squared_norms
from cvxrobust.solvers.rows import Rows, RowSource


@dataclass(frozen=True, eq=False)
class Model:
    """What a summary says of the model, apart from its numbers.

    Attributes
    ----------
    title : str
    names : sequence of str
        Of the columns, without the intercept.
    terms : mapping
        From each term of a formula to the positions of its columns.
    aliased : ndarray of bool
        For each column, the intercept last.
    design : callable
        From the user's X to rows.
    """

    title: str
    names: Sequence[str]
    terms: Mapping[str, list[int]]
    aliased: Array
    design: Callable[[Any], RowSource]

    @property
    def all_names(self) -> list[str]:
        """The names with the intercept's, which is last."""
        return [*self.names, "Intercept"][: len(self.aliased)]

    @property
    def order(self) -> Array:
        """The columns' positions, with the intercept first."""
        return np.roll(np.arange(len(self.aliased)), len(self.aliased) - len(self.names))


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """What an estimator's ``summary`` returns. It prints as text, and shows as HTML in a notebook.

    Attributes
    ----------
    level : float
        Of every interval.
    n_rows : float
        The number of observations. Whole-number weights count as repeated rows.
    scale : float
    r_squared, adjusted_r_squared : float
        Robust versions, as in lmrob. The adjusted one is NaN where the number of free coefficients is not defined.
    diagnostics : DataFrame or None
        For each row with any weight: ``fitted``, ``residual``, ``standardized`` (the residual in scales) and
        ``distance`` (the robust distance in X). None for distributed data.
    distance_cutoff : float
        The distance beyond which a row is a leverage point.
    notes : list of str
        Warnings, and the reason for each number that is missing.
    """

    level: float
    n_rows: float
    scale: float
    r_squared: float
    adjusted_r_squared: float
    diagnostics: pd.DataFrame | None
    distance_cutoff: float
    notes: list[str]
    _model: Model
    _x: Array
    _covariance: Covariance
    _noise: tuple[Array, Array | None]  # residuals, and their weights

    @cached_property
    def table(self) -> pd.DataFrame:
        """``estimate``, ``std_error``, ``statistic``, ``p_value``, ``lower`` and ``upper``, the intercept first."""
        x, df, errors = self._x, self._covariance.df, np.sqrt(squared_norms(self._covariance.root, 1))
        errors[self._covariance.unknown] = np.nan
        tested = errors * np.nan if self._covariance.objection else errors
        statistics, reach = x / np.where(tested > 0, tested, np.nan), special.stdtrit(df, (1 + self.level) / 2) * tested
        p_values = 2 * special.stdtr(df, -np.abs(statistics))
        values = np.column_stack([x, errors, statistics, p_values, x - reach, x + reach])
        for column, results in self._sign_tests.items():
            values[column, 3:] = results
        columns = ["estimate", "std_error", "statistic", "p_value", "lower", "upper"]
        return pd.DataFrame(values[self._model.order], self._names, columns)

    @property
    def covariance(self) -> pd.DataFrame:
        """The covariance matrix of the estimates, in the table's order."""
        root = np.where(self._covariance.unknown[:, None], np.nan, self._covariance.root)[self._model.order]
        return pd.DataFrame(root @ root.T, self._names, self._names)

    @property
    def method(self) -> str:
        """How the errors were found, in words."""
        return self._covariance.method

    @property
    def df(self) -> pd.Series:
        """The degrees of freedom of each standard error."""
        return pd.Series(self._covariance.df[self._model.order], self._names)

    @property
    def sign_tested(self) -> list[str]:
        """The coefficients whose p-value and interval come from a sign test, and not from their standard error."""
        return [name for name, j in zip(self._names, self._model.order, strict=True) if j in self._sign_tests]

    @property
    def outliers(self) -> list[Any] | None:
        """The labels of the rows whose residual exceeds three scales, the largest first."""
        return self._beyond("standardized", OUTLIER_CUTOFF)

    @property
    def leverage_points(self) -> list[Any] | None:
        """The labels of the rows that lie far from the others in X, the farthest first."""
        return None if np.isnan(self.distance_cutoff) else self._beyond("distance", self.distance_cutoff)

    def wald_test(self, hypothesis: str | Sequence[str] | ArrayLike, value: ArrayLike = 0.0) -> WaldTest:
        """Test linear equations in the coefficients jointly.

        Parameters
        ----------
        hypothesis : str, list of str, or array of shape (equations, coefficients)
            Names of coefficients or of a formula's terms, such as ``"C(batch)"``; equations, such as
            ``"x0 = 2 * x1"``; or a matrix whose columns are in the table's order.
        value : float or array, default 0
            What the named coefficients, or the matrix times the coefficients, equal under the hypothesis.

        Returns
        -------
        WaldTest

        Raises
        ------
        ValueError
            If this fit has no valid test of the hypothesis. The message says why.
        """
        model = self._model
        terms = {term: [j for j in columns if not model.aliased[j]] for term, columns in model.terms.items()}
        matrix, values = read_hypothesis(hypothesis, value, model.all_names, terms, model.order)
        return wald(self._x, self._valid_covariance(), matrix, values, model.all_names)

    def confidence_interval(self, X: Any) -> pd.DataFrame:
        """Return the ``prediction`` at each row of ``X``, and ``lower`` and ``upper`` limits for the true line."""
        return self._interval(X, 0.0, 0.0)

    def prediction_interval(self, X: Any) -> pd.DataFrame:
        """Return the ``prediction`` at each row of ``X``, and ``lower`` and ``upper`` limits for a new response there.

        The noise's share comes from the residuals' quantiles, so it allows for skew and for outliers. It is the same
        at every ``X``.
        """
        (residuals, weights), count = self._noise, self.n_rows
        # A new residual is as likely to fall in each of the count + 1 gaps between the old ones.
        tail = ((1 - self.level) / 2 * (count + 1) - 0.5) / count
        low, high = np.quantile(residuals, np.clip([tail, 1 - tail], 0, 1), method="inverted_cdf", weights=weights)
        if tail < 0.5 / count:  # too few rows to have seen that far into the tails
            low, high = min(low, -self._quantile * self.scale), max(high, self._quantile * self.scale)
        shrinkage = np.sqrt(1 - self._valid_covariance().rank / count)
        return self._interval(X, low / shrinkage, high / shrinkage)

    def __repr__(self) -> str:
        return as_text(self._model.title, self)

    def _repr_html_(self) -> str:
        return as_html(self._model.title, self)

    @cached_property
    def _sign_tests(self) -> dict[int, tuple[float, float, float]]:
        return {} if self._covariance.signs is None else self._covariance.signs.results(self._x, self.level)

    @property
    def _names(self) -> list[str]:
        names = self._model.all_names
        return [names[j] for j in self._model.order]

    @property
    def _quantile(self) -> float:
        return float(special.stdtrit(self._covariance.df.mean(), (1 + self.level) / 2))

    def _beyond(self, column: str, cutoff: float) -> list[Any] | None:
        if self.diagnostics is None:
            return None
        sizes = np.abs(self.diagnostics[column].to_numpy())
        found = np.flatnonzero(sizes > cutoff)
        return self.diagnostics.index[found[np.argsort(-sizes[found], kind="stable")]].tolist()

    def _valid_covariance(self) -> Covariance:
        if self._covariance.objection:
            raise Unavailable(f"There are no tests or intervals for this fit: {self._covariance.objection}")
        return self._covariance

    def _interval(self, X: Any, low: float, high: float) -> pd.DataFrame:
        covariance, rows = self._valid_covariance(), self._model.design(X)
        if not rows.is_local:
            raise ValueError("Intervals need X in memory. Compute the rows that you want them for.")
        unknown = np.flatnonzero(covariance.unknown & ~self._model.aliased)
        fitted, errors = np.hstack(rows.reduce(partial(_predictions, self._x, covariance.root, unknown)))
        middle, reach = fitted + (low + high) / 2, np.hypot((high - low) / 2, self._quantile * errors)
        limits = {"prediction": fitted, "lower": middle - reach, "upper": middle + reach}
        return pd.DataFrame(limits, X.index if isinstance(X, pd.DataFrame) else None)


def _predictions(x: Array, root: Array, unknown: Array, block: Rows) -> list[Array]:
    errors = np.sqrt(squared_norms(block.fitted(root), 1))
    if len(unknown):
        errors[squared_norms(block.columns(unknown).matrix(), 1) > 0] = np.nan
    return [np.stack([block.fitted(x), errors])]
