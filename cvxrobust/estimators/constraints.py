"""Ready-made constraints. Each is a picklable function from the coefficient variable to CVXPY constraints."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from cvxrobust.estimators.coefficients import Coefficients
from cvxrobust.losses.base import check_between


@dataclass(frozen=True)
class Bounds:
    """The constraint ``lower <= b <= upper``.

    Parameters
    ----------
    lower, upper : float, array-like or mapping from names, optional
        None, an infinity, or a name that is left out means no bound.
    columns : sequence of names or positions, optional
        The coefficients to bound, by default all.
    """

    lower: Any = None
    upper: Any = None
    _: KW_ONLY
    columns: Any = None

    def __call__(self, b: Coefficients) -> list[Any]:
        places, constraints = b.positions(self.columns), []
        lower = b.spread("lower", self.lower, -np.inf, self.columns)
        upper = b.spread("upper", self.upper, np.inf, self.columns)
        if (floored := lower > -np.inf).any():
            constraints.append(b.select(places[floored]) >= lower[floored])
        if (capped := upper < np.inf).any():
            constraints.append(b.select(places[capped]) <= upper[capped])
        return constraints


@dataclass(frozen=True)
class SumTo:
    """The constraint ``sum(b) == total``.

    Parameters
    ----------
    total : float, default 1
    columns : sequence of names or positions, optional
        The coefficients to add up, by default all.
    """

    total: float = 1.0
    columns: Any = None

    def __post_init__(self) -> None:
        check_between("total", self.total, -np.inf, np.inf)

    def __call__(self, b: Coefficients) -> list[Any]:
        return [cp.sum(b.select(b.positions(self.columns))) == self.total]


@dataclass(frozen=True)
class Monotone:
    """The constraint that each coefficient is at least, or at most, the one before it.

    Parameters
    ----------
    columns : sequence of names or positions, optional
        The coefficients in their order, by default all. A formula's term stands for its columns. A level that the
        intercept absorbs is not among them: bound the first coefficient by 0 to include it.
    increasing : bool, default True
    """

    columns: Any = None
    _: KW_ONLY
    increasing: bool = True

    def __post_init__(self) -> None:
        if isinstance(self.columns, bool) or not isinstance(self.increasing, bool | np.bool_):
            raise ValueError("Give the direction as increasing=True or increasing=False.")

    def __call__(self, b: Coefficients) -> list[Any]:
        places = b.positions(self.columns)[:: 1 if self.increasing else -1]
        return [b[places[1:]] >= b[places[:-1]]] if len(places) > 1 else []
