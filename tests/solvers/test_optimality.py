import cvxpy as cp
import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import cvxrobust as cr
from cvxrobust._cvxpy.results import ConicRun
from cvxrobust.solvers.newton.minimize import minimize
from cvxrobust.solvers.optimality import Yardstick
from cvxrobust.solvers.reading.read_problem import Folded
from tests.solvers.problems import LOSSES, base, regression

X, y = base()


def measures(problem, step):
    """Return the excess and the violation of a point that is ``step`` from the optimum."""
    folded = Folded(problem)
    best = minimize(folded.terms, folded.rest).x[:4]
    yardstick = Yardstick(folded, best)
    return yardstick.excess(best + step), yardstick.violation(best + step)


@pytest.mark.parametrize("loss", LOSSES)
def test_the_excess_is_unmoved_by_units_and_outliers(loss):
    step = np.array([0.05, 0, -0.05, 0.02])
    expected, _ = measures(regression(loss, X, np.r_[1e3, y[1:]])[0], step)
    assert 1e-4 < expected < 1e-1
    for unit, outlier in [(1e9, 1e3), (1e-8, 1e3), (1.0, 1e30)]:
        problem, _, _ = regression(loss, X, unit * np.r_[outlier, y[1:]], unit)
        assert measures(problem, unit * step)[0] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    "constraint", [lambda b, u: b[1] >= 0, lambda b, u: cp.sum(b) == u, lambda b, u: cp.norm2(b) - u <= 0]
)
def test_the_violation_is_unmoved_by_units(constraint):
    def violation(unit):
        problem, _, _ = regression("l1", X, unit * y, constraints=lambda b: [constraint(b, unit)])
        return measures(problem, unit * np.array([0, -1e-3, 0, 0]))[1]

    assert 1e-5 < violation(1.0) < 1e-1
    assert [violation(1e-8), violation(1e9)] == pytest.approx([violation(1.0)] * 2, rel=1e-3)


def test_a_compiled_penalty_counts():
    problem, b, c = regression("l1", X, y, penalty=lambda b: 50 * cp.norm2(b))
    least, best = cr.solve(problem).value, b.value
    steps = np.array([[-0.2, 0.1, 0, 0], [0.3, 0, 0, 0]])
    rises = []
    for step in steps:
        b.value = best + step[:3]
        rises.append((problem.objective.value - least) / measures(problem, step)[0])
    assert rises[0] == pytest.approx(rises[1], rel=1e-5)
    assert rises[0] == pytest.approx(200 * np.median(np.abs(y - X @ best - c.value)), rel=0.02)


@pytest.mark.parametrize("backend", ["newton", "proximal", "CLARABEL", "SCS"])
def test_an_entropy_at_the_edge_of_its_domain_is_finite(backend):
    problem, b, _ = regression("huber", X, y, penalty=lambda b: -0.1 * cp.sum(cp.entr(b)))
    result = cr.solve(problem, backend)
    assert result.status == "optimal"
    assert np.isfinite(result.value)
    assert 0 <= b.value[1] < 1e-6


def test_a_loose_answer_is_not_called_optimal():
    problem, _, _ = regression("rsbn", X, y)
    with pytest.warns(ConvergenceWarning, match="inaccurate"):
        result = cr.solve(problem, "SCS", eps=0.1)
    assert result.status == problem.status == "optimal_inaccurate"
    assert result.optimality > 1e-6


def test_a_false_infeasible_is_not_passed_on(monkeypatch):
    monkeypatch.setattr(ConicRun, "solve", lambda self, options: ("infeasible", {}, {}, 3))
    problem, _, _ = regression("huber", X, y)
    with pytest.raises(cp.SolverError, match='reported "infeasible", but the problem has an optimum'):
        cr.solve(problem, "CLARABEL")
    assert problem.status is None
