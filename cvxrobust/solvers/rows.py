"""The rows of a regression. All that the solver learns from them is a sum over blocks of rows.

Arrays, sparse matrices, memory maps and Dask collections differ only in how `RowSource.reduce` finds its blocks.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from cvxrobust.losses import Array, Loss
from cvxrobust.solvers.algebra import Matrix, bordered, gram, stack
from cvxrobust.solvers.threads import in_runs

T = TypeVar("T")

BLOCK_ENTRIES = 400_000  # a block and its weighted copy stay in the processor's cache
BLOCK_ROWS = 2_000  # with fewer rows, adding up wide Hessians costs more than forming them
THREADED_ENTRIES = 4_000_000
PROBE_ROWS = 1_000


def add(first: Any, second: Any) -> Any:
    """Add two results of a pass: numbers, arrays, lists (which join), None, or tuples of these."""
    if isinstance(first, tuple):
        return tuple(map(add, first, second))
    return None if first is None else first + second


def middle(values: Array) -> float:
    """Return the lower median."""
    half = (len(values) - 1) // 2
    ordered = values.copy()
    ordered.partition(half)
    return float(ordered[half])


def scattered(count: int, size: int) -> Array:
    """Return about ``size`` row numbers, one from each stretch of rows, so that no order or period biases them."""
    stride = max(count // size, 1)
    return np.arange(count // stride) * stride + np.random.default_rng(0).integers(stride, size=count // stride)


class RowSource(ABC):
    """Weighted rows with the residuals ``y - X @ x``, wherever they are kept."""

    @property
    @abstractmethod
    def count(self) -> int:
        """The number of rows."""

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of columns, with the intercept's."""

    @abstractmethod
    def reduce(self, function: Callable[["Rows"], T], merge: Callable[[T, T], T] = add) -> T:
        """Apply ``function`` to each block, and merge the results in the rows' order."""

    @property
    def is_local(self) -> bool:
        """Whether this process may hold a vector with an entry for every row."""
        return True

    @property
    def for_passes(self) -> "RowSource":
        """The same residuals, in the form that is quickest to pass over many times."""
        return self

    @cached_property
    def total_weight(self) -> float:
        """The sum of the weights."""
        return float(self.reduce(lambda block: block.count if block.weights is None else block.weights.sum()))

    def take(self, numbers: Array) -> "Rows":
        """Return the rows with these increasing numbers, in memory."""
        return join(self.reduce(lambda block: [block.take(block.positions(numbers))]))

    def sample(self, size: int) -> "Rows":
        """Return about ``size`` rows, in memory, without those of zero weight."""
        rows = self.take(scattered(self.count, size))
        return rows if rows.weights is None or rows.weights.all() else rows.take(np.flatnonzero(rows.weights))

    @cached_property
    def probe(self) -> "Rows":
        """A few rows from which to judge the sizes of things."""
        return self.sample(int(PROBE_ROWS * self.count / max(self.weighted_count, 1)))

    @cached_property
    def probe_gram(self) -> Matrix:
        """The probe's Gram matrix, without weights."""
        return self.probe.gram(np.ones(self.probe.count))

    @cached_property
    def column_squares(self) -> Array | None:
        """Each weighted column's sum of squares; None if the probe shows that no few rows dominate any column."""
        with np.errstate(all="ignore"):  # an overflow only makes the column count as uneven
            effective_rows = _column_squares(self.probe) ** 2 / _column_squares(self.probe.squared())
        return None if (effective_rows > 0.03 * self.probe.count).all() else self.reduce(_column_squares)

    @cached_property
    def magnitudes(self) -> "Rows":
        """The absolute values of some fifty rows."""
        probe = self.probe
        stride = max(probe.count // 50, 1)
        return Rows(abs(probe.X[::stride]), np.abs(probe.y[::stride]), None, probe.intercept)

    @cached_property
    def response_spread(self) -> float:
        """The median absolute deviation of ``y``; if most rows tie, a low estimate; zero if all do."""
        centre = middle(self.probe.y)
        deviations = np.abs(self.probe.y - centre)
        if (spread := middle(deviations)) > 0 or not deviations.any():
            return spread
        # The rows that do not tie may be gross outliers, so the tied value itself caps the estimate.
        return min(float(np.quantile(deviations[deviations > 0], 0.1, method="lower")), abs(centre) or np.inf)

    @cached_property
    def weighted_count(self) -> int:
        """The number of rows whose weight is not zero."""
        return int(self.reduce(lambda block: block.count if block.weights is None else np.count_nonzero(block.weights)))


@dataclass(frozen=True, eq=False)
class Rows(RowSource):
    """Rows in this process. ``X`` is never copied whole, or changed.

    Attributes
    ----------
    X : ndarray or CSR array of shape (count, columns)
    y : ndarray of shape (count,)
    weights : ndarray of shape (count,), optional
        Not negative. None stands for ones.
    intercept : bool
        Whether a column of ones follows the last column of ``X``.
    first : int
        For a block, the number of its first row in the whole.
    """

    X: Matrix
    y: Array
    weights: Array | None = None
    intercept: bool = False
    first: int = 0

    @property
    def count(self) -> int:
        return len(self.y)

    @property
    def width(self) -> int:
        return self.X.shape[1] + self.intercept

    def reduce(self, function: Callable[["Rows"], T], merge: Callable[[T, T], T] = add) -> T:
        if self._block_rows >= self.count:
            return function(self)

        def along(starts: Sequence[int]) -> T:
            blocks = (self._select(slice(start, start + self._block_rows), self.first + start) for start in starts)
            return functools.reduce(merge, map(function, blocks))

        starts = range(0, self.count, self._block_rows)
        is_large = self.count * max(self.width, 8) >= THREADED_ENTRIES
        return functools.reduce(merge, in_runs(along, starts)) if is_large else along(starts)

    @cached_property
    def for_passes(self) -> "Rows":
        if not self.intercept or sparse.issparse(self.X) or self.X.size > BLOCK_ENTRIES // 8:
            return self
        # On few rows, treating the intercept apart costs more than a copy does.
        X = np.ones((self.count, self.width), order="F")
        X[:, :-1] = self.X
        return Rows(X, self.y, self.weights)

    @cached_property
    def _block_rows(self) -> int:
        if sparse.issparse(self.X):
            return self.count  # slices of a sparse matrix are copies, and its products are no larger than it is
        return max(BLOCK_ENTRIES // max(self.width, 8), BLOCK_ROWS)

    def take(self, numbers: Array) -> "Rows":
        return self._select(numbers, 0)

    def sample(self, size: int) -> "Rows":
        return self if self.count <= 2 * size and self.weights is None else super().sample(size)

    def _select(self, index: Array | slice, first: int) -> "Rows":
        weights = None if self.weights is None else self.weights[index]
        return Rows(self.X[index], self.y[index], weights, self.intercept, first)

    def positions(self, numbers: Array) -> Array:
        """Return where in this block are those of the increasing row ``numbers`` that it holds."""
        start, stop = np.searchsorted(numbers, [self.first, self.first + self.count])
        return numbers[start:stop] - self.first

    def fitted(self, x: Array) -> Array:
        """Return ``X @ x``, with the intercept."""
        X, slopes = self.X, x[:-1] if self.intercept else x
        if len(slopes) > 300 and isinstance(X, np.ndarray) and 25 * np.count_nonzero(slopes) < len(slopes):
            X, slopes = X[:, slopes != 0], slopes[slopes != 0]  # a lasso's few columns
        return X @ slopes + x[-1] if self.intercept else X @ slopes

    def residuals(self, x: Array) -> Array:
        """Return ``y - X @ x``, with the intercept."""
        return self.y - self.fitted(x)

    def weigh(self, values: Array) -> Array:
        """Return ``values`` times the weights."""
        return values if self.weights is None else values * self.weights

    @property
    def shares(self) -> Array:
        """The weights, summing to 1."""
        return self.weigh(np.ones(self.count)) / self.total_weight

    def transpose_dot(self, values: Array) -> Array:
        """Return ``X.T @ values``, with the intercept. The weights are not applied."""
        if not self.intercept:
            return self.X.T @ values
        product = np.empty(self.width)
        product[:-1], product[-1] = self.X.T @ values, values.sum()
        return product

    def gram(self, values: Array) -> Matrix:
        """Return ``X.T @ diag(values) @ X``, with the intercept, for ``values >= 0``. The weights are not applied.

        It is sparse if ``X`` is sparse and wide.
        """
        inner = gram(self.X, values)
        return bordered(inner, self.transpose_dot(values)) if self.intercept else inner

    def columns(self, chosen: Array) -> "Rows":
        """Return these rows with only the ``chosen`` columns, which are in increasing order."""
        intercept = self.intercept and len(chosen) > 0 and bool(chosen[-1] == self.width - 1)
        X, chosen = self.X, chosen[: len(chosen) - intercept]
        by_rows = isinstance(X, np.ndarray) and X.flags.c_contiguous  # where take is the faster way
        return replace(self, X=X.take(chosen, axis=1, mode="clip") if by_rows else X[:, chosen], intercept=intercept)

    def squared(self) -> "Rows":
        """Return these rows with their entries and weights squared."""
        return replace(self, X=self.X * self.X, weights=None if self.weights is None else self.weights**2)

    def leverages(self, column_squares: Array) -> Array:
        """Return what each row's leverage would be if the columns were orthogonal."""
        squares = self.squared()
        return squares.weigh(squares.fitted(1 / np.where(column_squares > 0, column_squares, np.inf)))

    def matrix(self) -> Matrix:
        """Return ``X`` with the intercept's column, which takes a copy."""
        if not self.intercept:
            return self.X
        ones = np.ones((self.count, 1))
        return sparse.hstack([self.X, ones], format="csr") if sparse.issparse(self.X) else np.hstack([self.X, ones])


def _column_squares(block: Rows) -> Array:
    squares = block.squared()
    return squares.transpose_dot(squares.weigh(np.ones(block.count)))


def join(blocks: list[Rows]) -> Rows:
    """Stack blocks of the same source."""
    weights = None if blocks[0].weights is None else np.concatenate([block.weights for block in blocks])
    X, y = stack([block.X for block in blocks]), np.concatenate([block.y for block in blocks])
    return Rows(X, y, weights, blocks[0].intercept)


@dataclass(frozen=True, eq=False)
class Term:
    """The function ``factor * sum(weights * loss(y - X @ x[columns]))`` of the unknowns ``x``.

    ``columns`` are distinct, and are by default the first unknowns.
    """

    rows: RowSource
    loss: Loss
    factor: float = 1.0
    columns: Array | None = None

    @cached_property
    def index(self) -> Array:
        """The positions of the rows' columns among the unknowns."""
        return np.arange(self.rows.width) if self.columns is None else self.columns

    @property
    def place(self) -> Array | slice:
        """The same, as a slice where it can be, which is quicker."""
        return slice(self.rows.width) if self.columns is None else self.columns

    def part(self, x: Array) -> Array:
        """Return the unknowns that multiply the rows' columns."""
        return x[self.place]
