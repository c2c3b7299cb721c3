"""Rounds of descent and new searches, until the gap is proven."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from .. import _kernels
from .._system.arrays import Array
from . import basis
from .blocks import Block, Coverage
from .descent import Descent, Schedule
from .objective import Objective
from .shards.protocol import Shards


_LEAST_SAMPLE, _SAMPLE_PER_COLUMN, _MOST_THINNING = 4000, 400, 12
# A sample has served once its own gap is this small, or after so many rounds with the last targets.
_SAMPLE_GAP, _MOST_SAMPLE_ROUNDS = 0.15, 4
_STEPS_FOR_A_BOUND = 6


class Coordinates(Protocol):
    """How the blocks' coordinates relate to the shards' columns. The solver knows no more of units."""

    def factor_inside(self, maps: Array) -> Array: ...
    def map_on_columns(self, maps: Array) -> Array: ...
    def scatter_inside(self, scatter: Array) -> Array: ...


@dataclass(frozen=True)
class Settings:
    push_weight: float
    tol: float
    max_iter: int
    retarget: int
    threads: int
    rows_per_task: float


@dataclass(frozen=True)
class FirstTargets:
    slots: list[int]  # these two are from `assign_slots`
    slot_blocks: list[tuple[int, ...]]
    maps: Array | None  # what they were chosen under
    retargets: int  # how many choices they stand for
    scatter: Array  # over all slots, in the shards' columns


@dataclass(frozen=True)
class Round:
    """A fit after one round. The objective is infinite if the round did not see every impostor."""

    number: int
    objective: float
    lower_bound: float
    gap: float
    evaluations: int
    coverage: Coverage
    retargets: int
    schedule: Schedule
    factors: Array = field(repr=False)  # of the free blocks, in the solver's basis
    target_maps: Array | None = field(repr=False)  # what the targets were chosen under


@dataclass(frozen=True)
class Snapshot:
    """What it takes to go on from a round. Its maps are on the shards' columns, so any basis will do."""

    number: int
    retargets: int
    schedule: dict[str, Any]
    maps: Array  # an L for each free block, which is L'L
    target_maps: Array | None  # None while the targets are the first ones

    def converted(self, convert: Callable[[Array], Array]) -> "Snapshot":
        target_maps = None if self.target_maps is None else convert(self.target_maps)
        return replace(self, maps=convert(self.maps), target_maps=target_maps)


class Solver:
    """Takes shards whose first targets have been chosen. Blocks' factors refer to `coordinates`.

    It works in a rotation of those, after stretching each by `stretch`. That changes the penalties, so
    `stretch` must be all ones if there are any.
    """

    best: Round | None = None  # the round with the least objective so far, with the best gap known for it

    def __init__(
        self,
        shards: Shards,
        coordinates: Coordinates,
        blocks: Sequence[Block],
        first: FirstTargets,
        stretch: Array,
        settings: Settings,
    ) -> None:
        self._shards, self._coordinates, self._settings = shards, coordinates, settings
        self._slots, self._slot_blocks = first.slots, first.slot_blocks
        self._target_maps, self._retargets = first.maps, first.retargets
        self._evaluations = 0
        self._searched = False  # whether the working set suits the current factors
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

    def reweigh(self, weights: Sequence[float]) -> None:
        """Goes on from the best round under other weights, with the same targets and working set."""
        assert self.best is not None
        blocks = zip(self._blocks, weights, self.block_factors(self.best), strict=True)
        self._set_blocks([replace(block, weight=weight, factor=factor) for block, weight, factor in blocks])
        self._searched, self.best = True, None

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
        self._descent = Descent(
            self._shards, objective, self._start(objective), schedule, self._settings.threads
        )

    def _thinning(self) -> int:
        """The first rounds make do with as many rows as a metric of this size needs."""
        needed = max(_LEAST_SAMPLE, _SAMPLE_PER_COLUMN * len(self._unrotate))
        return max(1, min(int(self._settings.rows_per_task / needed), _MOST_THINNING))

    def _objective(self) -> Objective:
        return Objective(self._inner_blocks, self._slot_blocks, self._scatter, self._settings.push_weight)

    def _start(self, objective: Objective) -> Array:
        scatters = np.maximum(np.einsum("bii->bi", objective.block_scatter), 0)
        natural = basis.starting_diagonal(
            np.einsum("sii->i", self._scatter).clip(0) / max(self._pull_weight, 1)
        )
        factors = np.zeros(objective.block_scatter.shape)
        for factor, block, scatter in zip(factors, objective.free, scatters, strict=True):
            # Weigh what the data suggest against the prior, each by its curvature.
            trust = (scatter + 1e-6 * (scatter.mean() or 1)) / natural
            share = 1.0 if block.identity_prior else 0.1
            diagonal = (trust * share * natural + block.weight * block.identity_prior) / (
                trust + block.weight
            )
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
        self._descent = Descent(self._shards, self._objective(), factors, schedule, self._settings.threads)

    def _retarget(self) -> None:
        factors, threads = self._descent.factors, self._settings.threads
        metrics = self._objective().metrics(_kernels.matmul(factors, factors.transpose(0, 2, 1), threads))
        uppers = _kernels.cholesky(metrics, threads)
        maps = _kernels.matmul(
            uppers, np.broadcast_to(self._basis, (len(uppers), *self._basis.shape)), threads
        )
        self._choose_targets(maps, factors, self._descent.schedule)
        self._retargets += 1

    def _round(self, number: int, objective: float, coverage: Coverage) -> Round:
        descent = self._descent
        unscaled = Round(
            number,
            objective if coverage.complete else math.inf,
            descent.bound,
            math.inf,
            self._evaluations + descent.evaluations,
            coverage,
            self._retargets,
            replace(descent.schedule),
            descent.factors,
            self._target_maps,
        )
        return self._with_bound(unscaled, descent.bound)

    def _with_bound(self, state: Round, bound: float) -> Round:
        if math.isinf(state.objective):
            return state
        gap = max(state.objective - bound, 0) / max(state.objective, self._settings.push_weight)
        return replace(state, lower_bound=min(bound, state.objective), gap=gap)

    def snapshot(self, state: Round) -> Snapshot:
        maps = state.factors.transpose(0, 2, 1) @ self._basis
        target_maps = state.target_maps if state.retargets else None
        schedule = {name: np.asarray(own).item() for name, own in asdict(state.schedule).items()}
        return Snapshot(state.number, int(state.retargets), schedule, maps, target_maps)

    def restored(self, snapshot: Snapshot) -> Round:
        """A round to `resume` a new solver from. It brings no objective or bound: those are proven anew."""
        known, factors = asdict(Schedule()), self._rotate @ self._coordinates.factor_inside(snapshot.maps)
        if factors.shape[1] != factors.shape[2]:  # release 747c2c2 spanned copies and held-out rows too
            factors = _kernels.cholesky(factors @ factors.transpose(0, 2, 1), 1).transpose(0, 2, 1)
        return replace(
            self._round(snapshot.number, math.inf, Coverage(False, 0, False)),
            retargets=snapshot.retargets,
            schedule=Schedule(**{name: snapshot.schedule.get(name, own) for name, own in known.items()}),
            factors=factors,
            target_maps=snapshot.target_maps if snapshot.retargets else self._target_maps,
        )

    def resume(self, state: Round) -> None:
        """Goes back to a round of this fit, or of the same fit in an earlier process."""
        if state.retargets != self._retargets:
            self._choose_targets(state.target_maps, state.factors, replace(state.schedule))
            self._retargets = state.retargets
        else:
            self._descent.restart(state.factors)
            self._descent.schedule = replace(state.schedule)
        self._descent.bound = max(self._descent.bound, state.lower_bound)

    def rounds(self, done: int = 0) -> Iterator[Round]:
        """Yields each round after the first `done`, until the gap is proven or `max_iter` is reached."""
        settings = self._settings
        if not self._searched:
            self._descent.refresh()
        for number in range(done + 1, settings.max_iter + 1):
            self._descent.step()
            if self._retargets < settings.retarget:
                self._retarget()
            state = self._search_and_prove(number)
            if self.best is None or state.objective <= self.best.objective:
                self.best = state
            self.best = self._with_bound(self.best, self._descent.bound)
            yield state
            if self.best.gap <= settings.tol:
                return

    def _search_and_prove(self, number: int) -> Round:
        descent, tol = self._descent, self._settings.tol
        coverage, on_sample = descent.refresh(), descent.schedule.every > 1
        # A bound is of use only for the last targets, and only beside the true objective.
        last_targets = self._retargets == self._settings.retarget
        if on_sample:
            served = last_targets and coverage.complete and descent.rehearse(_SAMPLE_GAP) <= _SAMPLE_GAP
            if not served and number < self._settings.retarget + _MOST_SAMPLE_ROUNDS:
                return self._round(number, math.inf, replace(coverage, complete=False))
            descent.schedule.every = 1
            coverage = descent.refresh()
        proves = coverage.complete and last_targets
        state = self._round(number, descent.certify(tol) if proves else math.inf, coverage)
        if on_sample and proves and state.gap > tol:
            # The sample's optimum is near the whole one, but its multipliers are not. Any others give a
            # bound too, so a few steps can prove this round without another search.
            descent.step(_STEPS_FOR_A_BOUND)
            descent.certify(tol, state.objective)
            state = replace(state, evaluations=self._evaluations + descent.evaluations)
        return self._with_bound(state, descent.bound)

    def finish(self, state: Round) -> Round:
        """`state` with its true objective and the best gap known for it. The shards then hold its targets."""
        if state.retargets != self._retargets or math.isinf(state.objective):
            self.resume(replace(state, schedule=replace(state.schedule, every=1)))
            coverage = self._descent.refresh(complete=True)
            return self._round(state.number, self._descent.certify(self._settings.tol), coverage)
        return self._with_bound(state, self._descent.bound)

    def block_factors(self, state: Round) -> list[Array]:
        """Every block's factor, in the coordinates that the solver was given."""
        identity, free = np.eye(len(self._unrotate)), iter(state.factors)
        return [
            self._unrotate @ next(free)
            if not block.frozen
            else identity
            if block.factor is None
            else block.factor
            for block in self._blocks
        ]
