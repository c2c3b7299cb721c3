"""`mtlmnn evaluate`."""

import argparse
import json
from functools import partial
from typing import Any

from ... import plot
from ..fit import fit_preparation, make_classifier, tuned_classifier
from ..output import check_picture, save_picture, show, show_table, training_table
from ..parser import given_settings
from ..tables.base import InputError
from . import METHODS
from .comparison import compare, hold_out, without_weightless_rows


def run(args: argparse.Namespace) -> None:
    if not 0 < args.test_fraction < 1:
        raise InputError("--test-fraction must be between 0 and 1")
    check_picture(args.plot, args.files)
    table = without_weightless_rows(whole := training_table(args))
    classifier = make_classifier(args, whole)
    tuned = classifier if args.tune else tuned_classifier(given_settings(args, whole))[0]
    kinds = {"tasks": args.hold_out_tasks, "groups": args.group, "last rows": args.in_order, "rows": True}
    kind = next(kind for kind, asked in kinds.items() if asked)
    holdout = hold_out(table, kind, args.test_fraction, args.splits, args.random_state)
    prepare = partial(fit_preparation, args, table)
    report = compare(table, holdout, args.methods or METHODS, classifier, tuned, prepare)
    if args.json:
        print(json.dumps(report, indent=2))
    else:
        show_report(report)
    if args.plot:
        save_picture(plot.errors(report), args.plot)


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
