"""Setting up square factors, descending on them, and reading them back.

Factors are stacked in an array of shape (n_free, d, d), in the solver's own basis.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ... import _kernels
from ..._utils.arrays import Array
from ..blocks import (
    Block,
    Coverage,
    Loss,
    full_rank_factor,
    principal_rotation,
    starting_diagonal,
    whitening_diagonal,
)
from ..descent import Descent, ObjectiveValues, Schedule
from ..lbfgs import Lbfgs
from ..shards.local import Shards
from ..solver import Coordinates, FirstTargets, Round, Settings, Snapshot, Solver
from .objective import Objective, SquareCertificate


class SquareSolver(Solver):
    """The solver for square factors, on shards whose `first` targets have been chosen.

    The factors of `blocks` refer to `coordinates`. The solver's own basis multiplies those by `stretch`, of
    shape (d,), and then rotates them so that the target scatter is diagonal. Stretching would change the
    penalties, so `stretch` must be all ones if there are any.
    """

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
        self._shards, self._coordinates, self._first = shards, coordinates, first
        rotation = principal_rotation(coordinates.scatter_inside(first.scatter) * stretch * stretch[:, None])
        # These two take a factor out of the solver's basis and into it.
        self._outward, self._inward = stretch[:, None] * rotation.T, rotation / stretch
        self._basis = coordinates.map_on_columns(self._outward.T)
        shards.set_basis(self._basis)
        self._scatter, self._pull_weight = shards.target_scatter(len(first.slot_blocks))
        self._start(blocks)

    def start_from(self, components: Array) -> None:
        """Start the only block from a map of shape (rank, n_columns), resized to the usual first pull."""
        factor = self._coordinates.factor_inside(components)
        usual, given = self._descent.factors[0], self._inward @ factor
        usual_pull, given_pull = (np.vdot(self._scatter[0] @ start, start) for start in (usual, given))
        if usual_pull > 0 and given_pull > 0:
            self._start([replace(self._blocks[0], factor=factor * math.sqrt(usual_pull / given_pull))])

    def maps_after_one_round(self, kept_share: float) -> Array:
        """Take one round's steps for the pilot, without a bound, and return maps to choose targets under.

        They have the shape (n_slots, d, n_columns). Their metric includes `kept_share` of the starting one.
        """
        self._descent.schedule.every = 1
        start = self._descent.factors
        self._descent.refresh()
        self._descent.step()
        both = np.concatenate([self._descent.factors, math.sqrt(kept_share) * start], axis=2)
        self._descent.restart(_as_square(both))
        return self._current_maps()

    def solved_blocks(self, state: Round) -> list[Block]:
        identity, free = np.eye(len(self._outward)), iter(state.factors)
        return [
            replace(block, factor=self._outward @ next(free))
            if not block.frozen
            else replace(block, factor=identity if block.factor is None else block.factor)
            for block in self._blocks
        ]

    def _start(self, blocks: Sequence[Block]) -> None:
        """Set up the first descent, from the blocks' factors where they have any."""
        self._blocks, d = blocks, len(self._outward)
        self._rotated_blocks = [
            replace(block, factor=np.eye(d) if block.frozen else None)
            if block.factor is None
            else replace(block, factor=self._inward @ block.factor)
            for block in blocks
        ]
        objective = self._new_objective()
        scatters = np.maximum(np.einsum("bii->bi", objective.block_scatter), 0)
        whitening = whitening_diagonal(np.einsum("sii->i", self._scatter).clip(0) / max(self._pull_weight, 1))
        factors = np.empty(objective.block_scatter.shape)
        for factor, block, scatter in zip(factors, objective.free, scatters, strict=True):
            factor[:] = full_rank_factor(starting_diagonal(block, scatter, whitening), block.factor)
        warm = any(block.weight and block.factor is not None for block in objective.free)
        schedule = Schedule.near_optimum() if warm else Schedule(every=self._thinning())
        self._descent = SquareDescent(self._shards, objective, factors, schedule, self._settings.push_weight)

    def _thinning(self) -> int:
        """Return the first rounds' `Schedule.every`, which leaves as many rows as a metric needs.

        That is taken to be 400 for each column and at least 4,000, but no less than a twelfth of a task.
        """
        n_needed = max(4000, 400 * len(self._outward))
        return max(1, min(int(self._settings.rows_per_task / n_needed), 12))

    def _new_objective(self) -> Objective:
        return Objective(self._rotated_blocks, self._first.slot_blocks, self._scatter, self._settings.threads)

    def _choose_targets(self, maps: Array | None, factors: Array, schedule: Schedule) -> "SquareDescent":
        self._shards.choose_targets(self._first.slots, maps, self._first.sample_size)
        self._scatter, self._pull_weight = self._shards.target_scatter(len(self._scatter))
        objective = self._new_objective()
        return SquareDescent(self._shards, objective, factors, schedule, self._settings.push_weight)

    def _current_maps(self) -> Array:
        threads = self._settings.threads
        metrics = self._new_objective().metrics(_gram(self._descent.factors, threads))
        bases = np.broadcast_to(self._basis, (len(metrics), *self._basis.shape))
        return _kernels.matmul(_kernels.cholesky(metrics, threads), bases, threads)

    def _export_maps(self, factors: Array, target_maps: Array | None) -> tuple[Array, Array | None, None]:
        return factors.transpose(0, 2, 1) @ self._basis, target_maps, None

    def _import_maps(self, snapshot: Snapshot) -> tuple[Array, Array | None]:
        factors = self._inward @ self._coordinates.factor_inside(snapshot.maps)
        # A checkpoint of release 747c2c2 may span more directions: those of copies and held-out rows too.
        return factors if factors.shape[1] == factors.shape[2] else _as_square(factors), snapshot.target_maps


class SquareDescent(Descent[Array]):
    """Descent on a stack of square factors. The shards see only the metrics that those add up to."""

    def __init__(
        self, shards: Shards, objective: Objective, factors: Array, schedule: Schedule, push_weight: float
    ) -> None:
        super().__init__(schedule, push_weight)
        self._shards, self._objective, self._threads = shards, objective, objective.threads
        self._lbfgs = Lbfgs(factors.size, self._threads)
        self._began_on_sample = schedule.every > 1
        self.restart(factors)

    @property
    def factors(self) -> Array:
        return self._factors_at(self._x)

    def restart(self, factors: Array) -> None:
        scatters = np.einsum("bii->bi", self._objective.block_scatter)
        sq_norms = np.einsum("bij,bij->bi", factors, factors)
        blocks, largest = zip(scatters, self._objective.weights, sq_norms, strict=True), sq_norms.max(axis=0)
        self._scales = np.array([self._row_scales(*block, largest) for block in blocks])[:, :, None]
        self._x = (factors / self._scales).ravel()
        self._lbfgs.forget()

    def refresh(self, complete: bool = False) -> Coverage:
        metrics = self._objective.metrics(_gram(self.factors, self._threads))
        return self._shards.refresh(metrics, complete, self.schedule.every)

    def _factors_at(self, x: Array) -> Array:
        return x.reshape(self._objective.block_scatter.shape) * self._scales

    def _loss(self, metrics: Array, precise: bool = True) -> Loss:
        self.evaluations += 1
        return self._shards.evaluate(metrics, self.schedule.smoothing, self._push_weight, precise)

    def _smooth_objective(self, matrices: Array, precise: bool = True) -> tuple[float, Array]:
        """Return the smoothed objective at these free blocks, and its gradient by them."""
        metrics = self._objective.metrics(matrices)
        loss = self._loss(metrics, precise)
        gradient = self._objective.sum_by_block(loss.gradient)
        return loss.smooth + self._objective.without_push(matrices, metrics, gradient), gradient

    def _value_and_gradient(self, x: Array) -> tuple[float, Array]:
        factors = self._factors_at(x)
        value, by_matrices = self._smooth_objective(_gram(factors, self._threads), self.schedule.precise)
        gradient = _kernels.matmul(by_matrices, factors, self._threads)
        gradient *= 2 * self._scales
        return value, gradient.ravel()

    @cached_property
    def _certificate(self) -> SquareCertificate:
        return SquareCertificate(self._objective)

    def _objective_values(self) -> ObjectiveValues:
        objective, matrices = self._objective, _gram(self.factors, self._threads)
        metrics = objective.metrics(matrices)
        loss, rest = self._loss(metrics), objective.without_push(matrices, metrics)

        def loss_at(other: Array) -> Loss:
            return self._loss(objective.metrics(other))

        def bound(wanted: float, min_useful: float) -> tuple[float, bool]:
            # On rows that are many enough to be sampled, a finer search costs far less than another round.
            return self._certificate.bound(matrices, loss, loss_at, wanted, self._began_on_sample), True

        lagrangian = rest + loss.multipliers + float(np.vdot(loss.gradient, metrics))
        return ObjectiveValues(rest + loss.hinge, rest + loss.smooth, lagrangian, bound)

    def _add_directions(self, stalled_gap: float, step_gap: float) -> None:
        if stalled_gap:
            self._escape(stalled_gap)

    def _escape(self, gap: float) -> None:
        """Leave a saddle point, by adding a little along each negative eigenvector of the blocks' gradients.

        Steps cannot do so, because a factor has no gradient along a direction that it has lost.
        """
        matrices = _gram(self.factors, self._threads)
        value, gradient = self._smooth_objective(matrices)
        outer_scales = self._scales * self._scales.transpose(0, 2, 1)
        values, vectors = np.linalg.eigh(gradient * outer_scales)
        if values.min() >= 0:
            return
        amounts = np.minimum(values, 0) / values.min() * min(gap, 0.1) * (self._x @ self._x) / values.size
        added = (vectors * amounts[:, None, :]) @ vectors.transpose(0, 2, 1) * outer_scales
        for _ in range(8):  # ever smaller additions, until one lowers the objective
            trial = matrices + added
            if self._smooth_objective(trial)[0] < value:
                self.restart(_kernels.cholesky(trial, self._threads).transpose(0, 2, 1))
                return
            added /= 10


def _gram(factors: Array, threads: int) -> Array:
    """Return F F' for each factor F of a stack."""
    return _kernels.matmul(factors, factors.transpose(0, 2, 1), threads)


def _as_square(factors: Array) -> Array:
    """Return square factors of the same blocks as these, which may have any number of columns."""
    return _kernels.cholesky(factors @ factors.transpose(0, 2, 1), 1).transpose(0, 2, 1)
