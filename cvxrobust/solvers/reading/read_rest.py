"""Reading penalties and constraints into a `Rest`, and mapping its multipliers back to CVXPY's duals.

What is polyhedral or a sum of squares comes straight off the tree. CVXPY compiles only the remainder.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse

from cvxrobust._cvxpy import nodes
from cvxrobust._cvxpy.compiled import Compiler, ConeProgram
from cvxrobust._cvxpy.nodes import Node
from cvxrobust.losses import Array, Huber, Loss, PiecewiseLinear, Squared
from cvxrobust.solvers.algebra import widened
from cvxrobust.solvers.reading.affine import Affine, Layout, Unreadable
from cvxrobust.solvers.reading.checks import check_affine, check_convex, check_finite
from cvxrobust.solvers.reading.summands import Objective, Summand
from cvxrobust.solvers.rest import Cones, Hinges, Rest
from cvxrobust.solvers.solution import Multipliers, Unsuitable


def read_rest(
    variables: list[cp.Variable], penalty: cp.Expression | None, constraints: list[Node], *, extra: int = 0
) -> Rest:
    """Return a penalty and constraints as plain arrays.

    The unknowns are the entries of ``variables`` in order, then ``extra`` free ones, then any others that the
    penalty and the constraints need.
    """
    objective = cp.Constant(0.0) if penalty is None else penalty
    if not isinstance(objective, cp.Expression) or objective.size != 1:
        raise ValueError(f"penalty must be a scalar CVXPY expression; got {penalty!r}.")
    for constraint in constraints:
        if not isinstance(constraint, cp.Constraint):
            raise ValueError(f"constraints must be CVXPY constraints; got {constraint!r}.")
    check_convex(objective, constraints)
    layout = Layout()
    layout.add(variables)
    layout.size += extra
    layout.add([variable for part in (objective, *constraints) for variable in part.variables()])
    with np.errstate(all="ignore"):  # what is not finite is refused once it has been read
        parts = Objective(objective, layout, accepts=is_hinged)
        direct = DirectRest(layout, parts.linear, parts.summands, constraints)
    compiler = direct.compiler(parts.leftover)
    return direct.rest if compiler is None else with_program(direct.rest, layout, compiler.program()).rest


def is_hinged(loss: Loss) -> bool:
    """Whether a loss is exactly a sum of hinges."""
    return isinstance(loss, PiecewiseLinear | Squared | Huber)


class _Linear(NamedTuple):
    """A constraint that was read. Its ``finite`` entries are hinges from ``first`` on, or else it is bounds."""

    constraint: Node
    affine: Affine
    is_equality: bool
    first: int | None = None
    finite: Any = None


class DirectRest:
    """The part of a rest that needs no compiling. ``unread`` lists the constraints that do."""

    def __init__(self, layout: Layout, linear: Array, penalties: list[Summand], constraints: list[Node]) -> None:
        self._layout = layout
        self._hinges: list[Hinges] = []
        self._hinge_count = 0
        self._linear: list[_Linear] = []
        self.unread: list[Node] = []
        check_finite("The objective's linear term", linear)
        self.rest = replace(Rest.empty(layout.size), linear=linear.copy())
        for variable in layout.variables:
            self._declare(variable)
        for penalty in penalties:
            for entries, affine in penalty.parts:
                self._penalise(penalty.loss, affine, penalty.weights_of(entries))
        for constraint in constraints:
            try:
                self._constrain(constraint)
            except Unreadable:
                self.unread.append(constraint)
        self._uncross_bounds()
        self.rest = self.rest.with_hinges(self._hinges)

    def compiler(self, leftover: Node | None) -> Compiler | None:
        """Return a compiler for the objective's leftover, the unread constraints and the variables' structure."""
        structured = [variable for variable in self._layout.variables if nodes.structure(variable)]
        if leftover is None and not self.unread and not structured:
            return None
        return Compiler(cp.Constant(0.0) if leftover is None else leftover, self.unread, structured)

    def duals(self, x: Array, multipliers: Multipliers) -> dict[int, Any]:
        """Return the duals of the constraints that were read, by id."""
        l1, x, slopes = self.rest.l1, x[: self.rest.size], multipliers.separable[: self.rest.size]
        unclaimed = slopes - np.clip(slopes, np.where(x > 0, l1, -l1), np.where(x < 0, -l1, l1))
        duals = {}
        for constraint, affine, is_equality, first, finite in self._linear:
            if first is None:
                dual = self._claim(affine, is_equality, unclaimed)
            else:
                dual = np.zeros(len(affine))
                dual[finite] = multipliers.hinges[first : first + len(finite)]
            duals[constraint.id] = dual.reshape(constraint.shape, order="F") if constraint.shape else float(dual[0])
        return duals

    def _claim(self, affine: Affine, is_equality: bool, unclaimed: Array) -> Array:
        """Give each bound's multiplier to the first row that sets that bound."""
        pull, limit = unclaimed[affine.columns], -affine.offset / affine.values
        is_set = np.where(pull > 0, limit <= self.rest.upper[affine.columns], limit >= self.rest.lower[affine.columns])
        rows = np.flatnonzero(is_set & (is_equality | (pull * affine.values > 0)))
        rows = rows[np.unique(affine.columns[rows], return_index=True)[1]]
        dual = np.zeros(len(affine))
        dual[rows] = pull[rows] / affine.values[rows]
        unclaimed[affine.columns[rows]] = 0.0
        return dual

    def _declare(self, variable: Node) -> None:
        if refused := nodes.structure(variable) & {"boolean", "integer", "complex", "imag", "hermitian"}:
            raise Unsuitable(f"The variable {variable.name()} is {min(refused)}, and not real and continuous.")
        place = self._layout.place(variable)
        self.rest.lower[place], self.rest.upper[place] = nodes.declared_bounds(variable)

    def _penalise(self, loss: Loss, affine: Affine, weights: Any) -> None:
        check_affine("a penalty", affine)
        check_finite("A penalty's strength", weights)
        weights, rest = np.broadcast_to(weights, len(affine)), self.rest
        hinges = loss.hinges(np.zeros(1))
        if affine.is_separable and isinstance(loss, Squared):
            np.add.at(rest.ridge, affine.columns, 2 * weights * affine.values**2)
            np.add.at(rest.linear, affine.columns, 2 * weights * affine.values * affine.offset)
        elif affine.is_separable and hinges[0][::3] == (0, 0) and len(hinges) == 1 and not affine.offset.any():
            _, low, high, _ = hinges[0]
            np.add.at(rest.l1, affine.columns, weights * np.abs(affine.values) * (high - low) / 2)
            np.add.at(rest.linear, affine.columns, weights * affine.values * (high + low) / 2)
        else:
            kept = np.flatnonzero(weights)
            for position, low, high, softness in hinges:
                slopes = low * weights[kept], high * weights[kept]
                self._add_hinges(affine, kept, position, *slopes, softness / weights[kept])

    def _constrain(self, constraint: Node) -> None:
        if nodes.is_discrete(constraint):
            raise Unsuitable("A FiniteSet constraint needs integer variables.")
        if (read := nodes.linear_sides(constraint)) is None or constraint.size == 0:
            raise Unreadable
        sides, is_equality = read
        first, *others = (self._layout.read_as(side, constraint.shape).times(sign) for sign, side in sides)
        affine = sum(others, first)
        is_vacuous = np.isneginf(affine.offset) & (not is_equality)
        check_affine("a constraint", replace(affine, offset=np.where(is_vacuous, 0.0, affine.offset)))
        if affine.is_separable:
            limit, rising = -affine.offset / affine.values + 0.0, affine.values > 0
            np.minimum.at(self.rest.upper, affine.columns, np.where(rising | is_equality, limit, np.inf))
            np.maximum.at(self.rest.lower, affine.columns, np.where(~rising | is_equality, limit, -np.inf))
            self._linear.append(_Linear(constraint, affine, is_equality))
        else:
            finite = np.flatnonzero(~is_vacuous)
            self._linear.append(_Linear(constraint, affine, is_equality, self._hinge_count, finite))
            self._add_hinges(affine, finite, 0.0, -np.inf if is_equality else 0.0, np.inf, 0.0)

    def _add_hinges(self, affine: Affine, rows: Array, position: Any, *shape: Any) -> None:
        if len(rows):
            matrix = affine.wide(self._layout.size)
            matrix = matrix if len(rows) == len(affine) else matrix[rows]
            fields = (np.full(len(rows), field, dtype=float) for field in shape)
            self._hinges.append(Hinges(matrix, position - affine.offset[rows], *fields))
            self._hinge_count += len(rows)

    def _uncross_bounds(self) -> None:
        """Keep ``lower <= upper``: close a gap that is only rounding, and state a real contradiction as a hinge."""
        lower, upper = self.rest.lower, self.rest.upper
        crossed = np.flatnonzero(lower > upper)
        if len(crossed):
            is_real = lower[crossed] - upper[crossed] > 1e-14 * np.abs(lower[crossed])
            rows = np.arange(len(crossed))
            excess = Affine(-upper[crossed], rows, crossed, np.ones(len(crossed)))
            self._add_hinges(excess, rows[is_real], 0.0, 0.0, np.inf, 0.0)
            upper[crossed] = np.where(is_real, np.inf, lower[crossed])


@dataclass(frozen=True, eq=False)
class CompiledRest:
    """A rest that includes a cone program, whose columns are the unknowns ``columns``."""

    rest: Rest
    program: ConeProgram
    columns: Array
    hinged: Array  # the program's rows that are the rest's last hinges

    def invert(self, x: Array, multipliers: Multipliers | None) -> tuple[dict[int, Any], dict[int, Any]]:
        """Return the values of the program's variables and the duals of its constraints, by id."""
        z = np.zeros(len(self.program.offset))
        if multipliers is not None:
            z[self.hinged] = multipliers.hinges[len(multipliers.hinges) - len(self.hinged) :]
            z[len(z) - len(multipliers.cones) :] = multipliers.cones
        return self.program.invert(x[self.columns], z)


def with_program(rest: Rest, layout: Layout, program: ConeProgram) -> CompiledRest:
    """Add a cone program to a rest. Its own unknowns follow those of the layout."""
    columns = np.full(len(program.linear), -1)
    for variable in layout.variables:
        if (start := program.starts.get(variable.id)) is not None:
            columns[start : start + variable.size] = layout.starts[variable.id] + np.arange(variable.size)
    size = rest.size + int(np.count_nonzero(columns < 0))
    columns[columns < 0] = np.arange(rest.size, size)
    whole = _padded(rest, size)
    whole.linear[columns] += program.linear

    matrix, flat = widened(program.matrix, columns, size), program.equalities + program.inequalities
    hinged = np.flatnonzero((program.offset[:flat] < np.inf) | np.isnan(program.offset[:flat]))
    for values in (program.linear, program.matrix.data, program.offset[hinged], program.offset[flat:]):
        if not np.isfinite(values).all():
            raise ValueError("A constant in the penalties or the constraints is NaN or infinite.")
    if len(hinged):
        low, high = np.where(hinged < program.equalities, -np.inf, 0.0), np.full(len(hinged), np.inf)
        whole = whole.with_hinges([Hinges(matrix[hinged], program.offset[hinged], low, high, np.zeros(len(hinged)))])
    if program.cones:
        whole = replace(whole, cones=Cones(matrix[flat:], program.offset[flat:], program.cones))
    if program.quadratic is not None:
        half = widened(program.quadratic, columns, size)
        whole = replace(whole, quadratic=sparse.csr_array(widened(half.T, columns, size)))
    return CompiledRest(whole, program, columns, hinged)


def _padded(rest: Rest, size: int) -> Rest:
    """Return a copy of a rest that was read directly, with free unknowns after its own."""
    whole = Rest.empty(size)
    for name in ("linear", "ridge", "l1", "lower", "upper"):
        getattr(whole, name)[: rest.size] = getattr(rest, name)
    if rest.hinges is None:
        return whole
    return whole.with_hinges([rest.hinges._replace(matrix=widened(rest.hinges.matrix, np.arange(rest.size), size))])
