"""The two passes over the rows that a descent makes, each for a batch of candidates: one to a row of ``xs``."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from cvxrobust.estimators.breakdown.squares import LARGEST, Squares, closeness, from_histogram, histogram
from cvxrobust.losses import Array
from cvxrobust.solvers.algebra import Matrix, dense, gram
from cvxrobust.solvers.rows import Rows, RowSource, add

UNBINNED_ROWS = 10_000  # a histogram has about this many entries
MOST_PRODUCTS = 4_000_000


@dataclass(frozen=True, eq=False)
class Sample(Rows):
    """A few dense rows, with any intercept among their columns, on which many candidates are fitted at once."""

    def reduce(self, function: Any, merge: Any = add) -> Any:
        return function(self)

    def gram(self, values: Array) -> Matrix:
        return gram(self._compact, values)

    @cached_property
    def _compact(self) -> Matrix:
        return sparse.csr_array(self.X) if self.width > 50 and 20 * np.count_nonzero(self.X) < self.X.size else self.X

    @cached_property
    def products(self) -> tuple[Array, Array]:
        """The product of each pair of columns, and the place among these of each entry of a Gram matrix."""
        first, second = np.triu_indices(self.width)
        places = np.empty((self.width, self.width), dtype=np.intp)
        places[first, second] = places[second, first] = np.arange(len(first))
        columns = np.ascontiguousarray(self.X.T)
        return (columns[first] * columns[second]).T, places


def residuals(block: Rows, xs: Array) -> Array:
    """Return a row of residuals for each candidate."""
    columns = block.X.shape[1]
    r = np.ascontiguousarray(xs[:, :columns] @ block.X.T)
    if block.intercept:
        r += xs[:, columns, None]
    np.subtract(block.y, r, out=r)
    return r.clip(-LARGEST, LARGEST, out=r)


def is_binned(rows: RowSource) -> bool:
    """Whether the squares of these rows are gathered in a histogram."""
    return rows.count > UNBINNED_ROWS and not isinstance(rows, Sample)


def squares(rows: RowSource, xs: Array, floor: Array) -> Squares:
    """Return the squared residuals, or for many rows a summary that has the same criteria."""
    if is_binned(rows):
        return from_histogram(rows.reduce(lambda block: histogram(residuals(block, xs) ** 2, block.weights, floor)))
    blocks, weights = rows.reduce(lambda block: ([residuals(block, xs)], [block.weigh(np.ones(block.count))]))
    r = blocks[0] if len(blocks) == 1 else np.hstack(blocks)
    return Squares(np.square(r, out=r), np.concatenate(weights) / rows.total_weight)


def tangent_weights(r: Array, cutoffs: Array, factors: Array, bend: bool = False) -> tuple[Array, Any]:
    """Return the rows' weights in each candidate's tangent, and with ``bend`` by how much the curvature is less."""
    parts = []
    for cutoff, factor in zip(cutoffs.T, factors.T, strict=True):
        t = closeness(r * r, cutoff)
        scaled = t * factor[:, None]
        lack = 4 * scaled * (1 - t) if bend else None
        parts.append((np.multiply(scaled, t, out=t), lack))
    return parts[0] if len(parts) == 1 else add(*parts)


class Sums(NamedTuple):
    """For each candidate, the gradient and the Hessian of its tangent, and what the criterion's Hessian lacks of that.

    The lack is a sum over the rows of ``b * outer(x, x)``. Beside it are those of ``b * r * x`` and ``b * r**2``.
    """

    gradients: Array
    tangents: Array
    bends: Any = None
    crossed: Any = None
    squared: Any = None


def tangent_sums(rows: RowSource, xs: Array, cutoffs: Array, factors: Array, bend: bool) -> Sums:
    """Return the sums for a step, with the last three only if asked to ``bend``."""
    return Sums(*rows.reduce(partial(_block_sums, xs, cutoffs, factors / rows.total_weight, bend)))


def _block_sums(xs: Array, cutoffs: Array, factors: Array, bend: bool, block: Rows) -> tuple[Array, ...]:
    r = residuals(block, xs)
    weights, lack = tangent_weights(r, cutoffs, factors, bend)
    weights = block.weigh(weights)
    sums = -_times_columns(weights * r, block), grams(block, weights)
    if not bend:
        return sums
    lack = block.weigh(lack)
    pull = lack * r
    return *sums, grams(block, lack), _times_columns(pull, block), np.vecdot(pull, r)


def _times_columns(values: Array, block: Rows) -> Array:
    return np.column_stack([values @ block.X, values.sum(axis=1)]) if block.intercept else values @ block.X


def grams(block: Rows, weights: Array) -> Array:
    """Return the Gram matrix for each row of ``weights``."""
    if isinstance(block, Sample) and block.count * block.width**2 <= 2 * MOST_PRODUCTS:
        products, places = block.products
        return (weights @ products).take(places, axis=1)
    return np.array([dense(block.gram(row)) for row in weights])
