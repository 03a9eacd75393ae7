import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cvxrobust.losses import biweight

FUNCTIONS = [biweight.rho, biweight.psi, biweight.psi_prime, biweight.weight]
U = np.linspace(-1.5, 1.5, 60)


def test_rho_is_the_biweight():
    assert_allclose(biweight.rho(U), np.where(abs(U) < 1, 1 - (1 - U**2) ** 3, 1))
    assert_allclose(biweight.rho(1e-12), 3e-24)


@pytest.mark.parametrize(("function", "slope"), [(biweight.rho, biweight.psi), (biweight.psi, biweight.psi_prime)])
def test_derivatives_match_differences(function, slope):
    assert_allclose(slope(U), (function(U + 1e-6) - function(U - 1e-6)) / 2e-6, atol=1e-8)


def test_weight_is_psi_over_twice_the_argument():
    assert_allclose(biweight.weight(U), biweight.psi(U) / (2 * U))
    assert biweight.weight(0) == 3


@pytest.mark.parametrize(("function", "outside"), list(zip(FUNCTIONS, [1, 0, 0, 0], strict=True)))
def test_extreme_arguments(function, outside):
    assert_array_equal(function([1, -1e300, np.inf, -np.inf, np.nan]), [outside] * 4 + [np.nan])
    assert function(np.empty((0, 3))).shape == (0, 3)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_the_argument_is_left_alone(function):
    u = U.copy()
    function(u)
    assert_array_equal(u, U)
