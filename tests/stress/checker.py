"""Solve a wild problem by its route, and judge the answer on the tame one."""

import signal
import traceback
import warnings
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cvxpy as cp
import dask
import numpy as np

import cvxrobust as cr
from tests.stress.generator import HIGH_BREAKDOWN, TAME_OUTLIER
from tests.stress.reference import Reference, slope, summed

LIMIT = 1e-5  # on the objective's excess, the violation and the duals' error; ten times the library's own


class Outcome(NamedTuple):
    kind: str
    detail: str = ""

    @property
    def is_right(self):
        return self.kind.startswith("right")


class Hang(BaseException):
    """Not an Exception, so that no fallback in the library can swallow it."""


@contextmanager
def processor_limit(seconds):
    def interrupt(*_):
        raise Hang

    before = signal.signal(signal.SIGPROF, interrupt)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)


def check(case, seconds=60.0):
    """Return what became of a problem, given this much processor time for it and its reference."""
    judges = {"MRegressor": _fit, "MRegressorCV": _cross_validate} | dict.fromkeys(HIGH_BREAKDOWN, _search)
    try:
        with processor_limit(seconds), warnings.catch_warnings(), dask.config.set(scheduler="synchronous"):
            warnings.simplefilter("ignore")
            warnings.filterwarnings("error", category=RuntimeWarning, module="cvxrobust")
            return judges.get(case.route, _solve)(case)
    except (Hang, Exception) as error:
        if (failure := _failure(case)) and isinstance(error, ValueError) and f"is {failure}" in str(error):
            return Outcome(f"right: {failure}")
        if isinstance(error, ValueError) and "nothing to fit" in str(error) and not case.parts[0].X.any():
            return Outcome("right: no columns")
        is_wide = case.width + case.intercept > np.count_nonzero(case.parts[0].shares)
        if is_wide and case.rest == "none" and isinstance(error, ValueError) and "more columns than rows" in str(error):
            return Outcome("right: too few rows")
        frames = traceback.extract_tb(error.__traceback__)
        frame = ([frame for frame in frames if "cvxrobust" in Path(frame.filename).parts] or frames)[-1]
        place = f"{Path(frame.filename).name}:{frame.lineno} {error}"
        return Outcome("hang" if isinstance(error, Hang) else f"raised {type(error).__name__}", place[:200])


def _failure(case):
    """Return the status of a problem that has no optimum, and None for any other."""
    return cp.INFEASIBLE if "contradiction" in case.rest else cp.UNBOUNDED if case.rest == "unbounded" else None


def _equivalent(case, reference):
    """Return the case, with tame outliers if their size matters, as under least squares or in a row of leverage 1."""
    return case if reference.best is None or reference.ignores_outliers() else replace(case, outlier=TAME_OUTLIER)


def _degree(loss):
    """The power of the residuals' unit in which a loss is measured."""
    return 0 if isinstance(loss, cr.RSBN) else 1 if hasattr(loss, "kinks") else 2


def wild_problem(case):
    """Return the CVXPY problem, its variables, and the ratio of its objective to the tame one."""
    b, b0, first = cp.Variable(case.width), cp.Variable(), case.parts[0]
    ratio = case.unit ** _degree(first.loss) * slope(first.loss, 1.0) * len(first.y)
    objective, constraints = case.wild_rest(b, ratio)
    for part in case.parts:
        X, y = case.wild_data(part)
        factor = ratio / (case.unit ** _degree(part.loss) * slope(part.loss, 1.0))
        residuals = y - X @ b - b0 if case.intercept else y - X @ b
        objective += summed(case.wild_loss(part.loss), factor * part.shares, residuals)
    return cp.Problem(cp.Minimize(objective), constraints), b, b0, ratio


def _solve(case):
    losses = [part.loss for part in case.parts]
    reference = Reference(case, losses, [1 / slope(loss, 1.0) for loss in losses])
    reference.case = case = case if _failure(case) else _equivalent(case, reference)
    problem, b, b0, ratio = wild_problem(case)
    result = cr.solve(problem, verify=True) if case.route == "verify" else cr.solve(problem, case.route)
    if failure := _failure(case):
        return Outcome(f"right: {failure}" if result.status == failure else "wrong status", result.status)
    if b.value is None:
        return Outcome("wrong status", result.status)
    x = case.tamed(b.value, b0.value if case.intercept else 0.0)
    outcome = _judged(reference, x, result.status)
    if outcome.is_right and problem.constraints:
        error = reference.dual_error(x, [constraint.dual_value / ratio for constraint in problem.constraints])
        if not error <= LIMIT:
            return Outcome("wrong duals", f"{error:.1e} by {result.backend}")
    if outcome.is_right and case.route == "verify" and not result.verified:
        return Outcome("not verified")
    return outcome if outcome.is_right else outcome._replace(detail=f"{outcome.detail} by {result.backend}")


def _judged(reference, x, status):
    if reference.best is None:
        return Outcome("no reference")
    excess, violation = reference.excess(x), reference.violation(x)
    detail = f"excess {excess:.1e}, violation {violation:.1e}"
    if status != cp.OPTIMAL:
        return Outcome(f"stopped short: {status}", detail)
    return Outcome("right" if excess <= LIMIT and violation <= LIMIT else "wrong answer called optimal", detail)


def _fitted(case, degree, **parameters):
    """Fit the route's estimator, whose objective has this degree, and return it with its tame point."""
    (part,), factor = case.parts, case.unit**degree
    penalty, constraints = case.wild_rest(cp.Variable(case.width), factor)
    model = getattr(cr, case.route)(
        penalty=(lambda b: case.wild_rest(b, factor)[0]) if isinstance(penalty, cp.Expression) else None,
        constraints=(lambda b: case.wild_rest(b, factor)[1]) if constraints else None,
        fit_intercept=case.intercept,
        **parameters,
    ).fit(*case.arrays(part))
    return model, case.tamed(model.coef_, model.intercept_)


def _estimators_reference(case, loss):
    return Reference(case, [loss], [1.0 if hasattr(loss, "kinks") else 1 / float(loss.psi_prime(0.0))])


def _fit(case):
    """Judge an M-estimate as the minimiser at its own delta, and an estimated scale against the tame fit's."""
    loss = case.parts[0].loss
    degree, scale = 1 if hasattr(loss, "kinks") else 2, None
    if _failure(case):
        return Outcome("wrong status", _fitted(case, degree, loss=case.wild_loss(loss))[0].status_)
    if getattr(loss, "delta", 1) is None:
        scale = _fitted(_tame(case), degree, loss=loss)[0].scale_
        if scale < 1e-6:
            return _collapsed(replace(case, outlier=TAME_OUTLIER), loss)
    known = loss if scale is None else replace(loss, delta=scale * loss.delta_in_scales)
    reference = _estimators_reference(case, known)
    reference.case = _equivalent(case, reference)
    model, x = _fitted(reference.case, degree, loss=case.wild_loss(loss))
    if scale is not None and not np.isclose(model.scale_ / case.unit, scale, rtol=1e-4):
        mild = _fitted(replace(case, outlier=TAME_OUTLIER), degree, loss=loss)[0].scale_ / case.unit
        cause = "the outliers' size" if np.isclose(mild, scale, rtol=1e-4) else "units"
        return Outcome(f"scale depends on {cause}", f"{model.scale_ / case.unit:.6g} against {scale:.6g}")
    return _judged(reference, x, model.status_)


def _cross_validate(case):
    """Judge the fit as the minimiser at the strength and the delta that were chosen."""
    loss = case.parts[0].loss
    model, x = _fitted(case, 1 if hasattr(loss, "kinks") else 2, loss=case.wild_loss(loss), strengths=6, cv=2)
    if type(model.loss_) is not type(loss):
        return Outcome("right: scale 0" if model.status_ == cp.OPTIMAL else f"stopped short: {model.status_}")
    known = replace(loss, delta=model.loss_.delta / case.unit) if hasattr(loss, "delta") else loss
    return _judged(
        _estimators_reference(replace(case, strength=case.strength * model.strength_), known), x, model.status_
    )


def _collapsed(case, loss):
    model, _ = _fitted(case, 2, loss=loss)
    if model.status_ != cp.OPTIMAL:
        return Outcome(f"stopped short: {model.status_}", "the tame scale is 0")
    scale = model.scale_ / case.unit
    return Outcome("right: scale 0" if scale < 1e-5 else "scale depends on units", f"{scale:.6g} against 0")


def _tame(case):
    plain = replace(case, unit=1.0, column_units=np.ones(case.width), timestamp=0.0, offset=0.0)
    return replace(plain, outlier=TAME_OUTLIER, is_sparse=False, chunks=0)


def _search(case):
    """A high-breakdown fit has no certificate. It must be feasible, and have the scale of the tame fit."""
    tame, point = _fitted(_tame(case), 2)
    (part,), reference = case.parts, Reference(case, [cr.L1()], [1.0])
    is_rejected = np.abs(reference.residuals(part, point)[part.outliers != 0]) > TAME_OUTLIER / 2 + 20 * tame.scale_
    model, x = _fitted(case if is_rejected.all() else replace(case, outlier=TAME_OUTLIER), 2)
    if not reference.violation(x) <= LIMIT:
        return Outcome("wrong answer called optimal", f"violation {reference.violation(x):.1e}")
    if model.status_ != cp.OPTIMAL:
        return Outcome(f"stopped short: {model.status_}")
    detail = f"{model.scale_ / case.unit:.6g} against {tame.scale_:.6g}"

    def is_same(fit):
        return np.isclose(fit.scale_ / case.unit, tame.scale_, rtol=1e-3, atol=1e-5)

    if is_same(model):
        return Outcome("right", detail)
    # Larger outliers move the starts that hold one, so the search takes another course.
    is_equivariant = is_same(_fitted(replace(case, outlier=TAME_OUTLIER), 2)[0])
    return Outcome("another local minimum" if is_equivariant else "scale depends on units", detail)
