"""From what a user passes to checked rows. A float64 matrix and a memory map are never copied."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import check_array, column_or_1d

from cvxrobust.estimators.formula import Encoding, as_frame, is_numeric
from cvxrobust.losses import Array
from cvxrobust.solvers.algebra import Matrix, dense
from cvxrobust.solvers.mapped_rows import MappedRows
from cvxrobust.solvers.rows import Rows, RowSource


@dataclass(frozen=True)
class Design:
    """How input becomes columns. The first three fields are asked for, and `read_data` learns the others.

    Attributes
    ----------
    owner : str
        The estimator's name, for messages.
    formula : str, optional
    intercept : bool
    input_width : int, optional
    input_names : tuple of str, optional
        A frame's column names, if all are text.
    input_labels : tuple of str
        A frame's column labels of any type, as text.
    names : tuple of str
        Of the coefficients, without the intercept.
    terms : mapping
        From each term of a formula, or column of a frame with factors, to the positions of its coefficients.
    encoding : Encoding, optional
    """

    owner: str
    formula: str | None
    intercept: bool
    input_width: int | None = None
    input_names: tuple[str, ...] | None = None
    input_labels: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    terms: Mapping[str, list[int]] = field(default_factory=dict)
    encoding: Encoding | None = None


class Data(NamedTuple):
    """Checked input.

    Attributes
    ----------
    rows : RowSource
        With the intercept last. They are `Rows`, unless they must be converted as they are read.
    labels : sequence
        For each of the rows, its label in a pandas frame, or else its position in the input.
    kept : ndarray of bool, optional
        For each row of the input, whether a formula kept it. None if all were kept.
    design : Design
    """

    rows: RowSource
    labels: Sequence[Any]
    kept: Array | None
    design: Design


def is_dask(values: Any) -> bool:
    """Whether ``values`` is a Dask collection, which is told without importing Dask or building a graph."""
    return type(values).__module__.partition(".")[0] == "dask"


def read_data(X: Any, y: Any, sample_weight: Any, design: Design) -> Data:
    """Check the input of a fit, and learn the design from it unless that is done."""
    matrix, response, kept, design = _columns(X, design, with_response=True)
    count = matrix.shape[0] if kept is None else len(kept)
    if y is not None:
        given = _vector("y", y, count, kept)
        if response is not None and not np.allclose(given, response, rtol=1e-6, atol=0):
            raise ValueError("y differs from the response that the formula names. Leave out one of them.")
        response = given if response is None else response
    if response is None:
        raise ValueError(
            f"{design.owner} requires y to be passed, but the target y is None, and no formula names a column of X as "
            "the response."
        )
    rows = _rows(matrix, response, _weights(sample_weight, count, kept), design, kept)
    labels = X.index if isinstance(X, pd.DataFrame) else range(count)
    return Data(rows, labels if kept is None else pd.Index(labels)[kept], kept, design)


def read_design(X: Any, design: Design) -> RowSource:
    """Check the input of a prediction, and return its rows with zeros for the response."""
    matrix, _, _, design = _columns(X, design, with_response=False)
    return _rows(matrix, np.broadcast_to(0.0, matrix.shape[:1]), None, design, None)


def learn_design(X: Any, design: Design) -> Design:
    """Return the design, learnt from the columns of ``X`` or checked against them."""
    return _columns(X, design, with_response=False)[-1]


def read_block(X: Any, y: Any, sample_weight: Any, design: Design, first: int) -> Rows:
    """Return a part of the input that begins at row ``first``, with its values unchecked."""
    matrix = _columns(X, design, with_response=False)[0]
    y = np.zeros(matrix.shape[0]) if y is None else as_vector("y", y)
    weights = None if sample_weight is None else as_vector("sample_weight", sample_weight)
    return Rows(matrix.astype(float, copy=False), y, weights, design.intercept, first)


def _columns(X: Any, design: Design, *, with_response: bool) -> tuple[Matrix, Array | None, Array | None, Design]:
    """Return the design's columns, a formula's response, the rows that it kept, and the design once learnt."""
    frame = as_frame(X)
    if frame is None and (design.formula is not None or design.encoding is not None):
        raise ValueError(f"With a formula or factors, X must be a pandas or Polars data frame; got {type(X).__name__}.")
    if frame is not None and len(frame) == 0:
        raise ValueError("X has no rows (0 samples).")
    if design.input_width is None and frame is not None:
        labels, named = tuple(frame.columns), all(isinstance(name, str) for name in X.columns)
        design = replace(design, input_width=len(labels), input_labels=labels, input_names=labels if named else None)
        if design.formula is not None or not is_numeric(frame):
            encoding, encoded = Encoding.learn(frame, design.formula, design.intercept)
            design = replace(design, names=encoding.names, terms=encoding.terms, intercept=encoding.intercept)
            return *encoded, replace(design, encoding=encoding)
    if design.encoding is not None:
        return *design.encoding.apply(frame, with_response=with_response), design
    matrix = _matrix(X if frame is None else _by_name(frame, design))
    if not design.names:
        names = design.input_names or tuple([f"x{j}" for j in range(matrix.shape[1])])
        design = replace(design, input_width=matrix.shape[1], names=names)
    if matrix.shape[1] != design.input_width:
        raise ValueError(
            f"X has {matrix.shape[1]} features, but {design.owner} is expecting {design.input_width} features as input."
        )
    if frame is None and design.input_names is not None:
        message = f"X does not have valid feature names, but {design.owner} was fitted with feature names."
        warnings.warn(f"{message} Its columns are taken in order.", stacklevel=5)
    return matrix, None, None, design


def _by_name(frame: pd.DataFrame, design: Design) -> Array:
    if design.input_labels and tuple(frame.columns) != design.input_labels:
        if missing := [name for name in design.input_labels if name not in frame.columns]:
            raise ValueError(f"X lacks columns that the model was fitted with: {missing}.")
        frame = frame[list(design.input_labels)]
    if not is_numeric(frame):
        frame = frame.apply(_numbers)
    return frame.to_numpy(dtype=float, na_value=np.nan)


def _numbers(column: pd.Series) -> pd.Series:
    if not is_numeric(column.to_frame()) and column.notna().any():
        raise ValueError(f"Column {column.name!r} of X has type {column.dtype}, but held numbers in the fit.")
    return column


def _matrix(X: Any) -> Matrix:
    if isinstance(X, np.ndarray) and X.ndim == 2 and X.size > 0:
        if type(X) is np.ndarray and X.dtype == np.float64:
            return X  # check_array would take a tenth of a small fit's time to say the same
        if isinstance(X, np.memmap) and X.dtype.kind in "biuf":
            return np.asarray(X)
    if np.ma.isMaskedArray(X):
        X = np.ma.filled(X.astype(float), np.nan)
    if getattr(X, "shape", (1,))[:1] == (0,):
        raise ValueError("X has no rows (0 samples).")
    X = check_array(X, accept_sparse="csr", dtype=np.float64, ensure_all_finite=False, input_name="X")
    if sparse.issparse(X):
        return sparse.csr_array(X, copy=not X.has_canonical_format)  # SciPy would sort the user's indices in place
    return X


def as_vector(name: str, values: Any) -> Array:
    """Return the input called ``name`` as a vector of float64."""
    if np.ma.isMaskedArray(values):
        values = np.ma.filled(values.astype(float), np.nan)
    if not (type(values) is np.ndarray and values.ndim == 1 and values.dtype == np.float64):
        try:
            options = {"ensure_2d": False, "ensure_all_finite": False, "ensure_min_samples": 0}
            values = column_or_1d(check_array(values, dtype=np.float64, **options), warn=name == "y")
        except ValueError as error:
            raise ValueError(f"{name} must hold one number for each row: {error}") from error
    return values


def check_lengths(name: str, length: int, count: int) -> None:
    """Raise unless the input called ``name`` is as long as ``X``, which has ``count`` rows."""
    if length != count:
        first = min(count, length)
        raise ValueError(f"X has {count} rows but {name} has {length}: the lengths differ from row {first} on.")


def _vector(name: str, values: Any, count: int, kept: Array | None) -> Array:
    values = as_vector(name, values)
    check_lengths(name, len(values), count)
    return values if kept is None else values[kept]


def _weights(sample_weight: Any, count: int, kept: Array | None) -> Array | None:
    if sample_weight is None:
        return None
    given = np.full(count, sample_weight) if np.isscalar(sample_weight) else sample_weight
    return _vector("sample_weight", given, count, kept)


def _rows(X: Matrix, y: Array, weights: Array | None, design: Design, kept: Array | None) -> RowSource:
    rows = Rows(X, y, weights, design.intercept)
    check_rows(rows, design, kept)
    check_some_weight(weights is None or weights.any())
    return rows if X.dtype == np.float64 else MappedRows(rows, _in_double)


def _in_double(block: Rows) -> Rows:
    return replace(block, X=block.X.astype(float))


def check_some_weight(weight: Any) -> None:
    """Raise if the rows have no weight at all."""
    if not weight:
        raise ValueError("sample_weight is zero in every row; at least one weight must be positive.")


def check_rows(rows: Rows, design: Design, kept: Array | None = None) -> None:
    """Raise, naming the row, at a value that is not finite or a weight that is negative."""
    if rows.weights is not None:
        _check_finite("sample_weight", rows.weights, rows.first, kept)
        if rows.weights.min() < 0:
            row = _input_row(rows.first + np.argmax(rows.weights < 0), kept)
            raise ValueError(f"sample_weight is negative, first in row {row}.")
    with np.errstate(all="ignore"):
        rows.reduce(partial(_check_block, design, kept))
    _check_finite("y", rows.y, rows.first, kept)


def _check_block(design: Design, kept: Array | None, block: Rows) -> None:
    # A product reads X faster than isfinite does, and is finite only if X is.
    for row in np.flatnonzero(~np.isfinite(block.X @ np.ones(block.X.shape[1]))):
        values = dense(block.X[[row]])[0]
        if not np.isfinite(values).all():
            column = np.argmin(np.isfinite(values))
            where = f"row {_input_row(block.first + row, kept)} (column {design.names[column]!r})"
            raise ValueError(f"X contains {_fault(values[column])}, first in {where}.")


def _check_finite(name: str, values: Array, first: int, kept: Array | None) -> None:
    if not (finite := np.isfinite(values)).all():
        row = np.argmin(finite)
        raise ValueError(f"{name} contains {_fault(values[row])}, first in row {_input_row(first + row, kept)}.")


def _fault(value: float) -> str:
    return "NaN" if np.isnan(value) else "infinity"


def _input_row(row: Any, kept: Array | None) -> int:
    return int(row if kept is None else np.flatnonzero(kept)[row])
