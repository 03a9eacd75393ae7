"""Newton's method, the proximal point method and Clarabel agree, over losses, weights and rests."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cvxrobust as cr
from tests.solvers.problems import LOSSES, assert_duals_are_optimal, stock_value

RESTS = {
    "lasso": lambda b: (6 * cp.norm1(b), [b <= 0.8]),
    "group lasso": lambda b: (8 * (cp.norm2(b[:3]) + cp.norm2(b[3:])), []),
    "total variation": lambda b: (5 * cp.tv(b), [b[0] + b[1] == 1]),
    "simplex": lambda b: (0, [b >= 0, cp.sum(b) == 1]),
    "norm ball": lambda b: (0, [cp.norm2(b) <= 0.8]),
    "monotone": lambda b: (0, [cp.diff(b) >= 0]),
    "entropy": lambda b: (-8 * cp.sum(cp.entr(b)), [cp.sum(b) == 1]),
    "semidefinite": lambda b: (0, [b[np.array([[0, 1, 2], [1, 3, 4], [2, 4, 5]])] >> 0]),
}


@pytest.mark.parametrize("rest", RESTS)
@settings(max_examples=6)
@given(loss=st.sampled_from(list(LOSSES)), is_weighted=st.booleans(), seed=st.integers(0, 10_000))
def test_three_methods_agree_and_the_duals_are_optimal(rest, loss, is_weighted, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(70, 6))
    y = 1 + X @ rng.normal(scale=0.6, size=6) + rng.standard_t(2, 70)
    weights = rng.integers(0, 4, 70) * rng.uniform(0.5, 1, 70) if is_weighted else np.ones(70)
    b, c = cp.Variable(6), cp.Variable()
    penalty, constraints = RESTS[rest](b)
    problem = cp.Problem(cp.Minimize(weights @ LOSSES[loss](y - X @ b - c) + penalty), constraints)

    expected = stock_value(problem)
    for backend in ("proximal", "newton"):
        result = cr.solve(problem, backend, warm_start=False)
        assert result.status == "optimal"
        assert result.value == pytest.approx(expected, rel=3e-6)
        assert all(np.max(constraint.violation()) < 1e-6 for constraint in constraints)
    assert_duals_are_optimal(problem)
