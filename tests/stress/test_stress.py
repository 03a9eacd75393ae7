import signal

import numpy as np
import pytest

import cvxrobust as cr
from tests.stress.checker import check
from tests.stress.generator import generate
from tests.stress.variations import grouped, large, varied

pytestmark = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="the time limit needs interval timers")


# Odd units, timestamps or gross outliers beside constraints, ties and exact fits.
HARD_SEEDS = [10457, 10624, 11396, 20141, 30663, 31574, 31821, 40536, 41925, 42381, 42223, 50533, 52289, 52309, 52823]
HARD_SEEDS += [53244, 53565, 53845, 54223, 60385, 70343, 72860, 73545, 74281, 74521, 74629]
# Balls and lassos along directions that the losses barely see, and kinked losses under a working set.
HARD_VARIED_SEEDS = [37, 170, 401, 403, 655, 781, 787, 891, 1247, 3397, 3787, 4081, 7831, 11341]


@pytest.mark.parametrize(
    ("family", "seed"),
    [(generate, seed) for seed in (*range(40), *HARD_SEEDS)]
    + [(varied, seed) for seed in (*range(24), *HARD_VARIED_SEEDS)]
    + [(grouped, seed) for seed in (*range(12), 384, 638, 725)]
    + [(large, seed) for seed in (15, 129, 328)],
)
def test_a_random_problem_comes_out_right(family, seed):
    case = family(seed)
    outcome = check(case)
    assert outcome.is_right, f"{outcome} for {case}"


def constrained_case():
    cases = (generate(seed, "auto") for seed in range(1000))
    return next(case for case in cases if case.rest == "simplex" and case.intercept and case.width < 10)


def shift_intercept(problem):
    intercept = next(variable for variable in problem.variables() if variable.ndim == 0)
    intercept.value = intercept.value + constrained_case().unit


def inflate_duals(problem):
    for constraint in problem.constraints:
        constraint.save_dual_value(np.asarray(constraint.dual_value) * 2)


def spin(_):
    while True:
        pass


@pytest.mark.parametrize(
    ("sabotage", "kind"),
    [(shift_intercept, "wrong answer called optimal"), (inflate_duals, "wrong duals"), (spin, "hang")],
)
def test_the_checker_sees_a_fault(monkeypatch, sabotage, kind):
    solve = cr.solve

    def faulty(problem, backend):
        result = solve(problem, backend)
        sabotage(problem)
        return result

    monkeypatch.setattr(cr, "solve", faulty)
    assert check(constrained_case(), seconds=0.2 if kind == "hang" else 60).kind == kind
