"""The asymptotic variance, efficiency and gross-error sensitivity of a loss or an estimator under any noise."""

import math
from typing import Any

from scipy import stats

from cvxrobust.losses import Squared
from cvxrobust.theory.methods import Convex, HighBreakdown, method_of
from cvxrobust.theory.quadrature import Noise, quantiles
from cvxrobust.theory.scores import settled_score

_STANDARD_NORMAL = stats.norm()
_LEAST_SQUARES = Squared()


def asymptotic_variance(loss_or_estimator: Any, noise: Any = _STANDARD_NORMAL) -> float:
    """Return ``E psi**2 / (E psi')**2``: the slopes' covariance tends to this times ``inv(Cov x) / n``.

    Parameters
    ----------
    loss_or_estimator : loss or estimator
        An instance, such as ``RSBN(1.0, 0.1)`` or ``MMRegressor()``. It need not be fitted. A loss without ``delta``
        takes it from the noise, by the estimator's rule. Penalties and constraints play no part.
    noise : frozen ``scipy.stats`` distribution, default standard normal
        Any continuous law. It is measured from the point at which the fit's intercept settles, so it may be skewed
        and need not be centred.

    Returns
    -------
    float
        Infinite if the estimate converges more slowly than ``1 / sqrt(n)``, as least squares does under Cauchy noise.
    """
    method = method_of(loss_or_estimator)
    if _is_least_squares(method):
        return _variance(noise)
    score, law = settled_score(method, Noise.of(noise))
    slope = score.mean_slope(law)
    return score.mean_square(law) / slope**2 if slope > 0 else math.inf


def gross_error_sensitivity(loss_or_estimator: Any, noise: Any = _STANDARD_NORMAL) -> float:
    """Return ``max abs(psi) / E psi'``: the largest influence of one residual, in the units of the noise.

    This is the residual's share of the influence function, which is multiplied by the row's ``inv(Cov x) @ x``.

    Parameters
    ----------
    loss_or_estimator : loss or estimator
        As in `asymptotic_variance`.
    noise : frozen ``scipy.stats`` distribution, default standard normal
        As in `asymptotic_variance`.

    Returns
    -------
    float
        Infinite for least squares.
    """
    method, law = method_of(loss_or_estimator), Noise.of(noise)
    if _is_least_squares(method):
        return math.inf
    score, law = settled_score(method, law)
    slope = score.mean_slope(law)
    return score.largest / slope if slope > 0 else math.inf


def efficiency(loss_or_estimator: Any, noise: Any = _STANDARD_NORMAL, *, relative_to: Any = _LEAST_SQUARES) -> float:
    """Return the asymptotic variance of least squares, or of another method, over that of this one.

    Parameters
    ----------
    loss_or_estimator : loss or estimator
        As in `asymptotic_variance`.
    noise : frozen ``scipy.stats`` distribution, default standard normal
        As in `asymptotic_variance`.
    relative_to : loss or estimator, default ``Squared()``
        The method to compare with.

    Returns
    -------
    float
        Above 1 where this method is the more precise; NaN if both variances are infinite.
    """
    own, other = asymptotic_variance(loss_or_estimator, noise), asymptotic_variance(relative_to, noise)
    return other / own if own else math.inf


def _is_least_squares(method: Convex | HighBreakdown) -> bool:
    return isinstance(method, Convex) and isinstance(method.loss, Squared)


def _variance(noise: Any) -> float:
    quantiles(noise, [0.25, 0.75])
    value = float(noise.var() if hasattr(noise, "var") else noise.variance())
    # SciPy gives NaN for a law that lacks even a mean.
    return math.inf if math.isnan(value) else value
