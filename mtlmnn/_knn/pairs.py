"""Pairs of rows, and each row's nearest partners."""

import numpy as np

from .. import _kernels
from .._utils.arrays import Array
from .exact import TIE, visible_ranges
from .index import planned_index
from .task_rows import TaskRows


def pair_codes(pairs: Array, n_rows: int) -> Array:
    """One number for each pair, the same in either order. `divmod(code, n_rows)` gives the rows back."""
    return np.minimum(*pairs.T).astype(np.int64) * n_rows + np.maximum(*pairs.T)


def nearest_pairs(X: Array, labels: Array, k: int, threads: int) -> tuple[Array, Array]:
    """Each row with its k nearest rows of its own class, and with its k nearest of other classes.

    Two rows that choose each other make one pair.
    """
    n = len(X)
    task = TaskRows.from_labels(np.arange(n), labels)
    rows, own = _kernels.Rows(X, task.rows), np.arange(n)
    first, last = task.class_bounds(own)
    (index,) = _kernels.open_indexes([planned_index(rows, n * n, task.class_start)], threads)
    jobs = [
        (index, rows, visible_ranges(first, own, own + 1, last)),
        (index, rows, visible_ranges(0, first, last, n)),
    ]
    found = []
    for _, partners in _kernels.nearest(jobs, min(k, n), TIE, threads):
        present = partners >= 0
        pairs = task.rows[np.stack([np.nonzero(present)[0], partners[present]], axis=1)]
        found.append(np.stack(np.divmod(np.unique(pair_codes(pairs, n)), n), axis=1))
    return found[0], found[1]
