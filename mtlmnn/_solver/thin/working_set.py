"""Targets, impostors and the loss over them, under thin factors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from ... import _kernels
from ..._knn.index import plan_index
from ..._knn.targets import find_targets
from ..._utils.arrays import Array, aligned_empty
from ..blocks import Coverage
from ..shards.shard import Shard
from ..shards.working_set import WorkingSet
from .layout import Factors, Layout

# Pairs of rows, numbered as by `Layout.start`: the first rows, the second rows, and a weight for each pair.
WeightedPairs = tuple[Array, Array, Array]


@dataclass
class Totals:
    """Sums over the working set, not yet multiplied by the push weight."""

    sums: Array = field(default_factory=lambda: np.zeros(6))  # the properties below name them
    gradient: dict[int, Array] = field(default_factory=dict)  # half the derivative by each block's factor
    pairs: list[WeightedPairs] = field(default_factory=list)  # with the derivatives by their squared lengths

    smooth = property(lambda self: float(self.sums[0]))  # these three are as in `Loss`
    hinge = property(lambda self: float(self.sums[1]))
    multipliers = property(lambda self: float(self.sums[2]))
    linear = property(lambda self: float(self.sums[3]))  # multipliers times violations of the margin
    pull = property(lambda self: float(self.sums[4]))
    floor_slope = property(lambda self: float(self.sums[5]))  # the derivative by the floor

    def add_gradient(self, b: int, part: Array) -> None:
        """Add to the gradient of block `b`."""
        self.gradient[b] = self.gradient[b] + part if b in self.gradient else part


class ThinSet(Protocol):
    """What the thin solver asks of its working set, which may be in this process or on a cluster."""

    shards: list[Shard]  # one for each task of the layout, in their order
    layout: Layout

    def choose_targets(self, factors: Factors, k: int) -> None:
        """Give each anchor of the shards its k nearest rows of its own class under these factors."""

    def refresh(self, factors: Factors, complete: bool, every: int, /) -> Coverage:
        """Renew the working set, as `WorkingSet.refresh` does."""

    def gradient(self, factors: Factors, smoothing: float, pull_weight: float, precise: bool) -> Totals:
        """Return the sums, with the gradient of the smoothed push plus `pull_weight` times the pull."""

    def pushes(self, factors: Factors, smoothing: float, with_pairs: bool = True) -> Totals:
        """Return the sums in float64, with the pairs by which the smoothed push has a derivative."""


class MappedPasses:
    """Prepares the pair kernels for some shards. Unlike `PairPasses`, it maps the rows for them."""

    def __init__(self, shards: Sequence[Shard], layout: Layout, memory: Array | None) -> None:
        self.shards, self._layout, self.memory = {shard.number: shard for shard in shards}, layout, memory
        self._euclidean = {
            shard.number: self._measure_euclidean(shard) for shard in shards if layout.has_floor
        }
        self._width = 0  # of the mapped rows that `_pairs` were made for
        self._buffer = np.empty(0)

    def batches(self, factors: Factors, dtype: Any) -> Iterator[tuple[list[int], Any, Array, Array]]:
        """Yield some tasks, their `MappedBatch`, their mapped rows, and a spare array of the same shape.

        All are valid until the next batch is taken.
        """
        layout, width = self._layout, self._layout.width(factors)
        if width != self._width:
            self._width = width
            self._pairs = {task: self._kernel_pairs(shard) for task, shard in self.shards.items()}
        for tasks in layout.task_batches(list(self.shards), width):
            size = 2 * layout.n_rows(tasks) * width
            if len(self._buffer) < size:
                self._buffer = aligned_empty((size,), np.float64)
            mapped, spare = self._buffer.view(dtype)[:size].reshape(2, -1, width)
            pairs = [self._pairs[task] for task in tasks]
            batch = _kernels.MappedBatch(pairs, dtype, layout.threads, self.memory)
            self.memory = batch.memory
            layout.map_into(mapped, tasks, factors)
            yield tasks, batch, mapped, spare

    def measure(self, factors: Factors) -> list[tuple[Array, Array]]:
        """Return for each shard its anchors' reaches, (n_anchors,), and squared distances, (n_pairs,)."""
        measured: list[tuple[Array, Array]] = []
        for _, batch, mapped, _ in self.batches(factors, np.float64):
            measured += zip(*batch.measure_mapped(mapped, factors.floor), strict=True)
        return measured

    def _measure_euclidean(self, shard: Shard) -> tuple[Array, Array]:
        """Return the squared Euclidean distances to the impostors, and those to the targets."""
        to_targets = np.zeros(shard.targets.shape)
        to_targets[shard.targets >= 0] = self._layout.euclidean_sq_distances(shard.with_targets_as_pairs())
        return self._layout.euclidean_sq_distances(shard), to_targets

    def _kernel_pairs(self, shard: Shard) -> _kernels.Pairs:
        # The kernels get the mapped rows with each call, so only the shape of these counts.
        rows = _kernels.Rows(np.broadcast_to(np.float32(0), (len(shard.task.rows), self._width)))
        arrays = shard.anchors, shard.start, shard.partners, shard.targets, shard.anchor_weight
        return _kernels.Pairs(rows, 0, *arrays, shard.task.weights, self._euclidean.get(shard.number))


class ThinWorkingSet(WorkingSet[Factors]):
    """The `ThinSet` in this process."""

    def __init__(self, shards: list[Shard], layout: Layout, max_memory: int) -> None:
        super().__init__(shards, max_memory, layout.threads)
        self.layout = layout

    def choose_targets(self, factors: Factors, k: int) -> None:
        layout = self.layout
        for tasks in layout.task_batches(range(len(self.shards)), self._index_bytes_per_row(factors) // 8):
            for task, points in zip(tasks, layout.mapped(tasks, factors), strict=True):
                shard = self.shards[task]
                in_order = replace(shard.task, rows=np.arange(len(points)))
                shard.targets, _ = find_targets(points, [in_order], [shard.anchors], None, k, self._threads)[
                    0
                ]
        self.take_new_targets()

    def gradient(self, factors: Factors, smoothing: float, pull_weight: float, precise: bool) -> Totals:
        totals, dtype = Totals(), np.float64 if precise else np.float32
        for passes in self._all_passes(factors):
            for tasks, batch, mapped, slopes in passes.batches(factors, dtype):
                # The kernel writes half the derivative by the mapped rows to `slopes`. The chain rule then
                # multiplies each block's part of that by the rows that the block maps.
                totals.sums += batch.hinge_mapped(mapped, factors.floor, smoothing, pull_weight, slopes)
                parts, jobs = [], []
                for b, rows, region in self.layout.regions(tasks, factors):
                    parts.append((b, part := np.empty(factors.blocks[b].shape, dtype)))
                    jobs.append((rows, slopes[region], part))
                _kernels.multiply(jobs, self._threads, dtype, transposed=True)
                for b, part in parts:
                    totals.add_gradient(b, part)
        return totals

    def pushes(self, factors: Factors, smoothing: float, with_pairs: bool = True) -> Totals:
        totals = Totals()
        for passes in self._all_passes(factors):
            for tasks, batch, mapped, _ in passes.batches(factors, np.float64):
                totals.sums += batch.hinge_mapped(mapped, factors.floor, smoothing, 0)
                for place, task in enumerate(tasks if with_pairs else ()):
                    counts, partners, weights = batch.derivatives(place)
                    offset = int(self.layout.start[task])
                    anchors = np.repeat(passes.shards[task].anchors + offset, counts)
                    totals.pairs.append((anchors, partners + offset, weights))
        return totals

    def _new_passes(self, shards: Sequence[Shard], memory: Array | None = None) -> MappedPasses:
        return MappedPasses(shards, self.layout, memory)

    def _index_bytes_per_row(self, metric: Factors) -> int:
        # Each mapped column is held in float64, and in float32 in the index.
        return 12 * (self.layout.width(metric) + (metric.floor > 0) * self.layout.common.size)

    def _open_indexes(self, shards: Sequence[Shard], metric: Factors) -> list[_kernels.Index]:
        # A floor that adds little beside the margin of 1 is left out. The search then finds a few pairs too
        # many, which does no harm, and has far fewer columns.
        if metric.floor * self.layout.typical_sq_distance < 0.05:
            metric = metric._replace(floor=0)
        mapped = self.layout.mapped([shard.number for shard in shards], metric)
        indexes = [
            plan_index(_kernels.Rows(points), len(shard.anchors) * len(points), shard.task.class_start)
            for shard, points in zip(shards, mapped, strict=True)
        ]
        return _kernels.open_indexes(indexes, self._threads)

    def _queries(self, shard: Shard, index: _kernels.Index) -> _kernels.Rows:
        return _kernels.Rows(index.rows.array, shard.anchors.astype(np.intp))
