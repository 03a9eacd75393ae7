"""Stack a problem's rows and scale them. All that depends on units is settled here, in a basis and the rows' steps."""

from dataclasses import replace

import numpy as np
from scipy import linalg, sparse

from cvxrobust.losses import Array
from cvxrobust.solvers.algebra import (
    ALIASED,
    DENSE_WIDTH,
    Matrix,
    clean_product,
    dense,
    plus_diagonal,
    scaled,
    squared_norms,
    zeros,
)
from cvxrobust.solvers.crosscheck.splitting import LossRows, Splitting, group_maxima, row_groups
from cvxrobust.solvers.crosscheck.stacked import Stacked
from cvxrobust.solvers.rest import Rest
from cvxrobust.solvers.rows import Term


def padded(start: Array | None, size: int) -> Array:
    """Return a starting point with zeros for the unknowns that it leaves out."""
    return np.zeros(size) if start is None else np.concatenate([start, np.zeros(size - len(start))])


def split(terms: list[Term], rest: Rest, start: Array | None) -> Splitting:
    """Stack and scale a problem. The rough fit starts from ``start``."""
    size, x = rest.size, padded(start, rest.size)
    losses = [LossRows.of(term, size) for term in terms if term.factor > 0 and term.rows.weighted_count]
    sizes = [_first_size(rows, x) for rows in losses]
    freedom = rest.freedom(_column_norms(losses, [rows.matrix for rows in losses], sizes, size))
    rest, free = _without_separable(rest), freedom == 1
    basis, parts = _whitened(losses, sizes, freedom)
    if sum(len(rows.y) for rows in losses) > np.count_nonzero(_column_norms(losses, parts, sizes, size)):
        x, sizes = _rough_fit(losses, Stacked.of(parts, size), basis, x, sizes)
    elif losses and free.any():  # all the columns would interpolate, but an intercept must still take up an offset
        x, sizes = _rough_fit(
            losses, Stacked.of([part[:, free] for part in parts], free.sum()), basis[:, free], x, sizes
        )
    others = [clean_product(block.matrix, basis) for block in (rest.hinges, rest.cones) if block is not None]
    norms = _column_norms(losses, parts, sizes, size)
    if rest.quadratic is not None:  # it may hold a direction that the losses barely see
        norms = np.sqrt(norms**2 + (norms > 0) * np.abs((basis * (rest.quadratic @ basis)).sum(axis=0)))
    scales, steps = _spread_scales(norms, others, rest)
    parts = [scaled(part, np.ones(part.shape[0]), scales) for part in parts + others]
    steps = np.concatenate([1 / rows.stiffness(each) for rows, each in zip(losses, sizes, strict=True)] + [steps])
    return Splitting(
        losses, rest, x, np.array(sizes), scaled(basis, np.ones(size), scales), Stacked.of(parts, size), steps
    )


def _without_separable(rest: Rest) -> Rest:
    separable = rest.separable_hinges(np.arange(rest.size))
    if rest.size <= DENSE_WIDTH:
        separable = separable._replace(matrix=dense(separable.matrix))
    quadratic = rest.quadratic
    if rest.ridge.any():
        quadratic = plus_diagonal(zeros(rest.size) if quadratic is None else quadratic, rest.ridge)
    hinges = rest.with_hinges([separable]).hinges if len(separable.offset) or rest.hinges is None else rest.hinges
    return replace(Rest.empty(rest.size), linear=rest.linear, quadratic=quadratic, hinges=hinges, cones=rest.cones)


def _first_size(rows: LossRows, x: Array) -> float:
    """Return a positive size for the residuals. Among ties it errs on the small side, which costs time alone."""
    if size := max(rows.typical(rows.y - rows.matrix @ x), 1e-9 * rows.typical(rows.y)):
        return size
    return float(np.abs(rows.y[rows.y != 0]).min(initial=1.0))


def _column_norms(losses: list[LossRows], parts: list[Matrix], sizes: list[float], size: int) -> Array:
    squares = np.zeros(size)
    for rows, part, each in zip(losses, parts, sizes, strict=True):
        squares += (part * part).T @ rows.stiffness(each)
    return np.sqrt(squares)


def _whitened(losses: list[LossRows], sizes: list[float], freedom: Array) -> tuple[Matrix, list[Matrix]]:
    """Return a basis in which nearly collinear columns are orthonormal and aliased ones zero, and the rows in it."""
    parts, size = [rows.matrix for rows in losses], len(freedom)
    norms = _column_norms(losses, parts, sizes, size)
    scales = 1 / np.where(norms > 0, norms, 1.0)
    basis = np.diag(scales) if size <= DENSE_WIDTH else sparse.diags_array(scales, format="csr")
    parts = [scaled(part, np.ones(part.shape[0]), scales) for part in parts]
    chosen = _full_columns(parts, norms > 0)
    if len(chosen) < 2:
        return basis, parts
    roots = [np.sqrt(rows.stiffness(each)) for rows, each in zip(losses, sizes, strict=True)]
    block = np.concatenate([dense(part[:, chosen]) * root[:, None] for part, root in zip(parts, roots, strict=True)])
    # The first pivots are mixed into the others, which does the rest no harm if they are free, as an intercept is.
    preference = freedom[chosen]
    triangle, order = linalg.qr(np.linalg.qr(block, mode="r") * preference, mode="r", pivoting=True)
    triangle /= preference[order]
    pivots, chosen = np.abs(triangle.diagonal()), chosen[order]
    if pivots.min() > 0.05:
        return basis, parts
    aliased = np.flatnonzero(pivots <= ALIASED)
    # Rounding must not tie an aliased column to others, whose penalties would then set its scale.
    triangle[:, aliased] *= np.abs(triangle[:, aliased]) > ALIASED
    triangle[aliased], triangle[aliased, aliased] = 0.0, 1.0
    mixing = sparse.eye_array(size, format="lil")
    mixing[np.ix_(chosen, chosen)] = linalg.solve_triangular(triangle, np.eye(len(chosen)))
    mixing, kept = mixing.tocsr(), np.isin(np.arange(size), chosen[aliased], invert=True).astype(float)
    return basis @ mixing, [scaled(part @ mixing, np.ones(part.shape[0]), kept) for part in parts]


def _full_columns(parts: list[Matrix], used: Array) -> Array:
    """Return the columns that can be mixed at little cost: those with few zeros, or if many, the nearly constant."""
    count = sum(part.shape[0] for part in parts)
    if len(used) <= min(count, DENSE_WIDTH) and not any(sparse.issparse(part) for part in parts):
        return np.flatnonzero(used)
    full = used & (sum((part != 0).sum(axis=0) for part in parts) > count / 2)
    if full.sum() > min(count, DENSE_WIDTH):
        sums = sum(part.sum(axis=0) for part in parts)
        full &= sums**2 > 0.99 * count * sum(squared_norms(part, 0) for part in parts)
    return np.flatnonzero(full)[: min(count, DENSE_WIDTH)]


def _rough_fit(
    losses: list[LossRows], matrix: Stacked, basis: Matrix, x: Array, sizes: list[float]
) -> tuple[Array, list[float]]:
    """Take steps of reweighted least squares while they halve the typical residual, and return it too."""
    # The residuals of an exact fit say nothing of how far a penalty or a constraint will move it.
    spreads = [min(rows.typical(rows.y - np.median(rows.y)), rows.typical(rows.y)) for rows in losses]
    floors = [max(1e-9 * each, 1e-4 * (spread or each)) for spread, each in zip(spreads, sizes, strict=True)]
    residuals = [rows.y - rows.matrix @ x for rows in losses]
    for _ in range(20):
        weights = np.concatenate(
            [
                rows.stiffness(np.maximum(np.abs(r), each))
                for rows, r, each in zip(losses, residuals, sizes, strict=True)
            ]
        )
        solve = matrix.solver(weights, None, 1e-10)
        x = x + basis @ solve(matrix.transpose_dot(weights * np.concatenate(residuals)))
        residuals = [rows.y - rows.matrix @ x for rows in losses]
        before, sizes = (
            sizes,
            [max(rows.typical(r), floor) for rows, r, floor in zip(losses, residuals, floors, strict=True)],
        )
        if all(new > old / 2 for new, old in zip(sizes, before, strict=True)):
            break
    return x, sizes


def _spread_scales(norms: Array, others: list[Matrix], rest: Rest) -> tuple[Array, Array]:
    """Return the scales of the unknowns and the steps of the rest's rows.

    An unknown in a loss takes its scale from it. A row takes its step from the unknowns that have a scale, and gives
    one to the others in it. With no loss at all, the rows' offsets are the first sizes.
    """
    scales = np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0)
    squares = Stacked.of([part * part for part in others], rest.size)
    groups = row_groups(0, rest)
    offsets = np.concatenate([block.offset for block in (rest.hinges, rest.cones) if block is not None])
    steps = np.zeros(len(groups)) if scales.any() else group_maxima(offsets**2, groups)
    while len(groups):
        steps = np.where(steps > 0, steps, group_maxima(squares.dot(scales**2), groups))
        reached = squares.transpose_dot(np.divide(1, steps, out=np.zeros_like(steps), where=steps > 0))
        new = (scales == 0) & (reached > 0)
        scales[new] = reached[new] ** -0.5
        if new.sum() <= 1e-3 * rest.size * (rest.size > 10_000):  # a long chain is not worth following to its end
            break
    scales[scales == 0] = 1.0
    steps = np.where(steps > 0, steps, group_maxima(squares.dot(scales**2), groups))
    return scales, np.where(steps > 0, steps, 1.0)
