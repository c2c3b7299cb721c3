"""Find the table in a grid of text, as people save them: its header, its width and its decimal mark."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from .cells import MISSING, OTHER_MARK, clean, is_grouped, looks_numeric
from .table import Chunk, InputError, ReadOptions, rows_per_chunk, warn

HEAD_ROWS = 200

_ONE_MARK = re.compile(r"[^.,]*([.,])\d[^.,]*")


class Row(NamedTuple):
    number: int
    cells: list[str]


def grid_chunks(path: Path, rows: Iterator[Row], options: ReadOptions) -> Iterator[Chunk]:
    """Yield the table in `rows`. The first rows settle its layout, and every later row must fit it."""
    rows = (row for row in rows if any(map(str.strip, row.cells)))
    head = list(islice(rows, HEAD_ROWS))
    if not head:
        raise InputError(f"{path} is empty")
    tidy = [Row(row.number, [clean(cell) for cell in row.cells]) for row in head]
    header, start = _find_header(path, tidy, options)
    names = _column_names(path, header, tidy[start:])
    decimal = options.decimal or _find_decimal(path, tidy[start:], options.sep)
    body = chain(head[start:], rows)
    batch = list(islice(body, rows_per_chunk(len(names))))
    while True:
        cells = _frame(path, batch, names)
        yield Chunk(path, cells, decimal, thousands=options.decimal is not None, named=header is not None)
        if not (batch := list(islice(body, rows_per_chunk(len(names))))):
            return


def commonest(widths: Sequence[int]) -> int:
    counts = Counter(widths)
    return max(counts, key=lambda width: (counts[width], width))


def _extent(cells: list[str]) -> int:
    return max((position + 1 for position, cell in enumerate(cells) if cell.strip()), default=0)


def _find_header(path: Path, head: list[Row], options: ReadOptions) -> tuple[Row | None, int]:
    """Return the header, if there is one, and the position in `head` of the first row of data."""
    if options.header is False:
        return None, 0
    first = 0 if options.skip_rows is not None else _count_titles(head)
    numeric = _number_columns(head[first + 1 :] or head)
    if options.expected_names:
        for position, row in enumerate(head[: 1 if options.skip_rows is not None else None]):
            if position >= first and options.expected_names <= set(row.cells):
                return row, position + 1
            if position > first and sum(map(looks_numeric, row.cells)) >= max(len(numeric), 1):
                break
    row = head[first]
    verdict = options.header or _is_header(row, head[first + 1 :], numeric)
    if verdict:
        return row, first + 1
    if first == 1 and len(head[0].cells) + 1 == len(row.cells):
        raise InputError(
            f"{path}, row {head[0].number} has one cell fewer than row {row.number}; if it is the header, "
            f"add a name for the first column, and if it is a title, use --skip-rows {row.number - 1}"
        )
    if first:
        raise InputError(
            f"{path}, row {head[0].number} does not match the columns of row {row.number}, which does not "
            f"look like a header; use --skip-rows {row.number - 1}, or --sep to name the separator"
        )
    if verdict is None:
        raise InputError(
            f"{path}, row {row.number} could be column names or data; use --header or --no-header"
        )
    warn(f"{path} seems to have no header, so row {row.number} is data; confirm with --no-header or --header")
    return None, 0


def _count_titles(head: list[Row]) -> int:
    """Count the leading rows that are too short, or too sparsely filled, to belong to the table."""
    width = commonest([_extent(row.cells) for row in head])
    filled = commonest([sum(map(bool, row.cells)) for row in head])
    for position, row in enumerate(head):
        count = sum(map(bool, row.cells))
        if len(row.cells) >= width and (2 * count > filled or _extent(row.cells) == width):
            return position
    return 0


def _number_columns(rows: list[Row]) -> set[int]:
    votes: Counter[int] = Counter()
    for row in rows[-25:]:
        for position, cell in enumerate(row.cells):
            if cell not in MISSING:
                votes[position] += 1 if looks_numeric(cell) else -1
    return {position for position, vote in votes.items() if vote > 0}


def _is_header(row: Row, below: list[Row], numeric: set[int]) -> bool | None:
    """Whether `row` names the columns of the rows `below`; None if it could go either way."""
    if not any(map(looks_numeric, row.cells)) and not below:
        return True
    over_numbers = [cell for at, cell in enumerate(row.cells) if at in numeric and cell not in MISSING]
    if not over_numbers:
        repeats = any(a == b != "" for other in below for a, b in zip(row.cells, other.cells, strict=False))
        return None if repeats else True
    figures = [cell for cell in over_numbers if looks_numeric(cell)]
    if not figures:
        return True
    counts_up = len(figures) > 1 and any(
        figures == [str(start + step) for step in range(len(figures))] for start in (0, 1)
    )
    return None if counts_up or len(figures) < len(over_numbers) else False


def _column_names(path: Path, header: Row | None, body: list[Row]) -> list[str]:
    """Return a name for each position, or "" for a margin: a column with neither a name nor values."""
    given = header.cells if header else []
    room = len(given) if header else commonest([len(row.cells) for row in body])
    used = {at for row in body for at, cell in enumerate(row.cells[:room]) if cell}
    names = [(given[at] if header else "") or (f"column{at + 1}" if at in used else "") for at in range(room)]
    for name, count in Counter(filter(None, names)).items():
        if header and count > 1:
            raise InputError(
                f"{path}, row {header.number}: {count} columns are named {name!r}; rename them, "
                "or use --skip-rows if the header is lower down"
            )
    return names[: _extent(names)]


def _find_decimal(path: Path, body: list[Row], sep: str | None) -> str:
    sure: Counter[str] = Counter()
    unsure: dict[str, tuple[int, str]] = {}
    for row in body:
        for cell in row.cells:
            if (match := _ONE_MARK.fullmatch(cell)) and looks_numeric(cell):
                mark = match[1]
                if is_grouped(cell, OTHER_MARK[mark]):
                    unsure.setdefault(mark, (row.number, cell))
                else:
                    sure[mark] += 1
    if sure:
        return "," if sure[","] > sure["."] else "."
    # Semicolons come from the countries where a point groups thousands.
    if doubt := unsure.get(",") or (unsure.get(".") if sep == ";" else None):
        raise InputError(
            f"{path}, row {doubt[0]}: the mark in {doubt[1]!r} could be decimal or could group thousands; "
            "name the decimal mark with --decimal . or --decimal ,"
        )
    return "."


def _frame(path: Path, batch: list[Row], names: list[str]) -> pd.DataFrame:
    width = len(names)
    margins = [at for at, name in enumerate(names) if not name]
    for row in batch:
        if len(row.cells) != width and (len(row.cells) < width or _extent(row.cells) > width):
            count = min(len(row.cells), max(_extent(row.cells), width))
            raise InputError(
                f"{path}, row {row.number} has {count} cell(s), "
                f"but the table has {width} column(s); mend the row, or check --sep and --skip-rows"
            )
        for at in margins:
            if row.cells[at].strip():
                raise InputError(
                    f"{path}, row {row.number} has a value in column {at + 1}, which has no name"
                )
    grid = np.array([row.cells[:width] for row in batch], dtype=object).reshape(len(batch), width)
    frame = pd.DataFrame(grid, index=[row.number for row in batch], columns=names, dtype=object)
    return frame.drop(columns="") if margins else frame
