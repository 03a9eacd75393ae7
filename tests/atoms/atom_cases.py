"""The atoms and the data that the tests of this folder share."""

import cvxpy as cp
import numpy as np
import pytest

import cvxrobust as cr

WITH_DELTA = {
    "rsbn": cr.rsbn,
    "rsbn-soc": lambda x, delta: cr.rsbn(x, delta, form="soc"),
    "huber": cr.huber,
    "deadzone": cr.deadzone,
}
ATOMS = {**WITH_DELTA, "l1": lambda x, delta: cr.l1(x), "quantile": lambda x, delta: cr.quantile(x, 0.3)}
every_atom = pytest.mark.parametrize("atom", ATOMS.values(), ids=ATOMS)
every_atom_with_delta = pytest.mark.parametrize("atom", WITH_DELTA.values(), ids=WITH_DELTA)


def regression(rows=200, seed=0):
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(rows), rng.normal(size=(rows, 3))])
    return X, X @ [1, 2, -1, 0.5] + rng.standard_t(3, rows)


def fit(atom, X, y, delta=1.0, constraints=lambda beta: [], solve=cp.Problem.solve):
    beta = cp.Variable(X.shape[1])
    problem = cp.Problem(cp.Minimize(cp.sum(atom(y - X @ beta, delta))), constraints(beta))
    solve(problem)
    assert problem.status in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE)
    return beta.value
