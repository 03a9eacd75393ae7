"""What the atoms share: the checks on their arguments, and all of the cone form but the core."""

from functools import partial

import cvxpy as cp
import numpy as np

from cvxrobust._cvxpy.extension import ConeForm, ElementwiseLoss, split_affine
from cvxrobust.atoms.scaling import SCALARS, Scaling, scaling
from cvxrobust.losses import Array


class LossAtom(ElementwiseLoss):
    """The base class of the atoms. ``args[0]`` is the residual, and ``args[1]`` is ``delta`` where there is one.

    Every loss here is a core between two linear tails: the least value of ``core(u) + high * above - low * below``
    over ``x = u + above - below`` with ``above, below >= 0``, where ``low`` and ``high`` are the tails' slopes.
    A subclass gives its `loss` and, unless ``u`` is always zero, its `core_form`.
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

    def core_form(self, v: cp.Variable, numbers: Scaling) -> ConeForm:
        """Return the cone form of the core at ``u = core_unit * v``, for a vector ``v``."""
        raise NotImplementedError

    def cone_form(self, x: cp.Expression) -> ConeForm:
        if x.size == 0:
            return x, []
        linear, constant = (cp.vec(part, order="F") for part in split_affine(x))
        numbers, constraints = self._numbers(linear, constant), []
        if linear.parameters():
            # The numbers may be Parameters too, and a product of two Parameters is not DPP.
            copy = cp.Variable(x.size)
            linear, constraints = copy, [copy == linear]
        above, below = cp.Variable(x.size), cp.Variable(x.size)
        parts = above - below
        cost = numbers.above_cost * above + numbers.below_cost * below + numbers.shifted_cost
        if len(self.args) > 1:
            v = cp.Variable(x.size)
            core_cost, core_constraints = self.core_form(v, numbers)
            parts, cost = parts + numbers.core_in_units * v, cost + core_cost
            constraints += core_constraints
        constraints += [
            numbers.per_unit * linear + numbers.constant == parts,
            cp.multiply(numbers.above_factor, above) + numbers.above_room >= 0,
            cp.multiply(numbers.below_factor, below) + numbers.below_room >= 0,
        ]
        return cp.reshape(cost, x.shape, order="F"), constraints

    def _numbers(self, linear: cp.Expression, constant: cp.Expression) -> Scaling:
        if not any(part.parameters() for part in (constant, *self.args[1:])):
            return scaling(self.loss, self.delta, linear, constant)
        # CVXPY compiles a problem once, so the numbers become a Parameter that follows the user's.
        size = SCALARS + (len(Scaling._fields) - SCALARS) * linear.size
        packed = cp.CallbackParam(partial(self._packed_numbers, linear, constant), size)
        vectors = (packed[start : start + linear.size] for start in range(SCALARS, size, linear.size))
        return Scaling(*(packed[index] for index in range(SCALARS)), *vectors)

    def _packed_numbers(self, linear: cp.Expression, constant: cp.Expression) -> Array:
        return np.hstack(scaling(self.loss, self.delta, linear, constant))


def below_product(v: cp.Expression, first: cp.Expression, second: cp.Expression | float) -> cp.Constraint:
    """Return ``v**2 <= first * second`` with both factors nonnegative, entry by entry: rotated second-order cones."""
    return cp.SOC(first + second, cp.vstack([first - second, 2 * v]), axis=0)
