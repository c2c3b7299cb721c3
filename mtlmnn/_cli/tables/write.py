"""Write results as CSV or Parquet, a chunk of rows at a time."""

import gzip
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import IO

import pandas as pd

from ..._utils.files import atomic_write
from ..._utils.text import looks_numeric
from .base import InputError, import_extra
from .parquet import PARQUET_SUFFIXES
from .read import strip_gz

_SEPARATORS = {".csv": ",", ".tsv": "\t", "": ","}
# Matches, without consuming anything, in front of text that a spreadsheet would run as a formula.
_FORMULA = r"""(?=[\s"]*[=+\-@]\s*\S)"""


def write_table(frames: Iterable[pd.DataFrame], path: Path | None, sources: Sequence[Path] = ()) -> None:
    """Write `frames` as one table, in the format that the suffix names, or as CSV on standard output.

    A file appears whole or not at all, and is no more readable than the `sources`.
    """
    if path is None:
        _write_delimited(frames, sys.stdout.buffer, ",")
        sys.stdout.buffer.flush()
        return
    sep = _SEPARATORS.get(strip_gz(path).suffix.lower())
    if sep is None and path.suffix.lower() not in PARQUET_SUFFIXES:
        raise InputError(f"cannot write {path}: the output can be .csv, .tsv, .csv.gz, .tsv.gz or .parquet")
    with atomic_write(path, sources) as stream:
        if sep is None:
            _write_parquet(frames, stream)
        elif path.suffix.lower() == ".gz":
            with gzip.GzipFile("", "wb", compresslevel=6, fileobj=stream) as packed:
                _write_delimited(frames, packed, sep)
        else:
            _write_delimited(frames, stream, sep)


def read_header(path: Path) -> list[str]:
    """Return the column names of a file that `write_table` could have written, or [] for any other file."""
    try:
        if path.suffix.lower() in PARQUET_SUFFIXES:
            return list(import_extra("pyarrow.parquet", "parquet").read_schema(path).names)
        return list(pd.read_csv(path, sep=_SEPARATORS.get(strip_gz(path).suffix.lower(), ","), nrows=0))
    except (ValueError, OSError, EOFError):
        return []


def _write_delimited(frames: Iterable[pd.DataFrame], stream: IO[bytes] | gzip.GzipFile, sep: str) -> None:
    """Write UTF-8 text in which no cell starts a formula, whichever separator a spreadsheet expects."""
    # With another separator, a spreadsheet starts new cells inside ours. Past the first column it no longer
    # sees our quotes at the start of a cell, so there a line end starts a new cell too.
    others = ";,\t".replace(sep, "")
    in_first, in_later = (re.compile(rf"(^|(?<=[{s}])(?<!^\t)){_FORMULA}") for s in (others, others + "\n"))
    for position, frame in enumerate(frames):
        frame = frame.rename(columns=partial(_escape_formulas, starts=in_later))
        for at, (name, dtype) in enumerate(frame.dtypes.items()):
            if dtype.kind not in "biuf":
                escape = cache(partial(_escape_formulas, starts=in_later if at else in_first))
                cells = [escape(c) if isinstance(c, str | bytes) else c for c in frame[name].tolist()]
                frame[name] = pd.Series(cells, index=frame.index, dtype=object)
        stream.write(frame.to_csv(sep=sep, index=False, header=position == 0, lineterminator="\n").encode())


def _escape_formulas(cell: str | bytes, starts: re.Pattern[str]) -> str:
    """Return the text with an apostrophe wherever `starts` matches, except in front of a number."""
    text = cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else cell
    # Older csv modules do not quote a bare carriage return, which would then start a new row.
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return starts.sub(lambda start: "" if looks_numeric(text[start.end() :]) else "'", text)


def _write_parquet(frames: Iterable[pd.DataFrame], stream: IO[bytes]) -> None:
    """Write a Parquet file with the column types of the first frame."""
    arrow, parquet = import_extra("pyarrow", "parquet"), import_extra("pyarrow.parquet", "parquet")
    with ExitStack() as stack:
        for position, frame in enumerate(frames):
            table = arrow.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
            if position == 0:
                # A column with no values yet has no type, and text can hold whatever comes later.
                fields = [f.with_type(arrow.string()) if f.type == arrow.null() else f for f in table.schema]
                writer = stack.enter_context(parquet.ParquetWriter(stream, arrow.schema(fields)))
            writer.write_table(table.cast(writer.schema))
