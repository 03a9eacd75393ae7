"""A change of unknowns for nearly collinear columns, such as a timestamp beside an intercept.

A Gram matrix squares the columns' condition number, and would lose such a column altogether. So the column is replaced
by what remains of it beside the others. All other columns stay, and with them the simplicity of their bounds.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.linalg.lapack import dpotrf
from scipy.sparse.linalg import spsolve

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
    widened,
)
from cvxrobust.solvers.mapped_rows import mapped
from cvxrobust.solvers.rest import Rest
from cvxrobust.solvers.rows import Rows, Term
from cvxrobust.solvers.solution import Solution

WEAK = 1e-3  # the share of a column's length that lies outside the others, below which it is replaced
MAX_CANDIDATES = 300


class Basis(NamedTuple):
    """A problem in the unknowns ``z``, where ``x = matrix @ z``. The ``mixed`` entries of ``x`` differ from ``z``'s."""

    terms: list[Term]
    rest: Rest
    matrix: Matrix
    mixed: Array
    original: Rest

    def forward(self, x: Array) -> Array:
        """Return ``z``."""
        return np.atleast_1d(spsolve(sparse.csc_array(self.matrix), x))

    def back(self, solution: Solution) -> Solution:
        """Return the solution of the original problem."""
        original, multipliers = self.original, solution.multipliers
        x, rounding = self.matrix @ solution.x, np.zeros(original.size)
        rounding[self.mixed] = 1e-13 * (abs(self.matrix) @ np.abs(solution.x))[self.mixed]
        x[(original.l1 > 0) & (np.abs(x) <= rounding)] = 0.0
        x = np.where(x - rounding <= original.lower, original.lower, x)
        x = np.where(x + rounding >= original.upper, original.upper, x)
        if multipliers is not None:
            own = 0 if original.hinges is None else len(original.hinges.offset)
            moved = original.separable_hinges(self.mixed).matrix.T @ multipliers.hinges[own:]
            multipliers = multipliers._replace(separable=multipliers.separable + moved, hinges=multipliers.hinges[:own])
        return replace(solution, x=x, multipliers=multipliers)


def well_conditioned(terms: list[Term], rest: Rest) -> Basis | None:
    """Return the problem in better unknowns, or None if it needs none."""
    candidates = _candidates(terms, rest.size)
    if len(candidates) < 2 or (len(terms) == 1 and len(candidates) == terms[0].rows.width and _is_sound(terms[0])):
        return None
    sample = np.concatenate([_probe_columns(term, candidates) for term in terms])
    lengths = np.zeros(rest.size)
    lengths[candidates] = np.sqrt(squared_norms(sample, axis=0))
    rows, columns, values = _eliminations(sample, lengths[candidates], rest.freedom(lengths)[candidates])
    if not len(values):
        return None
    changes = sparse.csr_array((values, (candidates[rows], candidates[columns])), shape=(rest.size, rest.size))
    matrix, mixed = sparse.csr_array(sparse.eye_array(rest.size) + changes), np.unique(candidates[rows])
    new_terms = [_changed_term(term, matrix) for term in terms]
    matrix = dense(matrix) if rest.size <= DENSE_WIDTH else matrix
    return Basis(new_terms, _changed_rest(rest, matrix, mixed), matrix, mixed, rest)


def _candidates(terms: list[Term], size: int) -> Array:
    """Return the columns to examine: all of a few, and of many only those that are nearly constant in size."""
    columns = terms[0].index if len(terms) == 1 else np.unique(np.concatenate([term.index for term in terms]))
    if len(columns) <= MAX_CANDIDATES:
        return np.sort(columns)
    flatness = np.zeros(size)
    for term in terms:
        few = term.rows.magnitudes.matrix()
        squares = few.shape[0] * squared_norms(few, axis=0)
        own = np.ravel(few.sum(axis=0)) ** 2 / np.where(squares > 0, squares, np.inf)
        flatness[term.index] = np.maximum(flatness[term.index], own)
    flat = np.flatnonzero(flatness > 0.99)
    return np.sort(flat[np.argsort(-flatness[flat])[:MAX_CANDIDATES]])


def is_regular(gram: Array) -> bool:
    """Return whether a Gram matrix shows that no column is zero or weak beside those before it."""
    factor, failed = dpotrf(gram)
    return not failed and bool((factor.diagonal() ** 2 > WEAK**2 * gram.diagonal()).all())


def _is_sound(term: Term) -> bool:
    gram = term.rows.probe_gram
    return is_regular(plus_diagonal(gram, gram.diagonal() == 0))


def _probe_columns(term: Term, candidates: Array) -> Array:
    own = np.flatnonzero(np.isin(term.index, candidates))
    places = np.searchsorted(candidates, term.index[own])
    return dense(widened(dense(term.rows.probe.columns(own).matrix()), places, len(candidates)))


def _preferences(sample: Array, freedom: Array) -> Array:
    """Return which columns are best mixed into others: the freest, and above all the intercept or its like."""
    ranges, preference = np.ptp(sample, axis=0), freedom / 2
    scores = freedom * (ranges < 0.05 * np.abs(sample[0])) * np.where(ranges == 0, 1.1, 1.0)
    if scores.max() >= 1 or np.count_nonzero(scores) > 1:
        preference[np.argmax(scores)] = 1.0
    return preference


def _eliminations(sample: Array, lengths: Array, freedom: Array) -> tuple[Array, Array, Array]:
    """Return the entries (row, column, value) that subtract from each weak column its part in the stronger ones."""
    preference = _preferences(sample, freedom)
    factors = preference / np.where(lengths > 0, lengths, np.inf)
    R, order = linalg.qr(sample * factors, mode="r", pivoting=True, check_finite=False)
    R, lengths, free = R[: len(order)] / preference[order], lengths[order], freedom[order] == 1
    pivots = np.abs(R.diagonal())
    strong, alive = (int(np.argmin(np.append(pivots > level, False))) for level in (WEAK, ALIASED))
    entries = np.zeros((len(order), len(order)))
    for column in range(strong, len(order)):
        remainders = np.sqrt(np.cumsum(np.append(R[:, column] ** 2, 0)[::-1])[::-1])
        # An aliased column may still be close to a few others, as a second copy of a timestamp is to the intercept.
        used = column if column < alive else int(np.argmax(remainders <= WEAK))
        if used > 0 and remainders[min(used, strong)] <= 2 * remainders[used]:
            # Each column that is mixed in loses its simple bounds, so take only those that do nearly all the good.
            used = int(np.argmax(remainders <= min(0.3 / WEAK * max(remainders[used], ALIASED / 1e3), WEAK)))
        remainder = remainders[used]
        # With about as many columns as rows, the last few directions are weak by chance alone.
        is_weak = used <= alive and ALIASED < remainder < (WEAK**2 if used > len(sample) - 5 else 1)
        # The rest alone settles a multiple of a free column, so the multiple must not set its unit.
        is_idle = remainder <= ALIASED and used == 1 and free[0] and not free[column]
        if is_weak or is_idle:
            shares = linalg.solve_triangular(R[:used, :used], R[:used, column])
            shares *= np.abs(shares) > max(remainder / 2, ALIASED / 100)
            entries[:used, column] = -shares * lengths[column] / lengths[:used]
    rows, columns = np.nonzero(entries)
    return order[rows], order[columns], entries[rows, columns]


def _changed_term(term: Term, matrix: Matrix) -> Term:
    """Return the term in the new unknowns. A column of which only rounding remains, in every row, becomes zero."""
    rows, used = term.rows, np.unique(matrix[term.index].indices)
    part, kept = matrix[term.index][:, used], np.ones(len(used))
    replaced = np.flatnonzero(np.bincount(part.indices) > 1)
    if len(suspects := replaced[_count_remains(part[:, replaced], rows.probe) == 0]):
        kept[suspects] = rows.reduce(partial(_count_remains, part[:, suspects])) > 0
    part = scaled(part, np.ones(rows.width), kept)
    if sparse.issparse(rows.probe.X) or not np.array_equal(used, term.index):
        return replace(term, rows=mapped(rows, partial(_changed, part)), columns=used)
    return replace(term, rows=mapped(rows, partial(_with_replaced, replaced, dense(part[:, replaced]))))


def _count_remains(matrix: Matrix, block: Rows) -> Array:
    return np.count_nonzero(clean_product(block.matrix(), dense(matrix)), axis=0)


def _changed(matrix: Matrix, block: Rows) -> Rows:
    return replace(block, X=block.matrix() @ matrix, intercept=False)


def _with_replaced(replaced: Array, matrix: Array, block: Rows) -> Rows:
    """Do as `_changed` does where few columns of a dense block change, and the ``matrix`` has only those."""
    X = block.matrix() if block.intercept else block.X.copy()
    X[:, replaced] = X @ matrix
    return replace(block, X=X, intercept=False)


def _changed_rest(rest: Rest, matrix: Matrix, mixed: Array) -> Rest:
    """Return the rest in the new unknowns. The ridge, l1 terms and bounds of mixed ones now couple several."""
    stays = np.ones(rest.size, dtype=bool)
    stays[mixed] = False
    hinges, coupled = rest.separable_hinges(mixed), rest
    if len(hinges.offset):
        coupled = rest.with_hinges([hinges])
    if rest.ridge[mixed].any():
        ridge = sparse.diags_array(rest.ridge * ~stays, format="csr")
        coupled = replace(coupled, quadratic=ridge if rest.quadratic is None else rest.quadratic + ridge)
    lower, upper = np.where(stays, rest.lower, -np.inf), np.where(stays, rest.upper, np.inf)
    return replace(coupled.substituted(matrix), ridge=rest.ridge * stays, l1=rest.l1 * stays, lower=lower, upper=upper)
