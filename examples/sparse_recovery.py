"""Find 5 true coefficients among 200 from 120 rows, a tenth of which have gross errors in the response."""

import sys

import matplotlib.pyplot as plt
import numpy as np
from sklearn.linear_model import LassoCV

import cvxrobust as cr

rng = np.random.default_rng(0)
X = rng.normal(size=(120, 200))
truth = np.zeros(200)
truth[[10, 50, 90, 130, 170]] = [3, -2.5, 2, -2, 1.5]
y = X @ truth + 0.5 * rng.normal(size=120)
y[::10] += rng.choice([-40, 40], size=12)

robust = cr.MRegressorCV(cr.Huber(), penalty=cr.Lasso(), strengths=10 if "--quick" in sys.argv else 30).fit(X, y)
fits = {"Huber lasso": robust.coef_, "Least-squares lasso": LassoCV(alphas=np.geomspace(5, 0.2, 20)).fit(X, y).coef_}
for name, coef in fits.items():
    found = f"{np.count_nonzero(coef[truth != 0])} of 5 true and {np.count_nonzero(coef[truth == 0])} false columns"
    print(f"{name}: {found}, error {np.linalg.norm(coef - truth):.2f}")

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
left.errorbar(robust.strengths_, robust.cv_mean_, robust.cv_se_, marker=".")
left.axvline(robust.strength_, color="black", linestyle="--", label="chosen")
left.set(xscale="log", yscale="log", xlabel="strength", ylabel="held-out loss", title="Cross-validation")
left.legend()
right.plot(np.flatnonzero(truth), truth[truth != 0], "ko", fillstyle="none", markersize=11, label="truth")
for (name, coef), marker in zip(fits.items(), "ox", strict=True):
    right.plot(np.flatnonzero(coef), coef[coef != 0], marker, label=f"{name} ({np.count_nonzero(coef)})")
right.axhline(0, color="grey", linewidth=0.5)
right.set(xlabel="column", ylabel="coefficient", title="Coefficients that are not zero")
right.legend()
plt.show()
