"""The commands and their flags. Nothing here may import scikit-learn, or `--help` would be slow."""

import argparse
import io
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from .evaluation import METHODS
from .settings import add_setting_flags
from .tables.table import UTF8

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_FORMATS = ("csv", "excel", "parquet", "arff", "libsvm", "npz", "mat")
_NEGATIVE_POSITIONS = re.compile(r"-[\d.]+[-,eE].+")


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"mtlmnn: error: {message}; see '{self.prog} --help'\n")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="mtlmnn", description="Learn nearest-neighbour metrics for related tasks.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", dest="command")
    for name, purpose, module, add_flags in (
        ("evaluate", "see whether learning helps on your table", "evaluate", _add_evaluate_flags),
        ("fit", "train a model and save it", "fit", _add_fit_flags),
        ("predict", "predict the labels of new rows", "apply", _add_predict_flags),
        ("transform", "map rows to where the learned distance is Euclidean", "apply", _add_query_flags),
        ("inspect", "describe a saved model", "inspect", _add_inspect_flags),
        (
            "demo",
            "compare our classifiers with ordinary ones, on spoken letters",
            "demo",
            lambda parser: None,
        ),
    ):
        add_flags(command := commands.add_parser(name, help=purpose))
        command.set_defaults(module=module)
    return parser


def with_positions_attached(words: Sequence[str]) -> list[str]:
    """argparse takes `-1` for a value, but `-1,-2` for a flag unless it follows an equals sign."""
    attached: list[str] = []
    for word in words:
        if attached and re.fullmatch(r"--[\w-]+", attached[-1]) and _NEGATIVE_POSITIONS.fullmatch(word):
            word = f"{attached.pop()}={word}"
        attached.append(word)
    return attached


def _at_least(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"needs a whole number from {least} up, not {text!r}")
        return int(text)

    return parse


def _share(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"needs a number from 0 to 1, not {text!r}")


def _separator(text: str) -> str:
    sep = _SEPARATOR_NAMES.get(text, text)
    if len(sep) != 1 or sep in '"\r\n':
        raise argparse.ArgumentTypeError(f"needs one character, 'tab' or 'space', not {text!r}")
    return sep


def _encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{name!r} is not a known text encoding") from None
    return name


def _methods(text: str) -> list[str]:
    if unknown := [name for name in text.split(",") if name not in METHODS]:
        raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(METHODS)}")
    return text.split(",")


def _add_evaluate_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--splits", type=_at_least(1), default=5, metavar="N", help="random splits (default: 5)")
    add("--test-fraction", type=float, default=0.3, metavar="X", help="share to test on (default: 0.3)")
    add_one = parser.add_mutually_exclusive_group().add_argument
    add_one("--hold-out-tasks", action="store_true", help="test on whole tasks that no method has seen")
    add_one("--group", metavar="COLUMN", help="keep rows with one value in this column on one side")
    add_one("--in-order", action="store_true", help="test once, on the last rows of each task")
    add("--methods", type=_methods, metavar="A,B", help=f"run only some of {', '.join(METHODS)}")
    add("--json", action="store_true", help="print the results as JSON")
    _add_plot_flag(parser, "the errors")
    _add_training_flags(parser)


def _add_fit_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="MODEL",
        help="the .npz file to write; it holds the training rows",
    )
    add("--scheduler", metavar="ADDRESS", help="train on the Dask cluster at this address")
    add(
        "--max-fetched-rows",
        type=_at_least(1),
        metavar="N",
        help="with --scheduler, fit on a sample of so many rows of Parquet; "
        "default: 5 million, or 125 million cells",
    )
    add("--checkpoint", type=Path, metavar="FILE", help="keep progress here, and go on from it if it exists")
    _add_training_flags(parser)


def _add_training_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tune",
        action="store_true",
        help="choose the units, the metric and the rule on validation rows; slower, and more accurate",
    )
    lists = {
        "--label": "the column to predict",
        "--ignore": "a column to leave out, such as an id",
        "--categorical": "a column to one-hot encode, as columns of words are anyway",
    }
    add = _add_column_flags(parser, lists).add_argument
    add("--sample-weight", metavar="COLUMN", help="the column that says how many rows each counts for")
    add("--standardize", action="store_true", help="give number columns mean 0 and variance 1")
    _add_input_flags(parser)
    add_setting_flags(parser)


def _add_predict_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--proba", action="store_true", help="add each class's probability")
    add("--explain", action="store_true", help="add the training rows and the columns behind each answer")
    add(
        "--abstain-below",
        type=_share,
        metavar="P",
        help="add each row's familiarity, from 0 to 1, and leave the prediction empty where it is under P; "
        "0.05 turns away about one in twenty rows of the known classes",
    )
    _add_query_flags(parser)


def _add_query_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a file from 'mtlmnn fit'")
    add("-o", "--output", type=Path, metavar="OUT", help="a .csv or .parquet file; default: standard output")
    add("--n-jobs", type=int, metavar="N", help="threads to use; default: as in training")
    add("--scheduler", metavar="ADDRESS", help="have a Dask cluster read Parquet, and write OUT as a folder")
    add = _add_column_flags(parser, {"--keep": "a column to copy to the output"}).add_argument
    add("--task-name", metavar="TASK", help="one task for all rows")
    add("--unseen-task", choices=["error", "shared"], help="refuse new tasks, or use the shared metric")
    _add_input_flags(parser)


def _add_inspect_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a file from 'mtlmnn fit'")
    _add_plot_flag(parser, "the fit, the columns' weights and the tasks")


def _add_plot_flag(parser: argparse.ArgumentParser, subject: str) -> None:
    parser.add_argument(
        "--plot", type=Path, metavar="PICTURE", help=f"draw {subject} to a PNG, SVG or PDF file"
    )


def _add_column_flags(parser: argparse.ArgumentParser, lists: dict[str, str]) -> argparse._ArgumentGroup:
    """Add the flags that `lists` describes, each of which takes columns, and those for tasks and gaps."""
    group = parser.add_argument_group("columns (by name, or by position from 1; -1 is the last, 3-7 a range)")
    for flag, purpose in lists.items():
        group.add_argument(flag, action="append", default=[], metavar="COLUMN", help=f"{purpose}; repeatable")
    group.add_argument("--task", metavar="COLUMN", help="the column that says which task a row belongs to")
    group.add_argument("--task-per-file", action="store_true", help="name each row's task after its file")
    group.add_argument(
        "--missing", choices=["error", "drop", "median"], help="what to do about cells that are not numbers"
    )
    return group


def _add_input_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", type=Path, metavar="FILE", help="data files or Parquet folders, read as one table"
    )
    add = parser.add_argument_group("file layout (worked out from the file if not given)").add_argument
    add("--format", choices=_FORMATS, help="the kind of file; csv is any delimited text")
    add("--sheet", metavar="SHEET", help="a workbook's sheet, by name or by position from 1")
    add("--sep", type=_separator, metavar="CHAR", help="the separator: a character, 'tab' or 'space'")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add("--skip-rows", type=_at_least(0), metavar="N", help="the number of lines above the table")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row names the columns")
    add(
        "--na-values",
        action="extend",
        type=lambda text: [code.strip() for code in text.split(",")],
        default=[],
        metavar="A,B",
        help="further codes for a missing value in any column, such as -9; a model remembers them",
    )
    add(
        "--as-typed",
        action="store_true",
        help="take every label, task and category as a value of its own, also NA, Total, or 1.0 beside 1",
    )
    add("--encoding", type=_encoding, default=UTF8, metavar="NAME", help="default: UTF-8")
