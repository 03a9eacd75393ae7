import numpy as np
import pytest


@pytest.fixture
def base():
    """200 rows of three normal columns, with t3 noise."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 3))
    return X, 1 + X @ [2, -1, 0.5] + rng.standard_t(3, 200)
