"""Fitting a kernel machine: ridge regression on one-hot labels, exactly or through landmarks."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from ... import _kernels
from ..._data.labels import Labels
from ..._data.sampling import sample_by_class
from ..._utils.arrays import Array, batched_by_size
from .machine import Design, Machine, Part
from .ruler import Gram, Ruler, distinct

# No system of equations is larger. Beyond it, at most half as many landmarks stand for the rows.
MOST_EXACT_ROWS = 4096
# Landmarks gain little from more rows than this.
_MOST_ROWS = 40_000
# Rows times the squared size of their system: for the shared part, and summed over the tasks' own.
_SHARED_WORK, _OWN_WORK = 6e10, 2e11
_LEAST_EXACT_ROWS = 256
_CHUNK_ROWS = 512
# The constant in each task's own kernel, which lets it have base rates of its own.
INTERCEPT = 0.1
# The shared part cannot move towards a task that is added later, so that task needs a kernel of its own.
_LEAST_LATE_SHARE = 0.1


class _Rows(NamedTuple):
    numbers: Array
    codes: Array
    weights: Array
    tasks: Array

    @classmethod
    def of(cls, labels: Labels) -> "_Rows":
        assert labels.weights is not None
        return cls(labels.rows, labels.codes, labels.weights, labels.task_of_entry)

    def at(self, places: Array | slice) -> "_Rows":
        return _Rows(*(own[places] for own in self))

    def by_task(self) -> Iterator[tuple[int, slice]]:
        tasks, starts = np.unique(self.tasks, return_index=True)
        ends = [*starts[1:], len(self.tasks)]
        return zip(tasks.tolist(), map(slice, starts, ends), strict=True)

    def sample(self, count: int) -> "_Rows":
        """Small classes get more than their share of the rows, and weights that make up for it."""
        if len(self.codes) <= count:
            return self
        some = self.at(sample_by_class(self.codes, count, 0.5))
        stands_for = np.bincount(self.codes)[some.codes] / np.bincount(some.codes)[some.codes]
        return some._replace(weights=some.weights * stands_for / stands_for.mean())

    def centred_targets(self, classes: Array) -> tuple[Array, Array]:
        """The one-hot labels less the classes' shares, and those shares."""
        targets = (self.codes[:, None] == classes).astype(np.float64)
        shares = np.average(targets, axis=0, weights=self.weights)
        return targets - shares, shares


def fit_machine(design: Design, ruler: Ruler, threads: int, earlier: Machine | None = None) -> Machine:
    """With an `earlier` machine, only the tasks that it lacks are fitted, on what its shared part leaves."""
    labels, fitter = ruler.labels, _Fitter(design, ruler, threads)
    if earlier:
        is_new = np.array([key not in earlier.own for key in labels.task_keys])
        rows = _Rows.of(distinct(labels.only(is_new[labels.task_of_entry]), ruler.stored))
        own = fitter.own_parts(rows, earlier.shared, max(1 - design.borrow, _LEAST_LATE_SHARE))
        return Machine(design, earlier.shared, earlier.own | own)
    rows = _Rows.of(ruler.distinct)
    if design.borrow and len(rows.numbers) <= MOST_EXACT_ROWS:
        return fitter.jointly(rows)
    shared = fitter.shared_part(rows) if design.borrow else None
    return Machine(design, shared, fitter.own_parts(rows, shared, 1 - design.borrow))


@dataclass(frozen=True)
class _Fitter:
    design: Design
    ruler: Ruler
    threads: int

    def _rate(self, gram: Gram) -> float:
        return 1 / (gram.unit * self.design.bandwidth**2)

    def _kernel(self, squares: Array, rate: float, share: float) -> Array:
        return _kernels.decay(squares, self.design.takes_root, rate, self.design.height(share), self.threads)

    def _own_system(self, task: int, rows: _Rows, share: float) -> tuple[Array, float]:
        """A task's own kernel with the ridge on its diagonal, and the kernel's rate."""
        system, rate = np.zeros((len(rows.numbers),) * 2), 1.0
        if share:
            gram = self.ruler.among(task, rows.numbers, self.threads)
            rate = self._rate(gram)
            system = self._kernel(gram.squares, rate, share)
        system += INTERCEPT
        system.flat[:: len(system) + 1] += self.design.ridge / rows.weights
        return system, rate

    def _part(
        self, rows: Array, rate: float, share: float, classes: Array, solution: Array, offsets: Array
    ) -> Part:
        kept = slice(None if share else 0)
        coefficients = np.ascontiguousarray(self.design.height(share) * solution[kept].T)
        return Part(rows[kept].copy(), rate, classes, coefficients, offsets)

    def jointly(self, rows: _Rows) -> Machine:
        borrow, classes = self.design.borrow, np.unique(rows.codes)
        gram = self.ruler.among(None, rows.numbers, self.threads)
        rate, rates = self._rate(gram), {}
        system = self._kernel(gram.squares, rate, borrow)
        del gram
        for task, own in rows.by_task():
            block, rates[task] = self._own_system(task, rows.at(own), 1 - borrow)
            system[own, own] += block
        targets, shares = rows.centred_targets(classes)
        solution, parts = solve(system, targets, self.threads), {}
        for task, own in rows.by_task():
            offsets = INTERCEPT * solution[own].sum(axis=0)
            part = self._part(rows.numbers[own], rates[task], 1 - borrow, classes, solution[own], offsets)
            parts[self.ruler.labels.key_at(task)] = part
        return Machine(self.design, self._part(rows.numbers, rate, borrow, classes, solution, shares), parts)

    def shared_part(self, rows: _Rows) -> Part:
        """Through landmarks. Within a chunk of one task's rows, what its own kernel can explain is noise."""
        borrow, classes = self.design.borrow, np.unique(rows.codes)
        count = min(MOST_EXACT_ROWS // 2, int(math.sqrt(_SHARED_WORK / min(len(rows.numbers), _MOST_ROWS))))
        landmarks, rows = rows.sample(count).numbers, rows.sample(_MOST_ROWS)
        targets, shares = rows.centred_targets(classes)
        gram = self.ruler.among(None, landmarks, self.threads)
        rate, X = self._rate(gram), self.ruler.stored_columns(rows.numbers)

        def chunks() -> Iterator[tuple[int, Array]]:
            for task, own in rows.by_task():
                count = -(-(own.stop - own.start) // _CHUNK_ROWS)
                yield from ((task, np.arange(own.start + first, own.stop, count)) for first in range(count))

        def whitened(wave: list[tuple[int, Array]]) -> Array:
            picked, end = np.concatenate([own for _, own in wave]), 0
            squares = self.ruler.between(None, X, picked, landmarks, self.threads)
            table = np.hstack([self._kernel(squares, rate, borrow), targets[picked]])
            for task, own in wave:
                noise, _ = self._own_system(task, rows.at(own), 1 - borrow)
                block, end = slice(end, end + len(own)), end + len(own)
                table[block] = blas.dtrsm(
                    1, factored(noise, self.threads), table[block].T, side=1, lower=1, trans_a=1
                ).T
            return table

        waves = batched_by_size(chunks(), lambda chunk: len(chunk[1]), 2 * _CHUNK_ROWS)
        solution = _least_squares(
            map(whitened, waves), self._kernel(gram.squares, rate, borrow), self.threads
        )
        return self._part(landmarks, rate, borrow, classes, solution, shares)

    def own_parts(self, rows: _Rows, shared: Part | None, share: float) -> dict[object, Part]:
        n_rows = np.minimum(np.bincount(rows.tasks), _MOST_ROWS).sum()
        limit = min(max(int(math.sqrt(_OWN_WORK / n_rows)), _LEAST_EXACT_ROWS), MOST_EXACT_ROWS)
        return {
            self.ruler.labels.key_at(task): self._own_part(task, rows.at(own), shared, share, limit)
            for task, own in rows.by_task()
        }

    def _own_part(self, task: int, rows: _Rows, shared: Part | None, share: float, limit: int) -> Part:
        classes = np.union1d(rows.codes, shared.classes) if shared else np.unique(rows.codes)
        landmarks = rows.sample(limit // 2).numbers if share and len(rows.numbers) > limit else None
        rows = rows.sample(limit if landmarks is None else _MOST_ROWS)
        targets, offsets = rows.centred_targets(classes)
        if shared:
            X, scores = self.ruler.stored_columns(rows.numbers), np.zeros((len(targets), classes[-1] + 1))
            shared.add_to(
                scores, self.design.takes_root, self.ruler, None, X, np.arange(len(X)), self.threads
            )
            targets, offsets = targets + offsets - scores[:, classes], np.zeros(len(classes))
        if landmarks is None:
            system, rate = self._own_system(task, rows, share)
            solution = solve(system, targets, self.threads)
            offsets += INTERCEPT * solution.sum(axis=0)
            return self._part(rows.numbers, rate, share, classes, solution, offsets)
        gram, X = self.ruler.among(task, landmarks, self.threads), self.ruler.stored_columns(rows.numbers)
        rate, mean = self._rate(gram), np.average(targets, axis=0, weights=rows.weights)

        def weighted(picked: Array) -> Array:
            squares = self.ruler.between(task, X, picked, landmarks, self.threads)
            table = np.hstack([self._kernel(squares, rate, share), targets[picked] - mean])
            return table * np.sqrt(rows.weights[picked] / self.design.ridge)[:, None]

        slabs = np.array_split(np.arange(len(X)), len(X) // (2 * _CHUNK_ROWS) + 1)
        solution = _least_squares(map(weighted, slabs), self._kernel(gram.squares, rate, share), self.threads)
        return self._part(landmarks, rate, share, classes, solution, offsets + mean)


def factored(system: Array, threads: int) -> Array:
    """The lower Cholesky factor, in the memory of `system`. What lies above its diagonal is of no meaning."""
    if not _kernels.factor_in_place(system, threads):
        raise ValueError("The kernel machine's equations are singular. Raise ridge, or lower bandwidth.")
    return system.T


def solve(system: Array, targets: Array, threads: int) -> Array:
    """For a positive definite `system`, which is overwritten."""
    return solve_factored(factored(system, threads), targets)


def solve_factored(factor: Array, targets: Array) -> Array:
    return lapack.dpotrs(factor, targets, lower=1)[0]


def _least_squares(tables: Iterable[Array], penalty: Array, threads: int) -> Array:
    """The least |targets - features a|^2 + a' penalty a. Each table has rows of features, then targets."""
    m, products = len(penalty), None
    for table in tables:
        products = blas.dsyrk(1, table.T, 1, products, lower=1, overwrite_c=1)
    assert products is not None
    system = np.add(products[:m, :m].T, penalty, order="C")
    # Normal equations are singular up to their rounding.
    system.flat[:: m + 1] += 8 * np.finfo(np.float64).eps * np.trace(system)
    return solve(system, products[m:, :m].T, threads)
