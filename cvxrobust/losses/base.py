"""What every loss offers, and the checks on its constants."""

from abc import ABC, abstractmethod
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


class Hinge(NamedTuple):
    """The function of ``r`` whose slope is ``(r - position) / softness``, clipped to ``[low, high]``.

    With no softness it is a kink. Sums of hinges are the form in which the solver holds the rows that it keeps.
    """

    position: float | Array
    low: float
    high: float
    softness: float | Array = 0.0


class Loss(ABC):
    """A convex function of the residual, zero at zero. Every method is elementwise."""

    @abstractmethod
    def rho(self, r: ArrayLike) -> Array:
        """Return the loss at the residuals ``r``."""

    @abstractmethod
    def psi(self, r: ArrayLike) -> Array:
        """Return the derivative of the loss; at a kink, the subgradient nearest to zero."""

    @abstractmethod
    def psi_prime(self, r: ArrayLike) -> Array:
        """Return the second derivative of the loss, or zero where there is none."""

    @abstractmethod
    def prox(self, v: ArrayLike, step: ArrayLike = 1.0) -> Array:
        """Return the ``u`` that minimises ``step * rho(u) + (u - v)**2 / 2``."""

    @abstractmethod
    def hinges(self, r: Array) -> list[Hinge]:
        """Return hinges whose sum has the slope and curvature of the loss at ``r``, and its slopes at infinity."""

    def derivatives(self, r: Array) -> tuple[Array, Array]:
        """Return ``psi`` and ``psi_prime`` together, for losses in which they share work."""
        return self.psi(r), self.psi_prime(r)

    def __call__(self, r: ArrayLike) -> Array:
        """Return ``rho(r)``."""
        return self.rho(r)


def check_between(name: str, value: Any, low: float, high: float) -> None:
    """Raise unless ``value`` is a real number strictly between ``low`` and ``high``."""
    if not (isinstance(value, float | Real) and low < float(value) < high):
        wanted = "a positive, finite number" if (low, high) == (0, np.inf) else f"a number in ({low:g}, {high:g})"
        raise ValueError(f"{name} must be {wanted}; got {value!r}.")


def floats(values: ArrayLike) -> Array:
    """Return ``values`` in double precision, without a copy where they already are."""
    return np.asarray(values, dtype=float)
