"""The numbers in a cone form: units that suit the data, and the shift that hides gross outliers from the solver."""

from typing import NamedTuple

import numpy as np

from cvxrobust.losses import Array, Loss

FAR = 100.0


class Scaling(NamedTuple):
    row_factor: float
    constant: Array
    core_weight: float
    above_factor: Array
    above_room: Array
    below_factor: Array
    below_room: Array
    above_cost: float
    below_cost: float
    shifted_cost: Array
    core_unit_squared: float
    core_in_deltas: float
    core_in_deltas_squared: float


def scaling(loss: Loss, delta: float | None, constant: Array) -> Scaling:
    centre = np.median(constant)
    distance = np.abs(constant - centre)
    unit = np.median(distance) or delta or 1.0
    far = distance > FAR * max(unit, delta or 0)
    shift = np.where(far, constant - centre, 0.0)
    above, below = np.maximum(shift, 0) / unit, np.maximum(-shift, 0) / unit
    low, high = loss.psi(np.array([-np.inf, np.inf]))
    core_unit = min(unit, delta or unit)
    ratio = core_unit / (delta or unit)
    return Scaling(
        1 / unit,
        np.where(far, centre, constant) / unit,
        core_unit / unit,
        1 / np.maximum(above, 1),
        np.sign(above),
        1 / np.maximum(below, 1),
        np.sign(below),
        high * unit,
        -low * unit,
        np.maximum(high * shift, low * shift),
        core_unit**2,
        ratio,
        ratio**2,
    )
