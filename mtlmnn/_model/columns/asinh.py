"""`scale="asinh"`: draw in the tails of skewed columns."""

import os
from dataclasses import dataclass

import numpy as np

from ..._data.profile import real_deviations, sorted_columns
from ..._system.arrays import Array
from .standard import Standard


@dataclass(frozen=True)
class Asinh(Standard):
    """Nearly straight within `width` of `centre`, and a logarithm beyond."""

    name = "asinh"
    is_linear = False

    centre: Array
    width: Array

    @classmethod
    def fit(cls, sample: Array) -> "Asinh":
        values = sorted_columns(sample)
        n = values.shape[1]
        mode, q = os.environ.get("AS", "median 0.5").split()
        low, median, high = (values[:, i] for i in (n // 20, n // 2, n - 1 - n // 20))
        centre = median
        if mode == "skew":
            centre = np.where(
                high - median > 2 * (median - low),
                values[:, n // 100],
                np.where(median - low > 2 * (high - median), values[:, n - 1 - n // 100], median),
            )
        deviations = np.sort(real_deviations(values, centre[:, None]), axis=1)
        count = np.count_nonzero(deviations, axis=1)
        width = deviations[
            np.arange(len(values)), np.minimum(n - count + (float(q) * count).astype(int), n - 1)
        ]
        if mode == "skew":
            width = np.where(
                centre == median,
                deviations[np.arange(len(values)), np.minimum(n - count + (0.9 * count).astype(int), n - 1)],
                width,
            )
        return cls(centre.copy(), np.where(width > 0, width, 1))

    def apply(self, X: Array) -> Array:
        bent = X - self.centre
        bent /= self.width
        return np.arcsinh(bent, out=bent).astype(X.dtype, copy=False)
