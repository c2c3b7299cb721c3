"""What is done to each column before a metric measures it."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from .. import _kernels
from .._data.sparse_rows import SparseRows, as_dense, standard_deviations
from .._knn.task_rows import TaskRows
from .._solver.shards.local import column_deviations
from .._utils.arrays import Array
from .column_stats import Profile, percentile_of_set, real_deviations, sorted_columns


@dataclass(frozen=True)
class ColumnTransform:
    """This one, `scale=None`, takes X as given. A subclass's fields go into the model file by their names."""

    name: ClassVar[str | None] = None
    # Whether one further factor fixes the mean squared distance from a row to its targets.
    sets_size: ClassVar[bool] = False
    # False if `fit` and `apply` are overridden.
    is_linear: ClassVar[bool] = True

    @classmethod
    def fit(cls, sample: Array) -> "ColumnTransform":
        """`sample` has some of the distinct training rows."""
        return cls()

    def apply(self, X: Array) -> Array:
        """The part that is not linear, in the shape and the type of X. It keeps each column's order."""
        return X

    def column_scale(self, deviations: Array, profile: Profile) -> Array:
        """A factor for each applied column. `deviations` is as `Shards.column_deviations` gives it."""
        return np.ones(deviations.shape[1])


class Uniform(ColumnTransform):
    name = "uniform"
    sets_size = True


class Standard(ColumnTransform):
    name = "standard"
    sets_size = True

    def column_scale(self, deviations: Array, profile: Profile) -> Array:
        # A column may be set so rarely that only the tasks' own samples see it.
        total, count = deviations
        deviation = np.where(profile.deviation > 0, profile.deviation, total / np.maximum(count, 1))
        return 1 / np.where(deviation > 0, deviation, deviation.max() or 1)


# Columns whose spreads differ by more than this were measured in different units. Principal components
# stay well inside it, and evening them out would only raise their noise.
GROSS_RATIO = 50
# This is enough if the columns also differ in kind.
_MIXED_RATIO = 6
# Components of rows that were not centred have a few columns far from the rest, which carry the mean.
_SHIFTED_SHARE = 0.05
_RARE_SHARE = 0.05
_MOST_GRADES = 12
# Embeddings have a few dead columns, which vary by little more than rounding.
_DEAD_RATIO, _DEAD_SHARE = 1e5, 0.02


class EvenOut(ColumnTransform):
    name = "auto"
    sets_size = True

    def column_scale(self, deviations: Array, profile: Profile) -> Array:
        """A spread is the mean distance from the median among rows that are not at it, so that a column which
        is rarely set does not look small."""
        total, count = deviations
        spread = np.where(count > 0, total / np.maximum(count, 1), profile.spread)
        factors = np.ones(len(total))
        if not count.any():
            return factors
        middle = np.median(spread[count > 0])
        dead = (count > 0) & (spread < middle / _DEAD_RATIO)
        varies = (count > 0) & ~(dead & (dead.mean() <= _DEAD_SHARE))
        # A pixel at the edge of an image says little about units, so rare columns count only in bulk.
        usual = np.append(spread[varies & (profile.n_set >= _RARE_SHARE * profile.n_rows)], middle)
        narrowest, widest = usual.min(), usual.max()
        aside = int(_SHIFTED_SHARE * varies.sum())
        ranges_apart = np.sort(profile.low[varies])[~aside] > np.sort(profile.high[varies])[aside]
        drowned = varies & _is_coarse(profile) & (_MIXED_RATIO * spread < widest)
        if drowned.any() or widest > (_MIXED_RATIO if ranges_apart else GROSS_RATIO) * narrowest:
            return 1 / np.where(spread > 0, spread, spread.max())
        gross = spread > GROSS_RATIO * narrowest
        factors[gross] = widest / spread[gross]
        return factors


def _is_coarse(profile: Profile) -> Array:
    """Flags and grades: columns that keep to a few values, where another has many."""
    few = profile.n_values <= min(_MOST_GRADES, profile.n_values.max() / 4)
    return few & (profile.n_set >= 5 * profile.n_values)


# A column is skewed if one tail reaches this many times as far from the median as the other.
_SKEWED = 2


@dataclass(frozen=True)
class Asinh(Standard):
    """Nearly straight within `width` of `centre`, and a logarithm beyond."""

    name = "asinh"
    is_linear = False

    centre: Array
    width: Array

    @classmethod
    def fit(cls, sample: Array) -> "Asinh":
        """A skewed column bends early, from its short end. Any other stays straight for most of its rows."""
        values = sorted_columns(sample)
        n = values.shape[1]
        floor, low, median, high, ceiling = values[:, [n // 100, n // 20, n // 2, ~(n // 20), ~(n // 100)]].T
        rises, falls = high - median > _SKEWED * (median - low), median - low > _SKEWED * (high - median)
        centre = np.select([rises, falls], [floor, ceiling], median)
        deviations = np.sort(real_deviations(values, centre[:, None]), axis=1)
        n_set = np.count_nonzero(deviations, axis=1)
        width = percentile_of_set(deviations, n_set, np.where(rises | falls, 25, 90))
        return cls(centre, np.where(width > 0, width, np.where(centre, np.abs(centre), 1)))

    def apply(self, X: Array) -> Array:
        X = as_dense(X, "Choose a scale that is linear")
        bent = X - self.centre
        bent /= self.width
        return np.arcsinh(bent, out=bent).astype(X.dtype, copy=False)


_MOST_KNOTS = 256


@dataclass(frozen=True)
class Rank(Standard):
    """Straight from knot to knot, and level beyond the ends. Both fields have a row for each column."""

    name = "rank"
    is_linear = False

    knots: Array
    ranks: Array  # from 0 to 1; equal values share the middle of their places

    @classmethod
    def fit(cls, sample: Array) -> "Rank":
        from scipy.stats import rankdata  # which would slow the command line's help by half a second

        values, n = sorted_columns(sample), len(sample)
        chosen = np.linspace(0, n - 1, min(n, _MOST_KNOTS)).round().astype(np.intp)
        ranks = (rankdata(values, axis=1) - 0.5) / n
        return cls(*(np.ascontiguousarray(own[:, chosen]) for own in (values, ranks)))

    def apply(self, X: Array) -> Array:
        return _kernels.interpolate_columns(
            _kernels.Rows(as_dense(X, "Choose a scale that is linear")), self.knots, self.ranks, 1
        )


TRANSFORMS: dict[str | None, type[ColumnTransform]] = {
    transform.name: transform for transform in (ColumnTransform, EvenOut, Uniform, Standard, Asinh, Rank)
}


_SAMPLE_ROWS, _JUDGED_COLUMNS = 512, 1024


def sparse_column_scale(X: SparseRows, rows: Array, transform: ColumnTransform) -> Array:
    """The columns that are set most often are judged as dense ones are, and the others follow them."""
    X, d = X[rows], X.shape[1]
    if transform.name == "standard":
        deviation = standard_deviations(X)
        return 1 / np.where(deviation > 0, deviation, deviation.max() or 1)
    n_set = np.bincount(X.indices, minlength=d)
    judged = np.argsort(-n_set, kind="stable")[:_JUDGED_COLUMNS]
    some = np.sort(np.random.default_rng(0).permutation(len(rows))[:_SAMPLE_ROWS])
    sample = X[some][:, judged].toarray()
    whole = TaskRows(np.arange(len(sample)), np.array([0, len(sample)]))
    own = transform.column_scale(column_deviations(sample, [whole]), Profile.of(sample))
    if np.ptp(own) == 0:
        return np.ones(d)
    spread = np.bincount(X.indices, np.abs(X.data), d) / np.maximum(n_set, 1)
    seen = sample.any(axis=0)
    scale = np.median((own * spread[judged])[seen]) / np.where(spread > 0, spread, spread.max())
    scale[judged[seen]] = own[seen]
    return scale
