import itertools
import os
import pickle
import subprocess
import sys
from contextlib import contextmanager, suppress

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import cvxrobust as cr
from cvxrobust.estimators import distributed
from cvxrobust.estimators.data import Design

NAMES = list("abcd")
COUNT = 12_000
UNEVEN = (0, 7_000, 1, 0, 4_999)


def regression(count=COUNT, width=4):
    """Return rows sorted by their response, so that no chunk resembles the whole."""
    rng = np.random.default_rng(count)
    X = rng.normal(size=(count, width))
    y = 3 + X @ np.linspace(-1, 2, width) + rng.standard_t(2, count) + 30 * (rng.random(count) < 0.05)
    order = np.argsort(y)
    return X[order], y[order]


X, y = regression()
TABLE = pd.DataFrame(X, columns=NAMES).assign(y=y, w=np.random.default_rng(0).integers(4, size=COUNT))


def chunked(values, rows=UNEVEN, columns=-1):
    return da.from_array(values, (rows, columns)[: values.ndim])


def unknown(values, rows=UNEVEN):
    array = chunked(values, rows)
    return array[da.ones(len(values), dtype=bool, chunks=array.chunks[:1])]


def assert_same_fit(found, expected):
    assert found.status_ == expected.status_ == "optimal"
    assert_allclose(found.coef_, expected.coef_, rtol=0, atol=1e-6)
    assert_allclose([found.intercept_, found.scale_], [expected.intercept_, expected.scale_], rtol=0, atol=1e-6)


@contextmanager
def metered(get=dask.get):
    """Yield the sizes of what comes back from each graph that is run."""
    sizes = []

    def run(graph, keys, **options):
        result = get(graph, keys, **options)
        sizes.append(len(pickle.dumps(result)))
        return result

    with dask.config.set(scheduler=run):
        yield sizes


@pytest.fixture(autouse=True)
def _in_this_thread():
    with dask.config.set(scheduler="sync"):
        yield


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # its health checks need a free port
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def on_cluster(client):
    with metered(client.get) as sizes:
        yield sizes


MODELS = {
    "rsbn": cr.MRegressor(),
    "quantile": cr.MRegressor(cr.Quantile(0.8)),
    "constrained": cr.MRegressor(penalty=cr.Lasso(0.05), constraints=[cr.Bounds(lower=0), cr.SumTo(2)]),
    "mm": cr.MMRegressor(),
}
OTHER_MODELS = {
    "proposal2": cr.MRegressor(cr.Huber(), scale="proposal2"),
    "narrow": cr.MRegressor(cr.Huber(delta=1e-6), fit_intercept=False),
    "l1": cr.MRegressor(cr.L1(), penalty=cr.Ridge(0.1)),
    "deadzone": cr.MRegressor(cr.DeadZone(0.5)),
    "squared": cr.MRegressor(cr.Squared()),
    "bounded mm": cr.MMRegressor(constraints=[cr.Bounds(lower=0)]),
    "tau": cr.TauRegressor(),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_cluster_gives_the_fit_in_memory(on_cluster, name):
    found = clone(MODELS[name]).fit(unknown(X), unknown(y))
    assert_same_fit(found, clone(MODELS[name]).fit(X, y))
    assert found.weights_ is None


@pytest.mark.parametrize("name", OTHER_MODELS)
def test_every_loss_with_weights(name):
    model, weights = OTHER_MODELS[name], TABLE["w"].to_numpy() / 3
    assert_same_fit(clone(model).fit(chunked(X), chunked(y), chunked(weights)), clone(model).fit(X, y, weights))


@pytest.mark.parametrize("name", ["rsbn", "quantile", "mm"])
def test_a_parquet_frame_with_its_summary(request, tmp_path, name):
    if name == "rsbn":
        request.getfixturevalue("on_cluster")
    dd.from_pandas(TABLE, npartitions=3).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path)
    remote, local = [(part[NAMES], part["y"], part["w"]) for part in (frame[frame["y"] > 3], TABLE[y > 3])]
    found, expected = clone(MODELS[name]).fit(*remote), clone(MODELS[name]).fit(*local)
    assert_same_fit(found, expected)
    assert list(found.feature_names_in_) == found.coef_names_ == NAMES
    assert found.score(*remote) == pytest.approx(expected.score(*local), abs=1e-6)
    summary = found.summary(*remote)
    assert_allclose(summary.table["std_error"], expected.summary(*local).table["std_error"], rtol=1e-4)
    assert "not named" in str(summary)


def test_a_killed_worker_changes_nothing(client, tmp_path):
    def read_or_die(block):
        """End the worker that makes the tenth read, which is in the middle of the fit."""
        for number in itertools.count(1):
            with suppress(FileExistsError):
                (tmp_path / str(number)).touch(exist_ok=False)
                return os._exit(1) if number == 10 else block

    rows, before = chunked(X, 3_000), set(client.run(os.getpid).values())
    with client.as_current(), dask.config.set(scheduler="dask.distributed"):
        expected = cr.MRegressor().fit(rows, y)
        found = cr.MRegressor().fit(rows.map_blocks(read_or_die, meta=X[:0]), y)
    assert_allclose([*found.coef_, found.scale_], [*expected.coef_, expected.scale_], rtol=0, atol=1e-13)
    assert len(before & set(client.run(os.getpid).values())) == 1


LAYOUTS = {
    "column chunks": lambda: (chunked(X, 5_000, 3), chunked(y, 5_000)),
    "y chunked apart": lambda: (chunked(X), chunked(y, 2_500)),
    "y in memory": lambda: (unknown(X), list(y)),
    "one chunk": lambda: (chunked(X, -1), TABLE["y"]),
    "y a column": lambda: (chunked(X), chunked(y[:, None])),
    "unknown and unlike": lambda: (unknown(X, 4_000), unknown(y, (1, 2, COUNT - 3))),
    "frames apart": lambda: (dd.from_pandas(TABLE[NAMES], npartitions=2), dd.from_pandas(TABLE[["y"]], npartitions=5)),
    "frame and array": lambda: (dd.from_pandas(TABLE[NAMES], npartitions=5), chunked(y)),
    "sparse": lambda: (chunked(X, 5_000, 2).map_blocks(sparse.csr_array), y),
    "shuffled": lambda: (lambda frame: (frame[NAMES], frame["y"]))(dd.from_pandas(TABLE, npartitions=2).shuffle("a")),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout):
    assert_same_fit(cr.MRegressor().fit(*LAYOUTS[layout]()), cr.MRegressor().fit(X, y))


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_other_types_and_a_scalar_weight(dtype):
    rows = (10 * X).astype(dtype)
    with dask.config.set(scheduler="threads"):
        assert_same_fit(cr.MRegressor().fit(chunked(rows), y, 2), cr.MRegressor().fit(rows, y))


def lengths_from(cuts):
    return tuple(np.diff([0, *sorted(cuts), 30]).tolist())


@settings(max_examples=20)
@given(*[st.lists(st.integers(0, 30), max_size=11).map(lengths_from)] * 2, st.booleans())
def test_any_two_chunkings_give_the_same_rows(of_x, of_y, known):
    make, design = chunked if known else unknown, Design("test", None, True)
    rows = distributed.read_data(make(X[:30], of_x), make(y[:30], of_y), None, design).rows
    taken = rows.take(np.arange(0, 30, 3))
    assert rows.count == 30
    assert_array_equal(taken.X, X[:30:3])
    assert_array_equal(taken.y, y[:30:3])


def test_columns_that_the_sample_cannot_judge():
    rare = np.arange(COUNT) // 5 == 1_000
    rows = np.column_stack([X, X[:, 0] - X[:, 1], rare, 1e9 + np.arange(COUNT) % 977])
    with pytest.warns(UserWarning, match="aliased"):
        found, expected = [cr.MRegressor().fit(given, y) for given in (chunked(rows), rows)]
    assert found.aliased_ == ["x4"]
    assert_allclose(found.predict(rows), expected.predict(rows), rtol=0, atol=1e-5)


def test_an_exact_fit_has_no_scale():
    exact = np.where(np.arange(COUNT) % 4, X.sum(axis=1), y)
    found = cr.MRegressor().fit(chunked(X), exact)
    assert found.scale_ == 0
    assert_allclose(found.coef_, 1, atol=1e-9)


def test_passes_and_bytes_do_not_grow_with_the_rows():
    totals = []
    for count in (20_000, 320_000):
        rows, response = (unknown(values, count // 10) for values in regression(count))
        with metered() as sizes:
            model = cr.MRegressor().fit(rows, response)
            assert len(sizes) <= 12
            model.summary(rows, response)
        totals.append(sum(sizes))
    assert totals[1] < 1.5 * totals[0]


def test_a_pass_reads_each_chunk_once():
    reads = []

    def read(block):
        reads.append(len(block))
        return block

    table = chunked(np.column_stack([X, y]), 4_000).map_blocks(read, meta=X[:0], name="counted")
    with metered() as sizes:
        cr.MRegressor().fit(table[:, :-1], table[:, -1])
    assert sum(reads) == len(sizes) * COUNT


@pytest.mark.parametrize("tied", [False, True])
def test_a_kinked_loss_gathers_few_rows(tied):
    rows, response = regression(200_000)
    rows, response = (np.round(rows), np.round(response)) if tied else (rows, response)
    with metered() as sizes:
        found = cr.MRegressor(cr.L1()).fit(chunked(rows, 50_000), response)
    assert_same_fit(found, cr.MRegressor(cr.L1()).fit(rows, response))
    assert sum(sizes) < 0.15 * rows.nbytes


def test_too_many_rows_are_never_gathered():
    rows = distributed.read_design(da.zeros((100_000, 250), chunks=(10_000, -1)), Design("test", None, True))
    with pytest.raises(ValueError, match="needs 100,000 of the 100,000 distributed rows"):
        rows.take(np.arange(100_000))


def test_predictions_are_lazy():
    model, frame = cr.MRegressor().fit(TABLE[NAMES], y), dd.from_pandas(TABLE.assign(note="text"), npartitions=3)
    formula = cr.MRegressor(formula="y ~ center(a) + C(w)").fit(TABLE)
    with metered() as sizes:
        with pytest.warns(UserWarning, match="feature names"):
            of_array = model.predict(chunked(X, UNEVEN, 3))
        of_frame, of_formula = model.predict(frame[frame["y"] > 3][["note", *NAMES[::-1]]]), formula.predict(frame)
    assert not sizes
    assert of_array.chunks == (UNEVEN,)
    assert isinstance(of_frame, da.Array)
    expected = model.predict(TABLE)
    assert_allclose(of_array.compute(), expected)
    assert_allclose(of_frame.compute(), expected[y > 3])
    assert_allclose(of_formula.compute(), formula.predict(TABLE))


def spoilt(values, value):
    values = values.astype(float)
    values[[7_005, 11_000], ...] = value
    return values


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ((spoilt(X, [0, np.nan, 0, 0]), y), r"X contains NaN, first in row 7005 \(column 'x1'\)"),
        ((X, spoilt(y, np.inf)), "y contains infinity, first in row 7005"),
        ((X, y, spoilt(y**2, -1)), "sample_weight is negative, first in row 7005"),
        ((X, y, 0 * y), "zero in every row"),
        ((X, y[:-1]), "X has 12000 rows but y has 11999"),
    ],
)
@pytest.mark.parametrize("make", [chunked, unknown])
def test_bad_values_are_named_and_change_nothing(inputs, message, make):
    model = cr.MRegressor()
    with pytest.raises(ValueError, match=message):
        model.fit(*[make(values, 3_000) for values in inputs])
    assert not hasattr(model, "n_features_in_")


def test_a_frame_without_rows_or_with_a_gap():
    frame = dd.from_pandas(TABLE.astype({"w": "Int64"}).mask(TABLE["b"][9_000] == TABLE), npartitions=3)
    with pytest.raises(ValueError, match=r"NaN, first in row 9000 \(column 'b'\)"):
        cr.MRegressor().fit(frame[["w", "b"]], frame["y"])
    with pytest.raises(ValueError, match="no rows"):
        cr.MRegressor().fit(frame[frame["y"] > 1e9][NAMES], frame[frame["y"] > 1e9]["y"])


def test_data_that_changes_between_passes_is_refused():
    rng = np.random.default_rng(0)
    frame = dd.from_pandas(TABLE, npartitions=2).map_partitions(lambda part: part[rng.random(len(part)) < 0.5])
    with pytest.raises(ValueError, match="changed between two passes"):
        cr.MRegressor().fit(frame[NAMES], frame["y"])


def test_rows_that_change_order_matter_only_to_a_kinked_loss():
    rng = np.random.default_rng(0)
    table = chunked(np.column_stack([X, y]), 4_000).map_blocks(lambda block: rng.permutation(block), meta=X[:0])
    assert_same_fit(cr.MRegressor().fit(table[:, :-1], table[:, -1]), cr.MRegressor().fit(X, y))
    with pytest.raises(ValueError, match="changed order"):
        cr.MRegressor(cr.L1()).fit(table[:, :-1], table[:, -1])


@pytest.mark.parametrize("model", [cr.MRegressor(cr.L1()), cr.MMRegressor()], ids=["l1", "mm"])
def test_sparse_rows_that_outnumber_the_sample(model):
    rows, response = regression(45_000)
    found = clone(model).fit(chunked(rows, 20_000).map_blocks(sparse.csr_array), response)
    assert_same_fit(found, clone(model).fit(rows, response))


def test_what_cannot_work_is_refused_before_any_pass():
    rows, frame, fitted = chunked(X), dd.from_pandas(TABLE, npartitions=2), cr.MRegressor().fit(X, y)
    refusals = [
        ("MRegressorCV needs", lambda: cr.MRegressorCV(penalty=cr.Lasso()).fit(rows, y)),
        ("backend='clarabel' needs", lambda: cr.MRegressor(backend="clarabel").fit(rows, y)),
        ("formula", lambda: cr.MRegressor(formula="y ~ a").fit(frame)),
        ("'g' of X has type", lambda: cr.MRegressor().fit(frame.assign(g="text"), y)),
        ("requires y", lambda: cr.MRegressor().fit(rows)),
        ("two dimensions", lambda: cr.MRegressor().fit(chunked(y), y)),
        ("one column", lambda: cr.MRegressor().fit(rows, frame)),
        ("Dask array or", lambda: cr.MRegressor().fit(dask.delayed(X), y)),
        ("expecting 4 features", lambda: fitted.predict(rows[:, :2])),
        ("'bootstrap' needs", lambda: fitted.summary(rows, y, cov="bootstrap")),
        ("'hac' needs", lambda: fitted.summary(rows, y, cov="hac")),
        ("'cluster' needs", lambda: fitted.summary(rows, y, groups=chunked(y))),
    ]
    with metered() as sizes:
        for message, call in refusals:
            with pytest.raises(ValueError, match=message):
                call()
    assert not sizes


def test_dask_is_not_imported_for_arrays():
    script = (
        "import sys, cvxrobust; cvxrobust.MRegressor().fit([[0], [1], [3]], [1, 2, 2]); exit('dask' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
