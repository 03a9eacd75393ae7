"""The gradient and Hessian of smooth loss terms, in one pass over their rows."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from cvxrobust.losses import Array, Loss
from cvxrobust.solvers.algebra import Matrix, widened, zeros
from cvxrobust.solvers.rows import Rows, Term
from cvxrobust.solvers.solution import Unsuitable

MAX_HESSIAN_ENTRIES = 10_000**2

Observer = Callable[[Rows, Array, Array, Array], Any]


class Model(NamedTuple):
    """The terms near a point. ``observed`` is the sum over blocks of what an observer returned."""

    gradient: Array
    hessian: Matrix | None = None
    observed: Any = None


def local_model(
    terms: list[Term],
    x: Array,
    damping: float | None = None,
    chosen: Array | None = None,
    observer: Observer | None = None,
) -> Model:
    """Return the gradient at ``x`` and, given a ``damping``, the Hessian in the ``chosen`` unknowns (by default, all).

    Rows in a linear tail have no curvature. They are lent the share ``damping`` of ``psi(r) / r``; with all of it, a
    Newton step is one of iteratively reweighted least squares.
    """
    size = len(x) if chosen is None else len(chosen)
    gradient, hessian, observed = np.zeros(len(x)), None, None
    for term in terms:
        columns, places = None, term.index
        if damping is not None:
            if chosen is not None:
                columns = np.flatnonzero(np.isin(places, chosen))
                places = np.searchsorted(chosen, places[columns])
            check_size(term.rows.probe, term.rows.count, len(places))
        block_sums = partial(_block_sums, term.loss, term.part(x), damping, columns, observer)
        pull, curvature, observed = term.rows.reduce(block_sums)
        gradient[term.index] -= term.factor * pull
        if curvature is not None:
            curvature = term.factor * curvature
            if term.columns is not None or len(places) < size:
                curvature = widened(widened(curvature, places, size).T, places, size)
            hessian = curvature if hessian is None else hessian + curvature
    return Model(gradient, zeros(size) if hessian is None and damping is not None else hessian, observed)


def _block_sums(
    loss: Loss, x: Array, damping: float | None, columns: Array | None, observer: Observer | None, block: Rows
) -> tuple[Array, Matrix | None, Any]:
    r = block.residuals(x)
    slope, curvature = loss.derivatives(r)
    observed = observer and observer(block, r, slope, curvature)
    hessian = None
    if damping is not None:
        if hasattr(loss, "edge"):
            curvature = np.maximum(curvature, np.abs(slope) * damping / np.maximum(np.abs(r), loss.edge))
        hessian = (block if columns is None else block.columns(columns)).gram(block.weigh(curvature))
    return block.transpose_dot(block.weigh(slope)), hessian, observed


def check_size(probe: Rows, count: int, width: int) -> None:
    """Refuse a Hessian of ``width`` columns that would not fit in memory."""
    entries = width**2
    if entries > MAX_HESSIAN_ENTRIES and sparse.issparse(probe.X):
        entries = min(entries, count * np.mean(np.diff(probe.X.indptr).astype(float) ** 2))
    if entries > MAX_HESSIAN_ENTRIES:
        raise Unsuitable(
            f"The Hessian of {width:,} columns would have about {entries:.1e} entries. The limit is "
            f"{MAX_HESSIAN_ENTRIES:.0e}, which is {int(MAX_HESSIAN_ENTRIES**0.5):,} dense columns. "
            "With a lasso, only the columns that it keeps count."
        )
