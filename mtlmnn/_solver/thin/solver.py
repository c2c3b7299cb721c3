"""Setting thin factors up, and reading them back."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ... import _kernels
from ..._utils.arrays import Array
from ..._utils.runtime import thread_map
from .. import basis
from ..blocks import Block
from ..descent import Schedule
from ..shards.shard import Shard, shaped_rows
from ..solver import Coordinates, FirstTargets, Round, Settings, Snapshot, Solver
from .descent import ThinDescent
from .frames import CommonFrame
from .growth import narrowed
from .layout import Factors, Layout
from .working_set import ThinSet

# Up to this many columns the shared block has full rank. Past it, it is a floor and a thin factor.
MOST_SQUARE = 1024
# Other blocks have full rank up to this size.
_MOST_SMALL = 64
_NEGLIGIBLE = 1e-4


class ThinSolver(Solver):
    """Takes shards in the order of their tasks, with their first targets. All free blocks have a penalty."""

    _descent: ThinDescent

    def __init__(
        self,
        X: Array,
        shards: list[Shard],
        coordinates: Coordinates,
        blocks: Sequence[Block],
        first: FirstTargets,
        settings: Settings,
        open_set: Callable[[list[Shard], Layout], ThinSet],
    ) -> None:
        super().__init__(settings, 0, None)
        self._coordinates, self._k = coordinates, shards[0].targets.shape[1]
        self._rotation = (
            None if first.scatter is None else basis.rotation(coordinates.scatter_inside(first.scatter))
        )
        common, shared = self._common_frame(X, shards), blocks[0]
        has_floor = self._rotation is None
        if shared.frozen:
            has_floor = shared.factor is None or shared.floor > 0
        self._layout = Layout.of(common, blocks, has_floor, settings.threads)
        for shard in shards:
            shard.points = shaped_rows(len(shard.task.rows), 0)
        self._shards, self._working_set = shards, open_set(shards, self._layout)
        self._set_blocks(blocks)
        if settings.retarget and any(block.factor is not None for block in blocks):
            # A metric to go on from stands in for the rounds that would have come before the last targets.
            self._retarget()
            self._retargets = settings.retarget

    def _common_frame(self, X: Array, shards: list[Shard]) -> CommonFrame:
        ends, given = np.cumsum([0, *(len(shard.points) for shard in shards)]), [own.points for own in shards]
        rows = list(map(np.arange, ends[:-1], ends[1:]))
        if ends[-1] > len(X):  # the tasks label the same rows, so one copy serves them all
            ends, given = np.array([0, len(X)]), [_kernels.Rows(X, None, given[0].centre)]
            rows = [shard.task.rows for shard in shards]
        points = np.empty((ends[-1], self._coordinates.size), X.dtype)
        parts = np.split(points, ends[1:-1])
        if self._rotation is None and self._coordinates.projection is None:
            for own, part in zip(given, parts, strict=True):
                part[:] = (
                    (X if own.index is None else X[own.index]) - own.centre
                ) * self._coordinates.column_scale
        else:
            matrix = self._coordinates.map_on_columns(self._turned(np.eye(points.shape[1]))).T
            for own, part in zip(given, parts, strict=True):
                _kernels.multiply([(own, matrix, part)], self._settings.threads)
        return CommonFrame(points, rows)

    def _turned(self, factor: Array, back: bool = False) -> Array:
        if self._rotation is None:
            return factor
        rotation = self._rotation.T if back else self._rotation
        return _kernels.map_rows([_kernels.Rows(rotation)], [factor.T], 1)[0]

    def _new_descent(self, schedule: Schedule) -> ThinDescent:
        return ThinDescent(
            self._working_set, self._shards, self._layout, self._blocks, self._settings.push_weight, schedule
        )

    def _set_blocks(self, blocks: Sequence[Block]) -> None:
        self._blocks = list(blocks)
        warm = any(block.factor is not None and not block.frozen for block in blocks)
        self._descent = self._new_descent(Schedule.near_optimum() if warm else Schedule())
        started = thread_map(self._start, range(len(blocks)), self._settings.threads)
        self._descent.restart(Factors([factor for factor, _ in started], started[0][1]))

    def _start(self, b: int) -> tuple[Array, float]:
        """A block's first factor and floor."""
        block, frame = self._blocks[b], self._layout.frames[b]
        given = None if block.factor is None else frame.inward(self._turned(block.factor))
        if block.frozen:
            return (np.empty((frame.size, 0)), 1) if given is None else (given, block.floor)
        scatter = self._descent.scatters[b]
        # A block of a few tasks has only their share of the pull.
        share = self._layout.n_rows(block.tasks) / self._layout.start[-1]
        natural = basis.starting_diagonal(scatter / max(share * self._descent.pull_weight, 1))
        diagonal = basis.trusted_diagonal(scatter, natural, block.weight, block.identity_prior)
        if self._layout.has_floor and b == 0:
            floor = float(np.average(diagonal, weights=scatter + block.weight))
            if given is None:
                return np.empty((frame.size, 0)), floor
            return narrowed(given), max(block.floor, _NEGLIGIBLE * floor)
        if b > 0 and frame.size > _MOST_SMALL:
            return (np.empty((frame.size, 0)) if given is None else narrowed(given, _NEGLIGIBLE)), 0
        if given is None:
            return np.diag(np.sqrt(diagonal)), 0
        # A trace of every direction, since descent cannot regain one that is missing.
        square = given @ given.T + np.diag(_NEGLIGIBLE * diagonal + block.floor)
        return _kernels.cholesky(square[None], 1)[0].T, 0

    def _choose_targets(self, maps: Factors, factors: Factors, schedule: Schedule) -> None:
        self._evaluations += self._descent.evaluations
        del self._descent  # its history is the largest thing in the solver
        self._working_set.choose_targets(maps, self._k)
        self._target_maps, self._descent = maps, self._new_descent(schedule)
        self._descent.restart(factors)

    def _present_maps(self) -> Factors:
        return self._descent.factors

    def _outward(self, factors: Factors) -> list[Array]:
        def outward(b: int) -> Array:
            return self._turned(self._layout.frames[b].outward(factors.blocks[b]), back=True)

        return thread_map(outward, range(len(self._blocks)), self._settings.threads)

    def solved_blocks(self, state: Round) -> list[Block]:
        blocks = zip(self._blocks, self._outward(state.factors), strict=True)
        solved = [
            replace(block, factor=own) if block.factor is None or not block.frozen else block
            for block, own in blocks
        ]
        return [replace(solved[0], floor=state.factors.floor), *solved[1:]]

    def _saved(self, factors: Factors) -> list[Array]:
        return [self._coordinates.map_on_columns(factor.T) for factor in self._outward(factors)]

    def _loaded(self, maps: Sequence[Array], floor: float) -> Factors:
        factors = (self._turned(self._coordinates.factor_inside(own)) for own in maps)
        return Factors(
            [frame.inward(own) for frame, own in zip(self._layout.frames, factors, strict=True)], floor
        )

    def _with_maps(self, snapshot: Snapshot, state: Round) -> Snapshot:
        targets = state.target_maps if state.retargets else None
        return replace(
            snapshot,
            maps=self._saved(state.factors),
            target_maps=targets and self._saved(targets),
            floors=(state.factors.floor, targets.floor if targets else 0),
        )

    def _maps_of(self, snapshot: Snapshot) -> tuple[Factors, Factors | None]:
        assert snapshot.floors is not None
        targets = snapshot.target_maps and self._loaded(snapshot.target_maps, snapshot.floors[1])
        return self._loaded(snapshot.maps, snapshot.floors[0]), targets
