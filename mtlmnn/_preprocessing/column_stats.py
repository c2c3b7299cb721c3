"""Robust statistics of each column, from a sample of rows. Scaling and clipping are chosen by them.

A cell's *deviation* is its absolute distance from the column's median. A column's *spread* is the mean of its
non-zero deviations. Zeros are left out so that a column which is mostly constant, such as a rare flag, is
judged by the size of its changes and not by how seldom they occur.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._knn.task_rows import TaskRows
from .._utils.arrays import Array

# Column statistics need not be exact, so they come from at most this many rows. Chosen by judgement.
STATS_ROWS = 512
# The clipping radius as a multiple of the 90th percentile of the deviations. Chosen by judgement: it is 6.6
# standard deviations in normal data, which such data never reach.
_CLIP_RADIUS = 4
# Up to so many distinct values that lie this many times as far out as all others are outliers, and not part
# of the column's tail. Both were chosen by judgement.
_MAX_OUTLIER_VALUES, _OUTLIER_GAP = 3, 100


@dataclass(frozen=True)
class ColumnStats:
    """Statistics of a sample's columns. Each array has shape (n_features,).

    Those from `n_values` on describe the cells after clipping, so a few wild cells do not move them.
    """

    median: Array
    clip_radius: Array  # cells that are farther than this from the median may be clipped
    has_outliers: Array
    n_rows: int  # in the sample
    n_varying: Array  # the number of cells that are not at the median
    n_values: Array  # the number of distinct values
    spread: Array
    deviation: Array  # the standard deviation
    low: Array  # the minimum
    high: Array  # the maximum

    @classmethod
    def of(cls, sample: Array) -> "ColumnStats":
        """Compute the statistics of a dense sample of shape (n_rows, n_features)."""
        values = sorted_columns(sample)
        median = values[:, len(sample) // 2].copy()
        deviations = np.sort(abs_deviations(values, median[:, None]), axis=1)
        n_varying, n_outliers = np.count_nonzero(deviations, axis=1), _count_outliers(deviations)
        radius = _clip_radius(deviations, n_varying, n_outliers)
        np.clip(values, (median - radius)[:, None], (median + radius)[:, None], out=values)
        np.minimum(deviations, radius[:, None], out=deviations)
        spread = deviations.sum(axis=1) / np.maximum(n_varying, 1)
        n_values = 1 + np.count_nonzero(values[:, 1:] != values[:, :-1], axis=1)
        ends = values[:, 0].copy(), values[:, -1].copy()
        unit = np.where(n_varying, spread, 1)  # in this unit no square underflows
        deviation = spread * ((values - median[:, None]) / unit[:, None]).std(axis=1)
        return cls(median, radius, n_outliers > 0, len(sample), n_varying, n_values, spread, deviation, *ends)

    def first(self, count: int) -> "ColumnStats":
        """Return the statistics of the first `count` columns."""
        return replace(self, **{name: own[:count] for name, own in vars(self).items() if name != "n_rows"})

    @property
    def long_tailed(self) -> Array:
        """A mask of the columns whose standard deviation is far larger than their spread."""
        # The ratio is 1.25 in normal data and 1.45 in exponential data, so 1.8 is well beyond either.
        return self.deviation > 1.8 * self.spread


def sample_rows(rows: Array, size: int = STATS_ROWS) -> Array:
    """Return up to `size` of the rows, always the same. They are random, since tables often have a period."""
    if len(rows) <= size:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, size, replace=False))


def column_deviations(X: Array, tasks: Sequence[TaskRows]) -> Array:
    """Return the sum and the count of each column's non-zero deviations, in shape (2, n_features).

    Deviations are from each task's own median, in a sample of the task's rows. Results
    for separate sets of tasks add up, and the sum over the count is the column's spread within tasks.
    """
    totals = np.zeros((2, X.shape[1]))
    for task in tasks:
        sample = X[sample_rows(task.rows)].astype(np.float64)
        deviations = abs_deviations(sample, np.sort(sample, axis=0)[len(sample) // 2])
        totals += [deviations.sum(axis=0), np.count_nonzero(deviations, axis=0)]
    return totals


def sorted_columns(sample: Array) -> Array:
    """Return each column's values in ascending order, as float64 of shape (n_features, n_rows)."""
    columns = sample.T.copy()
    columns.sort(axis=1)
    return columns.astype(np.float64, copy=False)


def abs_deviations(values: Array, median: Array) -> Array:
    """Return `abs(values - median)`, with zero where the two differ only by rounding."""
    deviations = np.abs(values - median)
    deviations *= deviations > 4 * np.finfo(np.float64).eps * np.abs(median)
    return deviations


def nonzero_percentile(deviations: Array, n_nonzero: Array, percent: Any, n_left_out: Any = 0) -> Array:
    """Return a percentile of each column's non-zero deviations, in shape (n_features,).

    `deviations` has an ascending row for each column, of which the last `n_nonzero` are not zero. The largest
    `n_left_out` are ignored. The counts and `percent` may each have a value for each column.
    """
    n_above = ((n_nonzero - n_left_out) * (100 - percent) + 50) // 100
    n_above = np.minimum(n_above, np.maximum(n_nonzero - 1, 0))
    return deviations[np.arange(len(deviations)), -1 - n_left_out - n_above]


def _clip_radius(deviations: Array, n_varying: Array, n_outliers: Array) -> Array:
    """Return how far from its median each column may reach, given its ascending deviations.

    A tail that is long by nature widens the radius, by up to 64 times. New rows will have that tail too, so
    the metric has to see it.
    """
    p75, p90 = (nonzero_percentile(deviations, n_varying, percent, n_outliers) for percent in (75, 90))
    # In normal data p90 is about 1.5 times p75. `tail` says how many times longer this tail is, up to 4.
    tail = np.clip(p90 / np.where(p75 > 0, 1.5 * p75, 1), 1, 4)
    radius, known = _CLIP_RADIUS * p90 * tail**3, n_varying > 1
    if not known.any():
        return np.full(len(radius), np.inf)
    # A single cell says nothing about its column's unit, so the widest of the other columns sets a limit.
    return np.minimum(np.where(n_varying, radius, np.inf), radius[known].max())


def _count_outliers(deviations: Array) -> Array:
    """Return how many of each column's ascending deviations lie beyond a wide gap.

    They must be left out of the percentiles, since in a mostly constant column they can be most of the
    non-zero deviations.
    """
    top_quarter = deviations[:, 3 * (deviations.shape[1] - 1) // 4 :]
    counts = np.zeros(len(deviations), np.intp)
    gaps = (top_quarter[:, 1:] > _OUTLIER_GAP * top_quarter[:, :-1]) & (top_quarter[:, :-1] > 0)
    for column, place in np.argwhere(gaps)[::-1]:  # so that a column's innermost gap wins
        beyond = top_quarter[column, place + 1 :]
        if len(np.unique(beyond)) <= _MAX_OUTLIER_VALUES:
            counts[column] = len(beyond)
    return counts
