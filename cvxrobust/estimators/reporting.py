"""What every fitted estimator can say about its own uncertainty."""

import copy
from dataclasses import fields, is_dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cvxrobust.estimators.data import Data
from cvxrobust.estimators.formula import as_frame
from cvxrobust.estimators.groups import group_numbers
from cvxrobust.inference import EstimatingEquation, Summary
from cvxrobust.inference.bootstrap import Resampling
from cvxrobust.inference.errors import Request, checked_method
from cvxrobust.inference.fit import Fitted
from cvxrobust.inference.report import Places, summarize
from cvxrobust.inference.summary import Model
from cvxrobust.losses.base import check_between
from cvxrobust.solvers.rows import Rows
from cvxrobust.solvers.threads import single_threaded_blas


class Reporting:
    """The methods of an estimator that need the data again, since a fitted model keeps no copy of it."""

    @single_threaded_blas()
    def summary(
        self: Any,
        X: Any,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        cov: str = "sandwich",
        groups: ArrayLike | str | None = None,
        level: float = 0.95,
        lags: int | None = None,
        resamples: int = 500,
        random_state: Any = 0,
        progress: bool = False,
    ) -> Summary:
        """Return the coefficients with their standard errors, tests and intervals, and name the unusual rows.

        Parameters
        ----------
        X, y, sample_weight
            As they were passed to ``fit``. Other data is refused.
        cov : {"sandwich", "classical", "cluster", "hac", "bootstrap"}, default "sandwich"
            "sandwich" allows the noise's size to differ between rows, and "classical" does not. "cluster" allows any
            correlation within ``groups``, and "hac" between rows that are near each other in order.
        groups : array-like of shape (n_samples,) or str, optional
            Each row's cluster, or the column of ``X`` that holds it. With it, "sandwich" means "cluster", and
            "bootstrap" resamples whole clusters.
        level : float, default 0.95
            The intervals' coverage.
        lags : int, optional
            For "hac", the longest lag. By default it is ``1.3 * sqrt(n_samples)``.
        resamples : int, default 500
            For "bootstrap", the number of refits.
        random_state : int, Generator or None, default 0
            The bootstrap's seed.
        progress : bool, default False
            Whether the bootstrap shows a progress bar.

        Returns
        -------
        Summary
            Where no valid number exists, as under a penalty, its table holds NaN and its ``notes`` say why.
        """
        method = checked_method(cov, groups is not None, lags, resamples)
        check_between("level", level, 0, 1)
        data = self._data(X, y, sample_weight)
        if not data.rows.is_local and method not in ("sandwich", "classical"):
            raise ValueError(f"cov={method!r} needs the rows in memory. For distributed data use cov='sandwich'.")
        rest = self._rest()
        resampling = Resampling(
            partial(self._refit, rest), int(resamples), np.random.default_rng(random_state), progress
        )
        request = Request(method, None if groups is None else group_numbers(groups, X, data), lags, resampling)
        self._check_fitted_to(data)
        fit = Fitted.of(data.rows, self._x.copy(), self._estimating_equation())
        summary = summarize(fit, rest, self._model(data), _places(X, data), request, float(level))
        if self.n_dropped_:
            summary.notes.append(f"Rows that the formula dropped for their missing values: {self.n_dropped_:,}.")
        if self.status_ != "optimal":
            summary.notes.append(f"The fit did not converge (status {self.status_!r}), so no number here is reliable.")
        return summary

    def _estimating_equation(self: Any) -> EstimatingEquation:
        return EstimatingEquation.of_loss(self.loss_, self.scale_)

    def _model(self: Any, data: Data) -> Model:
        aliased = np.ones(data.rows.width, dtype=bool)
        aliased[self._estimable] = False
        title = type(self).__name__ + (f", {_short(self.loss_)}" if is_dataclass(getattr(self, "loss_", None)) else "")
        title += "" if self.formula is None else f": {self.formula}"
        design = copy.copy(self)._design  # so that a later fit leaves the summary as it is
        return Model(title, data.design.names, data.design.terms, aliased, design)


def _places(X: Any, data: Data) -> Places:
    rows, encoding = data.rows, data.design.encoding
    if encoding is not None and isinstance(rows, Rows) and (frame := as_frame(X)) is not None:
        rows = replace(rows, X=encoding.measurements(frame if data.kept is None else frame[data.kept], rows.X))
    return Places(data.labels, rows)


def _short(loss: Any) -> str:
    constants = {field.name: getattr(loss, field.name) for field in fields(loss)}
    shown = (f"{name}={value:.4g}" for name, value in constants.items() if isinstance(value, Real))
    return f"{type(loss).__name__}({', '.join(shown)})"
