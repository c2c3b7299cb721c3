"""Similar and dissimilar pairs, laid out for the compiled passes over them."""

import numpy as np

from ... import _kernels
from ..._search.exact import TIE, visible_ranges
from ..._search.task_rows import TaskRows
from ..._system.arrays import Array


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
    (index,) = _kernels.build_indexes([rows], threads)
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


class PairSet:
    """Arrays over pairs hold the `n_similar` similar ones first, in an order of this object's own.

    The row numbers must have been checked: the kernels trust them.
    """

    def __init__(self, rows: _kernels.Rows, similar: Array, dissimilar: Array, threads: int) -> None:
        self.n_similar, self.n_dissimilar = len(similar), len(dissimilar)
        self.width, self._threads = rows.array.shape[1], threads
        anchors, counts, others = [], [], []
        for pairs in (similar, dissimilar):
            anchor, count = np.unique(pairs[:, 0], return_counts=True)
            anchors.append(anchor)
            counts.append(count)
            others.append(pairs[np.argsort(pairs[:, 0], kind="stable"), 1])
        piece = _kernels.Pairs(
            rows,
            0,
            np.concatenate(anchors).astype(np.int32),
            np.cumsum(np.concatenate([[0], *counts]), dtype=np.intp),
            np.concatenate(others).astype(np.int32),
        )
        self._batch = _kernels.PairBatch([piece], np.float64, threads)
        self.squares = self._batch.measure(np.eye(self.width)[None])[1][0]

    def growth(self, metric: Array, shift: float) -> Array:
        """How much `metric` adds to each squared distance. `metric + shift * I` must be definite."""
        shifted = metric.copy()
        shifted.flat[:: self.width + 1] += shift
        (growth,) = self._batch.measure(_kernels.cholesky(shifted[None], self._threads))[1]
        growth -= (1 + shift) * self.squares
        return growth

    def outer_sum(self, weights: Array) -> Array:
        """The sum of weight * outer(v, v) over the pairs' differences v."""
        total = np.zeros((1, self.width, self.width))
        self._batch.outer_sum([weights], total)
        return total[0]
