"""The covariance of fits to resampled rows or clusters."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg
from tqdm.auto import tqdm

from cvxrobust.inference.covariance import Covariance
from cvxrobust.inference.dependence import count_clusters
from cvxrobust.inference.equation import Unavailable
from cvxrobust.inference.fit import Fitted
from cvxrobust.inference.frame import Frame
from cvxrobust.losses import Array
from cvxrobust.solvers.algebra import gram
from cvxrobust.solvers.mapped_rows import MappedRows
from cvxrobust.solvers.rows import Rows, RowSource

PATIENCE = 100  # resamples in a row that may fail to determine the coefficients


@dataclass(frozen=True)
class Resampling:
    """How to bootstrap. ``refit`` returns the coefficients for other rows."""

    refit: Callable[[RowSource], Array]
    resamples: int
    generator: np.random.Generator
    progress: bool


def bootstrap(fit: Fitted, frame: Frame | None, groups: Array | None, how: Resampling) -> Covariance:
    """Return the covariance of the refits. Given a ``frame``, a resample that leaves it singular is drawn again."""
    rank = 1 if frame is None else frame.rank
    if groups is None:
        units, df = "rows", fit.weighting.count - rank
        correction = fit.weighting.count / max(df, 1)
    else:
        df = count_clusters(fit, groups) - 1
        units, correction = f"{df + 1:,} clusters", (df + 1) / df
    draws = _draws(fit, groups, how.generator)
    rounds = tqdm(range(how.resamples), desc="Bootstrap", disable=not how.progress, leave=False)
    refits = np.array([how.refit(_next_resample(fit, frame, draws))[: len(fit.x)] for _ in rounds])
    # Refits that agree to rounding, as on tied responses, would claim an error of zero.
    if frame is not None and np.any(np.ptp(refits, axis=0) < 1e-6 * fit.equation.scale * frame.lengths):
        raise Unavailable("every resample gives the same estimate, as happens with many ties in y.")
    root = (refits - refits.mean(axis=0)).T * np.sqrt(correction / (how.resamples - 1))
    method = f"bootstrap, {how.resamples:,} resamples of {units}"
    return Covariance.of(root, df, method, rank, np.inf if groups is None else df)


def _draws(fit: Fitted, groups: Array | None, generator: np.random.Generator) -> Iterator[Array]:
    """Yield the weights of one resample after another."""
    weights = fit.weights
    if groups is None and fit.weighting.repeated:
        while True:
            yield generator.multinomial(int(weights.sum()), weights / weights.sum()).astype(float)
    groups = np.arange(len(weights)) if groups is None else groups
    present = np.bincount(groups, weights) > 0
    while True:
        yield weights * generator.multinomial(present.sum(), present / present.sum())[groups]


def _reweighted(rows: RowSource, weights: Array) -> RowSource:
    if isinstance(rows, MappedRows):
        return replace(rows, source=_reweighted(rows.source, weights))
    assert isinstance(rows, Rows)
    return replace(rows, weights=weights)


def _next_resample(fit: Fitted, frame: Frame | None, draws: Iterator[Array]) -> RowSource:
    for _ in range(PATIENCE):
        resample = _reweighted(fit.rows, next(draws))
        if frame is None:
            return resample
        product = resample.reduce(lambda block: gram(frame.columns(block), fit.weighting.of(block)[0]))
        if linalg.eigvalsh(frame.reduced(product))[0] > 1e-9:
            return resample
    raise Unavailable(
        "almost every resample leaves a coefficient undetermined, as happens with many rare levels or with a dummy "
        "for each cluster. Use cov='sandwich' or cov='cluster'."
    )
