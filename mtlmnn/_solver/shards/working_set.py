"""The impostors of a group of shards: searching for them, and summing the loss over them."""

from collections.abc import Iterator, Sequence

import numpy as np

from ... import _kernels
from ..._system.arrays import Array, in_waves
from ..blocks import Coverage, Loss
from .shard import WORKSPACE_BYTES, Shard, workspace_per_row

# A pair enters within this multiple of its anchor's reach, and stays until it is _KEEP times as far.
_SEARCH_RADIUS = 1.1
_KEEP = 1.3
# The old and the new set, the search's lists, and the kernels' weights.
BYTES_PER_PAIR = 40
# While the metric is poor, an anchor may have very many impostors and the nearest few serve as well.
# Those are taken from any distance, since an anchor with no pair only pulls, and collapses the metric.
_FIRST_CAP, _LEAST_CAP = 24, 1
_CAPPED_RADIUS = 1e6
_FIRST_ALLOWANCE = 200
# Anchors in smaller classes lie close enough together as they are.
_LEAST_ORDERED = 256


class PairPasses:
    """Runs the pair kernels over shards, holding their workspace between calls if it all fits at once."""

    def __init__(self, shards: Sequence[Shard], threads: int, memory: Array | None = None) -> None:
        self._threads = threads
        self.memory = memory  # handed from batch to batch, since fresh pages cost a tenth of a fit
        by_shard = [shard.pieces() for shard in shards]
        self._counts = [len(pieces) for pieces in by_shard]
        row_bytes = workspace_per_row(shards[0].points.array.shape[1])
        pieces = (piece for pieces in by_shard for piece in pieces)
        self._waves = list(in_waves(pieces, lambda piece: len(piece.rows) * row_bytes, WORKSPACE_BYTES))
        self._held: dict[bool, _kernels.PairBatch] = {}

    def _batch(self, wave: list[_kernels.Pairs], precise: bool) -> _kernels.PairBatch:
        if precise in self._held:
            return self._held[precise]
        self._held.clear()
        batch = _kernels.PairBatch(wave, np.float64 if precise else np.float32, self._threads, self.memory)
        self.memory = batch.memory
        if len(self._waves) == 1:
            self._held[precise] = batch
        return batch

    def measure(self, uppers: Array) -> list[tuple[Array, Array]]:
        """Each shard's reaches and squared pair distances, in float64."""
        measured = (self._batch(wave, True).measure(uppers) for wave in self._waves)
        pieces = (piece for reaches, squares in measured for piece in zip(reaches, squares, strict=True))
        joined = []
        for count in self._counts:
            reaches, squares = zip(*(next(pieces) for _ in range(count)), strict=True)
            joined.append((np.concatenate(reaches), squares[0] if count == 1 else np.concatenate(squares)))
        return joined

    def hinge(
        self, uppers: Array, smoothing: float, push_weight: float, precise: bool, gradient: Array
    ) -> Array:
        sums = np.zeros(3)
        for wave in self._waves:
            sums += self._batch(wave, precise).hinge(uppers, smoothing, push_weight, gradient)
        return sums

    def outer_sum(self, weights: Array, totals: Array) -> None:
        """`weights` has one entry for each pair, in the order of the shards."""
        for wave in self._waves:
            *parts, weights = np.split(weights, np.cumsum([piece.n_pairs for piece in wave]))
            self._batch(wave, True).outer_sum(parts, totals)


class WorkingSet:
    """Holds pairs while they fit `max_memory`. Past that, every evaluation searches again, and sums each
    slab of anchors' pairs before it drops them."""

    def __init__(self, shards: list[Shard], max_memory: int, threads: int) -> None:
        self._whole, self._threads = list(shards), threads
        self._shards: list[Shard] = []  # the same with their anchors in `_orders`, from the first search on
        self._orders: list[Array] = []
        self._n_anchors = sum(len(shard.anchors) for shard in shards)
        self._budget = max(max_memory // BYTES_PER_PAIR, 1)
        self._allowance = (
            0  # pairs per anchor that a full search may find before it gives way to a capped one
        )
        self._streamed = False
        self._slab = self._n_anchors

    def _start_anew(self, uppers: Array, every: int) -> None:
        """Anchors that lie together follow each other, so that they find their impostors in the cache."""
        self._orders = [np.arange(len(shard.anchors)) for shard in self._whole]
        many = [
            place
            for place, shard in enumerate(self._whole)
            if len(shard.anchors) >= _LEAST_ORDERED * (len(shard.task.class_start) - 1)
        ]
        indexes = [self._whole[place].index_of_anchors(uppers) for place in many]
        for place, index in zip(many, _kernels.open_indexes(indexes, self._threads), strict=True):
            self._orders[place] = index.order()
        self._shards = [own.reordered(order, every) for own, order in zip(self._whole, self._orders, strict=True)]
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
        self._passes = PairPasses(self._shards, self._threads, memory)

    def _give_up_memory(self) -> Array | None:
        """The kernels' workspace, unless it is too large to keep idle. Call `_reload` before going on."""
        memory = self._passes.memory
        del self._passes
        return memory if memory is not None and len(memory) <= WORKSPACE_BYTES // 2 else None

    def _index(self, shards: Sequence[Shard], uppers: Array) -> list[_kernels.Index]:
        return _kernels.open_indexes([shard.index(uppers) for shard in shards], self._threads)

    def _search(
        self, uppers: Array, measured: list[tuple[Array, Array]], cap: int, max_pairs: int
    ) -> list[tuple[Array, Array, bool]] | None:
        found: list[tuple[Array, Array, bool]] = []
        row_bytes = 4 * uppers.shape[1]
        both = zip(self._shards, measured, strict=True)
        for wave in in_waves(both, lambda pair: len(pair[0].points) * row_bytes, WORKSPACE_BYTES):
            indexes = self._index([shard for shard, _ in wave], uppers)
            jobs = [
                shard.search_job(index, (_CAPPED_RADIUS if cap else _SEARCH_RADIUS) * reach, squares)
                for index, (shard, (reach, squares)) in zip(indexes, wave, strict=True)
            ]
            results = _kernels.impostors(jobs, _KEEP, cap, max_pairs, self._threads)
            del indexes, jobs  # before the next wave is packed
            if results is None:
                return None
            found += results
            max_pairs -= sum(len(other) for _, other, _ in results)
        return found

    def refresh(self, metrics: Array, complete: bool, every: int) -> Coverage:
        """As `Shards.refresh`."""
        uppers = _kernels.cholesky(metrics, self._threads)
        if not self._shards or every != self._shards[0].every:
            self._start_anew(uppers, every)
        measured = self._passes.measure(uppers)
        memory = self._give_up_memory()
        allowed = self._budget if complete else min(self._budget, self._allowance * self._n_anchors)
        found = self._search(uppers, measured, 0, allowed) if allowed else None
        cap = max(max(_FIRST_CAP, self._allowance // 4) // every, _LEAST_CAP)
        cap = min(cap, self._budget // self._n_anchors)
        if found is None and allowed < self._budget and cap > 0:
            found = self._search(uppers, measured, cap, 0)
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

    def _stream(self, uppers: Array) -> Iterator[Shard]:
        """Slabs of anchors with all their impostors, each slab within the budget or a single anchor."""
        for shard, (reach, no_squares) in zip(self._shards, self._passes.measure(uppers), strict=True):
            (index,) = self._index([shard], uppers)
            begin = 0
            while begin < len(shard.anchors):
                end = min(begin + self._slab, len(shard.anchors))
                slab = shard.part(begin, end)
                job = slab.search_job(index, reach[begin:end], no_squares)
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

    def evaluate(self, metrics: Array, smoothing: float, push_weight: float, precise: bool) -> Loss:
        uppers = _kernels.cholesky(metrics, self._threads)
        gradient = np.zeros(metrics.shape)
        arguments = (uppers, smoothing, push_weight, precise, gradient)
        if self._streamed:
            sums = np.sum(
                [PairPasses([slab], self._threads).hinge(*arguments) for slab in self._stream(uppers)], 0
            )
        else:
            sums = self._passes.hinge(*arguments)
        return Loss(float(sums[0]), float(sums[1]), float(sums[2]), gradient)
