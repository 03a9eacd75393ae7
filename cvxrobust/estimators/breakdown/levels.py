"""Moves that shift one small level of a factor.

A level of a few rows has a local minimum for each cluster of them. Fifty levels have too many combinations for random
starts, but each level can be set right on its own.
"""

import functools
from dataclasses import dataclass

import numpy as np

from cvxrobust.estimators.breakdown.descent import Batch, Problem, descend
from cvxrobust.estimators.breakdown.race import final, first_heat, padded
from cvxrobust.estimators.breakdown.starts import Frame
from cvxrobust.losses import Array, biweight

MOST_MOVES = 60
TIE = 1e-6


@dataclass(frozen=True, eq=False)
class Levels:
    """Small sets of rows whose fitted values can be shifted without moving any other.

    Attributes
    ----------
    members, weights : ndarray of shape (levels, rows in the largest)
        The rows of each level, and their shares of its weight. Short levels are padded with shares of zero.
    directions : ndarray of shape (levels, unknowns)
        The change in the unknowns that raises a level by 1.
    """

    frame: Frame
    members: Array
    weights: Array
    directions: Array

    @classmethod
    def of(cls, frame: Frame, largest: int) -> "Levels | None":
        """Find any levels of at most ``largest`` rows, from dummy columns and, for a baseline, from the hat matrix."""
        rows, Z = frame.rows, frame.Z
        leverage = np.vecdot(Z, Z)
        leading = np.argsort(-leverage)[: min(5 * rows.width, 1000)]
        sets = np.vstack([rows.X.T != 0, Z[leading] @ Z.T > leverage[leading, None] / 2])
        sizes = sets.sum(axis=1)
        sets = sets[(sizes > 1) & (sizes <= min(largest, rows.count // 2))]
        sets = sets[list({np.packbits(mask).tobytes(): i for i, mask in enumerate(sets)}.values())]
        zs = rows.weigh(sets) @ Z
        spanned = np.abs(zs @ Z.T - sets).max(axis=1) < 1e-6
        if not spanned.any():
            return None
        sets, zs = sets[spanned], zs[spanned]
        members = np.argsort(~sets, axis=1, kind="stable")[:, : sets.sum(axis=1).max()]
        weights = np.take_along_axis(rows.weigh(sets.astype(float)), members, axis=1)
        return cls(frame, members, weights / weights.max(axis=1, keepdims=True), zs @ frame.basis.T)

    def settled(self, problem: Problem, batch: Batch) -> Batch:
        """Return what the best distinct candidates become when their levels are shifted for as long as that pays."""
        batch = batch.best(len(batch.x))
        distinct = np.flatnonzero(np.diff(batch.objective, prepend=-np.inf) > 1e-4 * batch.value)
        leaders = distinct[: 3 if problem.rest is None else 2]
        return functools.reduce(Batch.join, (self._shifted(problem, batch.take([i])) for i in leaders))

    def _shifted(self, problem: Problem, best: Batch) -> Batch:
        for _ in range(len(self.members) + 2):
            moves = self._moves(best.x[0, : problem.rows.width], best.cutoffs[0, -1])
            moved = first_heat(problem, best.x + padded(moves if problem.rest is None else moves[:8], problem.rest))
            if np.isinf(moved.objective).all():
                break
            ends = final(problem, moved.take([0]).join(descend(problem, moved, 2).best(4)))
            # The first move settles ties, so it wins them.
            gains = (best.objective - ends.objective) / best.value
            winner = 0 if gains[0] > gains.max() - TIE else int(gains.argmax())
            best = ends.take([winner]) if gains[winner] > -TIE else best
            if gains[winner] < TIE and (winner == 0 or gains[winner] < 0):
                break
        return best

    def _moves(self, x: Array, cutoff: float) -> Array:
        """Return changes to ``x``: first one that puts each level at its best, then some of a single level."""
        r = np.clip(self.frame.rows.residuals(x) / cutoff, -1e100, 1e100)[self.members]
        weights = self.weights[:, None, :]
        # Descend from the present position, and from each of the level's rows.
        shifts = np.column_stack([np.zeros(len(r)), np.where(self.weights > 0, r, 0.0)])
        for _ in range(12):
            u = r[:, None, :] - shifts[..., None]
            pull = weights * biweight.weight(u)
            shifts += np.vecdot(pull, u) / np.maximum(pull.sum(axis=2), 1e-300)
        u = r[:, None, :] - shifts[..., None]
        # Rows too far apart to share a cluster tie. The second term prefers one that has neighbours to an outlier.
        losses = np.vecdot(weights, biweight.rho(u) + 1e-7 * np.log1p(u * u) / (1 + np.log1p(u * u) / 10))
        shifts[:, 0] = 0.0
        best = shifts[np.arange(len(r)), losses.argmin(axis=1)]
        repeated = np.triu(np.abs(shifts[:, :, None] - shifts[:, None, :]) < 0.05, 1).any(axis=1)
        extra = losses - losses[:, :1]
        level, place = np.nonzero(~repeated & (shifts != 0) & (extra < 0.9))
        chosen = np.argsort(extra[level, place], kind="stable")[:MOST_MOVES]
        singles = shifts[level, place][chosen, None] * self.directions[level[chosen]]
        return cutoff * np.vstack([best @ self.directions, singles])
