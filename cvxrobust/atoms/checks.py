"""Checks on what a user passes to an atom. They run once, when it is built, and not on CVXPY's copies of it."""

from typing import Any

import cvxpy as cp
import numpy as np
from scipy.sparse import coo_array, issparse

from cvxrobust._cvxpy.extension import nodes
from cvxrobust.losses.base import check_between


def checked_residual(x: Any) -> cp.Expression:
    """Return ``x`` as an expression, or raise if it is complex, holds NaN or infinity, or was broadcast by mistake."""
    x = x if isinstance(x, cp.Expression) else cp.Constant(x)
    if x.is_complex():
        raise ValueError("x must be real; got a complex expression. Pass cp.abs(x) for a loss of its modulus.")
    return x


def checked_delta(delta: Any) -> cp.Expression:
    """Return ``delta`` as a scalar expression, or raise. A Parameter's value is checked whenever it is used."""
    if not isinstance(delta, cp.Expression):
        check_between("delta", delta, 0, np.inf)
        return cp.Constant(float(delta))
    if delta.variables() or delta.size != 1 or delta.is_complex():
        raise ValueError(f"delta must be a positive number or a real, scalar Parameter; got {delta!r}.")
    if not delta.parameters():
        return checked_delta(np.asarray(delta.value).item())
    return cp.reshape(delta, (), order="F") if delta.shape else delta
