import copy
import pickle

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from cvxrobust.losses import L1, RSBN, DeadZone, Huber, Quantile, Squared, alpha_from_lambda1, lambda1_from_alpha

ALPHAS = [1e-9, 1e-6, 1e-3, 0.1, 0.2, 0.5, 0.99]
ROBUST = [RSBN(1.5), RSBN(0.3, 1e-6), RSBN(2.0, 0.99), Huber(1.5), L1(), DeadZone(1.5), Quantile(0.25)]
every_loss = pytest.mark.parametrize("loss", [*ROBUST, Squared()], ids=repr)
residuals = st.floats(-1e3, 1e3, allow_subnormal=False)


def precise_lambda1(alpha):
    def excess(t):
        return mpmath.cos(t) ** 3 / (mpmath.cos(t) + t * mpmath.sin(t)) - alpha

    return mpmath.findroot(excess, (0, mpmath.pi / 2), solver="bisect", maxsteps=400, tol=1e-60)


@pytest.mark.parametrize(
    ("loss", "rho", "psi", "psi_prime"),
    [
        (Huber(2.0), [8, 1, 0, 4, 16], [-4, -2, 0, 4, 4], [0, 2, 2, 2, 0]),
        (L1(), [3, 1, 0, 2, 5], [-1, -1, 0, 1, 1], [0] * 5),
        (DeadZone(2.0), [1, 0, 0, 0, 3], [-1, 0, 0, 0, 1], [0] * 5),
        (Quantile(0.25), [2.25, 0.75, 0, 0.5, 1.25], [-0.75, -0.75, 0, 0.25, 0.25], [0] * 5),
        (Squared(), [9, 1, 0, 4, 25], [-6, -2, 0, 4, 10], [2] * 5),
    ],
)
def test_known_values(loss, rho, psi, psi_prime):
    r = [-3, -1, 0, 2, 5]
    assert_array_equal([loss.rho(r), loss.psi(r), loss.psi_prime(r)], [rho, psi, psi_prime])


@pytest.mark.parametrize("alpha", ALPHAS)
def test_rsbn_matches_high_precision_from_tiny_to_huge_residuals(alpha):
    loss = RSBN(2.0, alpha)
    with mpmath.workdps(250):
        lambda1 = precise_lambda1(alpha)
        assert loss.lambda1 == pytest.approx(float(lambda1), rel=1e-13)
        for r in [1e-100, 1e-9, 0.1, 1.0, 1.999, 2.0, 2.001, 50.0, 1e15, 1e300]:
            angle = lambda1 * min(r, 2.0) / 2
            psi = lambda1 / 2 * mpmath.tan(angle)
            rho = -mpmath.log(mpmath.cos(angle)) + psi * max(r - 2.0, 0)
            curvature = (lambda1 / 2 * mpmath.sec(angle)) ** 2 * (r <= 2.0)
            found = [loss.rho(-r), -loss.psi(-r), loss.psi_prime(-r)]
            assert_allclose(found, [float(rho), float(psi), float(curvature)], rtol=1e-11)


@given(st.floats(-9, -0.004))
def test_alpha_and_lambda1_invert_each_other(exponent):
    alpha = 10.0**exponent
    assert alpha_from_lambda1(lambda1_from_alpha(alpha)) == pytest.approx(alpha, rel=1e-11, abs=0)


def test_lambda1_stands_in_for_alpha():
    assert RSBN(1.0, lambda1=np.pi / 4).alpha == pytest.approx(0.5 / (1 + np.pi / 4), rel=1e-14)
    assert RSBN(1.0).alpha == 0.2


@every_loss
def test_derivatives_match_finite_differences(loss):
    r, h = np.array([-7.1, -1.2, -0.2, 0.11, 0.9, 1.7, 40.0]), 1e-6
    assert_allclose(loss.psi(r), (loss.rho(r + h) - loss.rho(r - h)) / (2 * h), rtol=1e-6, atol=1e-9)
    assert_allclose(loss.psi_prime(r), (loss.psi(r + h) - loss.psi(r - h)) / (2 * h), rtol=1e-6, atol=1e-9)
    assert_array_equal(loss.derivatives(r), [loss.psi(r), loss.psi_prime(r)])


@every_loss
@given(residuals, residuals)
def test_psi_is_a_subgradient(loss, r, other):
    tangent = loss.rho(r) + loss.psi(r) * (other - r)
    assert loss.rho(other) >= tangent - 1e-12 * (1 + loss.rho(r) + loss.rho(other))


@every_loss
@given(residuals, st.floats(-8, 8))
def test_prox_meets_its_optimality_condition(loss, v, exponent):
    step = 10.0**exponent
    u, h = loss.prox(v, step), 1e-11 * (1 + abs(v))
    assert u - h + step * loss.psi(u - h) <= v <= u + h + step * loss.psi(u + h)


@every_loss
def test_hinges_have_the_slope_of_the_loss(loss):
    r = np.array([-9.0, -0.2, 0.1, 1.0, 4.0])
    slope = sum(
        np.clip((r - hinge.position) / np.maximum(hinge.softness, 1e-300), hinge.low, hinge.high)
        for hinge in loss.hinges(r)
    )
    assert_allclose(slope, loss.psi(r), rtol=1e-9)


@every_loss
@pytest.mark.parametrize("method", ["rho", "psi", "psi_prime", "prox"])
def test_any_shape_and_dtype_gives_the_same_and_is_left_unchanged(loss, method):
    function, r = getattr(loss, method), np.arange(-128, 128, 16).reshape(2, 2, 4)
    expected = np.reshape([function(float(value)) for value in r.ravel()], r.shape)
    for given_r in (r.astype(np.int8), r.astype(np.float32), r.astype(float), r.tolist()):
        assert_allclose(function(given_r), expected, rtol=1e-12)
        assert_array_equal(given_r, r)
    assert function(np.empty((0, 3))).shape == (0, 3)


@pytest.mark.parametrize("loss", ROBUST, ids=repr)
def test_infinite_and_missing_residuals(loss):
    r = np.array([-np.inf, np.inf, np.nan])
    assert_array_equal(loss.rho(r), [np.inf, np.inf, np.nan])
    assert_array_equal(loss.psi(r), [*loss.psi([-1e9, 1e9]), np.nan])
    assert_array_equal(loss.psi_prime(r[:2]), 0)
    assert_array_equal(loss.prox(r), r)


@pytest.mark.parametrize("unit", [1e-100, 1e-8, 1e9, 1e100])
def test_rsbn_does_not_depend_on_units(unit):
    r = np.array([0.01, 0.7, 30.0])
    assert_allclose(RSBN(unit).rho(unit * r), RSBN(1.0).rho(r), rtol=1e-13)
    assert_allclose(RSBN(unit).prox(unit * r, unit**2), unit * RSBN(1.0).prox(r), rtol=1e-12)


@every_loss
def test_copies_are_equal(loss):
    assert pickle.loads(pickle.dumps(loss)) == copy.deepcopy(loss) == loss


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: RSBN(0.0), "delta"),
        (lambda: Huber(-1.0), "delta"),
        (lambda: DeadZone(np.nan), "delta"),
        (lambda: Huber("1"), "delta"),
        (lambda: Huber().rho(1.0), "no delta"),
        (lambda: RSBN(1.0, 1.0), "alpha"),
        (lambda: RSBN(1.0, 0.1, lambda1=1.0), "alpha or lambda1"),
        (lambda: RSBN(1.0, lambda1=np.pi / 2), "lambda1"),
        (lambda: lambda1_from_alpha(0), "alpha"),
        (lambda: Quantile(1), "tau"),
    ],
)
def test_bad_constants_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()
