"""The functions that users call. Each checks its arguments and returns an elementwise, convex CVXPY expression."""

from typing import Literal

import cvxpy as cp
from numpy.typing import ArrayLike

from cvxrobust.atoms.checks import checked_delta, checked_residual
from cvxrobust.atoms.classic import DeadZoneAtom, HuberAtom, L1Atom, QuadraticHuberAtom, QuantileAtom
from cvxrobust.atoms.rsbn_forms import RSBNExpAtom, RSBNSocAtom
from cvxrobust.losses import L1, RSBN, DeadZone, Huber, Loss, Quantile, Squared

_RSBN_FORMS = {"exp": RSBNExpAtom, "soc": RSBNSocAtom}
_LARGEST_CONIC_HUBER_DELTA = 1e3


def rsbn(
    x: cp.Expression | ArrayLike,
    delta: float | cp.Expression,
    alpha: float | None = None,
    *,
    lambda1: float | None = None,
    form: Literal["exp", "soc"] = "exp",
) -> cp.Expression:
    """The RSBN loss of each entry: ``-log(cos(lambda1 * x / delta))`` up to ``delta``, and its tangents beyond.

    It is the minimax loss for noise that exceeds ``delta`` with probability at most ``alpha`` (Huo and Ni, 2.3).

    Parameters
    ----------
    x : Expression
        The residuals, of any shape.
    delta : float or Parameter
        The bound on the noise, in the units of ``x``.
    alpha : float, default 0.2
        The share of the noise that may exceed ``delta``, in (0, 1).
    lambda1 : float, optional
        The paper's shape constant, in (0, pi/2), in place of ``alpha``.
    form : {"exp", "soc"}
        What a conic solver is given. ``"soc"`` is for solvers without the exponential cone.
    """
    if form not in _RSBN_FORMS:
        raise ValueError(f"form must be 'exp' or 'soc'; got {form!r}.")
    alpha = float(RSBN(alpha=alpha, lambda1=lambda1).alpha)
    return _RSBN_FORMS[form](checked_residual(x), checked_delta(delta), alpha)


def huber(x: cp.Expression | ArrayLike, delta: float | cp.Expression) -> cp.Expression:
    """Huber's loss of each entry: ``x**2`` up to ``delta``, and ``2 * delta * abs(x) - delta**2`` beyond.

    Parameters
    ----------
    x : Expression
        The residuals, of any shape.
    delta : float or Parameter
        The threshold, in the units of ``x``.
    """
    threshold = checked_delta(delta)
    # A quadratic objective goes to OSQP by default, which bears large units better than Clarabel and all else worse.
    is_large = threshold.value is not None and threshold.value > _LARGEST_CONIC_HUBER_DELTA
    return (QuadraticHuberAtom if is_large else HuberAtom)(checked_residual(x), threshold)


def l1(x: cp.Expression | ArrayLike) -> cp.Expression:
    """The absolute value of each entry: the loss of least absolute deviations.

    Parameters
    ----------
    x : Expression
        The residuals, of any shape.
    """
    return L1Atom(checked_residual(x))


def deadzone(x: cp.Expression | ArrayLike, delta: float | cp.Expression) -> cp.Expression:
    """The dead-zone loss of each entry, ``max(abs(x) - delta, 0)``.

    Parameters
    ----------
    x : Expression
        The residuals, of any shape.
    delta : float or Parameter
        Residuals up to this size cost nothing.
    """
    return DeadZoneAtom(checked_residual(x), checked_delta(delta))


def quantile(x: cp.Expression | ArrayLike, tau: float) -> cp.Expression:
    """The pinball loss of each entry, ``max(tau * x, (tau - 1) * x)``.

    Parameters
    ----------
    x : Expression
        The residuals, of any shape. They are observed minus fitted values: the reverse fits the quantile ``1 - tau``.
    tau : float
        The quantile, in (0, 1).
    """
    return QuantileAtom(checked_residual(x), float(Quantile(tau).tau))


def atom_of(loss: Loss, x: cp.Expression | ArrayLike) -> cp.Expression:
    """Return the CVXPY expression of ``loss`` at each entry of ``x``."""
    match loss:
        case RSBN():
            return rsbn(x, loss.edge, loss.alpha)
        case Huber():
            return huber(x, loss.edge)
        case L1():
            return l1(x)
        case DeadZone():
            return deadzone(x, loss.delta)
        case Quantile():
            return quantile(x, loss.tau)
        case Squared():
            return cp.square(checked_residual(x))
    raise TypeError(f"loss must be RSBN, Huber, L1, DeadZone, Quantile or Squared; got {loss!r}.")
