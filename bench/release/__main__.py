"""Time this checkout beside a released commit, and compare what the two learn and predict."""

import json
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import geometric_mean, median
from subprocess import PIPE, Popen
from typing import Any

import numpy as np
from scipy.stats import sem

from bench import report
from bench.processes import CHECKOUT
from bench.release.cases import AIMS, CASES, LONG_CASES
from bench.release.environment import prepare
from bench.report import cell, table, verdict

_ALLOWED_RATIO = 1.05


class Worker:
    def __init__(self, stack: ExitStack, python: Path, folder: Path, arguments: list[str]) -> None:
        command = [python, "-m", "bench.release.worker", *arguments]
        self._process = stack.enter_context(Popen(command, cwd=folder, stdin=PIPE, stdout=PIPE, text=True))
        self._read()  # until it has prepared its data
        self.turns: list[dict[str, Any]] = []

    def _read(self) -> Any:
        if not (line := self._process.stdout.readline()):
            raise SystemExit(f"Failed: {self._process.args}")
        return json.loads(line)

    def take_turn(self) -> None:
        print(file=self._process.stdin, flush=True)
        self.turns.append(self._read())


def compare(arguments: list[str], release: Path, repeats: int, seconds: float) -> dict[str, Any]:
    """The machine's speed drifts within seconds, so two live processes take short turns."""
    places = [(release / "bin" / "python", release), (Path(sys.executable), CHECKOUT)]
    turns: list[list[dict[str, Any]]] = [[], []]
    for _ in range(repeats):
        with ExitStack() as stack:
            workers = [Worker(stack, *place, arguments) for place in places]
            end = time.monotonic() + seconds
            while not workers[0].turns or time.monotonic() < end:
                for worker in workers[:: -1 if (len(turns[0]) + len(workers[0].turns)) % 2 else 1]:
                    worker.take_turn()
        for own, worker in zip(turns, workers, strict=True):
            own += worker.turns
    old, new = (np.array(own[0]["numbers"], float) for own in turns)
    return {
        "ratios": [b["seconds"] / a["seconds"] for a, b in zip(*turns, strict=True)],
        "difference": float(np.abs(new - old).max() / np.abs(old).max()) if new.shape == old.shape else None,
        "seconds": [median(turn["seconds"] for turn in own) for own in turns],
        "peak_mb": [own[0]["peak_mb"] for own in turns],
        **_errors(*(own[0]["wrong"] for own in turns)),
    }


def _errors(old: list[Any] | None, new: list[Any] | None) -> dict[str, Any]:
    """Both in %, and the standard error of their difference over the test rows."""
    if old is None:
        return {"error": [None, None], "standard_error": None}
    by_row = 100 * np.reshape([old, new], (2, len(old), -1)).mean(axis=2)
    return {"error": by_row.mean(axis=1).tolist(), "standard_error": float(sem(by_row[1] - by_row[0]))}


def _row(case: str, result: dict[str, Any]) -> list[str]:
    low, middle, high = np.percentile(np.reciprocal(result["ratios"]), [25, 50, 75])
    (old, new), spread = result["error"], result["standard_error"]
    return [
        case,
        *map(cell, result["seconds"]),
        f"{middle:.3g} ({low:.3g} to {high:.3g} of {len(result['ratios'])})",
        verdict(middle >= 1 / _ALLOWED_RATIO),
        " / ".join(cell(own, ".0f") for own in result["peak_mb"]),
        " / ".join(cell(own, ".2f") for own in result["error"]),
        "–" if spread is None else f"{spread:.2f}: {verdict(new - old <= 2 * spread)}",
        cell(result["difference"], ".1g"),
    ]


def _members(group: str) -> list[str]:
    return [case for case in LONG_CASES if case.startswith(group)]


def _summary(results: dict[str, Any]) -> str:
    rows = []
    for group, aim in AIMS.items():
        if found := [results[case] for case in _members(group) if case in results]:
            ratios = [1 / median(own["ratios"]) for own in found]
            mean, errors = geometric_mean(ratios), np.mean([own["error"] for own in found], axis=0)
            speed = f"{mean:.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
            rows.append([group, speed, f"{aim}: {verdict(mean >= aim)}", "{:.2f} / {:.2f}".format(*errors)])
    return table("Groups of cases", ["Group", "Times faster", "Aim, met", "Mean error, %"], rows)


def main() -> None:
    parser = report.command_parser("release", __doc__)
    parser.add_argument("--commit", default="e86f574")
    parser.add_argument("--cases", nargs="*", choices=[*CASES, *LONG_CASES, *AIMS], default=list(CASES))
    parser.add_argument("--repeats", type=int, default=3, help="fresh pairs of processes for each case")
    parser.add_argument("--seconds", type=float, default=12, help="for which each pair takes turns")
    args = parser.parse_args()
    release, results = prepare(args.commit, CHECKOUT / "bench" / ".envs"), {}
    for case in (case for name in args.cases for case in (_members(name) if name in AIMS else [name])):
        data = [str(args.data.resolve())] if args.data else []
        results[case] = compare([case, *data], release, args.repeats, args.seconds)
        report.progress(" | ".join(_row(case, results[case])))
    header = [
        "Case",
        f"{args.commit}, s",
        "Checkout, s",
        "Times faster",
        "No slower",
        "Peak MB",
        "Error, %",
        "Paired SE, within two",
        "Difference",
    ]
    note = (
        "A ratio is the median over pairs of turns, with its quartiles. The difference is the largest "
        "between the two versions' mapped rows or answers, relative to the largest entry."
    )
    rows = [_row(case, result) for case, result in results.items()]
    report.publish(
        args.output,
        "release",
        results,
        [_summary(results), table(f"Beside {args.commit}", header, rows, note)],
    )


if __name__ == "__main__":
    main()
