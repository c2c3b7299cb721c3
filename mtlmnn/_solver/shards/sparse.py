"""Shards of sparse rows, as far as choosing the units needs them. Only thin factors go on from there."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import _kernels
from ..._search.sparse import SparsePoints
from ..._system.arrays import Array
from .local import LocalShards
from .shard import Shard


class SparseShards(LocalShards):
    """The columns have their scale already, so there are no maps."""

    def _point_at_rows(self) -> None:
        pass

    def _searched_rows(self) -> SparsePoints:
        return SparsePoints.of(self._X)

    def column_deviations(self) -> Array:
        X: Any = self._X
        return np.array([np.bincount(X.indices, own, X.shape[1]) for own in (np.abs(X.data), None)])

    def _measure_given(self, given: Sequence[Array], shard: Shard, maps: Array | None) -> tuple[Array, Array]:
        targets, rows = given[shard.number][shard.anchors], shard.task.rows
        anchors = np.repeat(rows[shard.anchors], targets.shape[1])
        squares = _kernels.Sparse(self._X).pair_squares(anchors, rows[targets].ravel(), self._threads)
        return targets, np.where(targets < 0, 0, squares.reshape(targets.shape))
