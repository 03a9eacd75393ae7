"""Tukey's biweight, as elementwise functions of ``u = residual / cutoff``.

The loss rises from 0 to its maximum of 1 at ``abs(u) = 1``. Each function clips ``u`` before it squares it, so huge and
infinite arguments are safe; NaN gives NaN. The work is done in place, since a search calls these on large matrices.
"""

from numpy.typing import ArrayLike

from cvxrobust.losses.base import Array, floats


def rho(u: ArrayLike) -> Array:
    """Return ``1 - (1 - u**2)**3`` inside the cutoff, and 1 outside."""
    square = _clip(u)
    square *= square
    # Horner's form, in which a small u does not round to zero.
    value = square - 3.0
    value *= square
    value += 3.0
    value *= square
    return value


def psi(u: ArrayLike) -> Array:
    """Return the derivative of `rho`: ``6 * u * (1 - u**2)**2`` inside the cutoff, and 0 outside."""
    inside = _clip(u)
    value = inside * inside
    value -= 1.0
    value *= value
    value *= inside
    value *= 6.0
    return value


def psi_prime(u: ArrayLike) -> Array:
    """Return the derivative of `psi`: ``6 * (1 - u**2) * (1 - 5 * u**2)`` inside the cutoff, and 0 outside."""
    gap = _clip(u)
    gap *= gap
    gap -= 1.0
    value = 30.0 * gap
    value += 24.0
    value *= gap
    return value


def weight(u: ArrayLike) -> Array:
    """Return ``psi(u) / (2 * u)``, the slope of `rho` in ``u**2``: ``3 * (1 - u**2)**2`` inside, and 0 outside."""
    value = _clip(u)
    value *= value
    value -= 1.0
    value *= value
    value *= 3.0
    return value


def _clip(u: ArrayLike) -> Array:
    return floats(u).clip(-1.0, 1.0)
