"""Pictures of a fit's residuals. Each is drawn from a summary, and names the rows that stand out most."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import ndtri

from cvxrobust.inference import Summary
from cvxrobust.inference.diagnostics import OUTLIER_CUTOFF
from cvxrobust.losses import Array
from cvxrobust.plots.canvas import GUIDE, axes, plain

LINEAR_RANGE = 30  # in cutoffs; an axis with points beyond it turns logarithmic, or they would flatten the others
MANY_POINTS = 5_000


def residuals(summary: Summary, *, labels: int = 8, ax: Axes | None = None) -> Axes:
    """Draw the residuals against the fitted values, which shows curvature and uneven noise.

    Parameters
    ----------
    summary : Summary
        From an estimator's ``summary``.
    labels : int, default 8
        The most outliers to name.
    ax : matplotlib Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib Axes
    """
    rows = _rows(summary)
    ax = axes(ax)
    y, cutoff = _residual_axis(ax, rows)
    _scatter(ax, rows["fitted"].to_numpy(), y, {"outlier": _is_outlier(rows)})
    _bands(ax, cutoff)
    ax.set_xlabel("fitted value")
    _name(ax, rows.index, rows["fitted"].to_numpy(), y, np.abs(y) * _is_outlier(rows), labels)
    return ax


def normal_quantiles(summary: Summary, *, labels: int = 8, ax: Axes | None = None) -> Axes:
    """Draw the sorted residuals against the normal's quantiles, which shows heavy tails and skew.

    Parameters
    ----------
    summary : Summary
        From an estimator's ``summary``.
    labels : int, default 8
        The most outliers to name.
    ax : matplotlib Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib Axes
    """
    rows = _rows(summary).sort_values("residual")
    ax, x = axes(ax), ndtri((np.arange(len(rows)) + 0.5) / len(rows))
    y, cutoff = _residual_axis(ax, rows)
    _scatter(ax, x, y, {"outlier": _is_outlier(rows)})
    line = np.linspace(x[0], x[-1], 200)
    ax.plot(line, np.median(y) + line * cutoff / OUTLIER_CUTOFF, **GUIDE)
    ax.set_xlabel("normal quantile")
    _name(ax, rows.index, x, y, np.abs(y) * _is_outlier(rows), labels)
    return ax


def outlier_map(summary: Summary, *, labels: int = 8, ax: Axes | None = None) -> Axes:
    """Draw the residuals against the robust distances in X, which tells outliers from good and bad leverage points.

    Bad leverage points can pull a convex fit to themselves and then pass for good ones, so draw it for `MMRegressor`.

    Parameters
    ----------
    summary : Summary
        From an estimator's ``summary``.
    labels : int, default 8
        The most rows to name.
    ax : matplotlib Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib Axes
    """
    rows, reach = _rows(summary), summary.distance_cutoff
    if not np.isfinite(reach):
        raise ValueError("There are no robust distances: X has no continuous column, or too many for its rows.")
    ax, x = axes(ax), rows["distance"].to_numpy()
    (y, cutoff), far, off = _residual_axis(ax, rows), x > reach, _is_outlier(rows)
    if x.max() > LINEAR_RANGE * reach:
        ax.set_xscale("symlog", linthresh=reach, linscale=2)
    _scatter(ax, x, y, {"outlier": off & ~far, "good leverage point": far & ~off, "bad leverage point": far & off})
    _bands(ax, cutoff)
    ax.axvline(reach, **GUIDE)
    ax.set(xlabel="robust distance in X", xlim=(0, None))
    _name(ax, rows.index, x, y, np.maximum(x / reach, np.abs(y) / (cutoff or 1)) * (far | off), labels)
    return ax


def _rows(summary: Any) -> pd.DataFrame:
    if not isinstance(summary, Summary):
        raise TypeError(f"Pass model.summary(X, y), since a model keeps no data; got {type(summary).__name__}.")
    if summary.diagnostics is None:
        raise ValueError("This summary holds no rows, since its data is distributed. Fit a sample to draw them.")
    return summary.diagnostics


def _is_outlier(rows: pd.DataFrame) -> Array:
    return np.abs(rows["standardized"].to_numpy()) > OUTLIER_CUTOFF


def _residual_axis(ax: Axes, rows: pd.DataFrame) -> tuple[Array, float]:
    """Return the heights to draw, and the outliers' cutoff. An exact fit has no scale to divide by."""
    y = rows["standardized"].to_numpy()
    if np.isinf(y).any():
        ax.set_ylabel("residual")
        return rows["residual"].to_numpy(), 0.0
    if (decades := np.log10(np.abs(y).max() / OUTLIER_CUTOFF + 1)) > np.log10(LINEAR_RANGE):
        ax.set_yscale("symlog", linthresh=OUTLIER_CUTOFF, linscale=decades / 3)
        ax.locator_params(axis="y", numticks=8)
    ax.set_ylabel("residual / scale")
    return y, OUTLIER_CUTOFF


def _scatter(ax: Axes, x: Array, y: Array, kinds: dict[str, Array]) -> None:
    many = len(x) > MANY_POINTS
    style: dict[str, Any] = {"linestyle": "", "markersize": 2 if many else 5, "markeredgewidth": 0, "rasterized": many}
    regular = ~np.any(list(kinds.values()), axis=0)
    ax.plot(x[regular], y[regular], marker="o", color="C0", alpha=0.6, **style)
    for (kind, chosen), marker, colour in zip(kinds.items(), "^sD", ("C1", "C2", "C3"), strict=False):
        if chosen.any():
            ax.plot(x[chosen], y[chosen], marker=marker, color=colour, label=kind, **style)
    if len(kinds) > 1 and not regular.all():
        ax.legend(loc="best", fontsize="small", markerscale=2 if many else 1)
    ax.margins(0.08)


def _bands(ax: Axes, cutoff: float) -> None:
    for height in {-cutoff, cutoff}:
        ax.axhline(height, **GUIDE)


def _name(ax: Axes, names: pd.Index, x: Array, y: Array, urgency: Array, most: int) -> None:
    """Name the rows of the greatest positive ``urgency``, but none so near a named one that the names would overlap."""
    ax.autoscale_view()
    first = np.argsort(-urgency)[: min(np.count_nonzero(urgency), 50 * max(most, 0))]
    places = (ax.transScale + ax.transLimits).transform(np.column_stack([x[first], y[first]]))
    taken = np.zeros((0, 2))
    for row, place in zip(first, places, strict=True):
        label = str(names[row])
        if len(taken) < most and not np.all(np.abs(taken - place) < (0.02 * len(label) + 0.02, 0.05), axis=1).any():
            side, alignment = (-1, "right") if place[0] > 0.8 and len(label) > 2 else (1, "left")
            offset: dict[str, Any] = {"xytext": (4 * side, 3), "textcoords": "offset points"}
            ax.annotate(plain(label), (x[row], y[row]), ha=alignment, fontsize="small", **offset)
            taken = np.vstack([taken, place])
