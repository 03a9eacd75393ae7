import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, stats

import cvxrobust as cr
from cvxrobust import theory

deltas = st.floats(-9, 9).map(lambda t: 10**t)
alphas = st.floats(-9, -0.01).map(lambda t: 10**t)


def integral(function, delta):
    return 2 * (integrate.quad(function, 0, delta)[0] + integrate.quad(function, delta, np.inf)[0])


@given(deltas, alphas)
def test_rsbn_attains_the_information_bound(delta, alpha):
    variance = theory.asymptotic_variance(cr.RSBN(delta, alpha), theory.least_informative(delta, alpha))
    assert_allclose(variance * theory.fisher_information(delta, alpha), 1, rtol=1e-9)


def test_no_other_loss_beats_the_bound():
    noise, least = theory.least_informative(1, 0.1), 1 / theory.fisher_information(1, 0.1)
    assert_allclose(least, 0.378369, atol=5e-7)
    assert_allclose(theory.asymptotic_variance(cr.Huber(1), noise), 0.387603, atol=5e-7)
    for other in [cr.L1(), cr.Squared(), cr.DeadZone(0.5), cr.RSBN(), cr.RSBN(1.1, 0.1), cr.MMRegressor()]:
        assert theory.asymptotic_variance(other, noise) > least


@pytest.mark.parametrize("alpha", [0.001, 0.2, 0.9])
def test_the_law_agrees_with_its_density(alpha):
    law = theory.least_informative(2.0, alpha)
    x = np.array([0.3, 1.9, 2.2])
    assert_allclose(integral(law.pdf, 2), 1)
    assert_allclose(integral(lambda z: z * z * law.pdf(z), 2), law.var())
    assert_allclose(law.cdf(x), [0.5 + integrate.quad(law.pdf, 0, end, points=[min(end, 2)])[0] for end in x])
    assert_allclose(law.logpdf(x) - law.logpdf(0), -2 * cr.RSBN(2.0, alpha).rho(x))
    score = lambda z: (law.logpdf(z + 1e-6) - law.logpdf(z - 1e-6)) / 2e-6  # noqa: E731
    assert_allclose(integral(lambda z: score(z) ** 2 * law.pdf(z), 2), theory.fisher_information(2, alpha), rtol=1e-6)


@given(deltas, alphas)
def test_quantiles_invert_the_distribution_function(delta, alpha):
    law = theory.least_informative(delta, alpha)
    levels = np.array([1e-200, alpha / 3, alpha / 2, 0.51 * alpha, 0.3, 0.5, 0.9])
    assert_allclose(law.cdf(law.ppf(levels)), levels, rtol=1e-5)
    assert_allclose(law.sf(law.isf(levels)), levels, rtol=1e-5)
    assert_allclose(2 * law.sf(delta), alpha, rtol=1e-5)


def test_samples_follow_the_law():
    law = pickle.loads(pickle.dumps(theory.least_informative(3, 0.1)))
    sample = law.rvs(size=(200, 500), random_state=0).ravel()
    assert stats.kstest(sample, law.cdf).pvalue > 0.01
    assert_allclose(np.mean(abs(sample) > 3), 0.1, atol=0.003)


@pytest.mark.parametrize("target", [0.64, 0.8, 0.95, 0.976])
def test_tuning_meets_a_target_efficiency(target):
    loss = theory.tune_rsbn(efficiency=target)
    assert loss.delta is None
    assert loss.alpha > 0.1
    assert_allclose(theory.efficiency(loss, stats.norm(scale=7)), target, rtol=1e-5)


@pytest.mark.parametrize("target", [0.9, 0.98, 0.9999])
def test_tuning_with_a_known_scale(target):
    loss = theory.tune_rsbn(efficiency=target, scale=1e-3)
    assert_allclose(theory.efficiency(loss, stats.norm(scale=1e-3)), target, rtol=1e-9)


def test_tuning_from_a_bound_beats_huber_on_rounding_error():
    assert theory.tune_rsbn(bound=0.5, beyond=0.01) == cr.RSBN(0.5, 0.01)
    assert theory.efficiency(theory.tune_rsbn(bound=0.5), stats.uniform(-0.5, 1), relative_to=cr.Huber()) > 1.3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "Give either"),
        ({"efficiency": 0.9, "bound": 1}, "Give either"),
        ({"efficiency": 0.9, "beyond": 0.1}, "Give either"),
        ({"bound": 1, "scale": 1}, "Give either"),
        ({"efficiency": 0.5}, "efficiency must"),
        ({"efficiency": 0.99}, "at most 0.97"),
        ({"efficiency": 0.9, "scale": 0}, "scale must"),
        ({"bound": -1}, "bound must"),
        ({"bound": 1, "beyond": 0}, "beyond must"),
    ],
)
def test_tuning_refuses_what_it_cannot_do(arguments, message):
    with pytest.raises(ValueError, match=message):
        theory.tune_rsbn(**arguments)


@pytest.mark.parametrize("function", [theory.least_informative, theory.fisher_information])
@pytest.mark.parametrize(("delta", "alpha", "name"), [(0, 0.1, "delta"), (None, 0.1, "delta"), (1, 1, "alpha")])
def test_bad_constants_are_named(function, delta, alpha, name):
    with pytest.raises(ValueError, match=name):
        function(delta, alpha)


@given(alphas, st.floats(0.01, 1), st.sampled_from(list(theory.comparison_laws().values())))
def test_no_symmetric_noise_within_the_bound_is_worse(alpha, share, noise):
    delta = noise.ppf(1 - share * alpha / 2)
    assert theory.asymptotic_variance(cr.RSBN(delta, alpha), noise) <= 1 / theory.fisher_information(delta, alpha)
