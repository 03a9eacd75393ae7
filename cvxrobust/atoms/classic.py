"""The atoms of the Huber, l1, dead-zone and quantile losses."""

from collections.abc import Sequence
from typing import Any, cast

import cvxpy as cp

from cvxrobust._cvxpy.extension import objective_square
from cvxrobust.atoms.base import Core, LossAtom, below_product
from cvxrobust.atoms.scaling import Sizes, Tails
from cvxrobust.losses import L1, DeadZone, Huber, Quantile


class HuberAtom(LossAtom):
    """The atom behind `huber`: one second-order cone for each entry."""

    cones = (cp.SOC,)

    @property
    def loss(self) -> Huber:
        return Huber(self.delta)

    def core_numbers(self, sizes: Sizes) -> tuple[float, ...]:
        # The loss goes as the square of the data's units. Small variables keep a solver from stopping early where
        # it is tiny, and large rows keep the multipliers moderate where it is huge.
        variable, row = min(sizes.typical, 1.0) ** 1.5, max(sizes.typical, 1.0)
        return sizes.typical / sizes.unit / variable, sizes.typical**2 / variable, row / variable, row

    def core_form(self, tails: Tails, numbers: Sequence[Any]) -> Core:
        in_units, cost, stretch, row = numbers
        v, square = cp.Variable(self.size), cp.Variable(self.size)
        return Core(in_units * v, cost * square, [below_product(stretch * v, stretch * square, row)])


class QuadraticHuberAtom(HuberAtom):
    """Huber's loss as part of a quadratic objective. Cone solvers call its cones infeasible when it is huge."""

    quadratic = True

    def quadratic_core(self, tails: Tails) -> Core:
        u = cp.Variable(self.size)
        return Core(tails.per_unit * u, *objective_square(u))


class DeadZoneAtom(LossAtom):
    """The atom behind `deadzone`."""

    @property
    def loss(self) -> DeadZone:
        return DeadZone(cast(float, self.delta))

    def core_numbers(self, sizes: Sizes) -> tuple[float, ...]:
        return (sizes.unit / self.loss.delta,)

    def core_form(self, tails: Tails, numbers: Sequence[Any]) -> Core:
        u = cp.Variable(self.size)
        in_deltas = numbers[0] * u
        return Core(u, 0.0, [in_deltas >= -1, in_deltas <= 1])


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
