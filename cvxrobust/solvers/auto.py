"""The backend "auto": Newton's method on the folded problem where that works, and else the cone forms."""

import time
from dataclasses import replace

import cvxpy as cp

from cvxrobust._cvxpy import nodes
from cvxrobust._cvxpy.results import ConicRun
from cvxrobust.solvers.backends import CERTAIN, Answer, Job
from cvxrobust.solvers.newton.minimize import feasibility
from cvxrobust.solvers.optimality import Yardstick
from cvxrobust.solvers.reading.read_problem import Folded
from cvxrobust.solvers.result import UnsuitableBackend
from cvxrobust.solvers.solution import OPTIMALITY_LIMIT

_INTEGER_ADVICE = (
    'With integer variables, RSBN needs form="soc". It and huber need a solver for mixed-integer second-order cone '
    "programs, such as SCIP; l1, deadzone and quantile need only HIGHS."
)


def run_auto(job: Job) -> Answer:
    """Return the answer of the backend that suits the problem, with the reason if that is not "newton"."""
    if job.folded is None:
        return _by_cones(job, str(job.obstacle))
    try:
        answer = job.run("newton", {})
    except UnsuitableBackend as error:
        return _by_cones(job, str(error))
    if answer.status in CERTAIN or (answer.status == cp.USER_LIMIT and job.max_iter is not None):
        return answer
    return _second_opinion(job, job.folded, answer)


def _by_cones(job: Job, reason: str) -> Answer:
    began, is_integer = time.perf_counter(), job.problem.is_mixed_integer()
    solver = None if is_integer else cp.CLARABEL
    if not is_integer and any(map(nodes.is_discrete, job.problem.constraints)):
        solver, is_integer = cp.HIGHS, True  # left to choose, CVXPY overlooks these integer variables
    try:
        run = ConicRun(job.problem, solver, {})
    except cp.SolverError as error:
        advice = _INTEGER_ADVICE if is_integer else str(error)
        raise UnsuitableBackend(f"No installed backend can take this problem. {reason} {advice}") from error
    answer = job.conic_answer(run, {}, began)
    outcome = answer.reason or f"{answer.backend} solved the cone forms, and its answer has no measure of optimality."
    return replace(answer, reason=f"{reason} {outcome}")


def _second_opinion(job: Job, folded: Folded, first: Answer) -> Answer:
    """Try the cone forms after Newton's method stopped uncertified, and return the better answer."""
    second = _by_cones(job, "Newton's method did not reach a certified optimum.")
    if not second.values:
        # An uncertified run that ends far out is what an unbounded problem looks like; one that ends near is not.
        is_near = first.optimality is not None and first.optimality < OPTIMALITY_LIMIT**0.5
        if second.status == cp.INFEASIBLE:
            return first if feasibility(folded.rest) == cp.OPTIMAL else second
        return second if second.status == cp.UNBOUNDED and folded.rest.linear.any() and not is_near else first
    x, began = folded.unknowns(second.values), time.perf_counter()
    polished = job.newton(x, max_iter=job.max_iter or 50)
    if polished.status == cp.OPTIMAL:
        return job.answer_from("newton", polished, first.seconds + second.seconds + time.perf_counter() - began)
    yardstick, own = Yardstick(folded, x), folded.unknowns(first.values)
    if yardstick.violation(own) <= OPTIMALITY_LIMIT and yardstick.excess(own) < -OPTIMALITY_LIMIT:
        return first
    return second if yardstick.violation(x) <= OPTIMALITY_LIMIT else replace(second, status=cp.OPTIMAL_INACCURATE)
