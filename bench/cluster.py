"""Time two one-thread Dask workers against one, and estimate where 16 and 256 would stop helping."""

import pickle
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import median
from typing import Any, NamedTuple
from unittest.mock import patch

from distributed import Client, LocalCluster

from bench import problems, report
from bench.report import cell, table, verdict
from mtlmnn import MultiTaskLMNN
from mtlmnn._cluster.connection import Connection
from mtlmnn._cluster.plan import divide

CASES = {"four-tasks": (4, 1.0), "one-task": (1, 0.4)}  # tasks, and the share of --rows and --seconds
AIM = 1.7
LINK_BYTES_PER_SECOND = 1e9 / 8
Result = dict[str, Any]


class Call(NamedTuple):
    name: str
    seconds: float
    client_cpu_seconds: float
    bytes: int


@contextmanager
def local_client(n_workers: int) -> Iterator[Client]:
    with (
        LocalCluster(
            n_workers=n_workers, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        Client(cluster, direct_to_workers=True) as client,
    ):
        yield client


def recorded_fit(
    client: Client, rows: problems.Rows, stop: Callable[[Result], bool]
) -> tuple[Any, list[Call]]:
    """A fit that only `stop` ends, and every call that it made to the workers."""
    calls, ask = [], Connection.ask

    def measured(connection: Connection, requests: list[Any]) -> list[bytes]:
        start, cpu = time.perf_counter(), time.process_time()
        replies = ask(connection, requests)
        seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
        messages = [request[-1] for request in requests] + replies
        calls.append(Call(pickle.loads(messages[0])[0], seconds, cpu, sum(map(len, messages))))
        return replies

    model = MultiTaskLMNN(tol=0, max_iter=10**6, max_anchors=None, n_jobs=1, client=client, callback=stop)
    with patch.object(Connection, "ask", measured):
        return model.fit(rows.X, rows.y, task=rows.task), calls


def measure(client: Client, rows: problems.Rows, n_tasks: int, stop: Callable[[Result], bool]) -> Result:
    # With so few rows a step is all messages. This also has the workers import the package.
    _, calls = recorded_fit(client, rows[: 40 * n_tasks], lambda record: record["evaluations"] >= 200)
    idle = [call for call in calls if call.name == "evaluate"]
    start = time.perf_counter()
    model, calls = recorded_fit(client, rows, stop)
    seconds = time.perf_counter() - start
    steps = [call for call in calls if call.name == "evaluate"]
    return {
        "seconds": seconds,
        "waiting_seconds": sum(call.seconds for call in calls),
        "rounds": model.n_iter_,
        "steps": len(steps),
        "objective": model.objective_,
        "gap": model.dual_gap_,
        "bytes_per_step": median(call.bytes for call in steps),
        "latency": median(call.seconds for call in idle),
        "client_cpu_per_step": median(call.client_cpu_seconds for call in idle),
    }


def run_case(n_rows: int, n_features: int, n_tasks: int, seconds: float) -> Result:
    """One worker runs whole rounds until `seconds` have passed. Two then run as many rounds."""
    rows = problems.generate(n_rows, n_features, n_tasks, n_test=1).train
    with local_client(1) as client:
        one = measure(client, rows, n_tasks, lambda record: record["seconds"] >= seconds)
    with local_client(2) as client:
        two = measure(client, rows, n_tasks, lambda record: record["round"] >= one["rounds"])
    return {"rows": n_rows, "columns": n_features, "tasks": n_tasks, "one": one, "two": two}


def estimate(case: Result, n_workers: int) -> list[object]:
    one, two, n_tasks = case["one"], case["two"], case["tasks"]

    def traffic(workers: int) -> float:
        parts = sum(map(len, divide([case["rows"] // n_tasks] * n_tasks, [1] * workers)))
        return parts * one["bytes_per_step"] / n_tasks

    def messages(workers: int) -> float:
        """The client handles its workers' messages one after another, over one link."""
        handling = (workers - 1) * two["client_cpu_per_step"] / 2
        return one["latency"] + handling + traffic(workers) / LINK_BYTES_PER_SECOND

    step = one["seconds"] / one["steps"]
    work = max(one["waiting_seconds"] / one["steps"] - one["latency"], 1e-9)
    serial = (one["seconds"] - one["waiting_seconds"]) / one["steps"]
    # Half as many workers take work / n_workers longer for each step, and send fewer messages.
    break_even = n_workers * (messages(n_workers) - messages(n_workers // 2))
    return [
        n_workers,
        cell(traffic(n_workers) / 1e6),
        cell(1e3 * messages(n_workers)),
        cell(step / (serial + work / n_workers + messages(n_workers))),
        f"{break_even:.2g} s, or {float(format(case['rows'] * break_even / work, '.2g')):,.0f} rows",
    ]


def sections(name: str, case: Result) -> list[str]:
    one, two = case["one"], case["two"]
    title = f"{name}: {case['rows']:,} × {case['columns']}, {one['rounds']} rounds"
    header = [
        "Workers",
        "Fit, s",
        "Steps",
        "Objective",
        "Gap",
        "kB a step",
        "Latency, ms",
        "Client's CPU, ms",
    ]
    rows = [
        [
            n_workers,
            cell(own["seconds"]),
            own["steps"],
            cell(own["objective"], ".7g"),
            cell(own["gap"], ".1e"),
            cell(own["bytes_per_step"] / 1e3),
            cell(1e3 * own["latency"]),
            cell(1e3 * own["client_cpu_per_step"]),
        ]
        for n_workers, own in ((1, one), (2, two))
    ]
    ratio = one["seconds"] / two["seconds"]
    per_step = ratio * two["steps"] / one["steps"]
    note = f"Two workers are {ratio:.2f} times as fast as one ({per_step:.2f} for each step)."
    if one["seconds"] >= 60:
        note += f" At least {AIM}: {verdict(ratio >= AIM)}."
    note += " Latency and the client's CPU time are those of a step on 40 rows a task."
    columns = ["Workers", "MB a step", "Messages, ms a step", "Times as fast as one"]
    assumptions = (
        "An estimate, not a measurement. It assumes a 1 Gbit/s link to the client, work that divides evenly "
        "and grows in proportion to the rows, and none repeated by workers that share a task."
    )
    return [
        table(title, header, rows, note),
        table(
            f"{name}: estimate",
            [*columns, "No faster than half as many, below this work a step"],
            [estimate(case, n_workers) for n_workers in (16, 256)],
            assumptions,
        ),
    ]


def main() -> None:
    parser = report.command_parser("cluster", __doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--rows", type=int, default=60_000)
    parser.add_argument("--columns", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=60, help="the least time for the fit on one worker")
    args = parser.parse_args()

    results = {}
    for name in args.cases:
        report.progress(name)
        n_tasks, share = CASES[name]
        results[name] = run_case(int(share * args.rows), args.columns, n_tasks, share * args.seconds)
    text = [section for name, case in results.items() for section in sections(name, case)]
    report.publish(args.output, "cluster", results, text)


if __name__ == "__main__":
    main()
