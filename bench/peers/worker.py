"""One fit in a fresh process. It sees only training rows, and leaves its maps in files to be scored."""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench.peers.solvers import SOLVERS, Solver
from bench.processes import limit_time, peak_megabytes


class Recorder:
    """A stopwatch that stands still while maps are saved. Saved maps outlive a time limit."""

    def __init__(self, folder: Path, spacing: float) -> None:
        self.folder, self.spacing = folder, spacing
        self.n_saved, self.last_saved = 0, 0.0
        self.start = time.perf_counter()

    def seconds(self) -> float:
        return time.perf_counter() - self.start

    def offer(self, read_maps: Callable[[], np.ndarray]) -> None:
        if self.seconds() >= self.spacing * self.last_saved:
            self.save(read_maps)

    def save(self, read_maps: Callable[[], np.ndarray]) -> float:
        self.last_saved = self.seconds()
        unfinished = self.folder / "unfinished.npz"
        np.savez(unfinished, seconds=self.last_saved, maps=read_maps())
        unfinished.replace(self.folder / f"maps-{self.n_saved:05}.npz")
        self.n_saved += 1
        self.start = time.perf_counter() - self.last_saved
        return self.last_saved


def warm_up(solver: Solver) -> None:
    """Keep imports and first-call costs out of every solver's time."""
    X = np.random.default_rng(0).normal(size=(24, 3))
    tasks = [np.arange(24) // 12] if solver.joins_tasks else []
    solver.fit(X, np.arange(24) % 2, None, *tasks)


def fit_tasks(
    solver: Solver, rows: dict[str, np.ndarray], recorder: Recorder | None, **settings: Any
) -> tuple[np.ndarray, float | None]:
    """One map for each task, and the widest gap. Single-task solvers take the tasks one after another."""
    X, y, task = rows["X"], rows["y"], rows.get("task")
    if solver.joins_tasks:
        return solver.fit(X, y, recorder and recorder.offer, task)
    if task is None:
        parts = [(X, labels) for labels in y.reshape(len(X), -1).T]
    else:
        parts = [(X[task == t], y[task == t]) for t in np.unique(task)]
    maps = [np.eye(X.shape[1])] * len(parts)

    def offer(position: int, read_map: Callable[[], np.ndarray]) -> None:
        recorder.offer(lambda: np.stack([*maps[:position], read_map(), *maps[position + 1 :]]))

    gaps = []
    for position, part in enumerate(parts):
        maps[position], gap = solver.fit(*part, recorder and partial(offer, position), **settings)
        gaps.append(gap)
    return np.stack(maps), None if None in gaps else float(max(gaps))


def main(request: dict[str, Any]) -> dict[str, Any]:
    solver = SOLVERS[request["solver"]]
    with np.load(request["rows"]) as stored:
        rows = dict(stored)
    warm_up(solver)
    before = peak_megabytes()
    limit_time(request["time_limit"])
    # Scoring is dear and peers take hundreds of iterations, so their points lie 25% apart in time.
    recorder = Recorder(Path(request["folder"]), spacing=1.25 if solver.environment else 1.0)
    maps, gap = fit_tasks(solver, rows, recorder if request["trace"] else None, **request["settings"])
    seconds = recorder.save(lambda: maps)
    limit_time(0)
    return {"seconds": seconds, "gap": gap, "peak_mb": peak_megabytes(), "before_mb": before}


if __name__ == "__main__":
    print(json.dumps(main(json.loads(sys.argv[1]))))
