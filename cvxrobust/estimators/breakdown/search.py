"""The search for a criterion's global minimum.

Many starts race on a sample of the rows, and the worst are dropped after each step. The few that remain descend on ten
times as many rows, and so on up to all of them.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from cvxrobust.estimators.breakdown import passes
from cvxrobust.estimators.breakdown.criteria import MScale
from cvxrobust.estimators.breakdown.descent import Batch, Problem, descend
from cvxrobust.estimators.breakdown.levels import Levels
from cvxrobust.estimators.breakdown.race import Field, final, heats, padded
from cvxrobust.estimators.breakdown.sampling import every_row, representative
from cvxrobust.estimators.breakdown.starts import Frame, l1_fits, subset_fits
from cvxrobust.solvers.rows import Rows, RowSource

STARTS, SAMPLE_STARTS = 500, 1_000  # on all the rows, and on a sample of them
START_WORK = 10**10  # the most multiplications in the first heat, which limits the starts from about 100 columns
SAMPLE_ROWS = 1_000
FRAME_ENTRIES, SPARSE_FRAME_WIDTH = 10**7, 300  # a frame is dense
TOLERANCE = 1e-7


def search(problem: Problem, rng: np.random.Generator, *, wide: bool, max_iter: int) -> Batch:
    """Return the lowest candidate found. If the rows are ``wide``, only the rest makes a fit to them meaningful."""
    samples, whole = _samples(problem.rows)
    first = samples[0]
    large = first.count * first.width > FRAME_ENTRIES or (sparse.issparse(first.X) and first.width > SPARSE_FRAME_WIDTH)
    if wide or large:
        batch = _from_convex_fits(replace(problem, rows=first), first, rng, wide)
    else:
        batch = _from_exact_fits(problem, Frame.of(first), rng, whole)
    for smaller, larger in zip(samples, [*samples[1:], problem.rows], strict=True):
        batch = batch.best(1) if whole else _rivals(smaller, batch, larger.count)
        stage, tolerance = replace(problem, rows=larger), TOLERANCE if larger is problem.rows else 1e-2
        batch = descend(stage, stage.judge(batch.x, guess=batch.scale), max_iter, tolerance=tolerance, damping=0.05)
    return batch.best(1)


def _samples(rows: RowSource) -> tuple[list[Rows], bool]:
    """Return samples of increasing size, and whether the first is all the rows."""
    size = max(SAMPLE_ROWS, 20 * rows.width)
    if rows.weighted_count <= 2 * size:
        return [every_row(rows)], True
    if rows.weighted_count <= 40 * size:
        return [representative(rows, size)], False
    larger = representative(rows, 10 * size)
    return [representative(larger, size), larger], False


def _rivals(rows: Rows, batch: Batch, next_count: int) -> Batch:
    """Return the candidates that could win on more rows: the best, and those nearly as low that fit other rows."""
    batch = batch.best(len(batch.x))
    r = passes.residuals(rows, batch.x)
    margin = 30 * batch.value[0] / np.sqrt(rows.count)
    # Neighbouring minima merge as the rows grow in number.
    radius = batch.scale[0] * (0.5 if next_count > 5 * rows.count else 1e-2)
    kept = [0]
    for i in np.flatnonzero(batch.objective <= batch.objective[0] + margin)[1:]:
        if np.sort(np.abs(r[kept] - r[i]), axis=1)[:, 3 * rows.count // 4].min() > radius:
            kept.append(int(i))
    return batch.take(kept[:4])


def _from_convex_fits(problem: Problem, rows: Rows, rng: np.random.Generator, wide: bool) -> Batch:
    starts = padded(l1_fits(rows, wide), problem.rest)
    if problem.rest is not None:
        starts = np.vstack([starts, subset_fits(rows, problem.rest, rng, 12)])
    return final(problem, heats(problem, starts))


def _from_exact_fits(problem: Problem, frame: Frame, rng: np.random.Generator, whole: bool) -> Batch:
    rows, criterion = frame.rows, problem.criterion
    assert isinstance(criterion, MScale)
    count = min(STARTS if whole else SAMPLE_STARTS, max(START_WORK // (rows.count * rows.width**2), 5))
    field = Field.of(frame, rng, count)
    # A sample holds the whole of a level only if that is smaller still.
    levels = Levels.of(frame, 40 if whole else 25) if field.singular else None
    # The S-estimate is a start for the other criteria, and the free fit for one under a rest.
    stages = [Problem(rows, MScale(criterion.target, criterion.normal_scale))]
    stages += [] if type(criterion) is MScale else [Problem(rows, criterion)]
    stages += [] if problem.rest is None else [replace(problem, rows=rows)]
    seeded = field.starts[:0]
    for stage in stages:
        batch = field.race(stage, seeded, rng)
        batch = batch if levels is None else levels.settled(stage, batch)
        seeded = batch.best(3).x
    return batch
