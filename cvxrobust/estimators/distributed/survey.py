"""The first pass over chunks, which counts them, checks them and draws a sample, all at once."""

import zlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from cvxrobust.losses import Array
from cvxrobust.solvers.algebra import dense
from cvxrobust.solvers.rows import Rows, join


class Draw(NamedTuple):
    """Rows in their order, each with a uniform random number over its weight. The lowest keys make a sample."""

    rows: Rows
    keys: Array

    def lowest(self, size: int) -> "Draw":
        """Return the ``size`` rows that have the lowest keys."""
        if len(self.keys) <= size:
            return self
        chosen = np.sort(np.argpartition(self.keys, size)[:size])
        return Draw(self.rows.take(chosen), self.keys[chosen])

    def standing_for(self, count: int) -> Rows:
        """Return the rows, each with its weight divided by the chance that it had to be drawn from ``count``."""
        if self.rows.weights is None or self.rows.count == count:
            return self.rows
        return replace(self.rows, weights=np.maximum(self.rows.weights, 1 / self.keys.max()))


class Survey(NamedTuple):
    """What is known of a run of chunks.

    Attributes
    ----------
    lengths : ndarray of shape (chunks, inputs)
        The rows that each input has in each chunk.
    faulty : list of int
        The first chunk that failed its check, if any did.
    draw : Draw, optional
        Of the rows that have weight.
    order : int
        The sum of `order_mark` over the blocks.
    """

    lengths: Array
    faulty: list[int]
    total_weight: float = 0.0
    weighted_count: int = 0
    draw: Draw | None = None
    order: int = 0


def order_mark(block: Rows) -> int:
    """Return a number that changes with the order of the rows, and hardly ever with their rounding."""
    values = np.column_stack([block.y, dense(block.X[:, [0, -1]])])
    return zlib.crc32((values[1:] > values[:-1]).tobytes())


def survey_chunk(checked: Callable[..., Rows], size: int, number: int, *chunks: Any) -> Survey:
    """Survey the inputs' chunks of this ``number``, which ``checked`` turns into rows."""
    lengths = np.array([[chunk.shape[0] for chunk in chunks]])
    if not lengths.all() or np.ptp(lengths):
        return Survey(lengths, [])
    try:
        rows = checked(0, *chunks)
    except ValueError:  # the message must wait until the rows before this chunk are counted
        return Survey(lengths, [number])
    weights = rows.weigh(np.ones(rows.count))
    count = int(np.count_nonzero(weights))
    keys = np.random.default_rng(number).random(rows.count)
    keys = np.where(weights > 0, keys / np.maximum(weights, 1e-300), np.inf)
    draw = Draw(rows, keys).lowest(min(size, count))
    return Survey(lengths, [], float(weights.sum()), count, draw, rows.reduce(order_mark))


def merge_surveys(size: int, first: Survey, second: Survey) -> Survey:
    """Return the survey of two runs of chunks, one after the other."""
    draw = first.draw or second.draw
    if first.draw and second.draw:
        both = join([first.draw.rows, second.draw.rows])
        draw = Draw(both, np.concatenate([first.draw.keys, second.draw.keys])).lowest(size)
    return Survey(
        np.vstack([first.lengths, second.lengths]),
        first.faulty or second.faulty,
        first.total_weight + second.total_weight,
        first.weighted_count + second.weighted_count,
        draw,
        first.order + second.order,
    )
