"""`score_samples`: a conformal p-value for the distance from a row to its nearest reference row.

Distances are taken under a learned metric and under the Euclidean one. Their null distribution comes from
*calibration folds*: rows that the learned metric did not see. docs/unknown-rows.md gives the method.
"""

import math
from dataclasses import replace

import numpy as np

from .._data.dataset import Dataset
from .._data.labels import RowsByTask, group_rows
from .._fit.config import GAMMA, GAMMA0, FitConfig, Penalties
from .._fit.fit import fit_metric
from .._metric.index import NeighborIndex
from .._metric.metric import Metric
from .._metric.rows import ReferenceSet
from .._metric.space import Space
from .._model.fitted import CalibrationFold, FittedModel
from .._preprocessing.scalers import TRANSFORMS
from .._regression.model import RegressionModel
from .._rules.borrowing import is_short_of_rows
from .._splits.sampling import subsample
from .._splits.splitter import hold_out
from .._utils.arrays import Array, batches
from .._utils.cache import Cache
from .._utils.runtime import serial_blas, thread_count

_Model = FittedModel | RegressionModel

# Limits on cost. Of three folds, as many are used as hold the first number of rows. Each is fitted to at most
# the second number, and calibrates on half as many.
_ENOUGH_HELD_ROWS, _MAX_ROWS = 3000, 40_000
# The Euclidean distance notices rows that differ only where the learned metric does not look, but counts for
# less. Tuned on the data of `bench.unknown`.
_EUCLIDEAN_WEIGHT = 0.6
# Shrinkage of a task's median distance, and of its p-values, towards those of all tasks, in pseudo-rows.
# Tuned likewise.
_MEDIAN_SHRINKAGE, _P_VALUE_SHRINKAGE = 5, 200


def calibrate_novelty(model: FittedModel, max_memory: float, n_jobs: int | None) -> None:
    """Give the model its calibration folds, unless it has them. They depend on its rows and units alone."""
    if model.calibration_folds:
        return
    reference = model.index.reference
    labels = replace(reference.distinct, sample_weights=None)
    data = Dataset(reference.rows.whole(), labels)
    config = _fit_config(model, max_memory, thread_count(n_jobs))
    folds = []
    n_folds = min(3, math.ceil(3 * _ENOUGH_HELD_ROWS / len(labels.rows)))
    for split in hold_out(labels, reference.subjects(config.threads), 1 / 3, n_folds, 0):
        sample = subsample(split, _MAX_ROWS, _MAX_ROWS // 2)
        with serial_blas():
            metric = fit_metric(data, config, sample.train)
        folds.append(CalibrationFold(metric, sample.validation.rows, sample.validation.task_of_entry))
    model.derived["folds"] = folds


def _fit_config(model: FittedModel, max_memory: float, threads: int) -> FitConfig:
    metric, scale = model.metric, model.metric.space.transform.name
    is_reduced = metric.space.projection is not None and not metric.padded
    return FitConfig(
        # The model's own penalties may be 0, under which a metric drops all that its classes do not need.
        penalties=Penalties(GAMMA0, dict.fromkeys(model.labels.task_keys, GAMMA)),
        n_neighbors=3,
        push_weight=1.0,
        # Ranks are level past the known values, and would hide an outlier. Penalties need units of known
        # size.
        transform=TRANSFORMS[{"rank": "asinh", None: "uniform"}.get(scale, scale)],
        cleans=True,
        n_components=metric.n_outputs if is_reduced else None,
        retarget=1,
        tol=0.2,
        max_iter=3,  # nothing rests on the gap, and on wide noisy rows closing it can take many times as long
        max_anchors=None,
        max_memory=int(min(max_memory, 2**60)),
        seed=0,
        threads=threads,
        cluster=None,
        copy_rows=False,
        columns=range(len(metric.space.column_scale)),
        bundles=metric.space.transform.bundles,
    )


def familiarity(model: _Model, X: Array, groups: RowsByTask, adapts: bool, threads: int) -> Array:
    """Return each row's p-value, of shape (n_rows,), for a model that `calibrate_novelty` has seen.

    If the model `adapts`, a task that is short of rows is compared with all tasks' rows, as it is answered.
    """
    if "indexes" not in model.derived:
        # Equal rows would make every known row look as if it had a neighbour at no distance.
        distinct = ReferenceSet(model.index.reference.rows, model.index.reference.distinct, True)
        model.derived["indexes"] = _indexes(model, distinct, model.cache)
    *learned, euclidean = model.derived["indexes"]
    reference = euclidean.reference
    searching = [(_owner(model, task, adapts, threads), rows) for task, rows in groups]
    plain, p_values = _nearest_distances(euclidean, X, searching, threads), np.empty((len(learned), len(X)))
    has_several_tasks = np.count_nonzero(reference.labels.sizes) > 1
    for fold, index in enumerate(learned):
        distances = np.column_stack([_nearest_distances(index, X, searching, threads), plain])
        for (task, rows), (owner, _) in zip(groups, searching, strict=True):
            is_new_task = has_several_tasks and not reference.has_rows(task)
            if (key := f"null distribution {is_new_task} {adapts}") not in model.derived:
                model.derived[key] = (
                    _null_across_tasks(model, reference, threads)
                    if is_new_task
                    else _null_within_tasks(model, adapts, threads)
                )
            p_values[fold, rows] = model.derived[key].p_values(fold, owner, distances[rows])
    return np.median(p_values, axis=0)


def _owner(model: _Model, task: int | None, adapts: bool, threads: int) -> int | None:
    """Return the task whose rows this one is compared with, or None for all tasks' rows."""
    return model.index.owner(task, pooled=adapts and is_short_of_rows(model.index, task, threads))


def _indexes(model: _Model, reference: ReferenceSet, cache: Cache) -> list[NeighborIndex]:
    """Return an index for each calibration fold's metric, and last for the Euclidean one."""
    metrics = [fold.metric for fold in model.calibration_folds]
    metrics.append(Metric.of_columns(Space(metrics[0].space.column_scale, None, metrics[0].space.transform)))
    return [NeighborIndex(metric, reference, cache, ("novelty", i)) for i, metric in enumerate(metrics)]


def _nearest_distances(index: NeighborIndex, X: Array, groups: RowsByTask, threads: int) -> Array:
    """Return each row's distance to its task's nearest reference row."""
    queries, distances = index.queries(X, groups, threads), np.empty(len(X))
    for task, rows in groups:
        for batch in batches(len(rows), index.values_per_query(X)):
            distances[rows[batch]] = queries.neighbors(task, rows[batch], 1, False).distances[:, 0]
    return distances


def _null_within_tasks(model: _Model, adapts: bool, threads: int) -> "NullDistribution":
    """Each held-out row is measured as one of a new subject in its task."""
    (*learned, euclidean), folds = model.derived["indexes"], model.calibration_folds
    subjects, reference = model.index.reference.subjects(threads), euclidean.reference
    sizes = reference.labels.sizes
    # A task's only row has nothing else in it to be measured against.
    is_pooled = np.array(
        [size < 2 or _owner(model, t, adapts, threads) is None for t, size in enumerate(sizes)]
    )
    owners = [np.where(is_pooled[fold.tasks], -1, fold.tasks) for fold in folds]
    distances = [np.empty((len(fold.rows), 2)) for fold in folds]
    for fold, tasks, fold_index, table in zip(folds, owners, learned, distances, strict=True):
        for column, index in enumerate((fold_index, euclidean)):
            X = index.metric.space.transform.apply(reference.rows.take(fold.rows))
            for task, rows in group_rows(tasks):
                searched = index.of_task(task, False, threads)
                table[rows, column], _ = searched.nearest_apart(
                    X[rows], subjects[fold.rows[rows]], subjects, threads
                )
    return NullDistribution(distances, np.concatenate(owners))


def _null_across_tasks(model: _Model, reference: ReferenceSet, threads: int) -> "NullDistribution":
    """Each held-out row is measured as one of a new task: its own fifth of the tasks is left out."""
    labels, folds = reference.labels, model.calibration_folds
    part_of_task = (np.cumsum(labels.sizes > 0) - 1) % 5
    distances = [np.empty((len(fold.rows), 2)) for fold in folds]
    for part in np.unique(part_of_task[labels.sizes > 0]):
        others = ReferenceSet(reference.rows, labels.subset(part_of_task[labels.task_of_entry] != part), True)
        *learned, euclidean = _indexes(model, others, Cache(budget=0))
        for fold, index, table in zip(folds, learned, distances, strict=True):
            if (is_asked := part_of_task[fold.tasks] == part).any():
                X = reference.rows.take(fold.rows[is_asked])
                groups: RowsByTask = [(None, np.arange(len(X)))]
                table[is_asked] = np.column_stack(
                    [_nearest_distances(i, X, groups, threads) for i in (index, euclidean)]
                )
    return NullDistribution(distances, np.full(sum(map(len, distances)), -1))


class NullDistribution:
    """How far the held-out rows lie from their nearest reference rows.

    Parameters
    ----------
    distances : list of arrays of shape (n_rows, 2)
        For each calibration fold, its rows' learned and Euclidean distances.
    tasks : array
        The task of each of those rows, fold after fold, or -1 for one that was compared with all tasks' rows.
    """

    def __init__(self, distances: list[Array], tasks: Array) -> None:
        self._fold_units = [_positive_quantiles(table, 0.5) for table in distances]
        scaled = np.vstack(list(map(np.divide, distances, self._fold_units)))
        groups, self._task_units = group_rows(tasks), {}
        for task, rows in groups:
            trust = len(rows) / (len(rows) + _MEDIAN_SHRINKAGE)
            self._task_units[task] = _positive_quantiles(scaled[rows], 0.5) ** trust
            scaled[rows] /= self._task_units[task]
        # The larger of the two distances counts, so they are made comparable in their tails.
        self._weights = [1, _EUCLIDEAN_WEIGHT] / _positive_quantiles(scaled, 0.95)
        self._by_task = {task: np.sort((scaled[rows] * self._weights).max(axis=1)) for task, rows in groups}
        self._pooled = np.sort(np.concatenate(list(self._by_task.values())))

    def p_values(self, fold: int, task: int | None, distances: Array) -> Array:
        """Return the p-values, of shape (n_rows,), of one task's distances under one fold's metric."""
        scaled = distances / self._fold_units[fold] / self._task_units.get(task, 1)
        nonconformity = (scaled * self._weights).max(axis=1)
        pooled = _survival(self._pooled, nonconformity)
        if (known := self._by_task.get(task)) is None:
            return pooled
        trust = len(known) / (len(known) + _P_VALUE_SHRINKAGE)
        return pooled + trust * (_survival(known, nonconformity) - pooled)


def _positive_quantiles(distances: Array, q: float) -> Array:
    return np.array([np.quantile(column[column > 0], q) if column.any() else 1.0 for column in distances.T])


def _survival(known: Array, values: Array) -> Array:
    """Return the chance that one more draw like the sorted `known` is at least as large as each value.

    Beyond the largest known one it goes on falling, so that outliers can still be ranked.
    """
    steps, first = np.unique(np.append(0, known), return_index=True)
    inside = np.interp(values, steps, 1 - first / (len(known) + 1))
    return inside * np.divide(steps[-1], values, out=np.ones(len(values)), where=values > steps[-1])
