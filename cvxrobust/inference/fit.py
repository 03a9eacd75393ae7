"""A fit together with its rows, and the quantities that every kind of inference starts from."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from cvxrobust.inference.equation import EstimatingEquation
from cvxrobust.losses import Array
from cvxrobust.solvers.rows import Rows, RowSource

ROUNDING = 32 * np.finfo(float).eps


@dataclass(frozen=True)
class Weighting:
    """What the sample weights mean.

    Attributes
    ----------
    count : float
        The number of observations.
    unit : float
        The weight of one observation.
    repeated : bool
        Whether the weights are whole numbers, and so count repeated rows. Other weights are relative.
    """

    count: float
    unit: float = 1.0
    repeated: bool = True

    def of(self, block: Rows) -> tuple[Array, Array]:
        """Return each row's weight, and the weight of one of the observations that the row stands for."""
        weights = np.ones(block.count) if block.weights is None else block.weights / self.unit
        return weights, np.ones(block.count) if self.repeated else weights


@dataclass(frozen=True, eq=False)
class Fitted:
    """Coefficients ``x`` (the intercept last), the rows that they were fitted to, and the equation that they solve.

    Attributes
    ----------
    rounding : float
        A residual below this is zero but for rounding.
    """

    rows: RowSource
    x: Array
    equation: EstimatingEquation
    weighting: Weighting
    rounding: float

    @classmethod
    def of(cls, rows: RowSource, x: Array, equation: EstimatingEquation) -> "Fitted":
        """Work out the rest from the rows."""
        probe = rows.probe
        terms = Rows(abs(probe.X), probe.y, intercept=probe.intercept).fitted(np.abs(x))
        return cls(rows, x, equation, weighting_of(rows), ROUNDING * float(np.median(terms)))

    @cached_property
    def weights(self) -> Array:
        """The sample weight of each row, which must be local."""
        return np.concatenate(self.rows.reduce(lambda block: [block.weigh(np.ones(block.count))]))

    @property
    def is_exact(self) -> bool:
        """Whether most residuals are zero."""
        return self.equation.scale <= self.rounding

    @property
    def zero(self) -> float:
        """The size up to which a residual counts as zero, or as lying on a kink."""
        return self.rounding + 1e-7 * self.equation.scale


def weighting_of(rows: RowSource) -> Weighting:
    """Return what the rows' weights mean: whole numbers count repeats, and other weights are only relative."""
    if rows.probe.weights is None:
        return Weighting(rows.count)
    if rows.reduce(_fractional_weights) == 0:
        return Weighting(rows.total_weight)
    return Weighting(rows.weighted_count, rows.total_weight / rows.weighted_count, repeated=False)


def _fractional_weights(block: Rows) -> int:
    return 0 if block.weights is None else int(np.count_nonzero(block.weights % 1))


def r_squared(fit: Fitted) -> float:
    """Return the share of y's variance that is explained, with the weights and the consistency factor of lmrob.

    For least squares it is the ordinary R². It is NaN for an exact fit.
    """
    if fit.is_exact:
        return np.nan
    probe, weight = fit.rows.probe, fit.equation.weight
    # Sums of squares about the centre of the rows that count lose no digits to an offset in y.
    closest = np.abs(probe.residuals(fit.x))
    centre = float(np.median(probe.y[closest <= np.median(closest)])) if probe.intercept else 0.0
    mass, sums, squares = fit.rows.reduce(partial(_weighted_moments, fit.x, fit.equation, centre))
    total, error = squares - sums**2 / mass if probe.intercept and mass > 0 else squares
    z = np.linspace(-9, 9, 7201)
    normal = np.exp(-z * z / 2) * weight(z * fit.equation.scale)
    denominator = total + (normal.sum() / (normal @ z**2) - 1) * error
    return float((total - error) / denominator) if denominator > 0 else np.nan


def _weighted_moments(x: Array, equation: EstimatingEquation, centre: float, block: Rows) -> tuple[float, Array, Array]:
    values = np.stack([block.y - centre, block.residuals(x)])
    weights = block.weigh(equation.weight(values[1]))
    weighted = values * weights
    return weights.sum(), weighted.sum(axis=1), np.einsum("ij,ij->i", weighted, values)
