"""scikit-learn's HuberRegressor, which minimises over its own scale."""

import pandas as pd
from sklearn.linear_model import HuberRegressor

import cvxrobust as cr
from benchmarks.speed.data import arrays
from benchmarks.speed.objectives import HUBER_CUTOFF, Scaled
from benchmarks.speed.task import Side, Task, answer_of
from cvxrobust.losses import Array


def fit(task: Task, as_frame: bool = False) -> Side:
    X, y, weights = arrays(task.data)
    X = pd.DataFrame(X).add_prefix("x") if as_frame else X

    def run(tolerance: float) -> Array:
        # Its tolerance is on the gradient of a sum over the rows.
        model = HuberRegressor(epsilon=HUBER_CUTOFF, alpha=0, tol=tolerance * len(y), max_iter=1000)
        return answer_of(model.fit(X, y, weights))

    return Side(run, Scaled(Task(task.data, cr.Huber()), concomitant=True), (1e-3, 1e-4, 1e-6))


def fit_frame(task: Task) -> Side:
    return fit(task, as_frame=True)
