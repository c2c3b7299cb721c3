"""Check the cost model of bench/results/cluster.md: bytes and messages on up to 64 workers, time on two."""

import multiprocessing
import pickle
import time
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median
from typing import Any, NamedTuple
from unittest.mock import patch

from distributed import Client, LocalCluster

from bench import problems, report
from bench.report import cell, table
from mtlmnn import MultiTaskLMNN
from mtlmnn._dask.connection import Connection
from mtlmnn._dask.pool import divide
from mtlmnn._dask.remote_shards import ClusterThinSet

# Rows, columns and tasks.
CASES = {"four tasks": (60_000, 32, 4), "one task": (24_000, 32, 1), "thin factors": (12_800, 256, 128)}
WORKERS = (1, 2, 8, 64)
STEP_CALLS = ("evaluate", "gradient")
LINK_BYTES_PER_SECOND = 1e9 / 8
LOCAL = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
Result = dict[str, Any]


class Call(NamedTuple):
    name: str
    seconds: float
    client_cpu_seconds: float
    bytes: int
    messages: int


def _serve(n_workers: int, pipe: Any) -> None:
    # Many workers share a process. Their bytes and messages are the same, but their times mean nothing.
    with LocalCluster(n_workers=n_workers, processes=n_workers <= 2, memory_limit=0, **LOCAL) as cluster:
        pipe.send(cluster.scheduler_address)
        pipe.recv()


@contextmanager
def client_of(n_workers: int) -> Iterator[Client]:
    """The cluster runs apart from this process, so that its CPU time is the client's alone."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    (server := context.Process(target=_serve, args=(n_workers, theirs))).start()
    try:
        with Client(ours.recv(), direct_to_workers=True) as client:
            yield client
    finally:
        ours.send(None)
        server.join()


def modelled_bytes(case: tuple[int, int, int], n_workers: int, sizes: list[int] | None) -> int:
    """Of a step, both ways. `sizes` are the entries of the thin factors, the shared one first."""
    n_rows, d, n_tasks = case
    plan = divide([n_rows // n_tasks] * n_tasks, [1] * n_workers)
    if sizes is None:
        return 16 * d * d * sum(map(len, plan))
    return 8 * sum(sizes[0] + sum(sizes[1 + part.task] for part in parts) for parts in plan)


def measure_fit(client: Client, case: tuple[int, int, int], rounds: int) -> Result:
    rows, calls, sizes = problems.generate(*case, n_test=1).train, [], []
    ask, gradient = Connection.ask, ClusterThinSet.gradient

    def measured(connection: Connection, requests: list[Any]) -> list[bytes]:
        start, cpu = time.perf_counter(), time.process_time()
        replies = ask(connection, requests)
        seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
        messages = [request[-1] for request in requests] + replies
        calls.append(Call(pickle.loads(messages[0])[0], seconds, cpu, sum(map(len, messages)), len(messages)))
        return replies

    def noting_sizes(working_set: ClusterThinSet, factors: Any, *others: Any) -> Any:
        sizes.append([factor.size for factor in factors.blocks])
        return gradient(working_set, factors, *others)

    model = MultiTaskLMNN(tol=0, max_iter=10**6, max_anchors=None, n_jobs=1, client=client)
    model.set_params(callback=lambda record: record["round"] >= rounds)
    with patch.object(Connection, "ask", measured), patch.object(ClusterThinSet, "gradient", noting_sizes):
        start = time.perf_counter()
        model.fit(rows.X, rows.y, task=rows.task)
        seconds = time.perf_counter() - start
    steps = [call for call in calls if call.name in STEP_CALLS]
    n_workers = len(client.nthreads())
    return {
        "seconds": seconds,
        "waiting_seconds": sum(call.seconds for call in calls),
        "steps": len(steps),
        "objective": model.objective_,
        "bytes": median(call.bytes for call in steps),
        "modelled_bytes": median(modelled_bytes(case, n_workers, own) for own in sizes or [None]),
        "messages": median(call.messages for call in steps),
        "client_cpu": median(call.client_cpu_seconds for call in steps),
        "other_bytes": sum(
            call.bytes for call in calls if call.name not in (*STEP_CALLS, "load", "add_piece")
        ),
    }


def measure(rounds: int) -> Result:
    results: Result = {name: {} for name in CASES}
    for n_workers in WORKERS:
        with client_of(n_workers) as client:
            warm = problems.generate(6400, 4, n_test=1).train  # so that every worker has imported the package
            MultiTaskLMNN(client=client).fit(warm.X, warm.y)
            for name, case in CASES.items():
                report.progress(f"{name}: {n_workers} worker(s)")
                results[name][n_workers] = measure_fit(client, case, rounds)
    return results


def section(results: Result) -> str:
    rows = []
    for name, runs in results.items():
        one = runs[1]
        serial, work = one["seconds"] - one["waiting_seconds"], one["waiting_seconds"]
        for n_workers, run in runs.items():
            overhead = run["client_cpu"] + run["bytes"] / LINK_BYTES_PER_SECOND
            modelled = serial + work / n_workers + one["steps"] * overhead
            rows.append(
                [
                    name,
                    n_workers,
                    f"{run['bytes'] / 1e3:,.0f}",
                    f"{run['modelled_bytes'] / 1e3:,.0f}",
                    f"{run['messages']:.0f}",
                    cell(1e3 * run["client_cpu"]),
                    f"{run['other_bytes'] / run['bytes'] / run['steps']:.0%}",
                    run["steps"],
                    cell(run["objective"], ".6g"),
                    cell(run["seconds"] if n_workers <= 2 else None),
                    cell(modelled),
                ]
            )
    header = [
        "Problem",
        "Workers",
        "kB a step",
        "Modelled",
        "Messages",
        "Client's CPU, ms",
        "Other calls' bytes",
    ]
    note = (
        "Modelled seconds are an estimate. They assume a core for each worker, a 1 Gbit/s link to the "
        "client, and work that divides evenly. Other calls include fetching the targets for the callback."
    )
    return table("Steps", [*header, "Steps", "Objective", "Seconds", "Modelled"], rows, note)
