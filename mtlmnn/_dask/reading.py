"""Reading a Dask X with its labels into this process: whole, or past a limit a sample of it."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from .._data.labels import Labels
from .._data.reading import read_labels, read_rows, task_column_of
from .._data.row_weights import read_sample_weights
from .._data.stacking import detached, stacked_as_they_come
from .._utils.arrays import Array
from .collections import (
    Bundle,
    Compute,
    Partitioned,
    compute_together,
    has_rows,
    is_lazy_table,
    joined,
    rows_of,
)
from .sampling import most_rows, sample_partitions


class Reader(BaseEstimator):
    """Stands in for the estimator where its record of the columns must not change."""

    def __init__(self, task_column: Any = None) -> None:
        self.task_column = task_column


class Sample(NamedTuple):
    """Stands for an X of which the command line has drawn or kept only these rows."""

    rows: Any
    origins: Array  # as in `Labels`


@contextmanager
def in_partition(number: int) -> Iterator[None]:
    """An error's row numbers count from the partition's start."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"In partition {number} of X: {error}") from None


def fetched(
    estimator: Any, values: Mapping[str, Any], limit: int | str | None, compute: Compute
) -> tuple[Bundle, Array | None]:
    """The values "X", "y", "task" and any others, computed. If they are a sample, also its `origins`."""
    if isinstance(sample := values["X"], Sample):
        return {**values, "X": sample.rows}, sample.origins
    if limit is None or not is_lazy_table(values["X"]):
        return compute_together(values, compute), None
    table = Partitioned.of(values)
    sizes = table.measured(compute)
    if (count := most_rows(limit, sizes.n_rows, sizes.n_cells)) == sizes.n_rows:
        return table.whole(compute), None
    read = partial(_labels, task_column=task_column_of(estimator, values["task"]))
    balanced = estimator.class_weight == "balanced"
    bundles = table.bundles(sizes, compute)
    rows, others = [], []

    def tables() -> Iterator[Any]:
        for own, bundle in sample_partitions(bundles, read, _take, count, balanced, compute):
            yield bundle.pop("X")
            rows.append(own.copy())
            others.append(detached(bundle))

    X = stacked_as_they_come(tables())
    origins = np.concatenate([*map(np.add, rows, sizes.starts["X"]), [sizes.n_rows]])
    if limit == "auto":
        _warn_of_sample(len(origins) - 1, sizes.n_rows)
    cut = {name: joined([own[name] for own in others]) for name in others[0] if has_rows(others[0][name])}
    return {"X": X} | others[0] | cut, origins


def _warn_of_sample(count: int, n_rows: int) -> None:
    warnings.warn(
        f"The model is fitted on a sample of {count:,} of the {n_rows:,} rows, which it keeps. "
        "More may be more accurate: set max_fetched_rows.",
        stacklevel=2,
    )


def _labels(bundle: Bundle, number: int, task_column: Any) -> Labels | None:
    if bundle["X"].shape[0] == 0:
        return None
    with in_partition(number):
        rows, tasks = read_rows(
            Reader(task_column), bundle["X"], bundle["task"], reset=True, keep_sparse=True
        )
        if bundle["sample_weight"] is not None:
            read_sample_weights(bundle["sample_weight"], len(rows))
        return read_labels(bundle["y"], tasks, len(rows))


def _take(bundle: Bundle, rows: Array) -> tuple[Array, Bundle]:
    return rows, {name: rows_of(own, rows) if has_rows(own) else own for name, own in bundle.items()}
