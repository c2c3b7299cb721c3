"""Descent for one choice of targets, its schedule, and the parts of the lower bound that both solvers use."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from .._utils.arrays import Array
from .blocks import NULL_SHARE, Coverage, damp
from .lbfgs import Lbfgs

# The most steps in a round. Chosen by judgement.
_MAX_STEPS = 400
# While rounds have at most so many steps, the preconditioner is damped. Steps then move slowly along nearly
# constant directions, where the optimum fits noise. A fit with a loose `tol` ends before rounds grow longer,
# and a tight one goes on at full speed. Tuned together with the default penalties, on many data sets.
_MAX_DAMPED_STEPS = 30
# Below this gap the loss is computed in float64. It is a limit of float32, whose noise would hide progress.
_PRECISE_GAP = 3e-4
# The preconditioner takes each row of a factor to have at least this share of the squared norm that it has
# in the largest block. Chosen by judgement, so that fits of many tiny tasks do not diverge.
_MIN_ROW_SHARE = 0.1

FactorsT = TypeVar("FactorsT")


@dataclass
class Schedule:
    """How the next round takes its steps. Checkpoints store these fields by name."""

    smoothing: float = 0.25  # the width over which the hinge's corner is rounded
    steps: int = 8
    precise: bool = False  # whether the loss is computed in float64 rather than float32
    every: int = 1  # only one row in so many can be an impostor, and it counts so many times

    @classmethod
    def near_optimum(cls) -> "Schedule":
        """Return the schedule for a warm start, where one round may be enough."""
        return cls(smoothing=0.2, steps=10)


class ObjectiveValues(NamedTuple):
    """The objective in float64, with three versions of each triple's term, and a way to bound its minimum.

    `bound(wanted, min_useful)` returns a lower bound, and True. It stops improving the bound at `wanted`. If
    a cheap estimate shows that the bound is below `min_useful`, it may return that estimate, and False.
    """

    value: float  # with the true hinge
    smooth: float  # with the smoothed hinge
    lagrangian: float  # with the smoothed hinge's slope times the violation of the margin
    bound: Callable[[float, float], tuple[float, bool]]


class Descent(ABC, Generic[FactorsT]):
    """Runs L-BFGS on the free blocks' factors, bounds the optimum, and adapts the schedule to the gap.

    L-BFGS sees one vector `_x`, which holds the factors with each row divided by its `_row_scales`.

    Attributes
    ----------
    bound : float
        The best lower bound proven for these targets.
    skipped_bound : bool
        Whether the last `certify` only estimated its bound.
    is_solved_in_span : bool
        Whether there is a learned floor, and that `certify` found a small gap within the factors' span.
    evaluations : int
        The number of passes over the working set.
    """

    _x: Array
    _lbfgs: Lbfgs
    _learns_floor = is_solved_in_span = False

    def __init__(self, schedule: Schedule, push_weight: float) -> None:
        self.schedule, self._push_weight = schedule, push_weight
        self.evaluations = 0
        self.bound, self.skipped_bound = 0.0, False
        self._gaps: list[float] = []  # of the rounds since the last stall
        self._last_value = math.inf  # the smoothed objective at the last step
        self._stalled_gap = self._step_gap = 0.0  # for `_add_directions`

    @property
    @abstractmethod
    def factors(self) -> FactorsT:
        """The current factors, as new arrays."""

    @abstractmethod
    def restart(self, factors: FactorsT) -> None:
        """Go on from these factors, with a new preconditioner and an empty L-BFGS memory."""

    @abstractmethod
    def refresh(self, complete: bool = False) -> Coverage:
        """Renew the working set under the current factors, as `WorkingSet.refresh` does."""

    @abstractmethod
    def _value_and_gradient(self, x: Array) -> tuple[float, Array]:
        """Return the smoothed objective over the working set, and its gradient by `x`."""

    @abstractmethod
    def _objective_values(self) -> ObjectiveValues:
        """Evaluate the current factors over the working set."""

    @abstractmethod
    def _add_directions(self, stalled_gap: float, step_gap: float) -> None:
        """Give the factors directions that they lack, if that lowers the objective.

        `step_gap` is the part of the last proven gap that steps could close. `stalled_gap` is the same if
        several rounds have failed to close it, and otherwise 0.
        """

    def step(self, max_steps: int = _MAX_STEPS) -> None:
        """Take one round's steps on the working set."""

        def evaluate(x: Array) -> tuple[float, Array]:
            self._last_value, gradient = self._value_and_gradient(x)
            return self._last_value, gradient

        self._add_directions(self._stalled_gap, self._step_gap)
        self._stalled_gap = self._step_gap = 0.0
        n_steps, noise = min(self.schedule.steps, max_steps), 1e-13 if self.schedule.precise else 1e-6
        with np.errstate(all="ignore"):  # a trial step that overflows is shortened, or given up
            self._x, succeeded = self._lbfgs.minimise(evaluate, self._x, n_steps, noise)
        self.schedule.precise |= not succeeded

    def certify(self, tol: float, to_prove: float = 0, final: bool = False) -> float:
        """Raise `bound`, set the next round's schedule, and return the objective over the working set.

        The bound aims to come within `tol` of that objective, or of a greater one `to_prove`. Unless it is
        the `final` one, a costly bound may be skipped when it could not end the fit.
        """
        value, smooth, lagrangian, find_bound = self._objective_values()
        if not math.isfinite(value):
            raise ValueError(
                "The objective overflows. Bring X and the weights nearer to 1, or set scale='auto'."
            )
        unit = max(value, self._push_weight)
        # The Lagrangian splits the gap in two: the part above it is due to smoothing the hinge, and the part
        # below it to too few steps.
        smoothing_gap = value - lagrangian
        # If smoothing alone rules out stopping, a rough bound is enough to adapt the schedule by.
        wanted = value - (tol * unit if smoothing_gap < tol * unit else 1.5 * smoothing_gap)
        min_useful = -math.inf if final else value - tol * unit
        bound, proven = find_bound(max(wanted, (1 - tol) * to_prove), min_useful)
        step_gap = max(lagrangian - bound, 0) / unit
        self.skipped_bound, self._step_gap = not proven, step_gap if proven else 0
        self.is_solved_in_span = self._learns_floor and proven and not final
        if proven:
            self.bound = max(self.bound, bound)
        self._adapt(smoothing_gap / unit, step_gap, max(smooth - self._last_value, 0) / unit, tol)
        return value

    def estimate_gap(self, tol: float) -> float:
        """Like `certify` on a sample of the impostors, but return the sample's gap and leave `bound` be."""
        proven, self.bound = self.bound, 0.0
        value = self.certify(tol)
        self.bound, gap = proven, (value - self.bound) / max(value, self._push_weight)
        self._gaps.clear()
        return gap

    def _adapt(self, smoothing_gap: float, step_gap: float, new_loss: float, tol: float) -> None:
        """Set the next round's schedule. `new_loss` is what the last search added to the objective."""
        schedule, gap = self.schedule, smoothing_gap + step_gap
        # A sharper hinge slows descent down, so it is sharpened only when smoothing causes much of the gap.
        if smoothing_gap > 0.5 * step_gap and smoothing_gap > 0.4 * tol:
            wanted = max(0.4 * tol, 0.25 * step_gap) / smoothing_gap
            shrink = min(max(math.sqrt(wanted), 0.3), 0.7)
            schedule.smoothing = max(schedule.smoothing * shrink, 1e-12)  # the kernels divide by it
        # If the search found little that was new, the working set is good for a longer round.
        if new_loss < 0.1 * gap:
            was_damped = schedule.steps <= _MAX_DAMPED_STEPS
            schedule.steps = min(math.ceil(1.5 * schedule.steps), _MAX_STEPS)
            if was_damped and schedule.steps > _MAX_DAMPED_STEPS:
                self.restart(self.factors)
        # The fit has stalled if four rounds have not taken a fifth off the gap.
        self._gaps.append(gap)
        stalled = len(self._gaps) > 4 and min(self._gaps[-4:]) > 0.8 * min(self._gaps[:-4])
        schedule.precise |= bool(stalled or gap < _PRECISE_GAP)
        if stalled and step_gap > smoothing_gap:
            self._gaps.clear()
            self._stalled_gap = step_gap  # acted on at the next step, since this round reports these factors

    def _row_scales(self, scatter: Array, weight: float, sq_norms: Array, largest: Array | float) -> Array:
        """Return a block's preconditioner: for each row of its factor, one over the root of the curvature.

        `scatter` is the diagonal of the block's scatter and `weight` its penalty's. `sq_norms` are those of
        the factor's rows, which may grow to about `largest`. All arrays have the shape (d,).
        """
        curvature = scatter + 4 * weight * sq_norms
        damped = damp(curvature, 1)
        if self.schedule.steps <= _MAX_DAMPED_STEPS:
            return damped**-0.5
        negligible = 0 if weight else NULL_SHARE * curvature.max()
        # A small task has no scatter in some directions, and its block may have shrunk to nothing there.
        # That row seems flat, but is steep as soon as it grows towards the size of the other blocks.
        curvature = np.maximum(curvature, np.minimum(4 * weight * _MIN_ROW_SHARE * largest, damped))
        return np.where(curvature > negligible, curvature, damped) ** -0.5


def dual_penalty(eigenvalues: Array, weight: Array | float, identity_prior: Array | bool) -> float:
    """Return what penalised blocks add to the lower bound, given the eigenvalues of their gradients G.

    That is the minimum of <G, M> plus the penalty over all semidefinite M, which docs/methods.md writes as a
    sum of f(eigenvalue). In this form nothing cancels at large weights.
    """
    clipped = np.minimum(eigenvalues, 2 * weight * identity_prior)
    return float(np.sum(clipped * (identity_prior - clipped / (4 * weight))))


class ScaleSearch:
    """Searches for the number s in [0, 1] by which to scale all multipliers to get the best bound.

    Any such s gives a true bound, and the bound is concave in s. Each trial costs eigendecompositions, so a
    search starts where the last one ended.
    """

    def __init__(self) -> None:
        self._shortfall = 0.03  # 1 - s

    def maximise(self, bound_at: Callable[[float], float], wanted: float, finely: bool = False) -> float:
        """Return the best `bound_at(s)` found by moving 1 - s in factors of three, stopping at `wanted`."""
        best = bound_at(1 - self._shortfall)
        for factor in (1 / 3, 3.0):
            moved = False
            while best < wanted and 1e-12 < self._shortfall * factor < 1:
                trial = bound_at(1 - self._shortfall * factor)
                if trial <= best:
                    break
                gain, best, moved = trial - best, trial, True
                self._shortfall *= factor
                if gain < wanted - best:  # gains only shrink from here, so `wanted` is out of reach
                    break
            if moved:
                break
        # Where penalties are slight, the bound rises up to an edge and then plunges. Small steps get nearer.
        for factor in (3**0.5, 3**0.25) if finely else ():
            for shortfall in (self._shortfall / factor, self._shortfall * factor):
                if best < wanted and shortfall < 1 and (trial := bound_at(1 - shortfall)) > best:
                    best, self._shortfall = trial, shortfall
                    break
        return best
