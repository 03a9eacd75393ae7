"""Pictures of a penalty's path and of its cross-validation."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.utils.validation import check_is_fitted

from cvxrobust.estimators import MRegressorCV
from cvxrobust.plots.canvas import GUIDE, axes, plain


def coefficient_path(model: MRegressorCV, *, labels: int = 10, ax: Axes | None = None) -> Axes:
    """Draw each coefficient against the penalty's strength, and mark the chosen strength.

    Parameters
    ----------
    model : MRegressorCV
        Fitted.
    labels : int, default 10
        The most coefficients to colour and name. They are the largest of those that are not zero in the chosen fit.
    ax : matplotlib Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib Axes
    """
    ax, path = _strength_axes(model, ax), model.coef_path_
    named = np.argsort(-np.abs(model.coef_), kind="stable")[: min(max(labels, 0), np.count_nonzero(model.coef_))]
    others = np.setdiff1d(np.flatnonzero(path.any(axis=0)), named)
    ax.plot(model.strengths_, path[:, others], color="0.75", linewidth=0.7)
    for column in named:
        ax.plot(model.strengths_, path[:, column], label=plain(model.coef_names_[column]))
    ax.axvline(model.strength_, label="chosen", **GUIDE)
    ax.set_ylabel("coefficient")
    ax.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def cv_curve(model: MRegressorCV, *, ax: Axes | None = None) -> Axes:
    """Draw the held-out loss and its standard error against the penalty's strength, and mark the two rules' choices.

    Parameters
    ----------
    model : MRegressorCV
        Fitted.
    ax : matplotlib Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib Axes
    """
    ax = _strength_axes(model, ax)
    strengths, mean, error = model.strengths_, model.cv_mean_, model.cv_se_
    (line,) = ax.plot(strengths, mean, marker=".", label="mean over the splits")
    band: dict[str, Any] = {"color": line.get_color(), "alpha": 0.2, "linewidth": 0}
    ax.fill_between(strengths, mean - error, mean + error, label="one standard error", **band)
    for strength, name, style in ((model.strength_min_, "least loss", ":"), (model.strength_1se_, "1se rule", "--")):
        label = f"{name} (chosen)" if strength == model.strength_ else name
        ax.axvline(strength, label=label, color=GUIDE["color"], linestyle=style, linewidth=1.2)
    ax.set_ylabel("held-out loss")
    ax.legend(fontsize="small")
    return ax


def _strength_axes(model: Any, ax: Axes | None) -> Axes:
    if not isinstance(model, MRegressorCV):
        raise TypeError(f"Pass a fitted MRegressorCV, which keeps its path; got {type(model).__name__}.")
    check_is_fitted(model)
    ax = axes(ax)
    ax.set(xscale="log", xlabel="penalty strength")
    return ax
