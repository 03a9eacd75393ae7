"""Clocks, time limits and peak memory."""

import math
import signal
import time
import tracemalloc
from collections.abc import Callable
from typing import Any

from benchmarks.speed.task import Timed

MOST_RUNS = 30
PATIENCE = 0.3  # seconds: a fast side is repeated for this long


class OverLimit(BaseException):
    """Not an Exception, which a library might catch and go on from."""


def _interrupt(*_: Any) -> None:
    raise OverLimit


def time_left() -> float:
    """Return the seconds to the limit, for a compiled solver that no signal can stop."""
    return (signal.getitimer(signal.ITIMER_REAL)[0] or math.inf) + 0.01


def once(run: Callable[[], Any], limit: float) -> Timed:
    """Time one run, or raise OverLimit."""
    signal.signal(signal.SIGALRM, _interrupt)
    signal.setitimer(signal.ITIMER_REAL, limit)
    try:
        began = time.perf_counter()
        answer = run()
        return answer if isinstance(answer, Timed) else Timed(time.perf_counter() - began, answer)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def best(run: Callable[[], Any], first: float, least_runs: int) -> float:
    """Return the least time of several runs, the first of which has been made."""
    runs = max(least_runs, 3 if first < 0.5 else 2 if first < 1.5 else 1, min(MOST_RUNS, int(PATIENCE / first)))
    return min([first, *(once(run, 60 + 10 * first).seconds for _ in range(runs - 1))])


def peak_bytes(run: Callable[[], Any]) -> int:
    """Return the most that Python and NumPy hold at once during a run, beyond what they held before it."""
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
