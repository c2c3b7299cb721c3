"""The values of the parameter `scale`: what is done to each column before a metric measures it.

A transform has two parts. `apply` is the part that is not linear, and runs on every row that the model sees:
it replaces the *sentinels* that `clipping` has found, and may then bend the columns.
`column_scale` gives a factor for each column, which is folded into the learned metric. `column_stats` defines
*deviation* and *spread*. Pickles name the classes `Asinh` and `Rank` and their fields.
"""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from .. import _kernels
from .._data.sparse_rows import MAX_DENSE_COLUMNS, SparseRows, as_dense, standard_deviations
from .._knn.task_rows import TaskRows
from .._utils.arrays import Array
from .column_stats import (
    STATS_ROWS,
    ColumnStats,
    abs_deviations,
    column_deviations,
    nonzero_percentile,
    sample_rows,
    sorted_columns,
)

# The thresholds of scale="auto". They were chosen by judgement, so that tables in mixed units are rescaled
# while pixels, principal components and embeddings are not. tests/preprocessing/test_scale.py has the cases.
# Spreads that differ by more than this factor are in different units. Principal components stay within it.
GROSS_RATIO = 50
# This smaller factor is enough if the columns also differ in kind or in range.
_MIXED_RATIO = 6
# Fewer than this share of the rows, or of the columns, are exceptions that say nothing about units.
_RARE_SHARE = 0.05
# Embeddings have dead columns, which vary by little more than rounding. A column is dead if it varies this
# many times less than the median column, and if at most this share of the columns do.
_DEAD_RATIO, _DEAD_SHARE = 1e5, 0.02
# Ranks are interpolated between at most the first number of knots in all, but at least the second in each
# column. A limit on size: on wide data the knots would otherwise outweigh the rows.
_KNOT_BUDGET, _MIN_KNOTS = 1 << 14, 33


@dataclass(frozen=True)
class ColumnTransform:
    """The base class, which is also `scale=None` and leaves X as it is.

    A subclass's dataclass fields are stored in the model file under their names.
    """

    # The value of the parameter `scale` that selects this class.
    name: ClassVar[str | None] = None
    # Whether the fit then multiplies all columns by one number, to fix the mean distance to the targets.
    sets_size: ClassVar[bool] = False
    # Whether sparse rows can stay sparse, since nothing has to be done to them but scaling.
    is_linear: ClassVar[bool] = True

    # Of shape (n_sentinels, 3): a column, a number that stands for a gap in it, and what replaces that.
    sentinels: Array | None = field(default=None, kw_only=True)
    # The widths of the encoder's bundles, which are the last columns. They are never bent, and their sizes
    # are relative to the others. So `fit`, `bend` and `column_scale` get only the other columns.
    bundles: Array | None = field(default=None, kw_only=True)

    def n_scalars(self, width: int) -> int:
        """Return how many of so many columns are in no bundle."""
        return width if self.bundles is None else width - int(self.bundles.sum())

    @property
    def is_identity(self) -> bool:
        """Whether `apply` changes nothing."""
        return self.is_linear and all(value is None or value is self.bundles for value in vars(self).values())

    @classmethod
    def fit(cls, sample: Array) -> "ColumnTransform":
        """Return the transform fitted on distinct training rows, of shape (n_rows, n_features)."""
        return cls()

    def apply(self, X: Array) -> Array:
        """Return the transformed rows in the shape and dtype of X, or X itself if nothing changes."""
        if self.is_identity:
            return X
        X = as_dense(X, "Choose a scale that is linear")
        if self.sentinels is not None:
            X = X.copy()
            for column, sentinel, replacement in self.sentinels.tolist():
                X[X[:, int(column)] == sentinel, int(column)] = replacement
        n = self.n_scalars(X.shape[1])
        return self.bend(X) if n == X.shape[1] else np.hstack([self.bend(X[:, :n]), X[:, n:]])

    def bend(self, X: Array) -> Array:
        """Return dense rows under a function that keeps the order within each column."""
        return X

    def column_scale(self, deviations: Array, profile: ColumnStats) -> Array:
        """Return a factor for each column of `apply(X)`, in shape (n_features,).

        `deviations` is the result of `column_deviations`, and `profile` describes a sample of all tasks.
        """
        return np.ones(deviations.shape[1])


class Uniform(ColumnTransform):
    """`scale="uniform"`: the columns keep their proportions, and only their common size is set."""

    name = "uniform"
    sets_size = True


class Standard(ColumnTransform):
    """`scale="standard"`: each column is divided by its standard deviation."""

    name = "standard"
    sets_size = True

    def column_scale(self, deviations: Array, profile: ColumnStats) -> Array:
        # A column may vary so rarely that only the tasks' own samples see it.
        total, count = deviations
        return reciprocals(np.where(profile.deviation > 0, profile.deviation, total / np.maximum(count, 1)))


@dataclass(frozen=True)
class AutoScale(ColumnTransform):
    """`scale="auto"`: each column is divided by its spread, but only if the columns seem to differ in unit.

    Rescaling columns that share a unit would only amplify the noise in the narrow ones. The evidence that
    counts is beside the thresholds, at the top of this file.
    """

    name = "auto"
    sets_size = True

    # Of shape (4, n_bent): each column that `BendingAutoScale` has bent, with its centre, width and height.
    tails: Array | None = field(default=None, kw_only=True)

    def bend(self, X: Array) -> Array:
        if self.tails is None:
            return X
        bent, columns, (centre, width, height) = X.copy(), self.tails[0].astype(np.intp), self.tails[1:]
        bent[:, columns] = centre + height * Asinh(centre, width).apply(X[:, columns])
        return bent

    def column_scale(self, deviations: Array, profile: ColumnStats) -> Array:
        total, count = deviations
        spread = np.where(count > 0, total / np.maximum(count, 1), profile.spread)
        if not count.any():
            return np.ones(len(spread))
        typical = np.median(spread[count > 0])
        dead = (count > 0) & (spread < typical / _DEAD_RATIO)
        varies = (count > 0) & ~(dead & (dead.mean() <= _DEAD_SHARE))
        # A column that seldom varies, like a pixel at the edge of an image, counts only through the median.
        usual = np.append(spread[varies & (profile.n_varying >= _RARE_SHARE * profile.n_rows)], typical)
        narrowest, widest = usual.min(), usual.max()
        # Ranges without a common value suggest different units. A few columns are ignored at each end, since
        # the principal components of uncentred rows have some that carry the mean.
        n_ignored = int(_RARE_SHARE * varies.sum())
        disjoint = np.sort(profile.low[varies])[-1 - n_ignored] > np.sort(profile.high[varies])[n_ignored]
        # Flags and grades have at most a dozen values, each of which recurs, where another column has many.
        few_values = profile.n_values <= min(12, profile.n_values.max() / 4)
        discrete = varies & few_values & (profile.n_varying >= 5 * profile.n_values)
        outweighed = (_MIXED_RATIO * spread[discrete] < widest).any()
        if outweighed or widest > (_MIXED_RATIO if disjoint else GROSS_RATIO) * narrowest:
            return reciprocals(spread)
        # The table is in one unit, but a column that seldom varies may still be grossly wider than the rest.
        return np.divide(widest, spread, out=np.ones(len(spread)), where=spread > GROSS_RATIO * narrowest)


class BendingAutoScale(AutoScale):
    """A classifier's `scale="auto"`, which also draws in long tails. A metric learner's map stays linear.

    A few rows in a long tail would decide the metric. A bent column keeps its spread, and so its unit.
    """

    @classmethod
    def fit(cls, sample: Array) -> AutoScale:
        profile = ColumnStats.of(sample)
        if not len(columns := np.flatnonzero(profile.long_tailed)):
            return AutoScale()
        asinh = Asinh.fit(sample[:, columns])
        height = profile.spread[columns] * reciprocals(ColumnStats.of(asinh.apply(sample[:, columns])).spread)
        return AutoScale(tails=np.array([columns, asinh.centre, asinh.width, height]))


@dataclass(frozen=True)
class Asinh(Standard):
    """`scale="asinh"`: nearly linear within `width` of `centre`, logarithmic beyond, then standardised."""

    name = "asinh"
    is_linear = False

    centre: Array  # (n_features,)
    width: Array  # (n_features,)

    @classmethod
    def fit(cls, sample: Array) -> "Asinh":
        """Choose each column's centre and width.

        A column is skewed if one tail reaches twice as far from the median as the other. It is then centred
        on its short end and bends early. Any other column stays nearly linear for most of its rows.
        """
        values = sorted_columns(sample)
        n = values.shape[1]
        p1, p5, median, p95, p99 = values[:, [n // 100, n // 20, n // 2, -1 - n // 20, -1 - n // 100]].T
        skewed_right, skewed_left = p95 - median > 2 * (median - p5), median - p5 > 2 * (p95 - median)
        centre = np.select([skewed_right, skewed_left], [p1, p99], median)
        deviations = np.sort(abs_deviations(values, centre[:, None]), axis=1)
        percent = np.where(skewed_right | skewed_left, 25, 90)
        width = nonzero_percentile(deviations, np.count_nonzero(deviations, axis=1), percent)
        return cls(centre, np.where(width > 0, width, np.where(centre, np.abs(centre), 1)))

    def bend(self, X: Array) -> Array:
        bent = X - self.centre
        bent /= self.width
        return np.arcsinh(bent, out=bent).astype(X.dtype, copy=False)


@dataclass(frozen=True)
class Rank(Standard):
    """`scale="rank"`: each value becomes its rank in the training sample. Then standardised.

    Ranks are interpolated linearly between the knots, and are constant beyond the outermost ones.
    """

    name = "rank"
    is_linear = False

    knots: Array  # (n_features, n_knots) ascending values of each column
    ranks: Array  # their ranks from 0 to 1, where equal values share their mean rank

    @classmethod
    def fit(cls, sample: Array) -> "Rank":
        from scipy.stats import rankdata  # at the top, it would slow the command line by half a second

        values, n = sorted_columns(sample), len(sample)
        count = min(n, max(_MIN_KNOTS, min(STATS_ROWS // 2, _KNOT_BUDGET // (len(values) or 1))))
        chosen = np.linspace(0, n - 1, count).round().astype(np.intp)
        ranks = ((rankdata(values, axis=1) - 0.5) / n).astype(np.float32).astype(np.float64)
        return cls(np.ascontiguousarray(values[:, chosen]), np.ascontiguousarray(ranks[:, chosen]))

    def bend(self, X: Array) -> Array:
        return _kernels.interpolate_columns(_kernels.Rows(X), self.knots, self.ranks, 1)


# The class for each value of the parameter `scale`.
TRANSFORMS: dict[str | None, type[ColumnTransform]] = {
    transform.name: transform for transform in (ColumnTransform, AutoScale, Uniform, Standard, Asinh, Rank)
}


def reciprocals(spreads: Array) -> Array:
    """Return `1 / spreads`. A constant column, whose spread is zero, is treated like the widest one."""
    return 1 / np.where(spreads > 0, spreads, spreads.max() or 1)


def sample_column_scale(sample: Array, transform: ColumnTransform) -> Array:
    """Return a linear transform's factor for each column of a few dense rows, whatever their tasks."""
    as_one_task = TaskRows(np.arange(len(sample)), np.array([0, len(sample)]))
    return transform.column_scale(column_deviations(sample, [as_one_task]), ColumnStats.of(sample))


def sparse_column_scale(X: SparseRows, rows: Array, transform: ColumnTransform) -> Array:
    """Return a linear transform's factor for each sparse column, judged by these `rows`, as (n_features,).

    Nothing is clipped or centred, since that would fill in the zeros. The columns with the most non-zeros are
    made dense and judged as usual. If they get different factors, every other column is scaled so that its
    non-zeros have the same typical size as theirs.
    """
    X, d = X[rows], X.shape[1]
    if transform.name == "standard":
        return reciprocals(standard_deviations(X))
    n_nonzero = np.bincount(X.indices, minlength=d)
    fullest = np.argsort(-n_nonzero, kind="stable")[:MAX_DENSE_COLUMNS]
    sample = X[sample_rows(np.arange(len(rows)))][:, fullest].toarray()
    factors = sample_column_scale(sample, transform)
    if np.ptp(factors) == 0:
        return np.ones(d)
    spread = np.bincount(X.indices, np.abs(X.data), d) / np.maximum(n_nonzero, 1)
    seen = sample.any(axis=0)
    scale = np.median((factors * spread[fullest])[seen]) / np.where(spread > 0, spread, spread.max())
    scale[fullest[seen]] = factors[seen]
    return scale
