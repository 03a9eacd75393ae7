"""The gradient and Hessian of smooth loss terms, in one pass over their rows."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from cvxrobust.losses import Array, LinearTailed, Loss
from cvxrobust.solvers.algebra import Matrix, widened, zeros
from cvxrobust.solvers.newton.ramps import Ramps
from cvxrobust.solvers.rows import Rows, RowSource, Term
from cvxrobust.solvers.solution import Unsuitable

MAX_HESSIAN_ENTRIES = 10_000**2

Tailed = LinearTailed | Ramps
Observer = Callable[[Rows, Array, Array, Array | None], Any]  # of a block, its residuals, psi and any psi_prime


class Model(NamedTuple):
    """The terms near a point. ``observed`` is the sum over blocks of what an observer returned."""

    gradient: Array
    hessian: Matrix | None = None
    observed: Any = None


def local_model(terms: list[Term], x: Array, damping: float | None = None, observer: Observer | None = None) -> Model:
    """Return the gradient at ``x`` and, given a ``damping``, the Hessian.

    Rows in a linear tail have no curvature. They are lent the share ``damping`` of ``psi(r) / r``; with all of it, a
    Newton step is one of iteratively reweighted least squares.
    """
    size = len(x)
    gradient, hessian, observed = np.zeros(size), None, None
    for term in terms:
        block_sums = partial(_block_sums, term.loss, term.part(x), damping, observer)
        pull, curvature, observed = term.rows.for_passes.reduce(block_sums)
        gradient[term.place] -= term.factor * pull
        if curvature is not None:
            curvature *= term.factor
            if term.columns is not None or term.rows.width < size:
                curvature = widened(widened(curvature, term.index, size).T, term.index, size)
            hessian = curvature if hessian is None else hessian + curvature
    return Model(gradient, zeros(size) if hessian is None and damping is not None else hessian, observed)


def _block_sums(
    loss: Loss | Ramps, x: Array, damping: float | None, observer: Observer | None, block: Rows
) -> tuple[Array, Matrix | None, Any]:
    r, loss = block.residuals(x), loss.on(block) if isinstance(loss, Ramps) else loss
    slope, curvature = (loss.psi(r), None) if damping is None else loss.derivatives(r)
    observed = observer and observer(block, r, slope, curvature)
    hessian = None
    if curvature is not None:
        if isinstance(loss, Tailed):
            curvature = np.maximum(curvature, np.abs(slope) * damping / np.maximum(np.abs(r), loss.edge))
        hessian = block.gram(block.weigh(curvature))
    return block.transpose_dot(block.weigh(slope)), hessian, observed


def hessian_work(terms: list[Term]) -> float:
    """Return about how many multiplications the Hessian takes, or refuse one that is too large."""
    for term in terms:
        check_size(term.rows, term.rows.width)
    return sum(term.rows.count * term.rows.width**2 for term in terms)


def check_size(rows: RowSource, width: int) -> None:
    """Refuse a Hessian of ``width`` columns that would not fit in memory."""
    entries = width**2
    if entries > MAX_HESSIAN_ENTRIES and sparse.issparse(rows.probe.X):
        entries = min(entries, rows.count * np.mean(np.diff(rows.probe.X.indptr).astype(float) ** 2))
    if entries > MAX_HESSIAN_ENTRIES:
        raise Unsuitable(
            f"The Hessian of {width:,} columns would have about {entries:.1e} entries. The limit is "
            f"{MAX_HESSIAN_ENTRIES:.0e}, which is {int(MAX_HESSIAN_ENTRIES**0.5):,} dense columns. "
            "With a lasso, only the columns that it keeps count."
        )
