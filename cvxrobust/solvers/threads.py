"""Using the cores for blocks of rows, and not for BLAS.

A fit makes thousands of small products. BLAS's threads gain little on those and spin between them, and NumPy and SciPy
each bring a set, so that on a busy machine a fit can take twenty times as long as with none.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cached_property
from typing import Any, TypeVar

T = TypeVar("T")

MOST_THREADS = 8  # beyond this they would queue for the interpreter's lock


class _Blas:
    """BLAS's thread count belongs to the process, so the first fit lowers it and the last restores it."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._counts: list[int] = []

    @cached_property
    def _libraries(self) -> list[Any]:
        from threadpoolctl import ThreadpoolController

        return ThreadpoolController().select(user_api="blas").lib_controllers

    @contextmanager
    def single_threaded(self) -> Iterator[int]:
        """Hold BLAS to one thread, and give the number that it had, which is what the user allows."""
        with self._lock:
            if not self._users:
                self._counts = [library.get_num_threads() or 1 for library in self._libraries]
                self._set([1] * len(self._counts))
            self._users += 1
        try:
            yield min([*self._counts, MOST_THREADS]) if self._counts else 1
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._set(self._counts)

    def _set(self, counts: list[int]) -> None:
        for library, count in zip(self._libraries, counts, strict=True):
            library.set_num_threads(count)


single_threaded_blas = _Blas().single_threaded


def in_runs(function: Callable[[Sequence[int]], T], items: Sequence[int]) -> list[T]:
    """Cut ``items`` into a run for each thread, and return the function of each run, in order."""
    with single_threaded_blas() as allowed:
        count = min(allowed, len(items))
        runs = [items[len(items) * i // count : len(items) * (i + 1) // count] for i in range(count)]
        with ThreadPoolExecutor(MOST_THREADS) as pool:
            others = [pool.submit(copy_context().run, function, run) for run in runs[1:]]
            return [function(runs[0]), *(other.result() for other in others)]
