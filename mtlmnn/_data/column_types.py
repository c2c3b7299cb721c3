"""The columns of a table that are not plain numbers: how each is recognised, and what numbers it becomes.

`Times` become one number. `Categories` and `Vectors` become a *bundle*: several columns with one unit and
one weight. That unit stands for a standard deviation of a number column. The fields of all three are part of
the model file's format. `decode` gives cells to show, and `restore` gives cells to fit again on.
"""

import datetime
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import pairwise_distances_argmin

from .._utils.arrays import Array
from .._utils.text import NO_VALUE, ValueIndex, as_texts
from .values import object_array

# The most columns that a column of categories becomes. Random codes of this width are nearly orthogonal.
MAX_CODE_WIDTH = 64
# Text with at most so many values holds categories whatever they look like, as grades and age bands do.
_MAX_GRADES = 10

# A number with a sign or a unit beside it, a date, or a list of numbers.
_AMOUNT = re.compile(r"[\W]*\d[\d\WeET]*\D{0,8}")
_PADDED_CODE = re.compile(r"0\d+")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T].*)?")
# What `pandas.api.types.infer_dtype` calls the columns of each kind.
_INFERRED = {
    **dict.fromkeys(("integer", "floating", "mixed-integer-float", "decimal", "boolean"), "number"),
    **dict.fromkeys(("datetime64", "datetime", "date", "period"), "date"),
    **dict.fromkeys(("timedelta64", "timedelta", "time"), "duration"),
}


def infer_kind(values: Array, name: Any) -> str:
    """Return "number", "date", "duration", "vector" or "category" for a column that is not declared numeric.

    Raise a ValueError for text that is mostly amounts, since as categories they would lose their order.
    """
    present = values[~pd.isna(values)]
    first = present[0] if len(present) else None
    if isinstance(first, dict | set):
        raise TypeError(
            "Each cell of the X argument must be a string, a number, a time or a vector, but column "
            f"{name!r} holds a {type(first).__name__}."
        )
    if pd.api.types.is_list_like(first) and (
        not isinstance(first, tuple) or any(map(pd.api.types.is_float, first))
    ):
        return "vector"
    if kind := _INFERRED.get(pd.api.types.infer_dtype(present)):
        return kind
    texts = [text for text in pd.unique(as_texts(present)) if text and text.casefold() not in NO_VALUE]
    if texts and all(map(_ISO_DATE.fullmatch, texts)):
        return "date"
    amounts = list(filter(_AMOUNT.fullmatch, texts))
    if 2 * len(amounts) > len(texts) > _MAX_GRADES and not any(map(_PADDED_CODE.fullmatch, texts)):
        raise ValueError(
            f"Column {name!r} is text that mostly holds amounts or dates, such as {amounts[0][:40]!r}. "
            "Convert it, as with pandas.to_numeric or to_datetime, or if these are codes, declare it "
            "categorical."
        )
    return "category"


@dataclass(frozen=True)
class Times:
    """A column of dates or durations. Seconds are no natural unit, so it is centred and scaled.

    A time of day is a duration, a period is its start, and a date without a zone is in UTC. Text must be as
    ISO 8601 spells it.
    """

    kind: str  # "date" or "duration"
    centre: float  # in seconds, which for dates count from 1970
    unit: float

    @classmethod
    def fit(cls, values: Array, kind: str) -> "Times":
        """Return the scale for a column. It goes by medians, since the year 9999 often stands for "never"."""
        seconds = cls(kind, 0, 1).encode(values)
        centre = float(np.nanmedian(seconds)) if not np.isnan(seconds).all() else 0.0
        deviations = np.abs(seconds - centre)
        return cls(
            kind, centre, float(np.median(deviations[deviations > 0])) if np.any(deviations > 0) else 1.0
        )

    def is_valid(self) -> bool:
        """Return whether values from a file fit together."""
        return bool(np.isfinite(self.centre) and self.unit > 0)

    def encode(self, values: Array) -> Array:
        """Return the numbers, of shape (n_rows, 1), with NaN for a gap."""
        if values.dtype.kind not in "mM":
            codes, distinct = pd.factorize(values)
            cells = list(map(_as_time, distinct.tolist()))
            if self.kind == "date":
                times = pd.to_datetime(cells, utc=True, format="ISO8601").tz_localize(None)
            else:
                times = pd.to_timedelta(cells)
            values = times.array.take(codes, allow_fill=True).to_numpy()
        spans = values - np.datetime64(0, "s") if self.kind == "date" else values
        return (spans[:, None] / np.timedelta64(1, "s") - self.centre) / self.unit

    def decode(self, numbers: Array) -> Array:
        """Return pandas' dates or durations for numbers of shape (n_rows,), in an array of objects."""
        seconds = self.centre + self.unit * numbers
        if self.kind == "date":  # a float cannot resolve microseconds so far from 1970
            return pd.Series((1e3 * seconds).round().astype("M8[ms]")).to_numpy(object)
        return pd.Series((1e6 * seconds).round().astype("m8[us]")).to_numpy(object)

    restore = decode


def _as_time(cell: Any) -> Any:
    """Return a cell in a form that pandas converts. It would take a bare number for nanoseconds."""
    if isinstance(cell, int | float):
        raise ValueError(f"{cell!r} has no unit")
    if isinstance(cell, str):
        return None if cell.strip().casefold() in NO_VALUE else cell.strip()
    if isinstance(cell, datetime.time):
        return str(cell.replace(tzinfo=None))
    return cell.to_timestamp() if isinstance(cell, pd.Period) else cell


@dataclass(frozen=True)
class Categories:
    """Gives each category a code: one-hot while the `width` lasts, and after that a random direction.

    Any two codes are thus about equally far apart, however many there are.
    """

    kind: str  # "category"
    levels: list[str]  # as `as_text` spells them, with "" for a gap
    unknown: Array  # (width,) the code of any other value
    gap: int  # the position of the level that a gap has, or -1
    # The share of the training rows whose value no other had, which is the chance that a value is new.
    novelty: float = 0.0

    @classmethod
    def fit(cls, values: Array, kind: str) -> "Categories":
        """Return the codes for a column. An unknown value gets their mean."""
        counts = _count_levels(values)
        n_single, n_gaps = (counts.drop("", errors="ignore") == 1).sum(), counts.get("", 0)
        novelty = float((n_single + 1) / (len(values) - n_gaps + 1))
        if len(counts) > MAX_CODE_WIDTH:
            # The commonest come first, to be one-hot. A code that a single row has would only add noise.
            counts = counts[counts > 1].sort_values(ascending=False, kind="stable")
        levels, shares = counts.index.tolist(), counts.to_numpy() / len(values)
        mean = shares @ _codes(len(levels), min(max(len(levels), 1), MAX_CODE_WIDTH))
        return cls(kind, levels, mean, levels.index("") if "" in levels else -1, novelty)

    def extended(self, values: Array) -> "Categories":
        """Return the same codes, and further ones of the same width for the new levels among `values`."""
        counts = _count_levels(values)
        texts = counts.index[counts > (self.novelty > 0.5)].to_numpy(object)  # ids would only add noise
        levels = self.levels + texts[self._index.find(texts) < 0].tolist()
        return replace(self, levels=levels, gap=levels.index("") if "" in levels else self.gap)

    @property
    def is_void(self) -> bool:
        """Whether all values were left without a code, as names and free text are."""
        return not any(self.levels) and self.unknown.sum() < 1

    @property
    def suffixes(self) -> list[str]:
        """What follows the column's name in the name of each encoded column."""
        return [f"={level}" for level in self.levels[: len(self.unknown)] or ["?"]]

    def is_valid(self) -> bool:
        """Return whether values from a file fit together."""
        fits = self.unknown.ndim == 1 and 0 < len(self.unknown) == len(self.suffixes)
        is_text = all(type(level) is str for level in self.levels)
        return (
            fits
            and is_text
            and -1 <= self.gap < len(self.levels)
            and np.isfinite(self.novelty + self.unknown.sum())
        )

    @cached_property
    def _index(self) -> ValueIndex:
        return ValueIndex(self.levels)

    @cached_property
    def _table(self) -> Array:
        # float32 leaves the type of the encoded rows to the other columns.
        return np.vstack([_codes(len(self.levels), len(self.unknown)), self.unknown]).astype(np.float32)

    def encode(self, values: Array) -> Array:
        """Return the codes, of shape (n_rows, width)."""
        texts = as_texts(values)
        return self._table[np.where(pd.isna(texts), self.gap, self._index.find(texts))]

    def unmatched(self, values: Array) -> list[str]:
        """Return the distinct values if none is known, and if new categories are too unlikely a cause."""
        texts = as_texts(values)
        texts = texts[pd.notna(texts)]
        # Any category may be new once in a while, so up to three rows always pass.
        if max(self.novelty, 0.1) ** len(texts) > 5e-4 or (self._index.find(texts) >= 0).any():
            return []
        return pd.unique(texts).tolist()

    def decode(self, codes: Array) -> Array:
        """Return the level that is nearest to each code, with None for a gap and for an unknown value."""
        levels = object_array([level or None for level in self.levels] + [None])
        nearest = pairwise_distances_argmin(codes, self._table[:-1]) if self.levels else -1
        return levels[np.where(self._is_unknown(codes), -1, nearest)]

    def restore(self, codes: Array) -> Array:
        """A value that got no code was one that no other row had, and so gets a name of its own."""
        levels, rows = self.decode(codes), np.flatnonzero(self._is_unknown(codes))
        levels[rows] = [f"unknown {row}" for row in rows]
        return levels

    def _is_unknown(self, codes: Array) -> Array:
        return np.isclose(codes, self.unknown).all(axis=1) & (self.unknown.max() < 1)


def _count_levels(values: Array) -> pd.Series:
    """Return the number of cells by their text, in its order."""
    return pd.Series(as_texts(values), dtype=object).fillna("").value_counts().sort_index()


def _codes(count: int, width: int) -> Array:
    """Return the first codes of an endless list: the axes, their opposites, and then random directions."""
    # Stored models depend on these numbers. NumPy promises that RandomState will always give the same.
    random = np.random.RandomState(0).standard_normal((max(count - 2 * width, 0), width))
    return np.vstack([np.eye(width), -np.eye(width), random / np.sqrt(width)])[:count]


@dataclass(frozen=True)
class Vectors:
    """A column of embeddings. A missing one is read as the mean."""

    kind: str  # "vector"
    mean: Array  # (width,)
    size: float  # the factor for all entries

    @classmethod
    def fit(cls, values: Array, kind: str) -> "Vectors":
        """Return the scale for a column, judged by about a thousand vectors.

        Their variances then add up to the root of their width. They thus count for more than one number
        column, but do not drown out the others.
        """
        present = values[~pd.isna(values)]
        vectors = np.ma.masked_invalid(_stack(present[:: 1 + len(present) // 1000]).astype(np.float64))
        mean = vectors.mean(axis=0).filled(0)
        variance = np.square(vectors - mean).mean() * np.sqrt(len(mean))
        return cls(kind, mean, float(variance**-0.5) if variance > 0 else 1.0)

    @property
    def suffixes(self) -> list[str]:
        """What follows the column's name in the name of each encoded column."""
        return [f"[{at}]" for at in range(len(self.mean))]

    def is_valid(self) -> bool:
        """Return whether values from a file fit together."""
        return self.mean.ndim == 1 and bool(np.isfinite(self.size * self.mean).all())

    def encode(self, values: Array) -> Array:
        """Return the scaled vectors, of shape (n_rows, width). float32 stays float32."""
        is_present = ~pd.isna(values)
        given = _stack(values[is_present]) if is_present.any() else np.empty((0, len(self.mean)))
        if given.shape[1] != len(self.mean):
            raise ValueError(f"these have {given.shape[1]} entries, and the fitted ones had {len(self.mean)}")
        vectors = given
        if not is_present.all():
            vectors = np.full((len(values), len(self.mean)), np.nan, given.dtype)
            vectors[is_present] = given
        np.copyto(vectors, self.mean, where=np.isnan(vectors))
        return np.multiply(vectors, self.size, out=vectors)

    def decode(self, vectors: Array) -> Array:
        """Return None for each row, since no one value could stand for a vector."""
        return np.full(len(vectors), None)

    def restore(self, vectors: Array) -> Array:
        """Return the vectors as they were given, with None for a missing one."""
        cells = object_array(list(given := vectors / self.size))
        cells[np.isclose(given, self.mean, 1e-6, 0).all(axis=1)] = None
        return cells


def _stack(cells: Array) -> Array:
    """Return vectors as the rows of a matrix of floats."""
    with suppress(TypeError, ValueError):
        matrix = np.array(cells.tolist())
        if matrix.ndim == 2 and matrix.size and matrix.dtype.kind not in "US":
            return matrix if matrix.dtype == np.float32 else matrix.astype(np.float64, copy=False)
    raise ValueError("its cells are not all lists of numbers of one length")


# The class for each result of `infer_kind` but "number".
COLUMN_TYPES: dict[str, Any] = {"date": Times, "duration": Times, "category": Categories, "vector": Vectors}
