"""Read any supported files, a chunk of rows at a time."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from .base import UTF8, Chunk, InputError, ReadOptions, listing, open_file
from .cells import clean
from .parquet import PARQUET_SUFFIXES, Piece, parquet_parts, pieces_of, read_parquet
from .text_and_sheets import read_delimited, read_workbook
from .typed_formats import read_arff, read_libsvm, read_matlab, read_npz

Reader = Callable[[Path, ReadOptions], Iterator[Chunk]]

# Each format's reader, its suffixes, and how a file of it begins.
_FORMATS: dict[str, tuple[Reader, Sequence[str], bytes]] = {
    "parquet": (read_parquet, PARQUET_SUFFIXES, rb"\APAR1\x15"),
    "npz": (read_npz, [".npz"], rb"\APK\x03\x04(?s:.){26}\w+\.npy"),
    "excel": (
        read_workbook,
        [".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"],
        rb"\A(PK\x03\x04|\xd0\xcf\x11\xe0)",
    ),
    "mat": (read_matlab, [".mat"], rb"\AMATLAB \d\.\d MAT-file"),
    "arff": (read_arff, [".arff"], rb"(?im)^@relation\s"),
    "libsvm": (
        read_libsvm,
        [".libsvm", ".svm", ".svmlight"],
        rb"(?m)^[-+.,\d]+([ \t]+(qid|\d+):[-+.\deE]+)+\s*(#.*)?$",
    ),
    "csv": (read_delimited, [], rb""),
}
_OTHER_KINDS = "unpack it or name its --format"


def without_gz(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def task_of_file(path: Path) -> str:
    return clean(without_gz(path).stem)


def read_chunks(sources: Sequence[Path | Piece], options: ReadOptions) -> Iterator[Chunk]:
    """Yield the rows of `sources` in order. A file with only a header yields one empty chunk."""
    for path in sources:
        if isinstance(path, Path):
            path.stat()  # a mistyped name should fail before any file is read
    for own in sources:
        if isinstance(own, Piece):
            yield from _read_file(
                own.path, options, partial(read_parquet, folder=own.folder, groups=own.groups)
            )
        elif own.is_dir():
            for part in parquet_parts(own):
                yield from _read_file(part, options, partial(read_parquet, folder=own))
        else:
            yield from _read_file(own, options)


def parquet_pieces(paths: Sequence[Path], options: ReadOptions) -> list[Piece] | None:
    """None unless all are Parquet files, or folders of them."""
    for path in paths:
        path.stat()
        with _naming_damage(path, "parquet"):
            if not (path.is_dir() or (_can_be_read_twice(path) and _format_of(path, options) == "parquet")):
                return None
    pieces: list[Piece] = []
    for path in paths:
        for part in parquet_parts(path) if path.is_dir() else [path]:
            with _naming_damage(part, "parquet"):
                pieces += pieces_of(part, path if path.is_dir() else None)
    return pieces


def _can_be_read_twice(path: Path) -> bool:
    return path.is_file() and path.parent not in (Path("/dev"), Path("/dev/fd"))


def _format_of(path: Path, options: ReadOptions) -> str:
    by_suffix = (name for name, own in _FORMATS.items() if without_gz(path).suffix.lower() in own[1])
    if (name := options.format or next(by_suffix, None)) or options.sep or not _can_be_read_twice(path):
        return name or "csv"
    with open_file(path) as stream:
        start = stream.read(1 << 16)
    return next(name for name, own in _FORMATS.items() if re.search(own[2], start))


def _read_file(path: Path, options: ReadOptions, reader: Reader | None = None) -> Iterator[Chunk]:
    chunk, name = None, "parquet"
    if reader is None:
        with _naming_damage(path, name):
            name = _format_of(path, options)
    with _naming_damage(path, name, options.encoding):
        for chunk in (reader or _FORMATS[name][0])(path, options):
            if (names := chunk.cells.columns).has_duplicates:
                raise InputError(f"{path} has several columns named {listing(names[names.duplicated()])}")
            yield replace(chunk, na_values=options.na_values)
    if chunk is None:
        raise InputError(f"{path} has no rows of data")


@contextmanager
def _naming_damage(path: Path, name: str, encoding: str = UTF8) -> Iterator[None]:
    """`name` is the format's."""
    try:
        yield
    except UnicodeError:
        raise InputError(
            f"{path} is not {encoding.removesuffix('-sig')} text; name its encoding with --encoding "
            f"(Windows writes cp1252 and utf-16), or if it is no text, {_OTHER_KINDS}"
        ) from None
    except (InputError, MemoryError, Warning):
        raise
    except Exception as error:  # each format's library has its own errors for a damaged file
        if cause := getattr(error, "strerror", None):
            raise InputError(f"cannot read {path}: {cause}") from error
        raise InputError(f"cannot read {path} as {name}: {error}; if it is sound, {_OTHER_KINDS}") from error
