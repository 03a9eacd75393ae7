"""Running several backends on one problem, side by side."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import cvxpy as cp
import numpy as np

from cvxrobust._cvxpy.results import assign, flat_value, values_kept
from cvxrobust.losses import Array
from cvxrobust.solvers.auto import run_auto
from cvxrobust.solvers.backends import OWN_BACKENDS, Answer, Job, backend_name
from cvxrobust.solvers.optimality import violation_of
from cvxrobust.solvers.reading.read_problem import minimand
from cvxrobust.solvers.result import UnsuitableBackend
from cvxrobust.solvers.solution import OPTIMALITY_LIMIT
from cvxrobust.solvers.threads import single_threaded_blas

if TYPE_CHECKING:
    import pandas as pd

_FORMATS = {
    "seconds": ".3g",
    "iterations": ".0f",
    "objective": ".10g",
    "violation": ".1e",
    "optimality": ".1e",
    "distance": ".1e",
}
_PLOT_FLOOR = 1e-16  # where a logarithmic axis shows zero


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The backends' answers to one problem. It prints as a table.

    Attributes
    ----------
    table : pandas.DataFrame
        A row for each backend, labelled with its name. The columns are ``backend``, ``status``, ``seconds`` (with
        reading or compiling, without the check), ``iterations``, ``objective``, ``violation`` (the largest, in the
        constraint's own units), ``optimality`` (as in `Result`), ``distance`` (from the best answer, as a share of its
        length) and ``note``.
    """

    table: "pd.DataFrame"

    def __repr__(self) -> str:
        shown = self.table.drop(columns=["backend", "note"])
        for name, style in _FORMATS.items():
            shown[name] = ["-" if np.isnan(value) else format(value, style) for value in shown[name]]
        notes = [f"{name}: {note}" for name, note in self.table["note"].items() if note]
        return "\n".join([shown.to_string(), *notes])

    def plot(self) -> Any:
        """Draw each backend's time beside its optimality (or its distance, if there is none). Return the figure."""
        import matplotlib.pyplot as plt

        table, places = self.table, np.arange(len(self.table))
        measure = "optimality" if table["optimality"].notna().any() else "distance"
        colours = np.where(table["status"] == cp.OPTIMAL, "tab:blue", "tab:red")
        figure, axes = plt.subplots(1, 2, sharey=True, figsize=(9, 1.4 + 0.4 * len(table)), layout="constrained")
        for axis, name in zip(axes, ("seconds", measure), strict=True):
            axis.scatter(table[name].clip(_PLOT_FLOOR, 1 / _PLOT_FLOOR), places, c=colours, zorder=3)
            axis.set(xscale="log", xlabel=name)
            axis.tick_params(axis="x", which="minor", labelbottom=False)
            axis.grid(alpha=0.3)
        axes[1].set_xlabel(f"{measure} (zero is drawn at {_PLOT_FLOOR:g})")
        if measure == "optimality":
            axes[1].axvline(OPTIMALITY_LIMIT, color="grey", linestyle="--", label='limit for "optimal"')
            axes[1].legend(loc="lower right", bbox_to_anchor=(1, 1), frameon=False)
        decades = np.log10(axes[0].get_xlim())
        axes[0].set_xlim(10 ** np.floor(decades[0]), 10 ** np.ceil(decades[1]))
        axes[0].set_yticks(places, table["backend"] + " (" + table["status"] + ")")
        axes[0].set_ylim(len(table) - 0.5, -0.5)
        return figure


@single_threaded_blas()
def compare(
    problem: cp.Problem, backends: Iterable[str] | None = None, *, time_limit: float | None = 60.0
) -> Comparison:
    """Solve a problem with several backends, each from a cold start. The problem is left as it was found.

    Parameters
    ----------
    problem : cvxpy.Problem
    backends : list of str, optional
        By default, every installed backend that can take the problem. One that is named but cannot has the status
        "unsuitable"; one that fails has "solver_error".
    time_limit : float or None, default 60
        Seconds for each backend. One that is stopped by it has the status "user_limit".

    Returns
    -------
    Comparison
    """
    import pandas as pd
    import scipy.optimize  # noqa: F401 - now, so that the time of "slsqp" does not include it

    if backends is None:
        names = [*OWN_BACKENDS, *cp.installed_solvers()]
    else:
        names = list(dict.fromkeys(map(backend_name, [backends] if isinstance(backends, str) else backends)))
    if not names:
        raise ValueError("backends is empty. Name at least one, or leave it out to compare them all.")
    judge = Job(problem, None, time_limit, warm=False)
    answers = {name: _attempt(judge, name) for name in names}
    if backends is None and any(answer.status != "unsuitable" for answer in answers.values()):
        answers = {name: answer for name, answer in answers.items() if answer.status != "unsuitable"}
    table = pd.DataFrame([_row(problem, name, answer) for name, answer in answers.items()], index=list(answers))
    table = table.astype(dict.fromkeys(_FORMATS, float))
    table["distance"] = _distances(judge, list(answers.values()), table.pop("minimand").to_numpy())
    return Comparison(table)


def _attempt(judge: Job, name: str) -> Answer:
    """Run a backend on a twin of the problem, which shares its variables but none of its caches."""
    began = time.perf_counter()
    twin = cp.Problem(judge.problem.objective, judge.problem.constraints)
    try:
        job = Job(twin, None, judge.time_limit, warm=False)
        if name in OWN_BACKENDS and job.folded is not None:
            _ = job.folded.rest  # compiled now, so that it counts as reading
        reading = time.perf_counter() - began if name in (*OWN_BACKENDS, "auto") else 0.0
        job.reference = judge.reference
        answer = run_auto(job) if name == "auto" else job.run(name, {})
    except UnsuitableBackend as error:
        return Answer(name, "unsuitable", seconds=np.nan, reason=str(error))
    except Exception as error:  # third-party solvers fail in every way, and each failure is a finding
        return Answer(name, cp.SOLVER_ERROR, seconds=np.nan, reason=f"{type(error).__name__}: {error}")
    answer = replace(answer, seconds=answer.seconds + reading)
    if answer.seconds > (judge.time_limit or np.inf):
        return replace(answer, reason=f"It passed the time limit of {judge.time_limit:g} s.")
    return answer


def _row(problem: cp.Problem, name: str, answer: Answer) -> dict[str, Any]:
    objective = violation = least = np.nan
    if answer.values:
        variables = problem.variables()
        constraints = problem.constraints + [constraint for variable in variables for constraint in variable.domain]
        with values_kept(variables), np.errstate(all="ignore"):
            assign(variables, answer.values)
            objective, least = float(problem.objective.value), float(flat_value(minimand(problem).value)[0])
            violation = max(map(violation_of, constraints), default=0.0)
    return {
        "backend": name,
        "status": answer.status,
        "seconds": answer.seconds,
        "iterations": answer.iterations,
        "objective": objective,
        "violation": violation,
        "optimality": answer.optimality,
        "distance": np.nan,
        "note": answer.reason or "",
        "minimand": least,
    }


def _distances(judge: Job, answers: list[Answer], objectives: Array) -> list[float]:
    """Return the distances from Newton's certified answer or, without one, from the best that is called optimal."""
    variables = judge.problem.variables()
    points = [
        np.concatenate([flat_value(answer.values[variable.id]) for variable in variables]) if answer.values else None
        for answer in answers
    ]
    best: Array | None
    if not isinstance(judge.reference, str):
        best = judge.reference.x[: sum(variable.size for variable in variables)]
    else:
        ranks = [(answer.status != cp.OPTIMAL, np.isnan(f), f) for answer, f in zip(answers, objectives, strict=True)]
        best = points[ranks.index(min(ranks))]
    if best is None:
        return [np.nan] * len(points)
    length = np.linalg.norm(best) or 1.0
    return [np.nan if point is None else float(np.linalg.norm(point - best) / length) for point in points]
