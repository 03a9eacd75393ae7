"""The RSBN atom in its two cone forms, which differ in how they approximate the core, ``-log(cos(t))``."""

import math
from functools import lru_cache

import cvxpy as cp
import numpy as np
from scipy.special import zeta

from cvxrobust._cvxpy.extension import ConeForm
from cvxrobust.atoms.base import LossAtom, below_product
from cvxrobust.atoms.scaling import Scaling
from cvxrobust.losses import RSBN, Array


class RSBNAtom(LossAtom):
    """What the two forms of `rsbn` share."""

    def __init__(self, x: cp.Expression, delta: cp.Expression, alpha: float) -> None:
        self.alpha = alpha
        super().__init__(x, delta)

    def get_data(self) -> list[float]:
        return [self.alpha]

    @property
    def loss(self) -> RSBN:
        return RSBN(self.delta, self.alpha)


class RSBNExpAtom(RSBNAtom):
    """RSBN by one second-order cone and two exponential cones for each entry."""

    cones = (cp.SOC, cp.ExpCone)

    def core_form(self, v: cp.Variable, numbers: Scaling) -> ConeForm:
        square = cp.Variable(v.size)
        t_squared = RSBN(alpha=self.alpha).lambda1 ** 2 * numbers.core_in_deltas_squared * square
        quadratic, weights, rates = logarithmic_terms()
        cost, constraints = quadratic * t_squared, [below_product(v, square, 1.0)]
        for weight, rate in zip(weights, rates, strict=True):
            logarithm = cp.Variable(v.size)
            cost -= weight * logarithm
            constraints.append(cp.ExpCone(logarithm, np.ones(v.size), 1 - rate * t_squared))
        return cost, constraints


class RSBNSocAtom(RSBNAtom):
    """RSBN by a few second-order cones for each entry."""

    cones = (cp.SOC,)

    def core_form(self, v: cp.Variable, numbers: Scaling) -> ConeForm:
        square = cp.Variable(v.size)
        lambda1 = RSBN(alpha=self.alpha).lambda1
        factor = lambda1**2 * numbers.core_in_deltas_squared
        quadratic, weights, rates = rational_terms(self.alpha)
        cost, constraints = quadratic * square, [below_product(v, square, 1.0)]
        for weight, rate in zip(weights, rates, strict=True):
            ratio = cp.Variable(v.size)
            cost += weight * ratio
            constraints.append(below_product(v, ratio, 1 - rate * factor * square))
        return factor * cost, constraints


def logarithmic_terms() -> tuple[float, Array, Array]:
    """Return ``q, w, x`` such that ``-log(cos(t))`` is close to ``q * t**2 - sum(w * log(1 - x * t**2))``.

    The first logarithm is the first factor of Euler's product for the cosine, which holds the pole. The second and
    the quadratic match all the other factors up to ``t**6``.
    """
    m1, m2, m3 = (zeta(2 * j, 1.5) / math.pi ** (2 * j) for j in (1, 2, 3))
    rate = m3 / m2
    weight = m2 / rate**2
    return m1 - weight * rate, np.array([1.0, weight]), np.array([4 / math.pi**2, rate])


@lru_cache
def rational_terms(alpha: float) -> tuple[float, Array, Array]:
    """Return ``q, w, x`` such that ``-log(cos(t))`` is close to ``t**2 * (q + sum(w / (1 - x * t**2)))``."""
    from scipy.interpolate import AAA

    lambda1 = RSBN(alpha=alpha).lambda1
    t = lambda1 * np.sin(np.linspace(0, math.pi / 2, 500)[1:])
    values = RSBN(lambda1, alpha).rho(t) / t**2
    rates = 1 / AAA(t**2, values, rtol=1e-8).poles().real
    terms = np.linalg.lstsq(1 / (1 - np.outer(t**2, [0, *rates])), values)[0]
    return terms[0], terms[1:], rates
