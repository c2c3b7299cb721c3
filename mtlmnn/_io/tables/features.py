"""Take the feature columns out of chunks, and account for every cell that is not usable."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from .cells import MISSING, OTHER_MARK, as_text, looks_numeric, numbers, texts
from .table import Chunk, InputError, warn

_NO_NUMBER = ("na", "n/a", "#n/a", "nan", "null", "none", "-", ".")


class Gaps:
    """Counts rows with unusable cells, to report them once."""

    def __init__(self, outcome: str) -> None:
        self.outcome = outcome
        self.rows = 0
        self.first = ""

    def add(self, chunk: Chunk, names: Sequence[str], gaps: np.ndarray) -> None:
        if gaps.any():
            self.first = self.first or describe_gap(chunk, names, gaps)
            self.rows += int(gaps.any(axis=1).sum())

    def report(self) -> None:
        if self.rows:
            warn(f"{self.rows:,} row(s) {self.outcome}; the first: {self.first}")


def _first_gap(chunk: Chunk, names: Sequence[str], gaps: np.ndarray) -> tuple[int, str, str]:
    row, column = divmod(int(gaps.argmax()), len(names))
    return row, names[column], as_text(chunk.cells[names[column]].iloc[row])


def describe_gap(chunk: Chunk, names: Sequence[str], gaps: np.ndarray) -> str:
    row, name, text = _first_gap(chunk, names, gaps)
    shown = repr(text if len(text) <= 40 else text[:37] + "...")
    cause = (
        "is empty" if not text else f"is {shown}" if text in MISSING else f"is {shown}, not a finite number"
    )
    return f"{chunk.where(row, name)} {cause}"


def read_features(
    chunk: Chunk, names: Sequence[str], categorical: Collection[str], missing: str, training: bool
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the named columns, with NaN for each unusable cell, and the mask of those cells."""
    values = {}
    gaps = np.empty((len(chunk.cells), len(names)), dtype=bool)
    for at, name in enumerate(names):
        column = texts(chunk, name) if name in categorical else numbers(chunk, name)
        gaps[:, at] = column == "" if name in categorical else ~np.isfinite(column)
        column = np.where(gaps[:, at], np.nan, column) if gaps[:, at].any() else column
        values[name] = pd.Series(column, dtype=object) if name in categorical else column
        if gaps[:, at].any() and name not in categorical:
            _refuse_misread_column(chunk, name, gaps[:, at], training)
    if missing == "error" and gaps.any():
        raise InputError(
            f"{describe_gap(chunk, names, gaps)}; mend it, or use --missing drop or --missing median"
        )
    return pd.DataFrame(values), gaps


def read_weights(chunk: Chunk, name: str, missing: str) -> np.ndarray:
    """Return the column, with NaN for each unusable cell. A weight is never filled in."""
    weights = numbers(chunk, name)
    gaps = ~np.isfinite(weights)
    if gaps.any():
        _refuse_misread_column(chunk, name, gaps, training=False)
        if missing == "error":
            raise InputError(f"{describe_gap(chunk, [name], gaps[:, None])}; mend it, or use --missing drop")
    if (negative := (weights < 0) & ~gaps).any():
        row = int(negative.argmax())
        raise InputError(f"{chunk.where(row, name)} is {weights[row]:g}, but a weight cannot be negative")
    return np.where(gaps, np.nan, weights)


def _refuse_misread_column(chunk: Chunk, name: str, gaps: np.ndarray, training: bool) -> None:
    """Refuse what `--missing` must not paper over: a column of words, or numbers with the other mark."""
    words = {
        at: text
        for at in np.flatnonzero(gaps).tolist()
        if (text := as_text(chunk.cells[name].iloc[at])) not in MISSING
    }
    for at, text in words.items():
        if looks_numeric(text) and OTHER_MARK[chunk.decimal] in text:
            raise InputError(
                f"{chunk.where(at, name)} is {text!r}, but the decimal mark was taken to be "
                f"{chunk.decimal!r}; mend it, or name the mark with --decimal"
            )
    wordy = np.zeros((len(gaps), 1), dtype=bool)
    wordy[[at for at, text in words.items() if text.casefold() not in _NO_NUMBER]] = True
    if training and wordy.sum() > (~gaps).sum():
        raise InputError(
            f"{describe_gap(chunk, [name], wordy)}, and the column is mostly text; "
            "name it after --categorical, --ignore or --task"
        )
