"""Joining the parts of a table as they arrive, so that its numbers are never held twice."""

import pickle
from collections.abc import Iterable
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from .._dask.collections import joined
from .._utils.arrays import Array


def detached(value: Any) -> Any:
    """A copy that keeps no larger buffer alive, as a view into a worker's message would."""
    return pickle.loads(pickle.dumps(value))


def stacked_as_they_come(parts: Iterable[Any]) -> Any:
    """As `joined`. A frame gets a new index."""
    runs = [_stacked(run) for _, run in groupby(parts, _types)]
    return joined(runs).reset_index(drop=True) if len(runs) > 1 and _is_frame(runs[0]) else joined(runs)


def _is_frame(part: Any) -> bool:
    return isinstance(part, pd.DataFrame)


def _types(part: Any) -> list[str]:
    return list(map(str, part.dtypes if _is_frame(part) else [part.dtype]))


def _extended(matrix: Array | None, rows: Array) -> Array:
    if matrix is None:
        return np.array(rows, order="C")
    count = len(matrix)
    matrix.resize((count + len(rows), rows.shape[1]), refcheck=False)  # which moves pages, not their bytes
    matrix[count:] = rows
    return matrix


def _stacked(parts: Iterable[Any]) -> Any:
    """All have the same types."""
    matrix, rests = None, []
    for part in parts:
        if _is_frame(part):
            is_float = max((np.array(_types(part)) == own for own in ("float64", "float32")), key=np.sum)
            matrix = _extended(matrix, part.iloc[:, is_float].to_numpy())
            rests.append(detached(part.iloc[:, ~is_float].reset_index(drop=True)))
        elif sparse.issparse(part):
            rests.append(part)
        else:
            matrix = _extended(matrix, part)
    if matrix is None or not rests:
        return joined(rests) if rests else matrix
    frame, rest = pd.DataFrame(matrix, copy=False), joined(rests).reset_index(drop=True)
    whole = pd.concat([frame, rest], axis=1, ignore_index=True)
    return whole.iloc[:, np.argsort(np.argsort(~is_float, kind="stable"))].set_axis(part.columns, axis=1)
