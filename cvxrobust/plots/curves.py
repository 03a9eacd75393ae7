"""The losses and their derivatives."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import cycle
from typing import Literal

import numpy as np
from matplotlib.axes import Axes

from cvxrobust.losses import DeadZone, LinearTailed, Loss, PiecewiseLinear
from cvxrobust.losses.base import check_between
from cvxrobust.plots.canvas import GUIDE, axes, plain


def loss_curves(
    losses: Loss | Iterable[Loss] | Mapping[str, Loss],
    kind: Literal["rho", "psi"] = "rho",
    *,
    limit: float | None = None,
    rescale: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Draw losses, or their derivatives, against the residual.

    Parameters
    ----------
    losses : loss, list of losses, or dict of label to loss
        One without a delta is drawn as an estimator would use it on residuals of scale 1.
    kind : {"rho", "psi"}, default "rho"
        The loss, or its derivative.
    limit : float, optional
        The largest residual. By default it is 2.5 times the largest delta.
    rescale : bool, default False
        Whether to scale each curve to a greatest height of 1, which compares the shapes of losses in different units.
    ax : matplotlib Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib Axes
    """
    if kind not in ("rho", "psi"):
        raise ValueError(f"kind must be 'rho' or 'psi'; got {kind!r}.")
    if not isinstance(losses, Mapping):
        listed = losses if isinstance(losses, Iterable) else [losses]
        losses = {re.sub("delta=None(, )?", "", repr(loss)): loss for loss in listed}
    if not losses or not all(isinstance(loss, Loss) for loss in losses.values()):
        raise ValueError("Give one or more losses, such as cvxrobust.Huber().")
    drawn = [_with_delta(loss) for loss in losses.values()]
    if limit is None:
        limit = 2.5 * max((loss.delta or 0 for loss in drawn if isinstance(loss, LinearTailed | DeadZone)), default=1)
    check_between("limit", limit, 0, np.inf)
    ax, r = axes(ax), np.linspace(-limit, limit, 1200)
    ax.axhline(0, **GUIDE)
    for label, loss, style in zip(losses, drawn, cycle(["-", "--", "-.", ":"]), strict=False):
        values = getattr(loss, kind)(r)
        if rescale:
            values = values / (np.abs(values).max() or 1.0)
        if kind == "psi" and isinstance(loss, PiecewiseLinear):
            values[1:][np.diff(values) != 0] = np.nan  # leave a jump open
        ax.plot(r, values, linestyle=style, label=plain(label))
    ax.set(xlabel="residual", ylabel=r"loss $\rho$" if kind == "rho" else r"derivative $\psi$")
    ax.legend(fontsize="small")
    return ax


def _with_delta(loss: Loss) -> Loss:
    return replace(loss, delta=loss.delta_in_scales) if isinstance(loss, LinearTailed) and loss.delta is None else loss
