"""The flags for files and columns, which several commands share."""

import argparse
import io
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from .._io.tables.read import PARQUET_SUFFIXES
from .._io.tables.table import InputError, ReadOptions
from .._io.tables.training_table import ColumnChoices, TrainingTable, read_training_table

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def at_least(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"needs a whole number from {least} up, not {text!r}")
        return int(text)

    return parse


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


def add_input_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", type=Path, metavar="FILE", help="data files or Parquet folders, read as one table"
    )
    add = parser.add_argument_group("file layout (worked out from the file if not given)").add_argument
    add("--sep", type=_separator, metavar="CHAR", help="the separator: a character, 'tab' or 'space'")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add("--skip-rows", type=at_least(0), metavar="N", help="the number of lines above the table")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row names the columns")
    add("--encoding", type=_encoding, default=ReadOptions.encoding, metavar="NAME", help="default: UTF-8")


def read_options(args: argparse.Namespace) -> ReadOptions:
    return ReadOptions(args.sep, args.decimal, args.skip_rows, args.header, args.encoding)


def add_column_flags(parser: argparse.ArgumentParser, lists: dict[str, str]) -> argparse._ArgumentGroup:
    """Add the flags that `lists` describes, each of which takes columns, and those for tasks and gaps."""
    group = parser.add_argument_group("columns (by name, or by position from 1; -1 is the last)")
    for flag, purpose in lists.items():
        group.add_argument(flag, action="append", default=[], metavar="COLUMN", help=f"{purpose}; repeatable")
    group.add_argument("--task", metavar="COLUMN", help="the column that says which task a row belongs to")
    group.add_argument("--task-per-file", action="store_true", help="name each row's task after its file")
    group.add_argument(
        "--missing", choices=["error", "drop", "median"], help="what to do about cells that are not numbers"
    )
    return group


def check_task_flags(args: argparse.Namespace) -> None:
    if sum(map(bool, (args.task, args.task_per_file, getattr(args, "task_name", None)))) > 1:
        raise InputError("give the task in one way only: --task, --task-per-file or --task-name")


def add_training_flags(parser: argparse.ArgumentParser) -> None:
    lists = {
        "--label": "the column to predict",
        "--ignore": "a column to leave out, such as an id",
        "--categorical": "a column to one-hot encode",
    }
    group = add_column_flags(parser, lists)
    group.add_argument(
        "--sample-weight", metavar="COLUMN", help="the column that says how many rows each counts for"
    )
    group.add_argument("--standardize", action="store_true", help="give number columns mean 0 and variance 1")
    add_input_flags(parser)


def training_table(args: argparse.Namespace) -> TrainingTable:
    check_task_flags(args)
    missing = args.missing or "error"
    choices = ColumnChoices(
        args.label, args.task, args.task_per_file, args.ignore, args.categorical, missing, args.sample_weight
    )
    return read_training_table(args.files, read_options(args), choices)


def check_output(path: Path | None, inputs: Sequence[Path]) -> None:
    """Refuse, before any work, an output that cannot be written or that would destroy an input."""
    if path is None:
        return
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InputError(f"cannot write {path}: permission denied")
    for source in inputs:
        if path.is_file() and source.exists() and path.samefile(source):
            raise InputError(f"cannot write {path}: it is also an input")
        if path.suffix.lower() in PARQUET_SUFFIXES and source.resolve() in path.resolve().parents:
            raise InputError(f"cannot write {path}: it would become a part of the input {source}")
