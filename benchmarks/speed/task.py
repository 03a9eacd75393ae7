"""What is to be solved, and one contestant's way of solving it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

import cvxrobust as cr
from benchmarks.speed.data import Data, arrays
from benchmarks.speed.shapes import SHAPES
from cvxrobust.losses import Array

TREND_WEIGHT = 50.0


@dataclass(frozen=True)
class Task:
    """Minimise the mean loss, over its curvature at zero if it has one, plus a strength times the shape's penalty.

    An answer is the coefficients followed by the intercept; for a path, one such row for each strength.
    """

    data: Data
    loss: Any = None
    shape: str = ""
    path: int = 1

    @property
    def is_smooth(self) -> bool:
        return isinstance(self.loss, cr.Huber | cr.RSBN | cr.Squared)

    @property
    def curvature(self) -> float:
        return float(self.loss.psi_prime(0.0)) if self.is_smooth else 1.0

    @property
    def strength(self) -> float:
        """Half the universal threshold, which is about where cross-validation stops."""
        n, p = self.data.rows, self.data.columns
        return TREND_WEIGHT / n if self.data.design == "signal" else float(np.sqrt(2 * np.log(p) / n) / 2)

    def strengths(self) -> Array:
        """Return a path's strengths, which fall from about the least that zeroes every coefficient."""
        if self.path == 1:
            return np.array([self.strength])
        X, y, _ = arrays(self.data)
        pull = X.T @ self.loss.psi(y - np.median(y)) / (self.curvature * len(y))
        return np.geomspace(np.abs(pull).max(), self.strength, self.path)

    def small(self) -> "Task":
        """Return the task at a size for warming up, and for the quick run."""
        columns = {"signal": 400, "dummies": 8}.get(self.data.design, 9 if self.shape == "PSD" else 5)
        return replace(self, data=replace(self.data, rows=400, columns=columns), path=min(self.path, 3))

    def in_cvxpy(self, total_loss: Callable[[Any], Any], strength: Any) -> tuple[cp.Problem, Callable[[], Array]]:
        """Return the problem as a user would write it, and a function that reads its answer."""
        X, y, _ = arrays(self.data)
        shape, b = SHAPES[self.shape], cp.Variable(self.data.columns)
        is_signal = self.data.design == "signal"
        intercept = cp.Constant(0.0) if is_signal else cp.Variable()
        objective = total_loss(y - b if is_signal else y - X @ b - intercept)
        objective += len(y) * self.curvature * strength * shape.model(b)
        return cp.Problem(cp.Minimize(objective), shape.constraints(b)), lambda: np.append(b.value, intercept.value)


class Timed(NamedTuple):
    """An answer from another process, which has timed itself."""

    seconds: float
    answer: Any = None


class Side(NamedTuple):
    """A contestant made ready for a task. Only ``run`` is timed, at ``tolerances`` from the loosest on."""

    run: Callable[[Any], Any]
    objective: Any = None
    tolerances: tuple[Any, ...] = (None,)


Entrant = Callable[[Task], Side]


def answer_of(model: Any) -> Array:
    return np.append(model.coef_, model.intercept_)
