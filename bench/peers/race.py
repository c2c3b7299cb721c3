"""Run the solvers on one problem: traces first, then timed runs in turn."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from bench.knn import task_errors
from bench.peers.solvers import LMNN_PEERS, SOLVERS
from bench.problems import Problem
from bench.processes import run_worker
from bench.report import cell, progress

FAR_SLOWER = 2.0  # a peer that takes this many times the fastest one's time runs only once
Run = dict[str, Any]


@dataclass
class Race:
    problem: Problem
    pythons: dict[str, Path]  # solver -> interpreter
    time_limit: float
    n_threads: int

    def run(self, repeats: int, traces: bool) -> dict[str, Any]:
        """The Euclidean error, and for each solver its timed `runs` and its `traces`."""
        entries = {name: {"runs": [], "traces": [], "time_limit": self.time_limit} for name in self.pythons}
        for name, entry in entries.items() if traces else ():
            # The time to match a peer's error comes from our default traces, so it needs a median too.
            for _ in range(repeats if name in ("lmnn", "mtlmnn") else 1):
                traced = self._fit(name, trace=True) if SOLVERS[name].has_hook else self._restarts(name)
                entry["traces"].append(traced.pop("points"))
                if traced["status"] != "done":
                    entry["runs"].append(traced)
                    break
        for _ in range(repeats):
            for name, entry in entries.items():
                if _needs_another_run(name, entries):
                    entry["runs"].append(self._fit(name))
        identity = np.eye(self.problem.train.X.shape[1])
        return {"euclidean": self._error([identity] * len(self.problem.train.by_task())), "solvers": entries}

    def _error(self, maps: list[np.ndarray]) -> float:
        train, test = self.problem.train, self.problem.test
        return float(task_errors(dict(zip(train.by_task(), maps, strict=True)), train, test).mean())

    def _fit(self, name: str, trace: bool = False, time_limit: float | None = None, **settings: Any) -> Run:
        train = self.problem.train
        with tempfile.TemporaryDirectory() as folder:
            rows = Path(folder) / "rows.npz"
            tasks = {} if train.task is None else {"task": train.task}
            np.savez(rows, X=train.X.astype(np.float64), y=train.y, **tasks)
            request = {"solver": name, "rows": str(rows), "folder": folder, "trace": trace}
            request |= {"time_limit": time_limit or self.time_limit, "settings": settings}
            run = run_worker("bench.peers.worker", request, self.n_threads, self.pythons[name])
            run["points"] = []
            for file in sorted(Path(folder).glob("maps-*.npz")):
                with np.load(file) as saved:
                    run["points"].append([float(saved["seconds"]), self._error(list(saved["maps"]))])
        if run["points"]:
            run["error"] = run["points"][-1][1]
        kind = "trace" if trace or settings else "run"
        progress(f"  {name} {kind}: {run['status']}, {cell(run.get('seconds'))} s, {cell(run.get('error'))}%")
        return run

    def _restarts(self, name: str) -> Run:
        """Trace a solver without a hook by growing iteration limits, for half the time limit in all."""
        points, left = [], self.time_limit / 2
        for max_iterations in (1, 3, 9, 27, 81):
            run = self._fit(name, time_limit=left, max_iterations=max_iterations)
            points += run["points"]
            left -= run.get("seconds", left)
            if left <= 0 or left < run["seconds"]:
                break
        return {"status": "done", "points": points}


def median_of(entry: dict[str, Any] | None, field: str) -> float | None:
    """Over a solver's timed runs; None unless all of them finished."""
    runs = entry["runs"] if entry else []
    finished = runs and all(run["status"] == "done" and run[field] is not None for run in runs)
    return median(run[field] for run in runs) if finished else None


def _needs_another_run(name: str, entries: dict[str, Any]) -> bool:
    if not entries[name]["runs"]:
        return True
    if (seconds := median_of(entries[name], "seconds")) is None:
        return False
    # PyLMNN's time enters a ratio even where it is not the fastest.
    if SOLVERS[name].environment is None or name == "pylmnn":
        return True
    peer_times = [median_of(entries.get(peer), "seconds") for peer in LMNN_PEERS]
    return seconds <= FAR_SLOWER * min(filter(None, peer_times), default=seconds)
