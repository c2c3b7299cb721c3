"""Cells of a table as text: which are numbers or words, and which spellings stand for one value.

The encoder and the command line's readers share these rules, so that a category learned by one is recognised
by the other.
"""

import datetime
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal

import numpy as np
import pandas as pd

# What people type for "no value", in lower case. Such a cell counts as neither a number nor a word.
NO_VALUE = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n", "-", "."})
# For each decimal mark, the mark that may then group thousands.
OTHER_MARK = {".": ",", ",": "."}
# The spaces and apostrophes that may group thousands under either decimal mark.
_SPACE = "[ '\u2019\u00a0\u2009\u202f]"

_NUMBER = re.compile(rf"[+\-−]?(\d+({_SPACE}\d{{3}})*([.,]\d+)*\.?|[.,]\d+)([eE][+\-]?\d+)?")
# Here an exponent needs its sign, since codes such as 1E2 are common.
_PLAIN_NUMBER = re.compile(r"[+\-−]?([0-9]+[.,]?[0-9]*|\.[0-9]+)([eE][+\-][0-9]{1,3})?")
_INFINITY = re.compile(r"(?i)[+-]?inf(inity)?")
# A number whose thousands are grouped. The two slots take the grouping character and the decimal mark.
_GROUPED = r"[+\-−]?[1-9]\d{{0,2}}({}\d{{3}})+([{}]\d*)?"
_GROUPED_BY_SPACE = re.compile(_GROUPED.format(_SPACE, ".,"))
_GROUPED_BY_MARK = {mark: re.compile(_GROUPED.format(f"[{OTHER_MARK[mark]}]", mark)) for mark in ".,"}


def looks_numeric(text: str) -> bool:
    """Return whether `text` is a number under either decimal mark."""
    return _NUMBER.fullmatch(text.strip()) is not None


def is_word(text: str) -> bool:
    """Return whether `text` is anything but a number, infinity or a usual sign for a missing value."""
    return not (text.casefold() in NO_VALUE or looks_numeric(text) or _INFINITY.fullmatch(text))


def is_grouped(text: str, decimal: str) -> bool:
    """Return whether `text` is a number with grouped thousands, as 1,234.5 is if `decimal` is a point."""
    return _GROUPED_BY_MARK[decimal].fullmatch(text) is not None


def parse_number(text: str, decimal: str, thousands: bool) -> float:
    """Return the number that `text` spells with this decimal mark, or NaN.

    Spaces may always group thousands. The other mark may if `thousands` is true, or if the text shows both.
    """
    other = OTHER_MARK[decimal]
    if _GROUPED_BY_SPACE.fullmatch(text):
        text = re.sub(_SPACE, "", text)
    elif is_grouped(text, decimal) and (thousands or decimal in text):
        text = text.replace(other, "")
    with suppress(ValueError):
        if "_" not in text and other not in text:  # float() would read the age band 18_24 as 1824
            return float(text.replace(",", ".").replace("−", "-"))
    return np.nan


def clean(text: str) -> str:
    """Return `text` without differences that nobody can see: padding, and the two ways to store an accent."""
    return unicodedata.normalize("NFC", text.strip().strip("\0\ufeff"))


def as_text(value: object) -> str:
    """Return a cell as it would be typed, or "" if it is missing.

    The float 3.0 gives "3", and a day loses its midnight, so that a task has one name in every format.
    """
    if isinstance(value, str | bytes):
        return clean(value if isinstance(value, str) else value.decode(errors="backslashreplace"))
    if pd.isna(value) is True:  # for a list, pandas returns an array
        return ""
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return str(value).removesuffix(" 00:00:00") if isinstance(value, datetime.datetime) else str(value)


def as_texts(column: pd.Series | np.ndarray, gap: str = "") -> np.ndarray:
    """Return `as_text` of each cell, as objects of shape (n_rows,), with None where that is "" or `gap`."""
    cells = (pd.Series(column) if column.dtype.kind in "mM" else column).astype(object)
    try:
        codes, distinct = pd.factorize(np.asarray(cells))
    except TypeError:  # lists and the like have no hash
        codes, distinct = np.arange(len(column)), column
    spellings = [None if text in ("", gap) else text for text in map(as_text, distinct.tolist())]
    # A missing cell has the code -1, which picks the None at the end.
    return np.array([*spellings, None], dtype=object)[codes]


def value_key(text: str) -> Decimal | str:
    """Return a key that is equal for all spellings that programs give to one value.

    Saving a table may turn 3 into 3.0, 0.1 into its float32, True into TRUE, or a day into its midnight.
    Numbers give a Decimal.
    """
    if _PLAIN_NUMBER.fullmatch(text) and not is_grouped(text, "."):
        number = Decimal(text.replace(",", ".").replace("−", "-"))
        is_float32 = abs(number) < 2**23 and float(np.float32(number)) == float(number)
        return Decimal(str(np.float32(number))) if is_float32 else number
    return text.title() if text.lower() in ("true", "false") else re.sub(r"[ T]00:00:00$", "", text)


class ValueIndex:
    """Finds cells among the `known` values. One that matches none exactly may match by its `value_key`."""

    def __init__(self, known: Iterable[str]) -> None:
        self._by_text = {text: position for position, text in enumerate(known)}
        self._by_key = {value_key(text): position for text, position in self._by_text.items()}

    def find(self, cells: np.ndarray) -> np.ndarray:
        """Return the position of each cell, or -1 for an unknown one and for None, with shape (n_cells,)."""
        codes, distinct = pd.factorize(cells)
        positions = [self._by_text.get(text, self._by_key.get(value_key(text), -1)) for text in distinct]
        return np.array([*positions, -1])[codes]


def quote_names(names: Iterable[object], limit: int = 12) -> str:
    """Return the names in quotes, for a message. Of more than `limit`, those in the middle are left out."""
    items = [repr(str(name)) for name in names]
    if len(items) > limit:
        return f"{', '.join(items[: limit - 1])}, ..., {items[-1]} ({len(items)} in all)"
    return ", ".join(items)
