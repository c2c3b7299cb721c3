"""Find the table in the first rows of a grid, as people save them: its header, columns and decimal mark."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from . import layout
from .base import Chunk, InputError, ReadOptions, Tally, warn
from .cells import (
    ERROR_VALUE,
    NA_WORDS,
    NO_VALUE,
    OTHER_MARK,
    SUMMARY,
    TOTAL,
    Figure,
    as_text,
    clean,
    is_blank,
    is_grouped,
    is_word,
    looks_numeric,
)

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


_SUBTOTAL = re.compile(r"(?i).*\b(sub[- ]?totale?s?|zwischensumme|sous-total)\b.*")
_SPOILT_NUMBER = re.compile(rf"\W{{0,2}}\d|{ERROR_VALUE.pattern}")
_RULER = re.compile(r"[-=_*+:| ]{3,}")
_FOOT_ROWS = 5

# A void line gives no row of data, but may be a record, which must keep its place among the answers.
_Kind = Literal["data", "void", "no record"]


class Grid:
    """A table whose first `rows` have settled its layout."""

    def __init__(self, path: Path, rows: list[Row], options: ReadOptions) -> None:
        if not (head := [row for row in rows if extent(row.cells)]):
            raise InputError(f"{path} is empty")
        tidy = [Row(row.number, list(map(clean, row.cells))) for row in head[:HEAD_ROWS]]
        header, start = layout.find_header(path, tidy, options)
        self.path, self.options, body = path, options, tidy[start:]
        self.first_rows = [row for row in rows if not header or row.number > header.number]
        self.top = head[start].number if head[start:] else None  # the first row with anything in it
        self.names, self.numeric = layout.column_names(path, header, body), layout.number_columns(body)
        self.heading = header and [cell.casefold() for cell in header.cells if cell]
        words = Counter(c for row in body for at, c in enumerate(row.cells) if at not in self.numeric)
        self.familiar = {*options.values, *options.na_values, *(word for word, n in words.items() if n > 1)}
        self.may_have_comments = 2 * sum(row.cells[0].startswith("#") for row in body) <= len(body)
        self.mark, thousands = layout.find_decimal(path, head[start:][:HEAD_ROWS], options)
        self.skipped = Tally("are not data, and were skipped")
        indexed = header and header.cells[0] in ("", "Unnamed: 0") and layout.has_row_names(body)
        blank = Chunk(path, pd.DataFrame(), self.mark or ".", thousands, named=header is not None)
        marks = {"--ignore": self.names[:1] if indexed else []}
        na_words = frozenset() if options.as_typed else NA_WORDS
        self.blank = replace(blank, found={"sep": options.sep}, marks=marks, na_words=na_words)

    def of_rows(self, rows: list[Row]) -> Chunk:
        width, whole = len(self.names), {}
        self.mark = self.mark or layout.find_decimal(self.path, rows, self.options)[0]
        for number, cells in rows:
            if len(cells) == width or extent(cells) <= width < len(cells):
                whole[number] = cells[:width]
            elif not extent(cells):
                if len(cells) > 1 or width == 1:  # in a table of several columns, a blank line is no record
                    whole[number] = [""] * width
            elif self._kind(number, cells) == "data":
                raise InputError(
                    f"{self.path}, row {number} has {min(len(cells), max(extent(cells), width))} cell(s), "
                    f"but the table has {width} column(s); mend the row, or check --sep and --skip-rows"
                )
        grid = np.array(list(whole.values()), dtype=object).reshape(len(whole), width)
        return self.of_frame(pd.DataFrame(grid, index=list(whole), dtype=object))

    def of_frame(self, cells: pd.DataFrame) -> Chunk:
        """`cells` has a column for each position, and the rows' numbers as its index."""
        odd = self._odd_rows(cells)
        rows = zip(cells.index[odd], cells.iloc[odd].to_numpy(object).tolist(), strict=True)
        kinds = {number: self._kind(number, row, cells) for number, row in rows}
        voids = [number for number, kind in kinds.items() if kind == "void"]
        void = cells.loc[voids, list(map(bool, self.names))] if voids else None
        if skipped := [number for number, kind in kinds.items() if kind != "data"]:
            cells = cells.drop(index=skipped)
        for at in [at for at, name in enumerate(self.names) if not name]:
            if len(filled := cells.index[cells.pop(at).map(as_text) != ""]):
                raise InputError(f"{self.path}, row {filled[0]}: column {at + 1} has a value, but no name")
        return replace(self.blank, cells=cells.set_axis(list(filter(None, self.names)), axis=1), void=void)

    def _odd_rows(self, cells: pd.DataFrame) -> np.ndarray:
        """The few that need a closer look: those that lack numbers, or may be comments or totals."""
        numeric = sorted(self.numeric & set(cells))
        odd: Any = np.ones(len(cells), bool) if numeric else is_blank(cells.iloc[:, [0, -1]]).any(axis=1)
        for at in numeric[:3]:
            probe = cells[at].to_numpy()[odd]
            odd[odd] = [not looks_numeric(str(c)) for c in probe] if probe.dtype == object else pd.isna(probe)
        for at, name in enumerate(self.names):
            if (at == 0 or at not in self.numeric) and (column := cells[at]).dtype.kind == "O":
                telling = re.compile(rf"(?i)\s*#|{_RULER.pattern}|{TOTAL.pattern}|{re.escape(name)}$")
                distinct = column.unique().tolist()
                if found := [c for c in distinct if telling.match(str(c)) or _SUBTOTAL.match(str(c))]:
                    odd |= column.isin(found).to_numpy()
        odd[-_FOOT_ROWS:] = True
        return np.flatnonzero(odd)

    def _kind(self, number: int, row: list[Any], around: pd.DataFrame | None = None) -> _Kind:
        if not (filled := {at: text for at, cell in enumerate(row) if (text := as_text(cell))}):
            return "void"
        words = {at: text for at, text in filled.items() if isinstance(row[at], str) and is_word(text)}
        text, at_top = " ".join(filled.values()), number == self.top
        is_header = [cell.casefold().strip('"') for cell in filled.values()] == self.heading
        is_ruler = (words or at_top) and _RULER.fullmatch(text)
        kind: _Kind = "data"
        if is_header or is_ruler or self._is_comment(filled) or self._is_subtotal(words):
            kind = "no record"
        elif words and self.familiar.isdisjoint(words.values()):
            once = around is not None and all((around[at] == row[at]).sum() == 1 for at in words)
            is_total = all(SUMMARY.fullmatch(word) or TOTAL.fullmatch(word) for word in words.values())
            if once and is_total and len(words) < len(filled):
                # Other words beside "total" may make it a name.
                kind = "no record" if all(map(SUMMARY.fullmatch, words.values())) else "void"
            elif self._is_note(filled, words, at_top):
                is_units = at_top and len(filled) > 1
                is_remark = len(filled) == 1 and filled.keys() <= self.numeric
                kind = "no record" if is_units or is_remark else "void"
        if kind != "data":
            self.skipped.add(1, f"{self.path}, row {number}, {text[:40]!r}")
        return kind

    def _is_subtotal(self, words: dict[int, str]) -> bool:
        return not self.options.as_typed and any(
            word not in self.options.values
            and (_SUBTOTAL.fullmatch(word) or (at in self.numeric and SUMMARY.fullmatch(word)))
            for at, word in words.items()
        )

    def _is_comment(self, filled: dict[int, str]) -> bool:
        first = filled.get(0, "")
        if not (self.may_have_comments and first.startswith("#") and is_word(first)):
            return False
        plain = 0 in self.numeric or len(filled) == 1 or first[1:2] in ("", " ") or first[1:] in self.familiar
        return plain and first not in self.options.values and not ERROR_VALUE.fullmatch(first)

    def _is_note(self, filled: dict[int, str], words: dict[int, str], at_top: bool) -> bool:
        """Whether a row with unfamiliar words gives the units, or is a remark on its own."""
        if any(looks_numeric(filled[at]) for at in filled if at in self.numeric) or len(self.names) == 1:
            return False
        over = [word for at, word in words.items() if at in self.numeric and not _SPOILT_NUMBER.match(word)]
        # One word in every number column is more likely a code for "not measured", unless it is at the top.
        if len(set(over)) > 1 or (len(over) > 1 and at_top):
            return True
        (word, *_), is_wide = words.values(), len(self.names) > 2
        return len(filled) == 1 and (" " in word or (is_wide and not re.search(r"\d", word)))
