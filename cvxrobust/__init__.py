"""Robust regression with any convex constraints and penalties, on CVXPY."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import cvxpy as _cp

from cvxrobust.atoms import deadzone, huber, l1, quantile, rsbn
from cvxrobust.losses import L1, RSBN, DeadZone, Huber, Quantile, Squared, alpha_from_lambda1, lambda1_from_alpha
from cvxrobust.solvers.compare import Comparison, compare
from cvxrobust.solvers.reading.checks import NotConvexError
from cvxrobust.solvers.result import Result, UnsuitableBackend, VerificationError
from cvxrobust.solvers.solve import solve
from cvxrobust.solvers.solve import solve_for_value as _solve_for_value

if TYPE_CHECKING:
    from cvxrobust import plots as plots
    from cvxrobust import theory as theory
    from cvxrobust.estimators import (
        Bounds,
        CMRegressor,
        ElasticNet,
        FusedLasso,
        GroupLasso,
        Lasso,
        MMRegressor,
        Monotone,
        MRegressor,
        MRegressorCV,
        Ridge,
        SRegressor,
        SumTo,
        TauRegressor,
    )

__version__ = "0.2.0"

__all__ = [
    "L1",
    "RSBN",
    "Bounds",
    "CMRegressor",
    "Comparison",
    "DeadZone",
    "ElasticNet",
    "FusedLasso",
    "GroupLasso",
    "Huber",
    "Lasso",
    "MMRegressor",
    "MRegressor",
    "MRegressorCV",
    "Monotone",
    "NotConvexError",
    "Quantile",
    "Result",
    "Ridge",
    "SRegressor",
    "Squared",
    "SumTo",
    "TauRegressor",
    "UnsuitableBackend",
    "VerificationError",
    "alpha_from_lambda1",
    "compare",
    "deadzone",
    "huber",
    "l1",
    "lambda1_from_alpha",
    "quantile",
    "rsbn",
    "solve",
]

_cp.Problem.register_solve("cvxrobust", _solve_for_value)

_LAZY_MODULES = ("plots", "theory")


def __getattr__(name: str) -> Any:
    # These need scikit-learn, pandas or matplotlib, which take longer to import than CVXPY does.
    if name in _LAZY_MODULES:
        return import_module(f"cvxrobust.{name}")
    if name in __all__:
        return getattr(import_module("cvxrobust.estimators"), name)
    raise AttributeError(f"module 'cvxrobust' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, *_LAZY_MODULES})
