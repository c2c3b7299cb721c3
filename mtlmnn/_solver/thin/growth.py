"""New columns for thin factors, along the directions in which the objective falls most steeply."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from ... import _kernels
from ..._utils.arrays import Array
from ..blocks import Block
from .layout import Factors, Layout
from .scatters import Scatter

FIRST_RANK, _SPARE_RANK, _MOST_FIRST_RANK = 24, 8, 128
# Factors stop growing at this many entries in all, apart from those that start at full rank.
MOST_ENTRIES = 6e6


def narrowed(factor: Array, share: float = 0) -> Array:
    """A factor of the same block with no more columns than rows, and none below this share of the largest."""
    if factor.shape[1] <= len(factor) and not share:
        return factor
    values, vectors = np.linalg.eigh(factor.T @ factor)
    kept = values[-len(factor) :] > share * values.max(initial=0) if share else slice(None)
    return factor @ vectors[:, -len(factor) :][:, kept]


class Growth:
    """`laplacian` has the derivatives of the whole loss by the pairs' squares."""

    def __init__(
        self,
        layout: Layout,
        blocks: Sequence[Block],
        factors: Factors,
        laplacian: sparse.csr_array,
        stalled: bool,
    ) -> None:
        self._layout, self._blocks, self._factors, self._laplacian = layout, blocks, factors, laplacian
        self._stalled, self._columns = stalled, dict[int, Array]()
        thin = [own for own in factors.blocks if own.shape[1] < len(own)]
        self._room = (MOST_ENTRIES - sum(own.size for own in thin)) // max(sum(map(len, thin)), 1)
        self.promise = 0.0  # what the proposed directions add to the gap

    def propose(self, b: int, row_scale: Array, class_starts: Sequence[Array]) -> None:
        block, factor = self._blocks[b], self._factors.blocks[b]
        size, rank = factor.shape
        n_classes = sum(len(class_starts[task]) - 1 for task in block.tasks)
        count = min(rank or min(max(n_classes + _SPARE_RANK, FIRST_RANK), _MOST_FIRST_RANK), size)
        count = min(count, max(int(self._room), 0 if rank else _SPARE_RANK)) if rank < size else count
        if count == 0:
            return
        scatter = Scatter(self._layout, b, self._laplacian)
        # Outside the factor's span, the penalty's gradient is a multiple of I.
        if self._stalled:  # the cheap search may be missing the very directions that keep the gap open
            values, vectors = scatter.eigen_pairs(narrowed(factor, 1e-6))
        else:
            start = row_scale**2 * self._class_directions(b, count, class_starts)
            values, vectors = scatter.ritz_pairs(start, row_scale**2, factor)
        slopes = values[:count] + 2 * block.weight * ((b == 0) * self._factors.floor - block.identity_prior)
        if (falling := slopes < 0).any():
            # The penalty alone would stop each at this size.
            self._columns[b] = vectors[:, : falling.sum()] * np.sqrt(-slopes[falling] / (2 * block.weight))
            self.promise += float(slopes[falling] @ slopes[falling]) / (4 * block.weight)

    def _class_directions(self, b: int, count: int, class_starts: Sequence[Array]) -> Array:
        """Random mixtures of the rows, in which a class's rows mostly agree."""
        tasks, frame = self._layout.tasks[b], self._layout.frames[b]
        generator, mixtures = np.random.default_rng(self._factors.blocks[b].shape[1]), []
        for task in tasks:
            sizes = np.diff(class_starts[task])
            own = np.repeat(generator.standard_normal((len(sizes), count)), sizes, axis=0)
            own += generator.standard_normal(own.shape)
            mixtures.append(own - own.mean(axis=0))
        result = np.empty((frame.size, count))
        _kernels.multiply(
            [(frame.rows_of(tasks), np.vstack(mixtures), result)], self._layout.threads, transposed=True
        )
        return result

    def grown(self, added_pull: float, scatters: dict[int, Array]) -> Factors:
        pull = sum(float(np.einsum("i,ij,ij->", scatters[b], own, own)) for b, own in self._columns.items())
        size, blocks = min(added_pull / pull, 1) ** 0.5 if pull else 1, list(self._factors.blocks)
        for b, own in self._columns.items():
            blocks[b] = narrowed(np.hstack([blocks[b], size * own]))
        return Factors(blocks, self._factors.floor)
