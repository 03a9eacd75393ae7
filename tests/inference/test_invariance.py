"""The same data in another form gives the same summary."""

import pickle
from dataclasses import dataclass, field, replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import cvxrobust as cr
from cvxrobust.solvers.rows import Rows, RowSource, add

LOSSES = [cr.RSBN(), cr.L1()]
OPTIONS = [{}, {"cov": "classical"}, {"cov": "hac"}, {"groups": np.arange(200) // 10}]


def errors(model, X, y, weights=None, **options):
    return model.fit(X, y, weights).summary(X, y, weights, **options).table["std_error"].to_numpy()


@settings(max_examples=15)
@given(st.lists(st.integers(-9, 9), min_size=4, max_size=4), st.sampled_from(LOSSES), st.sampled_from(OPTIONS))
def test_errors_follow_the_units(powers, loss, options):
    rng, units = np.random.default_rng(1), 10.0 ** np.array(powers)
    X, y, model = rng.standard_normal((200, 3)), rng.standard_t(3, 200), cr.MRegressor(loss)
    expected = errors(model, X, y, **options) * units[0] / np.append(1, units[1:])
    assert_allclose(errors(model, X * units[1:], y * units[0], **options), expected, rtol=1e-5)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("loss", "options"), [*product(LOSSES, OPTIONS), (cr.RSBN(), {"cov": "bootstrap", "resamples": 5})]
)
def test_timestamp_beside_the_intercept(loss, options, form):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(0, 60_000, 200), rng.random(200) < 0.3]).astype(float)
    y, offset = 3e-4 * X[:, 0] + 0.1 * rng.standard_normal(200), np.array([1.6e12, 0])
    near = cr.MRegressor(loss).fit(X, y).summary(X, y, **options)
    far = cr.MRegressor(loss).fit(form(X + offset), y).summary(form(X + offset), y, **options)
    assert_allclose(far.table["std_error"][1:], near.table["std_error"][1:], rtol=1e-4)
    assert_allclose(far.diagnostics["distance"], near.diagnostics["distance"], atol=1e-6)
    widths = [np.ptp(s.confidence_interval(new).to_numpy(), axis=1) for s, new in ((far, X + offset), (near, X))]
    # The l1 band uses the coefficients' mean degrees of freedom, and the intercept's depend on the origin.
    assert_allclose(*widths, rtol=0.1 if loss == cr.L1() else 1e-4)
    everything = np.eye(3)
    assert_allclose(far.wald_test(everything).statistic, near.wald_test(everything).statistic, rtol=1e-4)


@pytest.mark.parametrize("model", [cr.MRegressor(), cr.MRegressor(cr.L1()), cr.MMRegressor()], ids=repr)
@pytest.mark.parametrize("cov", ["sandwich", "classical", "cluster"])
def test_whole_weights_are_repeated_rows(base, model, cov):
    X, y = base
    weights, groups = np.random.default_rng(1).integers(0, 4, 200), np.arange(200) // 10
    rows = np.repeat(np.arange(200), weights)
    one, other = ({"groups": g} if cov == "cluster" else {"cov": cov} for g in (groups, groups[rows]))
    assert_allclose(errors(model, X, y, weights, **one), errors(model, X[rows], y[rows], **other), rtol=1e-5)


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("loss", LOSSES)
def test_other_weights_are_relative(base, loss, options):
    model, uneven = cr.MRegressor(loss), np.random.default_rng(1).random(200)
    assert_allclose(errors(model, *base, np.full(200, 0.005), **options), errors(model, *base, **options), rtol=1e-5)
    assert_allclose(errors(model, *base, uneven, **options), errors(model, *base, 1e6 * uneven, **options), rtol=1e-5)


@pytest.mark.parametrize("loss", LOSSES)
def test_the_size_of_an_outlier_does_not_matter(base, loss):
    X, y = base
    fits = [(cr.MRegressor(loss), np.append(value, y[1:])) for value in (1e3, 9.97e36)]
    mild, wild = (model.fit(X, z).summary(X, z) for model, z in fits)
    assert_allclose(wild.table, mild.table, rtol=1e-4)
    assert_allclose(wild.r_squared, mild.r_squared, rtol=1e-6)
    assert wild.outliers[0] == 0


def test_a_dummy_that_samples_miss():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.arange(50_000) >= 5, rng.standard_normal(50_000), np.arange(50_000) >= 49_995])
    y = rng.standard_normal(50_000)
    design = np.column_stack([np.ones(50_000), X])
    inverse, squares = np.linalg.inv(design.T @ design), np.linalg.lstsq(design, y)[1]
    expected = np.sqrt(inverse.diagonal() * squares / (50_000 - 4))
    assert_allclose(errors(cr.MRegressor(cr.Squared()), X, y, cov="classical"), expected, rtol=1e-8)


@dataclass(eq=False)
class Remote(RowSource):
    """Rows that claim to be elsewhere, and measure each reply."""

    blocks: list[Rows]
    replies: list[int] = field(default_factory=list)
    is_local = False
    count = property(lambda self: sum(block.count for block in self.blocks))
    width = property(lambda self: self.blocks[0].width)

    def reduce(self, function, merge=add):
        total = function(self.blocks[0])
        for block in self.blocks[1:]:
            total = merge(total, function(block))
        self.replies.append(len(pickle.dumps(total)))
        return total


@pytest.mark.parametrize("model", [cr.MRegressor(), cr.MRegressor(cr.L1()), cr.MMRegressor()], ids=repr)
def test_rows_elsewhere_need_only_sums_and_samples(model, monkeypatch):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((150_000, 2)), rng.standard_t(3, 150_000)
    local, data = model.fit(X, y).summary(X, y), model._data(X, y)
    cuts = [(0, 7), (7, 7), (7, 90_000), (90_000, 150_000)]
    rows = Remote([replace(data.rows, X=X[a:b], y=y[a:b], first=a) for a, b in cuts])
    monkeypatch.setattr(model, "_data", lambda *_: data._replace(rows=rows))
    summary = model.summary(X, y)
    assert_allclose(summary.table, local.table, rtol=1e-8)
    assert summary.outliers is None
    assert "not named" in str(summary)
    assert len(rows.replies) <= 9 + bool(summary.sign_tested)  # that test takes a pass of its own
    assert max(rows.replies) < 8 * len(y) / 2
    with pytest.raises(ValueError, match="in memory"):
        model.summary(X, y, cov="hac")


def test_a_summary_pickles_and_outlives_a_refit(base):
    X, y = pd.DataFrame(base[0], columns=list("abc")), base[1]
    model = cr.MRegressor().fit(X, y)
    summary, expected = model.summary(X, y), model.predict(X)
    model.fit(X[["a"]], -y)
    assert_allclose(pickle.loads(pickle.dumps(summary)).prediction_interval(X)["prediction"], expected)
