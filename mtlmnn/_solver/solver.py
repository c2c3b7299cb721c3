"""Rounds of descent and new searches, until the gap is proven."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from .._utils.arrays import Array
from .blocks import Block, Coverage
from .descent import Descent, Schedule

# A sample has served once its own gap is this small, or after so many rounds with the last targets.
_SAMPLE_GAP, _MOST_SAMPLE_ROUNDS = 0.15, 4
_STEPS_FOR_A_BOUND, _TRIES_FOR_A_BOUND = 6, 3


class Coordinates(Protocol):
    """How the blocks' coordinates relate to the shards' columns. The solver knows no more of units."""

    @property
    def column_scale(self) -> Array: ...
    @property
    def projection(self) -> Array | None: ...
    @property
    def size(self) -> int: ...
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
    scatter: Array | None  # over all slots, in the shards' columns; None if there are too many of those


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
    factors: Any = field(repr=False)  # of the free blocks, in the solver's basis
    target_maps: Any = field(repr=False)  # what the targets were chosen under


@dataclass(frozen=True)
class Snapshot:
    """What it takes to go on from a round. Its maps are on the shards' columns, so any basis will do."""

    number: int
    retargets: int
    schedule: dict[str, Any]
    maps: Any  # an L for each free block, which is L'L: a stack, or for thin factors a list of all blocks'
    target_maps: Any  # None while the targets are the first ones
    floors: tuple[float, float] | None = None  # of those two, if they are thin

    def converted(self, convert: Callable[[Array], Array]) -> "Snapshot":
        def each(maps: Any) -> Any:
            return (
                None if maps is None else convert(maps) if self.floors is None else list(map(convert, maps))
            )

        return replace(self, maps=each(self.maps), target_maps=each(self.target_maps))


class Solver(ABC):
    """The rounds of a fit, whatever form its blocks have. Their factors refer to some `Coordinates`."""

    best: Round | None = None  # the round with the least objective so far, with the best gap known for it
    _blocks: list[Block]
    _descent: Descent[Any]

    def __init__(self, settings: Settings, retargets: int, target_maps: Any) -> None:
        self._settings, self._retargets, self._target_maps = settings, retargets, target_maps
        self._evaluations = 0
        self._searched = False  # whether the working set suits the current factors

    @abstractmethod
    def solved_blocks(self, state: Round) -> list[Block]:
        """Every block with its factor, in the coordinates that the solver was given."""

    @abstractmethod
    def _set_blocks(self, blocks: Sequence[Block]) -> None: ...

    @abstractmethod
    def _present_maps(self) -> Any:
        """What targets would now be chosen under."""

    @abstractmethod
    def _choose_targets(self, maps: Any, factors: Any, schedule: Schedule) -> None: ...

    @abstractmethod
    def _with_maps(self, snapshot: Snapshot, state: Round) -> Snapshot: ...

    @abstractmethod
    def _maps_of(self, snapshot: Snapshot) -> tuple[Any, Any]:
        """Its factors, and what its targets were chosen under."""

    def reweigh(self, weights: Sequence[float]) -> None:
        """Goes on from the best round under other weights, with the same targets and working set."""
        assert self.best is not None
        blocks = zip(self.solved_blocks(self.best), weights, strict=True)
        self._set_blocks([replace(block, weight=weight) for block, weight in blocks])
        self._searched, self.best = True, None

    def _retarget(self) -> None:
        self._choose_targets(self._present_maps(), self._descent.factors, self._descent.schedule)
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
        schedule = {name: np.asarray(own).item() for name, own in asdict(state.schedule).items()}
        return self._with_maps(Snapshot(state.number, int(state.retargets), schedule, None, None), state)

    def restored(self, snapshot: Snapshot) -> Round:
        """A round to `resume` a new solver from. It brings no objective or bound: those are proven anew."""
        known, (factors, target_maps) = asdict(Schedule()), self._maps_of(snapshot)
        return replace(
            self._round(snapshot.number, math.inf, Coverage(False, 0, False)),
            retargets=snapshot.retargets,
            schedule=Schedule(**{name: snapshot.schedule.get(name, own) for name, own in known.items()}),
            factors=factors,
            target_maps=target_maps if snapshot.retargets else self._target_maps,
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
            served = last_targets and coverage.complete and descent.estimate_gap(_SAMPLE_GAP) <= _SAMPLE_GAP
            if not served and number < self._settings.retarget + _MOST_SAMPLE_ROUNDS:
                return self._round(number, math.inf, replace(coverage, complete=False))
            descent.schedule.every = 1
            coverage = descent.refresh()
        proves = coverage.complete and last_targets
        state = self._round(
            number,
            descent.certify(tol, final=number == self._settings.max_iter) if proves else math.inf,
            coverage,
        )
        if on_sample and proves and state.gap > tol:
            # The sample's optimum is near the whole one, but its multipliers are not. Any others give a
            # bound too, so a few steps can prove this round without another search.
            for _ in range(_TRIES_FOR_A_BOUND):
                descent.step(_STEPS_FOR_A_BOUND)
                descent.certify(tol, state.objective)
                # Only a near miss is worth more steps. A wide gap needs a better metric.
                if not tol < self._with_bound(state, descent.bound).gap < 2 * tol:
                    break
            state = replace(state, evaluations=self._evaluations + descent.evaluations)
        return self._with_bound(state, descent.bound)

    def finish(self, state: Round) -> Round:
        """`state` with its true objective and the best gap known for it. The shards then hold its targets."""
        if state.retargets != self._retargets or math.isinf(state.objective) or self._descent.owes_a_bound:
            self.resume(replace(state, schedule=replace(state.schedule, every=1)))
            coverage = self._descent.refresh(complete=True)
            return self._round(state.number, self._descent.certify(self._settings.tol, final=True), coverage)
        return self._with_bound(state, self._descent.bound)
