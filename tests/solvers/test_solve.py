import dataclasses
import json
import subprocess
import sys

import cvxpy as cp
import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import cvxrobust as cr
from cvxrobust.solvers import backends
from tests.solvers.problems import LOSSES, assert_duals_are_optimal, base, regression, stock_value

X, y = base(80)
BACKENDS = ["auto", "newton", "proximal", "slsqp", "CLARABEL", "SCS"]


def simplex(b):
    return [b >= 0, cp.sum(b) == 1]


def spoil_newton(monkeypatch, **changes):
    minimize = backends.minimize

    def spoiled(*args, **kwargs):
        solution = minimize(*args, **kwargs)
        return dataclasses.replace(solution, **{name: change(solution) for name, change in changes.items()})

    monkeypatch.setattr(backends, "minimize", spoiled)


@pytest.mark.parametrize("backend", BACKENDS)
def test_every_backend_fills_in_the_problem(backend):
    problem, _, _ = regression("rsbn", X, y, constraints=simplex)
    result = cr.solve(problem, backend)
    assert result.status == problem.status == "optimal"
    assert result.value == problem.value == problem.objective.value
    assert result.backend == problem.solver_stats.solver_name == backend.replace("auto", "newton")
    assert result.iterations == problem.solver_stats.num_iters > 0
    assert 0 <= result.optimality <= 1e-6
    assert_duals_are_optimal(problem)
    assert result.value == pytest.approx(stock_value(problem), rel=2e-6)
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.status = "infeasible"


def test_the_solve_method_returns_the_value():
    problem, _, _ = regression("l1", X, y)
    assert problem.solve(method="cvxrobust") == pytest.approx(stock_value(problem))
    problem.solve(method="cvxrobust", solver=cp.HIGHS)
    assert problem.solver_stats.solver_name == "HIGHS"


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("loss", ["rsbn", "huber"])
def test_infeasible_and_unbounded(backend, loss):
    total, slope = cp.Parameter(value=1.0), cp.Parameter(value=0.0)
    problem, b, _ = regression(
        loss, X, y, penalty=lambda b: slope * (b[0] - b[1]), constraints=lambda b: [b[1:] >= 0, b[1] + b[2] <= total]
    )
    cr.solve(problem, backend)
    total.value = -1.0
    assert cr.solve(problem, backend).status == problem.status == "infeasible"
    assert (problem.value, b.value) == (np.inf, None)
    total.value, slope.value = 1.0, 1e3
    assert cr.solve(problem, backend).status == problem.status == "unbounded"
    assert (problem.value, b.value) == (-np.inf, None)


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_iteration_limit_has_its_own_status_and_a_warning(backend):
    problem, _, _ = regression("rsbn", X, y, constraints=simplex)
    with pytest.warns(ConvergenceWarning, match="limit"):
        result = cr.solve(problem, backend, max_iter=1)
    assert result.status == problem.status == "user_limit"
    assert cr.solve(problem, backend).status == "optimal"


@pytest.mark.parametrize("backend", ["proximal", "CLARABEL"])
def test_the_time_limit(backend):
    problem, _, _ = regression("l1", X, y, constraints=simplex)
    with pytest.warns(ConvergenceWarning, match="limit"):
        assert cr.solve(problem, backend, time_limit=1e-9).status == "user_limit"


def unfoldable(name):
    b = cp.Variable(3, integer=name == "integer")
    losses = cr.l1(y - X @ b)
    if name == "constraint":
        return cp.Problem(cp.Minimize(cp.norm1(b)), [cp.sum(losses) <= 150])
    return cp.Problem(cp.Minimize(cp.max(losses) if name == "another atom" else cp.sum(losses)))


@pytest.mark.parametrize("name", ["constraint", "another atom", "integer"])
def test_what_cannot_be_folded_goes_to_the_cone_forms_and_says_why(name):
    problem = unfoldable(name)
    with pytest.raises(cr.UnsuitableBackend, match=name):
        cr.solve(problem, "newton")
    with pytest.raises(cr.UnsuitableBackend, match=name):
        cr.solve(problem, verify=True)
    assert problem.status is None
    result = cr.solve(problem)
    assert (result.status, result.optimality) == ("optimal", None)
    assert name in result.reason
    assert result.backend in cp.installed_solvers()
    assert result.value == pytest.approx(problem.solve(), rel=1e-6)


def test_a_finite_set_is_not_relaxed():
    problem, b, _ = regression("l1", X, y, constraints=lambda b: [cp.FiniteSet(b[:1], [0.5, 4.0])])
    assert cr.solve(problem).status == "optimal"
    assert b.value[0] == pytest.approx(0.5)


def test_a_problem_without_variables():
    assert cr.solve(cp.Problem(cp.Minimize(cp.sum(cr.l1(y))))).value == pytest.approx(np.abs(y).sum())


@pytest.mark.skipif(bool({"ECOS_BB", "MOSEK"} & set(cp.installed_solvers())), reason="a solver takes the default form")
def test_rsbn_with_integer_variables_points_to_the_other_form():
    b = cp.Variable(3, integer=True)
    with pytest.raises(cr.UnsuitableBackend, match='form="soc"'):
        cr.solve(cp.Problem(cp.Minimize(cp.sum(cr.rsbn(y - X @ b, 1.0)))))


@pytest.mark.parametrize("unit", [1.0, 1e9])
def test_a_large_conic_rest_is_still_folded_and_checked(unit):
    rng = np.random.default_rng(0)
    design, B = rng.normal(size=(40, 120)), cp.Variable((30, 4))
    loss = cp.norm1(unit * (design[:, 0] + rng.normal(size=40)) - design @ cp.vec(B, order="F"))
    result = cr.solve(cp.Problem(cp.Minimize(loss + 8 * cp.sum(cp.norm(B, 2, axis=1)))))
    assert (result.status, result.backend) == ("optimal", "newton")
    assert result.optimality <= 1e-6


def test_auto_falls_back_when_newton_does_not_certify(monkeypatch):
    spoil_newton(monkeypatch, x=lambda solution: solution.x + 0.1, status=lambda solution: "optimal_inaccurate")
    problem, _, _ = regression("huber", X, y)
    result = cr.solve(problem)
    assert (result.backend, result.optimality) == ("CLARABEL", None)
    assert "certified" in result.reason
    assert result.value == pytest.approx(stock_value(problem))


@pytest.mark.parametrize(("backend", "loss", "why"), [("slsqp", "l1", "differentiable"), ("OSQP", "rsbn", "OSQP")])
def test_a_named_backend_does_not_fall_back(backend, loss, why):
    with pytest.raises(cr.UnsuitableBackend, match=why):
        cr.solve(regression(loss, X, y)[0], backend)


@pytest.mark.parametrize("loss", LOSSES)
def test_verify_confirms_a_right_answer_and_catches_a_wrong_one(loss, monkeypatch):
    problem, b, _ = regression(loss, X, y, penalty=cp.norm1, constraints=lambda b: [b[1] >= 0])
    assert cr.solve(problem, verify=True).verified
    before = b.value
    spoil_newton(monkeypatch, x=lambda solution: solution.x * 1.03)
    with pytest.raises(cr.VerificationError, match='"newton" is worse'):
        cr.solve(problem, verify=True)
    assert b.value is before


def test_verify_catches_a_broken_constraint_and_a_false_status(monkeypatch):
    problem, _, _ = regression("huber", X, y, constraints=lambda b: [b[1] >= 0])
    spoil_newton(monkeypatch, x=lambda solution: solution.x - [0, 0.01, 0, 0])
    with pytest.raises(cr.VerificationError, match="breaks a constraint"):
        cr.solve(problem, verify=True)
    spoil_newton(monkeypatch, status=lambda solution: "infeasible")
    with pytest.raises(cr.VerificationError, match="statuses"):
        cr.solve(problem, verify=True)


@pytest.mark.parametrize("backend", ["newton", "proximal"])
def test_verify_accepts_another_of_many_minimisers(backend):
    assert cr.solve(regression("l1", np.c_[X, X], y)[0], backend, verify=True).verified


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"backend": "simplex"}, ValueError, "backend must be one of auto, newton"),
        ({"max_iter": 0}, ValueError, "max_iter"),
        ({"time_limit": -1}, ValueError, "time_limit"),
        ({"eps": 1e-3}, TypeError, "eps"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        cr.solve(regression("l1", X, y)[0], **arguments)


def test_a_parameter_without_a_value_is_named():
    problem, _, _ = regression("l1", X, y, penalty=lambda b: cp.Parameter(nonneg=True, name="gamma") * cp.norm1(b))
    with pytest.raises(cp.error.ParameterError, match="gamma"):
        cr.solve(problem)


def test_importing_the_package_loads_no_heavy_library():
    code = "import sys, json, cvxrobust; print(json.dumps(list(sys.modules)))"
    loaded = json.loads(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)
    assert not {"sklearn", "pandas", "matplotlib", "formulaic"} & set(loaded)
    assert {"MMRegressor", "theory", "solve"} <= set(dir(cr))
