"""Robust regression with a lasso and sign constraints, on scikit-learn's diabetes data with five slipped decimals."""

import cvxpy as cp
import numpy as np
from sklearn.datasets import load_diabetes

import cvxrobust as cr

data = load_diabetes()
X = data.data / data.data.std(axis=0)
names = data.feature_names
recorded = data.target.copy()
recorded[np.random.default_rng(0).choice(len(recorded), size=5, replace=False)] *= 100

# Dividing RSBN by its curvature at zero puts it on the scale of half the squared error, so that one lasso suits both.
delta = 70.0
curvature = cr.RSBN(delta).psi_prime(0.0)
losses = {"least squares": lambda r: cp.square(r) / 2, "RSBN": lambda r: cr.rsbn(r, delta) / curvature}


def fit(loss, y):
    beta, intercept = cp.Variable(len(names)), cp.Variable()
    objective = cp.mean(loss(y - X @ beta - intercept)) + 3 * cp.norm1(beta)
    # Prior belief: body mass and blood pressure do not slow the disease, nor does HDL cholesterol (s3) hasten it.
    signs = [beta[names.index("bmi")] >= 0, beta[names.index("bp")] >= 0, beta[names.index("s3")] <= 0]
    cr.solve(cp.Problem(cp.Minimize(objective), signs))  # problem.solve() gives the same answer, more slowly
    return np.append(intercept.value, beta.value)


fits = [fit(loss, y) for loss in losses.values() for y in (data.target, recorded)]
errors = [np.sqrt(np.mean((data.target - X @ b[1:] - b[0]) ** 2)) for b in fits]

print(f"{'':12}" + "".join(f"{name:>20}" for name in losses))
print(f"{'':12}" + f"{'clean':>10}{'slipped':>10}" * len(losses))
for name, row in zip(["intercept", *names, "RMS error"], [*np.transpose(fits), errors], strict=True):
    print(f"{name:12}" + "".join(f"{value:z10.1f}" for value in row))
print("\nThe error is measured against the clean responses.")
