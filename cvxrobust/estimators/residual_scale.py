"""Scales of given residuals: the median absolute residual, and Huber's proposal 2."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import ndtr

from cvxrobust.inference.fit import weighting_of
from cvxrobust.losses import Array
from cvxrobust.solvers.measures import typical_residual
from cvxrobust.solvers.rest import Rest
from cvxrobust.solvers.rows import Rows, RowSource

MAD_AT_NORMAL = 0.6745  # rounded as in MASS::rlm
BINS_PER_OCTAVE = 128
OCTAVES = 44
FEW = 1_000  # residuals, which lie so far apart that pooling them would move the median


def weighted_median(values: Array, weights: Array | None = None) -> float:
    """Return the median; with integer weights, that of the values so often repeated."""
    below, half = 0.0, (len(values) if weights is None else weights.sum()) / 2
    if len(values) > 20_000:  # order only the values near the median
        sample = np.sort(values[:: len(values) // 2_000 | 1])
        under, near = values < sample[int(0.46 * len(sample))], values <= sample[int(0.54 * len(sample))]
        low, high = (np.count_nonzero(mask) if weights is None else weights @ mask for mask in (under, near))
        if low < half * (1 - 1e-9) - 1 and high > half * (1 + 1e-9) + 1:
            near = np.flatnonzero(near ^ under)
            values, weights, below = values[near], None if weights is None else weights[near], float(low)
    if weights is None:
        upper = int(half - below)
        ordered = values.copy()
        ordered.partition(upper)
        return float(ordered[upper] if half % 1 else (ordered[upper] + ordered[:upper].max()) / 2)
    order = np.argsort(values)
    ends = np.searchsorted(below + np.cumsum(weights[order]), half * np.array([1 - 1e-12, 1 + 1e-12]))
    return float(values[order[ends]].mean())


def effective_count(rows: RowSource) -> float:
    """Return the number of observations that the rows stand for."""
    return weighting_of(rows).count


def can_interpolate(rows: RowSource, rest: Rest) -> bool:
    """Return whether a fit under a rest has so many columns that its own residuals may say nothing of the noise."""
    if rest.is_empty:
        return False
    count = effective_count(rows)
    return rows.width >= min(count, rows.count) or (2 * rows.width > count and rest.is_penalised)


@dataclass(frozen=True)
class Sizes:
    """Absolute residuals with their weights, which add up over blocks.

    Given a ``centre``, they are pooled into a bounded number of bins, each a hundredth as wide as it is far from the
    centre. So a quantile found from them is a hundred times nearer the truth than the centre was.
    """

    values: list[Array]
    weights: list[Array] | None
    centre: float | None

    def __add__(self, other: "Sizes") -> "Sizes":
        weights = None if self.weights is None or other.weights is None else self.weights + other.weights
        return Sizes(self.values + other.values, weights, self.centre).pooled()

    def arrays(self) -> tuple[Array, Array | None]:
        """Return the values and the weights."""
        values = self.values[0] if len(self.values) == 1 else np.concatenate(self.values)
        return values, None if self.weights is None else np.concatenate(self.weights)

    def pooled(self) -> "Sizes":
        """Return the root mean square and the weight of each bin."""
        if self.centre is None:
            return self
        values, weights = self.arrays()
        if len(values) <= FEW:
            return Sizes([values], [np.ones(len(values)) if weights is None else weights], self.centre)
        values = np.minimum(values, self.centre * 1e100)
        distance = values / self.centre - 1
        octaves = np.log2(np.clip(np.abs(distance), 2.0 ** (10 - OCTAVES), 2.0**10)) + OCTAVES - 10
        # A residual near zero is measured from there, so that an exact fit shows.
        octaves = np.where(values < self.centre * 1e-9, OCTAVES, octaves)
        bins = ((OCTAVES + np.sign(distance) * octaves) * BINS_PER_OCTAVE).astype(int)
        totals = np.bincount(bins, weights)
        squares = np.bincount(bins, values**2 if weights is None else weights * values**2)
        filled = totals > 0
        return Sizes([np.sqrt(squares[filled] / totals[filled])], [totals[filled].astype(float)], self.centre)


def sizes_of(block: Rows, r: Array, centre: float | None) -> Sizes:
    """Return the sizes of a block's residuals."""
    return Sizes([np.abs(r)], None if block.weights is None else [block.weights], centre).pooled()


@dataclass(frozen=True)
class ScaleRule:
    """A scale's definition. For proposal 2, residuals are clipped at ``clip`` scales and ``freedom`` is 1 - p/n."""

    clip: float | None = None
    freedom: float = 1.0

    def centre(self, scale: float) -> float:
        """Return the residual size near which the rule needs the most detail."""
        return scale * (self.clip or MAD_AT_NORMAL)

    def __call__(self, sizes: Sizes) -> float:
        values, weights = sizes.arrays()
        if self.clip is None:
            return weighted_median(values, weights) / MAD_AT_NORMAL
        k, weights = self.clip, np.ones(len(values)) if weights is None else weights
        at_normal = 1 + 2 * (k**2 - 1) * ndtr(-k) - k * np.sqrt(2 / np.pi) * np.exp(-(k**2) / 2)
        target = self.freedom * weights.sum() * at_normal
        # Clip no residual, solve for the scale, clip those beyond it, and repeat: the scale falls to the root.
        scale, clipped = np.inf, -1
        while clipped < (clipped := int(np.count_nonzero(beyond := values > k * scale))):
            room = target - k**2 * (weights @ beyond)
            scale = np.sqrt(weights @ np.where(beyond, 0, values) ** 2 / room)
        return float(scale)


def residual_scale(rows: RowSource, x: Array, rule: ScaleRule) -> float:
    """Return the scale of the residuals at ``x``."""
    if rows.is_local:
        return rule(rows.reduce(partial(_block_sizes, x, None)))
    scale = typical_residual(rows, x) / MAD_AT_NORMAL
    for _ in range(10):
        scale, previous = rule(rows.reduce(partial(_block_sizes, x, rule.centre(scale)))), scale
        if abs(scale - previous) <= 1e-6 * previous or scale <= 1e-9 * previous:
            break
    return scale


def _block_sizes(x: Array, centre: float | None, block: Rows) -> Sizes:
    return sizes_of(block, block.residuals(x), centre)
