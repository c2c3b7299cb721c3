"""`score_samples`: a conformal p-value for the distance from a row to its nearest reference row.

Distances are taken under a learned metric and under the Euclidean one. Their null distribution comes from
*calibration folds*: rows that the learned metric did not see. docs/methods.md gives the method.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from .._data.dataset import Dataset
from .._data.labels import RowsByTask, group_rows
from .._data.values import places_in
from .._fit.config import FitConfig, Penalties
from .._fit.fit import fit_metric
from .._metric.index import NeighborIndex
from .._metric.metric import Metric
from .._metric.rows import ReferenceSet
from .._metric.space import Space
from .._model.fitted import CalibrationFold, FittedModel
from .._preprocessing.column_stats import sample_rows
from .._preprocessing.scalers import TRANSFORMS
from .._regression.model import RegressionModel
from .._rules.borrowing import is_short_of_rows
from .._splits.sampling import subsample
from .._splits.splitter import hold_out
from .._utils.arrays import Array, batches
from .._utils.cache import Cache
from .._utils.runtime import serial_blas, thread_count

_Model = FittedModel | RegressionModel
# A task, the numbers of its rows, and whether they are compared with the pool of all tasks' rows.
_Search = tuple[int | None, Array, bool]
# The units of a task's two distances, and the sorted nonconformity of its held-out rows.
_TaskNull = tuple[Array, Array]

# Limits on cost. Of three folds, as many are used as hold the first number of rows. Each is fitted to at most
# the second number, and calibrates on half as many.
_ENOUGH_HELD_ROWS, _MAX_ROWS = 3000, 40_000
# The Euclidean distance notices rows that differ only where the learned metric does not look, but counts for
# less. Tuned on the data of `bench.unknown`.
_EUCLIDEAN_WEIGHT = 0.6
# Shrinkage of a task's median distance, and of its p-values, towards those of all tasks, in pseudo-rows.
# Tuned likewise.
_MEDIAN_SHRINKAGE, _P_VALUE_SHRINKAGE = 5, 200
# The penalty of a fold's metric. Tuned likewise, and blocks for the tasks found no more unknown rows.
_GAMMA0 = 5.0


def calibrate_novelty(model: FittedModel, max_memory: float, n_jobs: int | None) -> None:
    """Give the model its calibration folds, unless it has them. They depend on its rows and units alone."""
    if model.novelty.folds:
        return
    reference = model.index.reference.fitted
    labels = replace(reference.distinct, sample_weights=None)
    data = Dataset(reference.rows.whole(), labels)
    config = _fit_config(model, max_memory, thread_count(n_jobs))
    folds = []
    n_folds = min(3, math.ceil(3 * _ENOUGH_HELD_ROWS / len(labels.rows)))
    for split in hold_out(labels, reference.subjects(config.threads), 1 / 3, n_folds, 0):
        sample = subsample(split, _MAX_ROWS, _MAX_ROWS // 2)
        with serial_blas():
            # The calibration is of the rounded metric, so rounding only saves room.
            metric = fit_metric(data, config, sample.train).rounded(np.float16)
        folds.append(CalibrationFold(metric, sample.validation.rows, sample.validation.task_of_entry))
    model.novelty.folds[:] = folds


def _fit_config(model: FittedModel, max_memory: float, threads: int) -> FitConfig:
    metric, scale = model.metric, model.metric.space.transform.name
    is_reduced = metric.space.projection is not None and not metric.padded
    return FitConfig(
        # The model's own penalties may be 0, under which a metric drops all that its classes do not need.
        penalties=Penalties(_GAMMA0),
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
    reference, fitted = model.index.reference, model.index.reference.fitted
    indexes = model.index.once("novelty", lambda: _indexes(model, model.index))
    searches = [
        (task, rows, adapts and is_short_of_rows(model.index, task, threads)) for task, rows in groups
    ]
    *learned, plain = (_nearest_distances(index, X, searches, threads) for index in indexes)
    distances, p_values = np.stack(np.broadcast_arrays(learned, plain), axis=2), np.empty(len(X))
    for task, rows, pooled in searches:
        is_unseen = not reference.has_rows(task) and np.count_nonzero(fitted.labels.sizes) > 1
        kind = "unseen" if is_unseen else "auto" if adapts else "own"
        null = fitted.once(("null", kind), partial(_null_distribution, model, indexes, kind, threads))
        if reference.labels.is_added(task):
            measure = partial(_null_of_added_task, null, indexes, task, pooled, threads)
            own = reference.part(task).once(("null", kind), measure)
        else:
            key = model.labels.key_at(reference.owners(task, pooled)[0])
            own = null.by_task.get(None if key is None else fitted.labels.place_of(key))
        p_values[rows] = np.median(null.p_values(distances[:, rows], own), axis=0)
    return p_values


def _indexes(model: _Model, index: NeighborIndex) -> list[NeighborIndex]:
    """Return an index of the same rows for each calibration fold's metric, and last for the Euclidean one."""
    metrics = [fold.metric for fold in model.novelty.folds]
    metrics.append(Metric.of_columns(Space(metrics[0].space.column_scale, None, metrics[0].space.transform)))
    return [index.under(metric, ("novelty", number)) for number, metric in enumerate(metrics)]


def _nearest_distances(index: NeighborIndex, X: Array, searches: list[_Search], threads: int) -> Array:
    """Return each row's distance to the nearest row that its task searches."""
    queries, distances = index.queries(X, [search[:2] for search in searches], threads), np.empty(len(X))
    for task, rows, pooled in searches:
        task = task if task in index.reference.owners(task, pooled) else None  # for the shared metric
        for asking in (rows[batch] for batch in batches(len(rows), index.values_per_query(X))):
            distances[asking] = queries.neighbors(task, asking, 1, pooled, distinct=True).distances[:, 0]
    return distances


def _null_distribution(
    model: _Model, indexes: list[NeighborIndex], kind: str, threads: int
) -> "NullDistribution":
    held_out = model.novelty.held_out
    if kind not in held_out and kind == "unseen":
        held_out[kind] = _across_tasks(model, threads)
    elif kind not in held_out:
        held_out[kind] = _within_tasks(model, indexes, kind == "auto", threads)
    return NullDistribution(*held_out[kind], levels_tasks=model.novelty.levels_tasks)


def _held_out(indexes: list[NeighborIndex], fold: int, search: _Search, threads: int) -> Array:
    """Return the distances of stored rows to other subjects, under a fold's metric and the Euclidean one."""
    task, rows, pooled = search
    return np.transpose([indexes[at].held_out(task, pooled, rows, threads)[0] for at in (fold, -1)])


def _within_tasks(model: _Model, indexes: list[NeighborIndex], adapts: bool, threads: int) -> list[Array]:
    """Each held-out row is measured as one of a new subject in its task."""
    labels, folds = model.index.reference.fitted.distinct, model.novelty.folds
    places = places_in(model.labels.tasks, labels.tasks).tolist()
    # A task's only row has nothing else in it to be measured against.
    is_pooled = (labels.sizes < 2) | [
        adapts and is_short_of_rows(model.index, task, threads) for task in places
    ]
    owners = [np.where(is_pooled[fold.tasks], -1, fold.tasks) for fold in folds]
    distances = [np.empty((len(fold.rows), 2)) for fold in folds]
    for number, (fold, table) in enumerate(zip(folds, distances, strict=True)):
        for owner, asking in group_rows(owners[number]):
            search = None if owner is None else places[owner], fold.rows[asking], False
            table[asking] = _held_out(indexes, number, search, threads)
    return [np.concatenate(owners), *distances]


def _across_tasks(model: _Model, threads: int) -> list[Array]:
    """Each held-out row is measured as one of a new task: its own fifth of the tasks is left out."""
    fitted, folds = model.index.reference.fitted, model.novelty.folds
    labels = fitted.distinct
    fifth_of_task = (np.cumsum(labels.sizes > 0) - 1) % 5
    distances = [np.empty((len(fold.rows), 2)) for fold in folds]
    for fifth in np.unique(fifth_of_task[labels.sizes > 0]):
        others = ReferenceSet(fitted.rows, labels.subset(fifth_of_task[labels.task_of_entry] != fifth), True)
        *learned, euclidean = _indexes(model, NeighborIndex(model.index.metric, others, Cache(budget=0)))
        for fold, index, table in zip(folds, learned, distances, strict=True):
            if (is_asked := fifth_of_task[fold.tasks] == fifth).any():
                X = fitted.rows.take(fold.rows[is_asked])
                searches: list[_Search] = [(None, np.arange(len(X)), True)]
                table[is_asked] = np.transpose(
                    [_nearest_distances(own, X, searches, threads) for own in (index, euclidean)]
                )
    return [np.full(sum(map(len, distances)), -1), *distances]


def _null_of_added_task(
    null: "NullDistribution", indexes: list[NeighborIndex], task: int | None, pooled: bool, threads: int
) -> _TaskNull:
    """No fold's metric has seen an added task's rows, so each fold measures a share of them."""
    rows = sample_rows(indexes[0].reference.distinct.rows_of(task), _ENOUGH_HELD_ROWS)
    n_folds = len(indexes) - 1
    searches = [(task, rows[fold::n_folds], pooled) for fold in range(min(n_folds, len(rows)))]
    return null.of_task([_held_out(indexes, fold, search, threads) for fold, search in enumerate(searches)])


class NullDistribution:
    """How far the held-out rows lie from their nearest reference rows.

    Parameters
    ----------
    tasks : array
        The task of each of those rows, fold after fold, or -1 for one that was compared with all tasks' rows.
    *distances : arrays of shape (n_rows, 2)
        For each calibration fold, its rows' learned and Euclidean distances.
    levels_tasks : bool
        Whether to bring the tasks to one level before taking each fold's median as its unit. With tasks of
        unlike spread, that median would otherwise depend on which of them has more rows in the fold.
    """

    def __init__(self, tasks: Array, *distances: Array, levels_tasks: bool) -> None:
        levelled = np.vstack(distances)
        typical = _positive_quantiles(levelled, 0.5)
        for _, rows in group_rows(tasks) if levels_tasks else ():
            levelled[rows] /= _in_own_units(levelled[rows] / typical)[0]
        by_fold = np.split(levelled, np.cumsum(list(map(len, distances[:-1])), dtype=int))
        self._fold_units = np.array([_positive_quantiles(table, 0.5) for table in by_fold])
        scaled = np.vstack(list(map(np.divide, distances, self._fold_units)))
        by_task = {task: _in_own_units(scaled[rows]) for task, rows in group_rows(tasks)}
        # The larger of the two distances counts, so they are made comparable in their tails.
        tails = _positive_quantiles(np.vstack([table for _, table in by_task.values()]), 0.95)
        self._weights = [1, _EUCLIDEAN_WEIGHT] / tails
        self.by_task = {task: self._sorted(*own) for task, own in by_task.items()}
        self._pooled = np.sort(np.concatenate([known for _, known in self.by_task.values()]))

    def of_task(self, distances: list[Array]) -> _TaskNull:
        """Return what `by_task` would hold for a further task, given its distances in the first folds."""
        return self._sorted(*_in_own_units(np.vstack(list(map(np.divide, distances, self._fold_units)))))

    def _sorted(self, units: Array, scaled: Array) -> _TaskNull:
        return units, np.sort((scaled * self._weights).max(axis=1))

    def p_values(self, distances: Array, own: _TaskNull | None) -> Array:
        """Return a p-value for each pair of one task's distances, which have shape (n_folds, n_rows, 2)."""
        units, known = own or (1, np.empty(0))
        nonconformity = (distances / self._fold_units[:, None] / units * self._weights).max(axis=2)
        pooled, trust = _survival(self._pooled, nonconformity), len(known) / (len(known) + _P_VALUE_SHRINKAGE)
        return pooled + trust * (_survival(known, nonconformity) - pooled)


def _in_own_units(distances: Array) -> tuple[Array, Array]:
    """Return the units of one task's two distances, and the distances in those."""
    units = _positive_quantiles(distances, 0.5) ** (len(distances) / (len(distances) + _MEDIAN_SHRINKAGE))
    return units, distances / units


def _positive_quantiles(distances: Array, q: float) -> Array:
    return np.array([np.quantile(column[column > 0], q) if column.any() else 1.0 for column in distances.T])


def _survival(known: Array, values: Array) -> Array:
    """Return the chance that one more draw like the sorted `known` is at least as large as each value.

    Beyond the largest known one it goes on falling, so that outliers can still be ranked.
    """
    steps, first = np.unique(np.append(0, known), return_index=True)
    inside = np.interp(values, steps, 1 - first / (len(known) + 1))
    return inside * np.divide(steps[-1], values, out=np.ones(values.shape), where=values > steps[-1])
