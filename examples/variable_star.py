"""Section 6.1 of Huo and Ni: smoothing the rounded magnitudes of a variable star, two of them wrongly recorded.

The paper's series is `star` in the R packages TSA and astsa. Without a file, a simulated star stands in for it.
"""

import argparse

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.fft import dct, idct

import cvxrobust as cr

ROUNDING = 0.5  # the magnitudes are whole numbers
SLIPS = {224: 0.1, 446: 10.0}  # the nights, of 600, on which the decimal point moves
LOSSES = {
    "least squares": cp.square,
    "Huber": lambda r: cr.huber(r, ROUNDING),
    "RSBN": lambda r: cr.rsbn(r, ROUNDING, lambda1=0.46 * np.pi),
}


def read_magnitudes(path, column, sep, decimal):
    frame = pd.read_csv(path, sep=sep, decimal=decimal, index_col=False, keep_default_na=False, na_values=[""])
    frame = frame.dropna(how="all").rename(columns=lambda name: name.strip().lower())
    if column.lower() not in frame:
        raise ValueError(f"its first line has no column {column!r}, only {list(frame)}. See --column and --sep.")
    cells = frame[column.lower()]
    magnitudes = pd.to_numeric(cells, errors="coerce").to_numpy(dtype=float)
    if not np.isfinite(magnitudes).all():
        row = np.argmin(np.isfinite(magnitudes))
        raise ValueError(f"night {row + 1} has '{cells.iloc[row]}' where a finite number belongs. See --decimal.")
    if len(magnitudes) < 20:
        raise ValueError(f"it has {len(magnitudes)} nights, and at least 20 are needed.")
    return magnitudes


def simulated_magnitudes():
    phase = 2 * np.pi * np.arange(600)
    return np.round(17 + 10 * np.sin(phase / 29 + 0.7) + 7 * np.sin(phase / 24 + 0.3))


def cosine_basis(y):
    """Return as columns the tenth of the DCT's basis vectors that hold the most of the series' energy."""
    largest = np.sort(np.argsort(-np.abs(dct(y, norm="ortho")))[: len(y) // 10])
    units = np.zeros((len(y), len(largest)))
    units[largest, np.arange(len(largest))] = 1.0
    return idct(units, norm="ortho", axis=0)


def distort(y):
    distorted = y.copy()
    for night, factor in SLIPS.items():
        distorted[night * len(y) // 600 - 1] *= factor
    return distorted


def project(y, basis, loss):
    coefficients = cp.Variable(basis.shape[1])
    cr.solve(cp.Problem(cp.Minimize(cp.sum(loss(y - basis @ coefficients)))))
    return basis @ coefficients.value


def statistics(deviations):
    rows = {
        name: [f"{np.linalg.norm(d):.4f}", np.sum(np.abs(d) > 0.5), np.sum(np.abs(d) > 1)]
        for name, d in deviations.items()
    }
    return pd.DataFrame(rows, index=["root sum of squares", "deviations over 0.5", "deviations over 1"])


def draw(title, series, true, deviations):
    figure, axes = plt.subplots(1 + len(deviations), sharex=True, figsize=(9, 8), layout="constrained")
    figure.suptitle(title)
    nights, wrong = np.arange(1, len(series) + 1), series != true
    axes[0].plot(nights, series, linewidth=0.8)
    axes[0].set_ylabel("magnitude")
    if wrong.any():
        axes[0].plot(nights[wrong], true[wrong], "o", color="C3", fillstyle="none", label="true value")
        axes[0].legend()
    for panel, (name, deviation) in zip(axes[1:], deviations.items(), strict=True):
        panel.axhspan(-ROUNDING, ROUNDING, color="0.88")
        panel.plot(nights, deviation, linewidth=0.8)
        panel.set(ylabel="deviation", title=name)
    axes[-1].set_xlabel("night (the grey band is the largest rounding error)")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", nargs="?", help="a UTF-8 file with a header line, then a line for each night in order")
    parser.add_argument("--column", default="magnitude", help="the column of magnitudes (default: %(default)s)")
    parser.add_argument("--sep", default=",", help="what separates the columns (default: %(default)s)")
    parser.add_argument("--decimal", default=".", help="the decimal mark (default: %(default)s)")
    options = parser.parse_args()
    if options.csv is None:
        star, y = "Simulated star", simulated_magnitudes()
    else:
        try:
            star, y = "Variable star", read_magnitudes(options.csv, options.column, options.sep, options.decimal)
        except (OSError, ValueError) as error:
            parser.error(f"cannot read {options.csv}: {error}")

    basis = cosine_basis(y)
    for label, series in (("as observed", y), ("with two decimal points slipped", distort(y))):
        deviations = {name: y - project(series, basis, loss) for name, loss in LOSSES.items()}
        title = f"{star}, {label}: deviations of each fit from the original series"
        print(f"{title}\n{statistics(deviations)}\n")
        draw(title, series, y, deviations)
    plt.show()


if __name__ == "__main__":
    main()
