"""The objectives by which answers are judged. Sides whose objectives are equal are judged against one optimum.

``value`` is the objective at an answer. ``least`` is its optimum, polished from an answer, or None if there is no
independent way to it.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

import cvxrobust as cr
from benchmarks.speed import tight
from benchmarks.speed.data import Data, arrays
from benchmarks.speed.shapes import SHAPES
from benchmarks.speed.task import Task
from cvxrobust.losses import Array, biweight, tuning

MAD_AT_NORMAL = 0.6745
HUBER_CUTOFF, S_CUTOFF, MM_CUTOFF = 1.345, tuning.s_cutoff(0.5), tuning.mm_cutoff(0.95, 0.5)


def _residuals(data: Data, x: Array) -> Array:
    X, y, _ = arrays(data)
    return y - X @ x[:-1] - x[-1]


def _mean_loss(data: Data, loss: Any, x: Array) -> float:
    return float(np.average(loss.rho(_residuals(data, x)), weights=arrays(data).weights))


@dataclass(frozen=True)
class Convex:
    """The task's own objective, at each of its strengths."""

    task: Task

    def value(self, answer: Array) -> Array:
        task, shape, values = self.task, SHAPES[self.task.shape], []
        for x, strength in zip(np.atleast_2d(answer), task.strengths(), strict=True):
            b = shape.nearest(x[:-1])
            loss = _mean_loss(task.data, task.loss, np.append(b, x[-1]))
            values.append(loss / task.curvature + strength * shape.penalty(b))
        return np.array(values)

    def least(self, answer: Array) -> Any:
        task = self.task
        if not task.is_smooth:
            is_linear = task.shape in ("", "lasso", "constraints", "lasso + constraints")
            return tight.piecewise_bound(task, answer) if is_linear else None
        if task.shape == "":
            return self.value(tight.newton(task, answer, lambda r: task.loss)[0])
        if task.shape == "lasso" and isinstance(task.loss, cr.Huber):
            fits = zip(np.atleast_2d(answer), task.strengths(), strict=True)
            return np.array([tight.huber_lasso_bound(task, x, strength) for x, strength in fits])
        return self.value(tight.constrained(task, answer)) if task.shape == "lasso + constraints" else None


@dataclass(unsafe_hash=True)
class Scaled:
    """The mean loss at the delta to which the fit and its scale converge together.

    The scale is the MAD, or if ``concomitant`` the one that scikit-learn minimises over.
    """

    task: Task
    concomitant: bool = False
    loss: Any = field(default=None, compare=False)

    def value(self, answer: Array) -> float:
        return _mean_loss(self.task.data, self.loss, answer)

    def least(self, answer: Array) -> float:
        x, self.loss = tight.newton(self.task, answer, self._loss_at)
        return self.value(x)

    def _loss_at(self, r: Array) -> Any:
        weights, loss = arrays(self.task.data).weights, self.task.loss
        size = np.abs(r if weights is None else np.repeat(r, weights.astype(int)))
        scale = np.median(size) / MAD_AT_NORMAL
        if self.concomitant:
            scale = optimize.brentq(
                lambda s: np.mean(np.minimum(size / s, HUBER_CUTOFF) ** 2) - 1, scale / 100, scale * 100, rtol=1e-9
            )
        delta = scale * loss.delta_in_scales
        return cr.Huber(delta) if isinstance(loss, cr.Huber) else cr.RSBN(delta, loss.alpha)


def convex(task: Task) -> Convex | Scaled:
    """Return the objective of `MRegressor` on a task."""
    return Scaled(task) if getattr(task.loss, "delta", 0) is None else Convex(task)


def as_huber(task: Task) -> Task:
    """Return the nearest task for a peer that has no RSBN."""
    return replace(task, loss=cr.Huber(task.loss.delta)) if isinstance(task.loss, cr.RSBN) else task


class _Biweight(NamedTuple):
    cutoff: float

    def rho(self, r: Array) -> Array:
        return biweight.rho(r / self.cutoff)

    def psi(self, r: Array) -> Array:
        return biweight.psi(r / self.cutoff) / self.cutoff

    def psi_prime(self, r: Array) -> Array:
        return biweight.psi_prime(r / self.cutoff) / self.cutoff**2


@dataclass(frozen=True)
class MScale:
    """The S-estimate's objective: the biweight M-scale of the residuals, with lmrob's degrees of freedom."""

    task: Task

    def value(self, answer: Array) -> float:
        r = _residuals(self.task.data, answer)
        target, guess = (len(r) - len(answer)) / 2, np.median(np.abs(r))
        return optimize.brentq(lambda s: _Biweight(S_CUTOFF * s).rho(r).sum() - target, guess / 100, guess * 100)

    def least(self, answer: Array) -> None:
        return None


@dataclass(frozen=True)
class MM:
    """The mean biweight loss of the MM-estimate's last stage, at the scale that each side found.

    An answer ends with its scale. That is what the search minimises, so the value has two entries, the scale and the
    loss over its local minimum, and the gap is the greater of theirs.
    """

    task: Task

    def value(self, answer: Array) -> Array:
        data, x, scale = self.task.data, answer[:-1], answer[-1]
        loss = _Biweight(MM_CUTOFF * scale)
        polished, _ = tight.newton(self.task, x, lambda r: loss)
        return np.array([scale, _mean_loss(data, loss, x) / _mean_loss(data, loss, polished)])

    def least(self, answer: Array) -> Array:
        return np.array([np.inf, 1.0])
