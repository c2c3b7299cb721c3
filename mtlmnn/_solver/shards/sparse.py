"""Shards of sparse rows, as far as choosing the units needs them. They serve a fit that learns nothing."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._knn.sparse import SparsePoints
from ..._utils.arrays import Array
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
        X: Any = self._X
        differences = (X[rows[shard.anchors]] - X[rows[column]] for column in targets.T)
        squares = np.transpose([np.ravel(own.power(2).sum(axis=1)) for own in differences])
        return targets, np.where(targets < 0, 0, squares)
