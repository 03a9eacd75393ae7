"""Everything that the manual and the examples show must run as printed."""

import re
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = sorted(ROOT.glob("examples/*.py"))
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
LOCAL_LINK = re.compile(r"\]\(([\w./-]+\.\w+)(?:#[\w-]+)?\)")

pytestmark = pytest.mark.filterwarnings(
    "error::sklearn.exceptions.ConvergenceWarning:cvxrobust", "ignore:FigureCanvasAgg is non-interactive"
)


def text_of(path):
    return path.read_text("utf-8")


def each(name, paths):
    return pytest.mark.parametrize(name, paths, ids=lambda path: path.name)


@pytest.fixture
def desk(tmp_path, monkeypatch):
    """An empty folder to work in. Figures are drawn at the end, since a bad label fails only then."""
    monkeypatch.chdir(tmp_path)
    with plt.rc_context():
        yield
        figures = [plt.figure(number) for number in plt.get_fignums()]
        plt.close("all")
        for figure in figures:
            figure.draw_without_rendering()


@each("page", [page for page in PAGES if "```python" in text_of(page)])
@pytest.mark.usefixtures("desk")
def test_the_blocks_of_a_page_run_in_order(page):
    text, namespace = text_of(page), {"__name__": "__main__"}
    blocks = list(PYTHON_BLOCK.finditer(text))
    assert len(blocks) == text.count("```python"), "a block is indented or not closed"
    for block in blocks:
        padding = "\n" * text.count("\n", 0, block.start(1))  # so that a traceback gives the page's own line
        exec(compile(padding + block[1], page, "exec"), namespace)


@each("example", EXAMPLES)
@pytest.mark.usefixtures("desk")
def test_an_example_runs_and_shows_something(example, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [example.name, *(["--quick"] if "--quick" in text_of(example) else [])])
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out or plt.get_fignums()


@each("page", PAGES)
def test_the_files_that_a_page_names_exist(page):
    linked = [page.parent / target for target in LOCAL_LINK.findall(text_of(page))]
    named = [ROOT / name for name in re.findall(r"\b(?:examples|benchmarks|tests)/[\w/]+\.py", text_of(page))]
    assert [path for path in linked + named if not path.exists()] == []


def test_the_readme_lists_every_page():
    listed = {ROOT / target for target in LOCAL_LINK.findall(text_of(ROOT / "README.md"))}
    assert set(ROOT.glob("docs/*.md")) - listed == {ROOT / "docs" / "index.md"}
