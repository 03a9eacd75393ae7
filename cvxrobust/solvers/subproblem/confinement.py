"""Constraints that a solve overlooked, because they are tiny in its units.

Outliers, or a direction that the losses barely see, can make the natural step so long that a whole simplex or ball
lies within the tolerances. So constraints are also judged by the sizes of their own terms. Where they fail, those sizes
limit the units of another solve.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from cvxrobust.losses import Array
from cvxrobust.solvers.algebra import Matrix, squared_norms
from cvxrobust.solvers.projections import projector
from cvxrobust.solvers.rest import Hinges, Rest, hinge_gaps, term_sizes
from cvxrobust.solvers.subproblem.scaling import Units

BROKEN = 1e-8  # of the size of a row's terms
SMALL = 1e-2  # of a row's unit


class Suspects(NamedTuple):
    """Rows' absolute entries, the sizes of their terms, and which of them were overlooked."""

    magnitudes: Matrix
    sizes: Array
    flagged: Array


def limits_from_start(units: Units, rest: Rest, x: Array, moved: Array | None) -> Array | None:
    """Return how far each unknown can go from ``x`` in the rows with an offset that the move overlooked, if any.

    If the solve failed, there is no move, and all such rows are suspect.
    """
    suspects = []
    if (hinges := rest.hinges) is not None:
        broken = (hinges.offset != 0) & (hinges.are_constraints if moved is None else _broken(hinges, moved))
        if broken.any():
            sizes = term_sizes(*hinges[:2], x)
            suspects.append(Suspects(abs(hinges.matrix), sizes, broken & (sizes < SMALL / 10 * units.hinges)))
    if (cones := rest.cones) is not None and cones.offset.any():
        offsets, magnitudes = np.abs(cones.offset), abs(cones.matrix)
        sizes = cones.largest(magnitudes @ np.abs(x) + offsets)
        reached = sizes if moved is None else np.maximum(sizes, cones.largest(magnitudes @ np.abs(moved)))
        small = reached < SMALL / 10 * units.cones
        suspects.append(Suspects(magnitudes, sizes, small & (cones.largest(offsets) > 0)))
    return _limits(suspects)


def limits_from_end(units: Units, rest: Rest, x: Array, slopes: Array, unit: float, lenient: bool) -> Array | None:
    """Return how far each unknown can go from the answer ``x`` in the rows that it overlooks, if any.

    A penalty's row is overlooked if it lies above its tangent with the answer's ``slopes``. Terms that should be zero
    are mere noise, so a row without an offset counts as at least as large as any one of its unknowns could make it:
    by being as large as the others are, or if ``lenient``, as its unit.
    """
    suspects, reach = [], 1.0 if lenient else _extent(units, rest, x)
    if (hinges := rest.hinges) is not None:
        is_off = hinge_gaps(hinges.arguments(x), slopes, *hinges[2:]) > 10 * BROKEN * unit
        if (broken := np.where(hinges.are_constraints, _broken(hinges, x), is_off)).any():
            sizes = term_sizes(*hinges[:2], x)
            floors = reach * _least_effects(hinges.matrix, units) * (hinges.offset == 0)
            broken &= ~hinges.are_constraints | (hinges.violations(x) > BROKEN * floors)
            suspects.append(Suspects(abs(hinges.matrix), sizes, broken & (sizes < SMALL * units.hinges)))
    if (cones := rest.cones) is not None:
        slack, terms = cones.offset - cones.matrix @ x, term_sizes(*cones[:2], x)
        sizes = cones.largest(np.abs(slack) + 1e-6 * terms)
        if (small := (sizes > 0) & (sizes < SMALL * units.cones)).any():
            is_priced = cones.largest(abs(cones.matrix) @ (rest.linear != 0)) > 0
            reaches = np.where(is_priced | lenient, reach, 0.0) * (cones.largest(np.abs(cones.offset)) == 0)
            floors = -reaches * cones.largest(-_least_effects(cones.matrix, units))
            slack /= np.where(small, np.maximum(sizes, floors), np.inf)
            broken = cones.largest(np.abs(slack - projector(cones.kinds)(slack))) > 10 * BROKEN
            suspects.append(Suspects(abs(cones.matrix), sizes, broken))
    return _limits(suspects)


def _extent(units: Units, rest: Rest, x: Array) -> float:
    """Return the largest unknown that the rows hold, in its unit, or 1 if that is less."""
    held = sum(squared_norms(part.matrix, 0) for part in (rest.hinges, rest.cones) if part is not None) > 0
    return min(float(np.max(np.abs(x) / units.unknowns * held)), 1.0)


def _least_effects(matrix: Matrix, units: Units) -> Array:
    """Return the least that a unit of any of its unknowns changes each row."""
    entries, least = sparse.coo_array(matrix), np.full(matrix.shape[0], 1e150)
    entries.eliminate_zeros()
    np.minimum.at(least, entries.row, np.abs(entries.data) * units.unknowns[entries.col])
    return least


def _broken(hinges: Hinges, x: Array) -> Array:
    violations = hinges.violations(x)
    if not violations.any():
        return violations > 0
    return violations > BROKEN * term_sizes(*hinges[:2], x)


def _limits(suspects: list[Suspects]) -> Array | None:
    pulls = [magnitudes.T @ (1 / np.where(flagged, sizes, np.inf)) for magnitudes, sizes, flagged in suspects]
    pull = np.sum(pulls, axis=0)
    return np.divide(1, pull, out=np.full(len(pull), np.inf), where=pull > 0) if pull.any() else None
