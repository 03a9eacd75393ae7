"""Plots, which need the ``plot`` extra. Each takes a Matplotlib ``ax``, or makes one, and returns it."""

from cvxrobust.plots.bias import bias_curves
from cvxrobust.plots.curves import loss_curves
from cvxrobust.plots.diagnostics import normal_quantiles, outlier_map, residuals
from cvxrobust.plots.path import coefficient_path, cv_curve

__all__ = ["bias_curves", "coefficient_path", "cv_curve", "loss_curves", "normal_quantiles", "outlier_map", "residuals"]
