"""A ridge on far more columns than rows. The answer then lies in the rows' span, which has as few unknowns as rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cvxrobust.losses import Array
from cvxrobust.solvers.algebra import Matrix, dense, scaled, squared_norms
from cvxrobust.solvers.rest import Rest
from cvxrobust.solvers.rows import Rows, Term
from cvxrobust.solvers.solution import Solution

MAX_ROWS = 5_000


class RowSpace(NamedTuple):
    """A problem in ``z``, where the coefficients are ``spread * (columns.T @ mixing @ z)``. An intercept stays last."""

    terms: list[Term]
    rest: Rest
    columns: Matrix
    spread: Array
    mixing: Array

    def forward(self, x: Array) -> Array:
        """Return the ``z`` that gives the same fitted values."""
        width = len(self.spread)
        return np.append(self.mixing.T @ (self.columns @ (x[:width] / self.spread)), x[width:])

    def back(self, solution: Solution) -> Solution:
        """Return the solution of the original problem."""
        z, rank, multipliers = solution.x, self.mixing.shape[1], solution.multipliers
        x = np.append(self.spread * (self.columns.T @ (self.mixing @ z[:rank])), z[rank:])
        return replace(solution, x=x, multipliers=multipliers and multipliers._replace(separable=np.zeros(len(x))))


def in_row_space(terms: list[Term], rest: Rest) -> RowSpace | None:
    """Return the problem in fewer unknowns, or None if it is not of this kind."""
    term, rows = terms[0], terms[0].rows
    if len(terms) > 1 or term.columns is not None or not isinstance(rows, Rows) or rest.size != rows.width:
        return None
    if rest.size < max(2 * rows.count, 200) or rows.count > MAX_ROWS:
        return None
    width = rows.X.shape[1]
    if not rest.is_smooth or rest.quadratic is not None or rest.linear.any() or not rest.ridge[:width].all():
        return None
    spread = rest.ridge[:width] ** -0.5
    columns = scaled(rows.X, np.ones(rows.count), spread)
    squares = squared_norms(columns, axis=0)
    if not squares.any() or squares.max() > 1e5 * np.median(squares[squares > 0]):
        return None  # the product below would round the smaller columns away
    values, vectors = np.linalg.eigh(dense(columns @ columns.T))
    roots, vectors = np.sqrt(values[kept := values > 1e-14 * values[-1]]), vectors[:, kept]
    ridge = np.append(np.ones(len(roots)), rest.ridge[width:])
    narrow = replace(term, rows=replace(rows, X=vectors * roots))
    return RowSpace([narrow], replace(Rest.empty(len(ridge)), ridge=ridge), columns, spread, vectors / roots)
