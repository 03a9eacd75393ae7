import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import DataConversionWarning
from sklearn.model_selection import cross_val_score

import cvxrobust as cr
from cvxrobust.estimators import aliasing
from cvxrobust.solvers.rows import Rows


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    columns = {"x": rng.normal(size=200).astype(np.float32), "k": rng.integers(100, size=200).astype(np.int8)}
    frame = pd.DataFrame(columns | {"b": rng.random(200) < 0.15, "g": rng.choice(list("uvw"), 200)})
    return frame.assign(y=1 + 2 * frame.x + 0.1 * frame.k + frame.b + (frame.g == "w") + rng.standard_t(3, 200))


def arrays(frame):
    return np.column_stack([frame.x, frame.k, frame.b, frame.g == "v", frame.g == "w"]).astype(float), frame.y.values


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


@pytest.mark.parametrize(
    "form",
    [np.asfortranarray, read_only, np.float32, sparse.csc_matrix, np.ndarray.tolist, lambda X: X.repeat(2, 1)[:, ::2]],
)
def test_arrays_in_any_form(frame, form):
    X, y = arrays(frame)
    model = cr.MRegressor().fit(form(X), y)
    assert_allclose(model.coef_, cr.MRegressor().fit(X, y).coef_, rtol=1e-7)
    assert_allclose(model.summary(X[::-1], y[::-1]).table, model.summary(form(X), y).table, rtol=1e-6)


FRAMES = [
    lambda f: f,
    lambda f: f.convert_dtypes(),
    lambda f: f.convert_dtypes(dtype_backend="pyarrow"),
    lambda f: f.astype(object).set_axis([7] * len(f)),
    lambda f: f.assign(g=pd.Categorical(f.g, list("tuvw"))),
    pl.from_pandas,
    lambda f: pl.from_pandas(f).cast({"g": pl.Categorical}),
    lambda f: pl.from_pandas(f).cast({"g": pl.Enum(list("uvw"))}),
]


@pytest.mark.parametrize("form", FRAMES)
@pytest.mark.parametrize("formula", [None, "y ~ x + k + b + C(g)", "y ~ ."])
def test_frames_in_any_form(frame, form, formula):
    (X, y), before = arrays(frame), frame.copy()
    given = form(frame if formula else frame.drop(columns="y"))
    model, plain = cr.MRegressor(formula=formula).fit(given, None if formula else y), cr.MRegressor().fit(X, y)
    assert_allclose(model.coef_, plain.coef_, rtol=1e-7)
    assert_allclose(model.predict(frame[frame.columns[::-1]][:2]), plain.predict(X[:2]))
    pd.testing.assert_frame_equal(frame, before)


def test_formulas(frame):
    model = cr.MRegressor(formula="y ~ I(k**2) + x:g + C(b)").fit(frame)
    columns = [frame.k.astype(float) ** 2, frame.b, *(frame.x * (frame.g == level) for level in "uvw")]
    assert_allclose(model.coef_, cr.MRegressor().fit(np.column_stack(columns), frame.y).coef_, rtol=1e-7)
    for options in ({"formula": "y ~ g - 1"}, {"formula": "y ~ g", "fit_intercept": False}):
        assert_allclose(cr.MRegressor(cr.Squared(), **options).fit(frame).coef_, frame.groupby("g").y.mean())
    assert_allclose(cr.MRegressor(cr.Squared(), formula="y ~ 1").fit(frame).intercept_, frame.y.mean())
    apart = cross_val_score(cr.MRegressor(formula="y ~ x + g"), frame.drop(columns="y"), frame.y)
    assert_allclose(cross_val_score(cr.MRegressor(formula="y ~ x + g"), frame), apart)
    coded = cr.MRegressor(formula="y ~ C(n, contr.treatment(2))").fit(frame.assign(n=frame.k % 3))
    assert coded.coef_names_ == [f"C(n, contr.treatment(2))[T.{level}]" for level in (0, 1)]
    assert_allclose(coded.predict(pd.DataFrame({"n": [2.0]})), coded.intercept_)


@pytest.mark.parametrize("form", FRAMES)
def test_a_formula_drops_incomplete_rows(frame, form):
    holed, weights = frame.convert_dtypes().assign(unused=np.nan), np.arange(200.0)
    for row, name in enumerate("xkbgy"):
        holed.loc[row, name] = None
    formula = "y ~ center(x) + bs(k, df=4) + b + C(g)"
    with pytest.warns(UserWarning, match="dropped 5 of 200"):
        model = cr.MRegressor(formula=formula).fit(form(holed), sample_weight=weights)
    assert_allclose(model.coef_, cr.MRegressor(formula=formula).fit(frame[5:], None, weights[5:]).coef_, rtol=1e-6)
    with pytest.raises(ValueError, match=r"NaN, first in row 0 \(column 'x'"):
        model.predict(form(holed))


@pytest.mark.parametrize("formula", [None, "y ~ x + k + C(g)"])
def test_predicting_names_the_column_at_fault(frame, formula):
    model = cr.MRegressor(formula=formula).fit(frame.drop(columns="y"), frame.y)
    with pytest.raises(ValueError, match=r"g.*did not see: \['z'\]"):
        model.predict(frame.replace({"g": {"w": "z"}}))
    with pytest.raises(ValueError, match=r"lacks.*'k'"):
        model.predict(frame.drop(columns="k"))


def test_numbered_columns_are_matched_by_label(frame):
    X, y = arrays(frame)
    model = cr.MRegressor().fit(pd.DataFrame(X), y)
    assert_allclose(model.predict(pd.DataFrame(X).iloc[:, ::-1]), model.predict(X))


def test_rare_levels_need_no_care():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"g": np.repeat(np.arange(21), [90] + [3] * 20), "x.1": rng.normal(size=150)})
    frame["y"] = 2 * frame["x.1"] + frame.g + 0.3 * rng.standard_t(3, 150)
    model = cr.MRegressor(formula="y ~ x.1 + C(g)").fit(frame)
    assert_allclose(model.coef_[0], 2, atol=0.1)
    assert_allclose(model.predict(frame), model.fit(frame[::-1]).predict(frame), rtol=1e-5)


def test_names_stay_text(frame):
    names = ["a + b", "1x", "`q`", "g (kind)"]
    model = cr.MRegressor().fit(frame.iloc[:, :4].set_axis(names, axis=1), frame.y)
    assert model.coef_names_ == [*names[:3], "g (kind)[T.v]", "g (kind)[T.w]"]
    assert_allclose(
        model.predict(frame.iloc[:, :4].set_axis(names, axis=1)), arrays(frame)[0] @ model.coef_ + model.intercept_
    )


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["X", "y", "sample_weight"])
def test_values_that_are_not_finite(frame, name, value):
    X, y = arrays(frame)
    given = {"X": X, "y": y.copy(), "sample_weight": np.ones(200)}
    given[name][[17, 60]] = value
    with pytest.raises(ValueError, match=f"^{name} contains .* row 17"):
        cr.MRegressor().fit(**given)


def test_shapes(frame):
    X, y = arrays(frame)
    with pytest.warns(DataConversionWarning):
        assert_allclose(cr.MRegressor().fit(X, y[:, None]).coef_, cr.MRegressor().fit(X, y).coef_)
    for arguments, message in [((X[:0], y[:0]), "X has no rows"), ((X, y[1:]), "y has 199"), ((X, y, -y), "negative")]:
        with pytest.raises(ValueError, match=message):
            cr.MRegressor().fit(*arguments)
    with pytest.raises(ValueError, match="y differs"):
        cr.MRegressor(formula="y ~ x").fit(frame, y + 1)


def test_other_data_is_refused(frame):
    X, y = arrays(frame)
    model = cr.MRegressor(constraints=[cr.Bounds(upper={"x0": 0})]).fit(X, y)
    for other in [(X, y[::-1]), (X, y + np.eye(200)[3]), (X * [2, 1, 1, 1, 1], y), (X, y, np.arange(200))]:
        with pytest.raises(ValueError, match="not the data"):
            model.summary(*other)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_memory_map_is_not_copied(tmp_path, dtype):
    rng = np.random.default_rng(0)
    X = np.memmap(tmp_path / "X", dtype, "w+", shape=(150_000, 40))
    X[:] = rng.normal(size=X.shape)
    y = X[:, 0] + rng.normal(size=len(X))
    model = cr.MRegressor()
    tracemalloc.start()
    model.fit(X, y).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.4 * 8 * X.size
    assert_allclose(model.coef_, cr.MRegressor().fit(np.array(X, float), y).coef_, atol=1e-8)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_later_aliased_columns_are_held_at_zero(frame, form):
    X, y = arrays(frame)
    wider = np.column_stack([X, frame.g == "u", X[:, 0], np.full(200, 0.1), np.zeros(200)])
    with pytest.warns(UserWarning, match="aliased.*'x5', 'x6', 'x7', 'x8'"):
        model = cr.MRegressor().fit(form(wider), y)
    assert_allclose(model.coef_, np.append(cr.MRegressor().fit(X, y).coef_, np.zeros(4)), rtol=1e-7)


def test_rare_dummies_timestamps_and_wild_rows_are_not_aliased():
    rng = np.random.default_rng(0)
    start = 1.6e12 + rng.integers(6e4, size=100_000)
    end = start + rng.integers(1000, size=len(start))
    X = np.column_stack(
        [np.arange(len(start)) < 5, start, end, rng.normal(size=(len(start), 2)), end - start, start / 1e3]
    )
    X[9, 3:5] = 1e30
    assert aliasing.estimable_columns(Rows(X, start, None, True)).tolist() == [0, 1, 2, 3, 4, 7]
    assert len(aliasing.estimable_columns(Rows(np.column_stack([start, start * 0 + 1]), start))) == 2


def test_wide_sparse_factors_lose_their_last_levels():
    rng = np.random.default_rng(0)
    X = sparse.hstack([sparse.eye_array(300, format="csr")[rng.integers(300, size=40_000)] for _ in "ab"], "csr")
    chosen = aliasing.estimable_columns(Rows(X, np.zeros(40_000), None, True))
    assert np.setdiff1d(np.arange(601), chosen).tolist() == [299, 599]


@given(st.integers(0, 10**6), st.booleans())
def test_a_column_is_kept_if_it_raises_the_rank(seed, intercept):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(size=(30, 4)), np.ones(30)]) @ rng.integers(-1, 2, (5, 8))
    ranks = [np.linalg.matrix_rank(np.column_stack([np.full(30, intercept), X[:, :j]])) for j in range(9)]
    chosen = aliasing.estimable_columns(Rows(X * 10.0 ** rng.integers(-6, 7, 8), X[:, 0], None, intercept))
    assert chosen[chosen < 8].tolist() == np.flatnonzero(np.diff(ranks)).tolist()
