"""Take columns out of chunks, and account for every cell that is not usable."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from .cells import OTHER_MARK, as_text, is_grouped, looks_numeric, numbers, texts
from .table import Chunk, InputError, Tally


def describe_gap(chunk: Chunk, gaps: pd.DataFrame) -> str:
    row, column = divmod(int(gaps.to_numpy().argmax()), gaps.shape[1])
    cell = chunk.cells[gaps.columns[column]].iloc[row]
    shown = repr(text if len(text := as_text(cell)) <= 40 else text[:37] + "...")
    blank = "is empty" if isinstance(cell, str) else "is empty or marked as missing"
    cause = blank if not text else f"is {shown}" if text == "?" else f"is {shown}, not a finite number"
    return f"{chunk.where(row, gaps.columns[column])} {cause}"


def count_gaps(chunk: Chunk, gaps: pd.DataFrame, tally: Tally | None, advice: str = "") -> np.ndarray:
    """Return the mask of the rows that have gaps. With no tally to count them, they are an error."""
    if (rows := gaps.to_numpy(bool).any(axis=1)).any():
        if tally is None:
            raise InputError(f"{describe_gap(chunk, gaps)}; mend it, or use --missing drop{advice}")
        tally.add(int(rows.sum()), describe_gap(chunk, gaps))
    return rows


def read_columns(chunk: Chunk, names: Sequence[str], text: Collection[str]) -> pd.DataFrame:
    """Return the named columns, as numbers or as `text`, with NaN or None for each unusable cell."""
    values = numbers(chunk, figures := [name for name in names if name not in text])
    if not (finite := np.isfinite(values)).all():
        values = np.where(finite, values, np.nan)
        for at in np.flatnonzero(~finite.all(axis=0)):
            if (cells := chunk.cells[figures[at]]).dtype.kind not in "biuf":
                _refuse_other_spellings(chunk, cells, np.flatnonzero(~finite[:, at]))
    table = pd.DataFrame(values, columns=figures, copy=False)
    words = {name: texts(chunk.spelling_of(name), chunk.gap) for name in names if name in text}
    return table.join(pd.DataFrame(words, dtype=object))[names] if words else table


def _refuse_other_spellings(chunk: Chunk, cells: pd.Series, rows: np.ndarray) -> None:
    """`--missing` must not paper over numbers that are only spelt another way."""
    mark, other = chunk.decimal, OTHER_MARK[chunk.decimal]
    for row, text in zip(rows, map(as_text, cells.iloc[rows].tolist()), strict=True):
        if looks_numeric(text) and other in text:
            advice = "mend its mark or thousands, or use --decimal"
            if is_grouped(text, mark):
                advice = f"use --decimal {mark} if {other!r} groups thousands, and else --decimal {other}"
            raise InputError(
                f"{chunk.where(row, cells.name)} is {text!r}, but the decimal mark was taken to be {mark!r}; "
                + advice
            )
        if re.fullmatch(r"\(\d[\d.,]*\)|\d[\d.,]*-", text):
            raise InputError(f"{chunk.where(row, cells.name)} is {text!r}; put a minus sign in front instead")
