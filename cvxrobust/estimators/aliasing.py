"""Which columns the data can tell apart. As in R, a column is aliased if the intercept and earlier columns span it."""

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dpstrf

from cvxrobust.losses import Array
from cvxrobust.solvers.algebra import Matrix, dense, gram, scaled
from cvxrobust.solvers.conditioning import is_regular
from cvxrobust.solvers.mapped_rows import mapped
from cvxrobust.solvers.rows import BLOCK_ROWS, Rows, RowSource

TOLERANCE = 1e-7  # R's, but of a column's spread and not of its size, so that a timestamp is kept
ROUNDING = 1e-13  # of a column's size
GRAM_TOLERANCE = 1e-5  # what a Gram matrix, which squares the columns, can resolve
QR_WORK = 1e10  # rows times columns squared, up to which a sparse matrix is factorised in dense blocks
SEARCH_WIDTH = 5_000  # beyond it, a dense factor of a sparse matrix would cost more than the fit


def estimable_columns(rows: RowSource) -> Array:
    """Return the numbers of the columns that are not aliased. Most designs are cleared by the probe alone."""
    probe = rows.probe
    _refuse_wide(rows)
    if sparse.issparse(probe.X) and rows.width > SEARCH_WIDTH:
        return np.flatnonzero(rows.reduce(lambda block: abs(block.matrix()).T @ _presence(block)))
    chosen = np.arange(0)
    if probe.count >= rows.width:
        chosen = np.arange(rows.width) if is_regular(dense(rows.probe_gram)) else _independent(probe, probe)
    if len(chosen) < rows.width and not rows.width <= probe.count == rows.weighted_count:
        is_clear = rows.count >= rows.width and is_regular(
            dense(rows.reduce(lambda block: block.gram(_presence(block))))
        )
        chosen = np.arange(rows.width) if is_clear else _independent(rows, probe)
    if len(chosen) == 0:
        raise ValueError("There is nothing to fit: every column of X is zero, and there is no intercept.")
    return chosen


def restricted(rows: RowSource, chosen: Array) -> RowSource:
    """Return the rows with only the ``chosen`` columns."""
    return mapped(rows, lambda block: block.columns(chosen))


def _refuse_wide(rows: RowSource) -> None:
    """Refuse more columns than rows. Weighted or repeated rows may be a resample, for which a fit is expected."""
    if rows.width <= rows.count:
        return
    whole = rows.take(np.arange(rows.count))
    keys = sparse.csr_array(whole.X) @ np.sin(np.arange(1.0, whole.X.shape[1] + 1))
    distinct = len(np.unique(np.column_stack([keys, whole.y]), axis=0)) == rows.count
    if distinct and (whole.weights is None or np.ptp(whole.weights) == 0):
        raise ValueError(
            f"There are more columns than rows ({rows.width} coefficients, n_samples={rows.count}), so the data do not "
            "determine a fit. Add a penalty, such as penalty=Lasso(0.1), or constraints."
        )


def _presence(block: Rows) -> Array:
    return np.ones(block.count) if block.weights is None else 1.0 * (block.weights > 0)


def _independent(rows: RowSource, probe: Rows) -> Array:
    centre, factor, tolerance = _factor(rows, probe)
    ones, centred = factor[:, :1], factor[:, 1:]
    raw = centred + ones * centre
    spread = centred - ones @ (ones.T @ centred) / np.sum(ones**2)
    limits = np.maximum(tolerance * np.linalg.norm(spread, axis=0), ROUNDING * np.linalg.norm(raw, axis=0))
    if not probe.intercept:
        return np.flatnonzero(_greedy_basis(raw, limits)[0])
    return np.flatnonzero(np.roll(_greedy_basis(factor, np.append(0.0, limits))[0], -1))


def _factor(rows: RowSource, probe: Rows) -> tuple[Array, Array, float]:
    """Return a centre, a short matrix whose columns have the angles of ``[1, X - centre]``, and its accuracy."""
    sample = dense(probe.X)
    centre = np.quantile(sample, 0.5, axis=0, method="lower")
    deviations = np.sort(np.abs(sample - centre), axis=0)
    typical = deviations[-1 - np.count_nonzero(deviations, axis=0) // 2, np.arange(len(centre))]
    inverse = np.append(1.0, 1 / np.where(typical > 0, typical, np.inf))

    def levelled(block: Rows) -> Matrix:
        ones = np.ones((block.count, 1))
        if sparse.issparse(block.X):
            shift = sparse.csr_array(ones) @ sparse.csr_array(centre[None, :])
            matrix = sparse.hstack([sparse.csr_array(ones), block.X - shift], format="csr")
        else:
            matrix = np.hstack([ones, block.X - centre])
        # Scaling rows leaves the rank alone, and keeps one wild row from making all columns look parallel.
        return scaled(matrix, _presence(block) / (abs(matrix) @ inverse))

    if sparse.issparse(probe.X) and rows.count * rows.width**2 > QR_WORK:
        product = dense(rows.reduce(lambda block: gram(levelled(block), np.ones(block.count))))
        return centre, _gram_root(product), GRAM_TOLERANCE
    factor = rows.reduce(lambda block: _triangle(levelled(block)), lambda *pair: _triangle(np.vstack(pair)))
    return centre, factor, TOLERANCE


def _triangle(matrix: Matrix) -> Array:
    factor: Matrix = np.zeros((0, matrix.shape[1]))
    step = max(BLOCK_ROWS, 2 * matrix.shape[1])
    for start in range(0, matrix.shape[0], step):
        factor = np.linalg.qr(np.vstack([factor, dense(matrix[start : start + step])]), mode="r")
    return factor


def _gram_root(product: Array) -> Array:
    norms = np.sqrt(product.diagonal())
    inverse = 1 / np.where(norms > 0, norms, 1.0)
    factor, pivots, rank, _ = dpstrf(scaled(product, inverse, inverse), tol=GRAM_TOLERANCE**2)
    return np.triu(factor[:rank])[:, np.argsort(pivots)] * norms


def _greedy_basis(matrix: Array, limits: Array) -> tuple[Array, Array]:
    """Return which columns lie further than their limit from the span of earlier such ones, and a basis of these."""
    if matrix.shape[1] == 1:
        norm = np.linalg.norm(matrix)
        return np.array([norm > limits[0]]), matrix / norm if norm > limits[0] else matrix[:, :0]
    half = matrix.shape[1] // 2
    first_kept, first = _greedy_basis(matrix[:, :half], limits[:half])
    remainder = matrix[:, half:]
    for _ in range(2):  # the second projection removes the rounding of the first
        remainder = remainder - first @ (first.T @ remainder)
    second_kept, second = _greedy_basis(remainder, limits[half:])
    return np.concatenate([first_kept, second_kept]), np.hstack([first, second - first @ (first.T @ second)])
