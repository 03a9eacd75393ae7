"""The penalties and constraints of the problems, each in CVXPY for the solvers and in NumPy for judging them."""

from collections.abc import Callable
from math import isqrt
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from scipy.special import xlogy

from cvxrobust.losses import Array

GROUP = 5
RADIUS = 2.0


class Shape(NamedTuple):
    """``nearest`` makes an answer feasible, so that no solver gains by breaking a constraint."""

    model: Callable[[Any], Any] = lambda b: 0
    penalty: Callable[[Array], float] = lambda b: 0.0
    constraints: Callable[[Any], list[Any]] = lambda b: []
    nearest: Callable[[Array], Array] = lambda b: b


def signs_and_sum(b: Any) -> list[Any]:
    """Keep the first half of the coefficients non-negative, and make all of them add up to 1."""
    return [b[: b.size // 2] >= 0, cp.sum(b) == 1]


def _to_signs_and_sum(b: Array) -> Array:
    signed, free = np.maximum(b[: len(b) // 2], 0), b[len(b) // 2 :].copy()
    free[np.abs(free).argmax()] += 1 - signed.sum() - free.sum()
    return np.concatenate([signed, free])


def _square(b: Any) -> Any:
    return b.reshape((isqrt(b.size), isqrt(b.size)), order="C")


def _to_psd(b: Array) -> Array:
    # As in CVXPY, the constraint is on the symmetric part.
    values, vectors = np.linalg.eigh((_square(b) + _square(b).T) / 2)
    return b - ((vectors * np.minimum(values, 0)) @ vectors.T).ravel()


def _norm1(b: Array) -> float:
    return float(np.abs(b).sum())


SHAPES = {
    "": Shape(),
    "lasso": Shape(cp.norm1, _norm1),
    "constraints": Shape(constraints=signs_and_sum, nearest=_to_signs_and_sum),
    "lasso + constraints": Shape(cp.norm1, _norm1, signs_and_sum, _to_signs_and_sum),
    "trend filter": Shape(lambda b: cp.norm1(cp.diff(b, 2)), lambda b: _norm1(np.diff(b, 2))),
    "total variation": Shape(cp.tv, lambda b: _norm1(np.diff(b))),
    "group lasso": Shape(
        lambda b: cp.sum(cp.norm(b.reshape((b.size // GROUP, GROUP), order="C"), 2, axis=1)),
        lambda b: np.linalg.norm(b.reshape(-1, GROUP), axis=1).sum(),
    ),
    "norm ball": Shape(
        constraints=lambda b: [cp.norm2(b) <= RADIUS], nearest=lambda b: b / np.maximum(1, np.linalg.norm(b) / RADIUS)
    ),
    "entropy": Shape(
        lambda b: -cp.sum(cp.entr(b)),
        lambda b: xlogy(b, b).sum(),
        lambda b: [cp.sum(b) == 1],
        lambda b: np.maximum(b, 0) / np.maximum(b, 0).sum(),
    ),
    "PSD": Shape(constraints=lambda b: [_square(b) >> 0], nearest=_to_psd),
}
