"""Regressions that the tests of reading, solving and comparing share."""

import cvxpy as cp
import numpy as np

import cvxrobust as cr

# Each takes the residual and its unit.
LOSSES = {
    "rsbn": lambda r, unit=1.0: cr.rsbn(r, 1.5 * unit),
    "huber": lambda r, unit=1.0: cr.huber(r, 1.2 * unit),
    "l1": lambda r, unit=1.0: cr.l1(r),
    "deadzone": lambda r, unit=1.0: cr.deadzone(r, 0.3 * unit),
    "quantile": lambda r, unit=1.0: cr.quantile(r, 0.3),
}


def base(rows=200, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 3))
    return X, 1 + X @ [2, -1, 0.5] + rng.standard_t(3, rows)


def regression(loss, X, y, unit=1.0, penalty=lambda b: 0, constraints=lambda b: []):
    """Return a problem, its slopes and its intercept."""
    b, c = cp.Variable(X.shape[1]), cp.Variable()
    objective = cp.sum(LOSSES[loss](y - X @ b - c, unit)) + penalty(b)
    return cp.Problem(cp.Minimize(objective), constraints(b)), b, c


def fit(loss, X, y, *args, backend="auto", **kwargs):
    """Return the intercept and the slopes of a fit that must be certified."""
    problem, b, c = regression(loss, X, y, *args, **kwargs)
    result = cr.solve(problem, backend)
    assert (result.status, result.backend) == ("optimal", "newton" if backend == "auto" else backend)
    assert result.optimality <= 1e-6
    return np.r_[c.value, b.value]


def stock_value(problem):
    """Return the optimum by CVXPY alone. It overwrites the variables."""
    twin = cp.Problem(problem.objective, problem.constraints)
    twin.solve(solver="CLARABEL", ignore_dpp=True)
    assert twin.status.startswith("optimal")
    return twin.value


def assert_duals_are_optimal(problem, tolerance=1e-5):
    """Check the duals' signs and that the Lagrangian's least value is the optimum; the other conditions follow."""
    sign = 1 if isinstance(problem.objective, cp.Minimize) else -1
    value, lagrangian = sign * problem.value, sign * problem.objective.expr
    for constraint in problem.constraints:
        dual = np.asarray(constraint.dual_value)
        if isinstance(constraint, cp.constraints.PSD):
            assert np.linalg.eigvalsh(dual).min() >= -1e-7
            lagrangian -= cp.sum(cp.multiply(dual, constraint.expr))
            continue
        assert dual.size == constraint.size
        if not isinstance(constraint, cp.constraints.Equality):
            assert dual.min() >= -1e-7
            dual = np.maximum(dual, 0)
        side = -1 if isinstance(constraint, cp.NonNeg) else 1
        lagrangian += side * cp.sum(cp.multiply(dual.reshape(constraint.shape), constraint.expr))
    assert abs(stock_value(cp.Problem(cp.Minimize(lagrangian))) - value) <= tolerance * max(abs(value), 1)
