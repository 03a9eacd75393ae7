"""Maximum bias curves."""

from collections.abc import Iterable, Mapping
from itertools import cycle
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from cvxrobust.plots.canvas import axes, plain
from cvxrobust.theory.bias import max_bias
from cvxrobust.theory.methods import HighBreakdown, method_of

# Curves often coincide, so each has a style that lets the one beneath show.
_STYLES = ("-", "--", "-.", (0, (5, 5)), (0, (3, 1, 1, 1, 1, 1)))


def bias_curves(
    estimators: Any,
    eps: ArrayLike | None = None,
    *,
    model: Literal["gaussian", "cauchy"] = "gaussian",
    upper: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Draw each estimator's maximum bias against the contaminated fraction. A curve ends where it becomes infinite.

    Parameters
    ----------
    estimators : estimator, list of estimators, or dict of label to estimator
        High-breakdown estimators, which need not be fitted.
    eps : array_like, optional
        The contaminated fractions. By default, from 0 to four fifths of the highest breakdown point.
    model : {"gaussian", "cauchy"}, default "gaussian"
        As in `cvxrobust.theory.max_bias`.
    upper : bool, default False
        Whether to draw MM's upper bound beside its lower one.
    ax : matplotlib Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib Axes
    """
    if not isinstance(estimators, Mapping):
        estimators = {repr(one): one for one in (estimators if isinstance(estimators, Iterable) else [estimators])}
    methods = [method for method in map(method_of, estimators.values()) if isinstance(method, HighBreakdown)]
    if not methods or len(methods) < len(estimators):
        raise ValueError("Give one or more high-breakdown estimators. A convex loss has infinite bias at every eps.")
    fractions = np.linspace(0, 0.8 * max(one.breakdown for one in methods), 161) if eps is None else np.sort(eps, None)
    biases = [max_bias(one, fractions, model) for one in estimators.values()]
    ax = axes(ax)
    for (name, one), method, bias, style in zip(estimators.items(), methods, biases, cycle(_STYLES), strict=False):
        label = f"{name}, lower bound" if method.kind == "MM" else str(name)
        (line,) = ax.plot(fractions, bias, linestyle=style, label=plain(label))
        if upper and method.kind == "MM":
            bound = max_bias(one, fractions, model, bound="upper")
            ax.plot(fractions, bound, linestyle=":", color=line.get_color(), label=plain(f"{name}, upper bound"))
    # A curve that runs off to infinity would flatten the others.
    top = max((bias[-1] for bias in biases if np.isfinite(bias[-1])), default=0)
    ax.set(xlabel="contaminated fraction", ylabel="maximum bias", ylim=(0, 1.05 * top or None))
    ax.legend()
    return ax
