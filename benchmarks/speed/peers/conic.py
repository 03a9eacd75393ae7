"""Stock CVXPY, with Clarabel and with SCS."""

import warnings
from functools import partial
from typing import Any

import cvxpy as cp

import cvxrobust as cr
from benchmarks.speed.objectives import Convex, as_huber
from benchmarks.speed.task import Side, Task
from benchmarks.speed.timing import time_left
from cvxrobust.losses import Array


def _stock_loss(loss: Any, r: Any) -> Any:
    if isinstance(loss, cr.Huber):
        return cp.sum(cp.huber(r, loss.delta))
    if isinstance(loss, cr.Quantile):
        return cp.norm1(r) / 2 + (loss.tau - 0.5) * cp.sum(r)
    if isinstance(loss, cr.DeadZone):
        return cp.sum(cp.maximum(r - loss.delta, -r - loss.delta, 0))
    return cp.norm1(r)


def _solve(task: Task, solver: str, **options: float) -> Array:
    problem, answer = task.in_cvxpy(partial(_stock_loss, task.loss), task.strength)
    with warnings.catch_warnings(action="ignore"):
        problem.solve(solver, **options)
    if problem.status not in cp.settings.SOLUTION_PRESENT:
        raise cp.SolverError(problem.status)
    return answer()


def clarabel(task: Task) -> Side:
    task = as_huber(task)
    return Side(lambda _: _solve(task, cp.CLARABEL, time_limit=time_left()), Convex(task))


def scs(task: Task) -> Side:
    task = as_huber(task)

    def run(eps: float) -> Array:
        return _solve(task, cp.SCS, eps_abs=eps, eps_rel=eps, time_limit_secs=time_left())

    return Side(run, Convex(task), (1e-4, 1e-6, 1e-8))
