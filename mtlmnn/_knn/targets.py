"""Finding each anchor's nearest rows of its own class."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _kernels
from .._utils.arrays import Array, batched_by_size
from .exact import TIE, centre_of, few_of, visible_ranges
from .index import planned_index
from .sparse import SparsePoints
from .task_rows import TaskRows

_MAPPED_BYTES = 32 << 20
_SPARSE_ROWS = 512


def _class_runs(task: TaskRows, max_rows: int) -> list[tuple[int, int]]:
    if len(task.rows) <= max_rows:
        return [(0, len(task.rows))]
    classes = zip(task.class_start[:-1], task.class_start[1:], strict=True)
    return [
        (run[0][0], run[-1][1]) for run in batched_by_size(classes, lambda span: span[1] - span[0], max_rows)
    ]


class _Job(NamedTuple):
    """Among a run of classes."""

    anchors: Array
    spans: Array
    class_start: Array


def _nearest(rows: list[_kernels.Rows], jobs: list[_Job], k: int, threads: int) -> list[tuple[Array, Array]]:
    searches = []
    for points, (own, spans, class_start) in zip(rows, jobs, strict=True):
        queries = _kernels.Rows(points.array, own if points.index is None else points.index[own])
        index = planned_index(points, float((spans[:, 3] - spans[:, 0]).sum()), class_start)
        searches.append((index, queries, spans))
    _kernels.open_indexes([index for index, _, _ in searches], threads)
    return _kernels.nearest(searches, k, TIE, threads)


def find_targets_among(
    X: Array, task: TaskRows, anchors: Array, sample: Array, mapping: Array | None, k: int, threads: int
) -> tuple[Array, Array]:
    """As `find_targets` for one dense task, with targets only at the ascending positions `sample`."""
    centre = None if mapping is None else centre_of(X[few_of(task.rows[sample])])
    rows = [_kernels.Rows(X, task.rows[positions], centre) for positions in (sample, anchors)]
    if mapping is not None:
        rows = list(map(_kernels.Rows, _kernels.map_rows(rows, [mapping, mapping], threads)))
    first, last = task.class_bounds(anchors)
    spans = visible_ranges(*np.searchsorted(sample, [first, anchors, anchors + 1, last]))
    class_start = np.searchsorted(sample, task.class_start)
    index = planned_index(rows[0], float((spans[:, 3] - spans[:, 0]).sum()), class_start)
    _kernels.open_indexes([index], threads)
    ((squares, nearest),) = _kernels.nearest([(index, rows[1], spans)], k, TIE, threads)
    return np.where(nearest < 0, -1, sample[nearest]).astype(np.int32), np.where(nearest < 0, 0, squares)


def find_targets(
    X: Any,
    tasks: Sequence[TaskRows],
    anchors: Sequence[Array],
    maps: Sequence[Array] | None,
    k: int,
    threads: int,
) -> list[tuple[Array, Array]]:
    """For each task, its anchors' targets as positions (-1 where missing) and their squared distances (0).

    Distances are taken after the task's map, or in X itself if there are no maps. `SparsePoints` have none.
    """
    is_sparse = isinstance(X, SparsePoints)
    max_rows = _SPARSE_ROWS if is_sparse else _MAPPED_BYTES // (8 * X.shape[1])
    found = [(np.empty((len(mine), k), np.int32), np.empty((len(mine), k))) for mine in anchors]
    runs = [(t, *run) for t, task in enumerate(tasks) for run in _class_runs(task, max_rows)]
    for wave in batched_by_size(runs, lambda run: run[2] - run[1], max_rows):
        numbers = [tasks[t].rows[begin:end] for t, begin, end in wave]
        jobs, places = [], []
        for t, begin, end in wave:
            place = slice(*np.searchsorted(anchors[t], [begin, end]))
            first, last = tasks[t].class_bounds(anchors[t][place])
            own, starts = anchors[t][place].astype(np.intp) - begin, tasks[t].class_start
            starts = starts[(starts >= begin) & (starts <= end)] - begin
            jobs.append(_Job(own, visible_ranges(first - begin, own, own + 1, last - begin), starts))
            places.append((*found[t], place, begin))
        if is_sparse:
            both = zip((X[own] for own in numbers), jobs, strict=True)
            results = [rows.nearest(rows[job.anchors], job.spans, k, TIE, threads) for rows, job in both]
        elif maps is None:
            results = _nearest([_kernels.Rows(X, index) for index in numbers], jobs, k, threads)
        else:
            centred = [_kernels.Rows(X, index, centre_of(X[few_of(index)])) for index in numbers]
            mapped = _kernels.map_rows(centred, [maps[t] for t, _, _ in wave], threads)
            results = _nearest(list(map(_kernels.Rows, mapped)), jobs, k, threads)
        for (targets, squares, place, begin), (square, nearest) in zip(places, results, strict=True):
            targets[place] = np.where(nearest < 0, -1, nearest + begin)
            squares[place] = np.where(nearest < 0, 0, square)
    return found
