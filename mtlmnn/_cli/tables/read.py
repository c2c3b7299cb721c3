"""Read files of any supported format, a chunk of rows at a time."""

import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ..._utils.text import clean, quote_names
from .base import Chunk, InputError, ReadOptions, Source, open_file
from .parquet import PARQUET_SUFFIXES, find_parquet_files, read_parquet, split_parquet_file
from .text_and_sheets import read_delimited, read_workbook
from .typed_formats import read_arff, read_libsvm, read_matlab, read_npz

# Each format's suffixes, and a pattern that the start of such a file matches. The order matters, since
# both NumPy's archives and workbooks are zip files.
_SIGNS = {
    "parquet": (PARQUET_SUFFIXES, rb"\APAR1\x15"),
    "npz": ([".npz"], rb"\APK\x03\x04(?s:.){26}\w+\.npy"),
    "excel": ([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], rb"\A(PK\x03\x04|\xd0\xcf\x11\xe0)"),
    "mat": ([".mat"], rb"\AMATLAB \d\.\d MAT-file"),
    "arff": ([".arff"], rb"(?im)^@relation\s"),
    "libsvm": ([".libsvm", ".svm", ".svmlight"], rb"(?m)^[-+.,\d]+([ \t]+(qid|\d+):[-+.\deE]+)+\s*(#.*)?$"),
}
_READERS = {"csv": read_delimited, "excel": read_workbook, "arff": read_arff, "libsvm": read_libsvm}
_READERS |= {"npz": read_npz, "mat": read_matlab}


def find_sources(paths: Iterable[Path]) -> list[Source]:
    """Return the files that the user named, with each folder replaced by the Parquet files in it.

    A mistyped name raises here, before any file is read.
    """
    sources = []
    for path in paths:
        if stat.S_ISDIR(path.stat().st_mode):
            sources += [Source(file, path) for file in find_parquet_files(path)]
        else:
            sources.append(Source(path))
    return sources


def read_chunks(sources: Iterable[Source], options: ReadOptions) -> Iterator[Chunk]:
    """Yield the rows of `sources` in order. A file with only a header yields one empty chunk."""
    for source in sources:
        path, kind, chunk = source.path, _detect_format(source, options), None
        with _explain_failures(path, kind, options):
            for chunk in read_parquet(source) if kind == "parquet" else _READERS[kind](path, options):
                if (names := chunk.cells.columns).has_duplicates:
                    repeated = quote_names(names[names.duplicated()])
                    raise InputError(f"{path} has several columns named {repeated}")
                yield replace(chunk, na_values=options.na_values)
        if chunk is None:
            raise InputError(f"{path} has no rows of data")


def split_for_workers(sources: Sequence[Source], options: ReadOptions) -> list[Source] | None:
    """Return the sources in pieces that one worker can read at a time, or None unless all are Parquet."""
    if any(_is_pipe(source.path) or _detect_format(source, options) != "parquet" for source in sources):
        return None
    pieces: list[Source] = []
    for source in sources:
        with _explain_failures(source.path, "parquet", options):
            pieces += split_parquet_file(source)
    return pieces


def strip_gz(path: Path) -> Path:
    """Return the path without any final ".gz", so that its suffix tells the format."""
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def name_task_after(path: Path) -> str:
    """Return the task that `--task-per-file` gives to a file's rows."""
    return clean(strip_gz(path).stem)


def _is_pipe(path: Path) -> bool:
    """Return whether reading the path would use its bytes up. /dev/stdin counts even if it is a file."""
    return not path.is_file() or path.parent in (Path("/dev"), Path("/dev/fd"))


def _detect_format(source: Source, options: ReadOptions) -> str:
    """Return the format that `--format` names, or else the suffix, or else the file's first 64 kB."""
    if source.folder or source.groups is not None:
        return "parquet"
    suffix = strip_gz(source.path).suffix.lower()
    by_suffix = (name for name, (suffixes, _) in _SIGNS.items() if suffix in suffixes)
    if (named := options.format or next(by_suffix, None)) or options.sep or _is_pipe(source.path):
        return named or "csv"
    with _explain_failures(source.path, "csv", options), open_file(source.path) as stream:
        start = stream.read(1 << 16)
    return next((name for name, (_, pattern) in _SIGNS.items() if re.search(pattern, start)), "csv")


@contextmanager
def _explain_failures(path: Path, kind: str, options: ReadOptions) -> Iterator[None]:
    """Turn a library's error into one that names the file, and the flag that may help."""
    advice = "unpack it or name its --format"
    try:
        yield
    except UnicodeError:
        raise InputError(
            f"{path} is not {options.encoding.removesuffix('-sig')} text; name its encoding with --encoding "
            f"(Windows writes cp1252 and utf-16), or if it is no text, {advice}"
        ) from None
    except (InputError, MemoryError, Warning):
        raise
    except Exception as error:  # each format's library has different errors for a damaged file
        if cause := getattr(error, "strerror", None):
            raise InputError(f"cannot read {path}: {cause}") from error
        raise InputError(f"cannot read {path} as {kind}: {error}; if it is sound, {advice}") from error
