"""Splitting an objective into weighted losses of affine expressions, a linear term and a leftover."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np

from cvxrobust._cvxpy import nodes
from cvxrobust._cvxpy.nodes import Node
from cvxrobust.atoms import LossAtom
from cvxrobust.losses import L1, Array, DeadZone, Hinge, Loss, PiecewiseLinear
from cvxrobust.solvers.reading.affine import (
    Affine,
    Layout,
    Unreadable,
    constant_entries,
    split_factor,
    split_matmul,
    spread,
)

# So many responses, of so few rows, are quicker as one term with a block-diagonal matrix.
MANY_RESPONSES, FEW_ROWS = 20, 200


@dataclass(frozen=True)
class Kink(PiecewiseLinear):
    """The function ``max(low * r, high * r)`` with ``low <= 0 <= high``, which users write with `cvxpy.pos`."""

    low: float
    high: float

    @property
    def kinks(self) -> list[Hinge]:
        return [Hinge(0.0, self.low, self.high)]


@dataclass(frozen=True, eq=False)
class Summand:
    """The sum of ``weights * loss(arg)``, where the weights are a number or a flat array.

    ``parts`` holds the argument as it was read: pairs of its entries (None for all) and their affine form.
    """

    loss: Loss
    arg: Node
    weights: Any
    parts: list[tuple[Array | None, Affine]]

    def weights_of(self, entries: Array | None) -> Any:
        """Return the weights of some entries."""
        return self.weights if entries is None or np.ndim(self.weights) == 0 else self.weights[entries]


class Objective:
    """An expression to minimise, as ``sum(summands) + linear @ x + leftover`` up to a constant.

    The leftover is the user's own tree with zeros for what was read, so it keeps its Parameters. ``unread`` lists
    the nodes that it is there for. Only the losses that pass ``accepts`` become summands.
    """

    def __init__(self, node: Node, layout: Layout, accepts: Callable[[Loss], bool] = lambda loss: True) -> None:
        self._layout, self._accepts = layout, accepts
        self.summands: list[Summand] = []
        self.linear = np.zeros(layout.size)
        self.unread: list[Node] = []
        self.leftover = self._visit(node, 1.0)

    def _visit(self, node: Node, weights: Any) -> Node | None:
        """Take in ``sum(weights * node)``, and return what is left of the node."""
        if node.is_constant():
            # CVXPY counts an empty expression as a constant.
            if any(isinstance(part, LossAtom) and part.size == 0 for part in nodes.descendants(node)):
                raise ValueError("The residual of a loss has no rows.")
            return None
        try:
            if node.is_affine():
                self._add_linear(self._layout.read(node), weights)
                return None
            shares = _shares(node, weights)
            if shares is None:
                self._add_loss(node, weights)
                return None
        except Unreadable:
            self.unread.append(node)
            return node
        left = [self._visit(arg, share) for arg, share in zip(node.args, shares, strict=True)]
        if all(part is None for part in left):
            return None
        if nodes.kind(node) == "add" and all(part is None or part.shape == node.shape for part in left):
            kept = [part for part in left if part is not None]
            return nodes.with_args(node, kept) if len(kept) > 1 else kept[0]
        blanks = (arg if arg.is_constant() else cp.Constant(np.zeros(arg.shape)) for arg in node.args)
        return nodes.with_args(
            node, [blank if part is None else part for part, blank in zip(left, blanks, strict=True)]
        )

    def _add_linear(self, affine: Affine, weights: Any) -> None:
        self.linear += affine.transpose_dot(np.broadcast_to(weights, len(affine)), len(self.linear))

    def _add_loss(self, node: Node, weights: Any) -> None:
        loss, arg, weights, base = _as_loss(node, weights)
        if not (arg.is_affine() and self._accepts(loss)):
            raise Unreadable
        parts = [(entries, self._layout.read(arg, entries)) for entries in _responses(arg)]
        if base is not None:
            self._add_linear(self._layout.read_as(base, arg.shape), weights)
        if not np.any(weights):
            return
        summand = Summand(loss, arg, weights, parts)
        for number, other in enumerate(self.summands if isinstance(loss, Kink) else ()):
            if other.arg is arg and (both := _joined(other, summand)):
                self.summands[number] = both
                return
        self.summands.append(summand)


def _shares(node: Node, weights: Any) -> list[Any] | None:
    """Return the weight that falls on each argument of a linear operation, or None for any other node."""
    kind = nodes.kind(node)
    if kind == "add":
        return [_gathered(weights, arg, node) for arg in node.args]
    if kind == "negate":
        return [-weights]
    if kind == "sum":
        return [_repeated(weights, node)]
    if kind in ("multiply", "divide", "matmul") and not any(arg.is_constant() for arg in node.args):
        return None
    if kind == "multiply" or (kind == "divide" and node.args[1].is_constant()):
        factor, arg = split_factor(node)
        return [_gathered(weights * factor, arg, node)] * 2
    if kind == "matmul" and max(arg.ndim for arg in node.args) <= 2:
        matrix, _, on_left = split_matmul(node)
        order: Any = "F" if on_left else "C"
        grid = np.broadcast_to(weights, node.size).reshape(matrix.shape[0], -1, order=order)
        return [_simplified(np.ravel(matrix.T @ grid, order=order))] * 2
    if kind in ("rearrange", "stack"):
        ends = np.cumsum([arg.size for arg in node.args])
        totals = np.bincount(nodes.sources(node), np.broadcast_to(weights, node.size), ends[-1])
        return [_simplified(share) for share in np.split(totals, ends[:-1])]
    return None


def _simplified(weights: Array) -> Any:
    return float(weights[0]) if len(weights) and (weights == weights[0]).all() else weights


def _gathered(weights: Any, arg: Node, node: Node) -> Any:
    """Return the weights of an argument that is broadcast to the node's shape."""
    if arg.size == node.size:
        return weights
    sources = spread(np.arange(arg.size), arg.shape, node.shape)
    return _simplified(np.bincount(sources, np.broadcast_to(weights, node.size), arg.size))


def _repeated(weights: Any, node: Node) -> Any:
    """Return the weights of the entries that a node adds up."""
    return weights if np.ndim(weights) == 0 else weights[nodes.destinations(node)]


def _as_loss(node: Node, weights: Any) -> tuple[Loss, Node, Any, Node | None]:
    """Write ``sum(weights * node)`` as the weighted sum of ``loss(arg) + base``; return loss, arg, weights and base."""
    if isinstance(node, LossAtom):
        return node.loss, node.args[0], weights, None
    if stock := nodes.stock_loss(node):
        loss, arg, factor = stock
        return loss, arg, factor * (weights if arg.size == node.size else _repeated(weights, node)), None
    if nodes.kind(node) not in ("maximum", "minimum") or len(node.args) != 2:
        raise Unreadable
    sign = 1.0 if nodes.kind(node) == "maximum" else -1.0
    first, second = sorted(node.args, key=lambda arg: arg.is_constant())
    (slope, core), (other_slope, other_core) = _peeled(first), _peeled(second)
    is_zero = second.is_constant() and not constant_entries(second).any()
    if is_zero and sign > 0 and (zone := _dead_zone(first)):
        return *zone, weights, None
    low, high = sorted([sign * slope, 0.0 if is_zero else sign * other_slope])
    if (is_zero or core is other_core) and core.shape == node.shape and low <= 0 <= high and low < high:
        return Kink(low, high), core, sign * weights, None
    if not (first.is_affine() and second.is_affine()):
        raise Unreadable
    return Kink(0.0, 1.0), sign * (first - second), sign * weights, None if second.is_constant() else sign * second


def _peeled(node: Node) -> tuple[float, Node]:
    """Write an expression as a number times a smaller one."""
    kind = "constant" if node.is_constant() else nodes.kind(node)
    if kind == "negate" or (kind in ("multiply", "divide") and node.is_affine()):
        factor, arg = (-1.0, node.args[0]) if kind == "negate" else split_factor(node)
        if np.ndim(factor) == 0 and arg.shape == node.shape:
            inner, core = _peeled(arg)
            return factor * inner, core
    return 1.0, node


def _dead_zone(node: Node) -> tuple[Loss, Node] | None:
    """Recognise ``abs(r) - delta``."""
    if nodes.kind(node) != "add" or len(node.args) != 2:
        return None
    size, shift = sorted(node.args, key=lambda arg: arg.is_constant())
    stock = nodes.stock_loss(size)
    if not (shift.is_constant() and stock and stock[0] == L1() and stock[1].shape == node.shape):
        return None
    delta = _simplified(-constant_entries(shift))
    return (DeadZone(delta), stock[1]) if np.ndim(delta) == 0 and 0 < delta < np.inf else None


def _joined(first: Summand, second: Summand) -> Summand | None:
    """Return two kinks of one argument as one, as in ``tau * pos(r) + (1 - tau) * neg(r)``, if their weights allow."""
    if not (isinstance(first.loss, Kink) and isinstance(second.loss, Kink)):
        return None
    ratio = float(np.max(second.weights) / np.max(first.weights))
    if not np.allclose(second.weights, ratio * first.weights, rtol=1e-14, atol=0):
        return None
    low, high = first.loss.low + ratio * second.loss.low, first.loss.high + ratio * second.loss.high
    return replace(first, loss=Kink(low, high))


def _responses(arg: Node) -> list[Array | None]:
    """Return the entries of each column of ``Y - X @ B`` (or row of ``Y - B @ X``), so that all can share ``X``."""
    if arg.ndim == 2 and min(arg.shape) > 1 and not (min(arg.shape) >= MANY_RESPONSES and max(arg.shape) < FEW_ROWS):
        for node in nodes.descendants(arg):
            if nodes.kind(node) == "matmul" and node.shape == arg.shape and not node.is_constant():
                on_left = node.args[0].is_constant()
                # A product with one column of ones is how CVXPY broadcasts an intercept.
                if node.args[0].shape[1] > 1:
                    entries = np.arange(arg.size).reshape(arg.shape, order="F")
                    return list(entries.T if on_left else entries)
    return [None]
