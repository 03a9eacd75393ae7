"""Errors that name the part of a problem that is at fault."""

from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from cvxrobust._cvxpy import nodes
from cvxrobust._cvxpy.nodes import Node
from cvxrobust.solvers.reading.affine import Affine


class NotConvexError(cp.error.DCPError, ValueError):
    """A term or a constraint is not convex by CVXPY's rules. The message names it."""


def check_convex(objective: Node, constraints: list[Node]) -> None:
    """Raise unless the expression to minimise and the constraints follow CVXPY's rules."""
    if not objective.is_convex():
        term = _culprit(objective)
        # A NaN has no sign, so CVXPY takes a sum with such a weight for one of unknown curvature.
        for constant in term.constants():
            check_finite("A vector of weights or another constant in the objective", constant.value)
        raise NotConvexError(
            f"The term {_shortened(term)} is not convex by CVXPY's rules (DCP), so it cannot be minimised. "
            "The weights of a convex term must be nonnegative, and declared so if they are Parameters."
        )
    for constraint in constraints:
        if not constraint.is_dcp():
            raise NotConvexError(f"The constraint {_shortened(constraint)} is not convex by CVXPY's rules (DCP).")


def _culprit(node: Node) -> Node:
    if nodes.kind(node) == "add":
        return _culprit(next(arg for arg in node.args if not arg.is_convex()))
    if nodes.kind(node) == "negate" and nodes.kind(node.args[0]) == "add":
        return _culprit(next(-arg for arg in node.args[0].args if not arg.is_concave()))
    return node


def _shortened(node: Node) -> str:
    text = " ".join(str(node).split())
    return text if len(text) <= 160 else f"{text[:100]} ... {text[-55:]}"


def check_finite(name: str, values: Any) -> None:
    """Raise if a number, vector or matrix holds NaN or infinity, naming the first such row."""
    # A sum needs no temporary of the data's size, and is finite only if all its terms are.
    if np.isfinite(np.sum(values.data if sparse.issparse(values) else values)):
        return
    if np.ndim(values) == 0:
        raise ValueError(f"{name} is NaN or infinite.")
    if sparse.issparse(values):
        entries = values.tocoo()
        rows = entries.row[~np.isfinite(entries.data)]
    else:
        rows = np.nonzero(~np.isfinite(values))[0]
    if len(rows):
        raise ValueError(f"{name} holds NaN or infinity, first in row {rows.min()}.")


def check_affine(place: str, affine: Affine, matrix: str = "A matrix", offset: str = "The constant term") -> None:
    """Raise if the constants of an affine expression are not finite."""
    for product in affine.products:
        check_finite(f"{matrix} of {place}", product.matrix)
        check_finite(f"A factor in {place}", product.scale)
    if not np.isfinite(affine.values).all():
        check_finite(f"{matrix} of {place}", np.bincount(affine.rows, affine.values))
    check_finite(f"{offset} of {place}", affine.offset)
