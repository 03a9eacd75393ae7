"""What a backend returns, and how it declines a problem."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cvxrobust.losses import Array

# An answer is optimal when its objective exceeds the least by at most this share of the objective's natural unit.
OPTIMALITY_LIMIT = 1e-6


class Unsuitable(ValueError):
    """A backend cannot take this problem. The message says why."""


class Multipliers(NamedTuple):
    """The dual variables of a `Rest`.

    With them, ``gradient + separable + hinges.matrix.T @ hinges + cones.matrix.T @ cones`` is zero, where the gradient
    is that of the losses and of the rest's linear and quadratic parts.

    Attributes
    ----------
    separable : ndarray
        For each unknown, a slope of its l1 term plus its bounds' multiplier (positive at the upper bound).
    hinges : ndarray
        The slope of each hinge.
    cones : ndarray
        Clarabel's ``z``, in the dual cones.
    """

    separable: Array
    hinges: Array
    cones: Array


@dataclass(frozen=True, eq=False)
class Solution:
    """The answer to a problem of loss terms and a rest.

    Attributes
    ----------
    x : ndarray
        All the rest's unknowns. It means nothing if the problem is infeasible or unbounded.
    status : str
        One of CVXPY's: "optimal", "optimal_inaccurate", "user_limit", "infeasible" or "unbounded".
    iterations : int
    multipliers : Multipliers, optional
    optimality : float
        An estimate of the objective's excess over its least value, divided by ``unit``.
    unit : float
        The natural size of the objective: what the losses would sum to if every residual were of the typical size.
    rounding : float
        The change in the objective that rounding alone can cause.
    """

    x: Array
    status: str
    iterations: int
    multipliers: Multipliers | None = None
    optimality: float = np.nan
    unit: float = np.nan
    rounding: float = 0.0
