"""Taking out the coefficients that have followed gross outliers, so that their rounding cannot bend the others."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from cvxrobust.losses import Array
from cvxrobust.solvers.mapped_rows import mapped
from cvxrobust.solvers.measures import data_size
from cvxrobust.solvers.rest import Rest
from cvxrobust.solvers.rows import Rows, Term, middle
from cvxrobust.solvers.solution import OPTIMALITY_LIMIT, Solution

FAR = 1e8  # times the numbers in a typical row


def recentred(
    terms: list[Term], rest: Rest, solution: Solution, solve: Callable[[list[Term], Array], Solution]
) -> Solution:
    """Return the solution, found again by ``solve`` from a start, on responses from which any far part is taken."""
    origin = np.zeros(rest.size)
    for _ in range(3):  # each takes out the rounding of the one before
        if solution.status != "optimal" or not (far := _far_part(terms, rest, solution.x)).any():
            break
        terms = [replace(term, rows=mapped(term.rows, partial(_less, term.part(far)), 1)) for term in terms]
        again = solve(terms, solution.x - far)
        if again.status != "optimal" or not again.optimality <= max(solution.optimality, OPTIMALITY_LIMIT):
            break
        solution, origin = replace(again, iterations=solution.iterations + again.iterations), origin + far
    return replace(solution, x=solution.x + origin) if origin.any() else solution


def _far_part(terms: list[Term], rest: Rest, x: Array) -> Array:
    """Return ``x`` in the free unknowns that make a few rows far larger than the others, and zero elsewhere."""
    is_far, sizes = np.zeros(len(x), dtype=bool), np.abs(x[x != 0])
    if len(sizes) and sizes.max() > 1e4 * middle(sizes):
        for term in terms:
            rows, part = term.rows, term.part(x)
            if (squares := rows.column_squares) is not None:
                reach = np.abs(part) * np.sqrt(squares) * (rows.weighted_count / rows.total_weight)
                is_far[term.place] |= reach > FAR * data_size(rows, part) * np.sqrt(rows.weighted_count)
    return x * (is_far & (rest.freedom(np.ones(len(x))) == 1)) if is_far.any() else np.zeros(len(x))


def _less(x: Array, block: Rows) -> Rows:
    return replace(block, y=block.residuals(x))
