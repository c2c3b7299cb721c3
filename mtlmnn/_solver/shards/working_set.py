"""The working set: searching for impostors, holding them within a budget, and summing the loss over them.

An anchor's *reach* is 1 plus the squared distance to its farthest target. A row of another class is an
impostor if its squared distance from the anchor is less than that. A *capped* search keeps only each anchor's
few nearest rows of other classes.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from ... import _kernels
from ..._knn.index import make_spans, plan_index
from ..._utils.arrays import Array, batched_by_size
from ..blocks import Coverage, Loss
from .shard import WORKSPACE_BYTES, Shard, workspace_per_row

# A pair enters the working set within `_SEARCH_RADIUS` times its anchor's reach, and stays until it is
# `_KEEP_RADIUS` times farther than that. Both were chosen by judgement.
_SEARCH_RADIUS = 1.1
_KEEP_RADIUS = 1.3
# The memory of a pair: in the old and the new set, in the search's lists, and its weight in the kernels.
BYTES_PER_PAIR = 40
# While the metric is poor, an anchor may have very many impostors, and the nearest few serve as well. So the
# first search is capped at `_FIRST_CAP` pairs for each anchor, and the next ones only if they find over
# `_FIRST_ALLOWANCE` on average. Both were chosen by judgement.
_FIRST_CAP = 24
_FIRST_ALLOWANCE = 200
# With a lower cap than this, fits were seen to lose directions that tell classes apart.
_MIN_CAP = 3
# The cap where impostors come from a sample of the rows, as in the pilot. With more, it keeps much of the
# noise, and with fewer it loses useful directions. Tuned on five generators and four real data sets.
_SAMPLE_CAP = 12

MetricT = TypeVar("MetricT")


class WorkingSet(ABC, Generic[MetricT]):
    """The impostors of some shards, under square or thin factors.

    It holds the pairs while they fit in `max_memory` bytes. Past that they are *streamed*: every evaluation
    searches again, a batch of anchors at a time, and drops each batch's pairs once it has summed over them.
    """

    def __init__(self, shards: list[Shard], max_memory: int, threads: int) -> None:
        self.shards, self._threads = list(shards), threads
        self._held: list[
            Shard
        ] = []  # from the first search on, copies of `shards`, with anchors in `_orders`
        self._orders: list[Array] = []
        self._every = 1
        self._n_anchors = sum(len(shard.anchors) for shard in shards)
        self._max_pairs = max(max_memory // BYTES_PER_PAIR, 1)
        self._allowance = 0  # the pairs for each anchor past which a full search gives way to a capped one
        self._streamed = False
        self._stream_batch_size = self._n_anchors

    @abstractmethod
    def _new_passes(self, shards: Sequence[Shard], memory: Array | None = None) -> Any:
        """Return what runs the pair kernels on these shards, like `PairPasses`, reusing `memory` if given."""

    @abstractmethod
    def _index_bytes_per_row(self, metric: MetricT) -> int:
        """Return the memory that `_open_indexes` takes for a row."""

    @abstractmethod
    def _open_indexes(self, shards: Sequence[Shard], metric: MetricT) -> list[_kernels.Index]:
        """Return for each shard a search index of the rows that can be impostors."""

    @abstractmethod
    def _queries(self, shard: Shard, index: _kernels.Index) -> _kernels.Rows:
        """Return the shard's anchors as queries for its index."""

    def _anchor_orders(self, metric: MetricT) -> list[Array]:
        """Return the order in which to hold each shard's anchors."""
        return [np.arange(len(shard.anchors)) for shard in self.shards]

    def take_new_targets(self) -> None:
        """Take up the targets that `shards` now have. The impostors stay."""
        if self._held:
            for shard, given, order in zip(self._held, self.shards, self._orders, strict=True):
                shard.targets = given.targets[order]
            self._passes = self._new_passes(self._held, self._release_passes())

    def refresh(self, metric: MetricT, complete: bool, every: int) -> Coverage:
        """Search for impostors under `metric`, and add them to the older pairs that are still near.

        Unless `complete`, the search may be capped. Until the next call only one row in `every` can be an
        impostor, and it counts so many times. Returns what the new set covers.
        """
        if not self._held or every != self._every:
            self._start_anew(metric, every)
        measured = self._passes.measure(metric)
        memory = self._release_passes()
        allowed = self._max_pairs if complete else min(self._max_pairs, self._allowance * self._n_anchors)
        found = self._search(metric, measured, 0, allowed) if allowed else None
        if found is None and allowed < self._max_pairs and (cap := self._cap()):
            found = self._search(metric, measured, cap, 0)
            self._allowance = max(_FIRST_ALLOWANCE, 3 * self._allowance)
        n_pairs = sum(len(partners) for _, partners, _ in found or [])
        self._streamed = found is None or n_pairs > self._max_pairs
        if found is None or self._streamed:
            self._allowance = self._max_pairs  # so that no later search is capped
            for shard in self._held:
                shard.forget_impostors()
            self._passes = self._new_passes(self._held)
            return Coverage(complete=True, n_pairs=0, streamed=True)
        for shard, (start, partners, _) in zip(self._held, found, strict=True):
            _store_impostors(shard, start, partners)
        self._passes = self._new_passes(self._held, memory)
        return Coverage(not any(capped for _, _, capped in found), n_pairs, streamed=False)

    def _start_anew(self, metric: MetricT, every: int) -> None:
        self._orders, self._every = self._anchor_orders(metric), every
        self._held = [shard.subset(order) for shard, order in zip(self.shards, self._orders, strict=True)]
        for shard in self._held:
            if shard.sample is None and every > 1:
                shard.sample = np.arange(0, len(shard.task.rows), every, dtype=np.int32)
                shard.anchor_weight = every * shard.anchor_weight
        self._passes = self._new_passes(self._held)

    def _release_passes(self) -> Array | None:
        """Delete `_passes`, and return its workspace for reuse, unless that is too large to keep idle."""
        memory = self._passes.memory
        del self._passes
        return memory if memory is not None and len(memory) <= WORKSPACE_BYTES // 2 else None

    def _cap(self) -> int:
        """Return how many pairs a capped search keeps for each anchor. It is 0 if not even one would fit."""
        is_sampled = self.shards[0].sample is not None
        cap = max(_FIRST_CAP // self._every**2, self._allowance // 4 // self._every, _MIN_CAP)
        return min(_SAMPLE_CAP if is_sampled else cap, self._max_pairs // self._n_anchors)

    def _search(
        self, metric: MetricT, measured: list[tuple[Array, Array]], cap: int, max_pairs: int
    ) -> list[tuple[Array, Array, bool]] | None:
        """Return each shard's result of `_kernels.impostors`. A `cap` of 0 means none.

        Without a cap, it gives up and returns None as soon as there are over `max_pairs` pairs.
        """
        # A capped search takes its rows from nearly any distance, because an anchor without a pair only
        # pulls, which would collapse the metric.
        radius = 1e6 if cap else _SEARCH_RADIUS
        found, max_rows = [], WORKSPACE_BYTES / self._index_bytes_per_row(metric)
        searches = zip(self._held, measured, strict=True)
        for batch in batched_by_size(searches, lambda job: len(job[0].task.rows), max_rows):
            indexes = self._open_indexes([shard for shard, _ in batch], metric)
            jobs = [
                self._search_job(shard, index, radius * reach, sq_distances)
                for index, (shard, (reach, sq_distances)) in zip(indexes, batch, strict=True)
            ]
            results = _kernels.impostors(jobs, _KEEP_RADIUS, cap, max_pairs, self._threads)
            del indexes, jobs  # before the next batch's are built
            if results is None:
                return None
            found += results
            max_pairs -= sum(len(partners) for _, partners, _ in results)
        return found

    def _search_job(self, shard: Shard, index: _kernels.Index, radii: Array, old_sq_distances: Array) -> Any:
        """Return a job for `_kernels.impostors`, in which each anchor sees all classes but its own."""
        bounds = (*shard.task.class_bounds(shard.anchors), shard.task.class_start[-1:])
        spans = make_spans(0, *map(shard.places_in_sample, bounds))
        old_pairs = shard.start, shard.places_in_sample(shard.partners), old_sq_distances
        return index, self._queries(shard, index), spans, radii, *old_pairs

    def _all_passes(self, metric: MetricT) -> Iterator[Any]:
        """Yield results of `_new_passes` that together cover the working set.

        When streaming, each has a batch of anchors whose impostors fit the budget, or a single anchor.
        """
        if not self._streamed:
            yield self._passes
            return
        for shard, (reach, no_pairs) in zip(self._held, self._passes.measure(metric), strict=True):
            (index,) = self._open_indexes([shard], metric)
            begin = 0
            while begin < len(shard.anchors):
                end = min(begin + self._stream_batch_size, len(shard.anchors))
                batch = shard.subset(slice(begin, end))
                job = self._search_job(batch, index, reach[begin:end], no_pairs)
                max_pairs = self._max_pairs if end - begin > 1 else len(shard.task.rows)
                found = _kernels.impostors([job], _KEEP_RADIUS, 0, max_pairs, self._threads)
                if found is None:
                    self._stream_batch_size = (end - begin) // 2
                    continue
                _store_impostors(batch, *found[0][:2])
                if 4 * len(batch.partners) < self._max_pairs:
                    self._stream_batch_size = min(2 * self._stream_batch_size, self._n_anchors)
                yield self._new_passes([batch])
                begin = end


def _store_impostors(shard: Shard, start: Array, places: Array) -> None:
    """Give a shard the pairs that a search has found, by their places in its sample."""
    shard.start, shard.partners = start, places if shard.sample is None else shard.sample[places]


class PairPasses:
    """Runs the pair kernels over the pairs of some shards, under square metrics.

    The kernels work on a packed copy of the rows, in the workspace `memory`. If all rows fit in one batch,
    the copy is kept between calls.
    """

    def __init__(self, shards: Sequence[Shard], threads: int, memory: Array | None = None) -> None:
        self._threads = threads
        self.memory = memory  # handed from batch to batch, since fresh pages would cost a tenth of a fit
        by_shard = [shard.kernel_pairs() for shard in shards]
        self._n_pieces = [len(pieces) for pieces in by_shard]
        max_rows = WORKSPACE_BYTES / workspace_per_row(shards[0].points.array.shape[1])
        all_pieces = (piece for pieces in by_shard for piece in pieces)
        self._groups = list(batched_by_size(all_pieces, lambda piece: len(piece.rows), max_rows))
        self._kept: dict[bool, _kernels.PairBatch] = {}  # at most one, under its precision

    def batches(self, precise: bool = True) -> Iterator[_kernels.PairBatch]:
        """Yield the packed batches, in float64 if `precise`. Each is valid until the next is taken."""
        for pieces in self._groups:
            if len(self._groups) > 1 or precise not in self._kept:
                self._kept.clear()
                dtype = np.float64 if precise else np.float32
                self._kept[precise] = _kernels.PairBatch(pieces, dtype, self._threads, self.memory)
                self.memory = self._kept[precise].memory
            yield self._kept[precise]

    def measure(self, uppers: Array) -> list[tuple[Array, Array]]:
        """Return for each shard its anchors' reaches, (n_anchors,), and squared distances, (n_pairs,)."""
        pieces = (piece for batch in self.batches() for piece in zip(*batch.measure(uppers), strict=True))
        measured = []
        for count in self._n_pieces:
            reaches, parts = zip(*(next(pieces) for _ in range(count)), strict=True)
            measured.append((np.concatenate(reaches), parts[0] if count == 1 else np.concatenate(parts)))
        return measured

    def add_scatter(self, weights: Array, totals: Array) -> None:
        """Add the pairs' scatter to `totals`, (n_slots, d, d), with one of `weights` for each pair."""
        for pieces, batch in zip(self._groups, self.batches(), strict=True):
            *parts, weights = np.split(weights, np.cumsum([piece.n_pairs for piece in pieces]))
            batch.outer_sum(parts, totals)


class SquareWorkingSet(WorkingSet[Array]):
    """The working set under square metrics, given as upper Cholesky factors of shape (n_slots, d, d)."""

    def evaluate(self, uppers: Array, smoothing: float, push_weight: float, precise: bool) -> Loss:
        """Return the push over the working set, computed in float64 if `precise`."""
        sums, gradient = np.zeros(3), np.zeros(uppers.shape)
        for passes in self._all_passes(uppers):
            for batch in passes.batches(precise):
                sums += batch.hinge(uppers, smoothing, push_weight, gradient)
        return Loss(float(sums[0]), float(sums[1]), float(sums[2]), gradient)

    def _new_passes(self, shards: Sequence[Shard], memory: Array | None = None) -> PairPasses:
        return PairPasses(shards, self._threads, memory)

    def _index_bytes_per_row(self, metric: Array) -> int:
        return 5 * metric.shape[1]  # a float32 and a byte for each column

    def _open_indexes(self, shards: Sequence[Shard], metric: Array) -> list[_kernels.Index]:
        indexes = []
        for shard in shards:
            rows = shard.points if shard.sample is None else shard.rows_at(shard.sample)
            class_start = shard.places_in_sample(shard.task.class_start)
            n_pairs = len(shard.anchors) * len(rows)
            indexes.append(plan_index(rows, n_pairs, class_start, metric[shard.slot]))
        return _kernels.open_indexes(indexes, self._threads)

    def _queries(self, shard: Shard, index: _kernels.Index) -> _kernels.Rows:
        return shard.rows_at(shard.anchors)

    def _anchor_orders(self, metric: Array) -> list[Array]:
        """Put anchors in a search tree's order, so that each finds the last one's impostors in the cache."""
        orders, indexes = super()._anchor_orders(metric), {}
        for place, shard in enumerate(self.shards):
            class_start = np.searchsorted(shard.anchors, shard.task.class_start)
            if len(shard.anchors) >= 256 * (len(class_start) - 1):  # smaller classes lie close enough anyway
                rows = shard.rows_at(shard.anchors)
                indexes[place] = plan_index(rows, np.inf, class_start, metric[shard.slot])
        _kernels.open_indexes(list(indexes.values()), self._threads)
        return [indexes[place].order() if place in indexes else order for place, order in enumerate(orders)]
