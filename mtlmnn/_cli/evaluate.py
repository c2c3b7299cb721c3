"""`mtlmnn evaluate`."""

import argparse
import json
from functools import partial

from .. import plot
from .evaluation import METHODS
from .evaluation.comparison import compare, without_weightless_rows
from .evaluation.display import show_report
from .evaluation.holdout import hold_out
from .files import training_table
from .fit import fit_preparation, make_classifier, tuned_classifier
from .report import check_picture, save_picture
from .settings import given_settings
from .tables.table import InputError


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
