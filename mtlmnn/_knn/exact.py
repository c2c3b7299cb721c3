"""What every exact search agrees on: ties, rows hidden from a query, and how many neighbours there can be."""

from numbers import Integral
from typing import Any

import numpy as np

from .._utils.arrays import Array
from .._utils.memory import require_memory

# Squared distances this close tie, so that a change of units picks the same rows.
TIE = 1e-9


def few_of(rows: Array) -> Array:
    """Enough of them for `centre_of`."""
    return rows[:: len(rows) // 16 + 1]


def centre_of(sample: Array) -> Array:
    """A point to subtract from rows, which keeps a large offset out of products. No few rows can move it."""
    ordered = np.sort(sample, axis=0)
    low, high = ordered[(len(sample) - 1) // 2], ordered[len(sample) // 2]
    return np.where(np.abs(low) < np.abs(high), low, high).astype(np.float64)


def visible_ranges(*bounds: Array | int) -> Array:
    """The search kernel's table of which positions each query may see."""
    return np.stack(np.broadcast_arrays(*bounds), axis=1).astype(np.int32)


def check_neighbour_count(k: Any, n_rows: int, n_queries: int, name: str) -> None:
    if not isinstance(k, Integral) or isinstance(k, bool) or not 1 <= int(k) <= n_rows:
        raise ValueError(f"{name} must be a whole number from 1 to the {n_rows} rows searched, got {k!r}.")
    require_memory(16.0 * n_queries * int(k), "The result", "Search fewer queries at a time")
