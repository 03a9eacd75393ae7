"""The CVXPY variable that penalties and constraints receive, and how they are applied to it."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd

from cvxrobust.losses import Array


class Coefficients(cp.Variable):
    """The coefficients without the intercept, indexed by position, column name, formula term, or a list of these."""

    def __init__(self, names: Sequence[str], terms: Mapping[str, list[int]]):
        if not names:
            raise ValueError("The model has only an intercept, so there is nothing to penalise or constrain.")
        super().__init__(len(names), name="coef")
        self.names, self.terms = list(names), dict(terms)

    @cached_property
    def _places(self) -> dict[str, Any]:
        return {**self.terms, **{name: place for place, name in enumerate(self.names)}}

    def __getitem__(self, key: Any) -> cp.Expression:
        if isinstance(key, str):
            key = self._find(key)
        elif isinstance(key, list | tuple | np.ndarray | pd.Index) and any(isinstance(item, str) for item in key):
            key = self.positions(key)
        return super().__getitem__(key)

    def positions(self, columns: Any = None) -> Array:
        """Return the positions of ``columns``, which are all of them by default."""
        everything = np.arange(self.size)
        if columns is None or isinstance(columns, slice):
            return everything[columns or slice(None)]
        keys = [columns] if np.ndim(columns) == 0 else list(columns)
        if not keys:
            raise ValueError("columns is empty.")
        try:
            return everything[np.hstack([self._find(key) if isinstance(key, str) else key for key in keys])]
        except IndexError as error:
            raise ValueError(f"{columns!r} does not select among {self.size} coefficients: {error}.") from None

    def spread(self, name: str, values: Any, default: float, columns: Any = None) -> Array:
        """Return a value for each of ``columns``, from None, a number, a sequence, or a mapping from names."""
        chosen = self.positions(columns)
        if isinstance(values, Mapping) or (isinstance(values, pd.Series) and values.index.inferred_type == "string"):
            whole = np.full(self.size, default)
            for key, value in values.items():
                whole[self.positions(key)] = default if value is None else value
            values = whole[chosen]
        elif isinstance(values, list | tuple):
            values = [default if value is None else value for value in values]
        values = np.asarray(default if values is None else values, dtype=float)
        if values.shape not in ((), chosen.shape):
            raise ValueError(f"{name} has shape {values.shape}, but there are {len(chosen)} coefficients for it.")
        if np.isnan(values).any():
            raise ValueError(f"{name} contains NaN.")
        return np.full(chosen.shape, values)

    def select(self, positions: Array) -> cp.Expression:
        """Return the entries at ``positions``, as the variable itself if they are all, in order."""
        return self if np.array_equal(positions, np.arange(self.size)) else super().__getitem__(positions)

    def _find(self, name: str) -> int | list[int]:
        if name not in self._places:
            known = ", ".join(map(repr, self.names[:20])) + (", ..." if self.size > 20 else "")
            raise ValueError(f"There is no coefficient named {name!r}. The names are {known}.")
        return self._places[name]


def side_conditions(variable: Coefficients, penalty: Any, constraints: Any) -> tuple[cp.Expression | None, list[Any]]:
    """Apply an estimator's ``penalty`` and ``constraints`` to the variable.

    Beside its expressions a penalty may return constraints, as an infinite weight or an auxiliary variable needs.
    """
    terms, conditions = [], []
    for item in _applied("penalty", penalty, variable):
        if isinstance(item, cp.Constraint):
            conditions.append(item)
        elif isinstance(item, cp.Expression) and item.size == 1:
            terms.append(item if item.ndim == 0 else cp.sum(item))
        else:
            raise ValueError(f"A penalty must return a scalar CVXPY expression; got {item!r}.")
    for item in _applied("constraints", constraints, variable):
        if not isinstance(item, cp.Constraint):
            raise ValueError(f"A function in constraints must return CVXPY constraints; got {item!r}.")
        conditions.append(item)
    return sum(terms[1:], terms[0]) if terms else None, conditions


def _applied(name: str, functions: Any, variable: Coefficients) -> list[Any]:
    items = []
    for function in [] if functions is None else _listed(functions):
        if isinstance(function, type) or not callable(function):
            example = "Lasso(0.1)" if name == "penalty" else "[Bounds(lower=0)]"
            raise ValueError(f"{name} must be like {example}, or a function of the coefficients; got {function!r}.")
        items += _listed(function(variable))
    return items


def _listed(items: Any) -> list[Any]:
    return list(items) if isinstance(items, list | tuple) else [items]
