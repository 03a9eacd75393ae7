"""What the nodes of a CVXPY expression mean. Their classes and fields are not part of CVXPY's public API."""

from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression, multiply
from cvxpy.atoms.affine.broadcast_to import broadcast_to
from cvxpy.atoms.affine.concatenate import Concatenate
from cvxpy.atoms.affine.conj import conj
from cvxpy.atoms.affine.hstack import Hstack
from cvxpy.atoms.affine.index import index, special_index
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.reshape import reshape
from cvxpy.atoms.affine.sum import Sum
from cvxpy.atoms.affine.transpose import transpose
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.affine.vstack import Vstack
from cvxpy.atoms.elementwise.power import Power
from cvxpy.atoms.pnorm import Pnorm
from cvxpy.constraints import Equality, Inequality, NonNeg, NonPos, Zero
from scipy import sparse

from cvxrobust.losses import L1, Array, Huber, Loss, Squared

Node = Any  # an expression or a constraint

_KINDS: dict[type, str] = {
    AddExpression: "add",
    NegExpression: "negate",
    multiply: "multiply",
    DivExpression: "divide",
    MulExpression: "matmul",
    Sum: "sum",
    cp.cumsum: "cumsum",
    cp.maximum: "maximum",
    cp.minimum: "minimum",
    **dict.fromkeys((Promote, broadcast_to, index, special_index, reshape, transpose, conj), "rearrange"),
    **dict.fromkeys((Hstack, Vstack, Concatenate), "stack"),
}
_HUBER = type(cp.huber(0.0))  # its name differs between releases
_BOUND_ATTRIBUTES = {"nonneg", "pos", "nonpos", "neg", "bounds"}


def kind(node: Node) -> str:
    """Return the name of the node's operation, or "other"."""
    return "variable" if isinstance(node, cp.Variable) else _KINDS.get(type(node), "other")


def value_of(constant: Node) -> Any:
    """Return the present value of a constant expression: an ndarray or a sparse array, not copied."""
    value = constant.value
    if value is None:
        names = ", ".join(parameter.name() for parameter in constant.parameters() if parameter.value is None)
        raise cp.error.ParameterError(f"The Parameter {names} has no value. Give it one before solving.")
    return value if sparse.issparse(value) else np.asarray(value)


def sources(node: Node) -> Array:
    """For a node that only moves entries, return where each comes from in its arguments, laid end to end.

    Entries are numbered in Fortran order, here and throughout.
    """
    labels, start = [], 0
    for arg in node.args:
        labels.append(np.arange(start, start + arg.size).reshape(arg.shape, order="F"))
        start += arg.size
    return np.ravel(node.numeric(labels), order="F").astype(np.intp, copy=False)


def destinations(node: Node) -> Array:
    """For a sum or a reduction like it, return the entry of the result that each entry of the argument goes to."""
    shape = node.args[0].shape
    axes = range(len(shape)) if node.axis is None else np.atleast_1d(node.axis) % max(len(shape), 1)
    kept = tuple(1 if axis in axes else length for axis, length in enumerate(shape))
    return np.broadcast_to(np.arange(node.size).reshape(kept, order="F"), shape).ravel(order="F")


def stock_loss(node: Node) -> tuple[Loss, Node, float] | None:
    """Read one of CVXPY's atoms as a loss, its argument and a factor. The node holds these values, or sums of them."""
    if type(node) in (cp.abs, cp.norm1):
        return L1(), node.args[0], 1.0
    if type(node) is _HUBER:
        delta = float(value_of(node.M))
        return (Huber(delta), node.args[0], 1.0) if 0 < delta < np.inf else None
    if type(node) is cp.quad_over_lin and node.args[1].is_constant():
        divisor = float(value_of(node.args[1]).item())
        return (Squared(), node.args[0], 1 / divisor) if divisor > 0 else None
    if isinstance(node, Power) and getattr(node.p, "value", node.p) == 2:
        inner = node.args[0]
        is_length = isinstance(inner, Pnorm) and inner.p == 2 and inner.size == 1
        return Squared(), inner.args[0] if is_length or type(inner) is cp.abs else inner, 1.0
    return None


def linear_sides(constraint: Node) -> tuple[list[tuple[float, Node]], bool] | None:
    """Read a constraint as a signed sum of affine expressions that is at most zero, and say whether it must be zero."""
    signs = {Inequality: (1.0, -1.0), Equality: (1.0, -1.0), Zero: (1.0,), NonPos: (1.0,), NonNeg: (-1.0,)}
    if type(constraint) not in signs or not all(arg.is_affine() for arg in constraint.args):
        return None
    return list(zip(signs[type(constraint)], constraint.args, strict=True)), type(constraint) in (Equality, Zero)


def attributes(variable: Node) -> set[str]:
    """Return the names of the attributes that a variable was declared with."""
    return {name for name, value in variable.attributes.items() if value is not None and value is not False}


def structure(variable: Node) -> set[str]:
    """Return the attributes that are more than bounds, such as "PSD" or "integer"."""
    return attributes(variable) - _BOUND_ATTRIBUTES


def declared_bounds(variable: Node) -> tuple[Any, Any]:
    """Return the lower and upper bounds of a variable's attributes, as numbers or flat arrays."""
    names = attributes(variable)
    lower: Any = -np.inf
    upper: Any = np.inf
    if "bounds" in names and "sparsity" not in names:
        values = (value_of(side) if isinstance(side, cp.Expression) else side for side in variable.bounds)
        lower, upper = (np.broadcast_to(value, variable.shape).ravel(order="F") for value in values)
    return (
        np.maximum(lower, 0.0) if names & {"nonneg", "pos"} else lower,
        np.minimum(upper, 0.0) if names & {"nonpos", "neg"} else upper,
    )


def descendants(node: Node) -> list[Node]:
    """Return a node and all the expressions below it."""
    found = [node]
    for parent in found:
        found.extend(arg for arg in parent.args if isinstance(arg, cp.Expression))
    return found


def domain(node: Node) -> list[Node]:
    """Return the constraints within which an expression is finite, or none if an indicator hides them."""
    return [] if any(isinstance(part, cp.transforms.indicator) for part in descendants(node)) else node.domain


def is_discrete(constraint: Node) -> bool:
    """Return whether a constraint brings integer variables of its own."""
    return isinstance(constraint, cp.FiniteSet)


def with_args(node: Node, args: list[Node]) -> Node:
    """Return the same operation on other arguments."""
    return node.copy(args)
