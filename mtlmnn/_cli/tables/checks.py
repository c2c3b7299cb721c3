"""Notice columns and values that can be read, but are unlikely to be what the user meant.

They are ids among the features, lines of totals, marks for a gap among the labels, and values that are
spelt in two ways. The thresholds are rules of thumb. `--as-typed` turns off all but the warning of ids.

Where a function takes a `role`, that is the word for the column in a message: "label", "task", "group", or
for a column of categories "column".
"""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ..._utils.text import NO_VALUE, looks_numeric, quote_names, value_key
from .base import Chunk, InputError, warn
from .cells import SUMMARY, TOTAL
from .layout import HEAD_ROWS

# With fewer rows, distinct values are too likely by chance to suggest an id. Chosen by judgement.
_MIN_ROWS = 10

_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|idx|index)|row([\W_]?(id|no|number))?|unnamed: \d+)|.*[a-z](Id|ID)")
# A minus sign, or a point between digits, changes the meaning. Other hyphens and points do not.
_PUNCTUATION = re.compile(r"[\s_'\"#]|(?<=[^\W\d])-(?=\w)|\.(?!\d)")
_AS_TYPED = "Otherwise --as-typed takes every value as it is typed"
_SPELL_ALIKE = f"if they are one, spell them alike. {_AS_TYPED}"


def drop_useless(X: pd.DataFrame, categorical: Collection[str], as_typed: bool) -> pd.DataFrame:
    """Return X without empty columns, or those that only number the rows unless they are wanted `as_typed`.

    In a file that is sorted by class, a row number would seem to be the best feature of all. Columns that
    only may be ids draw a warning.
    """
    if len(empty := X.columns[X.isna().all()]):
        if len(empty) == X.shape[1]:
            raise InputError(
                f"there are no usable values in {quote_names(empty)}; for text, use --categorical"
            )
        warn(f"there are no usable values in {quote_names(empty)}, so the model does without")
        X = X.drop(columns=empty)
    for at, name in enumerate(X):
        if len(values := X[name].dropna().to_numpy()) < _MIN_ROWS:
            continue
        if name in categorical:
            is_id, may_be_id = False, len(pd.unique(values)) == len(values)
        elif values.dtype.kind == "f" and (values == np.round(values)).all():
            is_id, may_be_id = _is_id(name, values), _may_be_id(name, values, is_first=at == 0)
        else:
            continue
        if is_id and not as_typed:
            if X.shape[1] == 1:
                raise InputError(f"the only feature, {name!r}, is a row number or an id. {_AS_TYPED}")
            warn(f"column {name!r} is left out, since it is a row number or an id; --as-typed keeps it")
            X = X.drop(columns=name)
        elif is_id or may_be_id:
            warn(f"column {name!r} looks like a row number or an id; if it is, leave it out with --ignore")
    return X


def _is_id(name: str, values: np.ndarray) -> bool:
    """Return whether whole numbers count the rows, in any order, or all differ under the name of an id."""
    # An index may also be a measurement, such as a price index, so its name is not enough.
    is_named_as_id = bool(_ID_NAME.fullmatch(name)) and "index" not in name.lower()
    is_distinct = len(pd.unique(values)) == len(values)
    # A few measurements may fill their range by chance, and are then in no order.
    fills_range = np.ptp(values) < 2 * len(values) and (len(values) > 30 or (np.diff(values) > 0).all())
    return _counts_up(values) or bool(is_distinct and (is_named_as_id or fills_range))


def _may_be_id(name: str, values: np.ndarray, is_first: bool) -> bool:
    """Return whether whole numbers may identify the rows instead of describing them."""
    n_distinct = len(pd.unique(values))
    # Record numbers are long and seldom repeat, and they stand first or lie in a narrow range.
    is_long = np.median(values) >= 1e5 and (is_first or values.max() < 2 * values.min())
    is_record_number = is_long and n_distinct > 0.85 * len(values)
    if is_record_number or (_ID_NAME.fullmatch(name) and n_distinct > 2):
        return True
    # Otherwise the values must all differ, and either rise or fill most of their range.
    return n_distinct == len(values) and bool((np.diff(values) > 0).all() or np.ptp(values) < 2 * len(values))


def _counts_up(values: np.ndarray) -> bool:
    """Return whether nearly every value is one more than the last, but not as minutes or days come round."""
    n_distinct = len(pd.unique(values))
    may_be_time = n_distinct <= 60 or (n_distinct <= 366 and 10 * n_distinct <= len(values))
    return bool(np.mean(np.diff(values) == 1) > 0.9 and (n_distinct == len(values) or not may_be_time))


def check_values(cells: pd.Series, role: str, numbers: pd.DataFrame) -> None:
    """Refuse values that seem to mark a gap or a line of totals, and warn of a label with too many classes.

    `numbers` holds the number columns of the same rows as `cells`.
    """
    counts, name = cells.value_counts(), f"{role} {cells.name!r}"
    if role == "label" and counts.sum() >= _MIN_ROWS and 2 * len(counts) > counts.sum():
        warn(f"{name} has {len(counts):,} classes in {counts.sum():,} rows; is it the right column?")
    for text, count in counts.items():
        found = f"{name} has {text!r} in {count:,} row(s)"
        # Among categories, a gap does no harm as one more of them.
        if role != "column" and text.casefold() in NO_VALUE and len(others := counts.drop(text)):
            is_stray = count <= 2 < others.min() and text.casefold() not in ("-", "none")
            if is_stray or all(map(looks_numeric, others.index)):
                raise InputError(f"{found}; if it marks a gap, name it after --na-values. {_AS_TYPED}")
        if TOTAL.fullmatch(text) or SUMMARY.fullmatch(text):
            is_rarest_total = TOTAL.fullmatch(text) and 2 * count < counts.drop(text).min()
            if is_rarest_total or _are_summaries(numbers, (cells == text).to_numpy()):
                raise InputError(f"{found}, which seem to be totals; delete them. {_AS_TYPED}")


def _are_summaries(numbers: pd.DataFrame, is_marked: np.ndarray) -> bool:
    """Return whether most numbers in the marked rows are, within 2%, the sums or means of the rows above."""
    runs = numbers[~is_marked].groupby(is_marked.cumsum()[~is_marked])
    lines = numbers[is_marked].reset_index(drop=True)
    expected = (runs.agg(how)[runs.size() > 1].reindex(lines.index) for how in ("sum", "mean"))
    return any(2 * np.isclose(summaries, lines, rtol=0.02).sum() > lines.size for summaries in expected)


def refuse_single_quotes(chunk: Chunk, names: Sequence[str]) -> None:
    """Raise if a cell in the first rows is in single quotes, which do not protect a separator inside them."""
    for name in (name for name in names if chunk.cells[name].dtype.kind == "O"):
        for row, cell in enumerate(chunk.cells[name].iloc[:HEAD_ROWS].tolist()):
            if isinstance(cell, str) and len(cell) > 2 and cell[0] == cell[-1] == "'":
                raise InputError(
                    f"{chunk.locate(row, name)} is {cell[:40]}, in single quotes; save the file with double "
                    f"quotes, or as ARFF. {_AS_TYPED}"
                )


def unify_spellings(cells: pd.Series, role: str, file_of_row: np.ndarray) -> pd.Series:
    """Return the column with one spelling for each value, and refuse pairs that may or may not be one value.

    Spellings with one `value_key`, such as 3 and 3.0, are merged into the shortest. Others that differ only
    as a typing slip would are refused. `file_of_row`, of shape (n_rows,), numbers the files.
    """

    def share_a_file(first: str, second: str) -> bool:
        return bool(np.isin(np.unique(file_of_row[cells == first]), file_of_row[cells == second]).any())

    def refuse(*pair: str) -> None:
        found = " and ".join(f"{text!r} in {(cells == text).sum():,} row(s)" for text in pair)
        raise InputError(f"{role} {cells.name!r} has {found}; {_SPELL_ALIKE}")

    shortest, merged = dict[object, str](), {}
    for text in sorted(cells.value_counts().index, key=len):
        merged[text] = usual = shortest.setdefault(value_key(text), text)
        # A spreadsheet drops the zeros of 007 from a whole file. Beside 7, it may be another code.
        if usual != text and re.match(r"0\d", text) and share_a_file(usual, text):
            refuse(usual, text)
    if len(shortest) < len(merged):
        cells = cells.map(merged).astype(object)

    counts, commonest = cells.value_counts(), dict[str, str]()
    for text, count in counts.items():
        if (usual := commonest.setdefault(_slip_key(text), text)) != text:
            # Classes may differ only in case, as the vowels hid and hId do. A slip is rare beside its twin.
            is_rare = 10 * count <= counts[usual] or (count <= 2 and 2 * count < counts[usual])
            if is_rare or role == "task" or _fold(text) != _fold(usual) or not share_a_file(usual, text):
                refuse(usual, text)
    return cells


def refuse_near_matches(path: Path, subject: str, new: Iterable[str], known: Iterable[str]) -> None:
    """Raise if a value that is new to a model differs from a known one only as a typing slip would."""
    by_key = {_slip_key(text): text for text in known}
    for text in new:
        if (twin := by_key.get(_slip_key(text))) is not None:
            raise InputError(f"{path}: {subject} has {text!r}, and the model has {twin!r}; {_SPELL_ALIKE}")


def _fold(text: str) -> str:
    """Return the text without its case and accents."""
    decomposed = unicodedata.normalize("NFD", text.casefold())
    return "".join(char for char in decomposed if not unicodedata.combining(char))


def _slip_key(text: str) -> str:
    """Return the text without case, accents, spaces, punctuation and invisible characters."""
    visible = (char for char in unicodedata.normalize("NFKC", text) if unicodedata.category(char) != "Cf")
    return _PUNCTUATION.sub("", _fold("".join(visible))) or text
