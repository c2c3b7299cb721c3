"""Excel and OpenDocument workbooks."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from .cells import Figure, as_text
from .grid import Grid
from .layout import HEAD_ROWS, Row, rows_to_skip
from .table import Chunk, InputError, ReadOptions, import_extra, listing, taking_notes, warn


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
