"""Rows whose columns are changed or chosen, without a copy of the whole."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from cvxrobust.losses import Array
from cvxrobust.solvers.rows import Rows, RowSource, T, add

COPY_ENTRIES = 5_000_000


@dataclass(frozen=True, eq=False)
class MappedRows(RowSource):
    """Rows that are changed block by block as they are read, so that the whole is never copied."""

    source: RowSource
    change: Callable[[Rows], Rows]

    @property
    def count(self) -> int:
        return self.source.count

    @property
    def width(self) -> int:
        return self.probe.width

    @property
    def is_local(self) -> bool:
        return self.source.is_local

    @cached_property
    def total_weight(self) -> float:
        return self.source.total_weight

    @cached_property
    def weighted_count(self) -> int:
        return self.source.weighted_count

    @cached_property
    def probe(self) -> Rows:
        return self.change(self.source.probe)

    def reduce(self, function: Callable[[Rows], T], merge: Callable[[T, T], T] = add) -> T:
        change = self.change  # so that what is sent to a worker does not hold the source
        return self.source.reduce(lambda block: function(change(block)), merge)

    def take(self, numbers: Array) -> Rows:
        return self.change(self.source.take(numbers))

    def sample(self, size: int) -> Rows:
        return self.change(self.source.sample(size))


def mapped(rows: RowSource, change: Callable[[Rows], Rows], width: int | None = None) -> RowSource:
    """Return changed ``rows``: at once if their ``width`` new columns take little memory, or else as they are read."""
    if not isinstance(rows, Rows) or isinstance(getattr(rows.X, "base", None), np.memmap):
        return MappedRows(rows, change)
    small = sparse.issparse(rows.X) or rows.count * (width or rows.width) <= COPY_ENTRIES
    return change(rows) if small else MappedRows(rows, change)
