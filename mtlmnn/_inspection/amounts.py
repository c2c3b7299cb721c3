"""The regressor's `explain`, `feature_importances_`, `task_similarity` and `score_samples`."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from .._data.encoder import Encoder
from .._data.labels import RowsByTask
from .._data.values import object_array
from .._fit.monitors import ProgressBar
from .._metric.metric import Metric
from .._metric.space import Space
from .._model.fitted import CalibrationFold
from .._preprocessing.column_stats import ColumnStats, sample_rows
from .._preprocessing.scalers import Standard, reciprocals
from .._regression.fit import fit
from .._regression.model import RegressionModel
from .._splits.splitter import Split
from .._tuning.folds import ValidationSet, validation_sets
from .._utils.arrays import Array
from .._utils.runtime import serial_blas
from . import novelty
from .contributions import Paths
from .explain import Explanation, as_table
from .importances import RowLosses, shuffled_importances
from .similarity import answer_correlations

# A limit on cost: the rows on which `score_samples` is calibrated.
_N_CALIBRATION_ROWS = 3000


def _sample(model: RegressionModel) -> Array:
    return model.index.reference.rows.take(sample_rows(model.index.labels.labelled_rows))


def _metric_weights(model: RegressionModel, encoder: Encoder) -> Array:
    """Return each of the user's columns' positive share of the squared distances."""
    return encoder.sum_by_column(model.posterior.column_map(_sample(model)).var(axis=0)[None] + 1e-12)[0]


def explain(
    model: RegressionModel,
    X: Array,
    groups: RowsByTask,
    threads: int,
    encoder: Encoder,
    n_rows: int,
    n_columns: int,
) -> tuple[Array, ...]:
    """Return arrays with a row for each query, which `as_tables` names. -1 stands for no stored row."""
    rows, shares = np.full((len(X), n_rows), -1), np.zeros((len(X), n_rows))
    for asking, stored, all_shares in model.posterior.row_shares(X, groups, threads):
        largest = np.argsort(-all_shares, axis=1, kind="stable")[:, :n_rows]
        cells = asking, slice(largest.shape[1])
        rows[cells], shares[cells] = stored[largest], np.take_along_axis(all_shares, largest, axis=1)

    def predict(X: Array, task: int | None) -> Array:
        return model.predict(X, [(task, np.arange(len(X)))], threads)[0]

    paths = Paths(
        model.posterior.train.stored,
        model.labels.without_zero_weights,
        encoder,
        _metric_weights(model, encoder),
    )
    by_column = np.empty((len(X), len(encoder.names)))
    for task, asking in groups:
        by_column[asking] = paths.contributions(X[asking], partial(predict, task=task))
    columns = np.argsort(-np.abs(by_column), axis=1, kind="stable")[:, :n_columns]
    listed = (np.take_along_axis(table, columns, axis=1) for table in (by_column, encoder.decode(X)))
    return *model.predict(X, groups, threads, with_std=True), rows, shares, columns, *listed


def as_tables(reasons: tuple[Array, ...], model: RegressionModel, names: Sequence[Any]) -> Explanation:
    """Return the three tables for a result of `explain`, given the names of the columns."""
    (means, deviations, rows, shares, columns, contributions, values), train = reasons, model.posterior.train
    answers = {"prediction": means, "std": deviations, "exact": model.posterior.is_exact}
    listed, queries = rows[rows >= 0], np.arange(len(means))
    neighbors = {
        "row": train.labels.original_rows(listed),
        "task": train.labels.tasks[train.tasks[listed]],
        "target": train.y[listed],
        "share": shares[rows >= 0],
    }
    cells = {
        "column": object_array(names)[columns.ravel()],
        "contribution": contributions.ravel(),
        "value": values.ravel(),
    }
    return Explanation(
        as_table(answers, queries),
        as_table(neighbors, np.nonzero(rows >= 0)[0]),
        as_table(cells, queries.repeat(columns.shape[1])),
    )


def importances(model: RegressionModel, encoder: Encoder, threads: int) -> Array:
    """Return the permutation importances of the user's columns, of shape (n_columns,)."""
    train, unit = model.posterior.train, np.ptp(model.warp.targets[1:-1]) or 1

    def refit(split: Split) -> Iterator[tuple[ValidationSet, RowLosses]]:
        is_known = np.isin(train.labels.rows, split.train.rows)
        refitted = fit(
            train, train.labels.subset(is_known), encoder.bundle_widths, threads, ProgressBar(False)
        )
        (held,) = validation_sets(train.stored.whole(), split)

        def squared_errors(X: Array, groups: RowsByTask, asked: Array) -> Array:
            return np.square((refitted.predict(X, groups, threads)[0] - train.y[held.rows[asked]]) / unit)

        yield held, squared_errors

    if "importances" not in model.derived:
        # A wild target's squared error would swamp all others.
        is_used = np.isin(model.index.labels.rows, model.posterior.rows)
        labels, subjects = model.index.labels.subset(is_used), train.subjects(model.index.labels, threads)
        weights = _metric_weights(model, encoder)
        model.derived["importances"] = shuffled_importances(labels, subjects, 0, refit, encoder, weights).sum(
            axis=0
        )
    return model.derived["importances"].copy()


def similarity(model: RegressionModel, threads: int) -> Array:
    """Return the correlations between the tasks' predictions on the warped scale."""
    with serial_blas():
        return answer_correlations(
            model.index.reference, lambda X, groups: model.posterior.predict(X, groups, False, threads)[:1].T
        )


def familiarity(model: RegressionModel, X: Array, groups: RowsByTask, threads: int) -> Array:
    """Return `novelty.familiarity`. A diagonal metric hardly overfits, so it is not learned again on folds."""
    if not model.calibration_folds:
        # The model's own map is level far from the training rows, and would hide an outlier.
        column_map, sample, labels = (
            model.posterior.column_map,
            _sample(model),
            model.index.reference.distinct,
        )
        transform = Standard(sentinels=column_map.space.transform.sentinels)
        scale = reciprocals(ColumnStats.of(transform.apply(sample)).deviation)
        metric = Metric(Space(scale, None, transform), np.diag(column_map(sample).std(axis=0)))
        entries = sample_rows(np.arange(len(labels.rows)), _N_CALIBRATION_ROWS)
        model.derived["folds"] = [
            CalibrationFold(metric, labels.rows[entries], labels.task_of_entry[entries])
        ]
    return novelty.familiarity(model, X, groups, False, threads)
