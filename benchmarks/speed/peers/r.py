"""R's rlm, quantreg and lmrob, timed inside one R process that reads the data from binary files."""

import atexit
import shutil
import subprocess
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import cvxrobust as cr
from benchmarks.speed.data import arrays, dense, with_ones
from benchmarks.speed.objectives import MM, MM_CUTOFF, S_CUTOFF, Convex, MScale, Scaled, as_huber
from benchmarks.speed.ours import RESAMPLES
from benchmarks.speed.task import Side, Task, Timed

# lmrob rounds its constants, which would show as a gap in the scale.
TUNING = f"tuning.chi = {S_CUTOFF}, tuning.psi = {MM_CUTOFF}"


@cache
def _server() -> Any:
    if not shutil.which("Rscript"):
        raise ModuleNotFoundError("Rscript")
    command = ["Rscript", "--vanilla", str(Path(__file__).with_name("server.R"))]
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    atexit.register(server.kill)
    return server


def evaluate(code: str) -> Timed:
    """Run R code that gives a vector of numbers."""
    server = _server()
    try:
        print(f"{{{code}}}", file=server.stdin, flush=True)
        _, status, *words = next(line for line in server.stdout if line.startswith("reply")).split()
    except BaseException:  # R is still at work, or dead
        server.kill()
        _server.cache_clear()
        raise
    if status != "done":
        raise ModuleNotFoundError(code) if status == "missing" else RuntimeError(" ".join(words))
    return Timed(float(words[0]), np.array([word.replace("NA", "nan") for word in words[1:]], dtype=float))


def _side(task: Task, package: str, code: str, objective: Any, tolerances: tuple[Any, ...] = (None,)) -> Side:
    evaluate(f"loadNamespace('{package}'); NULL")
    X, y, weights = arrays(task.data)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data")
        np.concatenate([with_ones(dense(X)).T.ravel(), y, [] if weights is None else weights]).tofile(path)
        evaluate(f"read_data('{path.as_posix()}', {len(y)}, {X.shape[1] + 1}); gc(); NULL")
    return Side(lambda tolerance: evaluate(code.replace("TOLERANCE", str(tolerance))), objective, tolerances)


def rlm(task: Task, before: str = "") -> Side:
    weights = ", weights = w, wt.method = 'case'" if task.data.weighted else ""
    code = f"fit <- function(X, y) MASS::rlm(X, y, acc = TOLERANCE, maxit = 500{weights})$coef; {before} fit(X, y)"
    return _side(task, "MASS", code, Scaled(as_huber(task)), (1e-4, 1e-5, 1e-7))


def rlm_bootstrap(task: Task) -> Side:
    return rlm(task, f"replicate({RESAMPLES}, {{i <- sample(length(y), replace = TRUE); fit(X[i, ], y[i])}});")


def quantreg(task: Task, method: str) -> Side:
    """It has no dead zone, and solves l1 in its place."""
    task = replace(task, loss=cr.L1()) if isinstance(task.loss, cr.DeadZone) else task
    # The sparse method's default work space is too small for a Gram matrix that is full.
    data = "S, y, control = list(tmpmax = ncol(X)^2)" if method == "sfn" else "X, y"
    code = f"quantreg::rq.fit.{method}({data}, tau = {getattr(task.loss, 'tau', 0.5)})$coef"
    side = _side(task, "quantreg", code, Convex(task))
    if method == "sfn":
        evaluate("S <- SparseM::as.matrix.csr(X); NULL")
    return side


def lmrob(task: Task, summarise: bool = False) -> Side:
    """It has no penalties or constraints, and fits without them. Only the summary pays for a covariance."""
    code = f"m <- robustbase::lmrob.fit(X, y, robustbase::lmrob.control(cov = 'none', {TUNING}))"
    if summarise:
        code = f"m <- robustbase::lmrob(y ~ X - 1, {TUNING}); capture.output(summary(m))"
    return _side(task, "robustbase", f"{code}; c(m$coefficients, m$scale)", MM(Task(task.data)))


def lmrob_s(task: Task) -> Side:
    code = f"robustbase::lmrob.S(X, y, robustbase::lmrob.control({TUNING}))$coef"
    return _side(task, "robustbase", code, MScale(task))


def version(package: str) -> str:
    """Return the version of a package; that of "base" is R's own."""
    return ".".join(f"{part:.0f}" for part in evaluate(f"unlist(packageVersion('{package}'))").answer)
