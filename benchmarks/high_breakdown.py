"""The efficiency and the resistance of the high-breakdown estimators, and the reach of their search, in simulations.

Every true coefficient is 1, and the columns and the noise are standard normal. With ``--lmrob``, R's robustbase fits
the same data sets as the search.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
from tqdm.auto import tqdm

import cvxrobust as cr

ESTIMATORS = {"S": cr.SRegressor, "MM": cr.MMRegressor, "CM": cr.CMRegressor, "tau": cr.TauRegressor}
LMROB = """
data <- matrix(readBin(commandArgs(TRUE)[1], "double", 1e7), ncol = as.integer(commandArgs(TRUE)[2]), byrow = TRUE)
set.seed(as.integer(commandArgs(TRUE)[3]))
cat(coef(suppressWarnings(robustbase::lmrob(data[, 1] ~ data[, -1])))[-1])
"""


def sample(seed, n, columns, share=0.0, slope=0.0, clusters=1, spread=0.1):
    """Return data with a ``share`` of rows 10 out along the first columns, on slopes that are wrong by ``slope``."""
    rng = np.random.default_rng(seed)
    X, noise = rng.normal(size=(n, columns)), rng.normal(size=n)
    bad = np.arange(round(share * n))
    X[bad] *= spread
    X[bad, bad % clusters] += 10
    noise[bad] = spread * noise[bad] + 10 * slope
    return X, X.sum(axis=1) + noise


def efficiencies(n, columns, runs):
    """Return the ratio of least squares' mean squared error to each estimator's, with its standard error."""
    errors = {name: [] for name in ("least squares", *ESTIMATORS)}
    for seed in tqdm(range(runs), desc=f"efficiency at {n} rows", leave=False, disable=None):
        X, y = sample(seed, n, columns)
        errors["least squares"].append(np.linalg.lstsq(np.column_stack([np.ones(n), X]), y)[0][1:] - 1)
        for name, estimator in ESTIMATORS.items():
            errors[name].append(estimator().fit(X, y).coef_ - 1)
    squares = pd.DataFrame({name: np.square(values).sum(axis=1) for name, values in errors.items()})
    best = squares.pop("least squares")
    ratios = best.mean() / squares.mean()
    margins = (squares * ratios).sub(best, axis=0).sem() / squares.mean()
    return {name: f"{ratios[name]:.3f} ± {margins[name]:.3f}" for name in ESTIMATORS}


def resists(coef):
    return np.abs(coef - 1).max() < 1


def loose(b):
    """Constraints that hold the truth on their edge, and leave room for the outliers' fit."""
    return [b >= 0, cp.diff(b[1:]) >= 0]


def resistance(share, slope, constraints, runs):
    """Return how many fits of each estimator resist the bad leverage."""
    data = [sample(seed, 200, 5, share, slope) for seed in range(runs)]
    models = {name: estimator(constraints=constraints) for name, estimator in ESTIMATORS.items()}
    models["Huber"] = cr.MRegressor(cr.Huber(), constraints=constraints)
    return {name: sum(resists(model.fit(X, y).coef_) for X, y in data) for name, model in models.items()}


def lmrob(X, y, seed):
    with tempfile.TemporaryDirectory() as folder:
        np.column_stack([y, X]).tofile(path := Path(folder, "data"))
        command = ["Rscript", "-e", LMROB.strip(), str(path), str(X.shape[1] + 1), str(seed)]
        return np.array(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split(), dtype=float)


def reach(n, columns, clusters, runs, with_lmrob):
    """Return how many fits resist 30% of bad leverage in so many columns that few random starts are clean."""
    data = [sample(seed, n, columns, 0.3, 20, clusters, spread=1.0) for seed in range(runs)]
    counts = {"MM": sum(resists(cr.MMRegressor().fit(X, y).coef_) for X, y in data)}
    if with_lmrob:
        counts["lmrob"] = sum(resists(lmrob(X, y, seed)) for seed, (X, y) in enumerate(data))
    return counts


def show(title, cells):
    print(title, pd.DataFrame.from_dict(cells, orient="index").to_string(), sep="\n", end="\n\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a run or two of each case")
    parser.add_argument("--lmrob", action="store_true", help="compare the search with R's")
    options = parser.parse_args()
    many, some, few = (2, 1, 1) if options.quick else (400, 25, 20)
    sizes = [(50, 4), (200, 4), (1000, 4)]
    show(f"Efficiency, by rows and columns, in {many} runs", {size: efficiencies(*size, many) for size in sizes})
    cases = [(share, slope, held) for share, slope in [(0.3, 10), (0.4, 20)] for held in (False, True)]
    cells = {case: resistance(*case[:2], loose if case[2] else None, some) for case in cases}
    show(f"Fits that resist, of {some}, by share of bad rows, their slope, and whether constrained", cells)
    shapes = [(600, 15, 1), (600, 15, 2), (3000, 20, 1), (3000, 20, 2), (1000, 30, 1), (1000, 30, 2)]
    cells = {shape: reach(*shape, few, options.lmrob) for shape in shapes}
    show(f"Searches that find the clean fit, of {few}, by rows, columns and clusters of bad rows", cells)


if __name__ == "__main__":
    main()
