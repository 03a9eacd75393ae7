"""The four criteria, each with the weights of its tangent.

The biweight is concave in ``u**2``, so each criterion is concave in the squared residuals and lies below its tangent:
a weighted sum of squares. Lowering that sum lowers the criterion.

Each is scaled to be half the noise's variance under normal noise. The strength of a penalty then means what it does
beside half the mean squared residual.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cvxrobust.estimators.breakdown.squares import Squares
from cvxrobust.losses import Array, tuning

LEAST_U_PSI = 1e-8  # at an exact fit the mean is zero, and the tangent vertical


class Tangent(NamedTuple):
    """A criterion at each candidate. Its slope in a row's ``r**2 / 2`` is ``sum(factors * t(r / cutoffs)**2)``."""

    value: Array
    scale: Array
    cutoffs: Array
    factors: Array


class Criterion(ABC):
    """A function of the squared residuals."""

    @abstractmethod
    def tangent(self, squares: Squares, floor: Array, guess: Array | None, rough: bool) -> Tangent:
        """Evaluate it, given the residuals that count as zero, and perhaps a guess at the M-scales."""


@dataclass(frozen=True)
class FixedScale(Criterion):
    """The mean of ``rho`` at a given cutoff: the second stage of an MM-estimate."""

    cutoff: float
    factor: float = 1.0

    def tangent(self, squares: Squares, floor: Array, guess: Array | None, rough: bool) -> Tangent:
        cutoffs = np.full(len(floor), self.cutoff)
        value = self.factor * self.cutoff**2 / 6 * squares.moments(cutoffs)[0]
        return Tangent(value, cutoffs, cutoffs[:, None].copy(), np.full((len(floor), 1), self.factor))


@dataclass(frozen=True)
class MScale(Criterion):
    """The squared M-scale, which an S-estimate minimises.

    Attributes
    ----------
    target : float
        The mean of ``rho`` that defines the scale.
    normal_scale : float
        The scale of standard normal noise.
    """

    target: float
    normal_scale: float

    def tangent(self, squares: Squares, floor: Array, guess: Array | None, rough: bool) -> Tangent:
        # Newton's error is the square of its last step.
        return self._at_scale(squares, *squares.m_scale(self.target, floor, guess, 0.1 if rough else 1e-8), rough)

    def _at_scale(self, squares: Squares, scale: Array, u_psi: Array, rough: bool) -> Tangent:
        return _one_cutoff((scale / self.normal_scale) ** 2 / 2, scale, scale.copy(), u_psi)


@dataclass(frozen=True)
class ConstrainedM(MScale):
    """``exp(2 J)``, where ``J`` is the least ``c * mean(rho(r / s)) + log(s)`` for ``s`` at least the M-scale."""

    c: float
    normal_cutoff: float

    def _at_scale(self, squares: Squares, scale: Array, u_psi: Array, rough: bool) -> Tangent:
        # J has several local minima, all of which can win only below scale * exp(c * target).
        grid = np.log(scale) + np.linspace(0, self.c * self.target, 7 if rough else 33)[:, None]
        heights, slopes = map(np.array, zip(*(self._height(squares, logs) for logs in grid), strict=True))
        if not rough:
            cell, owner = np.nonzero((slopes[:-1] < 0) & (slopes[1:] >= 0))
            ends = (np.array([cell, cell + 1]), owner)
            logs, lowest = self._minimum(squares.take(owner), grid[ends], slopes[ends])
            grid[cell + 1, owner], heights[cell + 1, owner] = logs, lowest
        best = (heights.argmin(axis=0), np.arange(len(scale)))
        normal = self.c * tuning.normal_mean_rho(self.normal_cutoff) + np.log(self.normal_cutoff)
        cutoff = np.exp(grid[best])
        return _one_cutoff(np.exp(2 * (heights[best] - normal)) / 2, scale, cutoff, squares.moments(cutoff)[1])

    def _height(self, squares: Squares, logs: Array) -> tuple[Array, Array]:
        rho, u_psi = squares.moments(np.exp(logs))
        return self.c * rho + logs, 1 - self.c * u_psi

    def _minimum(self, squares: Squares, ends: Array, slopes: Array) -> tuple[Array, Array]:
        """Close in on the zero of the slope between the two ``ends``, by the Illinois method."""
        (far, near), (far_slope, near_slope) = ends, slopes
        for _ in range(30):
            logs = near - near_slope * (near - far) / (near_slope - far_slope)
            height, slope = self._height(squares, logs)
            if np.all(np.abs(slope) < 1e-11):
                break
            crossed = (slope < 0) != (near_slope < 0)
            far, far_slope = np.where(crossed, near, far), np.where(crossed, near_slope, far_slope / 2)
            near, near_slope = logs, slope
        return logs, height


@dataclass(frozen=True)
class TauScale(MScale):
    """The squared M-scale times the mean of ``rho`` at a wider cutoff."""

    normal_cutoff: float

    def _at_scale(self, squares: Squares, scale: Array, u_psi: Array, rough: bool) -> Tangent:
        ratio = self.normal_cutoff / self.normal_scale
        rho, wide_u_psi = squares.moments(ratio * scale)
        mix = np.maximum(2 * rho - wide_u_psi, 0.0) / np.maximum(u_psi, LEAST_U_PSI)
        unit = self.normal_scale**2 * tuning.normal_mean_rho(self.normal_cutoff)
        factors = 3 / unit * np.column_stack([mix, np.full(len(mix), ratio**-2)])
        return Tangent(scale**2 * rho / (2 * unit), scale, np.outer(scale, [1.0, ratio]), factors)


def _one_cutoff(value: Array, scale: Array, cutoff: Array, u_psi: Array) -> Tangent:
    # The criterion is homogeneous in the squares, so its tangent passes through the origin.
    factor = 12 * value / (cutoff**2 * np.maximum(u_psi, LEAST_U_PSI))
    return Tangent(value, scale, cutoff[:, None], factor[:, None])
