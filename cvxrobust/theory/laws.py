"""The seven noise laws on which robust estimators are commonly compared."""

import math
from typing import Any

import numpy as np
from scipy import special, stats

from cvxrobust.losses import Array


class _Slash(stats.rv_continuous):
    """A standard normal over an independent uniform on (0, 1)."""

    def _pdf(self, x: Array) -> Array:
        return special.exprel(-x * x / 2) / math.sqrt(8 * math.pi)

    def _cdf(self, x: Array) -> Array:
        return special.ndtr(x) - x * self._pdf(x)

    def _stats(self) -> tuple[float, ...]:
        return (math.nan,) * 4

    def _rvs(self, size: Any = None, random_state: Any = None) -> Array:
        return random_state.standard_normal(size) / (1 - random_state.uniform(size=size))


class _ContaminatedNormal(stats.rv_continuous):
    """A standard normal that is tripled with probability 0.1."""

    def _pdf(self, x: Array) -> Array:
        return (0.9 * np.exp(-x * x / 2) + 0.1 / 3 * np.exp(-x * x / 18)) / math.sqrt(2 * math.pi)

    def _cdf(self, x: Array) -> Array:
        return 0.9 * special.ndtr(x) + 0.1 * special.ndtr(x / 3)

    def _stats(self) -> tuple[float | None, ...]:
        return 0.0, 0.9 + 0.1 * 9, 0.0, None

    def _rvs(self, size: Any = None, random_state: Any = None) -> Array:
        return random_state.standard_normal(size) * np.where(random_state.uniform(size=size) < 0.1, 3, 1)


def comparison_laws() -> dict[str, Any]:
    """Return the laws of Berrendero, Mendes and Tyler's Table 1, each with the standard normal's quartiles.

    Returns
    -------
    dict
        Frozen ``scipy.stats`` distributions under the keys "normal", "slash", "Cauchy", "t3", "Laplace",
        "contaminated" (a normal, tripled one time in ten) and "uniform".
    """
    families = {
        "normal": (stats.norm,),
        "slash": (_Slash(name="slash"),),
        "Cauchy": (stats.cauchy,),
        "t3": (stats.t, 3),
        "Laplace": (stats.laplace,),
        "contaminated": (_ContaminatedNormal(name="contaminated"),),
    }
    quartile = special.ndtri(0.75)
    laws = {name: law(*shape, scale=quartile / law.ppf(0.75, *shape)) for name, (law, *shape) in families.items()}
    return laws | {"uniform": stats.uniform(-2 * quartile, 4 * quartile)}
