"""What a third-party atom needs of CVXPY: a base class, the registries, and the parts of its argument."""

from abc import abstractmethod
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms import EXP_ATOMS, SOC_ATOMS
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression, multiply
from cvxpy.atoms.affine.broadcast_to import broadcast_to
from cvxpy.atoms.affine.concatenate import Concatenate
from cvxpy.atoms.affine.hstack import Hstack
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.affine.vstack import Vstack
from cvxpy.atoms.elementwise.elementwise import Elementwise
from cvxpy.reductions.dcp2cone.canonicalizers import CANON_METHODS
from cvxpy.reductions.dcp2cone.canonicalizers.quad import QUAD_CANON_METHODS
from cvxpy.reductions.dcp2cone.dcp2cone import Dcp2Cone

from cvxrobust.losses import Array, Loss

ConeForm = tuple[cp.Expression, list[cp.Constraint]]

_INEQUALITY_ATOMS = getattr(cp.atoms, "NONNEG_ATOMS", None) or cp.atoms.NONPOS_ATOMS  # its name before CVXPY 1.10
_ATOMS_BY_CONE = {cp.SOC: SOC_ATOMS, cp.ExpCone: EXP_ATOMS}
# The affine atoms in which a constant argument is a term. In all the others it is a coefficient.
_JOINS = (AddExpression, Concatenate, Hstack, Vstack)
_ENTRY_BY_ENTRY = (AddExpression, NegExpression, multiply, DivExpression, Elementwise)


class ElementwiseLoss(Elementwise):
    """CVXPY's protocol for an atom that applies a `Loss` to its first argument. Any others are constant scalars.

    Defining a subclass registers it, along with the ``cones`` that its cone form needs beyond linear inequalities.
    A ``quadratic`` one has a second form, for the objective of a solver that takes quadratic terms.
    """

    cones: tuple[type, ...] = ()
    quadratic = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        CANON_METHODS[cls] = _canonicalize
        if cls.quadratic:
            QUAD_CANON_METHODS[cls] = _canonicalize_quadratic
        # CVXPY picks its solver from these lists, before it has seen any cone form.
        _INEQUALITY_ATOMS.append(cls)
        for cone in cls.cones:
            _ATOMS_BY_CONE[cone].append(cls)

    @property
    @abstractmethod
    def loss(self) -> Loss:
        """The loss in NumPy, with the current value of any Parameter."""

    @abstractmethod
    def cone_form(self, x: cp.Expression, *, quadratic: bool = False) -> ConeForm:
        """Return an affine expression, and constraints under which its least value is the loss of the affine ``x``."""

    def numeric(self, values: list[Any]) -> Array:
        return self.loss.rho(dense(values[0]))

    def _grad(self, values: list[Any]) -> list[Any]:
        slopes = np.asarray(self.loss.psi(dense(values[0])))
        return [self.elemwise_grad_to_diag(slopes, self.size, self.size)] + [None] * (len(values) - 1)

    def bounds_from_args(self) -> tuple[Array, Array]:
        if self.parameters():
            return np.zeros(self.shape), np.full(self.shape, np.inf)
        low, high = (dense(bound) for bound in self.args[0].get_bounds())
        rho = self.loss.rho
        return rho(np.clip(0.0, low, high)), np.maximum(rho(low), rho(high))

    def sign_from_args(self) -> tuple[bool, bool]:
        return True, False

    def is_atom_convex(self) -> bool:
        return True

    def is_atom_concave(self) -> bool:
        return False

    def has_quadratic_term(self) -> bool:
        return self.quadratic

    def is_incr(self, idx: int) -> bool:
        return idx == 0 and self.args[0].is_nonneg()

    def is_decr(self, idx: int) -> bool:
        return idx == 0 and self.args[0].is_nonpos()


def _canonicalize(atom: ElementwiseLoss, args: list[cp.Expression], solver_context: Any = None) -> ConeForm:
    return atom.cone_form(args[0])


def _canonicalize_quadratic(atom: ElementwiseLoss, args: list[cp.Expression], solver_context: Any = None) -> ConeForm:
    return atom.cone_form(args[0], quadratic=True)


def objective_square(variable: cp.Variable) -> ConeForm:
    """Return the squares of a variable's entries, as they stand in a quadratic program's objective."""
    return Dcp2Cone(quad_obj=True).canonicalize_tree(cp.square(variable), True)


def dense(value: Any) -> Array:
    """Return the value of an expression, which may be sparse, as an array."""
    return np.asarray(value.toarray() if hasattr(value, "toarray") else value, dtype=float)


def split_affine(expression: cp.Expression) -> tuple[cp.Expression, cp.Expression]:
    """Return the linear part and the constant part of an affine expression. Either may hold Parameters.

    The tree is taken apart, since subtracting a constant of 1e37 from the whole would leave a rounding error of 1e21.
    """
    if not expression.variables():
        return cp.Constant(np.zeros(expression.shape)), expression
    if not expression.args:
        return expression, cp.Constant(np.zeros(expression.shape))
    joins = isinstance(expression, _JOINS)
    parts = [split_affine(arg) if joins or arg.variables() else (arg, arg) for arg in expression.args]
    linear, constant = zip(*parts, strict=True)
    return expression.copy(list(linear)), expression.copy(list(constant))


def coefficients(linear: cp.Expression) -> Array:
    """Return the matrix of a linear expression: a row for each entry, and a column for each entry of its variables."""
    # A gradient needs values, and the user's variables must keep theirs.
    twins = {
        id(variable): cp.Variable(variable.shape, value=np.zeros(variable.shape)) for variable in linear.variables()
    }
    gradients = linear.tree_copy(twins).grad.values()
    return np.vstack([dense(gradient).reshape(-1, linear.size) for gradient in gradients]).T


def unbroadcast_shapes(expression: cp.Expression) -> set[tuple[int, ...]]:
    """Return the shapes that the operands of an entry-by-entry expression had before CVXPY broadcast them."""
    if isinstance(expression, _ENTRY_BY_ENTRY):
        return set().union(*map(unbroadcast_shapes, expression.args))
    if isinstance(expression, broadcast_to | Promote) or _repeats_column(expression):
        return {expression.args[0].shape}
    return {expression.shape}


def _repeats_column(expression: cp.Expression) -> bool:
    # Between two matrices, CVXPY broadcasts by multiplying with a row of ones.
    if not isinstance(expression, MulExpression):
        return False
    row = expression.args[1]
    return isinstance(row, cp.Constant) and row.shape == (1, row.size) and bool(np.all(dense(row.value) == 1))
