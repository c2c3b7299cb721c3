"""CSV, TSV and other delimited text, and the spreadsheets that hold the same grids."""

import csv
import gzip
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import pandas as pd

from .cells import as_text, looks_numeric
from .layout import HEAD_ROWS, Row, commonest, grid_chunks
from .table import Chunk, InputError, ReadOptions, import_extra, warn

_SEPARATORS = ("\t", ";", ",", "|", " ")


def open_text(path: Path, encoding: str) -> IO[str]:
    if path.suffix.lower() == ".gz":
        return gzip.open(path, "rt", encoding=encoding)
    return open(path, encoding=encoding)


def read_delimited(path: Path, options: ReadOptions) -> Iterator[Chunk]:
    skipped = options.skip_rows or 0
    with open_text(path, options.encoding) as stream:
        lines = islice(stream, skipped, None)
        head = list(islice(lines, HEAD_ROWS))
        sep = options.sep or _find_separator(head)
        yield from grid_chunks(path, _rows(path, chain(head, lines), sep, skipped), replace(options, sep=sep))


def read_spreadsheet(path: Path, options: ReadOptions) -> Iterator[Chunk]:
    import_extra("python_calamine", "excel")
    with pd.ExcelFile(path, engine="calamine") as book:
        sheet = pd.read_excel(book, header=None, dtype=object, na_filter=False)
        if len(book.sheet_names) > 1:
            warn(
                f"{path} has {len(book.sheet_names)} sheets; only the first, {book.sheet_names[0]!r}, is read"
            )
    decimal = options.decimal or "."

    def typed(cell: object) -> str:
        return as_text(cell).replace(".", decimal) if isinstance(cell, float) else as_text(cell)

    rows = (Row(number, list(map(typed, cells))) for number, cells in enumerate(sheet.to_numpy(), 1))
    yield from grid_chunks(path, islice(rows, options.skip_rows, None), options)


def _split(lines: Iterable[str], sep: str, strict: bool) -> Any:
    if sep == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=sep, skipinitialspace=True, strict=strict)


def _rows(path: Path, lines: Iterable[str], sep: str, skipped: int) -> Iterator[Row]:
    # Unlike pandas, the csv module neither pads a short row nor loses count of the lines.
    reader = _split(lines, sep, strict=True)
    number = skipped + 1
    try:
        for cells in reader:
            yield Row(number, cells)
            number = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, row {number}: {error}; check its quotation marks, and --sep") from None


def _find_separator(head: list[str]) -> str:
    """Return the separator that gives the most rows one width, and then the largest share of numbers."""

    def merit(sep: str) -> tuple[int, float]:
        try:
            rows = [cells for cells in _split(head, sep, strict=False) if any(map(str.strip, cells))]
        except csv.Error:
            return 0, 0.0
        width = commonest([len(cells) for cells in rows] or [0])
        if width < 2:
            return 0, 0.0
        regular = [cells for cells in rows if len(cells) == width]
        share = sum(map(looks_numeric, regular[-1])) / width
        # "1, 2, 3" also splits evenly at its spaces, but not into numbers.
        return (len(regular), share) if sep != " " or 2 * share >= 1 else (1, 0.0)

    return max(_SEPARATORS, key=merit)
