"""Choosing the rows whose margins enter the objective."""

import numpy as np

from ..._search.task_rows import TaskRows
from ..._system.arrays import Array


def share_out(total: int, sizes: Array) -> Array:
    """Splits `total` among groups: up to half evenly, as a floor, and the rest in proportion to size."""
    if total >= sizes.sum():
        return sizes
    floor = np.minimum(sizes, max(total // (2 * len(sizes)), int(total >= len(sizes))))
    rest = np.cumsum(sizes - floor)
    return floor + np.diff(rest * (total - floor.sum()) // rest[-1], prepend=0)


def sample_anchors(task: TaskRows, count: int, seed: int) -> tuple[Array, Array]:
    """Ascending positions of `count` anchors, drawn class by class, and how many rows each stands for."""
    if count >= len(task.rows):
        return np.arange(len(task.rows), dtype=np.int32), np.ones(len(task.rows))
    generator = np.random.default_rng(seed)
    sizes = np.diff(task.class_start)
    shares = share_out(count, sizes)
    drawn = [
        start + np.sort(generator.choice(size, share, replace=False))
        for start, size, share in zip(task.class_start, sizes, shares, strict=False)
    ]
    return np.concatenate(drawn).astype(np.int32), np.repeat(sizes / np.maximum(shares, 1), shares)
