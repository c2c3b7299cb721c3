"""Finding each anchor's nearest rows of its own class."""

from collections.abc import Sequence

import numpy as np

from .. import _kernels
from .._system.arrays import Array, in_waves
from .exact import TIE, centre_of, few_of, visible_ranges
from .index import planned_index
from .task_rows import TaskRows

_MAPPED_BYTES = 32 << 20


def _class_runs(task: TaskRows, max_rows: int) -> list[tuple[int, int]]:
    if len(task.rows) <= max_rows:
        return [(0, len(task.rows))]
    classes = zip(task.class_start[:-1], task.class_start[1:], strict=True)
    return [(run[0][0], run[-1][1]) for run in in_waves(classes, lambda span: span[1] - span[0], max_rows)]


def find_targets(
    X: Array,
    tasks: Sequence[TaskRows],
    anchors: Sequence[Array],
    maps: Sequence[Array] | None,
    k: int,
    threads: int,
) -> list[tuple[Array, Array]]:
    """For each task, its anchors' targets as positions (-1 where missing) and their squared distances (0).

    Distances are taken after the task's map, or in X itself if there are no maps.
    """
    max_rows = _MAPPED_BYTES // (8 * X.shape[1])
    found = [(np.empty((len(mine), k), np.int32), np.empty((len(mine), k))) for mine in anchors]
    runs = [(t, *run) for t, task in enumerate(tasks) for run in _class_runs(task, max_rows)]
    for wave in in_waves(runs, lambda run: run[2] - run[1], max_rows):
        numbers = [tasks[t].rows[begin:end] for t, begin, end in wave]
        if maps is None:
            rows = [_kernels.Rows(X, index) for index in numbers]
        else:
            centred = [_kernels.Rows(X, index, centre_of(X[few_of(index)])) for index in numbers]
            mapped = _kernels.map_rows(centred, [maps[t] for t, _, _ in wave], threads)
            rows = [_kernels.Rows(z) for z in mapped]
        jobs, places = [], []
        for (t, begin, end), points in zip(wave, rows, strict=True):
            place = slice(*np.searchsorted(anchors[t], [begin, end]))
            first, last = tasks[t].class_bounds(anchors[t][place])
            own = anchors[t][place].astype(np.intp) - begin
            queries = _kernels.Rows(points.array, own if points.index is None else points.index[own])
            starts = tasks[t].class_start
            starts = starts[(starts >= begin) & (starts <= end)] - begin
            index = planned_index(points, float((last - first).sum()), starts)
            jobs.append((index, queries, visible_ranges(first - begin, own, own + 1, last - begin)))
            places.append((*found[t], place, begin))
        _kernels.open_indexes([index for index, _, _ in jobs], threads)
        results = _kernels.nearest(jobs, k, TIE, threads)
        for (targets, squares, place, begin), (square, nearest) in zip(places, results, strict=True):
            targets[place] = np.where(nearest < 0, -1, nearest + begin)
            squares[place] = np.where(nearest < 0, 0, square)
    return found
