"""The "newton" backend: which of the methods to run on loss terms and a rest, and from where."""

from dataclasses import replace

import numpy as np

from cvxrobust.losses import Array, LinearTailed, PiecewiseLinear
from cvxrobust.solvers.conditioning import well_conditioned
from cvxrobust.solvers.measures import Gauge, data_size, gauge
from cvxrobust.solvers.newton.descent import EXACT, FAR, WARM_DAMPING, Plan, descend
from cvxrobust.solvers.newton.kept_rows import finish
from cvxrobust.solvers.newton.ladder import climb
from cvxrobust.solvers.newton.recentring import recentred
from cvxrobust.solvers.newton.row_space import in_row_space
from cvxrobust.solvers.newton.smoothing import approach
from cvxrobust.solvers.newton.splits import keeps_all
from cvxrobust.solvers.newton.starts import first_guess, thinned
from cvxrobust.solvers.newton.working_set import descend_sparsely
from cvxrobust.solvers.rest import Rest
from cvxrobust.solvers.rows import Term, middle
from cvxrobust.solvers.solution import OPTIMALITY_LIMIT, Solution

Keepable = PiecewiseLinear | LinearTailed
DOUBTFUL = 1e-7
_UNIT_GAUGE = Gauge(1.0, 0.0, 1.0, [], [])


def minimize(
    terms: list[Term], rest: Rest, *, start: Array | None = None, pull: Array | None = None, max_iter: int = 500
) -> Solution:
    """Minimise the sum of the terms and the rest.

    Parameters
    ----------
    start : ndarray, optional
        A point near the answer. Unknowns that it lacks start at zero.
    pull : ndarray, optional
        A guess at the answer's `Multipliers.separable`, which saves a pass in choosing the first working set.
    max_iter : int
        The most subproblems to solve on all the rows.
    """
    terms = [term for term in terms if term.factor > 0 and term.rows.total_weight > 0]
    x = None if start is None else np.concatenate([start, np.zeros(rest.size - len(start))])
    if not terms:
        return _verdict(descend_sparsely([], rest, np.zeros(rest.size), Plan(max_iter, sizes=_UNIT_GAUGE)))
    solution = _in_good_basis(terms, rest, x, Plan(max_iter, pull=pull))
    solution = recentred(terms, rest, solution, lambda near, start: _in_good_basis(near, rest, start, Plan(max_iter)))
    status = solution.status
    if (status == "optimal" and solution.optimality <= DOUBTFUL) or solution.iterations >= max_iter:
        return _verdict(solution)
    # The losses can hide a contradiction among the constraints, or feign one.
    if (alone := feasibility(rest)) == "infeasible" or (status == "infeasible" and alone != "optimal"):
        return replace(solution, status="infeasible")
    if status == "optimal" or (status == "unbounded" and _may_be_unbounded(terms, rest)):
        return _verdict(solution)
    return replace(solution, status="optimal_inaccurate", optimality=np.inf)


def feasibility(rest: Rest) -> str:
    """Return "optimal" if the constraints can be met, "infeasible" if they cannot, or else "user_limit"."""
    return _alone(rest.constraints())


def _may_be_unbounded(terms: list[Term], rest: Rest) -> bool:
    """Losses are never negative, so only a rest that is unbounded on its own can make the problem so."""
    return bool(rest.linear.any()) and _alone(rest, gauge(terms, first_guess(terms, rest)).unit) != "optimal"


def _alone(rest: Rest, unit: float = 1.0) -> str:
    return descend([], rest, np.zeros(rest.size), Plan(1, sizes=_UNIT_GAUGE._replace(unit=unit))).status


def _in_good_basis(terms: list[Term], rest: Rest, x: Array | None, plan: Plan) -> Solution:
    basis = in_row_space(terms, rest) or well_conditioned(terms, rest)
    if basis is None:
        return _solve(terms, rest, x, plan)
    start = None if x is None else basis.forward(x)
    guess = basis.forward(first_guess(terms, rest))
    solution = basis.back(_solve(basis.terms, basis.rest, start, Plan(plan.max_iter), guess))
    sizes = gauge(terms, solution.x)
    # Where the answer is not unique, it can lie so far along a weak direction that its own rounding swamps the fit.
    is_lost = any(0 < np.abs(t.rows.probe.y).max() < 1e-11 * size for t, size in zip(terms, sizes.sizes, strict=True))
    return replace(solution, rounding=sizes.rounding, optimality=np.inf if is_lost else solution.optimality)


def _verdict(solution: Solution) -> Solution:
    """Return the solution, no longer called optimal if it fails the check."""
    failed = solution.status == "optimal" and not solution.optimality <= OPTIMALITY_LIMIT
    return replace(solution, status="optimal_inaccurate") if failed else solution


def _solve(terms: list[Term], rest: Rest, x: Array | None, plan: Plan, guess: Array | None = None) -> Solution:
    warm, (max_iter, tolerance) = x is not None, plan[:2]
    if x is None:
        thin, guess = thinned(terms), first_guess(terms, rest) if guess is None else guess
        rough = None if thin is None else _solve(thin, rest, None, Plan(100, FAR), guess)
        warm = rough is not None and rough.status == "optimal"
        x = rough.x if rough is not None and warm else guess
    solution = Solution(x, "user_limit", 0)
    if not any(isinstance(term.loss, PiecewiseLinear) for term in terms) and not _is_signal(terms, rest):
        solution = _by_newton(terms, rest, x, plan._replace(damping=WARM_DAMPING if warm else 1.0))
        if solution.status == "infeasible" or solution.optimality <= max(OPTIMALITY_LIMIT / 2, tolerance * 2):
            return solution
    if solution.iterations >= max_iter:
        return solution
    exact = _by_kept_rows(terms, rest, solution.x, warm, max_iter - solution.iterations, tolerance > EXACT)
    better = solution if solution.status == "optimal" and not exact.optimality < solution.optimality else exact
    return replace(better, iterations=solution.iterations + exact.iterations)


def _is_signal(terms: list[Term], rest: Rest) -> bool:
    """Return whether the rest is about as large as the losses, so that one solve of both beats several of the rest."""
    count, cones = sum(term.rows.count for term in terms), rest.cones if rest.groups is None else None
    rest_rows = sum(len(part.offset) for part in (rest.hinges, cones) if part is not None)
    large = rest.size > (200 if cones is None else 60)
    return large and 4 * rest_rows > count and 3 * rest.size > count and all(term.rows.is_local for term in terms)


def _starved(terms: list[Term], x: Array) -> list[bool]:
    """Return which terms have too few rows in their core to give a Hessian."""
    return [isinstance(term.loss, LinearTailed) and _is_starved(term, term.loss.edge, term.part(x)) for term in terms]


def _is_starved(term: Term, delta: float, x: Array) -> bool:
    needed_share = min(12 * (np.count_nonzero(x) + 1) / term.rows.weighted_count, 0.1)
    return delta < max(1e-12 * data_size(term.rows, x), needed_share * middle(np.abs(term.rows.probe.residuals(x))))


def _by_newton(terms: list[Term], rest: Rest, x: Array, plan: Plan) -> Solution:
    if plan.damping < 1 and any(_starved(terms, x)):
        return Solution(x, "user_limit", 0)
    # From a poor start the residuals are large, and only after some steps can a narrow core be told.
    solution = descend_sparsely(terms, rest, x, plan._replace(patience=12))
    if solution.status != "user_limit" or solution.iterations == plan.max_iter or any(_starved(terms, solution.x)):
        return solution
    plan = plan._replace(max_iter=plan.max_iter - solution.iterations, damping=0.03, pull=None)
    more = descend_sparsely(terms, rest, solution.x, plan)
    return replace(more, iterations=solution.iterations + more.iterations)


def _by_kept_rows(terms: list[Term], rest: Rest, x: Array, warm: bool, max_iter: int, roughly: bool) -> Solution:
    """Solve with the rows near a kink kept: first of the terms that need it, and failing that, of all that can."""
    starved = _starved(terms, x)
    needs = [isinstance(term.loss, PiecewiseLinear) or hungry for term, hungry in zip(terms, starved, strict=True)]
    can = [isinstance(term.loss, Keepable) for term in terms]
    iterations, growth = 0, np.inf if _is_signal(terms, rest) else 1.0
    while True:
        keep = needs if any(needs) and growth < 9 else can
        smooth = [term for term, kept in zip(terms, keep, strict=True) if not kept]
        kinked = [term for term, kept in zip(terms, keep, strict=True) if kept]
        whole = all(keeps_all(term, x, growth) for term in kinked)
        if kinked and (roughly or not whole):
            near = approach(smooth, kinked, rest, x, warm, max_iter - iterations)
            x, warm, iterations = near.x, True, iterations + near.iterations
            if roughly or near.status == "infeasible":
                return replace(near, iterations=iterations)
            whole = all(keeps_all(term, x, growth) for term in kinked)
        solution = finish(smooth, kinked, rest, x, growth, max_iter - iterations)
        iterations += solution.iterations
        if solution.status != "infeasible" and not solution.optimality <= OPTIMALITY_LIMIT:
            solution = _from_afar(terms, rest, solution, growth, max_iter - iterations)
        unsure = solution.status == "user_limit" or (not whole and solution.status != "optimal")
        if not unsure or iterations >= max_iter or (whole and keep == can):
            return replace(solution, status="user_limit" if unsure else solution.status, iterations=iterations)
        growth *= 9 if whole else 3


def _from_afar(terms: list[Term], rest: Rest, poor: Solution, growth: float, max_iter: int) -> Solution:
    """Return a better solution if coefficients that follow outliers were the trouble, and the rows can all be kept."""
    kinked = [term for term in terms if isinstance(term.loss, Keepable)]
    if not kinked or not all(keeps_all(term, poor.x, growth) for term in kinked):
        return poor
    far = climb([term for term in terms if term not in kinked], kinked, rest, poor.x, max_iter)
    return far if far.optimality < np.nan_to_num(poor.optimality, nan=np.inf) else poor
