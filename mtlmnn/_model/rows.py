"""The training rows that a model keeps."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._system.arrays import Array


@dataclass(frozen=True)
class StoredRows:
    """Rows are numbered through the batches, which stay apart so that a new task copies no other's rows."""

    batches: tuple[Array, ...]

    @cached_property
    def _starts(self) -> Array:
        return np.cumsum([0, *map(len, self.batches)])

    def whole(self) -> Array:
        return self.batches[0] if len(self.batches) == 1 else np.concatenate(self.batches)

    def take(self, rows: Array) -> Array:
        return np.concatenate([batch[numbers] for batch, numbers in self.pieces(rows)])

    def take_unsorted(self, rows: Array) -> Array:
        if len(self.batches) == 1:
            return self.batches[0][rows]
        order = np.argsort(rows)
        return self.take(rows[order])[np.argsort(order)]

    def pieces(self, rows: Array) -> Iterator[tuple[Array, Array]]:
        """For ascending row numbers: each batch that has some of them, and their numbers within it."""
        first, last = np.searchsorted(self._starts, rows[[0, -1]], side="right") - 1
        parts = np.split(rows, np.searchsorted(rows, self._starts[first + 1 : last + 1]))
        for number, own in enumerate(parts, first):
            if len(own):
                yield self.batches[number], (own - self._starts[number]).astype(np.intp, copy=False)
