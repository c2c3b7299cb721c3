"""Read any supported files, a chunk of rows at a time."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from .cells import clean
from .formats import read_arff, read_libsvm, read_matlab, read_npz, read_parquet
from .table import Chunk, InputError, ReadOptions, listing
from .text import read_delimited, read_spreadsheet

PARQUET_SUFFIXES = (".parquet", ".pq")

_READERS: dict[str, Callable[[Path, ReadOptions], Iterator[Chunk]]] = {
    **dict.fromkeys(PARQUET_SUFFIXES, read_parquet),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), read_spreadsheet),
    **dict.fromkeys((".libsvm", ".svm", ".svmlight"), read_libsvm),
    ".arff": read_arff,
    ".npz": read_npz,
    ".mat": read_matlab,
}
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def without_gz(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def task_of_file(path: Path) -> str:
    return clean(without_gz(path).stem)


def read_chunks(paths: Sequence[Path], options: ReadOptions) -> Iterator[Chunk]:
    """Yield the rows of `paths` in order. A file with only a header yields one empty chunk."""
    for path in paths:
        path.stat()  # a mistyped name should fail before any file is read
    for path in paths:
        if not path.is_dir():
            yield from _read_file(path, options)
            continue
        for part in _parquet_parts(path):
            folders = (folder.partition("=") for folder in part.relative_to(path).parts[:-1])
            keys = {unquote(k): unquote(v).replace(_NULL_PARTITION, "") for k, sign, v in folders if sign}
            for chunk in _read_file(part, options):
                yield replace(chunk, cells=chunk.cells.assign(**keys)) if keys else chunk


def _parquet_parts(folder: Path) -> list[Path]:
    parts = [
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in PARQUET_SUFFIXES
        and path.is_file()
        and not any(name.startswith(("_", ".")) for name in path.relative_to(folder).parts)
    ]
    if not parts:
        raise InputError(f"{folder} is a folder with no Parquet files; name files of other kinds one by one")
    # Padding the numbers puts part.10 after part.9.
    return sorted(parts, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))


def _read_file(path: Path, options: ReadOptions) -> Iterator[Chunk]:
    reader = _READERS.get(without_gz(path).suffix.lower(), read_delimited)
    chunk = None
    try:
        for chunk in reader(path, options):
            names = chunk.cells.columns
            if names.has_duplicates:
                raise InputError(f"{path} has several columns named {listing(names[names.duplicated()])}")
            yield chunk
        if chunk is None:
            raise InputError(f"{path} has no rows of data")
    except UnicodeError:
        raise InputError(
            f"{path} is not {options.encoding.removesuffix('-sig')} text; "
            "name its encoding with --encoding, such as cp1252 or utf-16"
        ) from None
    except (InputError, MemoryError, Warning):
        raise
    except Exception as error:  # each format's library has its own errors for a damaged file
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
