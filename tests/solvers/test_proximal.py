import time
import tracemalloc
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse

from cvxrobust.losses import L1, RSBN, Huber, Quantile, Squared
from cvxrobust.solvers.crosscheck.proximal import proximal
from cvxrobust.solvers.rest import Rest
from cvxrobust.solvers.rows import Rows, Term
from cvxrobust.solvers.solution import Unsuitable
from tests.solvers.crosscheck_cases import (
    CONIC,
    POLYHEDRAL,
    ROBUST,
    assert_as_good_as_clarabel,
    base,
    fit,
    random_rows,
    rest_of,
)

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
MODELS = POLYHEDRAL | CONIC


@pytest.mark.parametrize("loss", [RSBN(1.0), Huber(0.01), Quantile(0.8)], ids=repr)
@pytest.mark.parametrize("name", MODELS)
def test_every_kind_of_rest(name, loss):
    rows = random_rows(0)
    solution = proximal([Term(rows, loss)], rest_of(MODELS[name], 9))
    assert solution.status == "optimal"
    assert_as_good_as_clarabel(solution.x, rows, loss, MODELS[name])


@given(st.integers(0, 10**6), st.sampled_from([*ROBUST, Squared()]), st.sampled_from(list(MODELS)))
def test_random_problems(seed, loss, name):
    rows = random_rows(seed)
    solution = proximal([Term(rows, loss)], rest_of(MODELS[name], 9))
    assert solution.status == "optimal"
    assert_as_good_as_clarabel(solution.x, rows, loss, MODELS[name])


@pytest.mark.parametrize("name", MODELS)
def test_the_multipliers_balance_the_gradient(name):
    rows, loss, rest = random_rows(1), RSBN(1.0), rest_of(MODELS[name], 9)
    solution = proximal([Term(rows, loss)], rest)
    separable, hinges, cones = solution.multipliers
    total = rest.smooth_gradient(solution.x) + separable
    total[:9] -= rows.X.T @ rows.weigh(loss.psi(rows.residuals(solution.x[:9])))
    for block, multipliers in [(rest.hinges, hinges), (rest.cones, cones)]:
        total += 0 if block is None else block.matrix.T @ multipliers
    np.testing.assert_allclose(total, 0, atol=1e-6)


def test_a_fixed_step_follows_the_paper():
    (X, y), loss, mu = base(), RSBN(1.0), np.zeros(200)
    for _ in range(25):
        u = np.array(
            [optimize.brentq(lambda u, m=m, b=b: loss.psi(u - b) + u - m, -99, 99) for m, b in zip(mu, y, strict=True)]
        )
        v = mu - u
        mu = v + X @ np.linalg.lstsq(X, u - v)[0]
    solution = proximal([Term(Rows(X, y), loss)], Rest.empty(4), step=1.0, max_iter=25)
    assert (solution.status, solution.iterations) == ("user_limit", 25)
    np.testing.assert_allclose(solution.x, np.linalg.lstsq(X, u - v)[0], atol=1e-10)


def test_the_slow_case_of_the_paper_and_its_cure():
    # The design picks out three coordinates, and an iteration with the unit step moves each by at most psi's bound.
    X, y, loss = np.eye(10, 3), np.r_[2000.0, -700, 30, np.ones(7)], RSBN(1.0)
    slow = proximal([Term(Rows(X, y), loss)], Rest.empty(3), step=1.0)
    assert slow.status == "optimal"
    assert slow.iterations >= 2000 / loss.tail_slope
    np.testing.assert_allclose(slow.x, y[:3])
    for factor in (1, 1e3, 1e9):
        cured = proximal([Term(Rows(X, factor * y), loss)], Rest.empty(3))
        assert cured.status == "optimal"
        assert cured.iterations <= 50
        np.testing.assert_allclose(cured.x, factor * y[:3])


def test_several_terms_on_different_unknowns():
    X, y = base()
    terms = [
        Term(Rows(X[:, 1:], y, intercept=True), Huber(1.0), 2.0, np.array([3, 2, 1, 0])),
        Term(Rows(np.ones((199, 1)), 1e6 * y[1:]), L1(), 1e-3, np.array([4])),
    ]
    x = proximal(terms, Rest.empty(6), start=np.ones(2)).x
    np.testing.assert_allclose(X.T @ Huber(1.0).psi(y - X @ x[[0, 3, 2, 1]]), 0, atol=1e-7)
    assert x[4] == pytest.approx(1e6 * np.median(y[1:]))


def test_outliers_that_are_many_but_light():
    rows = Rows(np.ones((5, 1)), np.array([1e37, 1e37, 1e37, 1.0, 2.0]), np.array([1, 1, 1, 9, 2.0]))
    assert proximal([Term(rows, L1())], Rest.empty(1)).x == pytest.approx([1.0])


def test_a_problem_without_rows():
    rest = rest_of(lambda b: (cp.sum_squares(b - [3, -1]), [b >= 0]), 2)
    np.testing.assert_allclose(proximal([], rest).x[:2], [3, 0], atol=1e-9)


@pytest.mark.parametrize("loss", [Huber(1.0), L1()], ids=repr)
def test_a_lasso_with_more_columns_than_rows(loss):
    rows = replace(random_rows(2, 30, 450), weights=None)
    x = fit(proximal, rows.X, rows.y, loss, POLYHEDRAL["lasso"])
    assert 0 < np.count_nonzero(x) <= 30
    assert_as_good_as_clarabel(x, rows, loss, POLYHEDRAL["lasso"])


def test_a_signal_stays_sparse():
    rng, size = np.random.default_rng(0), 3000
    y = np.repeat(rng.normal(size=10), size // 10) + 0.1 * rng.standard_t(2, size)
    rows = Rows(sparse.eye_array(size, format="csr"), y)

    def model(b):
        return 2 * cp.norm1(cp.diff(b)), [cp.sum(b) == 0]

    rest = rest_of(model, size)
    tracemalloc.start()
    solution = proximal([Term(rows, Huber(0.2))], rest)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert solution.status == "optimal"
    assert peak < size * size * 8 / 4
    assert_as_good_as_clarabel(solution.x, rows, Huber(0.2), model)


@pytest.mark.parametrize("loss", [RSBN(1.0), L1()], ids=repr)
def test_contradictory_cones_are_found_soon(loss):
    for model in (
        lambda b: (None, [cp.norm(b) <= 1, b[0] >= 2]),
        lambda b: (None, [cp.exp(b[0]) <= b[1], b[1] <= 0.5, b[0] >= 0]),
    ):
        solution = proximal([Term(Rows(*base()), loss)], rest_of(model, 4))
        assert solution.status == "infeasible"
        assert solution.iterations < 500


def test_it_gives_up_when_no_point_is_least_infeasible():
    rest = rest_of(lambda b: (None, [cp.exp(b[0]) <= b[1], b[1] <= -1]), 4)
    solution = proximal([Term(Rows(*base()), Huber(1.0))], rest)
    assert solution.status in ("infeasible", "user_limit")
    assert solution.iterations < 2000


def test_a_ray_within_a_cone_is_found():
    rest = rest_of(lambda b: (-b[4], [cp.norm(b[:4]) <= b[4]]), 5)
    assert proximal([Term(Rows(*base()), L1())], rest).status == "unbounded"


def test_a_deadline_stops_the_iteration():
    solution = proximal([Term(Rows(*base()), L1())], Rest.empty(4), deadline=time.monotonic() - 1)
    assert solution.status == "user_limit"


def test_a_projection_too_large_for_memory_is_refused():
    X = sparse.diags_array(np.ones(100), offsets=np.arange(100), shape=(30_000, 30_000), format="csr")
    with pytest.raises(Unsuitable, match="the limit is"):
        proximal([Term(Rows(X, np.ones(30_000)), L1())], Rest.empty(30_000))


@pytest.mark.parametrize("step", [0, -1.0, np.nan, "1"])
def test_a_bad_step_is_refused(step):
    with pytest.raises(ValueError, match="step must be"):
        proximal([Term(Rows(*base()), L1())], Rest.empty(4), step=step)
