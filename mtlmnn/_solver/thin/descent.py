"""Descent on thin factors, which gain columns where the gradient asks for them."""

import math
from collections.abc import Sequence

import numpy as np

from ... import _kernels
from ..._utils.arrays import Array
from ..blocks import Block, Coverage
from ..descent import Descent, ObjectiveValues, Schedule, row_scales
from ..lbfgs import Lbfgs
from ..shards.shard import Shard
from .certificate import Certificate, Weighting
from .growth import Growth
from .layout import Factors, Layout
from .passes import laplacian
from .scatters import Scatter
from .working_set import ThinSet, target_pairs

_GROWTH_TRIALS = 5
# New columns first add this share to the pull.
_FIRST_SHARE, _LATER_SHARE = 0.3, 0.05
# They cost L-BFGS its memory, so they must promise this share of the gap that steps can close.
_WORTH_GROWING = 0.25


class ThinDescent(Descent[Factors]):
    """The variables are the free blocks' scaled rows, and last the scaled root of the floor."""

    def __init__(
        self,
        working_set: ThinSet,
        shards: Sequence[Shard],
        layout: Layout,
        blocks: Sequence[Block],
        push_weight: float,
        schedule: Schedule,
    ) -> None:
        super().__init__(schedule, push_weight)
        self._working_set, self._layout, self._blocks = working_set, layout, blocks
        self._free = [b for b, block in enumerate(blocks) if not block.frozen]
        self._moves_floor = layout.has_floor and not blocks[0].frozen
        self._class_starts = [shard.task.class_start for shard in shards]
        pairs = target_pairs(shards, layout)
        self.pull_weight = float(sum(weights.sum() for _, _, weights in pairs))
        self._pull = laplacian(pairs, int(layout.start[-1]))
        self.scatters = {b: Scatter(layout, b, self._pull).diagonal().clip(0) for b in self._free}
        self._certificate: Certificate | None = None

    def restart(self, factors: Factors) -> None:
        scales = []
        for b in self._free:
            factor, weight = factors.blocks[b], self._blocks[b].weight
            sizes = np.einsum("ij,ij->i", factor, factor) + (b == 0) * factors.floor
            scales.append(row_scales(self.scatters[b], weight, sizes, sizes.max(initial=0), self.schedule))
        self._scales, self._start = [own[:, None] for own in scales], factors
        self._ends = np.cumsum([0, *(factors.blocks[b].size for b in self._free)])
        self._x = np.zeros(self._ends[-1] + 1)
        for b, scale, own in zip(self._free, self._scales, self._parts(self._x), strict=True):
            np.divide(factors.blocks[b], scale, out=own)
        if self._moves_floor:
            self._floor_scale = float(np.sum(scales[0] ** -2.0)) ** -0.5
            self._x[-1] = math.sqrt(factors.floor) / self._floor_scale
        self._lbfgs = Lbfgs(len(self._x), self._layout.threads)

    def _parts(self, vector: Array) -> list[Array]:
        bounds = zip(self._free, self._ends, self._ends[1:], strict=False)
        return [vector[begin:end].reshape(self._start.blocks[b].shape) for b, begin, end in bounds]

    def _factors_at(self, x: Array) -> Factors:
        blocks = list(self._start.blocks)
        for b, scale, own in zip(self._free, self._scales, self._parts(x), strict=True):
            blocks[b] = own * scale
        return Factors(
            blocks, float(x[-1] * self._floor_scale) ** 2 if self._moves_floor else self._start.floor
        )

    @property
    def factors(self) -> Factors:
        return self._factors_at(self._x)

    def _penalties(self, factors: Factors, dtype: type = np.float64) -> tuple[float, list[Array], float]:
        """Their sum, each free block's weighted F'F + (floor - prior) I, and the slope by the floor."""
        own = [factors.blocks[b] for b in self._free]
        jobs = [(_kernels.Rows(factor), factor, np.empty((factor.shape[1],) * 2)) for factor in own]
        _kernels.multiply(jobs, self._layout.threads, dtype, transposed=True)
        value = slope = 0.0
        for b, (_, factor, excess) in zip(self._free, jobs, strict=True):
            weight, (size, rank) = self._blocks[b].weight, factor.shape
            offset = (b == 0) * factors.floor - self._blocks[b].identity_prior
            if offset:
                excess.flat[:: rank + 1] += offset
            value += weight * (float(np.vdot(excess, excess)) + (size - rank) * offset**2)
            if b == 0:
                slope = 2 * weight * (float(excess.trace()) + (size - rank) * offset)
            excess *= weight
        return value, [excess for _, _, excess in jobs], slope

    def _value_and_gradient(self, x: Array) -> tuple[float, Array]:
        factors, push, schedule = self._factors_at(x), self._push_weight, self.schedule
        self.evaluations += 1
        totals = self._working_set.gradient(factors, schedule.smoothing, 1 / push, schedule.precise)
        # A heavy penalty would magnify float32's rounding.
        dtype = np.float64 if schedule.precise or self._blocks[self._free[0]].weight > 1e4 else np.float32
        value, excesses, floor_slope = self._penalties(factors, dtype)
        gradient = np.zeros(len(x))
        parts = self._parts(gradient)
        jobs = [
            (_kernels.Rows(factors.blocks[b]), excess, part)
            for b, excess, part in zip(self._free, excesses, parts, strict=True)
        ]
        _kernels.multiply(jobs, self._layout.threads, dtype)
        for b, scale, part in zip(self._free, self._scales, parts, strict=True):
            part += push / 2 * totals.gradient[b]
            part *= 4 * scale
        if self._moves_floor:
            gradient[-1] = 2 * x[-1] * self._floor_scale**2 * (floor_slope + push * totals.floor_slope)
        return value + totals.pull + push * totals.smooth, gradient

    def refresh(self, complete: bool = False) -> Coverage:
        return self._working_set.refresh(self.factors, complete, 1)

    def _examine(self) -> ObjectiveValues:
        factors, push = self.factors, self._push_weight
        self.evaluations += 1
        totals = self._working_set.pushes(factors, self.schedule.smoothing)
        rest = self._penalties(factors)[0] + totals.pull

        def bound(wanted: float, tried: float) -> tuple[float, bool]:
            pull = Weighting(self._pull, self._pull_trace())
            self._certificate = self._certificate or Certificate(self._layout, self._blocks, pull)
            pushes = Weighting(push * laplacian(totals.pairs, self._pull.shape[0]), push * totals.floor_slope)
            return self._certificate.bound(factors, push * totals.multipliers, pushes, wanted, tried)

        value, smooth, lagrangian = (
            rest + push * own for own in (totals.hinge, totals.smooth, totals.linear)
        )
        return ObjectiveValues(value, smooth, lagrangian, bound)

    def _pull_trace(self) -> float:
        if not self._layout.has_floor:
            return 0
        return float(
            (
                self.scatters[0] if 0 in self.scatters else Scatter(self._layout, 0, self._pull).diagonal()
            ).sum()
        )

    def _prepare_steps(self, stalled_at: float, step_gap: float) -> None:
        factors = self.factors
        # Even a factor of full rank cannot grow along a direction that it has lost.
        wanting = [b for b in self._free if stalled_at or np.subtract(*factors.blocks[b].shape) > 0]
        is_new = any(factors.blocks[b].shape[1] == 0 for b in wanting) and not self.evaluations
        if not (wanting and (is_new or step_gap or stalled_at)):
            return
        self.evaluations += 1
        totals, push = self._working_set.pushes(factors, self.schedule.smoothing), self._push_weight
        value = self._penalties(factors)[0] + totals.pull + push * totals.smooth
        whole = self._pull + push * laplacian(totals.pairs, self._pull.shape[0])
        growth = Growth(self._layout, self._blocks, factors, whole, bool(stalled_at))
        for b in wanting:
            growth.propose(b, self._scales[self._free.index(b)], self._class_starts)
        if not (is_new or stalled_at or growth.promise >= _WORTH_GROWING * step_gap * value):
            return
        share = _FIRST_SHARE if is_new else min(_LATER_SHARE, stalled_at or step_gap)
        for _ in range(_GROWTH_TRIALS):
            trial = growth.grown(share * totals.pull, self.scatters)
            self.evaluations += 1
            after = self._working_set.pushes(trial, self.schedule.smoothing, with_pairs=False)
            if self._penalties(trial)[0] + after.pull + push * after.smooth < value:
                self.restart(trial)
                return
            share /= 8
