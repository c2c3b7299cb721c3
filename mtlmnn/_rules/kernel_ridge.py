"""What the kernel rules share: multi-task kernel ridge regression on one-hot labels.

With b for `borrow`, the kernel between two rows is

    b k(under the shared metric) + [same task] ((1 - b) k(under the task's metric) + intercept).

A subclass of `KernelRule`, at the end of this file, supplies k. `Fitter` solves the regression exactly.
Past a limit, the further rows count through the Nyström method, on a sample of *landmarks*. The result is a
`KernelRidge`.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from .. import _kernels
from .._data.labels import Labels, RowsByTask, sample_by_class
from .._metric.index import NeighborIndex, Queries, TaskIndex
from .._utils.arrays import Array, batched_by_size, batches
from .._utils.runtime import thread_sum
from .base import Hyperparameter, Rule, StateOf
from .calibration import Calibrator
from .kernel_system import KernelSystem, solve_low_rank
from .machine import DualCoefs, KernelRidge
from .terms import Job, Plan, sum_terms

# Limits on cost, chosen by judgement: the size of a system of equations, and the rows that a term sees.
MAX_EXACT_ROWS, MAX_FITTED_ROWS = 4096, 40_000
# Likewise: the rows times the squared number of a term's landmarks, summed over any tasks; and the cubed
# sizes of all tasks' systems.
_SUMMARY_WORK, _TASK_WORK = 6e10, 2e11
# A summary takes a task's rows in chunks of this size, and no task's system has to be smaller.
_CHUNK_ROWS = 512
# A later task with so many rows has its ridge doubled. Tuned on the data of `bench.rivals`.
_ADDED_TASK_ROWS = 20
# What the ridge gains for a new task, if the tasks borrow nothing. Chosen likewise.
_POOLING_RIDGE = 0.2
# The parameters that all kernel rules have. Their grids were tuned on the cases of `bench.rivals`.
RIDGE = Hyperparameter(1e-8, 1e8, (0.0003, 0.003, 0.03, 0.2, 1.0, 4.0, 16.0), start=0.2)
BORROW = Hyperparameter(0, 1, (0.0, 0.5, 0.75, 0.9, 1.0), start=0.9)


@dataclass(frozen=True)
class LabelledRows:
    """Numbers of stored rows, sorted by task, with their classes and weights, all of shape (n_rows,)."""

    numbers: Array
    codes: Array
    weights: Array
    tasks: Array

    @classmethod
    def of(cls, distinct: Labels) -> "LabelledRows":
        """Return the entries of `ReferenceSet.distinct`."""
        assert distinct.weights is not None
        return cls(distinct.rows, distinct.codes, distinct.weights, distinct.task_of_entry)

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, places: Array | slice) -> "LabelledRows":
        return LabelledRows(
            self.numbers[places], self.codes[places], self.weights[places], self.tasks[places]
        )

    def by_task(self) -> Iterator[tuple[int, slice]]:
        """Yield each task with the positions of its rows."""
        starts = [0, *(np.flatnonzero(self.tasks[1:] != self.tasks[:-1]) + 1).tolist()]
        return zip(self.tasks[starts].tolist(), map(slice, starts, [*starts[1:], len(self)]), strict=True)

    def sample(self, count: int) -> "LabelledRows":
        """Return at most `count` rows. Small classes are oversampled, and weighted to undo that."""
        if len(self) <= count:
            return self
        sample = self[sample_by_class(self.codes, count, 0.5)]
        stands_for = np.bincount(self.codes)[sample.codes] / np.bincount(sample.codes)[sample.codes]
        return replace(sample, weights=sample.weights * stands_for / stands_for.mean())

    def centred_targets(self, classes: Array) -> tuple[Array, Array]:
        """Return the one-hot labels less their mean, of shape (n_rows, len(classes)), and that mean."""
        targets = (self.codes[:, None] == classes).astype(np.float64)
        means = self.weights @ targets / self.weights.sum()
        return targets - means, means


class _KernelTerm:
    """`share` times the rule's kernel with some stored rows, under one task's metric or the shared one.

    Given a `rate`, it repeats the kernel of a fitted term.
    """

    def __init__(
        self, fitter: "Fitter", task: int | None, rows: Array, share: float, rate: float | None = None
    ) -> None:
        self._rule, self._index, self._threads = fitter.rule, fitter.index, fitter.threads
        self._height, self._n_rows, self.rate = share * fitter.rule.height, len(rows), 0.0
        if share:
            make_index = self._index.of_rows if fitter.is_cached else self._index.build
            self._reference = make_index(task, rows, fitter.threads)
            self.rate = self._rule.rate(self._reference) if rate is None else rate

    def gram(self) -> Array:
        """Return the kernel among the rows, as a new array of shape (n_rows, n_rows)."""
        if not self._height:
            return np.zeros((self._n_rows, self._n_rows))
        rule, reference, threads = self._rule, self._reference, self._threads
        key = rule.family, reference
        pairwise = self._index.remember(key, lambda: rule.pairwise(reference.z, reference, threads))
        return rule.kernel(pairwise, self.rate, self._height, threads, not self._index.keeps_distances)

    def features(self) -> Array:
        """Return F of shape (n_rows, rank) with F F' = `gram()`, for a rule whose `rank` is finite."""
        if not self._height:
            return np.zeros((self._n_rows, 0))
        return math.sqrt(self._height * self.rate) * self._rule.features(self._reference)

    def between(self, queries: Queries, asking: Array) -> Array:
        """Return the kernel between some queries and the rows, of shape (len(asking), n_rows)."""
        if not self._height:
            return np.zeros((len(asking), self._n_rows))
        z = self._reference.map(queries.X, asking, queries.threads)
        pairwise = self._rule.pairwise(z, self._reference, queries.threads)
        return self._rule.kernel(pairwise, self.rate, self._height, queries.threads, in_place=True)

    def precision(self, solution: Array, rates: Iterable[float] = ()) -> Any:
        """Return the dtype that is enough for this solution, also for terms of these further `rates`."""
        if not self._height:
            return np.float64
        return self._rule.precision(self._reference, max([self.rate, *rates]), solution)

    def dual_coefs(self, solution: Array, classes: Array, offsets: Array, dtype: Any = None) -> DualCoefs:
        """Return the term of the scores for a solution of shape (n_rows, len(classes))."""
        if not self._height:
            return DualCoefs(np.empty(0, np.intp), 1.0, classes, np.empty((len(classes), 0)), offsets)
        coefficients = (self._height * solution.T).astype(dtype or self.precision(solution))
        return DualCoefs(self._reference.rows, self.rate, classes, coefficients, offsets)


class MultiTaskKernel:
    """The whole kernel on some labelled rows. `shares` are those of its shared term and of the tasks' terms.

    Given a `fitted` machine, it has that one's rates.
    """

    def __init__(
        self,
        fitter: "Fitter",
        rows: LabelledRows,
        shares: tuple[float, float],
        fitted: KernelRidge | None = None,
    ) -> None:
        self._weights, self._ridge, self._threads = rows.weights, fitter.rule.ridge, fitter.threads
        self._intercept, self._rank = (fitted or fitter).intercept, fitter.rule.rank(fitter.index)
        rate = fitted.shared.rate if fitted and fitted.shared else None
        self.shared, self.tasks = _KernelTerm(fitter, None, rows.numbers, shares[0], rate), {}
        for task, places in rows.by_task():
            rate = fitted.tasks[fitter.index.labels.key_at(task)].rate if fitted else None
            self.tasks[task] = places, _KernelTerm(fitter, task, rows.numbers[places], shares[1], rate)

    def task_blocks(self) -> Iterator[tuple[slice, Array]]:
        """Yield the positions of each task's rows, and the task's own kernel among them."""
        return ((places, term.gram() + self._intercept) for places, term in self.tasks.values())

    def system(self) -> KernelSystem:
        """Return its equations, factorised."""
        return KernelSystem(
            self.shared.gram(), self.task_blocks(), self._ridge / self._weights, self._threads
        )

    def solve(self, targets: Array) -> Array:
        """Return `system().solve(targets)`. A kernel of low rank needs no matrix between all the rows."""
        if (1 + len(self.tasks)) * (2 * self._rank) ** 3 > len(targets) ** 3:
            return self.system().solve(targets)

        def solve_tasks(values: Array) -> Array:
            parts = []
            for places, term in self.tasks.values():
                features = np.pad(term.features(), [(0, 0), (1, 0)], constant_values=self._intercept**0.5)
                denoise = partial(np.multiply, self._weights[places, None] / self._ridge)
                parts.append(solve_low_rank(features, denoise, values[places]))
            return np.vstack(parts)

        return solve_low_rank(self.shared.features(), solve_tasks, targets)

    def row_shares(self, system: KernelSystem, queries: Queries, asking: Array) -> Array:
        """Return each row's share in the scores of queries of one task, of shape (len(asking), n_rows)."""
        values, task = self.shared.between(queries, asking), queries.groups[0][0]
        if task in self.tasks:
            places, term = self.tasks[task]
            values[:, places] += term.between(queries, asking) + self._intercept
        shares = system.solve(values.T).T
        # The machine fits what the classes' base rates leave, and all rows have a part in those.
        return shares + (1 - shares.sum(axis=1, keepdims=True)) * (self._weights / self._weights.sum())


@dataclass(frozen=True)
class Fitter:
    """Fits a rule under the index's metric. Rows that serve only once are mapped without `is_cached`."""

    rule: "KernelRule"
    index: NeighborIndex
    threads: int
    is_cached: bool = True

    @property
    def intercept(self) -> float:
        """The constant in each task's kernel, which gives the task base rates of its own.

        The more classes there are, the less a few rows say about each one's rate. The factor was chosen
        by judgement.
        """
        return 0.2 / max(map(len, self.index.reference.fitted.labels.classes))

    def fit(self, earlier: KernelRidge | None) -> KernelRidge:
        """Return the fitted rule. Given an `earlier` one, only the tasks that it lacks are fitted."""
        labels = self.index.reference.distinct
        rows = LabelledRows.of(labels)
        machine, added = earlier or self._fit_together(rows[labels.is_fitted]), dict[Any, DualCoefs]()
        for task, places in rows.by_task():
            if labels.key_at(task) not in machine.tasks:
                added |= self._added_term(task, rows[places], machine.shared)
        return replace(machine, tasks=machine.tasks | added) if added else machine

    def _fit_together(self, rows: LabelledRows) -> KernelRidge:
        borrow = self.rule.borrow
        if borrow and len(rows) <= MAX_EXACT_ROWS:
            return self._all_terms(rows)
        shared = self._shared_term(rows) if borrow else None
        return KernelRidge(shared, self.task_terms(rows, shared, 1 - borrow), self.intercept)

    def _added_term(self, task: int, rows: LabelledRows, shared: DualCoefs | None) -> dict[Any, DualCoefs]:
        """The shared term cannot move towards a later task, so that task needs some kernel of its own."""
        missed = 1 - len(np.unique(rows.codes)) / np.count_nonzero(self.index.reference.class_sizes(task))
        fitter = replace(self, rule=self.rule.for_added_task(len(rows), missed)) if shared else self
        return fitter.task_terms(rows, shared, max(1 - self.rule.borrow, 0.1))

    def leave_one_out_error(self) -> float:
        """Return the mean squared error of the rows' scores, if each subject is held out in turn."""
        labels, distinct = self.index.labels, self.index.reference.distinct
        weights = np.ones(len(labels.rows)) if labels.weights is None else labels.weights
        # Equal rows stay apart, since those that are equal by chance are held out one at a time.
        weights = np.maximum(weights * (len(distinct.rows) / weights.sum()), 1e-12)
        rows = LabelledRows(labels.rows, labels.codes, weights, labels.task_of_entry)
        system = MultiTaskKernel(self, rows, (self.rule.borrow, 1 - self.rule.borrow)).system()
        subjects = self.index.reference.subjects(self.threads)[rows.numbers]
        residuals, _ = system.held_out(rows.centred_targets(np.unique(rows.codes))[0], subjects)
        return float(np.average(np.square(residuals).sum(axis=1), weights=weights))

    def _as_queries(self, rows: LabelledRows) -> Queries:
        everyone: RowsByTask = [(None, np.arange(len(rows)))]
        return self.index.queries(self.index.reference.rows.take(rows.numbers), everyone, self.threads)

    def _all_terms(self, rows: LabelledRows) -> KernelRidge:
        """Solve for the shared term and all tasks' terms at once, exactly."""
        kernel = MultiTaskKernel(self, rows, (self.rule.borrow, 1 - self.rule.borrow))
        classes = np.unique(rows.codes)
        targets, means = rows.centred_targets(classes)
        solution, tasks = kernel.solve(targets), {}
        dtype = kernel.shared.precision(solution, (term.rate for _, term in kernel.tasks.values()))
        for task, (places, term) in kernel.tasks.items():
            offsets = self.intercept * solution[places].sum(axis=0)
            tasks[self.index.labels.key_at(task)] = term.dual_coefs(solution[places], classes, offsets, dtype)
        return KernelRidge(kernel.shared.dual_coefs(solution, classes, means, dtype), tasks, self.intercept)

    def _shared_term(self, rows: LabelledRows) -> DualCoefs:
        """Fit the shared term alone. What the tasks' own terms can explain counts as correlated noise."""
        classes, rows = np.unique(rows.codes), rows.sample(MAX_FITTED_ROWS)
        n_landmarks = int(math.sqrt(_SUMMARY_WORK / len(rows)))
        targets, means = rows.centred_targets(classes)
        term, solution = self._solve_large(None, rows, targets, self.rule.borrow, MAX_EXACT_ROWS, n_landmarks)
        return term.dual_coefs(solution, classes, means)

    def task_terms(self, rows: LabelledRows, shared: DualCoefs | None, share: float) -> dict[Any, DualCoefs]:
        """Fit each task alone to what the shared term leaves, and return its term by its key."""
        sizes, limits = np.bincount(rows.tasks), np.arange(_CHUNK_ROWS, MAX_EXACT_ROWS + 1, 64)
        n_exact = max(
            limits[(np.minimum(sizes, limits[:, None]) ** 3).sum(axis=1) <= _TASK_WORK], default=_CHUNK_ROWS
        )
        n_landmarks = int(math.sqrt(_SUMMARY_WORK / np.minimum(sizes, MAX_FITTED_ROWS).sum()))
        return {
            self.index.labels.key_at(task): self._task_term(
                task, rows[places], shared, share, n_exact, n_landmarks
            )
            for task, places in rows.by_task()
        }

    def _task_term(
        self,
        task: int,
        rows: LabelledRows,
        shared: DualCoefs | None,
        share: float,
        n_exact: int,
        n_landmarks: int,
    ) -> DualCoefs:
        classes = np.union1d(rows.codes, shared.classes) if shared else np.unique(rows.codes)
        rows = rows.sample(MAX_FITTED_ROWS if share else n_exact)
        targets, offsets = rows.centred_targets(classes)
        if shared:
            queries = self._as_queries(rows)
            plan = Plan.of([KernelRidge(shared, {}, 0)], queries, None, False)
            (scores,) = sum_terms([plan], queries, partial(self.rule.add_terms, [self.rule], queries))
            targets, offsets = targets + offsets - scores[:, classes], np.zeros(len(classes))
        if len(rows) <= n_exact:
            kernel = MultiTaskKernel(self, rows, (0, share))
            solution, (_, term) = kernel.solve(targets), kernel.tasks[task]
            return term.dual_coefs(solution, classes, offsets + self.intercept * solution.sum(axis=0))
        means = np.average(targets, axis=0, weights=rows.weights)
        term, solution = self._solve_large(task, rows, targets - means, share, n_exact, n_landmarks)
        return term.dual_coefs(solution, classes, offsets + means)

    def _solve_large(
        self,
        task: int | None,
        rows: LabelledRows,
        targets: Array,
        share: float,
        n_exact: int,
        n_landmarks: int,
    ) -> tuple[_KernelTerm, Array]:
        """Return one term, and its solution, for more than `n_exact` rows.

        So many rows enter the equations exactly, and some of those are landmarks. The other rows are
        summarised as what they say about the scores at the landmarks. More rows thus only add to a solution
        that is exact at the limit.
        """
        exact = sample_by_class(rows.codes, n_exact, 0.5)
        n_landmarks = int(min(n_landmarks, n_exact // 2, _CHUNK_ROWS + 4 * self.rule.rank(self.index)))
        landmarks = exact[sample_by_class(rows.codes[exact], n_landmarks)]
        term = _KernelTerm(self, task, rows.numbers[landmarks], share)
        gram = term.gram()
        # The summary loses nothing if the landmarks span the kernel, as a linear one in few columns.
        rest = np.setdiff1d(exact, landmarks) if KernelSystem.has_full_rank(gram, self.threads) else exact[:0]
        others = np.delete(np.arange(len(rows)), rest)
        products = self._summary(term, rows[others], targets[others], by_task=task is None)
        if not len(rest):
            system, products = KernelSystem.of_least_squares(products, gram, self.threads)
            return term, system.solve(products)
        # The least-squares scores at the landmarks serve as their targets, and their covariance as the noise.
        system, products = KernelSystem.of_least_squares(products, np.zeros_like(gram), self.threads)
        whitened = system.whiten(gram)
        blocks = [(slice(len(rest), None), whitened.T @ whitened)]
        if task is None:
            blocks += MultiTaskKernel(self, rows[rest], (0, 1 - self.rule.borrow)).task_blocks()
        term = _KernelTerm(self, task, rows.numbers[np.r_[rest, landmarks]], share, term.rate)
        # The landmarks get a trace of further noise, against rounding.
        noise = self.rule.ridge / np.r_[rows.weights[rest], np.full(len(landmarks), 1e4)]
        observed = np.vstack([targets[rest], whitened.T @ system.whiten(products)])
        del gram, products, system, whitened  # before the largest matrix is made
        return term, KernelSystem(term.gram(), blocks, noise, self.threads).solve(observed)

    def _summary(self, term: _KernelTerm, rows: LabelledRows, targets: Array, by_task: bool) -> Array:
        """Return T' T for the rows' kernel values beside their targets, scaled to have independent noise.

        With `by_task`, the noise includes the tasks' own kernels, within each chunk of a task's rows.
        """
        queries, chunks = replace(self._as_queries(rows), threads=1), []
        for _, places in rows.by_task():
            step = math.ceil((places.stop - places.start) / _CHUNK_ROWS)
            chunks += [np.arange(places.start + first, places.stop, step) for first in range(step)]
        alone = replace(self, threads=1, is_cached=False)

        def products(batch: list[Array]) -> Array:
            asking = np.concatenate(batch)
            table = np.hstack([term.between(queries, asking), targets[asking]])
            for chunk, block in zip(batch, np.split(table, np.cumsum(list(map(len, batch)))), strict=False):
                if by_task:
                    block[:] = (
                        MultiTaskKernel(alone, rows[chunk], (0, 1 - self.rule.borrow)).system().whiten(block)
                    )
                else:
                    block *= np.sqrt(rows.weights[chunk] / self.rule.ridge)[:, None]
            return table.T @ table

        parts = list(batched_by_size(chunks, len, 2 * _CHUNK_ROWS))
        return thread_sum(products, parts, self.threads, at_once=min(self.threads, 4))


@dataclass(frozen=True, kw_only=True)
class KernelRule(Rule):
    """A class's score is a weighted sum of the query's kernel values with the reference rows."""

    state_type = KernelRidge
    # Whether `pairwise` between two rows is the same whatever other rows the index has.
    is_stationary: ClassVar[bool] = True

    calibration: Calibrator | None = Calibrator()
    ridge: float = 0.1
    borrow: float = 0.0

    @staticmethod
    def pairwise(z: Any, reference: Any, threads: int) -> Array:
        """Return what the kernel is a function of, of shape (len(z), n_rows), between mapped queries and the
        rows of a `TaskIndex`. It must not depend on the rule's parameters."""
        raise NotImplementedError

    def rate(self, reference: TaskIndex) -> float:
        """Return the factor for the `pairwise` values that suits the typical distance among these rows."""
        return 1 / reference.median_sq_distance

    @property
    def height(self) -> float:
        """A factor that makes the kernel fall by 1 over the median distance, so one ridge suits all."""
        raise NotImplementedError

    def kernel(
        self, pairwise: Array, rate: float, height: float, threads: int, in_place: bool = False
    ) -> Array:
        """Return `height` times the kernel, as a new array of the shape of `pairwise` or in its place."""
        raise NotImplementedError

    def rank(self, index: NeighborIndex) -> float:
        """Return the number of `features` under this metric, or infinity if the rule has none."""
        return math.inf

    def features(self, reference: TaskIndex) -> Array:
        """Return a vector for each row, such that their inner products are the `pairwise` values."""
        raise NotImplementedError

    def precision(self, reference: TaskIndex, rate: float, solution: Array) -> Any:
        """Return the dtype in which to compute the scores of a solution, of shape (n_rows, n_classes)."""
        return np.float64

    @classmethod
    def add_terms(
        cls, rules: Sequence[Any], queries: Queries, scores: Array, reference: TaskIndex, jobs: list[Job]
    ) -> None:
        """Add the terms of these rules' machines to their scores. Subclasses are faster for dense rows."""
        threads = queries.threads
        for asking, terms in jobs:
            for rows in (asking[batch] for batch in batches(len(asking), len(reference.rows))):
                pairwise = cls.pairwise(reference.map(queries.X, rows, threads), reference, threads)
                for machine, first, coefs in terms:
                    own = np.ascontiguousarray(pairwise[:, first : first + len(coefs.rows)])
                    values = _kernels.Rows(rules[machine].kernel(own, coefs.rate, 1, threads))
                    (sums,) = _kernels.map_rows([values], [coefs.coefficients], threads)
                    scores[machine, rows[:, None], coefs.classes] += sums

    def fit(self, index: NeighborIndex, threads: int, earlier: Any = None) -> KernelRidge:
        return Fitter(self, index, threads).fit(earlier)

    def for_added_task(self, n_rows: int, missed: float) -> "KernelRule":
        """Return the settings under which a later task's rows correct the shared term.

        What that term leaves at a few rows is mostly its own error there, and must not move all the scores,
        least of all if they lack many of the classes. `missed` is the share of those.
        """
        return replace(self, ridge=self.ridge * (1 + _ADDED_TASK_ROWS / n_rows) + missed**2)

    def for_new_tasks(self) -> "KernelRule":
        """A new task tends to resemble some known ones, so a machine of all rows beats the shared term alone.

        What the tasks' own terms would have fitted counts as noise in it.
        """
        ridge = self.ridge + _POOLING_RIDGE * (1 - self.borrow)
        return replace(self, borrow=1.0, ridge=ridge) if self.adapts else self

    def variants(self) -> list[Rule]:
        return [*super().variants(), replace(self, borrow=1.0)]

    def for_task(self, queries: Queries, task: int | None) -> "KernelRule":
        """A task that lacks rows needs the others' rows, even if those keep to their own."""
        rule = self if queries.index.reference.has_rows(task) else self.for_new_tasks()
        is_pooled = not rule.borrow and rule.is_answered_as_new(queries, task)
        return replace(rule, borrow=1.0) if is_pooled else rule

    def scores(self, queries: Queries, state_of: StateOf) -> Array:
        return self.joint_scores((self,), queries, state_of)[0]

    @classmethod
    def joint_scores(cls, rules: tuple[Any, ...], queries: Queries, state_of: StateOf) -> Array:
        def plan(task: int | None) -> Plan:
            machines = [state_of(rule.for_task(queries, task)) for rule in rules]
            return Plan.of(machines, queries, task, cls.is_stationary)

        plans = [
            queries.index.cached((rules, task), task, partial(plan, task), queries.call, uses_all_tasks=True)
            for task, _ in queries.groups
        ]
        return sum_terms(plans, queries, partial(cls.add_terms, rules, queries))

    def row_shares(self, queries: Queries, state_of: StateOf) -> tuple[Array, Array]:
        """Ridge regression is linear in the labels, so each has a share.

        A machine that was too large to solve exactly is solved again on the rows around each query.
        """
        index, threads, ((task, everyone),) = queries.index, queries.threads, queries.groups
        rule = self.for_task(queries, task)
        fitted, owners = state_of(rule), index.reference.owners(task, pooled=rule.borrow > 0)
        rows = LabelledRows.of(labels := index.reference.distinct)
        term_shares = (rule.borrow, 1 - rule.borrow)
        rows = rows[(rows.tasks == task) | (labels.is_fitted & (None in owners))]
        if len(rows) <= MAX_EXACT_ROWS:
            kernel = MultiTaskKernel(Fitter(rule, index, threads), rows, term_shares, fitted)
            system = index.cached((rule.key, *owners), None, kernel.system, queries.call, uses_all_tasks=True)
            shares = kernel.row_shares(system, queries, everyone)
            return np.broadcast_to(rows.numbers, shares.shape), shares
        # These are the task's 128 nearest rows, and the 256 nearest of all that it may use.
        searches = [(128, False), (256, rule.borrow > 0)]
        near = np.hstack(
            [queries.neighbors(task, everyone, *search, distinct=True).rows for search in searches]
        )
        order = np.argsort(rows.numbers)
        numbers, shares = np.zeros(near.shape, np.intp), np.zeros(near.shape)
        for query, places in enumerate(order[np.searchsorted(rows.numbers, near, sorter=order)]):
            local = rows[np.unique(places)]
            kernel = MultiTaskKernel(Fitter(rule, index, threads, False), local, term_shares, fitted)
            numbers[query, : len(local)] = local.numbers
            shares[query, : len(local)] = kernel.row_shares(kernel.system(), queries, everyone[[query]])
        return numbers, shares
