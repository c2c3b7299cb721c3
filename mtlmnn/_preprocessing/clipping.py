"""Cleaning the training rows, so that a few wild cells cannot decide the metric.

A *sentinel* is a number that stands for a missing value, such as -9999. Sentinels are replaced by the
column's median, the column transform is applied, and cells that are still far from the median are clipped.
The transform keeps the sentinels, and so replaces them in queries too.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._data.dataset import Dataset
from .._data.sparse_rows import as_dense
from .._knn.task_rows import TaskRows
from .._utils.arrays import Array
from .column_stats import ColumnStats, sample_rows
from .scalers import ColumnTransform, Uniform

# Runs of one digit, huge powers of ten, the ends of integer types, and the fill values of floats.
_CODE_PATTERN = re.compile(
    r"99+[78]?|99+\.9+|7777+|8888+|9\.9+e\+\d+|1e\+(0[89]|[1-9]\d+)"
    r"|3276[78]|65535|(2\.147484|4\.294967)e\+09|9\.223372e\+18|9\.96921e\+36|3\.402823e\+38"
)

# From a column and a sentinel that was found in it, to the value that replaces the sentinel.
Sentinels = dict[tuple[int, float], float]
# Each column's lower bound, and each column's upper bound.
Bounds = tuple[Array, Array]
# A transform that has been fitted, or the class of one that is yet to be.
TransformOrClass = ColumnTransform | type[ColumnTransform]


@dataclass(frozen=True)
class Cleaner:
    """The fitted cleaning steps. It holds a few numbers for each column, so workers can be sent it."""

    transform: ColumnTransform
    profile: ColumnStats  # of the transformed columns
    sentinels: Sentinels  # those in these rows. The transform may also have some from earlier ones
    bounds: Array | None = None  # (2, n_features) lower and upper bounds, or None if nothing is clipped
    by_task: bool = False  # whether there are several tasks and no row is in two, so that bounds may differ

    def __call__(self, X: Array, tasks: Sequence[TaskRows]) -> Array:
        """Return the cleaned rows in the shape and dtype of X, or X itself if nothing changes.

        `tasks` says which rows of this X each task has. A task with over a tenth of its rows out of bounds
        gets wider bounds, since a site or a sensor may simply differ from the others.
        """
        X = self.transform.apply(X)
        if self.bounds is None:
            return X
        clipped = np.clip(X, *self.bounds.astype(X.dtype))
        if self.by_task:
            is_clipped = (clipped != X).any(axis=1)
            for rows in (task.rows for task in tasks):
                if np.count_nonzero(is_clipped[rows]) > max(1, len(rows) / 10):
                    clipped[rows] = np.clip(X[rows], *self._widen(self.bounds, X[sample_rows(rows)]))
        return clipped

    def column_scale(self, deviations: Array) -> Array:
        """Return the transform's factor for each column, given the `column_deviations` of cleaned rows.

        All bundles get one factor: the typical standard deviation of the other columns, once scaled.
        """
        n = self.transform.n_scalars(width := deviations.shape[1])
        profile = self.profile.first(n)
        scale = self.transform.column_scale(deviations[:, :n], profile) if n else np.empty(0)
        if n == width:
            return scale
        sizes = (scale * profile.deviation)[profile.deviation > 0]
        unit = np.median(sizes) if len(sizes) and self.transform.sets_size else 1
        return np.r_[scale, np.full(width - n, unit)]

    def means(self, X: Array, tasks: Sequence[TaskRows]) -> list[Array]:
        """Return the mean of each task's cleaned rows."""
        cleaned = self(as_dense(X), tasks)
        return [cleaned[task.rows].mean(axis=0, dtype=np.float64) for task in tasks]

    def _widen(self, bounds: Array, sample: Array) -> tuple[Array, Array]:
        """Return lower and upper bounds that also cover the bulk of this sample of one task's rows."""
        median = np.median(sample.astype(np.float64), axis=0)
        # In normal data, ten median absolute deviations are about the usual clipping radius.
        radius = np.maximum(10 * np.median(np.abs(sample - median), axis=0), self.profile.clip_radius)
        return np.minimum(bounds[0], median - radius), np.maximum(bounds[1], median + radius)


def choose_cleaner(
    data: Dataset,
    rows: Array,
    extremes: Array,
    transform: TransformOrClass,
    bundles: Array | None,
    clips: bool,
    ordinary: Bounds | None = None,
) -> Cleaner:
    """Fit a `Cleaner` on a sample of these ascending `rows` of dense data, which may be on a cluster.

    `extremes` has each column's minimum and maximum over all rows, in shape (2, n_features). Unless `clips`,
    the cleaner only applies the transform, and neither replaces sentinels nor clips. `bundles` is as in
    `ColumnTransform`. No value within `ordinary` is a sentinel, since all tasks share the transform.
    """
    fit_cleaner = partial(_fit_cleaner, extremes, transform, bundles, clips, ordinary)
    cleaner = data.summarise(sample_rows(rows), fit_cleaner)
    return replace(cleaner, by_task=len(data.labels.tasks) > 1 and not data.labels.multi_label)


def _fit_cleaner(
    extremes: Array,
    transform: TransformOrClass,
    bundles: Array | None,
    clips: bool,
    ordinary: Bounds | None,
    sample: Array,
) -> Cleaner:
    """Return the cleaner for this sample of rows. It runs wherever the rows are."""
    profile, n = ColumnStats.of(sample), ColumnTransform(bundles=bundles).n_scalars(sample.shape[1])
    sentinels = _find_sentinels(sample, extremes[:, :n], profile.first(n)) if clips else {}
    entries = [] if transform.sentinels is None else transform.sentinels.tolist()
    for column, value in sorted(sentinels.keys() - {(column, value) for column, value, _ in entries}):
        if ordinary is not None and ordinary[0][column] <= value <= ordinary[1][column]:
            del sentinels[column, value]
        else:
            entries.append([column, value, sentinels[column, value]])
    table = np.array(entries) if entries else None
    if isinstance(transform, type):
        if n:
            transform = transform.fit(ColumnTransform(sentinels=table).apply(sample[:, :n]))
        else:  # there is nothing to transform
            transform = Uniform() if transform.sets_size else transform()
        transform = replace(transform, bundles=bundles)
    transform = replace(transform, sentinels=table)
    if not transform.is_identity:
        profile = ColumnStats.of(transform.apply(sample))
    # What lies next to a sentinel is not known, so the extremes keep them.
    extremes = replace(transform, sentinels=None).apply(extremes)
    median, radius = profile.median, profile.clip_radius
    # Clipping costs a copy of X, so it is worth it only once some cell is at twice the radius.
    if clips and (np.abs(extremes - median) > 2 * radius).any():
        return Cleaner(transform, profile, sentinels, np.clip([median - radius, median + radius], *extremes))
    return Cleaner(transform, profile, sentinels)


def _find_sentinels(sample: Array, extremes: Array, profile: ColumnStats) -> Sentinels:
    """Return the columns' extremes that are sentinels, each with the median of its column's other cells."""
    sentinels = {}
    # 99 is the smallest number that the pattern matches, so most columns need no closer look.
    for column in np.flatnonzero((np.abs(extremes) >= 99).any(axis=0) | profile.has_outliers).tolist():
        cells, has_outliers = sample[:, column].astype(np.float64), profile.has_outliers[column]
        found = [value for value in extremes[:, column].tolist() if _is_sentinel(value, cells, has_outliers)]
        for sentinel in found:
            rest = np.sort(cells[~np.isin(cells, found)])
            sentinels[column, sentinel] = float(rest[len(rest) // 2])
    return sentinels


def _looks_like_sentinel(value: float) -> bool:
    """Return whether the digits of `value` are those of a usual sentinel, with either sign."""
    return bool(_CODE_PATTERN.fullmatch(f"{abs(value):.7g}"))


def _is_sentinel(value: float, cells: Array, has_outliers: bool) -> bool:
    """Return whether `value`, the minimum or maximum of a column with these sampled `cells`, is a sentinel.

    It must look like one, or be a whole number that occurs at least three times in a column with outliers. It
    must also lie far from all the column's ordinary values.
    """
    recurs = has_outliers and value.is_integer() and np.count_nonzero(cells == value) >= 3
    if not (recurs or _looks_like_sentinel(value)):
        return False
    ordinary = [
        cell for cell in np.unique(cells).tolist() if cell != value and not _looks_like_sentinel(cell)
    ]
    if not len(rest := cells[np.isin(cells, ordinary)]):
        return False
    if np.ptp(rest) == 0:  # the column is just a flag if this value is common, or is a 1 in some other unit
        return 10 * len(rest) >= 9 * len(cells) and not f"{abs(value):e}".startswith("1.000000")
    profile = ColumnStats.of(rest[:, None])
    median, radius = profile.median[0], profile.clip_radius[0]
    return bool(abs(value - median) > max(radius, 2 * np.abs(rest - median).max()))
