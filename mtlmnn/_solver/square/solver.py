"""Setting square factors up, and reading them back."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ... import _kernels
from ..._utils.arrays import Array
from .. import basis
from ..blocks import Block
from ..descent import Schedule
from ..shards.protocol import Shards
from ..solver import Coordinates, FirstTargets, Round, Settings, Snapshot, Solver
from .descent import SquareDescent
from .objective import Objective

_LEAST_SAMPLE, _SAMPLE_PER_COLUMN, _MOST_THINNING = 4000, 400, 12


class SquareSolver(Solver):
    """Takes shards whose first targets have been chosen. Blocks' factors refer to `coordinates`.

    It works in a rotation of those, after stretching each by `stretch`. That changes the penalties, so
    `stretch` must be all ones if there are any.
    """

    _descent: SquareDescent

    def __init__(
        self,
        shards: Shards,
        coordinates: Coordinates,
        blocks: Sequence[Block],
        first: FirstTargets,
        stretch: Array,
        settings: Settings,
    ) -> None:
        super().__init__(settings, first.retargets, first.maps)
        assert first.scatter is not None
        self._shards, self._coordinates = shards, coordinates
        self._slots, self._slot_blocks = first.slots, first.slot_blocks
        rotation = basis.rotation(coordinates.scatter_inside(first.scatter) * stretch * stretch[:, None])
        self._unrotate, self._rotate = stretch[:, None] * rotation.T, rotation / stretch
        self._basis = coordinates.map_on_columns(self._unrotate.T)
        shards.set_basis(self._basis)
        self._scatter, self._pull_weight = shards.target_scatter(len(self._slot_blocks))
        self._set_blocks(blocks)

    def start_from(self, components: Array) -> None:
        """Starts the only block from a map on the shards' columns, resized to the solver's own start."""
        factor = self._coordinates.factor_inside(components)
        own, given = self._descent.factors[0], self._rotate @ factor
        wanted, found = (np.vdot(self._scatter[0] @ f, f) for f in (own, given))
        if wanted > 0 and found > 0:
            self._set_blocks([replace(self._blocks[0], factor=factor * math.sqrt(wanted / found))])

    def maps_after_one_round(self, kept_share: float) -> Array:
        """Takes one round's steps, with no proof and no thinning. Returns the maps for the next targets,
        whose metric also holds `kept_share` of the starting one."""
        self._descent.schedule.every = 1
        start = self._descent.factors
        self._descent.refresh()
        self._descent.step()
        both = np.concatenate([self._descent.factors, math.sqrt(kept_share) * start], axis=2)
        self._descent.restart(_kernels.cholesky(both @ both.transpose(0, 2, 1), 1).transpose(0, 2, 1))
        return self._present_maps()

    def _set_blocks(self, blocks: Sequence[Block]) -> None:
        d = len(self._unrotate)
        self._blocks = list(blocks)
        self._inner_blocks = [
            replace(block, factor=np.eye(d) if block.frozen else None)
            if block.factor is None
            else replace(block, factor=self._rotate @ block.factor)
            for block in blocks
        ]
        objective = self._objective()
        warm = any(block.weight and block.factor is not None for block in objective.free)
        schedule = Schedule.near_optimum() if warm else Schedule(every=self._thinning())
        self._descent = SquareDescent(
            self._shards, objective, self._start(objective), schedule, self._settings.threads
        )

    def _thinning(self) -> int:
        """The first rounds make do with as many rows as a metric of this size needs."""
        needed = max(_LEAST_SAMPLE, _SAMPLE_PER_COLUMN * len(self._unrotate))
        return max(1, min(int(self._settings.rows_per_task / needed), _MOST_THINNING))

    def _objective(self) -> Objective:
        push_weight, threads = self._settings.push_weight, self._settings.threads
        return Objective(self._inner_blocks, self._slot_blocks, self._scatter, push_weight, threads)

    def _start(self, objective: Objective) -> Array:
        scatters = np.maximum(np.einsum("bii->bi", objective.block_scatter), 0)
        natural = basis.starting_diagonal(
            np.einsum("sii->i", self._scatter).clip(0) / max(self._pull_weight, 1)
        )
        factors = np.zeros(objective.block_scatter.shape)
        for factor, block, scatter in zip(factors, objective.free, scatters, strict=True):
            diagonal = basis.trusted_diagonal(scatter, natural, block.weight, block.identity_prior)
            if block.factor is None:
                np.fill_diagonal(factor, np.sqrt(diagonal))
            else:  # a trace of every direction, since descent cannot regain one that is missing
                square = block.factor @ block.factor.T + np.diag(1e-4 * diagonal)
                factor[:] = _kernels.cholesky(square[None], 1)[0].T
        return factors

    def _choose_targets(self, maps: Array | None, factors: Array, schedule: Schedule) -> None:
        self._shards.choose_targets(self._slots, maps)
        self._target_maps = maps
        self._scatter, self._pull_weight = self._shards.target_scatter(len(self._slot_blocks))
        self._evaluations += self._descent.evaluations
        del self._descent  # its history is the largest thing in the solver
        self._descent = SquareDescent(
            self._shards, self._objective(), factors, schedule, self._settings.threads
        )

    def _present_maps(self) -> Array:
        factors, threads = self._descent.factors, self._settings.threads
        metrics = self._objective().metrics(_kernels.matmul(factors, factors.transpose(0, 2, 1), threads))
        uppers = _kernels.cholesky(metrics, threads)
        return _kernels.matmul(
            uppers, np.broadcast_to(self._basis, (len(uppers), *self._basis.shape)), threads
        )

    def _with_maps(self, snapshot: Snapshot, state: Round) -> Snapshot:
        maps = state.factors.transpose(0, 2, 1) @ self._basis
        return replace(snapshot, maps=maps, target_maps=state.target_maps if state.retargets else None)

    def _maps_of(self, snapshot: Snapshot) -> tuple[Array, Array | None]:
        factors = self._rotate @ self._coordinates.factor_inside(snapshot.maps)
        if factors.shape[1] != factors.shape[2]:  # release 747c2c2 spanned copies and held-out rows too
            factors = _kernels.cholesky(factors @ factors.transpose(0, 2, 1), 1).transpose(0, 2, 1)
        return factors, snapshot.target_maps

    def solved_blocks(self, state: Round) -> list[Block]:
        identity, free = np.eye(len(self._unrotate)), iter(state.factors)
        return [
            replace(block, factor=self._unrotate @ next(free))
            if not block.frozen
            else replace(block, factor=identity if block.factor is None else block.factor)
            for block in self._blocks
        ]
