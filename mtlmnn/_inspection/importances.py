"""`feature_importances_`: permutation importances, on rows that a refit of the model has not seen.

Shuffling a column of the model's own rows would flatter any column by which it recognises them, even noise.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from .._data.dataset import Dataset
from .._data.encoder import Encoder
from .._data.labels import Labels, RowsByTask
from .._data.sparse_rows import SparseRows, standard_deviations
from .._fit.config import FitConfig
from .._model.fitted import FittedModel
from .._preprocessing.column_stats import ColumnStats, sample_rows
from .._rules.blend import Blend
from .._splits.sampling import subsample
from .._splits.splitter import NoValidationRows, Split, cv_splits
from .._tuning.folds import Fold, ValidationSet
from .._utils.arrays import Array
from .._utils.runtime import serial_blas

# Limits on cost: the training rows of a refit, the shuffled rows that are answered for each column, and the
# number of columns that are shuffled one at a time.
_MAX_TRAINING_ROWS, _N_QUERIES, _MAX_SHUFFLES = 10_000, 2000, 64


# Takes rows, their positions by task, and for each the validation row that it stands for. Gives their losses.
RowLosses = Callable[[Array, RowsByTask, Array], Array]


def permutation_importances(
    model: FittedModel, data: Dataset, blend: Blend, encoder: Encoder, config: FitConfig
) -> Array:
    """Return a classifier's `shuffled_importances`, by the Brier score. `data` and `config` are its fit's."""
    data, config = replace(data, labels=data.labels.without_zero_weights), replace(config, cluster=None)
    subjects = model.index.reference.subjects(config.threads)

    def refit(split: Split) -> Iterator[tuple[ValidationSet, RowLosses]]:
        fold = Fold(data, split, config, None, subjects)
        predict_proba = fold.predictor(fold.fit_metric(config), blend)

        def brier_losses(truth: Array, X: Array, groups: RowsByTask, asked: Array) -> Array:
            errors = predict_proba(X, groups)
            errors[np.arange(len(errors)), truth[asked]] -= 1
            return np.square(errors).sum(axis=1)

        return ((held, partial(brier_losses, held.truth)) for held in fold.sets)

    weights = metric_weights(model, blend, encoder, config.threads)
    return shuffled_importances(data.labels, subjects, config.seed, refit, encoder, weights)


def shuffled_importances(
    labels: Labels,
    subjects: Array,
    seed: int,
    refit: Callable[[Split], Iterator[tuple[ValidationSet, RowLosses]]],
    encoder: Encoder,
    weights: Array,
) -> Array:
    """Return each task's part in the importances of the user's columns, of shape (n_tasks, n_columns).

    The parts add up to 1, unless no column matters. `weights` are the columns' shares of the distances.
    """
    try:
        splits = cv_splits(labels, subjects, None, seed, has_scorer=False)
    except NoValidationRows:
        splits = [Split(labels, labels)]
    batch_of = _batch_columns(weights)
    losses, n_queries = np.zeros((len(labels.tasks), batch_of.max() + 1)), _N_QUERIES // len(splits)
    with serial_blas():
        for split in splits:
            for held, row_losses in refit(subsample(split, _MAX_TRAINING_ROWS, n_queries)):
                for task, rises in _loss_rises(held, row_losses, batch_of[encoder.sources], n_queries):
                    losses[task] += rises
    losses *= _share_above_noise(losses.sum(axis=0))
    parts = losses[:, batch_of] * weights / np.bincount(batch_of, weights)[batch_of]
    return parts / (parts.sum() or 1)


def _share_above_noise(rises: Array) -> Array:
    """Return the share of each rise in the loss that is left after soft thresholding.

    The threshold keeps the sum of all rises, negative ones included, as in a projection onto the simplex. The
    noise of useless columns thus cancels. Clipping at 0 would let many of them outweigh a useful column.
    """
    excess = np.cumsum(np.sort(rises)[::-1]) - rises.sum()
    left = rises - np.max(excess / np.arange(1, len(rises) + 1))
    return np.divide(left, rises, out=np.zeros(len(rises)), where=left > 1e-12)


def _loss_rises(
    held: ValidationSet, row_losses: RowLosses, batch_of: Array, n_queries: int
) -> list[tuple[int | None, Array]]:
    """Return each task's part in how far the loss rises as each batch of encoded columns is shuffled.

    Few rows are shuffled several times, to make about `n_queries`.
    """
    n_rows, rng = len(held.rows), np.random.default_rng(0)
    n_repeats = max(1, min(n_queries // n_rows, n_rows - 1))
    # Each row takes its values from another one in turn, and never from itself.
    order, shifts = rng.permutation(n_rows), 1 + np.arange(n_repeats)[:, None]
    donors = held.X[order[(order.argsort() + shifts) % n_rows].ravel()]
    repeated = np.tile(np.arange(n_rows), n_repeats)
    groups: RowsByTask = [(task, np.flatnonzero(np.isin(repeated, rows))) for task, rows in held.groups]
    X, weights = held.X[repeated], np.ones(n_rows) if held.weights is None else held.weights

    def mean_losses(is_shuffled: Array) -> Array:
        rows: Any = X * ~is_shuffled + donors * is_shuffled
        rows = SparseRows.of(rows) if sparse.issparse(rows) else rows
        return row_losses(rows, groups, repeated).reshape(n_repeats, n_rows).mean(axis=0)

    before, *after = (mean_losses(batch_of == batch) for batch in range(-1, batch_of.max() + 1))
    rises = (after - before) * weights / weights.sum()
    return [(task, rises[:, rows].sum(axis=1)) for task, rows in held.groups]


def _batch_columns(weights: Array) -> Array:
    """Return for each column the number of the batch with which it is shuffled.

    In a wide table, the heaviest are alone, and batches grow as the weights fall. A batch's importance is
    then divided by the weights.
    """
    ranks = np.argsort(np.argsort(-weights, kind="stable"))
    if len(weights) <= _MAX_SHUFFLES:
        return ranks
    n_alone = _MAX_SHUFFLES // 2
    ends = np.unique(np.r_[1:n_alone, np.geomspace(n_alone, len(weights), n_alone + 1).round()])
    return np.searchsorted(ends, ranks, side="right")


def metric_weights(model: FittedModel, blend: Blend, encoder: Encoder, threads: int) -> Array:
    """Return each of the user's columns' positive share of the squared distances, over the blend's rules."""
    reference = model.index.reference
    X = reference.rows.take(sample_rows(reference.labels.labelled_rows))
    total = np.full(X.shape[1], 1e-12)
    for rule in blend.rules:
        metric = model.rules.index(rule.scaling, threads).metric
        sample: Any = metric.space.transform.apply(X)
        deviations = standard_deviations(sample) if sparse.issparse(X) else ColumnStats.of(sample).deviation
        weights = metric.column_weights(reference.labels.task_keys) * deviations**2
        total += rule.weight * weights / (weights.sum() or 1)
    return encoder.sum_by_column(total[None])[0]
