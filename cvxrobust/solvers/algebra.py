"""The few operations in which dense and sparse matrices differ."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dpotrf, dpotrs
from scipy.sparse.linalg import splu

from cvxrobust.losses import Array

Matrix = Any  # an ndarray or a SciPy sparse array

DENSE_WIDTH = 400  # up to here, dense arithmetic on a Hessian beats sparse, however many zeros it has
ALIASED = 1e-13  # a unit column that is this near to the span of others lies in it


def dense(matrix: Matrix) -> Array:
    """Return a matrix that is known to be small as an ndarray."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def stack(matrices: list[Matrix]) -> Matrix:
    """Stack matrices by rows: densely unless nearly all are sparse, since dense products are so much faster."""
    if len(matrices) == 1:
        return matrices[0]
    entries = sum(matrix.size for matrix in matrices if isinstance(matrix, np.ndarray))
    if 30 * entries >= sum(matrix.shape[0] * matrix.shape[1] for matrix in matrices):
        return np.concatenate([dense(matrix) for matrix in matrices])
    return sparse.vstack([sparse.csr_array(matrix) for matrix in matrices], format="csr")


def scaled(matrix: Matrix, rows: Array, columns: Array | None = None) -> Matrix:
    """Return ``diag(rows) @ matrix @ diag(columns)``."""
    if isinstance(matrix, np.ndarray):
        return matrix * rows[:, None] if columns is None else matrix * rows[:, None] * columns
    matrix = matrix.tocsr()
    data = matrix.data * np.repeat(rows, np.diff(matrix.indptr))
    data = data if columns is None else data * columns[matrix.indices]
    return sparse.csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def clean_product(left: Matrix, right: Matrix) -> Matrix:
    """Return ``left @ right``, with zeros where its terms cancel but for rounding, which rescaling would magnify."""
    product = left @ right
    return product * (abs(product) > ALIASED * (abs(left) @ abs(right)))


def gram(matrix: Matrix, weights: Array) -> Matrix:
    """Return ``matrix.T @ diag(weights) @ matrix``, for weights that are not negative."""
    if isinstance(matrix, np.ndarray) and (matrix.shape[1] < 10 or matrix.size < 20_000):
        return (matrix.T * weights) @ matrix  # for these shapes, BLAS's general product beats its symmetric one
    root = scaled(matrix, np.sqrt(weights))
    product = root.T @ root
    return dense(product) if matrix.shape[1] <= DENSE_WIDTH else product


def squared_norms(matrix: Matrix, axis: int) -> Array:
    """Return the sum of squares of each column (axis 0) or row (axis 1)."""
    if isinstance(matrix, np.ndarray):
        return np.einsum("ij,ij->i" if axis else "ij,ij->j", matrix, matrix)
    return np.ravel(matrix.multiply(matrix).sum(axis=axis))


def column_variances(matrix: Matrix, shares: Array, centred: bool = True) -> Array:
    """Return each column's weighted mean square, about its mean if ``centred``. A constant column then has 0."""
    means = centred * (matrix.T @ shares)
    if isinstance(matrix, np.ndarray):
        variances = shares @ (matrix - means) ** 2
    else:
        entries, width = matrix.tocoo(), matrix.shape[1]
        stored, deviations = shares[entries.row], entries.data - means[entries.col]
        has_zeros = np.bincount(entries.col, minlength=width) < len(shares)
        variances = has_zeros * (1 - np.bincount(entries.col, stored, width)) * means**2
        variances += np.bincount(entries.col, stored * deviations**2, width)
    return np.where(variances > 1e-24 * means**2, variances, 0.0)


def bordered(matrix: Matrix, border: Array) -> Matrix:
    """Return a symmetric matrix with ``border`` as one more row and column."""
    if not isinstance(matrix, np.ndarray):
        return sparse.block_array([[matrix, border[:-1, None]], [border[None, :-1], border[None, -1:]]], format="csr")
    whole = np.empty((len(border), len(border)))
    whole[:-1, :-1], whole[-1], whole[:, -1] = matrix, border, border
    return whole


def plus_diagonal(matrix: Matrix, diagonal: Array) -> Matrix:
    """Return ``matrix + diag(diagonal)``."""
    if not isinstance(matrix, np.ndarray):
        return matrix + sparse.diags_array(diagonal)
    total = matrix.copy()
    total.flat[:: len(diagonal) + 1] += diagonal
    return total


def submatrix(matrix: Matrix, index: Array) -> Matrix:
    """Return the rows and columns ``index`` of a square matrix."""
    if len(index) == matrix.shape[0]:
        return matrix
    return matrix.take(index, 0).take(index, 1) if isinstance(matrix, np.ndarray) else matrix[index][:, index]


def widened(matrix: Matrix, columns: Array, size: int) -> Matrix:
    """Return a matrix of ``size`` columns that holds ``matrix`` in the given ones."""
    if len(columns) == size and np.array_equal(columns, np.arange(size)):
        return matrix
    if isinstance(matrix, np.ndarray) and size <= max(DENSE_WIDTH, 4 * len(columns)):
        whole = np.zeros((len(matrix), size))
        whole[:, columns] = matrix
        return whole
    entries = sparse.coo_array(matrix)
    return sparse.csr_array((entries.data, (entries.row, columns[entries.col])), shape=(matrix.shape[0], size))


def zeros(size: int) -> Matrix:
    """Return a square matrix of zeros."""
    return np.zeros((size, size)) if size <= DENSE_WIDTH else sparse.csr_array((size, size))


def factorize(matrix: Matrix, shift: float) -> Callable[[Array], Array]:
    """Return a solver for a positive semidefinite matrix whose diagonal is raised by the share ``shift``.

    The shift keeps a solution small along directions that the matrix does not determine.
    """
    size = matrix.shape[0]
    if size == 0:
        return np.copy
    diagonal = matrix.diagonal()
    diagonal = np.where(diagonal > 0, diagonal, 1.0)
    if not isinstance(matrix, np.ndarray) and matrix.nnz < 0.02 * size**2:
        shifted = sparse.csc_array(plus_diagonal(matrix, shift * diagonal))
        return splu(shifted, "COLAMD", diag_pivot_thresh=0.0, options={"SymmetricMode": True}).solve
    while shift < 1:
        factor, failed = dpotrf(plus_diagonal(dense(matrix), shift * diagonal).T, lower=True, overwrite_a=True, clean=0)
        if not failed:
            return lambda vector: dpotrs(factor, vector, lower=True)[0]
        shift *= 100
    raise np.linalg.LinAlgError("The Hessian is not positive semidefinite, or not finite.")
