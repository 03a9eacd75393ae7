"""A group lasso, recognised among the cones into which CVXPY compiles it."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from cvxrobust.losses import Array
from cvxrobust.solvers.algebra import Matrix


class Groups(NamedTuple):
    """Second-order cones that share no unknown, in each of which a *head* bounds the weighted norm of some *members*.

    Attributes
    ----------
    heads, head_rows, head_entries : ndarray
        For each cone: its head among the unknowns, its first row, and the head's entry there, which is negative.
    members, rows, entries, owners : ndarray
        For each member: the same, and the number of its cone.
    """

    heads: Array
    head_rows: Array
    head_entries: Array
    members: Array
    rows: Array
    entries: Array
    owners: Array

    @classmethod
    def of(cls, matrix: Matrix, counts: list[int]) -> "Groups | None":
        """Return the groups, if cones with this matrix, no offset and these numbers of rows are such."""
        found = sparse.coo_array(matrix)
        found.eliminate_zeros()
        order, firsts = np.argsort(found.row), np.cumsum(counts) - counts
        rows, columns, values = found.row[order], found.col[order], found.data[order]
        owners = np.searchsorted(firsts, rows, side="right") - 1
        head = rows == firsts[owners]
        is_simple = np.diff(rows).all() and len(np.unique(columns)) == len(columns)
        if not is_simple or np.count_nonzero(values[head] < 0) < len(counts):
            return None
        return cls(columns[head], firsts, values[head], columns[~head], rows[~head], values[~head], owners[~head])

    def weights(self, linear: Array) -> Array:
        """Return the members' weights inside the norms that the heads' prices in ``linear`` amount to."""
        return np.abs(self.entries) * (linear[self.heads] / -self.head_entries)[self.owners]

    def norms(self, values: Array) -> Array:
        """Return each group's norm of ``values``, which has an entry for each member."""
        return np.sqrt(np.bincount(self.owners, values * values, len(self.heads)))

    def whole(self, chosen: Array) -> Array:
        """Return a mask of the unknowns, with all of each group of which it had a part."""
        used = chosen[self.heads] | (np.bincount(self.owners, chosen[self.members], len(self.heads)) > 0)
        chosen = chosen.copy()
        chosen[self.heads], chosen[self.members] = used, used[self.owners]
        return chosen

    def duals(self, pull: Array, count: int) -> Array:
        """Return the multipliers of the cones' ``count`` rows that balance the ``pull`` on their unknowns."""
        duals = np.zeros(count)
        duals[self.head_rows] = pull[self.heads] / self.head_entries
        duals[self.rows] = pull[self.members] / self.entries
        return duals
