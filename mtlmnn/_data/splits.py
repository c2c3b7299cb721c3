"""Parting labels into those to train on and those to validate on."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold, check_cv

from .._search.task_rows import TaskRows
from .._system.arrays import Array
from .dataset import Dataset
from .labels import Labels

# Without `cv`, as many of five folds are used as it takes to validate on this many labels.
_ENOUGH_LABELS = 750


@dataclass(frozen=True)
class Split:
    """Two sets of labels on the same rows."""

    train: Labels
    validation: Labels

    @classmethod
    def from_mask(cls, labels: Labels, held: Array) -> "Split":
        return cls(labels.only(~held), labels.only(held))

    def __post_init__(self) -> None:
        if len(self.validation.counted.rows) == 0:
            raise ValueError(
                "There are no validation rows: the classes are too small to spare any. "
                "Raise validation_fraction, pass X_val and y_val, or fit without validation."
            )
        if len(self.train.counted.rows) == 0:
            raise ValueError("A split has no training rows, or none with a weight above zero.")


def hold_out(labels: Labels, begin: float, end: float, seed: int) -> Array:
    """A mask of the entries from share `begin` to share `end` of each shuffled class of each task.

    Every class keeps at least one row outside the mask, and so do all rows of weight zero.
    """
    generator = np.random.default_rng(seed)
    held = np.zeros(len(labels.rows), bool)
    entries = np.arange(len(held)) if labels.weights is None else np.flatnonzero(labels.weights)
    labels = labels.counted
    for number in range(len(labels.tasks)):
        task = TaskRows.from_labels(entries[labels.entries_of(number)], labels.codes_of(number))
        sizes = np.diff(task.class_start)
        label = np.repeat(np.arange(len(sizes)), sizes)
        shuffled = task.rows[np.lexsort((generator.random(len(label)), label))]
        rank = np.arange(len(label)) - task.class_start[label]
        # A random offset rounds each class's share up or down without bias.
        place = (rank + generator.random(len(sizes))[label]) / sizes[label]
        chosen = (place >= begin) & (place < end)
        whole = np.bincount(label, chosen, len(sizes)) == sizes
        held[shuffled[chosen & ~(whole[label] & (rank == 0))]] = True
    return held


def folds(data: Dataset, cv: Any, groups: Any, seed: int) -> Iterator[Split]:
    """The splits that the CV class's `cv` and `groups` stand for."""
    labels, counted = data.labels, cv is None or isinstance(cv, Integral)
    if groups is not None and len(groups) != labels.n_rows:
        raise ValueError(f"X has {labels.n_rows} rows, but groups has {len(groups)}.")
    if groups is None and counted:
        count = int(cv or 5)
        used = cv or min(count, math.ceil(_ENOUGH_LABELS * count / len(labels.rows)))
        masks = [hold_out(labels, fold / count, (fold + 1) / count, seed) for fold in range(used)]
        yield from (Split.from_mask(labels, held) for held in [m for m in masks if m.any()] or masks)
        return
    splitter = GroupKFold(cv or min(5, max(2, len(set(groups))))) if counted else check_cv(cv)
    numbers = np.arange(labels.n_rows)
    for parts in splitter.split(data.X, labels.as_table()[0][:, 0], groups):
        yield Split(*(labels.only(np.isin(labels.rows, numbers[rows])) for rows in parts))
