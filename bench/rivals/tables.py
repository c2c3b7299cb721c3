"""The comparison's tables, from each case's results by split and system."""

from collections.abc import Iterable

import pandas as pd

from bench.report import table
from bench.rivals.systems import OURS

Results = dict[str, list[dict[str, dict[str, float]]]]

_SHOWN = [*OURS, "SVC", "CatBoost"]
_CALIBRATION = ["calibration error", "if calibrated", "brier", "base rate brier"]


def sections(results: Results) -> list[str]:
    losses, within, calibration, excess, seconds = [], [], [], [], []
    for case, splits in results.items():
        # Each system's means. One that was left out has NaN.
        means = pd.concat(pd.DataFrame(split).T for split in splits).groupby(level=0).mean()
        rivals, shown = means.drop(list(OURS)), means.reindex(_SHOWN)
        excess.append(shown["loss"] - rivals["loss"].min())
        seconds.append([*shown["seconds"][["CV class", "SVC"]], rivals["seconds"].sum()])
        losses.append([case, *_beside_the_best(shown["loss"], rivals["loss"]), *_cells(seconds[-1])])
        if "within tasks" in means:
            within.append([case, *_beside_the_best(shown["within tasks"], rivals["within tasks"])])
        calibration.append([case, *_cells(means.loc["CV class", _CALIBRATION])])
    if results:
        behind, times = pd.DataFrame(excess), pd.DataFrame(seconds)
        counts = [f"{(behind[own] < 0).sum()} of {behind[own].count()}" for own in _SHOWN]
        losses += [
            ["ahead of the best rival", *counts, *[""] * 4],
            ["mean excess, and mean time", *_cells(behind.mean(), "+.2f"), "", *_cells(times.mean())],
            ["worst", *_cells(behind.max(), "+.2f"), "", *_cells(times.max())],
        ]
    header = ["Case", *OURS, "tuned SVC", "CatBoost", "best rival"]
    note = "Test error in %, or with two classes 100 (1 - AUC). Times are CPU seconds to fit and predict."
    return [
        table("Rivals", [*header, "CV class, s", "SVC, s", "all rivals, s"], losses, note),
        table("AUC within tasks", header, within, "100 (1 - AUC) of each task, weighted by its test rows."),
        table("The CV class's probabilities", ["Case", *_CALIBRATION], calibration, "All in %."),
    ]


def _cells(values: Iterable[float], spec: str = ".1f") -> list[str]:
    return ["" if pd.isna(value) else format(value, spec) for value in values]


def _beside_the_best(shown: pd.Series, rivals: pd.Series) -> list[str]:
    return [*_cells(shown), f"{rivals.min():.1f}, {rivals.idxmin()}"]
