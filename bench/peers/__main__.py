"""Time our solver beside PyLMNN, metric-learn, mlpack and scikit-learn's NCA."""

import os
import shutil
import sys
from pathlib import Path

from bench import problems, report
from bench.peers import environments, tables
from bench.peers.race import Race
from bench.peers.solvers import SOLVERS


def main() -> None:
    parser = report.command_parser("peers", __doc__)
    add = parser.add_argument
    names = ", ".join(problems.NAMES)
    add(
        "--problems",
        nargs="*",
        default=tables.SPEED_PROBLEMS,
        help=f"{names}, generated-ROWSxCOLUMNS[xTASKS]",
    )
    add("--solvers", nargs="+", choices=SOLVERS, default=list(SOLVERS))
    add("--repeats", type=int, default=3, help="timed runs of each solver")
    add("--time-limit", type=float, default=60, help="seconds for one fit")
    add("--threads", type=int, default=os.cpu_count())
    add("--no-traces", action="store_true", help="skip the runs that record test error against time")
    add("--merge", nargs="+", type=Path, default=[], help="earlier results to include; later ones win")
    add("--name", default="peers", help="the stem of the output files")
    add("--envs", type=Path, default=Path(__file__).parents[1] / ".envs", help="for the peers' environments")
    add("--legacy-python", help="Python 3.10 or 3.11, for PyLMNN and metric-learn")
    args = parser.parse_args()
    if args.repeats < 1 or args.time_limit <= 0 or not (args.problems or args.merge):
        parser.error("give a positive --repeats and --time-limit, and some --problems or files to --merge")
    try:
        loaded = {name: problems.load(name, args.data) for name in args.problems}
        earlier = [report.read(path) for path in args.merge]
    except (OSError, ValueError) as error:
        parser.error(str(error))

    needed = {SOLVERS[name].environment for name in args.solvers} - {None} if loaded else set()
    legacy = args.legacy_python or (
        sys.executable if sys.version_info < (3, 12) else shutil.which("python3.11")
    )
    if "legacy" in needed and legacy is None:
        parser.error("PyLMNN and metric-learn need Python 3.10 or 3.11: name one with --legacy-python")
    pythons = {None: Path(sys.executable)} | {n: environments.prepare(n, args.envs, legacy) for n in needed}

    results = {}

    def include(problem: str, result: dict) -> None:
        entries = results.get(problem, {}).get("solvers", {}) | result["solvers"]
        results[problem] = result | {"solvers": {name: entries[name] for name in SOLVERS if name in entries}}

    for stored in earlier:
        for problem, result in stored.items():
            include(problem, result)
    for name, problem in loaded.items():
        report.progress(name)
        entrants = [
            solver for solver in args.solvers if problem.multi_task or not SOLVERS[solver].joins_tasks
        ]
        race = Race(
            problem, {s: pythons[SOLVERS[s].environment] for s in entrants}, args.time_limit, args.threads
        )
        include(name, race.run(args.repeats, traces=not args.no_traces))
        report.save(args.output, args.name, results)
    report.publish(args.output, args.name, results, tables.sections(results))
    tables.draw(results, args.output / f"{args.name}.png")
    entries = [entry for name in loaded for entry in results[name]["solvers"].values()]
    if any(run["status"] == "failed" for entry in entries for run in entry["runs"]):
        sys.exit("Some runs failed.")


if __name__ == "__main__":
    main()
