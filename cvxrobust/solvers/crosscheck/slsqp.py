"""SciPy's sequential quadratic programming with exact gradients, in the role that SNOPT has in Huo and Ni, section 5.

SLSQP has absolute tolerances, starts from a unit Hessian and fails on redundant equations. So it is given whitened
unknowns within the equations' null space, and the objective's change from a point near the answer.
"""

import time
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from cvxrobust.losses import Array, Loss, PiecewiseLinear
from cvxrobust.solvers.algebra import dense
from cvxrobust.solvers.crosscheck.splitting import Splitting, typical
from cvxrobust.solvers.crosscheck.stacking import split
from cvxrobust.solvers.measures import loss_change
from cvxrobust.solvers.rest import Hinges, Rest, hinge_gaps, hinge_slopes
from cvxrobust.solvers.rows import Rows, Term
from cvxrobust.solvers.solution import Solution, Unsuitable

MAX_UNKNOWNS = 500  # with one for each kink; an iteration takes time in proportion to their cube
MAX_HINGES = 5_000
PASSES = 8
TOLERANCE = 1e-11  # on a pass's gain and violation, in their natural units


def slsqp(
    terms: list[Term], rest: Rest, *, start: Array | None = None, max_iter: int = 2_000, deadline: float | None = None
) -> Solution:
    """Minimise smooth loss terms plus a polyhedral rest, with SciPy's SLSQP.

    Parameters
    ----------
    terms : list of Term
    rest : Rest
    start : ndarray, optional
        The first unknowns; the others start at zero.
    max_iter : int
    deadline : float, optional
        A value of `time.monotonic` after which the status is "user_limit".

    Raises
    ------
    Unsuitable
        For a loss with kinks, a cone constraint, or too many unknowns or constraints.
    """
    _check_suitable(terms, rest)
    problem = split(terms, rest, start)
    x, count, status = problem.start, 0, "optimal_inaccurate"
    if not _is_feasible(problem):
        return Solution(x, "infeasible", 0)
    if rest.linear.any() and _has_ray(problem):
        return Solution(x, "unbounded", 0)
    # A fresh pass measures the objective from a nearer point, and forgets a Hessian that has gone stale.
    for _ in range(PASSES):
        local = _Local.at(x, problem)
        result = local.minimize(max_iter - count, deadline)
        before, x, count = x, local.point(result.x), count + max(result.nit, 1)
        if abs(result.fun) <= TOLERANCE and local.violation(result.x) <= TOLERANCE:
            status = "optimal"
        elif count >= max_iter or (deadline is not None and time.monotonic() > deadline):
            status = "user_limit"
        if status != "optimal_inaccurate" or np.array_equal(before, x):
            break
    return Solution(problem.snapped(x, np.abs(problem.hinges.arguments(x)) <= 1e-11 * local.sizes, rest), status, count)


def _check_suitable(terms: list[Term], rest: Rest) -> None:
    for term in terms:
        if isinstance(term.loss, PiecewiseLinear):
            raise Unsuitable(f"SLSQP needs differentiable losses, and {term.loss!r} has a kink.")
    if rest.cones is not None:
        raise Unsuitable("SLSQP takes only linear constraints, and quadratic or piecewise-linear penalties; not cones.")
    hinges = [part for part in (rest.hinges, rest.separable_hinges(np.arange(rest.size))) if part is not None]
    unknowns = rest.size + sum(np.count_nonzero(_kinks(part)) for part in hinges)
    rows = sum(len(part.offset) for part in hinges)
    if unknowns > MAX_UNKNOWNS or rows > MAX_HINGES:
        raise Unsuitable(
            f"SLSQP is a dense method, limited to {MAX_UNKNOWNS} unknowns (with one for each absolute value) and "
            f"{MAX_HINGES} constraints. This problem has {unknowns} and {rows}."
        )


def _kinks(hinges: Hinges) -> Array:
    return (hinges.softness == 0) & np.isfinite(hinges.low) & np.isfinite(hinges.high)


def _walls(hinges: Hinges) -> tuple[Array, Array]:
    """Return which hinges keep their argument from being negative, and which from being positive."""
    return (hinges.softness == 0) & np.isinf(hinges.low), (hinges.softness == 0) & np.isinf(hinges.high)


def _is_feasible(problem: Splitting) -> bool:
    """Decide by a linear program, since SLSQP's own verdict on constraints cannot be told from its other failures."""
    from scipy.optimize import LinearConstraint, milp

    floored, capped = _walls(problem.hinges)
    matrix, offset = dense(problem.hinges.matrix)[floored | capped], problem.hinges.offset[floored | capped]
    if not offset.any():
        return True
    columns = np.abs(matrix).max(axis=0)
    matrix = matrix / np.where(columns > 0, columns, 1.0)
    rows = np.abs(matrix).max(axis=1)
    offset, matrix = offset / np.where(rows > 0, rows, 1.0), matrix / np.where(rows > 0, rows, 1.0)[:, None]
    offset = offset / typical(offset[offset != 0])
    ends = np.where(floored[floored | capped], offset, -np.inf), np.where(capped[floored | capped], offset, np.inf)
    return (
        milp(np.zeros(len(columns)), constraints=LinearConstraint(matrix, *ends), bounds=(-np.inf, np.inf)).status != 2
    )


def _has_ray(problem: Splitting) -> bool:
    """Whether the objective falls for ever in some direction: a linear program in the rows' slopes at infinity.

    There is no such direction exactly if slopes between those limits, and the quadratic, can balance the linear part.
    """
    from scipy.optimize import LinearConstraint, milp

    linear, root = problem.basis.T @ problem.rest.linear, np.sqrt(problem.steps)
    length, (low, high) = np.linalg.norm(linear), problem.limits
    matrix = sparse.vstack([sparse.csr_array(part) for part in problem.matrix.parts]).T @ sparse.diags_array(1 / root)
    low, high = low * root / length, high * root / length
    if problem.quadratic is not None:
        norms, free = np.abs(dense(problem.quadratic)).max(axis=0), np.full(len(linear), np.inf)
        matrix = sparse.hstack([matrix, sparse.csr_array(dense(problem.quadratic) / np.where(norms > 0, norms, 1.0))])
        low, high = np.concatenate([low, -free]), np.concatenate([high, free])
    if not len(low):
        return True
    balance = LinearConstraint(matrix, -linear / length, -linear / length)
    return milp(np.zeros(len(low)), constraints=balance, bounds=(low, high)).status == 2


@dataclass(frozen=True, eq=False)
class _Local:
    """The problem in unknowns ``(w, s)`` of unit size: ``x = origin + basis @ w``, and ``s`` bounds the kinks.

    The ``terms`` are functions of ``w``, so that an offset in the data adds no noise to them.
    The inequalities are ``matrix @ (w, s) + offset >= 0``. ``sizes`` are the natural ones of the hinges' arguments.
    """

    terms: list[Term]
    problem: Splitting
    origin: Array
    basis: Array
    unit: float
    sizes: Array
    matrix: Array
    offset: Array
    costs: Array

    @classmethod
    def at(cls, x: Array, problem: Splitting) -> "_Local":
        from scipy.linalg import null_space

        hinges, basis, root = problem.hinges, dense(problem.basis), np.sqrt(problem.steps[problem.spans[-2]])
        floored, capped = _walls(hinges)
        rows = dense(hinges.matrix @ basis) / root[:, None]
        if (equal := floored & capped).any():
            x = x - basis @ np.linalg.lstsq(rows[equal], (hinges.arguments(x) / root)[equal])[0]
            within = null_space(rows[equal])
            basis, rows = basis @ within, rows @ within
        length, unit = _sizes(x, problem)
        ends = hinges.low * root * length / unit, hinges.high * root * length / unit
        in_units = Hinges(rows, -hinges.arguments(x) / (root * length), *ends, hinges.softness)
        matrix, offset, costs = _epigraph(in_units)
        basis = basis * length
        terms = [Term(Rows(X @ basis, y - X @ x, weights), loss) for X, y, weights, loss in problem.losses]
        return cls(terms, problem, x, basis, unit, root * length, matrix, offset, costs)

    def point(self, unknowns: Array) -> Array:
        return self.origin + self.basis @ unknowns[: self.basis.shape[1]]

    def violation(self, unknowns: Array) -> float:
        return float(-(self.matrix @ unknowns + self.offset).min(initial=0))

    def objective(self, unknowns: Array) -> tuple[float, Array]:
        """Return the change from the origin, and the gradient."""
        w, rest, hinges = unknowns[: self.basis.shape[1]], self.problem.rest, self.problem.hinges
        step, soft = self.basis @ w, hinges.softness > 0
        value = loss_change(self.terms, np.zeros_like(w), w) + rest.smooth_gradient(self.origin + step / 2) @ step
        gradient = rest.smooth_gradient(self.origin + step)
        if soft.any():
            before, move = hinges.arguments(self.origin), hinges.matrix @ step
            slopes = hinge_slopes(before, *hinges[2:])
            value += soft @ (slopes * move + hinge_gaps(before + move, slopes, *hinges[2:]))
            gradient = gradient + hinges.matrix.T @ (soft * hinge_slopes(before + move, *hinges[2:]))
        total = self.costs.copy()
        total[: len(w)] += self.basis.T @ gradient / self.unit
        for term in self.terms:
            total[: len(w)] -= term.rows.reduce(partial(_pull, term.loss, w)) / self.unit
        return value / self.unit + self.costs @ unknowns, total

    def minimize(self, max_iter: int, deadline: float | None) -> Any:
        from scipy.optimize import OptimizeResult, minimize

        def stop_if_late(point: Array) -> None:
            iterates.append(point)
            if deadline is not None and time.monotonic() > deadline:
                raise TimeoutError  # older releases of SciPy do not let a callback end SLSQP by StopIteration

        iterates = [start := np.zeros(len(self.costs))]
        if not self.basis.shape[1]:
            return OptimizeResult(x=start, fun=0.0, nit=0)
        inequalities = {"type": "ineq", "fun": lambda u: self.matrix @ u + self.offset, "jac": lambda _: self.matrix}
        constraints = [inequalities] if len(self.offset) else []
        options = {"maxiter": min(max_iter, 100 + 10 * len(start)), "ftol": 1e-15}
        try:
            return minimize(
                self.objective,
                start,
                jac=True,
                method="SLSQP",
                constraints=constraints,
                options=options,
                callback=stop_if_late,
            )
        except TimeoutError:
            return OptimizeResult(x=iterates[-1], fun=self.objective(iterates[-1])[0], nit=len(iterates) - 1)


def _epigraph(hinges: Hinges) -> tuple[Array, Array, Array]:
    """Return the inequalities' matrix and offset, and the linear costs, of the hinges that are not soft.

    A kink's slack lies above both of its pieces, and is measured from the kink's value at zero. It costs at most 1, so
    that a steep kink acts as a constraint and does not swamp the gradient.
    """
    rows, t, low, high = hinges.matrix, -hinges.offset, hinges.low, hinges.high
    (floored, capped), kinks = _walls(hinges), _kinks(hinges)
    walls, prices = floored ^ capped, np.minimum((high - low)[kinks], 1.0)
    signs, value = np.where(floored, 1.0, -1.0)[walls], np.maximum(low[kinks] * t[kinks], high[kinks] * t[kinks])
    blocks, offsets = [[rows[walls] * signs[:, None], np.zeros((len(signs), len(prices)))]], [t[walls] * signs]
    for slopes in (low[kinks], high[kinks]):
        norms = np.hypot(slopes, prices)
        blocks.append([rows[kinks] * (-slopes / norms)[:, None], np.diag(prices / norms)])
        offsets.append((value - slopes * t[kinks]) / norms)
    linear = rows[walls].T @ np.where(floored, high, low)[walls]
    return np.block(blocks), np.concatenate(offsets), np.concatenate([linear, prices])


def _pull(loss: Loss, w: Array, rows: Rows) -> Array:
    return rows.transpose_dot(rows.weigh(loss.psi(rows.residuals(w))))


def _sizes(x: Array, problem: Splitting) -> tuple[float, float]:
    """Return the natural length of a step from ``x`` in the scaled unknowns, and the objective's change over it."""
    arguments, (floored, capped) = problem.arguments(x), _walls(problem.hinges)
    sizes = np.maximum(problem.typical_residuals(arguments), problem.sizes)
    own = arguments[problem.spans[-2]] / np.sqrt(problem.steps[problem.spans[-2]])
    length = max(np.sqrt(problem.unit(sizes)), np.abs(own * np.where(own > 0, capped, floored)).max(initial=0))
    stretch = length / np.sqrt(problem.unit(problem.sizes))
    pairs = zip(problem.losses, stretch * problem.sizes, strict=True)
    return float(length), float(sum(size**2 * rows.stiffness(size).sum() for rows, size in pairs) or length**2)
