"""skglm's coordinate descent for Huber's loss with a lasso."""

from typing import Any

import numpy as np
from scipy import sparse

from benchmarks.speed.data import arrays
from benchmarks.speed.objectives import Convex
from benchmarks.speed.ours import FOLDS
from benchmarks.speed.task import Side, Task
from cvxrobust.losses import Array


def _by_columns(X: Any) -> Any:
    return sparse.csc_matrix(X) if sparse.issparse(X) else np.asfortranarray(X)


def path(task: Task, cross_validate: bool = False) -> Side:
    from skglm.datafits import Huber
    from skglm.penalties import L1
    from skglm.solvers import AndersonCD

    (X, y, _), strengths = arrays(task.data), task.strengths()
    X = _by_columns(X)

    def along(X: Any, y: Array, tolerance: float) -> Array:
        solver, x, fitted = AndersonCD(tol=tolerance, max_iter=200), np.zeros(X.shape[1] + 1), np.zeros(len(y))
        # The solver updates x and fitted in place, so each strength starts from the last.
        return np.array([solver.solve(X, y, Huber(task.loss.delta), L1(s), x, fitted)[0].copy() for s in strengths])

    def run(tolerance: float) -> Array:
        for train, test in FOLDS.split(y) if cross_validate else []:
            fits = along(_by_columns(X[train]), y[train], tolerance)
            task.loss.rho(y[test, None] - X[test] @ fits[:, :-1].T - fits[:, -1]).mean(axis=0)
        return along(X, y, tolerance)

    return Side(run, Convex(task), (3e-4, 3e-5, 1e-6))


def cross_validate(task: Task) -> Side:
    return path(task, cross_validate=True)
