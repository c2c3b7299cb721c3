"""The working set under square metrics."""

from collections.abc import Sequence

import numpy as np

from ... import _kernels
from ..._utils.arrays import Array, batched_by_size
from ..blocks import Loss
from .shard import WORKSPACE_BYTES, Shard, workspace_per_row
from .working_set import WorkingSet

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
        self._waves = list(
            batched_by_size(pieces, lambda piece: len(piece.rows) * row_bytes, WORKSPACE_BYTES)
        )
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


class SquareWorkingSet(WorkingSet[Array, PairPasses]):
    """Its metric is a stack of triangular factors, one for each slot."""

    def _new_passes(self, shards: Sequence[Shard], memory: Array | None) -> PairPasses:
        return PairPasses(shards, self._threads, memory)

    def _row_bytes(self, metric: Array) -> int:
        return 5 * metric.shape[1]

    def _index(self, shards: Sequence[Shard], metric: Array) -> list[_kernels.Index]:
        return _kernels.open_indexes([shard.index(metric) for shard in shards], self._threads)

    def _anchor_orders(self, metric: Array) -> list[Array]:
        """Anchors that lie together follow each other, so that they find their impostors in the cache."""
        orders = super()._anchor_orders(metric)
        many = [
            place
            for place, shard in enumerate(self._whole)
            if len(shard.anchors) >= _LEAST_ORDERED * (len(shard.task.class_start) - 1)
        ]
        indexes = [self._whole[place].index_of_anchors(metric) for place in many]
        for place, index in zip(many, _kernels.open_indexes(indexes, self._threads), strict=True):
            orders[place] = index.order()
        return orders

    def evaluate(self, metrics: Array, smoothing: float, push_weight: float, precise: bool) -> Loss:
        uppers, gradient, sums = (
            _kernels.cholesky(metrics, self._threads),
            np.zeros(metrics.shape),
            np.zeros(3),
        )
        for passes in self._all_passes(uppers):
            sums += passes.hinge(uppers, smoothing, push_weight, precise, gradient)
        return Loss(float(sums[0]), float(sums[1]), float(sums[2]), gradient)
