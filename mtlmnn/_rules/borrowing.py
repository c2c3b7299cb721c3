"""`reference="auto"`: which tasks are answered from all tasks' rows, and under which metric.

Both are settled by how often a training row's nearest row, of another subject, has its class. They follow
from the model alone, so they are worked out on first use. The tasks of the fit are judged together, and an
added task by itself.
"""

from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from .._data.labels import Labels, group_rows, sample_by_class
from .._metric.index import NeighborIndex
from .._metric.maps import sq_distances
from .._metric.metric import Metric
from .._metric.rows import ReferenceSet
from .._metric.space import Space
from .._preprocessing.column_stats import sample_rows
from .._utils.arrays import Array
from .._utils.cache import Cache
from .._utils.runtime import serial_blas

# Limits on cost: the rows that are tried, those of a task that they search, and the tasks whose metrics are
# averaged.
_MAX_ROWS, _MAX_TASK_ROWS, _MAX_TASKS = 1000, 10_000, 16
# A change from the task's own rows, or from the learned metric, must raise the accuracy by this much. A
# task's accuracies are shrunk by the first number of pseudo-rows, and its gain towards that of tasks of like
# size by at most the second. All were chosen on the data of `bench.defaults` and `bench.rivals`.
_MIN_GAIN, _PSEUDO_ROWS, _PEER_ROWS = 0.02, 4, 60
# Tasks are of like size if their sizes round to the same power of two, of which there are fewer than this.
N_SIZE_CLASSES = 64


class _Plan(NamedTuple):
    """What holds for the tasks of the fit."""

    is_learned: bool  # whether the pool is searched under the learned metric, or else by the plain columns
    short: list[Any]  # the keys of those that are answered from the pool
    transfer: float  # how often a row's nearest row in another task has its class
    peers: Array  # as from `_peer_totals`

    @property
    def nbytes(self) -> int:
        return self.peers.nbytes


def index_across_tasks(index: NeighborIndex, threads: int) -> NeighborIndex:
    """Return the index in which to search all tasks' rows."""

    def make() -> NeighborIndex:
        metrics = _metrics(index.metric, index.reference.fitted.distinct)
        return index.under(replace(metrics[not _plan(index, threads).is_learned], groups={}), "across tasks")

    return index.once("across tasks", make)


def is_short_of_rows(index: NeighborIndex, task: int | None, threads: int) -> bool:
    """Return whether the task's queries are better answered from all tasks' rows than from its own."""
    if task is None or not index.reference.has_rows(task):
        return True
    if index.reference.is_alone(task):
        return False
    if index.labels.is_added(task):
        judge = partial(_is_added_task_short, index, task, threads)
        return bool(index.cached(("short", index.labels.key_at(task)), None, judge))
    return index.labels.key_at(task) in index.once("short", lambda: set(_plan(index, threads).short))


def _plan(index: NeighborIndex, threads: int) -> _Plan:
    if not index.borrowing:
        make = partial(_make_plan, index.metric, index.reference.fitted, threads)
        index.borrowing.update(index.cached("borrowing", None, make)._asdict())
    return _Plan(**index.borrowing)


def _make_plan(metric: Metric, reference: ReferenceSet, threads: int) -> _Plan:
    labels, space = reference.distinct, metric.space
    is_private = np.bincount(np.unique(labels.strata) % (1 << 32))[labels.codes] == 1
    if is_private.all():
        return _Plan(True, [], 0.5, np.zeros((2, N_SIZE_CLASSES)))
    metrics = _metrics(metric, labels)
    if labels.sizes.max() > _MAX_TASK_ROWS:
        draws = np.random.default_rng(0).permutation(len(labels.rows)) / len(labels.rows)
        is_kept = draws * labels.sizes[labels.task_of_entry] < _MAX_TASK_ROWS
        reference = ReferenceSet(reference.rows, labels.subset(is_kept), reference.cleaned, reference.groups)
    trials = [NeighborIndex(metric, reference, Cache(budget=0)) for metric in metrics]
    with serial_blas():
        transfers = [_transfer(trial, threads) for trial in trials]
        # An unlearned metric may miss what matters, but a learned one flatters the rows that it has seen,
        # unless those far outnumber its entries.
        judges = trials[:1] if len(labels.rows) > 10 * space.size**2 else trials
        totals = np.mean(list(map(partial(_all_gains, threads=threads), judges, transfers)), axis=0)
    sizes = reference.distinct.sizes
    peers = _peer_totals(totals, sizes)
    # A task has nothing to borrow if no other has any of its classes, and that is unlikely by chance.
    n_private = np.bincount(labels.task_of_entry, is_private, len(labels.tasks))
    is_foreign = (n_private == labels.sizes) & (is_private.mean() ** n_private < 0.05)
    short = list(compress(labels.task_keys, _pays(totals, sizes, peers) & ~is_foreign))
    # LMNN compares rows only within a task, and may stress what does not carry over to another.
    is_learned = transfers[-1] <= transfers[0] + _MIN_GAIN
    return _Plan(is_learned, short, transfers[not is_learned], peers)


def _is_added_task_short(index: NeighborIndex, task: int, threads: int) -> np.bool_:
    labels, plan, across = index.reference.distinct, _plan(index, threads), index_across_tasks(index, threads)
    if not index.reference.class_sizes(None)[labels.codes_of(task)].any():
        return np.False_
    entries = sample_rows(np.arange(len(labels.rows))[labels.entries_of(task)], _MAX_ROWS)
    with serial_blas():
        is_right = across.held_out(task, True, labels.rows[entries], threads)[1] == labels.codes[entries]
        totals = _gain(across, task, entries, is_right, plan.transfer, threads)[:, None]
    sizes = labels.sizes[[task]]
    return _pays(totals, sizes, plan.peers + _peer_totals(totals, sizes))[0]


def _metrics(metric: Metric, labels: Labels) -> list[Metric]:
    """Return the mean of the tasks' metrics, and if anything has been learned, that of the plain columns.

    The shared block alone may lack what each task adds to it. A task's groups still add their blocks. Its own
    block is left out, since it flatters the task's rows most.
    """
    tasks = np.argsort(-labels.sizes, kind="stable")[:_MAX_TASKS]
    added = [
        np.sqrt(labels.sizes[task] / labels.sizes[tasks].sum()) * factor
        for task in tasks
        for factor in metric.added_factors(labels.key_at(task))
    ]
    learned = replace(metric, shared=np.hstack([metric.shared, *added]), task_factors={})
    unlearned = Metric.of_columns(Space(metric.space.column_scale, None, metric.space.transform))
    return [learned, unlearned] if learned.shared.size else [learned]


def _transfer(index: NeighborIndex, threads: int) -> float:
    """Return the share of a sample of rows whose nearest row in another task has their class."""
    labels = index.reference.distinct
    entries = sample_by_class(labels.task_of_entry, _MAX_ROWS, 0.5)
    tasks, codes = labels.task_of_entry[entries], labels.codes[entries]
    z = index.build(None, labels.rows[entries], threads).z
    distances = sq_distances(z, z, threads)
    distances[tasks[:, None] == tasks] = np.inf
    return float(np.mean(codes[distances.argmin(axis=1)] == codes))


def _all_gains(index: NeighborIndex, transfer: float, threads: int) -> Array:
    """Return the `_gain` of each task, of shape (2, n_tasks)."""
    labels = index.reference.distinct
    totals = np.zeros((2, len(labels.tasks)))
    entries = sample_by_class(labels.task_of_entry, max(_MAX_ROWS, len(labels.tasks)), 0.5)
    is_right = index.held_out(None, True, labels.rows[entries], threads)[1] == labels.codes[entries]
    for task, asking in group_rows(labels.task_of_entry[entries]):
        totals[:, task] = _gain(index, task, entries[asking], is_right[asking], transfer, threads)
    return totals


def _gain(
    index: NeighborIndex, task: int | None, entries: Array, is_right: Array, transfer: float, threads: int
) -> Array:
    """Return how many more of these entries of the task the pool answers than its own rows, and their count.

    `is_right` marks those that the pool answers.
    """
    reference, labels, count = index.reference, index.reference.distinct, len(entries)
    # A task's rows can answer only their own classes, and a class's only subject cannot be tried.
    expected = reference.support(task) * reference.class_sizes(task)
    subjects = reference.subjects_for(task, threads)
    pairs = np.unique(subjects[labels.rows_of(task)] * len(expected) + labels.codes_of(task))
    n_subjects = np.bincount(pairs % len(expected), minlength=len(expected))
    tried, n_right = entries[n_subjects[labels.codes[entries]] > 1], 0
    if len(tried):
        n_right = np.sum(index.held_out(task, False, labels.rows[tried], threads)[1] == labels.codes[tried])
    pseudo_rows = _PSEUDO_ROWS * count / len(labels.rows_of(task))  # thinned as the real ones are
    own = (n_right + pseudo_rows / 2) / (len(tried) + pseudo_rows)
    pooled = (is_right.sum() + pseudo_rows * transfer) / (count + pseudo_rows)
    return count * np.array([pooled - own * expected[n_subjects > 0].sum() / expected.sum(), 1])


def _size_classes(sizes: Array) -> Array:
    return np.log2(1 + sizes).round().astype(np.intp)


def _peer_totals(totals: Array, sizes: Array) -> Array:
    """Return the sums of the tasks' `_gain` over those of like size, of shape (2, N_SIZE_CLASSES)."""
    return np.array([np.bincount(_size_classes(sizes), values, N_SIZE_CLASSES) for values in totals])


def _pays(totals: Array, sizes: Array, peers: Array) -> Array:
    """Return a mask of the tasks that gain enough from the pool, given their `_gain` and their peers'."""
    (gains, counts), (peer_gains, peer_counts) = totals, peers[:, _size_classes(sizes)]
    return gains + _PEER_ROWS * peer_gains / peer_counts.clip(1) > _MIN_GAIN * (counts + _PEER_ROWS)
