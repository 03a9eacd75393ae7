"""Sizes that make every tolerance relative, so that neither units nor the size of outliers can matter."""

from functools import partial
from typing import NamedTuple

import numpy as np

from cvxrobust.losses import Array, LinearTailed, Loss, PiecewiseLinear
from cvxrobust.solvers.rows import Rows, RowSource, Term, middle

ROUNDING = 8 * float(np.finfo(float).eps)
NEGLIGIBLE = 1e-13  # a residual this small beside the data is an exact fit


def data_size(rows: RowSource, x: Array) -> float:
    """Return the typical size of the numbers that cancel in a residual."""
    few = rows.magnitudes
    return middle(few.y + few.fitted(np.abs(x)))


def typical_residual(rows: RowSource, x: Array, size: float | None = None, cap: float = np.inf) -> float:
    """Return the median size of the residuals.

    Where most rows fit exactly, that would measure only the solver's error. Then it is the size of the larger ones,
    within a range that the response's spread sets, and at most ``cap``.
    """
    size = data_size(rows, x) if size is None else size
    spread, residuals = rows.response_spread or size, np.abs(rows.probe.residuals(x))
    typical = middle(residuals)
    if typical < 1e-4 * spread:
        larger = np.sort(residuals)[int(0.9 * len(residuals))]
        typical = max(typical, min(max(larger, 1e-4 * spread), spread, cap))
    typical = max(typical, NEGLIGIBLE * size)
    return typical if typical > 1e-100 else min(cap, 1.0)


class Gauge(NamedTuple):
    """The sizes of a problem's losses at a point.

    Attributes
    ----------
    unit : float
        What the losses would sum to if every residual were of the typical size.
    rounding : float
        The change in that sum that rounding the residuals can cause.
    core : float
        The least ratio of a smooth loss's delta to the typical residual, or 1 if that is less.
    spreads, sizes : list of float
        Each term's typical residual, and the size of its data.
    """

    unit: float
    rounding: float
    core: float
    spreads: list[float]
    sizes: list[float]


def gauge(terms: list[Term], x: Array) -> Gauge:
    """Measure the terms at ``x``, from their probes."""
    unit, rounding, core, spreads, sizes = 0.0, 0.0, 1.0, [], []
    for term in terms:
        part, delta = term.part(x), getattr(term.loss, "delta", None) or np.inf
        sizes.append(data_size(term.rows, part))
        spreads.append(spread := typical_residual(term.rows, part, sizes[-1], 1e4 * delta))
        force = term.factor * term.rows.total_weight * typical_slope(term.loss, spread)
        unit, rounding = unit + force * spread, rounding + force * ROUNDING * sizes[-1]
        if isinstance(term.loss, LinearTailed):
            core = min(core, delta / spread)
    return Gauge(unit, rounding, core, spreads, sizes)


def typical_slope(loss: Loss, spread: float) -> float:
    """Return the size of the loss's slope at residuals of about ``spread``."""
    kinks = getattr(loss, "kinks", None)
    if kinks is None:
        return float(loss.psi(spread))
    # At an extreme quantile, nearly all the rows have the smaller slope.
    left, right = -kinks[0].low, kinks[-1].high
    return 2 * left * right / (left + right) or (left + right) / 2


def loss_change(terms: list[Term], x_from: Array, x_to: Array) -> float:
    """Return the terms' value at ``x_to`` less that at ``x_from``, which no outlier can swamp."""
    changes = (
        term.factor * term.rows.reduce(partial(_block_change, term.loss, term.part(x_from), term.part(x_to - x_from)))
        for term in terms
    )
    return float(sum(changes))


def _block_change(loss: Loss, x: Array, step: Array, block: Rows) -> float:
    r, move = block.residuals(x), -block.fitted(step)
    if isinstance(loss, LinearTailed | PiecewiseLinear):
        # A row that stays in a linear tail changes by the same amount wherever in the tail it lies.
        bend = loss.edge if isinstance(loss, LinearTailed) else max(float(np.abs(kink.position)) for kink in loss.kinks)
        reach = bend + np.abs(move)
        r = np.clip(r, -reach, reach)
        return float(block.weigh(loss.rho(r + move) - loss.rho(r)).sum())
    return float(block.weigh(loss.psi(r + move / 2)) @ move)
