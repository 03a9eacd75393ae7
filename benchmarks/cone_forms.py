"""The accuracy of the atoms' cone forms: of the approximations, of the optimum, and on hard data."""

import argparse
import warnings

import cvxpy as cp
import numpy as np

import cvxrobust as cr
from cvxrobust.atoms.rsbn_forms import logarithmic_terms, rational_terms

ATOMS = {
    "rsbn": cr.rsbn,
    "rsbn, soc": lambda r, delta: cr.rsbn(r, delta, form="soc"),
    "huber": cr.huber,
    "l1": lambda r, delta: cr.l1(r),
    "deadzone": cr.deadzone,
    "quantile": lambda r, delta: cr.quantile(r, 0.3),
}


def regression(seed):
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(200), rng.normal(size=(200, 3))])
    return X, X @ [1, 2, -1, 0.5] + rng.standard_t(3, 200)


def problem_of(atom, X, y, delta):
    return cp.Problem(cp.Minimize(cp.sum(atom(y - X @ cp.Variable(4), delta))))


def core_errors(alpha):
    lambda1 = cr.lambda1_from_alpha(alpha)
    t = lambda1 * np.linspace(1e-3, 1, 10001)
    q, w, x = logarithmic_terms()
    exponential = q * t**2 - np.log1p(-np.outer(t**2, x)) @ w
    q, w, x = rational_terms(alpha)
    second_order = t**2 * (q + 1 / (1 - np.outer(t**2, x)) @ w)
    return [np.max(np.abs(core / cr.RSBN(lambda1, alpha).rho(t) - 1)) for core in (exponential, second_order)]


def print_forms(seeds):
    print("| alpha | core, exp | core, soc | optimum, exp | optimum, soc | cones, soc |")
    inaccurate = {"exp": [], "soc": []}
    for alpha in (1e-9, 1e-7, 1e-3, 0.05, 0.2, 0.9, 0.99):
        errors = core_errors(alpha)
        for form, flags in inaccurate.items():
            residuals = [y - X @ cp.Variable(4) for X, y in map(regression, seeds)]
            problems = [cp.Problem(cp.Minimize(cp.sum(cr.rsbn(r, 1.0, alpha, form=form)))) for r in residuals]
            errors.append(max(abs(problem.solve() / problem.solution.opt_val - 1) for problem in problems))
            flags += [problem.status != cp.OPTIMAL for problem in problems]
        print(f"| {alpha:g} |", *(f"{error:.0e} |" for error in errors), f"{len(rational_terms(alpha)[1]) + 1} |")
    for form, flags in inaccurate.items():
        print(f"{form}: {sum(flags)} of {len(flags)} solves were not called optimal")


def coefficient_error(atom, seed, outlier, unit):
    """Compare plain CVXPY on the hard data with the library's own solver on the easy."""
    X, y = regression(seed)
    easy = problem_of(atom, X, np.append([1e3] * 4, y[4:]) if outlier else y, 1.0)
    hard = problem_of(atom, X, unit * (np.append([outlier] * 4, y[4:]) if outlier else y), unit)
    cr.solve(easy)
    try:
        hard.solve()
    except cp.SolverError:
        return np.inf
    if hard.status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
        return np.inf
    return np.max(np.abs(hard.variables()[0].value / unit - easy.variables()[0].value))


def print_hard_data(seeds):
    cases = {f"2% of y at {outlier:g}": (outlier, 1.0) for outlier in (1e9, 1e15, 9.97e36)}
    cases |= {f"y and delta times {unit:g}": (0, unit) for unit in (1e-8, 1e-3, 1, 1e6, 1e9)}
    print("\n| Data |", *(f"{name} |" for name in ATOMS))
    for label, case in cases.items():
        errors = [max(coefficient_error(atom, seed, *case) for seed in seeds) for atom in ATOMS.values()]
        print(f"| {label} |", *(f"{error:.0e} |" if np.isfinite(error) else "fails |" for error in errors))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="use one data set, not ten")
    seeds = range(1 if parser.parse_args().quick else 10)
    warnings.filterwarnings("ignore", "Solution may be inaccurate")
    print_forms(seeds)
    print_hard_data(seeds)
