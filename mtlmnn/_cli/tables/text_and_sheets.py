"""Read delimited text (CSV, TSV and the like) and workbooks, whose layout `layout.Grid` has to detect.

Text has two parsers. The `csv` module reads the first rows, and any later block of lines that is irregular,
since it keeps each line's cells and number. pandas reads all other blocks, many times faster and on threads.
"""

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
from ..._utils.text import as_text, clean, looks_numeric, quote_names
from .base import (
    UTF8,
    Chunk,
    InputError,
    ReadOptions,
    collect_warnings,
    import_extra,
    open_file,
    rows_per_chunk,
    warn,
)
from .cells import QuotedNA, SheetNumber, is_blank
from .layout import HEAD_ROWS, Grid, Row, filled_width, find_commonest, find_rows_to_skip

# Before 3.1, pandas' fast parser reads only 17 digits, leading zeros included, and may miss the last of them.
# Its exact parser takes the GIL for each cell, so that one must have no other thread beside it.
_PANDAS_IS_EXACT = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
_MANY_ZEROS = re.compile(rb"[.,]00000000+[1-9]")
# The cells that pandas may turn into NaN. Any other word makes its column one of text, to be parsed later.
_GAPS = ["", "?", "NA", "N/A", "NaN", "nan", "NULL", "null"]


def read_delimited(path: Path, options: ReadOptions) -> Iterator[Chunk]:
    """Yield the rows of a text file. It is read once, from start to end, so it may be a pipe."""
    csv.field_size_limit(2**31 - 1)
    # pandas parses UTF-8 bytes. Decoding a file that has them already, only to encode it again, would slow
    # the reading by a tenth or more.
    with open_file(path, None if options.encoding == UTF8 else options.encoding) as stream:
        n_titles = max(options.skip_rows or 0, options.remembered.get("skip_rows", 0))
        lines_as_bytes = map(_as_utf8, stream)
        head = _decode_lines(b"".join(islice(lines_as_bytes, n_titles + HEAD_ROWS)))
        sep = options.sep or _find_separator(head[options.skip_rows :][: n_titles + HEAD_ROWS], options)
        # These lines are split one by one, since a title may open a quotation that it never closes.
        first_lines = [list(map(clean, next(_split([line], sep)))) for line in head[: n_titles + 25]]
        skip = find_rows_to_skip(first_lines, options)
        rows, line_number = _split_into_rows(path, head[skip:], lines_as_bytes, sep, (skip or 0) + 1)
        grid = Grid(path, rows, replace(options, sep=sep, skip_rows=skip))
        yield grid.chunk_from_rows(grid.first_rows)

        block_size = rows_per_chunk(len(grid.names)) * sum(map(len, head)) // len(head)
        for block, frame in (blocks := _parse_ahead(stream, block_size, grid)):
            if frame is None:
                lines, following = _decode_lines(block), (later for later, _ in blocks)
                rows, line_number = _split_into_rows(path, lines, following, sep, line_number)
                yield grid.chunk_from_rows(rows)
            else:
                yield grid.chunk_from_frame(frame.set_axis(range(line_number, line_number + len(frame))))
                line_number += len(frame)
    grid.skipped.report()


def _as_utf8(data: str | bytes) -> bytes:
    """Return what was read from a stream as UTF-8 bytes. Only a stream in another encoding gives text."""
    return data if isinstance(data, bytes) else data.encode()


def _decode_lines(block: bytes) -> list[str]:
    """Return the lines of a block of UTF-8, without any byte-order mark, whichever line ends it has."""
    return io.TextIOWrapper(io.BytesIO(block), UTF8).readlines()


def _parse_ahead(stream: IO[Any], size: int, grid: Grid) -> Iterator[tuple[bytes, pd.DataFrame | None]]:
    """Yield blocks of whole lines, of about `size` bytes, each with the result of `_parse_block`.

    Threads parse the next few blocks meanwhile. There are at most 8, since each holds a block in memory.
    """
    n_threads = thread_count(grid.options.n_jobs or -1)  # the estimator is left to refuse an n_jobs of 0
    n_ahead = min(n_threads, 8) if _PANDAS_IS_EXACT or not grid.options.exact else 0
    pending: deque[tuple[bytes, Future[pd.DataFrame | None]]] = deque()
    with ThreadPoolExecutor(max(n_ahead, 1)) as pool:
        while (block := _as_utf8(stream.read(size) + stream.readline())) or pending:
            if block:
                pending.append((block, pool.submit(_parse_block, block, grid)))
            if len(pending) > n_ahead or not block:
                yield pending[0][0], pending.popleft()[1].result()


def _parse_block(block: bytes, grid: Grid) -> pd.DataFrame | None:
    """Return the block's cells as pandas parses them, with a column for each position in the table.

    Returns None wherever pandas might read the block otherwise than the `csv` module would: in particular,
    unless each line is one whole row.
    """
    sep, width = grid.options.sep or ",", len(grid.names)
    mark_in_doubt = sep == ";" and not grid.decimal and re.search(rb"\.\d", block)
    if mark_in_doubt or b"\0" in block or b'"NA"' in block or not sep.isascii() or grid.top is None:
        return None
    # An older pandas would lose the digits that follow many zeros. Looking for the zeros alone is faster.
    if not (_PANDAS_IS_EXACT or grid.options.exact) and b"00000000" in block and _MANY_ZEROS.search(block):
        return None
    named_positions = [at for at, name in enumerate(grid.names) if name]
    text_columns = {named_positions[column]: object for column in grid.template.keep_as_text}
    try:
        frame = pd.read_csv(
            io.BytesIO(block),
            sep=r"\s+" if sep == " " else sep,
            header=None,
            skipinitialspace=b" " in block,  # it slows the parser by a quarter
            decimal=grid.template.decimal,
            dtype=text_columns,
            na_values={at: _GAPS for at in range(width) if at not in text_columns},
            keep_default_na=False,
            skip_blank_lines=False,
            low_memory=False,
            **({"float_precision": "round_trip"} if grid.options.exact and not _PANDAS_IS_EXACT else {}),
        )
    except ValueError:
        return None
    if frame.shape[1] < width or any((frame[at] != "").any() for at in frame.columns[width:]):
        return None
    if b'"' in block and len(frame) != block.count(b"\n"):  # a quoted cell spans lines
        return None
    # pandas pads a short row without a word, so where there may be one, the separators are counted.
    blank_ends = is_blank(frame.iloc[:, [0, -1]])
    if blank_ends[:, 1].any():
        unquoted = re.sub(rb'"[^"]*"', b"", block)
        if sep == " " or unquoted.count(sep.encode()) != frame.size - len(frame):
            return None
    # Only the text tells an empty row, or a remark, from a row of gaps.
    if blank_ends.any() and ((~is_blank(frame[blank_ends.any(axis=1)])).sum(axis=1) <= 1).any():
        return None
    return frame.iloc[:, :width].copy()  # the copy joins the number columns, while still on this thread


def _split(lines: Iterable[str], sep: str, strict: bool = False) -> Any:
    """Return a `csv.reader` of the lines. A space as the separator stands for any run of spaces and tabs."""
    if sep == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=sep, skipinitialspace=True, strict=strict)


def _split_into_rows(
    path: Path, lines: list[str], following: Iterable[bytes], sep: str, first: int
) -> tuple[list[Row], int]:
    """Return the rows of `lines`, whose numbers start at `first`, and the number of the next unread line.

    If the last line ends inside a quoted cell, further blocks are taken from `following`.
    """

    def feed_lines() -> Iterator[str]:
        yield from lines[:]
        for block in following:
            lines.extend(added := _decode_lines(block))
            yield from added

    reader, rows = _split(feed_lines(), sep, strict=True), []
    try:
        while (n_read := reader.line_num) < len(lines):
            cells = next(reader)
            if "NA" in cells:
                # `csv` does not tell which cells were quoted, so the row is split again with those altered.
                altered = [line.replace('"NA"', '"NA."') for line in lines[n_read : reader.line_num]]
                pairs = zip(cells, next(_split(altered, sep)), strict=True)
                cells = [QuotedNA(cell) if other == "NA." else cell for cell, other in pairs]
            rows.append(Row(first + n_read, cells))
    except csv.Error as error:
        place = f"{path}, row {first + n_read}"
        raise InputError(f"{place}: {error}; check its quotation marks, and --sep") from None
    return rows, first + len(lines)


def _find_separator(head: list[str], options: ReadOptions) -> str:
    """Return the separator that splits the first lines best.

    In order of importance, the best one shows the known names in a header, gives the most rows one width,
    gives the most numbers, and is the one that the model's training table had.
    """
    remembered, n_titles = options.remembered.get("sep"), options.remembered.get("skip_rows", 0)
    names = options.known_names

    def rate(sep: str) -> tuple[float, ...]:
        titles = list(filter(filled_width, _split(head[:n_titles], sep)))
        body = list(filter(filled_width, _split(head[n_titles:], sep)))
        if (width := find_commonest(map(len, body or titles))) < 2:
            return (0,)
        regular = [cells for cells in titles + body if len(cells) == width]
        shows_header = len(names) > 1 and any(names <= set(map(clean, cells)) for cells in regular[:5])
        share_numeric = sum(map(looks_numeric, regular[-1])) / width
        # "1, 2, 3" also splits evenly at its spaces, but not into numbers. That counts as one regular row.
        if sep == " " and share_numeric < 0.5 and remembered != " ":
            return (1, 1)
        return (1 + shows_header, len(regular), share_numeric, sep == remembered != " ")

    return max(["\t", ";", ",", "|", " ", remembered or ","], key=rate)


def read_workbook(path: Path, options: ReadOptions) -> Iterator[Chunk]:
    """Yield one sheet of an Excel or OpenDocument workbook, as a single chunk."""
    with open(path, "rb") as stream:
        book = import_extra("python_calamine", "excel").CalamineWorkbook.from_filelike(stream)
    name = _choose_sheet(path, book, options)
    rows = _read_sheet(book, name)
    n_titles = options.remembered.get("skip_rows", 0)
    skip = find_rows_to_skip([row.cells for row in rows[: n_titles + HEAD_ROWS]], options)
    grid = Grid(path, rows[skip:], replace(options, skip_rows=skip))
    yield replace(grid.chunk_from_rows(grid.first_rows), layout={"sheet": name})
    grid.skipped.report()


def _read_sheet(book: Any, name: str, max_rows: int | None = None) -> list[Row]:
    """Return a sheet's rows with their cells as text, so that the rules for text files apply to them."""
    rows = book.get_sheet_by_name(name).to_python(skip_empty_area=False, nrows=max_rows)
    return [
        Row(number, [SheetNumber(as_text(c)) if isinstance(c, float) else as_text(c) for c in cells])
        for number, cells in enumerate(rows, 1)
    ]


def _choose_sheet(path: Path, book: Any, options: ReadOptions) -> str:
    """Return the sheet that `--sheet` names, or else the one that looks most like the wanted table."""
    names: list[str] = book.sheet_names
    if options.sheet:
        known = {key: name for at, name in enumerate(names, 1) for key in (str(at), name.casefold())}
        if options.sheet.casefold() not in known:
            raise InputError(f"--sheet: {path} has no sheet {options.sheet!r}, only {quote_names(names)}")
        return options.sheet if options.sheet in names else known[options.sheet.casefold()]
    if len(names) == 1:
        return names[0]

    def rate(name: str) -> tuple[bool, ...]:
        """Return whether the sheet has the known names in its header, has numbers, and has a table at all."""
        rows = _read_sheet(book, name, HEAD_ROWS)
        with collect_warnings(), suppress(InputError):
            grid = Grid(path, rows[options.skip_rows :], options)
            has_names = {*map(str.casefold, options.known_names)} <= {*map(str.casefold, grid.names)}
            return has_names and grid.top is not None, bool(grid.numeric), True
        # A table that cannot be read must not be passed over for another.
        is_table = any(sum(map(bool, cells)) > 1 and options.known_names <= set(cells) for _, cells in rows)
        return is_table, is_table, is_table

    ratings = {name: rate(name) for name in names}
    best = [name for name in names if ratings[name] == max(ratings.values())]
    if len(best) > 1 and any(ratings[best[0]]):
        raise InputError(
            f"{path} has tables in the sheets {quote_names(best)}; choose one with --sheet, or to read them "
            "all, save each as a file of its own"
        )
    warn(f"{path} has the sheets {quote_names(names)}; only {best[0]!r} is read, so check --sheet")
    return best[0]
