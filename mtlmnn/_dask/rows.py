"""Training rows that stay on a cluster. The client gets only each row's label, task, weight and hashes.

X is computed twice: once to survey it, and again when the workers load their rows. A shuffle may order a
partition's rows differently the second time, so they are then sorted by their hashes, an order that the
client can work out from the survey.
"""

import zlib
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from .. import _kernels
from .._data.columns import check_columns, encoder_of, feature_columns, set_encoder
from .._data.copies import row_checksums
from .._data.dataset import Dataset
from .._data.encoder import Encoder
from .._data.labels import RowTasks
from .._data.reading import read_labels, read_rows, read_tasks, require_one_source
from .._data.row_weights import with_sample_weights
from .._data.sparse_rows import row_hashes
from .._data.values import unify_dtypes
from .._preprocessing.column_stats import sample_rows
from .._utils.arrays import Array
from .collections import (
    Compute,
    Partitioned,
    concat_rows,
    delayed_call,
    detach,
    in_partition,
    is_lazy_table,
    rows_of,
)

# The rows that an encoder is fitted to, over all partitions. A limit on memory.
_ENCODER_ROWS = 50_000


class PartitionReader(BaseEstimator):
    """Stands in for the estimator in `read_rows` on a worker, so that the estimator need not be sent."""

    @classmethod
    def of(cls, estimator: Any, is_fitted: bool) -> "PartitionReader":
        """Return one that reads as the estimator does, and if `is_fitted` has its columns and its encoder."""
        reader, names = cls(), ["task_column", "categorical_features"]
        names += ["n_features_in_", "feature_names_in_", "_encoder"] * is_fitted
        reader.__dict__.update({name: value for name, value in vars(estimator).items() if name in names})
        return reader

    def read(
        self, partition: Any, task: Any = None, **options: Any
    ) -> tuple[Array, RowTasks | None, Encoder]:
        """Return what `read_rows` does, and the encoder. If it has none yet, one is fitted to these rows."""
        reader, reset = copy(self), not hasattr(self, "n_features_in_")
        X, tasks = read_rows(reader, partition, task, reset=reset, new_levels="ignore", **options)
        return X, tasks, encoder_of(reader)


class _Survey(NamedTuple):
    """What the client learns about the partition with this `number`."""

    number: int
    # The partition without its rows, from which the estimator records the columns. If they are not all finite
    # numbers, it has a sample of the rows, to which the encoder is fitted.
    heading: Any
    fills: Array | None  # of the partition's own encoder
    dtype: Any  # of the feature matrix
    tasks: RowTasks | None  # from the task column, if there is one
    checksums: Array  # (n_rows,)
    hashes: Array  # (n_rows,)
    extremes: Array  # (2, n_features)


def _survey(partition: Any, *, number: int, reader: PartitionReader, n_sampled: int) -> _Survey | None:
    """Check a partition of X and describe it, or return None if it has no rows. It runs on a worker."""
    if partition.shape[0] == 0:
        return None
    with in_partition(number):
        X, tasks, encoder = reader.read(partition)
    sample = sample_rows(np.arange(len(X)), 0 if encoder.is_plain else n_sampled)
    heading = detach(rows_of(partition, sample))
    hashes, extremes = _kernels.survey_rows(_kernels.Rows(X), 1)
    return _Survey(number, heading, encoder.fills, X.dtype, tasks, row_checksums(X), hashes, extremes)


def _checksum(hashes: Array, in_order: bool) -> int:
    """Return a checksum of a partition's row hashes, which depends on their order only if `in_order`."""
    return zlib.crc32((hashes if in_order else np.sort(hashes)).tobytes())


def _read_sorted(
    partition: Any, *, number: int, reader: PartitionReader, checksum: int, in_order: bool
) -> Array:
    """Return a partition's feature matrix sorted by row hash, after checking that it is the one surveyed."""
    with in_partition(number):
        X, _, _ = reader.read(partition)
    hashes = row_hashes(X)
    if _checksum(hashes, in_order) != checksum:
        raise ValueError(
            f"Partition {number} of X gave other rows{', or another order,' * in_order} when it was computed "
            "again. Persist X and y together, or write them to Parquet, before the fit."
        )
    return X[np.argsort(hashes, kind="stable")]


def _take(matrix: Array, *, bits: Array) -> Array:
    """Return the rows of `matrix` that a packed mask marks."""
    return matrix[np.unpackbits(bits, count=len(matrix)).view(bool)]


def assemble(pieces: Sequence[Array], places: Array, dtype: Any) -> Array:
    """Return a matrix of `len(places)` rows, in which row i of the stacked `pieces` is row `places[i]`."""
    X, done = np.empty((len(places), pieces[0].shape[1]), dtype), 0
    for piece in pieces:
        X[places[done : done + len(piece)]] = piece
        done += len(piece)
    return X


def _summarise(*pieces: Array, function: Callable[[Array], Any], places: Array, dtype: Any) -> Any:
    return function(assemble(pieces, places, dtype))


class RemoteRows:
    """A feature matrix whose rows are delayed partitions on a cluster.

    It has an array's `shape`, `dtype` and length. `survey` is what `Dataset.survey` returns, and `checksums`
    what `row_checksums` would. Rows are numbered in the order in which the surveys saw them.
    """

    def __init__(self, table: Partitioned, surveys: list[_Survey], reader: PartitionReader) -> None:
        # Labels that were computed with the surveys are tied to their rows' hashes, so a partition may later
        # come in another order. Labels from memory are matched by position, so then the order must hold.
        in_order = not table.is_all_lazy
        self._compute, self._partitions, ranks = table.compute, [], []
        for survey in surveys:
            part, checksum = table.partitions["X"][survey.number], _checksum(survey.hashes, in_order)
            constants = {"number": survey.number, "reader": reader, "in_order": in_order}
            self._partitions.append(delayed_call(_read_sorted, part, checksum=checksum, **constants))
            ranks.append(np.argsort(np.argsort(survey.hashes, kind="stable")).astype(np.int32))
        self._ranks = np.concatenate(ranks)  # each row's position in its sorted partition
        self._starts = np.cumsum([0, *map(len, ranks[:-1])])  # the first row of each partition
        hashes = np.concatenate([survey.hashes for survey in surveys])
        extremes = np.concatenate([survey.extremes for survey in surveys])
        self.survey = hashes, np.array([extremes.min(axis=0), extremes.max(axis=0)])
        self.checksums = np.concatenate([survey.checksums for survey in surveys])
        self.shape = len(hashes), extremes.shape[1]
        self.dtype = np.result_type(*{survey.dtype for survey in surveys})

    def __len__(self) -> int:
        return self.shape[0]

    def _ranks_by_partition(self, rows: Array) -> list[Array]:
        """Return for each partition the positions in it, once sorted, of those ascending `rows` it holds."""
        return np.split(self._ranks[rows], np.searchsorted(rows, self._starts[1:]))

    def pieces(self, rows: Array) -> list[Any]:
        """Return delayed matrices that together hold these ascending `rows`, though in another order.

        `assemble(results, self.places(rows), self.dtype)` turns their results into `X[rows]`.
        """
        # Row numbers would make Dask's graph 64 times as large as a mask of bits does.
        return [
            delayed_call(_take, partition, bits=np.packbits(np.bincount(ranks)))
            for partition, ranks in zip(self._partitions, self._ranks_by_partition(rows), strict=True)
            if len(ranks)
        ]

    def places(self, rows: Array) -> Array:
        """Return the index in `rows` of each row of the stacked `pieces(rows)`, in shape (len(rows),)."""
        by_partition = zip(np.searchsorted(rows, self._starts), self._ranks_by_partition(rows), strict=True)
        return np.concatenate([first + np.argsort(ranks) for first, ranks in by_partition])

    def summarise(self, rows: Array, function: Callable[[Array], Any]) -> Any:
        """Return `function(X[rows])` for a few ascending `rows`. A worker computes it."""
        constants = {"function": function, "places": self.places(rows), "dtype": self.dtype}
        return next(iter(self._compute([delayed_call(_summarise, *self.pieces(rows), **constants)])))

    def fetch(self) -> Array:
        """Return the whole matrix as an array in this process."""
        rows = np.arange(len(self))
        return assemble(list(self._compute(self.pieces(rows))), self.places(rows), self.dtype)


def read_remote(estimator: Any, values: Mapping[str, Any], reset: bool, compute: Compute) -> Dataset:
    """Return a `Dataset` whose rows stay on the cluster, unless they are fewer than the columns.

    `values` holds "X", which is a Dask collection, and "y", "task" and "sample_weight". `reset` is as in
    `read_rows`.
    """
    if not is_lazy_table(values["X"]):
        raise ValueError("X must be a Dask DataFrame, or a Dask array with rows and columns.")
    require_one_source(estimator, values["task"])
    table = Partitioned(values, compute)

    def survey(reader: PartitionReader, n_sampled: int) -> tuple[list[_Survey], Any]:
        parts = enumerate(table.partitions["X"])
        calls = [delayed_call(_survey, x, number=p, reader=reader, n_sampled=n_sampled) for p, x in parts]
        found = table.whole(calls)
        if not (surveys := list(filter(None, found["X"]))):
            raise ValueError("X has no rows.")
        return surveys, found

    reader = PartitionReader.of(estimator, not reset)
    surveys, found = survey(reader, -(-_ENCODER_ROWS // len(table.partitions["X"])))
    if (sample := concat_rows([own.heading for own in surveys])).shape[0]:
        # All partitions must be encoded alike, which takes another pass.
        read_rows(estimator, sample, None, reset=reset, new_levels="learn")
        surveys, found = survey(reader := PartitionReader.of(estimator, True), 0)
    elif reset:
        check_columns(estimator, sample, reset=True)
        if fills := [own.fills for own in surveys if own.fills is not None]:
            set_encoder(estimator, Encoder(feature_columns(estimator), fills=np.median(fills, axis=0)))
    task = found["task"]
    if surveys[0].tasks is not None:
        names, codes = zip(*(survey.tasks for survey in surveys), strict=True)
        task = np.concatenate(list(map(np.take, unify_dtypes(names), codes)))
    X = RemoteRows(table, surveys, reader)
    labels = read_labels(found["y"], None if task is None else read_tasks(task, len(X)), len(X))
    labels = with_sample_weights(labels, found["sample_weight"])
    # With fewer rows than columns, X is smaller than one d x d matrix, and the fit works in its span.
    return Dataset(X.fetch() if X.shape[1] > len(X) else X, labels)
