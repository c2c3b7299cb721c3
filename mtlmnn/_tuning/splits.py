"""The splits that a search validates on, and smaller ones for choosing on a sample."""

import math
from functools import partial
from typing import Any

import numpy as np

from .._data.containers import as_values
from .._data.copies import find_copies
from .._data.dataset import Dataset
from .._data.labels import Labels
from .._data.sampling import sample_by_class
from .._data.splits import Split, draw_masks, hashes_of, is_count, splits_of_masks, splits_of_rows
from .._data.values import encode
from .._fit.config import FitConfig
from .._utils.arrays import Array

# Without `cv`: five folds up to the first number of rows, and three up to the second.
_FEW_ROWS, _MANY_ROWS = 700, 3000
# Beyond that, as many of five folds as it takes to validate on this many.
_ENOUGH_ROWS = 2000
_TASK_FOLDS = 3
# A sample drops whole tasks before it leaves them fewer rows than this on average.
_ROWS_FOR_A_TASK = 200
_MOST_COLUMNS = 8


def n_rows_of(labels: Labels) -> int:
    """Of the column of y that has most."""
    return int(labels.sizes.max()) if labels.multi_label else len(labels.rows)


def search_splits(data: Dataset, cv: Any, groups: Any, config: FitConfig, has_scorer: bool) -> list[Split]:
    if not is_count(cv):
        return splits_of_rows(data, cv, groups)
    if groups is not None:
        return _of_groups(data, cv, groups)
    draw = partial(_folds, cv=cv, seed=config.seed, has_scorer=has_scorer)
    # Equal rows go together whatever their classes, or those left behind would always point the wrong way.
    counted = data.labels.counted
    sets = find_copies(hashes_of(data)[counted.rows], counted.task_of_entry, None) if config.cleans else None
    return splits_of_masks(data.labels, draw_masks(data.labels, draw, sets))


def _of_groups(data: Dataset, cv: Any, groups: Any) -> list[Split]:
    """scikit-learn's folds of even size, unless one of them lacks a class that it could have."""
    splits, labels = splits_of_rows(data, cv, groups), data.labels
    if labels.multi_label:
        return splits
    group_of = encode(as_values(groups).ravel())[1][labels.rows] + 1
    pairs = np.unique(np.c_[group_of, labels.codes], axis=0)
    n_groups_with = np.bincount(pairs[:, 1])
    n_folds_with = np.bincount(np.concatenate([np.unique(own.validation.codes) for own in splits]))
    if np.array_equal(n_folds_with, np.minimum(n_groups_with, len(splits))):
        return splits
    numbers, starts = np.unique(pairs[:, 0], return_index=True)
    classes, sizes = np.split(pairs[:, 1], starts[1:]), np.bincount(group_of)[numbers]
    lacks, filled = np.tile(1 / np.maximum(n_groups_with, 1), (len(splits), 1)), np.zeros(len(splits))
    folds = np.empty(len(numbers), int)
    # Those with the rarest classes first, each to the fold that most lacks them, or else to the smallest.
    for place in np.lexsort((-sizes, np.minimum.reduceat(n_groups_with[pairs[:, 1]], starts))):
        fold = folds[place] = np.lexsort((filled, -lacks[:, classes[place]].sum(axis=1)))[0]
        lacks[fold, classes[place]] = 0
        filled[fold] += sizes[place]
    return splits_of_masks(
        labels, [folds[numbers.searchsorted(group_of)] == own for own in range(len(splits))]
    )


def _folds(labels: Labels, cv: int | None, seed: int, has_scorer: bool) -> Array:
    """Deals each class's rows out to the folds, task after task, so that both are spread evenly."""
    n, tasks = n_rows_of(labels), labels.task_of_entry.astype(np.int64)
    classes = _numbered(labels.codes + (tasks << 32) * labels.multi_label)
    sizes, cells = np.bincount(classes), _numbered(labels.strata)
    count = used = cv or (3 if _FEW_ROWS < n <= _MANY_ROWS else 5)
    if not cv and n > _MANY_ROWS:
        used = math.ceil(_ENOUGH_ROWS * count / n)
    if not cv and has_scorer:  # many scorers need every class in every fold
        used = sizes.min(initial=used, where=sizes > 1)
        count = count if n > _MANY_ROWS else used
    # A task's only row of a class stays in training, unless the folds have too few others of that class.
    alone = np.bincount(cells)[cells] == 1
    dealt = np.flatnonzero((sizes[classes] > 1) & ~(alone & (np.bincount(classes, ~alone)[classes] >= count)))
    dealt = dealt[np.lexsort((np.random.default_rng(seed).random(len(dealt)), tasks[dealt], classes[dealt]))]
    places, folds = np.arange(len(dealt)), np.full(len(classes), -1)
    if used < count:  # each class begins with the folds that are used
        places -= np.searchsorted(classes[dealt], classes[dealt])
    folds[dealt] = places % count
    return folds == np.arange(used)[:, None]


def _numbered(keys: Array) -> Array:
    return np.unique(keys, return_inverse=True)[1]


def task_splits(labels: Labels, seed: int) -> list[Split]:
    """Splits that each hold out a third of the tasks."""
    tasks = np.random.default_rng(seed).permutation(np.flatnonzero(labels.counted.sizes))
    if labels.multi_label or len(tasks) < 2:
        return []
    count = 1 if len(labels.rows) > _MANY_ROWS else min(_TASK_FOLDS, len(tasks))
    held = [tasks[fold::_TASK_FOLDS] for fold in range(count)]
    return [Split.from_mask(labels, np.isin(labels.task_of_entry, own)) for own in held]


def is_within(split: Split, most_rows: int) -> bool:
    train = split.train
    return n_rows_of(train) <= _rows_for_a_column(train, most_rows) and (
        not train.multi_label or len(train.rows) <= _MOST_COLUMNS * most_rows
    )


def _rows_for_a_column(labels: Labels, most_rows: int) -> int:
    """Each column of a 2-D y has equations of its own, whose cost is the cube of their rows."""
    return int(most_rows / min(len(labels.classes), _MOST_COLUMNS) ** (1 / 3))


def thinned(split: Split, most_rows: int, most_held: int) -> Split:
    """With at most about so many rows on either side, for a column of y."""
    train, held = split.train.counted, split.validation.counted
    tasks = np.random.default_rng(0).permutation(np.flatnonzero(train.sizes))
    tasks = tasks[np.argsort(held.sizes[tasks] == 0, kind="stable")]
    if train.multi_label:
        n_tasks = max(_MOST_COLUMNS, _MOST_COLUMNS * most_rows // n_rows_of(train))
    else:
        n_tasks = max(
            most_rows // _ROWS_FOR_A_TASK, int(np.searchsorted(np.cumsum(train.sizes[tasks]), most_rows)) + 1
        )
    return Split(
        _sample(train, tasks[n_tasks:], _rows_for_a_column(train, most_rows)),
        _sample(held, tasks[n_tasks:], most_held),
    )


def _sample(labels: Labels, dropped_tasks: Array, count: int) -> Labels:
    labels = labels.only(~np.isin(labels.task_of_entry, dropped_tasks))
    strata, kept = labels.strata, np.zeros(len(labels.rows), bool)
    for entries in map(labels.entries_in, range(len(labels.classes))):
        kept[entries][sample_by_class(strata[entries], count)] = True
    return labels.only(kept)
