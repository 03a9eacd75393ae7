"""Mehrotra's interior point method for a quadratic plus hinges. With l1 rows alone it is the Frisch-Newton method.

The slope ``u`` of each hinge lies in ``[low, high]``. Each finite end has a ``room``, its distance from ``u``, and an
``excess``, by which the hinge's argument lies beyond that end; at the optimum one of each pair is zero. Eliminating
them leaves a system the size of the unknowns, however many rows there are.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cvxrobust.losses import Array
from cvxrobust.solvers.algebra import factorize, gram
from cvxrobust.solvers.rest import Hinges
from cvxrobust.solvers.subproblem.scaling import Program

MAX_ITERATIONS = 80
GAP = 1e-13  # small enough to tell the rows that touch their kinks from a million that do not


class Ends(NamedTuple):
    """The finite ends of the slopes' intervals: the hinge of each, and 1 for a high end or -1 for a low one."""

    row: Array
    sign: Array


class Iterate(NamedTuple):
    step: Array
    slopes: Array
    room: Array
    excess: Array


def interior_point(program: Program, boldness: float) -> tuple[Array, Array, Array]:
    """Return the best step found, the slopes of `Program.all_hinges`, and the end at which each slope stops.

    With more ``boldness`` it starts further inside, which takes more steps but reaches a distant answer.
    """
    hinges = program.all_hinges
    high, low = np.flatnonzero(hinges.high < np.inf), np.flatnonzero(hinges.low > -np.inf)
    ends = Ends(np.concatenate([high, low]), np.repeat([1.0, -1.0], [len(high), len(low)]))
    now = _start(program, hinges, ends, boldness)
    best, before_best, least, stalled = now, now, np.inf, 0
    previous = now
    with np.errstate(all="ignore"):  # on an infeasible or unbounded program the iterates diverge, which ends the loop
        for _ in range(MAX_ITERATIONS):
            direction, error = _newton_system(program, hinges, ends, now)
            stalled += 1
            if error < least:
                best, before_best, least, stalled = now, previous, error, stalled * (error > 0.9 * least)
            if not GAP < error < 1e30 or stalled > (2 if least < 1e-9 else 12):
                break
            previous, now = now, _advance(now, direction)
        # Of each pair, the one that fell faster in the last step is the one that tends to zero (Tapia's indicator).
        stopped = best.room / before_best.room < best.excess / before_best.excess
    return best.step, best.slopes, np.bincount(ends.row, ends.sign * stopped, len(hinges.offset)).astype(int)


def _start(program: Program, hinges: Hinges, ends: Ends, boldness: float) -> Iterate:
    """Start near the central path, so that a row whose kink is very far away is settled from the outset."""
    t, half = -hinges.offset, (hinges.high - hinges.low) / 2
    bounded = half < np.inf
    reach = boldness * (max(np.minimum(np.abs(t[bounded]), 1).mean(), 1e-4) if bounded.any() else 1.0)
    middle = np.where(bounded, hinges.low, 0.0) + np.where(bounded, half, 0.0)
    force = np.abs(program.rest.linear + hinges.matrix.T @ middle).max()
    typical = np.median(half[bounded]) if bounded.any() else 1e-3
    target = reach * max(typical, force / max(len(t), 1) ** 0.5)
    excess = np.maximum(ends.sign * t[ends.row], 0) + np.where(bounded, target / half, reach)[ends.row]
    room = target / excess
    total = np.bincount(ends.row, room, len(t))[ends.row]
    room *= np.where(bounded[ends.row], 2 * half[ends.row] / total, 1.0)
    slopes = np.zeros(len(t))
    slopes[ends.row] = np.where(ends.sign > 0, hinges.high[ends.row], hinges.low[ends.row]) - ends.sign * room
    return Iterate(np.zeros(program.rest.size), slopes, room, excess)


def _newton_system(program: Program, hinges: Hinges, ends: Ends, now: Iterate) -> tuple[Callable, float]:
    """Return the map from a wanted change in each ``room * excess`` to a direction, and the error of ``now``."""
    matrix, count = hinges.matrix, len(hinges.offset)
    linear, curved = program.rest.linear, program.hessian @ now.step
    imbalance = linear + curved + matrix.T @ now.slopes
    t = hinges.arguments(now.step)
    miss = t - hinges.softness * now.slopes - np.bincount(ends.row, ends.sign * now.excess, count)
    ratio = now.excess / now.room
    give = hinges.softness + np.bincount(ends.row, ratio, count)
    firmness = 1 / np.where(give > 0, give + 1e-14, 1e-9)
    error = max(
        now.room @ now.excess / (1 + abs(linear @ now.step)),
        1e-3 * (np.abs(imbalance) / (1 + np.abs(linear) + np.abs(curved))).max(),
        1e-3 * (np.abs(miss) / (1 + np.abs(t))).max(initial=0.0),
    )
    if not GAP < error < 1e30:
        return np.copy, error
    solve = factorize(program.hessian + gram(matrix, firmness), 1e-15)

    def direction(wanted: Array) -> Iterate:
        shift = wanted / now.room
        push = firmness * (miss - np.bincount(ends.row, ends.sign * shift, count))
        step = solve(-imbalance - matrix.T @ push)
        slopes = firmness * (matrix @ step) + push
        room = -ends.sign * slopes[ends.row]
        return Iterate(step, slopes, room, shift - ratio * room)

    return direction, error


def _advance(now: Iterate, direction: Callable) -> Iterate:
    """Predict the step to the boundary, correct it towards the centre, and take most of it."""
    products = now.room * now.excess
    guess = direction(-products)
    if len(products):
        length = min(_longest(now, guess), 1.0)
        shrinkage = (now.room + length * guess.room) @ (now.excess + length * guess.excess) / products.sum()
        guess = direction(shrinkage**3 * products.mean() - products - length * guess.room * guess.excess)
    length = min(0.995 * _longest(now, guess), 1.0)
    return Iterate(*(value + length * change for value, change in zip(now, guess, strict=True)))


def _longest(now: Iterate, change: Iterate) -> float:
    return -1 / min((change.room / now.room).min(initial=-1e-3), (change.excess / now.excess).min(initial=-1e-3))
