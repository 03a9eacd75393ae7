"""Checks on what a user passes to an atom. They run once, when it is built, and not on CVXPY's copies of it."""

from collections.abc import Iterable
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.sparse import coo_array, issparse

from cvxrobust._cvxpy.extension import unbroadcast_shapes
from cvxrobust.losses.base import check_between


def checked_residual(x: Any) -> cp.Expression:
    """Return ``x`` as an expression, or raise if it is complex, holds NaN or infinity, or was broadcast by mistake."""
    x = x if isinstance(x, cp.Expression) else cp.Constant(x)
    if x.is_complex():
        raise ValueError("x must be real; got a complex expression. Pass cp.abs(x) for a loss of its modulus.")
    _check_broadcast(x)
    check_finite(constant.value for constant in x.constants())
    return x


def checked_delta(delta: Any) -> cp.Expression:
    """Return ``delta`` as a scalar expression, or raise. A Parameter's value is checked whenever it is used."""
    if not isinstance(delta, cp.Expression):
        delta = delta[()] if isinstance(delta, np.ndarray) else delta
        check_between("delta", delta, 0, np.inf)
        return cp.Constant(float(delta))
    if delta.variables() or delta.size != 1 or delta.is_complex():
        raise ValueError(f"delta must be a positive number or a real, scalar Parameter; got {delta!r}.")
    if not delta.parameters():
        return checked_delta(np.asarray(delta.value).item())
    return cp.reshape(delta, (), order="F") if delta.shape else delta


def check_finite(arrays: Iterable[Any]) -> None:
    """Raise, naming the first row at fault, unless the data in a residual are all finite."""
    faults = [fault for array in arrays if (fault := _first_fault(array))]
    if faults:
        index, value, shape = min(faults)
        place = ", ".join(f"{axis} {entry}" for axis, entry in zip(("row", "column"), index, strict=False))
        where = f"{place} (counting from 0) of its data of shape {shape}" if shape else "a number in it"
        raise ValueError(f"x must be finite, but {where} is {'NaN' if np.isnan(value) else 'infinite'}.")


def _first_fault(array: Any) -> tuple[tuple[int, ...], float, tuple[int, ...]] | None:
    entries = np.ravel(array.data if issparse(array) else array, order="K")
    with np.errstate(all="ignore"):
        # One pass and no temporary array. Should it overflow, the search below finds nothing.
        if np.isfinite(entries @ entries):
            return None
    found = coo_array(array if issparse(array) else np.where(np.isfinite(array), 0.0, np.atleast_1d(array)))
    bad = ~np.isfinite(found.data)
    faults = zip(zip(*(axis[bad].tolist() for axis in found.coords), strict=True), found.data[bad], strict=True)
    return min(((index, value, np.shape(array)) for index, value in faults), default=None)


def _check_broadcast(x: cp.Expression) -> None:
    if x.ndim != 2 or (n := x.shape[0]) != x.shape[1] or n == 1:
        return
    if {shape for shape in unbroadcast_shapes(x) if np.prod(shape) > 1} == {(n, 1), (n,)}:
        raise ValueError(
            f"x has shape ({n}, {n}), because a column of shape ({n}, 1) was broadcast against a vector of shape "
            f"({n},), which compares every response with every fitted value. Give both one shape, as with y.ravel(). "
            f"If you do want all pairs, reshape the vector to (1, {n})."
        )
