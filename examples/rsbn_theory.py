"""Figures 1 to 3 of Huo and Ni, their least informative law, and the noises under which RSBN beats Huber's loss."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats

import cvxrobust as cr
from cvxrobust import theory


def variance_table() -> pd.DataFrame:
    """Return asymptotic variances, with RSBN's delta at the 1 - alpha quantile of the noise's size."""
    laws = {"normal": stats.norm(), "t3": stats.t(3), "uniform": stats.uniform(-1, 2)}
    rows = {
        f"RSBN, alpha = {alpha}": [
            theory.asymptotic_variance(cr.RSBN(z.isf(alpha / 2), alpha), z) for z in laws.values()
        ]
        for alpha in (0.2, 0.1, 0.01)
    }
    for name, loss in {"Huber, 1.345 scales": cr.Huber(), "least squares": cr.Squared()}.items():
        rows[name] = [theory.asymptotic_variance(loss, z) for z in laws.values()]
    return pd.DataFrame.from_dict(rows, orient="index", columns=list(laws))


def draw_losses_and_law() -> None:
    _, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    r = np.linspace(-2, 2, 401)
    for name, loss in {"least squares": cr.Squared(), "Huber": cr.Huber(1), "RSBN": cr.RSBN(1, 0.2)}.items():
        left.plot(r, loss.rho(r) / loss.rho(1), label=name)
    left.set(title="Figure 1: the losses, scaled to meet at delta = 1", xlabel="residual", ylabel="loss")
    left.legend()
    for alpha in (0.01, 0.1, 0.3):
        right.plot(r, theory.least_informative(1, alpha).pdf(r), label=f"alpha = {alpha}")
    right.set(title="The least informative law, delta = 1", xlabel="noise", ylabel="density")
    right.legend()


def draw_constants() -> None:
    alphas = np.concatenate([np.geomspace(1e-6, 0.1, 100), np.linspace(0.1, 0.9999, 200)])
    curves = {
        "Figure 2: lambda1": [cr.lambda1_from_alpha(alpha) for alpha in alphas],
        "Figure 3: Fisher information, delta = 1": [theory.fisher_information(1, alpha) for alpha in alphas],
    }
    _, axes = plt.subplots(2, 2, figsize=(10, 6), layout="constrained")
    for (plain, logarithmic), (title, values) in zip(axes.T, curves.items(), strict=True):
        plain.plot(alphas, values)
        plain.set(title=title, xlabel="alpha")
        logarithmic.semilogx(alphas, values)
        logarithmic.set(xlabel="alpha")


def main() -> None:
    worst = theory.least_informative(1, 0.1)
    print("Asymptotic variance at the least informative law, delta = 1, alpha = 0.1")
    print(f"  1 / information  {1 / theory.fisher_information(1, 0.1):.6f}")
    print(f"  RSBN             {theory.asymptotic_variance(cr.RSBN(1, 0.1), worst):.6f}")
    print(f"  Huber            {theory.asymptotic_variance(cr.Huber(1), worst):.6f}\n")
    print(variance_table().round(3))
    draw_losses_and_law()
    draw_constants()
    plt.show()


if __name__ == "__main__":
    main()
