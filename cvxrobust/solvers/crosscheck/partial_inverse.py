"""Spingarn's partial inverse iteration with fixed steps, as in section 4.4 of Huo and Ni.

The paper seeks ``u`` in the range of ``A`` and ``v`` in the kernel of its transpose, with ``v`` a slope of the rows'
functions at ``u``. An iteration splits ``mu = u + steps * v`` by the prox, and projects the two parts back. Here
``mu`` is never formed: only changes in ``u`` are added to slopes, so that a huge residual cannot swamp them.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv

from cvxrobust.losses import Array
from cvxrobust.solvers.crosscheck.splitting import Splitting


class Iterate(NamedTuple):
    """A state of the iteration.

    Attributes
    ----------
    x : ndarray
    arguments : ndarray
        ``A @ x - b``, carried along so that it takes on no fresh rounding.
    duals : ndarray
        With these, ``arguments + steps * duals`` is the paper's ``mu``.
    """

    x: Array
    arguments: Array
    duals: Array


class Round(NamedTuple):
    """The outcome of some iterations.

    Attributes
    ----------
    iterate : Iterate
    slopes : ndarray
        Exact slopes of the rows' functions at ``iterate.arguments - gaps``.
    gaps : ndarray
        Zero at a solution.
    moved, turned : ndarray
        The changes in those points and slopes over the second half of the round.
    travel : ndarray
        The change in the scaled unknowns over the whole round.
    """

    iterate: Iterate
    slopes: Array
    gaps: Array
    moved: Array
    turned: Array
    travel: Array


class Anderson:
    """Extrapolates a fixed-point iteration from its last few steps, and retreats if the residual then grows."""

    def __init__(self, memory: int, size: int, count: int):
        self._images, self._residuals = np.empty((memory, size)), np.empty((memory, count))
        self._products = np.empty((memory, memory))
        self._stored = 0
        self._last: tuple[Array, Array, float] | None = None

    def retreat(self, residual: Array) -> Array | None:
        """Return the plain step that the last extrapolation replaced, if this residual shows that it did harm."""
        if self._last is None or not self._stored or residual @ residual <= self._last[2]:
            return None
        self._stored = 0
        return self._last[0]

    def advance(self, image: Array, residual: Array) -> Array:
        """Return the next state, given the plain step's result and the fixed-point residual."""
        last, square = self._last, float(residual @ residual)
        self._last = image, residual, square
        memory = len(self._products)
        if last is None or not memory:
            return image
        slot, used = self._stored % memory, min(self._stored + 1, memory)
        self._stored += 1
        self._images[slot], self._residuals[slot] = image - last[0], residual - last[1]
        self._products[slot, :used] = self._products[:used, slot] = self._residuals[:used] @ self._residuals[slot]
        system = self._products[:used, :used].copy()
        system.flat[:: used + 1] += 1e-10 * system.trace() + 1e-8 * square
        _, weights, failed = dposv(system, self._residuals[:used] @ residual)
        return image if failed else image - weights @ self._images[:used]


def iterate(
    problem: Splitting, start: Iterate, steps: Array, solve: Callable[[Array], Array], length: int, memory: int
) -> Round:
    """Run ``length`` iterations. ``solve`` inverts the Gram matrix with weights ``1 / steps``, plus the quadratic."""
    matrix, quadratic, size, count = problem.matrix, problem.quadratic, len(start.x), len(steps)
    gradient, root = problem.gradient(start.x), np.sqrt(steps)
    state = np.concatenate([np.zeros(size + count), start.duals])
    anderson = Anderson(memory, len(state), count + size * (quadratic is not None))
    stiffness = None if quadratic is None else np.sqrt(np.abs(quadratic.diagonal()))
    for number in range(length + 1):
        travel, fitted, duals = state[:size], state[size : size + count], state[size + count :]
        slopes = problem.slopes(start.arguments + fitted + steps * duals, steps)
        gaps = steps * (slopes - duals)
        force = matrix.transpose_dot(2 * slopes - duals) + gradient
        move = -solve(force if quadratic is None else force + quadratic @ travel)
        shift = matrix.dot(move)
        residual = (shift + gaps) / root
        if stiffness is not None:
            residual = np.concatenate([residual, stiffness * move])
        if (plain := anderson.retreat(residual)) is not None:
            state = plain
            continue
        latest = travel, fitted, duals, slopes, gaps
        if number <= length // 2:
            midway = fitted - gaps, slopes
        state = anderson.advance(np.concatenate([travel + move, fitted + shift, slopes]), residual)
    travel, fitted, duals, slopes, gaps = latest
    end = Iterate(start.x + problem.basis @ travel, start.arguments + fitted, duals)
    return Round(end, slopes, gaps, fitted - gaps - midway[0], slopes - midway[1], travel)
