"""Cells as numbers or as text."""

import datetime
import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from .base import Chunk, InputError, Tally

NO_VALUE = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n", "-", "."})
# What R, pandas, spreadsheets and databases write for a missing value.
NA_WORDS = frozenset({"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N"})
TOTAL = re.compile(r".*\b(sub)?totale?s?\b.*", re.IGNORECASE)
SUMMARY = re.compile(
    r"((grand )?totale?s?|sum|summe|gesamt|mean|median|average|avg|std|min|max)\W*", re.IGNORECASE
)
ERROR_VALUE = re.compile(r"#[A-Z/0]+[!?]")
MINUS_ELSEWHERE = re.compile(r"\(\d[\d.,]*\)|\d[\d.,]*-")
OTHER_MARK = {".": ",", ",": "."}

_SPACE = "[ '\u2019\u00a0\u2009\u202f]"
_NUMBER = re.compile(rf"[+\-−]?(\d+({_SPACE}\d{{3}})*([.,]\d+)*\.?|[.,]\d+)([eE][+\-]?\d+)?")
# An exponent needs its sign, since codes such as 1E2 are common.
_PLAIN_NUMBER = re.compile(r"[+\-−]?([0-9]+[.,]?[0-9]*|\.[0-9]+)([eE][+\-][0-9]{1,3})?")
_INFINITY = re.compile(r"(?i)[+-]?inf(inity)?")
_GROUPED = r"[+\-−]?[1-9]\d{{0,2}}({}\d{{3}})+([{}]\d*)?"
_SPACED = re.compile(_GROUPED.format(_SPACE, ".,"))
_MARKED = {mark: re.compile(_GROUPED.format(f"[{other}]", mark)) for mark, other in OTHER_MARK.items()}


class Figure(str):
    """A sheet's number cell, whose point is decimal whatever the text cells around it use."""


class Quoted(str):
    """A cell that was "NA" in quotation marks. R leaves them off a missing value, so this one is text."""


def looks_numeric(text: str) -> bool:
    """Whether `text` is a number under either decimal mark."""
    return _NUMBER.fullmatch(text.strip()) is not None


def is_word(text: str) -> bool:
    return not (text.casefold() in NO_VALUE or looks_numeric(text) or _INFINITY.fullmatch(text))


def is_grouped(text: str, decimal: str) -> bool:
    """Whether `text` can be read as having the other mark between its thousands."""
    return _MARKED[decimal].fullmatch(text) is not None


def clean(text: str) -> str:
    """Drop differences that nobody can see: padding, and the two ways to store an accent."""
    return unicodedata.normalize("NFC", text.strip().strip("\0\ufeff"))


def as_text(value: object) -> str:
    """Return a cell as it would be typed, so that 3 or a day is the same task in every format."""
    if isinstance(value, str | bytes):
        return clean(value if isinstance(value, str) else value.decode(errors="backslashreplace"))
    if pd.isna(value) is True:
        return ""
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return str(value).removesuffix(" 00:00:00") if isinstance(value, datetime.datetime) else str(value)


def texts(column: pd.Series, gap: str = "") -> np.ndarray:
    """Return a column as strings, with None where a cell is missing."""
    try:
        codes, distinct = pd.factorize(column.to_numpy(object))
    except TypeError:  # lists and the like have no hash
        codes, distinct = np.arange(len(column)), column
    spellings = [None if (text := as_text(cell)) in ("", gap) else text for cell in distinct.tolist()]
    return np.array([*spellings, None], dtype=object)[codes]


def is_blank(cells: pd.DataFrame) -> np.ndarray:
    return cells.isna().to_numpy() | (cells == "").to_numpy()


def value_key(text: str) -> Decimal | str:
    """What the spellings of one value share, once programs have turned 3 into 3.0, or True into TRUE."""
    if _PLAIN_NUMBER.fullmatch(text) and not is_grouped(text, "."):
        return Decimal(text.replace(",", ".").replace("−", "-"))
    return text.title() if text.lower() in ("true", "false") else re.sub(r"[ T]00:00:00$", "", text)


def places_among(known: Iterable[str], cells: np.ndarray) -> np.ndarray:
    """Return each text's place among the `known`, or -1."""
    exact = {text: place for place, text in enumerate(known)}
    loose = {value_key(text): place for text, place in exact.items()}
    codes, distinct = pd.factorize(cells)
    return np.array([*(exact.get(own, loose.get(value_key(own), -1)) for own in distinct), -1])[codes]


def column_texts(chunk: Chunk, name: str, na_words: Collection[str] = ()) -> np.ndarray:
    """Return a column as strings, with None for gaps, for the user's codes, and for bare `na_words`."""
    column = chunk.spelling_of(name)
    cells = texts(column, chunk.gap)
    if chunk.na_values:
        cells[places_among(chunk.na_values, cells) >= 0] = None
    if na_words and len(rows := np.flatnonzero(pd.Series(cells, dtype=object).isin(na_words))):
        cells[rows[[type(cell) is not Quoted for cell in column.to_numpy(object)[rows]]]] = None
    return cells


def numbers(chunk: Chunk, names: Sequence[str]) -> np.ndarray:
    """Return columns as floats, with a value that is not finite where a cell is not a number."""
    cells = chunk.cells[names]
    single = all(dtype.kind == "f" and dtype.itemsize <= 4 for dtype in cells.dtypes)
    if unparsed := [name for name, dtype in cells.dtypes.items() if dtype.kind not in "biuf"]:
        parsed = {name: _parse(cells[name].tolist(), chunk) for name in unparsed}
        cells = cells.drop(columns=unparsed).join(pd.DataFrame(parsed, index=cells.index))[names]
    values = cells.to_numpy(dtype=np.float32 if single else np.float64, na_value=np.nan)
    if codes := [float(key) for key in map(value_key, chunk.na_values) if isinstance(key, Decimal)]:
        # A code such as -99.9 has been rounded in a column of float32.
        return np.where(np.isin(values, codes) | np.isin(values, np.array(codes, np.float32)), np.nan, values)
    return values


def _parse(cells: list[Any], chunk: Chunk) -> np.ndarray:
    with suppress(TypeError, ValueError):
        joined = "".join(cells)
        # float() would read the age band 18_24 as 1824.
        if "_" not in joined and OTHER_MARK[chunk.decimal] not in joined:
            plain = cells if chunk.decimal == "." else [cell.replace(",", ".") for cell in cells]
            return np.fromiter(map(float, plain), np.float64, len(cells))
    return np.array([float(c) if type(c) is Figure else _number(as_text(c), chunk) for c in cells], float)


def _number(text: str, chunk: Chunk) -> float:
    other = OTHER_MARK[chunk.decimal]
    if _SPACED.fullmatch(text):
        text = re.sub(_SPACE, "", text)
    elif is_grouped(text, chunk.decimal) and (chunk.thousands or chunk.decimal in text):
        text = text.replace(other, "")
    with suppress(ValueError):
        if "_" not in text and other not in text:
            return float(text.replace(",", ".").replace("−", "-"))
    return math.nan


def describe_gap(chunk: Chunk, gaps: pd.DataFrame) -> str:
    row, column = divmod(int(gaps.to_numpy().argmax()), gaps.shape[1])
    cell = chunk.cells[gaps.columns[column]].iloc[row]
    shown = repr(text if len(text := as_text(cell)) <= 40 else text[:37] + "...")
    if not text:
        cause = "is empty" if isinstance(cell, str) else "is empty or marked as missing"
        # The library that reads sheets gives an error value as an empty cell.
        cause += ", or has an error such as #NAME?" * ("sheet" in chunk.found)
    elif text == chunk.gap or _is_code(chunk, text) or (chunk.na_values and looks_numeric(text)):
        cause = f"is {shown}, which marks a missing value"
    elif text in chunk.na_words:
        cause = f"is {shown}, which marks a missing value (a label or task may be so named with --as-typed)"
    else:
        cause = f"is {shown}, not a finite number"
    return f"{chunk.where(row, gaps.columns[column])} {cause}"


def _is_code(chunk: Chunk, text: str) -> bool:
    return value_key(text) in map(value_key, chunk.na_values)


def count_gaps(chunk: Chunk, gaps: pd.DataFrame, tally: Tally | None, advice: str = "") -> np.ndarray:
    """Return the mask of the rows that have gaps. With no tally to count them, they are an error."""
    if (rows := gaps.to_numpy(bool).any(axis=1)).any():
        if tally is None:
            raise InputError(f"{describe_gap(chunk, gaps)}; mend it, or use --missing drop{advice}")
        tally.add(int(rows.sum()), describe_gap(chunk, gaps), gaps.sum().loc[lambda n: n > 0].to_dict())
    return rows


def read_columns(
    chunk: Chunk, names: Sequence[str], text: Collection[str], labels: Collection[str] = ()
) -> pd.DataFrame:
    """Return the named columns, as numbers or as `text`, with NaN or None for each unusable cell.

    Of the text, `labels` are the columns of labels and tasks, in which a word such as NA is a gap.
    """
    values = numbers(chunk, figures := [name for name in names if name not in text])
    if not (finite := np.isfinite(values)).all():
        values = np.where(finite, values, np.nan)
        for at in np.flatnonzero(~finite.all(axis=0)):
            if (cells := chunk.cells[figures[at]]).dtype.kind not in "biuf":
                _refuse_other_spellings(chunk, cells, np.flatnonzero(~finite[:, at]))
    table = pd.DataFrame(values, columns=figures, copy=False)
    words = {name: column_texts(chunk, name, chunk.na_words if name in labels else ()) for name in text}
    return table.join(pd.DataFrame(words, dtype=object))[names] if words else table


def _refuse_other_spellings(chunk: Chunk, cells: pd.Series, rows: np.ndarray) -> None:
    """`--missing` must not paper over numbers that are only spelt another way, or that carry a unit."""
    mark, other = chunk.decimal, OTHER_MARK[chunk.decimal]
    for row, text in zip(rows, map(as_text, cells.iloc[rows].tolist()), strict=True):
        if not re.search(r"\d", text) or ERROR_VALUE.fullmatch(text) or _is_code(chunk, text):
            continue
        if looks_numeric(text) and other in text:
            advice = "mend its mark or thousands, or use --decimal"
            if is_grouped(text, mark):
                advice = f"use --decimal {mark} if {other!r} groups thousands, and else --decimal {other}"
            raise InputError(
                f"{chunk.where(row, cells.name)} is {text!r}, but the decimal mark was taken to be {mark!r}; "
                + advice
            )
        found = f"{chunk.where(row, cells.name)} is {text[:40]!r}"
        if MINUS_ELSEWHERE.fullmatch(text):
            raise InputError(f"{found}; put a minus sign in front instead")
        raise InputError(f"{found}, not a finite number; mend it, or if it is a gap, use --na-values")
