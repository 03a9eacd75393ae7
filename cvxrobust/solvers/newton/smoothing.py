"""Approaching the optimum of losses with kinks, by rounding the kinks off and taking Newton steps."""

from dataclasses import replace
from typing import cast

import numpy as np

from cvxrobust.losses import Array, Loss
from cvxrobust.solvers.measures import gauge
from cvxrobust.solvers.newton.descent import WARM_DAMPING, Plan
from cvxrobust.solvers.newton.ramps import ramps
from cvxrobust.solvers.newton.working_set import descend_sparsely
from cvxrobust.solvers.rest import Rest
from cvxrobust.solvers.rows import Term
from cvxrobust.solvers.solution import Solution


def approach(smooth: list[Term], kinked: list[Term], rest: Rest, x: Array, warm: bool, max_iter: int) -> Solution:
    """Come near the optimum, narrowing the ramps for as long as the residuals shrink."""
    solution, iterations, edges = Solution(x, "user_limit", 0), 0, np.full(len(kinked), np.inf)
    for _ in range(12):
        sizes = gauge(kinked, solution.x)
        losses = [ramps(term, solution.x, *size) for term, *size in zip(kinked, *sizes[3:], strict=True)]
        edges, last_edges = np.array([loss.edge for loss in losses]), edges
        if (edges > last_edges / 3).all() or iterations >= max_iter:
            break
        # Newton's method asks of a loss only its derivatives and its edge.
        rounded = [replace(term, loss=cast(Loss, loss)) for term, loss in zip(kinked, losses, strict=True)]
        tolerance = 0.05 * min((edges / sizes.spreads).min(), 0.3) ** 2
        whole = gauge(smooth + kinked, solution.x)._replace(core=1.0)
        plan = Plan(max_iter - iterations, tolerance, WARM_DAMPING if warm else 1.0, patience=15, sizes=whole)
        solution = descend_sparsely(smooth + rounded, rest, solution.x, plan)
        iterations += solution.iterations
        if solution.status == "infeasible":
            break
    return replace(solution, iterations=iterations)
