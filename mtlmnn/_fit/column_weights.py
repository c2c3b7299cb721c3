"""A diagonal metric: each column weighs as much as a kernel machine's answers change along it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .. import _kernels
from .._data.dataset import Dataset
from .._data.labels import Labels
from .._data.sampling import sample_by_class
from .._data.sparse_rows import SparseRows, as_dense
from .._knn.task_rows import TaskRows
from .._metric.rows import StoredRows
from .._metric.space import Space
from .._model.blend.recipe import Columns
from .._model.blend.ridge import solve
from .._model.blend.ruler import Gram, distinct
from .._preprocessing.clipping import Cleaner, choose_cleaner
from .._preprocessing.scalers import TRANSFORMS
from .._preprocessing.sparse import sparse_column_scale
from .._solver.shards.local import column_deviations
from .._utils.arrays import Array

_MOST_ROWS = 1000
_SLOPE_ROWS = 400
# More outputs than this are mixed at random into this many, which keeps the slopes' mean squares.
_MOST_OUTPUTS = 8
_BANDWIDTH, _RIDGE, _BORROW = 2.0, 0.05, 0.5
# Against the mean. A metric's factors are divided by these weights.
_LEAST_WEIGHT = 1e-3


class ColumnSample:
    """Some distinct training rows, cleaned, with their labels."""

    def __init__(self, X: Array, labels: Labels, cleaner: Cleaner) -> None:
        """`labels` are as `distinct` gives them."""
        if labels.multi_label:
            rows = np.unique(labels.rows)
            rows = rows[sample_by_class(np.zeros(len(rows)), _MOST_ROWS)]
        else:
            rows = np.sort(labels.rows[sample_by_class(labels.codes, _MOST_ROWS, 0.5)])
        labels = labels.only(np.isin(labels.rows, rows))
        self._labels, self._places = labels, np.searchsorted(rows, labels.rows)
        self.tasks: Sequence[TaskRows] = [
            TaskRows.from_labels(self._places[labels.entries_of(task)], labels.codes_of(task))
            for task in np.flatnonzero(labels.sizes).tolist()
        ]
        self.X = cleaner(X[rows], self.tasks).astype(np.float64)

    def _targets(self) -> Array:
        """Centred one-hot labels, with the columns of y side by side and 0 for a gap."""
        labels, blocks = self._labels, []
        for entries in map(labels.entries_in, range(len(labels.classes))):
            if len(codes := labels.codes[entries]):
                hot = codes[:, None] == np.unique(codes)
                blocks.append(np.zeros((len(self.X), hot.shape[1])))
                blocks[-1][self._places[entries]] = hot - hot.mean(axis=0)
        targets = np.hstack(blocks)
        if targets.shape[1] <= _MOST_OUTPUTS:
            return targets
        return targets @ np.random.default_rng(0).standard_normal((targets.shape[1], _MOST_OUTPUTS))

    def weights(self, scale: Array, rounds: int, threads: int) -> Array:
        """Factors for the columns, after `scale`. Each round fits a Laplace ridge under the last one's."""
        labels, n = self._labels, len(self.X)
        tasks, row_weights = np.zeros(n, np.intp), np.ones(n)
        if not labels.multi_label:
            tasks[self._places], row_weights[self._places] = labels.task_of_entry, labels.weights
        relation, targets = np.where(tasks[:, None] == tasks, 1, _BORROW), self._targets()
        X = np.ascontiguousarray((self.X - np.median(self.X, axis=0)) * scale)
        X /= np.abs(X).max() or 1
        weights, some = np.ones(X.shape[1]), sample_by_class(tasks, _SLOPE_ROWS)
        for _ in range(rounds):
            z = X * weights
            squares, unit = Gram.of(z, threads)
            system = _kernels.decay(squares, True, 1 / (unit * _BANDWIDTH**2), 1, threads)
            system *= relation
            # The kernel has a peak, and no slope, at each row.
            distances = np.sqrt(squares[some] / unit)
            pull = np.divide(system[some], distances, out=np.zeros(distances.shape), where=distances > 0.01)
            system.flat[:: n + 1] += _RIDGE / row_weights
            slopes = np.zeros(len(weights))
            for output in solve(system, targets, threads).T:
                terms = pull * output
                slopes += np.square(terms @ z - terms.sum(axis=1)[:, None] * z[some]).sum(axis=0)
            slopes *= weights**2
            if slopes.any():
                weights = np.maximum(np.sqrt(slopes / slopes.mean()), _LEAST_WEIGHT)
        return weights


def diagonal_weights(
    X: Array, labels: Labels, cleaner: Cleaner, scale: Array, rounds: int, threads: int
) -> Array:
    return ColumnSample(X, distinct(labels, StoredRows((X,))), cleaner).weights(scale, rounds, threads)


def learn_columns(stored: StoredRows, labels: Labels, cleans: bool, threads: int, columns: Columns) -> Space:
    """The space in which a fit with these settings would start, up to its size."""
    data, labels = Dataset(stored.whole(), labels), distinct(labels, stored)
    if isinstance(data.X, SparseRows) and TRANSFORMS[columns.scale].is_linear and not columns.diagonal:
        transform = TRANSFORMS[columns.scale]()
        return Space(sparse_column_scale(data.X, np.unique(labels.rows), transform), None, transform)
    data = replace(data, X=as_dense(data.X, "Keep scale linear and diagonal at 0"))
    _, extremes = _kernels.survey_rows(_kernels.Rows(data.X), threads)
    cleaner = choose_cleaner(data, np.unique(labels.rows), extremes, TRANSFORMS[columns.scale], cleans)
    sample = ColumnSample(data.X, labels, cleaner)
    scale = cleaner.transform.column_scale(column_deviations(sample.X, sample.tasks), cleaner.profile)
    if columns.diagonal:
        scale = scale * sample.weights(scale, columns.diagonal, threads)
    return Space(scale, None, cleaner.transform)
