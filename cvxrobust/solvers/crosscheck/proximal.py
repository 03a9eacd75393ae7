"""The proximal point backend: rounds of the partial inverse iteration, the steps between them, and when to stop.

Each row has its own step. After a round it moves towards the ratio of the changes in the row's argument and slope:
down at a kink or an active constraint, and up where the function is linear. The projection then comes to hold the
active rows and to ignore the others, so that piecewise-linear problems too end in a few rounds.
"""

import time

import numpy as np

from cvxrobust.losses import Array
from cvxrobust.losses.base import check_between
from cvxrobust.solvers.crosscheck.partial_inverse import Iterate, Round, iterate
from cvxrobust.solvers.crosscheck.splitting import Splitting, group_maxima
from cvxrobust.solvers.crosscheck.stacking import padded, split
from cvxrobust.solvers.rest import Rest
from cvxrobust.solvers.rows import Term
from cvxrobust.solvers.solution import Solution

TOLERANCE = 1e-10
ROUNDING = 4 * np.finfo(float).eps
ROUND = 10  # iterations at first; later rounds are longer, which damps any cycling of the steps
MEMORY = 10
GROWTH = 4.0  # the most that a row's step changes after a round
BAND = 1e4  # the most that it differs from its natural step times the common level
IMBALANCE = 100.0  # the ratio of the changes in arguments and slopes beyond which the level changes
FLOOR = 1e-12  # the weight that holds back the unknowns that no row determines
LEVELS = 1e-40, 1e40  # at the lower, the constraints are not met however little the losses count


def proximal(
    terms: list[Term],
    rest: Rest,
    *,
    start: Array | None = None,
    max_iter: int = 10_000,
    step: float | None = None,
    deadline: float | None = None,
) -> Solution:
    """Minimise loss terms plus a rest by the proximal point method of Huo and Ni.

    Parameters
    ----------
    terms : list of Term
    rest : Rest
    start : ndarray, optional
        The first unknowns; the others start at zero.
    max_iter : int
    step : float, optional
        A fixed step for every row, with no extrapolation and no fit to start from. The paper's is 1.
    deadline : float, optional
        A value of `time.monotonic` after which the status is "user_limit".
    """
    if step is not None:
        check_between("step", step, 0, np.inf)
    # Outliers or weak directions in the losses would hide a contradiction among the constraints, or feign one.
    if terms and not rest.admits(np.clip(0.0, rest.lower, rest.upper)):
        alone = proximal([], rest.constraints(), max_iter=max_iter, deadline=deadline)
        if alone.status == "infeasible":
            return alone
    problem = split(terms, rest, start)
    x = problem.start if step is None else padded(start, rest.size)
    result, status, count = _run(problem, x, max_iter, step, deadline)
    slopes = result.slopes[problem.spans[-2]]
    x = problem.snapped(result.iterate.x, (problem.hinges.low < slopes) & (slopes < problem.hinges.high), rest)
    return Solution(x, status, count, problem.multipliers(result.slopes, rest))


def _run(
    problem: Splitting, x: Array, max_iter: int, step: float | None, deadline: float | None
) -> tuple[Round, str, int]:
    """Return the last round, the status and the number of iterations."""
    state = Iterate(x, problem.arguments(x), np.zeros(len(problem.steps)))
    relative, level = np.ones(len(problem.steps)), 1.0
    count, rounds, status = 0, 0, None
    while status is None:
        steps = problem.steps * relative * level if step is None else np.full(len(relative), float(step))
        if step is None or not rounds:
            solve = problem.matrix.solver(1 / steps, problem.quadratic, FLOOR / level)
        length = min(ROUND + rounds // 4 * (step is None), max_iter - count)
        result = iterate(problem, state, steps, solve, length, MEMORY * (step is None))
        magnitudes = problem.magnitudes(result.iterate.x)
        result = _refreshed(problem, result, magnitudes)
        count, rounds, state = count + length, rounds + 1, result.iterate
        is_balanced = _dual_error(problem, result) <= TOLERANCE
        status = _verdict(problem, result, magnitudes, is_balanced)
        is_late = deadline is not None and time.monotonic() > deadline
        if status is None and (count >= max_iter or is_late or level <= LEVELS[0]):
            status = "user_limit"
        if step is None:
            relative = _adapted(problem, result, steps, relative)
            # Once the slopes balance, only the gaps are left, and long steps would fill those with their rounding.
            level = level / 2 if is_balanced else _rebalanced(problem, result, level)
    return result, status, count


def _refreshed(problem: Splitting, result: Round, magnitudes: Array) -> Round:
    """Bring the carried arguments back within rounding of the true ones. A long way travelled leaves them apart."""
    exact, slack, carried = problem.arguments(result.iterate.x), ROUNDING * magnitudes, result.iterate.arguments
    arguments = np.clip(carried, exact - slack, exact + slack)
    return result._replace(
        iterate=result.iterate._replace(arguments=arguments), gaps=result.gaps + (arguments - carried)
    )


def _primal_error(problem: Splitting, result: Round, magnitudes: Array) -> float:
    """Return how far the arguments are from where the slopes hold, relative to the typical residual."""
    unit = problem.unit(np.maximum(problem.typical_residuals(result.iterate.arguments), 1e-4 * problem.sizes))
    squares = np.maximum(np.abs(result.gaps) - ROUNDING * magnitudes, 0) ** 2 / problem.steps
    # Constraints may hold the unknowns to a far smaller size than the residuals suggest.
    own = slice(problem.spans[-2].start, None)
    own_unit = np.clip(np.sum(magnitudes[own] ** 2 / problem.steps[own]), 1e-12 * unit, unit)
    return float(np.sqrt(squares.sum() / unit + squares[own].sum() / own_unit))


def _dual_error(problem: Splitting, result: Round) -> float:
    """Return the largest entry of the gradient that the slopes give, relative to the terms that cancel in it."""
    x, rest = result.iterate.x, problem.rest
    gradient = problem.matrix.transpose_dot(result.slopes) + problem.gradient(x)
    sizes = problem.matrix.absolute.transpose_dot(np.abs(result.slopes) + problem.typical_slopes)
    if rest.quadratic is not None:
        sizes += abs(problem.basis).T @ (abs(rest.quadratic) @ np.abs(x))
    return float(np.max(np.abs(gradient) / (sizes + 1e-6 * problem.least_length), initial=0.0))


def _verdict(problem: Splitting, result: Round, magnitudes: Array, is_balanced: bool) -> str | None:
    if not problem.losses and _is_infeasible(problem, result, magnitudes):
        return "infeasible"
    if is_balanced and _primal_error(problem, result, magnitudes) <= TOLERANCE:
        return "optimal"
    return "unbounded" if _is_unbounded(problem, result) else None


def _is_infeasible(problem: Splitting, result: Round, magnitudes: Array) -> bool:
    """Whether the constraints' slopes prove that no feasible point is within ten million times the present sizes.

    They are normal to the constraints, so a move ``d`` that makes all of them hold has ``w @ (gaps + A @ d) <= 0``.
    """
    _, _, low, high, softness = problem.hinges
    *_, kinked, conic = problem.spans
    normal = np.zeros_like(result.slopes)
    normal[conic], slopes = result.slopes[conic], result.slopes[kinked]
    normal[kinked] = slopes * ((softness == 0) & np.isinf(np.where(slopes > 0, high, low)))
    violation = normal @ result.gaps
    if violation <= 1e-9 * (np.abs(normal) @ magnitudes):
        return False
    reach = np.sum(magnitudes[kinked.start :] ** 2 / problem.steps[kinked.start :])
    return bool(violation > 1e7 * np.sqrt(reach) * np.linalg.norm(problem.matrix.transpose_dot(normal)))


def _is_unbounded(problem: Splitting, result: Round) -> bool:
    """Whether the objective falls for ever in the direction of the last round."""
    length = np.linalg.norm(result.travel)
    if not problem.rest.linear.any() or length**2 < 1e6 * problem.unit(problem.sizes):
        return False
    direction = result.travel / length
    change, fall = problem.matrix.dot(direction), problem.rest.linear @ (problem.basis @ direction)
    conic, (low, high) = problem.spans[-1], problem.limits
    slopes = np.where(change[: conic.start] > 0, high, low)
    walls = np.concatenate([change[: conic.start] * np.isinf(slopes), problem.outside_cones(change[conic])])
    rise = np.where(np.isinf(slopes), 0.0, slopes) @ change[: conic.start]
    bend = 0.0 if problem.quadratic is None else np.linalg.norm(problem.quadratic @ direction)
    return bool(walls**2 @ (1 / problem.steps) + bend**2 < 1e-18 and fall + rise < -1e-6 * abs(fall))


def _adapted(problem: Splitting, result: Round, steps: Array, relative: Array) -> Array:
    """Move each row's step towards the inverse of the curvature that the row has shown."""
    moved = group_maxima(np.abs(result.moved), problem.groups)
    turned = steps * group_maxima(np.abs(result.turned), problem.groups)
    ratio = np.divide(moved, np.maximum(turned, moved / GROWTH), out=np.ones_like(moved), where=moved + turned > 0)
    return np.clip(relative * np.maximum(ratio, 1 / GROWTH), 1 / BAND, BAND)


def _rebalanced(problem: Splitting, result: Round, level: float) -> float:
    """Shorten all the steps if only the slopes are changing, and lengthen them if only the arguments are."""
    steps = level * problem.steps
    moved, turned = result.moved**2 @ (1 / steps), result.turned**2 @ steps
    if turned > IMBALANCE**2 * moved:
        return level / 10
    return min(level * 10, LEVELS[1]) if moved > IMBALANCE**2 * turned else level
