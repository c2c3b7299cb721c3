"""Searches that go by class: each anchor's *targets*, which are its nearest rows of its own class, and pairs.

Anchors and targets are given as positions in a `TaskRows`. An anchor is never its own target.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from .. import _kernels
from .._utils.arrays import Array, batch_size, batched_by_size
from .index import TIE, make_spans, median_centre, plan_index, small_sample
from .sparse import SparsePoints
from .task_rows import TaskRows

# A search of sparse rows measures every pair, also across classes, so it takes only about this many rows of
# small classes together. Chosen by judgement.
_SPARSE_RUN_ROWS = 512


class _ClassRun(NamedTuple):
    """Consecutive classes of one task. `anchors` and `spans` count positions from the run's start."""

    task_number: int
    offset: int  # the position in the task at which the run starts
    places: slice  # of its anchors among the task's
    task: TaskRows  # just these classes
    anchors: Array
    spans: Array


def find_targets(
    X: Any,
    tasks: Sequence[TaskRows],
    anchors: Sequence[Array],
    maps: Sequence[Array] | None,
    k: int,
    threads: int,
) -> list[tuple[Array, Array]]:
    """Find the k targets of each task's anchors, whose positions must ascend.

    X is an array or `SparsePoints`. For an array, `maps` may have a matrix of shape (rank, d) for each task,
    after which distances are measured.

    Returns for each task the targets' positions and their squared distances, both of shape (n_anchors, k)
    with the nearest first. Where a class has too few rows, they are -1 and 0.
    """
    # Only a batch of classes is mapped and indexed at a time, which bounds the memory.
    max_rows = _SPARSE_RUN_ROWS if isinstance(X, SparsePoints) else batch_size(X.shape[1])
    runs = (run for t, task in enumerate(tasks) for run in _class_runs(t, task, anchors[t], max_rows))
    found = [(np.empty((len(places), k), np.int32), np.empty((len(places), k))) for places in anchors]
    for batch in batched_by_size(runs, lambda run: len(run.task.rows), max_rows):
        for run, (sq_distances, nearest) in zip(batch, _search_runs(X, batch, maps, k, threads), strict=True):
            all_targets, all_sq_distances = found[run.task_number]
            all_targets[run.places] = np.where(nearest < 0, -1, nearest + run.offset)
            all_sq_distances[run.places] = np.where(nearest < 0, 0, sq_distances)
    return found


def find_targets_among(
    X: Array, task: TaskRows, anchors: Array, sample: Array, linear_map: Array | None, k: int, threads: int
) -> tuple[Array, Array]:
    """Like `find_targets` for one task of dense rows, but take targets only from the positions `sample`.

    Those must ascend. They need not include the anchors.
    """
    centre = None if linear_map is None else median_centre(X[small_sample(task.rows[sample])])
    rows = [_kernels.Rows(X, task.rows[positions], centre) for positions in (sample, anchors)]
    if linear_map is not None:
        rows = list(map(_kernels.Rows, _kernels.map_rows(rows, [linear_map] * 2, threads)))
    first, last = task.class_bounds(anchors)
    spans = make_spans(*np.searchsorted(sample, [first, anchors, anchors + 1, last]))
    index = _index_for(rows[0], spans, np.searchsorted(sample, task.class_start))
    _kernels.open_indexes([index], threads)
    ((sq_distances, nearest),) = _kernels.nearest([(index, rows[1], spans)], k, TIE, threads)
    return np.where(nearest < 0, -1, sample[nearest]).astype(np.int32), np.where(nearest < 0, 0, sq_distances)


def _class_runs(task_number: int, task: TaskRows, anchors: Array, max_rows: int) -> Iterator[_ClassRun]:
    """Cut a task into runs of at most `max_rows` rows. A larger class is a run by itself."""
    classes = pairwise(task.class_start.tolist())
    for run in batched_by_size(classes, lambda bounds: bounds[1] - bounds[0], max_rows):
        begin, end = run[0][0], run[-1][1]
        part = TaskRows(task.rows[begin:end], np.array([start for start, _ in run] + [end]) - begin)
        places = slice(*np.searchsorted(anchors, [begin, end]))
        inside = anchors[places].astype(np.intp) - begin
        first, last = part.class_bounds(inside)
        spans = make_spans(first, inside, inside + 1, last)
        yield _ClassRun(task_number, begin, places, part, inside, spans)


def _search_runs(
    X: Any, runs: list[_ClassRun], maps: Sequence[Array] | None, k: int, threads: int
) -> list[tuple[Array, Array]]:
    """Return each run's result of `_kernels.nearest`."""
    if isinstance(X, SparsePoints):
        parts = ((X[run.task.rows], run) for run in runs)
        return [points.nearest(points[run.anchors], run.spans, k, TIE, threads) for points, run in parts]
    if maps is None:
        rows = [_kernels.Rows(X, run.task.rows) for run in runs]
    else:
        rows = [
            _kernels.Rows(X, run.task.rows, median_centre(X[small_sample(run.task.rows)])) for run in runs
        ]
        mapped = _kernels.map_rows(rows, [maps[run.task_number] for run in runs], threads)
        rows = list(map(_kernels.Rows, mapped))
    jobs = []
    for points, run in zip(rows, runs, strict=True):
        numbers = run.anchors if points.index is None else points.index[run.anchors]
        queries = _kernels.Rows(points.array, numbers)
        jobs.append((_index_for(points, run.spans, run.task.class_start), queries, run.spans))
    _kernels.open_indexes([index for index, _, _ in jobs], threads)
    return _kernels.nearest(jobs, k, TIE, threads)


def _index_for(rows: _kernels.Rows, spans: Array, class_start: Array) -> _kernels.Index:
    """Plan an index for queries that each see one class."""
    return plan_index(rows, float((spans[:, 3] - spans[:, 0]).sum()), class_start)


def pair_codes(pairs: Array, n_rows: int) -> Array:
    """Return one integer for each pair of row numbers, (n_pairs, 2), which is the same in either order.

    `divmod(code, n_rows)` gives the rows back.
    """
    return np.minimum(*pairs.T).astype(np.int64) * n_rows + np.maximum(*pairs.T)


def nearest_pairs(X: Array, labels: Array, k: int, threads: int) -> tuple[Array, Array]:
    """Pair each row with its k nearest rows of its own class, and with its k nearest of other classes.

    Returns the similar and the dissimilar pairs, as row numbers of shape (n_pairs, 2). Two rows that choose
    each other make one pair.
    """
    n = len(X)
    positions = np.arange(n)
    task = TaskRows.from_labels(positions, labels)
    rows, (first, last) = _kernels.Rows(X, task.rows), task.class_bounds(positions)
    (index,) = _kernels.open_indexes([plan_index(rows, n * n, task.class_start)], threads)
    same_class = index, rows, make_spans(first, positions, positions + 1, last)
    other_classes = index, rows, make_spans(0, first, last, n)
    found = []
    for _, partners in _kernels.nearest([same_class, other_classes], min(k, n), TIE, threads):
        present = partners >= 0
        pairs = task.rows[np.stack([np.nonzero(present)[0], partners[present]], axis=1)]
        found.append(np.stack(np.divmod(np.unique(pair_codes(pairs, n)), n), axis=1))
    return found[0], found[1]
