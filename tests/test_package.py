"""The package as a whole: what importing it costs, the order of its layers, and its public names."""

import ast
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import cvxrobust as cr
from cvxrobust import inference

ROOT = Path(__file__).parents[1]
LAYERS = ["losses", "_cvxpy", "atoms", "solvers", "inference", "estimators", "theory", "plots"]
SLOW = ["pandas", "sklearn", "matplotlib", "formulaic", "dask", "scipy.stats", "scipy.optimize"]
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (cr, cr.theory, cr.plots)
    for name in module.__all__
}
PUBLIC |= {f"cvxrobust.inference.{name}": getattr(inference, name) for name in ("Summary", "WaldTest")}


def printed_by(code):
    """The words that a fresh interpreter prints."""
    run = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
    return run.stdout.split()


def imports(path):
    """The full name of everything that a file imports, inside functions too."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_importing_loads_nothing_slow_beyond_cvxpy():
    added = printed_by(
        "import sys, cvxpy; before = set(sys.modules); import cvxrobust; print(*set(sys.modules) - before)"
    )
    assert "cvxrobust.atoms" in added
    assert [name for name in added for slow in SLOW if f"{name}.".startswith(f"{slow}.")] == []


def test_fitting_and_theory_need_no_extras():
    code = """
import sys
sys.modules.update(dict.fromkeys(["matplotlib", "dask", "distributed", "polars", "statsmodels"]))  # unimportable
import numpy as np
from cvxrobust import *
from cvxrobust.theory import max_bias
X, y = np.split(np.random.default_rng(0).normal(size=(30, 3)), [2], axis=1)
print(len(MRegressor().fit(X, y.ravel()).summary(X, y.ravel()).table))
"""
    assert printed_by(code) == ["3"]


def test_every_package_has_its_place_among_the_layers():
    assert {path.parent.name for path in ROOT.glob("cvxrobust/*/__init__.py")} == set(LAYERS)
    assert [path.name for path in ROOT.glob("cvxrobust/*.py")] == ["__init__.py"]


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_run_one_way(layer):
    allowed = tuple(f"cvxrobust.{name}." for name in LAYERS[: LAYERS.index(layer) + 1])
    upward = [
        (path.name, name)
        for path in (ROOT / "cvxrobust" / layer).rglob("*.py")
        for name in imports(path)
        if name.split(".")[0] == "cvxrobust" and not f"{name}.".startswith(allowed)
    ]
    assert upward == []


def test_the_losses_know_nothing_of_cvxpy():
    assert "cvxpy" not in {name.split(".")[0] for path in ROOT.glob("cvxrobust/losses/*.py") for name in imports(path)}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_has_a_docstring(name):
    thing = PUBLIC[name]
    assert thing.__doc__
    assert not thing.__doc__.startswith(f"{thing.__name__}("), "that is the signature which a dataclass falls back on"
    methods = inspect.getmembers(thing, inspect.isfunction)
    ours = {key: method for key, method in methods if key[0] != "_" and method.__module__.startswith("cvxrobust")}
    assert [key for key, method in ours.items() if not inspect.getdoc(method)] == []


def test_the_api_reference_has_every_public_name():
    page = (ROOT / "docs" / "api.md").read_text("utf-8")
    shown = set(re.findall(r"auto(?:class|function|exception|module):: ([\w.]+)", page))
    assert [name for name in PUBLIC if not {name, name.rpartition(".")[0]} & shown] == []


def test_the_changelog_starts_with_this_version():
    assert re.search(r"^## (\S+)", (ROOT / "CHANGELOG.md").read_text("utf-8"), re.MULTILINE)[1] == cr.__version__
