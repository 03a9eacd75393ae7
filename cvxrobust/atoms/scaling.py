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
    typical = _typical_size(bulk - centre, delta)
    # This unit gives the primal and the dual variables the same size, since solvers have one tolerance for both.
    unit = math.sqrt(typical / max(high, -low))
    tails = Tails(
        1 / unit,
        bulk / unit,
        np.maximum(high * shift, low * shift),
        high * unit,
        -low * unit,
        *_bound(np.maximum(shift, 0) / unit),
        *_bound(np.maximum(-shift, 0) / unit),
    )
    return tails, Sizes(unit, typical)


def _typical_size(deviations: Array, delta: float | None) -> float:
    size = float(np.mean(np.abs(deviations)))
    if size == 0:
        return delta or 1.0
    # The floors keep rounding noise in a nearly constant term from setting the units.
    return max(size, 1e-8) if delta is None else min(delta, max(size, 1e-3 * min(delta, 1.0)))


def _bound(room: Array) -> tuple[Array, Array]:
    """Return the factor and the constant of ``tail + room >= 0``, divided through so that neither exceeds 1."""
    factor = 1 / np.maximum(room, 1.0)
    return factor, factor * room
