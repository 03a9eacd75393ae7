"""What the theory reads from an estimator: its kind and its tuning constants."""

from dataclasses import dataclass
from typing import Any, Literal

from cvxrobust import estimators
from cvxrobust.losses import Loss, tuning


@dataclass(frozen=True)
class Convex:
    """An M-estimate, with the rule by which it finds the scale if its loss has no ``delta``."""

    loss: Loss
    scale: str = "mad"


@dataclass(frozen=True)
class HighBreakdown:
    """A biweight estimate whose M-scale has the level ``breakdown``.

    ``constant`` is CM's ``c``, or the ratio of the second cutoff to the first for MM and tau.
    """

    kind: Literal["S", "MM", "CM", "tau"]
    breakdown: float
    constant: float = 1.0


def method_of(estimator: Any) -> Convex | HighBreakdown:
    """Describe a loss or an estimator, fitted or not."""
    if isinstance(estimator, Loss):
        return Convex(estimator)
    if isinstance(estimator, estimators.MRegressor | estimators.MRegressorCV) and isinstance(estimator.loss, Loss):
        return Convex(estimator.loss, estimator.scale)
    if isinstance(estimator, estimators.MMRegressor):
        level = tuning.checked_breakdown(estimator.breakdown)
        return HighBreakdown("MM", level, tuning.mm_cutoff(estimator.efficiency, level) / tuning.s_cutoff(level))
    if isinstance(estimator, estimators.TauRegressor):
        level = tuning.checked_breakdown(estimator.breakdown)
        return HighBreakdown("tau", level, tuning.tau_cutoff(level, estimator.efficiency) / tuning.s_cutoff(level))
    if isinstance(estimator, estimators.CMRegressor):
        level = tuning.checked_breakdown(estimator.breakdown)
        return HighBreakdown("CM", level, tuning.cm_constant(level, estimator.efficiency))
    if isinstance(estimator, estimators.SRegressor):
        return HighBreakdown("S", tuning.checked_breakdown(estimator.breakdown))
    raise TypeError(
        f"Expected an instance of a cvxrobust loss or estimator, such as Huber() or MMRegressor(); got {estimator!r}."
    )
