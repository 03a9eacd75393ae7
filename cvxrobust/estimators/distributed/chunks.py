"""Inputs as runs of chunks in a task graph, and the tree that merges what is computed from them."""

import functools
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from scipy import sparse

FAN_IN = 8


@dataclass(frozen=True, eq=False)
class Chunked:
    """One input, such as ``X`` or ``y``, cut along its rows.

    Attributes
    ----------
    graph : dict
    tasks : list
        For each chunk, its key in the graph or a task that makes it.
    lengths : tuple of int, optional
        The rows in each chunk, if they are known.
    """

    graph: dict[Any, Any]
    tasks: list[Any]
    lengths: tuple[int, ...] | None

    @classmethod
    def of(cls, values: Any) -> "Chunked":
        """Describe a Dask array, frame or series, or an array in memory, without computing anything."""
        if isinstance(values, np.ndarray):
            return cls({}, [values], (len(values),))
        # Optimised apart, the X and y of one frame would be read apart, and a shuffle would order their rows apart.
        grid = values.to_delayed(optimize_graph=False)
        if not isinstance(values, da.Array):
            return cls(dict(grid[0].dask), [part.key for part in grid], None)
        tasks = [(_side_by_side, [part.key for part in row]) for row in grid.reshape(len(grid), -1)]
        return cls(dict(values.dask), tasks, None if np.isnan(values.shape[0]) else values.chunks[0])

    def cut_at(self, lengths: Sequence[int]) -> "Chunked":
        """Return the same rows in chunks of these lengths."""
        assert self.lengths is not None
        if tuple(lengths) == self.lengths:
            return self
        edges, ends, tasks = np.cumsum([0, *self.lengths]), np.cumsum(lengths), []
        for start, stop in zip(ends - lengths, ends, strict=True):
            sources = range(np.searchsorted(edges, start, "right") - 1, np.searchsorted(edges, stop))
            parts = [_sliced(self.tasks[i], slice(max(start - edges[i], 0), stop - edges[i])) for i in sources]
            tasks.append((_end_to_end, parts))
        return Chunked(self.graph, tasks, tuple(lengths))


def _side_by_side(parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    if any(map(np.ma.isMaskedArray, parts)):
        return np.ma.hstack(parts)
    return sparse.hstack(parts, format="csr") if sparse.issparse(parts[0]) else np.hstack(parts)


def _sliced(task: Any, rows: slice) -> Any:
    # Of an array in memory, only the part in use travels with the task.
    return _cut(rows, task) if isinstance(task, np.ndarray) else (partial(_cut, rows), task)


def _cut(rows: slice, chunk: Any) -> Any:
    return getattr(chunk, "iloc", chunk)[rows]


def _end_to_end(parts: list[Any]) -> Any:
    if len(parts) < 2:
        return parts[0] if parts else np.zeros(0)
    return np.concatenate([np.ma.filled(part.astype(float), np.nan) for part in parts])


def measured(inputs: dict[str, Chunked]) -> dict[str, Chunked]:
    """Return the inputs with the lengths of their chunks, which takes a pass over those that do not know them."""
    unknown = {name: part for name, part in inputs.items() if part.lengths is None}
    if not unknown:
        return inputs
    # Like chunks stand together, so that one that serves several inputs is soon released.
    order = sorted((i / len(part.tasks), name, i) for name, part in unknown.items() for i in range(len(part.tasks)))
    leaves = [(_length, unknown[name].tasks[i]) for _, name, i in order]
    lengths: dict[str, list[int]] = {name: [] for name in unknown}
    for (_, name, _), length in zip(order, merged(list(unknown.values()), leaves, list.__add__), strict=True):
        lengths[name].append(length)
    return inputs | {name: replace(part, lengths=tuple(lengths[name])) for name, part in unknown.items()}


def _length(chunk: Any) -> list[int]:
    return [chunk.shape[0]]


def merged(inputs: list[Chunked], leaves: list[Any], merge: Callable[[Any, Any], Any]) -> Any:
    """Run the tasks on Dask's current scheduler and merge their results there, in order. Only the last comes back."""
    graph: dict[Any, Any] = {}
    for part in inputs:
        graph |= part.graph
    token, tasks, depth = uuid.uuid4().hex, leaves, 0
    while True:
        keys = [(f"cvxrobust-{'merge' if depth else 'visit'}-{token}", depth, i) for i in range(len(tasks))]
        graph.update(zip(keys, tasks, strict=True))
        if len(keys) == 1:
            return dask.compute(Delayed(keys[0], graph), optimize_graph=False)[0]
        tasks = [(partial(functools.reduce, merge), keys[i : i + FAN_IN]) for i in range(0, len(keys), FAN_IN)]
        depth += 1
