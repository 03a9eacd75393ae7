"""Sandwiches for rows that are not independent: clusters, and time series. They need local rows, read in blocks."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy import linalg, sparse

from cvxrobust.inference.covariance import Block, Covariance, sandwich_df, sandwich_root
from cvxrobust.inference.equation import Unavailable
from cvxrobust.inference.fit import Fitted
from cvxrobust.inference.frame import FULL_LEVERAGE, Frame
from cvxrobust.inference.scores import Scores
from cvxrobust.losses import Array
from cvxrobust.solvers.algebra import Matrix, dense, gram, scaled, stack
from cvxrobust.solvers.rows import BLOCK_ENTRIES, BLOCK_ROWS, Rows


def count_clusters(fit: Fitted, groups: Array) -> int:
    """Return the number of clusters that have any weight, which must be at least two."""
    count = np.count_nonzero(np.bincount(groups, fit.weights))
    if count < 2:
        raise Unavailable("all the rows are in one cluster, so nothing shows how clusters differ.")
    return int(count)


def clustered(fit: Fitted, frame: Frame, groups: Array) -> Covariance:
    """Return the covariance for noise that is correlated within the ``groups``, which are numbered from zero.

    Each cluster's score is raised to about what it would be if the cluster were left out of the fit (CR3). Without
    that, intervals from a few dozen clusters are too short.
    """
    count, scores = count_clusters(fit, groups), Scores.of(fit, frame.rank)
    members = _members(groups)
    sums, leverage, size = _cluster_sums(fit, frame, scores, groups, members.indices)
    bread, silent_meat = map(frame.reduced, fit.rows.reduce(partial(_bread_and_silent_meat, scores, frame)))
    spanned = np.clip(size, 1, frame.rank)
    # For a cluster of little leverage one factor will do, which saves an eigendecomposition for each of thousands.
    light = leverage < np.clip(frame.rank / 1000, 0.02, 0.25)
    meat = frame.reduced(gram(sums, light / (1 - light * leverage / spanned) ** 2)) + silent_meat
    left_out, private = [np.zeros(frame.rank)], []
    for cluster in np.flatnonzero(~light):
        inside = members.indices[members.indptr[cluster] : members.indptr[cluster + 1]]
        shares, directions = _leverage_spectrum(fit, frame, inside)
        score, alone = (sums[[cluster]] @ frame.free)[0], shares > FULL_LEVERAGE
        factors = np.where(alone, 0.0, 1 / np.where(alone, 1.0, 1 - shares))
        left_out.append(score + directions @ ((factors - 1) * (score @ directions)))
        private.append(directions[:, alone])
    meat = (meat + np.transpose(left_out) @ np.array(left_out)) * (count - 1) / count
    root, df = sandwich_root(frame, bread, meat), np.minimum(count - 1, sandwich_df(fit, frame, scores, bread))
    unknown = frame.depends_on(np.hstack([np.zeros((frame.rank, 0)), *private]))
    method = f"cluster sandwich, {count:,} clusters"
    return Covariance(root, df, method, frame.rank, unknown, count - 1)


def _members(groups: Array) -> sparse.csr_array:
    """Return the matrix that sums over each group."""
    return sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))


def _batches(numbers: Array, width: int) -> Iterator[Array]:
    step = max(BLOCK_ENTRIES // width, BLOCK_ROWS)
    return (numbers[start : start + step] for start in range(0, len(numbers), step))


def _cluster_sums(
    fit: Fitted, frame: Frame, scores: Scores, groups: Array, order: Array
) -> tuple[Matrix, Array, Array]:
    """Return each cluster's score, leverage and size. The rows' ``order`` keeps clusters together."""
    clusters, sums, totals = [], [], []
    for numbers in _batches(order, fit.rows.width):
        block = Block(scores, frame, fit.rows.take(numbers))
        present, own = np.unique(groups[numbers], return_inverse=True)
        members, copies = _members(own), block.weights if fit.weighting.repeated else np.sign(block.weights)
        clusters.append(present)
        sums.append(scaled(members, np.ones(len(present)), block.weights * block.psi) @ block.Z)
        totals.append(members @ np.column_stack([block.leverage * copies, copies]))
    parts = _members(np.concatenate(clusters))
    leverage, size = (parts @ np.concatenate(totals)).T
    return parts @ stack(sums), leverage, size


def _bread_and_silent_meat(scores: Scores, frame: Frame, rows: Rows) -> tuple[Matrix, Matrix]:
    block = Block(scores, frame, rows)
    return block.bread(), block.silent_meat()


def _leverage_spectrum(fit: Fitted, frame: Frame, numbers: Array) -> tuple[Array, Array]:
    """Return the shares of the information that the rows with these ``numbers`` hold, and their directions."""
    if len(numbers) > frame.rank:
        blocks = map(fit.rows.take, _batches(numbers, fit.rows.width))
        return linalg.eigh(sum(frame.reduced(gram(frame.columns(b), fit.weighting.of(b)[0])) for b in blocks))
    rows = fit.rows.take(numbers)
    Z = scaled(frame.columns(rows), np.sqrt(fit.weighting.of(rows)[0]))
    _, values, directions = linalg.svd(Z @ frame.free, full_matrices=False)
    return values**2, directions.T


def autocorrelated(fit: Fitted, frame: Frame, lags: int | None) -> Covariance:
    """Return Newey and West's covariance, for rows in the order of time.

    The default of ``1.3 sqrt(n)`` lags is long, so that little of a slow decay is missed. The bias and the noise that
    a long window brings go into a factor and into the degrees of freedom.
    """
    count, scores = fit.rows.weighted_count, Scores.of(fit, frame.rank)
    lags = min(int(1.3 * np.sqrt(count)), count - 1) if lags is None else lags
    if lags >= fit.rows.count:
        raise ValueError(f"lags must be less than the number of rows, {fit.rows.count}; got {lags}.")
    bread, silent_meat = map(frame.reduced, fit.rows.reduce(partial(_bread_and_silent_meat, scores, frame)))
    meat = _bartlett(partial(_row_scores, fit, frame, scores), fit.rows.count, len(frame.free), lags + 1)
    share = min(lags / count, 1.0)
    root = sandwich_root(frame, bread, (frame.reduced(meat) + silent_meat) / (1 - share + share**2 / 3))
    squared_kernel = 1 + lags * (2 * lags + 1) / (3 * (lags + 1))
    df = np.minimum(count / squared_kernel, sandwich_df(fit, frame, scores, bread))
    return Covariance.of(root, df, f"HAC sandwich, {lags:,} lags", frame.rank, count / squared_kernel)


def _row_scores(fit: Fitted, frame: Frame, scores: Scores, numbers: Array) -> Array:
    block = Block(scores, frame, fit.rows.take(numbers))
    return dense(scaled(block.Z, block.weights * block.left_out_psi()))


def _bartlett(scores_of: Callable[[Array], Array], count: int, width: int, window: int) -> Array:
    """Return the scores' autocovariances summed with Bartlett's weights, as the Gram matrix of their moving sums."""
    total, step = np.zeros((width, width)), max(BLOCK_ENTRIES // width, 4 * window)
    for start in range(0, count + window - 1, step):
        first, ends = max(start - window, 0), np.arange(start, min(start + step, count + window - 1)) + 1
        scores = scores_of(np.arange(first, min(start + step, count)))
        running = np.vstack([np.zeros(width), np.cumsum(scores, axis=0)])
        sums = running[np.minimum(ends, count) - first] - running[np.maximum(ends - window, 0) - first]
        total += sums.T @ sums
    return total / window
