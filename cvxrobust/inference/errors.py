"""Which covariance a fit gets, or why it gets none."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from cvxrobust.inference import restrictions
from cvxrobust.inference.bootstrap import Resampling, bootstrap
from cvxrobust.inference.covariance import Covariance, classical, sandwich
from cvxrobust.inference.dependence import autocorrelated, clustered
from cvxrobust.inference.equation import Unavailable
from cvxrobust.inference.fit import Fitted
from cvxrobust.inference.frame import Frame
from cvxrobust.inference.rendering import listing
from cvxrobust.losses import Array
from cvxrobust.solvers.rest import Rest

METHODS = ("sandwich", "classical", "cluster", "hac", "bootstrap")

PENALISED = (
    "the penalty biases the estimates by an unknown amount. Refit without it, and on other rows if it chose the "
    "columns."
)
BINDING = (
    "an inequality constraint is active, so the estimates are not normally distributed. Refit without it, or state it "
    "as an equality if it is known to bind."
)
EXACT = (
    "most residuals are exactly zero (an exact fit, or ties in y), so the scale is 0 and says nothing of the noise. "
    "For tied responses, use MRegressor with a given delta, as in Huber(delta=...)."
)


@dataclass(frozen=True, eq=False)
class Request:
    """The covariance that is asked for. ``groups`` number the clusters from zero."""

    method: str
    groups: Array | None
    lags: int | None
    resampling: Resampling


def checked_method(cov: Any, has_groups: bool, lags: Any, resamples: Any) -> str:
    """Return the method that the options of ``summary`` mean, or raise if they conflict."""
    if not isinstance(cov, str) or cov not in METHODS:
        raise ValueError(f"cov must be one of {METHODS}; got {cov!r}.")
    if cov == "cluster" and not has_groups:
        raise ValueError("cov='cluster' needs groups: a label for each row, or the name of a column of X.")
    if has_groups and cov in ("classical", "hac"):
        raise ValueError(f"cov={cov!r} cannot use groups. Use cov='cluster' or cov='bootstrap'.")
    if lags is not None and cov != "hac":
        raise ValueError(f"lags is only for cov='hac'; got cov={cov!r}.")
    for name, value, least in (("lags", 0 if lags is None else lags, 0), ("resamples", resamples, 2)):
        if not isinstance(value, Integral) or int(value) < least:
            raise ValueError(f"{name} must be a whole number, at least {least}; got {value!r}.")
    return "cluster" if has_groups and cov == "sandwich" else cov


def estimate_covariance(
    fit: Fitted, rest: Rest, aliased: Array, names: list[str], request: Request
) -> tuple[Covariance, list[str]]:
    """Return the covariance, with all that is not valid marked as unknown, and notes that say why."""
    try:
        if fit.is_exact:
            raise Unavailable(EXACT)
        if rest.is_penalised:
            return _spread_only(fit, rest, names, request, PENALISED)
        equalities = restrictions.equalities(rest, aliased)
        frame = Frame.of(fit, equalities, aliased)
        if restrictions.binds(rest, fit.x, frame.matrix * fit.equation.scale):
            return _spread_only(fit, rest, names, request, BINDING)
        covariance = _by_method(fit, frame, request)
    except Unavailable as reason:
        blank = Covariance.of(np.zeros((len(fit.x), 1)), np.nan, "none", np.nan)
        return replace(blank, unknown=~blank.unknown, objection=str(reason)), [f"No standard errors: {reason}"]
    fixed, private = frame.fixed, covariance.unknown
    notes = [
        *_about(names, fixed, "The constraints fix {}, which therefore cannot vary."),
        *_about(names, private, "No standard errors for {}: single clusters determine them, so their noise is unseen."),
    ]
    if len(equalities):
        notes.append("The errors take the equality constraints to be true.")
    return replace(covariance, root=covariance.root * ~fixed[:, None], unknown=private | aliased), notes


def _by_method(fit: Fitted, frame: Frame, request: Request) -> Covariance:
    if request.method == "bootstrap":
        return bootstrap(fit, frame, request.groups, request.resampling)
    if request.groups is not None:
        return clustered(fit, frame, request.groups)
    if request.method == "hac":
        return autocorrelated(fit, frame, request.lags)
    return classical(fit, frame) if request.method == "classical" else sandwich(fit, frame)


def _spread_only(
    fit: Fitted, rest: Rest, names: list[str], request: Request, objection: str
) -> tuple[Covariance, list[str]]:
    """Where no test is valid, the bootstrap still shows how much the estimates vary, away from kinks and bounds."""
    if request.method != "bootstrap":
        raise Unavailable(f"{objection} cov='bootstrap' shows how much they vary.")
    covariance, held = bootstrap(fit, None, request.groups, request.resampling), restrictions.at_kink(rest, fit.x)
    notes = [
        f"std_error is only the spread of the refits. There are no tests or intervals: {objection}",
        *_about(names, held, "No spread for {}: the bootstrap is not valid at a bound, or at a zero set by a penalty."),
    ]
    return replace(covariance, rank=np.nan, unknown=held, objection=objection), notes


def _about(names: list[str], chosen: Array, note: str) -> list[str]:
    return [note.format(listing([names[j] for j in np.flatnonzero(chosen)]))] if chosen.any() else []
