"""Descent on the blocks' factors for one choice of targets, with the schedule that steers it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from .._utils.arrays import Array
from .basis import NULL, damped
from .blocks import Coverage
from .lbfgs import Lbfgs

_FIRST_STEPS = 8
_MAX_STEPS = 400
# Short rounds move slowly along near-constant directions, where the optimum fits noise. A loose fit ends
# before rounds grow past this length; a tight one then takes all directions at full speed.
_CAUTIOUS_STEPS = 30
# Below this gap, or on a stall, float32's noise would hide progress.
_PRECISE_GAP = 3e-4
_LEAST_SMOOTHING = 1e-12
_GROWN_SHARE = 0.1

Factors = TypeVar("Factors")


@dataclass
class Schedule:
    """All that a fit needs, beside its factors and targets, to go on where it stopped."""

    smoothing: float = 0.25
    steps: int = _FIRST_STEPS
    precise: bool = False
    every: int = 1  # one in so many rows stands for all as an impostor

    @classmethod
    def near_optimum(cls) -> "Schedule":
        """For a start from a like problem's answer, where one round may be enough."""
        return cls(smoothing=0.2, steps=10)


class ObjectiveValues(NamedTuple):
    """The objective in float64, with the true hinge, the smoothed one, and multipliers times violations."""

    value: float
    smooth: float
    lagrangian: float
    # From those multipliers. It takes the bound that would be enough to steer by, and the least that is of
    # use as a proof. Below that one it may give an estimate from above, and then says False.
    bound: Callable[[float, float], tuple[float, bool]]


def row_scales(
    scatter: Array, weight: float, sizes: Array, largest: Array | float, schedule: Schedule
) -> Array:
    """What brings a factor's rows to like curvature. `sizes` are their squares, and may reach `largest`."""
    curvature = scatter + 4 * weight * sizes
    cautious = damped(curvature, 1)
    if schedule.steps <= _CAUTIOUS_STEPS:
        return cautious**-0.5
    least = 0 if weight else NULL * curvature.max()
    # A small task has no scatter in some directions, and its block may have shrunk to nothing there.
    # That row seems flat, but is steep as soon as it grows towards the size of the other blocks.
    curvature = np.maximum(curvature, np.minimum(4 * weight * _GROWN_SHARE * largest, cautious))
    return np.where(curvature > least, curvature, cautious) ** -0.5


class Descent(ABC, Generic[Factors]):
    """Writes each free block as B B' and runs L-BFGS on the rows of B, scaled to like curvature."""

    _x: Array
    _lbfgs: Lbfgs

    def __init__(self, schedule: Schedule, push_weight: float) -> None:
        self.schedule, self._push_weight = schedule, push_weight
        self.evaluations = 0
        self.bound, self.owes_a_bound = 0.0, False
        self._gaps: list[float] = []
        self._smooth_value = math.inf
        self._stalled_at = self._step_gap = 0.0

    @property
    @abstractmethod
    def factors(self) -> Factors: ...

    @abstractmethod
    def restart(self, factors: Factors) -> None: ...

    @abstractmethod
    def refresh(self, complete: bool = False) -> Coverage: ...

    @abstractmethod
    def _value_and_gradient(self, x: Array) -> tuple[float, Array]: ...

    @abstractmethod
    def _examine(self) -> ObjectiveValues: ...

    @abstractmethod
    def _prepare_steps(self, stalled_at: float, step_gap: float) -> None:
        """May add directions. `step_gap` is what steps could close, and `stalled_at` what they fail to."""

    def step(self, most: int = _MAX_STEPS) -> None:
        """One round's steps on the working set."""

        def evaluate(x: Array) -> tuple[float, Array]:
            self._smooth_value, gradient = self._value_and_gradient(x)
            return self._smooth_value, gradient

        self._prepare_steps(self._stalled_at, self._step_gap)
        self._stalled_at = self._step_gap = 0.0
        noise = 1e-13 if self.schedule.precise else 1e-6
        with np.errstate(all="ignore"):  # a trial step that overflows is shortened, or given up
            self._x, finished = self._lbfgs.minimise(evaluate, self._x, min(self.schedule.steps, most), noise)
        self.schedule.precise |= not finished

    def certify(self, tol: float, to_prove: float = 0, final: bool = False) -> float:
        """Raises `bound`, sets the next round's schedule, and returns the objective over the working set.

        The bound is for that objective, or for a greater one `to_prove`. Unless it is the `final` one, it may
        be left out where it could not end the fit.
        """
        exam = self._examine()
        if not math.isfinite(value := exam.value):
            raise ValueError(
                "The objective overflows. Bring X and the weights nearer to 1, or set scale='auto'."
            )
        unit = max(value, self._push_weight)
        # The gap comes from smoothing the hinge and from too few steps, and the Lagrangian parts the two.
        smoothing_gap = value - exam.lagrangian
        # If smoothing alone rules out stopping, a rough bound is enough to steer by.
        wanted = value - (tol * unit if smoothing_gap < tol * unit else 1.5 * smoothing_gap)
        bound, proven = exam.bound(
            max(wanted, (1 - tol) * to_prove), -math.inf if final else value - tol * unit
        )
        self.bound = max(self.bound, bound) if proven else self.bound
        step_gap = max(exam.lagrangian - bound, 0) / unit
        self._step_gap, self.owes_a_bound = step_gap if proven else 0, not proven
        late = max(exam.smooth - self._smooth_value, 0)
        self._adapt(smoothing_gap / unit, step_gap, late / unit, tol)
        return value

    def estimate_gap(self, tol: float) -> float:
        """As `certify` for a sample of the impostors, whose bound proves nothing. Returns its own gap."""
        proven, self.bound = self.bound, 0.0
        value = self.certify(tol)
        self.bound, gap = proven, (value - self.bound) / max(value, self._push_weight)
        self._gaps.clear()
        return gap

    def _adapt(self, smoothing_gap: float, step_gap: float, late: float, tol: float) -> None:
        schedule, gap = self.schedule, smoothing_gap + step_gap
        if smoothing_gap > 0.5 * step_gap and smoothing_gap > 0.4 * tol:
            wanted = max(0.4 * tol, 0.25 * step_gap) / smoothing_gap
            shrink = min(max(math.sqrt(wanted), 0.3), 0.7)
            schedule.smoothing = max(schedule.smoothing * shrink, _LEAST_SMOOTHING)
        if late < 0.1 * gap:
            was_cautious = schedule.steps <= _CAUTIOUS_STEPS
            schedule.steps = min(math.ceil(1.5 * schedule.steps), _MAX_STEPS)
            if was_cautious and schedule.steps > _CAUTIOUS_STEPS:
                self.restart(self.factors)
        self._gaps.append(gap)
        stalled = len(self._gaps) > 4 and min(self._gaps[-4:]) > 0.8 * min(self._gaps[:-4])
        schedule.precise |= bool(stalled or gap < _PRECISE_GAP)
        if stalled and step_gap > smoothing_gap:
            self._gaps.clear()
            self._stalled_at = step_gap  # the factors stay as they were certified until the next step
