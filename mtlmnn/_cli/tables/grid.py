"""The rows of text files and sheets: each must fit the table, or plainly be no part of it."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from . import layout
from .cells import ERROR_VALUE, NA_WORDS, SUMMARY, TOTAL, as_text, clean, is_blank, is_word, looks_numeric
from .layout import HEAD_ROWS, Row, extent
from .table import Chunk, InputError, ReadOptions, Tally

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
