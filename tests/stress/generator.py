"""Seeded random regressions, each as a tame problem and as an equivalent wild one.

The tame problem has numbers near 1, so a conic solver gets it right. The wild one, which the library is given, has
other units, offsets, timestamps and outliers of any size. Its answer maps back to the tame problem's.
"""

from dataclasses import dataclass, replace

import cvxpy as cp
import dask.array as da
import numpy as np
from scipy import sparse

import cvxrobust as cr

TAME_OUTLIER = 1e3
HIGH_BREAKDOWN = ("SRegressor", "MMRegressor", "CMRegressor", "TauRegressor")
ROUTES = {"auto": 32, "newton": 8, "verify": 12, "proximal": 8, "slsqp": 4, "MRegressor": 28} | dict.fromkeys(
    HIGH_BREAKDOWN, 2
)


def _pairs(b):
    return sum(cp.norm(b[i : i + 2]) for i in range(0, min(b.size, 12), 2))


def _groups(b):
    """The norms of pairs, the last of which may be left over."""
    return cp.sum(cp.norm(cp.reshape(b[: b.size // 2 * 2], (2, -1), order="F"), axis=0))


def _symmetric(b):
    return cp.bmat([[b[0], b[1]], [b[1], b[2]]])


# From the tame coefficients and a strength to a penalty and constraints.
POLYHEDRAL = {
    "none": lambda b, s: (0, []),
    "lasso": lambda b, s: (s * cp.norm1(b), []),
    "ridge": lambda b, s: (s * cp.sum_squares(b), []),
    "elastic net": lambda b, s: (s * cp.norm1(b) + s * cp.sum_squares(b) / 4, []),
    "total variation": lambda b, s: (s * cp.norm1(cp.diff(b)), []),
    "fused lasso": lambda b, s: (s * cp.norm1(cp.diff(b)) + s * cp.norm1(b) / 2, []),
    "largest": lambda b, s: (s * cp.norm_inf(b), []),
    "bounds": lambda b, s: (0, [b >= -0.5, b <= 1]),
    "positive lasso": lambda b, s: (s * cp.norm1(b), [b >= 0]),
    "lasso with a sum": lambda b, s: (s * cp.norm1(b), [cp.sum(b) == 0]),
    "simplex": lambda b, s: (0, [b >= 0, cp.sum(b) == 1]),
    "monotone": lambda b, s: (0, [cp.diff(b) >= 0]),
    "redundant": lambda b, s: (0, [cp.sum(b) == 1, 2 * cp.sum(b) == 2, b[0] <= b[1], b[1] <= b[0]]),
    "far": lambda b, s: (0, [b[0] >= 30]),
    "l1 ball": lambda b, s: (0, [cp.norm1(b) <= 1]),
    "contradiction": lambda b, s: (0, [b >= 0, cp.sum(b) <= -0.1]),
}
RESTS = POLYHEDRAL | {
    "group lasso": lambda b, s: (s * _pairs(b), []),
    "ball": lambda b, s: (0, [cp.norm(b) <= 1]),
    "entropy": lambda b, s: (-s * cp.sum(cp.entr(b)), [cp.sum(b) == 1]),
    "semidefinite": lambda b, s: (0, [_symmetric(b) >> 0]),
    "conic contradiction": lambda b, s: (0, [cp.norm(b) <= 1, b[0] >= 1.5]),
}
ALL_RESTS = RESTS | {
    "held reward": lambda b, s: (s * cp.norm1(b) - 0.9 * s * b[0], []),
    "unbounded": lambda b, s: (-s * b[0], []),
    "all groups": lambda b, s: (s * _groups(b), []),
    "sparse groups": lambda b, s: (s * _groups(b) + s * cp.norm1(b) / 2, [b[::3] >= 0]),
    "groups with a sum": lambda b, s: (s * _groups(b), [cp.sum(b) == 1]),
}


@dataclass(frozen=True)
class Part:
    """One loss term of the tame problem. ``outliers`` has the sign of each row that is one, and 0 elsewhere."""

    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None
    outliers: np.ndarray
    loss: object

    @property
    def response(self):
        return np.where(self.outliers != 0, TAME_OUTLIER * self.outliers, self.y)

    @property
    def shares(self):
        """The weights, summing to 1."""
        return np.full(len(self.y), 1 / len(self.y)) if self.weights is None else self.weights / self.weights.sum()


@dataclass(frozen=True)
class Case:
    """A tame problem, the way to make it wild, and the ``route`` by which it is solved.

    The rest is a function of the tame coefficients times ``rest_units``. With ``chunks``, the rows are Dask arrays.
    """

    seed: int
    route: str
    design: str
    noise: str
    parts: tuple[Part, ...]
    rest: str
    strength: float
    intercept: bool
    is_sparse: bool
    unit: float
    column_units: np.ndarray
    timestamp: float
    offset: float
    outlier: float
    rest_units: np.ndarray | float = 1.0
    chunks: int = 0
    variation: str = ""

    @property
    def width(self):
        return len(self.column_units)

    def wild_data(self, part):
        X = part.X.copy()
        X[:, 0] += self.timestamp
        X *= self.column_units
        y = np.where(part.outliers != 0, self.outlier * part.outliers, part.y) + self.offset
        return sparse.csr_array(X) if self.is_sparse else X, y * self.unit

    def arrays(self, part):
        """Return ``X``, ``y`` and the weights for an estimator."""
        arrays = *self.wild_data(part), part.weights
        if not self.chunks:
            return arrays
        size = -(-len(part.y) // self.chunks)
        return [None if a is None else da.from_array(a, (size, *a.shape[1:])) for a in arrays]

    def wild_loss(self, loss):
        return replace(loss, delta=loss.delta * self.unit) if getattr(loss, "delta", None) else loss

    def wild_rest(self, b, factor):
        """Return the penalty, times ``factor``, and the constraints on the wild coefficients."""
        return self.rest_of(b, self.column_units / self.unit, factor)

    def rest_of(self, b, units=1.0, factor=1.0):
        """Return the penalty, times ``factor``, and the constraints, where ``units * b`` are the tame coefficients."""
        ratios = units * self.rest_units
        return ALL_RESTS[self.rest](b if np.all(ratios == 1) else cp.multiply(ratios, b), self.strength * factor)

    def tamed(self, coefficients, intercept):
        """Return a wild answer as the tame coefficients, followed by the intercept."""
        b = coefficients * self.column_units / self.unit
        return np.append(b, intercept / self.unit - self.offset + self.timestamp * b[0])

    def __str__(self):
        names = ["" if self.route in HIGH_BREAKDOWN else f"{part.loss!r} on " for part in self.parts]
        terms = " + ".join(f"{name}{len(part.y)} rows" for name, part in zip(names, self.parts, strict=True))
        flags = {
            "intercept": self.intercept,
            "sparse": self.is_sparse,
            "weights": self.parts[0].weights is not None,
            f"y in units of {self.unit:g}": self.unit != 1,
            "column units": np.any(self.column_units != 1),
            "timestamp": self.timestamp,
            "offset": self.offset,
            f"outliers of {self.outlier:g}": self.parts[0].outliers.any(),
            self.variation: self.variation,
        }
        extras = "".join(f", {name}" for name, holds in flags.items() if holds)
        return f"{self.route}: {terms}, {self.width} {self.design} columns, {self.noise} noise, {self.rest}{extras}"


def generate(seed, route=None, shapes=None):
    """Return the problem with this seed. A given ``route``, or odds of ``shapes``, replace the usual draws."""
    rng = np.random.default_rng(seed)
    drawn = _pick(rng, ROUTES)
    route = route or drawn
    rests = list(POLYHEDRAL if route == "slsqp" else RESTS) + ["none"] * 5 + ["lasso"] * 2
    rest, design = str(rng.choice(rests)), _pick(rng, DESIGNS)
    noise = _pick(rng, {"t3": 5, "normal": 1, "cauchy": 1, "rounded": 1, "tied": 1, "exact": 1, "small": 1})
    count, width = _pick(rng, shapes) if shapes else _shape(rng, route, rest)
    intercept = bool(rng.random() < 0.7)
    timestamp = 1e8 if intercept and rng.random() < 0.1 else 0.0
    offset = 1e7 if intercept and rng.random() < 0.1 else 0.0
    truth = rng.normal(size=width) * (rng.random(width) < min(0.7, 8 / width))
    parts = []
    for _ in range(1 if route.endswith("Regressor") else _pick(rng, {1: 8, 2: 2, 3: 1})):
        X = _design(rng, design, count, width)
        X[:, 0] = (X[:, 0] + timestamp) - timestamp
        y = (_response(rng, noise, X @ truth + intercept) + offset) - offset
        outliers = rng.choice([-1, 1, 1], count) * (rng.random(count) < rng.choice([0, 0.02, 0.15]))
        parts.append(Part(X, y, _weights(rng, count), outliers, _loss(rng, route)))
        count = max(count // int(rng.choice([1, 3])), 2)
    return Case(
        seed,
        route,
        design,
        noise,
        tuple(parts),
        rest,
        strength=10 ** rng.uniform(-3, 0),
        intercept=intercept,
        is_sparse=bool(rng.random() < (0.7 if design in ("scattered", "dummy") else 0.1)),
        unit=_pick(rng, {1.0: 5, 1e-8: 1, 1e-3: 1, 1e4: 1, 1e9: 1}),
        column_units=(8.0 if timestamp else 10.0) ** rng.integers(-6, 7, width)
        if rng.random() < 0.25
        else np.ones(width),
        timestamp=timestamp,
        offset=offset,
        outlier=float(rng.choice([TAME_OUTLIER, 1e6, 1e9, 1e15, 1e37])),
    )


def _pick(rng, odds):
    chances = np.array(list(odds.values()), float)
    return list(odds)[rng.choice(len(odds), p=chances / chances.sum())]


def _shape(rng, route, rest):
    if route in HIGH_BREAKDOWN:
        return _pick(rng, {(30, 3): 1, (100, 5): 2, (400, 10): 1})
    shapes = {(4, 3): 1, (12, 3): 2, (30, 8): 4, (200, 4): 6, (300, 25): 3, (20, 20): 1, (15, 40): 2, (3000, 6): 1}
    if route != "slsqp" and "lasso" in rest:
        shapes[40, 450] = 2
    return _pick(rng, shapes)


DESIGNS = {
    "normal": 5,
    "correlated": 2,
    "aliased": 1,
    "dummy": 1,
    "integer": 1,
    "scattered": 1,
    "heavy": 1,
    "sorted": 1,
}


def _design(rng, kind, count, width):
    X = np.round(rng.normal(size=(count, width)) * 2**20) / 2**20  # so that a timestamp leaves aliasing exact
    match kind:
        case "correlated":
            X = X[:, :1] + rng.choice([0.3, 0.01]) * X
        case "aliased":
            X[:, -1] = [X[:, 1], X[:, 0] - 2 * X[:, 1], np.ones(count), np.zeros(count)][rng.integers(4)]
        case "dummy":
            X[:, 1:] = np.eye(width - 1)[np.minimum(rng.geometric(3 / (width + 3), count), width - 1) - 1]
        case "integer":
            X = np.round(X)
        case "scattered":
            X *= rng.random(X.shape) < 0.15
        case "heavy":
            X = rng.standard_t(2, X.shape)
        case "sorted":
            X = np.linspace(-1, 1, count)[:, None] ** (1 + np.arange(width) % 6) + X * (np.arange(width) >= 6)
    return X


def _response(rng, kind, signal):
    noise = rng.standard_t({"normal": 100, "cauchy": 1}.get(kind, 3), len(signal))
    match kind:
        case "rounded":
            return np.round(signal + noise / 2)
        case "tied":
            return (signal + noise) * (rng.random(len(signal)) < 1 / 3)
        case "exact":
            return signal + 5 * noise * (rng.random(len(signal)) < rng.choice([0, 0.1]))
    return signal + noise * (1e-3 if kind == "small" else 1)


def _weights(rng, count):
    kind = _pick(rng, {"none": 6, "whole": 2, "real": 1, "uneven": 1})
    if kind == "whole":
        return np.r_[1, 1, rng.integers(0, 4, count - 2)].astype(float)
    return None if kind == "none" else rng.lognormal(0, 0.5 if kind == "real" else 2.5, count)


def _loss(rng, route):
    delta = _pick(rng, {1.0: 6, 0.1: 2, 1e-3: 1, 1e-6: 1, 30.0: 1, 1e5: 1})
    if route == "MRegressor" and rng.random() < 0.5:
        return cr.Huber() if rng.random() < 0.5 else cr.RSBN()
    smooth = [cr.RSBN(delta), cr.RSBN(delta, float(rng.choice([0.001, 0.05, 0.6]))), cr.Huber(delta), cr.Squared()]
    kinked = [cr.L1(), cr.Quantile(float(rng.choice([0.01, 0.25, 0.9]))), cr.DeadZone(min(delta, 1.0))]
    losses = smooth if route == "slsqp" else smooth + kinked
    return losses[rng.integers(len(losses))]
