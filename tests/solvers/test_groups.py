import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import cvxrobust as cr
from cvxrobust.solvers.reading.read_rest import read_rest


def data(seed, count, width):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, width)) + 0.5 * rng.normal(size=(count, 1))
    return X, X[:, :6] @ rng.normal(size=6) + rng.standard_t(3, count)


@settings(max_examples=25)
@given(st.integers(0, 1000), st.sampled_from([(60, 12), (40, 240), (300, 90)]), st.floats(0.01, 1.0))
def test_a_group_lasso_meets_the_optimality_conditions(seed, shape, strength):
    X, y = data(seed, *shape)
    weights = np.random.default_rng(seed).lognormal(size=shape[1])
    model = cr.MRegressor(cr.Huber(1.0), penalty=cr.GroupLasso(strength, groups=3, weights=weights)).fit(X, y)
    slopes = np.clip(y - model.predict(X), -1, 1)
    pulls, values = (X.T @ slopes / len(y) / strength / weights).reshape(-1, 3), (weights * model.coef_).reshape(-1, 3)
    used = values.any(axis=1)
    assert abs(slopes.mean()) < 1e-7
    assert_allclose(pulls[used], values[used] / np.linalg.norm(values[used], axis=1, keepdims=True), atol=1e-5)
    assert np.all(np.linalg.norm(pulls[~used], axis=1) <= 1 + 1e-6)


@pytest.mark.parametrize("atom", [lambda r: cr.huber(r, 1.0), cr.l1])
def test_cones_outside_the_working_set_get_their_duals(atom):
    X, y = data(0, 50, 120)
    b, t = cp.Variable(120), cp.Variable(40)
    cones, signs = cp.SOC(t, cp.reshape(b, (3, 40), order="F"), axis=0), b[::2] >= 0
    problem = cp.Problem(cp.Minimize(cp.sum(atom(y - X @ b)) + 12 * cp.sum(t) + cp.norm1(b)), [cones, signs])
    value = problem.solve("CLARABEL")
    assert cr.solve(problem, "newton").value == pytest.approx(value, rel=1e-7)
    assert 0 < np.count_nonzero(t.value) < 20
    heads, members = cones.dual_value
    assert_allclose(heads, 12, rtol=1e-6)
    assert np.all(np.linalg.norm(members, axis=0) <= heads * (1 + 1e-6))
    lagrangian = cp.sum(atom(y - X @ b)) + cp.norm1(b) - members.ravel("F") @ b - signs.dual_value @ b[::2]
    assert cp.Problem(cp.Minimize(lagrangian), [cp.abs(b) <= 10]).solve("CLARABEL") == pytest.approx(value, rel=1e-5)


@pytest.mark.parametrize(
    ("penalty", "constraints", "is_grouped"),
    [
        (lambda b: cp.norm(b[:2]) + 3 * cp.norm(2 * b[2:]), lambda b: [cp.sum(b) == 1], True),
        (lambda b: cp.norm(b[:3]) + cp.norm(b[2:]), lambda b: [], False),
        (lambda b: cp.norm(b - 1), lambda b: [], False),
        (lambda b: cp.norm(cp.diff(b)), lambda b: [], False),
        (lambda b: cp.norm(b[:2]), lambda b: [cp.norm(b[2:]) <= 1], False),
    ],
)
def test_only_separate_norms_with_a_price_are_groups(penalty, constraints, is_grouped):
    b = cp.Variable(4)
    assert (read_rest([b], penalty(b), constraints(b)).groups is not None) == is_grouped
