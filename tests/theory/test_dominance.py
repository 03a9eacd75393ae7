import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from cvxrobust import theory


@pytest.mark.parametrize(("rho", "key", "prefix"), [("biweight", "biweight", ""), ("step", "quantile", "LMS_")])
def test_constants_match_the_reference(recomputed, rho, key, prefix):
    expected, found = recomputed["section6"][key], theory.cm_dominance(0.5, rho)
    assert_allclose(found.c_range, [expected[prefix + "c_1"], expected[prefix + "c_0"]], rtol=1e-6)
    assert_allclose(found.least_breakdown, expected["b_threshold"], rtol=1e-6)
    assert_allclose(found.same_up_to, 1 / expected["K"], rtol=1e-6)
    assert_allclose(found.peak_cutoff, expected["sigma_M"], rtol=1e-6)


def test_best_ratios_match_the_reference(recomputed):
    biweight, step = recomputed["section6"]["biweight"], recomputed["section6"]["quantile"]
    assert_allclose(theory.cm_bias_ratio(2.568, biweight["CM61_best_eps"]), biweight["CM61_best_bias_ratio"], rtol=1e-6)
    ratios = theory.cm_bias_ratio(step["LMS_c_0"], [step["LMS_best_eps"], 0.07], rho="step")
    assert_allclose(ratios, [step["LMS_best_bias_ratio"], step["LMS_ratio_at_eps_0_07"]], rtol=1e-6)


def test_efficiencies_match_the_reference(recomputed):
    constants, biweight = recomputed["constants"], recomputed["section6"]["biweight"]
    cases = {
        4.835: constants["CM_efficiency_at_c_4_835"],
        2.568: constants["CM_efficiency_at_c_2_568"],
        biweight["c_jump"] - 1e-7: constants["S50_efficiency"],
        biweight["c_jump"] + 1e-7: biweight["efficiency_after_jump"],
    }
    assert_allclose([theory.cm_efficiency(c) for c in cases], list(cases.values()), rtol=1e-5)


@settings(max_examples=12)
@given(st.floats(0.42, 0.5), st.sampled_from(["biweight", "step"]), st.floats(0.05, 1))
def test_cm_dominates_inside_the_range_and_not_above_it(breakdown, rho, share):
    found = theory.cm_dominance(breakdown, rho)
    low, high = found.c_range
    eps = np.geomspace(1e-5, 0.99 * breakdown, 50)
    inside = theory.cm_bias_ratio(low + share * (high - low), eps, breakdown, rho)
    assert inside.max() <= 1 + 1e-9
    assert inside.min() < 1 - 1e-7
    assert theory.cm_bias_ratio(1.001 * high, eps[0], breakdown, rho) > 1
    assert_allclose(theory.cm_bias_ratio(found.same_up_to, eps[::7], breakdown, rho), 1)


def test_no_constant_dominates_at_a_low_breakdown_point():
    assert theory.cm_dominance(0.4).c_range is None
    assert theory.cm_dominance(0.4, "step").c_range is not None


def test_the_ratio_is_undefined_where_both_biases_are_zero_or_infinite():
    assert np.isnan(theory.cm_bias_ratio(3, [0, 0.5])).all()


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="rho must"):
        theory.cm_dominance(rho="huber")
    with pytest.raises(ValueError, match="c must"):
        theory.cm_bias_ratio(-1, 0.1)
