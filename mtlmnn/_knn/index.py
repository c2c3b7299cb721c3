"""Choosing how rows are laid out for a search: turned to their principal axes and in a tree, if that pays."""

import numpy as np

from .._kernels import Index, Rows
from .._utils.arrays import Array
from .._utils.blas import serial_blas
from .exact import centre_of, few_of

_LEAST_ROWS = 128
# Up to here a tree prunes whatever the rows are like.
_FEW_COLUMNS = 10
# What sorting a row and finding the axes cost, in multiply-adds of a search.
_SORTING, _AXES, _AXES_PER_COLUMN = 8e3, 1e8, 2e6
_SAMPLE_ROWS = 384
_MOST_AXES = 48
# The leading axes must hold this many times an even share of the spread.
_LEAST_LEAD = 1.3
_LEADING = 8
_TELLING_SHARE, _LEAST_TELLING = 0.9, 16
# In median squared distances from the centre. A rotation would spread farther rows' rounding to all columns.
_FARTHEST = 1e12
# Smaller classes share their leaves with the next.
_LEAST_SEGMENT = 48


def planned_index(
    rows: Rows, n_pairs: float, class_start: Array | None = None, upper: Array | None = None
) -> Index:
    """For a search that could measure so many pairs, after the triangular factor `upper` if there is one."""
    n, d = len(rows), rows.array.shape[1]
    if n < _LEAST_ROWS or n_pairs * (d + 8) < n * _SORTING:
        return Index(rows, upper, triangular=True)
    # Turning a row costs as much as two queries for each column.
    affords_axes = n_pairs >= 4 * n * d and n_pairs * d >= _AXES + _AXES_PER_COLUMN * d
    if affords_axes and (turned := _turned(rows, upper)):
        linear_map, telling = turned
        return Index(rows, linear_map, _segments(class_start, n), 0 if d <= _FEW_COLUMNS else telling)
    if d <= _FEW_COLUMNS:
        return Index(rows, upper, _segments(class_start, n), triangular=True)
    return Index(rows, upper, None, d, triangular=True)


def _segments(class_start: Array | None, n: int) -> Array:
    if class_start is None:
        return np.array([0, n], np.intp)
    _, first = np.unique(class_start[:-1] // _LEAST_SEGMENT, return_index=True)
    return np.append(class_start[first], n).astype(np.intp)


def _turned(rows: Rows, upper: Array | None) -> tuple[Array, int] | None:
    """The map to the principal axes, and how many tell rows apart. None if all directions are alike."""
    chosen = np.linspace(0, len(rows) - 1, min(len(rows), _SAMPLE_ROWS)).astype(np.intp)
    sample = rows.array[chosen if rows.index is None else rows.index[chosen]]
    with serial_blas(), np.errstate(all="ignore"):
        sample = sample - centre_of(few_of(sample))
        sample = sample if upper is None else sample @ upper.T
        squares = np.einsum("ij,ij->i", sample, sample)
        usual = np.median(squares)
        if not (usual > 1e-200 and squares.max() < min(_FARTHEST * usual, 1e300)):
            return None
        sample /= np.sqrt(np.maximum(squares, 4 * usual))[:, None]
        sample -= sample.mean(axis=0)
        # Any sample has leading axes of its own, so other rows judge them.
        judges = sample[::4]
        rotation = np.linalg.qr(_leading_axes(np.delete(sample, slice(None, None, 4), axis=0)), "complete")[0]
        spread = np.cumsum(np.square(judges @ rotation).sum(axis=0))
        leading = min(_LEADING, max(len(rotation) // 2, 1))
        if not spread[leading - 1] >= _LEAST_LEAD * leading / len(rotation) * spread[-1]:
            return None
        telling = max(int(np.searchsorted(spread, _TELLING_SHARE * spread[-1])) // 4 * 4 + 4, _LEAST_TELLING)
        return np.ascontiguousarray(rotation.T if upper is None else rotation.T @ upper), telling


def _leading_axes(sample: Array) -> Array:
    """As columns, the widest first."""
    if sample.shape[1] <= _MOST_AXES * 3 // 2:
        return np.linalg.eigh(sample.T @ sample)[1][:, ::-1]
    span = sample[:: max(len(sample) // _MOST_AXES, 1)][:_MOST_AXES].T
    span = np.linalg.qr(sample.T @ (sample @ (sample.T @ (sample @ span))))[0]
    inside = sample @ span
    return span @ np.linalg.eigh(inside.T @ inside)[1][:, ::-1]
