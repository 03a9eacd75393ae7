"""Working sets: with a lasso or sign constraints on many unknowns, most stay at zero and need no Hessian."""

import numpy as np

from cvxrobust.losses import Array
from cvxrobust.solvers.rest import Rest
from cvxrobust.solvers.solution import Multipliers
from cvxrobust.solvers.subproblem import Step

MIN_UNKNOWNS = 60  # with fewer, the whole Hessian is cheap
FIRST_BATCH = 30


def can_rest_at_zero(rest: Rest) -> Array | None:
    """Return which unknowns have a kink or bound at zero, or None if they are too few for a working set to pay."""
    if rest.size < MIN_UNKNOWNS:
        return None
    resting = ((rest.l1 > 0) | (rest.lower == 0) | (rest.upper == 0)) & (rest.lower <= 0) & (rest.upper >= 0)
    return resting if 2 * np.count_nonzero(resting) > rest.size else None


def pull_on_unknowns(gradient: Array, rest: Rest, x: Array, multipliers: Multipliers | None) -> Array:
    """Return the force on each unknown that its l1 term and bounds must resist."""
    pull = -gradient - rest.smooth_gradient(x)
    if multipliers is not None and rest.hinges is not None:
        pull -= rest.hinges.matrix.T @ multipliers.hinges
    if multipliers is not None and rest.cones is not None:
        pull -= rest.cones.matrix.T @ multipliers.cones
    return pull


def choose(rest: Rest, resting: Array, x: Array, pull: Array, previous: Array | None) -> Array:
    """Return the unknowns to work on, which is ``previous`` itself if those left out all want to stay at zero."""
    urge = np.maximum(np.where(rest.upper > 0, pull, -np.inf), np.where(rest.lower < 0, -pull, -np.inf))
    needed = ~resting | (x != 0)
    excess = np.where(needed, -np.inf, urge - rest.l1 * (1 + 1e-10))
    violators = np.flatnonzero(excess > 0)
    if previous is not None:
        needed[previous] = True  # a set that only grows cannot cycle
        violators = violators[~needed[violators]]
        if not len(violators):
            return previous
    # A few near misses come too, since they often enter next, and each new set costs a Hessian.
    count = np.count_nonzero(x)
    batch = min(max(count, FIRST_BATCH), len(violators) + max(count // 8, FIRST_BATCH // 3))
    excess[needed] = -np.inf
    needed[np.argpartition(-excess, min(batch, len(x) - 1))[:batch]] = True
    return np.flatnonzero(needed)


def expanded(step: Step, chosen: Array, size: int) -> Step:
    """Return a step in the chosen unknowns as one in all of them."""
    x = np.zeros(size)
    x[chosen] = step.x
    return step._replace(x=x)
