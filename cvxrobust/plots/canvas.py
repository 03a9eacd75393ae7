"""What the plots share."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

GUIDE: dict[str, Any] = {"color": "0.5", "linewidth": 0.8, "linestyle": "--", "zorder": 1}


def axes(ax: Axes | None) -> Axes:
    """Return ``ax``, or the axes of a new figure."""
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def plain(text: Any) -> str:
    """Return a label that Matplotlib shows as it is: not as mathematics, and not hidden from a legend."""
    text = str(text).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text
