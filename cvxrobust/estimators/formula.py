"""Data frames, and the columns that formulaic makes of them: a formula's, or the dummies of their factors."""

import ast
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic import Formula, ModelSpec, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor, Term
from formulaic.transforms import C

from cvxrobust.losses import Array

_NUMBERS = ("boolean", "decimal", "floating", "integer", "mixed-integer-float")
_ONE = Term([Factor("1", eval_method="literal")])


def as_frame(X: Any) -> pd.DataFrame | None:
    """Return a data frame as pandas', with text for names and positions for labels, and None for anything else."""
    if not hasattr(X, "columns"):
        return None
    if not isinstance(X, pd.DataFrame):
        X = pd.DataFrame({name: _polars_column(X[name]) for name in X.columns}, copy=False)
    frame = X.copy(deep=False)
    frame.index, frame.columns = pd.RangeIndex(len(X)), pd.Index([str(name) for name in X.columns])
    if frame.columns.has_duplicates:
        raise ValueError(f"X has several columns named {frame.columns[frame.columns.duplicated()][0]!r}.")
    for name in frame.columns[frame.dtypes == np.dtype(object)]:
        if pd.api.types.infer_dtype(frame[name]) in _NUMBERS:
            frame[name] = frame[name].to_numpy(dtype=float, na_value=np.nan)
    return frame


def _polars_column(column: Any) -> Any:
    # Polars' own to_pandas needs PyArrow, and orders a factor's levels by the rows in which they first appear.
    if type(column.dtype).__name__ == "Enum":
        return pd.Categorical(column.to_numpy(), categories=list(column.dtype.categories))
    return column.to_numpy()


def is_numeric(frame: pd.DataFrame) -> bool:
    """Whether every column holds real numbers or booleans."""
    return all(dtype.kind in "biuf" for dtype in frame.dtypes)


class Encoded(NamedTuple):
    """The columns without the intercept, the response if there is one, and the rows kept if any were dropped."""

    X: Array
    y: Array | None
    kept: Array | None


@dataclass(frozen=True)
class Encoding:
    """The learnt form of a formula's two sides: levels, contrasts, knots and so on."""

    predictors: ModelSpec
    response: ModelSpec | None
    drops_rows: bool
    inputs: frozenset[str]  # the columns that the predictors read

    @classmethod
    def learn(cls, frame: pd.DataFrame, formula: str | None, intercept: bool) -> tuple["Encoding", Encoded]:
        """Learn a formula from a frame and apply it. Without a formula, every column is a term."""
        with _explained():
            left, right = _sides(frame, formula)
            right = SimpleFormula([term for term in right if intercept or term != _ONE], _ordering="none")
            if not len(right):
                raise ValueError(f"There is nothing to fit: the formula {formula!r} has no terms.")
            if left is not None and not _variables(left, frame):
                left = None  # as in a pipeline, which passes y apart
            specs = [None if side is None else ModelSpec(formula=side) for side in (right, left)]
            encoded, specs = _evaluate(frame, *specs, drop=formula is not None)
        return cls(specs[0], specs[1], formula is not None, _variables(right, frame)), encoded

    def apply(self, frame: pd.DataFrame, *, with_response: bool) -> Encoded:
        """Apply what was learnt to another frame. Incomplete rows are dropped only where the response is wanted."""
        if missing := sorted(self.inputs - set(frame.columns)):
            raise ValueError(f"X lacks columns that the model was fitted with: {missing}.")
        found = with_response and self.response is not None and _variables(self.response.formula, frame)
        with _explained():
            response = self.response if found else None
            return _evaluate(frame, self.predictors, response, drop=self.drops_rows and with_response)[0]

    def measurements(self, frame: pd.DataFrame, X: Array) -> Array:
        """Return a column for each numeric variable, given the kept rows of the ``frame`` and their columns ``X``.

        A variable that makes one column, as in ``np.log(x)``, is taken in that form. Any other is taken as it came:
        its splines, powers and products lie on a curve, off which ordinary rows would seem far out.
        """
        found: dict[str, list[int | None]] = {}
        for term, columns in self.predictors.term_indices.items():
            numeric = [Term([factor]) for factor in term.factors if factor not in self.predictors.factor_contrasts]
            variables = _variables(numeric, frame)
            alone = len(columns) == len(term.factors) == len(variables) == 1
            for name in sorted(variables):
                found.setdefault(name, []).append(columns[0] - self.intercept if alone else None)
        chosen = []
        for name, places in found.items():
            raw = (
                frame[name].to_numpy(dtype=float, na_value=np.nan) if is_numeric(frame[[name]]) else np.array([np.nan])
            )
            if (len(places) > 1 or places[0] is None) and np.isfinite(raw).all():
                chosen.append(raw)
            else:
                chosen += [X[:, place] for place in places if place is not None]
        return np.column_stack(chosen) if chosen else np.zeros((len(X), 1))

    @property
    def intercept(self) -> bool:
        """Whether the formula has an intercept, which is then formulaic's first column."""
        return _has_intercept(self.predictors)

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the columns, without the intercept."""
        return tuple(self.predictors.column_names[self.intercept :])

    @property
    def terms(self) -> dict[str, list[int]]:
        """The positions of each term's columns."""
        places = self.predictors.term_indices.items()
        return {
            ":".join(factor.expr for factor in term.factors): [j - self.intercept for j in columns]
            for term, columns in places
            if term != _ONE and columns
        }


def _has_intercept(spec: ModelSpec) -> bool:
    return spec.formula[0] == _ONE


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(f"The formula cannot be applied to X: {error}") from error


def _sides(frame: pd.DataFrame, formula: str | None) -> tuple[Any, Any]:
    if formula is None:
        return None, [_ONE, *(Term([Factor(name, eval_method="lookup")]) for name in frame.columns)]
    if not isinstance(formula, str):
        raise ValueError(f"formula must be a string such as 'y ~ x + C(group)'; got {formula!r}.")
    parsed = Formula(formula, _context={"__formulaic_variables_available__": list(frame.columns)})
    left, right = getattr(parsed, "lhs", None), getattr(parsed, "rhs", parsed)
    if not (isinstance(right, SimpleFormula) and isinstance(left, SimpleFormula | None)):
        raise ValueError(f"The formula must have one part on each side of '~'; got {formula!r}.")
    return left, right


def _variables(terms: Any, frame: pd.DataFrame) -> frozenset[str]:
    """Return the columns that terms read. Formulaic's list splits names at dots, and misses those inside a spline."""
    names: set[Any] = set()
    for factor in (factor for term in terms for factor in term.factors):
        if factor.eval_method.value == "lookup":
            names.add(factor.expr)
        elif factor.eval_method.value == "python":
            code = re.sub("`([^`]*)`", lambda quoted: f"Q({quoted[1]!r})", factor.expr)
            nodes = list(ast.walk(ast.parse(code.strip(), mode="eval")))
            calls = {node.func: node.args for node in nodes if isinstance(node, ast.Call)}
            names.update(node.id for node in nodes if isinstance(node, ast.Name) and node not in calls)
            names.update(getattr(args[0], "value", None) for f, args in calls.items() if getattr(f, "id", "") == "Q")
    return frozenset(names.intersection(frame.columns))


def _evaluate(frame: pd.DataFrame, right: Any, left: Any, *, drop: bool) -> tuple[Encoded, list[Any]]:
    """Return the columns of both sides, and the two specifications once learnt."""
    used = _plain(frame, [spec for spec in (right, left) if spec is not None], drop=drop)
    if right.structure is not None:
        _check_levels(used, right)
    X = right.get_model_matrix(used, context={})
    y = None if left is None else left.get_model_matrix(used, context={})
    if y is not None and (y.shape[1] != 1 or y.model_spec.factor_contrasts):
        raise ValueError(f"The formula's response must be one numeric column; got {list(y.columns)}.")
    specs = [X.model_spec, None if y is None else y.model_spec]
    # Formulaic drops the rows in which a transformation, such as a lag, gives a missing value.
    kept = frame.index.isin(X.index) & (y is None or frame.index.isin(y.index))
    if not drop and not kept.all():
        raise ValueError(f"The formula gives NaN for X, first in row {np.argmin(kept)}.")
    if not kept.any():
        raise ValueError("X has no rows without missing values.")
    rows = np.flatnonzero(kept)
    matrix = (X if len(X) == len(rows) else X.loc[rows]).to_numpy(dtype=float)[:, _has_intercept(right) :]
    response = None if y is None else y.loc[rows].to_numpy(dtype=float)[:, 0]
    return Encoded(np.ascontiguousarray(matrix), response, None if kept.all() else kept), specs


def _plain(frame: pd.DataFrame, specs: list[ModelSpec], *, drop: bool) -> pd.DataFrame:
    """Return the complete rows of the columns in use, in types on which a formula's arithmetic is that of float64."""
    factors = [factor for spec in specs for term in spec.formula for factor in term.factors]
    bare = {factor.expr for factor in factors if factor.eval_method.value == "lookup"}
    variables = _variables([Term([factor]) for factor in factors], frame)
    frame = frame.copy(deep=False)
    gaps = frame[[name for name in frame.columns if name in variables]].isna()
    incomplete = gaps.to_numpy().any(axis=1)
    if incomplete.any() and not drop:
        row = np.argmax(incomplete)
        raise ValueError(f"X contains NaN, first in row {row} (column {gaps.iloc[row].idxmax()!r}).")
    if incomplete.all():
        raise ValueError("X has no rows without missing values.")
    # A missing value would spoil center(x) in every row, so such rows go first, unless a lag needs them in place.
    if incomplete.any() and not any("lag(" in factor.expr for factor in factors):
        frame = frame[~incomplete].copy()
    for name in gaps.columns:
        coded = any(factor.expr.startswith((f"C({name})", f"C({name},")) for factor in factors)
        frame[name] = _plain_column(frame[name], bare=name in bare, coded=coded)
    return frame


def _plain_column(column: pd.Series, *, bare: bool, coded: bool) -> Any:
    kind = column.dtype.kind
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.remove_unused_categories()
    if kind in "biuf":
        numbers = column.to_numpy(dtype=float, na_value=np.nan)
        # Powers of integers overflow, so only a factor's levels stay whole; booleans keep their logic.
        if kind == "b" and not column.hasnans:
            return numbers.astype(bool)
        return column.to_numpy(dtype=np.int64) if coded and bool(np.all(numbers % 1 == 0)) and not bare else numbers
    if bare and kind in "cmM":
        raise ValueError(
            f"Column {column.name!r} of X has type {column.dtype}. Convert it to real numbers or a factor."
        )
    return column if kind in "cmM" else column.astype(object)


def _check_levels(frame: pd.DataFrame, spec: ModelSpec) -> None:
    """Refuse a level that the fit did not see, which formulaic would treat as the baseline."""
    for factor, state in spec.factor_contrasts.items():
        alone = ModelSpec(formula=[Term([factor])], transform_state=dict(spec.transform_state), output="sparse")
        found = alone.get_model_matrix(frame, context={"C": lambda values, *_, **__: C(values)}).model_spec
        if factor not in found.factor_contrasts:
            raise ValueError(f"Column {factor.expr!r} of X holds numbers, but was a factor in the fit.")
        known = set(state.levels)
        if unseen := [level for level in found.factor_contrasts[factor].levels if level not in known]:
            raise ValueError(f"Column {factor.expr!r} of X has levels that the fit did not see: {unseen[:10]}.")
