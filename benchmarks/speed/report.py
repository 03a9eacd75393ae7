"""Writing the results table, and the page and plot that are made from it."""

import os
import platform
import re
from importlib import metadata
from pathlib import Path

import pandas as pd
from threadpoolctl import threadpool_info

from benchmarks.speed.cases import catalogue
from benchmarks.speed.peers import r
from benchmarks.speed.verdict import KEY, Verdict, judge

RESULTS = Path(__file__).with_name("results.csv")
PAGE = Path(__file__).parents[2] / "docs" / "benchmarks.md"
PACKAGES = ("cvxrobust", "numpy", "scipy", "cvxpy", "clarabel", "scs", "scikit-learn", "statsmodels", "skglm")
R_PACKAGES = {"R": "base", "MASS": "MASS", "quantreg": "quantreg", "robustbase": "robustbase"}


def merged(new: pd.DataFrame, results: Path) -> pd.DataFrame:
    """Return the stored rows with the new cases in place of the old, in the catalogue's order."""
    if results.exists():
        old = pd.read_csv(results)
        new = pd.concat([old[~old.set_index(KEY).index.isin(new.set_index(KEY).index)], new])
    order = pd.DataFrame([case.labels for case in catalogue()]).reset_index(names="case")
    rows = new.reset_index(drop=True).reset_index(names="row").merge(order, on=KEY)
    return rows.sort_values(["case", "row"]).drop(columns=["case", "row"])


def _table(verdicts: list[Verdict]) -> str:
    if not verdicts:
        return "None."
    cells = pd.DataFrame([verdict.cells for verdict in verdicts]).fillna("")
    cells = cells.loc[:, (cells != "").any()]
    lines = [cells.columns.str.capitalize(), ["---"] * cells.shape[1], *cells.to_numpy()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _version(name: str) -> str:
    try:
        return r.version(R_PACKAGES[name]) if name in R_PACKAGES else metadata.version(name)
    except ModuleNotFoundError:
        return "not installed"


def _machine() -> str:
    info = Path("/proc/cpuinfo")
    models = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    blas = sorted({f"{pool['internal_api']} {pool['version']} (threads: {pool['num_threads']})" for pool in pools})
    versions = ", ".join(f"{name} {_version(name)}" for name in (*PACKAGES, *R_PACKAGES))
    return (
        f"- {models[0] if models else platform.machine()}, {os.cpu_count()} cores, {memory:.0f} GiB, "
        f"{platform.system()}.\n- BLAS: {', '.join(blas)}.\n- Python {platform.python_version()}, {versions}."
    )


def _plot(groups: dict[str, list[Verdict]], path: Path) -> None:
    from matplotlib.figure import Figure

    panels = [[v for group in side for v in groups[group] if v.ratio > 0] for side in (["goals", "auto"], ["wide"])]
    figure = Figure(figsize=(15, 1.5 + 0.16 * max(map(len, panels))), layout="constrained")
    titles = ['Goals, and "auto" on awkward shapes', "Designs, sizes and interfaces"]
    for axes, verdicts, title in zip(figure.subplots(1, 2), panels, titles, strict=True):
        places, ratios = range(len(verdicts)), [v.ratio for v in verdicts]
        colours = ["tab:orange" if v.is_bad else "tab:blue" for v in verdicts]
        axes.barh(places, [ratio - 1 for ratio in ratios], left=1, color=colours)
        labels = [", ".join(v.cells[name] for name in KEY[1:] if v.cells[name] != "-") for v in verdicts]
        axes.set_yticks(places, [label.replace(", Gaussian", "") for label in labels], fontsize=8)
        axes.set(xscale="log", title=title, ylim=(len(verdicts), -1), xlabel="fastest peer's time / ours")
        axes.set_xlim(min([1, *ratios]) / 2, max([1, *ratios]) * 2)
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.xaxis.set_minor_formatter("")
        axes.axvline(1, color="black", linewidth=0.8)
        axes.grid(axis="x", alpha=0.3)
    figure.suptitle("Right of the line, cvxrobust is faster. Orange: a case lost or a goal missed.")
    figure.savefig(path, dpi=100)


def write(new: pd.DataFrame, results: Path = RESULTS, page: Path = PAGE) -> None:
    """Merge the rows into the results, and make the page's tables and its plot again."""
    rows = merged(new, results)
    rows.to_csv(results, index=False, float_format="%.4g")
    groups: dict[str, list[Verdict]] = {case.group: [] for case in catalogue()}
    for _, sides in pd.read_csv(results).groupby(KEY, sort=False):
        groups[sides["group"].iloc[0]].append(judge(sides))
    picture = page.with_suffix(".png")
    _plot(groups, picture)
    parts = {group: _table(verdicts) for group, verdicts in groups.items()}
    parts["lost"] = _table([verdict for verdicts in groups.values() for verdict in verdicts if verdict.is_bad])
    parts["plot"] = f"![The fastest peer's time over ours, in each case]({picture.name})"
    parts["machine"] = _machine()
    marked = re.compile(r"(<!-- begin (\w+) -->).*?(<!-- end \2 -->)", re.DOTALL)
    text = marked.sub(lambda found: f"{found[1]}\n\n{parts[found[2]]}\n\n{found[3]}", page.read_text("utf-8"))
    page.write_text(text, "utf-8")
