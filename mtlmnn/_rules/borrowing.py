"""`reference="auto"`: which tasks are answered from all tasks' rows, and under which metric.

Both are settled by how often a training row's nearest row, of another subject, has its class. They follow
from the model alone, so they are worked out on first use, and are not stored.
"""

from dataclasses import replace
from functools import partial
from itertools import repeat
from typing import NamedTuple

import numpy as np

from .._data.labels import group_rows, sample_by_class
from .._metric.index import NeighborIndex
from .._metric.maps import sq_distances
from .._metric.metric import Metric
from .._metric.rows import ReferenceSet
from .._metric.space import Space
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


class _Plan(NamedTuple):
    across_tasks: NeighborIndex
    is_short: Array  # of shape (n_tasks,)


def index_across_tasks(index: NeighborIndex, threads: int) -> NeighborIndex:
    """Return the index in which to search all tasks' rows."""
    return _plan(index, threads).across_tasks


def is_short_of_rows(index: NeighborIndex, task: int | None, threads: int) -> bool:
    """Return whether the task's queries are better answered from all tasks' rows than from its own."""
    if not index.reference.has_rows(task):
        return True
    is_alone = index.labels.multi_label or len(index.labels.rows_of(task)) == len(index.labels.rows)
    return not is_alone and bool(_plan(index, threads).is_short[task])


def _plan(index: NeighborIndex, threads: int) -> _Plan:
    return index.once("borrowing", partial(_make_plan, index, threads))


def _make_plan(index: NeighborIndex, threads: int) -> _Plan:
    labels, space, learned = index.reference.distinct, index.metric.space, _mean_metric(index)
    is_private = np.bincount(np.unique(labels.strata) % (1 << 32))[labels.codes] == 1
    if is_private.all():
        return _Plan(index.under(learned, "across tasks"), np.zeros(len(labels.tasks), bool))
    unlearned = Metric.of_columns(Space(space.column_scale, None, space.transform))
    metrics = [learned, unlearned] if learned.shared.size else [learned]
    reference = index.reference
    if labels.sizes.max() > _MAX_TASK_ROWS:
        draws = np.random.default_rng(0).permutation(len(labels.rows)) / len(labels.rows)
        is_kept = draws * labels.sizes[labels.task_of_entry] < _MAX_TASK_ROWS
        reference = ReferenceSet(reference.rows, labels.subset(is_kept), reference.cleaned, reference.groups)
    trials = [NeighborIndex(metric, reference, Cache()) for metric in metrics]
    with serial_blas():
        transfers = [_transfer(trial, threads) for trial in trials]
        # An unlearned metric may miss what matters, but a learned one flatters the rows that it has seen,
        # unless those far outnumber its entries.
        judges = trials[:1] if len(labels.rows) > 10 * space.size**2 else trials
        gains = np.mean(list(map(_gains, judges, transfers, repeat(threads))), axis=0)
    # A task has nothing to borrow if no other has any of its classes, and that is unlikely by chance.
    n_private = np.bincount(labels.task_of_entry, is_private, len(labels.tasks))
    is_foreign = (n_private == labels.sizes) & (is_private.mean() ** n_private < 0.05)
    # LMNN compares rows only within a task, and may stress what does not carry over to another.
    across = unlearned if transfers[-1] > transfers[0] + _MIN_GAIN else learned
    return _Plan(index.under(across, "across tasks"), (gains > _MIN_GAIN) & ~is_foreign)


def _mean_metric(index: NeighborIndex) -> Metric:
    """Return the mean of the tasks' metrics. The shared block alone may lack what each task adds to it.

    A task's groups still add their blocks. Its own block is left out, since it flatters the task's rows most.
    """
    metric, labels = index.metric, index.reference.distinct
    tasks = np.argsort(-labels.sizes, kind="stable")[:_MAX_TASKS]
    added = [
        np.sqrt(labels.sizes[task] / labels.sizes[tasks].sum()) * factor
        for task in tasks
        for factor in metric.added_factors(labels.key_at(task))
    ]
    return replace(metric, shared=np.hstack([metric.shared, *added]), task_factors={})


def _transfer(index: NeighborIndex, threads: int) -> float:
    """Return the share of a sample of rows whose nearest row in another task has their class."""
    labels = index.reference.distinct
    entries = sample_by_class(labels.task_of_entry, _MAX_ROWS, 0.5)
    tasks, codes = labels.task_of_entry[entries], labels.codes[entries]
    z = index.build(None, labels.rows[entries], threads).z
    distances = sq_distances(z, z, threads)
    distances[tasks[:, None] == tasks] = np.inf
    return float(np.mean(codes[distances.argmin(axis=1)] == codes))


def _gains(index: NeighborIndex, transfer: float, threads: int) -> Array:
    """Return by how much all tasks' rows raise each task's accuracy, of shape (n_tasks,)."""
    labels = index.reference.distinct
    subjects, gains = index.reference.subjects(threads), np.zeros(len(labels.tasks))
    class_sizes = np.bincount(labels.codes, minlength=len(labels.classes[0]))
    entries = sample_by_class(labels.task_of_entry, max(_MAX_ROWS, len(gains)), 0.5)
    rows, codes = labels.rows[entries], labels.codes[entries]
    X = index.metric.space.transform.apply(index.reference.rows.take(rows))

    def are_right(task: int | None, asking: Array) -> Array:
        searched = index.build(task, labels.rows_of(task), threads)
        _, positions = searched.nearest_apart(X[asking], subjects[rows[asking]], subjects, threads)
        return labels.codes_of(task)[positions] == codes[asking]

    pooled, n_tried = are_right(None, np.arange(len(rows))), np.zeros(len(gains))
    for task, asking in group_rows(labels.task_of_entry[entries]):
        # A task's rows can answer only their own classes, and a class's only subject cannot be tried.
        expected = index.reference.support(task) * class_sizes
        pairs = np.unique(subjects[labels.rows_of(task)] * len(expected) + labels.codes_of(task))
        n_subjects = np.bincount(pairs % len(expected), minlength=len(expected))
        tried = asking[n_subjects[codes[asking]] > 1]
        n_right = are_right(task, tried).sum() if len(tried) else 0
        pseudo_rows = _PSEUDO_ROWS * len(asking) / len(labels.rows_of(task))  # thinned as the real ones are
        own = (n_right + pseudo_rows / 2) / (len(tried) + pseudo_rows)
        gains[task] = (pooled[asking].sum() + pseudo_rows * transfer) / (len(asking) + pseudo_rows)
        gains[task] -= own * expected[n_subjects > 0].sum() / expected.sum()
        n_tried[task] = len(asking)
    peers = np.log2(1 + labels.sizes).round().astype(np.intp)
    peer_gains = np.bincount(peers, n_tried * gains) / np.bincount(peers, n_tried).clip(1)
    return (n_tried * gains + _PEER_ROWS * peer_gains[peers]) / (n_tried + _PEER_ROWS)
