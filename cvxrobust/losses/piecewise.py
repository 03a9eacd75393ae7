"""Piecewise-linear losses. Each names its kinks, and the rest follows from them."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from cvxrobust.losses.base import Array, Hinge, Loss, check_between, floats


class PiecewiseLinear(Loss):
    """A sum of kinks, each with ``low <= 0 <= high``, of which at most one rises on each side."""

    @property
    @abstractmethod
    def kinks(self) -> list[Hinge]:
        """The kinks, from left to right."""

    def rho(self, r: ArrayLike) -> Array:
        first, last = self.kinks[0], self.kinks[-1]
        r = floats(r)
        return np.maximum(np.maximum(first.low * (r - first.position), last.high * (r - last.position)), 0.0)

    def psi(self, r: ArrayLike) -> Array:
        first, last = self.kinks[0], self.kinks[-1]
        r = floats(r)
        return first.low * np.heaviside(first.position - r, 0) + last.high * np.heaviside(r - last.position, 0)

    def psi_prime(self, r: ArrayLike) -> Array:
        return np.zeros_like(floats(r))

    def prox(self, v: ArrayLike, step: ArrayLike = 1.0) -> Array:
        v, step = floats(v), floats(step)
        return v - sum(np.clip(v - kink.position, step * kink.low, step * kink.high) for kink in self.kinks)

    def hinges(self, r: Array) -> list[Hinge]:
        return self.kinks


@dataclass(frozen=True)
class L1(PiecewiseLinear):
    """The absolute value, ``abs(r)``: least absolute deviations, or median regression."""

    @property
    def kinks(self) -> list[Hinge]:
        return [Hinge(0.0, -1.0, 1.0)]


@dataclass(frozen=True)
class DeadZone(PiecewiseLinear):
    """The l1 loss with a dead zone, ``max(abs(r) - delta, 0)``.

    Parameters
    ----------
    delta : float
        Residuals up to this size cost nothing.
    """

    delta: float

    def __post_init__(self) -> None:
        check_between("delta", self.delta, 0, np.inf)

    @property
    def kinks(self) -> list[Hinge]:
        return [Hinge(-float(self.delta), -1.0, 0.0), Hinge(float(self.delta), 0.0, 1.0)]


@dataclass(frozen=True)
class Quantile(PiecewiseLinear):
    """The pinball loss of quantile regression, ``max(tau * r, (tau - 1) * r)``.

    Parameters
    ----------
    tau : float
        The quantile, in (0, 1).
    """

    tau: float

    def __post_init__(self) -> None:
        check_between("tau", self.tau, 0, 1)

    @property
    def kinks(self) -> list[Hinge]:
        return [Hinge(0.0, float(self.tau) - 1.0, float(self.tau))]
