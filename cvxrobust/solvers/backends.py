"""Running one backend on a problem and judging its answer. Nothing here writes to the problem."""

import time
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from cvxrobust._cvxpy.results import ConicRun
from cvxrobust.losses import Array
from cvxrobust.solvers.crosscheck.proximal import proximal
from cvxrobust.solvers.crosscheck.slsqp import slsqp
from cvxrobust.solvers.newton.minimize import minimize
from cvxrobust.solvers.optimality import Yardstick
from cvxrobust.solvers.reading.checks import check_convex
from cvxrobust.solvers.reading.read_problem import Folded, minimand
from cvxrobust.solvers.result import UnsuitableBackend
from cvxrobust.solvers.solution import OPTIMALITY_LIMIT, Solution, Unsuitable

OWN_BACKENDS = ("newton", "proximal", "slsqp")
NO_ANSWER = (cp.INFEASIBLE, cp.UNBOUNDED)
CERTAIN = (cp.OPTIMAL, *NO_ANSWER)

# What each of CVXPY's solvers calls its limits on iterations and on time.
_LIMIT_NAMES = {
    "CLARABEL": ("max_iter", "time_limit"),
    "SCS": ("max_iters", "time_limit_secs"),
    "OSQP": ("max_iter", "time_limit"),
    "HIGHS": ("simplex_iteration_limit", "time_limit"),
    "ECOS": ("max_iters", None),
    "GUROBI": ("BarIterLimit", "TimeLimit"),
}
# The settings for a second try, when a solver's defaults leave its answer short of the check.
_TIGHTER: dict[str, dict[str, Any]] = {
    "CLARABEL": {"tol_gap_abs": 1e-14, "tol_gap_rel": 1e-12, "tol_feas": 1e-12},
    "SCS": {"eps_abs": 1e-9, "eps_rel": 1e-9, "max_iters": 10_000},
    "OSQP": {"eps_abs": 1e-9, "eps_rel": 1e-9, "max_iter": 10_000},
}


@dataclass(frozen=True, eq=False)
class Answer:
    """A backend's answer: the variables' ``values`` and the constraints' ``duals`` by id, if it has them.

    ``seconds`` leaves out the check. The status "solver_error" comes with a ``reason``.
    """

    backend: str
    status: str
    values: dict[int, Any] = field(default_factory=dict)
    duals: dict[int, Any] = field(default_factory=dict)
    iterations: int | None = None
    seconds: float = 0.0
    optimality: float | None = None
    reason: str | None = None


def backend_name(backend: Any) -> str:
    """Return a backend's name as the record spells it, or raise if there is no such backend."""
    if isinstance(backend, str) and backend.lower() in ("auto", *OWN_BACKENDS):
        return backend.lower()
    installed = cp.installed_solvers()
    if isinstance(backend, str) and backend.upper() in installed:
        return backend.upper()
    raise ValueError(f"backend must be one of {', '.join(['auto', *OWN_BACKENDS, *installed])}; got {backend!r}.")


class Job:
    """A problem at its Parameters' present values, with limits that hold for each backend that is run on it.

    Attributes
    ----------
    folded : Folded or None
    obstacle : str or None
        Why the problem cannot be folded.
    """

    def __init__(self, problem: cp.Problem, max_iter: int | None, time_limit: float | None, warm: bool) -> None:
        if not isinstance(problem, cp.Problem):
            raise ValueError(f"problem must be a cvxpy.Problem; got {type(problem).__name__}.")
        if max_iter is not None and not (isinstance(max_iter, int | np.integer) and max_iter > 0):
            raise ValueError(f"max_iter must be a positive integer; got {max_iter!r}.")
        if time_limit is not None and not (isinstance(time_limit, int | float | np.number) and time_limit > 0):
            raise ValueError(f"time_limit must be a positive number of seconds; got {time_limit!r}.")
        check_convex(minimand(problem), problem.constraints)
        self.problem, self.max_iter, self.time_limit, self._warm = problem, max_iter, time_limit, warm
        self.folded: Folded | None = None
        self.obstacle: str | None = None
        try:
            self.folded = Folded(problem)
        except Unsuitable as error:
            self.obstacle = str(error)

    def run(self, backend: str, options: dict[str, Any]) -> Answer:
        """Return a backend's answer, with a status that has been checked. Raises `UnsuitableBackend`."""
        try:
            if backend == "newton":
                return self._by_newton()
            return self._by_own(backend, options) if backend in OWN_BACKENDS else self._by_cones(backend, options)
        except Unsuitable as error:
            raise UnsuitableBackend(f'The backend "{backend}" cannot take this problem. {error}') from error

    def need_folded(self) -> Folded:
        """Return the folded problem, or raise `Unsuitable`."""
        if self.folded is None:
            raise Unsuitable(self.obstacle)
        return self.folded

    def newton(self, start: Array | None = None, max_iter: int | None = None) -> Solution:
        """Run Newton's method, from ``start`` or from the problem's last answer."""
        folded = self.need_folded()
        start = self._start() if start is None else start
        limit: dict[str, Any] = {} if max_iter is None else {"max_iter": max_iter}
        solution = minimize(folded.terms, folded.rest, start=start, **limit)
        if start is not None and solution.status != cp.OPTIMAL and max_iter is None:
            # The Parameters may have moved so far that the last answer is a worse start than none.
            solution = minimize(folded.terms, folded.rest)
        if self._warm and solution.status == cp.OPTIMAL:
            folded.memory.x = solution.x
        return solution

    def iterate(self, backend: str, start: Array | None, **options: Any) -> Solution:
        """Run "proximal" or "slsqp", with no check of the answer."""
        folded = self.need_folded()
        deadline = None if self.time_limit is None else time.monotonic() + self.time_limit
        method = proximal if backend == "proximal" else slsqp
        return method(folded.terms, folded.rest, start=start, deadline=deadline, **options)

    @cached_property
    def reference(self) -> Solution | str:
        """Newton's certified solution, against which the other backends are measured, or why there is none."""
        try:
            solution = self.newton()
        except Unsuitable as error:
            return str(error)
        return solution if solution.status in CERTAIN else "Newton's method did not reach a certified optimum."

    def answer_from(self, backend: str, solution: Solution, seconds: float) -> Answer:
        """Return a solution of the folded problem in terms of the user's own."""
        answer = Answer(backend, solution.status, iterations=solution.iterations, seconds=seconds)
        if solution.status in NO_ANSWER:
            return answer
        values, duals = self.need_folded().unfold(solution)
        optimality = None if np.isnan(solution.optimality) else max(float(solution.optimality), 0.0)
        return replace(answer, values=values, duals=duals, optimality=optimality)

    def judged(self, answer: Answer) -> Answer:
        """Return another backend's answer with its optimality, and with the status that it has earned."""
        reference = self.reference
        if isinstance(reference, str):
            return replace(answer, optimality=None, reason=f"{reference} The answer has no measure of optimality.")
        if reference.status == cp.INFEASIBLE and answer.status == cp.OPTIMAL and self._is_feasible(answer):
            reason = "Newton's method found the problem infeasible, though this answer meets the constraints."
            return replace(answer, status=cp.OPTIMAL_INACCURATE, optimality=None, reason=reason)
        if reference.status in NO_ANSWER:
            # The certificate that a solver gives for the same finding is worth keeping.
            duals = answer.duals if answer.status == reference.status else {}
            return replace(answer, status=reference.status, values={}, duals=duals, optimality=None, reason=None)
        if not answer.values:
            if answer.status in (cp.USER_LIMIT, cp.SOLVER_ERROR):
                return answer
            reason = f'{answer.backend} reported "{answer.status}", but the problem has an optimum.'
            return replace(answer, status=cp.SOLVER_ERROR, duals={}, reason=reason)
        folded = self.need_folded()
        x = folded.unknowns(answer.values)
        optimality = Yardstick(folded, reference.x).optimality(x)
        if optimality <= OPTIMALITY_LIMIT and not np.array_equal(inside := folded.in_domain(x), x):
            answer = replace(answer, values=folded.values(inside))
        if answer.status == cp.USER_LIMIT:
            return replace(answer, optimality=optimality)
        status = cp.OPTIMAL if optimality <= OPTIMALITY_LIMIT else cp.OPTIMAL_INACCURATE
        return replace(answer, status=status, optimality=optimality)

    def _is_feasible(self, answer: Answer) -> bool:
        x = self.need_folded().unknowns(answer.values)
        return Yardstick(self.need_folded(), x).violation(x) <= OPTIMALITY_LIMIT**2

    def _start(self) -> Array | None:
        return self.need_folded().last_answer if self._warm else None

    def _by_newton(self) -> Answer:
        began = time.perf_counter()
        solution = self.newton(max_iter=self.max_iter)
        return self.answer_from("newton", solution, time.perf_counter() - began)

    def _by_own(self, backend: str, options: dict[str, Any]) -> Answer:
        start, reference = self._start(), self.reference
        began = time.perf_counter()
        limit = {} if self.max_iter is None else {"max_iter": self.max_iter}
        solution = self.iterate(backend, start, **options, **limit)
        answer = self.judged(self.answer_from(backend, solution, time.perf_counter() - began))
        if answer.status == cp.OPTIMAL and not isinstance(reference, str):
            # Any optimal multipliers belong with any optimal point.
            answer = replace(answer, duals=self.need_folded().unfold(reference)[1])
        return answer

    def _by_cones(self, backend: str, options: dict[str, Any]) -> Answer:
        began = time.perf_counter()
        try:
            run = ConicRun(self.problem, backend, options)
        except cp.SolverError as error:
            raise Unsuitable(str(error)) from error
        answer = self.judged(self.conic_answer(run, options, began))
        if answer.status == cp.OPTIMAL_INACCURATE and backend in _TIGHTER and not options:
            second = self.judged(self.conic_answer(run, _TIGHTER[backend], time.perf_counter() - answer.seconds))
            if second.status != cp.USER_LIMIT and (second.optimality or 0.0) < (answer.optimality or 0.0):
                return second if second.values else answer
        return answer

    def conic_answer(self, run: ConicRun, options: dict[str, Any], began: float) -> Answer:
        """Return the answer of one of CVXPY's solvers as it gives it, but for a limit that it does not report."""
        spent = time.perf_counter() - began
        time_left = None if self.time_limit in (None, np.inf) else max((self.time_limit or 0.0) - spent, 1e-6)
        names = _LIMIT_NAMES.get(run.solver, (None, None))
        limits = {name: limit for name, limit in zip(names, (self.max_iter, time_left), strict=True) if name and limit}
        try:
            status, values, duals, iterations = run.solve(options | limits)
        except cp.SolverError:
            status, values, duals, iterations = cp.SOLVER_ERROR, {}, {}, None
        seconds = time.perf_counter() - began
        is_cut_short = (iterations or 0) >= (self.max_iter or np.inf) or seconds >= (self.time_limit or np.inf)
        status = cp.USER_LIMIT if is_cut_short and status not in CERTAIN else status
        reason = f"{run.solver} failed." if status == cp.SOLVER_ERROR else None
        return Answer(run.solver, status, values, duals, iterations, seconds, reason=reason)
