"""Reference rows under one task's metric, and queries among them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _kernels
from .._search.exact import TIE, visible_ranges
from .._system.arrays import Array
from .linear_map import LinearMap
from .rows import StoredRows


class Reference:
    """These ascending `rows`, mapped once to `z` and packed for searching. A *position* indexes them."""

    def __init__(self, stored: StoredRows, rows: Array, linear_map: LinearMap, threads: int) -> None:
        self.rows, self._map = rows.copy(), linear_map  # a view would keep a former model's labels alive
        pieces = list(stored.pieces(rows))
        batch, numbers = pieces[0]
        self._centre = batch[numbers[0]].astype(np.float64)  # keeps a large offset out of the products
        mapped = [self.mapped(batch, numbers, threads) for batch, numbers in pieces]
        self.z = mapped[0] if len(mapped) == 1 else np.concatenate(mapped)
        (self._index,) = _kernels.build_indexes([_kernels.Rows(self.z)], threads)
        # What rules derive from these rows. It outlives `add_task`, which may renumber the classes.
        self.derived: dict[Any, Any] = {}
        # The index takes half as much as z, and a rule may keep as much as z again.
        self.nbytes = 5 * self.z.nbytes // 2 + rows.nbytes + linear_map.nbytes

    def mapped(self, X: Array, rows: Array, threads: int) -> Array:
        return self._map.apply(_kernels.Rows(X, rows, self._centre), threads)

    def nearest(
        self, queries: Array, k: int, threads: int, own_rows: Array | None = None
    ) -> tuple[Array, Array]:
        """Distances and positions. Each query leaves out the row that `own_rows` gives for it."""
        visible = None
        if own_rows is not None:
            begin, end = np.searchsorted(self.rows, [own_rows, own_rows + 1])
            visible = visible_ranges(0, begin, end, len(self.rows))
        job = (self._index, _kernels.Rows(queries), visible)
        ((squares, positions),) = _kernels.nearest([job], k, TIE, threads)
        return np.sqrt(squares), positions


@dataclass(frozen=True)
class Queries:
    """What a decision rule goes by."""

    z: Array  # the queries, mapped as the reference rows are
    reference: Reference
    codes: Array  # the class of each reference row
    n_classes: int
    distances: Array  # to each query's nearest rows: at least as many as the rule asks for, or all
    positions: Array
    threads: int
