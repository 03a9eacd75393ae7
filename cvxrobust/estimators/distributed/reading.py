"""What an estimator does with Dask collections in place of arrays."""

from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd

from cvxrobust.estimators import data
from cvxrobust.estimators.data import Data, Design
from cvxrobust.estimators.distributed.chunks import Chunked
from cvxrobust.estimators.distributed.rows import DaskRows
from cvxrobust.losses import Array
from cvxrobust.solvers.rows import Rows, RowSource


def read_data(X: Any, y: Any, sample_weight: Any, design: Design) -> Data:
    """Do as `data.read_data` does, without computing anything."""
    if design.formula is not None or design.encoding is not None:
        raise ValueError(
            "A formula learns its levels and knots from all the rows, so it and factors need them in memory. With "
            "Dask, make the columns first, as with dask.dataframe.get_dummies, and pass X and y."
        )
    design = _learnt(X, design)
    if y is None:
        raise ValueError(f"{design.owner} requires y to be passed, but the target y is None.")
    inputs, weight = {"X": Chunked.of(X), "y": _vector("y", y)}, None
    if np.isscalar(sample_weight):
        weight = float(data.as_vector("sample_weight", [sample_weight])[0])
    elif sample_weight is not None:
        inputs["sample_weight"] = _vector("sample_weight", sample_weight)
    return Data(DaskRows(inputs, _for_chunks(X, design), weight), (), None, design)


def read_design(X: Any, design: Design) -> RowSource:
    """Do as `data.read_design` does, without computing anything."""
    return DaskRows({"X": Chunked.of(X)}, _for_chunks(X, _learnt(X, design)))


def predict(X: Any, design: Design, x: Array) -> Any:
    """Return a Dask array of the fitted values, with the chunks of ``X``'s rows."""
    fitted, meta = partial(_fitted, _for_chunks(X, _learnt(X, design)), x.copy()), np.zeros(0)
    if not isinstance(X, da.Array):
        return X.map_partitions(fitted, meta=meta, enforce_metadata=False)
    return X.rechunk({1: -1}).map_blocks(fitted, drop_axis=1, meta=meta)


def _fitted(design: Design, x: Array, chunk: Any) -> Array:
    if chunk.shape[0] == 0:
        return np.zeros(0)
    try:
        return np.concatenate(data.read_design(chunk, design).reduce(lambda block: [block.fitted(x)]))
    except ValueError as error:
        raise ValueError(f"{error} Rows are numbered within their chunk.") from None


def r_squared(rows: RowSource, x: Array) -> float:
    """Return the ordinary R² from sums over the rows, with scikit-learn's values for a constant response."""
    if rows.count < 2:
        return np.nan
    centre = float(np.median(rows.probe.y))  # sums of squares about it lose no digits to an offset
    error, total, squares = rows.reduce(partial(_square_sums, x, centre))
    spread = squares - total**2 / rows.total_weight
    return float(1 - error / spread if spread > 0 else error == 0)


def _square_sums(x: Array, centre: float, block: Rows) -> Array:
    r, y = block.residuals(x), block.y - centre
    return np.array([block.weigh(r) @ r, block.weigh(y).sum(), block.weigh(y) @ y])


def _learnt(X: Any, design: Design) -> Design:
    """Return the design, learnt from the columns of ``X`` or checked against them."""
    if not isinstance(X, da.Array) and not _is_frame(X):
        raise ValueError(f"X must be a two-dimensional Dask array or a Dask DataFrame; got {type(X).__name__}.")
    if _is_frame(X):
        if design.encoding is not None:
            return design
        for name, dtype in X.dtypes.items():
            if dtype.kind not in "biuf" and str(name) in (design.input_labels or [str(name)]):
                raise ValueError(
                    f"Column {name!r} of X has type {dtype}, but a Dask DataFrame must hold numbers. For a factor, use "
                    "dask.dataframe.get_dummies."
                )
        return data.learn_design(pd.DataFrame(np.zeros((1, len(X.columns))), columns=X.columns), design)
    if X.ndim != 2:
        raise ValueError(f"X must have two dimensions; got shape {X.shape}.")
    if np.isnan(X.shape[1]):
        raise ValueError("The number of columns of X is unknown. Call X.compute_chunk_sizes() first.")
    return data.learn_design(np.zeros((1, X.shape[1]), X.dtype), design)


def _is_frame(values: Any) -> bool:
    return hasattr(type(values), "map_partitions") and getattr(values, "ndim", 0) == 2


def _for_chunks(X: Any, design: Design) -> Design:
    """Return the design for the workers, which does not repeat for each chunk the warning that names are lacking."""
    return design if _is_frame(X) else replace(design, input_names=None)


def _vector(name: str, values: Any) -> Chunked:
    if not data.is_dask(values):
        return Chunked.of(data.as_vector(name, values))
    if not (isinstance(values, da.Array) or hasattr(type(values), "to_dask_array")):
        raise ValueError(f"{name} must be a Dask array or Series, or an array in memory; got {type(values).__name__}.")
    if values.ndim != 1 and values.shape[1:] != (1,):
        raise ValueError(f"{name} must hold one number for each row, in one column.")
    return Chunked.of(values.iloc[:, 0] if _is_frame(values) else values[:, 0] if values.ndim == 2 else values)
