"""Excel and OpenDocument workbooks."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from .cells import Figure, as_text
from .grid import Grid
from .layout import HEAD_ROWS, Row, rows_to_skip
from .table import Chunk, InputError, ReadOptions, import_extra, listing, warn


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
    names, usual = book.sheet_names, options.usual.get("sheet")
    if options.sheet:
        known = {key: name for at, name in enumerate(names, 1) for key in (str(at), name.casefold())}
        if options.sheet not in names and options.sheet.casefold() not in known:
            raise InputError(f"--sheet: {path} has no sheet {options.sheet!r}, only {listing(names)}")
        return options.sheet if options.sheet in names else known[options.sheet.casefold()]

    def merit(name: str) -> tuple[bool, ...]:
        rows = _cells(book, name, HEAD_ROWS)
        table = any(sum(map(bool, row)) > 1 and options.names <= set(row) for row in rows)
        figures = bool(options.names) and any(type(cell) is Figure for row in rows for cell in row)
        return table, table and name == usual, table and figures

    if (name := max(names, key=merit) if len(names) > 1 else names[0]) != usual and len(names) > 1:
        which = "the first, " if name == names[0] else ""
        warn(f"{path} has the sheets {listing(names)}; only {which}{name!r} is read, so check --sheet")
    return name
