"""Choosing how rows are laid out for a search, and the conventions that all searches share.

The kernels' `Index` can speed a search up in three ways, each of which takes time to set up. It can rotate
the rows to their principal axes, so that a few leading columns rule most rows out. It can sort them into a
k-d tree. And it can compare some *coded* columns as bytes before it measures in floats. Results are exact
whichever is chosen, so the thresholds here affect only speed. CONTRIBUTING.md describes the search.
"""

from numbers import Integral
from typing import Any

import numpy as np

from .._kernels import Index, Rows
from .._utils.arrays import Array
from .._utils.memory import require_memory
from .._utils.runtime import serial_blas

# Squared distances within this relative difference tie, so that a change of units picks the same rows. It is
# far above float64's rounding, and far below any real difference.
TIE = 1e-9

# The constants below were chosen by judgement.
# Fewer rows than this are searched by brute force.
_MIN_INDEXED_ROWS = 128
# Up to this many columns a tree prunes well, whatever the rows are like.
_MAX_TREE_COLUMNS = 10
# What it costs to sort a row, and to find the principal axes for each column, in multiply-adds of a search.
_SORT_COST = 8e3
_AXES_COST = 2e6
# Of wide rows only so many principal axes are found, from eight times as many rows.
_N_AXES = 48


def small_sample(rows: Array) -> Array:
    """Return a view of at most 16 evenly spaced rows, which are enough for `median_centre`."""
    return rows[:: len(rows) // 16 + 1]


def median_centre(sample: Array) -> Array:
    """Return each column's median as float64, of shape (d,). Of two middle values it takes that nearer to 0.

    Subtracting it from rows keeps a large offset out of their products, and no few outliers can move it.
    """
    ordered = np.sort(sample, axis=0)
    low, high = ordered[(len(sample) - 1) // 2], ordered[len(sample) // 2]
    return np.where(np.abs(low) < np.abs(high), low, high).astype(np.float64)


def make_spans(*bounds: Array | int) -> Array:
    """Return the kernels' *spans*, of shape (n_queries, 4), from four numbers or arrays a, b, c and d.

    A query then sees only the rows at the positions a:b and c:d.
    """
    return np.stack(np.broadcast_arrays(*bounds), axis=1).astype(np.int32)


def check_neighbour_count(k: Any, n_rows: int, n_queries: int, name: str) -> None:
    """Raise unless `k`, the user's parameter `name`, is a count of rows, and the result fits in memory."""
    if not isinstance(k, Integral) or isinstance(k, bool) or not 1 <= int(k) <= n_rows:
        raise ValueError(f"{name} must be a whole number from 1 to the {n_rows} rows searched, got {k!r}.")
    require_memory(16.0 * n_queries * int(k), "The result", "Search fewer queries at a time")


def plan_index(
    rows: Rows, n_pairs: float, class_start: Array | None = None, upper: Array | None = None
) -> Index:
    """Return the kind of index that should be fastest overall. `_kernels.open_indexes` then builds it.

    Parameters
    ----------
    rows : Rows
        The rows to search.
    n_pairs : float
        How many distances the searches would measure by brute force.
    class_start : array of shape (n_classes + 1,) or None
        Where each class begins. The tree keeps classes apart, so that a search can skip whole ones.
    upper : array of shape (d, d) or None
        An upper-triangular map to measure distances after.
    """
    n, d = len(rows), rows.array.shape[1]
    if n < _MIN_INDEXED_ROWS or n_pairs * (d + 8) < n * _SORT_COST:
        return Index(rows, upper, triangular=True)
    # Rotating the rows costs as much as two queries for each column. Finding the axes has an overhead too.
    affords_axes = n_pairs >= 4 * n * d and n_pairs * d >= _AXES_COST * (d + 50)
    if affords_axes and (axes := _principal_axes(rows, upper)):
        linear_map, n_coded = axes
        return Index(rows, linear_map, _segments(class_start, n), 0 if d <= _MAX_TREE_COLUMNS else n_coded)
    if d <= _MAX_TREE_COLUMNS:
        return Index(rows, upper, _segments(class_start, n), triangular=True)
    return Index(rows, upper, None, coded_columns=d, triangular=True)


def _segments(class_start: Array | None, n: int) -> Array:
    """Return the bounds of the runs of rows that the tree sorts separately."""
    if class_start is None:
        return np.array([0, n], np.intp)
    # A leaf has 32 rows. Classes that would not fill one and a half share their leaves with the next.
    _, first = np.unique(class_start[:-1] // 48, return_index=True)
    return np.append(class_start[first], n).astype(np.intp)


def _principal_axes(rows: Rows, upper: Array | None) -> tuple[Array, int] | None:
    """Return `upper` followed by a rotation to the principal axes, and how many of those to code as bytes.

    Returns None if no directions stand out, or if the rows cannot be rotated safely.
    """
    chosen = np.linspace(0, len(rows) - 1, min(len(rows), 8 * _N_AXES)).astype(np.intp)
    sample = rows.array[chosen if rows.index is None else rows.index[chosen]]
    with serial_blas(), np.errstate(all="ignore"):
        sample = sample - median_centre(small_sample(sample))
        sample = sample if upper is None else sample @ upper.T
        sq_norms = np.einsum("ij,ij->i", sample, sample)
        typical = np.median(sq_norms)
        # A rotation would spread the rounding error of an extreme value to all columns.
        if not (typical > 1e-200 and sq_norms.max() < min(1e12 * typical, 1e300)):
            return None
        sample /= np.sqrt(np.maximum(sq_norms, 4 * typical))[:, None]  # so that outliers choose no axis
        sample -= sample.mean(axis=0)
        # Any sample has leading axes by chance, so every fourth row is held out to judge them.
        held_out, rest = sample[::4], np.delete(sample, np.s_[::4], axis=0)
        rotation = np.linalg.qr(_leading_axes(rest), "complete")[0]
        variance = np.cumsum(np.square(held_out @ rotation).sum(axis=0))  # up to and including each axis
        # The first eight axes, or the first half, must hold 1.3 times an even share of the variance.
        n_first = min(8, max(len(rotation) // 2, 1))
        if not variance[n_first - 1] >= 1.3 * n_first / len(rotation) * variance[-1]:
            return None
        # The axes that hold 90% of it are coded. The kernels compare bytes four at a time.
        n_coded = max(int(np.searchsorted(variance, 0.9 * variance[-1])) // 4 * 4 + 4, 16)
        return np.ascontiguousarray(rotation.T if upper is None else rotation.T @ upper), n_coded


def _leading_axes(sample: Array) -> Array:
    """Return a centred sample's principal axes as columns, the widest first. Wide rows get `_N_AXES`."""
    if sample.shape[1] <= _N_AXES * 3 // 2:
        return np.linalg.eigh(sample.T @ sample)[1][:, ::-1]
    # Two steps of subspace iteration, from some of the rows.
    span = sample[:: max(len(sample) // _N_AXES, 1)][:_N_AXES].T
    span = np.linalg.qr(sample.T @ (sample @ (sample.T @ (sample @ span))))[0]
    inside = sample @ span
    return span @ np.linalg.eigh(inside.T @ inside)[1][:, ::-1]
