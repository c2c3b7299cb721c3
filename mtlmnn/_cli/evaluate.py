"""`mtlmnn evaluate`."""

import argparse
import json
from functools import partial
from typing import Any

from .. import plot
from .._io.tables.table import InputError
from .comparison import compare, show_report
from .fit import add_model_flags, fit_preparation, make_classifier
from .flags import at_least, training_table
from .report import add_plot_flag, check_picture, save_picture


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("evaluate", help="see whether a learned metric helps on your table")
    parser.add_argument(
        "--splits", type=at_least(1), default=5, metavar="N", help="random splits (default: 5)"
    )
    parser.add_argument(
        "--test-fraction",
        type=float,
        default=0.3,
        metavar="X",
        help="share of rows to test on (default: 0.3)",
    )
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    add_plot_flag(parser, "the errors")
    add_model_flags(parser)
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    if not 0 < args.test_fraction < 1:
        raise InputError("--test-fraction must be between 0 and 1")
    check_picture(args.plot, args.files)
    table = training_table(args)
    prepare = partial(fit_preparation, args, table)
    report = compare(table, make_classifier(args, table), args.splits, args.test_fraction, prepare)
    if args.json:
        print(json.dumps(report, indent=2))
    else:
        show_report(report)
    if args.plot:
        save_picture(plot.errors(report), args.plot)
