import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone

import cvxrobust as cr

COUNT, WIDTH = 120_000, 40


@pytest.fixture(scope="module", params=[np.float64, np.float32])
def mapped(request, tmp_path_factory):
    """A read-only map with a column far from zero and an aliased one, each of which makes the fit change X."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(COUNT, WIDTH))
    y = X[:, 2:].sum(axis=1) + rng.standard_t(2, COUNT)
    X[:, 0], X[:, 1] = X[:, 0] + 1e4, X[:, 2]
    path = tmp_path_factory.mktemp("memmap") / "X.npy"
    np.save(path, X.astype(request.param))
    return np.load(path, mmap_mode="r"), y


def without_a_copy(function, *args, **options):
    tracemalloc.start()
    try:
        result, peak = function(*args, **options), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 0.7 * 8 * COUNT * WIDTH
    return result


@pytest.mark.filterwarnings("ignore:Some columns are aliased")
@pytest.mark.parametrize("model", [cr.MRegressor(), cr.MMRegressor()], ids=["rsbn", "mm"])
def test_a_memory_map_is_never_copied(mapped, model):
    X, y = mapped
    found = without_a_copy(clone(model).fit, X, y)
    assert_allclose(without_a_copy(found.predict, X), clone(model).fit(np.array(X), y).predict(X), rtol=0, atol=1e-5)
    errors = without_a_copy(found.summary, X, y).table["std_error"]
    if isinstance(model, cr.MRegressor):
        # The rows are independent, so that every method estimates the same errors.
        for options in ({"cov": "hac", "lags": 5}, {"groups": np.arange(COUNT) % 1_999}):
            assert_allclose(without_a_copy(found.summary, X, y, **options).table["std_error"], errors, rtol=0.1)
        without_a_copy(found.summary, X, y, cov="bootstrap", resamples=2)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("options", [{"cov": "hac"}, {"groups": np.minimum(np.arange(600) * 7 % 300, 200)}])
def test_dependent_errors_do_not_depend_on_the_blocks(monkeypatch, form, options):
    rng = np.random.default_rng(1)
    X, y = form(rng.normal(size=(600, 3))), rng.standard_t(3, 600)
    model = cr.MRegressor().fit(X, y)
    whole = model.summary(X, y, **options).table["std_error"]
    monkeypatch.setattr("cvxrobust.inference.dependence.BLOCK_ENTRIES", 100)
    monkeypatch.setattr("cvxrobust.inference.dependence.BLOCK_ROWS", 31)
    assert_allclose(model.summary(X, y, **options).table["std_error"], whole, rtol=1e-10)
