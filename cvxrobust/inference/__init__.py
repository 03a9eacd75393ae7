"""Standard errors, tests, intervals and diagnostics, as functions of the rows and an estimating equation."""

from cvxrobust.inference.equation import EstimatingEquation, ScaleEquation

__all__ = ["EstimatingEquation", "ScaleEquation"]
