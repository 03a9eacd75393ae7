"""Table 1, Figures 1 to 4 and the constants of section 6 of Berrendero, Mendes and Tyler (2007).

An estimator is named by its kind and its efficiency under normal noise. All have a breakdown point of 0.5, but for S95.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.optimize import brentq, minimize_scalar

import cvxrobust as cr
from cvxrobust import theory
from cvxrobust.losses import tuning

ESTIMATORS = {
    "S95": cr.SRegressor(breakdown=float(tuning.normal_mean_rho(tuning.mm_cutoff(0.95)))),
    "MM95": cr.MMRegressor(),
    "CM95": cr.CMRegressor(),
    "CM61": cr.CMRegressor(efficiency=theory.cm_efficiency(2.568)),
    "S28": cr.SRegressor(),
    "tau95": cr.TauRegressor(),
}


def table_1() -> pd.DataFrame:
    measures = {"variance": theory.asymptotic_variance, "sensitivity": theory.gross_error_sensitivity}
    columns = {
        law: {
            (name, what): measure(model, noise)
            for name, model in ESTIMATORS.items()
            for what, measure in measures.items()
        }
        for law, noise in theory.comparison_laws().items()
    }
    return pd.DataFrame(columns)


def report_constants() -> None:
    print(
        f"k1 = {tuning.s_cutoff(0.5):.4f}, k2 = {tuning.mm_cutoff(0.95):.4f}, c = {tuning.cm_constant(0.5, 0.95):.4f}"
    )
    print(f"S95 breaks down at {ESTIMATORS['S95'].breakdown:.4f}.")
    print(f"S28 is {theory.efficiency(ESTIMATORS['S28']):.2%} efficient, and CM61 {ESTIMATORS['CM61'].efficiency:.2%}.")
    for name in ("CM95", "tau95"):
        print(f"MM95's lower bound passes {name} at {brentq(gap_to_mm, 0.1, 0.4, args=name):.4f}.")


def gap_to_mm(eps: float, name: str) -> float:
    return theory.max_bias(ESTIMATORS[name], eps) - theory.max_bias(ESTIMATORS["MM95"], eps)


def report_dominance(rho: str) -> None:
    found = theory.cm_dominance(0.5, rho)
    low, high = found.c_range
    # The ratio is flat beyond its dip, so find the dip on a grid first.
    grid = np.linspace(0.005, 0.1, 20)
    near = grid[theory.cm_bias_ratio(high, grid, rho=rho).argmin()]
    best = minimize_scalar(lambda eps: theory.cm_bias_ratio(high, eps, rho=rho), bounds=(near - 0.005, near + 0.005))
    print(
        f"{rho}: CM dominates S for c in ({low:.4f}, {high:.4f}], with at best {best.fun:.2%} of its bias "
        f"(eps = {best.x:.3f}). Some c does so at every breakdown point above {found.least_breakdown:.4f}."
    )


def draw_figure_1() -> None:
    _, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    cutoffs = np.linspace(0.01, 10, 300)
    left.plot(cutoffs, tuning.normal_mean_u_psi(cutoffs))
    left.set(title="Figure 1: phi for the biweight", xlabel="cutoff")
    cr.plots.bias_curves({"MM95": ESTIMATORS["MM95"]}, np.linspace(0, 0.4, 161), upper=True, ax=right)
    right.set(title="Figure 1: the bounds for MM", ylim=(0, 15))


def draw_comparisons() -> None:
    _, axes = plt.subplots(1, 3, figsize=(13, 4.2), layout="constrained")
    panels = [
        ("Figure 2: Gaussian model", "gaussian", ["S95", "MM95", "CM95", "tau95"], 0.4, 10),
        ("Figure 3: Gaussian model", "gaussian", ["S28", "MM95", "CM95", "CM61"], 0.45, 25),
        ("Figure 4: Cauchy model", "cauchy", ["S28", "MM95", "CM95", "CM61"], 0.45, 25),
    ]
    for ax, (title, model, names, last, top) in zip(axes, panels, strict=True):
        cr.plots.bias_curves({name: ESTIMATORS[name] for name in names}, np.linspace(0, last, 161), model=model, ax=ax)
        ax.set(title=title, ylim=(0, top))
    axes[0].legend(loc="lower right")


def main() -> None:
    print(table_1().round(3).to_string(), end="\n\n")
    report_constants()
    report_dominance("biweight")
    report_dominance("step")
    draw_figure_1()
    draw_comparisons()
    plt.show()


if __name__ == "__main__":
    main()
