"""The score function that an estimator tends to under a given noise, and the centre at which it settles.

With an intercept, the slopes of each estimator here behave like those of an M-estimate with a fixed score. Its scale
and its centre are the population values: estimating them leaves the slopes' limit law unchanged.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from cvxrobust.estimators.residual_scale import MAD_AT_NORMAL
from cvxrobust.losses import Array, Hinge, LinearTailed, Loss, PiecewiseLinear, biweight
from cvxrobust.theory.methods import Convex, HighBreakdown
from cvxrobust.theory.profiles import Profile
from cvxrobust.theory.quadrature import Noise, falling_root, quantiles


@dataclass(frozen=True)
class Score:
    """A bounded score ``psi``, smooth between its ``knots``, with steps at its ``jumps``."""

    psi: Callable[[Array], Array]
    psi_prime: Callable[[Array], Array]
    knots: Array
    largest: float
    jumps: tuple[Hinge, ...] = ()

    def mean_slope(self, noise: Noise) -> float:
        """Return the mean of the score's derivative, to which a step adds its height times the density."""
        steps = sum((jump.high - jump.low) * noise.density(float(jump.position)) for jump in self.jumps)
        return noise.mean(self.psi_prime, self.knots) + steps

    def mean_square(self, noise: Noise) -> float:
        """Return the mean of the squared score."""
        return noise.mean(lambda r: self.psi(r) ** 2, self.knots)


def settled_score(method: Convex | HighBreakdown, noise: Noise) -> tuple[Score, Noise]:
    """Return the method's score, and the noise as measured from the method's intercept."""
    if isinstance(method, Convex):
        return _settle(lambda law: _convex_score(method, law), noise)
    # A bounded loss has its optimum at the centre of a symmetric, unimodal law. Otherwise there may be several.
    if noise.is_symmetric_unimodal():
        return _bounded_score(method, noise), noise
    if method.kind != "MM":
        starts = map(noise.about, quantiles(noise.distribution, np.linspace(0.04, 0.96, 24)))
        best = min(starts, key=lambda law: _criterion(method, law))
        return _settle(lambda law: _bounded_score(method, law), best)
    _, first_stage = settled_score(HighBreakdown("S", method.breakdown), noise)
    frozen = _bounded_score(method, first_stage)
    return _settle(lambda law: frozen, first_stage)


def _settle(score_of: Callable[[Noise], Score], noise: Noise) -> tuple[Score, Noise]:
    """Move the centre downhill until the score has mean zero."""

    def pull(shift: float) -> float:
        law = noise.about(noise.centre + shift)
        score = score_of(law)
        residuals, weights = law.rule(score.knots)
        values = score.psi(residuals)
        total = float(weights @ values)
        return total if abs(total) > 1e-12 * (weights @ np.abs(values)) else 0.0

    law = noise.about(noise.centre + falling_root(pull, 0.0, noise.spread / 16))
    return score_of(law), law


def _convex_score(method: Convex, noise: Noise) -> Score:
    loss: Loss = method.loss
    jumps: tuple[Hinge, ...] = ()
    if isinstance(loss, PiecewiseLinear):
        jumps = tuple(loss.kinks)
        knots = np.array([jump.position for jump in jumps])
    elif isinstance(loss, LinearTailed):
        edge = loss.delta or _delta_from_noise(loss.delta_in_scales, method.scale, noise)
        loss = replace(loss, delta=edge)
        # For a small alpha, RSBN's score has a pole just beyond delta.
        knots = np.outer([-edge, edge], 1 - np.append(0.25 ** np.arange(12), 0)).ravel()
    else:
        raise TypeError(f"The theory covers the losses of cvxrobust; got {loss!r}.")
    return Score(loss.psi, loss.psi_prime, knots, float(np.abs(loss.psi([-np.inf, np.inf])).max()), jumps)


def _delta_from_noise(multiple: float, scale: str, noise: Noise) -> float:
    if scale == "mad":
        return multiple * noise.scale_at(lambda u: np.abs(u) > 1, 0.5) / MAD_AT_NORMAL
    if scale == "proposal2":
        level = stats.chi2.cdf(multiple**2, 3) / multiple**2 + stats.chi2.sf(multiple**2, 1)
        return noise.scale_at(lambda u: np.minimum(np.abs(u), 1) ** 2, level)
    raise ValueError(f"scale must be 'mad' or 'proposal2'; got {scale!r}.")


def _criterion(method: HighBreakdown, noise: Noise) -> float:
    """Return an increasing function of what S, CM or tau minimises."""
    profile = Profile.of(noise)
    s = profile.cutoff(method.breakdown)
    if method.kind == "CM":
        return profile.cm_minimum(method.constant, s)[0]
    return s * math.sqrt(profile.g(method.constant * s))


def _bounded_score(method: HighBreakdown, noise: Noise) -> Score:
    profile = Profile.of(noise)
    s = profile.cutoff(method.breakdown)
    wide = profile.cm_minimum(method.constant, s)[1] if method.kind == "CM" else method.constant * s
    # Tau's score adds a multiple of its scale's own (Yohai and Zamar 1988).
    mix = (2 * profile.g(wide) - profile.phi(wide)) / profile.phi(s) * method.constant if method.kind == "tau" else 0.0

    def psi(r: Array) -> Array:
        return mix * biweight.psi(r / s) + biweight.psi(r / wide)

    def psi_prime(r: Array) -> Array:
        return mix * biweight.psi_prime(r / s) / s + biweight.psi_prime(r / wide) / wide

    # The largest value is the wide score's own peak, or lies inside the narrow cutoff.
    grid = np.linspace(0, s, 4001)
    largest = max(psi(grid).max(), psi(np.array(wide / math.sqrt(5))))
    return Score(psi, psi_prime, np.array([-wide, -s, s, wide]), float(largest))
