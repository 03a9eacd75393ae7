"""Euclidean projections on the second-order, semidefinite, exponential and power cones.

Each function takes one point a row, so that all the cones of a kind and size are projected on together.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cvxrobust.losses import Array
from cvxrobust.solvers.solution import Unsuitable

Kinds = tuple[tuple[str, tuple[Any, ...], int], ...]


def projector(kinds: Kinds) -> Callable[[Array], Array]:
    """Return the projection on a product of cones, given as in `Cones.kinds`."""
    starts, first = defaultdict(list), 0
    for name, arguments, count in kinds:
        key = tuple(tuple(argument) if np.ndim(argument) else argument for argument in arguments)
        starts[name, key, count].append(first)
        first += count
    groups = [
        (_projection(name, arguments), np.add.outer(firsts, np.arange(count)))
        for (name, arguments, count), firsts in starts.items()
    ]

    def project(point: Array) -> Array:
        projected = np.empty_like(point)
        for projection, index in groups:
            projected[index] = projection(point[index])
        return projected

    return project


def _projection(name: str, arguments: tuple[Any, ...]) -> Callable[[Array], Array]:
    match name:
        case "SecondOrderConeT":
            return _second_order
        case "PSDTriangleConeT":
            return partial(_semidefinite, order=arguments[0])
        case "ExponentialConeT":
            return _exponential
        case "PowerConeT":
            return partial(_power, powers=np.array([arguments[0], 1 - arguments[0]]))
        case "GenPowerConeT":
            return partial(_power, powers=np.array(arguments[0]))
    raise Unsuitable(f"The proximal backend has no projection on the cone {name}.")


def _second_order(points: Array) -> Array:
    """Project on ``norm(x) <= t``, for rows ``(t, x)``."""
    height, radius = points[:, 0], np.linalg.norm(points[:, 1:], axis=1)
    middle = np.maximum((height + radius) / 2, 0)
    projected = points * np.divide(middle, radius, out=np.ones_like(radius), where=middle < radius)[:, None]
    projected[:, 0] = np.maximum(middle, height)
    return projected


def _semidefinite(points: Array, order: int) -> Array:
    """Project upper triangles, listed by columns with the entries off the diagonal times sqrt(2)."""
    row, column = np.tril_indices(order)
    factors = np.where(row == column, 1.0, np.sqrt(2))
    matrices = np.zeros((len(points), order, order))
    matrices[:, row, column] = points / factors
    values, vectors = np.linalg.eigh(matrices)
    # Taking the negative part away leaves a point of the cone exactly as it was.
    negative = (vectors * np.minimum(values, 0)[:, None, :]) @ vectors.transpose(0, 2, 1)
    return points - negative[:, row, column] * factors


def _exponential(points: Array) -> Array:
    """Project on the closure of ``s * exp(r / s) <= t`` with ``s > 0``, for rows ``(r, s, t)``."""
    r, s, t = points.T
    with np.errstate(all="ignore"):
        inside = (s > 0) & (s * np.exp(r / s) <= t)
        polar = (r > 0) & (r * np.exp(s / r - 1) <= -t)
    projected = np.column_stack([np.minimum(r, 0), np.zeros_like(s), np.maximum(t, 0)])
    projected[inside], projected[polar] = points[inside], 0.0
    curved = ~(inside | polar) & ((r > 0) | (s > 0))
    if curved.any():
        projected[curved] = _exponential_surface(points[curved])
    return projected


def _exponential_surface(points: Array) -> Array:
    """Split points as ``a (q, 1, exp(q)) + b (1, 1 - q, -exp(-q))``, a ray of the cone plus its normal.

    The first two coordinates give ``a`` and ``b``. Where both are positive, the third increases with ``q``.
    """
    r, s, t = (points / np.abs(points).max(axis=1, keepdims=True)).T[:, :, None]

    def excess(angle: Array) -> Array:
        q = np.sinh(angle)
        growth = np.exp(np.minimum(np.maximum(q, -200), 200))
        return np.maximum((q - 1) * r + s, 0) * growth - np.maximum(r - q * s, 0) / growth - t * (q * (q - 1) + 1)

    with np.errstate(all="ignore"):
        low, high = np.where(r > 0, 1 - s / r, -np.inf), np.where(s > 0, r / s, np.inf)
    q = np.sinh(_root(excess, *np.arcsinh(np.clip([low, high], -1e17, 1e17))))
    shrink = np.exp(-np.maximum(q, 0))
    ray = np.hstack([q * shrink, shrink, np.exp(np.minimum(q, 0))])
    return ray * (np.maximum((ray * points).sum(axis=1), 0) / (ray * ray).sum(axis=1))[:, None]


def _power(points: Array, powers: Array) -> Array:
    """Project on ``norm(z) <= prod(x**powers)`` with ``x >= 0``, for rows ``(x, z)``."""
    count = len(powers)
    x, radius = points[:, :count], np.linalg.norm(points[:, count:], axis=1)
    inside = np.prod(np.maximum(x, 0) ** powers, axis=1) >= radius
    polar = np.prod((np.maximum(-x, 0) / powers) ** powers, axis=1) >= radius
    projected = np.hstack([np.maximum(x, 0), points[:, count:] * inside[:, None]])
    curved = ~(inside | polar)
    if curved.any():
        radius = radius[curved, None]
        base, share = _power_surface(x[curved] / radius, powers)
        projected[curved] = np.hstack([base * radius, points[curved, count:] * share])
    return projected


def _power_surface(x: Array, powers: Array) -> tuple[Array, Array]:
    """Return the projection's ``x`` and ``norm(z)``, for points with ``norm(z) == 1``.

    For a given norm ``m``, stationarity is the quadratic ``u (u - x) = powers m (1 - m)`` in the projection ``u``.
    """
    x = x[:, None, :]

    def base(logit: Array) -> Array:
        product = powers / (2 + 2 * np.cosh(logit[:, :, None]))
        larger = (np.abs(x) + np.sqrt(x * x + 4 * product)) / 2
        return np.where(x > 0, larger, product / larger)

    def excess(logit: Array) -> Array:
        return -np.log1p(np.exp(-logit)) - np.log(base(logit)) @ powers

    limit = np.full((len(x), 1), 80.0)
    logit = _root(excess, -limit, limit)
    return base(logit)[:, 0], 1 / (1 + np.exp(-logit))


def _root(function: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """Return where functions turn positive, or the nearer end. ``low``, ``high`` and the result are columns.

    A few functions are tried at many points at once, which costs NumPy no more than one.
    """
    pieces = int(np.clip(512 // len(low), 2, 64))
    grid, width = np.arange(1, pieces) / pieces, high - low
    for _ in range(int(np.ceil(36 / np.log2(pieces)))):
        below = (function(low + width * grid) < 0).sum(axis=1, keepdims=True)
        width = width / pieces
        low = low + below * width
    left, right = function(low), function(low + width)
    share = np.divide(left, left - right, out=(right < 0).astype(float), where=(left < 0) & (right >= 0))
    return low + share * width
