"""The share of a fit in which only one of two threads has work. It limits what more cores can give."""

import os
import time
from statistics import median

from bench import report

PROBLEMS = {"isolet-tasks": 0.15, "generated-1000000x50": 0.03}  # with the share aimed at
_SECONDS = 10


def main() -> None:
    parser = report.command_parser("serial", __doc__)
    parser.add_argument("--problems", nargs="+", default=list(PROBLEMS))
    parser.add_argument("--tuned", action="store_true", help="time the CV class")
    args = parser.parse_args()
    # Idle threads must sleep, so that CPU time counts work alone. OpenMP reads this when it is loaded.
    os.environ["OMP_WAIT_POLICY"] = "passive"
    from bench import problems
    from mtlmnn import MultiTaskLMNNClassifier, MultiTaskLMNNClassifierCV

    rows, kind = [], MultiTaskLMNNClassifierCV if args.tuned else MultiTaskLMNNClassifier
    for name in args.problems:
        train, seconds, shares = problems.load(name, args.data).train, [], []
        while sum(seconds) < _SECONDS:
            start, cpu_start = time.perf_counter(), time.process_time()
            kind(n_jobs=2).fit(train.X, train.y, task=train.task)
            seconds.append(time.perf_counter() - start)
            shares.append(2 - (time.process_time() - cpu_start) / seconds[-1])
        aim = None if args.tuned else PROBLEMS.get(name)
        met = "–" if aim is None else f"{aim:.0%}: {report.verdict(median(shares) < aim)}"
        rows.append([name, f"{median(seconds):.3g}", f"{median(shares):.1%}", met])
    note = "The share includes waking a thread, and waiting for the last item of a parallel region."
    header = ["Problem", "Seconds", "One thread idle", "Aim, met"]
    report.publish(args.output, "serial", rows, [report.table("Serial share of a fit", header, rows, note)])


if __name__ == "__main__":
    main()
