"""Fit from a Parquet folder and predict to another, while a worker is killed in each phase."""

import os
import signal
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

from bench import problems, report
from bench.processes import run_worker
from bench.report import table, verdict

COLUMNS, TASKS, PART_ROWS = 50, 8, 125_000
# The local model searches all the rows, which is too slow for more.
COMPARED_PARTS = 1
MIN_RATIO, MAX_POINTS = 4, 0.3
# Each phase of a command, by the name of its Dask tasks. Solving has actors instead.
PHASES = {
    "fit": {"counting": "mtlmnn-count", "drawing": "mtlmnn-drawn", "solving": None},
    "predict": {"predicting": "mtlmnn-write_part"},
}
SECONDS_INTO_A_PHASE = 3
Result = dict[str, Any]


def write_folders(folder: Path, n_rows: int, n_test: int) -> None:
    problem, generator = problems.generate(n_rows, COLUMNS, TASKS, n_test=n_test), np.random.default_rng(0)
    for name, rows in (("train", problem.train), ("test", problem.test)):
        (folder / name).mkdir()
        for number, begin in enumerate(range(0, len(rows), PART_ROWS)):
            own = rows[begin : begin + PART_ROWS]
            # With all of a double's digits in use, as in measured data.
            frame = pd.DataFrame(own.X + generator.normal(0, 1e-6, own.X.shape)).add_prefix("x")
            frame.assign(kind=own.y, site=own.task).to_parquet(
                folder / name / f"{number:05}.parquet", index=False
            )


def _busy_worker(dask_scheduler: Any, prefix: str | None) -> str | None:
    for address, worker in dask_scheduler.workers.items():
        if any(str(task.key).startswith(prefix) for task in worker.processing) if prefix else worker.actors:
            return address
    return None


@contextmanager
def killing_workers(client: Client, phases: dict[str, str | None]) -> Iterator[list[str]]:
    """Yields the phases in which a busy worker has been killed. Its nanny starts another."""
    killed, done = [], threading.Event()

    def watch() -> None:
        for phase, prefix in phases.items():
            since = None
            while not done.wait(0.2):
                if address := client.run_on_scheduler(_busy_worker, prefix=prefix):
                    since = since or time.monotonic()
                    if time.monotonic() > since + SECONDS_INTO_A_PHASE:
                        os.kill(client.run(os.getpid, workers=[address])[address], signal.SIGKILL)
                        killed.append(phase)
                        break

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield killed
    finally:
        done.set()
        watcher.join()


def command(*arguments: object) -> Result:
    report.progress(" ".join(["mtlmnn", *map(str, arguments)]))
    result = run_worker(
        "bench.cluster.command", {"arguments": list(map(str, arguments))}, os.cpu_count() or 1
    )
    if result["status"] != "done":
        raise RuntimeError(result)
    return result


def percent_wrong(parts: list[Path]) -> tuple[float, int]:
    answers = pd.concat(map(pd.read_parquet, parts))
    return 100 * float((answers["prediction"] != answers["kind"]).mean()), len(answers)


def measure_model(folder: Path) -> Result:
    fit = ["fit", folder / "train", "--label", "kind", "--task", "site", "--no-tune"]
    remote = {
        "fit": [*fit, "-o", folder / "remote.npz"],
        "predict": [
            "predict",
            folder / "remote.npz",
            folder / "test",
            "--keep",
            "kind",
            "-o",
            folder / "answers",
        ],
    }
    result: Result = {}
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, Client(cluster) as client:
        for name, arguments in remote.items():
            client.wait_for_workers(2)
            with killing_workers(client, PHASES[name]) as killed:
                result[name] = command(*arguments, "--scheduler", cluster.scheduler_address) | {
                    "killed": killed
                }
    answers, compared = (
        sorted((folder / "answers").iterdir()),
        sorted((folder / "test").iterdir())[:COMPARED_PARTS],
    )
    result["local fit"] = command(*fit, "-o", folder / "local.npz")
    command("predict", folder / "local.npz", *compared, "--keep", "kind", "-o", folder / "local.parquet")
    return result | {
        "all": percent_wrong(answers),
        "cluster": percent_wrong(answers[:COMPARED_PARTS]),
        "local": percent_wrong([folder / "local.parquet"]),
    }


def measure(n_rows: int, n_test: int) -> Result:
    with tempfile.TemporaryDirectory() as name:
        write_folders(folder := Path(name), n_rows, n_test)
        megabytes = {
            command: sum(part.stat().st_size for part in (folder / own).iterdir()) / 1e6
            for command, own in (("fit", "train"), ("predict", "test"), ("local fit", "train"))
        }
        return {"rows": n_rows, "megabytes": megabytes} | measure_model(folder)


def section(result: Result) -> str:
    ratios = {own: result["megabytes"][own] / result[own]["megabytes"] for own in (*PHASES, "local fit")}
    rows = [
        [
            own,
            f"{run['seconds']:.0f}",
            f"{run['megabytes']:,.0f}",
            f"{ratio:.1f}",
            ", ".join(run.get("killed", [])),
        ]
        for own, ratio in ratios.items()
        for run in [result[own]]
    ]
    (error, n_compared), (local, _), (overall, n_answers) = result["cluster"], result["local"], result["all"]
    all_killed = all(result[own]["killed"] == list(phases) for own, phases in PHASES.items())
    note = (
        f"On {n_compared:,} test rows the cluster's model errs {error:.2f}%, and the local one {local:.2f}%. "
        f"At most {MAX_POINTS} points worse: {verdict(error - local <= MAX_POINTS)}. "
        f"On all {n_answers:,} it errs {overall:.2f}%. Data at least {MIN_RATIO} times the client's peak: "
        f"{verdict(min(ratios[own] for own in PHASES) >= MIN_RATIO)}. "
        f"A kill in each phase: {verdict(all_killed)}."
    )
    title = f"{result['rows']:,} × {COLUMNS} in {result['megabytes']['fit']:,.0f} MB of Parquet"
    return table(
        title, ["Command", "Seconds", "Client's peak, MB", "Data over peak", "Killed while"], rows, note
    )
