"""Rerun the mt-LMNN paper's Tables 3 to 6 and Figure 3, and draw a learning curve."""

import json
import sys
import time
import traceback
import warnings
from dataclasses import asdict
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed, parallel_config

from bench import report
from bench.paper import tables
from bench.paper.catalogue import EXHIBITS, SYSTEMS
from bench.paper.splits import make_split


def _cache_file(cache: Path, experiment: str, system: str, seed: int) -> Path:
    return cache / experiment / f"{system}-{seed}.json"


def _run(experiment: str, system: str, seed: int, data: Path | None, cache: Path) -> bool:
    """Store one result, and say whether that worked. One system's failure leaves the others running."""
    label = f"{experiment} {system} split {seed}"
    try:
        split = make_split(experiment, seed, data)
        start = time.perf_counter()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            outcome = SYSTEMS[system][1](split)
        seconds = time.perf_counter() - start
    except Exception:
        report.progress(f"{label} failed:\n{traceback.format_exc()}")
        return False
    messages = sorted({str(warning.message) for warning in caught})
    result = {"split": seed, **asdict(outcome), "seconds": seconds, "warnings": messages}
    report.write_json(_cache_file(cache, experiment, system, seed), result)
    report.progress(f"{label}: {np.mean(outcome.errors):.2f}% in {seconds:.1f} s {' '.join(messages)}")
    return True


def main() -> None:
    parser = report.command_parser("paper", __doc__)
    parser.add_argument("--tables", nargs="+", choices=EXHIBITS, default=list(EXHIBITS))
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS), help="those to run")
    parser.add_argument("--splits", nargs="+", type=int, default=range(10), help="their seeds (0 to 9)")
    parser.add_argument("--jobs", type=int, default=1, help="above 1, this many one-thread processes")
    parser.add_argument("--cache", type=Path, default=report.OUTPUT / "paper-cache", help="results so far")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--redo", action="store_true", help="run again what the cache already holds")
    mode.add_argument("--cached", action="store_true", help="run nothing, and print what the cache holds")
    args = parser.parse_args()

    exhibits = [EXHIBITS[name] for name in args.tables]
    cells = [(name, system) for each in exhibits for name in each.experiments for system in each.systems]
    pending = [
        (experiment, system, seed)
        for seed in ([] if args.cached else args.splits)
        for experiment, system in cells
        if system in args.systems
        and (args.redo or not _cache_file(args.cache, experiment, system, seed).exists())
    ]
    if args.data is None and any(experiment == "table6" for experiment, _, _ in pending):
        parser.error("table6 needs coil2000.npz: give its folder with --data, or choose other --tables")
    with parallel_config("loky", inner_max_num_threads=1):
        worked = Parallel(args.jobs, batch_size=1)(
            delayed(_run)(*job, args.data, args.cache) for job in pending
        )

    results: tables.Results = {}
    for experiment, system in cells:
        files = (_cache_file(args.cache, experiment, system, seed) for seed in args.splits)
        stored = [json.loads(file.read_text(encoding="utf-8")) for file in files if file.exists()]
        results.setdefault(experiment, {})[system] = stored
    report.publish(args.output, "paper", results, [tables.section(each, results) for each in exhibits])
    for exhibit in exhibits:
        if exhibit.amounts:
            tables.draw(exhibit, results, args.output / f"paper-{exhibit.name}.png")
    if not all(worked):
        sys.exit(f"{worked.count(False)} of {len(worked)} runs failed.")


if __name__ == "__main__":
    main()
