"""One fit in a fresh process, with its time, peak memory, gap and test error."""

import json
import resource
import sys
import time
import tracemalloc
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegressionCV

from bench import problems
from bench.knn import percent_wrong, prediction_errors
from bench.problems import Problem, Rows
from bench.processes import limit_time, peak_megabytes
from mtlmnn import MultiTaskLMNNClassifier


def _fit(model: Any, train: Rows) -> None:
    model.fit(train.X, train.y, task=train.task)


def _test_error(model: Any, problem: Problem) -> float:
    test = problem.test
    return float(np.mean(prediction_errors(model.predict(test.X, task=test.task), test)))


def measure(model: Any, problem: Problem) -> dict[str, Any]:
    before, start, cpu_start = peak_megabytes(), time.perf_counter(), time.process_time()
    _fit(model, problem.train)
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    limit_time(0)
    return {
        "seconds": seconds,
        "busy_cores": cpu_seconds / seconds,
        "before_mb": before,
        "peak_mb": peak_megabytes(),
        "objective": float(model.objective_),
        "gap": float(model.dual_gap_),
        "rounds": len(model.history_),
        "streamed_rounds": sum(bool(record["streamed"]) for record in model.history_),
        "most_pairs": max(int(record["n_pairs"]) for record in model.history_),
        "anchors": int(model.n_anchors_),
        "sampled": bool(model.sampled_),
        "error": _test_error(model, problem),
    }


def watch_arrays(model: Any, problem: Problem) -> dict[str, Any]:
    """Also find the largest block that the fit holds after any round. Tracing slows the fit."""
    sizes = []
    model.set_params(callback=lambda _: sizes.extend(t.size for t in tracemalloc.take_snapshot().traces))
    tracemalloc.start()
    return measure(model, problem) | {"largest_block_mb": max(sizes) / 1e6}


def logistic(_: Any, problem: Problem) -> dict[str, Any]:
    """A rival, with its penalty chosen on three folds."""
    start = time.perf_counter()
    model = LogisticRegressionCV(Cs=[1, 10, 100], cv=3).fit(problem.train.X, problem.train.y)
    error = percent_wrong(model.predict(problem.test.X), problem.test.y)
    return {"seconds": time.perf_counter() - start, "peak_mb": peak_megabytes(), "error": error}


def expect_refusal(model: Any, problem: Problem) -> dict[str, Any]:
    # If the refusal is missing, fail here and spare the machine.
    resource.setrlimit(resource.RLIMIT_AS, (8 * 2**30, 8 * 2**30))
    start, message = time.perf_counter(), None
    try:
        _fit(model, problem.train)
    except (MemoryError, ValueError) as error:
        message = str(error)
    return {"seconds": time.perf_counter() - start, "peak_mb": peak_megabytes(), "refusal": message}


def main(request: dict[str, Any]) -> dict[str, Any]:
    problem = problems.load(request["problem"], request["data"])
    if request["random_labels"]:
        labels = np.random.default_rng(0).permutation(problem.train.y)
        problem = replace(problem, train=replace(problem.train, y=labels))
    if request["memmap"]:
        np.save(request["x_file"], problem.train.X)
        problem = replace(problem, train=replace(problem.train, X=np.load(request["x_file"], mmap_mode="r")))
    # First-call costs would make small cases look dear, and so flatter the ratios.
    _fit(MultiTaskLMNNClassifier(), problems.generate(100, 4, n_test=1).train)
    limit_time(request["time_limit"])
    probes = {"measure": measure, "arrays": watch_arrays, "refusal": expect_refusal, "logistic": logistic}
    result = probes[request["probe"]](MultiTaskLMNNClassifier(random_state=0, **request["settings"]), problem)
    return result | {"x_mb": problem.train.X.size * problem.train.X.dtype.itemsize / 1e6}


if __name__ == "__main__":
    print(json.dumps(main(json.loads(sys.argv[1]))))
