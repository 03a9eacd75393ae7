"""From a fit to its summary."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cvxrobust.inference.diagnostics import robust_distances, standardized
from cvxrobust.inference.equation import Unavailable
from cvxrobust.inference.errors import Request, estimate_covariance
from cvxrobust.inference.fit import Fitted, r_squared
from cvxrobust.inference.rendering import listing
from cvxrobust.inference.summary import Model, Summary
from cvxrobust.losses import Array
from cvxrobust.solvers.rest import Rest
from cvxrobust.solvers.rows import RowSource

NOISE_ROWS = 20_000  # of distributed data, for the quantiles of a prediction interval
DOMINANT = 0.2  # leverage points that hold this share of the squared distances can steer a convex fit


class Places(NamedTuple):
    """The labels of a fit's rows, and those rows in the columns in which their distances are measured."""

    labels: Sequence[Any]
    rows: RowSource


def summarize(fit: Fitted, rest: Rest, model: Model, places: Places, request: Request, level: float) -> Summary:
    """Return the summary of a fit. ``places`` is not read unless the rows are local."""
    covariance, notes = estimate_covariance(fit, rest, model.aliased, model.all_names, request)
    if aliased := [model.all_names[j] for j in np.flatnonzero(model.aliased)]:
        notes.append(f"Aliased with other columns, so held at 0 and without a standard error: {listing(aliased)}.")
    count, explained = fit.weighting.count, r_squared(fit)
    adjusted = 1 - (1 - explained) * (count - fit.rows.probe.intercept) / (count - covariance.rank)
    if fit.rows.is_local:
        diagnostics, cutoff, noise = _row_by_row(fit, places, notes)
    else:
        sample = fit.rows.sample(NOISE_ROWS)
        diagnostics, cutoff, noise = None, np.nan, (sample.residuals(fit.x), sample.weights)
        notes.append("Outliers and leverage points are not named, since the rows are not in this process.")
    scale = fit.equation.scale
    return Summary(
        level, count, scale, explained, adjusted, diagnostics, cutoff, notes, model, fit.x, covariance, noise
    )


def _row_by_row(
    fit: Fitted, places: Places, notes: list[str]
) -> tuple[pd.DataFrame, float, tuple[Array, Array | None]]:
    """Return the diagnostics, the distances' cutoff, and the residuals with their weights. Add to the ``notes``."""
    parts = fit.rows.reduce(lambda block: [(block.fitted(fit.x), block.y, block.weights)])
    fitted, y, weights = (None if part[0] is None else np.concatenate(part) for part in zip(*parts, strict=True))
    assert y is not None
    try:
        distances, cutoff = robust_distances(places.rows)
    except Unavailable as reason:
        distances, cutoff = np.full(len(y), np.nan), np.nan
        notes.append(f"Leverage points are not named: {reason}")
    residuals = y - fitted
    columns = {"fitted": fitted, "residual": residuals, "standardized": standardized(fit, residuals)}
    frame = pd.DataFrame({**columns, "distance": distances}, index=places.labels, copy=False)
    if weights is not None:
        frame, distances = frame[weights > 0], distances[weights > 0]
    if (
        not fit.equation.resists_leverage
        and np.sum(distances[distances > cutoff] ** 2) > DOMINANT * distances @ distances
    ):
        notes.append(
            "A convex loss does not resist leverage points: they can steer the fit, and then leave small residuals. "
            "Compare with MMRegressor."
        )
    return frame, cutoff, (residuals, weights)
