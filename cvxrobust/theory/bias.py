"""Maximum bias at the Gaussian and Cauchy models (Berrendero, Mendes and Tyler 2007, section 4).

At both models a wrong slope only rescales the residuals' law. Each formula below gives the largest factor ``R`` by
which contamination can make an estimator inflate the clean residuals, and the model turns ``R`` into a slope error.
"""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar

from cvxrobust.losses.base import Array, floats
from cvxrobust.theory.methods import Convex, HighBreakdown, method_of
from cvxrobust.theory.profiles import CAUCHY, NORMAL, Profile

# The profile of each model, and the power in R**power = 1 + bias**power.
_MODELS = {"gaussian": (NORMAL, 2), "cauchy": (CAUCHY, 1)}


def max_bias(
    estimator: Any,
    eps: ArrayLike,
    model: Literal["gaussian", "cauchy"] = "gaussian",
    *,
    bound: Literal["lower", "upper"] = "lower",
) -> Any:
    """Return the largest error in the slopes that replacing a fraction ``eps`` of the rows can cause, as n grows.

    Parameters
    ----------
    estimator : estimator or loss
        An instance, which need not be fitted. Any convex loss has infinite bias, because of bad leverage points.
    eps : float or array_like
        The contaminated fraction, from 0 to 1.
    model : {"gaussian", "cauchy"}, default "gaussian"
        The law of the noise and of each regressor, all independent and standard. The error is a Euclidean norm at
        the first and an l1 norm at the second. The estimator keeps its tuning for normal noise at both.
    bound : {"lower", "upper"}, default "lower"
        Only bounds are known for MM; they coincide for small ``eps``. The other estimators' bias is exact.

    Returns
    -------
    float or ndarray
        Of the shape of ``eps``; infinite from the breakdown point on.
    """
    if model not in _MODELS:
        raise ValueError(f"model must be 'gaussian' or 'cauchy'; got {model!r}.")
    if bound not in ("lower", "upper"):
        raise ValueError(f"bound must be 'lower' or 'upper'; got {bound!r}.")
    method = method_of(estimator)
    return over_fractions(lambda fraction: bias_at(method, *_MODELS[model], fraction, upper=bound == "upper"), eps)


def over_fractions(function: Callable[[float], float], eps: ArrayLike) -> Any:
    """Apply ``function`` to each contaminated fraction, and return a float or an array as ``eps`` is."""
    fractions = floats(eps)
    wrong = fractions[~((fractions >= 0) & (fractions <= 1))]
    if wrong.size:
        raise ValueError(f"eps must be a fraction from 0 to 1; got {wrong[0]:g}.")
    values: Array = np.reshape([function(float(fraction)) for fraction in fractions.flat], fractions.shape)
    return values if values.ndim else float(values)


def bias_at(method: Convex | HighBreakdown, profile: Profile, power: int, eps: float, *, upper: bool = False) -> float:
    """Return the maximum bias at one contaminated fraction."""
    if eps == 0:
        return 0.0
    # Within rounding of the breakdown point, the smallest scale cannot be told from zero.
    if isinstance(method, Convex) or eps >= method.breakdown * (1 - 1e-14):
        return math.inf
    with np.errstate(over="ignore"):
        return float(np.expm1(power * max(_log_inflation(method, profile, eps, upper), 0.0)) ** (1 / power))


def _log_inflation(method: HighBreakdown, profile: Profile, eps: float, upper: bool) -> float:
    # The M-scale of the clean fit with the outliers at infinity, and that with the outliers fitted exactly.
    high = profile.cutoff((method.breakdown - eps) / (1 - eps))
    low = profile.cutoff(method.breakdown / (1 - eps))
    odds, constant = eps / (1 - eps), method.constant
    if method.kind == "CM":
        clean = constant * (1 - eps)
        return constant * eps + profile.cm_minimum(clean, high)[0] - profile.cm_minimum(clean, low)[0]
    if method.kind == "MM":
        return math.log(_mm_inflation(profile, constant * low, constant * high, odds, upper))
    if method.kind == "tau":
        return math.log(high / low) + math.log((profile.g(constant * high) + odds) / profile.g(constant * low)) / 2
    return math.log(high / low)


def _mm_inflation(profile: Profile, low: float, high: float, odds: float, upper: bool) -> float:
    def at_cutoff(s: float) -> float:
        level = profile.g(s) + odds
        return s / profile.cutoff(level) if level < 1 - 1e-14 else math.inf

    widest = at_cutoff(high)
    if upper:
        return max(widest, at_cutoff(low))
    if widest >= high / low * (1 - 1e-9):
        return widest
    # The paper's Theorem 3.1 needs that bound to exceed the S stage's bias, which fails for low efficiencies. What
    # remains is the bound of Martin, Yohai and Zamar: the least over all cutoffs that contamination can bring about.
    search = minimize_scalar(lambda t: -1 / at_cutoff(high * math.exp(t)), bounds=(math.log(low / high), 0))
    return min(widest, at_cutoff(high * math.exp(search.x)))
