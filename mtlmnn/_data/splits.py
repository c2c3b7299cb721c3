"""Every split of labelled rows into those to train on and those to validate on.

A *mask* is a boolean array with one value for each entry of some `Labels`, true for those that are held out.
"""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold, PredefinedSplit, StratifiedGroupKFold, check_cv

from .._utils.arrays import Array
from .containers import as_values
from .copies import CopySets, copies_among, find_copies
from .dataset import Dataset
from .labels import Labels, sample_by_class
from .sparse_rows import row_hashes
from .values import encode

# Without `cv`, there are five folds up to the first number of rows, and three up to the second. Beyond that,
# only as many of five folds are used as it takes to validate on the third. Tuned on `bench.rivals`.
_FEW_ROWS, _MANY_ROWS, _ENOUGH_VALIDATION_ROWS = 700, 3000, 2000
# A sample of a 2-D y keeps this many of its columns, or more if they have few rows. A limit on cost.
_MAX_COLUMNS = 8


@dataclass(frozen=True)
class Split:
    """Two sets of labels on the same rows."""

    train: Labels
    validation: Labels

    @classmethod
    def from_mask(cls, labels: Labels, mask: Array) -> "Split":
        """Return the split that validates on the masked entries."""
        return cls(labels.subset(~mask), labels.subset(mask))

    def __post_init__(self) -> None:
        if len(self.validation.without_zero_weights.rows) == 0:
            raise ValueError(
                "There are no validation rows: the classes are too small to spare any. "
                "Raise validation_fraction, pass X_val and y_val, or fit without validation."
            )
        if len(self.train.without_zero_weights.rows) == 0:
            raise ValueError("A split has no training rows, or none with a weight above zero.")


def n_rows_of(labels: Labels) -> int:
    """Return the number of labelled rows in the column of y that has most."""
    return int(labels.sizes.max()) if labels.multi_label else len(labels.rows)


def stratified_holdout(strata: Array, fraction: float, rng: np.random.Generator, start: float = 0) -> Array:
    """Return a boolean array like `strata` that holds out this fraction of each stratum, but never all of it.

    Each stratum is shuffled, and gives the rows from its share `start` on. So equal generators and adjoining
    shares give disjoint folds.
    """
    order = np.argsort(strata, kind="stable")
    _, first, stratum, sizes = np.unique(strata[order], True, True, True)
    shuffled = order[np.lexsort((rng.random(len(order)), stratum))]
    rank = np.arange(len(order)) - first[stratum]
    # A random offset rounds each stratum's share up or down without bias.
    share = (rank + rng.random(len(sizes))[stratum]) / sizes[stratum]
    is_chosen = (share >= start) & (share < start + fraction)
    is_whole = np.bincount(stratum, is_chosen, len(sizes)) == sizes
    mask = np.zeros(len(order), bool)
    mask[shuffled] = is_chosen & ~(is_whole[stratum] & (rank == 0))
    return mask


def hold_out(data: Dataset, fraction: float, n_folds: int, seed: int, keep_copies: bool) -> list[Array]:
    """Return disjoint masks that each hold out this fraction of each class of each task.

    With `keep_copies`, equal rows of one task and class stay on one side.
    """

    def draw(labels: Labels) -> Array:
        masks = np.zeros((n_folds, len(labels.rows)), bool)
        for fold, mask in enumerate(masks):
            rng = np.random.default_rng(seed)
            for task in range(len(labels.tasks)):
                mask[labels.entries_of(task)] = stratified_holdout(
                    labels.codes_of(task), fraction, rng, fold * fraction
                )
        return masks

    copies = copies_among(data.labels.without_zero_weights, row_hashes(data.X)) if keep_copies else None
    return _draw_masks(data.labels, draw, copies)


def _draw_masks(labels: Labels, draw: Callable[[Labels], Array], copies: CopySets | None) -> list[Array]:
    """Return the masks that `draw` gives for the entries that have any weight.

    Each set of `copies` is drawn as one entry, since equal rows would give each other's answer away.
    """
    counted, drawn = labels.without_zero_weights, np.zeros((0, 0), bool)
    if copies is not None:
        drawn = draw(counted.subset(copies.is_first))[:, np.cumsum(copies.is_first)[copies.first_of] - 1]
    if not drawn.any():  # there are no copies, or too little else to validate on
        drawn = draw(counted)
    masks = np.zeros((len(drawn), len(labels.rows)), bool)
    masks[:, slice(None) if labels.weights is None else labels.weights > 0] = drawn
    return list(masks)


def cv_splits(
    data: Dataset, y: Any, cv: Any, seed: int, keep_copies: bool, needs_all_classes: bool
) -> list[Split]:
    """Return the splits that the parameter `cv` asks for, of whole `data.groups` if there are any.

    A splitter gets X and `y` as the user gave them. With `keep_copies`, our own folds keep a task's equal
    rows on one side. With `needs_all_classes` and no `cv`, there are no more folds than can each have every
    class.
    """
    labels, groups = data.labels, data.groups
    if groups is not None and len(groups) != labels.n_rows:
        raise ValueError(f"X has {labels.n_rows} rows, but groups has {len(groups)}.")
    if not _is_count(cv):
        classes = labels.classes[0]
        # scikit-learn's stratified splitters take neither a 2-D y nor classes of just any type.
        if y is None or labels.multi_label or (classes.dtype == object and not isinstance(classes[0], str)):
            y = labels.as_table()[0][:, 0]
        return _splits_of_rows(labels, check_cv(cv).split(data.source, y, groups))
    if groups is not None:
        return _group_splits(labels, encode(as_values(groups).ravel())[1], cv)
    # Equal rows go together whatever their classes, or those left behind would always point the wrong way.
    counted = labels.without_zero_weights
    copies = (
        find_copies(row_hashes(data.X)[counted.rows], counted.task_of_entry, None) if keep_copies else None
    )
    masks = _draw_masks(
        labels, partial(_stratified_folds, cv=cv, seed=seed, needs_all_classes=needs_all_classes), copies
    )
    return [Split.from_mask(labels, mask) for mask in list(filter(np.any, masks)) or masks]


def _splits_of_rows(labels: Labels, pairs: Any) -> list[Split]:
    numbers = np.arange(labels.n_rows)
    return [Split(*(labels.subset(np.isin(labels.rows, numbers[rows])) for rows in pair)) for pair in pairs]


def _group_splits(labels: Labels, groups: Array, cv: int | None) -> list[Split]:
    """Return folds of whole groups, of even size unless one would lack a class that it could have."""
    n_folds, codes = cv or min(5, max(2, len(np.unique(groups)))), labels.as_table()[0][:, 0]
    pairs = list(GroupKFold(n_folds).split(codes, codes, groups))
    if labels.multi_label:
        return _splits_of_rows(labels, pairs)
    # Each group counts once for each class that it has, so that stratifying spreads the rare classes.
    present_groups, present_codes = np.unique(np.c_[groups, codes], axis=0).T
    n_groups_with = np.bincount(present_codes)
    n_cells = sum(len(np.unique(codes[held])) for _, held in pairs)
    if n_cells < np.minimum(n_groups_with, n_folds).sum() and n_groups_with.max() >= n_folds:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The least populated class")
            folds = StratifiedGroupKFold(n_folds).split(present_codes, present_codes, present_groups)
            masks = [np.isin(groups, present_groups[held]) for _, held in folds]
        pairs = [(~mask, mask) for mask in masks if mask.any()]
    return _splits_of_rows(labels, pairs)


def _stratified_folds(labels: Labels, cv: int | None, seed: int, needs_all_classes: bool) -> Array:
    """Return masks of shape (n_folds, n_entries) that spread each class and each task evenly.

    `StratifiedKFold` would need each class of each task to be large enough for all the folds.
    """
    n_rows, tasks = n_rows_of(labels), labels.task_of_entry
    _, cells, cell_sizes = np.unique(labels.strata, return_inverse=True, return_counts=True)
    classes = cells if labels.multi_label else labels.codes
    class_sizes = np.bincount(classes)
    n_folds = n_used = cv or (3 if _FEW_ROWS < n_rows <= _MANY_ROWS else 5)
    if not cv and n_rows > _MANY_ROWS:
        n_used = math.ceil(_ENOUGH_VALIDATION_ROWS * n_folds / n_rows)
    if not cv and needs_all_classes:
        n_used = class_sizes.min(initial=n_used, where=class_sizes > 1)
        n_folds = n_folds if n_rows > _MANY_ROWS else n_used
    # A task's only row of a class stays in training, unless the folds have too few others of that class.
    is_alone = cell_sizes[cells] == 1
    stays = (class_sizes[classes] == 1) | (is_alone & (np.bincount(classes, ~is_alone)[classes] >= n_folds))
    # The others are sorted by class and task, shuffled within those, and go to the folds in turn.
    order = np.flatnonzero(~stays)
    order = order[np.lexsort((np.random.default_rng(seed).random(len(order)), tasks[order], classes[order]))]
    turns, folds = np.arange(len(order)), np.full(len(classes), -1)
    if n_used < n_folds:  # each class begins with the folds that are used
        turns -= np.searchsorted(classes[order], classes[order])
    folds[order] = turns % n_folds
    return folds == np.arange(n_used)[:, None]


def task_splits(labels: Labels, seed: int) -> list[Split]:
    """Return up to three splits that each hold out a third of the tasks; only one if there are many rows."""
    tasks = np.random.default_rng(seed).permutation(np.flatnonzero(labels.without_zero_weights.sizes))
    if labels.multi_label or len(tasks) < 2:
        return []
    count = 1 if len(labels.rows) > _MANY_ROWS else min(3, len(tasks))
    return [Split.from_mask(labels, np.isin(labels.task_of_entry, tasks[fold::3])) for fold in range(count)]


def names_rows(cv: Any) -> bool:
    """Return whether `cv` lists row numbers, and so fits only the very rows that the user has given."""
    return isinstance(cv, PredefinedSplit) or not (_is_count(cv) or hasattr(cv, "split"))


def _is_count(cv: Any) -> bool:
    return cv is None or isinstance(cv, Integral)


def _rows_per_column(labels: Labels, max_rows: int) -> int:
    """Each column of a 2-D y has equations of its own, whose cost is the cube of their rows."""
    return int(max_rows / min(len(labels.classes), _MAX_COLUMNS) ** (1 / 3))


def is_within(split: Split, max_rows: int) -> bool:
    """Return whether `subsample` to so many training rows would keep them all."""
    train = split.train
    return (
        n_rows_of(train) <= _rows_per_column(train, max_rows) and len(train.rows) <= _MAX_COLUMNS * max_rows
    )


def subsample(split: Split, max_rows: int, max_validation_rows: int) -> Split:
    """Return a stratified sample of the split, with at most so many rows on each side for a column of y."""
    train, held = split.train.without_zero_weights, split.validation.without_zero_weights
    tasks = np.random.default_rng(0).permutation(np.flatnonzero(train.sizes))
    tasks = tasks[np.argsort(held.sizes[tasks] == 0, kind="stable")]
    if train.multi_label:
        n_tasks = max(_MAX_COLUMNS, _MAX_COLUMNS * max_rows // n_rows_of(train))
    else:  # whole tasks are dropped before the others are left with under 200 rows on average
        n_tasks = max(max_rows // 200, int(np.searchsorted(np.cumsum(train.sizes[tasks]), max_rows)) + 1)

    def sample(labels: Labels, count: int) -> Labels:
        labels = labels.subset(~np.isin(labels.task_of_entry, tasks[n_tasks:]))
        strata, is_kept = labels.strata, np.zeros(len(labels.rows), bool)
        for entries in map(labels.entries_in, range(len(labels.classes))):
            is_kept[entries][sample_by_class(strata[entries], count)] = True
        return labels.subset(is_kept)

    return Split(sample(train, _rows_per_column(train, max_rows)), sample(held, max_validation_rows))
