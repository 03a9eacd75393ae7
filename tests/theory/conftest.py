import json

import pytest

import cvxrobust as cr


@pytest.fixture(scope="session")
def recomputed(reference):
    return json.loads((reference / "high-breakdown.json").read_text())["recomputed"]


@pytest.fixture(scope="session")
def named(recomputed):
    """The paper's estimators, under its names."""
    return {
        "S28": cr.SRegressor(),
        "S95": cr.SRegressor(breakdown=recomputed["constants"]["S95_b"]),
        "MM95": cr.MMRegressor(),
        "CM95": cr.CMRegressor(),
        "CM61": cr.CMRegressor(efficiency=cr.theory.cm_efficiency(2.568)),
        "TAU95": cr.TauRegressor(),
    }
