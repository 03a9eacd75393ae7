"""Expectations under any continuous SciPy distribution.

The support is cut once into panels on which Gauss-Legendre quadrature integrates the density to rounding error. An
expectation then adds the knots of its integrand as further cuts, and evaluates the density in one vectorised call.
Panels are laid out from the law's median and quartiles, so its location and units cannot matter.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq

from cvxrobust.losses.base import Array, floats

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(16)
_PANEL_TOLERANCE = 1e-13
_MOST_PANELS = 20_000


@dataclass(frozen=True)
class Noise:
    """The law of ``Z - centre``, for a SciPy distribution of ``Z``, ready for integration."""

    distribution: Any
    centre: float
    spread: float
    """Half the interquartile range."""
    edges: Array
    """The panels' ends, in terms of ``Z``."""
    rough: bool
    """Whether the density alone misses some mass, so that each panel takes its own from the distribution function."""

    @classmethod
    def of(cls, distribution: Any) -> "Noise":
        """Return the distribution, centred at its median."""
        low, median, high = quantiles(distribution, [0.25, 0.5, 0.75])
        spread = (high - low) / 2
        reach = spread * np.concatenate([2.0 ** np.arange(-1, 8), 4.0 ** np.arange(4, 60)])
        edges = np.unique(np.clip(median + np.concatenate([-reach, [0], reach]), *distribution.support()))
        edges = _refine(distribution, edges, lambda a, b: _mass_of_halves(distribution, a, b))
        mass = _mass(distribution, edges[:-1], edges[1:])
        if rough := bool(abs(mass.sum() - 1) > 1e-9):
            # A spike, a jump or a pole fell between the nodes; the distribution function cannot miss it.
            edges = _refine(distribution, edges, lambda a, b: distribution.cdf(b) - distribution.cdf(a))
            mass = np.diff(distribution.cdf(edges))
        if not abs(mass.sum() - 1) < 1e-6:
            raise ValueError(f"noise is no distribution on the line: its total mass came to {mass.sum():.8g}.")
        held = np.flatnonzero(mass > 1e-30)
        return cls(distribution, float(median), float(spread), edges[held[0] : held[-1] + 2], rough)

    def about(self, centre: float) -> "Noise":
        """Return the same law, measured from another centre."""
        return replace(self, centre=centre)

    def rule(self, knots: ArrayLike) -> tuple[Array, Array]:
        """Return residuals and weights that integrate a function which is smooth between the ``knots``."""
        edges = np.union1d(self.edges, np.clip(self.centre + floats(knots), self.edges[0], self.edges[-1]))
        nodes, weights = _rule(self.distribution, edges[:-1], edges[1:])
        if self.rough:
            weights += 1e-300  # a panel may be too narrow to hold a node
            weights *= (np.diff(self.distribution.cdf(edges)) / weights.sum(axis=1))[:, None]
        return nodes.ravel() - self.centre, weights.ravel()

    def mean(self, function: Callable[[Array], Array], knots: ArrayLike) -> float:
        """Return the expectation of a bounded function of the residual that is smooth between the ``knots``."""
        residuals, weights = self.rule(knots)
        return float(weights @ function(residuals))

    def density(self, residual: float) -> float:
        """Return the density at one residual."""
        value = float(self.distribution.pdf(self.centre + residual))
        if math.isnan(value):
            raise ValueError(f"The density of noise is NaN at {self.centre + residual:g}, where the loss has a kink.")
        return value

    def scale_at(self, function: Callable[[Array], Array], level: float) -> float:
        """Return the ``s`` at which ``function(residual / s)`` has mean ``level``, for a mean that falls with ``s``."""
        return solve_scale(lambda s: self.mean(lambda r: function(r / s), [-s, s]), level, self.spread)

    def is_symmetric_unimodal(self) -> bool:
        """Tell whether the density is even about the centre and never rises away from it."""
        distance = np.sort(np.abs(self.rule([])[0]))
        left, right = (_density(self.distribution, self.centre + side * distance) for side in (-1, 1))
        slack = 1e-9 / self.spread
        return bool(np.all(np.abs(left - right) <= slack) and np.all(np.diff(right) <= slack))


def quantiles(distribution: Any, levels: ArrayLike) -> Array:
    """Return quantiles of a frozen distribution, or of one of SciPy's newer random variables; refuse anything else."""
    inverse = getattr(distribution, "ppf", None) or getattr(distribution, "icdf", None)
    if inverse is None or not hasattr(distribution, "pdf") or isinstance(distribution, type):
        raise TypeError(
            f"noise must be a continuous distribution of scipy.stats, such as scipy.stats.t(3); got {distribution!r}."
        )
    if getattr(distribution, "numargs", 0):
        raise TypeError(f"noise lacks its shape parameters ({distribution.shapes}): freeze it, as in scipy.stats.t(3).")
    if np.ndim(distribution.support()[0]):
        raise ValueError("noise must be one distribution, but its parameters are arrays.")
    values = floats(inverse(floats(levels)))
    if not (np.all(np.isfinite(values)) and values[0] < values[-1]):
        raise ValueError(f"noise has invalid parameters: its quantiles are {values}.")
    return values


def solve_scale(falling: Callable[[float], float], level: float, guess: float) -> float:
    """Return the positive ``s`` at which a decreasing function equals ``level``."""

    def excess(t: float) -> float:
        return falling(guess * math.exp(t)) - level

    return guess * math.exp(falling_root(excess, 0.0, 1.0))


def falling_root(function: Callable[[float], float], start: float, step: float) -> float:
    """Return a point at which ``function`` passes from positive to negative, searching outwards from ``start``."""
    value = function(start)
    step = math.copysign(step, value)
    tolerance = 1e-14 * abs(step)
    while value != 0:
        beyond = function(start + step)
        if not beyond * math.copysign(1, value) > 0:
            return brentq(function, start, start + step, xtol=tolerance, maxiter=500)
        start, value, step = start + step, beyond, 2 * step
    return start


def _refine(distribution: Any, edges: Array, reference: Callable[[Array, Array], Array]) -> Array:
    """Halve the panels until the quadrature of each agrees with its ``reference`` mass."""
    low, high = edges[:-1], edges[1:]
    # The last few hundred rounds only approach a pole of the density at zero.
    for _ in range(400):
        middle = (low + high) / 2
        with np.errstate(all="ignore"):
            wrong = np.abs(_mass(distribution, low, high) - reference(low, high)) > _PANEL_TOLERANCE
        wrong &= (low < middle) & (middle < high)
        if not wrong.any() or edges.size + wrong.sum() > _MOST_PANELS:
            break
        low, middle, high = low[wrong], middle[wrong], high[wrong]
        edges = np.union1d(edges, middle)
        low, high = np.concatenate([low, middle]), np.concatenate([middle, high])
    return edges


def _mass_of_halves(distribution: Any, low: Array, high: Array) -> Array:
    middle = (low + high) / 2
    return _mass(distribution, low, middle) + _mass(distribution, middle, high)


def _mass(distribution: Any, low: Array, high: Array) -> Array:
    return _rule(distribution, low, high)[1].sum(axis=1)


def _rule(distribution: Any, low: Array, high: Array) -> tuple[Array, Array]:
    half = (high - low)[:, None] / 2
    nodes = low[:, None] + half * (1 + _NODES)
    return nodes, half * _WEIGHTS * _density(distribution, nodes)


def _density(distribution: Any, points: Array) -> Array:
    # Many densities overflow far out in a tail, and some at a pole. Neither place holds any mass.
    with np.errstate(all="ignore"):
        values = distribution.pdf(points)
    return np.where(np.isfinite(values), values, 0.0)
