"""Parting labels into those to train on and those to validate on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold, PredefinedSplit, check_cv

from .._knn.task_rows import TaskRows
from .._utils.arrays import Array
from .copies import Sets, copies_among
from .dataset import Dataset
from .labels import Labels
from .sparse_rows import row_hashes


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

    Every class keeps at least one row outside a mask. With `keep_copies`, a row goes with its copies.
    """
    sets = copies_among(data.labels.counted, hashes_of(data)) if keep_copies else None
    return draw_masks(
        data.labels, lambda labels: np.array([_between(labels, *own, seed) for own in shares]), sets
    )


def hashes_of(data: Dataset) -> Array:
    return row_hashes(data.X)


def draw_masks(labels: Labels, draw: Callable[[Labels], Array], sets: Sets | None) -> list[Array]:
    """`draw` gives masks of the entries that it is shown, which leave out those of weight zero.

    Each of the `sets` of equal rows stays on one side, since they would give each other's answer away.
    """
    counted, drawn = labels.counted, np.zeros((0, 0), bool)
    if sets is not None:
        drawn = draw(counted.only(sets.is_first))[:, np.cumsum(sets.is_first)[sets.first_of] - 1]
    if not drawn.any():  # there are no copies, or too little else to validate on
        drawn = draw(counted)
    masks = np.zeros((len(drawn), len(labels.rows)), bool)
    masks[:, slice(None) if labels.weights is None else labels.weights > 0] = drawn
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


def splits_of_masks(labels: Labels, masks: Sequence[Array]) -> list[Split]:
    return [Split.from_mask(labels, held) for held in [mask for mask in masks if mask.any()] or masks]


def splits_of_rows(data: Dataset, cv: Any, groups: Any) -> list[Split]:
    """By a splitter or a list of splits, or else into so many folds of whole `groups`."""
    labels, numbers = data.labels, np.arange(data.labels.n_rows)
    if groups is not None and len(groups) != labels.n_rows:
        raise ValueError(f"X has {labels.n_rows} rows, but groups has {len(groups)}.")
    splitter = GroupKFold(cv or min(5, max(2, len(set(groups))))) if is_count(cv) else check_cv(cv)
    return [
        Split(*(labels.only(np.isin(labels.rows, numbers[rows])) for rows in parts))
        for parts in splitter.split(data.X, labels.as_table()[0][:, 0], groups)
    ]


def names_rows(cv: Any) -> bool:
    """Whether it fits only the very rows that the user has given."""
    return isinstance(cv, PredefinedSplit) or not (is_count(cv) or hasattr(cv, "split"))


def is_count(cv: Any) -> bool:
    return cv is None or isinstance(cv, Integral)
