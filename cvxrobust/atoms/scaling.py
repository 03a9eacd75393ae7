"""The numbers in a cone form: units that suit the data, and the shift that hides gross outliers from the solver."""

import math
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from cvxrobust._cvxpy.extension import dense
from cvxrobust.atoms.checks import check_finite
from cvxrobust.atoms.outliers import gross_outliers
from cvxrobust.losses import Array, Loss


class Scaling(NamedTuple):
    """Every number that depends on the data or on ``delta``, ready to multiply a variable, as DPP requires.

    The residual is ``shift + core_unit * v + unit * (above - below)``. Each field is a number, a vector with an entry
    for each residual or, where the atom has Parameters, an expression that stands for one.
    """

    per_unit: Any  # 1 / unit
    core_in_units: Any  # core_unit / unit
    core_in_deltas: Any  # core_unit / delta
    core_in_deltas_squared: Any
    core_unit_squared: Any
    above_cost: Any
    below_cost: Any
    constant: Any  # the constant term less the shift, in units
    shifted_cost: Any  # the loss that the shift accounts for
    above_factor: Any  # the tail's bound is factor * above + room >= 0
    above_room: Any
    below_factor: Any
    below_room: Any


SCALARS = Scaling._fields.index("constant")


def scaling(loss: Loss, delta: float | None, linear: cp.Expression, constant: cp.Expression) -> Scaling:
    """Return the numbers for the present value of the residual ``linear + constant``, a vector."""
    values = dense(constant.value)
    check_finite([values])  # a Parameter may have been given its value after the atom was built
    low, high = slopes = loss.psi(np.array([-np.inf, np.inf]))
    centre = np.median(values)
    outliers = gross_outliers(linear, values, delta or 0.0, slopes)
    bulk = np.where(outliers, centre, values)
    shift = values - bulk
    core_unit = _typical_size(bulk - centre, delta)
    # This unit gives the primal and the dual variables the same size, since solvers have one tolerance for both.
    unit = math.sqrt(core_unit / max(high, -low))
    in_deltas = core_unit / (delta or core_unit)
    return Scaling(
        1 / unit,
        core_unit / unit,
        in_deltas,
        in_deltas**2,
        core_unit**2,
        high * unit,
        -low * unit,
        bulk / unit,
        np.maximum(high * shift, low * shift),
        *_bound(np.maximum(shift, 0) / unit),
        *_bound(np.maximum(-shift, 0) / unit),
    )


def _typical_size(deviations: Array, delta: float | None) -> float:
    """Guess the size of the residuals in the core. The floors keep rounding noise in the data from setting it."""
    size = float(np.mean(np.abs(deviations)))
    if delta is None:
        return max(size, 1e-8) if size else 1.0
    return min(delta, max(size, 1e-3 * min(delta, 1.0))) if size else delta


def _bound(room: Array) -> tuple[Array, Array]:
    """Return the factor and the constant of ``tail + room >= 0``, divided through so that neither exceeds 1."""
    factor = 1 / np.maximum(room, 1.0)
    return factor, factor * room
