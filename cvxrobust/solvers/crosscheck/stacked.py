"""A tall matrix kept as dense and sparse parts, and weighted least squares on it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from cvxrobust.losses import Array
from cvxrobust.solvers.algebra import (
    DENSE_WIDTH,
    Matrix,
    dense,
    factorize,
    gram,
    plus_diagonal,
    scaled,
    squared_norms,
    stack,
    zeros,
)
from cvxrobust.solvers.solution import Unsuitable

SYSTEM_ENTRIES = 200_000_000
SHIFT = 1e-14  # of the diagonal; it damps the directions that no row determines
UPDATE_SHIFT = 1e-9  # Woodbury's formula loses as many digits as the matrix that it updates is small


@dataclass(frozen=True, eq=False)
class Stacked:
    """The matrix of ``width`` columns whose rows are those of ``parts``, in order."""

    parts: list[Matrix]
    width: int

    @classmethod
    def of(cls, parts: list[Matrix], width: int) -> "Stacked":
        """Stack ``parts``, as one matrix if they are small enough for the calls to cost more than the arithmetic."""
        if parts and sum(part.shape[0] for part in parts) * width <= 100_000:
            parts = [stack(parts)]
        return cls(parts or [np.zeros((0, width))], width)

    @cached_property
    def _slices(self) -> list[slice]:
        ends = np.cumsum([0] + [part.shape[0] for part in self.parts])
        return list(map(slice, ends[:-1], ends[1:]))

    @cached_property
    def _transposes(self) -> list[Matrix]:
        return [part.T for part in self.parts]

    @cached_property
    def absolute(self) -> "Stacked":
        """The matrix of the entries' sizes."""
        return Stacked([abs(part) for part in self.parts], self.width)

    def dot(self, x: Array) -> Array:
        """Return ``A @ x``."""
        return self.parts[0] @ x if len(self.parts) == 1 else np.concatenate([part @ x for part in self.parts])

    def transpose_dot(self, values: Array) -> Array:
        """Return ``A.T @ values``."""
        first, *others = (part @ values[rows] for part, rows in zip(self._transposes, self._slices, strict=True))
        return sum(others, first)

    @cached_property
    def _long_rows(self) -> Array:
        """The rows that would fill a large Gram matrix, if they are few enough to be a low-rank update of it."""
        lengths = np.concatenate(
            [np.diff(part.indptr) if sparse.issparse(part) else np.full(len(part), self.width) for part in self.parts]
        ).astype(float)
        long = (lengths**2 > self.width) & (self.width > DENSE_WIDTH)
        if long.sum() > self.width / 2:
            long = (lengths**2 > 100 * self.width) & (np.sum(lengths**2 > 100 * self.width) <= self.width / 2)
        entries = max(min(self.width**2, np.sum(lengths[~long] ** 2)), long.sum() ** 2)
        if entries > SYSTEM_ENTRIES:
            raise Unsuitable(
                f"The projection needs a matrix of {entries:,.0f} entries; the limit is {SYSTEM_ENTRIES:,}."
            )
        return long

    @cached_property
    def _split(self) -> tuple[list[tuple[Matrix, Array]], Matrix | None]:
        """The other rows of each part with their numbers, and the long rows."""
        short, long = [], []
        for part, rows in zip(self.parts, self._slices, strict=True):
            chosen = self._long_rows[rows]
            if chosen.any():
                long.append(part[chosen])
            if not chosen.all():
                short.append((part[~chosen] if chosen.any() else part, rows.start + np.flatnonzero(~chosen)))
        return short, stack(long) if long else None

    def solver(self, weights: Array, quadratic: Matrix | None, floor: float) -> Callable[[Array], Array]:
        """Return a solver for ``A.T @ diag(weights) @ A + quadratic + floor * I``, with a slightly raised diagonal."""
        short, long = self._split
        matrix = zeros(self.width) if quadratic is None else quadratic
        for part, rows in short:
            matrix = matrix + gram(part, weights[rows])
        if long is None:
            return factorize(plus_diagonal(matrix, np.full(self.width, floor)), SHIFT)
        root = scaled(long, np.sqrt(weights[self._long_rows]))
        return _updated(plus_diagonal(matrix, floor + UPDATE_SHIFT * squared_norms(root, 0)), root)


def _updated(matrix: Matrix, root: Matrix) -> Callable[[Array], Array]:
    """Return a solver for ``matrix + root.T @ root``, by Woodbury's formula."""
    if sparse.issparse(matrix) and matrix.nnz == matrix.shape[0]:
        inverse = 1 / matrix.diagonal()
        solve, solved = inverse.__mul__, scaled(root.T, inverse)
    else:
        solve = factorize(matrix, SHIFT)
        solved = solve(dense(root.T))
    inner = factorize(plus_diagonal(root @ solved, np.ones(root.shape[0])), SHIFT)

    def roughly(vector: Array) -> Array:
        first = solve(vector)
        return first - solved @ inner(root @ first)

    def refined(vector: Array) -> Array:
        first = roughly(vector)
        return first + roughly(vector - matrix @ first - root.T @ (root @ first))

    return refined
