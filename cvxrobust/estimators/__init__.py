"""Estimators of scikit-learn's kind, with their penalties and constraints."""

from cvxrobust.estimators.constraints import Bounds, Monotone, SumTo
from cvxrobust.estimators.convex import MRegressor
from cvxrobust.estimators.cv import MRegressorCV
from cvxrobust.estimators.high_breakdown import CMRegressor, MMRegressor, SRegressor, TauRegressor
from cvxrobust.estimators.penalties import ElasticNet, FusedLasso, GroupLasso, Lasso, Ridge

__all__ = [
    "Bounds",
    "CMRegressor",
    "ElasticNet",
    "FusedLasso",
    "GroupLasso",
    "Lasso",
    "MMRegressor",
    "MRegressor",
    "MRegressorCV",
    "Monotone",
    "Ridge",
    "SRegressor",
    "SumTo",
    "TauRegressor",
]
