"""A few directions that stand for very many columns, found by products with thin matrices alone."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import qr

from .. import _kernels
from .._knn.exact import few_of
from .._knn.task_rows import TaskRows
from .._utils.arrays import Array

_POWERS, _RIDGE_STEPS = 2, 12
_LEAST_SPARE, _USUAL_SPARE, _MOST_UNASKED = 32, 48, 320


def range_size(tasks: Sequence[TaskRows], n_components: int | None, d: int) -> int:
    if n_components is None:
        return min(_n_contrasts(tasks) + _USUAL_SPARE, _MOST_UNASKED, d)
    return min(n_components + max(n_components // 2, _LEAST_SPARE), d)


def _n_contrasts(tasks: Sequence[TaskRows]) -> int:
    return sum(len(task.class_start) - 2 for task in tasks)


def projected_rows(X: Any, linear_map: Array, threads: int) -> Array:
    if sparse.issparse(X):
        return _kernels.Sparse(X).times(linear_map.T, np.empty((len(X), len(linear_map))), threads)
    return _kernels.map_rows([_kernels.Rows(X)], [linear_map], threads)[0]


class _CentredRows:
    """Products with the tasks' scaled rows, each less its task's mean, which is never formed."""

    def __init__(self, X: Any, scale: Array, tasks: Sequence[TaskRows], threads: int) -> None:
        rows = np.concatenate([task.rows for task in tasks])
        self._scale, self._threads, self.n = scale[:, None], threads, len(rows)
        self._ends = np.cumsum([len(task.rows) for task in tasks[:-1]], dtype=int)
        self._dense = None if sparse.issparse(X) else _kernels.Rows(X, rows)
        if self._dense is None:
            self._rows, self._columns = _kernels.Sparse(X[rows]), _kernels.Sparse(X[rows].T.tocsr())

    def _centred(self, values: Array) -> Array:
        for own in np.split(values, self._ends):
            own -= own.mean(axis=0)
        return values

    def combined(self, weights: Array) -> Array:
        weights, result = self._centred(weights.copy()), np.empty((len(self._scale), weights.shape[1]))
        if self._dense is None:
            self._columns.times(weights, result, self._threads)
        else:
            _kernels.multiply([(self._dense, weights, result)], self._threads, transposed=True)
        result *= self._scale
        return result

    def gram_times(self, weights: Array) -> Array:
        directions, result = self.combined(weights), np.empty(weights.shape)
        directions *= self._scale
        if self._dense is None:
            self._rows.times(directions, result, self._threads)
        else:
            _kernels.multiply([(self._dense, directions, result)], self._threads)
        return self._centred(result)


def _solved(times: Callable[[Array], Array], targets: Array) -> Array:
    """A few steps of conjugate gradients, for each column."""
    solution, residual, step = np.zeros(targets.shape), targets.copy(), targets.copy()
    square = np.einsum("ij,ij->j", residual, residual)
    for _ in range(_RIDGE_STEPS):
        image = times(step)
        length = square / np.maximum(np.einsum("ij,ij->j", step, image), 1e-300)
        solution += length * step
        residual -= length * image
        before, square = square, np.einsum("ij,ij->j", residual, residual)
        step = residual + square / np.maximum(before, 1e-300) * step
    return solution


def leading_range(X: Any, scale: Array, tasks: Sequence[TaskRows], size: int, threads: int) -> Array:
    """Orthonormal rows on the scaled columns. They span a ridge regression's directions for the classes,
    or as many random mixtures of those as fit, and then those of the rows' widest spread."""
    rows, generator = _CentredRows(X, scale, tasks, threads), np.random.default_rng(0)
    sample = X[few_of(np.concatenate([task.rows for task in tasks]))]
    ridge = (
        float(np.var((sample.toarray() if sparse.issparse(sample) else sample) * scale, axis=0).sum()) or 1
    )
    sizes, n_ridges = (
        np.concatenate([np.diff(task.class_start) for task in tasks]),
        min(_n_contrasts(tasks), size * 7 // 8),
    )
    targets = np.repeat(generator.standard_normal((len(sizes), n_ridges)), sizes, axis=0)
    fitted = _solved(lambda weights: rows.gram_times(weights) / ridge + weights, targets)
    spread = generator.standard_normal((rows.n, size - n_ridges))
    for _ in range(_POWERS):
        spread[:, : min(spread.shape)] = np.linalg.qr(rows.gram_times(spread))[0]
    return qr(
        rows.combined(np.hstack([fitted, spread])), overwrite_a=True, mode="economic", check_finite=False
    )[0].T
