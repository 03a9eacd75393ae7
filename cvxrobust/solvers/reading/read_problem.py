"""Folding a CVXPY problem: reading it as loss terms over rows, and a rest."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import cvxpy as cp
import numpy as np

from cvxrobust._cvxpy import nodes
from cvxrobust._cvxpy.compiled import Compiler
from cvxrobust._cvxpy.results import flat_value
from cvxrobust.atoms import LossAtom
from cvxrobust.losses import Array, DeadZone, LinearTailed, Loss, Quantile, Squared
from cvxrobust.solvers.reading.affine import Affine, Layout
from cvxrobust.solvers.reading.checks import check_affine, check_finite
from cvxrobust.solvers.reading.read_rest import CompiledRest, DirectRest, with_program
from cvxrobust.solvers.reading.summands import Kink, Objective, Summand
from cvxrobust.solvers.rest import Rest
from cvxrobust.solvers.rows import Rows, Term
from cvxrobust.solvers.solution import Solution, Unsuitable

TALL = 4  # with this many rows for each unknown, folding a term pays whatever it stands for


@dataclass
class Memory:
    """What one solve of a problem leaves for the next. It must not refer to the problem, which it would keep alive."""

    unread: tuple[int, ...] | None = None
    compiler: Compiler | None = None
    x: Array | None = None


_MEMORIES: WeakKeyDictionary[cp.Problem, Memory] = WeakKeyDictionary()


def minimand(problem: cp.Problem) -> cp.Expression:
    """Return the expression that a problem minimises."""
    return problem.objective.expr if isinstance(problem.objective, cp.Minimize) else -problem.objective.expr


class Folded:
    """A problem as `terms` and a `rest`, at its Parameters' present values. Raises `Unsuitable` if it is not one.

    Attributes
    ----------
    leftover : cvxpy.Expression or None
        The part of the objective that is compiled.
    unread : list
        The nodes of the objective, and the constraints, that are compiled.
    """

    def __init__(self, problem: cp.Problem) -> None:
        self.memory = _MEMORIES.setdefault(problem, Memory())
        self.layout = Layout()
        self.layout.add(problem.variables())
        with np.errstate(all="ignore"):  # what is not finite is refused once it has been read
            objective = Objective(minimand(problem), self.layout)
            losses = _losses(objective.summands)
            self.terms = [term for summand in losses for term in _terms(summand)]
            taken = set(losses)
            penalties = [summand for summand in objective.summands if summand not in taken]
            self.direct = DirectRest(self.layout, objective.linear, penalties, problem.constraints)
        self.leftover, self.unread = objective.leftover, objective.unread + self.direct.unread
        for part in self.unread:
            if any(isinstance(node, LossAtom) and not node.is_constant() for node in nodes.descendants(part)):
                where = "in a constraint" if isinstance(part, cp.Constraint) else "under or over another atom"
                raise Unsuitable(f"A loss is {where}, so its rows cannot be folded.")
        if not self.terms:
            raise Unsuitable("The objective has no sum of losses of an affine residual, so there are no rows to fold.")

    @cached_property
    def _compiled(self) -> CompiledRest | None:
        memory, unread = self.memory, tuple(map(id, self.unread))
        if memory.unread != unread:
            memory.compiler, memory.unread, memory.x = self.direct.compiler(self.leftover), unread, None
        if memory.compiler is None:
            return None
        return with_program(self.direct.rest, self.layout, memory.compiler.program())

    @property
    def rest(self) -> Rest:
        """All but the loss terms. The first use compiles what needs it."""
        return self.direct.rest if self._compiled is None else self._compiled.rest

    @property
    def last_answer(self) -> Array | None:
        """The unknowns at the end of the problem's last solve."""
        size = self.rest.size
        return self.memory.x if self.memory.x is not None and len(self.memory.x) == size else None

    @cached_property
    def _domain(self) -> Rest:
        """The bounds within which the leftover is finite."""
        domain = [] if self.leftover is None else nodes.domain(self.leftover)
        return DirectRest(self.layout, np.zeros(self.layout.size), [], domain).rest

    def in_domain(self, x: Array) -> Array:
        """Return the variables' entries, where a rounding error such as -1e-12 no longer makes an entropy infinite."""
        x = x[: self.layout.size]
        return x if self.leftover is None else np.clip(x, self._domain.lower, self._domain.upper)

    def values(self, x: Array) -> dict[int, Any]:
        """Return the variables' values, by id."""
        place = self.layout.place
        return {each.id: x[place(each)].reshape(each.shape, order="F").copy() for each in self.layout.variables}

    def unknowns(self, values: dict[int, Any]) -> Array:
        """Invert `values`."""
        return np.concatenate([flat_value(values[variable.id]) for variable in self.layout.variables])

    def unfold(self, solution: Solution) -> tuple[dict[int, Any], dict[int, Any]]:
        """Return the variables' values and the constraints' duals, by id."""
        x, multipliers = solution.x, solution.multipliers
        values = self.values(self.in_domain(x) if solution.status == cp.OPTIMAL else x)
        duals = {} if multipliers is None else self.direct.duals(x, multipliers)
        if self._compiled is not None:
            compiled_values, compiled_duals = self._compiled.invert(x, multipliers)
            duals |= {} if multipliers is None else compiled_duals
            # CVXPY's own values are symmetric or sparse exactly, and ours only to the solver's tolerance.
            values |= {each.id: compiled_values[each.id] for each in self.layout.variables if nodes.structure(each)}
        return values, duals


def _losses(summands: list[Summand]) -> list[Summand]:
    """Return the summands that are losses of data. The others are penalties."""
    curved = {summand for summand in summands if isinstance(summand.loss, LinearTailed)}
    candidates = [summand for summand in summands if summand in curved or _likeness(summand)[:2] != (False, False)]
    if len(candidates) < 2:
        return candidates
    main = max(candidates, key=_likeness)
    return [
        summand
        for summand in candidates
        if summand is main
        or summand in curved
        or summand.arg.size >= TALL * max(len(summand.parts[0][1].used()), 25) * len(summand.parts)
        or (type(summand.loss) is type(main.loss) and _likeness(summand)[:2] == (True, True))
    ]


def _likeness(summand: Summand) -> tuple[bool, bool, int]:
    """Rank a summand as a loss of data: by having a response, then by having a matrix, then by its rows."""
    has_response = any(affine.offset.any() for _, affine in summand.parts)
    return has_response, not summand.parts[0][1].is_separable, summand.arg.size


def _terms(summand: Summand) -> list[Term]:
    check_finite("The vector of weights" if np.ndim(summand.weights) else "The factor of a loss", summand.weights)
    terms = []
    for entries, affine in summand.parts:
        check_affine("a loss", affine, "The matrix X", "The response y")
        X, columns, scale, intercept = _design(affine)
        # The argument is scale * X @ x + offset, which is -scale times the residual of y = -offset / scale.
        loss, factor = _rescaled(summand.loss, -scale)
        y, weights = affine.offset if scale == -1 else affine.offset / -scale, summand.weights_of(entries)
        if np.ndim(weights) == 0:
            factor, weights = factor * float(weights), None
        if len(y) and (weights is None or weights.any()):
            in_place = (columns == np.arange(len(columns))).all()
            terms.append(Term(Rows(X, y, weights, intercept), loss, factor, None if in_place else columns))
    return terms


def _design(affine: Affine) -> tuple[Any, Array, float, bool]:
    """Return a matrix, its unknowns, a factor and whether an intercept follows: the user's own matrix, if it can be."""
    columns, values = affine.columns, affine.values
    is_shared = affine.has_one_per_row and len(affine) > 0 and (columns == columns[0]).all()
    if len(affine.products) == 1 and affine.products[0].scale != 0:
        X, own, scale = affine.products[0]
        if len(columns) == 0:
            return X, own, scale, False
        if is_shared and (values == scale).all() and columns[0] not in own:
            return X, np.append(own, columns[0]), scale, True
    used = affine.used()
    return affine.times(-1.0).matrix(used), used, -1.0, False


def _rescaled(loss: Loss, k: float) -> tuple[Loss, float]:
    """Write ``loss(k * r)`` as another loss of ``r`` times a factor."""
    size = abs(k)
    if isinstance(loss, Kink | Quantile):
        _, low, high, _ = loss.kinks[0]
        low, high = (low, high) if k > 0 else (-high, -low)
        is_two_sided = 0 < high / (high - low) < 1
        return (Quantile(high / (high - low)), size * (high - low)) if is_two_sided else (Kink(low, high), size)
    if isinstance(loss, LinearTailed):
        narrower = replace(loss, delta=loss.edge / size)
        return narrower, size**2 * loss.central_curvature / narrower.central_curvature
    if isinstance(loss, DeadZone):
        return replace(loss, delta=loss.delta / size), size
    return loss, size**2 if isinstance(loss, Squared) else size
