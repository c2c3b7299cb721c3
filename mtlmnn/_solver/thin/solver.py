"""Setting up thin factors, and reading them back."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ... import _kernels
from ..._utils.arrays import Array
from ..._utils.runtime import thread_map
from ..blocks import (
    SLIGHT_SHARE,
    Block,
    full_rank_factor,
    principal_rotation,
    starting_diagonal,
    whitening_diagonal,
)
from ..descent import Schedule
from ..shards.shard import Shard
from ..solver import Coordinates, FirstTargets, Round, Settings, Snapshot, Solver
from .descent import ThinDescent, compress_factor
from .layout import Factors, Frame, Layout, SpanFrame
from .working_set import ThinSet

# Up to this many columns the shared block has full rank. Past it, it is a floor plus a thin factor. The other
# blocks have full rank up to a frame of `_MAX_FULL_RANK` coordinates. Both were chosen by judgement.
MAX_SQUARE_COLUMNS = 1024
_MAX_FULL_RANK = 64


class ThinSolver(Solver):
    """The solver for thin factors. Every free block must have a penalty.

    `shards` has one shard for each task, in their order, with its `first` targets and its `points` in X. The
    factors of `blocks` refer to `coordinates`. The solver's own columns are those, rotated so that the target
    scatter is diagonal if `first` has one. `open_working_set` makes a working set here or on a cluster.
    """

    _descent: ThinDescent

    def __init__(
        self,
        X: Array,
        shards: list[Shard],
        coordinates: Coordinates,
        blocks: Sequence[Block],
        first: FirstTargets,
        settings: Settings,
        open_working_set: Callable[[list[Shard], Layout], ThinSet],
    ) -> None:
        super().__init__(settings, 0, None)
        self._shards, self._coordinates, self._blocks = shards, coordinates, blocks
        self._rotation: Array | None = None
        if first.scatter is not None:
            self._rotation = principal_rotation(coordinates.scatter_inside(first.scatter))
        self._layout = self._lay_out(X)
        self._working_set = open_working_set(shards, self._layout)
        warm = any(block.factor is not None and not block.frozen for block in blocks)
        self._descent = self._new_descent(Schedule.near_optimum() if warm else Schedule())
        factors, floors = zip(*thread_map(self._start, range(len(blocks)), settings.threads), strict=True)
        self._descent.restart(Factors(list(factors), floors[0]))
        if settings.retarget and any(block.factor is not None for block in blocks):
            # A metric to go on from stands in for the rounds that would have come before the last targets.
            self._retarget(settings.retarget)

    def solved_blocks(self, state: Round) -> list[Block]:
        solved = [
            block if block.frozen and block.factor is not None else replace(block, factor=factor)
            for block, factor in zip(self._blocks, self._outward(state.factors), strict=True)
        ]
        return [replace(solved[0], floor=state.factors.floor), *solved[1:]]

    def _lay_out(self, X: Array) -> Layout:
        """Give each block its frame."""
        common, shared, threads = self._common_frame(X), self._blocks[0], self._settings.threads

        def frame_for(tasks: tuple[int, ...]) -> Frame:
            has_few_rows = len(tasks) == 1 and len(common.rows[tasks[0]]) < common.size
            return SpanFrame(common, tasks[0]) if has_few_rows else common

        tasks = [block.tasks for block in self._blocks]
        has_floor = (shared.factor is None or shared.floor > 0) if shared.frozen else self._rotation is None
        return Layout([common, *thread_map(frame_for, tasks[1:], threads)], tasks, has_floor, threads)

    def _common_frame(self, X: Array) -> Frame:
        """Return all tasks' centred rows in the solver's columns."""
        sources = [shard.points for shard in self._shards]
        ends = np.cumsum([0, *map(len, sources)])
        rows = list(map(np.arange, ends[:-1], ends[1:]))
        if ends[-1] > len(X):  # the tasks label the same rows, so one copy serves them all
            ends, sources = np.array([0, len(X)]), [_kernels.Rows(X, None, sources[0].centre)]
            rows = [shard.task.rows for shard in self._shards]
        coordinates = self._coordinates
        points = np.empty((ends[-1], coordinates.size), X.dtype)
        parts = zip(sources, np.split(points, ends[1:-1]), strict=True)
        if self._rotation is None and coordinates.projection is None:  # a d x d matrix might not fit
            for source, part in parts:
                chosen = X if source.index is None else X[source.index]
                part[:] = (chosen - source.centre) * coordinates.column_scale
        else:
            matrix = coordinates.map_on_columns(self._rotate(np.eye(coordinates.size))).T
            for source, part in parts:
                _kernels.multiply([(source, matrix, part)], self._settings.threads)
        return Frame(points, rows)

    def _start(self, b: int) -> tuple[Array, float]:
        """Return a block's first factor and floor. A factor without columns gets some in the first round."""
        block, layout = self._blocks[b], self._layout
        given = None if block.factor is None else self._inward(b, block.factor)
        empty = np.empty((layout.frames[b].size, 0))
        if block.frozen:
            return (empty, 1) if given is None else (given, block.floor)
        if b > 0 and len(empty) > _MAX_FULL_RANK:
            return empty if given is None else compress_factor(given, SLIGHT_SHARE), 0
        scatter = self._descent.scatters[b]
        # A block of a few tasks has only their share of the target pairs.
        pull_weight = layout.n_rows(block.tasks) / layout.start[-1] * self._descent.pull_weight
        diagonal = starting_diagonal(block, scatter, whitening_diagonal(scatter / max(pull_weight, 1)))
        if b > 0 or not layout.has_floor:
            return full_rank_factor(diagonal, given, block.floor), 0
        floor = float(np.average(diagonal, weights=scatter + block.weight))
        if given is None:
            return empty, floor
        return compress_factor(given), max(block.floor, SLIGHT_SHARE * floor)

    def _new_descent(self, schedule: Schedule) -> ThinDescent:
        return ThinDescent(self._working_set, self._blocks, self._settings.push_weight, schedule)

    def _current_maps(self) -> Factors:
        return self._descent.factors

    def _choose_targets(self, maps: Factors, factors: Factors, schedule: Schedule) -> ThinDescent:
        self._working_set.choose_targets(maps, self._shards[0].targets.shape[1])
        descent = self._new_descent(schedule)
        descent.restart(factors)
        return descent

    def _rotate(self, factor: Array, back: bool = False) -> Array:
        """Turn a factor on the `Coordinates` into one on the solver's columns, or back."""
        if self._rotation is None:
            return factor
        rotation = self._rotation.T if back else self._rotation
        return _kernels.map_rows([_kernels.Rows(rotation)], [factor.T], 1)[0]

    def _inward(self, b: int, factor: Array) -> Array:
        """Turn a factor on the `Coordinates` into one in the frame of block `b`."""
        return self._layout.frames[b].inward(self._rotate(factor))

    def _outward(self, factors: Factors) -> list[Array]:
        """Return all blocks' factors on the `Coordinates`."""

        def convert(b: int) -> Array:
            return self._rotate(self._layout.frames[b].outward(factors.blocks[b]), back=True)

        return thread_map(convert, range(len(self._blocks)), self._settings.threads)

    def _export_maps(self, factors: Factors, target_maps: Factors | None) -> tuple[Any, Any, Any]:
        def convert(inner: Factors) -> list[Array]:
            return [self._coordinates.map_on_columns(factor.T) for factor in self._outward(inner)]

        if target_maps is None:
            return convert(factors), None, (factors.floor, 0)
        return convert(factors), convert(target_maps), (factors.floor, target_maps.floor)

    def _import_maps(self, snapshot: Snapshot) -> tuple[Factors, Factors | None]:
        def convert(maps: Sequence[Array], floor: float) -> Factors:
            stored = zip(range(len(self._blocks)), map(self._coordinates.factor_inside, maps), strict=True)
            return Factors([self._inward(b, factor) for b, factor in stored], floor)

        assert snapshot.floors is not None
        target_maps = snapshot.target_maps and convert(snapshot.target_maps, snapshot.floors[1])
        return convert(snapshot.maps, snapshot.floors[0]), target_maps
