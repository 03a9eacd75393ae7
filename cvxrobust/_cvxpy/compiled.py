"""Compiling part of a problem into Clarabel's data, and mapping an answer back through CVXPY's reductions."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from cvxrobust._cvxpy.nodes import Node, attributes
from cvxrobust.losses import Array


@dataclass(frozen=True, eq=False)
class ConeProgram:
    """Minimise ``linear @ u + u @ quadratic @ u / 2`` with ``offset - matrix @ u`` in a product of cones.

    The first rows are ``equalities``, the next ``inequalities``, and the others lie in the ``cones``.
    ``starts`` holds the first column of each of the user's variables, by id.
    """

    linear: Array
    quadratic: Any
    matrix: Any
    offset: Array
    equalities: int
    inequalities: int
    cones: tuple[tuple[str, tuple[Any, ...], int], ...]
    starts: dict[int, int]
    chain: Any
    inverse_data: Any

    def invert(self, u: Array, z: Array) -> tuple[dict[int, Any], dict[int, Any]]:
        """Return the values of the variables and the duals of the constraints, by id, from the program's own."""
        raw = SimpleNamespace(status="Solved", x=u, z=z, obj_val=0.0, solve_time=0.0, iterations=0)
        solution = self.chain.invert(raw, self.inverse_data)
        return solution.primal_vars, solution.dual_vars


class Compiler:
    """An objective and constraints that CVXPY compiles once, if they follow its rules for Parameters."""

    def __init__(self, objective: Node, constraints: list[Node], structured: list[Node]) -> None:
        named = [variable for part in (objective, *constraints) for variable in part.variables()]
        variables = {variable.id: variable for variable in named + structured}
        # The reductions replace a variable that has attributes, so a plain twin marks its columns.
        twins = {key: cp.Variable(variable.shape) for key, variable in variables.items() if attributes(variable)}
        ties = [twin == variables[key] for key, twin in twins.items()]
        self._marks = {key: twins.get(key, variable).id for key, variable in variables.items()}
        self._problem = cp.Problem(cp.Minimize(objective), [*constraints, *ties])

    def program(self) -> ConeProgram:
        """Return the cone program for the Parameters' present values."""
        data, chain, inverse_data = self._problem.get_problem_data(
            cp.CLARABEL, ignore_dpp=not self._problem.is_dpp(), solver_opts={}
        )
        columns, dims = data["param_prob"].var_id_to_col, data["dims"]
        return ConeProgram(
            np.asarray(data["c"], dtype=float),
            sparse.csr_array(data["P"]) if "P" in data and data["P"].nnz else None,
            sparse.csr_array(data["A"]),
            np.asarray(data["b"], dtype=float),
            dims.zero,
            dims.nonneg,
            _cones(dims),
            {key: columns[mark] for key, mark in self._marks.items() if mark in columns},
            chain,
            inverse_data,
        )


def _cones(dims: Any) -> tuple[tuple[str, tuple[Any, ...], int], ...]:
    return (
        *(("SecondOrderConeT", (size,), size) for size in dims.soc),
        *(("PSDTriangleConeT", (side,), side * (side + 1) // 2) for side in dims.psd),
        *(("ExponentialConeT", (), 3) for _ in range(dims.exp)),
        *(("PowerConeT", (power,), 3) for power in dims.p3d),
        *(("GenPowerConeT", (powers, 1), len(powers) + 1) for powers in dims.pnd),
    )
