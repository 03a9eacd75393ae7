"""The loss of Huo and Ni for regression with stochastically bounded noise (RSBN)."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import ndtri

from cvxrobust.losses.base import Array, check_between
from cvxrobust.losses.smooth import LinearTailed

DEFAULT_ALPHA = 0.2


def alpha_from_lambda1(lambda1: float) -> float:
    """Return the share of the noise beyond ``delta`` for which ``lambda1`` is minimax: Huo and Ni (3.19).

    Parameters
    ----------
    lambda1 : float
        In (0, pi/2).
    """
    check_between("lambda1", lambda1, 0, math.pi / 2)
    return _alpha(float(lambda1))


def lambda1_from_alpha(alpha: float) -> float:
    """Invert `alpha_from_lambda1`.

    Parameters
    ----------
    alpha : float
        In (0, 1).
    """
    check_between("alpha", alpha, 0, 1)
    return _lambda1(float(alpha))


def _alpha(lambda1: float) -> float:
    return math.cos(lambda1) ** 2 / (1 + lambda1 * math.tan(lambda1))


@lru_cache
def _lambda1(alpha: float) -> float:
    # Bisection to the last bit, since importing SciPy's root finders would cost more than it does.
    low, high = 0.0, math.pi / 2
    while low < (middle := (low + high) / 2) < high:
        low, high = (middle, high) if _alpha(middle) > alpha else (low, middle)
    return low


@dataclass(frozen=True, init=False)
class RSBN(LinearTailed):
    """The RSBN loss: ``-log(cos(lambda1 * r / delta))`` for ``abs(r) <= delta``, and its tangents beyond.

    It is the minimax loss for noise that exceeds ``delta`` with probability at most ``alpha`` (Huo and Ni, 2.3).

    Parameters
    ----------
    delta : float, optional
        The bound on the noise, in the residual's units. Without it, an estimator takes the residuals' scale times
        the normal's ``1 - alpha / 2`` quantile.
    alpha : float, default 0.2
        The share of the noise that may exceed ``delta``, in (0, 1).
    lambda1 : float, optional
        The paper's shape constant, in (0, pi/2), in place of ``alpha``.
    """

    alpha: float = DEFAULT_ALPHA

    def __init__(self, delta: float | None = None, alpha: float | None = None, *, lambda1: float | None = None):
        if lambda1 is not None:
            if alpha is not None:
                raise ValueError("Give alpha or lambda1, not both: each determines the other.")
            alpha = alpha_from_lambda1(lambda1)
        elif alpha is None:
            alpha = DEFAULT_ALPHA
        check_between("alpha", alpha, 0, 1)
        object.__setattr__(self, "alpha", alpha)
        super().__init__(delta)

    @property
    def lambda1(self) -> float:
        """The shape constant that belongs to ``alpha``."""
        return _lambda1(float(self.alpha))

    @property
    def delta_in_scales(self) -> float:
        return -float(ndtri(self.alpha / 2))

    @property
    def _rate(self) -> float:
        return self.lambda1 / self.edge

    def _core(self, r: Array) -> Array:
        # Equal to -log(cos), which would round to zero for a small angle.
        return 0.5 * np.log1p(np.tan(self._rate * r) ** 2)

    def _core_slope(self, r: Array) -> Array:
        rate = self._rate
        return rate * np.tan(rate * r)

    def _core_curvature(self, slope: Array) -> Array:
        return self._rate**2 + slope * slope

    def _core_prox(self, v: Array, step: Array) -> Array:
        # Solve t + k tan(t) = z. The left side is convex, so Newton's method descends to the root from above.
        z, k = self._rate * v, step * self._rate**2
        angle = np.minimum(z / (1 + k), np.minimum(np.arctan2(z, k), self.lambda1))
        for _ in range(100):
            tangent = np.tan(angle)
            change = (angle + k * tangent - z) / (1 + k + k * tangent * tangent)
            angle = angle - change
            if not np.any(change > 1e-12 * angle):
                break
        return angle / self._rate
