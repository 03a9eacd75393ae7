"""The least informative law among stochastically bounded noises (Huo and Ni, section 3), and the tuning of RSBN."""

import math
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from scipy import stats
from scipy.optimize import brentq, minimize_scalar

from cvxrobust.losses import RSBN, Array, lambda1_from_alpha
from cvxrobust.losses.base import check_between
from cvxrobust.losses.rsbn import DEFAULT_ALPHA
from cvxrobust.theory import asymptotics
from cvxrobust.theory.quadrature import solve_scale

_DEFAULT_BEYOND = 0.05
_LARGEST_ALPHA = 1 - 1e-9


class _LeastInformative(stats.rv_continuous):
    """Equation (3.11) for ``delta = 1``: a squared cosine with exponential tails."""

    def _argcheck(self, lambda1: Array) -> Array:
        return (lambda1 > 0) & (lambda1 < math.pi / 2)

    def _logpdf(self, x: Array, lambda1: Array) -> Array:
        lambda2, height, _ = _constants(lambda1)
        inside = np.minimum(np.abs(x), 1)
        return np.log(height * np.cos(lambda1 * inside) ** 2) - 2 * lambda2 * (np.abs(x) - inside)

    def _pdf(self, x: Array, lambda1: Array) -> Array:
        return np.exp(self._logpdf(x, lambda1))

    def _cdf(self, x: Array, lambda1: Array) -> Array:
        lambda2, height, alpha = _constants(lambda1)
        tail = alpha / 2 * np.exp(-2 * lambda2 * np.maximum(np.abs(x) - 1, 0))
        core = 0.5 + height / 2 * (x + np.sin(2 * lambda1 * x) / (2 * lambda1))
        return np.select([x < -1, x > 1], [tail, 1 - tail], core)

    def _sf(self, x: Array, lambda1: Array) -> Array:
        return self._cdf(-x, lambda1)

    def _ppf(self, q: Array, lambda1: Array) -> Array:
        lambda2, height, alpha = _constants(lambda1)
        outer = 2 * np.minimum(q, 1 - q)
        # In the core, solve t + sin(t) = target for t = 2 lambda1 x. The left side is concave, so Newton's method
        # climbs to the root from below.
        target = 2 * lambda1 / height * (1 - np.maximum(outer, alpha))
        angle = target / 2
        for _ in range(100):
            shortfall = target - angle - np.sin(angle)
            if not np.any(shortfall > 2e-15 * target):
                break
            angle = angle + shortfall / (1 + np.cos(angle))
        return np.sign(q - 0.5) * (angle / (2 * lambda1) + np.log(np.maximum(alpha / outer, 1)) / (2 * lambda2))

    def _isf(self, q: Array, lambda1: Array) -> Array:
        return -self._ppf(q, lambda1)

    def _stats(self, lambda1: Array) -> tuple[Any, ...]:
        lambda2, height, alpha = _constants(lambda1)
        k = 2 * lambda1
        core = height * (1 / 3 + np.sin(k) / k + 2 * np.cos(k) / k**2 - 2 * np.sin(k) / k**3)
        return 0.0, core + alpha * (1 + 1 / lambda2 + 0.5 / lambda2**2), 0.0, None


def _constants(lambda1: Any) -> tuple[Any, Any, Any]:
    """Return ``lambda2``, the density at zero and the mass beyond 1: equations (3.16) to (3.19)."""
    lambda2 = lambda1 * np.tan(lambda1)
    return lambda2, lambda2 / (1 + lambda2), np.cos(lambda1) ** 2 / (1 + lambda2)


def least_informative(delta: float, alpha: float = DEFAULT_ALPHA) -> Any:
    """Return the noise whose location is hardest to estimate, among those with ``P(abs(noise) > delta) <= alpha``.

    Its density is proportional to ``exp(-2 * RSBN(delta, alpha).rho(x))``, so RSBN is its maximum likelihood estimate.

    Parameters
    ----------
    delta : float
        The bound on the noise.
    alpha : float, default 0.2
        The probability of exceeding it, in (0, 1).

    Returns
    -------
    frozen ``scipy.stats`` distribution
        With ``pdf``, ``cdf``, ``ppf``, ``rvs`` and the rest.
    """
    check_between("delta", delta, 0, np.inf)
    return _LeastInformative(name="least_informative")(lambda1_from_alpha(alpha), scale=float(delta))


def fisher_information(delta: float, alpha: float = DEFAULT_ALPHA) -> float:
    """Return the Fisher information for location of `least_informative`: equation (3.21).

    Its inverse is RSBN's asymptotic variance under that law.

    Parameters
    ----------
    delta : float
        The bound on the noise.
    alpha : float, default 0.2
        The probability of exceeding it, in (0, 1).
    """
    check_between("delta", delta, 0, np.inf)
    lambda1 = lambda1_from_alpha(alpha)
    return float((2 * lambda1 / float(delta)) ** 2 * _constants(lambda1)[1])


def tune_rsbn(
    *,
    efficiency: float | None = None,
    scale: float | None = None,
    bound: float | None = None,
    beyond: float | None = None,
) -> RSBN:
    """Return the RSBN loss for a target efficiency under normal noise, or for a known bound on the noise.

    Parameters
    ----------
    efficiency : float, optional
        The target, above the median's 2/pi and below 1. ``delta`` is put at the normal's ``1 - alpha / 2`` quantile,
        as an estimator does. Two values of ``alpha`` then meet the target; the larger, less sensitive one is taken.
        That rule reaches about 0.977. Higher targets keep its best ``alpha``, widen ``delta``, and need ``scale``.
    scale : float, optional
        With ``efficiency``: the noise's standard deviation. Without it, ``delta`` is left to the estimator.
    bound : float, optional
        In place of ``efficiency``: the size that the noise stays within, such as half a rounding step. The loss is
        the minimax one for ``P(abs(noise) > bound) <= beyond``.
    beyond : float, default 0.05
        With ``bound``: the largest share of gross errors that may exceed it.
    """
    if bound is not None and efficiency is None and scale is None:
        beyond = _DEFAULT_BEYOND if beyond is None else beyond
        check_between("bound", bound, 0, np.inf)
        check_between("beyond", beyond, 0, 1)
        return RSBN(bound, beyond)
    if efficiency is None or bound is not None or beyond is not None:
        raise ValueError("Give either efficiency (and scale, if it is known) or bound (and beyond, if it is known).")
    check_between("efficiency", efficiency, _rule_efficiency(_LARGEST_ALPHA), 1)
    if scale is not None:
        check_between("scale", scale, 0, np.inf)
    best = _most_efficient_alpha()
    if efficiency <= _rule_efficiency(best):
        loss = RSBN(alpha=brentq(lambda alpha: _rule_efficiency(alpha) - efficiency, best, _LARGEST_ALPHA))
        return loss if scale is None else replace(loss, delta=scale * loss.delta_in_scales)
    if scale is None:
        raise ValueError(
            f"With delta taken from the data, RSBN is at most {_rule_efficiency(best):.6f} efficient; "
            f"got efficiency={efficiency!r}. Ask for less, or give the noise's standard deviation as scale."
        )
    start = RSBN(alpha=best).delta_in_scales
    return RSBN(
        scale * solve_scale(lambda d: asymptotics.asymptotic_variance(RSBN(d, best)), 1 / efficiency, start), best
    )


def _rule_efficiency(alpha: float) -> float:
    return asymptotics.efficiency(RSBN(RSBN(alpha=alpha).delta_in_scales, alpha))


@cache
def _most_efficient_alpha() -> float:
    return float(minimize_scalar(lambda alpha: -_rule_efficiency(alpha), bounds=(0.01, 0.5)).x)
