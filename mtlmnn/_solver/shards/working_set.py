"""The impostors of a group of shards: searching for them, and holding them within a budget."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from ... import _kernels
from ..._utils.arrays import Array, batched_by_size
from ..blocks import Coverage
from .shard import WORKSPACE_BYTES, Shard

# A pair enters within this multiple of its anchor's reach, and stays until it is _KEEP times as far.
_SEARCH_RADIUS = 1.1
_KEEP = 1.3
# The old and the new set, the search's lists, and the kernels' weights.
BYTES_PER_PAIR = 40
# While the metric is poor, an anchor may have very many impostors and the nearest few serve as well.
# Those are taken from any distance, since an anchor with no pair only pulls, and collapses the metric.
# With fewer than three, it still loses directions that tell classes apart, and new targets make that last.
_FIRST_CAP, _LEAST_CAP = 24, 3
# With more, a pilot's round keeps much of the noise. With fewer, it loses directions that tell classes apart.
_PILOT_CAP = 12
_CAPPED_RADIUS = 1e6
_FIRST_ALLOWANCE = 200

Found = tuple[Array, Array, bool]  # as `_kernels.impostors` gives it for one job


class Measures(Protocol):
    memory: Array | None

    def measure(self, metric: Any, /) -> list[tuple[Array, Array]]: ...


Metric = TypeVar("Metric")
Passes = TypeVar("Passes", bound=Measures)


class WorkingSet(ABC, Generic[Metric, Passes]):
    """Holds pairs while they fit `max_memory`. Past that, every evaluation searches again, and sums each
    slab of anchors' pairs before it drops them."""

    def __init__(self, shards: list[Shard], max_memory: int, threads: int) -> None:
        self._whole, self._threads = list(shards), threads
        self._shards: list[Shard] = []  # the same with their anchors in `_orders`, from the first search on
        self._orders: list[Array] = []
        self._every = 1
        self._n_anchors = sum(len(shard.anchors) for shard in shards)
        self._budget = max(max_memory // BYTES_PER_PAIR, 1)
        self._allowance = (
            0  # pairs per anchor that a full search may find before it gives way to a capped one
        )
        self._streamed = False
        self._slab = self._n_anchors

    @abstractmethod
    def _new_passes(self, shards: Sequence[Shard], memory: Array | None) -> Passes: ...

    @abstractmethod
    def _row_bytes(self, metric: Metric) -> int:
        """In an index."""

    @abstractmethod
    def _index(self, shards: Sequence[Shard], metric: Metric) -> list[_kernels.Index]: ...

    def _anchor_rows(self, shard: Shard, index: _kernels.Index) -> _kernels.Rows:
        """As the index takes them."""
        return shard.rows_at(shard.anchors)

    def _job(self, shard: Shard, index: _kernels.Index, radius: Array, old_squares: Array) -> Any:
        return (
            index,
            self._anchor_rows(shard, index),
            shard.other_classes(),
            radius,
            shard.start,
            shard.in_index(shard.other),
            old_squares,
        )

    def _anchor_orders(self, metric: Metric) -> list[Array]:
        return [np.arange(len(shard.anchors)) for shard in self._whole]

    def _start_anew(self, metric: Metric, every: int) -> None:
        self._orders, self._every = self._anchor_orders(metric), every
        self._shards = [
            own.reordered(order, every) for own, order in zip(self._whole, self._orders, strict=True)
        ]
        self._reload()

    def take_new_targets(self) -> None:
        if self._shards:
            for shard, whole, order in zip(self._shards, self._whole, self._orders, strict=True):
                shard.targets = whole.targets[order]
            self._reload(self._give_up_memory())

    def _hold_nothing(self) -> None:
        for shard in self._shards:
            shard.forget_impostors()
        self._reload()

    def _reload(self, memory: Array | None = None) -> None:
        self._passes = self._new_passes(self._shards, memory)

    def _give_up_memory(self) -> Array | None:
        """The kernels' workspace, unless it is too large to keep idle. Call `_reload` before going on."""
        memory = self._passes.memory
        del self._passes
        return memory if memory is not None and len(memory) <= WORKSPACE_BYTES // 2 else None

    def _search(
        self, metric: Metric, measured: list[tuple[Array, Array]], cap: int, max_pairs: int
    ) -> list[Found] | None:
        found: list[Found] = []
        row_bytes = self._row_bytes(metric)
        both = zip(self._shards, measured, strict=True)
        for wave in batched_by_size(both, lambda pair: len(pair[0].points) * row_bytes, WORKSPACE_BYTES):
            indexes = self._index([shard for shard, _ in wave], metric)
            jobs = [
                self._job(shard, index, (_CAPPED_RADIUS if cap else _SEARCH_RADIUS) * reach, squares)
                for index, (shard, (reach, squares)) in zip(indexes, wave, strict=True)
            ]
            results = _kernels.impostors(jobs, _KEEP, cap, max_pairs, self._threads)
            del indexes, jobs  # before the next wave is packed
            if results is None:
                return None
            found += results
            max_pairs -= sum(len(other) for _, other, _ in results)
        return found

    def refresh(self, metric: Metric, complete: bool, every: int) -> Coverage:
        """As `Shards.refresh`."""
        if not self._shards or every != self._every:
            self._start_anew(metric, every)
        measured = self._passes.measure(metric)
        memory = self._give_up_memory()
        allowed = self._budget if complete else min(self._budget, self._allowance * self._n_anchors)
        found = self._search(metric, measured, 0, allowed) if allowed else None
        in_pilot = self._whole[0].sample is not None
        cap = max(_FIRST_CAP // every**2, self._allowance // 4 // every, _LEAST_CAP)
        cap = min(_PILOT_CAP if in_pilot else cap, self._budget // self._n_anchors)
        if found is None and allowed < self._budget and cap > 0:
            found = self._search(metric, measured, cap, 0)
            self._allowance = max(_FIRST_ALLOWANCE, 3 * self._allowance)
        n_pairs = sum(len(other) for _, other, _ in found or [])
        self._streamed = found is None or n_pairs > self._budget
        if found is None or self._streamed:
            self._allowance = self._budget
            self._hold_nothing()
            return Coverage(complete=True, n_pairs=0, streamed=True)
        for shard, (start, other, _) in zip(self._shards, found, strict=True):
            shard.take_impostors(start, other)
        self._reload(memory)
        return Coverage(not any(capped for _, _, capped in found), n_pairs, streamed=False)

    def _stream(self, metric: Metric) -> Iterator[Shard]:
        """Slabs of anchors with all their impostors, each slab within the budget or a single anchor."""
        for shard, (reach, no_squares) in zip(self._shards, self._passes.measure(metric), strict=True):
            (index,) = self._index([shard], metric)
            begin = 0
            while begin < len(shard.anchors):
                end = min(begin + self._slab, len(shard.anchors))
                slab = shard.part(begin, end)
                job = self._job(slab, index, reach[begin:end], no_squares)
                limit = self._budget if end - begin > 1 else len(shard.points)
                found = _kernels.impostors([job], _KEEP, 0, limit, self._threads)
                if found is None:
                    self._slab = (end - begin) // 2
                    continue
                slab.take_impostors(*found[0][:2])
                if 4 * len(slab.other) < self._budget:
                    self._slab = min(2 * self._slab, self._n_anchors)
                yield slab
                begin = end

    def _all_passes(self, metric: Metric) -> Iterator[Passes]:
        """Together they cover the working set."""
        if self._streamed:
            yield from (self._new_passes([slab], None) for slab in self._stream(metric))
        else:
            yield self._passes
