"""Write results as CSV or Parquet, a chunk of rows at a time."""

import gzip
import re
import sys
from collections.abc import Iterable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import IO

import pandas as pd

from ..._utils.files import atomic_write
from .base import InputError, import_extra
from .cells import looks_numeric
from .parquet import PARQUET_SUFFIXES
from .read import without_gz

_SEPARATORS = {".csv": ",", ".tsv": "\t", "": ","}
_FORMULA = r"""(?=[\s"]*[=+\-@]\s*\S)"""


def write_table(frames: Iterable[pd.DataFrame], path: Path | None, sources: Sequence[Path] = ()) -> None:
    """Write `frames` as one table, in the format that the suffix names, or as CSV on standard output.

    A file is no more readable than the `sources`.
    """
    if path is None:
        _write_delimited(frames, sys.stdout.buffer, ",")
        sys.stdout.buffer.flush()
    elif path.suffix.lower() in PARQUET_SUFFIXES:
        with atomic_write(path, sources) as stream:
            _write_parquet(frames, stream)
    elif (sep := _SEPARATORS.get(without_gz(path).suffix.lower())) is None:
        raise InputError(f"cannot write {path}: the output can be .csv, .tsv, .csv.gz, .tsv.gz or .parquet")
    elif path.suffix.lower() == ".gz":
        with atomic_write(path, sources) as stream, gzip.GzipFile("", "wb", 6, stream) as packed:
            _write_delimited(frames, packed, sep)
    else:
        with atomic_write(path, sources) as stream:
            _write_delimited(frames, stream, sep)


def written_columns(path: Path) -> list[str]:
    """Return the header of a file as `write_table` would have written it, or none if it is no such file."""
    try:
        if path.suffix.lower() in PARQUET_SUFFIXES:
            return list(import_extra("pyarrow.parquet", "parquet").read_schema(path).names)
        return list(pd.read_csv(path, sep=_SEPARATORS.get(without_gz(path).suffix.lower(), ","), nrows=0))
    except (ValueError, OSError, EOFError):
        return []


def _as_inert_text(cell: object, starts: re.Pattern[str]) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    cell = cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else cell
    if not isinstance(cell, str):
        return cell
    # Older csv modules do not quote a bare carriage return, which would then start a new row.
    text = cell.replace("\r\n", "\n").replace("\r", "\n")
    return starts.sub(lambda start: "" if looks_numeric(text[start.end() :]) else "'", text)


def _write_delimited(frames: Iterable[pd.DataFrame], stream: IO[bytes] | gzip.GzipFile, sep: str) -> None:
    # A spreadsheet that expects another separator splits cells at that, and past the first at line ends too.
    others = ";,\t".replace(sep, "")
    starts = [re.compile(rf"(^|(?<=[{breaks}])(?<!^\t)){_FORMULA}") for breaks in (others, others + "\n")]
    for position, frame in enumerate(frames):
        frame = frame.rename(columns=partial(_as_inert_text, starts=starts[1]))
        for at, (name, dtype) in enumerate(frame.dtypes.items()):
            if dtype.kind not in "biuf":
                inert = cache(partial(_as_inert_text, starts=starts[at > 0]))
                cells = [
                    inert(cell) if isinstance(cell, str | bytes) else cell for cell in frame[name].tolist()
                ]
                frame[name] = pd.Series(cells, index=frame.index, dtype=object)
        stream.write(frame.to_csv(sep=sep, index=False, header=position == 0, lineterminator="\n").encode())


def _write_parquet(frames: Iterable[pd.DataFrame], stream: IO[bytes]) -> None:
    arrow, parquet = import_extra("pyarrow", "parquet"), import_extra("pyarrow.parquet", "parquet")
    writer = None
    try:
        for frame in frames:
            table = arrow.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
            if writer is None:
                # A column with no values yet has no type, and text can hold whatever comes later.
                fields = [f.with_type(arrow.string()) if f.type == arrow.null() else f for f in table.schema]
                writer = parquet.ParquetWriter(stream, arrow.schema(fields))
            writer.write_table(table.cast(writer.schema))
    finally:
        if writer is not None:
            writer.close()
