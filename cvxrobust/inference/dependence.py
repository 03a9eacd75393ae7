"""Sandwiches for rows that are not independent: clusters, and time series. They need the rows in memory."""

import numpy as np
from scipy import linalg, sparse

from cvxrobust.inference.covariance import Block, Covariance, sandwich_df, sandwich_root
from cvxrobust.inference.equation import Unavailable
from cvxrobust.inference.fit import Fitted
from cvxrobust.inference.frame import FULL_LEVERAGE, Frame
from cvxrobust.inference.scores import Scores
from cvxrobust.losses import Array
from cvxrobust.solvers.algebra import Matrix, dense, gram, scaled
from cvxrobust.solvers.rows import BLOCK_ENTRIES, Rows


def count_clusters(rows: Rows, groups: Array) -> int:
    """Return the number of clusters that have any weight, which must be at least two."""
    count = np.count_nonzero(np.bincount(groups, rows.weights))
    if count < 2:
        raise Unavailable("all the rows are in one cluster, so nothing shows how clusters differ.")
    return int(count)


def clustered(fit: Fitted, frame: Frame, groups: Array) -> Covariance:
    """Return the covariance for noise that is correlated within the ``groups``, which are numbered from zero.

    Each cluster's score is raised to about what it would be if the cluster were left out of the fit (CR3). Without
    that, intervals from a few dozen clusters are too short.
    """
    count, scores = count_clusters(fit.whole, groups), Scores.of(fit, frame.rank)
    block = Block(scores, frame, fit.whole)
    members = sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
    sums = scaled(members, np.ones(members.shape[0]), block.weights * block.psi) @ block.Z
    copies = block.weights if fit.weighting.repeated else np.sign(block.weights)
    leverage, spanned = members @ (block.leverage * copies), np.clip(members @ copies, 1, frame.rank)
    # For a cluster of little leverage one factor will do, which saves an eigendecomposition for each of thousands.
    light = leverage < np.clip(frame.rank / 1000, 0.02, 0.25)
    meat = frame.reduced(gram(sums, light / (1 - light * leverage / spanned) ** 2) + block.silent_meat())
    left_out, private = [np.zeros(frame.rank)], []
    for cluster in np.flatnonzero(~light):
        inside = members.indices[members.indptr[cluster] : members.indptr[cluster + 1]]
        shares, directions = _leverage_spectrum(frame, scaled(block.Z[inside], np.sqrt(block.weights[inside])))
        score, alone = (sums[[cluster]] @ frame.free)[0], shares > FULL_LEVERAGE
        factors = np.where(alone, 0.0, 1 / np.where(alone, 1.0, 1 - shares))
        left_out.append(score + directions @ ((factors - 1) * (score @ directions)))
        private.append(directions[:, alone])
    meat = (meat + np.transpose(left_out) @ np.array(left_out)) * (count - 1) / count
    bread = frame.reduced(block.bread())
    root, df = sandwich_root(frame, bread, meat), np.minimum(count - 1, sandwich_df(fit, frame, scores, bread))
    unknown = frame.depends_on(np.hstack([np.zeros((frame.rank, 0)), *private]))
    method = f"cluster sandwich, {count:,} clusters"
    return Covariance(root, df, method, frame.rank, unknown, count - 1)


def _leverage_spectrum(frame: Frame, Z: Matrix) -> tuple[Array, Array]:
    """Return the shares of the information that the weighted rows ``Z`` hold, and their directions."""
    if Z.shape[0] > frame.rank:
        return linalg.eigh(frame.reduced(Z.T @ Z))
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
    block = Block(scores, frame, fit.whole)
    meat = _bartlett(scaled(block.Z, block.weights * block.left_out_psi()), lags + 1) + block.silent_meat()
    share, bread = min(lags / count, 1.0), frame.reduced(block.bread())
    root = sandwich_root(frame, bread, frame.reduced(meat) / (1 - share + share**2 / 3))
    squared_kernel = 1 + lags * (2 * lags + 1) / (3 * (lags + 1))
    df = np.minimum(count / squared_kernel, sandwich_df(fit, frame, scores, bread))
    return Covariance.of(root, df, f"HAC sandwich, {lags:,} lags", frame.rank, count / squared_kernel)


def _bartlett(scores: Matrix, window: int) -> Array:
    """Return the scores' autocovariances summed with Bartlett's weights, as the Gram matrix of their moving sums."""
    count, width = scores.shape
    total, step = np.zeros((width, width)), max(BLOCK_ENTRIES // width, 4 * window)
    for start in range(0, count + window - 1, step):
        first, ends = max(start - window, 0), np.arange(start, min(start + step, count + window - 1)) + 1
        running = np.vstack([np.zeros(width), np.cumsum(dense(scores[first : start + step]), axis=0)])
        sums = running[np.minimum(ends, count) - first] - running[np.maximum(ends - window, 0) - first]
        total += sums.T @ sums
    return total / window
