"""One measure of how far any backend's answer is from optimal, unmoved by units or by the size of outliers."""

from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from cvxrobust._cvxpy import nodes
from cvxrobust._cvxpy.nodes import Node
from cvxrobust._cvxpy.results import assign, flat_value, values_kept
from cvxrobust.losses import Array
from cvxrobust.solvers.algebra import squared_norms
from cvxrobust.solvers.measures import ROUNDING, data_size, gauge, loss_change
from cvxrobust.solvers.reading.read_problem import Folded
from cvxrobust.solvers.rest import term_sizes


class Yardstick:
    """Measures points against ``best``. A point holds the entries of the problem's own variables, and perhaps more."""

    def __init__(self, folded: Folded, best: Array) -> None:
        self._folded = folded
        self._best = best[: folded.layout.size]
        self._sizes = gauge(folded.terms, self._best)

    def optimality(self, x: Array) -> float:
        """Return the larger of `excess` and `violation`."""
        return max(0.0, self.excess(x), self.violation(x)) if np.isfinite(x).all() else np.inf

    def excess(self, x: Array) -> float:
        """Return the objective at ``x`` less that at the best point, beyond rounding, in the losses' natural unit."""
        folded, best, x = self._folded, self._best, x[: len(self._best)]
        change = loss_change(folded.terms, best, x) + folded.direct.rest.change(best, x - best)
        if folded.leftover is not None:
            change += self._leftover_at(x) - self._leftover_at(best)
        if np.isnan(change):
            return np.inf
        return float((np.sign(change) * max(abs(change) - self._rounding, 0.0) + self._blur(x)) / self._sizes.unit)

    def violation(self, x: Array) -> float:
        """Return the worst violation of a constraint, as a share of the size of its terms."""
        rest, x = self._folded.direct.rest, x[: len(self._best)]
        outside = np.maximum(np.maximum(rest.lower - x, x - rest.upper), np.abs(x - self._folded.in_domain(x)))
        shares = [outside / self._reach]
        if (hinges := rest.hinges) is not None:
            sizes = term_sizes(*hinges[:2], self._reach)
            shares.append(hinges.violations(x) / np.maximum(sizes, np.finfo(float).tiny))
        if constraints := self._compiled_constraints:
            amounts = self._at(x, lambda: [violation_of(constraint) for constraint in constraints])
            shares.append(np.array(amounts) / self._constraint_sizes)
        return float(np.nan_to_num(np.concatenate(shares), nan=np.inf, posinf=np.inf).max(initial=0.0))

    def _blur(self, x: Array) -> float:
        """Return what rounding can hide at a point that lies far out along aliased columns, but not at the best."""
        blur = 0.0
        for term, size in zip(self._folded.terms, self._sizes.sizes, strict=True):
            if (surplus := data_size(term.rows, term.part(x)) - 1e3 * size) > 0:
                slopes = np.abs(term.loss.psi(term.rows.probe.residuals(term.part(x))))
                blur += ROUNDING * surplus * term.factor * term.rows.total_weight * (term.rows.probe.shares @ slopes)
        return blur

    @cached_property
    def _rounding(self) -> float:
        """The change in the objective that rounding can cause, in the losses and in the penalties' rows."""
        return self._sizes.rounding + ROUNDING * float(self._folded.direct.rest.kink_forces @ np.abs(self._best))

    @cached_property
    def _reach(self) -> Array:
        """The size of each unknown: its best value, plus the change that moves the fit by a typical residual."""
        steps = np.full(len(self._best), np.inf)
        for term, spread in zip(self._folded.terms, self._sizes.spreads, strict=True):
            probe = term.rows.probe
            columns = np.sqrt(squared_norms(probe.matrix(), 0) / probe.count)
            index = term.index[columns > 0]
            steps[index] = np.minimum(steps[index], spread / columns[columns > 0])
        # For an unknown that is in no loss, the sizes of the others must do.
        reach = np.abs(self._best) + np.where(np.isinf(steps), 0.0, steps)
        return np.where(np.isinf(steps), reach + (reach.mean() or 1.0), reach)

    @cached_property
    def _compiled_constraints(self) -> list[Node]:
        structured = (variable for variable in self._folded.layout.variables if nodes.structure(variable))
        return self._folded.direct.unread + [constraint for variable in structured for constraint in variable.domain]

    @cached_property
    def _constraint_sizes(self) -> Array:
        def sizes() -> list[float]:
            return [sum(map(_magnitude, constraint.args)) for constraint in self._compiled_constraints]

        return np.maximum(np.maximum(self._at(self._best, sizes), self._at(self._reach, sizes)), np.finfo(float).tiny)

    def _leftover_at(self, x: Array) -> float:
        leftover: Any = self._folded.leftover
        return float(self._at(self._folded.in_domain(x), lambda: flat_value(leftover.value)[0]))

    def _at(self, x: Array, evaluate: Any) -> Any:
        variables = self._folded.layout.variables
        with values_kept(variables), np.errstate(all="ignore"):
            assign(variables, self._folded.values(x))
            return evaluate()


def violation_of(constraint: cp.Constraint) -> float:
    """Return the largest violation of a constraint at its variables' values."""
    return float(np.max(np.abs(constraint.residual), initial=0.0))


def _magnitude(node: Node) -> float:
    """Return the size of an expression's terms, which may cancel."""
    if nodes.kind(node) in ("add", "negate"):
        return sum(map(_magnitude, node.args))
    values = np.abs(flat_value(node.value))
    return float(values[np.isfinite(values)].max(initial=0.0))
