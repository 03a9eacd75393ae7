"""statsmodels' RLM and QuantReg."""

import numpy as np

from benchmarks.speed.data import arrays, formula_frame, with_ones
from benchmarks.speed.objectives import Convex, Scaled, as_huber
from benchmarks.speed.task import Side, Task
from cvxrobust.losses import Array

TOLERANCES = (1e-3, 1e-4, 1e-6)


def rlm(task: Task, summarise: bool = False) -> Side:
    from statsmodels.robust.robust_linear_model import RLM

    X, y, _ = arrays(task.data)
    A = with_ones(X)

    def run(tolerance: float) -> Array:
        result = RLM(y, A).fit(conv="coefs", tol=tolerance, maxiter=500)
        if summarise:
            str(result.summary())
        return result.params

    return Side(run, Scaled(as_huber(task)), TOLERANCES)


def summary(task: Task) -> Side:
    return rlm(task, summarise=True)


def formula(task: Task) -> Side:
    from statsmodels.robust.robust_linear_model import RLM

    text, frame, names = formula_frame(task.data)

    def run(tolerance: float) -> Array:
        result = RLM.from_formula(text, frame).fit(conv="coefs", tol=tolerance, maxiter=500)
        return np.asarray(result.params[[*names, "Intercept"]])

    return Side(run, Scaled(as_huber(task)), TOLERANCES)


def quantreg(task: Task) -> Side:
    from statsmodels.regression.quantile_regression import QuantReg

    X, y, _ = arrays(task.data)
    A, tau = with_ones(X), getattr(task.loss, "tau", 0.5)
    return Side(lambda tolerance: QuantReg(y, A).fit(tau, p_tol=tolerance).params, Convex(task), (1e-4, 1e-6))
