"""From the flags for files and columns to what is read and written."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

from .._io.tables.parquet import PARQUET_SUFFIXES
from .._io.tables.parts import ColumnChoices
from .._io.tables.table import InputError, ReadOptions
from .._io.tables.training_table import TrainingTable, read_training_table


def read_options(args: argparse.Namespace) -> ReadOptions:
    layout = (args.sep, args.decimal, args.skip_rows, args.header, args.encoding, args.sheet, args.format)
    return ReadOptions(*layout, n_jobs=getattr(args, "n_jobs", None) or -1)


def check_task_flags(args: argparse.Namespace) -> None:
    if sum(map(bool, (args.task, args.task_per_file, getattr(args, "task_name", None)))) > 1:
        raise InputError("give the task in one way only: --task, --task-per-file or --task-name")


def column_choices(args: argparse.Namespace) -> ColumnChoices:
    check_task_flags(args)
    columns = (args.label, args.task, args.task_per_file, args.ignore, args.categorical)
    return ColumnChoices(*columns, args.missing or "error", args.sample_weight, getattr(args, "group", None))


def training_table(args: argparse.Namespace) -> TrainingTable:
    return read_training_table(args.files, read_options(args), column_choices(args))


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


def check_output_folder(path: Path | None, inputs: Sequence[Path]) -> None:
    """As `check_output`. A folder that holds anything is never replaced."""
    if path is None or path.suffix.lower() in (".csv", ".tsv", ".gz"):
        raise InputError("with --scheduler, the workers write a folder of Parquet files; name it after -o")
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"cannot write the folder {path}: it exists already; remove it, or name another")
    if not (parent := path.resolve().parent).is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    if not os.access(parent, os.W_OK):
        raise InputError(f"cannot write {path}: permission denied")
    for source in inputs:
        if path.resolve().is_relative_to(source.resolve()):
            raise InputError(f"cannot write {path}: it would become a part of the input {source}")
