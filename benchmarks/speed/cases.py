"""The catalogue of cases."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import cvxrobust as cr
from benchmarks.speed import ours
from benchmarks.speed.data import Data
from benchmarks.speed.peers import conic, lstsq, r, scikit_learn, skglm, statsmodels
from benchmarks.speed.task import Entrant, Task

Peers = dict[str, Entrant]

DELTA = 1.345
FIXED = {
    "RSBN": cr.RSBN(DELTA),
    "Huber": cr.Huber(DELTA),
    "l1": cr.L1(),
    "quantile": cr.Quantile(0.8),
    "dead zone": cr.DeadZone(0.5),
}
ESTIMATED = FIXED | {"RSBN": cr.RSBN(), "Huber": cr.Huber()}
BOTH = "lasso + constraints"

CLARABEL: Peers = {"Clarabel": conic.clarabel}
CONIC: Peers = CLARABEL | {"SCS": conic.scs}
SKLEARN: Peers = {"scikit-learn": scikit_learn.fit}
HUBER: Peers = SKLEARN | {"rlm": r.rlm}
ALL_HUBER: Peers = HUBER | {"statsmodels": statsmodels.rlm}
PFN: Peers = {"quantreg pfn": partial(r.quantreg, method="pfn")}
FN: Peers = {"quantreg fnb": partial(r.quantreg, method="fnb")}
BR: Peers = {"quantreg br": partial(r.quantreg, method="br")}
SFN: Peers = {"quantreg sfn": partial(r.quantreg, method="sfn")}
SKGLM: Peers = {"skglm": skglm.path}
LMROB: Peers = {"lmrob": r.lmrob}


@dataclass(frozen=True)
class Case:
    """``goals`` holds the least ratio of a peer's time to ours, and ``limit`` the seconds for one run of a peer.

    We get twice the limit, so that a loss can be measured.
    """

    job: str
    task: Task
    ours: Entrant
    peers: Peers
    goals: dict[str, float] = field(default_factory=dict)
    limit: float = 5.0
    least_runs: int = 1
    group: str = ""

    @property
    def labels(self) -> dict[str, str]:
        data = self.task.data
        described = (str(data), f"{data.rows}x{data.columns}") if self.ours is not ours.importing else ("-", "-")
        return dict(zip(("group", "job", "data", "size"), (self.group, self.job, *described), strict=True))


def _solve(loss: str, shape: str, data: Data, peers: Peers = CLARABEL, **options: Any) -> Case:
    return Case(f"solve {loss} + {shape}", Task(data, FIXED[loss], shape), ours.solve, peers, **options)


def _m(loss: str, data: Data, peers: Peers, **options: Any) -> Case:
    return Case(f"M {loss}", Task(data, ESTIMATED[loss]), ours.fit, peers, **options)


def _mm(data: Data, **options: Any) -> Case:
    return Case("MM", Task(data), ours.mm, LMROB, **options)


def _lasso(data: Data, path: int = 1, **options: Any) -> Case:
    job, entrant = ("M Huber + lasso", ours.fit) if path == 1 else (f"Huber + lasso, path of {path}", ours.path)
    return Case(job, Task(data, FIXED["Huber"], "lasso", path), entrant, SKGLM, **options)


def _goals() -> Iterator[Case]:
    small, medium, large, huge = Data(600, 15), Data(10**4, 20), Data(10**5, 20), Data(10**6, 20)
    for data, goal, peers, limit in [(small, 2, CONIC, 2), (medium, 50, CONIC, 4), (large, 200, CLARABEL, 40)]:
        for loss in FIXED:
            yield _solve(loss, BOTH, data, peers, goals={"Clarabel": goal}, limit=limit)
    yield _solve("l1", "constraints", large, goals={"Clarabel": 200}, limit=40)
    for data, goal, peers in [(small, 2, ALL_HUBER), (large, 4, ALL_HUBER), (Data(10**5, 100), 2, SKLEARN)]:
        yield from (_m(loss, data, peers, goals={"scikit-learn": goal}) for loss in ("RSBN", "Huber"))
    for loss in ("RSBN", "Huber"):
        yield _m(loss, huge, SKLEARN | {"lstsq": lstsq.fit}, goals={"scikit-learn": 4, "lstsq": 1}, limit=15)
    for data in (large, huge):
        for loss in ("l1", "quantile", "dead zone"):
            yield _m(loss, data, PFN, goals={"quantreg pfn": 4}, limit=15)
    for data in (Data(20000, 200), Data(2000, 2000), Data(500, 5000)):
        yield _lasso(data, 50, goals={"skglm": 2}, limit=15)
        yield _lasso(data, goals={"skglm": 2})
    for data, goal in [(small, 3), (medium, 5), (large, 10)]:
        yield _mm(data, goals={"lmrob": goal}, limit=15)
    cvxpy: Peers = {"import cvxpy": partial(ours.importing, module="cvxpy")}
    yield Case("import", Task(small), ours.importing, cvxpy, {"import cvxpy": 1 / 1.15}, limit=30, least_runs=5)


def _auto() -> Iterator[Case]:
    shapes = [
        ("trend filter", Data(1000, 1000, "signal")),
        ("trend filter", Data(20000, 20000, "signal")),
        ("total variation", Data(5000, 5000, "signal")),
        ("total variation", Data(300, 300)),
        ("lasso", Data(100, 1000)),
        ("group lasso", Data(150, 500)),
        ("group lasso", Data(1000, 50)),
        ("norm ball", Data(500, 100)),
        ("entropy", Data(500, 50)),
        ("PSD", Data(400, 100)),
        (BOTH, Data(50, 5)),
        (BOTH, Data(200, 50)),
    ]
    for shape, data in shapes:
        yield from (_solve(loss, shape, data, goals={"Clarabel": 1 / 1.25}) for loss in ("Huber", "l1"))


def _designs() -> Iterator[Case]:
    base = Data(30000, 20)
    variants = [replace(base, design=name) for name in ("correlated", "heavy-tailed", "badly scaled", "sorted")]
    variants += [Data(20000, 40, "dummies"), replace(base, fortran=True)]
    # lmrob's search on subsamples fails where a column is mostly zeros, so those designs have too few rows for it.
    for data in variants + [replace(base, outliers=share) for share in (0.0, 0.2, 0.4)]:
        yield _m("RSBN", data, HUBER)
        yield _m("l1", data, PFN | FN)
        yield _mm(replace(data, rows=2000 if data.design == "dummies" else 5000))
    for data in variants:
        yield _solve("RSBN", BOTH, replace(data, rows=3000))
    yield _mm(Data(5000, 20, outliers=0.2, leverage=True))
    yield _m("RSBN", Data(50000, 200, "sparse"), SKLEARN)
    yield _m("l1", Data(20000, 200, "sparse"), SFN)
    yield _mm(Data(2000, 20, "sparse"))
    yield _solve("RSBN", BOTH, Data(5000, 100, "sparse"))
    yield from (_lasso(Data(2000, 2000, design)) for design in ("correlated", "heavy-tailed", "sparse"))
    yield _lasso(Data(500, 2000, "correlated"), 50)
    for delta in (1e-3, 1e3):
        for name, loss in [("RSBN", cr.RSBN(delta)), ("Huber", cr.Huber(delta))]:
            yield Case(
                f"solve {name} + {BOTH}, delta {delta:g}", Task(Data(3000, 20), loss, BOTH), ours.solve, CLARABEL
            )
        yield Case(f"M Huber, delta {delta:g}", Task(Data(3000, 20), cr.Huber(delta)), ours.fit, CLARABEL)


def _sizes() -> Iterator[Case]:
    for data in (Data(100, 2), Data(1000, 10)):
        yield _m("RSBN", data, ALL_HUBER)
        yield _m("quantile", data, BR | FN | {"statsmodels": statsmodels.quantreg})
        yield _mm(data)
    yield _m("RSBN", Data(10**6, 2), SKLEARN)
    yield _m("l1", Data(10**6, 2), PFN)
    yield _mm(Data(200000, 2))
    yield _m("RSBN", Data(10000, 500), SKLEARN)
    yield _m("l1", Data(5000, 200), FN)
    yield _mm(Data(2000, 50))
    yield _lasso(Data(100, 20))


def _interfaces() -> Iterator[Case]:
    huber = partial(Task, loss=cr.Huber())
    frame: Peers = {"scikit-learn": scikit_learn.fit_frame}
    formula: Peers = {"statsmodels": statsmodels.formula}
    for n in (600, 30000):
        yield Case("M Huber, data frame", huber(Data(n, 15)), ours.fit_frame, frame)
        yield Case("M Huber, formula", huber(Data(n, 20, "dummies")), ours.fit_formula, formula)
        yield Case("M Huber, summary", huber(Data(n, 15)), ours.summary, {"statsmodels": statsmodels.summary})
    yield _m("Huber", Data(30000, 20, weighted=True), HUBER)
    yield Case("M Huber, bootstrap", huber(Data(600, 15)), ours.bootstrap, {"rlm": r.rlm_bootstrap})
    data = Data(3000, 20)
    path = Task(Data(1000, 200), FIXED["Huber"], "lasso", 50)
    yield Case("Huber + lasso, 5-fold CV", path, ours.cross_validate, {"skglm": skglm.cross_validate})
    yield Case("solve Huber + lasso, Parameter path of 50", path, ours.solve, SKGLM)
    for loss in ("Huber", "l1"):
        yield Case(f"M {loss} + {BOTH}", Task(data, FIXED[loss], BOTH), ours.fit, CLARABEL)
        yield Case(f"proximal {loss} + {BOTH}", Task(data, FIXED[loss], BOTH), ours.proximal, CLARABEL)
    yield Case("proximal RSBN", Task(data, FIXED["RSBN"]), ours.proximal, CLARABEL)
    yield Case(f"slsqp RSBN + {BOTH}", Task(data, FIXED["RSBN"], BOTH), ours.slsqp, CLARABEL)
    yield Case("MM, summary", Task(data), ours.mm_summary, {"lmrob": partial(r.lmrob, summarise=True)})
    yield from (Case(f"MM + {shape}", Task(data, shape=shape), ours.mm, LMROB) for shape in ("lasso", "constraints"))
    yield Case("S", Task(data), ours.s, {"lmrob.S": r.lmrob_s})
    yield Case("CM", Task(data), ours.cm, LMROB)
    yield Case("tau", Task(data), ours.tau, LMROB)


def _scaling() -> Iterator[Case]:
    for data in (Data(10**5, 20), Data(10**6, 20), Data(10**7, 20)):
        yield from (_m(loss, data, {}, limit=30) for loss in ("RSBN", "l1"))
        yield Case("MM", Task(data), ours.mm, {}, limit=30)


def catalogue() -> list[Case]:
    groups = {"goals": _goals(), "auto": _auto(), "wide": [*_designs(), *_sizes(), *_interfaces()]}
    return [replace(case, group=group) for group, cases in (groups | {"scaling": _scaling()}).items() for case in cases]


def quick(cases: list[Case]) -> list[Case]:
    """Return a small case, with no goal, for each way of calling us and the peers."""
    chosen: dict[Any, Case] = {}
    for case in cases:
        kind = (case.ours, *case.peers.values(), case.task.shape)
        chosen.setdefault(kind, replace(case, task=case.task.small(), goals={}, limit=60))
    return list(chosen.values())
