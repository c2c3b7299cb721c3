"""The one splitter, which serves the search, early stopping, `score_samples` and `mtlmnn evaluate`.

Every subject is as likely as any other to be held out. `subjects` has a number for each row, as from
`find_subjects`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import PredefinedSplit

from .._data.labels import Labels
from .._utils.arrays import Array

# Without `cv`, there are three folds between these numbers of rows, and otherwise five. Only as many are used
# as it takes to validate on the third number of rows, of which the fourth are not of the commonest class.
# Tuned on `bench.rivals`.
_FEW_ROWS, _MANY_ROWS, _ENOUGH_ROWS, _ENOUGH_MINORITY_ROWS = 60, 3000, 500, 50


class NoValidationRows(ValueError):
    """The rows cannot be split so that one side says anything about the other."""


@dataclass(frozen=True)
class Split:
    """Two sets of labels on the same rows."""

    train: Labels
    validation: Labels

    @classmethod
    def holding_out(cls, labels: Labels, is_held: Array) -> "Split":
        """Return the split that validates on the rows that a mask of shape (n_rows,) marks."""
        return cls(labels.subset(~is_held[labels.rows]), labels.subset(is_held[labels.rows]))

    @property
    def answerable(self) -> Array:
        """The classes of the validation entries, leaving out those that the training side lacks."""
        train, held = (side.without_zero_weights.class_of_entry for side in (self.train, self.validation))
        return held[np.isin(held, train)]


def n_rows_of(labels: Labels) -> int:
    """Return the number of labelled rows in the column of y that has most."""
    return int(labels.sizes.max()) if labels.multi_label else len(labels.rows)


def deal(labels: Labels, subjects: Array, fraction: float, n_splits: int, seed: int) -> list[Array]:
    """Return up to `n_splits` different masks of shape (n_rows,), which hold out this share of the subjects.

    The subjects take turns, so the masks are disjoint until all have had one. They are stratified by class,
    but not by class within a task: a held-out row's class would then be too common among its task's rows.
    """
    counted, rng = labels.without_zero_weights, np.random.default_rng(seed)
    names, of_entry = np.unique(subjects[counted.rows], return_inverse=True)
    classes = np.unique(counted.class_of_entry, return_inverse=True)[1]
    # A subject stands for its rarest class. Within a class, subjects of like size follow each other.
    n_subjects_with = np.bincount(pd.unique(classes * len(names) + of_entry) // len(names))
    rarest = np.full(len(names), len(classes))
    np.minimum.at(rarest, of_entry, np.argsort(np.argsort(n_subjects_with, kind="stable"))[classes])
    sizes = np.log2(np.bincount(of_entry, counted.sample_weights)).round()
    fraction = min(max(fraction, 1 / len(names)), 1 - 1 / len(names))
    masks = {}
    for number in range(n_splits if fraction else 0):
        if (turn := number % math.ceil(1 / fraction - 1e-9)) == 0:
            order, offset = np.lexsort((rng.random(len(names)), sizes, rarest)), rng.random()
        is_held = ((np.arange(len(names)) - turn) * fraction + offset) % 1 < fraction
        masks[is_held[order.argsort()].tobytes()] = np.isin(subjects, names[order[is_held]])
    return list(masks.values())


def hold_out(labels: Labels, subjects: Array, fraction: float, n_splits: int, seed: int) -> list[Split]:
    """Return the splits that `deal` gives, or raise `NoValidationRows` if they could validate nothing."""
    splits = [Split.holding_out(labels, mask) for mask in deal(labels, subjects, fraction, n_splits, seed)]
    if not any(len(split.answerable) for split in splits):
        raise NoValidationRows(
            "There are no rows to validate on: no class has enough different rows, or enough groups, to be "
            "on both sides of a split. MultiTaskLMNNClassifier needs none, unless it stops early or abstains."
        )
    return splits


def cv_splits(labels: Labels, subjects: Array, cv: int | None, seed: int, has_scorer: bool) -> list[Split]:
    """Return `cv` folds, or for None as many as suit the number of rows."""
    n_rows = n_rows_of(labels)
    n_folds = n_used = cv or (3 if _FEW_ROWS < n_rows <= _MANY_ROWS else 5)
    if not cv:
        sizes = np.sort(np.unique(labels.without_zero_weights.class_of_entry, return_counts=True)[1])
        if has_scorer:  # a score such as the AUC needs two classes in each fold
            n_folds = int(np.clip(sizes[-2:][0], 2, n_folds))
        needed = max(_ENOUGH_ROWS / n_rows, _ENOUGH_MINORITY_ROWS / max(sizes[:-1].sum(), 1))
        n_used = min(n_folds, math.ceil(needed * n_folds))
    return hold_out(labels, subjects, 1 / n_folds, n_used, seed)


def task_splits(labels: Labels, seed: int) -> list[Split]:
    """Return up to three splits that each hold out a third of the tasks; fewer if there are many rows."""
    if (tasks := labels.as_table()[1]) is None:
        return []
    masks = deal(labels, tasks, 1 / 3, min(3, math.ceil(3 * _ENOUGH_ROWS / len(labels.rows))), seed)
    return [Split.holding_out(labels, mask) for mask in masks]


def given_splits(labels: Labels, pairs: Any) -> list[Split]:
    """Return the splits for pairs of training rows and validation rows, as a splitter yields them."""
    numbers = np.arange(labels.n_rows)
    return [Split(*(labels.subset(np.isin(labels.rows, numbers[rows])) for rows in pair)) for pair in pairs]


def require_informative(splits: Sequence[Split], originals: Array | None) -> None:
    """Raise a ValueError unless splits that the user has chosen can score and calibrate a model.

    `originals` has a number for each row, which its copies share, as from `find_originals`.
    """
    sides = [(s.train.without_zero_weights.rows, s.validation.without_zero_weights.rows) for s in splits]
    if not (sides and all(len(train) and len(held) for train, held in sides)):
        raise ValueError(
            "There must be a split, and each needs weighted rows both to train and to validate on."
        )
    numbers = np.arange(splits[0].train.n_rows) if originals is None else originals
    is_copy = np.concatenate([np.isin(numbers[held], numbers[train]) for train, held in sides])
    answerable = np.concatenate([split.answerable for split in splits])
    if is_copy.mean() > 0.5:
        problem = "most of them are also training rows, or copies of those."
    elif len(answerable) < len(is_copy) / 2:
        problem = "most of them have a class that the training rows lack. Are the rows sorted by class?"
    elif np.ptp(answerable) == 0:
        problem = "all of them have one class."
    else:
        return
    raise ValueError(f"The validation rows cannot stand for new ones: {problem}")


def names_rows(cv: Any) -> bool:
    """Return whether `cv` lists row numbers, and so fits only the very rows that the user has given."""
    return isinstance(cv, PredefinedSplit) or not (is_count(cv) or hasattr(cv, "split"))


def is_count(cv: Any) -> bool:
    """Return whether `cv` leaves it to us which rows go to which fold."""
    return cv is None or isinstance(cv, Integral)
