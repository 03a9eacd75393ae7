import json
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ["MPLBACKEND"] = "Agg"
for threads in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(threads, "1")  # the workers already fill the cores
settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference():
    """The folder of classic data sets and R's answers, whose licence keeps it out of this repository."""
    folder = Path(__file__).parents[2] / "shared" / "reference"
    if not folder.is_dir() and not os.environ.get("CI"):
        pytest.skip("the GPL-licensed reference data is not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def answers(reference):
    return json.loads((reference / "answers.json").read_text())
