"""The lower bound for thin factors. It is that of the whole problem, in which no rank is limited."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from ..._system.arrays import Array
from ..._system.runtime import side_by_side
from ..blocks import Block
from ..bound import ScaleSearch, dual_penalty
from .layout import Factors, Layout
from .scatters import Scatter

_RITZ_VECTORS = 48


class Certificate:
    """`pull` and `push` are Laplacians over all tasks' rows."""

    def __init__(self, layout: Layout, blocks: Sequence[Block], pull: sparse.csr_array) -> None:
        self._layout, self._blocks, self._pull = layout, blocks, pull
        pulls = {b: Scatter(layout, b, pull) for b, block in enumerate(blocks) if not block.frozen}
        self._sparse = [b for b, own in pulls.items() if own.is_sparse]
        self._pulls = {b: own.times() for b, own in pulls.items() if not own.is_sparse}
        self._search = ScaleSearch()

    def bound(self, factors: Factors, multipliers: float, push: sparse.csr_array, wanted: float) -> float:
        constant, slope = (
            self._frozen_part(factors, self._pull),
            multipliers + self._frozen_part(factors, push),
        )
        pushes = {b: Scatter(self._layout, b, push).times() for b in self._pulls}

        def bound_at(scale: float) -> float:
            def dense_part(b: int) -> float:
                values = np.linalg.eigvalsh(self._pulls[b] + scale * pushes[b])
                return dual_penalty(values, self._blocks[b].weight, self._blocks[b].identity_prior)

            return (
                constant + scale * slope + sum(side_by_side(dense_part, list(pushes), self._layout.threads))
            )

        if self._sparse:  # another scale would cost as much again
            return bound_at(1) + self._sparse_part(self._pull + push)
        return self._search.best(bound_at, wanted, finely=False)

    def _frozen_part(self, factors: Factors, laplacian: sparse.csr_array) -> float:
        total = 0.0
        for b, block in enumerate(self._blocks):
            if block.frozen:
                scatter, factor = Scatter(self._layout, b, laplacian), factors.blocks[b]
                total += float(np.vdot(scatter.times(factor), factor))
                total += factors.floor * float(scatter.diagonal().sum()) if b == 0 else 0
        return total

    def _sparse_part(self, laplacian: sparse.csr_array) -> float:
        """Up to a kink, f is a parabola, whose sum needs only G's trace and norm. Past it f is higher, and
        Ritz values tell by how much at least, since each lies below an eigenvalue of its own."""
        total = 0.0
        spectra: dict[tuple[int, ...], tuple[float, float, Array]] = {}  # blocks of the same tasks have one G
        for b in self._sparse:
            block, scatter = self._blocks[b], Scatter(self._layout, b, laplacian)
            if block.tasks not in spectra:
                start = np.random.default_rng(0).standard_normal((self._layout.frames[b].size, _RITZ_VECTORS))
                values, _ = scatter.ritz_pairs(scatter.times(start))
                spectra[block.tasks] = float(scatter.diagonal().sum()), scatter.squared_norm(), values
            trace, squared_norm, values = spectra[block.tasks]
            past = np.maximum(values - 2 * block.weight * block.identity_prior, 0)
            total += block.identity_prior * trace - (squared_norm - past @ past) / (4 * block.weight)
        return total
