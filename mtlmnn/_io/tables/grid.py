"""The rows of text files and sheets: each must fit the table, or plainly be no part of it."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from . import layout
from .cells import as_text, clean, is_word, looks_numeric
from .layout import HEAD_ROWS, Row, extent
from .table import Chunk, InputError, ReadOptions, Tally

SUMMARY = re.compile(r"(?i)(.*\W)?((sub)?totale?s?|sum|summe|gesamt|mean|average|avg)\W*")
_RULER = re.compile(r"[-=_*+:| ]{3,}")
_FOOT_ROWS = 5


class Grid:
    """A table whose first rows, `head`, have settled its layout."""

    def __init__(self, path: Path, head: list[Row], options: ReadOptions) -> None:
        if not (head := [row for row in head if extent(row.cells)]):
            raise InputError(f"{path} is empty")
        tidy = [Row(row.number, list(map(clean, row.cells))) for row in head[:HEAD_ROWS]]
        header, start = layout.find_header(path, tidy, options)
        self.path, self.options, self.first_rows, body = path, options, head[start:], tidy[start:]
        self.names, self.numeric = layout.column_names(path, header, body), layout.number_columns(body)
        self.heading = header and [cell.casefold() for cell in header.cells if cell]
        words = Counter(c for row in body for at, c in enumerate(row.cells) if at not in self.numeric)
        self.familiar = options.values | {word for word, count in words.items() if count > 1}
        self.mark, thousands = layout.find_decimal(path, self.first_rows[:HEAD_ROWS], options)
        self.skipped = Tally("are not data, and were skipped")
        indexed = header and header.cells[0] in ("", "Unnamed: 0") and layout.has_row_names(body)
        blank = Chunk(path, pd.DataFrame(), self.mark or ".", thousands, named=header is not None)
        marks = {"--ignore": self.names[:1] if indexed else []}
        self.blank = replace(blank, found={"sep": options.sep}, marks=marks)

    def of_rows(self, rows: list[Row]) -> Chunk:
        width, whole = len(self.names), {}
        self.mark = self.mark or layout.find_decimal(self.path, rows, self.options)[0]
        for number, cells in rows:
            if len(cells) == width or extent(cells) <= width < len(cells):
                whole[number] = cells[:width]
            elif not self._skips(number, cells):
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
        if skipped := [number for number, row in rows if self._skips(number, row, cells)]:
            cells = cells.drop(index=skipped)
        for at in [at for at, name in enumerate(self.names) if not name]:
            if len(filled := cells.index[cells.pop(at).map(as_text) != ""]):
                raise InputError(f"{self.path}, row {filled[0]}: column {at + 1} has a value, but no name")
        return replace(self.blank, cells=cells.set_axis(list(filter(None, self.names)), axis=1))

    def _odd_rows(self, cells: pd.DataFrame) -> np.ndarray:
        """The few that need a closer look: those that lack numbers, comments, headers, and the last ones."""
        odd = np.ones(len(cells), bool)
        for at in sorted(self.numeric & set(cells))[:3] or [len(self.names) - 1]:
            probe = cells[at].to_numpy()[odd]
            odd[odd] = [not looks_numeric(str(c)) for c in probe] if probe.dtype == object else pd.isna(probe)
        if (first := cells[0]).dtype.kind == "O":
            odd |= first.isin([cell for cell in first.unique() if str(cell).startswith("#")]).to_numpy()
        for at, name in [(at, name) for at, name in enumerate(self.names) if is_word(name)][:1]:
            odd |= (cells[at] == name).to_numpy(bool)
        odd[-_FOOT_ROWS:] = True
        return np.flatnonzero(odd)

    def _skips(self, number: int, row: list[str], around: pd.DataFrame | None = None) -> bool:
        words = {
            at: clean(cell) for at, cell in enumerate(row) if isinstance(cell, str) and is_word(clean(cell))
        }
        if not words and any(isinstance(cell, int | float) and cell == cell for cell in row):
            return False
        filled = {at: text for at, cell in enumerate(row) if (text := as_text(cell))}
        aside = [text.casefold().strip('"') for text in filled.values()] == self.heading
        if not aside and words and self.familiar.isdisjoint(words.values()):
            is_total = around is not None and all(
                SUMMARY.fullmatch(text) and (around[at] == row[at]).sum() == 1 for at, text in words.items()
            )
            aside = (is_total and len(words) < len(filled)) or self._is_note(number, filled, words)
        if aside := aside or bool(re.match(r"# |#[-+.\d]*[.]\d", words.get(0, ""))):
            self.skipped.add(1, f"{self.path}, row {number}, {' '.join(filled.values())[:40]!r}")
        return aside or not filled

    def _is_note(self, number: int, filled: dict[int, str], words: dict[int, str]) -> bool:
        """Whether a row with unfamiliar words is a comment, a ruler, units, or a remark on its own."""
        if words.get(0, "").startswith("#") and (0 in self.numeric or len(filled) == 1):
            return True
        over, text = [words[at] for at in words if at in self.numeric], " ".join(filled.values())
        if any(looks_numeric(filled[at]) for at in filled if at in self.numeric) or len(self.names) == 1:
            return False
        # One word in every number column is more likely a code for "not measured", unless it is at the top.
        units = len(set(over)) > 1 or (len(over) > 1 and number == self.first_rows[0].number)
        remark = len(filled) == 1 and (" " in text or (len(self.names) > 2 and not re.search(r"\d", text)))
        return units or remark or _RULER.fullmatch(text) is not None


def _is_number(cell: object) -> bool:
    return looks_numeric(str(cell))
