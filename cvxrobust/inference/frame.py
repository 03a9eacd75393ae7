"""Coordinates in which sums over the rows lose no accuracy, whatever the columns' units and offsets.

A timestamp beside an intercept makes ``X.T @ X`` singular in floating point. So every sum is taken over
``Z = X @ basis``, whose columns are nearly orthogonal, and is then reduced to the directions in which the coefficients
are free to move.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import linalg, sparse

from cvxrobust.inference.equation import EstimatingEquation, Unavailable
from cvxrobust.inference.fit import Fitted, Weighting
from cvxrobust.inference.restrictions import fixed_by
from cvxrobust.losses import Array
from cvxrobust.solvers.algebra import Matrix, dense, gram, scaled, squared_norms
from cvxrobust.solvers.rows import BLOCK_ENTRIES, Rows

COLLINEAR = 1e-13  # a column that is this close to the others, relative to its length, is one of their combinations
SINGULAR = 1e-11  # the same for a pivot of an equilibrated Gram matrix
FULL_LEVERAGE = 1 - 1e-8


@dataclass(frozen=True, eq=False)
class Frame:
    """The coefficients move as ``basis @ free @ z``, and the columns of ``X @ basis @ free`` are orthonormal.

    The ``fixed`` coefficients do not move at all. Rows that the estimator rejects outright, which are all but the
    ``share``, have zeros in ``Z``: a wild one would otherwise pass for most of the information.
    """

    basis: Matrix
    free: Array
    fixed: Array
    retained: Callable[[Rows], Array | None]
    share: float

    @classmethod
    def of(cls, fit: Fitted, equalities: Array, aliased: Array) -> "Frame":
        """Return the frame of a fit whose ``equalities @ x`` are fixed and whose ``aliased`` columns are left out."""
        kept, fixed = np.flatnonzero(~aliased), fixed_by(equalities)
        if len(kept) == len(equalities):
            raise Unavailable("the constraints fix every coefficient.")
        if len(kept) - len(equalities) >= fit.weighting.count:
            raise Unavailable("there are no more rows than coefficients, so nothing is left to measure the noise.")
        retained, probe = partial(_retained, fit.x, fit.equation), fit.rows.probe
        basis, doubtful = _whitening(
            probe if (mask := retained(probe)) is None else probe.take(np.flatnonzero(mask)), kept
        )
        product, mass = fit.rows.reduce(partial(_design_gram, basis, retained, fit.weighting))
        product = dense(product)
        lengths = np.sqrt(product.diagonal())
        empty = lengths <= doubtful * 10 * COLLINEAR * np.sqrt(fit.weighting.count)
        product[empty], product[:, empty], lengths[empty] = 0.0, 0.0, 1.0
        free = np.diag(1 / lengths)
        if len(equalities):
            free = free @ _complement((equalities @ basis) / lengths)
        root = inverse_root(free.T @ product @ free)
        if root is None:
            raise Unavailable("the columns are collinear, so the data do not determine the coefficients.")
        return cls(basis, free @ root, fixed, retained, mass / fit.weighting.count)

    @property
    def rank(self) -> int:
        """The number of free coefficients."""
        return self.free.shape[1]

    @cached_property
    def matrix(self) -> Array:
        """``basis @ free``."""
        return (self.basis @ self.free) * ~self.fixed[:, None]

    @cached_property
    def lengths(self) -> Array:
        """The least-squares standard errors under noise of unit size."""
        return np.sqrt(squared_norms(self.matrix, 1))

    @cached_property
    def directions(self) -> Array:
        """For each coefficient, a column with the unit vector in ``z`` that moves it, or zeros if nothing does."""
        return self.matrix.T / np.where(self.lengths > 0, self.lengths, 1.0)

    def columns(self, block: Rows) -> Matrix:
        """Return the block's ``Z``, which is sparse if ``X`` is."""
        return _columns(self.basis, block, self.retained(block))

    def reduced(self, product: Matrix) -> Array:
        """Return a Gram matrix of ``Z`` in the free directions."""
        return self.free.T @ (product @ self.free)

    def leverages(self, Z: Matrix) -> Array:
        """Return the least-squares leverage that each row has for each unit of its weight."""
        step = max(10 * BLOCK_ENTRIES // self.rank, 1)
        return np.concatenate(
            [squared_norms(Z[i : i + step] @ self.free, 1) for i in range(0, max(Z.shape[0], 1), step)]
        )

    def depends_on(self, directions: Array) -> Array:
        """Return which coefficients owe over 1% of their variance to the orthonormal ``directions`` of ``z``."""
        return squared_norms(self.matrix @ directions, 1) > 0.01 * self.lengths**2


def signed_gram(Z: Matrix, values: Array) -> Matrix:
    """Return ``Z.T @ diag(values) @ Z``, for values of either sign."""
    negative = np.flatnonzero(values < 0)
    return gram(Z, np.maximum(values, 0)) - gram(Z[negative], -values[negative]) if len(negative) else gram(Z, values)


def inverse_root(matrix: Array) -> Array | None:
    """Return ``R`` with ``R @ R.T = inv(matrix)``, or None if the matrix is not safely positive definite."""
    try:
        factor = linalg.cholesky(matrix)
    except linalg.LinAlgError:
        return None
    if np.any(factor.diagonal() ** 2 <= SINGULAR * matrix.diagonal()):
        return None
    return linalg.solve_triangular(factor, np.eye(len(matrix)))


def _retained(x: Array, equation: EstimatingEquation, block: Rows) -> Array | None:
    return np.sign(equation.weight(block.residuals(x))) if equation.resists_leverage else None


def _columns(basis: Matrix, block: Rows, mask: Array | None) -> Matrix:
    if sparse.issparse(block.X):
        Z = sparse.csr_array(block.matrix() @ basis)
    else:
        Z = block.X @ basis[: block.X.shape[1]]
        if block.intercept:
            Z += basis[-1]
    return Z if mask is None else scaled(Z, mask)


def _design_gram(
    basis: Matrix, retained: Callable[[Rows], Array | None], weighting: Weighting, block: Rows
) -> tuple[Matrix, float]:
    weights, mask = weighting.of(block)[0], retained(block)
    return gram(_columns(basis, block, mask), weights), float(weights.sum() if mask is None else weights @ mask)


def _whitening(probe: Rows, kept: Array) -> tuple[Matrix, Array]:
    """Return a basis that makes the probe's ``kept`` columns orthogonal, and which of its columns vanish there.

    Of a sparse matrix only the full columns are mixed, so that it stays sparse.
    """
    X, is_sparse = probe.matrix()[:, kept], sparse.issparse(probe.X)
    full = np.flatnonzero(2 * (X != 0).sum(axis=0) > probe.count) if is_sparse else np.arange(len(kept))
    mixing, doubtful = np.eye(len(kept)), np.zeros(len(kept), dtype=bool)
    if len(full):
        columns = dense(X[:, full]) * np.sqrt(probe.shares)[:, None]
        lengths = np.sqrt(squared_norms(columns, 0))
        lengths[lengths == 0] = 1.0
        factor, order = linalg.qr(columns / lengths, mode="r", pivoting=True)
        rank = np.count_nonzero(np.abs(factor.diagonal()) > COLLINEAR)
        # A column that the probe cannot tell from the others, such as a rare dummy, only has them taken out of it.
        triangle = np.eye(len(full))
        triangle[:rank] = factor[:rank]
        mixing[np.ix_(full[order], full)] = linalg.solve_triangular(triangle, np.eye(len(full))) / lengths[order, None]
        doubtful[full[rank:]] = np.abs(columns[:, order[rank:]]).any(axis=0)
    basis = np.zeros((probe.width, len(kept)))
    basis[kept] = mixing
    return sparse.csr_array(basis) if is_sparse else basis, doubtful


def _complement(independent: Array) -> Array:
    """Return an orthonormal basis of the null space of rows that are known to be independent."""
    # With pivoting and the largest rows first, Householder's method is accurate for entries of very different sizes.
    order = np.argsort(-np.abs(independent).max(axis=0))
    return linalg.qr(independent.T[order], pivoting=True)[0][np.argsort(order), len(independent) :]
