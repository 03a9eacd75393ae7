"""Samples of the rows that lose no rare level."""

from dataclasses import replace
from functools import partial

import numpy as np

from cvxrobust.estimators.breakdown.descent import GRAM_WIDTH
from cvxrobust.losses import Array
from cvxrobust.solvers.algebra import dense, squared_norms
from cvxrobust.solvers.rows import Rows, RowSource, join

ROWS_PER_LEVEL = 30
SKETCH_WIDTH = 16


def every_row(rows: RowSource) -> Rows:
    """Return in memory all the rows that have weight, which are known to be few."""
    return join(rows.reduce(lambda block: [block.take(np.flatnonzero(block.weigh(np.ones(block.count))))]))


def representative(rows: RowSource, size: int) -> Rows:
    """Return about ``size`` rows, or more, weighted so that their means estimate those of all the rows."""
    sample = rows.sample(size)
    if rows.width > GRAM_WIDTH:
        return sample if sample.weights is None else _draw(rows, size, np.zeros((rows.width, 1)))
    if sample.weights is None:
        root = _inverse_root(_gram(sample))
        if np.abs(root.T @ _gram(sample) @ root).trace() > rows.width - 0.5 and _leverage(sample, root).max() < 0.15:
            return sample
    root = _inverse_root(rows.reduce(_gram))
    if rows.width > SKETCH_WIDTH:
        root = root @ np.random.default_rng(0).normal(scale=SKETCH_WIDTH**-0.5, size=(rows.width, SKETCH_WIDTH))
    return _draw(rows, size, root)


def _draw(rows: RowSource, size: int, root: Array) -> Rows:
    return join(rows.reduce(partial(_draw_block, size, size / rows.total_weight, root)))


def _draw_block(seed: int, rate: float, root: Array, block: Rows) -> list[Rows]:
    """Keep each row with a chance that grows with its weight and its leverage, and divide its weight by that chance."""
    chances = np.minimum(block.weigh(rate + ROWS_PER_LEVEL * _leverage(block, root)), 1.0)
    # A row's draw depends on its number alone, however the rows are split into blocks.
    draws = np.random.Generator(np.random.PCG64(seed).advance(int(block.first))).random(block.count)
    chosen = np.flatnonzero(draws < chances)
    kept = block.take(chosen)
    return [replace(kept, weights=kept.weigh(1 / chances[chosen]))]


def _gram(block: Rows) -> Array:
    return dense(block.gram(block.weigh(np.ones(block.count))))


def _inverse_root(gram: Array) -> Array:
    """Return ``R`` for which ``R @ R.T`` is the inverse of ``gram``, but for directions that it does not determine."""
    sizes = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
    values, vectors = np.linalg.eigh(gram / np.outer(sizes, sizes))
    return vectors / np.sqrt(np.maximum(values, 0.0) + 1e-12) / sizes[:, None]


def _leverage(block: Rows, root: Array) -> Array:
    return squared_norms(block.fitted(root), 1)
