import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import numpy as np
import pytest

import cvxrobust as cr
from tests.solvers.crosscheck_cases import base


def solved(backend, atom, constraints):
    def job(X, y):
        b = cp.Variable(X.shape[1])
        problem = cp.Problem(cp.Minimize(cp.sum(atom(y - X @ b)) + cp.norm1(b)), constraints(b))
        assert cr.solve(problem, backend).status == "optimal"
        return np.hstack([b.value, *(constraint.dual_value for constraint in problem.constraints)])

    return job


def fitted(name, **parameters):
    """The threads share the loss, the penalty and the constraints."""

    def job(X, y):
        model = getattr(cr, name)(**parameters).fit(X[:, 1:], y)
        return np.r_[model.coef_, model.intercept_, model.scale_]

    return job


@pytest.fixture
def frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


@pytest.mark.usefixtures("frequent_switches")
def test_fits_from_several_threads_match_those_from_one():
    jobs = [
        solved("auto", lambda r: cr.rsbn(r, 1.0), lambda b: [b >= 0, cp.sum(b) == 1]),
        solved("auto", cr.l1, lambda b: [cp.norm(b) <= 1]),
        solved("proximal", lambda r: cr.quantile(r, 0.8), lambda b: [cp.diff(b) >= 0]),
        solved("slsqp", lambda r: cr.huber(r, 1.0), lambda b: [b >= 0]),
        solved("CLARABEL", lambda r: cr.rsbn(r, 1.0), lambda b: [b >= 0]),
        fitted("MRegressor", loss=cr.RSBN(), penalty=cr.Lasso(0.05), constraints=[cr.SumTo(1)]),
        fitted("MRegressor", loss=cr.L1(), penalty=lambda b: 0.1 * cp.norm(b)),
        fitted("MMRegressor", random_state=0),
    ]
    tasks = [(job, base(seed)) for job in jobs for seed in range(4)]
    alone = [job(*data) for job, data in tasks]
    settings = list(warnings.filters), np.geterr()
    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(lambda task: task[0](*task[1]), tasks))
    for first, second in zip(alone, together, strict=True):
        np.testing.assert_allclose(second, first, rtol=1e-9, atol=1e-12)
    assert (warnings.filters, np.geterr()) == settings
