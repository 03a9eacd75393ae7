"""Solving a CVXPY problem, and checking the answer by a second method."""

import time
import warnings
from typing import Any

import cvxpy as cp

from cvxrobust._cvxpy.results import store, store_statistics
from cvxrobust.solvers.auto import run_auto
from cvxrobust.solvers.backends import NO_ANSWER, Answer, Job, backend_name
from cvxrobust.solvers.optimality import Yardstick
from cvxrobust.solvers.result import Result, UnsuitableBackend, VerificationError
from cvxrobust.solvers.solution import OPTIMALITY_LIMIT, Unsuitable
from cvxrobust.solvers.threads import single_threaded_blas

AGREEMENT = 10 * OPTIMALITY_LIMIT  # the second method stops by its own test, which is not the first one's


@single_threaded_blas()
def solve(
    problem: cp.Problem,
    backend: str = "auto",
    verify: bool = False,
    *,
    max_iter: int | None = None,
    time_limit: float | None = None,
    warm_start: bool = True,
    **options: Any,
) -> Result:
    """Solve a problem, and fill in its variables, duals, ``status``, ``value`` and ``solver_stats`` as CVXPY would.

    ``problem.solve(method="cvxrobust", ...)`` does the same, and returns the value.

    Parameters
    ----------
    problem : cvxpy.Problem
        Any DCP problem. It is fast if its objective has a sum of losses of an affine residual.
    backend : str, default "auto"
        "newton", "proximal", "slsqp", or an installed CVXPY solver such as "CLARABEL". "auto" is "newton" where
        that suits the problem, and else the cone forms; no other choice falls back.
    verify : bool, default False
        Also solve by the proximal point method, and raise if the two disagree.
    max_iter : int, optional
        A limit on the backend's iterations, in place of its own.
    time_limit : float, optional
        Seconds, for the backends that can be stopped: not "newton", and not CVXPY's compiling.
    warm_start : bool, default True
        Start from this problem's last answer.
    **options
        Settings for a named backend: ``step`` for "proximal", or a CVXPY solver's own.

    Returns
    -------
    Result

    Raises
    ------
    UnsuitableBackend
        If a named backend cannot take the problem.
    VerificationError
        If ``verify`` finds a disagreement.
    cvxpy.SolverError
        If the backend fails, or calls infeasible or unbounded a problem that has an optimum.

    Warns
    -----
    sklearn.exceptions.ConvergenceWarning
        If the status is "user_limit" or "optimal_inaccurate".
    """
    began, backend = time.perf_counter(), backend_name(backend)
    if options and backend in ("auto", "newton"):
        raise TypeError(f'The backend "{backend}" has no setting {", ".join(options)}. Name the backend that has it.')
    job = Job(problem, max_iter, time_limit, warm_start)
    if verify and job.folded is None:
        raise UnsuitableBackend(f"verify=True needs a problem that can be folded. {job.obstacle}")
    answer = run_auto(job) if backend == "auto" else job.run(backend, options)
    if answer.status == cp.SOLVER_ERROR:
        advice = "" if backend == "auto" else ' Try backend="auto".'
        raise cp.SolverError(f"{answer.reason}{advice}")
    verified = verify and answer.status != cp.USER_LIMIT and _verify(job, answer)

    store(problem, answer.status, answer.values, answer.duals)
    value, seconds = None if problem.value is None else float(problem.value), time.perf_counter() - began
    result = Result(
        answer.status, value, answer.backend, answer.iterations, seconds, answer.optimality, answer.reason, verified
    )
    store_statistics(problem, answer.backend, answer.seconds, answer.iterations, result)
    if complaint := _complaint(result, verify):
        from sklearn.exceptions import ConvergenceWarning

        warnings.warn(complaint, ConvergenceWarning, stacklevel=3)
    return result


def solve_for_value(problem: cp.Problem, solver: str | None = None, **arguments: Any) -> float | None:
    """Do what ``problem.solve(method="cvxrobust")`` asks. CVXPY's ``solver`` is another name for the backend."""
    return (solve(problem, **arguments) if solver is None else solve(problem, solver, **arguments)).value


def _complaint(result: Result, verify: bool) -> str | None:
    measure = "" if result.optimality is None else f" Its optimality is {result.optimality:.1e}."
    if result.status == cp.USER_LIMIT:
        return f'"{result.backend}" stopped at its limit on iterations or time, before it had converged.{measure}'
    if result.status.endswith("inaccurate"):
        return f'The answer of "{result.backend}" may be inaccurate: the status is "{result.status}".{measure}'
    if verify and not result.verified and result.status == cp.OPTIMAL:
        return "The answer is not verified: the proximal point method found no better one, but did not converge."
    return None


def _verify(job: Job, answer: Answer) -> bool:
    """Return whether a second method confirms the answer, and raise if it refutes it.

    Objectives are compared, and not points: at a unique minimiser that comes to the same, and there may be many.
    """
    folded, other = job.need_folded(), "newton" if answer.backend == "proximal" else "proximal"
    try:
        second = job.newton() if other == "newton" else job.iterate(other, None)
    except Unsuitable as error:
        raise UnsuitableBackend(f'verify=True needs the backend "{other}", which cannot be used. {error}') from error
    names, has_converged = f'"{answer.backend}" and "{other}" disagree', second.status == cp.OPTIMAL
    if not answer.values or second.status in NO_ANSWER:
        if second.status != answer.status and (has_converged or second.status in NO_ANSWER):
            raise VerificationError(f'{names}: their statuses are "{answer.status}" and "{second.status}".')
        return second.status == answer.status
    x = folded.unknowns(answer.values)
    yardstick = Yardstick(folded, second.x if has_converged else x)
    if (violation := yardstick.violation(x)) > AGREEMENT:
        raise VerificationError(f'{names}: the answer of "{answer.backend}" breaks a constraint by {violation:.1e}.')
    gap = yardstick.excess(x) - yardstick.excess(second.x)
    if gap < 0:  # the better point sets the unit
        gap = -Yardstick(folded, x).excess(second.x)
    # Short of convergence, even a slight violation can buy a lower objective.
    violation = yardstick.violation(second.x)
    if not abs(gap) <= AGREEMENT and (has_converged or (gap > 0 and violation <= OPTIMALITY_LIMIT**2)):
        worse = answer.backend if gap > 0 else other
        raise VerificationError(f'{names}: the objective of "{worse}" is worse by {abs(gap):.1e} of its natural size.')
    return violation <= OPTIMALITY_LIMIT and abs(gap) <= AGREEMENT
