"""Data, and the four criteria written straight from their definitions."""

import numpy as np
import pytest
from scipy.optimize import brentq, minimize_scalar

from cvxrobust import CMRegressor, MMRegressor, SRegressor, TauRegressor

ESTIMATORS = [SRegressor, MMRegressor, CMRegressor, TauRegressor]
every_estimator = pytest.mark.parametrize("estimator", ESTIMATORS)


def base(n=200, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    return X, 1 + X @ [2.0, -1.0, 0.5] + rng.standard_t(3, size=n)


def factor(sizes, seed=0, outliers=0.1):
    """Return a slope of 2 and a factor whose first level is the baseline."""
    rng = np.random.default_rng(seed)
    levels = np.repeat(np.arange(len(sizes)), sizes)
    x = rng.normal(size=len(levels))
    y = 2 * x + 3 * rng.normal(size=len(sizes))[levels] + rng.normal(size=len(x)) + 20 * (rng.random(len(x)) < outliers)
    return np.column_stack([x, levels[:, None] == np.arange(1, len(sizes))]), y


def unknowns(model):
    return np.append(model.coef_, model.intercept_)


def mean_rho(r, cutoff):
    return np.mean(1 - (1 - np.minimum(np.abs(r) / cutoff, 1) ** 2) ** 3)


def m_scale(r, target):
    return np.exp(brentq(lambda log: mean_rho(r, np.exp(log)) - target, -60, 60, xtol=1e-15))


def s_criterion(r, target):
    return (m_scale(r, target) / 1.547645) ** 2 / 2


def tau_criterion(r, target):
    scale = m_scale(r, target)
    return scale**2 * mean_rho(r, scale * 6.039984 / 1.547645) / 0.181509 / 2


def cm_criterion(r, target):
    def height(log):
        return 4.827651 * mean_rho(r, np.exp(log)) + log

    grid = np.log(m_scale(r, target)) + np.linspace(0, 2.5, 126)
    best = int(np.argmin([height(log) for log in grid]))
    near = minimize_scalar(height, bounds=(grid[max(best - 1, 0)], grid[best] + 0.02), options={"xatol": 1e-9})
    return np.exp(2 * min(near.fun, height(grid[0]))) / 69.5283 / 2


CRITERIA = {SRegressor: s_criterion, CMRegressor: cm_criterion, TauRegressor: tau_criterion}
