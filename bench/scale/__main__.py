"""Measure how fits scale, each in a fresh process. Cases not run keep their earlier results."""

import argparse
import sys
import tempfile
from dataclasses import asdict
from typing import Any

from bench import report
from bench.processes import run_worker
from bench.report import cell, table, verdict
from bench.scale.cases import CASES, Case, Fit, Result

COLUMNS = {
    "seconds": ("Seconds", ".3g"),
    "busy_cores": ("CPU time / time", ".2f"),
    "peak_mb": ("Peak MB", ".0f"),
    "gap": ("Gap", ".1e"),
    "error": ("Test error, %", ".2f"),
    "anchors": ("Anchors", ","),
    "rounds": ("Rounds", "d"),
    "streamed_rounds": ("Streamed", "d"),
    "most_pairs": ("Most pairs", ","),
}


def _run_fit(fit: Fit, args: argparse.Namespace) -> Result:
    with tempfile.TemporaryDirectory() as scratch:
        request = asdict(fit) | {"time_limit": args.time_limit, "x_file": f"{scratch}/X.npy"}
        request["data"] = args.data and str(args.data.resolve())
        result = run_worker("bench.scale.worker", request, n_threads=2)
    report.progress(f"{fit.label}: {result['status']}, {cell(result.get('seconds'))} s")
    return result | {"label": fit.label}


def _run_case(case: Case, args: argparse.Namespace) -> list[Result]:
    """For each fit, the run with the median time. Repeats alternate."""
    rounds = [[_run_fit(fit, args) for fit in case.fits] for _ in range(args.repeats if case.repeated else 1)]
    ordered = (
        sorted(runs, key=lambda r: r.get("seconds", float("inf"))) for runs in zip(*rounds, strict=True)
    )
    return [runs[len(runs) // 2] for runs in ordered]


def _sections(results: dict[str, list[Result]]) -> list[str]:
    fits, checks = [], []
    for name in (name for name in CASES if name in results):
        for run in results[name]:
            figures = [cell(run.get(key), spec) for key, (_, spec) in COLUMNS.items()]
            fits.append(
                [name, run["label"], figures[0] if run["status"] == "done" else run["status"], *figures[1:]]
            )
        finished = all(run["status"] == "done" for run in results[name])
        outcome = CASES[name].check(*results[name]) if finished else [("every fit finishes", "–", False)]
        checks += [[name, claim, seen, "–" if met is None else verdict(met)] for claim, seen, met in outcome]
    return [
        table("Fits", ["Case", "Fit", *(title for title, _ in COLUMNS.values())], fits),
        table("Claims", ["Case", "Claim", "Measured", "Met"], checks),
    ]


def main() -> None:
    parser = report.command_parser("scale", __doc__)
    parser.add_argument("--cases", nargs="*", choices=CASES, default=list(CASES))
    parser.add_argument("--repeats", type=int, default=5, help="for the threads cases")
    parser.add_argument("--time-limit", type=float, default=600, help="seconds for one fit")
    args = parser.parse_args()
    if args.data is None and any(fit.problem == "letter" for name in args.cases for fit in CASES[name].fits):
        parser.error("the Letter cases need letter.npz: give its folder with --data, or choose other --cases")

    stored = args.output / "scale.json"
    results: dict[str, Any] = report.read(stored) if stored.exists() else {}
    for name in args.cases:
        results[name] = _run_case(CASES[name], args)
        report.save(args.output, "scale", results)
    report.publish(args.output, "scale", results, _sections(results))
    if any(run["status"] == "failed" for name in args.cases for run in results[name]):
        sys.exit("Some fits failed.")


if __name__ == "__main__":
    main()
