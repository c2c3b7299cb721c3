"""Set the CV class beside tuned SVCs, forests and other ordinary classifiers, on real related tasks."""

import time
import warnings
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed, parallel_config

from bench import report
from bench.problems import Problem
from bench.rivals import cases, many_rows, new_tasks, tables
from bench.rivals.systems import systems_for

PARTS = ("cases", "new-tasks", "many-rows")


def _run(folder: Path, case: cases.Case, seed: int) -> dict[str, dict[str, float]]:
    rows, results = cases.read(folder, case.name), {}
    problem = Problem(*(rows[side] for side in cases.split(rows, case.size, seed, case.new)))
    for label, system in systems_for(case, problem, cases.categorical_columns(folder, case.name)).items():
        start = time.process_time()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the rivals' grids hold settings that do not converge
            scores = system()
        own = results[label] = {"seconds": time.process_time() - start}
        own["loss"] = cases.loss(scores, problem.test.y)
        if scores.shape[1] == 2:
            own["within tasks"] = cases.loss_within_tasks(scores, problem.test)
        if label == "CV class":
            own |= cases.calibration(scores, problem.train, problem.test)
    report.progress(f"{case}, split {seed}: {results['CV class']['loss']:.2f}")
    return results


def main() -> None:
    parser = report.command_parser("rivals", __doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS[:1], help="by default, the cases")
    parser.add_argument("--sets", nargs="+", choices=cases.SIZES, default=list(cases.SIZES))
    parser.add_argument("--splits", nargs="+", type=int, default=range(3), help="their seeds (0 to 2)")
    parser.add_argument("--problems", nargs="+", default=["generated-1000000x50x10"], help="for many-rows")
    parser.add_argument("--jobs", type=int, default=1, help="above 1, this many one-thread processes")
    args = parser.parse_args()
    needed = args.sets * ("cases" in args.parts)
    left_out = [name for name in args.sets if name in new_tasks.SIZES] * ("new-tasks" in args.parts)
    for name in needed + left_out:
        if args.data is None or not (args.data / f"{name}.npz").exists():
            parser.error(f"{name}.npz is needed: give its folder with --data, or choose other --sets")

    compared, added = {}, {}
    with parallel_config("loky", inner_max_num_threads=1):
        run = Parallel(args.jobs, batch_size=1)
        chosen = [case for case in cases.CASES if case.name in needed]
        found = iter(run(delayed(_run)(args.data, case, seed) for case in chosen for seed in args.splits))
        for case in chosen:
            compared[str(case)] = [next(found) for _ in args.splits]
        for name in left_out:
            tasks = np.unique(cases.read(args.data, name).task).tolist()
            added[name] = list(
                filter(None, run(delayed(new_tasks.errors_on)(args.data, name, own) for own in tasks))
            )
    large = {name: many_rows.measure(name) for name in args.problems if "many-rows" in args.parts}
    results = {"cases": compared, "new tasks": added, "many rows": large}
    sections = [*tables.sections(compared), new_tasks.section(added), many_rows.section(large)]
    report.publish(args.output, "rivals", results, sections)


if __name__ == "__main__":
    main()
