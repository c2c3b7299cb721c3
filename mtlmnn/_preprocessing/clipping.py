"""The training rows as a fit sees them: transformed, and with no cell far enough out to decide the metric."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._data.dataset import Dataset
from .._knn.task_rows import TaskRows
from .._utils.arrays import Array
from .column_stats import Profile
from .scalers import ColumnTransform

_SAMPLE_ROWS = 512
# Clipping costs a copy of X, so it waits for a cell that is this many times as far out as its fence.
_WORTH_CLIPPING = 2
# For normal data this many median deviations reach as far as a fence.
_MEDIAN_DEVIATIONS = 10


class Code(NamedTuple):
    column: int
    value: float


@dataclass(frozen=True)
class Cleaner:
    """It holds a few numbers for each column, and so can go to wherever the rows are."""

    transform: ColumnTransform
    profile: Profile  # of the transformed columns
    codes: dict[Code, float]  # with what takes their places
    fences: Array | None = None  # 2 x d, or None if no cell is to be clipped
    by_task: bool = False  # whether each row has one task

    def __call__(self, X: Array, tasks: Sequence[TaskRows]) -> Array:
        """X itself if nothing changes."""
        X = self.transform.apply(_without_codes(X, self.codes))
        if self.fences is None:
            return X
        clipped = np.clip(X, *self.fences.astype(X.dtype))
        if self.by_task:
            far = (clipped != X).any(axis=1)
            for rows in (task.rows for task in tasks):
                if np.count_nonzero(far[rows]) > max(1, len(rows) / 10):
                    clipped[rows] = np.clip(X[rows], *self._widened(self.fences, X[_some_of(rows)]))
        return clipped

    def _widened(self, fences: Array, sample: Array) -> tuple[Array, Array]:
        """A small task may lie elsewhere than the others, or spread more widely, and be none the worse."""
        median = np.median(sample.astype(np.float64), axis=0)
        reach = np.maximum(
            _MEDIAN_DEVIATIONS * np.median(np.abs(sample - median), axis=0), self.profile.reach
        )
        return np.minimum(fences[0], median - reach), np.maximum(fences[1], median + reach)


def _some_of(rows: Array) -> Array:
    if len(rows) <= _SAMPLE_ROWS:
        return rows
    # Not evenly spaced, since classes often take turns.
    return np.sort(np.random.default_rng(0).choice(rows, _SAMPLE_ROWS, replace=False))


def _without_codes(X: Array, codes: dict[Code, float]) -> Array:
    X = X.copy() if codes else X
    for (column, value), filling in codes.items():
        X[X[:, column] == value, column] = filling
    return X


def choose_cleaner(
    data: Dataset,
    rows: Array,
    extremes: Array,
    transform: ColumnTransform | type[ColumnTransform],
    clips: bool,
) -> Cleaner:
    """Judges by some of these ascending rows, and by all rows' `extremes`. A transform's class is fitted."""
    X: Any = data.X
    examine = partial(_examine, extremes=extremes, transform=transform, clips=clips)
    cleaner = examine(X[_some_of(rows)]) if data.is_local else X.summarised(_some_of(rows), examine)
    return replace(cleaner, by_task=len(data.labels.tasks) > 1 and not data.labels.multi_label)


def _examine(
    sample: Array, extremes: Array, transform: ColumnTransform | type[ColumnTransform], clips: bool
) -> Cleaner:
    profile = Profile.of(sample)
    found = find_codes(sample, extremes, profile) if clips else []
    codes = {code: _filling(sample[:, code.column], code, found) for code in found}
    sample = _without_codes(sample, codes)
    transform = transform.fit(sample) if isinstance(transform, type) else transform
    if codes or not transform.is_linear:
        profile = Profile.of(transform.apply(sample))
    ends = transform.apply(extremes)
    if not (clips and (np.abs(ends - profile.median) > _WORTH_CLIPPING * profile.reach).any()):
        return Cleaner(transform, profile, codes)
    fences = np.clip([profile.median - profile.reach, profile.median + profile.reach], *ends)
    return Cleaner(transform, profile, codes, fences)


def _filling(cells: Array, code: Code, codes: list[Code]) -> float:
    """The median of the column's other cells."""
    rest = np.sort(cells[~np.isin(cells, [value for column, value in codes if column == code.column])])
    return float(rest[len(rest) // 2])


# Runs of one digit, huge powers of ten, the ends of integer types, and the fill values of floats.
_SPELLING = re.compile(
    r"99+[78]?|99+\.9+|7777+|8888+|9\.9+e\+\d+|1e\+(0[89]|[1-9]\d+)"
    r"|3276[78]|65535|(2\.147484|4\.294967)e\+09|9\.223372e\+18|9\.96921e\+36|3\.402823e\+38"
)
_LEAST_CODE = 99
_LEAST_REPEATS = 3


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
