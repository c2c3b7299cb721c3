"""Targets and impostors under thin factors."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from ... import _kernels
from ..._knn.index import planned_index
from ..._knn.targets import find_targets
from ..._utils.arrays import Array
from ..blocks import Coverage
from ..shards.shard import Shard
from ..shards.working_set import WorkingSet
from .layout import Factors, Layout
from .passes import MappedPasses, Totals

# Beside the margin of 1.
_SLIGHT_SQUARE = 0.05


class ThinSet(Protocol):
    """What the descent asks of a working set, wherever that is."""

    def choose_targets(self, factors: Factors, k: int) -> None: ...
    def refresh(self, factors: Factors, complete: bool, every: int, /) -> Coverage: ...
    def gradient(self, factors: Factors, smoothing: float, pull: float, precise: bool) -> Totals: ...
    def pushes(self, factors: Factors, smoothing: float, with_pairs: bool = True) -> Totals: ...


def target_pairs(shards: Sequence[Shard], layout: Layout) -> list[tuple[Array, Array, Array]]:
    """As in `Totals`, with the weights of the pull."""
    pairs = []
    for shard, first in zip(shards, layout.start.tolist(), strict=False):
        counts = (present := shard.targets >= 0).sum(axis=1)
        own, weights = (np.repeat(values, counts) for values in (shard.anchors, shard.anchor_weight))
        pairs.append((own + first, shard.targets[present] + first, weights))
    return pairs


class ThinWorkingSet(WorkingSet[Factors, MappedPasses]):
    def __init__(self, shards: list[Shard], layout: Layout, max_memory: int) -> None:
        super().__init__(shards, max_memory, layout.threads)
        self._layout = layout

    def _new_passes(self, shards: Sequence[Shard], memory: Array | None) -> MappedPasses:
        return MappedPasses(shards, self._layout, memory)

    def _row_bytes(self, metric: Factors) -> int:
        return 12 * (self._layout.width(metric) + (metric.floor > 0) * self._layout.common.size)

    def _index(self, shards: Sequence[Shard], metric: Factors) -> list[_kernels.Index]:
        if metric.floor * self._layout.usual_square < _SLIGHT_SQUARE:
            metric = metric._replace(floor=0)  # which finds a few pairs too many, on far fewer columns
        mapped = self._layout.mapped([shard.number for shard in shards], metric)
        indexes = [
            planned_index(_kernels.Rows(z), len(shard.anchors) * len(z), shard.task.class_start)
            for shard, z in zip(shards, mapped, strict=True)
        ]
        return _kernels.open_indexes(indexes, self._threads)

    def _anchor_rows(self, shard: Shard, index: _kernels.Index) -> _kernels.Rows:
        return _kernels.Rows(index.rows.array, shard.anchors.astype(np.intp))

    def choose_targets(self, factors: Factors, k: int) -> None:
        for wave in self._layout.waves(range(len(self._whole)), self._row_bytes(factors) // 8):
            shards = [self._whole[task] for task in wave]
            for shard, points in zip(shards, self._layout.mapped(wave, factors), strict=True):
                in_order = replace(shard.task, rows=np.arange(len(points)))
                ((shard.targets, _),) = find_targets(
                    points, [in_order], [shard.anchors], None, k, self._threads
                )
        self.take_new_targets()

    def gradient(self, factors: Factors, smoothing: float, pull: float, precise: bool) -> Totals:
        totals = Totals()
        for passes in self._all_passes(factors):
            passes.add_gradient(totals, factors, smoothing, pull, np.float64 if precise else np.float32)
        return totals

    def pushes(self, factors: Factors, smoothing: float, with_pairs: bool = True) -> Totals:
        totals = Totals()
        for passes in self._all_passes(factors):
            passes.add_pushes(totals, factors, smoothing, with_pairs)
        return totals
