"""Working on arrays a part at a time."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Item = TypeVar("Item")


def in_waves(items: Iterable[Item], size: Callable[[Item], float], limit: float) -> Iterator[list[Item]]:
    """Consecutive runs of items whose sizes fit `limit`. An item that alone passes it has its own run."""
    wave: list[Item] = []
    total = 0.0
    for item in items:
        if wave and total + size(item) > limit:
            yield wave
            wave, total = [], 0
        wave.append(item)
        total += size(item)
    if wave:
        yield wave


def fill_rows(n_rows: int, parts: list[tuple[Array, Array]]) -> Array:
    """Puts results for groups of rows back in the order of the rows."""
    if len(parts) == 1:
        return parts[0][1]
    result = np.empty((n_rows, *parts[0][1].shape[1:]), parts[0][1].dtype)
    for rows, values in parts:
        result[rows] = values
    return result


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> Array:
    """It begins at a multiple of 64 bytes, as the widest vectors need."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    first = -memory.ctypes.data % 64
    return memory[first : first + size].view(dtype).reshape(shape)
