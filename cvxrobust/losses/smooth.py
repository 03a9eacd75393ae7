"""Differentiable losses: least squares, and those with a curved core and linear tails."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from cvxrobust.losses.base import Array, Hinge, Loss, check_between, floats


@dataclass(frozen=True)
class Squared(Loss):
    """The least-squares loss, ``r**2``. It is not robust, and is here for comparison."""

    def rho(self, r: ArrayLike) -> Array:
        return floats(r) ** 2

    def psi(self, r: ArrayLike) -> Array:
        return 2 * floats(r)

    def psi_prime(self, r: ArrayLike) -> Array:
        return np.full_like(floats(r), 2.0)

    def prox(self, v: ArrayLike, step: ArrayLike = 1.0) -> Array:
        return floats(v) / (1 + 2 * floats(step))

    def hinges(self, r: Array) -> list[Hinge]:
        return [Hinge(0.0, -np.inf, np.inf, 0.5)]


@dataclass(frozen=True)
class LinearTailed(Loss):
    """An even loss that is curved on ``[-delta, delta]`` and continues along its tangents outside.

    A subclass gives the core: its value, slope, curvature and proximal map.
    """

    delta: float | None = None

    def __post_init__(self) -> None:
        if self.delta is not None:
            check_between("delta", self.delta, 0, np.inf)

    @property
    @abstractmethod
    def delta_in_scales(self) -> float:
        """The multiple of the residuals' scale that an estimator takes for ``delta=None``."""

    @abstractmethod
    def _core(self, r: Array) -> Array: ...

    @abstractmethod
    def _core_slope(self, r: Array) -> Array: ...

    @abstractmethod
    def _core_curvature(self, slope: Array) -> Array | float: ...

    @abstractmethod
    def _core_prox(self, v: Array, step: Array) -> Array: ...

    @property
    def edge(self) -> float:
        """``delta``, which must be known by now."""
        if self.delta is None:
            raise ValueError(f"{self!r} has no delta. Give one, or let an estimator take it from the data.")
        return float(self.delta)

    @cached_property
    def tail_slope(self) -> float:
        """The largest value of ``psi``."""
        return float(self._core_slope(floats(self.edge)))

    @property
    def central_curvature(self) -> float:
        """``psi_prime(0)``."""
        return float(self._core_curvature(floats(0.0)))

    def rho(self, r: ArrayLike) -> Array:
        size = np.abs(floats(r))
        inside = np.minimum(size, self.edge)
        return self._core(inside) + self.tail_slope * (size - inside)

    def psi(self, r: ArrayLike) -> Array:
        return self._core_slope(self._clip(r))

    def psi_prime(self, r: ArrayLike) -> Array:
        return self.derivatives(floats(r))[1]

    def derivatives(self, r: Array) -> tuple[Array, Array]:
        inside = self._clip(r)
        slope = self._core_slope(inside)
        return slope, (inside == r) * self._core_curvature(slope)

    def prox(self, v: ArrayLike, step: ArrayLike = 1.0) -> Array:
        v, step = floats(v), floats(step)
        reach = self.edge + step * self.tail_slope
        inside = np.minimum(np.abs(v), reach)
        return np.copysign(self._core_prox(inside, step) + (np.abs(v) - inside), v)

    def hinges(self, r: Array) -> list[Hinge]:
        inside = self._clip(r)
        slope = self._core_slope(inside)
        softness = 1 / self._core_curvature(slope)
        return [Hinge(inside - softness * slope, -self.tail_slope, self.tail_slope, softness)]

    def _clip(self, r: ArrayLike) -> Array:
        edge = self.edge
        return np.minimum(np.maximum(floats(r), -edge), edge)


@dataclass(frozen=True)
class Huber(LinearTailed):
    """Huber's loss: ``r**2`` for ``abs(r) <= delta``, and ``2 * delta * abs(r) - delta**2`` beyond.

    Parameters
    ----------
    delta : float, optional
        The threshold, in the residual's units. Without it, an estimator takes 1.345 times the residuals' scale,
        which is 95% efficient under normal noise.
    """

    @property
    def delta_in_scales(self) -> float:
        return 1.345

    def _core(self, r: Array) -> Array:
        return r * r

    def _core_slope(self, r: Array) -> Array:
        return 2 * r

    def _core_curvature(self, slope: Array) -> float:
        return 2.0

    def _core_prox(self, v: Array, step: Array) -> Array:
        return v / (1 + 2 * step)
