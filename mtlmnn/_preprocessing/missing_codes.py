"""Recognising numbers that stand for a missing value, such as -9999."""

import re
from typing import NamedTuple

import numpy as np

from .._utils.arrays import Array
from .column_stats import Profile

# Runs of one digit, huge powers of ten, the ends of integer types, and the fill values of floats.
_SPELLING = re.compile(
    r"99+[78]?|99+\.9+|7777+|8888+|9\.9+e\+\d+|1e\+(0[89]|[1-9]\d+)"
    r"|3276[78]|65535|(2\.147484|4\.294967)e\+09|9\.223372e\+18|9\.96921e\+36|3\.402823e\+38"
)
_LEAST_CODE = 99
_LEAST_REPEATS = 3


class Code(NamedTuple):
    column: int
    value: float


def _is_spelt_as_code(value: float) -> bool:
    return bool(_SPELLING.fullmatch(f"{abs(value):.7g}"))


def find_codes(sample: Array, extremes: Array, profile: Profile) -> list[Code]:
    """Those of the columns' least and greatest values that look like codes.

    Such a value is spelt as codes are, or is a whole number that strays repeatedly. It also lies far
    from all ordinary values.
    """
    codes = []
    suspects = (np.abs(extremes) >= _LEAST_CODE) | profile.has_strays
    for column, side in np.argwhere(suspects.T).tolist():
        value = float(extremes[side, column])
        if not (_is_spelt_as_code(value) or profile.has_strays[column]):
            continue
        cells = sample[:, column].astype(np.float64)
        recurs = value.is_integer() and np.count_nonzero(cells == value) >= _LEAST_REPEATS
        if not (recurs or _is_spelt_as_code(value)):
            continue
        others = [own for own in np.unique(cells).tolist() if own != value and not _is_spelt_as_code(own)]
        rest = cells[np.isin(cells, others)]
        if len(rest) and _lies_apart(value, rest, len(cells)):
            codes.append(Code(column, value))
    return codes


def _lies_apart(value: float, rest: Array, n_cells: int) -> bool:
    if np.ptp(rest) == 0:  # with a common value, or a 1 in some other unit, the column is a flag
        return 10 * len(rest) >= 9 * n_cells and not f"{abs(value):e}".startswith("1.000000")
    own = Profile.of(rest[:, None])
    return bool(abs(value - own.median[0]) > max(own.reach[0], 2 * np.abs(rest - own.median[0]).max()))
