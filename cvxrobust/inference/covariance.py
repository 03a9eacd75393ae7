"""The covariance of the coefficients when the rows are independent. Everything here is a sum over blocks of rows."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import linalg

from cvxrobust.inference.equation import ScaleEquation, Unavailable
from cvxrobust.inference.fit import Fitted
from cvxrobust.inference.frame import FULL_LEVERAGE, Frame, inverse_root, signed_gram
from cvxrobust.inference.scores import FEWEST_NEAR_KINK, Scores, density_df
from cvxrobust.inference.signs import SignTest
from cvxrobust.losses import Array
from cvxrobust.solvers.algebra import Matrix, gram
from cvxrobust.solvers.rows import Rows

HEAVY = 0.05  # rows of less leverage do not lower the degrees of freedom


@dataclass(frozen=True, eq=False)
class Covariance:
    """The covariance ``root @ root.T``. The root keeps the digits that the product would lose.

    Attributes
    ----------
    root : ndarray of shape (coefficients, any)
    df : ndarray
        For each coefficient, the degrees of freedom of its t distribution.
    method : str
        How it was found, in words.
    rank : float
        The number of free coefficients, or NaN.
    unknown : ndarray of bool
        The coefficients for which it is not valid.
    blocks : float
        If it is a sum over few independent blocks, about their number less one. This limits a joint test.
    objection : str, optional
        Why it supports no test or interval.
    signs : SignTest, optional
        For a quantile, a better source of single coefficients' intervals and p-values.
    """

    root: Array
    df: Array
    method: str
    rank: float
    unknown: Array
    blocks: float = np.inf
    objection: str | None = None
    signs: SignTest | None = None

    @classmethod
    def of(cls, root: Array, df: float | Array, method: str, rank: float, blocks: float = np.inf) -> "Covariance":
        """Return a covariance that is valid for every coefficient."""
        return cls(root, np.full(len(root), df), method, rank, np.zeros(len(root), dtype=bool), blocks)


class Block:
    """Each row's part in a sandwich.

    Attributes
    ----------
    Z : matrix
        The rows in the frame's coordinates.
    weights, own : ndarray
        The weight of each row, and of one of its observations.
    leverage : ndarray
        The least-squares leverage of one observation.
    """

    def __init__(self, scores: Scores, frame: Frame, rows: Rows):
        self.scores, self.Z, self.residuals = scores, frame.columns(rows), rows.residuals(scores.x)
        self.weights, self.own = scores.weighting.of(rows)
        self.fitted_share = frame.rank / scores.weighting.count
        self.leverage = np.minimum(self.own * frame.leverages(self.Z), 1.0) * (self.weights > 0)
        # These residuals were set by the fit, so the other rows must speak for their noise.
        self.silent = (self.leverage > FULL_LEVERAGE) | scores.on_kink(self.residuals)
        self.psi = np.where(self.silent, 0.0, scores.equation.psi(self.residuals))

    def bread(self, broad: bool = False) -> Matrix:
        """Return the derivative of the estimating equation; if ``broad``, from a smoother density at a quantile.

        A row that pulls the fit towards itself says little of the slope, and is given the mean slope to that extent.
        This keeps the matrix invertible for a rare level whose rows all lie in the loss's linear tails.
        """
        slopes = (self.scores.broad_slopes if broad else self.scores.slopes)(self.residuals)
        slopes = slopes + self.leverage * (self.scores.slope - slopes)
        if self.scores.equation.resists_leverage:
            # HC3 is left to cover a factor as small as an efficient estimator's. An S-estimate's is far greater.
            slopes /= max(self.scores.correction - 2 * self.fitted_share, 1.0)
        return signed_gram(self.Z, self.weights * slopes)

    def left_out_psi(self) -> Array:
        """Return about the score that each row would have if it were left out of the fit, as HC3 does."""
        return self.psi if self.scores.equation.kinks else self.psi / np.where(self.silent, 1.0, 1 - self.leverage)

    def silent_meat(self) -> Matrix:
        """Return the variance that the rows without a score of their own add to the estimating equation."""
        silent = np.flatnonzero(self.silent)
        return gram(self.Z[silent], (self.weights * self.own)[silent] * self.scores.variance)


def sandwich_root(frame: Frame, bread: Array, meat: Array) -> Array:
    """Return a root of ``inv(bread) @ meat @ inv(bread)``, carried from the free directions to the coefficients."""
    half = inverse_root(bread)
    if half is None:
        raise Unavailable("the objective is not curved in every direction at this fit. Try cov='bootstrap'.")
    values, vectors = linalg.eigh(meat)
    return frame.matrix @ (half @ (half.T @ (vectors * np.sqrt(np.maximum(values, 0)))))


def classical(fit: Fitted, frame: Frame) -> Covariance:
    """Return the covariance for noise that is alike in every row, with Huber's correction, as in MASS::rlm."""
    scores = Scores.of(fit, frame.rank)
    meat = identity = np.eye(frame.rank)
    if not fit.weighting.repeated:
        meat = frame.reduced(fit.rows.reduce(partial(_squared_weights_gram, scores, frame)))
    size = np.sqrt(scores.variance * frame.share) * scores.correction / scores.slope
    root = sandwich_root(frame, identity, meat) * size
    return Covariance.of(root, scores.df, "classical", frame.rank)


def _squared_weights_gram(scores: Scores, frame: Frame, rows: Rows) -> Matrix:
    return gram(frame.columns(rows), scores.weighting.of(rows)[0] ** 2)


def sandwich(fit: Fitted, frame: Frame) -> Covariance:
    """Return the covariance for independent noise whose size may differ from row to row."""
    if fit.equation.scale_equation is not None and (found := _with_scale(fit, frame, fit.equation.scale_equation)):
        return found
    scores = Scores.of(fit, frame.rank)
    bread, meat, concentration, broad = fit.rows.reduce(partial(_sandwich_sums, scores, frame))
    bread = frame.reduced(bread)
    root, df = sandwich_root(frame, bread, frame.reduced(meat)), sandwich_df(fit, frame, scores, bread)
    # An error that rests on m rows, as a rare level's does, has about m degrees of freedom. HC3 makes up for that
    # once there are a dozen, so the limit of m**2 / 3 is made to fade as m grows.
    df = np.minimum(df, np.maximum(1 / (3 * concentration**2 + 1e-100), 2))
    covariance = Covariance.of(root, df, "sandwich", frame.rank)
    if not scores.is_quantile:
        return covariance
    influences = [_influence(frame, scores, each) for each in (bread, frame.reduced(broad))]
    return replace(covariance, signs=SignTest.of(fit, frame, scores, influences))


def sandwich_df(fit: Fitted, frame: Frame, scores: Scores, bread: Array) -> Array:
    """Return each coefficient's degrees of freedom.

    With a kinked loss, a coefficient's error rests on those residuals near a kink that bear on it, which may be few.
    So it does with a redescending one, whose curvature is a small difference of large sums.
    """
    df = np.full(len(fit.x), scores.df)
    if scores.equation.kinks or scores.equation.resists_leverage:
        moves, influence = np.flatnonzero(frame.lengths), _influence(frame, scores, bread)
        total, squares = fit.rows.reduce(partial(_density_shares, scores, frame, influence))
        near = np.divide(total**2, squares, out=np.zeros(len(moves)), where=squares > 0)
        near = np.maximum(near, FEWEST_NEAR_KINK if scores.equation.kinks else 1.5)
        df[moves] = np.maximum(density_df(fit.weighting.count - frame.rank, near), 1)
    return df


def _influence(frame: Frame, scores: Scores, bread: Array) -> Array:
    """Return, for each coefficient that can move, the combination of ``Z`` whose scores move it."""
    return frame.free @ np.linalg.solve(bread / scores.slope, frame.directions[:, frame.lengths > 0])


def _density_shares(scores: Scores, frame: Frame, influence: Array, rows: Rows) -> tuple[Array, Array]:
    slopes = scores.slopes(rows.residuals(scores.x)) / scores.slope
    near = rows.take(np.flatnonzero(slopes))
    weights, own = scores.weighting.of(near)
    shares = slopes[slopes != 0, None] * (frame.columns(near) @ influence) ** 2
    return weights @ shares, (weights * own) @ shares**2


def _sandwich_sums(scores: Scores, frame: Frame, rows: Rows) -> tuple[Matrix, Matrix, Array, Matrix]:
    """Return the bread, the meat, the heavy rows' squared shares in each variance, and a quantile's broad bread."""
    block = Block(scores, frame, rows)
    known, weights = block.silent | scores.is_quantile, block.weights * block.own
    squares = np.where(known, scores.variance, block.left_out_psi() ** 2)
    heavy = np.flatnonzero((block.leverage > HEAVY) & ~known)
    concentration = weights[heavy] @ (block.Z[heavy] @ frame.free @ frame.directions) ** 4
    broad = block.bread(broad=True) if scores.is_quantile else np.zeros(0)
    return block.bread(), gram(block.Z, weights * squares), concentration, broad


def _with_scale(fit: Fitted, frame: Frame, scale: ScaleEquation) -> Covariance | None:
    """Return lmrob's sandwich, or None where it is not positive definite, as can happen in a small sample.

    A row moves the coefficients by ``inv(bread) @ (psi * z - pull * (chi - target))``: directly, and through the
    scale. Here ``pull`` is the ratio of the two equations' derivatives with respect to the scale.
    """
    scores = Scores(fit.x, fit.equation, fit.weighting, fit.zero)
    bread, meat, pull, cross, (slope, spread) = fit.rows.reduce(partial(_scale_sums, scores, scale, frame))
    if not slope > 0:
        return None
    pull, cross = frame.free.T @ pull / slope, frame.free.T @ cross
    bread = frame.reduced(bread)
    meat = frame.reduced(meat) - np.outer(pull, cross) - np.outer(cross, pull) + spread * np.outer(pull, pull)
    values = linalg.eigvalsh(meat)
    if inverse_root(bread) is None or values[0] < -1e-10 * values[-1]:
        return None
    method = "sandwich, with the scale's equation"
    return Covariance.of(sandwich_root(frame, bread, meat), fit.weighting.count - frame.rank, method, frame.rank)


def _scale_sums(scores: Scores, scale: ScaleEquation, frame: Frame, rows: Rows) -> tuple[Matrix, ...]:
    Z, r, first = frame.columns(rows), rows.residuals(scores.x), rows.residuals(scale.x)
    weights, own = scores.weighting.of(rows)
    psi, slopes, chi = scores.equation.psi(r), weights * scores.equation.psi_prime(r), scale.chi(first)
    squared = weights * own
    totals = np.array([weights @ (scale.chi_prime(first) * first), squared @ (chi**2 - scale.target**2)])
    return signed_gram(Z, slopes), gram(Z, squared * psi**2), Z.T @ (slopes * r), Z.T @ (squared * psi * chi), totals
