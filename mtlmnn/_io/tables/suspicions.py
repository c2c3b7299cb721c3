"""Notice columns that can be read, but are unlikely to be what the user meant."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection

import numpy as np
import pandas as pd

from .table import InputError, warn

_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|idx|index)|row([\W_]?(id|no|number))?|unnamed: \d+)|.*[a-z](Id|ID)")
_ENOUGH_ROWS = 10


def check_features(X: pd.DataFrame, categorical: Collection[str]) -> None:
    for name in X:
        values = X[name].dropna().to_numpy()
        if not len(values):
            raise InputError(f"column {name!r} has no usable values; leave it out with --ignore")
        if _is_unique(values) if name in categorical else _looks_like_id(name, values):
            warn(f"column {name!r} looks like a row number or an id; if it is, leave it out with --ignore")


def check_classes(name: str, cells: np.ndarray) -> None:
    labels = cells[cells != ""]
    classes = pd.unique(labels)
    if len(labels) >= _ENOUGH_ROWS and 2 * len(classes) > len(labels):
        warn(f"label {name!r} has {len(classes):,} classes in {len(labels):,} rows; is it the right column?")
    counts = Counter(labels)
    spellings: dict[str, str] = {}
    for label, count in counts.most_common():
        usual = spellings.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), label)
        # Classes may differ only in case, so it takes a lone row to suggest a slip.
        twin = usual if count == 1 and counts[usual] > 2 else label.removesuffix(".0")
        if twin != label and twin in counts:
            warn(f"label {name!r} has both {twin!r} and {label!r}, which count as two classes")
            return


def _is_unique(values: np.ndarray) -> bool:
    return len(values) >= _ENOUGH_ROWS and len(pd.unique(values)) == len(values)


def _looks_like_id(name: str, values: np.ndarray) -> bool:
    if len(values) < _ENOUGH_ROWS or (values != np.round(values)).any():
        return False
    steps = np.diff(values)
    if np.mean(steps == 1) > 0.9 or (_ID_NAME.fullmatch(name) and len(pd.unique(values)) > 2):
        return True
    return _is_unique(values) and bool((steps > 0).all() or np.ptp(values) < 2 * len(values))
