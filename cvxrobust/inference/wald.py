"""Wald tests of linear hypotheses."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from formulaic.errors import FormulaicError
from formulaic.utils.constraints import LinearConstraints
from scipy import linalg, special

from cvxrobust.inference.covariance import Covariance
from cvxrobust.inference.equation import Unavailable
from cvxrobust.losses import Array
from cvxrobust.solvers.algebra import squared_norms


class WaldTest(NamedTuple):
    """A ``statistic`` that follows the F distribution with ``df`` (numerator, denominator) under the hypothesis."""

    statistic: float
    p_value: float
    df: tuple[int, float]


def read_hypothesis(
    hypothesis: Any, value: Any, names: list[str], terms: Mapping[str, list[int]], order: Array
) -> tuple[Array, Array]:
    """Return the hypothesis as ``matrix @ x = values``. A matrix that is given has its columns in ``order``."""
    parts = [hypothesis] if isinstance(hypothesis, str) else list(hypothesis)
    if parts and all(isinstance(part, str) for part in parts):
        matrix, offsets = map(np.concatenate, zip(*(_equations(part, names, terms) for part in parts), strict=True))
    else:
        matrix, offsets = np.atleast_2d(np.asarray(hypothesis, dtype=float)), np.zeros(1)
        if matrix.shape[1:] != (len(names),):
            raise ValueError(f"hypothesis needs {len(names)} columns, one for each row of the table: {matrix.shape}.")
        matrix = matrix[:, np.argsort(order)]
    if np.shape(value) not in {(), (len(matrix),)}:
        raise ValueError(f"value must be one number, or one for each of the {len(matrix)} equations.")
    values = offsets + np.full(len(matrix), value, dtype=float)
    if not (np.isfinite(matrix).all() and np.isfinite(values).all()):
        raise ValueError("hypothesis and value must be finite.")
    return matrix, values


def _equations(text: str, names: Sequence[str], terms: Mapping[str, list[int]]) -> tuple[Array, Array]:
    if text in names or text in terms:
        columns = [names.index(text)] if text in names else terms[text]
        return 1.0 * np.equal.outer(columns, np.arange(len(names))), np.zeros(len(columns))
    try:
        parsed = LinearConstraints.from_spec(text, variable_names=names)
    except (FormulaicError, KeyError, RuntimeError) as error:
        raise ValueError(
            f"{text!r} is not a name in the table, a term, or a linear equation in the names ({error}). "
            "In an equation, put an unusual name between backticks."
        ) from error
    return parsed.constraint_matrix, parsed.constraint_values


def wald(x: Array, covariance: Covariance, matrix: Array, values: Array, names: Sequence[str]) -> WaldTest:
    """Test ``matrix @ x = values``. Equations that follow from the others, or from the constraints, count for none."""
    if missing := [names[j] for j in np.flatnonzero(covariance.unknown & matrix.any(axis=0)).tolist()]:
        raise Unavailable(f"The hypothesis involves {missing}, for which there is no standard error; see the notes.")
    root, gaps = matrix @ covariance.root, matrix @ x - values
    errors = np.sqrt(squared_norms(root, 1))
    varies = errors > 1e-12 * (np.abs(matrix) @ np.sqrt(squared_norms(covariance.root, 1)))
    if not varies.any():
        raise Unavailable("There is nothing to test: the hypothesis is empty, or the constraints already settle it.")
    directions, lengths, _ = linalg.svd(root[varies] / errors[varies, None], full_matrices=False)
    directions, lengths, scores = (
        directions[:, lengths > 1e-12],
        lengths[lengths > 1e-12],
        gaps[varies] / errors[varies],
    )
    count, blocks = len(lengths), covariance.blocks
    if count >= blocks + 1 - (count < len(scores)):
        raise Unavailable(f"{blocks:.3g} degrees of freedom are too few to test {len(scores)} equations together.")
    settled = np.abs(gaps) <= 1e-7 * (np.abs(matrix) @ np.abs(x) + np.abs(values))
    stray = linalg.norm(scores - directions @ (scores @ directions))
    if not settled[~varies].all() or stray > 1e-6 * (1 + linalg.norm(scores)):
        raise Unavailable("The hypothesis contradicts itself or the constraints.")
    # With few blocks the statistic follows Hotelling's distribution, which is a multiple of F.
    statistic = np.sum((scores @ directions / lengths) ** 2) / count * (1 - (count - 1) / blocks)
    df = float(min(covariance.df[matrix.any(axis=0)].mean(), blocks - count + 1))
    return WaldTest(float(statistic), float(special.fdtrc(count, df, statistic)), (count, df))
