"""Standard errors, tests, intervals and diagnostics, as functions of the rows and an estimating equation."""

from cvxrobust.inference.equation import EstimatingEquation, ScaleEquation, Unavailable
from cvxrobust.inference.summary import Summary
from cvxrobust.inference.wald import WaldTest

__all__ = ["EstimatingEquation", "ScaleEquation", "Summary", "Unavailable", "WaldTest"]
