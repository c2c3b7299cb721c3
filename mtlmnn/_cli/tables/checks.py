"""Labels, tasks and categories that are spelt in more than one way."""

import re
import unicodedata
from collections.abc import Collection

import numpy as np
import pandas as pd

from .base import InputError, listing, warn
from .cells import NO_VALUE, SUMMARY, TOTAL, looks_numeric, value_key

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


_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|idx|index)|row([\W_]?(id|no|number))?|unnamed: \d+)|.*[a-z](Id|ID)")
_ENOUGH_ROWS = 10


def without_ids(X: pd.DataFrame, categorical: Collection[str]) -> pd.DataFrame:
    """Leave out the columns that both their name and their values show to be ids, and warn of likely ones.

    In a file that is sorted by class, an id would seem to be the best feature of all.
    """
    if len(empty := X.columns[X.isna().all()]):
        raise InputError(
            f"there are no usable values in {listing(empty)}; use --ignore, or for text --categorical"
        )
    for at, name in enumerate(X):
        values = X[name].dropna().to_numpy()
        if len(values) < _ENOUGH_ROWS or not _looks_like_id(name, values, name in categorical, at == 0):
            continue
        if (
            name not in categorical
            and _ID_NAME.fullmatch(name)
            and _numbers_rows(name, values)
            and X.shape[1] > 1
        ):
            warn(f"column {name!r} is left out, since it is a row number or an id; to use it, rename it")
            X = X.drop(columns=name)
        else:
            warn(f"column {name!r} looks like a row number or an id; if it is, leave it out with --ignore")
    return X


def check_values(cells: pd.Series, part: str, numbers: pd.DataFrame) -> None:
    """Refuse values that mark a gap or a line of totals. `part` is "label", "task" or "column"."""
    counts, name = cells.value_counts(), f"{part} {cells.name!r}"
    if part == "label" and counts.sum() >= _ENOUGH_ROWS and 2 * len(counts) > counts.sum():
        warn(f"{name} has {len(counts):,} classes in {counts.sum():,} rows; is it the right column?")
    for text, count in counts.items():
        found = f"{name} has {text!r} in {count:,} row(s)"
        # Among categories, a gap does no harm as one more of them.
        if part != "column" and text.casefold() in NO_VALUE and len(others := counts.drop(text)):
            is_stray = count <= 2 < others.min() and text.casefold() not in ("-", "none")
            if is_stray or all(map(looks_numeric, others.index)):
                raise InputError(
                    f"{found}; if it marks a gap, name it after --na-values. Otherwise {AS_TYPED}"
                )
        if TOTAL.fullmatch(text) or SUMMARY.fullmatch(text):
            is_rarest_total = TOTAL.fullmatch(text) and 2 * count < counts.drop(text).min()
            if is_rarest_total or _sum_up(numbers, (cells == text).to_numpy()):
                raise InputError(f"{found}, which seem to be totals; delete them. Otherwise {AS_TYPED}")


def _sum_up(numbers: pd.DataFrame, is_summary: np.ndarray) -> bool:
    """Whether most numbers in the marked rows are the rounded sums, or means, of the runs of rows above."""
    runs = numbers[~is_summary].groupby(is_summary.cumsum()[~is_summary])
    lines = numbers[is_summary].reset_index(drop=True)
    expected = (runs.agg(how)[runs.size() > 1].reindex(lines.index) for how in ("sum", "mean"))
    return any(2 * np.isclose(summaries, lines, rtol=0.02).sum() > lines.size for summaries in expected)


def _counts_up(values: np.ndarray) -> bool:
    distinct = len(pd.unique(values))
    # Hours and days count up too, but they come round again.
    cycles = distinct <= 60 or (distinct <= 366 and 10 * distinct <= len(values))
    return bool(np.mean(np.diff(values) == 1) > 0.9 and (distinct == len(values) or not cycles))


def _numbers_rows(name: str, values: np.ndarray) -> bool:
    """An index may also be a measurement, such as a price index, so it has to count up."""
    return _counts_up(values) or (len(pd.unique(values)) == len(values) and "index" not in name.lower())


def _looks_like_id(name: str, values: np.ndarray, is_text: bool, is_first: bool) -> bool:
    if is_text or (values != np.round(values)).any():
        return is_text and len(pd.unique(values)) == len(values)
    distinct = len(pd.unique(values))
    is_long = np.median(values) >= 1e5 and (is_first or values.max() < 2 * values.min())
    is_record_number = is_long and distinct > 0.85 * len(values)
    if _counts_up(values) or is_record_number or (_ID_NAME.fullmatch(name) and distinct > 2):
        return True
    return distinct == len(values) and bool((np.diff(values) > 0).all() or np.ptp(values) < 2 * len(values))
