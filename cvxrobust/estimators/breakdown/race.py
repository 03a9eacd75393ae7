"""A race of many starts on a few rows, in which the worst are dropped after each heat."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from cvxrobust.estimators.breakdown import passes
from cvxrobust.estimators.breakdown.descent import Batch, Problem, descend
from cvxrobust.estimators.breakdown.starts import Frame, subset_fits
from cvxrobust.estimators.residual_scale import weighted_median
from cvxrobust.losses import Array
from cvxrobust.solvers.rest import Rest
from cvxrobust.solvers.rows import Rows, RowSource

SURVIVORS = (120, 40, 12)  # of each heat, from 500 starts or more
EARLY_ROWS = 300
BATCH_ENTRIES = 100_000  # which stay in the processor's cache


@dataclass(frozen=True, eq=False)
class Field:
    """The starts of a race.

    Attributes
    ----------
    frame : Frame
    starts : ndarray
        Exact fits to random sets of rows.
    singular : bool
        Whether any such set was dependent, as happens with factors.
    central : ndarray
        Masks of the rows that stand out least.
    """

    frame: Frame
    starts: Array
    singular: bool
    central: Array

    @classmethod
    def of(cls, frame: Frame, rng: np.random.Generator, count: int) -> "Field":
        """Draw ``count`` starts."""
        parts = _parts(np.arange(count), frame.rows, 10 * BATCH_ENTRIES)
        fits, singular = zip(*(frame.exact_fits(rng, len(part)) for part in parts), strict=True)
        return cls(frame, np.vstack(fits), any(singular), frame.central(rng))

    def race(self, problem: Problem, seeded: Array, rng: np.random.Generator) -> Batch:
        """Race the starts, then fits to rows that may be cleaner. The ``seeded`` go straight to the final."""
        frame, rest = self.frame, problem.rest
        if rest is None:
            batch = heats(problem, self.starts, None if self.singular else frame.thinned(EARLY_ROWS))
        else:
            chosen = padded(self._worth_a_solve(problem), rest)
            batch = heats(problem, np.vstack([chosen, subset_fits(frame.rows, rest, rng, 8)]))
        # If a cluster of outliers has captured the leader, the rows that it fits worst are clean.
        distances = np.abs(passes.residuals(frame.rows, batch.x[:1])[0])
        masks = np.vstack([distances >= weighted_median(distances, frame.rows.weights), self.central])
        count = min(20 if rest is None else 5, len(self.starts) // 5)
        others = np.vstack([frame.fit(masks), *(frame.exact_fits(rng, count, mask)[0] for mask in masks)])
        batch = batch.join(descend(problem, first_heat(problem, padded(others, rest)).best(3), 2).best(2))
        return final(problem, batch.join(first_heat(problem, padded(seeded, rest))) if len(seeded) else batch)

    def _worth_a_solve(self, problem: Problem) -> Array:
        """Return the starts that do best without the rest, some of every rank, and some as they were drawn."""
        moved = first_heat(replace(problem, rest=None), self.starts[:500]).best(500).x
        return np.vstack([moved[:20], moved[20::24], self.starts[:20]])


def padded(xs: Array, rest: Rest | None) -> Array:
    """Return coefficients with zeros for the rest's auxiliary unknowns."""
    return xs if rest is None else np.pad(xs, ((0, 0), (0, rest.size - xs.shape[1])))


def first_heat(problem: Problem, starts: Array) -> Batch:
    """Take a step from each start, which makes it feasible."""
    parts = [descend(problem, problem.judge(xs, feasible=False, rough=True), 1) for xs in _parts(starts, problem.rows)]
    return functools.reduce(Batch.join, parts)


def heats(problem: Problem, starts: Array, early: Rows | None = None) -> Batch:
    """Return the starts that survive the heats, the best first. The first two heats may be on the ``early`` rows."""
    if problem.rest is not None:
        return descend(problem, first_heat(problem, starts).best(20), 2).best(5)
    second, third, last = (max(count * min(len(starts), 500) // 500, 2) for count in SURVIVORS)
    first = problem if early is None else replace(problem, rows=early)
    batch = descend(first, first_heat(first, starts).best(second), 1).best(third)
    return descend(problem, batch if early is None else problem.judge(batch.x, rough=True), 2).best(last)


def final(problem: Problem, batch: Batch) -> Batch:
    """Bring the feasible candidates near enough to their minima to be ranked."""
    batch = batch.take(np.flatnonzero(np.isfinite(batch.objective)))
    if not len(batch.x):
        raise ValueError("No start could take a step: the penalty is unbounded, or the constraints all but infeasible.")
    steps = 40 if problem.rest is None else 12
    return descend(problem, problem.judge(batch.x, guess=batch.scale), steps, tolerance=1e-3, damping=0.3)


def _parts(items: Array, rows: RowSource, entries: int = BATCH_ENTRIES) -> list[Array]:
    """Split one item for each candidate into parts whose residuals and Gram matrices have about so many entries."""
    size = max(entries // (rows.count + rows.width**2), 32)
    return np.array_split(items, -(-len(items) // size))
