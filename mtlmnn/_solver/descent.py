"""Descent on the blocks' factors for one choice of targets, with the schedule that steers it."""

import math
from dataclasses import dataclass

import numpy as np

from .. import _kernels
from .._system.arrays import Array
from .basis import NULL, damped
from .blocks import Coverage, Loss
from .certificate import Certificate
from .lbfgs import Lbfgs
from .objective import Objective
from .shards.protocol import Shards

_FIRST_STEPS = 8
_MAX_STEPS = 400
# Short rounds move slowly along near-constant directions, where the optimum fits noise. A loose fit ends
# before rounds grow past this length; a tight one then takes all directions at full speed.
_CAUTIOUS_STEPS = 30
# Below this gap, or on a stall, float32's noise would hide progress.
_PRECISE_GAP = 3e-4
_LEAST_SMOOTHING = 1e-12
_GROWN_SHARE = 0.1
_ESCAPE_TRIALS = 8


@dataclass
class Schedule:
    """All that a fit needs, beside its factors and targets, to go on where it stopped."""

    smoothing: float = 0.5
    steps: int = _FIRST_STEPS
    precise: bool = False
    every: int = 1  # one in so many rows stands for all as an impostor

    @classmethod
    def near_optimum(cls) -> "Schedule":
        """For a start from a like problem's answer, where one round may be enough."""
        return cls(smoothing=0.2, steps=10)


class Descent:
    """Writes each free block as B B' and runs L-BFGS on the rows of B, scaled to like curvature."""

    def __init__(
        self, shards: Shards, objective: Objective, factors: Array, schedule: Schedule, threads: int
    ) -> None:
        self._shards, self._objective, self._threads = shards, objective, threads
        self._certificate: Certificate | None = None
        self._lbfgs = Lbfgs(factors.size, threads)
        self.schedule = schedule
        self.evaluations = 0
        self.bound, self.after_sample = 0.0, schedule.every > 1
        self._gaps: list[float] = []
        self._smooth_value = math.inf
        self._stalled_at = 0.0
        self.restart(factors)

    def restart(self, factors: Array) -> None:
        objective = self._objective
        sizes = np.einsum("bij,bij->bi", factors, factors)
        curvature = np.einsum("bii->bi", objective.block_scatter) + 4 * objective.weights[:, None] * sizes
        cautious = np.array([damped(row, 1) for row in curvature])
        if self.schedule.steps > _CAUTIOUS_STEPS:
            least = np.where(objective.weights > 0, 0, NULL * curvature.max(axis=1))
            # A small task has no scatter in some directions, and its block may have shrunk to nothing there.
            # That row seems flat, but is steep as soon as it grows towards the size of the other blocks.
            grown = 4 * objective.weights[:, None] * _GROWN_SHARE * sizes.max(axis=0)
            curvature = np.maximum(curvature, np.minimum(grown, cautious))
            cautious = np.where(curvature > least[:, None], curvature, cautious)
        self._row_scale = cautious[:, :, None] ** -0.5
        self._x = (factors / self._row_scale).ravel()
        self._shape = factors.shape
        self._lbfgs.forget()

    @property
    def factors(self) -> Array:
        return self._x.reshape(self._shape) * self._row_scale

    def _squares(self, factors: Array) -> Array:
        return _kernels.matmul(factors, factors.transpose(0, 2, 1), self._threads)

    def _loss(self, metrics: Array, precise: bool) -> Loss:
        self.evaluations += 1
        return self._shards.evaluate(metrics, self.schedule.smoothing, self._objective.push_weight, precise)

    def _value_and_gradient(self, x: Array) -> tuple[float, Array]:
        factors = x.reshape(self._shape) * self._row_scale
        matrices = self._squares(factors)
        metrics = self._objective.metrics(matrices)
        loss = self._loss(metrics, self.schedule.precise)
        by_block = self._objective.by_block(loss.gradient)
        value = loss.smooth + self._objective.without_push(matrices, metrics, by_block)
        gradient = _kernels.matmul(by_block, factors, self._threads)
        gradient *= 2 * self._row_scale
        self._smooth_value = value
        return value, gradient.ravel()

    def refresh(self, complete: bool = False) -> Coverage:
        metrics = self._objective.metrics(self._squares(self.factors))
        return self._shards.refresh(metrics, complete, self.schedule.every)

    def step(self, most: int = _MAX_STEPS) -> None:
        """One round's steps on the working set."""
        if self._stalled_at:
            self._escape(self._stalled_at)
            self._stalled_at = 0.0
        noise = 1e-13 if self.schedule.precise else 1e-6
        with np.errstate(all="ignore"):  # a trial step that overflows is shortened, or given up
            self._x, finished = self._lbfgs.minimise(
                self._value_and_gradient, self._x, min(self.schedule.steps, most), noise
            )
        self.schedule.precise |= not finished

    def certify(self, tol: float, to_prove: float = 0) -> float:
        """Raises `bound`, sets the next round's schedule, and returns the objective over the working set.

        The bound is for that objective, or for a greater one `to_prove`.
        """
        objective = self._objective
        self._certificate = self._certificate or Certificate(objective, self._threads)
        matrices = self._squares(self.factors)
        metrics = objective.metrics(matrices)
        loss = self._loss(metrics, precise=True)
        rest = objective.without_push(matrices, metrics)
        value = rest + loss.hinge
        if not math.isfinite(value):
            raise ValueError(
                "The objective overflows. Bring X and the weights nearer to 1, or set scale='auto'."
            )
        unit = max(value, objective.push_weight)
        # The gap comes from smoothing the hinge and from too few steps, and this value parts the two.
        lagrangian = rest + loss.multipliers + float(np.vdot(loss.gradient, metrics))
        smoothing_gap = value - lagrangian
        # If smoothing alone rules out stopping, a rough bound is enough to steer by.
        wanted = value - (tol * unit if smoothing_gap < tol * unit else 1.5 * smoothing_gap)
        wanted = max(wanted, (1 - tol) * to_prove)
        bound = self._certificate.bound(
            matrices, loss, lambda other: self._loss(objective.metrics(other), precise=True), wanted, self.after_sample
        )
        self.bound = max(self.bound, bound)
        step_gap = max(lagrangian - bound, 0)
        late = max(rest + loss.smooth - self._smooth_value, 0)
        self._adapt(smoothing_gap / unit, step_gap / unit, late / unit, tol)
        return value

    def rehearse(self, tol: float) -> float:
        """As `certify` for a sample of the impostors, whose bound proves nothing. Returns the sample's own gap."""
        proven, self.bound = self.bound, 0.0
        value = self.certify(tol)
        self.bound, gap = proven, (value - self.bound) / max(value, self._objective.push_weight)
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

    def _escape(self, gap: float) -> None:
        """A factor cannot grow along a direction that it has lost. Add a little of each, if that helps."""
        objective = self._objective
        matrices = self._squares(self.factors)
        metrics = objective.metrics(matrices)
        loss = self._loss(metrics, precise=True)
        gradient = objective.by_block(loss.gradient)
        value = loss.smooth + objective.without_push(matrices, metrics, gradient)
        outer_scale = self._row_scale * self._row_scale.transpose(0, 2, 1)
        values, vectors = np.linalg.eigh(gradient * outer_scale)
        if values.min() >= 0:
            return
        amounts = np.minimum(values, 0) / values.min() * min(gap, 0.1) * (self._x @ self._x) / values.size
        added = (vectors * amounts[:, None, :]) @ vectors.transpose(0, 2, 1) * outer_scale
        for _ in range(_ESCAPE_TRIALS):
            trial = matrices + added
            metrics = objective.metrics(trial)
            if self._loss(metrics, precise=True).smooth + objective.without_push(trial, metrics) < value:
                self.restart(_kernels.cholesky(trial, self._threads).transpose(0, 2, 1))
                return
            added /= 10
