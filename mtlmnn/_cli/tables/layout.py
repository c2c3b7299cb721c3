"""Find the table in a text file or a sheet, as people save them, and tell its rows from other lines.

`Grid` works out the header, the columns and the decimal mark from the first rows, which are called the head.
It then checks every later row: each must fit the table, or plainly be no part of it, as a comment or a total
is. Where a file could be read in two ways, the error names the flag that settles it. The thresholds here
are rules of thumb. These lines give no row, and only some are records, for which `predict` writes a line:

- The header again, a comment or a ruler: no record.
- Words over the number columns, such as units: a record, unless it is the first row.
- One cell of words on its own: a record if it has all its separators and stands in a column of text.
- Empty cells: a record.
- A subtotal, or a total whose word no other row has: a record if other words stand beside it, as in a name.

Units, remarks and totals stay rows if they hold a word that recurs in the head, or one of a model's tasks or
categories. A row of totals with no word cannot be told from a row that lacks its label.
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from ..._utils.text import NO_VALUE, OTHER_MARK, as_text, clean, is_grouped, is_word, looks_numeric
from .base import Chunk, InputError, ReadOptions, Tally, warn
from .cells import ERROR_VALUE, NA_WORDS, SUMMARY, TOTAL, SheetNumber, is_blank

# The number of rows from which the layout is worked out. Chosen by judgement.
HEAD_ROWS = 200

_SUBTOTAL = re.compile(r"(?i).*\b(sub[- ]?totale?s?|zwischensumme|sous-total)\b.*")
# The start of a cell that was meant as a number, such as "$5", "<1" or "#DIV/0!".
_SPOILT_NUMBER = re.compile(rf"\W{{0,2}}\d|{ERROR_VALUE.pattern}")
_RULER = re.compile(r"[-=_*+:| ]{3,}")

_LineKind = Literal["data", "void", "no record"]


class Row(NamedTuple):
    """The cells of one row as text, and the row's number in its file."""

    number: int
    cells: list[str]


class Grid:
    """The layout of one table, worked out from its first `rows`. It turns that table's rows into chunks.

    Attributes
    ----------
    names : list of str
        A name for each position, or "" for a margin, which is a column with neither a name nor values.
    numeric : set of int
        The positions of the columns that mostly hold numbers.
    decimal : str or None
        The decimal mark, once any row has shown it.
    first_rows : list of Row
        Those of the given rows that lie below the header.
    top : int or None
        The number of the first of those that has anything in it.
    familiar : set of str
        Words that are known to be values, so that a row with one of them is no remark or total.
    template : Chunk
        A chunk without cells, which has the fields that all of the table's chunks share.
    skipped : Tally
        The lines that were not data.
    """

    def __init__(self, path: Path, rows: list[Row], options: ReadOptions) -> None:
        if not (filled := [row for row in rows if filled_width(row.cells)]):
            raise InputError(f"{path} is empty")
        self.path, self.options = path, options
        head = [Row(row.number, list(map(clean, row.cells))) for row in filled[:HEAD_ROWS]]
        header, start = _find_header(path, head, options)
        body = head[start:]
        self.first_rows = [row for row in rows if not header or row.number > header.number]
        self.top = filled[start].number if filled[start:] else None
        self.names, self.numeric = _name_columns(path, header, body), _find_number_columns(body)
        self.header_words = header and [cell.casefold() for cell in header.cells if cell]
        words = Counter(cell for row in body for at, cell in enumerate(row.cells) if at not in self.numeric)
        self.familiar = {*options.known_values, *options.na_values, *(w for w in words if words[w] > 1)}
        # If most rows start with "#", it is a part of their first value.
        self.may_have_comments = 2 * sum(row.cells[0].startswith("#") for row in body) <= len(body)
        self.decimal, thousands = _find_decimal(path, filled[start:][:HEAD_ROWS], options)
        self.skipped = Tally("are not data, and were skipped")
        has_index = header and header.cells[0] in ("", "Unnamed: 0") and _has_row_names(body)
        template = Chunk(path, pd.DataFrame(), self.decimal or ".", thousands, named=header is not None)
        roles = {"--ignore": self.names[:1] if has_index else []}
        na_words = frozenset() if options.as_typed else NA_WORDS
        self.template = replace(template, layout={"sep": options.sep}, roles=roles, na_words=na_words)

    def chunk_from_rows(self, rows: list[Row]) -> Chunk:
        """Return the chunk of these rows, which may differ in width. Data of the wrong width is an error."""
        width, fitting = len(self.names), {}
        self.decimal = self.decimal or _find_decimal(self.path, rows, self.options)[0]
        for number, cells in rows:
            if len(cells) == width or filled_width(cells) <= width < len(cells):
                fitting[number] = cells[:width]
            elif not filled_width(cells):
                if len(cells) > 1 or width == 1:  # in a table of several columns, a blank line is no record
                    fitting[number] = [""] * width
            elif self._classify(number, cells) == "data":
                n_cells = min(len(cells), max(filled_width(cells), width))
                raise InputError(
                    f"{self.path}, row {number} has {n_cells} cell(s), "
                    f"but the table has {width} column(s); mend the row, or check --sep and --skip-rows"
                )
        table = np.array(list(fitting.values()), dtype=object).reshape(len(fitting), width)
        return self.chunk_from_frame(pd.DataFrame(table, index=list(fitting), dtype=object))

    def chunk_from_frame(self, cells: pd.DataFrame) -> Chunk:
        """Return the chunk of these rows, without the margins, and without the lines that are not data.

        `cells` has a column for each position, and the rows' numbers as its index.
        """
        suspects = cells.iloc[self._find_suspects(cells)]
        rows = zip(suspects.index, suspects.to_numpy(object).tolist(), strict=True)
        kinds = {number: self._classify(number, row, cells) for number, row in rows}
        voids = [number for number, kind in kinds.items() if kind == "void"]
        void = cells.loc[voids, list(map(bool, self.names))] if voids else None
        if skipped := [number for number, kind in kinds.items() if kind != "data"]:
            cells = cells.drop(index=skipped)
        for at in [at for at, name in enumerate(self.names) if not name]:
            if len(filled := cells.index[cells.pop(at).map(as_text) != ""]):
                raise InputError(f"{self.path}, row {filled[0]}: column {at + 1} has a value, but no name")
        return replace(self.template, cells=cells.set_axis([*filter(None, self.names)], axis=1), void=void)

    def _find_suspects(self, cells: pd.DataFrame) -> np.ndarray:
        """Return the positions of the few rows that may not be data, as `_classify` is too slow for all."""
        # Rows with no number in the first three number columns. In a table of words, rows with a blank end.
        numeric = sorted(self.numeric & set(cells))
        suspect: Any = np.ones(len(cells), bool) if numeric else is_blank(cells.iloc[:, [0, -1]]).any(axis=1)
        for at in numeric[:3]:
            left = cells[at].to_numpy()[suspect]
            is_text = left.dtype == object
            suspect[suspect] = [not looks_numeric(str(cell)) for cell in left] if is_text else pd.isna(left)
        # Rows with a cell that reads like a comment, a ruler, a total or the column's name.
        for at, name in enumerate(self.names):
            if (at == 0 or at not in self.numeric) and (column := cells[at]).dtype.kind == "O":
                telling = re.compile(rf"(?i)\s*#|{_RULER.pattern}|{TOTAL.pattern}|{re.escape(name)}$")
                distinct = column.unique().tolist()
                if found := [c for c in distinct if telling.match(str(c)) or _SUBTOTAL.match(str(c))]:
                    suspect |= column.isin(found).to_numpy()
        # The last five rows, where lines such as "Mean" stand.
        suspect[-5:] = True
        return np.flatnonzero(suspect)

    def _classify(self, number: int, row: list[Any], block: pd.DataFrame | None = None) -> _LineKind:
        """Return what kind of line this is, and count it unless it is data. `block` has the rows nearby."""
        if not (filled := {at: text for at, cell in enumerate(row) if (text := as_text(cell))}):
            return "void"
        words = {at: text for at, text in filled.items() if isinstance(row[at], str) and is_word(text)}
        line, at_top = " ".join(filled.values()), number == self.top
        is_header = [cell.casefold().strip('"') for cell in filled.values()] == self.header_words
        is_ruler = (words or at_top) and _RULER.fullmatch(line)
        kind: _LineKind = "data"
        if is_header or is_ruler or self._is_comment(filled) or self._is_subtotal(words):
            kind = "no record"
        elif words and self.familiar.isdisjoint(words.values()):
            is_unique = block is not None and all((block[at] == row[at]).sum() == 1 for at in words)
            is_total = all(SUMMARY.fullmatch(word) or TOTAL.fullmatch(word) for word in words.values())
            if is_unique and is_total and len(words) < len(filled):
                # Other words beside "total" may make it somebody's name, and so a record.
                kind = "no record" if all(map(SUMMARY.fullmatch, words.values())) else "void"
            elif self._is_units_or_remark(filled, words, at_top):
                is_units = at_top and len(filled) > 1
                is_in_number_column = len(filled) == 1 and filled.keys() <= self.numeric
                kind = "no record" if is_units or is_in_number_column else "void"
        if kind != "data":
            self.skipped.add(1, f"{self.path}, row {number}, {line[:40]!r}")
        return kind

    def _is_subtotal(self, words: dict[int, str]) -> bool:
        """Return whether a row says "subtotal" anywhere, or "sum" or the like in a column of numbers."""
        return not self.options.as_typed and any(
            word not in self.options.known_values
            and (_SUBTOTAL.fullmatch(word) or (at in self.numeric and SUMMARY.fullmatch(word)))
            for at, word in words.items()
        )

    def _is_comment(self, filled: dict[int, str]) -> bool:
        """Return whether a row starts with a "#" that cannot be a part of a value, as it is in "#ff0000"."""
        first = filled.get(0, "")
        if not (self.may_have_comments and first.startswith("#") and is_word(first)):
            return False
        if first in self.options.known_values or ERROR_VALUE.fullmatch(first):
            return False
        return 0 in self.numeric or len(filled) == 1 or first[1:2] in ("", " ") or first[1:] in self.familiar

    def _is_units_or_remark(self, filled: dict[int, str], words: dict[int, str], at_top: bool) -> bool:
        """Return whether a row with unfamiliar words gives the units, or is a remark that stands alone."""
        if any(looks_numeric(filled[at]) for at in filled if at in self.numeric) or len(self.names) == 1:
            return False
        units = [word for at, word in words.items() if at in self.numeric and not _SPOILT_NUMBER.match(word)]
        # One word in every number column is more likely a code for "not measured", unless it is at the top.
        if len(set(units)) > 1 or (len(units) > 1 and at_top):
            return True
        word = next(iter(words.values()))
        return len(filled) == 1 and (" " in word or (len(self.names) > 2 and not re.search(r"\d", word)))


def find_commonest(widths: Iterable[int]) -> int:
    """Return the most frequent of the numbers, the largest if several tie, or 0 if there are none."""
    counts = Counter(widths)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def filled_width(cells: list[str]) -> int:
    """Return the number of cells up to the last one that is not blank."""
    return next((at for at in range(len(cells), 0, -1) if cells[at - 1].strip()), 0)


def find_rows_to_skip(head: list[list[str]], options: ReadOptions) -> int | None:
    """Return the number of lines above the table, or None if the search for a header is to find them.

    That is `--skip-rows`, or else the number in the model's training table, if skipping so many of these
    lines would lose no data.
    """
    remembered = options.remembered.get("skip_rows", 0)
    below = [Row(0, cells) for cells in head[remembered:] if any(cells)]
    if options.skip_rows is not None or not remembered or not below:
        return options.skip_rows
    if options.known_names:
        return remembered if options.known_names <= set(below[0].cells) else None
    numeric = _find_number_columns(below)

    def is_title(cells: list[str]) -> bool:
        if len(cells) != len(below[0].cells) or not any(cells):
            return True
        over_numbers = [cells[at] for at in numeric if at < len(cells)]
        has_words = any(map(is_word, over_numbers)) or not any(over_numbers)
        has_few_numbers = 2 * sum(map(looks_numeric, over_numbers)) <= len(over_numbers)
        return has_words and has_few_numbers and options.known_values.isdisjoint(cells)

    return remembered if all(map(is_title, head[:remembered])) else None


def _find_number_columns(rows: list[Row]) -> set[int]:
    """Return the positions at which the last 25 of the rows have more numbers than words."""
    votes: Counter[int] = Counter()
    for row in rows[-25:]:
        for position, cell in enumerate(row.cells):
            if cell.casefold() not in NO_VALUE:
                votes[position] += 1 if looks_numeric(cell) else -1
    return {position for position, vote in votes.items() if vote > 0}


def _find_header(path: Path, head: list[Row], options: ReadOptions) -> tuple[Row | None, int]:
    """Return the header, if there is one, and the position in `head` of the first row of data."""
    if options.header is False:
        return None, 0
    n_titles, may_skip = _count_titles(head), options.skip_rows is None
    first = n_titles if may_skip else 0
    numeric = _find_number_columns(head[first + 1 :] or head)

    # A row with all the known names is the header, unless the numbers have begun before it.
    if options.known_names:
        for position, row in enumerate(head[first:] if may_skip else head[:1], first):
            is_short = position < n_titles and len(row.cells) < len(head[n_titles].cells)
            if options.known_names <= set(row.cells) and not is_short:
                return row, position + 1
            if position > first and sum(map(looks_numeric, row.cells)) >= max(len(numeric), 1):
                break
    if n_titles and (short := _find_short_header(path, head[n_titles - 1 :], numeric, options)):
        return short, n_titles

    # Otherwise only the first row of the table can be the header.
    row, remembered = head[first], options.remembered.get("header")
    is_header = options.header or _is_header(row, head[first + 1 :], numeric)
    has_words_over_numbers = any(is_word(cell) for at, cell in enumerate(row.cells) if at in numeric)
    has_known_value = any(map(is_word, options.known_values.intersection(row.cells)))
    if has_known_value and not (options.header or has_words_over_numbers):
        is_header = False
    if is_header or (is_header is None and remembered):
        return row, first + 1
    if first:
        raise InputError(
            f"{path}, row {head[0].number} does not match the columns of row {row.number}, which does not "
            f"look like a header; use --skip-rows {row.number - 1}, or --sep to name the separator"
        )
    if is_header is None and remembered is None:
        raise InputError(
            f"{path}, row {row.number} could be column names or data; use --header or --no-header"
        )
    if remembered is not False:
        advice = "confirm with --no-header or --header"
        warn(f"{path} seems to have no header, so row {row.number} is data; {advice}")
    return None, 0


def _find_short_header(path: Path, head: list[Row], numeric: set[int], options: ReadOptions) -> Row | None:
    """Return the first row with a blank in front, if it is a header as R writes one, or else None.

    R puts no name over the column of row names, so its header is one cell short and looks like a title.
    """
    (above, row, *below), width = head, len(head[1].cells)
    if len(above.cells) + 1 != width or _is_header(row, below, numeric) or (options.header and width == 2):
        return None
    if width > 2 and _has_row_names(head[1:]):
        return Row(above.number, ["", *above.cells])
    raise InputError(
        f"{path}, row {above.number} has one cell fewer than row {row.number}; if it is the header, "
        f"add the name that it lacks, and if it is a title, use --skip-rows {row.number - 1}"
    )


def _count_titles(head: list[Row]) -> int:
    """Count the leading rows that are too short, or too sparsely filled, to belong to the table."""
    width = find_commonest(filled_width(row.cells) for row in head)
    n_filled = find_commonest(sum(map(bool, row.cells)) for row in head)
    for position, (_, cells) in enumerate(head):
        if len(cells) >= width and (2 * sum(map(bool, cells)) > n_filled or filled_width(cells) == width):
            return position
    return 0


def _is_header(row: Row, below: list[Row], numeric: set[int]) -> bool | None:
    """Return whether `row` names the columns of the rows `below`, or None if it could go either way."""
    if not any(map(looks_numeric, row.cells)) and not below:
        return any(map(is_word, row.cells)) or None
    over_numbers = [c for at, c in enumerate(row.cells) if at in numeric and c.casefold() not in NO_VALUE]
    if not over_numbers:
        # In a table of words, a name is unlikely to recur in its column.
        recurs = any(a == b != "" for other in below for a, b in zip(row.cells, other.cells, strict=False))
        return None if recurs else True
    if not (numbers := [cell for cell in over_numbers if looks_numeric(cell)]):
        return True
    # Columns may be named by numbers. Those may count up from 0 or 1, as pandas writes them.
    counting = [str(number) for number in range(len(numbers) + 1)]
    counts_up = len(numbers) > 1 and numbers in (counting[:-1], counting[1:])
    # Or they may be wavelengths or the like. The label's name then stands out from its few classes.
    columns = zip(*(other.cells for other in below), strict=False)
    has_label_name = any(
        is_word(cell) and cell not in column and 5 * len(set(column)) <= len(column)
        for cell, column in zip(row.cells, columns, strict=False)
    )
    return None if counts_up or has_label_name or len(numbers) < len(over_numbers) else False


def _has_row_names(body: list[Row]) -> bool:
    """Return whether the first column could be a stored index: mostly distinct whole numbers or words."""
    names = {row.cells[0] for row in body}
    return 2 * len(names) > len(body) + 2 and all(name.isdecimal() or is_word(name) for name in names)


def _name_columns(path: Path, header: Row | None, body: list[Row]) -> list[str]:
    """Return `Grid.names`. A column that has values but no name is named after its position."""
    given = header.cells if header else [""] * find_commonest(len(row.cells) for row in body)
    names = [
        name or (f"column{at + 1}" if any(any(row.cells[at : at + 1]) for row in body) else "")
        for at, name in enumerate(given)
    ]
    for name, count in Counter(filter(None, names)).items():
        if header and count > 1:
            raise InputError(
                f"{path}, row {header.number}: {count} columns are named {name!r}; rename them, "
                "or use --skip-rows if the header is lower down"
            )
    return names[: filled_width(names)]


def _find_decimal(path: Path, rows: list[Row], options: ReadOptions) -> tuple[str | None, bool]:
    """Return the decimal mark, or None if the rows show none, and whether the other may group thousands."""
    if options.decimal:
        return options.decimal, True
    votes: Counter[str] = Counter()  # cells such as 1.5, whose last mark can only be decimal
    ambiguous: dict[str, tuple[int, str]] = {}  # for each mark, the first cell such as 1.234, with its row
    grouping: set[str] = set()  # the marks that were seen to group thousands, as in 1,234.5
    for row in rows:
        for cell in row.cells:
            marks = "" if type(cell) is SheetNumber else re.sub(r"[^.,]+|[.,](?!\d)", "", cell)
            if marks and marks.count(mark := marks[-1]) == 1 and looks_numeric(cell):
                if is_grouped(cell.strip(), OTHER_MARK[mark]):
                    ambiguous.setdefault(mark, (row.number, cell))
                elif len(marks) == 1 or is_grouped(cell.strip(), mark):
                    votes[mark] += 1
                    grouping.update(marks[:-1])
        if votes.total() > 1_000:  # that settles it, and the rest of a wide table would be slow to examine
            break
    remembered = options.remembered.get("decimal")
    if votes:
        mark = "," if votes[","] > votes["."] else "."
        return mark, mark == remembered or OTHER_MARK[mark] in grouping
    # A point is in doubt only beside semicolons, which come from the countries where it groups thousands.
    doubt = ambiguous.get(".") if options.sep == ";" else None
    if remembered and (doubt or "," in ambiguous or options.sep == options.remembered.get("sep")):
        return remembered, True
    if doubt:  # a comma in doubt is refused later, if its column is read as numbers
        raise InputError(
            f"{path}, row {doubt[0]}: the mark in {doubt[1]!r} could be decimal or could group thousands; "
            "name the decimal mark with --decimal . or --decimal ,"
        )
    return None, False
