"""Choosing a penalty's strength by cross-validation."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any, Self

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.model_selection import GroupKFold, PredefinedSplit, check_cv
from sklearn.utils.parallel import Parallel, delayed
from tqdm import tqdm

from cvxrobust.estimators.base import Fit
from cvxrobust.estimators.coefficients import Coefficients, side_conditions
from cvxrobust.estimators.convex import DEFAULT_LOSS, ConvexRegressor, check_count
from cvxrobust.estimators.data import Data
from cvxrobust.estimators.groups import group_numbers
from cvxrobust.estimators.path import Path, held_out_losses
from cvxrobust.estimators.penalties import Lasso, Penalty
from cvxrobust.estimators.scale import LossFit
from cvxrobust.losses import Array, Loss
from cvxrobust.solvers.rest import Rest
from cvxrobust.solvers.rows import Rows, RowSource
from cvxrobust.solvers.threads import single_threaded_blas

DEFAULT_PENALTY = Lasso()
Split = tuple[Array, Array]


@dataclass(frozen=True)
class Scaled:
    """A multiple of a function or a list of penalties."""

    strength: float
    penalty: Any

    def __call__(self, b: Coefficients) -> list[Any]:
        expression, constraints = side_conditions(b, self.penalty, None)
        return [self.strength * (cp.Constant(0.0) if expression is None else expression), *constraints]


class MRegressorCV(ConvexRegressor):
    """`MRegressor` with the penalty's strength chosen by cross-validation along a warm-started path.

    Held-out rows are scored by the estimator's own loss, with one delta for all strengths.

    Parameters
    ----------
    loss, constraints, fit_intercept, formula, scale, max_iter
        As in `MRegressor`.
    penalty : penalty, function, or list of these, default Lasso()
        The path replaces a ready-made penalty's strength, and multiplies a function or a list.
    strengths : int or array-like, default 50
        The strengths, or their number. They then fall from the least that zeroes everything.
    cv : int, splitter or iterable of splits, default 5
        A number of folds deals out the rows at random, alike in any order, or keeps ``groups`` together if given.
    rule : {"1se", "min"}, default "1se"
        The greatest strength whose loss is within one standard error of the least, or the one with the least.
    n_jobs : int, optional
        The number of folds to fit at once.
    progress : bool, default False
        Whether to show a progress bar.

    Attributes
    ----------
    strength_ : float
        The chosen strength. The attributes of `MRegressor` belong to its fit to all rows.
    strength_min_, strength_1se_ : float
        The choices of the two rules.
    strengths_ : ndarray of shape (n_strengths,)
        In falling order.
    coef_path_ : ndarray of shape (n_strengths, n_coefficients)
    intercept_path_ : ndarray of shape (n_strengths,)
    cv_losses_ : ndarray of shape (n_strengths, n_splits)
        The mean held-out loss in each split.
    cv_mean_, cv_se_ : ndarray of shape (n_strengths,)
        Its mean over the splits, and that mean's standard error.
    """

    def __init__(
        self,
        loss: Loss = DEFAULT_LOSS,
        *,
        penalty: Any = DEFAULT_PENALTY,
        constraints: Any = None,
        fit_intercept: bool = True,
        formula: str | None = None,
        strengths: Any = 50,
        cv: Any = 5,
        rule: str = "1se",
        scale: str = "mad",
        max_iter: int = 500,
        n_jobs: int | None = None,
        progress: bool = False,
    ):
        self.loss = loss
        self.penalty = penalty
        self.constraints = constraints
        self.fit_intercept = fit_intercept
        self.formula = formula
        self.strengths = strengths
        self.cv = cv
        self.rule = rule
        self.scale = scale
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.progress = progress

    def fit(
        self, X: Any, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None, groups: Any = None
    ) -> Self:
        """Choose the strength and fit the model.

        Parameters
        ----------
        X, y, sample_weight
            As in `MRegressor.fit`.
        groups : array-like of shape (n_samples,) or str, optional
            Each row's group, for the splitter, or the column of ``X`` that holds it.

        Returns
        -------
        self
        """
        if self.rule not in ("1se", "min"):
            raise ValueError(f"rule must be '1se' or 'min'; got {self.rule!r}.")
        with self._all_or_nothing(), single_threaded_blas():
            data = self._learn_design(X, y, sample_weight)
            if not data.rows.is_local:
                raise ValueError("MRegressorCV needs the rows in memory. For distributed data use MRegressor.")
            self.strength_ = 1.0  # the path multiplies the rest at this strength
            splits = self._splits(data, None if groups is None else group_numbers(groups, X, data))
            self._estimate(data, partial(self._search, splits))
        return self

    def _penalty(self) -> Any:
        if isinstance(self.penalty, Penalty):
            return replace(self.penalty, strength=self.strength_)
        return Scaled(self.strength_, self.penalty)

    def _is_free(self, rest: Rest) -> bool:
        if self.penalty is None or rest.is_empty:
            raise ValueError(f"MRegressorCV needs a penalty whose strength it can choose; got {self.penalty!r}.")
        return False

    def _splits(self, data: Data, groups: Array | None) -> list[Split]:
        rows, kept = data.rows, data.kept
        parts = rows.reduce(lambda block: [(block.y, block.weigh(np.ones(block.count)))])
        y, weights = map(np.concatenate, zip(*parts, strict=True))
        if isinstance(self.cv, Integral) and groups is None:
            splits = _dealt(rows, y, weights, int(self.cv))
        else:
            splitter = GroupKFold(self.cv) if isinstance(self.cv, Integral) else check_cv(self.cv)
            is_given = isinstance(self.cv, Iterable | PredefinedSplit)
            if kept is None or not is_given:
                splits = list(splitter.split(np.empty((rows.count, 1)), y, groups))
            else:  # given splits number the rows of the input
                places = np.cumsum(kept) - 1
                splits = [(places[a][kept[a]], places[b][kept[b]]) for a, b in splitter.split()]
        numbers = np.arange(rows.count)
        splits = [(np.sort(numbers[a][weights[a] > 0]), np.sort(numbers[b][weights[b] > 0])) for a, b in splits]
        if not (splits := [(train, test) for train, test in splits if len(train) and len(test)]):
            raise ValueError("cv gives no split with rows of positive weight on both sides.")
        return splits

    def _grid(self, path: Path) -> tuple[Array, LossFit | None]:
        if isinstance(self.strengths, Integral):
            check_count("strengths", self.strengths, 2)
            null = path.null_fit()
            return path.default_strengths(int(self.strengths), null), null
        strengths = np.asarray(self.strengths, dtype=float)
        if strengths.ndim != 1 or not (len(strengths) and np.all((strengths > 0) & np.isfinite(strengths))):
            raise ValueError(f"strengths must be a count, or positive, finite numbers; got {self.strengths!r}.")
        return np.unique(strengths)[::-1], None

    def _search(self, splits: list[Split], rows: RowSource, rest: Rest) -> Fit:
        path = Path(self._solver(), rows, rest)
        self.strengths_, null = self._grid(path)
        first = path.at(self.strengths_[0], null)
        if first.solution.status in ("infeasible", "unbounded"):
            return self._accept(first)
        fits = path.along(self.strengths_, first)
        # A scale that is held along the path is held in the folds too, or a strength would mean something else there.
        start = first if first.scale == fits[-1].scale else None
        jobs = [delayed(_validate)(path, self.strengths_, start, split) for split in splits]
        results = Parallel(self.n_jobs, return_as="generator")(jobs)
        folds = list(tqdm(results, "Folds", len(jobs)) if self.progress else results)
        x = np.array([fit.solution.x[: rows.width] for fit in fits])
        self.coef_path_ = x[:, : len(self.coef_names_)]
        self.intercept_path_ = x[:, -1] if self._layout.intercept else np.zeros(len(x))
        chosen = fits[self._choose(folds)]
        fit = self._accept(
            chosen._replace(scale=path.at(self.strength_, chosen).scale) if np.isnan(chosen.scale) else chosen
        )
        statuses = {fit.solution.status for fit in fits}.union(*(fold.statuses for fold in folds))
        if "user_limit" in statuses or "unbounded" in statuses:  # the choice rests on every fit
            return fit._replace(status="unbounded" if "unbounded" in statuses else "user_limit")
        return fit

    def _choose(self, folds: list["_Fold"]) -> int:
        y, weights = np.concatenate([fold.y for fold in folds]), np.concatenate([fold.weights for fold in folds])
        predictions = np.hstack([fold.predictions for fold in folds])
        losses = held_out_losses(copy.copy(self.loss), y, predictions, weights)
        starts = np.cumsum([0] + [len(fold.y) for fold in folds[:-1]])
        totals = np.add.reduceat(weights, starts)
        self.cv_losses_ = np.add.reduceat(losses * weights, starts, axis=1) / totals
        self.cv_mean_ = np.average(self.cv_losses_, 1, totals)
        # A single split has no spread of its own, so that of its rows is used.
        units, shares = (self.cv_losses_, totals) if len(folds) > 1 else (losses, weights)
        self.cv_se_ = np.sqrt(np.average((units - self.cv_mean_[:, None]) ** 2, 1, shares) / max(len(shares) - 1, 1))
        best = int(np.argmin(self.cv_mean_))
        simplest = int(np.argmax(self.cv_mean_ <= self.cv_mean_[best] + self.cv_se_[best]))
        self.strength_min_, self.strength_1se_ = float(self.strengths_[best]), float(self.strengths_[simplest])
        chosen = best if self.rule == "min" else simplest
        self.strength_ = float(self.strengths_[chosen])
        return chosen


@dataclass(frozen=True)
class _Fold:
    y: Array
    weights: Array
    predictions: Array
    statuses: set[str]


def _validate(path: Path, strengths: Array, start: LossFit | None, split: Split) -> _Fold:
    fits, test = replace(path, rows=path.rows.take(split[0])).along(strengths, start), path.rows.take(split[1])
    predictions = np.array([test.fitted(fit.solution.x[: test.width]) for fit in fits])
    return _Fold(test.y, test.weigh(np.ones(test.count)), predictions, {fit.solution.status for fit in fits})


def _dealt(rows: RowSource, y: Array, weights: Array, count: int) -> list[Split]:
    """Sort the rows, then deal them out at random, so that the order in which they came cannot matter."""
    check_count("cv", count, 2)
    if rows.weighted_count < count:
        raise ValueError(f"cv={count} needs as many rows of positive weight; got n_samples={rows.weighted_count}.")

    def keys(block: Rows) -> list[Array]:  # a sparse product rounds each row alike, wherever it stands
        return [sparse.csr_array(block.X) @ np.sin(np.arange(1.0, block.X.shape[1] + 1))]

    table = np.stack([np.concatenate(rows.reduce(keys)), y])
    order = np.lexsort([weights, *table])
    order = order[weights[order] > 0]
    # Copies of a row stay together, as one weighted row would, unless the data are so discrete that most are copies.
    units = np.cumsum(np.append(False, np.diff(table[:, order]).any(axis=0)))
    if units[-1] + 1 < max(len(order) / 4, 4 * count):
        units = np.arange(len(order))
    folds = np.random.default_rng(0).permutation(units[-1] + 1)[units] % count
    return [(order[folds != fold], order[folds == fold]) for fold in range(count)]
