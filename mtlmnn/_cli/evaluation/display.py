"""The report as a table."""

from typing import Any

from ..report import show, show_table


def show_report(report: dict[str, Any]) -> None:
    def error(summary: dict[str, float | None]) -> str:
        spread = summary["standard_error"]
        return _figure(summary["error"], ".1f") + ("" if spread is None else f" ({spread:.1f})")

    methods, means = report["methods"], report["mean"].values()
    rows = [["task", *methods.values()]]
    for name, summaries in [*report["tasks"].items(), ("mean", report["mean"])]:
        rows.append([name, *map(error, summaries.values())])
    rows.append([""] * len(rows[0]))
    rows.append(["balanced accuracy", *(_figure(own["balanced_accuracy"], ".1f") for own in means)])
    if any(own["auc"] is not None for own in means):
        rows.append(["AUC", *(_figure(own["auc"], ".3f") for own in means)])
    rows.append(["seconds", *(_figure(report["seconds"][method], ".2f") for method in methods)])
    rows.append(["proven gap", *(_figure(report["gap"].get(method), ".1e") for method in methods)])
    over = f", mean (standard error) of {report['splits']} splits" if report["splits"] > 1 else ""
    share, kind = f"{report['test_fraction']:.0%}", report["held_out"]
    held = f"the last {share} of each task's rows" if kind == "last rows" else f"{share} of the {kind}"
    show(f"Test error in %{over}, with {held} held out")
    show()
    show_table(rows)
    if report["verdict"]:
        show()
        show(report["verdict"]["sentence"])


def _figure(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)
