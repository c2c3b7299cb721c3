"""Descent on thin factors, which gain columns in the directions in which the objective falls most steeply."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from ... import _kernels
from ..._utils.arrays import Array
from ..blocks import Block, Coverage
from ..descent import Descent, ObjectiveValues, Schedule
from ..lbfgs import Lbfgs
from .certificate import PairWeights, Scatter, ThinCertificate, pair_laplacian
from .layout import Factors
from .working_set import ThinSet, Totals

# A factor first gets a column for each class and `_SPARE_RANK` more, but at least `FIRST_RANK` and at most
# `_MAX_FIRST_RANK`. After that its rank may double in a round. All three were chosen by judgement.
FIRST_RANK = 24
_SPARE_RANK = 8
_MAX_FIRST_RANK = 128
# Factors that are not of full rank stop growing at this many entries in all. A limit of memory.
_MAX_ENTRIES = 6e6


def compress_factor(factor: Array, min_share: float = 0) -> Array:
    """Return a factor of the same block that has no more columns than rows.

    Directions whose eigenvalue is below `min_share` of the largest are dropped.
    """
    if factor.shape[1] <= len(factor) and not min_share:
        return factor
    values, vectors = np.linalg.eigh(factor.T @ factor)
    kept = values[-len(factor) :] > min_share * values.max(initial=0) if min_share else slice(None)
    return factor @ vectors[:, -len(factor) :][:, kept]


class ThinDescent(Descent[Factors]):
    """Descent on thin factors. It has none until they are given to `restart`.

    L-BFGS's vector holds the free blocks' scaled factors in turn, and last the scaled root of the floor.

    Attributes
    ----------
    scatters : dict
        The diagonal of each free block's target scatter, by the block's number.
    pull_weight : float
        The total weight of the target pairs.
    """

    def __init__(
        self, working_set: ThinSet, blocks: Sequence[Block], push_weight: float, schedule: Schedule
    ) -> None:
        super().__init__(schedule, push_weight)
        layout = working_set.layout
        self._working_set, self._layout, self._blocks = working_set, layout, blocks
        self._free = [b for b, block in enumerate(blocks) if not block.frozen]
        self._learns_floor = layout.has_floor and not blocks[0].frozen
        pairs = []
        for shard, offset in zip(working_set.shards, layout.start[:-1].tolist(), strict=True):
            places, ranks = np.nonzero(shard.targets >= 0)
            anchors, targets = shard.anchors[places] + offset, shard.targets[places, ranks] + offset
            pairs.append((anchors, targets, shard.anchor_weight[places]))
        self.pull_weight = float(sum(weights.sum() for _, _, weights in pairs))
        self._n_rows = int(layout.start[-1])
        self._pull = pair_laplacian(pairs, self._n_rows)
        self.scatters = {b: Scatter(layout, b, self._pull).diagonal().clip(0) for b in self._free}

    @property
    def factors(self) -> Factors:
        return self._factors_at(self._x)

    def restart(self, factors: Factors) -> None:
        self._start, self._scales = factors, {}
        self._ends = np.cumsum([factors.blocks[b].size for b in self._free]).tolist()
        self._x = np.zeros(self._ends[-1] + 1)
        for b, part in self._split(self._x).items():
            factor, weight = factors.blocks[b], self._blocks[b].weight
            sq_norms = np.einsum("ij,ij->i", factor, factor) + (b == 0) * factors.floor
            scales = self._row_scales(self.scatters[b], weight, sq_norms, sq_norms.max(initial=0))
            self._scales[b] = scales[:, None]
            np.divide(factor, self._scales[b], out=part)
        if self._learns_floor:
            # The floor acts on every coordinate, so its curvature is the sum of theirs.
            self._floor_scale = float(np.sum(self._scales[0] ** -2.0)) ** -0.5
            self._x[-1] = math.sqrt(factors.floor) / self._floor_scale
        self._lbfgs = Lbfgs(len(self._x), self._layout.threads)

    def refresh(self, complete: bool = False) -> Coverage:
        return self._working_set.refresh(self.factors, complete, 1)

    def _split(self, vector: Array) -> dict[int, Array]:
        """Return each free block's part of one of L-BFGS's vectors, as a view in the shape of its factor."""
        bounds = zip(self._free, [0, *self._ends], self._ends, strict=False)
        return {b: vector[begin:end].reshape(self._start.blocks[b].shape) for b, begin, end in bounds}

    def _factors_at(self, x: Array) -> Factors:
        blocks = list(self._start.blocks)
        for b, part in self._split(x).items():
            blocks[b] = part * self._scales[b]
        floor = float(x[-1] * self._floor_scale) ** 2 if self._learns_floor else self._start.floor
        return Factors(blocks, floor)

    def _penalties(self, factors: Factors, dtype: type = np.float64) -> tuple[float, dict[int, Array], float]:
        """Return the sum of the penalties, a matrix E for each free block, and the derivative by the floor.

        E = weight * (F'F + (floor - prior) I) has the shape (rank, rank), and the derivative by F is 4 F E.
        """
        excesses = {b: np.empty((factors.blocks[b].shape[1],) * 2) for b in self._free}
        jobs = [(_kernels.Rows(factors.blocks[b]), factors.blocks[b], excesses[b]) for b in self._free]
        _kernels.multiply(jobs, self._layout.threads, dtype, transposed=True)
        value = floor_slope = 0.0
        for b, excess in excesses.items():
            weight, (size, rank) = self._blocks[b].weight, factors.blocks[b].shape
            # The block minus its prior has the eigenvalues of `excess`, and `offset` in all other directions.
            offset = (b == 0) * factors.floor - self._blocks[b].identity_prior
            if offset:
                excess.flat[:: rank + 1] += offset
            value += weight * (float(np.vdot(excess, excess)) + (size - rank) * offset**2)
            if b == 0:
                floor_slope = 2 * weight * (float(excess.trace()) + (size - rank) * offset)
            excess *= weight
        return value, excesses, floor_slope

    def _value_and_gradient(self, x: Array) -> tuple[float, Array]:
        factors, push, schedule = self._factors_at(x), self._push_weight, self.schedule
        self.evaluations += 1
        totals = self._working_set.gradient(factors, schedule.smoothing, 1 / push, schedule.precise)
        # A heavy penalty would magnify float32's rounding.
        dtype = np.float64 if schedule.precise or self._blocks[self._free[0]].weight > 1e4 else np.float32
        penalty, excesses, floor_slope = self._penalties(factors, dtype)
        gradient = np.zeros(len(x))
        parts = self._split(gradient)
        jobs = [(_kernels.Rows(factors.blocks[b]), excesses[b], parts[b]) for b in self._free]
        _kernels.multiply(jobs, self._layout.threads, dtype)
        for b, part in parts.items():
            part += push / 2 * totals.gradient[b]
            part *= 4 * self._scales[b]
        if self._learns_floor:
            gradient[-1] = 2 * x[-1] * self._floor_scale**2 * (floor_slope + push * totals.floor_slope)
        return penalty + totals.pull + push * totals.smooth, gradient

    def _evaluate(self, factors: Factors, with_pairs: bool = True) -> tuple[float, Totals]:
        """Return the penalties plus the pull, and the sums over the working set, in float64."""
        self.evaluations += 1
        totals = self._working_set.pushes(factors, self.schedule.smoothing, with_pairs)
        return self._penalties(factors)[0] + totals.pull, totals

    @cached_property
    def _certificate(self) -> ThinCertificate:
        trace = 0.0
        if self._learns_floor:
            trace = float(self.scatters[0].sum())
        elif self._layout.has_floor:
            trace = float(Scatter(self._layout, 0, self._pull).diagonal().sum())
        return ThinCertificate(self._layout, self._blocks, PairWeights(self._pull, trace))

    def _objective_values(self) -> ObjectiveValues:
        factors, push = self.factors, self._push_weight
        rest, totals = self._evaluate(factors)

        def bound(wanted: float, min_useful: float) -> tuple[float, bool]:
            laplacian = push * pair_laplacian(totals.pairs, self._n_rows)
            weights = PairWeights(laplacian, push * totals.floor_slope)
            return self._certificate.bound(factors, push * totals.multipliers, weights, wanted, min_useful)

        value, smooth, lagrangian = rest + push * np.array([totals.hinge, totals.smooth, totals.linear])
        return ObjectiveValues(float(value), float(smooth), float(lagrangian), bound)

    def _add_directions(self, stalled_gap: float, step_gap: float) -> None:
        factors, push, stalled = self.factors, self._push_weight, bool(stalled_gap)
        thin = [b for b, factor in enumerate(factors.blocks) if factor.shape[1] < len(factor)]
        # After a stall, factors of full rank take part too: they may have lost a direction that they need.
        growing = self._free if stalled else [b for b in thin if not self._blocks[b].frozen]
        is_start = not self.evaluations and any(factors.blocks[b].shape[1] == 0 for b in growing)
        if not (growing and (is_start or step_gap or stalled)):
            return
        rest, totals = self._evaluate(factors)
        value = rest + push * totals.smooth
        laplacian = self._pull + push * pair_laplacian(totals.pairs, self._n_rows)
        n_free_entries = _MAX_ENTRIES - sum(factors.blocks[b].size for b in thin)
        room = int(n_free_entries // max(sum(len(factors.blocks[b]) for b in thin), 1))
        columns, gain = {}, 0.0
        for b in growing:
            slopes, directions = self._descending_directions(b, factors, laplacian, room, stalled)
            if len(slopes):
                # These are the sizes at which the penalty alone would stop the fall, and the fall until then.
                columns[b] = directions * np.sqrt(-slopes / (2 * self._blocks[b].weight))
                gain += float(slopes @ slopes) / (4 * self._blocks[b].weight)
        # New columns cost L-BFGS its memory, so they must promise a good part of what steps could gain.
        if not (is_start or stalled or gain >= 0.25 * step_gap * value):
            return
        # They start so small that they add only a share to the pull, and shrink until the objective falls.
        pull = sum(float(np.einsum("i,ij,ij->", self.scatters[b], new, new)) for b, new in columns.items())
        share = 0.3 if is_start else min(0.05, stalled_gap or step_gap)
        for _ in range(5):
            size = min(share * totals.pull / pull, 1) ** 0.5 if pull else 1
            trial = Factors(list(factors.blocks), factors.floor)
            for b, new in columns.items():
                trial.blocks[b] = compress_factor(np.hstack([factors.blocks[b], size * new]))
            trial_rest, trial_totals = self._evaluate(trial, with_pairs=False)
            if trial_rest + push * trial_totals.smooth < value:
                self.restart(trial)
                return
            share /= 8

    def _descending_directions(
        self, b: int, factors: Factors, laplacian: sparse.csr_array, room: int, stalled: bool
    ) -> tuple[Array, Array]:
        """Return the negative eigenvalues of a block's gradient outside its factor's span, and their vectors.

        `laplacian` has the loss's derivatives by the pairs' squared lengths. A factor that is thin but not
        empty gets at most `room` vectors.
        """
        block, factor = self._blocks[b], factors.blocks[b]
        size, rank = factor.shape
        class_sizes = [np.diff(self._working_set.shards[task].task.class_start) for task in block.tasks]
        first_rank = min(max(sum(map(len, class_sizes)) + _SPARE_RANK, FIRST_RANK), _MAX_FIRST_RANK)
        count = min(rank or first_rank, size)
        if rank < size:
            count = min(count, max(room, 0 if rank else _SPARE_RANK))
        if count == 0:
            return np.empty(0), np.empty((size, 0))
        scatter = Scatter(self._layout, b, laplacian)
        if stalled:  # the cheap search may be missing the very directions that keep the gap open
            values, vectors = scatter.eigenpairs(compress_factor(factor, 1e-6))
        else:
            # It starts from random mixtures of the rows, in which the rows of a class mostly agree.
            generator, mixtures = np.random.default_rng(rank), []
            for sizes in class_sizes:
                mixture = np.repeat(generator.standard_normal((len(sizes), count)), sizes, axis=0)
                mixture += generator.standard_normal(mixture.shape)
                mixtures.append(mixture - mixture.mean(axis=0))
            start = scatter.inner(self._layout.frames[b].rows_of(block.tasks), np.vstack(mixtures))
            preconditioner = self._scales[b] ** 2
            values, vectors = scatter.ritz_pairs(preconditioner * start, preconditioner, factor)
        # Outside the factor's span, the penalty's gradient is a multiple of I.
        slopes = values[:count] + 2 * block.weight * ((b == 0) * factors.floor - block.identity_prior)
        n_negative = np.count_nonzero(slopes < 0)
        return slopes[:n_negative], vectors[:, :n_negative]
