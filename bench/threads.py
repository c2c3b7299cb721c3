"""Two threads against one for whole fits, beside what sgemm gains from them at the same moments.

On virtual or hyper-threaded cores, two threads may share one set of vector units. sgemm shows when they do.
"""

from functools import partial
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
    report.publish(
        arguments.output, "threads", table, [report.table("Two threads against one", header, table)]
    )


if __name__ == "__main__":
    main()
