import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvxrobust.losses import L1, RSBN, Squared
from cvxrobust.solvers.crosscheck.slsqp import slsqp
from cvxrobust.solvers.rest import Rest
from cvxrobust.solvers.rows import Rows, Term
from cvxrobust.solvers.solution import Unsuitable
from tests.solvers.crosscheck_cases import (
    CONIC,
    POLYHEDRAL,
    SMOOTH,
    assert_as_good_as_clarabel,
    base,
    fit,
    random_rows,
    rest_of,
)

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")


@given(st.integers(0, 10**6), st.sampled_from([*SMOOTH, Squared()]), st.sampled_from(list(POLYHEDRAL)))
def test_random_problems(seed, loss, name):
    rows = random_rows(seed)
    solution = slsqp([Term(rows, loss)], rest_of(POLYHEDRAL[name], 9))
    assert solution.status == "optimal"
    assert_as_good_as_clarabel(solution.x, rows, loss, POLYHEDRAL[name])


def test_equations_may_leave_no_freedom():
    np.testing.assert_allclose(
        fit(slsqp, *base(), RSBN(1.0), lambda b: (None, [np.tri(4) @ b == 1])), np.eye(4)[0], atol=1e-12
    )


def test_it_says_why_it_declines():
    rows = random_rows(0)
    with pytest.raises(Unsuitable, match=r"L1\(\) has a kink"):
        slsqp([Term(rows, L1())], Rest.empty(9))
    with pytest.raises(Unsuitable, match="not cones"):
        slsqp([Term(rows, RSBN(1.0))], rest_of(CONIC["ball"], 9))
    with pytest.raises(Unsuitable, match="limited to 500 unknowns"):
        slsqp([Term(rows, RSBN(1.0))], Rest.empty(501))


def test_a_deadline_stops_the_iteration():
    assert slsqp([Term(Rows(*base()), RSBN(1.0))], Rest.empty(4), deadline=time.monotonic() - 1).status == "user_limit"
