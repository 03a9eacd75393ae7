"""The numbers of a cone form as Parameters that follow the user's, since CVXPY compiles a problem only once."""

from collections.abc import Callable
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

from cvxrobust._cvxpy.extension import dense
from cvxrobust.atoms.scaling import Tails

Numbers = tuple[Tails, tuple[Any, ...]]  # those of the tails and of the core


def following(compute: Callable[[], Numbers], constant: cp.Expression, delta: list[cp.Expression]) -> Numbers:
    """Return stand-ins for ``compute()`` that stay right as the constant term and ``delta``, if any, change."""
    if not any(part.parameters() for part in (constant, *delta)):
        return compute()
    latest = _Latest(compute, [constant, *delta])
    first, core = latest.numbers()
    live, live_core = (
        [
            cp.CallbackParam(partial(latest.number, group, index), np.shape(number))
            for index, number in enumerate(numbers)
        ]
        for group, numbers in enumerate((first, core))
    )
    tails = Tails(*live)
    if not constant.parameters():
        # Vectors of Parameters are slow to compile. Keep the first shift, which is exact for any delta, and rescale it.
        rescale = tails.per_unit / first.per_unit
        tails = tails._replace(
            constant=rescale * first.constant,
            shifted_cost=tails.slope / first.slope * first.shifted_cost,
            above_factor=first.above_factor,
            above_room=rescale * first.above_room,
            below_factor=first.below_factor,
            below_room=rescale * first.below_room,
        )
    return tails, tuple(live_core)


class _Latest:
    """Computes the numbers once for each value of their inputs."""

    def __init__(self, compute: Callable[[], Numbers], inputs: list[cp.Expression]) -> None:
        self._compute, self._inputs = compute, inputs
        self._known: dict[bytes, Numbers] = {}

    def numbers(self) -> Numbers:
        key = b"".join(dense(part.value).tobytes() for part in self._inputs)
        if key not in self._known:
            self._known = {key: self._compute()}
        return self._known[key]

    def number(self, group: int, index: int) -> Any:
        return self.numbers()[group][index]
