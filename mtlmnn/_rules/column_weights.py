"""Diagonal metrics. A column weighs as much as the scores of a kernel machine change along it.

That is the average gradient outer product of recursive feature machines, reduced to its diagonal.
"""

import numpy as np

from .. import _kernels
from .._data.dataset import Dataset
from .._data.labels import Labels, sample_by_class
from .._data.sparse_rows import SparseRows, as_dense
from .._knn.task_rows import TaskRows
from .._metric.index import median_distance
from .._metric.maps import sq_distances
from .._metric.rows import ReferenceSet, StoredRows
from .._metric.space import Space
from .._preprocessing.clipping import Cleaner, choose_cleaner
from .._preprocessing.column_stats import column_deviations
from .._preprocessing.scalers import TRANSFORMS, sparse_column_scale
from .._utils.arrays import Array
from .base import ScalingParams
from .kernel_system import KernelSystem

# Limits on cost, chosen by judgement: the rows that the machine is fitted to, and those at which its gradient
# is taken.
_MAX_ROWS, _MAX_GRADIENT_ROWS = 1000, 500
# The settings of that machine, a Laplace kernel that tasks share by half. Chosen by judgement.
_BANDWIDTH, _RIDGE = 2.0, 0.05


def fit_scaling(reference: ReferenceSet, params: ScalingParams, bundles: Array | None, threads: int) -> Space:
    """Return the space in which a fit with this `scale` and `diagonal` would start, up to one factor."""
    X, labels, transform = reference.rows.whole(), reference.distinct, TRANSFORMS[params.scale]
    rows = labels.labelled_rows
    if isinstance(X, SparseRows) and transform.is_linear and not params.diagonal:
        return Space(sparse_column_scale(X, rows, transform()), None, transform())
    X = as_dense(X, "Keep scale linear and diagonal at 0")
    _, extremes = _kernels.survey_rows(_kernels.Rows(X), threads)
    cleaner = choose_cleaner(Dataset(X, labels), rows, extremes, transform, bundles, reference.cleaned)
    sample = _Sample(X, labels, cleaner)
    scale = cleaner.column_scale(column_deviations(sample.X, sample.tasks))
    if params.diagonal:
        scale = scale * sample.column_weights(scale, params.diagonal, threads)
    return Space(scale, None, cleaner.transform)


def diagonal_weights(
    X: Array, labels: Labels, cleaner: Cleaner, scale: Array, rounds: int, threads: int
) -> Array:
    """Return the learned factors that follow `scale` on the cleaned columns, of shape (n_features,)."""
    distinct = ReferenceSet(StoredRows((X,)), labels, cleaned=True).distinct
    return _Sample(X, distinct, cleaner).column_weights(scale, rounds, threads)


class _Sample:
    """Some of the distinct training rows, transformed and clipped, with their labels."""

    def __init__(self, X: Array, distinct: Labels, cleaner: Cleaner) -> None:
        if distinct.multi_label:
            rows = distinct.labelled_rows
            rows = rows[sample_by_class(np.zeros(len(rows)), _MAX_ROWS)]
        else:
            rows = np.sort(distinct.rows[sample_by_class(distinct.codes, _MAX_ROWS, 0.5)])
        labels = self._labels = distinct.subset(np.isin(distinct.rows, rows))
        self._places = np.searchsorted(rows, labels.rows)  # of each entry among the sampled rows
        self.tasks = [
            TaskRows.from_labels(self._places[labels.entries_of(task)], labels.codes_of(task))
            for task in np.flatnonzero(labels.sizes).tolist()
        ]
        self.X = cleaner(X[rows], self.tasks).astype(np.float64)
        self._bundles = cleaner.transform.bundles

    def _targets(self) -> Array:
        """Return centred one-hot labels, with the columns of y side by side and 0 for a gap."""
        labels, blocks = self._labels, []
        for entries in map(labels.entries_in, range(len(labels.classes))):
            if len(codes := labels.codes[entries]):
                one_hot = codes[:, None] == np.unique(codes)
                blocks.append(np.zeros((len(self.X), one_hot.shape[1])))
                blocks[-1][self._places[entries]] = one_hot - one_hot.mean(axis=0)
        return np.hstack(blocks)

    def _shared_in_bundles(self, values: Array) -> Array:
        """Return a value for each column, with those of a bundle replaced by their mean by variance."""
        if self._bundles is None:
            return values
        bundle_of = np.repeat(np.arange(len(self._bundles)), self._bundles)
        first = len(values) - len(bundle_of)
        variances = self.X[:, first:].var(axis=0) + 1e-100
        means = np.bincount(bundle_of, values[first:] * variances) / np.bincount(bundle_of, variances)
        return np.r_[values[:first], means[bundle_of]]

    def column_weights(self, scale: Array, rounds: int, threads: int) -> Array:
        """Return the factors for the columns. Each round fits the machine under the last round's factors."""
        labels, targets = self._labels, self._targets()
        tasks, row_weights = np.zeros(len(self.X), np.intp), np.ones(len(self.X))
        if not labels.multi_label:
            tasks[self._places], row_weights[self._places] = labels.task_of_entry, labels.weights
        task_kernel = np.where(tasks[:, None] == tasks, 1, 0.5)
        X = np.ascontiguousarray((self.X - np.median(self.X, axis=0)) * scale)
        X /= np.abs(X).max() or 1
        weights, probed = np.ones(X.shape[1]), sample_by_class(tasks, _MAX_GRADIENT_ROWS)
        for _ in range(rounds):
            z = X * weights
            squared, unit = sq_distances(z, z, threads), median_distance(z, sq_distances, threads)
            kernel = _kernels.decay(squared, True, 1 / (unit * _BANDWIDTH**2), 1, threads)
            kernel *= task_kernel
            # The kernel's gradient is its value over the distance, times the difference. At a row it has
            # none.
            distances = np.sqrt(squared[probed] / unit)
            slopes = np.divide(
                kernel[probed], distances, out=np.zeros(distances.shape), where=distances > 0.01
            )
            solution = KernelSystem(kernel, [], _RIDGE / row_weights, threads).solve(targets)
            # At each row, the gradient is that of the score of its own class.
            slopes *= targets[probed] @ solution.T
            sq_gradients = np.square(slopes @ z - slopes.sum(axis=1)[:, None] * z[probed]).sum(axis=0)
            sq_gradients = self._shared_in_bundles(sq_gradients * weights**2)
            if sq_gradients.any():
                # No weight may vanish, since the factors of a metric are divided by it.
                weights = np.maximum(np.sqrt(sq_gradients / sq_gradients.mean()), 1e-3)
        return weights
