"""Problems, and an independent solution of them, for the tests of the proximal and SLSQP backends."""

import cvxpy as cp
import numpy as np

from cvxrobust.atoms import atom_of
from cvxrobust.losses import L1, RSBN, DeadZone, Huber, Quantile, Squared
from cvxrobust.solvers.reading.read_rest import read_rest
from cvxrobust.solvers.rest import Rest
from cvxrobust.solvers.rows import Rows, Term

SMOOTH = [RSBN(1.0), Huber(1.0), Huber(0.01)]
ROBUST = [*SMOOTH, L1(), Quantile(0.8), DeadZone(0.5)]

POLYHEDRAL = {
    "none": lambda b: (None, []),
    "lasso": lambda b: (8 * cp.norm1(b), []),
    "elastic net": lambda b: (4 * cp.norm1(b) + 3 * cp.sum_squares(b), [b <= 1]),
    "total variation": lambda b: (8 * cp.norm1(cp.diff(b)), []),
    "simplex": lambda b: (None, [b >= 0, cp.sum(b) == 1]),
    "monotone": lambda b: (None, [cp.diff(b) >= 0]),
    "largest": lambda b: (9 * cp.max(cp.abs(b)) + cp.sum_squares(cp.diff(b)), []),
    "redundant": lambda b: (None, [cp.sum(b) == 1, 2 * cp.sum(b) == 2, b[0] == b[1]]),
}
CONIC = {
    "group lasso": lambda b: (10 * sum(cp.norm(b[i : i + 3]) for i in (0, 3, 6)), []),
    "ball": lambda b: (None, [cp.norm(b) <= 1]),
    "entropy": lambda b: (-10 * cp.sum(cp.entr(b)), [cp.sum(b) == 1]),
    "semidefinite": lambda b: (None, [cp.reshape(b, (3, 3), order="F") >> 0]),
    "power": lambda b: (None, [cp.PowCone3D(b[0], b[1], b[2] + 2, 0.3)]),
}


def random_rows(seed, count=60, width=9):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, width))
    y = X @ (rng.normal(size=width) * (rng.random(width) < 0.6)) + rng.standard_t(3, count)
    return Rows(X, y, rng.integers(0, 4, count).astype(float))


def base(seed=0):
    """An intercept, three normal columns and t3 noise."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(200), rng.normal(size=(200, 3))])
    return X, X @ [1, 2, -1, 0.5] + rng.standard_t(3, 200)


def rest_of(model, width):
    b = cp.Variable(width)
    return read_rest([b], *model(b))


def fit(backend, X, y, loss, model=None, **options):
    rest = Rest.empty(X.shape[1]) if model is None else rest_of(model, X.shape[1])
    solution = backend([Term(Rows(X, y), loss)], rest, **options)
    assert solution.status == "optimal"
    return solution.x[: X.shape[1]]


def assert_as_good_as_clarabel(x, rows, loss, model):
    """Check that ``x`` is feasible, and that its exact objective is no worse than that of Clarabel's answer."""
    b = cp.Variable(rows.width)
    penalty, constraints = model(b)
    residuals = rows.y - rows.X @ b
    losses = cp.square(residuals) if isinstance(loss, Squared) else atom_of(loss, residuals)
    objective = rows.weigh(np.ones(rows.count)) @ losses + (0 if penalty is None else penalty)
    cp.Problem(cp.Minimize(objective), constraints).solve("CLARABEL", tol_gap_rel=1e-10, tol_feas=1e-10)
    # What Clarabel gains by breaking the constraints a little is not held against x.
    linear = [each for each in constraints if isinstance(each, cp.constraints.Inequality | cp.constraints.Equality)]
    best = objective.value + sum(np.sum(np.abs(each.dual_value) * each.violation()) for each in linear)
    b.value = x[: rows.width]
    if not np.isfinite(objective.value):  # rounding may leave the entropy's domain
        b.value = np.where(np.abs(b.value) < 1e-9, 0, b.value)
    assert objective.value <= best + 1e-8 * abs(best)
    if model is not CONIC["power"]:
        assert all(np.max(constraint.violation()) < 1e-8 for constraint in constraints)
    else:
        assert abs(x[2] + 2) <= max(x[0], 0) ** 0.3 * max(x[1], 0) ** 0.7 + 1e-8
