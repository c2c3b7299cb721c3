"""The regressor's `explain`, `feature_importances_` and `score_samples`."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._data.encoder import Encoder
from .._data.labels import RowsByTask
from .._data.values import object_array
from .._metric.metric import Metric
from .._metric.space import Space
from .._model.fitted import CalibrationFold
from .._preprocessing.column_stats import ColumnStats, sample_rows
from .._preprocessing.scalers import Standard, reciprocals
from .._regression.fit import fit
from .._regression.model import RegressionModel
from .._splits.splitter import Split
from .._tuning.folds import ValidationSet, validation_sets
from .._utils.arrays import Array, fill_rows
from . import novelty
from .contributions import Paths
from .explain import Explanation, as_table
from .importances import RowLosses, shuffled_importances

# A limit on cost: the rows on which `score_samples` is calibrated.
_N_CALIBRATION_ROWS = 3000


class AmountReasons(NamedTuple):
    """Arrays with a line for each query. Rows and columns are listed with the largest first."""

    means: Array
    deviations: Array
    exact: Array  # whether the shares are
    rows: Array  # of shape (n_queries, n_rows): numbers of stored rows, or -1 for none
    shares: Array
    columns: Array  # of shape (n_queries, n_columns)
    contributions: Array
    values: Array  # the query's cells in those columns


def _metric_weights(model: RegressionModel, encoder: Encoder) -> Array:
    """Return each of the user's columns' positive share of the squared distances."""
    sample = model.posterior.train.stored.take(sample_rows(model.labels.labelled_rows))
    return encoder.sum_by_column(model.posterior.column_map(sample).var(axis=0)[None] + 1e-12)[0]


def explain(
    model: RegressionModel, X: Array, groups: RowsByTask, threads: int, encoder: Encoder, counts: list[int]
) -> AmountReasons:
    """Return at most `counts` stored rows and columns for each query."""
    rows, shares = np.full((len(X), counts[0]), -1), np.zeros((len(X), counts[0]))
    for asking, stored, all_shares in model.posterior.row_shares(X, groups, threads):
        largest = np.argsort(-all_shares, axis=1, kind="stable")[:, : counts[0]]
        cells = asking, slice(largest.shape[1])
        rows[cells], shares[cells] = stored[largest], np.take_along_axis(all_shares, largest, axis=1)

    def predict(X: Array, task: int | None) -> Array:
        return model.predict(X, [(task, np.arange(len(X)))], threads)[0]

    weights, by_column = _metric_weights(model, encoder), np.empty((len(X), len(encoder.names)))
    paths = Paths(model.posterior.train.stored, model.labels, encoder, weights)
    for task, asking in groups:
        by_column[asking] = paths.contributions(X[asking], partial(predict, task=task))
    columns = np.argsort(-np.abs(by_column), axis=1, kind="stable")[:, : counts[1]]
    listed = (np.take_along_axis(table, columns, axis=1) for table in (by_column, encoder.decode(X)))
    exact = fill_rows(len(X), [(at, np.full(len(at), task is not None)) for task, at in groups])
    means, deviations = model.predict(X, groups, threads, with_std=True)
    return AmountReasons(means, deviations, exact & model.posterior.is_exact, rows, shares, columns, *listed)


def as_tables(reasons: AmountReasons, model: RegressionModel, names: Sequence[Any]) -> Explanation:
    """Return the three tables for a result of `explain`, given the names of the columns."""
    train, queries, is_listed = model.posterior.train, np.arange(len(reasons.means)), reasons.rows >= 0
    rows = reasons.rows[is_listed]
    neighbors = {"row": train.labels.original_rows(rows), "task": train.labels.tasks[train.tasks[rows]]}
    neighbors |= {"target": train.y[rows], "share": reasons.shares[is_listed]}
    columns = {
        "column": object_array(names)[reasons.columns.ravel()],
        "contribution": reasons.contributions.ravel(),
        "value": reasons.values.ravel(),
    }
    return Explanation(
        as_table({"prediction": reasons.means, "std": reasons.deviations, "exact": reasons.exact}, queries),
        as_table(neighbors, is_listed.nonzero()[0]),
        as_table(columns, queries.repeat(reasons.columns.shape[1])),
    )


def importances(model: RegressionModel, encoder: Encoder, threads: int) -> Array:
    """Return the permutation importances of the user's columns by the squared error, as (n_columns,)."""
    train, data = model.posterior.train, model.data
    unit = np.ptp(model.warp.targets[1:-1]) or 1
    labels = data.labels.as_one_class()

    def refit(split: Split) -> Iterator[tuple[ValidationSet, RowLosses]]:
        known = train.labels.subset(np.isin(train.labels.rows, split.train.rows))
        predict = partial(fit(train, known, encoder.bundle_widths, threads).predict, threads=threads)
        (held,) = validation_sets(data.X, split)
        yield held, lambda X, groups, asked: ((predict(X, groups)[0] - train.y[held.rows[asked]]) / unit) ** 2

    # The rows that the fit has left out have wild targets, whose squared errors would swamp all others.
    used = np.concatenate([block.rows for block in (model.posterior.landmarks, *model.posterior.blocks)])
    labels, subjects = labels.subset(np.isin(labels.rows, used)), train.subjects(labels, threads)
    return shuffled_importances(labels, subjects, 0, refit, encoder, _metric_weights(model, encoder)).sum(
        axis=0
    )


def familiarity(model: RegressionModel, X: Array, groups: RowsByTask, threads: int) -> Array:
    """Return `novelty.familiarity`. A diagonal metric hardly overfits, so no fold learns it again."""
    if not model.novelty.folds:
        # The model's own map is level far from the training rows, and would hide an outlier.
        column_map, labels = model.posterior.column_map, model.index.reference.fitted.distinct
        sample = model.posterior.train.stored.take(sample_rows(labels.labelled_rows))
        transform = Standard(sentinels=column_map.space.transform.sentinels)
        space = Space(reciprocals(ColumnStats.of(transform.apply(sample)).deviation), None, transform)
        metric = Metric(space, np.diag(column_map(sample).std(axis=0)))
        held = sample_rows(np.arange(len(labels.rows)), _N_CALIBRATION_ROWS)
        model.novelty.folds[:] = [CalibrationFold(metric, labels.rows[held], labels.task_of_entry[held])]
    return novelty.familiarity(model, X, groups, False, threads)
