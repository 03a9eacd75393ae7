"""Minimising a quadratic model of the losses plus the rest, which is one step of Newton's method.

Three methods are tried in turn, each slower and more general than the last: active sets, a dense or sparse interior
point method, and Clarabel. A group lasso has a method of its own. Every answer is checked against the optimality
conditions before it is used.
"""

from cvxrobust.solvers.subproblem.step import Step, minimize_quadratic

__all__ = ["Step", "minimize_quadratic"]
