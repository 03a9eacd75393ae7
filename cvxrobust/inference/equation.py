"""What inference needs to know of an estimator: the equation that its coefficients solve."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from cvxrobust.losses import Array, Hinge, Loss, PiecewiseLinear

Function = Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class ScaleEquation:
    """The equation ``mean(chi(y - X @ x)) = target`` that gave the scale.

    Attributes
    ----------
    x : ndarray
        The coefficients at which the scale was found (an S-estimate): one for each column, the intercept last.
    chi, chi_prime : callable
        A function of the residual in y's units, and its derivative with respect to that residual.
    target : float
    """

    x: Array
    chi: Function
    chi_prime: Function
    target: float


@dataclass(frozen=True, eq=False)
class EstimatingEquation:
    """The equation ``X.T @ psi(y - X @ x) = 0``. Its functions take residuals in y's units, and must pickle.

    Attributes
    ----------
    psi, psi_prime : callable
        Any positive multiple of the score, and its derivative with respect to the residual.
    weight : callable
        The robustness weight ``psi(r) / r``, scaled so that it is 1 at zero.
    scale : float
        The residuals' scale. If it is zero, the functions are not called.
    kinks : tuple of Hinge
        The jumps of ``psi``, for a piecewise-linear loss.
    scale_equation : ScaleEquation, optional
        With it, the sandwich allows for the error of the scale and makes no small-sample correction, as in lmrob.
    resists_leverage : bool
        Whether the estimator has a high breakdown point.
    """

    psi: Function
    psi_prime: Function
    weight: Function
    scale: float
    kinks: tuple[Hinge, ...] = ()
    scale_equation: ScaleEquation | None = None
    resists_leverage: bool = False

    @classmethod
    def of_loss(cls, loss: Loss, scale: float) -> "EstimatingEquation":
        """Return the equation of a convex loss whose delta is known."""
        if isinstance(loss, PiecewiseLinear):
            return cls(loss.psi, loss.psi_prime, partial(_capped_weight, scale), scale, tuple(loss.kinks))
        return cls(loss.psi, loss.psi_prime, partial(_smooth_weight, loss), scale)


def _smooth_weight(loss: Loss, r: Array) -> Array:
    return np.divide(loss.psi(r), r * loss.psi_prime(0.0), out=np.ones_like(r), where=r != 0)


def _capped_weight(scale: float, r: Array) -> Array:
    # psi(r) / r is infinite at a kink, so residuals within one scale share the full weight.
    return scale / np.maximum(np.abs(r), scale)
