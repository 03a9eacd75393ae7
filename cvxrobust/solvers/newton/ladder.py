"""Reaching an optimum in which some coefficients follow gross outliers, as that of a small level of a factor may.

No one set of units shows both such a coefficient and the others. So the problem is solved in a box, which grows for as
long as it holds the answer back, and then shrinks around the answer until that is exact.
"""

from dataclasses import replace

import numpy as np

from cvxrobust.losses import Array
from cvxrobust.solvers.measures import ROUNDING, gauge
from cvxrobust.solvers.newton.descent import Plan
from cvxrobust.solvers.newton.kept_rows import BOX, boxed, finish, on_box, small_problem, stiffness_of
from cvxrobust.solvers.newton.splits import split_rows
from cvxrobust.solvers.newton.working_set import descend_sparsely
from cvxrobust.solvers.rest import Rest
from cvxrobust.solvers.rows import Term
from cvxrobust.solvers.solution import Solution

RUNG = 1e5  # the ratio of one box to the next, which is well within the accuracy of a solve
MAX_RUNGS = 40


def climb(smooth: list[Term], kinked: list[Term], rest: Rest, x: Array, max_iter: int) -> Solution:
    """Solve with all the kinked terms' rows kept, or end with "user_limit". The ``smooth`` terms must be quadratic."""
    splits, rung, iterations = [split_rows(term, x, np.inf, 0.0, 0.0) for term in kinked], 0, 0
    farthest = max(np.abs(split.kept.residuals(split.term.part(x))).max() for split in splits)
    top = 1 + int(np.log(max(farthest / min(gauge(kinked, x).spreads), 1.0)) / np.log(RUNG))
    for attempt in range(MAX_RUNGS):
        sizes, zoom = gauge(kinked + smooth, x), RUNG**rung
        stiffness = stiffness_of(splits, sizes, len(x))
        box = boxed(rest, x, stiffness / sizes.unit, BOX * zoom)
        if rung == 0:
            solution = finish(smooth, kinked, box, x, np.inf, max_iter - iterations)
        else:
            coarse = sizes._replace(unit=sizes.unit * zoom)
            plan = Plan(max_iter - iterations, sizes=coarse, stiffness=stiffness / zoom)
            solution = descend_sparsely(smooth, small_problem(splits, box, x), x, plan)
        x, iterations = solution.x, iterations + solution.iterations
        if solution.multipliers is None or iterations >= max_iter:
            break
        is_held = _is_held(box, rest, x, solution.multipliers.separable, np.sqrt(stiffness * sizes.unit))
        if rung == 0 and not is_held:
            return replace(solution, iterations=iterations)
        if is_held and rung > top:  # beyond every kink, so the problem is unbounded
            break
        rung = top if is_held and not attempt else rung + 1 if is_held else rung - 1
    return Solution(x, "user_limit", iterations)


def _is_held(box: Rest, rest: Rest, x: Array, pull: Array, forces: Array) -> bool:
    """Along a flat direction the answer may touch the box without pressing on it. A box may also round to nothing."""
    presses = np.abs(pull - rest.l1 * np.sign(x)) > 1e-8 * forces
    return bool((on_box(box, rest, x) & presses & (box.upper - box.lower > 4 * ROUNDING * np.abs(x))).any())
