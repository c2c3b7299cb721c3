"""Similar and dissimilar pairs, laid out for the compiled passes over them."""

import numpy as np

from ... import _kernels
from ..._utils.arrays import Array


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
