"""The record of a solve, and the errors that a solve can raise."""

from dataclasses import dataclass

import cvxpy as cp

from cvxrobust.solvers.solution import Unsuitable


@dataclass(frozen=True)
class Result:
    """What `cvxrobust.solve` did. The answer itself is in the problem's variables and constraints.

    Attributes
    ----------
    status : str
        One of CVXPY's: "optimal", "optimal_inaccurate", "user_limit", "infeasible", "unbounded".
    value : float or None
        The objective, from the exact losses. It is infinite if the problem is infeasible or unbounded.
    backend : str
        The backend that gave the answer.
    iterations : int or None
        The backend's own count, if it reports one.
    seconds : float
        The time of the whole call, with reading and checking.
    optimality : float or None
        The objective's excess over its least value as a share of its natural size, or the relative violation of a
        constraint if that is larger. "optimal" needs at most 1e-6. It is None if there is no answer to measure, or
        no measure; ``reason`` then says why.
    reason : str or None
        Why "auto" did not use "newton", or why the answer was not measured.
    verified : bool
        Whether ``verify=True`` was given and the second method reached the same objective.
    """

    status: str
    value: float | None
    backend: str
    iterations: int | None
    seconds: float
    optimality: float | None
    reason: str | None = None
    verified: bool = False


class UnsuitableBackend(Unsuitable, cp.SolverError):
    """The backend that was named cannot take the problem. The message says why."""


class VerificationError(cp.SolverError):
    """Two independent methods disagree about a problem."""
