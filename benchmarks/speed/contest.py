"""Running the sides of a case at equal accuracy."""

import warnings
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.speed import timing
from benchmarks.speed.cases import Case
from benchmarks.speed.data import arrays
from benchmarks.speed.task import Entrant, Side, Task

US = "cvxrobust"
ACCURATE = 1e-8  # no peer is asked for a smaller gap than this
USE_BLAS = ("scikit-learn", "statsmodels", "skglm", "lstsq")
WARMING_LIMIT = 600.0


class Outcome(NamedTuple):
    """``status`` is "ok", "over limit" (then ``seconds`` is the limit), "not installed" or "failed"."""

    status: str
    seconds: float = np.nan
    objective: Any = None
    value: Any = None
    note: str = ""


class Optimum:
    """The least value known for an objective."""

    def __init__(self, objective: Any, answer: Any) -> None:
        tight = objective.least(answer)
        self.objective, self.least = objective, np.inf if tight is None else tight
        self.sources = set() if tight is None else {"tight"}

    def add(self, name: str, answer: Any) -> Any:
        value = self.objective.value(answer)
        self.least = np.fmin(self.least, value)
        self.sources.add(name)
        return value

    def gap(self, value: Any) -> float:
        """Return the relative gap, or NaN if there is nothing to compare with."""
        return float(np.max((value - self.least) / np.abs(self.least))) if len(self.sources) > 1 else np.nan


@dataclass
class Contest:
    """Runs cases, and remembers the peers' outcomes, since several cases may pose a peer the same problem."""

    repeat: bool = True
    optima: dict[Any, Optimum] = field(default_factory=dict)
    outcomes: dict[Any, Outcome] = field(default_factory=dict)
    warmed: set[Any] = field(default_factory=set)

    def run(self, case: Case) -> pd.DataFrame:
        """Return a row for each side, ours first."""
        arrays(case.task.data)
        with warnings.catch_warnings(record=True) as caught:
            mine = self._attempt(US, case.ours, case, 2 * case.limit, np.inf)
        mine = mine._replace(note=mine.note or "; ".join({f"warned: {each.message}" for each in caught}))
        sides, target = {US: mine}, np.fmax(self._gap(mine), ACCURATE)
        with warnings.catch_warnings(action="ignore"):
            sides |= {name: self._attempt(name, peer, case, case.limit, target) for name, peer in case.peers.items()}
        rows = [
            case.labels
            | {"side": name, "status": side.status, "seconds": side.seconds, "gap": self._gap(side)}
            | {"same_objective": side.objective == mine.objective, "goal": case.goals.get(name, np.nan)}
            | {"memory": np.nan, "note": side.note}
            for name, side in sides.items()
        ]
        if case.group == "scaling" and mine.status == "ok":
            X, y, _ = arrays(case.task.data)
            rows[0]["memory"] = 1 + timing.peak_bytes(partial(case.ours(case.task).run, None)) / (X.nbytes + y.nbytes)
        return pd.DataFrame(rows)

    def _gap(self, outcome: Outcome) -> float:
        return np.nan if outcome.value is None else self.optima[outcome.objective].gap(outcome.value)

    def _attempt(self, name: str, entrant: Entrant, case: Case, limit: float, target: float) -> Outcome:
        try:
            self._warm(entrant, case.task)
            side = entrant(case.task)
            side = side._replace(objective=None) if case.group == "scaling" else side
            key = (entrant, side.objective)
            if name == US or side.objective is None or key not in self.outcomes:
                self.outcomes[key] = self._measure(name, side, limit, target, case.least_runs)
            return self.outcomes[key]
        except Exception as error:
            if isinstance(error, ModuleNotFoundError) and name != US:
                return Outcome("not installed")
            return Outcome("failed", note=f"{type(error).__name__}: {error}")

    def _warm(self, entrant: Entrant, task: Task) -> None:
        """Pay for imports and compilation on a small task."""
        kind = (entrant, task.data.design == "sparse")
        if self.repeat and kind not in self.warmed:
            side = entrant(task.small())
            timing.once(partial(side.run, side.tolerances[0]), WARMING_LIMIT)
            self.warmed.add(kind)

    def _measure(self, name: str, side: Side, limit: float, target: float, least_runs: int) -> Outcome:
        """Time the side at the loosest of its tolerances that reaches the target, or else at the tightest."""
        for tolerance in side.tolerances:
            run = partial(side.run, tolerance)
            try:
                seconds, answer = timing.once(run, limit)
            except timing.OverLimit:
                return Outcome("over limit", limit, side.objective)
            outcome = Outcome("ok", seconds, side.objective, self._judge(name, side.objective, answer))
            if not self._gap(outcome) > target:
                break
        if not self.repeat:
            return outcome
        seconds = timing.best(run, seconds, least_runs)
        if name in USE_BLAS:  # they are often faster without its threads
            with threadpool_limits(1):
                seconds = min(seconds, timing.best(run, timing.once(run, 60 + 10 * seconds).seconds, least_runs))
        return outcome._replace(seconds=seconds)

    def _judge(self, name: str, objective: Any, answer: Any) -> Any:
        if objective is None:
            return None
        if not np.isfinite(answer).all():
            raise ValueError("The answer is not finite.")
        if objective not in self.optima:
            self.optima[objective] = Optimum(objective, answer)
        return self.optima[objective].add(name, answer)
