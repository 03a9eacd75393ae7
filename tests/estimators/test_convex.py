import pickle
from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import QuantileRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import cvxrobust as cr

LOSSES = [cr.RSBN(), cr.Huber(), cr.L1(), cr.Quantile(0.3)]
SETS = ["stackloss", "starsCYG", "hbk", "phones", "engel", "coleman", "education"]


def base(seed=0, n=200):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    return X, 1 + X @ [2, -1, 0.5] + rng.standard_t(3, n)


def estimates(model):
    return np.append(model.intercept_, model.coef_)


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks([cr.MRegressor(), cr.MRegressorCV(strengths=4, cv=3)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_grid_search_reaches_the_loss_and_the_penalty_without_changing_them():
    X, y = base()
    penalty = cr.Lasso(5.0)
    grid = {"mregressor__loss__alpha": [0.1, 0.3], "mregressor__penalty__strength": [0.01, 5.0]}
    search = GridSearchCV(make_pipeline(StandardScaler(), cr.MRegressor(penalty=penalty)), grid, cv=3).fit(X, y)
    assert search.best_estimator_[-1].penalty == cr.Lasso(0.01)
    assert len(set(search.cv_results_["mean_test_score"])) == 4
    assert (penalty.strength, cr.MRegressor().loss.alpha) == (5.0, 0.2)
    with pytest.raises(ValueError, match="has no 'tau'"):
        cr.MRegressor().set_params(loss__tau=0.3)


def test_a_model_pickles_and_clones_and_keeps_no_data():
    X, y = base(n=5000)
    frame = pd.DataFrame(X, columns=list("abc")).assign(y=y, g=np.arange(5000) % 3)
    options = {"penalty": cr.Lasso(0.01), "constraints": [cr.Bounds({"c": 0.7})]}
    model = cr.MRegressor(formula="y ~ bs(a, df=4, extrapolation='clip') + b + c + C(g)", **options).fit(frame)
    assert len(pickle.dumps(model)) < 1.3 * model.weights_.nbytes
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(frame), clone(model).fit(frame).predict(frame))


@pytest.mark.parametrize("name", SETS)
def test_reference_answers(reference, answers, name):
    answer, frame = answers[name], pd.read_csv(reference / f"{name}.csv")
    terms = [f"C(`{p}`)" if p in answer["factors"] else f"`{p}`" for p in np.atleast_1d(answer["predictors"])]
    formula = f"`{answer['response']}` ~ {' + '.join(terms)}"
    for scale in ("mad", "proposal2"):
        model, rlm = cr.MRegressor(cr.Huber(), formula=formula, scale=scale).fit(frame), answer[f"rlm_huber_{scale}"]
        assert_allclose(estimates(model), rlm["coef"], rtol=1e-6)
        assert_allclose(model.scale_, rlm["scale"], rtol=1e-6)
    for tau, rq in answer["rq"].items():
        loss = cr.Quantile(float(tau))
        r = frame[answer["response"]] - cr.MRegressor(loss, formula=formula).fit(frame).predict(frame)
        assert_allclose(loss.rho(r).sum(), rq["objective"], rtol=1e-8)


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
class TestHardInputs:
    def test_timestamps(self, loss):
        rng = np.random.default_rng(0)
        t = rng.uniform(0, 6e4, (200, 1))
        model = cr.MRegressor(loss).fit(1.6e12 + t, 3e-4 * t[:, 0] + rng.normal(0, 0.1, 200))
        assert_allclose(model.coef_, 3e-4, rtol=0.01)

    @pytest.mark.parametrize("unit", [1e9, 1e-8])
    def test_units(self, loss, unit):
        (X, y), columns = base(), np.array([1e-6, 1, 1e6])
        plain, scaled = cr.MRegressor(loss).fit(X, y), cr.MRegressor(loss).fit(X * columns, y * unit)
        assert_allclose(scaled.coef_ * columns / unit, plain.coef_, rtol=1e-6)
        assert_allclose(scaled.weights_, plain.weights_, atol=1e-5)

    @pytest.mark.parametrize("value", [1e9, 1e15, 9.97e36])
    def test_fill_value(self, loss, value):
        X, y = base()
        near, far = (cr.MRegressor(loss).fit(X, np.append(v, y[1:])) for v in (1e3, value))
        assert_allclose(estimates(far), estimates(near), rtol=1e-6)
        assert far.weights_[0] < 1e-8 < far.weights_[1:].min() < far.weights_.max() <= 1

    @pytest.mark.filterwarnings("error")
    def test_exact_fits(self, loss):
        x = np.arange(30.0)[:, None] / 7
        off = np.isin(np.arange(30), [4, 11, 20])
        model = cr.MRegressor(loss).fit(x, 3 + 2 * x[:, 0] + 40 * off)
        assert_allclose([*estimates(model), model.scale_], [3, 2, 0], rtol=1e-9)
        assert_allclose(model.weights_, ~off)
        model = cr.MRegressor(loss).fit(base()[0], np.full(200, 4.2))
        assert_allclose([*estimates(model), model.scale_], [4.2, 0, 0, 0, 0], atol=1e-12)

    def test_ties(self, loss):
        X, y = base()
        with pytest.warns(UserWarning, match="67% of y is tied at 0.*delta"):
            assert cr.MRegressor(loss).fit(X, y * (np.arange(200) % 3 == 2)).status_ == "optimal"

    def test_weights_count_rows(self, loss):
        X, y = base()
        counts = np.random.default_rng(1).integers(4, size=200)
        repeated = estimates(cr.MRegressor(loss).fit(X.repeat(counts, 0), y.repeat(counts)))
        for weights in (counts, counts / counts.sum()):
            assert_allclose(estimates(cr.MRegressor(loss).fit(X, y, weights)), repeated, rtol=1e-6)

    def test_more_columns_than_rows(self, loss):
        rng = np.random.default_rng(0)
        X = rng.normal(size=(50, 120))
        y = 3 * X[:, 0] + rng.normal(size=50)
        with pytest.raises(ValueError, match=r"more columns than rows.*penalty"):
            cr.MRegressor(loss).fit(X, y)
        model = cr.MRegressor(loss, penalty=cr.Lasso(0.15)).fit(X, y)
        assert model.scale_ > 0.2
        assert model.coef_.argmax() == 0


@pytest.mark.parametrize("model", [cr.MRegressor(), cr.MRegressor(cr.Huber(0.5)), cr.MRegressorCV(strengths=3)])
def test_iteration_limit(model):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert model.set_params(max_iter=1).fit(*base()).status_ == "user_limit"


@given(st.integers(0, 10**6), st.sampled_from([cr.RSBN(), cr.Huber()]))
def test_the_weights_reproduce_the_fit_by_least_squares(seed, loss):
    X, y = base(seed, 60)
    model = cr.MRegressor(loss).fit(X, y)
    root = np.sqrt(model.weights_)
    again = np.linalg.lstsq(np.column_stack([root, X * root[:, None]]), y * root)[0]
    assert_allclose(estimates(model), again, atol=1e-6)
    assert_allclose(model.scale_, np.median(np.abs(y - model.predict(X))) / 0.6745, rtol=1e-6)


@pytest.mark.parametrize("backend", ["CLARABEL", "proximal", "slsqp"])
@pytest.mark.parametrize("options", [{}, {"penalty": cr.Lasso(0.1), "constraints": [cr.SumTo(1)]}])
def test_backends_agree(backend, options):
    X, y = base(n=80)
    fits = [estimates(cr.MRegressor(backend=name, **options).fit(X, y)) for name in ("auto", backend)]
    assert_allclose(*fits, atol=1e-3)


@pytest.mark.parametrize(
    "options", [{"loss": "huber"}, {"scale": "sd"}, {"max_iter": 0}, {"backend": "none"}, {"penalty": "l1"}]
)
def test_a_failed_fit_names_its_cause_and_changes_nothing(options):
    X, y = base()
    model = cr.MRegressor().fit(X, y)
    before = model.predict(X)
    with pytest.raises(ValueError, match=next(iter(options))):
        model.set_params(**options).fit(X[:, :2], y)
    assert_allclose(model.predict(X), before)


def test_threads_do_not_disturb_each_other():
    def fit(seed):
        return cr.MRegressor(penalty=cr.Lasso(0.05), constraints=[cr.SumTo(1)]).fit(*base(seed)).coef_

    with ThreadPoolExecutor(4) as pool:
        assert_allclose(list(pool.map(fit, range(8))), [fit(seed) for seed in range(8)])


@pytest.mark.parametrize("options", [{}, {"loss": cr.L1()}, {"penalty": cr.GroupLasso(0.1, groups=[0, 0, 1])}])
def test_a_refit_from_the_fitted_coefficients_is_the_fit_to_the_resample(options):
    rng = np.random.default_rng(0)
    X, y, weights = rng.normal(size=(201, 3)), rng.standard_t(3, 201), rng.poisson(1, 201)
    model = cr.MRegressor(**options).fit(X, y := y + X @ [5, -3, 2])
    fresh = cr.MRegressor(**options).fit(X, y, weights)
    assert_allclose(model._refit(model._rest(), model._data(X, y, weights).rows), fresh._x, atol=1e-5)


def small_levels(seed, outlier):
    """A factor with many small levels, of which some hold nothing but outliers."""
    rng = np.random.default_rng(seed)
    levels = np.r_[np.zeros(40, int), np.repeat(np.arange(1, 21), 3)]
    X = np.column_stack([rng.normal(size=(100, 2)), np.eye(21)[levels][:, 1:]])
    y = X @ rng.normal(size=22) + rng.normal(size=100)
    return X, np.where((levels > 17) | (np.arange(100) % 17 == 3), outlier, y)


@pytest.mark.parametrize("outlier", [1e9, 1e15, 1e37])
@pytest.mark.parametrize("loss", [*LOSSES, cr.Huber(0.1)])
def test_levels_that_follow_outliers_leave_the_other_coefficients_alone(loss, outlier):
    near, far = (cr.MRegressor(loss).fit(*small_levels(0, size)) for size in (1e3, outlier))
    assert far.status_ == "optimal"
    assert_allclose(far.coef_[:2], near.coef_[:2], atol=1e-6)
    assert_allclose(far.coef_[-3:], outlier, rtol=1e-6)


def test_a_quantile_lasso_on_many_rare_columns_is_the_linear_programs():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2500, 70)) * (rng.random((2500, 70)) < 0.02)
    y = X[:, :3].sum(axis=1) + rng.normal(size=2500)
    ours = cr.MRegressor(cr.Quantile(0.7), penalty=cr.Lasso(0.002)).fit(X, y)
    theirs = QuantileRegressor(quantile=0.7, alpha=0.002).fit(sparse.csc_array(X), y)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-7)


@pytest.mark.parametrize("loss", LOSSES)
def test_a_ball_holds_along_directions_that_the_data_barely_see(loss):
    rng = np.random.default_rng(0)
    X = rng.random((60, 1)) ** np.arange(1, 9)
    model = cr.MRegressor(loss, constraints=lambda b: [cp.norm(b) <= 1]).fit(X, X @ rng.normal(scale=3, size=8))
    assert model.status_ == "optimal"
    assert np.linalg.norm(model.coef_) == pytest.approx(1, abs=1e-6)
