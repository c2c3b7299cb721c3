"""The Gaussian process, conditioned on the training rows.

The rows are *landmarks*, which bear on every query, or lie in blocks, of which a query uses one. Up to a few
thousand rows all are landmarks, and the result is exact. Past that, blocks are taken to be independent given
the shared function at a sample of landmarks, which all rows help to estimate. That is Snelson and
Ghahramani's partially independent conditional. A task that is added later gets blocks of its own.

An unseen task tends to resemble the known ones whose rows lie near its own, which the shared function does
not show. So it gets the mean of that function and of a *pooled* one, for which the tasks' terms are noise.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from .._data.labels import RowsByTask, group_rows
from .._rules.kernel_system import KernelSystem
from .._utils.arrays import Array, batches
from .._utils.cache import Cache
from .._utils.runtime import thread_map, thread_sum
from .columns import ColumnMap
from .kernel import Kernel, Points
from .residuals import HeldOut
from .rows import TrainingRows, nearest_centres

# With so many subjects for each landmark, no one of them moves the landmarks enough to flatter its own
# residuals. Chosen by judgement.
_MANY_SUBJECTS = 25

_nothing = partial(np.empty, 0)


@dataclass(frozen=True, eq=False)
class Block:
    """Some stored rows, and the means of the queries that use them. The landmarks are one too."""

    rows: Array
    noise_factors: Array  # (n_rows,)
    # What multiplies a query's covariances with the landmarks, and then with the rows of any other block.
    coefficients: Array = field(default_factory=_nothing)
    centre: Array = field(default_factory=_nothing)  # the mean of the mapped rows


class _Factors(NamedTuple):
    """A block's covariance is F' F + R, where F' F is what the landmarks explain."""

    features: Array  # F, of shape (n_landmarks, n_rows)
    system: KernelSystem  # R, with the noise

    @property
    def nbytes(self) -> int:
        return self.features.nbytes + 2 * self.system.nbytes


@dataclass(frozen=True)
class Posterior:
    """It works on the warped scale. The arguments `y` and `subjects` have an entry for each stored row."""

    train: TrainingRows
    column_map: ColumnMap
    kernel: Kernel
    landmarks: Block
    is_exact: bool  # whether the landmarks are all the rows of the fit, and so have their tasks and groups
    values: Array = field(default_factory=_nothing)  # at the landmarks, whitened by their covariance
    unseen: Array = field(default_factory=_nothing)  # the landmarks' coefficients for an unseen task
    blocks: tuple[Block, ...] = ()
    cache: Cache = field(default_factory=Cache)

    def solved_exactly(self, y: Array, subjects: Array, threads: int) -> tuple["Posterior", HeldOut]:
        """Return the posterior given the landmarks' own targets."""
        rows, system = self.landmarks.rows, self._landmark_system(threads)
        factors, points = self.landmarks.noise_factors * self._pooling, Points(self._landmark_points.z)
        pooled = self.kernel.system(points, factors, threads).solve(y[rows])
        solved = self._with_values(system.whiten(y[rows]), pooled, threads)
        return solved, HeldOut(rows, *system.held_out(y[rows], subjects[rows]))

    def solved_in_blocks(
        self, blocks: list[Block], y: Array, subjects: Array, threads: int
    ) -> tuple["Posterior", HeldOut]:
        """Return the posterior given the targets of these blocks."""
        system, size = self._landmark_system(threads), len(self.landmarks.rows)

        def summarise(block: Block) -> Array:
            features, rest = self._factors(block, 1, call=self.cache)
            table = np.column_stack([features.T, y[block.rows]])
            deviations = np.sqrt(self.kernel.noise * self._pooling * block.noise_factors)
            return np.array([part.T @ part for part in (rest.whiten(table), table / deviations[:, None])])

        priors = np.array([np.eye(size + 1)] * 2)  # the prior precision of whitened values is the identity
        products = thread_sum(summarise, blocks, threads, at_once=4 * threads, start=priors)
        precision, pooled = (KernelSystem(part[:-1, :-1].copy(), [], 0, threads) for part in products)
        values, pooled_values = precision.solve(products[0, :-1, -1]), pooled.solve(products[1, :-1, -1])
        summary = self._with_values(values, system.solve_whitened(pooled_values), threads)
        are_few = sum(len(np.unique(subjects[block.rows])) for block in blocks) < _MANY_SUBJECTS * size
        return summary.extended(blocks, y, subjects, threads, precision if are_few else None)

    @property
    def _pooling(self) -> float:
        """The factor for the noise of the pooled function."""
        kernel, norm = self.kernel, self._landmark_points.table[0].mean()
        return 1 + (kernel.task_curve + kernel.task_slopes * norm + kernel.task_intercept) / kernel.noise

    def _with_values(self, values: Array, pooled_coefficients: Array, threads: int) -> "Posterior":
        coefficients = self._landmark_system(threads).solve_whitened(values)
        landmarks = replace(self.landmarks, coefficients=coefficients)
        unseen = (coefficients + pooled_coefficients) / 2
        return replace(self, values=values, landmarks=landmarks, unseen=unseen)

    def extended(
        self, blocks: list[Block], y: Array, subjects: Array, threads: int, precision: Any = None
    ) -> tuple["Posterior", HeldOut]:
        """Return this posterior with further blocks, which change neither the landmarks nor other blocks.

        If the `values` came from these very blocks, the `KernelSystem` of their `precision` lets a held-out
        row leave them too.
        """
        system = self._landmark_system(threads)

        def solve(block: Block) -> tuple[Block, HeldOut]:
            features, rest = self._factors(block, 1 if blocks[1:] else threads, call=self.cache)
            residuals = y[block.rows] - self.values @ features
            own = rest.solve(residuals)
            coefficients = np.r_[system.solve_whitened(self.values - features @ own), own]
            centre = self.train.points(block.rows, self.column_map).z.mean(axis=0)
            held = HeldOut(block.rows, *rest.held_out(residuals, subjects[block.rows]))
            if precision:  # the variances stay those that `predict` would give
                less = rest.solve_whitened(rest.whiten(precision.whiten(features).T))
                held = held._replace(residuals=rest.held_out(residuals, subjects[block.rows], less)[0])
            return replace(block, coefficients=coefficients, centre=centre), held

        solved, held = zip(*thread_map(solve, blocks, threads), strict=True)
        return replace(self, blocks=self.blocks + solved), HeldOut.joined(held)

    def predict(self, X: Array, groups: RowsByTask, with_variances: bool, threads: int) -> Array:
        """Return the means for encoded rows, and new observations' variances if asked, as (2, n_rows)."""
        results, kernel, n_landmarks = np.zeros((2, len(X))), self.kernel, len(self.landmarks.rows)
        for block, rows, queries in self._route(X, groups, threads):
            covariances = kernel.between(queries, self._landmark_points, threads)
            means = covariances @ (block or self.landmarks).coefficients[:n_landmarks]
            if block:
                own = kernel.between(queries, self.train.points(block.rows, self.column_map), threads)
                means += own @ block.coefficients[n_landmarks:]
            elif (is_unseen := np.isnan(queries.tasks)).any():
                means = np.where(is_unseen, covariances @ self.unseen, means)
            results[0, rows] = means
            if with_variances:
                whitened = self._landmark_system(threads).whiten(covariances.T)
                if block:
                    features, rest = self._factors(block, threads)
                    whitened = np.vstack([whitened, rest.whiten(own.T - features.T @ whitened)])
                unexplained = kernel.prior_variances(queries) - np.einsum("ij,ij->j", whitened, whitened)
                results[1, rows] = unexplained.clip(0) + kernel.noises(queries, 1)
        results[1] += kernel.group * self.train.has_groups
        return results

    def row_shares(self, X: Array, groups: RowsByTask, threads: int) -> Iterator[tuple[Array, Array, Array]]:
        """Yield numbers of queries, numbers of stored rows, and those rows' shares in those queries' means.

        Sampled landmarks sum up all rows, so then the shares are those in a process of the block alone.
        """
        for block, asking, queries in self._route(X, groups, threads):
            parts = [part for part in (self.landmarks if self.is_exact else None, block) if part]
            parts = parts or [Block(self.landmarks.rows, np.ones(len(self.values)))]
            rows = np.concatenate([part.rows for part in parts])
            factors = np.concatenate([part.noise_factors for part in parts])
            points = self.train.points(rows, self.column_map)
            system = self.cache.get(("shares", block), partial(self.kernel.system, points, factors, threads))
            shares = system.solve(self.kernel.between(points, queries, threads))
            # The process fits what the mean target leaves, and all rows have a part in that.
            yield asking, rows, (shares + (1 - shares.sum(axis=0)) / len(rows)).T

    def _route(self, X: Array, groups: RowsByTask, threads: int) -> Iterator[tuple[Any, Array, Points]]:
        """Yield each `Block` that answers, or None for the landmarks alone, with batches of its queries."""
        z, tasks, numbers = self.column_map(X), np.full(len(X), np.nan), np.full(len(X), -1)
        for task, rows in groups:
            tasks[rows] = np.nan if task is None else task
            if len(own := self._blocks_of.get(task, ())) > 1:
                centres = np.array([self.blocks[number].centre for number in own])
                numbers[rows] = np.take(own, nearest_centres(z[rows], centres, threads))
            elif own:
                numbers[rows] = own[0]
        for number, asking in group_rows(numbers):
            for rows in (asking[batch] for batch in batches(len(asking), 4 * len(self.landmarks.rows))):
                yield None if number is None else self.blocks[number], rows, Points(z[rows], tasks[rows])

    @cached_property
    def _blocks_of(self) -> dict[int | None, list[int]]:
        found: dict[int | None, list[int]] = {}
        for number, block in enumerate(self.blocks):
            for task in set(self.train.tasks[block.rows].tolist()):
                found.setdefault(task, []).append(number)
        return found

    @cached_property
    def _landmark_points(self) -> Points:
        points = self.train.points(self.landmarks.rows, self.column_map)
        return points if self.is_exact else Points(points.z)

    def _landmark_system(self, threads: int) -> KernelSystem:
        make = partial(self.kernel.system, self._landmark_points, self.landmarks.noise_factors, threads)
        return self.cache.get("landmarks", make, call=self.cache)

    def _factors(self, block: Block, threads: int, call: object = None) -> _Factors:
        def make() -> _Factors:
            kernel, points = self.kernel, self.train.points(block.rows, self.column_map)
            covariances = kernel.between(self._landmark_points, points, threads)
            features = self._landmark_system(threads).whiten(covariances)
            rest = kernel.between(points, points, threads)
            rest -= features.T @ features
            return _Factors(features, kernel.system(points, block.noise_factors, threads, rest))

        return self.cache.get(block.rows.tobytes(), make, call)
