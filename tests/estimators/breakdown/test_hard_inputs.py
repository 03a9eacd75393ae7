from functools import reduce

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from cvxrobust import MMRegressor, SRegressor
from cvxrobust.solvers.rest import Rest
from cvxrobust.solvers.rows import Rows, RowSource, add
from tests.estimators.breakdown.cases import base, every_estimator, factor, m_scale, unknowns

pytestmark = pytest.mark.filterwarnings("error")
held_or_not = pytest.mark.parametrize("constraints", [None, lambda b: [b[0] >= 0]], ids=["free", "held"])


@every_estimator
@held_or_not
def test_timestamps(estimator, constraints):
    rng = np.random.default_rng(0)
    elapsed = rng.uniform(0, 6e4, size=200)
    model = estimator(constraints=constraints).fit(
        1.6e12 + elapsed[:, None], 3e-4 * elapsed + 0.1 * rng.normal(size=200)
    )
    assert model.coef_[0] == pytest.approx(3e-4, rel=0.01)
    assert model.scale_ == pytest.approx(0.1, rel=0.2)


@every_estimator
def test_units_and_gross_errors(estimator):
    X, y = base()
    y[0] = 1e3
    expected, units = unknowns(estimator().fit(X, y)), np.array([1e-6, 1, 1e6])
    for unit in (1e9, 1e-8):
        assert_allclose(unknowns(estimator().fit(X * units, y * unit)) * [*units, 1] / unit, expected, atol=1e-6)
    for wild in (1e15, 9.97e36, -1e300):
        assert_allclose(unknowns(estimator().fit(X, np.r_[wild, y[1:]])), expected, atol=1e-6)


@held_or_not
@pytest.mark.parametrize("n", [200, 12_000])
@pytest.mark.parametrize("wild", [1e9, 9.97e36])
@pytest.mark.parametrize("columns", [[1], [0, 1, 2]])
def test_fill_values_in_x(constraints, n, wild, columns):
    X, y = base(n)
    y[: n // 20] = 1e3
    expected = unknowns(MMRegressor().fit(X, y))
    X[: n // 20, columns] = wild
    assert_allclose(unknowns(MMRegressor(constraints=constraints).fit(X, y)), expected, atol=1e-5)


def test_units_under_constraints():
    X, y = base()
    expected = MMRegressor(constraints=lambda b: [b >= 0, cp.sum(b) == 1]).fit(X, y).coef_
    for unit in (1e-3, 1e9):
        model = MMRegressor(constraints=lambda b: [b >= 0, cp.sum(b) == 1]).fit(unit * X, unit * y)
        assert_allclose(model.coef_, expected, atol=1e-6)
    assert expected[1] == 0


@every_estimator
@held_or_not
@pytest.mark.parametrize("n", [30, 12_000])
def test_exact_fit(estimator, constraints, n):
    x = np.arange(n) / 7
    wrong = np.arange(n) % 10 == 3
    model = estimator(constraints=constraints).fit(x[:, None], 3 + 2 * x + wrong * (5 + np.cos(x)))
    assert_allclose(unknowns(model), [2, 3], rtol=1e-9)
    assert (model.scale_, model.status_) == (0, "optimal")
    assert_array_equal(model.weights_, ~wrong)


@every_estimator
@pytest.mark.parametrize("value", [0.0, 4.2])
def test_constant_response(estimator, value):
    model = estimator().fit(base()[0], np.full(200, value))
    assert_allclose(unknowns(model), [0, 0, 0, value], atol=1e-13)
    assert model.scale_ == 0


@every_estimator
def test_ties_and_the_way_round_them(estimator):
    X, y = base()
    y[:134] = 0
    with pytest.warns(UserWarning, match="67% of y is tied at 0.*breakdown"):
        model = estimator().fit(X, y)
    assert_allclose(unknowns(model), 0, atol=1e-13)
    assert model.scale_ == 0


@every_estimator
def test_rare_levels_give_one_slope_for_every_seed(estimator):
    X, y = factor([3] * 20 + [90])
    slopes = [estimator(random_state=seed).fit(X, y).coef_[0] for seed in range(3)]
    assert np.ptp(slopes) < 1e-6
    assert slopes[0] == pytest.approx(2, abs=0.4)


@pytest.mark.parametrize("sizes", [[99_995, 5], [5, 99_995]], ids=["dummy", "baseline"])
def test_level_of_five_rows_among_many(sizes):
    X, y = factor(sizes, outliers=0)
    rare = np.flatnonzero(X[:, 1] == (sizes[1] == 5))
    y[rare] = 50 + 2 * X[rare, 0] + [0.1, -0.1, 0, 1000, -300]
    order = np.argsort(y)
    model = MMRegressor().fit(X[order], y[order])
    assert_allclose(model.predict(X[rare]), 50 + 2 * X[rare, 0], atol=0.05)


@every_estimator
def test_aliased_columns(estimator):
    X, y = base()
    dummies = np.eye(2)[(np.arange(200) < 30) * 1]
    wide, expected = np.column_stack([X, dummies, X[:, 0]]), np.column_stack([X, dummies[:, 0]])
    with pytest.warns(UserWarning, match="aliased"):
        model = estimator().fit(wide, y)
    assert_allclose(model.predict(wide), estimator().fit(expected, y).predict(expected), atol=1e-6)
    assert model.summary(wide, y).table["std_error"].isna().sum() == len(model.aliased_) == 2


def test_aliased_columns_under_constraints():
    X, y = base()
    dummies = np.eye(4)[np.arange(200) % 4]
    full, reduced = np.column_stack([dummies, X]), np.column_stack([dummies[:, 1:], X])
    model = MMRegressor(constraints=lambda b: [cp.sum(b[:4]) == 0]).fit(full, y)
    assert_allclose(model.predict(full), MMRegressor().fit(reduced, y).predict(reduced), atol=1e-5)


@every_estimator
def test_weights(estimator):
    X, y = base()
    counts = np.random.default_rng(0).integers(4, size=200)
    repeated, weighted = estimator().fit(X.repeat(counts, 0), y.repeat(counts)), estimator().fit(X, y, counts)
    assert_allclose([*unknowns(weighted), weighted.scale_], [*unknowns(repeated), repeated.scale_], atol=1e-6)
    assert_allclose(estimator().fit(X, y, np.full(200, 0.005)).coef_, estimator().fit(X, y).coef_, atol=1e-6)


def test_a_few_heavy_rows_outweigh_many_light_ones():
    X, y = base(20_000)
    heavy = np.arange(20_000) % 400 == 7
    model = MMRegressor().fit(X, np.where(heavy, y, 100 - 20 * y), np.where(heavy, 2000.0, 1.0))
    assert_allclose(model.coef_, [2, -1, 0.5], atol=0.5)


@every_estimator
def test_bad_leverage(estimator):
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    y = 2 * x + 0.5 * rng.normal(size=200)
    x[:30], y[:30] = 10, -10
    assert estimator().fit(x[:, None], y).coef_[0] == pytest.approx(2, abs=0.2)


@every_estimator
def test_lasso_gives_exact_zeros(estimator):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 30))
    y = X[:, :3] @ [3.0, 2.0, 2.0] + 0.5 * rng.normal(size=200)
    X[:20], y[:20] = X[:20] + 5, -50
    model = estimator(penalty=lambda b: 0.3 * cp.norm1(b), constraints=lambda b: [b >= 0]).fit(X, y)
    assert_allclose(model.coef_[:3], [3, 2, 2], atol=0.6)
    assert np.count_nonzero(model.coef_) <= 6


@pytest.mark.parametrize(("estimator", "strength"), [(MMRegressor, 0.2), (MMRegressor, 0.01), (SRegressor, 0.2)])
def test_more_columns_than_rows(estimator, strength):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 120))
    y = X[:, :3] @ [3.0, -3.0, 3.0] + 0.5 * rng.normal(size=80) + 30 * (np.arange(80) < 8)
    model = estimator(penalty=lambda b: strength * cp.norm1(b)).fit(X, y)
    assert 0.25 < model.scale_ < 5
    assert_allclose(model.coef_[:3], [3, -3, 3], atol=1)
    with pytest.raises(ValueError, match="more columns than rows"):
        estimator().fit(X, y)


def test_failures_are_reported():
    X, y = base()
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert MMRegressor(max_iter=1).fit(X, y).status_ == "user_limit"
    with pytest.raises(ValueError, match="infeasible"):
        MMRegressor(constraints=lambda b: [b >= 1, cp.sum(b) == 0]).fit(X, y)
    with pytest.raises(ValueError, match="convex"):
        MMRegressor(penalty=lambda b: -cp.norm1(b)).fit(X, y)


@pytest.mark.parametrize("n", [300, 12_000])
def test_containers(n, tmp_path):
    X, y = base(n)
    X[np.abs(X) < 1] = 0
    expected = unknowns(MMRegressor().fit(X, y))
    np.save(tmp_path / "X.npy", X)
    for other in (sparse.csr_array(X), np.asfortranarray(X), np.load(tmp_path / "X.npy", mmap_mode="r")):
        assert_allclose(unknowns(MMRegressor().fit(other, y)), expected, atol=1e-7)
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).assign(y=y)
    assert_allclose(unknowns(MMRegressor(formula="y ~ a + b + c").fit(frame)), expected, atol=1e-7)


class Remote(RowSource):
    """Uneven blocks that can be reached only by passes, which are counted."""

    is_local, passes = False, 0
    count, width = property(lambda self: self.rows.count), property(lambda self: self.rows.width)

    def __init__(self, rows, ends):
        self.rows, self.ends = rows, ends

    def reduce(self, function, merge=add):
        self.passes += 1
        spans = zip([0, *self.ends], [*self.ends, self.count], strict=True)
        return reduce(merge, (function(self.rows._select(slice(start, stop), start)) for start, stop in spans))


def test_rows_reached_only_by_passes():
    X, y = base(50_000)
    y[::5] += 30
    remote = Remote(Rows(X, y, intercept=True), [10, 10, 31_000])
    fit = MMRegressor()._fit(remote, Rest.empty(4))
    assert remote.passes <= 22
    assert_allclose(fit.x, unknowns(MMRegressor().fit(X, y)), atol=1e-7)
    first = SRegressor().fit(X, y)
    assert fit.scale * 1.547645 == pytest.approx(m_scale(y - first.predict(X), 0.5 * (1 - 4 / len(y))), rel=1e-7)


def test_exact_fit_that_breaks_the_constraints():
    X = 1.0 * (np.random.default_rng(0).random((300, 2)) < 0.05)
    model = MMRegressor(constraints=lambda b: [b >= 0, cp.sum(b) == 1])
    with pytest.warns(UserWarning, match="tied"):
        model.fit(X, X @ [0.9, 0.8])
    assert model.coef_.sum() == pytest.approx(1)
    assert model.intercept_ == pytest.approx(0, abs=1e-12)


def test_bad_leverage_in_one_of_very_many_columns():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1000, 150)), rng.normal(size=1000)
    X[:100, 0] -= 10
    y[:100] += 30
    assert abs(MMRegressor().fit(X, y).coef_[0]) < 0.2
