"""What a sample of rows tells of each column, in figures that a few far cells do not move."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._utils.arrays import Array

# A fence stands this many times the 90th percentile of the non-zero deviations from the median.
_FENCE = 4
# About that percentile over the 75th in normal data. A multiple of this widens the fence by its cube.
_NORMAL_TAIL = 1.5
_LONGEST_TAIL = 4
# A few values that are this many times as far out as all others are not of the column's own making.
_GAP = 100
_MOST_STRAY_VALUES = 3
# The standard deviation over the spread: 1.25 in normal data, and 1.45 in exponential data.
_LONG_TAILED = 2.1


@dataclass(frozen=True)
class Profile:
    """One entry for each column. All but the first three describe the cells after clipping."""

    median: Array
    reach: Array  # from the median to either fence
    has_strays: Array
    n_rows: int
    n_set: Array  # cells that are not at the median
    n_values: Array
    spread: Array  # those cells' mean distance from the median
    deviation: Array  # the standard deviation
    low: Array
    high: Array

    @classmethod
    def of(cls, sample: Array) -> "Profile":
        values = sorted_columns(sample)
        n_rows = values.shape[1]
        median = values[:, n_rows // 2].copy()
        deviations = np.sort(real_deviations(values, median[:, None]), axis=1)
        n_set, n_strays = np.count_nonzero(deviations, axis=1), _count_strays(deviations)
        reach = _reach(deviations, n_set, n_strays)
        np.clip(values, (median - reach)[:, None], (median + reach)[:, None], out=values)
        spread = np.minimum(deviations, reach[:, None], out=deviations).sum(axis=1) / np.maximum(n_set, 1)
        n_values = 1 + np.count_nonzero(values[:, 1:] != values[:, :-1], axis=1)
        low, high = values[:, 0].copy(), values[:, -1].copy()
        unit = np.where(n_set, spread, 1)  # in which no square underflows
        deviation = spread * ((values - median[:, None]) / unit[:, None]).std(axis=1)
        return cls(median, reach, n_strays > 0, n_rows, n_set, n_values, spread, deviation, low, high)

    @property
    def long_tailed(self) -> Array:
        return self.deviation > _LONG_TAILED * self.spread


def sorted_columns(sample: Array) -> Array:
    """d x n, in float64."""
    columns = sample.T.copy()
    columns.sort(axis=1)
    return columns.astype(np.float64, copy=False)


def real_deviations(values: Array, median: Array) -> Array:
    """Distances from the median. A difference in the last bits of a constant is none."""
    deviations = np.abs(values - median)
    deviations *= deviations > 4 * np.finfo(np.float64).eps * np.abs(median)
    return deviations


def percentile_of_set(deviations: Array, n_set: Array, percent: Any, n_left_out: Any = 0) -> Array:
    """Of each column's `n_set` non-zero deviations, which ascend, without the last `n_left_out`."""
    n_above = np.minimum(((n_set - n_left_out) * (100 - percent) + 50) // 100, np.maximum(n_set - 1, 0))
    return deviations[np.arange(len(deviations)), -1 - n_left_out - n_above]


def _reach(deviations: Array, n_set: Array, n_strays: Array) -> Array:
    quartile, decile = (percentile_of_set(deviations, n_set, percent, n_strays) for percent in (75, 90))
    # A tail that is long by nature stays whole: new rows will have it too, and the metric has to know.
    tail = np.clip(decile / np.where(quartile > 0, _NORMAL_TAIL * quartile, 1), 1, _LONGEST_TAIL)
    reach, known = _FENCE * decile * tail**3, n_set > 1
    if not known.any():
        return np.full(len(reach), np.inf)
    # One cell says nothing of its column's unit, so the widest of the other columns lends its fence.
    return np.minimum(np.where(n_set, reach, np.inf), reach[known].max())


def _count_strays(deviations: Array) -> Array:
    """How many of each column's ascending deviations lie beyond a gap.

    In a column that is mostly constant these can be most of the non-zero ones, and so any percentile.
    """
    outer = deviations[:, 3 * (deviations.shape[1] - 1) // 4 :]
    counts = np.zeros(len(deviations), np.intp)
    gaps = (outer[:, 1:] > _GAP * outer[:, :-1]) & (outer[:, :-1] > 0)
    for column, place in np.argwhere(gaps)[::-1]:
        beyond = outer[column, place + 1 :]
        if len(np.unique(beyond)) <= _MOST_STRAY_VALUES:
            counts[column] = len(beyond)
    return counts
