"""Recognising equal rows: duplicates within a data set, and the same data in a later process.

*Copies* are rows that are equal in their values, task and class. A fit merges them into one row with their
total weight, since a row's copies would otherwise be its target neighbours, at distance zero.
"""

import hashlib
import zlib
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._knn.task_rows import TaskRows
from .._utils.arrays import Array, batches
from .labels import Labels
from .sparse_rows import HASH_MULTIPLIER, as_dense

# No row weighs more than this many times the 99th percentile of its class. Chosen by judgement.
_MAX_WEIGHT_RATIO = 10


class CopySets(NamedTuple):
    """A partition of n rows into sets of copies. A row without a copy is a set by itself."""

    is_first: Array  # (n,) whether a row is the first of its set
    first_of: Array  # (n,) the index of the first row in each row's set
    weights: Array  # (n_sets,) each set's total weight, in the order of the first rows


def find_copies(hashes: Array, groups: Array, weights: Array | None) -> CopySets | None:
    """Return the sets of rows that agree in both `hashes` and `groups`, or None if no two rows do.

    All three arguments have shape (n,). `groups` holds integers, and None for `weights` stands for ones.
    """
    keys = hashes + groups.astype(np.uint64) * HASH_MULTIPLIER
    ordered = np.sort(keys)  # much faster than `unique`, and most data have no copies
    if (ordered[1:] != ordered[:-1]).all():
        return None
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    first_of = first[inverse]
    is_first = first_of == np.arange(len(keys))
    return CopySets(
        is_first, first_of, np.bincount(first_of, weights, len(keys))[is_first].astype(np.float64)
    )


def copies_among(labels: Labels, hashes: Array) -> CopySets | None:
    """Return the sets of entries of `labels` that are equal in values, task and class, or None if none are.

    `hashes` has one hash for each row of X, as from `row_hashes`.
    """
    return find_copies(hashes[labels.rows], labels.strata, labels.sample_weights)


def merge_copies(labels: Labels, hashes: Array) -> tuple[Labels, Array | None]:
    """Return labels that keep only the first of each set of copies, with the sample weight of the whole set.

    Also return for each original entry the index of the entry that it was merged into, or None if there were
    no copies.
    """
    if (sets := copies_among(labels, hashes)) is None:
        return labels, None
    return replace(labels.subset(sets.is_first), sample_weights=sets.weights), sets.first_of


def relative_weights(tasks: list[TaskRows]) -> list[TaskRows]:
    """Return the tasks with their weights capped, and then scaled to a mean of 1. Equal ones become None.

    The scaling keeps the size of the weights from changing what the penalties mean. The cap keeps a few very
    heavy rows, such as a blank row that occurs a thousand times, from becoming the whole loss.
    """
    weights = [_cap_weights(task.weights, task.class_start) for task in tasks if task.weights is not None]
    if not weights:
        return tasks
    pooled = np.concatenate(weights)
    if pooled.min() == pooled.max():
        return [replace(task, weights=None) for task in tasks]
    mean = pooled.mean()
    return [replace(task, weights=capped / mean) for task, capped in zip(tasks, weights, strict=True)]


def _cap_weights(weights: Array, class_start: Array) -> Array:
    """Return a task's weights, each limited to `_MAX_WEIGHT_RATIO` times the 99th percentile of its class."""
    if weights.max() <= _MAX_WEIGHT_RATIO * weights.min():
        return weights
    sizes = np.diff(class_start)
    sorted_by_class = weights[np.lexsort((weights, np.repeat(np.arange(len(sizes)), sizes)))]
    percentiles = sorted_by_class[class_start[:-1] + 99 * (sizes - 1) // 100]
    return np.minimum(weights, np.repeat(_MAX_WEIGHT_RATIO * percentiles, sizes))


def row_checksums(X: Array) -> Array:
    """Return a CRC-32 of each row's values, in shape (n_rows,).

    It does not depend on how the rows are stored or partitioned. Checkpoints hold a digest of these, so
    unlike `row_hashes` they must never change between releases.
    """
    checksums = np.empty(len(X), "<u4")
    for batch in batches(*X.shape):
        rows: Any = np.ascontiguousarray(as_dense(X[batch]), "<f8")
        checksums[batch] = list(map(zlib.crc32, rows))
    return checksums


def digest(arrays: Iterable[Array]) -> str:
    """Return the hexadecimal SHA-256 of the shapes and values of these numeric arrays."""
    total = hashlib.sha256()
    for array in arrays:
        total.update(np.array(array.shape, "<i8").tobytes())
        total.update(np.ascontiguousarray(array, "<f8").tobytes())
    return total.hexdigest()
