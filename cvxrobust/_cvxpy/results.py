"""Running one of CVXPY's solvers without touching the problem, and writing an answer into a problem."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.problems.problem import SolverStats
from cvxpy.reductions.solution import Solution
from scipy import sparse

from cvxrobust._cvxpy.nodes import Node


class ConicRun:
    """A problem compiled for a solver, or for CVXPY's choice. It raises `cvxpy.SolverError` if there is no match."""

    def __init__(self, problem: cp.Problem, solver: str | None, options: dict[str, Any]) -> None:
        self._problem = problem
        self._data, self._chain, self._inverse_data = problem.get_problem_data(
            solver, ignore_dpp=not problem.is_dpp(), solver_opts=dict(options)
        )
        self.solver: str = self._chain.solver.name()

    def solve(self, options: dict[str, Any]) -> tuple[str, dict[int, Any], dict[int, Any], int | None]:
        """Return the status, the values of the variables and the duals by id, and the number of iterations."""
        options = dict(options)
        verbose = options.pop("verbose", False)
        raw = self._chain.solve_via_data(self._problem, self._data, False, verbose, options)
        solution = self._chain.invert(raw, self._inverse_data)
        values = solution.primal_vars if solution.status in cp.settings.SOLUTION_PRESENT else {}
        return solution.status, values, solution.dual_vars or {}, (solution.attr or {}).get(cp.settings.NUM_ITERS)


def assign(variables: list[Node], values: dict[int, Any]) -> None:
    """Set the variables' values, by id, with no check against their attributes."""
    for variable in variables:
        variable.save_value(values.get(variable.id))


def flat_value(value: Any) -> Any:
    """Return the entries of a variable's value in Fortran order."""
    return np.ravel(value.toarray() if sparse.issparse(value) else value, order="F")


def store(problem: cp.Problem, status: str, values: dict[int, Any], duals: dict[int, Any]) -> None:
    """Fill in the problem's status, value, variables and duals. Nothing of an earlier solve remains."""
    for constraint in problem.constraints:
        assign(constraint.dual_variables, {})
    if status in cp.settings.SOLUTION_PRESENT and problem.variables() and not values:
        assign(problem.variables(), {})
        problem._status, problem._value, problem._solution = status, None, Solution(status, None, {}, {}, {})
        return
    worst = np.inf if isinstance(problem.objective, cp.Minimize) else -np.inf
    limit = worst if status.startswith(cp.INFEASIBLE) else -worst
    solution = Solution(status, None if status == cp.settings.INFEASIBLE_OR_UNBOUNDED else limit, values, duals, {})
    problem.unpack(solution)
    solution.opt_val = problem.value


def store_statistics(problem: cp.Problem, backend: str, seconds: float, iterations: int | None, record: Any) -> None:
    """Fill in ``problem.solver_stats``."""
    problem._solver_stats = SolverStats(backend, solve_time=seconds, num_iters=iterations, extra_stats=record)


@contextmanager
def values_kept(variables: list[Node]) -> Iterator[None]:
    """Put the variables' values back on leaving."""
    before = [variable._value for variable in variables]
    try:
        yield
    finally:
        for variable, value in zip(variables, before, strict=True):
            variable._value = value
