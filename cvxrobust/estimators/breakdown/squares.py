"""The squared residuals of many candidate fits at once, and their M-scales.

Every scale here is a cutoff: a residual beyond it has the biweight's greatest loss. With the *closeness*
``t = max(1 - (r / cutoff)**2, 0)``, the biweight has ``rho = 1 - t**3`` and ``u * psi(u) = 6 * (t**2 - t**3)``, so two
means of powers of ``t`` are all that a criterion needs.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from cvxrobust.losses import Array

LARGEST = 1e75  # residuals are clipped here, so that their fourth powers are finite
DROPPED_BITS = 46  # of a float's 52, which leaves 64 bins in each octave of the squares
BIN_COUNT = 1 << (63 - DROPPED_BITS)
BINNING_ERROR = 1e-8  # bounds the relative error that binning makes in a criterion


def closeness(squares: Array, cutoffs: Array) -> Array:
    """Return ``t`` for a row of ``squares`` for each cutoff."""
    t = squares * (-1 / cutoffs**2)[:, None]
    t += 1.0
    return np.maximum(t, 0.0, out=t)


class Squares(NamedTuple):
    """A row of squared residuals for each candidate, with masses that sum to 1: one row for all, or one for each."""

    values: Array
    mass: Array

    def take(self, index: Array) -> "Squares":
        """Return those of some candidates."""
        return Squares(self.values[index], self.mass if self.mass.ndim == 1 else self.mass[index])

    def mean(self, terms: Array) -> Array:
        """Return each candidate's mean of ``terms``."""
        return terms @ self.mass if self.mass.ndim == 1 else np.vecdot(terms, self.mass)

    def moments(self, cutoffs: Array) -> tuple[Array, Array]:
        """Return the means of ``rho(u)`` and of ``u * psi(u)``."""
        t = closeness(self.values, cutoffs)
        power = t * t
        second = self.mean(power)
        power *= t
        third = self.mean(power)
        return 1 - third, 6 * (second - third)

    def m_scale(self, target: float, floor: Array, guess: Array | None, tolerance: float) -> tuple[Array, Array]:
        """Return the cutoffs at which the mean of ``rho`` is ``target``, and the mean of ``u * psi(u)`` about there.

        The mean is concave and increasing in ``1 / cutoff**2``. So Newton's method in that variable is monotone from
        too large a cutoff, and from too small a one needs only a limit on its step. An exact fit gets the ``floor``.
        """
        scale = np.maximum(self._quantile(1 - target) * 2.2 if guess is None else guess, floor)
        suspects = np.flatnonzero(self.values.min(axis=1) <= floor**2)
        if len(suspects):
            part = self.take(suspects)
            scale[suspects[part.mean(part.values > floor[suspects, None] ** 2) <= target + 1e-13]] = 0.0
        active, slopes = np.flatnonzero(scale), np.zeros(len(scale))
        part = self if len(active) == len(scale) else self.take(active)
        for _ in range(300):
            now, least = scale[active], floor[active]
            rho, u_psi = part.moments(now)
            slopes[active] = u_psi
            ratio = np.maximum(1 + 2 * (target - rho) / np.maximum(u_psi, 1e-12), 1 / 16)
            scale[active] = np.maximum(now / np.sqrt(ratio), least)
            moving = np.flatnonzero(np.abs(scale[active] - now) > tolerance * now)
            if not len(moving):
                break
            if 3 * len(moving) <= 2 * len(active):
                active, part = active[moving], part.take(moving)
        return np.maximum(scale, floor), slopes

    def _quantile(self, level: float) -> Array:
        few = self.values[:, :: max(self.values.shape[1] // 64, 1)]
        return np.sqrt(np.sort(few, axis=1)[:, int(level * (few.shape[1] - 1) + 0.5)])


def histogram(squares: Array, weights: Array | None, floor: Array) -> sparse.csr_array:
    """Return each candidate's sums of the powers 0, 1 and 2 of its squares, in bins of equal relative width.

    Histograms of blocks add up, and their size does not grow with the number of rows.
    """
    sums, bins = [], []
    for values in np.maximum(squares, (floor**2 / 4)[:, None]):
        keys = values.view(np.int64) >> DROPPED_BITS
        first = keys.min(initial=BIN_COUNT)
        keys -= first
        weighted = values if weights is None else values * weights
        powers = [np.bincount(keys, terms) for terms in (weights, weighted, weighted * values)]
        used = np.flatnonzero(powers[0])
        sums += [power[used] for power in powers]
        bins += [used + first] * 3
    ends = np.cumsum([0, *map(len, sums)])
    return sparse.csr_array((np.concatenate(sums, dtype=float), np.concatenate(bins), ends), (len(sums), BIN_COUNT))


def from_histogram(sums: sparse.csr_array) -> Squares:
    """Return two squares for each bin, with its mass, mean and variance. ``rho`` is a cubic, so little else matters."""
    table = sums[:, np.unique(sums.indices)].toarray()
    mass = table[::3]
    mean, mean_square = (np.divide(table[i::3], mass, out=np.zeros_like(mass), where=mass > 0) for i in (1, 2))
    spread = np.sqrt(np.maximum(mean_square - mean**2, 0.0))
    return Squares(np.hstack([mean - spread, mean + spread]), np.tile(mass / (2 * mass.sum(axis=1, keepdims=True)), 2))
