"""The mean of a bounded loss as a function of its cutoff, from which all of the high-breakdown theory follows.

In the notation of Berrendero, Mendes and Tyler, ``g(s) = E rho(Z / s)`` and ``phi(s) = -s g'(s)``.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import brentq, minimize_scalar
from scipy.special import erfc, hyp2f1

from cvxrobust.losses import biweight, tuning
from cvxrobust.theory.quadrature import Noise, solve_scale


@dataclass(frozen=True)
class Profile:
    """The functions ``g`` and ``phi`` of one loss under one law, whose typical size is ``unit``."""

    g: Callable[[float], float]
    phi: Callable[[float], float]
    unit: float = 1.0

    @classmethod
    def of(cls, noise: Noise) -> "Profile":
        """Return the biweight's profile under any noise."""
        return cls(
            lambda s: noise.mean(lambda r: biweight.rho(r / s), [-s, s]),
            lambda s: noise.mean(lambda r: r / s * biweight.psi(r / s), [-s, s]),
            noise.spread,
        )

    def cutoff(self, level: float) -> float:
        """Return the ``s`` at which ``g(s)`` equals ``level``: the M-scale."""
        return solve_scale(self.g, level, self.unit)

    def cm_minimum(self, c: float, bound: float) -> tuple[float, float]:
        """Return the least value of ``c * g(s) + log(s)`` over ``s >= bound``, and the ``s`` that attains it."""
        return min((c * self.g(s) + math.log(s), s) for s in [bound, *self._local_minima(c, bound)])

    def _local_minima(self, c: float, bound: float) -> list[float]:
        # The slope is (1 - c phi(s)) / s. Walk upwards until log(s) alone exceeds the least value seen.
        minima, least = [], math.inf
        s, was_falling, ratio = bound, False, 1.05
        while math.log(s / ratio) < least:
            falling = c * self.phi(s) > 1
            if was_falling and not falling:
                minima.append(self._stationary(c, s / ratio, s))
            least = min(least, c * self.g(s) + math.log(s))
            s, was_falling = s * ratio, falling
        return minima

    def _stationary(self, c: float, low: float, high: float) -> float:
        return brentq(lambda s: c * self.phi(s) - 1, low, high, xtol=1e-15 * low)


@dataclass(frozen=True)
class SinglePeaked(Profile):
    """A profile whose ``phi`` has one peak, as the paper assumes, so that CM's objective has one inner minimum."""

    @cached_property
    def peak(self) -> float:
        """Where ``phi`` is largest: the paper's ``sigma_M``."""
        return float(minimize_scalar(lambda s: -self.phi(s), bracket=(0.5, 1.5, 10.0), tol=1e-10).x)

    def _local_minima(self, c: float, bound: float) -> list[float]:
        start = max(bound, self.peak)
        # phi falls at least as fast as 2 / s in all three profiles below.
        return [self._stationary(c, start, start + 2 * c)] if c * self.phi(start) > 1 else []


def _cauchy_inner_mean(coefficients: np.ndarray, s: float) -> float:
    """Return the mean of a polynomial in ``(Z / s)**2`` for a standard Cauchy ``Z``, counted as zero beyond ``s``."""
    half = np.arange(len(coefficients)) + 0.5
    return float(s / math.pi * coefficients @ (hyp2f1(1, half, half + 1, -s * s) / half))


NORMAL = SinglePeaked(lambda s: float(tuning.normal_mean_rho(s)), lambda s: float(tuning.normal_mean_u_psi(s)))
CAUCHY = SinglePeaked(
    lambda s: _cauchy_inner_mean(tuning.RHO, s) + 2 / math.pi * math.atan(1 / s),
    lambda s: _cauchy_inner_mean(tuning.U_PSI, s),
)
# The loss that is 1 beyond the cutoff and 0 inside, whose S-estimate is least median (or any quantile) of squares.
NORMAL_STEP = SinglePeaked(
    lambda s: float(erfc(s / math.sqrt(2))), lambda s: math.sqrt(2 / math.pi) * s * math.exp(-s * s / 2)
)
