"""The slope and the spread of the score ``psi``, from which every covariance formula is made.

A kinked loss has no second derivative at the residuals. Its mean slope is the noise's density at the kinks, which is
estimated from the residuals nearby (Powell's method), in a window that holds half the share of the rows that Hall and
Sheather advise: theirs blurs the density of rows with little noise, and so inflates the errors.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtri

from cvxrobust.inference.equation import EstimatingEquation, Unavailable
from cvxrobust.inference.fit import Fitted, Weighting
from cvxrobust.losses import Array
from cvxrobust.solvers.rows import Rows

# Distances from a kink are counted on a logarithmic grid, so that their quantiles come from sums over blocks.
OCTAVES, BINS_PER_OCTAVE = 32, 16
BINS = 2 * OCTAVES * BINS_PER_OCTAVE
FEWEST_NEAR_KINK = 4


@dataclass(frozen=True, eq=False)
class Scores:
    """The score function of a fit, and its averages over the rows.

    Attributes
    ----------
    slope : float
        The mean of ``psi_prime``.
    correction : float
        Huber's factor for a standard error: a fit settles where ``psi_prime`` happens to be large.
    variance : float
        The variance of ``psi``, allowing for the fitted coefficients.
    df : float
        The degrees of freedom of a standard error.
    bandwidth : float
        For a kinked loss, the half-width of the window about a kink.
    """

    x: Array
    equation: EstimatingEquation
    weighting: Weighting
    zero: float
    slope: float = np.nan
    correction: float = 1.0
    variance: float = np.nan
    df: float = np.nan
    bandwidth: float = np.nan

    @classmethod
    def of(cls, fit: Fitted, rank: int) -> "Scores":
        """Average over the rows of a fit that has ``rank`` free coefficients."""
        scores = cls(fit.x, fit.equation, fit.weighting, fit.zero)
        return _kinked(scores, fit, rank) if fit.equation.kinks else _smooth(scores, fit, rank)

    @property
    def is_quantile(self) -> bool:
        """Whether the score's variance is known, which is better than any estimate of it."""
        return len(self.equation.kinks) == 1 and self.equation.kinks[0].softness == 0

    def on_kink(self, r: Array) -> Array:
        """Return which residuals lie on a kink, where the fit put them, and so say nothing of the noise."""
        found = np.zeros(len(r), dtype=bool)
        for kink in self.equation.kinks:
            found |= np.abs(r - kink.position) <= self.zero
        return found

    def slopes(self, r: Array) -> Array:
        """Return ``psi_prime``, with each jump of ``psi`` spread over the window."""
        if not self.equation.kinks:
            return self.equation.psi_prime(r)
        return np.sum([(k.high - k.low) * _kernel(r - k.position, self.bandwidth) for k in self.equation.kinks], axis=0)

    def broad_slopes(self, r: Array) -> Array:
        """Return a quantile's ``psi_prime`` with its jump spread by Cauchy's kernel, so that every row has a say."""
        (kink,) = self.equation.kinks
        return (kink.high - kink.low) / (np.pi * self.bandwidth) * (1 / np.hypot(1, r / self.bandwidth)) ** 2


def density_df(df: Any, near: Any) -> Any:
    """Return ``df``, lowered for the noise of a density that rests on ``near`` residuals."""
    # The density's relative variance is 1 / near, and a standard error's is 1 / (2 df). That gives a factor of 2,
    # but inverting a noisy density already lengthens the intervals; 1.5 centres their coverage in simulations.
    return 1 / (1 / df + 1.5 / near)


def _kernel(distances: Array, bandwidth: float) -> Array:
    return (np.abs(distances) <= bandwidth) / (2 * bandwidth)


def _smooth(scores: Scores, fit: Fitted, rank: int) -> Scores:
    count = fit.weighting.count
    squares, slopes, squared_slopes = fit.rows.reduce(partial(_smooth_sums, scores))
    if not slopes > 0:
        raise Unavailable("too few residuals lie where the loss is curved. Use a larger delta, or cov='bootstrap'.")
    return replace(
        scores,
        slope=slopes / count,
        correction=1 + rank * max(count * squared_slopes / slopes**2 - 1, 0.0) / (count - 1),
        variance=squares / (count - rank),
        df=count - rank,
    )


def _smooth_sums(scores: Scores, block: Rows) -> Array:
    r, weights = block.residuals(scores.x), scores.weighting.of(block)[0]
    slopes = scores.equation.psi_prime(r)
    return np.array([weights @ scores.equation.psi(r) ** 2, weights @ slopes, weights @ slopes**2])


def _kinked(scores: Scores, fit: Fitted, rank: int) -> Scores:
    kinks, count = fit.equation.kinks, fit.weighting.count
    histogram, (on_kink, squares, squared_weights) = fit.rows.reduce(partial(_kink_sums, scores))
    informative, jump = count - on_kink, kinks[0].high - kinks[0].low
    worth = count / squared_weights  # what an observation is worth under uneven weights
    variance = -kinks[0].low * kinks[0].high if scores.is_quantile else squares / max(informative, 1)
    tail = min(-kinks[0].low, kinks[0].high) / jump if len(kinks) == 1 else variance / 2
    if 2 * tail * informative * worth < FEWEST_NEAR_KINK:
        raise Unavailable(
            "this loss's errors rest on the noise's density at its kink, and too few residuals lie beyond it. "
            "Use more rows, or a smooth loss such as Huber()."
        )
    inside = max(len(kinks) * _hall_sheather(tail, informative * worth) * informative, FEWEST_NEAR_KINK / worth)
    if on_kink > 4 * rank + inside / 2:
        raise Unavailable(
            f"{on_kink / count:.0%} of the residuals are tied on a kink of the loss, so the noise has no density "
            "there. Use a smooth loss such as Huber()."
        )
    below, edges = (
        np.cumsum(histogram),
        fit.equation.scale * 2.0 ** (np.arange(1, BINS + 1) / BINS_PER_OCTAVE - OCTAVES),
    )
    last = np.argmax((below >= inside * (1 - 1e-9)) & (edges >= kinks[0].softness * kinks[0].high))
    near, bandwidth = below[last] + on_kink, edges[last]
    slope, df = jump * near / (2 * bandwidth * count), density_df(count - rank, worth * near)
    return replace(scores, slope=slope, variance=variance, df=df, bandwidth=bandwidth)


def _kink_sums(scores: Scores, block: Rows) -> tuple[Array, Array]:
    r, (weights, own) = block.residuals(scores.x), scores.weighting.of(block)
    on_kink, histogram = scores.on_kink(r), np.zeros(BINS)
    counted = weights * ~on_kink
    for kink in scores.equation.kinks:
        octaves = np.log2(np.maximum(np.abs(r - kink.position), scores.zero)) - np.log2(scores.equation.scale)
        bins = np.clip((octaves + OCTAVES) * BINS_PER_OCTAVE, 0, BINS - 1).astype(np.intp)
        histogram += np.bincount(bins, counted, BINS)
    return histogram, np.array([weights @ on_kink, counted @ scores.equation.psi(r) ** 2, weights @ own])


def _hall_sheather(tail: float, count: float) -> float:
    """Return the share of the rows to take on each side of the quantile with ``tail`` beyond it, for 95% intervals."""
    z = ndtri(tail)
    curvature = 1.5 * np.exp(-z * z) / (2 * np.pi) / (2 * z * z + 1)
    return float(min((ndtri(0.975) ** 2 * curvature / count) ** (1 / 3), tail))
