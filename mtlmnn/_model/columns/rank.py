"""`scale="rank"`: measure each cell by its place among the training rows."""

from dataclasses import dataclass

import numpy as np

from ..._data.profile import sorted_columns
from ..._system.arrays import Array
from .standard import Standard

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
        values, n = sorted_columns(sample), len(sample)
        knots = values[:, np.linspace(0, n - 1, min(n, _MOST_KNOTS)).round().astype(np.intp)]
        places = [
            np.searchsorted(column, own, "left") + np.searchsorted(column, own, "right")
            for column, own in zip(values, knots, strict=True)
        ]
        return cls(knots, np.array(places) / (2 * n))

    def apply(self, X: Array) -> Array:
        ranked = np.empty(X.shape, X.dtype)
        for out, column, knots, ranks in zip(ranked.T, X.T, self.knots, self.ranks, strict=True):
            out[:] = np.interp(column, knots, ranks)
        return ranked
