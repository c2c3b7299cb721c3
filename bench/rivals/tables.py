"""The comparison's tables, from each case's results by split and system."""

import numpy as np

from bench.report import table
from bench.rivals.systems import OURS

Results = dict[str, list[dict[str, dict[str, float]]]]

_CALIBRATION = ("calibration error", "if calibrated", "brier", "base rate brier")


def sections(results: Results) -> list[str]:
    losses, within, calibration, excess, seconds = [], [], [], [], []
    for case, splits in results.items():
        means = {
            system: {name: np.mean([split[system][name] for split in splits]) for name in figures}
            for system, figures in splits[0].items()
        }
        rivals, ours = [system for system in means if system not in OURS], means["CV class"]

        def cells(figure: str, means: dict = means, rivals: list = rivals) -> list[str]:
            best = min(rivals, key=lambda own: means[own][figure])
            return [
                *(f"{means[own][figure]:.1f}" for own in (*OURS, "SVC")),
                f"{means[best][figure]:.1f}, {best}",
            ]

        excess.append(
            [means[own]["loss"] - min(means[rival]["loss"] for rival in rivals) for own in (*OURS, "SVC")]
        )
        seconds.append(
            [ours["seconds"], means["SVC"]["seconds"], sum(means[own]["seconds"] for own in rivals)]
        )
        losses.append([case, *cells("loss"), *(f"{own:.1f}" for own in seconds[-1])])
        if "within tasks" in ours:
            within.append([case, *cells("within tasks")])
        calibration.append([case, *(f"{ours[name]:.1f}" for name in _CALIBRATION)])
    if results:
        losses += [
            [
                "ahead of the best rival",
                *(f"{n} of {len(excess)}" for n in np.sum(np.less(excess, 0), axis=0)),
                *[""] * 4,
            ],
            [
                "mean excess, and mean time",
                *(f"{own:+.2f}" for own in np.mean(excess, axis=0)),
                "",
                *(f"{own:.1f}" for own in np.mean(seconds, axis=0)),
            ],
            [
                "worst",
                *(f"{own:+.2f}" for own in np.max(excess, axis=0)),
                "",
                *(f"{own:.1f}" for own in np.max(seconds, axis=0)),
            ],
        ]
    header = ["Case", *OURS, "tuned SVC", "best rival"]
    note = "Test error in %, or with two classes 100 (1 - AUC). Times are CPU seconds to fit and predict."
    return [
        table("Rivals", [*header, "CV class, s", "SVC, s", "all rivals, s"], losses, note),
        table("AUC within tasks", header, within, "100 (1 - AUC) of each task, weighted by its test rows."),
        table("The CV class's probabilities", ["Case", *_CALIBRATION], calibration, "All in %."),
    ]
