"""Two threads against one, beside what sgemm gains from them at the same moments; and two processes at once.

On virtual or hyper-threaded cores, two threads may share one set of vector units. sgemm shows when they do.
"""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import median
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from mtlmnn import LMNN, MultiTaskLMNN

from . import problems, report
from .timing import alternate

PROBLEMS = ("letter", "isolet", "isolet-tasks", "generated-40000x50x200")


def fit(rows: problems.Rows, threads: int) -> Any:
    if rows.task is None:
        return LMNN(n_jobs=threads).fit(rows.X, rows.y)
    return MultiTaskLMNN(n_jobs=threads).fit(rows.X, rows.y, task=rows.task)


def sgemm(matrices: np.ndarray, threads: int) -> None:
    with threadpool_limits(threads, "blas"):
        np.matmul(matrices[0], matrices[1], out=matrices[2])


def small_fits(n_rows: int) -> float:
    rows, start = problems.all_rows("digits")[:n_rows], time.perf_counter()
    for _ in range(12):
        MultiTaskLMNN(n_jobs=2).fit(rows.X, rows.y, task=np.arange(n_rows) % 3)
    return time.perf_counter() - start


def two_processes(repeats: int) -> str:
    table = []
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        for n_rows in (300, 1797):
            tries = [
                [max(pool.map(small_fits, [n_rows] * count)) for count in (1, 2)] for _ in range(repeats + 1)
            ]
            alone, together = zip(*tries[1:], strict=True)
            ratios = [f"{of(together) / median(alone):.2f}" for of in (median, max)]
            table.append([n_rows, f"{median(alone):.3g}", *ratios])
    header = ["Rows of digits", "One process, s", "Two, times as long: median", "Worst try"]
    return report.table("Twelve small fits in each of two processes, on two cores", header, table)


def main() -> None:
    parser = report.command_parser("threads", __doc__)
    parser.add_argument("--problems", nargs="+", default=PROBLEMS)
    parser.add_argument("--repeats", type=int, default=7)
    arguments = parser.parse_args()
    matrices = np.random.default_rng(0).standard_normal((3, 2048, 2048), dtype=np.float32)
    table = []
    for name in arguments.problems:
        work = {
            "fit": partial(fit, problems.load(name, arguments.data).train),
            "sgemm": partial(sgemm, matrices),
        }
        calls = {
            f"{kind} {threads}": partial(call, threads) for kind, call in work.items() for threads in (1, 2)
        }
        seconds, answers = alternate(calls, arguments.repeats)
        gains = [f"{seconds[f'{kind} 1'] / seconds[f'{kind} 2']:.2f}" for kind in work]
        same = report.verdict(answers["fit 1"].objective_ == answers["fit 2"].objective_)
        table.append([name, f"{seconds['fit 1']:.3g}", f"{seconds['fit 2']:.3g}", *gains, same])
    header = ["Problem", "One thread, s", "Two, s", "Times faster", "sgemm, times faster", "Same objective"]
    sections = [report.table("Two threads against one", header, table), two_processes(arguments.repeats)]
    report.publish(arguments.output, "threads", sections, sections)


if __name__ == "__main__":
    main()
