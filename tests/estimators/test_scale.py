"""Scales of residuals, and fits that estimate one."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import cvxrobust as cr
from cvxrobust.estimators.residual_scale import ScaleRule, Sizes, weighted_median
from cvxrobust.estimators.scale import fit_loss
from cvxrobust.losses import RSBN, Huber
from cvxrobust.solvers.newton import descent
from cvxrobust.solvers.rest import Rest
from cvxrobust.solvers.rows import Rows


@given(seed=st.integers(0, 1000), count=st.sampled_from([1, 2, 7, 100, 30_000, 30_001]), digits=st.sampled_from([0, 9]))
def test_the_weighted_median_is_that_of_repeated_values(seed, count, digits):
    rng = np.random.default_rng(seed)
    values, repeats = rng.exponential(size=count).round(digits), rng.integers(0, 4, count) + (np.arange(count) == 0)
    assert weighted_median(values) == np.median(values)
    assert weighted_median(values, repeats / 7) == np.median(np.repeat(values, repeats))


def test_proposal_2_solves_its_equation():
    sizes = np.abs(np.random.default_rng(0).standard_t(1, 500))
    scale = ScaleRule(1.345, 0.9)(Sizes([sizes], None, None))
    at_normal = stats.norm.expect(lambda z: min(z * z, 1.345**2))
    assert np.mean(np.minimum(sizes / scale, 1.345) ** 2) == pytest.approx(0.9 * at_normal, rel=1e-8)


def test_pooled_sizes_close_in_on_the_median():
    values, centre = np.abs(np.random.default_rng(0).normal(size=100_001)), 5.0
    for _ in range(4):
        first, second = (Sizes([part], None, centre).pooled() for part in np.array_split(values, 2))
        centre = weighted_median(*(first + second).arrays())
    assert len((first + second).values[0]) < 6000
    assert centre == pytest.approx(np.median(values), rel=1e-12)


@given(
    seed=st.integers(0, 1000),
    count=st.sampled_from([15, 200, 12_000]),
    share=st.sampled_from([0, 0.1, 0.3]),
    loss=st.sampled_from([Huber(), RSBN(), RSBN(alpha=0.01)]),
)
def test_a_joint_fit_is_a_fixed_point(seed, count, share, loss):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, 3))
    rows = Rows(X, X.sum(axis=1) + rng.normal(size=count) + 40 * (rng.random(count) < share), None, True)
    fit = fit_loss(rows, loss, Rest.empty(4))
    r = rows.residuals(fit.solution.x)
    assert fit.solution.status == "optimal"
    assert fit.scale == pytest.approx(np.median(np.abs(r)) / 0.6745, rel=1e-6)
    assert np.abs(rows.transpose_dot(fit.loss.psi(r))).max() < 1e-6 * np.abs(fit.loss.psi(r)).sum()


@pytest.mark.parametrize("seed", range(3))
def test_a_strong_sparse_signal_does_not_inflate_the_pilot_scale(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(100, 500))
    y = X[:, :5] @ [3, -2, 2, 1.5, -1] + 0.5 * rng.normal(size=100)
    y[:8] += 40
    assert 0.35 < cr.MRegressor(penalty=cr.Lasso(0.2)).fit(X, y).scale_ < 0.75


@pytest.mark.parametrize("loss", [cr.RSBN(), cr.Huber()])
def test_rare_levels_do_not_run_away_while_the_scale_falls(loss, monkeypatch):
    rng = np.random.default_rng(0)
    levels = np.minimum(rng.geometric(0.2, 600), 25)
    X = np.column_stack([rng.normal(size=600), levels[:, None] == np.unique(levels)[1:]])
    y = X @ rng.normal(size=X.shape[1]) + 1e-6 * rng.normal(size=600) + 20 * (rng.random(600) < 0.2)
    largest, solve = [], descent.minimize_quadratic

    def watched(gradient, hessian, rest, x, *others, **options):
        largest.append(np.abs(x).max())
        return solve(gradient, hessian, rest, x, *others, **options)

    monkeypatch.setattr(descent, "minimize_quadratic", watched)
    assert cr.MRegressor(loss).fit(X, y).status_ == "optimal"
    assert max(largest) < 1e4
