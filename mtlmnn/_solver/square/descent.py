"""Descent on square factors."""

import numpy as np

from ... import _kernels
from ..._utils.arrays import Array
from ..blocks import Coverage, Loss
from ..descent import Descent, ObjectiveValues, Schedule, row_scales
from ..lbfgs import Lbfgs
from ..shards.protocol import Shards
from .certificate import Certificate
from .objective import Objective

_ESCAPE_TRIALS = 8


class SquareDescent(Descent[Array]):
    def __init__(
        self, shards: Shards, objective: Objective, factors: Array, schedule: Schedule, threads: int
    ) -> None:
        super().__init__(schedule, objective.push_weight)
        self._shards, self._objective, self._threads = shards, objective, threads
        self._certificate: Certificate | None = None
        self._lbfgs = Lbfgs(factors.size, threads)
        self._on_sample = schedule.every > 1
        self.restart(factors)

    def restart(self, factors: Array) -> None:
        objective = self._objective
        sizes = np.einsum("bij,bij->bi", factors, factors)
        blocks = zip(np.einsum("bii->bi", objective.block_scatter), objective.weights, sizes, strict=True)
        largest = sizes.max(axis=0)
        self._row_scale = np.array([row_scales(*own, largest, self.schedule) for own in blocks])[:, :, None]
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
        return value, gradient.ravel()

    def refresh(self, complete: bool = False) -> Coverage:
        metrics = self._objective.metrics(self._squares(self.factors))
        return self._shards.refresh(metrics, complete, self.schedule.every)

    def _examine(self) -> ObjectiveValues:
        objective = self._objective
        matrices = self._squares(self.factors)
        metrics = objective.metrics(matrices)
        loss = self._loss(metrics, precise=True)
        rest = objective.without_push(matrices, metrics)

        def evaluate(other: Array) -> Loss:
            return self._loss(objective.metrics(other), precise=True)

        def bound(wanted: float, _: float) -> tuple[float, bool]:
            self._certificate = self._certificate or Certificate(objective, self._threads)
            return self._certificate.bound(matrices, loss, evaluate, wanted, finely=self._on_sample), True

        lagrangian = rest + loss.multipliers + float(np.vdot(loss.gradient, metrics))
        return ObjectiveValues(rest + loss.hinge, rest + loss.smooth, lagrangian, bound)

    def _prepare_steps(self, stalled_at: float, step_gap: float) -> None:
        if stalled_at:
            self._escape(stalled_at)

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
