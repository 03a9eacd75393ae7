"""How often the summary's 95% intervals hold the truth, in seeded simulations.

Each data set has three columns and an intercept. A cell of the output gives the least and the greatest
coverage of the four coefficients, in percent.
"""

import argparse

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from tqdm.auto import tqdm

import cvxrobust as cr

TRUTH = np.array([1.0, 2.0, -1.0, 0.5])
MODELS = {
    "RSBN": cr.MRegressor(cr.RSBN()),
    "Huber": cr.MRegressor(cr.Huber()),
    "l1": cr.MRegressor(cr.L1()),
    "MM": cr.MMRegressor(),
    "S": cr.SRegressor(),
    "CM": cr.CMRegressor(),
    "tau": cr.TauRegressor(),
}


def even(rng, n):
    return rng.standard_normal((n, 3)), rng.standard_t(3, n), {}


def uneven(rng, n):
    X = rng.standard_normal((n, 3))
    return X, np.abs(X[:, 0]) * rng.standard_t(3, n), {}


def growing(rng, n):
    """Uniform columns, and normal noise in proportion to the first, so that the intercept lies where it vanishes."""
    X = rng.uniform(0, 1, (n, 3))
    return X, X[:, 0] * rng.standard_normal(n), {}


def clustered(rng, n):
    """Clusters of 10 rows, which share half the variance of each column and of the noise."""
    groups = np.arange(n) // 10
    X = (rng.standard_normal((n // 10, 3))[groups] + rng.standard_normal((n, 3))) / np.sqrt(2)
    return X, rng.standard_t(3, n // 10)[groups] + rng.standard_t(3, n), {"groups": groups}


def serial(rng, n):
    """Columns and noise that each follow an AR(1) process with coefficient 0.6."""
    shocks = np.column_stack([rng.standard_normal((n + 50, 3)), rng.standard_t(3, n + 50)])
    series = lfilter([0.8], [1, -0.6], shocks, axis=0)[50:]
    return series[:, :3], series[:, 3], {"cov": "hac"}


CASES = [(even, 50), (even, 200), (even, 1000), (uneven, 50), (uneven, 200), (uneven, 1000)]
CASES += [(growing, 200), (clustered, 200), (clustered, 1000), (serial, 200)]


def coverage(model, noise, n, runs, seed=0, **options):
    """Return, for each coefficient, the share of the runs in which its interval holds the truth."""
    rng, hits = np.random.default_rng(seed), np.zeros(len(TRUTH))
    for _ in range(runs):
        X, errors, needed = noise(rng, n)
        y = TRUTH[0] + X @ TRUTH[1:] + errors
        table = model.fit(X, y).summary(X, y, **needed, **options).table
        hits += ((table["lower"] <= TRUTH) & (table["upper"] >= TRUTH)).to_numpy()
    return hits / runs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="three runs a cell, to check that the script works")
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=["RSBN", "Huber", "l1"])
    parser.add_argument("--rows", nargs="+", type=int, default=[50, 200, 1000], help="run only these sizes")
    parser.add_argument("--resamples", type=int, help="use the bootstrap, with so many resamples")
    arguments = parser.parse_args()
    runs, rows = 3 if arguments.quick else arguments.runs, {}
    options = {"cov": "bootstrap", "resamples": arguments.resamples} if arguments.resamples else {}
    options["seed"] = arguments.seed
    cases = [(noise, n) for noise, n in CASES if n in arguments.rows and not (arguments.resamples and noise is serial)]
    for noise, n in tqdm(cases, disable=None):
        shares = {name: 100 * coverage(MODELS[name], noise, n, runs, **options) for name in arguments.models}
        rows[noise.__name__, n] = {name: f"{share.min():.1f} to {share.max():.1f}" for name, share in shares.items()}
    print(f"{runs} runs a cell; a share of 95 has the standard error {100 * np.sqrt(0.95 * 0.05 / runs):.1f}")
    print(pd.DataFrame(rows).T.to_string())


if __name__ == "__main__":
    main()
