"""What the atoms share: all of the cone form but the core."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from cvxrobust._cvxpy.extension import ConeForm, ElementwiseLoss, split_affine
from cvxrobust.atoms.following import Numbers, following
from cvxrobust.atoms.scaling import Sizes, Tails, scaling


class Core(NamedTuple):
    """The cone form of a loss's core: the part ``u`` of the residual, in units, and what it costs."""

    part: cp.Expression | float
    cost: cp.Expression | float
    constraints: list[cp.Constraint]


class LossAtom(ElementwiseLoss):
    """The base class of the atoms. ``args[0]`` is the residual, and ``args[1]`` is ``delta`` where there is one.

    Every loss here is a core between two linear tails: the least value of ``core(u) + high * above - low * below``
    over ``x = u + above - below`` with ``above, below >= 0``, where ``low`` and ``high`` are the tails' slopes.
    A subclass gives its `loss` and, unless ``u`` is always zero, its `core_numbers` and `core_form`.
    """

    @property
    def delta(self) -> float | None:
        """The current value of ``delta``, or None for a loss that has none."""
        if len(self.args) == 1:
            return None
        value = self.args[1].value
        if value is None:
            raise ValueError(f"delta has no value: set the Parameter in {self.args[1]} first.")
        return float(np.asarray(value).item())

    def core_numbers(self, sizes: Sizes) -> tuple[float, ...]:
        """Return every number in `core_form` that depends on ``delta`` or on the data."""
        return ()

    def core_form(self, tails: Tails, numbers: Sequence[Any]) -> Core:
        """Return the core's form. The ``numbers`` may stand in for Parameters, so never multiply two of them."""
        return Core(0.0, 0.0, [])

    def cone_form(self, x: cp.Expression, *, quadratic: bool = False) -> ConeForm:
        if x.size == 0:
            return x, []
        linear, constant = _split(x)
        tails, numbers = following(partial(self._numbers, linear, constant), constant, self.args[1:])
        core = self.quadratic_core(tails) if quadratic else self.core_form(tails, numbers)
        constraints = []
        if linear.parameters():
            # The numbers may be Parameters too, and a product of two Parameters is not DPP.
            copy = cp.Variable(x.size)
            linear, constraints = copy, [copy == linear]
        above, below = cp.Variable(x.size), cp.Variable(x.size)
        constraints += [
            tails.per_unit * linear + tails.constant == core.part + above - below,
            cp.multiply(tails.above_factor, above) + tails.above_room >= 0,
            cp.multiply(tails.below_factor, below) + tails.below_room >= 0,
        ]
        cost = core.cost + tails.above_cost * above + tails.below_cost * below + tails.shifted_cost
        return cp.reshape(cost, x.shape, order="F"), constraints + core.constraints

    def quadratic_core(self, tails: Tails) -> Core:
        """Return the core's form for a quadratic program's objective, if the class is marked ``quadratic``."""
        raise NotImplementedError

    def _numbers(self, linear: cp.Expression, constant: cp.Expression) -> Numbers:
        tails, sizes = scaling(self.loss, self.delta, linear, constant)
        return tails, self.core_numbers(sizes)


def _split(x: cp.Expression) -> tuple[cp.Expression, cp.Expression]:
    """Return two vectors that add up to ``x``: the second is the constant term, in which outliers are sought."""
    linear, constant = (cp.vec(part, order="F") for part in split_affine(x))
    if 0 < sum(parameter.size for parameter in constant.parameters()) < x.size:
        # So few Parameters cannot be the responses, and following each entry would be slow to compile.
        present = cp.Constant(constant.value)
        return linear + (constant - present), present
    return linear, constant


def below_product(v: cp.Expression, first: cp.Expression, second: cp.Expression | float) -> cp.Constraint:
    """Return ``v**2 <= first * second`` with both factors nonnegative, entry by entry: rotated second-order cones."""
    return cp.SOC(first + second, cp.vstack([first - second, 2 * v]), axis=0)
