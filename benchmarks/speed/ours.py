"""cvxrobust, through each of its interfaces."""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd
from sklearn.model_selection import KFold

import cvxrobust as cr
from benchmarks.speed.data import arrays, formula_frame
from benchmarks.speed.objectives import MM, Convex, MScale, convex
from benchmarks.speed.shapes import signs_and_sum
from benchmarks.speed.task import Side, Task, Timed, answer_of
from cvxrobust.atoms import atom_of
from cvxrobust.estimators.path import Path
from cvxrobust.estimators.scale import fit_loss
from cvxrobust.losses import Array
from cvxrobust.solvers.rest import Rest
from cvxrobust.solvers.rows import Rows

FOLDS = KFold(5)
RESAMPLES = 100


def solve(task: Task, backend: str = "auto") -> Side:
    """Build the problem and solve it; along a path, again for each value of a Parameter."""
    strengths = task.strengths()

    def run(_: None) -> Array:
        parameter, answers = cp.Parameter(nonneg=True), []
        strength = parameter if task.path > 1 else task.strength
        problem, answer = task.in_cvxpy(lambda r: cp.sum(atom_of(task.loss, r)), strength)
        for parameter.value in strengths:
            cr.solve(problem, backend)
            answers.append(answer())
        return np.squeeze(answers)

    return Side(run, Convex(task))


def _options(task: Task) -> dict[str, Any]:
    return {
        "penalty": cr.Lasso(task.strength) if "lasso" in task.shape else None,
        "constraints": signs_and_sum if "constraints" in task.shape else None,
    }


def _m(task: Task, **options: Any) -> Any:
    return cr.MRegressor(task.loss, **_options(task), **options)


def fit(task: Task) -> Side:
    return Side(lambda _: answer_of(_m(task).fit(*arrays(task.data))), convex(task))


def fit_frame(task: Task) -> Side:
    X, y, _ = arrays(task.data)
    frame, response = pd.DataFrame(X).add_prefix("x"), pd.Series(y)
    return Side(lambda _: answer_of(_m(task).fit(frame, response)), convex(task))


def fit_formula(task: Task) -> Side:
    formula, frame, _ = formula_frame(task.data)
    return Side(lambda _: answer_of(_m(task, formula=formula).fit(frame)), convex(task))


def summary(task: Task, **options: Any) -> Side:
    X, y, _ = arrays(task.data)

    def run(_: None) -> Array:
        model = _m(task).fit(X, y)
        str(model.summary(X, y, **options))
        return answer_of(model)

    return Side(run, convex(task))


def path(task: Task) -> Side:
    """One path of `MRegressorCV`, without its folds."""
    (X, y, _), p, strengths = arrays(task.data), task.data.columns, task.strengths()

    def run(_: None) -> Array:
        lasso = replace(Rest.empty(p + 1), l1=np.append(np.ones(p), 0.0))
        fits = Path(partial(fit_loss, loss=task.loss), Rows(X, y, intercept=True), lasso).along(strengths)
        return np.array([each.solution.x for each in fits])

    return Side(run, Convex(task))


def cross_validate(task: Task) -> Side:
    (X, y, _), strengths = arrays(task.data), task.strengths()

    def run(_: None) -> Array:
        model = cr.MRegressorCV(task.loss, strengths=strengths, cv=FOLDS).fit(X, y)
        return np.column_stack([model.coef_path_, model.intercept_path_])

    return Side(run, Convex(task))


def mm(task: Task, then: Callable[[Any], Any] = lambda model: None) -> Side:
    def run(_: None) -> Array:
        model = cr.MMRegressor(**_options(task)).fit(*arrays(task.data))
        then(model)
        return np.append(answer_of(model), model.scale_)

    return Side(run, None if task.shape else MM(task))


def mm_summary(task: Task) -> Side:
    return mm(task, lambda model: str(model.summary(*arrays(task.data))))


def s(task: Task) -> Side:
    return Side(lambda _: answer_of(cr.SRegressor().fit(*arrays(task.data))), MScale(task))


def cm(task: Task) -> Side:
    return Side(lambda _: cr.CMRegressor().fit(*arrays(task.data)))


def tau(task: Task) -> Side:
    return Side(lambda _: cr.TauRegressor().fit(*arrays(task.data)))


def importing(task: Task, module: str = "cvxrobust") -> Side:
    """Time an import inside a new interpreter."""
    code = f"from time import perf_counter as now; began = now(); import {module}; print(now() - began)"
    return Side(lambda _: Timed(float(subprocess.check_output([sys.executable, "-c", code]))))


proximal, slsqp = partial(solve, backend="proximal"), partial(solve, backend="slsqp")
bootstrap = partial(summary, cov="bootstrap", resamples=RESAMPLES)
