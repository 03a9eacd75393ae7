import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import cvxrobust as cr
from cvxrobust.losses import biweight, tuning


def test_constants_match_the_reference(recomputed):
    table = recomputed["tuning_by_efficiency"]
    assert_allclose(tuning.s_cutoff(0.5), recomputed["constants"]["k1"], rtol=1e-8)
    assert_allclose([tuning.mm_cutoff(e) for e in table["efficiency"]], table["MM_k2"], rtol=1e-7)
    assert_allclose([tuning.cm_constant(0.5, e) for e in table["efficiency"]], table["CM_c"], rtol=1e-7)
    assert_allclose([tuning.tau_cutoff(0.5, e) for e in table["efficiency"]], table["tau_c2"], rtol=1e-7)


@pytest.mark.parametrize("s", [0.01, 1.0, 4.0])
def test_mean_rho_matches_integration(s):
    inside = stats.norm.expect(lambda z: biweight.rho(z / s), lb=-s, ub=s)
    assert_allclose(tuning.normal_mean_rho([s, s]), inside + 2 * stats.norm.sf(s), rtol=1e-10)


@given(st.floats(0.02, 0.5), st.floats(0.4, 0.999), st.sampled_from(["MMRegressor", "CMRegressor", "TauRegressor"]))
def test_tuned_estimators_have_the_efficiency_asked_for(breakdown, share, kind):
    """The constants come from normal moments; the efficiency is found again by quadrature of the score."""
    own = cr.theory.efficiency(cr.SRegressor(breakdown=breakdown))
    target = own + share * (1 - own)
    assert_allclose(cr.theory.efficiency(getattr(cr, kind)(breakdown=breakdown, efficiency=target)), target, rtol=1e-7)


@pytest.mark.parametrize("breakdown", [0.5, 0.42, 0.2])
def test_the_s_estimates_own_efficiency_gives_the_s_estimate(breakdown):
    cutoff = tuning.s_cutoff(breakdown)
    own = tuning.normal_efficiency(cutoff)
    assert tuning.mm_cutoff(own, breakdown) == tuning.tau_cutoff(breakdown, own) == cutoff
    assert_allclose(cr.theory.cm_efficiency(tuning.cm_constant(breakdown, own), breakdown), own, rtol=1e-7)


@pytest.mark.parametrize("efficiency", [0.29, 0.4, 0.529])
def test_cm_refuses_its_gap(efficiency):
    with pytest.raises(ValueError, match=r"jumps from 0\.286826 to 0\.529204"):
        tuning.cm_constant(0.5, efficiency)


@pytest.mark.parametrize("tune", [tuning.cm_constant, tuning.tau_cutoff, lambda b, e: tuning.mm_cutoff(e, b)])
@pytest.mark.parametrize(
    ("breakdown", "efficiency", "message"),
    [
        (0.1, 0.95, "below the 0.966"),
        (0.6, 0.95, "breakdown must"),
        (0, 0.95, "breakdown must"),
        ([0.5], 0.95, "breakdown must"),
        (0.5, 95, "efficiency must"),
        (0.5, 1, "efficiency must"),
        (0.5, np.nan, "efficiency must"),
    ],
)
def test_impossible_requests_are_refused(tune, breakdown, efficiency, message):
    with pytest.raises(ValueError, match=message):
        tune(breakdown, efficiency)
