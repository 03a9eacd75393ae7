"""Starting points for the search, drawn so as not to depend on the order, the units or the repetition of the rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cvxrobust.estimators.breakdown.descent import least_squares
from cvxrobust.estimators.breakdown.passes import Sample
from cvxrobust.estimators.residual_scale import weighted_median
from cvxrobust.losses import L1, Array
from cvxrobust.solvers.algebra import column_variances, dense, squared_norms
from cvxrobust.solvers.newton.minimize import minimize
from cvxrobust.solvers.rest import Rest
from cvxrobust.solvers.rows import Rows, Term

FAR = 1e4  # a row this many typical entries long is shrunk, lest it hide the others in rounding
DIRECTIONS = 12
MANY_COLUMNS = 40


@dataclass(frozen=True, eq=False)
class Frame:
    """Distinct rows in a canonical order, and their coordinates in an orthonormal basis of the columns.

    Attributes
    ----------
    rows : Sample
    Z, y : ndarray
        The rows and responses in that basis. A far row is shrunk with its response, which changes no exact fit.
    misfit : ndarray
        The least-squares residuals, of unit length: the direction that the response adds to the basis.
    basis : ndarray
        The unknowns are ``basis @ z``.
    """

    rows: Sample
    Z: Array
    y: Array
    misfit: Array
    basis: Array

    @classmethod
    def of(cls, rows: Rows) -> "Frame":
        """Return the frame of rows whose weights are positive."""
        X, y, weights = _distinct(rows)
        weights /= weights.max()
        magnitudes = np.sort(np.abs(X), axis=0)
        middle = np.minimum((len(X) + np.count_nonzero(magnitudes == 0, axis=0)) // 2, len(X) - 1)
        sizes = magnitudes[middle, np.arange(X.shape[1])]
        sizes[sizes == 0] = 1.0
        balanced = X / sizes
        shrink = FAR / np.maximum(np.abs(balanced).max(axis=1), FAR)
        balanced *= shrink[:, None]
        _, singular, right = np.linalg.svd(np.linalg.qr(balanced * np.sqrt(weights)[:, None], mode="r"), False)
        kept = singular > 1e-11 * singular[0]
        basis = right[kept].T / singular[kept]
        Z, z_y = balanced @ basis, np.clip(y * shrink, -1e100, 1e100)
        misfit = z_y - Z @ (Z.T @ (weights * z_y))
        misfit /= max(np.sqrt(weights @ misfit**2), 1e-300)
        # The leverage of a row with its response is the same in every basis. Rounding it keeps ties as they stand.
        leverage = squared_norms(Z, 1) + misfit**2
        order = np.argsort(leverage.astype(np.float32), kind="stable")
        sample = Sample(X[order], y[order], None if weights.min() == 1 else weights[order])
        return cls(sample, Z[order], z_y[order], misfit[order], basis / sizes[:, None])

    def thinned(self, least: int) -> Sample | None:
        """Return every so many rows, which in this order have all degrees of leverage, if at least ``least`` remain."""
        rows = self.rows
        stride = rows.count // max(least, 15 * rows.width)
        if stride < 2 or (rows.weights is not None and rows.weights.mean() < 0.1):
            return None
        few = rows.take(np.arange(stride // 2, rows.count, stride))
        return Sample(few.X, few.y, few.weights)

    def central(self, rng: np.random.Generator) -> Array:
        """Return masks of the half of the rows that stands out least, in the directions in which they are most skewed.

        A cluster of outliers skews the direction in which it lies, even if it is too large to have much leverage.
        """
        points, weights = np.column_stack([self.Z, self.misfit]), self.rows.weigh(np.ones(self.rows.count))
        points -= weights @ points / weights.sum()
        projections = points[rng.choice(len(points), DIRECTIONS, p=weights / weights.sum())] @ points.T
        for _ in range(8):
            directions = (projections**2 * weights) @ points
            directions /= np.maximum(np.abs(directions).max(axis=1, keepdims=True), 1e-300)
            projections = directions @ points.T
        # Among very many columns, chance skews other directions more, and a cluster is best seen in the columns.
        views = [projections, self.rows.X.T] if self.rows.width > MANY_COLUMNS else [projections]
        scores = [_outlyingness(view) for view in views]
        return np.array([score <= weighted_median(score, self.rows.weights) for score in scores])

    def exact_fits(self, rng: np.random.Generator, count: int, favoured: Array | None = None) -> tuple[Array, bool]:
        """Return the fits through ``count`` random sets of independent rows, and whether any draw was singular.

        A row's chance follows its weight. Rows that are not ``favoured`` are used only where the others lack rank.
        """
        rank = self.Z.shape[1]
        # Where all rows are alike, one shuffle gives many sets.
        sets = self.rows.count // rank if self.rows.weights is None and favoured is None else 1
        shuffles = np.argsort(self._waits(rng, -(-count // sets), favoured), axis=1)
        chosen = shuffles[:, : sets * rank].reshape(-1, rank)[:count]
        # The solution for an arbitrary second response is huge if the rows are dependent but for rounding.
        sides = np.stack([self.y[chosen], np.cos(chosen**2)], axis=2)
        try:
            solved = np.linalg.solve(self.Z[chosen], sides)
            zs, singular = solved[..., 0], ~(np.abs(solved[..., 1]).max(axis=1) < 1e9 * self.rows.total_weight**0.5)
        except np.linalg.LinAlgError:
            zs, singular = np.empty((count, rank)), np.ones(count, dtype=bool)
        if singular.any():
            zs[singular] = self._fit_in_turn(self._waits(rng, np.count_nonzero(singular), favoured))
        return zs @ self.basis.T, bool(singular.any())

    def _waits(self, rng: np.random.Generator, count: Any, favoured: Array | None) -> Array:
        """Return ``count`` random times for each row, which order the rows as draws without replacement would."""
        waits = rng.standard_exponential((count, self.rows.count))
        if self.rows.weights is not None:
            waits /= self.rows.weights
        return waits if favoured is None else waits + ~favoured * waits.max()

    def _fit_in_turn(self, waits: Array) -> Array:
        """Fit each row, in the order of its wait, if it raises the rank (Koller and Stahel 2017)."""
        count, rank = len(waits), self.Z.shape[1]
        lengths = np.sqrt(np.maximum(squared_norms(self.Z, 1), 1e-300))
        units = self.Z / lengths[:, None]
        unexplained = np.tile(squared_norms(units, 1), (count, 1))
        spans, zs = np.zeros((count, rank, rank)), np.zeros((count, rank))
        for step in range(rank):
            np.putmask(waits, unexplained < 1e-9, np.inf)
            chosen = waits.argmin(axis=1)
            row, span = units[chosen], spans[:, :step]
            new = row - ((span @ row[..., None]).mT @ span)[:, 0]
            length = np.maximum(np.linalg.norm(new, axis=1), 1e-8)
            spans[:, step] = new = new / length[:, None]
            zs += new * ((self.y[chosen] / lengths[chosen] - np.vecdot(row, zs)) / length)[:, None]
            unexplained -= (new @ units.T) ** 2
        return zs

    def fit(self, chosen: Array) -> Array:
        """Return the least-squares fit to the rows of each mask in ``chosen``."""
        weighted = self.Z.T * self.rows.weigh(chosen)[:, None, :]
        grams = weighted @ self.Z + 1e-10 * np.eye(self.Z.shape[1])
        return np.linalg.solve(grams, (weighted @ self.y)[..., None])[..., 0] @ self.basis.T


def _outlyingness(views: Array) -> Array:
    """Return how far each row stands out in any of the ``views``, but for those in which most rows are alike."""
    middle = views.shape[1] // 2
    deviations = np.abs(views - np.partition(views, middle)[:, middle, None])
    spreads = np.partition(deviations, middle)[:, middle, None]
    return (np.minimum(deviations / np.where(spreads > 1e-100, spreads, np.inf), 1e30) ** 4).sum(axis=0)


def _distinct(rows: Rows) -> tuple[Array, Array, Array]:
    """Return the distinct rows in the order of their responses, with the weights of their copies added up."""
    X, weights = dense(rows.matrix()), rows.weigh(np.ones(rows.count))
    order = np.argsort(rows.y)
    if np.any(np.diff(rows.y[order]) == 0):
        order = np.lexsort((*X.T, rows.y))
    X, y = X[order], rows.y[order]
    firsts = np.flatnonzero(np.r_[True, (y[1:] != y[:-1]) | (X[1:] != X[:-1]).any(axis=1)])
    return X[firsts], y[firsts], np.add.reduceat(weights[order], firsts)


def subset_fits(rows: Rows, rest: Rest, rng: np.random.Generator, count: int) -> Array:
    """Return least-squares fits, under the rest, to ``count`` small random sets of rows.

    A set with as many rows as there are columns is seldom clean if they are many. A penalty makes do with fewer.
    """
    order = np.argsort(rows.y, kind="stable")
    shares = np.cumsum(rows.weigh(np.ones(rows.count))[order])[:-1] / rows.total_weight
    sets = [order[np.searchsorted(shares, rng.random(3 + i % 8))] for i in range(count)]
    fits = [least_squares(Rows(rows.X[i], rows.y[i], None, rows.intercept), 1 / len(i), rest) for i in sets]
    return np.reshape([x for x in fits if x is not None], (-1, rest.size))


def l1_fits(rows: Rows, wide: bool) -> Array:
    """Return fits of least absolute deviations to all the rows, and to those nearest to the columns' means.

    ``wide`` rows get a lasso, whose right strength beside this loss does not depend on the size of the noise.
    """
    X, shares = rows.X, rows.shares
    means, variances = shares @ X, column_variances(X, shares)
    variances[variances < 1e-12 * means**2] = 0.0  # which the sum below would lose in rounding
    inverse = 1 / np.where(variances > 0, variances, np.inf)
    remoteness = X**2 @ inverse - 2 * (X @ (means * inverse))
    ranks = np.argsort(remoteness, kind="stable")
    fits = []
    for share in (1.0, 0.8, 0.55) if wide else (1.0, 0.55):
        near = rows.take(np.sort(ranks[: 1 + np.searchsorted(np.cumsum(shares[ranks]), share)]))
        l1 = np.zeros(rows.width)
        l1[: X.shape[1]] = wide * np.sqrt(variances * np.log(rows.width) / (2 * near.count))
        fits.append(minimize([Term(near, L1(), 1 / near.total_weight)], replace(Rest.empty(rows.width), l1=l1)).x)
    return np.array(fits)
