"""The tame problem, solved and measured without the Newton backend or the library's measure of optimality."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import cvxpy as cp
import numpy as np

import cvxrobust as cr
from cvxrobust.atoms import atom_of
from cvxrobust.solvers.crosscheck.proximal import proximal
from cvxrobust.solvers.reading.read_rest import read_rest
from cvxrobust.solvers.rows import Rows, Term
from tests.stress.generator import TAME_OUTLIER

FEASIBLE = 1e-8


def slope(loss, size):
    """The size of a loss's slope at residuals of this size."""
    return 1.0 if hasattr(loss, "kinks") else float(loss.psi(size))


def summed(loss, weights, residuals):
    """The weighted sum of a loss, in CVXPY."""
    values = cp.square(residuals) if isinstance(loss, cr.Squared) else atom_of(loss, residuals)
    return weights[0] * cp.sum(values) if np.ptp(weights) == 0 else weights @ values


@dataclass
class Reference:
    """Minimise the rest plus each part's mean loss times its factor. A point is the coefficients and the intercept."""

    case: object
    losses: list
    factors: list

    def __post_init__(self):
        self.b, self.b0 = cp.Variable(self.case.width), cp.Variable()
        penalty, self.constraints = self.case.rest_of(self.b)
        self.penalty = penalty + cp.Constant(0)
        self.terms = list(zip(self.case.parts, self.losses, self.factors, strict=True))

    def residuals(self, part, x, outlier=TAME_OUTLIER):
        return np.where(part.outliers != 0, outlier * part.outliers, part.y) - part.X @ x[:-1] - x[-1]

    def value(self, x, outlier=TAME_OUTLIER):
        """The exact objective. An entropy's argument may be below zero by rounding."""
        self.b.value = np.maximum(x[:-1], 0) if self.case.rest == "entropy" else x[:-1]
        losses = sum(factor * part.shares @ loss(self.residuals(part, x, outlier)) for part, loss, factor in self.terms)
        return float(losses + self.penalty.value)

    def violation(self, x):
        self.b.value = x[:-1]
        amounts = [np.max(constraint.violation()) for constraint in self.constraints]
        b = x[:-1] * self.case.rest_units
        return max([*amounts, -b.min() * (self.case.rest == "entropy")]) / max(np.abs(b).max(), 1)

    @cached_property
    def best(self):
        """The better of Clarabel's and the proximal method's feasible answers, or None."""
        points = [self._by_clarabel(0, self.constraints), self._by_proximal()]
        points = [self._mended(x) for x in points if x is not None]
        return min([x for x in points if self.violation(x) <= FEASIBLE], key=self.value, default=None)

    def _mended(self, x):
        """Between coefficients of very different sizes, the slightest breach of an order buys a lower objective."""
        if self.case.rest != "monotone":
            return x
        return np.append(np.maximum.accumulate(x[:-1] * self.case.rest_units) / self.case.rest_units, x[-1])

    @cached_property
    def unit(self):
        """What the losses would sum to at typical residuals, of at least 0.01, plus the penalty."""
        sizes = [max(np.median(np.abs(self.residuals(part, self.best))), 0.01) for part in self.case.parts]
        self.value(self.best)
        losses = sum(
            factor * size * slope(loss, size) for (_, loss, factor), size in zip(self.terms, sizes, strict=True)
        )
        return losses + abs(float(self.penalty.value))

    def excess(self, x):
        """The objective's excess, beyond what rounding the wild intercept can cause."""
        reach = 2 * max(np.abs(part.X @ x[:-1] + x[-1]).max() for part in self.case.parts)
        if min(reach, self.case.outlier) <= TAME_OUTLIER:
            return (self.value(x) - self.value(self.best) - self._rounding) / self.unit
        # Between a row and an outlier the objective can be flat, so a fit beyond the tame outliers may be optimal too.
        size = min(reach, self.case.outlier)
        best = self.value(self.best, size)
        return (self.value(x, size) - best - 1e-14 * abs(best) - self._rounding) / self.unit

    @cached_property
    def _rounding(self):
        shift = 4e-16 * (self.case.timestamp * abs(self.best[0]) + self.case.offset)
        return abs(self.value(self.best + np.append(np.zeros(self.case.width), shift)) - self.value(self.best))

    def ignores_outliers(self):
        """Whether every outlier is far out in a linear tail, so that its size cannot matter."""
        for part, loss, _ in self.terms:
            beyond = (self.residuals(part, self.best) * part.outliers)[part.outliers != 0]
            edge = np.inf if isinstance(loss, cr.Squared) else getattr(loss, "delta", 0)
            if np.any(beyond < edge + TAME_OUTLIER / 2):
                return False
        return True

    def dual_error(self, x, duals):
        """How far ``x`` and the constraints' duals are from sign conditions, complementarity and stationarity.

        Stationarity is measured by the Lagrangian's fall near ``x``, which serves for kinks too.
        """
        products, signs = [], [0.0]
        for constraint, dual in zip(self.constraints, duals, strict=True):
            if isinstance(constraint, cp.constraints.PSD):
                signs.append(-np.linalg.eigvalsh(dual).min())
                dual = -dual
            elif isinstance(constraint, cp.constraints.Inequality):
                signs.append(-np.min(dual))
                dual = np.maximum(dual, 0)
            products.append(cp.sum(cp.multiply(dual, constraint.expr)))

        def lagrangian(point):
            return self.value(point) + sum(float(product.value) for product in products)

        near = self._by_clarabel(sum(products), [cp.abs(self.b - x[:-1]) <= 0.01])
        fall = 0.0 if near is None else lagrangian(x) - lagrangian(near) - self._rounding
        return max(*signs, fall, abs(lagrangian(x) - self.value(x))) / self.unit

    def _by_clarabel(self, extra, constraints):
        fitted = [part.X @ self.b + self.b0 * self.case.intercept for part in self.case.parts]
        objective = self.penalty + extra
        for (part, loss, factor), values in zip(self.terms, fitted, strict=True):
            objective += summed(loss, factor * part.shares, part.response - values)
        problem = cp.Problem(cp.Minimize(objective), constraints)
        with suppress(cp.SolverError):
            problem.solve("CLARABEL", tol_feas=1e-10, tol_gap_abs=1e-10, tol_gap_rel=1e-10)
        if problem.status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
            return None
        return np.append(self.b.value, self.b0.value * self.case.intercept)

    def _by_proximal(self):
        width, intercept = self.case.width, self.case.intercept
        terms = [Term(Rows(part.X, part.response, part.shares, intercept), *rest) for part, *rest in self.terms]
        x = proximal(terms, read_rest([self.b], self.penalty, self.constraints, extra=int(intercept)), max_iter=1000).x
        return np.append(x[:width], x[width] if intercept else 0.0)
