"""Ready-made penalties. Each is a picklable function of the coefficient variable, and never sees the intercept."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any

import cvxpy as cp
import numpy as np

from cvxrobust.estimators.coefficients import Coefficients
from cvxrobust.losses import Array


@dataclass(frozen=True)
class Penalty:
    """A strength times a convex function. A subclass has ``weights`` and ``columns``."""

    strength: float = 1.0

    def __post_init__(self) -> None:
        if not (isinstance(self.strength, Real) and 0 <= float(self.strength) < np.inf):
            raise ValueError(f"strength must be a finite number that is not negative; got {self.strength!r}.")


def _split(values: cp.Expression, weights: Array) -> tuple[Array, list[Any]]:
    """Return the finite weights, and the constraint that holds at zero the values whose weight is infinite."""
    if (weights < 0).any():
        raise ValueError(f"A penalty's weights must not be negative; got {weights.min():g}.")
    held = np.isinf(weights)
    return np.where(held, 0.0, weights), [values[np.flatnonzero(held)] == 0] if held.any() else []


def _elastic_net(b: Coefficients, l1: float, ridge: float, weights: Any, columns: Any) -> Any:
    chosen = b.select(b.positions(columns))
    weights, held = _split(chosen, b.spread("weights", weights, 1.0, columns))
    terms = [(l1 * weights) @ cp.abs(chosen)] if l1 or not ridge else []
    terms += [(ridge / 2 * weights) @ cp.square(chosen)] if ridge else []
    return _result(sum(terms[1:], terms[0]), held)


def _result(expression: cp.Expression, held: list[Any]) -> Any:
    return [expression, *held] if held else expression


@dataclass(frozen=True)
class Lasso(Penalty):
    """The penalty ``strength * sum(weights * abs(b))``.

    Parameters
    ----------
    strength : float, default 1
        As ``alpha`` in scikit-learn and ``lambda`` in glmnet.
    weights : array-like or mapping from names, optional
        1 by default. A weight of 0 frees a coefficient, and an infinite one holds it at zero.
    columns : sequence of names or positions, optional
        The coefficients to penalise, by default all.
    """

    weights: Any = None
    _: KW_ONLY
    columns: Any = None

    def __call__(self, b: Coefficients) -> Any:
        return _elastic_net(b, self.strength, 0.0, self.weights, self.columns)


@dataclass(frozen=True)
class Ridge(Penalty):
    """The penalty ``strength * sum(weights * b**2) / 2``. The parameters are those of `Lasso`."""

    weights: Any = None
    _: KW_ONLY
    columns: Any = None

    def __call__(self, b: Coefficients) -> Any:
        return _elastic_net(b, 0.0, self.strength, self.weights, self.columns)


@dataclass(frozen=True)
class ElasticNet(Penalty):
    """The penalty ``strength * sum(weights * (l1_ratio * abs(b) + (1 - l1_ratio) * b**2 / 2))``.

    Parameters
    ----------
    strength, weights, columns
        As in `Lasso`.
    l1_ratio : float, default 0.5
        From 0, the ridge, to 1, the lasso.
    """

    l1_ratio: float = 0.5
    weights: Any = None
    _: KW_ONLY
    columns: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.l1_ratio, Real) and 0 <= float(self.l1_ratio) <= 1):
            raise ValueError(f"l1_ratio must be a number in [0, 1]; got {self.l1_ratio!r}.")

    def __call__(self, b: Coefficients) -> Any:
        l1, ridge = self.strength * self.l1_ratio, self.strength * (1 - self.l1_ratio)
        return _elastic_net(b, l1, ridge, self.weights, self.columns)


@dataclass(frozen=True)
class GroupLasso(Penalty):
    """The penalty ``strength * sum(weight * norm(b[group]))``, which drops whole groups.

    Parameters
    ----------
    strength : float, default 1
    groups : int or sequence, optional
        The size of consecutive groups, a list of groups (each a list of names or positions), or a label for each
        coefficient. By default each term of the formula, or each factor, is a group.
    weights : array-like or mapping from names, optional
        One for each group (labelled groups in sorted order), or for each coefficient, inside the norm. 1 by default.
    """

    groups: Any = None
    weights: Any = None

    def __call__(self, b: Coefficients) -> Any:
        groups = self._groups(b)
        if not isinstance(self.weights, Mapping) and np.shape(self.weights) == (len(groups),):
            outer, inner = np.asarray(self.weights, dtype=float), np.ones(b.size)
        else:
            outer, inner = np.ones(len(groups)), b.spread("weights", self.weights, 1.0)
        terms, held = [], []
        lengths = np.array([len(group) for group in groups])
        for length in np.unique(lengths):  # CVXPY compiles one norm of many columns far faster than many norms
            (numbers,) = (lengths == length).nonzero()
            places = np.array([groups[number] for number in numbers])
            chosen = b.select(places.ravel())
            weights, pinned = _split(chosen, (outer[numbers, None] * inner[places]).ravel())
            weighted = cp.reshape(cp.multiply(weights, chosen), places.shape[::-1], order="F")
            terms.append(cp.sum(cp.norm(weighted, 2, axis=0)) if length > 1 else cp.norm1(weighted))
            held += pinned
        return _result(self.strength * sum(terms[1:], terms[0]), held)

    def _groups(self, b: Coefficients) -> list[Array]:
        groups = list(b.terms) if self.groups is None else self.groups
        if isinstance(groups, Integral):
            if int(groups) < 1 or b.size % int(groups):
                raise ValueError(f"groups={groups} does not divide the {b.size} coefficients.")
            return list(np.arange(b.size).reshape(-1, int(groups)))
        groups = list(groups.values() if isinstance(groups, Mapping) else groups)
        if not groups:
            raise ValueError("GroupLasso needs groups, unless a formula's terms or a frame's factors give them.")
        if self.groups is not None and len(groups) == b.size and all(np.ndim(label) == 0 for label in groups):
            return [np.flatnonzero(np.asarray(groups) == label) for label in np.unique(groups)]
        if any(isinstance(group, Real) for group in groups):
            raise ValueError(f"groups has {len(groups)} labels, but there are {b.size} coefficients.")
        return [b.positions(group) for group in groups]


@dataclass(frozen=True)
class FusedLasso(Penalty):
    """The penalty ``strength * sum(weights * abs(diff(b)))``, which makes neighbouring coefficients equal.

    Parameters
    ----------
    strength : float, default 1
    weights : array-like or mapping from names, optional
        One for each difference, or for each coefficient, which weighs the step up to it. 1 by default.
    columns : sequence of names or positions, optional
        The coefficients in their order, by default all.
    """

    weights: Any = None
    _: KW_ONLY
    columns: Any = None

    def __call__(self, b: Coefficients) -> Any:
        places, weights = b.positions(self.columns), self.weights
        if len(places) < 2:
            raise ValueError("FusedLasso needs at least two coefficients; got 1 feature(s).")
        if np.shape(weights) == (len(places) - 1,):
            weights = np.append(0.0, weights)
        steps = b[places[1:]] - b[places[:-1]]
        weights, held = _split(steps, b.spread("weights", weights, 1.0, self.columns)[1:])
        return _result((self.strength * weights) @ cp.abs(steps), held)
