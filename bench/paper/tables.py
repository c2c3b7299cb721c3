"""Tables and figures from the stored results."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import sem

from bench.paper.catalogue import SYSTEMS, Exhibit
from bench.report import cell, table

Results = dict[str, dict[str, list[dict[str, Any]]]]  # experiment -> system -> one entry per split


def _mean_and_error(splits: list[dict[str, Any]]) -> tuple[float, float]:
    means = [np.mean(split["errors"]) for split in splits]
    return np.mean(means) if means else np.nan, sem(means) if len(means) > 1 else np.nan


def _summary(splits: list[dict[str, Any]]) -> str:
    mean, error = _mean_and_error(splits)
    return "–" if not splits else f"{mean:.2f}" + (f" ± {error:.2f}" if len(splits) > 1 else "")


def section(exhibit: Exhibit, results: Results) -> str:
    note = "Test error in %: the mean over tasks and splits ± its standard error over splits."
    rows = []
    for system in exhibit.systems:
        points = [results[experiment][system] for experiment in exhibit.experiments]
        if not any(points):
            continue
        row = [SYSTEMS[system][0], *map(_summary, points)]
        if not exhibit.amounts:
            by_task = np.mean([split["errors"] for split in points[0]], axis=0)
            row += [cell(exhibit.published.get(system), ".2f"), ", ".join(f"{e:.2f}" for e in by_task)]
        seconds = sum(np.mean([split["seconds"] for split in point]) for point in points if point)
        rows.append([*row, min(map(len, points)), f"{seconds:.1f}"])
    columns = [*map(str, exhibit.amounts)] or ["Here", "Paper", "By task"]
    if exhibit.amounts:
        note += f" Columns: {exhibit.axis}."
    return table(exhibit.title, ["System", *columns, "Splits", "Seconds a split"], rows, note)


def draw(exhibit: Exhibit, results: Results, path: Path) -> None:
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    for system in exhibit.systems:
        means, errors = np.transpose([_mean_and_error(results[name][system]) for name in exhibit.experiments])
        axes.errorbar(exhibit.amounts, means, errors, marker="o", capsize=3, label=SYSTEMS[system][0])
    axes.set(title=exhibit.title, xlabel=exhibit.axis, ylabel="test error, %", xticks=exhibit.amounts)
    axes.set_ylim(bottom=0)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=130)
