"""The RSBN atom in its two cone forms, which differ in how they approximate the core, ``-log(cos(t))``."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.special import zeta

from cvxrobust.atoms.base import Core, LossAtom, below_product
from cvxrobust.atoms.scaling import Sizes, Tails
from cvxrobust.losses import RSBN, Array

# Beyond these limits, interior-point methods stall on exponential cones, and second-order ones take their place.
EXP_ALPHAS = (1e-7, 0.9)
LARGEST_EXP_DATA = 1e4  # in units of about delta


class RSBNSocAtom(LossAtom):
    """RSBN by a few second-order cones for each entry."""

    cones: tuple[type, ...] = (cp.SOC,)

    def __init__(self, x: cp.Expression, delta: cp.Expression, alpha: float) -> None:
        self.alpha = alpha
        super().__init__(x, delta)

    def get_data(self) -> list[float]:
        return [self.alpha]

    @property
    def loss(self) -> RSBN:
        return RSBN(self.delta, self.alpha)

    def core_numbers(self, sizes: Sizes) -> tuple[float, ...]:
        loss = self.loss
        return sizes.typical / sizes.unit, (loss.lambda1 * sizes.typical / loss.edge) ** 2

    def core_form(self, tails: Tails, numbers: Sequence[Any]) -> Core:
        in_units, factor = numbers  # t**2 = factor * v**2
        v, square = cp.Variable(self.size), cp.Variable(self.size)
        quadratic, weights, rates = rational_terms(self.alpha)
        cost, constraints = quadratic * square, [below_product(v, square, 1.0)]
        for weight, rate in zip(weights, rates, strict=True):
            ratio = cp.Variable(self.size)
            cost += weight * ratio
            constraints.append(below_product(v, ratio, 1 - rate * factor * square))
        return Core(in_units * v, factor * cost, constraints)


class RSBNExpAtom(RSBNSocAtom):
    """RSBN by one second-order cone and two exponential cones for each entry."""

    cones = (cp.SOC, cp.ExpCone)

    def core_form(self, tails: Tails, numbers: Sequence[Any]) -> Core:
        if not EXP_ALPHAS[0] <= self.alpha <= EXP_ALPHAS[1] or cp.norm_inf(tails.constant).value > LARGEST_EXP_DATA:
            return super().core_form(tails, numbers)
        in_units, factor = numbers
        v, square = cp.Variable(self.size), cp.Variable(self.size)
        t_squared = factor * square
        quadratic, weights, rates = logarithmic_terms()
        cost, constraints = quadratic * t_squared, [below_product(v, square, 1.0)]
        for weight, rate in zip(weights, rates, strict=True):
            logarithm = cp.Variable(self.size)
            cost -= weight * logarithm
            constraints.append(cp.ExpCone(logarithm, np.ones(self.size), 1 - rate * t_squared))
        return Core(in_units * v, cost, constraints)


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
    """Return ``q, w, x`` such that ``-log(cos(t))`` is close to ``t**2 * (q + sum(w / (1 - x * t**2)))``.

    The rates are the reciprocal poles of a rational fit over the core. Its cones need every number to be positive.
    """
    from scipy.interpolate import AAA

    alpha = min(alpha, 0.9)  # a narrower core is too nearly quadratic to show a pole
    lambda1 = RSBN(alpha=alpha).lambda1
    t = lambda1 * np.sin(np.linspace(0, math.pi / 2, 500)[1:])
    values = RSBN(lambda1, alpha).rho(t) / t**2
    rates = 1 / AAA(t**2, values, rtol=1e-8).poles().real
    terms = np.linalg.lstsq(1 / (1 - np.outer(t**2, [0, *rates])), values)[0]
    if np.any(terms < 0) or np.any(rates < 0) or np.any(rates * lambda1**2 >= 1):
        raise ValueError(f"alpha={alpha:g} is too small for the second-order form.")
    return terms[0], terms[1:], rates
