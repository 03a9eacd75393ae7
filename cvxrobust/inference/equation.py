"""What inference needs to know of an estimator: the equation that its coefficients solve."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from cvxrobust.losses import Array, Hinge, LinearTailed, Loss, PiecewiseLinear, Squared, biweight

Function = Callable[[Array], Array]

BIWEIGHT_CUTOFF = 4.685061  # in scales: 95% efficient under normal noise
NARROW_CORE = 0.25  # in scales; a core this narrow may hold only the rows that the fit passes through


class Unavailable(ValueError):
    """No valid answer can be given for this fit. The message says why."""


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
        The mean of ``chi`` in a large sample: the breakdown point, with no allowance for the fitted coefficients.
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
        A row's weight in the robust R², which is 1 at zero: ``psi(r) / r`` if ``psi`` redescends.
    scale : float
        The residuals' scale. If it is zero, the functions are not called.
    kinks : tuple of Hinge
        The jumps of ``psi``, for a piecewise-linear loss, or its steep rise if the loss is nearly one.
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
        kinks = tuple(loss.kinks) if isinstance(loss, PiecewiseLinear) else ()
        if isinstance(loss, LinearTailed) and loss.edge < NARROW_CORE * scale:
            kinks = (Hinge(0.0, -loss.tail_slope, loss.tail_slope, loss.edge / loss.tail_slope),)
        # A convex loss's own weights fall only as 1 / r, so that one gross error would swamp a weighted sum of squares.
        weight = np.ones_like if isinstance(loss, Squared) else partial(_biweight, BIWEIGHT_CUTOFF * scale)
        return cls(loss.psi, loss.psi_prime, weight, scale, kinks)


def _biweight(cutoff: float, r: Array) -> Array:
    return biweight.weight(r / cutoff) / 3
