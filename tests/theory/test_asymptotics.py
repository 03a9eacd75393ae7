import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

import cvxrobust as cr
from cvxrobust import theory
from cvxrobust.losses import biweight, tuning

PAPER_NAMES = ["NORM", "SL", "CAU", "T3", "DE", "CN", "UNIF"]


def midpoints(noise, size=200_000):
    """A sample without sampling error."""
    return noise.ppf((np.arange(size) + 0.5) / size)


@pytest.mark.parametrize("name", ["S95", "MM95", "CM95", "CM61", "S28", "TAU95"])
def test_table_1(recomputed, named, name):
    for key, noise in zip(PAPER_NAMES, theory.comparison_laws().values(), strict=True):
        cell = recomputed["table1"][name][key]
        assert_allclose(theory.asymptotic_variance(named[name], noise), cell["AVAR"], rtol=1e-6)
        assert_allclose(theory.gross_error_sensitivity(named[name], noise), cell["RGES"], rtol=1e-6)


@pytest.mark.parametrize("name", ["slash", "contaminated"])
def test_our_own_laws_can_be_sampled(name):
    law = theory.comparison_laws()[name]
    assert stats.kstest(law.rvs(20_000, random_state=0), law.cdf).pvalue > 0.01


@pytest.mark.parametrize("k", [1e-4, 0.5, 1.345, 50])
def test_huber_at_the_normal_has_a_closed_form(k):
    inside = stats.chi2.cdf(k * k, 1)
    mean_square = stats.chi2.cdf(k * k, 3) + k * k * stats.chi2.sf(k * k, 1)
    assert_allclose(theory.asymptotic_variance(cr.Huber(k), stats.norm()), mean_square / inside**2, rtol=1e-10)
    assert_allclose(theory.gross_error_sensitivity(cr.Huber(k), stats.norm()), k / inside, rtol=1e-10)


@pytest.mark.parametrize("tau", [0.001, 0.5, 0.8])
@pytest.mark.parametrize(
    "noise",
    [stats.cauchy(3, 1e-7), stats.expon(), stats.chi2(1), stats.arcsine(), stats.pareto(0.3), stats.lognorm(3)],
    ids=lambda noise: noise.dist.name,
)
def test_quantiles_have_a_closed_form(noise, tau):
    height = noise.pdf(noise.ppf(tau))
    assert_allclose(theory.asymptotic_variance(cr.Quantile(tau), noise), tau * (1 - tau) / height**2, rtol=2e-5)
    assert_allclose(theory.gross_error_sensitivity(cr.Quantile(tau), noise), max(tau, 1 - tau) / height, rtol=2e-5)


def test_the_other_losses_have_closed_forms():
    assert_allclose(theory.efficiency(cr.L1()), 2 / np.pi)
    assert_allclose(theory.efficiency(cr.L1(), stats.laplace()), 2)
    assert_allclose(theory.asymptotic_variance(cr.DeadZone(1)), 2 * stats.norm.sf(1) / (2 * stats.norm.pdf(1)) ** 2)
    assert_allclose(theory.asymptotic_variance(cr.Squared(), stats.t(3)), 3)


def test_what_has_no_root_n_rate_is_infinite():
    assert theory.asymptotic_variance(cr.Squared(), stats.cauchy()) == np.inf
    assert theory.efficiency(cr.Huber(), stats.t(2)) == np.inf
    assert theory.gross_error_sensitivity(cr.Squared()) == np.inf
    assert theory.asymptotic_variance(cr.DeadZone(2), stats.uniform(-1, 2)) == np.inf
    assert theory.asymptotic_variance(cr.L1(), stats.dweibull(3)) == np.inf


@pytest.mark.parametrize(
    ("alpha", "expected"), [(0.2, [1.045, 1.705, 0.405]), (0.1, [1.024, 2.078, 0.301]), (0.01, [1.117, 4.714, 0.137])]
)
def test_rsbn_with_delta_at_the_noises_own_quantile(alpha, expected):
    laws = [stats.norm(), stats.t(3), stats.uniform(-1, 2)]
    variances = [theory.asymptotic_variance(cr.RSBN(law.isf(alpha / 2), alpha), law) for law in laws]
    assert_allclose(variances, expected, atol=5e-4)


def test_a_missing_delta_follows_the_estimators_rule():
    noise = stats.t(3, scale=5)
    expected = theory.asymptotic_variance(cr.Huber(1.345 * noise.ppf(0.75) / 0.6745), noise)
    assert_allclose(theory.asymptotic_variance(cr.Huber(), noise), expected)
    assert_allclose(theory.asymptotic_variance(cr.MRegressor(loss=cr.Huber()), noise), expected)
    assert theory.asymptotic_variance(cr.MRegressor(), noise) == theory.asymptotic_variance(cr.RSBN(), noise)


@pytest.mark.parametrize("scale", ["mad", "proposal2"])
@pytest.mark.parametrize("loss", [cr.Huber(), cr.RSBN()], ids=repr)
def test_skewed_noise_is_measured_from_the_fitted_intercept(loss, scale):
    noise = stats.gamma(2)
    y = np.repeat(midpoints(noise, 20_000), 2)
    x = np.resize([-1.0, 1.0], (y.size, 1))
    model = cr.MRegressor(loss=loss, scale=scale).fit(x, y)
    psi, psi_prime = model.loss_.derivatives(y - model.intercept_)
    assert_allclose(theory.asymptotic_variance(model, noise), np.mean(psi**2) / np.mean(psi_prime) ** 2, rtol=1e-3)


def test_s_under_skewed_noise_settles_where_its_scale_is_least():
    noise = stats.gamma(3)
    z = midpoints(noise, 20_000)

    def scale(centre):
        return optimize.brentq(lambda s: biweight.rho((z - centre) / s).mean() - 0.5, 0.1, 100)

    best = optimize.minimize_scalar(scale, bounds=(1, 4))
    u = (z - best.x) / best.fun
    expected = best.fun**2 * np.mean(biweight.psi(u) ** 2) / np.mean(biweight.psi_prime(u)) ** 2
    assert_allclose(theory.asymptotic_variance(cr.SRegressor(), noise), expected, rtol=1e-3)


@pytest.mark.parametrize("kind", ["SRegressor", "MMRegressor", "CMRegressor", "TauRegressor"])
def test_a_distant_spike_is_seen_and_its_distance_is_ignored(kind):
    def variance(distance):
        noise = stats.Mixture([stats.Normal(), stats.Normal(mu=distance, sigma=0.01)], weights=[0.8, 0.2])
        return theory.asymptotic_variance(getattr(cr, kind)(), noise)

    assert_allclose(variance(-300), variance(5000), rtol=1e-7)


def test_mm_under_a_distant_spike_has_a_closed_form():
    noise = stats.Mixture([stats.Normal(), stats.Normal(mu=300, sigma=0.01)], weights=[0.8, 0.2])
    cutoff = tuning.s_cutoff(0.3 / 0.8) * tuning.mm_cutoff(0.95) / tuning.s_cutoff(0.5)
    assert_allclose(1 / theory.asymptotic_variance(cr.MMRegressor(), noise), 0.8 * tuning.normal_efficiency(cutoff))


@pytest.mark.parametrize(
    "noise",
    [
        stats.rv_histogram(np.histogram(np.random.default_rng(0).standard_t(4, 5000), 80), density=False),
        stats.gamma(0.1, loc=-1, scale=10),
    ],
    ids=["jumps", "pole"],
)
def test_rough_densities(noise):
    z = midpoints(noise)
    r = z - optimize.brentq(lambda centre: np.clip(z - centre, -1, 1).mean(), -2, 2)
    expected = np.mean(np.minimum(r * r, 1)) / np.mean(abs(r) < 1) ** 2
    assert_allclose(theory.asymptotic_variance(cr.Huber(1), noise), expected, rtol=1e-4)


def test_a_law_with_only_a_density_is_enough():
    class Logistic(stats.rv_continuous):
        def _pdf(self, x):
            return np.exp(-abs(x)) / (1 + np.exp(-abs(x))) ** 2

    expected = theory.asymptotic_variance(cr.RSBN(), stats.logistic())
    assert_allclose(theory.asymptotic_variance(cr.RSBN(), Logistic()()), expected)


@given(st.floats(-12, 12), st.floats(-1000, 1000), st.sampled_from(["RSBN", "L1", "CMRegressor", "TauRegressor"]))
def test_location_and_units_do_not_matter(power, shift, kind):
    unit, method = 10**power, getattr(cr, kind)()
    moved = theory.asymptotic_variance(method, stats.t(4, shift * unit, unit))
    assert_allclose(moved / unit**2, theory.asymptotic_variance(method, stats.t(4)), rtol=1e-8)


@pytest.mark.parametrize("loss", [cr.Huber(), cr.Squared()], ids=repr)
@pytest.mark.parametrize(
    ("noise", "error", "message"),
    [
        ("normal", TypeError, "continuous distribution"),
        (stats.poisson(3), TypeError, "continuous distribution"),
        (stats.t, TypeError, "freeze it"),
        (stats.norm(scale=-1), ValueError, "invalid parameters"),
        (stats.norm([0, 1, 2]), ValueError, "one distribution"),
    ],
)
def test_bad_noise_is_refused(loss, noise, error, message):
    with pytest.raises(error, match=message):
        theory.asymptotic_variance(loss, noise)


@pytest.mark.parametrize("method", [cr.Huber, "huber", None])
def test_what_is_no_loss_is_refused(method):
    with pytest.raises(TypeError, match="instance of a cvxrobust loss"):
        theory.asymptotic_variance(method)


@pytest.mark.parametrize("kind", ["MRegressor", "SRegressor", "MMRegressor", "CMRegressor", "TauRegressor"])
def test_the_variance_is_that_of_the_fitted_estimators_influence(kind):
    """On an ideal sample of skewed noise, a sandwich standard error estimates the same limit."""
    noise = stats.gamma(3)
    y = np.repeat(midpoints(noise, 2000), 2)
    x = np.resize([-1.0, 1.0], (y.size, 1))
    model = getattr(cr, kind)().fit(x, y)
    error = model.summary(x, y).table["std_error"].iloc[1]
    assert_allclose(theory.asymptotic_variance(model, noise), y.size * error**2, rtol=0.01)
