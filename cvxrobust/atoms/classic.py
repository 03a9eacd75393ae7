"""The atoms of the Huber, l1, dead-zone and quantile losses."""

import cvxpy as cp

from cvxrobust._cvxpy.extension import ConeForm
from cvxrobust.atoms.base import LossAtom, below_product
from cvxrobust.atoms.scaling import Scaling
from cvxrobust.losses import L1, DeadZone, Huber, Quantile


class HuberAtom(LossAtom):
    """The atom behind `huber`."""

    cones = (cp.SOC,)

    @property
    def loss(self) -> Huber:
        return Huber(self.delta)

    def core_form(self, v: cp.Variable, numbers: Scaling) -> ConeForm:
        square = cp.Variable(v.size)
        return numbers.core_unit_squared * square, [below_product(v, square, 1.0)]


class DeadZoneAtom(LossAtom):
    """The atom behind `deadzone`."""

    @property
    def loss(self) -> DeadZone:
        return DeadZone(self.delta)

    def core_form(self, v: cp.Variable, numbers: Scaling) -> ConeForm:
        in_deltas = numbers.core_in_deltas * v
        return cp.Constant(0.0), [in_deltas >= -1, in_deltas <= 1]


class L1Atom(LossAtom):
    """The atom behind `l1`."""

    @property
    def loss(self) -> L1:
        return L1()


class QuantileAtom(LossAtom):
    """The atom behind `quantile`."""

    def __init__(self, x: cp.Expression, tau: float) -> None:
        self.tau = tau
        super().__init__(x)

    def get_data(self) -> list[float]:
        return [self.tau]

    @property
    def loss(self) -> Quantile:
        return Quantile(self.tau)
