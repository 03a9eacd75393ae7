import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import pytest

import cvxrobust as cr
from cvxrobust._cvxpy.results import ConicRun
from tests.solvers.problems import base, regression

X, y = base(60)


def test_every_backend_that_can_take_the_problem_has_a_row():
    problem, b, _ = regression("rsbn", X, y, constraints=lambda b: [b >= 0])
    comparison = cr.compare(problem)
    assert (problem.status, problem.solver_stats, b.value, problem.constraints[0].dual_value) == (None,) * 4
    table = comparison.table
    assert {"newton", "proximal", "slsqp", "CLARABEL", "SCS"} <= set(table.index)
    assert "OSQP" not in table.index
    assert (table["status"] == "optimal").all()
    assert table["objective"].to_numpy() == pytest.approx(problem.solve(), rel=2e-6)
    assert table[["violation", "optimality", "distance"]].max().max() < 1e-3
    assert all(name in str(comparison) for name in [*table.index, "optimality"])
    figure = comparison.plot()
    assert figure.axes[0].get_yticklabels()[0].get_text() == "newton (optimal)"
    plt.close(figure)


def test_a_solved_problem_is_left_as_it_was():
    problem, b, _ = regression("huber", X, y, penalty=cp.norm2, constraints=lambda b: [cp.norm2(b) <= 1])
    problem.solve(solver="SCS", eps=1e-2)
    before = b.value, problem.value, problem.solver_stats, problem.constraints[0].dual_value
    cr.compare(problem, ["newton", "CLARABEL"])
    after = b.value, problem.value, problem.solver_stats, problem.constraints[0].dual_value
    assert all(map(np.array_equal, before, after))


def test_refusals_failures_and_time_limits_are_rows(monkeypatch):
    problem, _, _ = regression("l1", X, y)
    table = cr.compare(problem, ["slsqp", "proximal", "clarabel"], time_limit=1e-9).table
    assert table["status"].tolist() == ["unsuitable", "user_limit", "user_limit"]
    assert "time limit" in table.loc["CLARABEL", "note"]

    def fail(self, options):
        raise MemoryError("too large")

    monkeypatch.setattr(ConicRun, "solve", fail)
    comparison = cr.compare(problem, ["auto", "HIGHS"])
    assert comparison.table["status"].tolist() == ["optimal", "solver_error"]
    assert "HIGHS: MemoryError: too large" in str(comparison)


def test_a_problem_that_cannot_be_folded_has_distances_but_no_optimality():
    b = cp.Variable(3)
    comparison = cr.compare(cp.Problem(cp.Minimize(cp.max(cr.huber(y - X @ b, 1.0)))))
    assert "newton" not in comparison.table.index
    assert comparison.table["optimality"].isna().all()
    assert comparison.table["distance"].min() == 0
    plt.close(comparison.plot())


def test_an_infeasible_problem():
    comparison = cr.compare(regression("huber", X, y, constraints=lambda b: [b >= 1, cp.sum(b) <= 1])[0])
    assert set(comparison.table["status"]) == {"infeasible"}
    assert comparison.table["distance"].isna().all()
    plt.close(comparison.plot())
