"""The numbers in a cone form: units that suit the data, and the shift that hides gross outliers from the solver."""

import math
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from cvxrobust._cvxpy.extension import dense
from cvxrobust.atoms.checks import check_finite
from cvxrobust.atoms.outliers import gross_outliers
from cvxrobust.losses import Array, Loss


class Sizes(NamedTuple):
    """The magnitudes on which a core's form may depend, all in the residual's own units."""

    unit: float  # of the equation that splits the residual, and of the tails' variables
    typical: float  # a guess at a residual within the core


class Tails(NamedTuple):
    """The numbers of the form ``x = shift + u + unit * (above - below)``, ready to multiply a variable.

    Each is a number, a vector with an entry for each residual or, in an atom with Parameters, a stand-in for one.
    """

    per_unit: Any
    constant: Any  # the constant term less the shift, in units
    shifted_cost: Any  # the loss that the shift accounts for
    slope: Any  # of the upper tail
    above_cost: Any
    below_cost: Any
    above_factor: Any  # a tail's bound is factor * above + room >= 0
    above_room: Any
    below_factor: Any
    below_room: Any


def scaling(loss: Loss, delta: float | None, linear: cp.Expression, constant: cp.Expression) -> tuple[Tails, Sizes]:
    """Return the numbers for the present value of the residual ``linear + constant``, a vector."""
    values = dense(constant.value)
    check_finite([values])  # a Parameter may have been given its value after the atom was built
    low, high = slopes = loss.psi(np.array([-np.inf, np.inf]))
    centre = np.median(values)
    bulk = np.where(gross_outliers(linear, values, delta or 0.0, slopes), centre, values)
    shift = values - bulk
    spread = float(np.mean(np.abs(bulk - centre))) or delta or 1.0
    # The floors are for residuals far larger than their constant term, as when the data come in by a constraint.
    typical = max(spread, 1e-6) if delta is None else min(delta, max(spread, 0.03 * delta))
    # This unit gives the primal and the dual variables the same size, since solvers have one tolerance for both.
    unit = math.sqrt(typical / max(high, -low))
    # Bounds on tiny tails are magnified, or a solver would stop as soon as the objective fell below its tolerance.
    least_room = min(max(spread / unit, 0.01), 1.0)
    tails = Tails(
        1 / unit,
        bulk / unit,
        np.maximum(high * shift, low * shift),
        high,
        high * unit,
        -low * unit,
        *_bound(np.maximum(shift, 0) / unit, least_room),
        *_bound(np.maximum(-shift, 0) / unit, least_room),
    )
    return tails, Sizes(unit, typical)


def _bound(room: Array, least: float) -> tuple[Array, Array]:
    """Return the factor and the constant of ``tail + room >= 0``, divided by the room or by ``least``."""
    factor = 1 / np.maximum(room, least)
    return factor, factor * room
