"""Notice columns that can be read, but are unlikely to be what the user meant."""

import re
import unicodedata
from collections.abc import Collection

import numpy as np
import pandas as pd

from .cells import NO_VALUE, TOTAL, plain_spelling
from .table import InputError, listing, warn

_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|idx|index)|row([\W_]?(id|no|number))?|unnamed: \d+)|.*[a-z](Id|ID)")
_ENOUGH_ROWS = 10


def check_features(X: pd.DataFrame, categorical: Collection[str]) -> None:
    if len(empty := X.columns[X.isna().all()]):
        raise InputError(
            f"there are no usable values in {listing(empty)}; use --ignore, or for text --categorical"
        )
    for at, name in enumerate(X):
        values = X[name].dropna().to_numpy()
        if len(values) >= _ENOUGH_ROWS and _looks_like_id(name, values, name in categorical, at == 0):
            warn(f"column {name!r} looks like a row number or an id; if it is, leave it out with --ignore")


def check_values(part: str, cells: pd.Series, gaps_expected: bool) -> None:
    """`part` is "label", "task" or "column", for one of categories."""
    counts, name = cells.value_counts(), f"{part} {cells.name!r}"
    kinds = {"label": "classes", "task": "tasks", "column": "categories"}[part]
    if part == "label" and counts.sum() >= _ENOUGH_ROWS and 2 * len(counts) > counts.sum():
        warn(f"{name} has {len(counts):,} classes in {counts.sum():,} rows; is it the right column?")
    spellings: dict[str, str] = {}
    for text, count in counts.items():
        is_gap = text.casefold() in NO_VALUE - {"-", "none"} and (text, part) != ("?", "column")
        # NA may be North America. If so, it should be about as common as the other values.
        is_odd = is_gap or re.fullmatch(TOTAL, text.lower())
        if is_odd and (gaps_expected or not _is_typical(count, counts.drop(text))):
            advice = "to mark a gap, leave the cell empty" if is_gap else "delete any rows of totals"
            warn(f"{name} has {text!r} in {count:,} row(s), as one of its {kinds}; {advice}")
        key = re.sub(r"[\s_]+", " ", plain_spelling(unicodedata.normalize("NFKC", text)).strip(".#'\""))
        usual = spellings.setdefault(key.casefold(), text)
        # Classes may differ only in case, so there it takes a lone row to suggest a slip.
        only_case = part != "task" and usual.casefold() == text.casefold()
        if usual != text and key and (not only_case or (count == 1 and counts[usual] > 2)):
            warn(f"{name} has both {usual!r} and {text!r}, which count as two {kinds}")
            return


def _is_typical(count: int, others: pd.Series) -> bool:
    return bool(others.min() <= count <= others.max())


def _looks_like_id(name: str, values: np.ndarray, is_text: bool, is_first: bool) -> bool:
    if is_text or (values != np.round(values)).any():
        return is_text and len(pd.unique(values)) == len(values)
    steps, distinct = np.diff(values), len(pd.unique(values))
    # Hours and days count up too, but they come round again.
    cycles = distinct <= 60 or (distinct <= 366 and 10 * distinct <= len(values))
    is_long = np.median(values) >= 1e5 and (is_first or values.max() < 2 * values.min())
    is_record_number = is_long and distinct > 0.85 * len(values)
    if (np.mean(steps == 1) > 0.9 and not cycles) or is_record_number:
        return True
    if _ID_NAME.fullmatch(name) and distinct > 2:
        return True
    return distinct == len(values) and bool((steps > 0).all() or np.ptp(values) < 2 * len(values))
