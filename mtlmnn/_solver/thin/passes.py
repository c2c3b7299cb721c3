"""The loss over a working set, as a function of thin factors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from ... import _kernels
from ..._utils.arrays import Array, aligned_empty
from ..shards.shard import Shard, shaped_rows
from .layout import Factors, Layout


@dataclass
class Totals:
    """Sums over triples, before the push weight. With `gradient`, those of the smooth loss and the pull."""

    sums: Array = field(default_factory=lambda: np.zeros(6))
    gradient: dict[int, Array] = field(default_factory=dict)  # half of it, by each block's factor
    pairs: list[tuple[Array, Array, Array]] = field(default_factory=list)  # both rows, and the derivative

    smooth = property(lambda self: float(self.sums[0]))
    hinge = property(lambda self: float(self.sums[1]))
    multipliers = property(lambda self: float(self.sums[2]))
    linear = property(lambda self: float(self.sums[3]))
    pull = property(lambda self: float(self.sums[4]))
    floor_slope = property(lambda self: float(self.sums[5]))

    def add_gradient(self, b: int, part: Array) -> None:
        self.gradient[b] = self.gradient[b] + part if b in self.gradient else part


def laplacian(pairs: Sequence[tuple[Array, Array, Array]], n: int) -> sparse.csr_array:
    """L, with x' L x the weighted sum of outer products of the pairs' differences."""
    first, second, weights = map(np.concatenate, zip(*pairs, strict=True))
    degrees, everyone = np.bincount(first, weights, n) + np.bincount(second, weights, n), np.arange(n)
    rows, columns = np.r_[first, second, everyone], np.r_[second, first, everyone]
    order = sparse.csr_array(
        (np.ones(len(rows), bool), rows, np.arange(len(rows) + 1)), (len(rows), n)
    ).tocsc()
    values = np.r_[-weights, -weights, degrees]
    # A pair may stand twice, since products add it twice, and sorting it out would cost more than they do.
    return sparse.csr_array((values[order.indices], columns[order.indices], order.indptr), (n, n))


class MappedPasses:
    """Maps the rows of a wave of shards, runs the pair kernels on them, and maps the result back."""

    def __init__(self, shards: Sequence[Shard], layout: Layout, memory: Array | None) -> None:
        self._shards, self._layout, self.memory = {shard.number: shard for shard in shards}, layout, memory
        self._bases = {shard.number: self._bases_of(shard) for shard in shards if layout.has_floor}
        self._pieces: tuple[int, dict[int, _kernels.Pairs]] = 0, {}
        self._buffer = np.empty(0)

    def _bases_of(self, shard: Shard) -> tuple[Array, Array]:
        pulls, to_targets = shard.with_targets_as_pairs(0), np.zeros(shard.targets.shape)
        to_targets[shard.targets >= 0] = self._layout.base_squares(
            shard.number, shard.anchors, pulls.start, pulls.other
        )
        return self._layout.base_squares(shard.number, shard.anchors, shard.start, shard.other), to_targets

    def _piece(self, shard: Shard, width: int) -> _kernels.Pairs:
        arrays = shard.anchors, shard.start, shard.other, shard.targets, shard.anchor_weight
        rows = shaped_rows(len(shard.task.rows), width)
        return _kernels.Pairs(rows, 0, *arrays, shard.task.weights, self._bases.get(shard.number))

    def _waves(
        self, factors: Factors, dtype: Any
    ) -> Iterator[tuple[tuple[int, ...], _kernels.MappedBatch, Array, Array]]:
        """Each with its mapped rows, and room for as many again."""
        layout, width = self._layout, self._layout.width(factors)
        if self._pieces[0] != width:
            self._pieces = width, {task: self._piece(shard, width) for task, shard in self._shards.items()}
        for wave in layout.waves(list(self._shards), width):
            size = layout.n_rows(wave) * width
            if len(self._buffer) < 2 * size:
                self._buffer = aligned_empty((2 * size,), np.float64)
            z, spare = self._buffer.view(dtype)[: 2 * size].reshape(2, -1, width)
            pieces = [self._pieces[1][task] for task in wave]
            batch = _kernels.MappedBatch(pieces, dtype, layout.threads, self.memory)
            self.memory = batch.memory
            yield wave, batch, layout.map_into(z, wave, factors), spare

    def measure(self, factors: Factors) -> list[tuple[Array, Array]]:
        """Each shard's reaches and squared pair distances."""
        waves = self._waves(factors, np.float64)
        return [
            own
            for _, batch, z, _ in waves
            for own in zip(*batch.measure_mapped(z, factors.floor), strict=True)
        ]

    def add_gradient(
        self, totals: Totals, factors: Factors, smoothing: float, pull: float, dtype: Any
    ) -> None:
        for wave, batch, z, spread in self._waves(factors, dtype):
            totals.sums += batch.hinge_mapped(z, factors.floor, smoothing, pull, spread)
            places = list(self._layout.places(wave, factors))
            jobs = [(rows, spread[at], np.empty(factors.blocks[b].shape, dtype)) for b, rows, at in places]
            _kernels.multiply(jobs, self._layout.threads, dtype, transposed=True)
            for (b, _, _), (_, _, part) in zip(places, jobs, strict=True):
                totals.add_gradient(b, part)

    def add_pushes(self, totals: Totals, factors: Factors, smoothing: float, with_pairs: bool) -> None:
        """In float64. The pairs are those that have a derivative, by their places among all tasks' rows."""
        for wave, batch, z, _ in self._waves(factors, np.float64):
            totals.sums += batch.hinge_mapped(z, factors.floor, smoothing, 0)
            for number, task in enumerate(wave if with_pairs else ()):
                (counts, others, weights), first = batch.derivatives(number), int(self._layout.start[task])
                totals.pairs.append(
                    (np.repeat(self._shards[task].anchors + first, counts), others + first, weights)
                )
