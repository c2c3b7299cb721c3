"""Tables and the plot. `results` maps each problem to what `Race.run` returned."""

import math
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

from matplotlib.figure import Figure

from bench.peers.race import median_of
from bench.peers.solvers import LMNN_PEERS, SOLVERS
from bench.report import cell, table, verdict

SPEED_PROBLEMS = ("digits", "letter", "isolet")
MATCH_PROBLEMS = ("letter", "isolet")


def _solver_row(name: str, entry: dict[str, Any]) -> list[object]:
    last = entry["runs"][-1]
    if last["status"] != "done":
        seconds = f"over {entry['time_limit']:g}" if last["status"] == "time limit" else "failed"
        error = f"{last['error']:.2f} when stopped" if "error" in last else "–"
        return [SOLVERS[name].label, seconds, error, "–", "–", "–", len(entry["runs"])]
    seconds, error, gap, peak, before = (
        median_of(entry, field) for field in ("seconds", "error", "gap", "peak_mb", "before_mb")
    )
    figures = [cell(seconds), cell(error, ".2f"), cell(gap, ".1e"), f"{peak:.0f}", f"{peak - before:.0f}"]
    return [SOLVERS[name].label, *figures, len(entry["runs"])]


def _speed_rows(results: dict[str, Any]) -> list[list[object]]:
    rows, ratios = [], {}
    for problem, result in results.items():
        entries = result["solvers"]
        times = {name: median_of(entries.get(name), "seconds") for name in ("lmnn", *LMNN_PEERS)}
        finished = [name for name in LMNN_PEERS if times[name]]
        if not times["lmnn"] or not finished:
            continue
        peer = min(finished, key=times.get)
        ratio = ratios[problem] = times[peer] / times["lmnn"]
        excess = median_of(entries["lmnn"], "error") - median_of(entries[peer], "error")
        met = verdict(ratio >= 35 and excess <= 0.2) if problem in SPEED_PROBLEMS else "–"
        rows.append([problem, SOLVERS[peer].label, f"{ratio:.1f}", f"{excess:+.2f}", met])
    if set(SPEED_PROBLEMS) <= set(ratios):
        mean = geometric_mean(ratios[problem] for problem in SPEED_PROBLEMS)
        rows.append(["geometric mean", "", f"{mean:.1f}", "", verdict(mean >= 60)])
    return rows


def first_match(points: list[list[float]], error: float) -> float:
    return next((seconds for seconds, reached in points if reached <= error), math.inf)


def _match_rows(results: dict[str, Any]) -> list[list[object]]:
    rows = []
    for problem, result in results.items():
        theirs, ours = result["solvers"].get("pylmnn"), result["solvers"].get("lmnn")
        if (error := median_of(theirs, "error")) is None or not ours or not ours["traces"]:
            continue
        seconds = median(first_match(points, error) for points in ours["traces"])
        ratio = median_of(theirs, "seconds") / seconds
        met = verdict(ratio >= 40) if problem in MATCH_PROBLEMS else "–"
        rows.append(
            [problem, f"{error:.2f}", *([cell(seconds), f"{ratio:.1f}"] if ratio else ["never", "–"]), met]
        )
    return rows


def sections(results: dict[str, Any]) -> list[str]:
    header = ["Solver", "Seconds", "3-NN error, %", "Gap", "Peak MB", "Added by the fit, MB", "Runs"]
    return [
        *(
            table(
                f"{problem} (Euclidean error {result['euclidean']:.2f}%)",
                header,
                [_solver_row(name, entry) for name, entry in result["solvers"].items()],
            )
            for problem, result in results.items()
        ),
        table(
            "Our LMNN at defaults against the fastest LMNN peer",
            ["Problem", "Peer", "Times faster", "Our error minus its", "Met"],
            _speed_rows(results),
            "Aim, on digits, letter and isolet: 35 on each, 60 in their geometric mean, error within +0.2.",
        ),
        table(
            "Time until our test error first matches PyLMNN's final one",
            ["Problem", "Its error, %", "Our seconds", "Its whole fit over that", "Met"],
            _match_rows(results),
            "Aim, on letter and isolet: 40.",
        ),
    ]


def draw(results: dict[str, Any], path: Path) -> None:
    n_columns = min(3, len(results))
    n_rows = math.ceil(len(results) / n_columns)
    figure = Figure(figsize=(max(7, 4.2 * n_columns), 3.4 * n_rows + 0.7), layout="constrained")
    legend = {}
    for position, (problem, result) in enumerate(results.items(), 1):
        axes = figure.add_subplot(n_rows, n_columns, position)
        legend["Euclidean"] = axes.axhline(result["euclidean"], color="grey", linestyle=":")
        for name, entry in result["solvers"].items():
            points = list(entry["traces"][0]) if entry["traces"] else []
            seconds = median_of(entry, "seconds")
            if seconds and not (points and SOLVERS[name].has_hook):
                points = sorted([*points, [seconds, median_of(entry, "error")]])
            if points:
                style = {"color": f"C{list(SOLVERS).index(name)}", "marker": "o" if seconds else "x"}
                style["zorder"] = 2 if name.endswith("tight") else 3
                (legend[SOLVERS[name].label],) = axes.plot(
                    *zip(*points, strict=True), markevery=[-1], **style
                )
        axes.set(title=problem, xscale="log", xlabel="seconds of fitting", ylabel="3-NN test error, %")
        axes.set_ylim(bottom=0)
        axes.grid(alpha=0.3)
    figure.legend(
        legend.values(), legend, loc="outside lower center", ncols=4, title="×: stopped by the limit"
    )
    figure.savefig(path, dpi=130)
