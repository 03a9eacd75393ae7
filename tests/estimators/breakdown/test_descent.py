from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from cvxrobust.estimators.breakdown import passes
from cvxrobust.estimators.breakdown.criteria import FixedScale
from cvxrobust.estimators.breakdown.descent import Problem, descend
from cvxrobust.estimators.breakdown.squares import BINNING_ERROR, Squares
from cvxrobust.solvers.rest import Rest
from cvxrobust.solvers.rows import Rows
from tests.estimators.breakdown.cases import CRITERIA, base, m_scale, mean_rho

seeds = st.integers(0, 2**31)
searched = pytest.mark.parametrize("estimator", CRITERIA)


def contaminated(rng, n):
    X = rng.normal(size=(n, 3))
    y = X @ rng.normal(size=3) + rng.standard_t(2, size=n)
    bad = rng.random(n) < rng.uniform(0, 0.4)
    return X + 5 * rng.random() * bad[:, None], y + rng.uniform(2, 15) * bad


def tangent(estimator, r, target=0.5):
    squares = Squares(r[None] ** 2, np.full(len(r), 1 / len(r)))
    return estimator()._method().criterion(target).tangent(squares, np.array([1e-30]), None, False)


@given(seeds, st.floats(0.05, 0.5), st.floats(-20, 20))
def test_m_scale_from_any_guess(seed, target, log_guess):
    r = np.random.default_rng(seed).standard_cauchy(size=31) ** 3
    scale, _ = Squares(r[None] ** 2, np.full(31, 1 / 31)).m_scale(target, np.array([1e-30]), np.exp([log_guess]), 1e-8)
    assert mean_rho(r, scale[0]) == pytest.approx(target, abs=1e-12)


@pytest.mark.parametrize(("zeros", "exact"), [(9, False), (10, True), (20, True)])
def test_m_scale_is_zero_when_half_the_residuals_are(zeros, exact):
    r = np.arange(1.0, 21) * (np.arange(20) >= zeros)
    scale, _ = Squares(r[None] ** 2, np.full(20, 0.05)).m_scale(0.5, np.array([1e-12]), None, 1e-8)
    assert scale[0] == (1e-12 if exact else pytest.approx(m_scale(r, 0.5)))


@searched
@given(seed=seeds)
def test_criterion_is_as_defined_and_lies_below_its_tangent(estimator, seed):
    rng = np.random.default_rng(seed)
    r = contaminated(rng, 40)[1]
    found = tangent(estimator, r)
    assert found.value[0] == pytest.approx(CRITERIA[estimator](r, 0.5), rel=1e-5)
    weights = passes.tangent_weights(r[None], found.cutoffs, found.factors)[0][0]
    assert np.mean(weights * r**2) / 2 == pytest.approx(found.value[0], rel=1e-6)
    other = r + 10 ** rng.uniform(-2, 1) * rng.normal(size=40)
    assert tangent(estimator, other).value[0] <= np.mean(weights * other**2) / 2 * (1 + 1e-6)


def side(kind):
    rest = Rest.empty(4)
    bounded = replace(rest, lower=np.array([0, 0, 0, -np.inf]), upper=np.array([1, 1, 1, np.inf]))
    return {"free": None, "bounds": bounded, "lasso": replace(rest, l1=np.array([0.3, 0.3, 0.3, 0]))}[kind]


@pytest.mark.parametrize("estimator", [*CRITERIA, None])
@settings(max_examples=12)
@given(seed=seeds, kind=st.sampled_from(["free", "bounds", "lasso"]), damping=st.sampled_from([1.0, 0.01]))
def test_no_step_raises_the_objective(estimator, seed, kind, damping):
    rng = np.random.default_rng(seed)
    rows, rest = Rows(*contaminated(rng, 50), intercept=True), side(kind)
    problem = Problem(rows, estimator()._method().criterion(0.45) if estimator else FixedScale(5.0), rest)

    def objective(x):
        r = rows.residuals(x)
        return (CRITERIA[estimator](r, 0.45) if estimator else 25 / 6 * mean_rho(r, 5.0)) + (
            rest.value(x) if rest else 0
        )

    batch = problem.judge(rng.random((1, 4)))
    values = [objective(batch.x[0])]
    for _ in range(4):
        batch = descend(problem, batch, 1, tolerance=1e-9, damping=damping)
        values.append(objective(batch.x[0]))
    assert np.all(np.diff(values) <= 1e-8 * values[0])
    assert damping < 1 or values[1] < values[0]


@searched
@pytest.mark.parametrize("weighted", [False, True])
def test_histogram_gives_the_criterion_of_all_the_rows(estimator, weighted):
    X, y = base(30_000)
    y[:3000] *= 1e30
    repeats = np.arange(len(y)) % 3 if weighted else np.ones(len(y), dtype=int)
    rows, x = Rows(X, y, repeats * 1.0 if weighted else None, True), np.array([2.1, -1.0, 0.4, 1.0])
    found = Problem(rows, estimator()._method().criterion(0.5)).judge(x[None])
    assert passes.squares(rows, x[None], found.floor).values.size < len(y) / 3
    assert_allclose(found.value, tangent(estimator, np.repeat(rows.residuals(x), repeats)).value, rtol=BINNING_ERROR)
