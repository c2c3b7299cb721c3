"""Take columns out of chunks, and account for every cell that is not usable."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from .cells import (
    ERROR_VALUE,
    MINUS_ELSEWHERE,
    OTHER_MARK,
    as_text,
    column_texts,
    is_grouped,
    looks_numeric,
    numbers,
    value_key,
)
from .table import Chunk, InputError, Tally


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
