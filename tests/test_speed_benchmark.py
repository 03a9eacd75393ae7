"""The speed benchmark's judging: gaps, limits, missing peers, goals and the page."""

import shutil
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import cvxrobust as cr
from benchmarks.speed import ours, report
from benchmarks.speed.cases import BOTH, FIXED, Case, catalogue
from benchmarks.speed.contest import Contest
from benchmarks.speed.data import Data
from benchmarks.speed.objectives import Convex
from benchmarks.speed.peers import conic
from benchmarks.speed.task import Side, Task, Timed
from benchmarks.speed.verdict import judge

DATA = Data(300, 6)


def spoiled(entrant, error):
    def prepare(task):
        side = entrant(task)
        return side._replace(run=lambda tolerance: side.run(tolerance) + error)

    return prepare


def taking(seconds):
    return lambda task: Side(lambda _: Timed(seconds))


@pytest.mark.parametrize(
    ("loss", "shape"), [*((loss, shape) for loss in FIXED for shape in ("", BOTH)), ("Huber", "lasso")]
)
def test_independent_optimum_is_the_conic_solvers(loss, shape):
    task = Task(DATA, FIXED[loss], shape)
    answer, objective = ours.solve(task, "CLARABEL").run(None), Convex(task)
    assert objective.least(answer) == pytest.approx(objective.value(answer), rel=1e-6)


@pytest.mark.parametrize(
    ("entrant", "task"),
    [
        (ours.fit, Task(DATA, cr.RSBN())),
        (ours.fit, Task(DATA, cr.L1())),
        (ours.fit, Task(DATA, FIXED["Huber"], "lasso")),
        (ours.solve, Task(DATA, FIXED["RSBN"], BOTH)),
        (ours.mm, Task(DATA)),
    ],
)
def test_gap_exposes_a_wrong_answer_without_a_peer(entrant, task):
    right, wrong = (Contest(repeat=False).run(Case("", task, spoiled(entrant, e), {})).gap[0] for e in (0, 0.01))
    assert right < 1e-8 < 1e-5 < wrong


def test_peer_is_timed_at_the_loosest_tolerance_that_is_accurate():
    task = Task(DATA, FIXED["Huber"])
    exact = conic.clarabel(task).run(None)

    def peer(task):
        return Side(lambda error: Timed(-np.log10(error), exact + error), Convex(task), (1e-2, 1e-6, 1e-9))

    assert Contest(repeat=False).run(Case("", task, ours.fit, {"peer": peer})).seconds[1] == pytest.approx(6)


def test_slow_missing_and_failing_peers_are_reported():
    peers = {
        "slow": lambda task: Side(lambda _: time.sleep(60)),
        "missing": lambda task: __import__("no_such_peer"),
        "failing": lambda task: Side(lambda _: 1 / 0),
    }
    rows = Contest(repeat=False).run(Case("", Task(DATA), taking(0.001), peers, limit=0.05))
    cells = judge(rows).cells
    assert cells["peers (gap)"] == "slow > 50 ms; missing not installed; failing failed"
    assert cells["ratio"] == "> 50x"


def test_write_merges_cases_and_lists_the_missed_goal(tmp_path):
    pytest.importorskip("matplotlib")
    results, page = tmp_path / "results.csv", shutil.copy(report.PAGE, tmp_path / "benchmarks.md")
    first, second = catalogue()[:2]
    for case, seconds in [(second, 3.0), (first, 1.5), (second, 4.0)]:
        rows = Contest(repeat=False).run(replace(case, ours=taking(1.0), peers={"Clarabel": taking(seconds)}))
        report.write(rows, results, page)
    assert pd.read_csv(results).seconds.tolist() == [1, 1.5, 1, 4]
    lost, rest = page.read_text("utf-8").split("<!-- end lost -->")
    assert "MISSED (1.5x)" in lost
    assert "met (4x)" not in lost
    assert "met (4x)" in rest
    assert page.with_suffix(".png").exists()
