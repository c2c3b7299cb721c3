"""`scale="rank"`: measure each cell by its place among the training rows."""

from dataclasses import dataclass

import numpy as np

from ... import _kernels
from ..._data.profile import sorted_columns
from ..._data.sparse_rows import as_dense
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
        from scipy.stats import rankdata  # which would slow the command line's help by half a second

        values, n = sorted_columns(sample), len(sample)
        chosen = np.linspace(0, n - 1, min(n, _MOST_KNOTS)).round().astype(np.intp)
        ranks = (rankdata(values, axis=1) - 0.5) / n
        return cls(*(np.ascontiguousarray(own[:, chosen]) for own in (values, ranks)))

    def apply(self, X: Array) -> Array:
        return _kernels.interpolate_columns(
            _kernels.Rows(as_dense(X, "Choose a scale that is linear")), self.knots, self.ranks, 1
        )
