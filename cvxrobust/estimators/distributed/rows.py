"""A source of rows whose blocks are visited where Dask keeps them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from cvxrobust.estimators.data import Design, check_lengths, check_rows, check_some_weight, read_block
from cvxrobust.estimators.distributed.chunks import Chunked, measured, merged
from cvxrobust.estimators.distributed.survey import Survey, merge_surveys, order_mark, survey_chunk
from cvxrobust.losses import Array
from cvxrobust.solvers.newton.starts import MAX_SAMPLE_ENTRIES, REMOTE_SAMPLE_ROWS
from cvxrobust.solvers.rows import PROBE_ROWS, Rows, RowSource, add, join, scattered

T = TypeVar("T")

_CHANGED = "The data changed between two passes. Give its random steps a seed, or persist it, or write it to disk."


@dataclass(frozen=True, eq=False)
class DaskRows(RowSource):
    """Rows in Dask collections. Nothing is computed until something is asked of them.

    The first pass also checks them. A pass is a task graph without side effects, so Dask can repeat any part of it.

    Attributes
    ----------
    inputs : dict
        ``X``, then ``y`` and ``sample_weight`` if there are any. Their rows are matched by position.
    design : Design
    weight : float, optional
        The weight of every row, if they all have the same.
    """

    inputs: dict[str, Chunked]
    design: Design
    weight: float | None = None

    @property
    def count(self) -> int:
        return int(self._survey.lengths[:, 0].sum())

    @property
    def width(self) -> int:
        return len(self.design.names) + self.design.intercept

    @property
    def is_local(self) -> bool:
        return False

    @cached_property
    def total_weight(self) -> float:
        return self._survey.total_weight

    @cached_property
    def weighted_count(self) -> int:
        return self._survey.weighted_count

    @cached_property
    def probe(self) -> Rows:
        return self.sample(PROBE_ROWS)

    def sample(self, size: int) -> Rows:
        draw = self._survey.draw
        assert draw is not None
        if draw.rows.count < min(size, self.weighted_count):
            return super().take(scattered(self.count, size)).sample(size)
        return draw.standing_for(self.weighted_count).sample(size)

    def take(self, numbers: Array) -> Rows:
        # A loss with kinks keeps about 1.5 * sqrt(count * width) rows, and more each time that those prove too few.
        if len(numbers) > max(MAX_SAMPLE_ENTRIES / self.width, 15 * (self.count * self.width) ** 0.5):
            raise ValueError(
                f"An exact fit needs {len(numbers):,} of the {self.count:,} distributed rows in memory, since so many "
                "lie near a kink of the loss. Use a smooth loss, such as Huber() or RSBN(), or a larger delta."
            )
        blocks, order = self.reduce(lambda block: ([block.take(block.positions(numbers))], order_mark(block)))
        if order != self._survey.order:
            raise ValueError(
                "The rows changed order between two passes, as they can after a shuffle or a merge, and a loss with "
                "kinks must find them by position. Persist the data, or write it to disk."
            )
        return join(blocks)

    def reduce(self, function: Callable[[Rows], T], merge: Callable[[T, T], T] = add) -> T:
        inputs, survey = self._surveyed
        lengths = survey.lengths[:, 0].tolist()
        firsts = np.cumsum([0, *lengths]).tolist()
        # NumPy's treatment of overflow is set for each thread, so the caller's must go with the tasks.
        visit = partial(_visit, partial(_read, self.design, self.weight), function, merge, np.geterr())
        leaves = [(partial(visit, firsts[i], length), *_tasks(inputs, i)) for i, length in enumerate(lengths) if length]
        return merged(inputs, leaves, merge)

    @property
    def _survey(self) -> Survey:
        return self._surveyed[1]

    @cached_property
    def _surveyed(self) -> tuple[list[Chunked], Survey]:
        """The inputs, cut alike, and their survey."""
        inputs, survey = self.inputs, None
        if any(part.lengths is None for part in inputs.values()) and len({len(p.tasks) for p in inputs.values()}) == 1:
            # Chunks of unknown length mostly come from one frame, and then match without being counted first.
            survey = self._surveying(list(inputs.values()))
            columns = zip(inputs.items(), survey.lengths.T.tolist(), strict=True)
            inputs = {name: replace(part, lengths=tuple(lengths)) for (name, part), lengths in columns}
        aligned = _aligned(measured(inputs))
        if survey is None or np.ptp(survey.lengths, axis=1).any():
            survey = self._surveying(aligned)
        for number in survey.faulty:
            check = partial(_checked, self.design, self.weight, int(survey.lengths[:number, 0].sum()))
            raise ValueError(merged(aligned, [(partial(_fault, check), *_tasks(aligned, number))], add))
        check_some_weight(survey.total_weight)
        return aligned, survey

    def _surveying(self, inputs: list[Chunked]) -> Survey:
        size = max(REMOTE_SAMPLE_ROWS, 20 * self.width)
        visit = partial(survey_chunk, partial(_checked, self.design, self.weight), size)
        leaves = [(partial(visit, i), *_tasks(inputs, i)) for i in range(len(inputs[0].tasks))]
        return merged(inputs, leaves, partial(merge_surveys, size))


def _tasks(inputs: list[Chunked], number: int) -> list[Any]:
    return [part.tasks[number] for part in inputs]


def _aligned(inputs: dict[str, Chunked]) -> list[Chunked]:
    """Return inputs of known lengths in the chunks of ``X``, which is too large to move."""
    lengths = inputs["X"].lengths or ()
    if not any(lengths):
        raise ValueError("X has no rows (0 samples).")
    for name, part in inputs.items():
        check_lengths(name, sum(part.lengths or ()), sum(lengths))
    return [part.cut_at(lengths) for part in inputs.values()]


def _read(design: Design, weight: float | None, first: int, X: Any, y: Any = None, weights: Any = None) -> Rows:
    return read_block(X, y, weights if weight is None else np.full(X.shape[0], weight), design, first)


def _checked(design: Design, weight: float | None, first: int, *chunks: Any) -> Rows:
    rows = _read(design, weight, first, *chunks)
    check_rows(rows, design)
    return rows


def _fault(check: Callable[..., Rows], *chunks: Any) -> str:
    """Return the message of a failed check. Raised on a worker, it would be logged there, and bring its chunk back."""
    try:
        check(*chunks)
    except ValueError as error:
        return str(error)
    return _CHANGED


def _visit(
    read: Callable[..., Rows],
    function: Callable[[Rows], T],
    merge: Callable[[T, T], T],
    errors: Any,
    first: int,
    length: int,
    *chunks: Any,
) -> T:
    if any(chunk.shape[0] != length for chunk in chunks):
        raise ValueError(_CHANGED)
    with np.errstate(**errors):
        return read(first, *chunks).reduce(function, merge)
