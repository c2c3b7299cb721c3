"""Convert a chunk's cells to numbers or to text, and account for every cell that is not usable."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..._utils.text import (
    NO_VALUE,
    OTHER_MARK,
    ValueIndex,
    as_text,
    as_texts,
    is_grouped,
    looks_numeric,
    parse_number,
    value_key,
)
from .base import Chunk, InputError, Tally

# What R, pandas, spreadsheets and databases write for a missing value.
NA_WORDS = frozenset({"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N"})
# Any text with the word "total" in it, and the words that alone name a line of sums or means.
TOTAL = re.compile(r"(?i:.*\b(sub)?totale?s?\b.*)")
SUMMARY = re.compile(r"(?i)((grand )?totale?s?|sum|summe|gesamt|mean|median|average|avg|std|min|max)\W*")
# A spreadsheet's error, such as #DIV/0! or #NAME?
ERROR_VALUE = re.compile(r"#[A-Z/0]+[!?]")
# A negative number as accountants write it: (3.5) or 3.5-
ACCOUNTING_NEGATIVE = re.compile(r"\(\d[\d.,]*\)|\d[\d.,]*-")


class SheetNumber(str):
    """The text of a sheet's number cell. Its point is decimal, whichever mark the text cells use."""


class QuotedNA(str):
    """A cell that was "NA" in quotation marks. R leaves them off a missing value, so this one is a name."""


def read_columns(
    chunk: Chunk,
    names: Sequence[str],
    text: Collection[str],
    stored: Collection[str],
    labels: Collection[str] = (),
) -> pd.DataFrame:
    """Return the named columns, with a row for each of the chunk's, indexed from 0.

    Those in `text` hold strings, with None for a gap. Those in `stored`, of times or vectors, keep any type
    that the file gives them. The others hold floats, with NaN for a gap. `labels` names the columns of labels
    and tasks among the text, in which a word such as NA is a gap too.
    """
    number_names = [name for name in names if name not in text and name not in stored]
    values = _read_numbers(chunk, number_names)
    if not (finite := np.isfinite(values)).all():
        values = np.where(finite, values, np.nan)
        for at in np.flatnonzero(~finite.all(axis=0)):
            if (cells := chunk.cells[number_names[at]]).dtype.kind not in "biuf":
                _refuse_misspelt_numbers(chunk, cells, np.flatnonzero(~finite[:, at]))
    table = pd.DataFrame(values, columns=number_names, copy=False)
    words = {name: read_texts(chunk, name, chunk.na_words if name in labels else ()) for name in text}
    for name in stored:
        is_typed = chunk.typed and not pd.api.types.is_string_dtype(chunk.cells[name].dtype)
        words[name] = chunk.cells[name].to_numpy(object) if is_typed else read_texts(chunk, name, NA_WORDS)
    return table.join(pd.DataFrame(words, dtype=object))[names] if words else table


def read_texts(chunk: Chunk, name: str, na_words: Collection[str] = ()) -> np.ndarray:
    """Return a column as strings, of shape (n_rows,).

    None stands for gaps, for the user's codes for one, and for any of `na_words` that was not in quotes.
    """
    column = chunk.take_as_typed(name)
    cells = as_texts(column, chunk.gap)
    if chunk.na_values:
        cells[ValueIndex(chunk.na_values).find(cells) >= 0] = None
    if na_words and len(rows := np.flatnonzero(pd.Series(cells, dtype=object).isin(na_words))):
        is_unquoted = [type(cell) is not QuotedNA for cell in column.to_numpy(object)[rows]]
        cells[rows[is_unquoted]] = None
    return cells


def count_gaps(chunk: Chunk, gaps: pd.DataFrame, tally: Tally | None, advice: str = "") -> np.ndarray:
    """Add the rows that have gaps to `tally`, and return their mask, of shape (n_rows,).

    `gaps` marks the unusable cells of some of the chunk's columns. Without a tally, the first of them is an
    error, whose message ends with `advice`.
    """
    if (rows := gaps.to_numpy(bool).any(axis=1)).any():
        if tally is None:
            raise InputError(f"{_describe_first_gap(chunk, gaps)}; mend it, or use --missing drop{advice}")
        by_column = gaps.sum()
        tally.add(int(rows.sum()), _describe_first_gap(chunk, gaps), by_column[by_column > 0].to_dict())
    return rows


def refuse_stray_cells(chunk: Chunk, gaps: pd.DataFrame, advice: str) -> None:
    """Raise if a cell that `gaps` marks is no usual sign for a gap, but a word, an error or infinity."""
    is_stray = gaps.loc[:, gaps.any()].copy()
    for name in is_stray:
        texts = as_texts(chunk.cells[name][gaps[name].to_numpy()], chunk.gap)
        words = (text for text in set(texts) - {None} if text.casefold() not in NO_VALUE)
        strays = [text for text in words if not _is_na_code(chunk, text)]
        is_stray.loc[gaps[name], name] = pd.Series(texts, dtype=object).isin(strays).to_numpy()
    count_gaps(chunk, is_stray, None, advice)


def is_blank(cells: pd.DataFrame) -> np.ndarray:
    """Return the mask of the cells that are missing or empty, in the shape of `cells`."""
    return cells.isna().to_numpy() | (cells == "").to_numpy()


def _read_numbers(chunk: Chunk, names: Sequence[str]) -> np.ndarray:
    """Return floats of shape (n_rows, len(names)), which are not finite where a cell holds no number."""
    cells = chunk.cells[names]
    is_single = all(dtype.kind == "f" and dtype.itemsize <= 4 for dtype in cells.dtypes)
    if unparsed := [name for name, dtype in cells.dtypes.items() if dtype.kind not in "biuf"]:
        parsed = {name: _parse_column(cells[name].tolist(), chunk) for name in unparsed}
        cells = cells.drop(columns=unparsed).join(pd.DataFrame(parsed, index=cells.index))[names]
    values = cells.to_numpy(dtype=np.float32 if is_single else np.float64, na_value=np.nan)
    if codes := [float(key) for key in map(value_key, chunk.na_values) if isinstance(key, Decimal)]:
        # A code such as -99.9 has been rounded in a column of float32.
        return np.where(np.isin(values, codes) | np.isin(values, np.array(codes, np.float32)), np.nan, values)
    return values


def _parse_column(cells: list[Any], chunk: Chunk) -> np.ndarray:
    """Return the cells as floats. A column of plain numbers, the usual case, needs no pattern matching."""
    with suppress(TypeError, ValueError):
        joined = "".join(cells)
        # float() would read the age band 18_24 as 1824.
        if "_" not in joined and OTHER_MARK[chunk.decimal] not in joined:
            plain = cells if chunk.decimal == "." else [cell.replace(",", ".") for cell in cells]
            return np.fromiter(map(float, plain), np.float64, len(cells))
    parse = partial(parse_number, decimal=chunk.decimal, thousands=chunk.thousands)
    return np.array([float(cell) if type(cell) is SheetNumber else parse(as_text(cell)) for cell in cells])


def _refuse_misspelt_numbers(chunk: Chunk, cells: pd.Series, rows: np.ndarray) -> None:
    """Raise if one of these unparsed cells has digits. `--missing` must not discard "12 kg" as a gap."""
    mark, other = chunk.decimal, OTHER_MARK[chunk.decimal]
    for row, text in zip(rows, map(as_text, cells.iloc[rows].tolist()), strict=True):
        if not re.search(r"\d", text) or ERROR_VALUE.fullmatch(text) or _is_na_code(chunk, text):
            continue
        found = f"{chunk.locate(row, cells.name)} is {text[:40]!r}"
        if looks_numeric(text) and other in text:
            advice = "mend its mark or thousands, or use --decimal"
            if is_grouped(text, mark):
                advice = f"use --decimal {mark} if {other!r} groups thousands, and else --decimal {other}"
            raise InputError(f"{found}, but the decimal mark was taken to be {mark!r}; {advice}")
        if ACCOUNTING_NEGATIVE.fullmatch(text):
            raise InputError(f"{found}; put a minus sign in front instead")
        raise InputError(f"{found}, not a finite number; mend it, or if it is a gap, use --na-values")


def _describe_first_gap(chunk: Chunk, gaps: pd.DataFrame) -> str:
    """Return where the first marked cell is, and why it is not usable."""
    row, column = divmod(int(gaps.to_numpy().argmax()), gaps.shape[1])
    cell = chunk.cells[gaps.columns[column]].iloc[row]
    text = as_text(cell)
    shown = repr(text if len(text) <= 40 else text[:37] + "...")
    if not text:
        cause = "is empty" if isinstance(cell, str) else "is empty or marked as missing"
        if "sheet" in chunk.layout:  # the library that reads sheets gives an error value as an empty cell
            cause += ", or has an error such as #NAME?"
    elif text == chunk.gap or _is_na_code(chunk, text) or (chunk.na_values and looks_numeric(text)):
        cause = f"is {shown}, which marks a missing value"
    elif text in chunk.na_words:
        cause = f"is {shown}, which marks a missing value (a label or task may be so named with --as-typed)"
    else:
        cause = f"is {shown}, not a finite number"
    return f"{chunk.locate(row, gaps.columns[column])} {cause}"


def _is_na_code(chunk: Chunk, text: str) -> bool:
    """Return whether the text is one of `--na-values`, in any spelling of its number."""
    return value_key(text) in map(value_key, chunk.na_values)
