"""The rounds of a fit: descent and new searches by turns, until the gap is proven to be small."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from .._utils.arrays import Array
from .blocks import Block, Coverage
from .descent import Descent, Schedule

# Rounds on a sample of the impostors end once the sample's own gap is this small, or after so many rounds
# with the last targets. Both were chosen by judgement.
_SAMPLE_GAP = 0.15
_MAX_SAMPLE_ROUNDS = 4
# Beside a floor, the rest of a gap lies in very many weak directions, and to close it is slow and fits noise.
# So from this `tol` on, which is the default, it is enough that the factors are solved within their span.
_LOOSE_TOL = 0.2


class Coordinates(Protocol):
    """The linear map from the shards' columns to the `size` coordinates in which blocks are penalised.

    It multiplies the columns by `column_scale`, and then applies `projection` if there is one.
    """

    @property
    def column_scale(self) -> Array: ...
    @property
    def projection(self) -> Array | None: ...
    @property
    def size(self) -> int: ...
    def factor_inside(self, maps: Array) -> Array:
        """Turn maps on the columns, (..., rank, n_columns), into factors, (..., size, rank)."""

    def map_on_columns(self, maps: Array) -> Array:
        """Turn maps on the coordinates, (..., rank, size), into maps on the columns."""

    def scatter_inside(self, scatter: Array) -> Array:
        """Turn a scatter of the columns into one of the coordinates, (size, size)."""


@dataclass(frozen=True)
class Settings:
    """The estimator's parameters of these names, the number of threads, and the median size of a task."""

    push_weight: float
    tol: float
    max_iter: int
    retarget: int
    threads: int
    rows_per_task: float


@dataclass(frozen=True)
class FirstTargets:
    """What a solver needs to know about the targets that the shards hold when it is made."""

    slots: list[int]  # this and the next are the result of `assign_slots`
    slot_blocks: list[tuple[int, ...]]
    maps: Array | None  # each slot's linear map that they were chosen under; None for the identity
    retargets: int  # how many of the fit's `retarget` new choices they count as
    scatter: Array | None  # their scatter in the shards' columns; None if that would be too large
    sample_size: int | None  # how many of a task's rows can be targets and impostors; None for all


@dataclass(frozen=True)
class Round:
    """The state of a fit after a round. The objective and gap are infinite if the round proved nothing."""

    number: int
    objective: float
    lower_bound: float
    gap: float
    evaluations: int  # of the loss, since the solver was made
    coverage: Coverage
    retargets: int  # how often the targets have been chosen anew
    schedule: Schedule
    factors: Any = field(repr=False)  # in the solver's own form and basis
    target_maps: Any = field(repr=False)  # what the targets were chosen under


@dataclass(frozen=True)
class Snapshot:
    """What a checkpoint stores of a round. It does not depend on the basis that the solver works in.

    `maps` has a matrix L on the shards' columns for each block, which is L'L. For square factors that is one
    array for the free blocks, and `floors` is None. For thin factors it is a list for all blocks.
    """

    number: int
    retargets: int
    schedule: dict[str, Any]
    maps: Any
    target_maps: Any  # None while the targets are the first ones
    floors: tuple[float, float] | None = None  # the shared block's, in `maps` and in `target_maps`

    def converted(self, convert: Callable[[Array], Array]) -> "Snapshot":
        """Return a copy with `convert` applied to each array of maps."""

        def convert_all(maps: Any) -> Any:
            if maps is None:
                return None
            return convert(maps) if self.floors is None else list(map(convert, maps))

        return replace(self, maps=convert_all(self.maps), target_maps=convert_all(self.target_maps))


class Solver(ABC):
    """Runs the rounds of a fit. A subclass sets up `_descent` for its form of factors, and converts them."""

    best: Round | None = None  # the round with the least objective so far, with the best gap known for it
    _descent: Descent[Any]

    def __init__(self, settings: Settings, retargets: int, target_maps: Any) -> None:
        self._settings, self._retargets, self._target_maps = settings, retargets, target_maps
        self._past_evaluations = 0  # by the descents for earlier targets

    @abstractmethod
    def solved_blocks(self, state: Round) -> list[Block]:
        """Return every block with its factor after a round, in the solver's `Coordinates`."""

    @abstractmethod
    def _current_maps(self) -> Any:
        """Return the current metric in the form that `_choose_targets` takes."""

    @abstractmethod
    def _choose_targets(self, maps: Any, factors: Any, schedule: Schedule) -> Descent[Any]:
        """Give the shards their targets under `maps`, and return a descent for those from `factors`."""

    @abstractmethod
    def _export_maps(self, factors: Any, target_maps: Any) -> tuple[Any, Any, Any]:
        """Return a snapshot's `maps`, `target_maps` and `floors`."""

    @abstractmethod
    def _import_maps(self, snapshot: Snapshot) -> tuple[Any, Any]:
        """Return a round's `factors` and `target_maps`."""

    @property
    def is_done(self) -> bool:
        """Whether the gap is within `tol`, as far as it has to be."""
        tol = self._settings.tol
        is_near = tol >= _LOOSE_TOL and self._descent.is_solved_in_span
        return self.best is not None and (self.best.gap <= tol or is_near)

    def rounds(self, done: int = 0) -> Iterator[Round]:
        """Yield each round after the first `done`, until the gap is within `tol` or `max_iter` is reached."""
        settings = self._settings
        self._descent.refresh()
        for number in range(done + 1, settings.max_iter + 1):
            self._descent.step()
            if self._retargets < settings.retarget:
                self._retarget(self._retargets + 1)
            state = self._search_and_prove(number)
            if self.best is None or state.objective <= self.best.objective:
                self.best = state
            self.best = self._with_gap(self.best)
            yield state
            if self.is_done:
                return

    def finish(self, state: Round) -> Round:
        """Return `state` with its true objective and best known gap. The shards then hold its targets."""
        if state.retargets != self._retargets or math.isinf(state.objective) or self._descent.skipped_bound:
            self.resume(replace(state, schedule=replace(state.schedule, every=1)))
            coverage = self._descent.refresh(complete=True)
            return self._record(state.number, self._descent.certify(self._settings.tol, final=True), coverage)
        return self._with_gap(state)

    def resume(self, state: Round) -> None:
        """Go back to a round of this fit, or to one that `restored` has made from a checkpoint."""
        if state.retargets != self._retargets:
            self._replace_descent(state.retargets, state.target_maps, state.factors, replace(state.schedule))
        else:
            self._descent.restart(state.factors)
            self._descent.schedule = replace(state.schedule)
        self._descent.bound = max(self._descent.bound, state.lower_bound)

    def snapshot(self, state: Round) -> Snapshot:
        """Return what a checkpoint needs to store of a round."""
        schedule = {name: np.asarray(value).item() for name, value in asdict(state.schedule).items()}
        maps = self._export_maps(state.factors, state.target_maps if state.retargets else None)
        return Snapshot(state.number, int(state.retargets), schedule, *maps)

    def restored(self, snapshot: Snapshot) -> Round:
        """Return a round to `resume` a new solver from. Its objective and bound have to be proven anew."""
        factors, target_maps = self._import_maps(snapshot)
        # Another release may have stored more or fewer of the schedule's fields.
        known = snapshot.schedule.keys() & asdict(Schedule())
        return replace(
            self._record(snapshot.number, math.inf, Coverage(False, 0, False)),
            retargets=snapshot.retargets,
            schedule=Schedule(**{name: snapshot.schedule[name] for name in known}),
            factors=factors,
            target_maps=target_maps if snapshot.retargets else self._target_maps,
        )

    def _retarget(self, retargets: int) -> None:
        """Choose the targets under the current metric, and count that as choice number `retargets`."""
        self._replace_descent(retargets, self._current_maps(), self._descent.factors, self._descent.schedule)

    def _replace_descent(self, retargets: int, maps: Any, factors: Any, schedule: Schedule) -> None:
        """New targets make a new objective, for which the old descent's memory and bound do not hold."""
        self._past_evaluations += self._descent.evaluations
        del self._descent  # first, because its L-BFGS memory is the largest thing in the solver
        self._descent = self._choose_targets(maps, factors, schedule)
        self._retargets, self._target_maps = retargets, maps

    def _search_and_prove(self, number: int) -> Round:
        """End a round: renew the working set, and compute the objective and a bound if they are of use."""
        descent, settings, tol = self._descent, self._settings, self._settings.tol
        coverage, on_sample = descent.refresh(), descent.schedule.every > 1
        last_targets = self._retargets == settings.retarget
        if on_sample:
            solved = last_targets and coverage.complete and descent.estimate_gap(_SAMPLE_GAP) <= _SAMPLE_GAP
            if not solved and number < settings.retarget + _MAX_SAMPLE_ROUNDS:
                return self._record(number, math.inf, coverage)
            descent.schedule.every = 1
            coverage = descent.refresh()
        # A bound is of use only for the last targets, and only beside the true objective.
        if not (last_targets and coverage.complete):
            return self._record(number, math.inf, coverage)
        state = self._record(number, descent.certify(tol, final=number == settings.max_iter), coverage)
        if on_sample and state.gap > tol:
            # The sample's optimum is near the true one, but its multipliers are not. Any multipliers give a
            # bound, so a few more steps may prove this round's objective without another search.
            for _ in range(3):
                descent.step(max_steps=6)
                descent.certify(tol, state.objective)
                # Only a near miss is worth another try. A wide gap needs a better metric.
                if not tol < self._with_gap(state).gap < 2 * tol:
                    break
            state = self._with_gap(replace(state, evaluations=self._past_evaluations + descent.evaluations))
        return state

    def _record(self, number: int, objective: float, coverage: Coverage) -> Round:
        """Return the current state as a round."""
        descent = self._descent
        state = Round(
            number=number,
            objective=objective,
            lower_bound=descent.bound,
            gap=math.inf,
            evaluations=self._past_evaluations + descent.evaluations,
            coverage=coverage,
            retargets=self._retargets,
            schedule=replace(descent.schedule),
            factors=descent.factors,
            target_maps=self._target_maps,
        )
        return self._with_gap(state)

    def _with_gap(self, state: Round) -> Round:
        """Return `state` with the best bound so far, and the gap that follows from it."""
        if math.isinf(state.objective):
            return state
        bound = min(self._descent.bound, state.objective)
        gap = (state.objective - bound) / max(state.objective, self._settings.push_weight)
        return replace(state, lower_bound=bound, gap=gap)
