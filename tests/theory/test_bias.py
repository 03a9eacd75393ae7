import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import cvxrobust as cr
from cvxrobust import theory
from cvxrobust.losses import biweight

MODELS = ["gaussian", "cauchy"]
KINDS = ["SRegressor", "MMRegressor", "CMRegressor", "TauRegressor"]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("curve", ["S28", "S95", "MM95_lower", "MM95_upper", "CM95", "CM61", "TAU95"])
def test_curves_match_the_reference(recomputed, named, model, curve):
    name, _, bound = curve.partition("_")
    expected = [np.inf if value is None else value for value in recomputed["maxbias"][model][curve]]
    bias = theory.max_bias(named[name], recomputed["maxbias"]["eps"], model, bound=bound or "lower")
    assert_allclose(bias, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("model", "key", "first", "second", "bracket"),
    [
        ("gaussian", "tau_vs_MM_lower", "TAU95", "MM95", (0.1, 0.4)),
        ("gaussian", "CM95_vs_MM_lower", "CM95", "MM95", (0.1, 0.4)),
        ("cauchy", "tau_vs_CM95", "TAU95", "CM95", (0.01, 0.2)),
    ],
)
def test_crossings(recomputed, named, model, key, first, second, bracket):
    def gap(eps):
        return theory.max_bias(named[first], eps, model) - theory.max_bias(named[second], eps, model)

    assert_allclose(optimize.brentq(gap, *bracket), recomputed["crossings"][model][key], rtol=1e-6)


@pytest.mark.parametrize("model", MODELS)
def test_where_curves_part_and_join(recomputed, named, model):
    def around(key, name, bound="lower"):
        eps = recomputed["crossings"][model][key] * np.array([1 - 1e-5, 1 + 1e-5])
        return theory.max_bias(named[name], eps, model, bound=bound)

    assert_array_equal(around("MM_bounds_part", "MM95", "upper") > around("MM_bounds_part", "MM95"), [False, True])
    assert_array_equal(np.isinf(around("MM_upper_infinite_from", "MM95", "upper")), [False, True])
    excess = around("CM95_equals_S28_from", "CM95") / around("CM95_equals_S28_from", "S28") - 1
    assert excess[0] > 1e-9 > abs(excess[1])


def test_cauchy_bias_is_linear_near_zero(recomputed, named):
    for name, slope in recomputed["cauchy"]["bias_over_eps_at_zero"].items():
        assert_allclose(theory.max_bias(named[name], 1e-7, "cauchy") / 1e-7, slope, rtol=3e-5)


@pytest.mark.parametrize(("model", "draw"), [("gaussian", "standard_normal"), ("cauchy", "standard_cauchy")])
def test_at_the_maximum_bias_the_s_scale_cannot_tell_the_two_fits_apart(model, draw):
    x, y = getattr(np.random.default_rng(0), draw)((2, 200_000))

    def scale(residuals, outliers_rho):
        return optimize.brentq(lambda s: 0.8 * biweight.rho(residuals / s).mean() + 0.2 * outliers_rho - 0.5, 0.1, 100)

    assert_allclose(scale(y - theory.max_bias(cr.SRegressor(), 0.2, model) * x, 0), scale(y, 1), rtol=0.01)


@given(st.sampled_from(KINDS), st.sampled_from(MODELS), st.floats(0.13, 0.5))
def test_bias_rises_from_zero_to_infinity_at_the_breakdown_point(kind, model, breakdown):
    estimator = getattr(cr, kind)(breakdown=breakdown)
    eps = breakdown * np.array([0, 1e-9, 0.01, 0.3, 0.6, 0.99, 1 - 1e-9, 1])
    bias = theory.max_bias(estimator, eps, model)
    assert bias[0] == 0
    assert bias[-1] == np.inf
    assert np.all(np.diff(bias) > 0)
    assert np.all(theory.max_bias(estimator, eps, model, bound="upper") >= bias)


def test_an_inefficient_mm_falls_back_to_the_weaker_lower_bound():
    """Theorem 3.1 does not apply here, so the bound is the least over every cutoff that contamination allows."""
    tuning = cr.losses.tuning
    eps, ratio = 0.05, tuning.mm_cutoff(0.35) / tuning.s_cutoff(0.5)

    def cutoff(level):
        return optimize.brentq(lambda s: tuning.normal_mean_rho(s) - level, 0.01, 100)

    cutoffs = ratio * np.linspace(cutoff(0.5 / (1 - eps)), cutoff((0.5 - eps) / (1 - eps)), 200)
    least = min(s / cutoff(tuning.normal_mean_rho(s) + eps / (1 - eps)) for s in cutoffs)
    assert_allclose(theory.max_bias(cr.MMRegressor(efficiency=0.35), eps), np.sqrt(least**2 - 1), rtol=1e-6)


def test_convex_losses_have_unbounded_bias():
    assert_array_equal(theory.max_bias(cr.MRegressor(), [0, 1e-9, 0.3]), [0, np.inf, np.inf])
    assert theory.max_bias(cr.L1(), 0.1) == np.inf


def test_the_result_has_the_shape_of_eps():
    assert isinstance(theory.max_bias(cr.SRegressor(), np.float32(0.1)), float)
    assert theory.max_bias(cr.SRegressor(), [[0.1], [0.7]]).shape == (2, 1)
    assert theory.max_bias(cr.SRegressor(), []).shape == (0,)


@pytest.mark.parametrize(
    "arguments", [{"eps": -0.1}, {"eps": [0.1, 10]}, {"eps": np.nan}, {"model": "t"}, {"bound": "both"}], ids=str
)
def test_bad_arguments_are_named(arguments):
    with pytest.raises(ValueError, match=f"{next(iter(arguments))} must"):
        theory.max_bias(cr.MMRegressor(), **{"eps": 0.1} | arguments)


@pytest.mark.parametrize("model", MODELS)
def test_cm95_is_never_less_biased_than_s28_or_cm61(named, model):
    """The paper's sections 5.1 and 5.2 say otherwise."""
    cm95, cm61, s28 = (
        theory.max_bias(named[n], np.linspace(0.002, 0.498, 125), model) for n in ("CM95", "CM61", "S28")
    )
    assert np.all(cm95 >= s28 * (1 - 1e-12))
    assert np.all(cm61 <= s28 * (1 + 1e-12))
