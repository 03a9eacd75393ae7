"""The biweight's tuning constants, from a breakdown point and an efficiency under standard normal noise.

Inside the cutoff the biweight is a polynomial in ``u**2``, so every expectation here is a sum of truncated normal
moments. The notation is that of Berrendero, Mendes and Tyler (2007): for ``u = Z / s``, ``g(s) = E rho(u)`` and
``phi(s) = E u psi(u) = -s g'(s)``.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import erfc, gammainc

from cvxrobust.losses.base import Array, check_between, floats

# Coefficients of the rising powers of u**2, inside the cutoff.
RHO = np.array([0.0, 3.0, -3.0, 1.0])
U_PSI = np.array([0.0, 6.0, -12.0, 6.0])
_ODD_FACTORIALS = np.array([1.0, 1.0, 3.0, 15.0, 105.0, 945.0])
# An efficiency this close to the S-estimate's own asks for the S-estimate.
_SAME_EFFICIENCY = 1e-8


def normal_mean_rho(s: ArrayLike) -> Array:
    """Return ``g(s)``, the mean of ``rho(Z / s)`` for a standard normal ``Z`` and positive cutoffs ``s``."""
    return _inner_mean(RHO, s) + erfc(floats(s) / math.sqrt(2))


def normal_mean_u_psi(s: ArrayLike) -> Array:
    """Return ``phi(s)``, the mean of ``u * psi(u)`` for ``u = Z / s`` and a standard normal ``Z``."""
    return _inner_mean(U_PSI, s)


@lru_cache
def normal_efficiency(s: float) -> float:
    """Return the efficiency of the biweight M-estimate whose cutoff is ``s`` standard deviations."""
    # By Stein's identity, E psi'(Z / s) = s**2 phi(s).
    return float((s * normal_mean_u_psi(s)) ** 2 / _mean_psi_product(s, s))


def s_cutoff(breakdown: float) -> float:
    """Return the cutoff, in standard deviations, at which the mean of ``rho`` is ``breakdown``: 1.5476 for 0.5."""
    return _s_cutoff(checked_breakdown(breakdown))


def mm_cutoff(efficiency: float, breakdown: float | None = None) -> float:
    """Return the cutoff, in standard deviations, of a biweight M-estimate with this efficiency: 4.6851 for 0.95.

    Given the ``breakdown`` of the S stage, it refuses a cutoff below that stage's, which could break down sooner.
    """
    check_between("efficiency", efficiency, 0, 1)
    if breakdown is None:
        return _mm_cutoff(float(efficiency))
    least = s_cutoff(breakdown)
    own = normal_efficiency(least)
    if efficiency < own - _SAME_EFFICIENCY:
        raise ValueError(
            f"efficiency={efficiency!r} is below the {own:.6f} that the S-estimate with breakdown={breakdown!r} "
            "already has. Raise efficiency or breakdown, or use SRegressor."
        )
    return least if efficiency < own + _SAME_EFFICIENCY else _mm_cutoff(float(efficiency))


def cm_constant(breakdown: float, efficiency: float) -> float:
    """Return the ``c`` of the CM-estimate's objective ``c * mean(rho(r / s)) + log(s)``: 4.8277 for 0.5 and 0.95."""
    return _cm_constant(s_cutoff(breakdown), mm_cutoff(efficiency, breakdown))


def tau_cutoff(breakdown: float, efficiency: float) -> float:
    """Return the tau-estimate's second cutoff, in standard deviations: 6.0400 for 0.5 and 0.95."""
    first = s_cutoff(breakdown)
    return first if mm_cutoff(efficiency, breakdown) == first else _tau_cutoff(first, float(efficiency))


def checked_breakdown(breakdown: float) -> float:
    """Return ``breakdown`` as a float, or raise if no estimator can have it."""
    if not (isinstance(breakdown, Real) and 0 < float(breakdown) <= 0.5):
        raise ValueError(f"breakdown must be a number in (0, 0.5]; got {breakdown!r}.")
    return float(breakdown)


@lru_cache
def _s_cutoff(breakdown: float) -> float:
    # rho(u) <= 3 u**2 gives the upper end.
    return _root(lambda s: normal_mean_rho(s) - breakdown, 1.0, 2 * math.sqrt(3 / breakdown))


@lru_cache
def _mm_cutoff(efficiency: float) -> float:
    return _root(lambda s: normal_efficiency(s) - efficiency, 1e-8, 1e8)


@lru_cache
def _cm_constant(bound: float, cutoff: float) -> float:
    # The objective's slope is (1 - c phi(s)) / s, so it has a minimum at the cutoff only beyond the peak of phi,
    # and that minimum must also be lower than the objective at the bound.
    peak = _root(lambda s: _inner_mean(U_PSI * np.arange(4), s), 1.0, 3.0)  # -s phi'(s) / 2
    if cutoff == bound or bound >= peak:
        return 1 / float(normal_mean_u_psi(max(cutoff, peak)))

    def excess(s: float) -> Array:
        return (normal_mean_rho(s) - normal_mean_rho(bound)) / normal_mean_u_psi(s) + math.log(s / bound)

    jump = _root(excess, peak, 10.0) if excess(peak) > 0 else peak
    if cutoff < jump:
        wanted, below, above = map(normal_efficiency, (cutoff, bound, jump))
        raise ValueError(
            f"No CM-estimate with breakdown={normal_mean_rho(bound):.6g} has efficiency={wanted:.6g}: "
            f"its efficiency jumps from {below:.6f} to {above:.6f} as c grows. "
            "Ask for more, or use SRegressor, MMRegressor or TauRegressor."
        )
    return 1 / float(normal_mean_u_psi(cutoff))


@lru_cache
def _tau_cutoff(first: float, efficiency: float) -> float:
    return _root(lambda second: _tau_efficiency(first, second) - efficiency, first, 1e8)


def _tau_efficiency(first: float, second: float) -> float:
    # The score is mix * psi(z / first) + psi(z / second) / ratio (Yohai and Zamar 1988).
    ratio = second / first
    phi_first, phi_second = normal_mean_u_psi(first), normal_mean_u_psi(second)
    mix = (_inner_mean(2 * RHO - U_PSI, second) + 2 * erfc(second / math.sqrt(2))) / phi_first
    mean_square = (
        mix**2 * _mean_psi_product(first, first)
        + 2 * mix / ratio * _mean_psi_product(first, second)
        + _mean_psi_product(second, second) / ratio**2
    )
    return float((first * (mix * phi_first + phi_second)) ** 2 / mean_square)


def _mean_psi_product(small: float, large: float) -> Array:
    """Return the mean of ``psi(Z / small) * psi(Z / large)``."""
    shrink = small / large
    return _inner_mean(np.convolve(U_PSI, U_PSI[1:] * shrink ** np.array([1, 3, 5])), small)


def _inner_mean(coefficients: Array, s: ArrayLike) -> Array:
    """Return the mean of a polynomial in ``(Z / s)**2``, counted as zero beyond the cutoff."""
    square = floats(s)[..., None] ** 2
    powers = np.arange(len(coefficients))
    return (gammainc(powers + 0.5, square / 2) * square**-powers) @ (coefficients * _ODD_FACTORIALS[powers])


def _root(function: Callable[[float], Array | float], low: float, high: float) -> float:
    from scipy.optimize import brentq

    return math.exp(brentq(lambda t: function(math.exp(t)), math.log(low), math.log(high), xtol=1e-15))
