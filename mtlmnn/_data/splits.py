"""Parting labels into those to train on and those to validate on."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold, check_cv

from .. import _kernels
from .._search.task_rows import TaskRows
from .._system.arrays import Array
from .copies import copies_among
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


def hold_out(
    data: Dataset, shares: Sequence[tuple[float, float]], seed: int, keep_copies: bool
) -> list[Array]:
    """For each (begin, end), a mask of the entries between those shares of each shuffled class of each task.

    Every class keeps at least one row outside a mask, and rows of weight zero are in none. With
    `keep_copies`, a row and its copies stay on one side, since they would give each other's answer away.
    """
    labels, counted = data.labels, data.labels.counted
    entries = np.arange(len(labels.rows)) if labels.weights is None else np.flatnonzero(labels.weights)
    masks, sets = np.zeros((len(shares), len(labels.rows)), bool), None
    if keep_copies:
        sets = copies_among(counted, _kernels.survey_rows(_kernels.Rows(data.X), 1)[0])
    if sets is not None:
        distinct, originals = counted.only(sets.is_first), np.cumsum(sets.is_first)[sets.first_of] - 1
        masks[:, entries] = [_between(distinct, *own, seed)[originals] for own in shares]
    if not masks.any():  # there are no copies, or too little else to validate on
        masks[:, entries] = [_between(counted, *own, seed) for own in shares]
    return list(masks)


def _between(labels: Labels, begin: float, end: float, seed: int) -> Array:
    generator = np.random.default_rng(seed)
    entries, held = np.arange(len(labels.rows)), np.zeros(len(labels.rows), bool)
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


def folds(data: Dataset, cv: Any, groups: Any, seed: int, keep_copies: bool) -> Iterator[Split]:
    """The splits that the CV class's `cv` and `groups` stand for."""
    labels, counted = data.labels, cv is None or isinstance(cv, Integral)
    if groups is not None and len(groups) != labels.n_rows:
        raise ValueError(f"X has {labels.n_rows} rows, but groups has {len(groups)}.")
    if groups is None and counted:
        count = int(cv or 5)
        used = cv or min(count, math.ceil(_ENOUGH_LABELS * count / len(labels.rows)))
        masks = hold_out(
            data, [(fold / count, (fold + 1) / count) for fold in range(used)], seed, keep_copies
        )
        yield from (Split.from_mask(labels, held) for held in [m for m in masks if m.any()] or masks)
        return
    splitter = GroupKFold(cv or min(5, max(2, len(set(groups))))) if counted else check_cv(cv)
    numbers = np.arange(labels.n_rows)
    for parts in splitter.split(data.X, labels.as_table()[0][:, 0], groups):
        yield Split(*(labels.only(np.isin(labels.rows, numbers[rows])) for rows in parts))
