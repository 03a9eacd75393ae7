"""The mathematics of each loss, in NumPy. Nothing here knows of CVXPY or of a design matrix."""

from cvxrobust.losses.base import Array, Hinge, Loss
from cvxrobust.losses.piecewise import L1, DeadZone, PiecewiseLinear, Quantile
from cvxrobust.losses.rsbn import RSBN, alpha_from_lambda1, lambda1_from_alpha
from cvxrobust.losses.smooth import Huber, LinearTailed, Squared

__all__ = [
    "L1",
    "RSBN",
    "Array",
    "DeadZone",
    "Hinge",
    "Huber",
    "LinearTailed",
    "Loss",
    "PiecewiseLinear",
    "Quantile",
    "Squared",
    "alpha_from_lambda1",
    "lambda1_from_alpha",
]
