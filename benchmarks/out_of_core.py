"""Fit Parquet files several times larger than the workers' memory, on a local Dask cluster.

Reports the passes over the data, the peak resident memory, and the bytes that come back to the client.
Run ``python -m benchmarks.out_of_core``. It writes 5 GB to a temporary folder; ``--quick`` writes 30 MB.
"""

import argparse
import pickle
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
from distributed import Client, LocalCluster

import cvxrobust as cr

WORKERS, WORKER_LIMIT = 2, 600e6
COLUMNS = [f"x{j}" for j in range(50)]
TRUTH = np.linspace(-1, 1, len(COLUMNS))
FILE_ROWS = 20_000
MODELS = {"rsbn": cr.MRegressor(), "median": cr.MRegressor(cr.Quantile(0.5)), "mm": cr.MMRegressor()}


def write_file(folder, number):
    """Write rows with normal noise, of which a tenth is twenty times larger."""
    rng = np.random.default_rng([1, number])
    X = rng.normal(size=(FILE_ROWS, len(COLUMNS)))
    noise = rng.normal(size=FILE_ROWS) * np.where(rng.random(FILE_ROWS) < 0.1, 20, 1)
    path = Path(folder) / f"{number:05}.parquet"
    frame = pd.DataFrame(X, columns=COLUMNS).assign(y=X @ TRUTH + noise)
    frame.to_parquet(path, compression=None, use_dictionary=False)
    return path


@contextmanager
def peak_memory(pids):
    """Yield an array that ends up with each process's greatest resident size, read every 20 ms."""
    processes, peaks, done = [psutil.Process(pid) for pid in pids], np.zeros(len(pids)), threading.Event()

    def watch():
        while not done.wait(0.02):
            np.maximum(peaks, [process.memory_info().rss for process in processes], out=peaks)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peaks
    finally:
        done.set()
        watcher.join()


def measure(name, files):
    """Fit on a new cluster. Each graph that is sent to it counts as a pass."""
    received = []
    options = {"threads_per_worker": 1, "memory_limit": int(WORKER_LIMIT), "dashboard_address": None}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # its health checks need a free port
    with LocalCluster(n_workers=WORKERS, host="127.0.0.1", **options) as cluster, Client(cluster) as client:

        def metered(graph, keys, **kwargs):
            result = client.get(graph, keys, **kwargs)
            received.append(len(pickle.dumps(result)))
            return result

        frame = dd.read_parquet(files)
        pids = [psutil.Process().pid, *client.run(lambda: psutil.Process().pid).values()]
        with dask.config.set(scheduler=metered), peak_memory(pids) as peaks:
            start = time.perf_counter()
            model = MODELS[name].fit(frame[COLUMNS], frame["y"])
            seconds = time.perf_counter() - start
    size = sum(path.stat().st_size for path in files)
    return {
        "model": name,
        "rows": len(files) * FILE_ROWS,
        "data GB": round(size / 1e9, 2),
        "data / limit": round(size / (WORKERS * WORKER_LIMIT), 2),
        "status": model.status_,
        "passes": len(received),
        "to client MB": round(sum(received) / 1e6, 2),
        "worker peak MB": round(peaks[1:].max() / 1e6),
        "client peak MB": round(peaks[0] / 1e6),
        "largest error": round(np.abs(model.coef_ - TRUTH).max(), 4),
        "seconds": round(seconds, 1),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=["rsbn"])
    arguments = parser.parse_args()
    counts = [1, 4] if arguments.quick else [10, 75, 600]
    with tempfile.TemporaryDirectory() as folder:
        files = [write_file(folder, number) for number in range(counts[-1])]
        results = [measure(name, files[:count]) for name in arguments.models for count in counts]
    print(pd.DataFrame(results).to_string(index=False))


if __name__ == "__main__":
    main()
