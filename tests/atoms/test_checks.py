import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

import cvxrobust as cr
from tests.atoms.atom_cases import every_atom, every_atom_with_delta, regression


@every_atom_with_delta
@pytest.mark.parametrize(
    "delta",
    [0, -1.0, np.nan, np.inf, 1j, None, "1", np.ones(3), cp.Constant(-1.0), cp.Variable(), cp.Parameter(3)],
    ids=lambda delta: type(delta).__name__,
)
def test_bad_delta(atom, delta):
    with pytest.raises(ValueError, match=r"^delta must be"):
        atom(cp.Variable(3), delta)


@pytest.mark.parametrize("delta", [2, np.float32(2), np.array(2.0), cp.Constant(2), cp.Parameter(1, value=[2.0])])
def test_forms_of_delta(delta):
    assert cr.huber(3.0, delta).value == 8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 0}, "alpha must"),
        ({"alpha": 1}, "alpha must"),
        ({"alpha": cp.Parameter(value=0.1)}, "alpha must"),
        ({"lambda1": 1.6}, "lambda1 must"),
        ({"alpha": 0.2, "lambda1": 1.0}, "alpha or lambda1, not both"),
        ({"form": "power"}, "form must"),
    ],
)
def test_bad_rsbn_options(options, message):
    with pytest.raises(ValueError, match=message):
        cr.rsbn(cp.Variable(), 1.0, **options)


def test_bad_tau():
    with pytest.raises(ValueError, match="tau must"):
        cr.quantile(cp.Variable(), 50)


@every_atom
def test_complex_argument(atom):
    with pytest.raises(ValueError, match="x must be real"):
        atom(cp.Variable(2) + 1j, 1.0)


@every_atom
@pytest.mark.parametrize("matrix", [np.array, np.asfortranarray, sparse.csc_array])
def test_the_first_row_that_is_not_finite_is_named(atom, matrix):
    X, y = regression(20)
    beta = cp.Variable(4)
    y[[11, 15]] = np.nan
    with pytest.raises(ValueError, match=r"x must be finite, but row 11 .* shape \(20,\) is NaN"):
        atom(y - matrix(X) @ beta, 1.0)
    X[9, 0], X[7, 2] = np.nan, -np.inf
    with pytest.raises(ValueError, match=r"row 7, column 2 .* shape \(20, 4\) is infinite"):
        atom(y - matrix(X) @ beta, 1.0)


def test_a_scalar_that_is_not_finite():
    with pytest.raises(ValueError, match="x must be finite, but a number in it is NaN"):
        cr.l1(cp.Variable(3) - np.nan)


def test_data_whose_squares_overflow_are_finite():
    assert cr.l1(np.array([1e300, -1e300])).value.tolist() == [1e300, 1e300]


def test_an_infinite_parameter_is_refused_on_solving():
    y = cp.Parameter(3, value=[0, np.inf, 1])
    with pytest.raises(ValueError, match="x must be finite, but row 1"):
        cp.Problem(cp.Minimize(cp.sum(cr.l1(y - cp.Variable())))).solve()


@every_atom
def test_a_column_against_a_vector_is_refused(atom):
    X, y = regression(20)
    vector, column, intercept = X @ cp.Variable(4), X @ cp.Variable((4, 1)), cp.Variable()
    for residual in (
        y[:, None] - vector,
        vector + intercept - y[:, None],
        (y[:, None] - vector - intercept) / 2,
        y - column - column,
        cp.multiply(np.arange(20.0), y[:, None] - column),
    ):
        with pytest.raises(ValueError, match=r"shape \(20, 20\).*\(20, 1\).*\(20,\).*ravel"):
            atom(residual, 1.0)


def test_deliberate_broadcasting_is_accepted():
    Y, X = np.arange(25.0).reshape(5, 5), np.ones((5, 2))
    row, column = cp.Variable(5), cp.Variable((5, 1))
    for residual in (
        Y - row,
        Y - X @ cp.Variable((2, 5)) - row,
        Y - (row + column),
        Y - cp.multiply(Y[:, :1], row),
        column - cp.reshape(row, (1, 5), order="F"),
        Y[:3, :1] - row,
    ):
        assert cr.l1(residual).shape == residual.shape
