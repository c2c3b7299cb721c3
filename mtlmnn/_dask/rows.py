"""Rows that stay on the cluster. The client gets only each row's label, task, weight and checksums."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils.validation import validate_data

from .. import _kernels
from .._data.copies import row_checksums
from .._data.dataset import Dataset
from .._data.reading import read_labels, read_rows, read_tasks, task_column_of
from .._data.row_weights import with_sample_weights
from .._data.values import of_one_type
from .._utils.arrays import Array
from .collections import Partitioned, delayed_call, is_lazy_table
from .connection import Connection
from .placement import Reader, in_partition


class _Survey(NamedTuple):
    columns: Any  # the partition without its rows
    features: Array  # and its feature matrix without them
    checksums: Array
    tasks: tuple[Array, Array] | None
    hashes: Array
    extremes: Array


def _read(partition: Any, number: int, task_column: Any) -> tuple[Array, tuple[Array, Array] | None]:
    with in_partition(number):
        return read_rows(Reader(task_column), partition, None, reset=True)


def _survey(partition: Any, *, number: int, task_column: Any) -> _Survey | None:
    if partition.shape[0] == 0:
        return None
    matrix, tasks = _read(partition, number, task_column)
    is_frame = isinstance(partition, pd.DataFrame)
    columns = pd.DataFrame(columns=partition.columns) if is_frame else np.empty((0, partition.shape[1]))
    hashes, extremes = _kernels.survey_rows(_kernels.Rows(matrix), 1)
    return _Survey(columns, matrix[:0].copy(), row_checksums(matrix), tasks, hashes, extremes)


def _checksum(hashes: Array, in_order: bool) -> int:
    return zlib.crc32((hashes if in_order else np.sort(hashes)).tobytes())


def _read_again(partition: Any, *, number: int, task_column: Any, checksum: int, in_order: bool) -> Array:
    """The rows by their hashes, which is an order that no shuffle changes."""
    matrix, _ = _read(partition, number, task_column)
    hashes, _ = _kernels.survey_rows(_kernels.Rows(matrix), 1)
    if _checksum(hashes, in_order) != checksum:
        raise ValueError(
            f"Partition {number} of X gave other rows{', or another order,' * in_order} when it was computed "
            "again. Persist X and y together, or write them to Parquet, before the fit."
        )
    return matrix[np.argsort(hashes, kind="stable")]


def _take(matrix: Array, *, bits: Array) -> Array:
    return matrix[np.unpackbits(bits, count=len(matrix)).view(bool)]


def assembled(pieces: Sequence[Array], places: Array, dtype: Any) -> Array:
    """The pieces' rows, one after another, go to these places."""
    X, done = np.empty((len(places), pieces[0].shape[1]), dtype), 0
    for piece in pieces:
        X[places[done : (done := done + len(piece))]] = piece
    return X


def _summary(*pieces: Array, function: Callable[[Array], Any], places: Array, dtype: Any) -> Any:
    return function(assembled(pieces, places, dtype))


@dataclass(frozen=True)
class RemoteRows:
    """A feature matrix as delayed partitions, of which number p starts at row `starts[p]`.

    Each is sorted by its rows' hashes, and row r stands at `ranks[r]` in its own.
    """

    partitions: list[Any]
    starts: Array
    ranks: Array
    checksums: Array
    shape: tuple[int, int]
    dtype: Any
    survey: tuple[Array, Array]  # as from `survey_rows`
    connection: Connection

    def __len__(self) -> int:
        return self.shape[0]

    def _ranks_by_partition(self, rows: Array) -> list[Array]:
        return np.split(self.ranks[rows], np.searchsorted(rows, self.starts[1:]))

    def pieces(self, rows: Array) -> list[Any]:
        """Delayed matrices, which with their `places` are `assembled` into these ascending rows."""
        # Row numbers would make Dask's graph 64 times as large as a mask of bits does.
        return [
            delayed_call(_take, partition, bits=np.packbits(np.bincount(own)))
            for partition, own in zip(self.partitions, self._ranks_by_partition(rows), strict=True)
            if len(own)
        ]

    def places(self, rows: Array) -> Array:
        firsts, ranks = np.searchsorted(rows, self.starts), self._ranks_by_partition(rows)
        return np.concatenate([first + np.argsort(own) for first, own in zip(firsts, ranks, strict=True)])

    def summarised(self, rows: Array, function: Callable[[Array], Any]) -> Any:
        """`function` of a few ascending rows, which one worker computes."""
        constants = {"function": function, "places": self.places(rows), "dtype": self.dtype}
        return next(self.connection.results([delayed_call(_summary, *self.pieces(rows), **constants)]))

    def fetched(self) -> Array:
        rows = np.arange(len(self))
        return assembled(list(self.connection.results(self.pieces(rows))), self.places(rows), self.dtype)


def read_remote(estimator: Any, values: Mapping[str, Any], reset: bool, connection: Connection) -> Dataset:
    """As `read_dataset`, for the values "X", which is on Dask, "y", "task" and "sample_weight"."""
    if not is_lazy_table(values["X"]):
        raise ValueError("X must be a Dask DataFrame, or a Dask array with rows and columns.")
    task_column, table = task_column_of(estimator, values["task"]), Partitioned.of(values)
    partitions = table.partitions["X"]
    surveys, others = table.beside(
        [delayed_call(_survey, part, number=p, task_column=task_column) for p, part in enumerate(partitions)],
        connection.results,
    )
    found = {p: survey for p, survey in enumerate(surveys) if survey is not None}
    if not found:
        raise ValueError("X has no rows.")
    validate_data(estimator, next(iter(found.values())).columns, reset=reset, skip_check_array=True)
    task = others["task"]
    if task_column is not None:
        names = of_one_type([survey.tasks[0] for survey in found.values()])
        task = np.concatenate(
            [own[survey.tasks[1]] for own, survey in zip(names, found.values(), strict=True)]
        )
    # Labels from this same run stay with their rows. Any others hold only if the order does.
    rows: Any = _remote_rows(partitions, found, task_column, not table.is_all_lazy, connection)
    labels = read_labels(others["y"], None if task is None else read_tasks(task, len(rows)), len(rows))
    data = Dataset(rows, with_sample_weights(labels, others["sample_weight"]))
    # The fit works in the span of so few rows, which together are smaller than one d x d matrix.
    return replace(data, X=rows.fetched()) if rows.shape[1] > len(rows) else data


def _remote_rows(
    partitions: list[Any],
    surveys: dict[int, _Survey],
    task_column: Any,
    in_order: bool,
    connection: Connection,
) -> RemoteRows:
    matrices = [
        delayed_call(
            _read_again,
            partitions[p],
            number=p,
            task_column=task_column,
            checksum=_checksum(survey.hashes, in_order),
            in_order=in_order,
        )
        for p, survey in surveys.items()
    ]
    features, checksums, hashes, ends = (
        np.concatenate([getattr(survey, name) for survey in surveys.values()])
        for name in ("features", "checksums", "hashes", "extremes")
    )
    sizes = np.array([len(survey.hashes) for survey in surveys.values()])
    ranks = [np.argsort(np.argsort(own.hashes, kind="stable")).astype(np.int32) for own in surveys.values()]
    shape, survey = (len(hashes), features.shape[1]), (hashes, np.array([ends.min(axis=0), ends.max(axis=0)]))
    starts = np.cumsum(sizes) - sizes
    return RemoteRows(
        matrices, starts, np.concatenate(ranks), checksums, shape, features.dtype, survey, connection
    )
