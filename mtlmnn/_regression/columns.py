"""The map from encoded rows to the kernel's coordinates, and the family from which it is learned.

Each number column becomes a mixture of its standardised value and its standardised rank, and each column or
bundle has a weight. The map is thus a diagonal metric after a monotone transform of each column.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._data.dataset import Dataset
from .._metric.space import Space
from .._preprocessing.clipping import choose_cleaner
from .._preprocessing.column_stats import sample_rows
from .._preprocessing.scalers import Rank, Standard
from .._utils.arrays import Array

# The rows that give the columns' means and ranks, and the knots between which a rank is interpolated.
# Chosen by judgement.
_SAMPLE_ROWS, _N_KNOTS = 2000, 33


class ColumnMap(NamedTuple):
    """A space whose transform interpolates between knots, and the mean row after that transform."""

    space: Space
    centre: Array

    def __call__(self, X: Array) -> Array:
        """Return the coordinates of encoded rows, as float64 in the shape of X."""
        return np.multiply(self.space.transform.apply(X) - self.centre, self.space.column_scale, order="C")


@dataclass(frozen=True)
class ColumnMaps:
    """The two ends of the family: all `values` and all `ranks`. Both are level beyond the clipping bounds."""

    values: Rank
    ranks: Rank
    centre: Array  # (width,)
    scale: Array  # (width,) the factors under which all weights' columns have one variance, and 1 in total
    weight_of: Array  # (width,) the number of the column's weight, which a bundle's columns share

    @classmethod
    def fit(cls, data: Dataset, bundles: Array | None, threads: int) -> "ColumnMaps":
        """Return the family for the labelled rows of dense data. `bundles` is as in `ColumnTransform`."""
        rows = data.labels.labelled_rows
        extremes = Dataset(data.X[rows], data.labels).survey(threads)[1]
        assert extremes is not None
        cleaner = choose_cleaner(data, rows, extremes, Standard, bundles, clips=True)
        cleaned = cleaner(
            data.X, list(map(data.labels.task_rows, np.flatnonzero(data.labels.sizes).tolist()))
        )[rows]
        n, sample = cleaner.transform.n_scalars(data.X.shape[1]), data.X[sample_rows(rows, _SAMPLE_ROWS)]
        median, radius = cleaner.profile.median, np.nan_to_num(cleaner.profile.clip_radius, posinf=0)
        low = np.minimum(cleaned.min(axis=0), median - radius)[:n, None]
        high = np.maximum(cleaned.max(axis=0), median + radius)[:n, None]
        rank = Rank.fit(cleaner.transform.apply(sample)[:, :n])
        chosen = np.linspace(0, rank.knots.shape[1] - 1, _N_KNOTS).round().astype(np.intp)
        knots = np.hstack([low, rank.knots.take(chosen, axis=1).clip(low, high), high])

        def standardised(heights: Array) -> Rank:
            transform = Rank(knots, heights, sentinels=cleaner.transform.sentinels, bundles=bundles)
            bent = transform.apply(sample.astype(np.float64))[:, :n]
            deviations = np.where(np.ptp(bent, axis=0) > 0, bent.std(axis=0), np.inf)
            return replace(transform, ranks=(heights - bent.mean(axis=0)[:, None]) / deviations[:, None])

        values, ranks = standardised(knots), standardised(rank.ranks.take(np.r_[0, chosen, -1], axis=1))
        widths = np.r_[np.ones(n, np.intp), () if bundles is None else bundles].astype(np.intp)
        weight_of, bent = np.repeat(np.arange(len(widths)), widths), values.apply(sample.astype(np.float64))
        variances = np.bincount(weight_of, bent.var(axis=0))
        varies = variances > 1e-12
        scale = np.where(varies, variances * varies.sum(), np.inf) ** -0.5
        return cls(values, ranks, bent.mean(axis=0), scale[weight_of], weight_of)

    def choose(self, log_weights: Array, rank_shares: Array) -> ColumnMap:
        """Return the map with these logarithms of the squared weights, and these shares of the ranks."""
        mixed = self.values.ranks + rank_shares[:, None] * (self.ranks.ranks - self.values.ranks)
        scale = self.scale * np.exp(log_weights / 2)[self.weight_of]
        return ColumnMap(Space(scale, None, replace(self.values, ranks=mixed)), self.centre)
