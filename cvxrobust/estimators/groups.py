"""The groups of rows that cluster errors and cross-validation keep together."""

from typing import Any

import numpy as np
import pandas as pd

from cvxrobust.estimators.data import Data
from cvxrobust.estimators.formula import as_frame
from cvxrobust.losses import Array


def group_numbers(groups: Any, X: Any, data: Data) -> Array:
    """Return a number from zero for the group of each of the data's rows."""
    if isinstance(groups, str):
        frame = as_frame(X)
        if frame is None or groups not in frame.columns:
            raise ValueError(f"groups={groups!r} is not a column of X. Name one, or give a label for each row.")
        groups = frame[groups]
    labels = np.asarray(groups, dtype=object if isinstance(groups, list | tuple) else None)
    count = data.rows.count if data.kept is None else len(data.kept)
    if labels.shape not in {(count,), (count, 1)}:
        raise ValueError(f"groups must hold one label for each of the {count} rows of X; got shape {labels.shape}.")
    rows = np.arange(count) if data.kept is None else np.flatnonzero(data.kept)
    numbers = pd.factorize(labels.ravel()[rows])[0]
    if numbers.min() < 0:
        raise ValueError(f"groups has a missing label, first in row {rows[np.argmin(numbers)]}.")
    return numbers
