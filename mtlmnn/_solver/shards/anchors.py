"""Choosing the rows whose margins enter the objective."""

import numpy as np

from ..._knn.task_rows import TaskRows
from ..._utils.arrays import Array


def share_out(total: int, sizes: Array) -> Array:
    """Splits `total` among groups: up to half evenly, as a floor, and the rest in proportion to size."""
    if total >= sizes.sum():
        return sizes
    floor = np.minimum(sizes, max(total // (2 * len(sizes)), int(total >= len(sizes))))
    rest = np.cumsum(sizes - floor)
    return floor + np.diff(rest * (total - floor.sum()) // rest[-1], prepend=0)


def sample_anchors(task: TaskRows, count: int, seed: int) -> tuple[Array, Array]:
    """Ascending positions of `count` anchors, drawn class by class, and the weight that each stands for."""
    if count >= len(task.rows):
        weights = np.ones(len(task.rows)) if task.weights is None else task.weights
        return np.arange(len(task.rows), dtype=np.int32), weights
    generator = np.random.default_rng(seed)
    sizes = np.diff(task.class_start)
    shares = share_out(count, sizes)
    if task.weights is not None:
        return _by_priority(task, task.weights, shares, generator)
    drawn = [
        start + np.sort(generator.choice(size, share, replace=False))
        for start, size, share in zip(task.class_start, sizes, shares, strict=False)
    ]
    return np.concatenate(drawn).astype(np.int32), np.repeat(sizes / np.maximum(shares, 1), shares)


def _by_priority(
    task: TaskRows, weights: Array, shares: Array, generator: np.random.Generator
) -> tuple[Array, Array]:
    """The priority sampling of Duffield, Lund and Thorup: unbiased, and it misses no heavy row."""
    priority, stands_for = weights / (1 - generator.random(len(weights))), np.zeros(len(weights))
    for begin, end, share in zip(task.class_start, task.class_start[1:], shares, strict=False):
        drawn, passed_over = np.split(begin + np.argsort(-priority[begin:end]), [share])
        stands_for[drawn] = np.maximum(weights[drawn], priority[passed_over].max(initial=0))
    anchors = np.flatnonzero(stands_for)
    return anchors.astype(np.int32), stands_for[anchors]
