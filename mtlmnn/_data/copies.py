"""Copies as weights: what the loss makes of rows that are equal in their values, task and class."""

import hashlib
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._knn.task_rows import TaskRows
from .._utils.arrays import Array
from .labels import Labels
from .sparse_rows import as_dense

_ODD = np.uint64(0x9E3779B97F4A7C15)
# No row counts for more than this many times the weight that a hundredth of its class reaches.
_HEAVIEST = 10


@dataclass(frozen=True)
class Copies:
    """For each entry that was merged into another: its column of y, its row, and that other's row."""

    columns: Array
    rows: Array
    originals: Array

    def give_targets(self, tables: list[Array]) -> None:
        for column, table in enumerate(tables):
            own = self.columns == column
            table[self.rows[own]] = table[self.originals[own]]


class Sets(NamedTuple):
    """Sets of equal rows."""

    is_first: Array
    first_of: Array  # each row's set, by the place of its first row
    weights: Array  # each set's total, in the order of the first rows


def find_copies(hashes: Array, groups: Array, weights: Array | None) -> Sets | None:
    """Rows are equal if their hashes and their groups are. None if no two are."""
    keys = hashes + groups.astype(np.uint64) * _ODD
    ordered = np.sort(keys)
    if (ordered[1:] != ordered[:-1]).all():
        return None
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    first_of = first[inverse]
    is_first = first_of == np.arange(len(keys))
    return Sets(is_first, first_of, np.bincount(first_of, weights, len(keys))[is_first].astype(np.float64))


def copies_among(labels: Labels, hashes: Array) -> Sets | None:
    """The sets of entries that are equal in values, task and class. `hashes` has one for each row."""
    return find_copies(hashes[labels.rows], labels.strata, labels.sample_weights)


def merge_copies(labels: Labels, hashes: Array) -> tuple[Labels, Copies | None]:
    """Keeps the first of each set of copies, with the weight of them all."""
    if (sets := copies_among(labels, hashes)) is None:
        return labels, None
    tasks, later = labels.task_of_entry, ~sets.is_first
    copies = Copies(tasks[later] * labels.multi_label, labels.rows[later], labels.rows[sets.first_of[later]])
    return replace(labels.only(sets.is_first), sample_weights=sets.weights), copies


def relative_weights(tasks: list[TaskRows]) -> list[TaskRows]:
    """Weights that average 1, so that their size does not change what the penalties mean.

    A few very heavy rows, such as a blank row that is there a thousand times, would otherwise be the loss.
    """
    weights = [_capped(task.weights, task.class_start) for task in tasks if task.weights is not None]
    if not weights:
        return tasks
    every = np.concatenate(weights)
    if every.min() == every.max():
        return [replace(task, weights=None) for task in tasks]
    mean = every.mean()
    return [replace(task, weights=own / mean) for task, own in zip(tasks, weights, strict=True)]


def _capped(weights: Array, class_start: Array) -> Array:
    if weights.max() <= _HEAVIEST * weights.min():
        return weights
    sizes = np.diff(class_start)
    ordered = weights[np.lexsort((weights, np.repeat(np.arange(len(sizes)), sizes)))]
    usual = ordered[class_start[:-1] + 99 * (sizes - 1) // 100]
    return np.minimum(weights, np.repeat(_HEAVIEST * usual, sizes))


_SLAB_ENTRIES = 1 << 20


def row_checksums(X: Array) -> Array:
    """One for each row, so that they do not depend on how the rows are stored or partitioned."""
    checksums, size = np.empty(len(X), "<u4"), max(1, _SLAB_ENTRIES // X.shape[1])
    for begin in range(0, len(X), size):
        slab: Any = np.ascontiguousarray(as_dense(X[begin : begin + size]), "<f8")
        checksums[begin : begin + size] = list(map(zlib.crc32, slab))
    return checksums


def digest(arrays: Iterable[Array]) -> str:
    total = hashlib.sha256()
    for array in arrays:
        total.update(np.array(array.shape, "<i8").tobytes())
        total.update(np.ascontiguousarray(array, "<f8").tobytes())
    return total.hexdigest()
