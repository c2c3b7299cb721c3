"""From the flags for files and columns to what is read and written."""

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from .._utils.files import atomic_write, is_stream, require_writable
from .tables.base import InputError, ReadOptions, import_extra
from .tables.columns import ColumnChoices
from .tables.parquet import PARQUET_SUFFIXES, parquet_parts
from .tables.training import TrainingTable, read_training_table


def read_options(args: argparse.Namespace) -> ReadOptions:
    layout = (args.sep, args.decimal, args.skip_rows, args.header, args.encoding, args.sheet, args.format)
    return ReadOptions(*layout, args.na_values, args.as_typed, n_jobs=getattr(args, "n_jobs", None) or -1)


def check_task_flags(args: argparse.Namespace) -> None:
    if sum(map(bool, (args.task, args.task_per_file, getattr(args, "task_name", None)))) > 1:
        raise InputError("give the task in one way only: --task, --task-per-file or --task-name")


def column_choices(args: argparse.Namespace) -> ColumnChoices:
    check_task_flags(args)
    columns = (args.label, args.task, args.task_per_file, args.ignore, args.categorical)
    return ColumnChoices(*columns, args.missing or "error", args.sample_weight, getattr(args, "group", None))


def training_table(args: argparse.Namespace) -> TrainingTable:
    return read_training_table(args.files, read_options(args), column_choices(args))


def check_output(
    path: Path | None,
    inputs: Sequence[Path],
    kind: str = "",
    is_of_kind: Callable[[Path], bool] | None = None,
) -> None:
    """Refuse, before any work, an output that cannot be written, or would destroy a file of another kind."""
    if path is None:
        return
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    _require_writable(path)
    for source in inputs:
        if path.is_file() and source.exists() and path.samefile(source):
            raise InputError(f"cannot write {path}: it is also an input")
        if path.suffix.lower() in PARQUET_SUFFIXES and source.resolve() in path.resolve().parents:
            raise InputError(f"cannot write {path}: it would become a part of the input {source}")
    if is_of_kind and path.is_file() and not is_stream(path) and path.stat().st_size and not is_of_kind(path):
        raise InputError(f"cannot write {path}: it exists, and is not {kind}; delete it, or name another")


def _require_writable(path: Path) -> None:
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    try:
        require_writable(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {str(error.strerror).lower()}") from None


def input_files(paths: Sequence[Path]) -> list[Path]:
    """With the parts of each Parquet folder in its place."""
    return [part for path in paths for part in (parquet_parts(path) if path.is_dir() else [path])]


def check_output_folder(path: Path | None, inputs: Sequence[Path]) -> None:
    """As `check_output`. A folder that holds anything is never replaced."""
    if path is None or path.suffix.lower() in (".csv", ".tsv", ".gz"):
        raise InputError("with --scheduler, the workers write a folder of Parquet files; name it after -o")
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"cannot write the folder {path}: it exists already; remove it, or name another")
    _require_writable(path)
    for source in inputs:
        if path.resolve().is_relative_to(source.resolve()):
            raise InputError(f"cannot write {path}: it would become a part of the input {source}")


_PICTURE_SUFFIXES = (".png", ".svg", ".pdf")


def on_terminal() -> bool:
    return sys.stderr.isatty()


def progress(unit: str, total: int | None = None) -> tqdm:
    return tqdm(total=total, unit=f" {unit}", disable=not on_terminal(), leave=False, file=sys.stderr)


def show(text: str = "") -> None:
    """Print users' text without letting it steer the terminal, or fail on one that lacks its letters."""
    text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))


def show_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *rest in rows:
        cells = (cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True))
        show("   ".join([first.ljust(widths[0]), *cells]).rstrip())


def check_picture(path: Path | None, inputs: Sequence[Path]) -> None:
    if path is not None:
        if path.suffix.lower() not in _PICTURE_SUFFIXES:
            raise InputError(f"cannot write {path}: a picture can be {', '.join(_PICTURE_SUFFIXES)}")
        import_extra("matplotlib", "plot")
        check_output(path, inputs)


def save_picture(figure: Any, path: Path) -> None:
    with atomic_write(path) as stream:
        figure.savefig(stream, format=path.suffix[1:].lower(), dpi=120)
