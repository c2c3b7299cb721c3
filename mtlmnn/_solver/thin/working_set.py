"""Targets and impostors under thin factors."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ... import _kernels
from ..._search.index import planned_index
from ..._search.sparse import SparsePoints, sparse_impostors
from ..._search.targets import find_targets
from ..._system.arrays import Array
from ..shards.shard import Shard
from ..shards.working_set import Found, WorkingSet
from .layout import Factors, Layout
from .passes import MappedPasses, Totals


# Beside the margin of 1.
_SLIGHT_SQUARE = 0.05


class ThinWorkingSet(WorkingSet[Factors, MappedPasses]):
    def __init__(self, shards: list[Shard], layout: Layout, max_memory: int) -> None:
        super().__init__(shards, max_memory, layout.threads)
        self._layout = layout

    def _new_passes(self, shards: Sequence[Shard], memory: Array | None) -> MappedPasses:
        return MappedPasses(shards, self._layout, memory)

    def _row_bytes(self, metric: Factors) -> int:
        layout = self._layout
        return 12 * (layout.width(metric) + (metric.floor > 0 and not layout.is_sparse) * layout.common.size)

    def _points(self, shards: Sequence[Shard], factors: Factors) -> list[Any]:
        tasks, common = [shard.number for shard in shards], self._layout.common
        mapped = list(self._layout.mapped(tasks, factors))
        if not self._layout.is_sparse:
            return mapped
        rests = (common.design((task,)).whole() * factors.floor**0.5 for task in tasks)
        return list(map(SparsePoints, mapped, rests))

    def _index(self, shards: Sequence[Shard], metric: Factors) -> list[Any]:
        if not self._layout.is_sparse and metric.floor * self._layout.usual_square < _SLIGHT_SQUARE:
            metric = metric._replace(floor=0)  # which finds a few pairs too many, on far fewer columns
        points = self._points(shards, metric)
        if self._layout.is_sparse:
            return points
        indexes = [
            planned_index(_kernels.Rows(z), len(shard.anchors) * len(z), shard.task.class_start)
            for shard, z in zip(shards, points, strict=True)
        ]
        return _kernels.open_indexes(indexes, self._threads)

    def _impostors(self, jobs: list[Any], keep: float, cap: int, max_pairs: int) -> list[Found] | None:
        search = sparse_impostors if self._layout.is_sparse else _kernels.impostors
        return search(jobs, keep, cap, max_pairs, self._threads)

    def _job(self, shard: Shard, index: Any, radius: Array, old_squares: Array) -> Any:
        anchors = shard.anchors.astype(np.intp)
        queries = index[anchors] if self._layout.is_sparse else _kernels.Rows(index.rows.array, anchors)
        return index, queries, *shard.search_job(index, radius, old_squares)[2:]

    def choose_targets(self, factors: Factors, k: int) -> None:
        for wave in self._layout.waves(range(len(self._whole)), self._row_bytes(factors) // 8):
            shards = [self._whole[task] for task in wave]
            for shard, points in zip(shards, self._points(shards, factors), strict=True):
                in_order = replace(shard.task, rows=np.arange(len(points)))
                ((shard.targets, _),) = find_targets(
                    points, [in_order], [shard.anchors], None, k, self._threads
                )
        self.take_new_targets()

    def target_pairs(self) -> list[tuple[Array, Array, Array]]:
        """As in `Totals`, with the weights of the pull."""
        pairs = []
        for shard, first in zip(self._whole, self._layout.start.tolist(), strict=False):
            counts = (present := shard.targets >= 0).sum(axis=1)
            own, weights = (np.repeat(values, counts) for values in (shard.anchors, shard.anchor_weight))
            pairs.append((own + first, shard.targets[present] + first, weights))
        return pairs

    def gradient(self, factors: Factors, smoothing: float, pull: float, precise: bool) -> Totals:
        totals = Totals()
        for passes in self._all_passes(factors):
            passes.add_gradient(totals, factors, smoothing, pull, np.float64 if precise else np.float32)
        return totals

    def pushes(self, factors: Factors, smoothing: float) -> Totals:
        totals = Totals()
        for passes in self._all_passes(factors):
            passes.add_pushes(totals, factors, smoothing)
        return totals
