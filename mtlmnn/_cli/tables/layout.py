"""Find the table in the first rows of a grid, as people save them: its header, columns and decimal mark."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from .cells import NO_VALUE, OTHER_MARK, Figure, is_grouped, is_word, looks_numeric
from .table import InputError, ReadOptions, warn

HEAD_ROWS = 200
_ENOUGH_MARKS = 1_000


class Row(NamedTuple):
    number: int
    cells: list[str]


def commonest(widths: Iterable[int]) -> int:
    counts = Counter(widths)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def extent(cells: list[str]) -> int:
    return next((at for at in range(len(cells), 0, -1) if cells[at - 1].strip()), 0)


def number_columns(rows: list[Row]) -> set[int]:
    votes: Counter[int] = Counter()
    for row in rows[-25:]:
        for position, cell in enumerate(row.cells):
            votes[position] += 1 if looks_numeric(cell) else -(cell.casefold() not in NO_VALUE)
    return {position for position, vote in votes.items() if vote > 0}


def rows_to_skip(head: list[list[str]], options: ReadOptions) -> int | None:
    """Return the flag, or else the training table's if these lines show that it would lose no data."""
    usual = options.usual.get("skip_rows", 0)
    if options.skip_rows is not None or not (below := [Row(0, row) for row in head[usual:] if any(row)]):
        return options.skip_rows
    numeric = number_columns(below)

    def is_title(cells: list[str]) -> bool:
        if len(cells) != len(below[0].cells) or not any(cells):
            return True
        over = [cells[at] for at in numeric if at < len(cells)]
        wordy = any(map(is_word, over)) or not any(over)
        return wordy and 2 * sum(map(looks_numeric, over)) <= len(over) and options.values.isdisjoint(cells)

    fits = options.names <= set(below[0].cells) if options.names else all(map(is_title, head[:usual]))
    return usual if usual and fits else None


def find_header(path: Path, head: list[Row], options: ReadOptions) -> tuple[Row | None, int]:
    """Return the header, if there is one, and the position in `head` of the first row of data."""
    if options.header is False:
        return None, 0
    titles, searching = _count_titles(head), options.skip_rows is None
    first = titles if searching else 0
    numeric = number_columns(head[first + 1 :] or head)
    for position, row in enumerate(head[first : None if searching else 1] if options.names else [], first):
        is_short = position < titles and len(row.cells) < len(head[titles].cells)
        if options.names <= set(row.cells) and not is_short:
            return row, position + 1
        if position > first and sum(map(looks_numeric, row.cells)) >= max(len(numeric), 1):
            break
    if titles and (short := _short_header(path, head[titles - 1 :], numeric, options)):
        return short, titles
    row, usual = head[first], options.usual.get("header")
    verdict = options.header or _is_header(row, head[first + 1 :], numeric)
    names_numbers = any(is_word(cell) for at, cell in enumerate(row.cells) if at in numeric)
    if not (options.header or names_numbers) and any(map(is_word, options.values.intersection(row.cells))):
        verdict = False
    if verdict or (verdict is None and usual):
        return row, first + 1
    if first:
        raise InputError(
            f"{path}, row {head[0].number} does not match the columns of row {row.number}, which does not "
            f"look like a header; use --skip-rows {row.number - 1}, or --sep to name the separator"
        )
    if verdict is None and usual is None:
        raise InputError(
            f"{path}, row {row.number} could be column names or data; use --header or --no-header"
        )
    if usual is not False:
        warn(
            f"{path} seems to have no header, so row {row.number} is data; "
            "confirm with --no-header or --header"
        )
    return None, 0


def _short_header(path: Path, head: list[Row], numeric: set[int], options: ReadOptions) -> Row | None:
    """Return the first row if it is a header as R writes one, with no name over the rows' own names."""
    (above, row, *below), width = head, len(head[1].cells)
    if len(above.cells) + 1 != width or _is_header(row, below, numeric) or (options.header and width == 2):
        return None
    if width > 2 and has_row_names(head[1:]):
        return Row(above.number, ["", *above.cells])
    raise InputError(
        f"{path}, row {above.number} has one cell fewer than row {row.number}; if it is the header, "
        f"add the name that it lacks, and if it is a title, use --skip-rows {row.number - 1}"
    )


def _count_titles(head: list[Row]) -> int:
    """Count the leading rows that are too short, or too sparsely filled, to belong to the table."""
    width = commonest(extent(row.cells) for row in head)
    filled = commonest(sum(map(bool, row.cells)) for row in head)
    for position, row in enumerate(head):
        if len(row.cells) >= width and (2 * sum(map(bool, row.cells)) > filled or extent(row.cells) == width):
            return position
    return 0


def _is_header(row: Row, below: list[Row], numeric: set[int]) -> bool | None:
    """Whether `row` names the columns of the rows `below`; None if it could go either way."""
    if not any(map(looks_numeric, row.cells)) and not below:
        return any(map(is_word, row.cells)) or None
    over = [cell for at, cell in enumerate(row.cells) if at in numeric and cell.casefold() not in NO_VALUE]
    if not over:
        repeats = any(a == b != "" for other in below for a, b in zip(row.cells, other.cells, strict=False))
        return None if repeats else True
    if not (figures := [cell for cell in over if looks_numeric(cell)]):
        return True
    counting = [str(number) for number in range(len(figures) + 1)]
    counts_up = len(figures) > 1 and figures in (counting[:-1], counting[1:])
    # Columns may be named by numbers, such as wavelengths. The label's name then stands out from its classes.
    columns = zip(*(other.cells for other in below), strict=False)
    is_named = any(
        is_word(cell) and cell not in column and 5 * len(set(column)) <= len(column)
        for cell, column in zip(row.cells, columns, strict=False)
    )
    return None if counts_up or is_named or len(figures) < len(over) else False


def has_row_names(body: list[Row]) -> bool:
    """Whether the first column could be an index, as pandas and R store one."""
    names = {row.cells[0] for row in body}
    return 2 * len(names) > len(body) + 2 and all(name.isdecimal() or is_word(name) for name in names)


def column_names(path: Path, header: Row | None, body: list[Row]) -> list[str]:
    """Return a name for each position, or "" for a margin: a column with neither a name nor values."""
    room = len(header.cells) if header else commonest(len(row.cells) for row in body)
    names = [
        name or (f"column{at + 1}" if any(any(row.cells[at : at + 1]) for row in body) else "")
        for at, name in enumerate(header.cells if header else [""] * room)
    ]
    for name, count in Counter(filter(None, names)).items():
        if header and count > 1:
            raise InputError(
                f"{path}, row {header.number}: {count} columns are named {name!r}; rename them, "
                "or use --skip-rows if the header is lower down"
            )
    return names[: extent(names)]


def find_decimal(path: Path, rows: list[Row], options: ReadOptions) -> tuple[str | None, bool]:
    """Return the mark, if the rows show one, and whether the other one may group thousands."""
    if options.decimal:
        return options.decimal, True
    sure: Counter[str] = Counter()
    unsure: dict[str, tuple[int, str]] = {}
    grouping: set[str] = set()
    usual = options.usual.get("decimal")
    for row in rows:
        for cell in row.cells:
            marks = "" if type(cell) is Figure else re.sub(r"[^.,]+|[.,](?!\d)", "", cell)
            if marks and marks.count(mark := marks[-1]) == 1 and looks_numeric(cell):
                if is_grouped(cell.strip(), OTHER_MARK[mark]):
                    unsure.setdefault(mark, (row.number, cell))
                elif len(marks) == 1 or is_grouped(cell.strip(), mark):
                    sure[mark] += 1
                    grouping.update(marks[:-1])
        if sure.total() > _ENOUGH_MARKS:
            break
    if sure:
        mark = "," if sure[","] > sure["."] else "."
        return mark, mark == usual or OTHER_MARK[mark] in grouping
    # Semicolons come from the countries where a point groups thousands.
    doubt = unsure.get(".") if options.sep == ";" else None
    if usual and (doubt or "," in unsure or options.sep == options.usual.get("sep")):
        return usual, True
    if doubt:  # a comma in doubt is refused later, if its column is read as numbers
        raise InputError(
            f"{path}, row {doubt[0]}: the mark in {doubt[1]!r} could be decimal or could group thousands; "
            "name the decimal mark with --decimal . or --decimal ,"
        )
    return None, False
