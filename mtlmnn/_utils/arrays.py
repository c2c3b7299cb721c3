"""The array type, and helpers for working on large arrays a batch of rows at a time."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Item = TypeVar("Item")

# Temporary arrays hold about this many numbers: 16 MB in float64, which bounds memory and still amortises
# the cost of a call. Chosen by judgement.
BATCH_VALUES = 1 << 21


def batch_size(values_per_row: float) -> int:
    """Return how many rows to process at once, at least one, if each needs this many temporary numbers."""
    return max(1, int(BATCH_VALUES // max(values_per_row, 1)))


def batches(n_rows: int, values_per_row: float) -> list[slice]:
    """Return consecutive slices of `batch_size(values_per_row)` rows that cover `range(n_rows)`."""
    size = batch_size(values_per_row)
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


def batched_by_size(
    items: Iterable[Item], size: Callable[[Item], float], limit: float
) -> Iterator[list[Item]]:
    """Yield consecutive lists of `items` whose sizes add up to at most `limit`.

    An item that is larger than `limit` by itself gets a list of its own.
    """
    batch: list[Item] = []
    total = 0.0
    for item in items:
        if batch and total + size(item) > limit:
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size(item)
    if batch:
        yield batch


def fill_rows(n_rows: int, parts: list[tuple[Array, Array]]) -> Array:
    """Put results that were computed for groups of rows back into the order of the rows.

    `parts` holds a pair (row numbers, values) for each group, and the groups cover `range(n_rows)` once.
    Return an array of shape (n_rows, ...). The values of a single group are returned as they are, so its rows
    must ascend.
    """
    if len(parts) == 1:
        return parts[0][1]
    result = np.empty((n_rows, *parts[0][1].shape[1:]), parts[0][1].dtype)
    for rows, values in parts:
        result[rows] = values
    return result


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> Array:
    """Return an uninitialised array that starts at a multiple of 64 bytes, as AVX-512 loads need."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    first = -memory.ctypes.data % 64
    return memory[first : first + size].view(dtype).reshape(shape)
