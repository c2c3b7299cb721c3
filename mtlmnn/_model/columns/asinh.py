"""`scale="asinh"`: draw in the tails of skewed columns."""

from dataclasses import dataclass

import numpy as np

from ..._data.profile import percentile_of_set, real_deviations, sorted_columns
from ..._data.sparse_rows import as_dense
from ..._system.arrays import Array
from .standard import Standard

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
