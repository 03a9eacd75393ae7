"""Table 1 of Huo and Ni, and the example that prints it."""

import json
import runpy
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cvxrobust as cr
from tests.atoms.atom_cases import fit

TABLE_1 = {"ols": (47.2771, 372, 196), "huber": (10.6658, 53, 16), "rsbn": (10.6053, 45, 15)}
NAMES = {"ols": "least squares", "huber": "Huber", "rsbn": "RSBN"}


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / "variable_star.py"))


@pytest.fixture(scope="module")
def star(example, reference):
    y = example["read_magnitudes"](reference / "star.csv", "magnitude", ",", ".")
    answers = json.loads((reference / "star_answers.json").read_text())
    basis = example["cosine_basis"](y)

    def solved(series, method, solve):
        loss = example["LOSSES"][NAMES[method]]
        z = example["distort"](y) if series == "distorted" else y
        coefficients = fit(lambda r, delta: loss(r), basis, z, solve=solve)
        return y - basis @ coefficients, coefficients - answers[series][method]["coef"]

    return solved


@pytest.mark.parametrize("method", TABLE_1)
@pytest.mark.parametrize(
    ("solve", "tolerance"),
    [(cr.solve, 1e-6), (lambda problem: problem.solve(cp.CLARABEL), 1e-3)],
    ids=["ours", "cones"],
)
def test_table_1(star, method, solve, tolerance):
    deviations, error = star("distorted", method, solve)
    length, over_half, over_one = TABLE_1[method]
    assert np.linalg.norm(deviations) == pytest.approx(length, abs=1e-4)
    assert [np.sum(np.abs(deviations) > 0.5), np.sum(np.abs(deviations) > 1)] == [over_half, over_one]
    assert_allclose(error, 0, atol=tolerance)


@pytest.mark.parametrize("method", TABLE_1)
def test_the_original_series(star, method):
    assert_allclose(star("original", method, cr.solve)[1], 0, atol=1e-6)


@pytest.mark.parametrize("method", TABLE_1)
def test_scs_agrees_to_its_own_tolerance(star, method):
    deviations, error = star("distorted", method, lambda problem: problem.solve(cp.SCS))
    assert np.linalg.norm(deviations) == pytest.approx(TABLE_1[method][0], rel=1e-3)
    assert_allclose(error, 0, atol=1e-4 * 420)  # relative to the largest coefficient


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("night;magnitude\n1;2\n", "no column 'magnitude'.*--sep"),
        ("night,magnitude\n1,2\n2,\n3,4\n", "night 2 has"),
        ("magnitude\n1\nNA\n3\n", "night 2 has 'NA'"),
        ("magnitude\n1\n", "at least 20"),
    ],
)
def test_a_file_that_cannot_be_used_is_explained(example, tmp_path, text, message):
    (tmp_path / "star.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        example["read_magnitudes"](tmp_path / "star.csv", "magnitude", ",", ".")
