"""The map from encoded rows to the kernel's coordinates, and the family from which it is learned.

Each number column becomes a mixture of its standardised value and its standardised rank, and each column or
bundle has a weight. The map is thus a diagonal metric after a monotone transform of each column.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .. import _kernels
from .._data.dataset import Dataset
from .._metric.space import Space
from .._preprocessing.clipping import choose_cleaner
from .._preprocessing.column_stats import sample_rows
from .._preprocessing.scalers import Rank, Standard
from .._utils.arrays import Array

# The rows that give the columns' means and ranks, and the knots between which a rank is interpolated.
# Chosen by judgement.
_SAMPLE_ROWS, _N_KNOTS = 2000, 33
# A column's unit is at least this share of its range. Otherwise a rare flag, or a column that is mostly 0,
# would put a few rows far from all others. Tuned on the data of `bench.amounts`.
_MIN_UNIT = 0.15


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
    scale: Array  # (width,) factors that even out the weights' columns, and make their variances add up to 1
    weight_of: Array  # (width,) the number of the column's weight, which a bundle's columns share
    n_rows: int  # that the weights are learned from

    @classmethod
    def fit(cls, data: Dataset, bundles: Array | None, threads: int) -> "ColumnMaps":
        """Return the family for the labelled rows of dense data. `bundles` is as in `ColumnTransform`."""
        rows, tasks = data.labels.labelled_rows, np.flatnonzero(data.labels.sizes).tolist()
        _, extremes = _kernels.survey_rows(_kernels.Rows(data.X, rows), threads)
        cleaner = choose_cleaner(data, rows, extremes, Standard, bundles, clips=True)
        n, sample = cleaner.transform.n_scalars(data.X.shape[1]), data.X[sample_rows(rows, _SAMPLE_ROWS)]
        cleaned = cleaner(data.X, list(map(data.labels.task_rows, tasks)))[rows, :n]
        # A query may pass the training rows by their range, but not where those would have been clipped.
        low, high, profile = cleaned.min(axis=0), cleaned.max(axis=0), cleaner.profile.first(n)
        bottom = np.clip(profile.median - profile.clip_radius, 2 * low - high, low)[:, None]
        top = np.clip(profile.median + profile.clip_radius, high, 2 * high - low)[:, None]
        rank = Rank.fit(cleaner.transform.apply(sample := sample.astype(np.float64))[:, :n])
        chosen = np.linspace(0, rank.knots.shape[1] - 1, _N_KNOTS).round().astype(np.intp)
        knots = np.hstack([bottom, rank.knots.take(chosen, axis=1).clip(bottom, top), top])

        def standardised(heights: Array) -> Rank:
            transform = Rank(knots, heights, sentinels=cleaner.transform.sentinels, bundles=bundles)
            bent = transform.apply(sample)[:, :n]
            heights = heights - bent.mean(axis=0)[:, None]
            return replace(transform, ranks=heights * _scales(bent, np.arange(n))[:, None])

        values, ranks = standardised(knots), standardised(rank.ranks.take(np.r_[0, chosen, -1], axis=1))
        widths = np.r_[np.ones(n), () if bundles is None else bundles].astype(np.intp)
        weight_of, bent = np.repeat(np.arange(len(widths)), widths), values.apply(sample)
        scale = _scales(bent, weight_of)[weight_of]
        scale /= np.linalg.norm(bent.std(axis=0) * scale) or 1
        return cls(values, ranks, bent.mean(axis=0), scale, weight_of, len(rows))

    def choose(self, log_weights: Array, rank_shares: Array) -> ColumnMap:
        """Return the map with these logarithms of the squared weights, and these shares of the ranks."""
        mixed = self.values.ranks + rank_shares[:, None] * (self.ranks.ranks - self.values.ranks)
        scale = self.scale * np.exp(log_weights / 2)[self.weight_of]
        return ColumnMap(Space(scale, None, replace(self.values, ranks=mixed)), self.centre)


def _scales(sample: Array, weight_of: Array) -> Array:
    """Return one over the unit of each weight's columns, or 0 if they are constant."""
    ranges = np.zeros(weight_of.max(initial=-1) + 1)
    np.maximum.at(ranges, weight_of, np.ptp(sample, axis=0))
    units = np.maximum(np.sqrt(np.bincount(weight_of, sample.var(axis=0))), _MIN_UNIT * ranges)
    return 1 / np.where(ranges > 0, units, np.inf)
