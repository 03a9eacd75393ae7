"""The backend "auto": Newton's method on the folded problem where that works and pays, and else the cone forms."""

import time
from dataclasses import replace

import cvxpy as cp
import numpy as np
from scipy import sparse

from cvxrobust._cvxpy import nodes
from cvxrobust._cvxpy.results import ConicRun
from cvxrobust.solvers.algebra import squared_norms
from cvxrobust.solvers.backends import CERTAIN, Answer, Job
from cvxrobust.solvers.measures import middle
from cvxrobust.solvers.optimality import Yardstick
from cvxrobust.solvers.read_problem import Folded
from cvxrobust.solvers.result import UnsuitableBackend
from cvxrobust.solvers.rows import Rows, Term
from cvxrobust.solvers.solution import OPTIMALITY_LIMIT

SMALL_REST = 40  # rows of cones; a rest this small is always folded, since the answer is then checked
ROWS_PER_CONE_ROW = 3  # with fewer loss rows, several solves of the rest cost more than one of the whole
ORDINARY = 1e3  # a conic solver's tolerances can be trusted on data within this factor of 1

_INTEGER_ADVICE = (
    'With integer variables, RSBN needs form="soc". It and huber need a solver for mixed-integer second-order cone '
    "programs, such as SCIP; l1, deadzone and quantile need only HIGHS."
)


def run_auto(job: Job, *, must_fold: bool = False) -> Answer:
    """Return the answer of the backend that suits the problem, with the reason if that is not "newton"."""
    if job.folded is None:
        return _by_cones(job, str(job.obstacle))
    if not must_fold and not folding_pays(job.folded):
        answer = _by_cones(job, "The compiled penalties and constraints outweigh the loss rows, so folding cannot pay.")
        if answer.status in (cp.OPTIMAL, cp.USER_LIMIT):
            return answer
    try:
        answer = job.run("newton", {})
    except UnsuitableBackend as error:
        return _by_cones(job, str(error))
    if answer.status in CERTAIN or (answer.status == cp.USER_LIMIT and job.max_iter is not None):
        return answer
    return _second_opinion(job, job.folded, answer)


def folding_pays(folded: Folded) -> bool:
    """Return whether to fold: unless the cones of the rest dominate, and the data suits a conic solver."""
    if folded.direct.rest.l1.any():
        return True  # a conic solver would lose the lasso's exact zeros
    size = sum(_widest(part) / (ROWS_PER_CONE_ROW if _is_polyhedral(part) else 1) for part in folded.unread)
    size += sum(variable.size for variable in folded.layout.variables if nodes.structure(variable) & {"PSD", "NSD"})
    rows = sum(term.rows.count for term in folded.terms)
    return size <= SMALL_REST or rows >= ROWS_PER_CONE_ROW * size or not all(map(_is_ordinary, folded.terms))


def _widest(part: nodes.Node) -> int:
    """Return the size of the largest expression of the variables in a part: about the rows of its cones."""
    args = (arg for arg in part.args if isinstance(arg, cp.Expression) and not arg.is_constant())
    return max((max(arg.size, _widest(arg)) for arg in args), default=0)


def _is_polyhedral(part: nodes.Node) -> bool:
    if not part.variables():
        return True
    if isinstance(part, cp.Constraint):
        return not isinstance(part, cp.constraints.cones.Cone) and all(arg.is_pwl() for arg in part.args)
    return bool(part.is_pwl())


def _is_ordinary(term: Term) -> bool:
    """Return whether a term is free of the gross outliers, offsets and odd units that mislead a conic solver."""
    rows = term.rows
    assert isinstance(rows, Rows)
    spread = middle(np.abs(rows.y - middle(rows.y)))
    counts = np.bincount(rows.X.indices, minlength=rows.X.shape[1]) if sparse.issparse(rows.X) else rows.count
    columns = np.sqrt(squared_norms(rows.X, 0) / np.maximum(counts, 1))
    edge = getattr(term.loss, "delta", 1.0)
    sizes = np.append(columns[columns > 0], [spread, np.abs(rows.y).max(), edge, term.factor * rows.total_weight / 30])
    return bool(((sizes > 1 / ORDINARY**0.5) & (sizes < ORDINARY)).all())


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
        return second if second.status in CERTAIN and not is_near else first
    x, began = folded.unknowns(second.values), time.perf_counter()
    polished = job.newton(x, max_iter=job.max_iter or 50)
    if polished.status == cp.OPTIMAL:
        return job.answer_from("newton", polished, first.seconds + second.seconds + time.perf_counter() - began)
    yardstick, own = Yardstick(folded, x), folded.unknowns(first.values)
    if yardstick.violation(own) <= OPTIMALITY_LIMIT and yardstick.excess(own) < -OPTIMALITY_LIMIT:
        return first
    return second if yardstick.violation(x) <= OPTIMALITY_LIMIT else replace(second, status=cp.OPTIMAL_INACCURATE)
