"""NumPy's least squares, which is not robust."""

import numpy as np

import cvxrobust as cr
from benchmarks.speed.data import arrays, with_ones
from benchmarks.speed.objectives import Convex
from benchmarks.speed.task import Side, Task


def fit(task: Task) -> Side:
    X, y, _ = arrays(task.data)
    A = np.asfortranarray(with_ones(X))
    return Side(lambda _: np.linalg.lstsq(A, y)[0], Convex(Task(task.data, cr.Squared())))
