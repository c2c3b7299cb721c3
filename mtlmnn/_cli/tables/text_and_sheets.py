"""CSV, TSV and other delimited text. pandas parses the regular blocks of lines, and `csv` any others."""

import csv
import io
import re
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import IO, Any

import pandas as pd

from ..._utils.runtime import thread_count
from .base import (
    UTF8,
    Chunk,
    InputError,
    ReadOptions,
    import_extra,
    listing,
    open_file,
    rows_per_chunk,
    taking_notes,
    warn,
)
from .cells import Figure, Quoted, as_text, clean, is_blank, looks_numeric
from .layout import HEAD_ROWS, Grid, Row, commonest, extent, rows_to_skip

_SEPARATORS = ("\t", ";", ",", "|", " ")
_GAPS = ["", "?", "NA", "N/A", "NaN", "nan", "NULL", "null"]
# Before 3.1, pandas reads only 17 digits, leading zeros included, and may miss the last of them.
# Its exact parser takes the GIL for each cell, so it must have no other thread beside it.
_ROUNDS_WELL = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
_MANY_ZEROS = re.compile(rb"[.,]00000000+[1-9]")

Blocks = Iterator[tuple[bytes, pd.DataFrame | None]]


def read_delimited(path: Path, options: ReadOptions) -> Iterator[Chunk]:
    csv.field_size_limit(2**31 - 1)
    ahead = min(thread_count(options.n_jobs), 8) if _ROUNDS_WELL or not options.exact else 0
    with open_file(path, None if options.encoding == UTF8 else options.encoding) as stream:
        top = max(options.skip_rows or 0, options.usual.get("skip_rows", 0))
        head = _lines(b"".join(map(_as_bytes, islice(stream, top + HEAD_ROWS))))
        sep = options.sep or _find_separator(head[options.skip_rows :][: top + HEAD_ROWS], options)
        starts = [list(map(clean, next(_split([line], sep)))) for line in head[: top + 25]]
        skip = rows_to_skip(starts, options)
        singly = ((_as_bytes(line), None) for line in stream)
        rows, number = _rows(path, head[skip:], singly, sep, (skip or 0) + 1)
        grid = Grid(path, rows, replace(options, sep=sep, skip_rows=skip))
        yield grid.of_rows(grid.first_rows)
        size = rows_per_chunk(len(grid.names)) * sum(map(len, head)) // len(head)
        with ThreadPoolExecutor(max(ahead, 1)) as pool:
            for block, frame in (blocks := _parsed_ahead(stream, size, grid, pool, ahead)):
                if frame is None:
                    rows, number = _rows(path, _lines(block), blocks, sep, number)
                    yield grid.of_rows(rows)
                else:
                    yield grid.of_frame(frame.set_axis(range(number, number + len(frame))))
                    number += len(frame)
    grid.skipped.report()


def _as_bytes(text: str | bytes) -> bytes:
    return text if isinstance(text, bytes) else text.encode()


def _lines(block: bytes) -> list[str]:
    return io.TextIOWrapper(io.BytesIO(block), UTF8).readlines()


def _parsed_ahead(stream: IO[Any], size: int, grid: Grid, pool: ThreadPoolExecutor, ahead: int) -> Blocks:
    waiting: deque[tuple[bytes, Future[pd.DataFrame | None]]] = deque()
    while (block := _as_bytes(stream.read(size) + stream.readline())) or waiting:
        if block:
            waiting.append((block, pool.submit(_parse, block, grid)))
        if len(waiting) > ahead or not block:
            yield waiting[0][0], waiting.popleft()[1].result()


def _parse(block: bytes, grid: Grid) -> pd.DataFrame | None:
    """Return the cells, or None unless each line is one whole row."""
    sep, width = grid.options.sep or ",", len(grid.names)
    mark_in_doubt = sep == ";" and not grid.mark and re.search(rb"\.\d", block)
    if mark_in_doubt or b"\0" in block or b'"NA"' in block or not sep.isascii() or grid.top is None:
        return None
    if not (_ROUNDS_WELL or grid.options.exact) and b"00000000" in block and _MANY_ZEROS.search(block):
        return None
    places = [at for at, name in enumerate(grid.names) if name]
    spelled = {places[position]: object for position in grid.blank.spelled}
    try:
        frame = pd.read_csv(
            io.BytesIO(block),
            sep=r"\s+" if sep == " " else sep,
            header=None,
            skipinitialspace=b" " in block,  # it slows the parser by a quarter
            decimal=grid.blank.decimal,
            dtype=spelled,
            na_values={at: _GAPS for at in range(width) if at not in spelled},
            keep_default_na=False,
            skip_blank_lines=False,
            low_memory=False,
            **({"float_precision": "round_trip"} if grid.options.exact and not _ROUNDS_WELL else {}),
        )
    except ValueError:
        return None
    if frame.shape[1] < width or any((frame[at] != "").any() for at in frame.columns[width:]):
        return None
    if b'"' in block and len(frame) != block.count(b"\n"):
        return None
    # pandas pads a short row without a word, so where one may be, the separators are counted.
    ends = is_blank(frame.iloc[:, [0, -1]])
    if ends[:, 1].any():
        unquoted = re.sub(rb'"[^"]*"', b"", block)
        if sep == " " or unquoted.count(sep.encode()) != frame.size - len(frame):
            return None
    # Only the text tells an empty row, or a remark, from a row of gaps.
    if ends.any() and ((~is_blank(frame[ends.any(axis=1)])).sum(axis=1) <= 1).any():
        return None
    return frame.iloc[:, :width].copy()  # which joins the columns of numbers, while on a thread of its own


def _split(lines: Iterable[str], sep: str, strict: bool = False) -> Any:
    if sep == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=sep, skipinitialspace=True, strict=strict)


def _rows(path: Path, lines: list[str], more: Blocks, sep: str, first: int) -> tuple[list[Row], int]:
    """Return the rows of `lines`, and the next line's number. A quoted cell may run on into `more`."""

    def each_line() -> Iterator[str]:
        yield from lines[:]
        for block, _ in more:
            lines.extend(added := _lines(block))
            yield from added

    reader, rows = _split(each_line(), sep, strict=True), []
    try:
        while (done := reader.line_num) < len(lines):
            cells = next(reader)
            if "NA" in cells:
                cells = _with_quoted_na(cells, lines[done : reader.line_num], sep)
            rows.append(Row(first + done, cells))
    except csv.Error as error:
        raise InputError(
            f"{path}, row {first + done}: {error}; check its quotation marks, and --sep"
        ) from None
    return rows, first + len(lines)


def _with_quoted_na(cells: list[str], lines: list[str], sep: str) -> list[str]:
    """`csv` does not tell which cells were quoted, so the row is split again with those altered."""
    altered = next(_split([line.replace('"NA"', '"NA."') for line in lines], sep))
    return [Quoted(cell) if other == "NA." else cell for cell, other in zip(cells, altered, strict=True)]


def _find_separator(head: list[str], options: ReadOptions) -> str:
    """Return the one that shows the header, or gives the most rows one width, and then the most numbers."""
    usual, top = options.usual.get("sep"), options.usual.get("skip_rows", 0)

    def merit(sep: str) -> tuple[float, ...]:
        above, below = ([row for row in _split(own, sep) if extent(row)] for own in (head[:top], head[top:]))
        if (width := commonest(map(len, below or above))) < 2:
            return (0,)
        regular = [cells for cells in above + below if len(cells) == width]
        named = len(options.names) > 1 and any(options.names <= set(map(clean, row)) for row in regular[:5])
        share = sum(map(looks_numeric, regular[-1])) / width
        # "1, 2, 3" also splits evenly at its spaces, but not into numbers.
        even = sep != " " or 2 * share >= 1 or usual == " "
        return (1 + named, len(regular), share, sep == usual != " ") if even else (1, 1)

    return max([*_SEPARATORS, usual or ","], key=merit)


def read_workbook(path: Path, options: ReadOptions) -> Iterator[Chunk]:
    with open(path, "rb") as stream:
        book = import_extra("python_calamine", "excel").CalamineWorkbook.from_filelike(stream)
    name = _choose_sheet(path, book, options)
    cells = _cells(book, name)
    skip = rows_to_skip(cells[: options.usual.get("skip_rows", 0) + HEAD_ROWS], options)
    grid = Grid(path, [Row(*row) for row in enumerate(cells, 1)][skip:], replace(options, skip_rows=skip))
    yield replace(grid.of_rows(grid.first_rows), found={"sheet": name})
    grid.skipped.report()


def _cells(book: Any, name: str, most: int | None = None) -> list[list[str]]:
    rows = book.get_sheet_by_name(name).to_python(skip_empty_area=False, nrows=most)
    return [[Figure(as_text(c)) if isinstance(c, float) else as_text(c) for c in row] for row in rows]


def _choose_sheet(path: Path, book: Any, options: ReadOptions) -> str:
    names = book.sheet_names
    if options.sheet:
        known = {key: name for at, name in enumerate(names, 1) for key in (str(at), name.casefold())}
        if options.sheet not in names and options.sheet.casefold() not in known:
            raise InputError(f"--sheet: {path} has no sheet {options.sheet!r}, only {listing(names)}")
        return options.sheet if options.sheet in names else known[options.sheet.casefold()]

    if len(names) == 1:
        return str(names[0])

    def merit(name: str) -> tuple[bool, ...]:
        """Whether the sheet has the named columns in its header, has numbers, and has a table at all."""
        cells = _cells(book, name, HEAD_ROWS)
        with taking_notes(), suppress(InputError):
            grid = Grid(path, [Row(*row) for row in enumerate(cells, 1)][options.skip_rows :], options)
            has_columns = {*map(str.casefold, options.names)} <= {*map(str.casefold, grid.names)}
            return has_columns and grid.top is not None, bool(grid.numeric), True
        # A table that cannot be read must not be passed over for another.
        is_table = any(sum(map(bool, row)) > 1 and options.names <= set(row) for row in cells)
        return is_table, is_table, is_table

    merits = {name: merit(name) for name in names}
    best = [name for name in names if merits[name] == max(merits.values())]
    if len(best) > 1 and any(merits[best[0]]):
        raise InputError(
            f"{path} has tables in the sheets {listing(best)}; choose one with --sheet, or to read them "
            "all, save each as a file of its own"
        )
    warn(f"{path} has the sheets {listing(names)}; only {best[0]!r} is read, so check --sheet")
    return str(best[0])
