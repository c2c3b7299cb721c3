"""Rows that stay on the cluster. The client gets only each row's label, task, weight and checksums."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import dask
import numpy as np
import pandas as pd
from distributed import Future
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from .. import _kernels
from .._data.checksums import row_checksums
from .._data.dataset import Dataset
from .._data.reading import read_labels, read_rows, read_tasks, task_column_of
from .._data.values import of_one_type
from .._system.arrays import Array
from .connection import Connection


class _Reader(BaseEstimator):
    """Stands in for the estimator where its record of the columns must not change."""

    def __init__(self, task_column: Any = None) -> None:
        self.task_column = task_column


class _Survey(NamedTuple):
    columns: Any  # the partition without its rows
    features: Array  # and its feature matrix without them
    checksums: Array
    tasks: tuple[Array, Array] | None
    hashes: Array
    extremes: Array


def _read(partition: Any, number: int, task_column: Any) -> tuple[Array, tuple[Array, Array] | None]:
    try:
        return read_rows(_Reader(task_column), partition, None, reset=True)
    except ValueError as error:
        raise ValueError(f"In partition {number} of X: {error}") from None


def _survey(partition: Any, number: int, task_column: Any) -> _Survey | None:
    if partition.shape[0] == 0:
        return None
    matrix, tasks = _read(partition, number, task_column)
    is_frame = isinstance(partition, pd.DataFrame)
    columns = pd.DataFrame(columns=partition.columns) if is_frame else np.empty((0, partition.shape[1]))
    hashes, extremes = _kernels.survey_rows(_kernels.Rows(matrix), 1)
    return _Survey(columns, matrix[:0].copy(), row_checksums(matrix), tasks, hashes, extremes)


def _read_again(partition: Any, number: int, task_column: Any, checksum: int) -> Array:
    matrix, _ = _read(partition, number, task_column)
    if zlib.crc32(row_checksums(matrix).tobytes()) != checksum:
        raise ValueError(
            f"Partition {number} of X gave other rows, or another order, when it was computed again. "
            "Persist X and y together, or write them to Parquet, before the fit."
        )
    return matrix


def _take(matrix: Array, bits: Array) -> Array:
    return matrix[np.unpackbits(bits, count=len(matrix)).view(bool)]


def _on_joined(function: Callable[[Array], Any], dtype: Any, *pieces: Array) -> Any:
    return function(np.concatenate(pieces, dtype=dtype))


@dataclass(frozen=True)
class RemoteRows:
    """A feature matrix as delayed partitions, of which number p starts at row `starts[p]`."""

    partitions: list[Any]
    starts: Array
    checksums: Array
    shape: tuple[int, int]
    dtype: Any
    survey: tuple[Array, Array]  # as from `survey_rows`
    connection: Connection

    def __len__(self) -> int:
        return self.shape[0]

    def _selected(self, rows: Array) -> list[Any]:
        delayed = []
        for p, own in enumerate(np.split(rows, np.searchsorted(rows, self.starts[1:]))):
            if len(own):
                # Row numbers would make Dask's graph 64 times as large as a mask of bits does.
                bits = np.packbits(np.bincount(own - self.starts[p]))
                delayed.append(dask.delayed(_take, pure=False)(self.partitions[p], bits))
        return delayed

    def pieces(self, selections: Sequence[Array]) -> list[list[Future]]:
        """For each array of ascending row numbers, futures of those rows. Each partition is computed once."""
        delayed = list(map(self._selected, selections))
        futures = iter(self.connection.start([piece for own in delayed for piece in own]))
        return [[next(futures) for _ in own] for own in delayed]

    def summarised(self, rows: Array, function: Callable[[Array], Any]) -> Any:
        """`function` of a few ascending rows, which one worker computes."""
        summary = dask.delayed(_on_joined, pure=False)(function, self.dtype, *self._selected(rows))
        return self.connection.fetch([summary])[0]


def _partitions(X: Any) -> list[Any]:
    if not hasattr(type(X), "ndim") or X.ndim != 2:
        raise ValueError("X must be a Dask DataFrame, or a Dask array with rows and columns.")
    return X.to_delayed() if hasattr(X, "columns") else list(X.rechunk({1: -1}).to_delayed().ravel())


def read_remote(estimator: Any, X: Any, y: Any, task: Any, reset: bool, connection: Connection) -> Dataset:
    """As `read_dataset`, for a Dask X."""
    task_column = task_column_of(estimator, task)
    partitions = _partitions(X)
    surveys = connection.fetch(
        [dask.delayed(_survey, pure=False)(part, p, task_column) for p, part in enumerate(partitions)]
    )
    found = {p: survey for p, survey in enumerate(surveys) if survey is not None}
    if not found:
        raise ValueError("X has no rows.")
    features = np.concatenate([survey.features for survey in found.values()])
    validate_data(estimator, next(iter(found.values())).columns, reset=reset, skip_check_array=True)
    if task_column is not None:
        names = of_one_type([survey.tasks[0] for survey in found.values()])
        task = np.concatenate(
            [own[survey.tasks[1]] for own, survey in zip(names, found.values(), strict=True)]
        )
    sizes = np.array([len(survey.checksums) for survey in found.values()])
    checksums = np.concatenate([survey.checksums for survey in found.values()])
    matrices = [
        dask.delayed(_read_again, pure=False)(
            partitions[p], p, task_column, zlib.crc32(s.checksums.tobytes())
        )
        for p, s in found.items()
    ]
    shape = (len(checksums), features.shape[1])
    ends = np.concatenate([survey.extremes for survey in found.values()])
    hashes = np.concatenate([survey.hashes for survey in found.values()])
    whole = hashes, np.array([ends.min(axis=0), ends.max(axis=0)])
    rows: Any = RemoteRows(
        matrices, np.cumsum(sizes) - sizes, checksums, shape, features.dtype, whole, connection
    )
    if shape[1] > shape[0]:
        # The fit works in the span of such rows, which together are smaller than one d x d matrix.
        rows = np.concatenate(connection.fetch(matrices))
    return Dataset(rows, read_labels(y, None if task is None else read_tasks(task, shape[0]), shape[0]))
