"""Where the solver starts: from the fit to a sample of the rows, and that from a plain guess."""

from dataclasses import replace

import numpy as np

from cvxrobust.losses import Array
from cvxrobust.solvers.rest import Rest
from cvxrobust.solvers.rows import Rows, RowSource, Term, middle

MAX_SAMPLE_ENTRIES = 20_000_000
REMOTE_SAMPLE_ROWS = 4_000


def first_guess(terms: list[Term], rest: Rest) -> Array:
    """Return the point nearest to zero within the bounds, but for intercepts, which centre the residuals."""
    x = np.minimum(np.maximum(0.0, rest.lower), rest.upper)
    for term in terms:
        if (probe := term.rows.probe).intercept:
            x[term.index[-1]] += middle(probe.residuals(term.part(x)))
    return np.minimum(np.maximum(x, rest.lower), rest.upper)


def thinned(terms: list[Term]) -> list[Term] | None:
    """Return like terms on a tenth of the rows, whose optimum is a good start, or None if they would be too few."""
    thin = []
    for term in terms:
        rows, least = term.rows, max(400, 20 * term.rows.width)
        # Remote rows have a sample at hand, and even for few of them a pass costs more than a fit to it.
        size = min(rows.count // 10, MAX_SAMPLE_ENTRIES // rows.width) if rows.is_local else REMOTE_SAMPLE_ROWS
        if rows.weighted_count >= 10 * least or not rows.is_local:
            sample = _sample(rows, max(size, least))
            if sample.count:
                term = replace(term, rows=sample, factor=term.factor * rows.total_weight / sample.total_weight)
        thin.append(term)
    return None if all(new is old for new, old in zip(thin, terms, strict=True)) else thin


def _sample(rows: RowSource, size: int) -> Rows:
    """Return a weighted sample that holds the rows of rare levels and of high leverage, which few others resemble."""
    if not rows.is_local or (squares := rows.column_squares) is None:
        return rows.sample(size)
    chances = np.concatenate(rows.reduce(lambda block: [block.leverages(squares)]))
    chances = np.clip(chances * (size / rows.width), size / rows.count / 2, 1.0)
    numbers = np.flatnonzero(np.random.default_rng(0).random(rows.count) < chances)
    sample = rows.take(numbers)
    sample = replace(sample, weights=sample.weigh(1 / chances[numbers]))
    return sample.take(np.flatnonzero(sample.weigh(np.ones(sample.count))))
