import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model

import cvxrobust as cr

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(120, 6)), columns=list("abcdef"))
Y = 5 + X.to_numpy() @ [2, 2, -1, 0, 0, 0] + RNG.standard_t(3, 120)
W = np.array([0, 1, 2, 3, 1, 1.0])


def sparse_truth(n=200, p=30):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(n, p))
    return X, 1 + X[:, :3] @ [3, 2, 1.5] + rng.standard_t(3, n)


def halves(b):
    return cp.norm2(b[:3]) + cp.norm2(b[3:])


@pytest.mark.parametrize(
    ("penalty", "constraint", "written", "conditions"),
    [
        (cr.Lasso(0.1, W), None, lambda b: 0.1 * W @ cp.abs(b), None),
        (cr.Lasso(0.1, {"a": np.inf}), None, lambda b: 0.1 * cp.norm1(b), lambda b: [b[0] == 0]),
        (cr.Lasso(0.3, columns=["c", "a"]), None, lambda b: 0.3 * cp.norm1(b[[0, 2]]), None),
        (cr.Ridge(0.4, W), None, lambda b: 0.2 * W @ b**2, None),
        (cr.ElasticNet(0.4, 0.25), None, lambda b: 0.1 * cp.norm1(b) + 0.15 * cp.sum_squares(b), None),
        (cr.GroupLasso(0.3, 3), None, lambda b: 0.3 * halves(b), None),
        (cr.GroupLasso(0.3, list("pppqqq"), [2, 2]), None, lambda b: 0.6 * halves(b), None),
        (cr.GroupLasso(0.3, [list("abc"), [3, 4, 5]]), None, lambda b: 0.3 * halves(b), None),
        ([cr.FusedLasso(0.2), cr.Lasso(0.1)], None, lambda b: 0.2 * cp.tv(b) + 0.1 * cp.norm1(b), None),
        (lambda b: cp.norm_inf(b[["a", "c"]]), None, lambda b: cp.norm_inf(b[[0, 2]]), None),
        (None, [cr.Bounds(0, 0.6), cr.SumTo()], None, lambda b: [b >= 0, b <= 0.6, cp.sum(b) == 1]),
        (None, cr.Bounds(upper={"b": 1}), None, lambda b: [b[1] <= 1]),
        (None, [cr.Monotone(increasing=False)], None, lambda b: [cp.diff(b) <= 0]),
        (None, [cr.Monotone(["b", "c"])], None, lambda b: [b[1] <= b[2]]),
        (None, lambda b: [b["c"] >= 0, cp.norm2(b) <= 1], None, lambda b: [b[2] >= 0, cp.norm2(b) <= 1]),
    ],
)
def test_side_conditions_mean_what_cvxpy_says(penalty, constraint, written, conditions):
    model = cr.MRegressor(cr.Huber(1.0), penalty=penalty, constraints=constraint).fit(X, Y)
    b, intercept = cp.Variable(6), cp.Variable()
    objective = cp.mean(cp.huber(Y - X.to_numpy() @ b - intercept)) / 2 + (written(b) if written else 0)
    cp.Problem(cp.Minimize(objective), conditions(b) if conditions else []).solve("CLARABEL")
    assert_allclose([*model.coef_, model.intercept_], [*b.value, intercept.value], atol=2e-4)


@pytest.mark.parametrize("shape", [(200, 30), (40, 100)])
def test_squared_loss_is_scikit_learns(shape):
    X, y = sparse_truth(*shape)
    for ours, theirs in [(cr.Lasso(0.2), linear_model.Lasso(0.2)), (cr.ElasticNet(0.2), linear_model.ElasticNet(0.2))]:
        expected = theirs.set_params(tol=1e-13, max_iter=10**5).fit(X, y).coef_
        assert_allclose(cr.MRegressor(cr.Squared(), penalty=ours).fit(X, y).coef_, expected, atol=1e-8)


def test_huber_lasso_is_skglms():
    import skglm

    X, y = sparse_truth()
    solver = skglm.solvers.AndersonCD(tol=1e-12)
    theirs = skglm.GeneralizedLinearEstimator(skglm.datafits.Huber(1.0), skglm.penalties.L1(0.1), solver).fit(X, y)
    ours = cr.MRegressor(cr.Huber(1.0), penalty=cr.Lasso(0.1)).fit(X, y)
    values = [cr.Huber(1.0).rho(y - m.predict(X)).mean() / 2 + 0.1 * np.abs(m.coef_).sum() for m in (ours, theirs)]
    assert_allclose(*values, rtol=1e-8)


@pytest.mark.parametrize("constraints", [None, [cr.Bounds(0, 2)], [cr.SumTo(5)]])
def test_zeros_and_bounds_are_exact(constraints):
    coef = cr.MRegressor(cr.Huber(), penalty=cr.Lasso(0.3), constraints=constraints).fit(*sparse_truth()).coef_
    assert coef[:3].min() > 1
    assert np.count_nonzero(coef) == np.count_nonzero(np.abs(coef) > 1e-4) <= 4
    assert (coef.max() == 2) == (constraints == [cr.Bounds(0, 2)])


def test_a_term_stands_for_its_columns():
    frame = X.assign(y=Y, g=np.arange(120) % 4)
    model = cr.MRegressor(formula="y ~ a + C(g)", penalty=cr.GroupLasso(0.3)).fit(frame)
    assert np.flatnonzero(model.coef_).tolist() == [0]
    model.set_params(penalty=None, constraints=lambda b: b["C(g)"] >= 1).fit(frame)
    assert model.coef_[1:].min() == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"constraints": [cr.Bounds(lower=1), cr.SumTo(1)]}, "infeasible"),
        ({"constraints": [cr.Bounds(1, 0)]}, "infeasible"),
        ({"penalty": lambda b: cp.sum(cp.sqrt(b))}, "(?i)power|sqrt"),
        ({"constraints": lambda b: [b["z"] >= 0]}, "no coefficient named 'z'"),
        ({"penalty": cr.Lasso(1, [1, 2])}, "weights has shape"),
        ({"penalty": cr.Lasso(1, -W)}, "negative"),
        ({"penalty": lambda b: 2 * cp.abs(b)}, "scalar"),
    ],
)
def test_errors_name_their_cause(options, message):
    with pytest.raises(ValueError, match=message):
        cr.MRegressor(**options).fit(X, Y)


def test_ready_made_ones_pickle():
    parts = [cr.Lasso(2), cr.Ridge(), cr.GroupLasso(1, 2), cr.FusedLasso(), cr.Bounds(0), cr.SumTo(), cr.Monotone()]
    assert pickle.loads(pickle.dumps(parts)) == parts
