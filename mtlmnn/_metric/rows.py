"""The training rows that a model keeps."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._data.sparse_rows import SparseRows, stacked
from .._utils.arrays import Array


@dataclass(frozen=True)
class StoredRows:
    """Rows are numbered through the batches, which stay apart so that a new task copies no other's rows."""

    batches: tuple[Array, ...]

    @cached_property
    def _starts(self) -> Array:
        return np.cumsum([0, *map(len, self.batches)])

    def to_state(self) -> list[Any]:
        return [own.to_state() if isinstance(own, SparseRows) else own for own in self.batches]

    @classmethod
    def from_state(cls, state: list[Any]) -> "StoredRows":
        return cls(tuple(SparseRows.from_state(own) if isinstance(own, dict) else own for own in state))

    def whole(self) -> Array:
        return self.batches[0] if len(self.batches) == 1 else stacked(self.batches)

    def take(self, rows: Array) -> Array:
        return stacked([batch[numbers] for batch, numbers in self.pieces(rows)])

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
