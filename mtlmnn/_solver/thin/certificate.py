"""The lower bound for thin factors. It is that of the whole problem, in which no rank is limited."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..._utils.arrays import Array
from ..._utils.runtime import thread_map
from ..blocks import Block
from ..bound import ScaleSearch, dual_penalty
from .layout import Factors, Layout
from .scatters import Scatter


class Weighting(NamedTuple):
    """Weights of pairs."""

    laplacian: sparse.csr_array  # over all tasks' rows
    trace: float  # their weighted Euclidean squares, if the shared block has a floor


class Certificate:
    """Blocks with the same tasks and frame have the same G, so the first of them stands for all."""

    def __init__(self, layout: Layout, blocks: Sequence[Block], pull: Weighting) -> None:
        self._layout, self._blocks, self._pull = layout, blocks, pull
        self._free = [b for b, block in enumerate(blocks) if not block.frozen]
        self._alike: dict[tuple[Any, ...], list[int]] = {}
        for b in self._free:
            self._alike.setdefault((blocks[b].tasks, layout.frames[b]), []).append(b)
        self._pull_matrix = cache(lambda b: Scatter(layout, b, pull.laplacian).times())
        self._search = ScaleSearch()

    def bound(
        self, factors: Factors, multipliers: float, push: Weighting, wanted: float, tried: float
    ) -> tuple[float, bool]:
        """And whether it is one. A bound is costly, so an estimate from above comes first, and stands in
        for it if that is below `tried`. The search for the multipliers' scale ends at `wanted`."""
        constant, slope = (
            self._frozen_part(factors, self._pull),
            multipliers + self._frozen_part(factors, push),
        )
        spectra = [self._spectrum_within(alike, factors, push) for alike in self._alike.values()]

        def with_spectra(spectra: list[Callable[[float], Array]], scale: float) -> float:
            found = thread_map(lambda spectrum: spectrum(scale), spectra, self._layout.threads)
            return constant + scale * slope + sum(map(self._penalty_part, self._alike.values(), found))

        estimate = self._search.best(lambda scale: with_spectra(spectra, scale), np.inf, finely=False)
        if estimate < tried:
            return estimate, False
        for place, alike in enumerate(self._alike.values()):
            if self._is_thin(alike, factors):
                spectra[place] = self._spectrum(alike[0], push)
        return self._search.best(lambda scale: with_spectra(spectra, scale), wanted, finely=False), True

    def _is_thin(self, alike: list[int], factors: Factors) -> bool:
        rank = sum(factors.blocks[b].shape[1] for b in alike)
        return 2 * rank < self._layout.frames[alike[0]].size

    def _penalty_part(self, alike: list[int], values: Array) -> float:
        return sum(
            dual_penalty(values, self._blocks[b].weight, self._blocks[b].identity_prior) for b in alike
        )

    def _spectrum(self, b: int, push: Weighting) -> Callable[[float], Array]:
        pulls, pushes = self._pull_matrix(b), Scatter(self._layout, b, push.laplacian).times()
        return lambda scale: np.linalg.eigvalsh(pulls + scale * pushes)

    def _spectrum_within(
        self, alike: list[int], factors: Factors, push: Weighting
    ) -> Callable[[float], Array]:
        """G's Ritz values in the factors' span, and the mean of the rest. They overrate the concave f."""
        if not self._is_thin(alike, factors):
            return self._spectrum(alike[0], push)
        first, size = alike[0], self._layout.frames[alike[0]].size
        pull_scatter, push_scatter = (
            Scatter(self._layout, first, own.laplacian) for own in (self._pull, push)
        )
        basis = pull_scatter.orthonormal(np.hstack([factors.blocks[b] for b in alike]))
        pulls, pushes = pull_scatter.within(basis), push_scatter.within(basis)

        def spectrum(scale: float) -> Array:
            values = np.linalg.eigvalsh(pulls + scale * pushes)
            if first > 0 or len(values) == size:  # without the identity prior, f is at most 0
                return values
            rest = self._pull.trace + scale * push.trace - values.sum()
            return np.r_[values, np.full(size - len(values), rest / (size - len(values)))]

        return spectrum

    def _frozen_part(self, factors: Factors, weighting: Weighting) -> float:
        total = factors.floor * weighting.trace if self._blocks[0].frozen else 0.0
        for b, block in enumerate(self._blocks):
            if block.frozen:
                total += float(
                    Scatter(self._layout, b, weighting.laplacian).within(factors.blocks[b]).trace()
                )
        return total
