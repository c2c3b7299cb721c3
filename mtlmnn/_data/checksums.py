"""Telling whether data are the same as before, without keeping them."""

import hashlib
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._utils.arrays import Array
from .sparse_rows import as_dense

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
