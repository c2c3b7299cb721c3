"""A few directions that stand for very many columns, found by products with thin matrices alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._search.task_rows import TaskRows
from .._solver.thin.frames import Design, multiply
from .._system.arrays import Array

_POWERS = 2
_LEAST_SPARE = 32


def range_size(n_components: int, d: int) -> int:
    return min(n_components + max(n_components // 2, _LEAST_SPARE), d)


def projected_rows(X: Any, linear_map: Array, threads: int) -> Array:
    result = np.empty((X.shape[0], len(linear_map)))
    multiply([(Design(X), linear_map.T, result)], threads)
    return result


def leading_range(X: Any, scale: Array, tasks: Sequence[TaskRows], n_components: int, threads: int) -> Array:
    """Orthonormal rows, on the scaled columns, that span the classes' means and then the rows' widest spread."""
    design, size = (
        Design(X, np.concatenate([task.rows for task in tasks])),
        range_size(n_components, X.shape[1]),
    )
    generator, ends = np.random.default_rng(0), np.cumsum([len(task.rows) for task in tasks])

    def combined(weights: Array) -> Array:
        """Of the rows, each less its task's mean."""
        for own in np.split(weights, ends[:-1]):
            own -= own.mean(axis=0)
        result = np.empty((len(scale), weights.shape[1]))
        multiply([(design, weights, result)], threads, transposed=True)
        result *= scale[:, None]
        return result

    sizes = np.concatenate([np.diff(task.class_start) for task in tasks])
    n_means = min(len(sizes) - len(tasks), size // 2)
    weights = generator.standard_normal((ends[-1], size - n_means))
    for _ in range(_POWERS):
        multiply([(design, combined(weights) * scale[:, None], weights)], threads)
        weights[:, : min(weights.shape)] = np.linalg.qr(weights)[0]
    means = np.repeat(generator.standard_normal((len(sizes), n_means)), sizes, axis=0)
    return np.linalg.qr(combined(np.hstack([means, weights])))[0].T
