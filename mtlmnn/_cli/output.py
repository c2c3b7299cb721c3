"""What the commands show and write: progress, text and pictures, and the checks on an output's path.

Every path is checked before the work starts, so that a long run does not end in a file that cannot be saved.
"""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from tqdm import tqdm

from .._utils.files import atomic_write, is_stream, require_writable
from .tables.base import InputError, import_extra
from .tables.parquet import PARQUET_SUFFIXES


def progress(unit: str, total: int | None = None) -> tqdm:
    """Return a progress bar on standard error, which stays hidden unless that is a terminal."""
    return tqdm(total=total, unit=f" {unit}", disable=not sys.stderr.isatty(), leave=False, file=sys.stderr)


def show(text: str = "") -> None:
    """Print users' text without letting it steer the terminal, or fail on one that lacks its letters."""
    text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))


def show_after_saving(path: Path, lines: Sequence[str]) -> None:
    """Print lines about a saved model, on standard error if the model may have gone to standard output."""
    with redirect_stdout(sys.stderr if is_stream(path) else sys.stdout):
        for line in lines:
            show(line)


def show_table(rows: Sequence[Sequence[str]]) -> None:
    """Print rows of equal length after an empty line, with the first column flush left, the rest right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    show()
    for first, *rest in rows:
        cells = (cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True))
        show("   ".join([first.ljust(widths[0]), *cells]).rstrip())


def save_picture(figure: Any, path: Path) -> None:
    """Write a matplotlib figure, in the format that the suffix names."""
    with atomic_write(path) as stream:
        figure.savefig(stream, format=path.suffix[1:].lower(), dpi=120)


def check_picture(path: Path | None, inputs: Sequence[Path]) -> None:
    """Raise unless `save_picture` can write to the path, if there is one."""
    if path is not None:
        if path.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise InputError(f"cannot write {path}: a picture can be .png, .svg, .pdf")
        import_extra("matplotlib", "plot")
        check_output(path, inputs)


def check_output(path: Path | None, inputs: Sequence[Path], kind: str = "", is_of_kind: Any = None) -> None:
    """Raise if the path, if there is one, cannot be written, or if writing it would harm other data.

    If the function `is_of_kind` is given, an existing file is replaced only if that returns true for its
    path. `kind` says in words what the file should have been, as "a model" does.
    """
    if path is None:
        return
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    _check_place(path, inputs, is_parquet=path.suffix.lower() in PARQUET_SUFFIXES)
    if is_of_kind and path.is_file() and not is_stream(path) and path.stat().st_size and not is_of_kind(path):
        raise InputError(f"cannot write {path}: it exists, and is not {kind}; delete it, or name another")


def check_output_folder(path: Path | None, inputs: Sequence[Path]) -> None:
    """Raise unless a folder of Parquet files can be written. One that holds anything is never replaced."""
    if path is None or path.suffix.lower() in (".csv", ".tsv", ".gz"):
        raise InputError("with --scheduler, the workers write a folder of Parquet files; name it after -o")
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"cannot write the folder {path}: it exists already; remove it, or name another")
    _check_place(path, inputs, is_parquet=True)


def _check_place(path: Path, inputs: Sequence[Path], is_parquet: bool) -> None:
    """Raise if the path is not writable, is an input, or would later be read as a part of an input folder."""
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    try:
        require_writable(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {str(error.strerror).lower()}") from None
    for source in inputs:
        if path.is_file() and source.exists() and path.samefile(source):
            raise InputError(f"cannot write {path}: it is also an input")
        if is_parquet and path.resolve().is_relative_to(source.resolve()):
            raise InputError(f"cannot write {path}: it would become a part of the input {source}")
