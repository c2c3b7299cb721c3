"""Fits from pairs in a fresh process, timed in CPU seconds. It also runs in metric-learn's environment."""

import json
import sys
import time
import warnings
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from bench.processes import peak_megabytes

Fit = Callable[[np.ndarray, np.ndarray, np.ndarray], Any]


def _fitter(solver: str) -> Fit:
    if solver == "IdealizedKernel":
        ours = import_module("mtlmnn").IdealizedKernel
        return lambda X, similar, dissimilar: ours().fit(X, similar=similar, dissimilar=dissimilar)
    peer = getattr(import_module("metric_learn"), solver)
    return lambda X, similar, dissimilar: peer(random_state=0).fit(
        X[np.vstack([similar, dissimilar])], np.repeat([1, -1], [len(similar), len(dissimilar)])
    )


def race(solver: str, folder: str, n_splits: int, time_limit: float) -> dict[str, Any]:
    """Begins no further split once the time is spent, and stops none. The maps A take rows X to X @ A."""
    fit = _fitter(solver)
    fit(np.random.default_rng(0).normal(size=(8, 2)), *np.arange(8).reshape(2, 2, 2))  # first-call costs
    fits: list[dict[str, Any]] = []
    while len(fits) < n_splits and sum(own["seconds"] for own in fits) < time_limit:
        with np.load(Path(folder) / f"{len(fits)}.npz") as stored:
            given = dict(stored)
        start = time.process_time()
        model = fit(**given)
        seconds = time.process_time() - start
        fits.append({"seconds": seconds, "map": model.transform(np.eye(given["X"].shape[1])).tolist()})
    return {"fits": fits}


def growth(n_rows: int, n_pairs: int) -> dict[str, Any]:
    """A default fit, and the cost of a step as the difference between fits of 25 steps and of 5."""
    from bench.pairs import random_pairs
    from bench.problems import generate
    from mtlmnn import IdealizedKernel

    rows = generate(n_rows, 50, n_test=1).train
    X, pairs = rows.X.astype(np.float64), random_pairs(rows.y, n_pairs // 2, seed=0)

    def seconds(model: IdealizedKernel) -> float:
        start = time.process_time()
        model.fit(X, **pairs)
        return time.process_time() - start

    model = IdealizedKernel()
    result = {"seconds": seconds(model), "steps": model.n_iter_, "gap": model.dual_gap_}
    short, long = (seconds(IdealizedKernel(nu=model.nu_, tol=0, max_iter=steps)) for steps in (5, 25))
    return result | {"step_seconds": (long - short) / 20, "peak_mb": peak_megabytes()}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    request = json.loads(sys.argv[1])
    print(json.dumps({"race": race, "growth": growth}[request.pop("probe")](**request)))
