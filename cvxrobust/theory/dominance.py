"""When a CM-estimate has less maximum bias than its S-estimate (Berrendero, Mendes and Tyler 2007, section 6)."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from cvxrobust.losses import tuning
from cvxrobust.losses.base import check_between
from cvxrobust.theory.bias import bias_at, over_fractions
from cvxrobust.theory.methods import HighBreakdown
from cvxrobust.theory.profiles import NORMAL, NORMAL_STEP, SinglePeaked

Rho = Literal["biweight", "step"]


@dataclass(frozen=True)
class Dominance:
    """The constants ``c`` for which CM's maximum bias is never above S's and somewhere below, at the Gaussian model.

    Attributes
    ----------
    c_range : tuple of float, or None
        The paper's ``(c_1, c_0)``: every ``c`` above the first and up to the second dominates, and no larger one
        does. None if the breakdown point is too low for any.
    least_breakdown : float
        The breakdown point must exceed this, the paper's ``g(sigma_M)``.
    same_up_to : float
        CM is the S-estimate for every ``c`` up to this, the paper's ``1 / K``.
    peak_cutoff : float
        The cutoff at which the mean loss is most sensitive to the scale, the paper's ``sigma_M``.
    """

    c_range: tuple[float, float] | None
    least_breakdown: float
    same_up_to: float
    peak_cutoff: float


def cm_dominance(breakdown: float = 0.5, rho: Rho = "biweight") -> Dominance:
    """Return the range of ``c`` in which CM dominates the S-estimate with the same loss and breakdown point.

    Parameters
    ----------
    breakdown : float, default 0.5
        In (0, 0.5].
    rho : {"biweight", "step"}, default "biweight"
        The loss. The step, 1 beyond the cutoff and 0 inside, gives least median of squares at ``breakdown=0.5``.
    """
    level, profile = tuning.checked_breakdown(breakdown), _profile(rho)
    least, cutoff = profile.g(profile.peak), profile.cutoff(level)
    # Both losses meet the further conditions of Theorem 6.3 at every such breakdown point.
    c_range = (math.log(profile.peak / cutoff) / (level - least), 1 / profile.phi(cutoff)) if level > least else None
    return Dominance(c_range, least, 1 / profile.phi(profile.peak), profile.peak)


def cm_bias_ratio(c: float, eps: ArrayLike, breakdown: float = 0.5, rho: Rho = "biweight") -> Any:
    """Return the maximum bias of CM over that of S, at the Gaussian model.

    Parameters
    ----------
    c : float
        The constant of CM's objective, ``c * mean(rho(r / s)) + log(s)``.
    eps : float or array_like
        The contaminated fraction. The ratio is NaN at 0 and from ``breakdown`` on, where both are zero or infinite.
    breakdown : float, default 0.5
        In (0, 0.5].
    rho : {"biweight", "step"}, default "biweight"
        The loss of both estimates.

    Returns
    -------
    float or ndarray
        Of the shape of ``eps``.
    """
    check_between("c", c, 0, np.inf)
    level, profile = tuning.checked_breakdown(breakdown), _profile(rho)

    def ratio(fraction: float) -> float:
        s_bias = bias_at(HighBreakdown("S", level), profile, 2, fraction)
        return bias_at(HighBreakdown("CM", level, float(c)), profile, 2, fraction) / s_bias if s_bias else math.nan

    return over_fractions(ratio, eps)


def cm_efficiency(c: float, breakdown: float = 0.5) -> float:
    """Return the efficiency under normal noise of the biweight CM-estimate, to give to `CMRegressor` in place of ``c``.

    Parameters
    ----------
    c : float
        The constant of CM's objective. The efficiency is the S-estimate's for a small ``c``, and may then jump.
    breakdown : float, default 0.5
        In (0, 0.5].
    """
    check_between("c", c, 0, np.inf)
    return tuning.normal_efficiency(NORMAL.cm_minimum(float(c), tuning.s_cutoff(breakdown))[1])


def _profile(rho: Rho) -> SinglePeaked:
    if rho not in ("biweight", "step"):
        raise ValueError(f"rho must be 'biweight' or 'step'; got {rho!r}.")
    return NORMAL if rho == "biweight" else NORMAL_STEP
