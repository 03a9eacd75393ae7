"""Reading the matrices of an affine CVXPY expression off its tree, without copying the data."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse

from cvxrobust._cvxpy import nodes
from cvxrobust._cvxpy.nodes import Node
from cvxrobust.losses import Array
from cvxrobust.solvers.algebra import Matrix, dense, scaled, widened

DENSE_ENTRIES = 40_000  # a matrix this small is quicker dense, however many zeros it has
LONGEST_CUMSUM = 2_000  # its matrix is a full triangle, which CVXPY's compiler avoids with more variables


def _none() -> Array:
    return np.zeros(0, dtype=np.intp)


class Unreadable(Exception):
    """An expression is better left to CVXPY's compiler."""


class Product(NamedTuple):
    """The vector ``scale * matrix @ x[columns]``, with distinct columns. The matrix may be the user's own."""

    matrix: Matrix
    columns: Array
    scale: float = 1.0


@dataclass(frozen=True, eq=False)
class Affine:
    """The vector ``offset + sum(products)``, to whose entries ``rows`` are added ``values * x[columns]``."""

    offset: Array
    rows: Array = field(default_factory=_none)
    columns: Array = field(default_factory=_none)
    values: Array = field(default_factory=_none)
    products: tuple[Product, ...] = ()

    def __len__(self) -> int:
        return len(self.offset)

    def __add__(self, other: "Affine") -> "Affine":
        pairs = (self.rows, other.rows), (self.columns, other.columns), (self.values, other.values)
        rows, columns, values = (np.concatenate(pair) if len(pair[1]) else pair[0] for pair in pairs)
        return Affine(self.offset + other.offset, rows, columns, values, self.products + other.products)

    def times(self, factor: Any) -> "Affine":
        """Return this vector times a number, or entry by entry times a vector."""
        if np.ndim(factor) == 0:
            products = tuple(Product(matrix, columns, scale * factor) for matrix, columns, scale in self.products)
            return Affine(self.offset * factor, self.rows, self.columns, self.values * factor, products)
        products = tuple(Product(scaled(matrix, factor), columns, scale) for matrix, columns, scale in self.products)
        return Affine(self.offset * factor, self.rows, self.columns, self.values * factor[self.rows], products)

    @property
    def has_one_per_row(self) -> bool:
        """Whether, products aside, entry ``i`` holds just ``values[i] * x[columns[i]]``."""
        return len(self.rows) == len(self) and bool((self.rows == np.arange(len(self))).all())

    @property
    def is_separable(self) -> bool:
        """Whether entry ``i`` is ``offset[i] + values[i] * x[columns[i]]``, and no value is zero."""
        return not self.products and self.has_one_per_row and bool(self.values.all())

    def used(self) -> Array:
        """Return the unknowns that appear, in order."""
        return np.unique(np.concatenate([self.columns, *(product.columns for product in self.products)]))

    def triplets(self) -> tuple[Array, Array, Array]:
        """Return the rows, columns and values of the whole matrix."""
        parts = [(self.rows, self.columns, self.values)]
        for matrix, columns, scale in self.products:
            entries = sparse.coo_array(matrix)
            parts.append((entries.row, columns[entries.col], scale * entries.data))
        rows, columns, values = map(np.concatenate, zip(*parts, strict=True))
        return rows, columns, values

    def matrix(self, used: Array) -> Matrix:
        """Return a new matrix for the unknowns ``used``, in the form that suits it."""
        shape = len(self), len(used)
        held = sum(product.matrix.size for product in self.products if isinstance(product.matrix, np.ndarray))
        if shape[0] * shape[1] > max(DENSE_ENTRIES, 4 * (held + len(self.values))):
            rows, columns, values = self.triplets()
            return sparse.csr_array((values, (rows, np.searchsorted(used, columns))), shape=shape)
        whole = np.zeros(shape)
        np.add.at(whole, (self.rows, np.searchsorted(used, self.columns)), self.values)
        for matrix, columns, scale in self.products:
            whole[:, np.searchsorted(used, columns)] += scale * dense(matrix)
        return whole

    def transpose_dot(self, weights: Array, size: int) -> Array:
        """Return the gradient of ``weights @ self`` in ``size`` unknowns."""
        gradient = np.bincount(self.columns, self.values * weights[self.rows], size).astype(float)
        for matrix, columns, scale in self.products:
            gradient[columns] += scale * (matrix.T @ weights)
        return gradient

    def after(self, left: Matrix) -> "Affine":
        """Return ``left @ self``."""
        offset = left @ self.offset if self.offset.any() else np.zeros(left.shape[0])
        used = self.used()
        if self.is_separable and len(used) == len(self) and (self.values == self.values[0]).all():
            return Affine(offset, products=(Product(left, self.columns, float(self.values[0])),))
        right = self.matrix(used)
        product = left @ (sparse.csr_array(right) if sparse.issparse(left) else right)
        return Affine(offset, products=(Product(product, used),))

    def wide(self, size: int) -> Matrix:
        """Return a new matrix with a column for each of ``size`` unknowns."""
        used = self.used()
        return widened(self.matrix(used), used, size)


class Layout:
    """The places of the variables' entries among the unknowns. It reads affine expressions in those terms."""

    def __init__(self) -> None:
        self.size = 0
        self.variables: list[Node] = []
        self.starts: dict[int, int] = {}

    def add(self, variables: list[Node]) -> None:
        """Give the next places to those of the variables that have none."""
        for variable in variables:
            if variable.id not in self.starts:
                self.variables.append(variable)
                self.starts[variable.id] = self.size
                self.size += variable.size

    def place(self, variable: Node) -> slice:
        """Return where a variable's entries are, in Fortran order."""
        return slice(self.starts[variable.id], self.starts[variable.id] + variable.size)

    def read(self, node: Node, entries: Array | None = None) -> Affine:
        """Return the chosen ``entries`` of an affine expression (by default all), numbered in Fortran order."""
        if node.is_constant():
            return Affine(constant_entries(node, entries))
        kind = nodes.kind(node)
        if kind == "variable":
            count = node.size if entries is None else len(entries)
            rows = np.arange(count)
            columns = self.starts[node.id] + (rows if entries is None else entries)
            return Affine(np.zeros(count), rows, columns, np.ones(count))
        if kind == "add":
            first, *others = (self.read_as(arg, node.shape, entries) for arg in node.args)
            return sum(others, first)
        if kind == "negate":
            return self.read(node.args[0], entries).times(-1.0)
        if kind in ("multiply", "divide"):
            factor, arg = split_factor(node)
            factor = factor if entries is None or np.ndim(factor) == 0 else factor[entries]
            return self.read_as(arg, node.shape, entries).times(factor)
        if kind in ("rearrange", "stack"):
            return self._moved(node, nodes.sources(node) if entries is None else nodes.sources(node)[entries])
        if kind == "matmul" and max(arg.ndim for arg in node.args) <= 2:
            return self._matmul(node, entries)
        return self._summed(node, entries) if kind == "sum" else self._differentiated(node, entries)

    def read_as(self, node: Node, shape: tuple[int, ...], entries: Array | None = None) -> Affine:
        """Read an expression that is broadcast to ``shape``."""
        if node.shape != shape:
            sources = spread(np.arange(node.size), node.shape, shape)
            entries = sources if entries is None else sources[entries]
        return self.read(node, entries)

    def _moved(self, node: Node, sources: Array) -> Affine:
        if len(node.args) == 1:
            return self.read(node.args[0], sources)
        parts, start = [], 0
        for arg in node.args:
            rows = np.flatnonzero((start <= sources) & (sources < start + arg.size))
            if len(rows):
                parts.append((rows, self.read(arg, sources[rows] - start)))
            start += arg.size
        return _interleaved(parts, len(sources))

    def _matmul(self, node: Node, entries: Array | None) -> Affine:
        matrix, arg, on_left = split_matmul(node)
        height, inner = matrix.shape
        lines = node.size // height
        if lines == 1:
            return self.read(arg).after(_rows_of(matrix, entries))
        entries = np.arange(node.size) if entries is None else entries
        line_of, row_of = np.divmod(entries, height) if on_left else np.divmod(entries, lines)[::-1]
        parts = []
        for line in np.unique(line_of):
            rows = np.flatnonzero(line_of == line)
            vector = np.arange(inner) + line * inner if on_left else np.arange(inner) * lines + line
            parts.append((rows, self.read(arg, vector).after(_rows_of(matrix, row_of[rows]))))
        return _interleaved(parts, len(entries))

    def _summed(self, node: Node, entries: Array | None) -> Affine:
        count = node.args[0].size
        if node.size == 1:
            adder = np.ones((1, count))
        else:
            adder = sparse.csr_array((np.ones(count), (nodes.destinations(node), np.arange(count))))
        return self.read(node.args[0]).after(_rows_of(adder, entries))

    def _differentiated(self, node: Node, entries: Array | None) -> Affine:
        """Read any other affine atom from its value and its derivatives at zero."""
        if node.is_complex() or (nodes.kind(node) == "cumsum" and node.size > LONGEST_CUMSUM):
            raise Unreadable
        stand_ins = [
            cp.Constant(nodes.value_of(arg)) if arg.is_constant() else cp.Variable(arg.shape, value=np.zeros(arg.shape))
            for arg in node.args
        ]
        alone = nodes.with_args(node, stand_ins)
        try:
            gradients = alone.grad
        except (NotImplementedError, ValueError) as error:
            raise Unreadable from error
        total = Affine(constant_entries(alone, entries))
        for arg, stand_in in zip(node.args, stand_ins, strict=True):
            if not arg.is_constant():
                if (gradient := gradients[stand_in]) is None:
                    raise Unreadable
                jacobian = sparse.csr_array(gradient.T if np.ndim(gradient) == 2 else np.reshape(gradient, (1, 1)))
                total += self.read(arg).after(_rows_of(jacobian, entries))
        return total


def real_value(node: Node) -> Any:
    """Return the value of a constant expression in double precision."""
    value = nodes.value_of(node)
    if value.dtype.kind == "c":
        raise Unreadable
    return value.astype(float, copy=False)


def constant_entries(node: Node, entries: Array | None = None) -> Array:
    """Return the chosen entries of a constant expression."""
    flat = dense(real_value(node)).ravel(order="F")
    return flat if entries is None else flat[entries]


def spread(flat: Array, shape: tuple[int, ...], target: tuple[int, ...]) -> Array:
    """Broadcast the entries of an array of this ``shape`` to the ``target`` shape."""
    return flat if shape == target else np.broadcast_to(flat.reshape(shape, order="F"), target).ravel(order="F")


def split_factor(node: Node) -> tuple[Any, Node]:
    """Return the constant of an elementwise product or quotient (one number if it can be), and the other side."""
    constant, arg = node.args if node.args[0].is_constant() else node.args[::-1]
    factor: Any = constant_entries(constant)
    factor = float(factor[0]) if (factor == factor[0]).all() else spread(factor, constant.shape, node.shape)
    return (np.divide(1.0, factor) if nodes.kind(node) == "divide" else factor), arg


def split_matmul(node: Node) -> tuple[Matrix, Node, bool]:
    """Return a product's constant, turned so that it acts from the left, the other side, and whether it was left."""
    on_left = node.args[0].is_constant()
    constant, arg = node.args if on_left else node.args[::-1]
    matrix = real_value(constant)
    matrix = dense(matrix).reshape(1, -1) if matrix.ndim < 2 else matrix if on_left else matrix.T
    return (sparse.csr_array(matrix) if sparse.issparse(matrix) else matrix), arg, on_left


def _rows_of(matrix: Matrix, rows: Array | None) -> Matrix:
    is_whole = rows is None or (len(rows) == matrix.shape[0] and (rows == np.arange(len(rows))).all())
    return matrix if is_whole else matrix[rows]


def _interleaved(parts: list[tuple[Array, Affine]], count: int) -> Affine:
    """Return the vector that has each part in the given rows."""
    if len(parts) == 1:
        return parts[0][1]
    offset, triplets = np.empty(count), []
    for places, part in parts:
        offset[places] = part.offset
        rows, columns, values = part.triplets()
        triplets.append((places[rows], columns, values))
    rows, columns, values = map(np.concatenate, zip(*triplets, strict=True))
    order = np.argsort(rows, kind="stable")
    return Affine(offset, rows[order], columns[order], values[order])
