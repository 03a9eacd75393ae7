"""The subproblem in the step, in units in which its objective, unknowns and rows are all of order one."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from cvxrobust.losses import Array
from cvxrobust.solvers.algebra import Matrix, dense, scaled, squared_norms, stack
from cvxrobust.solvers.measures import ROUNDING
from cvxrobust.solvers.rest import Cones, Hinges, Rest, hinge_gaps, join_hinges, term_sizes
from cvxrobust.solvers.solution import Multipliers

NONE = np.zeros(0)
SMALL_MATRIX = 40_000  # entries, up to which sparse bookkeeping costs more than it saves


class Point(NamedTuple):
    """A scaled step with its multipliers, and how far they are from meeting the optimality conditions."""

    step: Array
    multipliers: Multipliers
    error: float


@dataclass(frozen=True, eq=False)
class Program:
    """Minimise ``step @ hessian @ step / 2 + rest(step)``, where the rest's l1 terms bend at ``kinks``, not at zero.

    ``noise`` is the rounding error in the argument of each hinge, and ``shrinkage`` is as in `Units`.
    """

    hessian: Matrix
    rest: Rest
    hinges: Hinges
    kinks: Array
    noise: Array
    shrinkage: Array | None = None

    @cached_property
    def _separable(self) -> Hinges:
        hinges = self.rest.separable_hinges(np.arange(self.rest.size))
        kinked = self.kinks[self.rest.l1 > 0]
        hinges.offset[: len(kinked)] = kinked
        return hinges

    @cached_property
    def all_hinges(self) -> Hinges:
        """The hinges, followed by the l1 terms and bounds as further hinges."""
        hinges = join_hinges([self.hinges, self._separable])
        small = len(hinges.offset) * self.rest.size <= SMALL_MATRIX
        return hinges._replace(matrix=dense(hinges.matrix)) if small else hinges

    def checked(self, step: Array, slopes: Array, cone_duals: Array) -> Point:
        """Measure an answer whose ``slopes`` belong to `all_hinges`."""
        hinges, cones, count = self.all_hinges, self.rest.cones, len(self.noise)
        slopes, t = np.clip(slopes, hinges.low, hinges.high), hinges.arguments(step)
        forces = [self.rest.linear, self.hessian @ step, hinges.matrix.T @ slopes]
        violation = hinges.violations(step)
        violation[:count] -= self.noise
        gaps = np.abs(hinge_gaps(t, slopes, *hinges[2:]))
        gaps[:count] *= np.maximum(1 - self.noise / np.maximum(np.abs(t[:count]), self.noise + 1e-300), 0) * (
            np.abs(t[:count]) < 1e9
        )
        gap = gaps.sum()
        if cones is not None:
            forces.append(cones.matrix.T @ cone_duals)
            gap += abs((cones.offset - cones.matrix @ step) @ cone_duals)
        reach = 1 + np.abs(step).max()
        imbalance = np.abs(sum(forces)) / (self._usual_forces(cone_duals) + sum(map(np.abs, forces)))
        error = max(gap / (1 + abs(self.rest.linear @ step)), violation.max(initial=0) / reach, imbalance.max())
        separable = self._separable.matrix.T @ slopes[count:]
        return Point(step, Multipliers(separable, slopes[:count], cone_duals), error if error >= 0 else np.inf)

    def _usual_forces(self, cone_duals: Array) -> Array | float:
        """Return the forces beside which an imbalance is small. A shrunk unknown may still have far to go."""
        if self.shrinkage is None:
            return 1.0
        held, cones = abs(self.all_hinges.matrix).T @ self.all_hinges.prices, self.rest.cones
        if cones is not None:
            held += abs(cones.matrix).T @ cones.largest(np.abs(cone_duals))
        return np.minimum(1e3 * self.shrinkage + held, 1.0)


class Units(NamedTuple):
    """What one scaled unit is worth, for the objective, each unknown, each hinge and each row of the cones.

    The ``shrinkage`` is each unknown's unit over its natural one, if only the balance of the rows has made it less.
    """

    objective: float
    unknowns: Array
    hinges: Array
    cones: Array
    shrinkage: Array | None = None

    def restored(self, multipliers: Multipliers) -> Multipliers:
        """Return scaled multipliers in the problem's own units."""
        return Multipliers(*(self.objective * part / size for part, size in zip(multipliers, self[1:4], strict=True)))


def scaled_program(gradient: Array, hessian: Matrix, rest: Rest, x: Array, units: Units) -> Program:
    """Return the program in the step from ``x``. The gradient and Hessian include the rest's own."""
    unit, columns, rows, *_ = units
    hinges, noise = _hinges(rest), rows
    if len(rows):
        noise = ROUNDING * term_sizes(*hinges[:2], x) / rows
        matrix, offset, worth = scaled(hinges.matrix, 1 / rows, columns), -hinges.arguments(x) / rows, rows / unit
        offset[(np.abs(offset) <= noise) & (noise > 1)] = 0.0  # or the step would chase a coarse row's rounding
        hinges = Hinges(matrix, offset, hinges.low * worth, hinges.high * worth, hinges.softness / worth / rows)
    cones = rest.cones
    if cones is not None:
        offset = (cones.offset - cones.matrix @ x) / units.cones
        cones = Cones(scaled(cones.matrix, 1 / units.cones, columns), offset, cones.kinds)
    lower, upper, worth = (rest.lower - x) / columns, (rest.upper - x) / columns, columns / unit
    rest = Rest(gradient * worth, np.zeros(len(x)), rest.l1 * worth, lower, upper, cones=cones)
    return Program(scaled(hessian, worth, columns), rest, hinges, -x / columns, noise, units.shrinkage)


def _hinges(rest: Rest) -> Hinges:
    return rest.hinges or Hinges(np.zeros((0, rest.size)), NONE, NONE, NONE, NONE)


def natural_units(gradient: Array, curvature: Array, rest: Rest, x: Array, unit: float) -> Units:
    """Return the units in which each unknown has a curvature of one."""
    hinges, columns = _hinges(rest), np.sqrt(unit / np.where(curvature > 0, curvature, np.inf))
    if (groups := rest.groups) is not None:
        # A member that the losses barely see would swamp its cone, though its price keeps it from going far.
        weights = groups.weights(rest.linear)
        budgets = 100 * (unit + groups.norms(weights * x[groups.members]))
        columns[groups.members] = np.minimum(columns[groups.members], budgets[groups.owners] / weights)
    if not columns.all():
        columns = _inherited(columns, gradient, rest, hinges, x, unit)
        if rest.cones is not None and (np.abs(gradient) * columns)[curvature == 0].max() > 1e5 * unit:
            # A direction that the losses barely see is held by the penalty, in which its step would swamp all others.
            columns = balanced(Units(unit, columns, NONE, NONE), rest).unknowns * (curvature > 0)
            columns = _inherited(columns, gradient, rest, hinges, x, unit)
    units = _with_rows(unit, columns, rest)
    # A start that is far from feasible makes for a long step, whatever the curvature.
    outside = np.maximum(rest.lower - x, x - rest.upper) / columns
    zoom = max(1.0, outside.max(), 0.0 if rest.hinges is None else (hinges.violations(x) / units.hinges).max(initial=0))
    return units if zoom == 1 else zoomed(units, zoom)


def zoomed(units: Units, zoom: float) -> Units:
    """Return units for a step that is ``zoom`` times as long. The losses grow in proportion, not as its square."""
    return Units(zoom * units.objective, zoom * units.unknowns, zoom * units.hinges, zoom * units.cones)


def capped(units: Units, limits: Array, rest: Rest, gradient: Array, curvature: Array) -> Units:
    """Return units in which no unknown's is above its limit, and the objective's is what the capped ones can change."""
    columns, shrunk = np.minimum(units.unknowns, limits), limits < units.unknowns
    forces = np.abs(gradient) + rest.kink_forces
    objective = min((forces * columns + curvature * columns**2)[shrunk].max(initial=0) or np.inf, units.objective)
    return _with_rows(objective, np.where(shrunk, columns, columns * (objective / units.objective) ** 0.5), rest)


def balanced(units: Units, rest: Rest) -> Units:
    """Return units in which no unknown swamps the others in a row, which makes different rows all but parallel."""
    matrices = [part.matrix for part in (rest.hinges, rest.cones) if part is not None]
    columns = units.unknowns
    entries = sparse.coo_array(stack(matrices) if matrices else np.zeros((1, rest.size)))
    entries.eliminate_zeros()
    # A row counts by its price, so that hundreds of loss rows do not outvote one constraint.
    hinges = _hinges(rest)
    prices = np.minimum(
        (hinges.high - hinges.low) * _row_sizes(columns, hinges, None)[0].clip(1e-300) / units.objective, 1
    )
    votes = np.append(prices**2, np.ones(entries.shape[0] - len(prices)))[entries.row]
    totals = np.maximum(np.bincount(entries.col, votes, rest.size), 1e-300)
    for _ in range(20):
        logs = np.log(np.abs(entries.data) * columns[entries.col])
        above = logs - (np.bincount(entries.row, logs) / np.maximum(np.bincount(entries.row), 1))[entries.row]
        columns = columns / np.exp(np.maximum(np.bincount(entries.col, votes * above, rest.size) / totals, 0))
    shrinkage = columns / units.unknowns
    return units if shrinkage.min() > 0.5 else _with_rows(units.objective, columns, rest)._replace(shrinkage=shrinkage)


def _with_rows(unit: float, columns: Array, rest: Rest) -> Units:
    if rest.hinges is None and rest.cones is None:
        return Units(unit, columns, NONE, NONE)
    hinges = _hinges(rest)
    rows, cone_rows = _row_sizes(columns, hinges, rest.cones)
    if not rows.all():  # a row without unknowns is sized by its slopes or, if it is a constraint, by its offset
        by_slopes = unit / (hinges.high - hinges.low)
        rows = np.select([rows > 0, by_slopes > 0], [rows, by_slopes], np.abs(hinges.offset))
    return Units(unit, columns, np.where(rows > 0, rows, 1.0), np.where(cone_rows > 0, cone_rows, 1.0))


def _row_sizes(columns: Array, hinges: Hinges, cones: Cones | None) -> tuple[Array, Array]:
    def norms(matrix: Matrix) -> Array:
        return np.sqrt(squared_norms(scaled(matrix, np.ones(matrix.shape[0]), columns), axis=1))

    # A cone keeps its shape only if its rows share a unit.
    return norms(hinges.matrix), np.zeros(0) if cones is None else cones.largest(norms(cones.matrix))


def _inherited(columns: Array, gradient: Array, rest: Rest, hinges: Hinges, x: Array, unit: float) -> Array:
    """Size the unknowns without curvature by the rows that tie them to others, or else by offsets, or by prices."""
    parts: list[Hinges | Cones] = [hinges] if rest.cones is None else [hinges, rest.cones]
    for round_number in range(12):
        if round_number == 8:
            price = np.abs(gradient) + rest.l1
            priced = (columns == 0) & (price > 0)
            columns[priced] = np.maximum(unit / price[priced], np.abs(x[priced]))
        pull = np.zeros(len(columns))
        for part, sizes in zip(parts, _row_sizes(columns, hinges, rest.cones), strict=False):
            if round_number == 4:
                sizes = part.largest(np.abs(part.offset)) if isinstance(part, Cones) else np.abs(part.offset)
            pull += squared_norms(scaled(part.matrix, 1 / np.where(sizes > 0, sizes, np.inf)), axis=0)
        found = (columns == 0) & (pull > 0)
        columns[found] = pull[found] ** -0.5
        if columns.all():
            return columns
    return np.where(columns > 0, columns, np.where(x != 0, np.abs(x), 1.0))
