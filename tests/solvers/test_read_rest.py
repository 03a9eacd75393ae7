import cvxpy as cp
import numpy as np
import pytest

import cvxrobust as cr
from cvxrobust.solvers.reading.read_rest import read_rest

w = np.array([1.0, 0.0, 2.0, 3.0])
PENALTIES = {
    "lasso": lambda b: 3 * cp.norm1(b),
    "weighted lasso": lambda b: w @ cp.abs(b) + cp.norm1(cp.multiply(w + 1, b)),
    "part of a lasso": lambda b: cp.norm(b[1:], 1) / 2,
    "ridge": lambda b: cp.sum_squares(2 * b - w) + cp.norm(b) ** 2 + w @ cp.square(b),
    "total variation": lambda b: cp.tv(b) + w[1:] @ cp.abs(cp.diff(b)),
    "roughness": lambda b: cp.sum_squares(cp.diff(b, 2)),
    "one-sided": lambda b: cp.sum(cp.pos(b)) + w @ cp.neg(b - 1) + cp.sum(cp.maximum(b, b[::-1] + 1)),
    "concave minimum": lambda b: -cp.sum(cp.minimum(2 * b, w)) - cp.minimum(b[0], b[1]),
    "linear": lambda b: w @ b - cp.mean(b),
    "losses": lambda b: cp.sum(cp.huber(b, 0.5) + cr.deadzone(b, 0.3) + cr.quantile(-b, 0.2)),
    "stacked": lambda b: w[2:] @ cp.hstack([cp.norm1(b), cp.abs(b[0] - b[1])]),
}


@pytest.mark.parametrize("name", PENALTIES)
def test_common_penalties_are_read_exactly_with_no_more_unknowns(name):
    b = cp.Variable(4)
    penalty = PENALTIES[name](b)
    rest = read_rest([b], penalty, [], extra=1)
    assert rest.size == 5
    differences = []
    for x in np.random.default_rng(0).normal(size=(10, 5)):
        b.value = x[:4]
        differences.append(penalty.value - rest.value(x))
    assert np.ptp(differences) < 1e-12


def test_a_lasso_a_ridge_and_bounds_are_separable():
    b = cp.Variable(4, nonneg=True)
    constraints = [b <= [1, 2, np.inf, 4], -2 * b[0] <= -1, b[3] == 3]
    rest = read_rest([b], w @ cp.abs(b) + cp.sum_squares(b), constraints, extra=1)
    assert rest.hinges is None
    assert rest.l1.tolist() == [*w, 0]
    assert rest.ridge.tolist() == [2, 2, 2, 2, 0]
    assert rest.lower.tolist() == [0.5, 0, 0, 3, -np.inf]
    assert rest.upper.tolist() == [1, 2, np.inf, 3, np.inf]


def test_a_subclass_of_variable_is_a_variable():
    b = type("Named", (cp.Variable,), {})(2)
    assert read_rest([b], None, [b >= 1]).lower.tolist() == [1, 1]


def test_bounds_that_cross_only_by_rounding_are_closed():
    b = cp.Variable()
    rest = read_rest([b], None, [b >= 0.1 + 0.2, b <= 0.3])
    assert rest.hinges is None
    assert rest.lower == rest.upper


def test_compiled_unknowns_follow_the_extra_ones():
    b = cp.Variable(4)
    rest = read_rest([b], 2 * cp.norm2(b) + cp.norm1(b), [], extra=1)
    assert rest.l1.tolist() == [1, 1, 1, 1, 0, 0]
    assert rest.linear.tolist() == [0, 0, 0, 0, 0, 2]
    assert rest.cones.kinds == (("SecondOrderConeT", (5,), 5),)


def test_errors_name_what_is_wrong():
    b = cp.Variable(4, name="b")
    with pytest.raises(cr.NotConvexError, match=r"term -\(?norm1\(b\)+ is"):
        read_rest([b], cp.sum_squares(b) - cp.norm1(b), [])
    with pytest.raises(ValueError, match=r"constraint .*norm1\(b\)"):
        read_rest([b], None, [cp.norm1(b) >= 1])
    with pytest.raises(ValueError, match="penalty must be a scalar"):
        read_rest([b], cp.abs(b), [])
    with pytest.raises(ValueError, match="constraints must be"):
        read_rest([b], None, [True])
    with pytest.raises(ValueError, match=r"constraint holds NaN or infinity, first in row 2"):
        read_rest([b], None, [b <= np.array([1, 1, np.nan, 1])])
