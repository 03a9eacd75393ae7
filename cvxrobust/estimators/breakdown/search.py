"""The search for a criterion's global minimum.

Many starts race on a sample of the rows, and the worst are dropped after each step. The few that remain descend on ten
times as many rows, and so on up to all of them.
"""

import functools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cvxrobust.estimators.breakdown import passes
from cvxrobust.estimators.breakdown.criteria import MScale
from cvxrobust.estimators.breakdown.descent import Batch, Problem, descend
from cvxrobust.estimators.breakdown.levels import Levels
from cvxrobust.estimators.breakdown.sampling import every_row, representative
from cvxrobust.estimators.breakdown.starts import Frame, l1_fits, subset_fits
from cvxrobust.estimators.scale import weighted_median
from cvxrobust.losses import Array
from cvxrobust.solvers.rest import Rest
from cvxrobust.solvers.rows import Rows, RowSource

STARTS, SAMPLE_STARTS = 500, 1_000  # on all the rows, and on a sample of them
START_WORK = 20_000_000_000  # the most multiplications in the first heat, which binds from about 70 columns
SAMPLE_ROWS = 1_000
EXACT_FIT_WIDTH = 300  # beyond it, a set of as many rows as columns is neither clean nor cheap
SURVIVORS = (120, 40, 12)  # of each heat
EARLY_ROWS = 300
BATCH_ENTRIES = 100_000  # which stay in the processor's cache
TOLERANCE = 1e-7
TIE = 1e-6
_NO_START = "No start could take a step: the penalty is unbounded below, or the constraints all but infeasible."


class Field(NamedTuple):
    """The rows of a race, its starts, fewer rows for its early heats if they will do, and its least outlying rows."""

    frame: Frame
    starts: Array
    early: Rows | None
    central: Array


def search(problem: Problem, rng: np.random.Generator, *, wide: bool, max_iter: int) -> Batch:
    """Return the lowest candidate found. If the rows are ``wide``, only the rest makes a fit to them meaningful."""
    samples, whole = _samples(problem.rows)
    batch = _search_sample(replace(problem, rows=samples[0]), STARTS if whole else SAMPLE_STARTS, rng, wide, max_iter)
    for smaller, larger in zip(samples, [*samples[1:], problem.rows], strict=True):
        batch = batch.best(1) if whole else _rivals(smaller, batch, larger.count)
        stage = replace(problem, rows=larger)
        tolerance = TOLERANCE if larger is problem.rows else 1e-2
        start = stage.judge(batch.x, guess=batch.scale)._replace(steps=batch.steps * whole)
        batch = descend(stage, start, max_iter, tolerance=tolerance, damping=0.05)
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
            kept.append(i)
    return batch.take(kept[:4])


def _search_sample(problem: Problem, count: int, rng: np.random.Generator, wide: bool, max_iter: int) -> Batch:
    rows, rest = problem.rows, problem.rest
    assert isinstance(rows, Rows)
    if wide or rows.width > EXACT_FIT_WIDTH:
        starts = _padded(l1_fits(rows, wide), rest)
        starts = starts if rest is None else np.vstack([starts, subset_fits(rows, rest, rng, 12)])
        return _final(problem, _heats(problem, starts), max_iter)
    frame = Frame.of(rows)
    problem = replace(problem, rows=frame.rows)
    starts, singular = _exact_fits(frame, rng, min(count, max(START_WORK // (rows.count * rows.width**2), 50)))
    levels = Levels.of(frame) if singular else None
    field = Field(frame, starts, None if singular else frame.thinned(EARLY_ROWS), frame.central(rng))
    criterion = problem.criterion
    assert isinstance(criterion, MScale)
    # The S-estimate is a start for the other criteria, and the free fit for one under a rest.
    stages = [Problem(frame.rows, MScale(criterion.target, criterion.normal_scale))]
    stages += [Problem(frame.rows, criterion)] if type(criterion) is not MScale else []
    stages += [problem] if rest is not None else []
    seeded = starts[:0]
    for stage in stages:
        batch = _race(stage, field, seeded, rng, max_iter)
        batch = batch if levels is None else _shift_levels(stage, levels, batch, max_iter)
        seeded = batch.best(3).x
    return batch


def _exact_fits(
    frame: Frame, rng: np.random.Generator, count: int, favoured: Array | None = None
) -> tuple[Array, bool]:
    counts = [len(part) for part in _parts(np.arange(count), frame.rows, 10 * BATCH_ENTRIES)]
    fits, singular = zip(*(frame.exact_fits(rng, part, favoured) for part in counts), strict=True)
    return np.vstack(fits), any(singular)


def _parts(items: Array, rows: RowSource, entries: int = BATCH_ENTRIES) -> list[Array]:
    """Split one item for each candidate into parts whose residuals and Gram matrices have about so many entries."""
    size = max(entries // (rows.count + rows.width**2), 32)
    return np.array_split(items, -(-len(items) // size))


def _race(problem: Problem, field: Field, seeded: Array, rng: np.random.Generator, max_iter: int) -> Batch:
    """Race the starts, then fits to rows that may be cleaner. The ``seeded`` go straight to the final."""
    frame, starts, early, central = field
    rest = problem.rest
    if rest is not None:
        starts = np.vstack([_padded(_spread(problem, starts[:STARTS]), rest), subset_fits(frame.rows, rest, rng, 8)])
    batch = _heats(problem, starts, early)
    # If a cluster of outliers has captured the leader, the rows that it fits worst are clean.
    distances = np.abs(passes.residuals(frame.rows, batch.x[:1])[0])
    rejected = distances >= weighted_median(distances, frame.rows.weights)
    masks = np.array([rejected, central])
    draws = [_exact_fits(frame, rng, 20 if rest is None else 5, mask)[0] for mask in masks]
    others = np.vstack([frame.fit(masks), *draws])
    batch = batch.join(descend(problem, _first_heat(problem, _padded(others, rest)).best(3), 2).best(2))
    if len(seeded):
        batch = batch.join(_first_heat(problem, _padded(seeded, rest)))
    return _final(problem, batch, max_iter)


def _spread(problem: Problem, starts: Array) -> Array:
    """Return the starts that are worth a constrained step: the best without the rest, and some of all qualities."""
    free = replace(problem, rest=None)
    moved = _first_heat(free, starts).best(len(starts)).x
    return np.vstack([moved[:20], moved[20 :: max(len(moved) // 20, 1)], starts[:20]])


def _padded(xs: Array, rest: Rest | None) -> Array:
    return xs if rest is None else np.pad(xs, ((0, 0), (0, rest.size - xs.shape[1])))


def _first_heat(problem: Problem, starts: Array) -> Batch:
    if not len(starts):
        raise ValueError(_NO_START)
    parts = [descend(problem, problem.judge(xs, feasible=False, rough=True), 1) for xs in _parts(starts, problem.rows)]
    return functools.reduce(Batch.join, parts)


def _heats(problem: Problem, starts: Array, early: Rows | None = None) -> Batch:
    """Return the starts that survive the heats, the best first. The first two heats may be on the ``early`` rows."""
    if problem.rest is not None:
        return descend(problem, _first_heat(problem, starts).best(20), 2).best(5)
    second, third, last = SURVIVORS
    first = problem if early is None else replace(problem, rows=early)
    batch = descend(first, _first_heat(first, starts).best(second), 1).best(third)
    return descend(problem, batch if early is None else problem.judge(batch.x, rough=True), 2).best(last)


def _final(problem: Problem, batch: Batch, max_iter: int) -> Batch:
    """Bring the candidates near to their minima."""
    batch = batch.take(np.flatnonzero(np.isfinite(batch.objective)))
    if not len(batch.x):
        raise ValueError(_NO_START)
    start = problem.judge(batch.x, guess=batch.scale)._replace(steps=batch.steps)
    return descend(problem, start, min(max_iter, 40 if problem.rest is None else 12), tolerance=1e-3, damping=0.3)


def _shift_levels(problem: Problem, levels: Levels, batch: Batch, max_iter: int) -> Batch:
    """Return what the best distinct candidates become when their levels are shifted for as long as that pays."""
    batch = batch.best(len(batch.x))
    distinct = np.flatnonzero(np.diff(batch.objective, prepend=-np.inf) > 1e-4 * batch.value)
    leaders = distinct[: 3 if problem.rest is None else 2]
    return functools.reduce(Batch.join, (_shifted(problem, levels, batch.take([i]), max_iter) for i in leaders))


def _shifted(problem: Problem, levels: Levels, best: Batch, max_iter: int) -> Batch:
    for _ in range(len(levels.members) + 2):
        moves = levels.moves(best.x[0, : problem.rows.width], best.cutoffs[0, -1])
        moved = _first_heat(problem, best.x + _padded(moves if problem.rest is None else moves[:8], problem.rest))
        ends = _final(problem, moved.take([0]).join(descend(problem, moved, 2).best(4)), max_iter)
        # The first move settles ties, so it wins them.
        gains = (best.objective - ends.objective) / best.value
        winner = 0 if gains[0] > gains.max() - TIE else int(gains.argmax())
        best = ends.take([winner]) if gains[winner] > -TIE else best
        if gains[winner] < TIE and (winner == 0 or gains[winner] < 0):
            break
    return best
