"""Labels, tasks and categories that are spelt in more than one way."""

import re
import unicodedata

import numpy as np
import pandas as pd

from .cells import value_key
from .table import InputError

AS_TYPED = "--as-typed takes every value as it is typed"
# A minus sign, or a point between digits, changes the meaning. Other hyphens and points do not.
_PUNCTUATION = re.compile(r"[\s_'\"#]|(?<=[^\W\d])-(?=\w)|\.(?!\d)")


def _letters(text: str) -> str:
    """The text without its case and accents."""
    parts = unicodedata.normalize("NFD", text.casefold())
    return "".join(char for char in parts if not unicodedata.combining(char))


def loose_key(text: str) -> str:
    """What two spellings share if one may be a slip for the other."""
    visible = (char for char in unicodedata.normalize("NFKC", text) if unicodedata.category(char) != "Cf")
    return _PUNCTUATION.sub("", _letters("".join(visible))) or text


def with_one_spelling(cells: pd.Series, part: str, file_of_row: np.ndarray) -> pd.Series:
    """Return the column with one spelling for each value. Refuses spellings that may or may not be one.

    `part` is "label", "task", "group" or "column", for one of categories.
    """

    def in_one_file(first: str, second: str) -> bool:
        return bool(np.isin(np.unique(file_of_row[cells == first]), file_of_row[cells == second]).any())

    def refuse(first: str, second: str) -> None:
        rows = [f"{text!r} in {(cells == text).sum():,} row(s)" for text in (first, second)]
        raise InputError(
            f"{part} {cells.name!r} has {rows[0]} and {rows[1]}; if they are one, spell them alike. "
            f"Otherwise {AS_TYPED}"
        )

    shortest, merged = dict[object, str](), {}
    for text in sorted(cells.value_counts().index, key=len):
        merged[text] = usual = shortest.setdefault(value_key(text), text)
        # A spreadsheet drops the zeros of 007 from a whole file. Beside 7, it may be another code.
        if usual != text and re.match(r"0\d", text) and in_one_file(usual, text):
            refuse(usual, text)
    if len(shortest) < len(merged):
        cells = cells.map(merged).astype(object)

    counts, commonest = cells.value_counts(), dict[str, str]()
    for text, count in counts.items():
        if (usual := commonest.setdefault(loose_key(text), text)) != text:
            # Classes may differ only in case, as the vowels hid and hId do. A slip is rare beside its twin.
            is_rare = 10 * count <= counts[usual] or (count <= 2 and 2 * count < counts[usual])
            if is_rare or part == "task" or _letters(text) != _letters(usual) or not in_one_file(usual, text):
                refuse(usual, text)
    return cells
