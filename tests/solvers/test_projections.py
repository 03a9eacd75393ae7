import cvxpy as cp
import numpy as np
import pytest

from cvxrobust.solvers.projections import projector
from cvxrobust.solvers.solution import Unsuitable


def triangle(v):
    half = np.sqrt(0.5)
    return cp.bmat(
        [[v[0], half * v[1], half * v[3]], [half * v[1], v[2], half * v[4]], [half * v[3], half * v[4], v[5]]]
    )


CONES = {
    ("SecondOrderConeT", (4,), 4): lambda v: [cp.norm(v[1:]) <= v[0]],
    ("PSDTriangleConeT", (3,), 6): lambda v: [triangle(v) >> 0],
    ("ExponentialConeT", (), 3): lambda v: [cp.ExpCone(v[0], v[1], v[2])],
    ("PowerConeT", (0.3,), 3): lambda v: [cp.PowCone3D(v[0], v[1], v[2], 0.3)],
    ("GenPowerConeT", ((0.25, 0.25, 0.5), 2), 5): lambda v: [cp.norm(v[3:]) <= cp.geo_mean(v[:3], [1, 1, 2])],
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", CONES, ids=lambda kind: kind[0])
def test_projections_match_a_conic_solver(kind):
    points = np.random.default_rng(0).normal(size=(25, kind[2]))
    nearest = cp.Variable(points.shape)
    constraints = [constraint for i in range(25) for constraint in CONES[kind](nearest[i])]
    cp.Problem(cp.Minimize(cp.sum_squares(nearest - points)), constraints).solve("CLARABEL", tol_gap_rel=1e-11)
    np.testing.assert_allclose(projector((kind,) * 25)(points.ravel()), nearest.value.ravel(), atol=1e-4)


@pytest.mark.parametrize("count", [5, 2000])
@pytest.mark.parametrize("kind", CONES, ids=lambda kind: kind[0])
def test_points_of_any_size_split_into_orthogonal_parts(kind, count):
    rng = np.random.default_rng(1)
    shape = count, kind[2]
    points = rng.normal(size=shape) * 10 ** rng.uniform(-6, 6, shape) * (rng.random(shape) < 0.9)
    product = projector((kind,) * count)
    nearest = product(points.ravel()).reshape(shape)
    sizes = np.linalg.norm(points, axis=1)
    assert np.all(np.abs(np.sum(nearest * (points - nearest), axis=1)) <= 1e-12 * sizes**2)
    assert np.all(np.linalg.norm(product(nearest.ravel()).reshape(shape) - nearest, axis=1) <= 1e-12 * sizes)
    assert np.all(np.linalg.norm(product((points - nearest).ravel()).reshape(shape), axis=1) <= 1e-12 * sizes)


def test_an_unknown_cone_is_named():
    with pytest.raises(Unsuitable, match="OddConeT"):
        projector((("OddConeT", (), 2),))
