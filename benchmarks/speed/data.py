"""Seeded regression data, with standard normal noise."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import signal, sparse

from cvxrobust.losses import Array

SIGNALS = 20  # the most coefficients that are not zero


class Arrays(NamedTuple):
    X: Any
    y: Array
    weights: Array | None


@dataclass(frozen=True)
class Data:
    """The recipe of a data set."""

    rows: int
    columns: int
    design: str = "Gaussian"
    outliers: float = 0.05
    leverage: bool = False
    fortran: bool = False
    weighted: bool = False

    def __str__(self) -> str:
        traits = {
            self.design: True,
            f"{self.outliers:.0%} outliers": self.outliers != Data.outliers,
            "at leverage points": self.leverage,
            "Fortran order": self.fortran,
            "weights": self.weighted,
        }
        return ", ".join(trait for trait, holds in traits.items() if holds)


def _design(data: Data, rng: np.random.Generator) -> Any:
    n, p = shape = data.rows, data.columns
    match data.design:
        case "Gaussian" | "sorted" | "badly scaled":
            return rng.standard_normal(shape)
        case "correlated":
            X = rng.standard_normal(shape)
            X[:, 1:] *= np.sqrt(1 - 0.9**2)
            return signal.lfilter([1], [1, -0.9], X)
        case "heavy-tailed":
            return rng.standard_t(2, shape)
        case "sparse":
            density = max(0.02, 2 / p)
            X = sparse.random_array(shape, density=density, rng=rng, data_sampler=rng.standard_normal)
            return X.tocsr() / np.sqrt(density)
        case "dummies":
            shares = 1 / np.arange(1, p - p // 4 + 2)
            level = rng.choice(len(shares), n, p=shares / shares.sum())
            return np.column_stack([rng.standard_normal((n, p // 4)), np.eye(len(shares))[level, 1:]])
        case "signal":
            return sparse.eye_array(n, format="csr")
    raise ValueError(f"There is no design {data.design!r}.")


@lru_cache(maxsize=2)
def arrays(data: Data) -> Arrays:
    """Return the data set, which is the same on every call."""
    n, p = data.rows, data.columns
    rng = np.random.default_rng([n, p])
    X, coef = _design(data, rng), np.zeros(p)
    coef[rng.permutation(p)[:SIGNALS]] = rng.standard_normal(min(p, SIGNALS))
    if data.design == "signal":
        coef = np.interp(np.linspace(0, 9, n), np.arange(10), 5 * rng.standard_normal(10))
    y = 1 + X @ coef + rng.standard_normal(n)
    bad = np.flatnonzero(rng.random(n) < data.outliers)
    y[bad] += rng.uniform(10, 50, len(bad))
    if data.leverage:
        X[bad, 0] += 10
    if data.design == "sorted":
        order = np.argsort(y)
        X, y = X[order], y[order]
    if data.design == "badly scaled":
        X = (X + 3) * np.geomspace(1e-4, 1e4, p)
    weights = rng.integers(1, 5, n).astype(float) if data.weighted else None
    return Arrays(np.asfortranarray(X) if data.fortran else X, y, weights)


def with_ones(X: Any) -> Any:
    """Return the design with a last column for the intercept."""
    ones = np.ones((X.shape[0], 1))
    return sparse.hstack([X, ones], format="csr") if sparse.issparse(X) else np.hstack([X, ones])


def dense(X: Any) -> Array:
    return X.toarray() if sparse.issparse(X) else X


def formula_frame(data: Data) -> tuple[str, pd.DataFrame, list[str]]:
    """Return a design of dummies as a formula, a frame with one factor, and the names of the design's columns."""
    X, y, _ = arrays(data)
    numeric, levels = [f"x{j}" for j in range(data.columns // 4)], np.arange(1, data.columns - data.columns // 4 + 1)
    factor = pd.Categorical((X[:, len(numeric) :] @ levels).astype(int))
    frame = pd.DataFrame(X[:, : len(numeric)], columns=numeric).assign(g=factor, y=y)
    return "y ~ " + " + ".join([*numeric, "g"]), frame, [*numeric, *(f"g[T.{level}]" for level in levels)]
