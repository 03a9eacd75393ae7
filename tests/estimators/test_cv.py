import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose
from sklearn.linear_model import LassoCV
from sklearn.model_selection import KFold, LeaveOneGroupOut, PredefinedSplit

import cvxrobust as cr
from cvxrobust.estimators.path import held_out_losses


def data(n=100, p=10, outlier=50.0):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    return X, 1 + X[:, :3] @ [3, -2, 2] + 0.5 * rng.normal(size=n) + outlier * (np.arange(n) % 12 == 0)


def test_squared_loss_is_lasso_cv():
    X, y = data(outlier=0)
    ours = cr.MRegressorCV(cr.Squared(), strengths=12, cv=KFold(4), rule="min").fit(X, y)
    theirs = LassoCV(alphas=ours.strengths_, cv=KFold(4), tol=1e-12).fit(X, y)
    assert_allclose(2 * ours.cv_losses_, theirs.mse_path_, rtol=1e-7)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-8)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"loss": cr.Quantile(0.7)},
        {"penalty": cr.ElasticNet()},
        {"penalty": cr.GroupLasso(groups=2)},
        {"penalty": lambda b: 7 * cp.norm1(b)},
        {"constraints": [cr.Bounds(upper=0)]},
        {"constraints": [cr.SumTo(0)]},
    ],
)
def test_the_path_starts_where_everything_is_zero(options):
    X, y = data()
    model = cr.MRegressorCV(strengths=5, cv=2, **options).fit(X, y)
    assert_allclose(model.coef_path_[0], 0, atol=1e-4)
    assert np.abs(model.set_params(strengths=[0.9 * model.strengths_[0]]).fit(X, y).coef_).max() > 1e-3


@pytest.mark.parametrize("shape", [(100, 10), (80, 200)])
@pytest.mark.parametrize("constraints", [None, [cr.SumTo(3)]])
def test_recovery_under_outliers(shape, constraints):
    X, y = data(*shape)
    model = cr.MRegressorCV(strengths=12, cv=3, constraints=constraints).fit(X, y)
    assert_allclose(model.coef_, np.append([3, -2, 2], np.zeros(shape[1] - 3)), atol=0.7)
    assert model.scale_ > 0.2
    assert model.strength_ == model.strength_1se_ >= model.strength_min_
    single = cr.MRegressor(penalty=cr.Lasso(model.strength_), constraints=constraints).fit(X, y)
    assert_allclose(model.coef_, single.coef_, atol=1e-6)


def test_the_choice_ignores_units_order_and_the_size_of_outliers():
    X, y = data()
    plain = cr.MRegressorCV(strengths=8).fit(X, y)
    far = cr.MRegressorCV(strengths=8, n_jobs=2)
    with parallel_config("threading"):
        far.fit(X[::-1], 1e-6 * np.where(y > 25, 1e30 * y, y)[::-1])
    assert_allclose(far.cv_losses_ * 1e12, plain.cv_losses_, rtol=1e-5)
    assert_allclose(far.coef_ * 1e6, plain.coef_, atol=1e-6)


@pytest.mark.parametrize("penalty", [cr.Ridge(), cr.FusedLasso()])
def test_other_paths_hold_the_best_strength(penalty):
    model = cr.MRegressorCV(penalty=penalty, strengths=10, cv=3).fit(*data())
    assert model.cv_mean_[0] > 3 * model.cv_mean_.min()
    assert_allclose(model.coef_[:3], [3, -2, 2], atol=0.6)


@pytest.mark.filterwarnings("ignore:The formula dropped")
def test_splitters_groups_and_dropped_rows():
    X, y = data(p=3)
    frame = pd.DataFrame(X, columns=list("abc")).assign(y=np.append(np.nan, y[1:]), site=np.arange(100) // 34)
    model = cr.MRegressorCV(formula="y ~ a + b + c", strengths=4, cv=LeaveOneGroupOut())
    by_name = model.fit(frame, groups="site").cv_losses_
    assert_allclose(model.set_params(cv=list(PredefinedSplit(frame.site).split())).fit(frame).cv_losses_, by_name)
    assert_allclose(model.set_params(cv=PredefinedSplit(frame.site)).fit(frame).cv_losses_, by_name)


@pytest.mark.parametrize("options", [{"penalty": None}, {"rule": "best"}, {"strengths": [0.0]}, {"cv": 1}])
def test_errors_name_the_parameter(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        cr.MRegressorCV(**options).fit(*data())


@pytest.mark.parametrize("penalty", [cr.Lasso(), cr.Ridge()])
def test_the_path_reaches_columns_in_small_units(penalty):
    X, y = data(p=3)
    units = np.array([1e-6, 1, 1e6])
    model = cr.MRegressorCV(penalty=penalty, strengths=20, cv=3).fit(X * units, y)
    assert_allclose(model.coef_ * units, [3, -2, 2], atol=0.4)


@pytest.mark.parametrize("noise", [1e-5, 0.0])
def test_the_path_reaches_below_slight_noise(noise):
    x = np.arange(30.0)
    y = 3 + 2 * x + noise * np.sin(x * x) + 40 * (x % 10 == 3)
    model = cr.MRegressorCV(strengths=12, cv=3).fit(x[:, None], y)
    assert_allclose([model.intercept_, *model.coef_], [3, 2], atol=1e-4)


def test_weights_and_repeated_rows_get_the_same_folds():
    X, y = data()
    weights = np.random.default_rng(0).integers(0, 4, len(y))
    weighted = cr.MRegressorCV(strengths=6, cv=3).fit(X, y, weights)
    repeated = cr.MRegressorCV(strengths=6, cv=3).fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert_allclose(weighted.cv_losses_, repeated.cv_losses_, rtol=1e-6)


def test_the_folds_of_wide_data_use_the_delta_of_all_rows():
    X, y = data(40, 60)
    train, test = np.arange(30), np.arange(30, 40)
    model = cr.MRegressorCV(cr.Huber(), strengths=[0.5], cv=[(train, test)]).fit(X, y)
    fold = cr.MRegressor(model.loss_, penalty=cr.Lasso(0.5)).fit(X[train], y[train])
    losses = held_out_losses(cr.Huber(), y[test], fold.predict(X[test])[None], None)
    assert_allclose(model.cv_mean_, losses.mean(), rtol=1e-6)
