"""Everything in a problem but its loss rows: penalties, constraints and other variables, as plain arrays."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from cvxrobust.losses import Array
from cvxrobust.solvers.algebra import Matrix, squared_norms, stack, submatrix
from cvxrobust.solvers.groups import Groups


class Hinges(NamedTuple):
    """A sum over the entries of ``t = matrix @ x - offset``, each with the slope ``clip(t / softness, low, high)``.

    ======== ===== ====== ========
    Meaning  low   high   softness
    ======== ===== ====== ========
    t == 0   -inf  inf    0
    t <= 0   0     inf    0
    abs(t)   -1    1      0
    t**2     -inf  inf    1/2
    ======== ===== ====== ========

    Every field has an entry for each row, and ``low <= 0 <= high`` with ``low < high``.
    """

    matrix: Matrix
    offset: Array
    low: Array
    high: Array
    softness: Array

    @property
    def are_constraints(self) -> Array:
        """Which rows are equations or inequalities."""
        return (self.softness == 0) & np.isinf(self.high - self.low)

    @property
    def prices(self) -> Array:
        """The range of each row's slope where that is finite, and 0 elsewhere."""
        return np.where(np.isinf(spread := self.high - self.low), 0.0, spread)

    def arguments(self, x: Array) -> Array:
        """Return ``t``."""
        return self.matrix @ x - self.offset

    def violations(self, x: Array) -> Array:
        """Return by how much ``x`` breaks each row that is a constraint."""
        t = self.arguments(x)
        return np.abs(t) * ((self.softness == 0) & np.isinf(np.where(t > 0, self.high, self.low)))


def term_sizes(matrix: Matrix, offset: Array, x: Array) -> Array:
    """Return the size of the terms that cancel in each entry of ``matrix @ x - offset``."""
    return abs(matrix) @ np.abs(x) + np.abs(offset)


def join_hinges(parts: list[Hinges]) -> Hinges:
    """Stack the rows of several sums of hinges."""
    matrices, *fields = zip(*parts, strict=True)
    return Hinges(stack(list(matrices)), *map(np.concatenate, fields))


def hinge_slopes(t: Array, low: Any, high: Any, softness: Any) -> Array:
    """Return the slopes of hinges at ``t``. A constraint counts as met, and has none."""
    with np.errstate(over="ignore"):
        slopes = np.clip(t / np.maximum(softness, np.finfo(float).tiny), low, high)
    return np.where((softness == 0) & np.isinf(np.where(t > 0, high, low)), 0.0, slopes)


def hinge_gaps(t: Array, slopes: Array, low: Any, high: Any, softness: Any) -> Array:
    """Return how far each hinge lies above its tangent with the given slope: its share of the duality gap."""
    true = hinge_slopes(t, low, high, softness)
    differs = np.abs(true - slopes) > 1e-14 * np.abs(true)  # or a far outlier would magnify a slope's rounding
    return differs * (true - slopes) * (t - softness * (true + slopes) / 2)


class Cones(NamedTuple):
    """The constraint that ``offset - matrix @ x`` lies in a product of cones that are not polyhedral.

    Each of ``kinds`` is the name of one of Clarabel's cones, its arguments and its number of rows, such as
    ``("SecondOrderConeT", (3,), 3)``.
    """

    matrix: Matrix
    offset: Array
    kinds: tuple[tuple[str, tuple[Any, ...], int], ...]

    def largest(self, values: Array) -> Array:
        """Return, for each row, the largest of ``values`` in its cone."""
        counts = [count for _, _, count in self.kinds]
        return np.repeat(np.maximum.reduceat(values, np.cumsum(counts) - counts), counts)

    def in_use(self, chosen: Array) -> Array:
        """Return which rows are in a cone that has an offset, or holds one of the ``chosen`` unknowns."""
        return self.largest(squared_norms(self.matrix[:, chosen], 1) + np.abs(self.offset)) > 0

    def restricted(self, chosen: Array) -> "Cones | None":
        """Return the cones that are in use, in the ``chosen`` unknowns."""
        used, counts = self.in_use(chosen), [count for _, _, count in self.kinds]
        kinds = tuple(compress(self.kinds, used[np.cumsum(counts) - 1]))
        return Cones(self.matrix[used][:, chosen], self.offset[used], kinds) if kinds else None


@dataclass(frozen=True, eq=False)
class Rest:
    """The function ``linear @ x + ridge @ x**2 / 2 + l1 @ abs(x) + x @ quadratic @ x / 2 + hinges(x)``.

    Its domain is ``lower <= x <= upper``, within the ``cones``. Matrices are dense arrays or CSR arrays, and
    ``quadratic`` holds both of its triangles.
    """

    linear: Array
    ridge: Array
    l1: Array
    lower: Array
    upper: Array
    quadratic: Matrix | None = None
    hinges: Hinges | None = None
    cones: Cones | None = None

    @classmethod
    def empty(cls, size: int) -> "Rest":
        """Return the rest of a problem in ``size`` unknowns that has no penalty and no constraint."""
        return cls(np.zeros(size), np.zeros(size), np.zeros(size), np.full(size, -np.inf), np.full(size, np.inf))

    @property
    def size(self) -> int:
        """The number of unknowns."""
        return len(self.linear)

    @cached_property
    def is_smooth(self) -> bool:
        """Whether there are only linear and quadratic parts."""
        return self.cones is None and not self.has_corners

    @cached_property
    def has_corners(self) -> bool:
        """Whether there are l1 terms, bounds or hinges."""
        return bool(self.hinges is not None or self.l1.any() or self.lower.max() > -np.inf or self.upper.min() < np.inf)

    @cached_property
    def groups(self) -> Groups | None:
        """The cones, if they are only a group lasso's: their heads have a price, and are in nothing else."""
        cones = self.cones
        if cones is None or cones.offset.any() or any(name != "SecondOrderConeT" for name, _, _ in cones.kinds):
            return None
        if (groups := Groups.of(cones.matrix, [count for _, _, count in cones.kinds])) is None:
            return None
        is_alone = replace(self, cones=None).freedom(np.ones(self.size)) == 1
        return groups if (is_alone & (self.linear > 0))[groups.heads].all() else None

    @cached_property
    def is_empty(self) -> bool:
        """Whether there is no penalty and no constraint."""
        return self.is_smooth and self.quadratic is None and not (self.linear.any() or self.ridge.any())

    @property
    def is_penalised(self) -> bool:
        """Whether there is more than constraints."""
        priced = self.hinges is not None and not self.hinges.are_constraints.all()
        curved = self.quadratic is not None and self.quadratic.diagonal().any()
        return bool(priced or curved or self.linear.any() or self.ridge.any() or self.l1.any())

    @cached_property
    def kink_forces(self) -> Array:
        """A bound on the slope of the l1 terms, and of the hinges whose slopes are finite, in each unknown."""
        return self.l1 if self.hinges is None else self.l1 + abs(self.hinges.matrix).T @ self.hinges.prices

    def freedom(self, lengths: Array) -> Array:
        """Return, for unknowns whose columns have these lengths, 1 if the rest leaves one alone, and else less.

        A change of unknowns does the least harm if it mixes the freest into the others. The least free have bounds or
        penalties of their own, and move the fit little for what they cost: a constant does, beside a timestamp.
        """
        ties = self.ridge + (0.0 if self.quadratic is None else self.quadratic.diagonal())
        ties = sum((squared_norms(part.matrix, 0) for part in (self.hinges, self.cones) if part is not None), ties)
        has_own = (self.l1 > 0) | (self.ridge > 0) | (self.lower > -np.inf) | (self.upper < np.inf)
        grips = (np.sqrt(ties) + self.l1) / np.where(lengths > 0, lengths, np.inf)
        ease = np.clip(grips.min(initial=np.inf, where=grips > 0) / np.where(grips > 0, grips, 1.0), 1e-12, 1) ** 0.03
        return np.select([has_own, ties > 0], [0.2 * ease, 0.4 * ease], 1.0)

    def constraints(self) -> "Rest":
        """Return the constraints alone. Whether they can be met does not depend on losses, which can obscure it."""
        hinges = self.hinges
        if hinges is not None:
            walls = np.flatnonzero(hinges.are_constraints)
            hinges = Hinges(*(field[walls] for field in hinges)) if len(walls) else None
        return replace(Rest.empty(self.size), lower=self.lower, upper=self.upper, hinges=hinges, cones=self.cones)

    def admits(self, x: Array) -> bool:
        """Return whether ``x`` is known to meet the constraints. With cones it is never known."""
        if self.cones is not None or (x < self.lower).any() or (x > self.upper).any():
            return False
        if self.hinges is None:
            return True
        rounding = 1e-12 * term_sizes(*self.hinges[:2], x)
        return bool((self.hinges.violations(x) <= rounding).all())

    def restricted(self, chosen: Array) -> "Rest":
        """Return the rest in the ``chosen`` unknowns, with the others held at zero."""
        return Rest(
            self.linear[chosen],
            self.ridge[chosen],
            self.l1[chosen],
            self.lower[chosen],
            self.upper[chosen],
            None if self.quadratic is None else submatrix(self.quadratic, chosen),
            self.hinges and self.hinges._replace(matrix=self.hinges.matrix[:, chosen]),
            self.cones and self.cones.restricted(chosen),
        )

    def with_hinges(self, parts: list[Hinges]) -> "Rest":
        """Return this rest with more hinges after its own."""
        parts = parts if self.hinges is None else [self.hinges, *parts]
        return replace(self, hinges=join_hinges(parts)) if parts else self

    def smooth_gradient(self, x: Array) -> Array:
        """Return the gradient of the linear and quadratic parts."""
        gradient = self.linear + self.ridge * x
        return gradient if self.quadratic is None else gradient + self.quadratic @ x

    def change(self, x: Array, step: Array) -> float:
        """Return the value at ``x + step`` less that at ``x``, free of cancellation, with constraints taken as met."""
        if self.is_empty:
            return 0.0
        change = self.smooth_gradient(x + step / 2) @ step + self.l1 @ (np.abs(x + step) - np.abs(x))
        if self.hinges is not None:
            before, move = self.hinges.arguments(x), self.hinges.matrix @ step
            slopes = hinge_slopes(before, *self.hinges[2:])
            change += slopes @ move + hinge_gaps(before + move, slopes, *self.hinges[2:]).sum()
        return float(change)

    def value(self, x: Array) -> float:
        """Return the value at ``x``, with constraints taken as met."""
        value = self.smooth_gradient(x / 2) @ x + self.l1 @ np.abs(x)
        if self.hinges is not None:
            value += hinge_gaps(self.hinges.arguments(x), np.zeros(1), *self.hinges[2:]).sum()
        return float(value)

    def substituted(self, basis: Matrix) -> "Rest":
        """Return the parts that couple the unknowns, as functions of ``z`` where ``x = basis @ z``."""
        return replace(
            Rest.empty(basis.shape[1]),
            linear=basis.T @ self.linear,
            quadratic=None if self.quadratic is None else basis.T @ self.quadratic @ basis,
            hinges=self.hinges and self.hinges._replace(matrix=self.hinges.matrix @ basis),
            cones=self.cones and self.cones._replace(matrix=self.cones.matrix @ basis),
        )

    def separable_hinges(self, chosen: Array) -> Hinges:
        """Return the l1 weights, lower bounds and upper bounds of the ``chosen`` unknowns as hinges, in that order."""
        kinked, floored, capped = (
            chosen[mask[chosen]] for mask in (self.l1 > 0, self.lower > -np.inf, self.upper < np.inf)
        )
        index = np.concatenate([kinked, floored, capped])
        return Hinges(
            sparse.csr_array((np.ones(len(index)), index, np.arange(len(index) + 1)), shape=(len(index), self.size)),
            np.concatenate([np.zeros(len(kinked)), self.lower[floored], self.upper[capped]]),
            np.concatenate([-self.l1[kinked], np.full(len(floored), -np.inf), np.zeros(len(capped))]),
            np.concatenate([self.l1[kinked], np.zeros(len(floored)), np.full(len(capped), np.inf)]),
            np.zeros(len(index)),
        )
