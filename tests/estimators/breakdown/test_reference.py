"""Against R's lmrob."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from cvxrobust import MMRegressor, SRegressor
from tests.estimators.breakdown.cases import factor, m_scale


@pytest.fixture(params=["stackloss", "starsCYG", "hbk", "phones", "engel", "coleman", "education"])
def case(request, reference, answers):
    answer, frame = answers[request.param], pd.read_csv(reference / f"{request.param}.csv")
    X = frame[answer["predictors"]]
    dummies = [pd.get_dummies(X[name], drop_first=True) if name in answer["factors"] else X[[name]] for name in X]
    return np.hstack(dummies).astype(float), frame[answer["response"]].to_numpy(), answer


def test_s_estimate(case):
    X, y, answer = case
    model = SRegressor().fit(X, y)
    # lmrob rounds the cutoff to 1.54764, which is 3e-6 short.
    assert model.scale_ == pytest.approx(answer["lmrob_S"]["scale"], rel=5e-6)
    assert_allclose([model.intercept_, *model.coef_], answer["lmrob_S"]["coef"], rtol=1e-5)


def test_mm_estimate_and_its_summary(case):
    X, y, answer = case
    model, expected = MMRegressor().fit(X, y), answer["lmrob_MM"]
    summary = model.summary(X, y)
    assert model.scale_ == pytest.approx(expected["scale"], rel=5e-6)
    assert_allclose((summary.table["estimate"] - expected["coef"]) / expected["se"], 0, atol=2e-5)
    assert_allclose(model.weights_, expected["weights"], atol=1e-5)
    assert_allclose(summary.table["std_error"], expected["se"], rtol=5e-5)
    assert summary.r_squared == pytest.approx(expected["r_squared"], abs=1e-5)


def test_search_finds_the_best_as_often_as_lmrob(case):
    X, y, answer = case
    scales = np.array([SRegressor(random_state=seed).fit(X, y).scale_ for seed in range(1, 21)])
    found = np.count_nonzero(np.abs(scales / answer["lmrob_S"]["scale"] - 1) < 1e-4)
    assert found >= answer["lmrob_default_search"]["seeds_at_best"]


@pytest.mark.parametrize(("size", "lmrob"), [(5, 1.211811), (10, 1.126437)])
def test_fifty_levels_end_no_higher_than_lmrob(size, lmrob):
    # The scales are those of robustbase 0.95-0 after set.seed(1).
    X, y = factor([size] * 50)
    model = SRegressor().fit(X, y)
    assert m_scale(y - model.predict(X), 0.5 * (1 - 51 / len(y))) / 1.54764 <= lmrob
