"""The simulation of Huo and Ni's section 6.2, with its cut-off and its Figures 7 and 8.

Each run has 600 rows, 15 normal columns and normal noise, of which six entries are multiplied by 200. A deviation is
a fitted value minus the true one. The paper states no tuning, so two are compared: that of its variable star example,
and both losses at 95% efficiency under normal noise.
"""

import argparse

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from tqdm import trange

import cvxrobust as cr

ROWS, COLUMNS, OUTLIERS, CUT_OFF = 600, 15, 6, 1.0
CLEAN_DRAWS_PER_RUN = 100
EFFICIENT = cr.theory.tune_rsbn(efficiency=0.95, scale=1)
LOSSES = {
    "least squares": cp.square,
    "RSBN, delta 0.5": lambda r: cr.rsbn(r, 0.5, lambda1=0.46 * np.pi),
    "Huber, delta 0.5": lambda r: cr.huber(r, 0.5),
    "RSBN, 95%": lambda r: cr.rsbn(r, EFFICIENT.delta, EFFICIENT.alpha),
    "Huber, 95%": lambda r: cr.huber(r, 1.345),
}


def one_run(rng: np.random.Generator) -> tuple[dict[str, np.ndarray], int]:
    """Return the noises and deviations of one run, and how many of its clean least-squares fits pass the cut-off."""
    X = rng.standard_normal((ROWS, COLUMNS))
    signal = X @ rng.standard_normal(COLUMNS)
    noise = rng.standard_normal(ROWS)
    distorted = noise.copy()
    distorted[rng.choice(ROWS, OUTLIERS, replace=False)] *= 200
    basis = np.linalg.qr(X).Q
    run = {
        "normal noise": noise,
        "least squares, normal noise": basis @ (basis.T @ noise),
        "distorted noise": distorted,
    }
    beta = cp.Variable(COLUMNS)
    for name, loss in LOSSES.items():
        cr.solve(cp.Problem(cp.Minimize(cp.sum(loss(signal + distorted - X @ beta)))))
        run[name] = X @ beta.value - signal
    # Normal noise, projected on the columns, has standard normal coordinates in an orthonormal basis.
    clean = basis @ rng.standard_normal((COLUMNS, CLEAN_DRAWS_PER_RUN))
    return run, int(np.sum(np.abs(clean).max(axis=0) > CUT_OFF))


def report(squares: pd.DataFrame, counts: pd.DataFrame, passed: int) -> None:
    draws = len(counts) * CLEAN_DRAWS_PER_RUN
    print(f"Cut-off: {passed} of {draws} clean least-squares fits have a deviation above 1 (published: 3.1e-4).\n")
    table = {
        "mean sum of squares": squares.mean(),
        "mean count above 1": counts.mean(),
        f"runs of {len(counts)} with any": (counts > 0).sum(),
    }
    print(pd.DataFrame(table).round(3).to_string())
    print("Published: a mean count of 421 for least squares; 16 runs of 1000 for Huber and none for RSBN.\n")
    for tuning in ("delta 0.5", "95%"):
        wins = np.mean(squares[f"RSBN, {tuning}"] < squares[f"Huber, {tuning}"])
        print(f"At {tuning}, RSBN has the smaller sum of squares in {wins:.1%} of the runs.")


def draw_run(run: dict[str, np.ndarray]) -> None:
    figure, axes = plt.subplots(3, 2, figsize=(10, 7), sharex=True, layout="constrained")
    figure.suptitle("Figure 7: the noise and the deviations of one run")
    for ax, (name, values) in zip(axes.flat, run.items(), strict=False):
        ax.plot(values, linewidth=0.6)
        ax.set(title=name)
    for ax in axes[-1]:
        ax.set(xlabel="row")


def draw_histograms(squares: pd.DataFrame, counts: pd.DataFrame) -> None:
    figure, ((a, b), (c, d)) = plt.subplots(2, 2, figsize=(10, 7), layout="constrained")
    figure.suptitle("Figure 8: runs by their sum of squared deviations, and by their count above the cut-off")
    for tuning in ("delta 0.5", "95%"):
        a.hist(squares[f"Huber, {tuning}"] / squares[f"RSBN, {tuning}"], bins=30, alpha=0.6, label=tuning)
    a.axvline(1, color="black", linewidth=0.8)
    a.set(xlabel="Huber / RSBN")
    a.legend()
    b.hist(np.log10(squares["least squares"] / squares["RSBN, delta 0.5"]), bins=30)
    b.set(xlabel="log10(least squares / RSBN), delta 0.5")
    runs = counts["Huber, delta 0.5"].value_counts().sort_index()
    c.bar_label(c.bar(runs.index.astype(str), runs))
    c.set(xlabel="count for Huber, delta 0.5")
    d.hist(counts["least squares"], bins=30)
    d.set(xlabel="count for least squares")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="20 runs in place of 1000")
    rng = np.random.default_rng(0)
    runs, passed = zip(*(one_run(rng) for _ in trange(20 if parser.parse_args().quick else 1000)), strict=True)
    squares = pd.DataFrame({name: [run[name] @ run[name] for run in runs] for name in LOSSES})
    counts = pd.DataFrame({name: [np.sum(np.abs(run[name]) > CUT_OFF) for run in runs] for name in LOSSES})
    report(squares, counts, sum(passed))
    draw_run(runs[0])
    draw_histograms(squares, counts)
    plt.show()


if __name__ == "__main__":
    main()
