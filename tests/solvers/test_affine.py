import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from cvxrobust.solvers.reading.affine import Layout

rng = np.random.default_rng(0)
A, w = rng.normal(size=(5, 4)), rng.uniform(1, 2, 4)
S = sparse.csr_array(A * (A > 0))

# Of a scalar c, a vector b of 4, a 4 x 3 matrix B and a 2 x 3 x 2 array T.
FORMS = {
    "residual": lambda c, b, B, T: A[:, 0] - A @ b - c,
    "right product": lambda c, b, B, T: b @ A.T + 1,
    "inner product": lambda c, b, B, T: w @ b + b @ w + cp.vdot(b, w),
    "sparse": lambda c, b, B, T: S @ (2 * b + 1) - b @ S.T,
    "nested products": lambda c, b, B, T: A.T @ (S @ b[::-1] + c),
    "repeated entries": lambda c, b, B, T: A @ b[[0, 0, 2, 1]],
    "responses": lambda c, b, B, T: A @ B + b[:3],
    "responses in rows": lambda c, b, B, T: B.T @ A.T - b[:3, None],
    "vector times matrix": lambda c, b, B, T: w @ B + B.T @ w,
    "both sides": lambda c, b, B, T: S @ B @ A[:3, :2],
    "elementwise": lambda c, b, B, T: cp.multiply(w, b) / w[::-1] + w * c,
    "elementwise product": lambda c, b, B, T: cp.multiply(A[:, :3], A @ B) / 3,
    "sparse elementwise": lambda c, b, B, T: cp.multiply(S[:4, :3], B),
    "broadcast factor": lambda c, b, B, T: cp.multiply(w[:, None], B),
    "sums": lambda c, b, B, T: cp.sum(B, axis=1) + cp.mean(B) + cp.sum(A @ b),
    "kept axis": lambda c, b, B, T: cp.sum(B, axis=0, keepdims=True),
    "three axes": lambda c, b, B, T: cp.sum(T, axis=(0, 2)) + cp.sum(T[1], axis=-1),
    "permuted axes": lambda c, b, B, T: cp.transpose(T, axes=(1, 2, 0)) + 1,
    "differences": lambda c, b, B, T: cp.diff(B, 2, axis=0),
    "mask": lambda c, b, B, T: (A @ b)[A[:, 0] > 0],
    "reshape": lambda c, b, B, T: cp.reshape(B, (2, 6), order="C") + cp.reshape(B.T, (2, 6), order="F"),
    "hstack": lambda c, b, B, T: cp.hstack([A @ b, c, np.ones(2), b]),
    "vstack": lambda c, b, B, T: cp.vstack([B.T, b, w]),
    "concatenate": lambda c, b, B, T: cp.concatenate([B, A @ B], axis=0),
    "cumsum": lambda c, b, B, T: cp.cumsum(B + 1, axis=1),
    "diag": lambda c, b, B, T: cp.diag(b) + cp.trace(B[:3]) + cp.diag(B[1:])[0],
    "kron": lambda c, b, B, T: cp.kron(A[:2, :2], B),
    "convolve": lambda c, b, B, T: cp.convolve(w[:2], b),
    "parameter": lambda c, b, B, T: cp.Parameter((5, 4), value=A) @ b * cp.Parameter(value=2.0) ** 2,
}


@pytest.mark.parametrize("name", FORMS)
def test_the_matrix_reproduces_the_value_of_the_whole_and_of_any_entries(name):
    rng = np.random.default_rng(1)
    variables = [cp.Variable(shape, value=rng.normal(size=shape)) for shape in [(), (4,), (4, 3), (2, 3, 2)]]
    layout = Layout()
    layout.add(variables)
    x = np.concatenate([np.ravel(variable.value, order="F") for variable in variables])
    expression = FORMS[name](*variables)
    value = expression.value
    expected = np.ravel(value.toarray() if sparse.issparse(value) else value, order="F")
    for entries in (None, rng.integers(expression.size, size=7)):
        affine = layout.read(expression, entries)
        wanted = expected if entries is None else expected[entries]
        np.testing.assert_allclose(affine.wide(layout.size) @ x + affine.offset, wanted, atol=1e-12)
        weights = rng.normal(size=len(wanted))
        assert affine.transpose_dot(weights, layout.size) @ x == pytest.approx(weights @ (wanted - affine.offset))


STEPS = [
    lambda e, rng: rng.normal(size=(rng.integers(1, 5), e.shape[0])) @ e,
    lambda e, rng: e @ sparse.csr_array(rng.normal(size=(e.shape[1], rng.integers(1, 5)))),
    lambda e, rng: e.T,
    lambda e, rng: e[rng.integers(e.shape[0], size=3)],
    lambda e, rng: cp.multiply(rng.normal(size=e.shape), e) - 1,
    lambda e, rng: cp.hstack([e, -e[:, :1]]),
    lambda e, rng: e - cp.sum(e, axis=0, keepdims=True) / 2,
    lambda e, rng: cp.reshape(e, e.shape[::-1], order="C"),
]


@given(st.lists(st.sampled_from(range(len(STEPS))), min_size=1, max_size=5), st.integers(0, 1000))
def test_any_chain_of_operations_is_read(steps, seed):
    rng = np.random.default_rng(seed)
    expression = B = cp.Variable((3, 2), value=rng.normal(size=(3, 2)))
    for step in steps:
        expression = STEPS[step](expression, rng)
    layout = Layout()
    layout.add([B])
    affine = layout.read(expression)
    value = affine.wide(6) @ B.value.ravel(order="F") + affine.offset
    np.testing.assert_allclose(value, np.ravel(expression.value, order="F"), atol=1e-10)


def test_differences_of_a_long_signal_stay_sparse():
    signal, layout = cp.Variable(100_000), Layout()
    layout.add([signal])
    assert layout.read(cp.diff(signal, 2)).wide(layout.size).nnz == 3 * 99_998
