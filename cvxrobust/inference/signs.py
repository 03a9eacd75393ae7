"""Intervals and p-values for a quantile's coefficients, from inverting a sign test.

Move one coefficient, and the others with it as the sandwich says they would follow. Each residual that changes sign
adds to a score whose variance is known, so a value is rejected once enough of them have. The noise's density only
steers the move. A symmetric interval must divide by that density, and is too long where some rows have almost no noise.

Refitting the other coefficients would make the score least, so a badly steered move overstates it. The test therefore
takes the lesser score of two moves, from a sharp and from a broad estimate of the density.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from cvxrobust.inference.fit import Fitted
from cvxrobust.inference.frame import Frame
from cvxrobust.inference.scores import Scores
from cvxrobust.losses import Array
from cvxrobust.solvers.rows import Rows

# The moves at which signs change are counted on a logarithmic grid, so that the test is a sum over blocks.
OCTAVES, BINS_PER_OCTAVE = 12, 16
BINS = 2 * OCTAVES * BINS_PER_OCTAVE
MOVES = np.append(0.0, 2.0 ** (np.arange(1, BINS + 1) / BINS_PER_OCTAVE - OCTAVES))
# A row on the fit leaves it at once, which would count a half, but refitting the other coefficients takes some of
# that back. This share centres the coverage in simulations.
ON_FIT = 0.35
FEWEST_SIGNS = 4


@dataclass(frozen=True, eq=False)
class SignTest:
    """The test of each coefficient in ``columns``.

    Attributes
    ----------
    statistics : ndarray of shape (columns, 2, moves)
        Its statistic when the coefficient moves down, or up, by its entry of ``steps`` times ``MOVES``.
    """

    columns: Array
    steps: Array
    statistics: Array
    df: float

    @classmethod
    def of(cls, fit: Fitted, frame: Frame, scores: Scores, influences: list[Array]) -> "SignTest":
        """Return the test of the coefficients that rest on enough signs. ``influences`` hold their moves in ``Z``."""
        kink, columns = scores.equation.kinks[0], np.flatnonzero(frame.lengths)
        jump, tail = kink.high - kink.low, min(-kink.low, kink.high) / (kink.high - kink.low)
        steps = [(frame.basis[columns] @ influence).diagonal() for influence in influences]
        moves = np.hstack([influence * (steps[0] / step) for influence, step in zip(influences, steps, strict=True)])
        crossed, (on_fit, squares, fourths) = fit.rows.reduce(partial(_sums, scores, frame, moves))
        spread = np.sqrt(scores.variance * squares) / jump
        start = ON_FIT * on_fit / spread
        crossed = np.cumsum(np.pad(crossed, ((0, 0), (0, 0), (1, 0))), axis=2) / spread[:, None, None]
        statistics = np.min(np.split(crossed + start[:, None, None], len(steps)), axis=0)
        # Where the rows on the fit hold much of the score, the others cannot speak for it.
        valid = np.any(np.split((tail * squares**2 >= FEWEST_SIGNS * fourths) & (start < 0.7), len(steps)), axis=0)
        step = scores.equation.scale * steps[0]
        return cls(columns[valid], step[valid], statistics[valid], fit.weighting.count - frame.rank)

    def results(self, x: Array, level: float) -> dict[int, tuple[float, float, float]]:
        """Return the p-value and the limits of each coefficient for which the test can reject on both sides."""
        critical, found = special.stdtrit(self.df, (1 + level) / 2), {}
        for j, step, (down, up) in zip(self.columns, self.steps, self.statistics, strict=True):
            if down[0] < critical < min(down[-1], up[-1]):
                at_zero = np.interp(abs(x[j]) / step, MOVES, down if x[j] > 0 else up) * (x[j] != 0)
                lower, upper = (
                    x[j] - step * np.interp(critical, down, MOVES),
                    x[j] + step * np.interp(critical, up, MOVES),
                )
                found[int(j)] = (2 * special.stdtr(self.df, -at_zero), lower, upper)
        return found


def _sums(scores: Scores, frame: Frame, influence: Array, rows: Rows) -> tuple[Array, Array]:
    r, (weights, own) = rows.residuals(scores.x), scores.weighting.of(rows)
    shifts, on_fit = frame.columns(rows) @ influence, scores.on_kink(r)
    sizes, width = np.abs(shifts), influence.shape[1]
    octaves = np.log2(np.maximum(np.abs(r), scores.zero) / scores.equation.scale)[:, None] - np.log2(sizes + 1e-300)
    bins = np.clip((octaves + OCTAVES) * BINS_PER_OCTAVE, 0, BINS).astype(np.intp)  # the last holds those beyond
    bins += (BINS + 1) * (2 * np.arange(width) + ((shifts > 0) == (r > 0)[:, None]))
    crossed = np.bincount(bins.ravel(), (sizes * (weights * ~on_fit)[:, None]).ravel(), 2 * width * (BINS + 1))
    squares = sizes * sizes
    totals = [(weights * on_fit) @ sizes, (weights * own) @ squares, (weights * own**3) @ squares**2]
    return crossed.reshape(width, 2, BINS + 1)[..., :BINS], np.array(totals)
