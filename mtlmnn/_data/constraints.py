"""Constraints that users give as row numbers: target neighbours, and similar and dissimilar pairs.

A row's *targets* are the rows of its own task and class that LMNN should pull close to it. A *table* of
targets has shape (n_rows, n_neighbors), and holds row numbers, with -1 where there is none. There is one
table for each column of y. Pairs are what `IdealizedKernel` learns from.
"""

import warnings
from typing import Any

import numpy as np

from .._knn.targets import pair_codes
from .._utils.arrays import Array
from .labels import Labels


def check_given_targets(given: Any, labels: Labels, n_rows: int) -> list[Array]:
    """Return the argument `target_neighbors` as a list of tables, or raise a ValueError that names the fault.

    The user's tables cover the first `n_rows` rows of `labels`. Any further rows get no targets.
    """
    (codes, tasks), n_columns = labels.as_table(), len(labels.classes)
    tables = [np.asarray(table) for table in (given if labels.multi_label else [given])]
    well_formed = all(t.ndim == 2 and len(t) == n_rows and t.dtype.kind in "iu" and t.size for t in tables)
    if len(tables) != n_columns or not well_formed:
        each = f"{n_columns} tables, one for each column of y, of " if labels.multi_label else ""
        raise ValueError(
            f"target_neighbors must be {each}whole numbers in {n_rows} rows and at least one column."
        )
    checked = []
    for column, table in enumerate(tables):
        _refuse(table, (table < -1) | (table >= n_rows), f"is not a row number below {n_rows}, or -1")
        table = table.astype(np.intp)
        present, classes = table >= 0, codes[:, column]
        _refuse(table, table == np.arange(n_rows)[:, None], "is the row itself")
        if tasks is not None:
            _refuse(table, present & (tasks[table] != tasks[:n_rows, None]), "is in another task")
        _refuse(table, present & (classes[table] != classes[:n_rows, None]), "is of another class")
        ordered = np.sort(table, axis=1)
        _refuse(ordered, (np.diff(ordered, axis=1, prepend=-1) == 0) & (ordered >= 0), "is given twice")
        checked.append(np.pad(table, ((0, labels.n_rows - n_rows), (0, 0)), constant_values=-1))
    return checked


def _refuse(table: Array, wrong: Array, reason: str) -> None:
    """Raise a ValueError for the first entry of `table` that the mask `wrong` marks, if there is one."""
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        raise ValueError(f"In target_neighbors, target {table[row, column]} of row {row} {reason}.")


def stack_tables(tables: list[Array], new: Array, multi_label: bool) -> list[Array]:
    """Return the tables after the rows of a new task have been appended to X.

    `new` is that task's table, in which its rows are numbered from 0. For a 2-D y it adds a table to the
    list.
    """
    n_old, width = len(tables[0]), max(new.shape[1], tables[0].shape[1])
    grown = [np.pad(old, ((0, len(new)), (0, width - old.shape[1])), constant_values=-1) for old in tables]
    if multi_label:
        grown.append(np.full_like(grown[0], -1))
    grown[-1][n_old:, : new.shape[1]] = np.where(new < 0, -1, new + n_old)
    return grown


def _as_pairs(given: Any, name: str, n_rows: int) -> Array:
    """Return the argument called `name` as row numbers of shape (n_pairs, 2), or raise a ValueError."""
    shape = f"{name} must hold two row numbers for each pair, in shape (n_pairs, 2)"
    try:
        pairs = np.asarray([] if given is None else given)
    except ValueError as error:
        raise ValueError(f"{shape}; its pairs differ in length.") from error
    if pairs.shape in ((0,), (0, 2)):
        return np.empty((0, 2), np.intp)
    if pairs.ndim != 2 or pairs.shape[1] != 2:
        raise ValueError(f"{shape}; it has shape {pairs.shape}.")
    if pairs.dtype.kind not in "iuf":
        raise ValueError(f"{shape}; it holds values of type {pairs.dtype}.")
    for wrong, reason in (
        (pairs != np.round(pairs), "is not made of whole row numbers"),
        ((pairs < 0) | (pairs >= n_rows), f"is out of range: the rows of X are numbered 0 to {n_rows - 1}"),
        (pairs[:, :1] == pairs[:, 1:], "joins a row to itself"),
    ):
        if wrong.any():
            number = np.argwhere(wrong)[0, 0]
            raise ValueError(f"Pair {number} of {name}, {pairs[number].tolist()}, {reason}.")
    return pairs.astype(np.intp, copy=False)


def check_pairs(similar: Any, dissimilar: Any, n_rows: int) -> tuple[Array, Array]:
    """Return both sets of pairs as arrays of row numbers below `n_rows`, each of shape (n_pairs, 2).

    Only `similar` may be empty or None. A pair that is in both sets is allowed, with a warning.
    """
    similar, dissimilar = _as_pairs(similar, "similar", n_rows), _as_pairs(dissimilar, "dissimilar", n_rows)
    if len(dissimilar) == 0:
        raise ValueError(
            "There are no dissimilar pairs. Give at least one: similar pairs alone shrink the metric to 0."
        )
    both = np.intersect1d(pair_codes(similar, n_rows), pair_codes(dissimilar, n_rows))
    if len(both):
        warnings.warn(
            f"{len(both)} pair(s) are in both similar and dissimilar, such as "
            f"{list(divmod(int(both[0]), n_rows))}. Each counts on both sides.",
            stacklevel=3,
        )
    return similar, dissimilar


def among_paired_rows(similar: Array, dissimilar: Array, n_rows: int) -> tuple[Array, Array, Array]:
    """Return the ascending rows that occur in some pair, and both sets of pairs as indices into them."""
    paired = np.zeros(n_rows, bool)
    paired[similar] = paired[dissimilar] = True
    position = np.cumsum(paired, dtype=np.int32) - 1
    return np.flatnonzero(paired), position[similar], position[dissimilar]
