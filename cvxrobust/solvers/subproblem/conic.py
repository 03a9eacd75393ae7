"""Clarabel on a scaled program: for cones, and to tell infeasible from unbounded where other methods fail."""

import numpy as np
from scipy import sparse

from cvxrobust.losses import Array
from cvxrobust.solvers.subproblem.scaling import Point, Program

VERDICTS = {
    "PrimalInfeasible": "infeasible",
    "AlmostPrimalInfeasible": "infeasible",
    "DualInfeasible": "unbounded",
    "AlmostDualInfeasible": "unbounded",
}


def conic(program: Program, cautious: bool) -> tuple[Point, str]:
    """Return Clarabel's answer, and "infeasible", "unbounded" or "optimal" (which the caller must check).

    A hinge becomes its linear piece at the start, plus a price on crossing its kink. So a far kink leaves only a
    slack inequality, which is divided by its own distance, and no huge number reaches the solver.
    """
    hinges, cones, size = program.all_hinges, program.rest.cones, program.rest.size
    count, spread = len(hinges.offset), hinges.high - hinges.low
    equal = np.isinf(hinges.low) & np.isinf(hinges.high)
    from_high = np.isfinite(hinges.high) & ((hinges.offset < 0) | np.isinf(hinges.low))
    base = np.where(equal, 0.0, np.where(from_high, hinges.high, hinges.low))
    turn = np.where(from_high, -1.0, 1.0)
    factor = turn / np.where(equal, 1.0, np.maximum(turn * hinges.offset, 1.0))
    soft, priced = np.flatnonzero(hinges.softness > 0), np.flatnonzero(spread < np.inf)
    root = np.sqrt(hinges.softness[soft])

    # Unknowns: the step, the soft hinges' give, the crossings. Rows: equalities, inequalities, crossings >= 0, cones.
    gives, crossings = size + np.arange(len(soft)), size + len(soft) + np.arange(len(priced))
    place = np.argsort(np.argsort(~equal, kind="stable"))
    linear_rows = count + len(priced)
    row, column, value = _entries(hinges.matrix)
    entries = [
        (place[row], column, value * factor[row]),
        (place[soft], gives, -root * factor[soft]),
        (place[priced], crossings, -np.abs(factor[priced])),
        (count + np.arange(len(priced)), crossings, -np.ones(len(priced))),
    ]
    offset = np.zeros(linear_rows)
    offset[place] = hinges.offset * factor
    kinds = [("ZeroConeT", (int(equal.sum()),)), ("NonnegativeConeT", (linear_rows - int(equal.sum()),))]
    if cones is not None:
        row, column, value = _entries(cones.matrix)
        shrink = 1 / np.maximum(cones.largest(np.abs(cones.offset)) / 100, 1)  # the largest offset sets all tolerances
        entries.append((linear_rows + row, column, value * shrink[row]))
        offset = np.concatenate([offset, cones.offset * shrink])
        kinds += [kind[:2] for kind in cones.kinds]
    linear = np.concatenate([program.rest.linear + hinges.matrix.T @ base, -root * base[soft], spread[priced]])
    row, column, value = _entries(program.hessian)
    upper = row <= column
    curvature = [(row[upper], column[upper], value[upper]), (gives, gives, np.ones(len(gives)))]

    x, z, infeasibility, verdict = _clarabel(curvature, linear, entries, offset, kinds, cautious)
    duals = z[linear_rows:] if cones is None else z[linear_rows:] * shrink
    with np.errstate(all="ignore"):  # a failed solve may return anything
        point = program.checked(x[:size], base + factor * z[place], duals)
    return point._replace(error=max(point.error, infeasibility)), verdict


def _entries(matrix: Array) -> tuple[Array, Array, Array]:
    if isinstance(matrix, np.ndarray):
        row, column = np.nonzero(matrix)
        return row, column, matrix[row, column]
    matrix = matrix.tocoo()
    return matrix.row, matrix.col, matrix.data


def _clarabel(
    curvature: list, linear: Array, entries: list, offset: Array, kinds: list, cautious: bool
) -> tuple[Array, Array, float, str]:
    import clarabel

    def assembled(parts: list, height: int) -> sparse.csc_array:
        row, column, value = map(np.concatenate, zip(*parts, strict=True))
        return sparse.csc_array((value, (row, column)), shape=(height, len(linear)))

    settings = clarabel.DefaultSettings()
    settings.verbose = False
    settings.tol_gap_abs, settings.tol_gap_rel, settings.tol_feas = 1e-10, 1e-10, 1e-9
    if cautious:
        settings.equilibrate_enable, settings.max_step_fraction = False, 0.8
    cones = [getattr(clarabel, name)(*arguments) for name, arguments in kinds]
    P, A = assembled(curvature, len(linear)), assembled(entries, len(offset))
    answer = clarabel.DefaultSolver(P, linear, A, offset, cones, settings).solve()
    return np.array(answer.x), np.array(answer.z), answer.r_prim, VERDICTS.get(str(answer.status), "optimal")
