"""The commands `evaluate` and `demo`, and the table in which both print their report."""

import argparse
import json
from dataclasses import replace
from typing import Any

import pandas as pd

from ... import plot
from ..._classifier import MultiTaskLMNNClassifier
from ..._cv import MultiTaskLMNNClassifierCV
from ..._pipeline import TableColumns
from ...datasets import load_isolet
from ..fit import make_classifier, make_regressor, make_tuned_classifier, read_settings
from ..output import check_picture, save_picture, show, show_table
from ..tables.base import InputError, ReadOptions
from ..tables.read import find_sources
from ..tables.training import TrainingTable, read_training_table
from . import AMOUNT_METHODS, METHODS
from .comparison import compare, draw_holdout


def run(args: argparse.Namespace) -> None:
    """Compare the methods on the user's table, and print the report."""
    if not 0 < args.test_fraction < 1:
        raise InputError("--test-fraction must be between 0 and 1")
    check_picture(args.plot, args.files)
    table = read_training_table(find_sources(args.files), ReadOptions.from_flags(args))
    if args.target:
        ours, tuned = make_regressor(args).set_params(categorical_features=table.categorical), None
    else:
        ours = make_classifier(settings := read_settings(args, table), args.tune)
        tuned = ours if args.tune else make_tuned_classifier(settings)[0]
    if table.weights is not None:  # rows of weight zero neither train nor test
        if not (kept := table.weights > 0).any():
            raise InputError("--sample-weight is zero in every row")
        by_row = {name: getattr(table, name) for name in ("X", "y", "task", "weights", "groups")}
        table = replace(table, **{name: rows[kept] for name, rows in by_row.items() if rows is not None})
    kinds = {"tasks": args.hold_out_tasks, "groups": args.group, "last rows": args.in_order}
    kind = next((kind for kind, is_asked in kinds.items() if is_asked), "rows")
    fraction, n_splits = args.test_fraction, args.splits
    if args.leave_one_task_out:
        n_tasks = 1 if table.task is None else len(set(table.task))
        kind, fraction, n_splits = "tasks", 1 / n_tasks, n_tasks
    holdout = draw_holdout(table, kind, fraction, n_splits, args.random_state)
    report = compare(table, holdout, args.methods or METHODS | AMOUNT_METHODS, ours, tuned)
    if args.json:
        print(json.dumps(report, indent=2))
    else:
        _show_report(report)
    if args.plot:
        save_picture(plot.errors(report), args.plot)


def demo(args: argparse.Namespace) -> None:
    """Compare the methods on the packaged Isolet data. They train on a fifth of it, to be quick."""
    isolet = load_isolet()
    n_rows, n_columns = isolet.data.shape
    show(f"Isolet: {n_rows:,} spoken letters in {n_columns} columns. Each group of speakers is a task.")
    columns = TableColumns(names=[], features=[], labels=["letter"])
    table = TrainingTable(columns, [], pd.DataFrame(isolet.data), isolet.target, isolet.task)
    holdout = draw_holdout(table, "rows", fraction=0.8, n_splits=1, seed=0)
    plain, tuned = MultiTaskLMNNClassifier(random_state=0), MultiTaskLMNNClassifierCV(random_state=0)
    _show_report(compare(table, holdout, METHODS.keys() - {"majority"}, plain, tuned))
    print(
        "\nEuclidean, per-task, union and mt-LMNN let three neighbours vote. They learn no metric, one for\n"
        "each task, one for all, and both at once. 'tuned' is MultiTaskLMNNClassifierCV, the class to\n"
        "start with. Logistic regression and the random forest are scikit-learn's."
    )


def _show_report(report: dict[str, Any]) -> None:
    """Print what `compare` returned, as a table with a column for each method, and then the verdict."""

    def format_error(summary: dict[str, float | None]) -> str:
        spread = summary["standard_error"]
        return _format(summary["error"], ".1f") + ("" if spread is None else f" ({spread:.1f})")

    methods, means = report["methods"], report["mean"].values()
    rows = [["task", *methods.values()]]
    for name, summaries in [*report["tasks"].items(), ("mean", report["mean"])]:
        rows.append([name, *map(format_error, summaries.values())])
    rows.append([""] * len(rows[0]))
    if has_classes := methods.keys() <= METHODS.keys():
        rows.append(["balanced accuracy", *(_format(mean["balanced_accuracy"], ".1f") for mean in means)])
    if any(mean["auc"] is not None for mean in means):
        rows.append(["AUC", *(_format(mean["auc"], ".3f") for mean in means)])
    rows.append(["seconds", *(_format(report["seconds"][method], ".2f") for method in methods)])
    if has_classes:
        rows.append(["proven gap", *(_format(report["gap"].get(method), ".1e") for method in methods)])
    over = f", mean (standard error) of {report['splits']} splits" if report["splits"] > 1 else ""
    share, kind = f"{report['test_fraction']:.0%}", report["held_out"]
    held = f"the last {share} of each task's rows" if kind == "last rows" else f"{share} of the {kind}"
    measure = "Test error in %" if has_classes else "Squared test error in % of the target's variance"
    show(f"{measure}{over}, with {held} held out")
    show_table(rows)
    if report["verdict"]:
        show()
        show(report["verdict"]["sentence"])


def _format(value: float | None, spec: str) -> str:
    return "-" if value is None else format(value, spec)
