"""Robust regression with any convex constraints and penalties, on CVXPY."""

from importlib import import_module
from typing import Any

from cvxrobust.losses import L1, RSBN, DeadZone, Huber, Quantile, Squared, alpha_from_lambda1, lambda1_from_alpha

# These need scikit-learn, pandas or matplotlib, which take longer to import than CVXPY does.
_LAZY_MODULES = ("plots", "theory")


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return import_module(f"cvxrobust.{name}")
    raise AttributeError(f"module 'cvxrobust' has no attribute {name!r}")


__all__ = ["L1", "RSBN", "DeadZone", "Huber", "Quantile", "Squared", "alpha_from_lambda1", "lambda1_from_alpha"]
