"""Where a fit's rows and shards live: in this process, or on a Dask cluster."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from .._data.containers import is_lazy
from .._data.dataset import Dataset
from .._data.labels import Labels
from .._data.reading import read_dataset, read_labels, read_rows, task_column_of
from .._data.row_weights import read_sample_weights, with_sample_weights
from .._utils.arrays import Array
from .collections import (
    Bundle,
    Compute,
    Partitioned,
    by_default_scheduler,
    compute_together,
    delayed_call,
    delayed_constant,
    detached,
    has_rows,
    is_lazy_table,
    joined,
    require_stable_order,
    rows_of,
    stacked_as_they_come,
)
from .sampling import most_rows, sample_partitions

if TYPE_CHECKING:
    from .connection import Connection


class Placement:
    def __init__(self, connection: "Connection | None" = None) -> None:
        self.connection = connection
        self.compute: Compute = connection.results if connection else by_default_scheduler

    def read(
        self,
        estimator: Any,
        X: Any,
        y: Any,
        task: Any,
        sample_weight: Any = None,
        *,
        reset: bool,
        fetch: bool = True,
        whole: bool = False,
        known_tasks: Array | None = None,
        groups: Any = None,
    ) -> Dataset:
        """As `read_dataset`. Unless asked to `fetch`, it leaves the rows of a Dask X on the cluster.

        A classifier fetches at most its `max_fetched_rows` of them, unless it needs the `whole`, because
        the caller names rows by their numbers.
        """
        if whole:
            require_stable_order(X)
        values = {"X": X, "y": y, "task": task, "sample_weight": sample_weight, "groups": groups}
        if self.connection is not None and is_lazy(X) and not fetch:
            from .rows import read_remote

            return read_remote(estimator, values, reset, self.connection)
        limit = None if whole else getattr(estimator, "max_fetched_rows", None)
        own, origins = fetched(estimator, values, limit, self.compute)
        data = read_dataset(
            estimator, own["X"], own["y"], own["task"], reset=reset, known_tasks=known_tasks, keep_sparse=True
        )
        labels = with_sample_weights(replace(data.labels, origins=origins), own["sample_weight"])
        return replace(data, labels=labels, groups=own["groups"])


@contextmanager
def placement(client: Any) -> Iterator[Placement]:
    if client is None:
        yield Placement()
        return
    try:
        from .connection import Connection
    except ModuleNotFoundError as error:
        raise ImportError("client= needs Dask: pip install 'mtlmnn[dask]'") from error
    with closing(Connection(client)) as connection:
        yield Placement(connection)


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


# They have no part in an answer, and may not survive a pickle.
_LEFT_BEHIND = ("client", "callback", "checkpoint", "cv", "scoring")


def answered(
    estimator: Any, method: str, values: Mapping[str, Any], beside: Mapping[str, Any] = {}, **options: Any
) -> tuple[Any, Bundle]:
    """Calls a method with the `values`, of which one is "X", and the `options`.

    It must give arrays with a line for each row, alone or in a tuple or dict. The values `beside` are
    returned too, with their rows in the same order.
    """
    if not beside:  # otherwise the caller matches the answers to those values, and not to X
        require_stable_order(values["X"])
    everything, call = {**values, **beside}, getattr(estimator, method)
    client = getattr(estimator, "client", None)
    if not is_lazy_table(values["X"]):
        own = compute_together(everything)
        return call(**{name: own.pop(name) for name in values}, **options), own
    with placement(client if getattr(client, "status", None) == "running" else None) as place:
        table = Partitioned.of(everything)
        sizes = table.measured(place.compute)
        # Dask's default scheduler may have workers without this package, so it gets only what is too large.
        is_small = most_rows("auto", sizes.n_rows, sizes.n_cells) == sizes.n_rows
        if sizes.n_rows == 0 or (is_small and place.connection is None):
            own = table.whole(place.compute)
            return call(**{name: own.pop(name) for name in values}, **options), own
        model = delayed_constant(for_workers(estimator))
        bundles = zip(table.bundles(sizes, place.compute), np.diff(sizes.starts["X"]), strict=True)
        constants = {"method": method, "names": list(values), "options": options}
        parts = [
            delayed_call(_answer, model, own, number=p, **constants)
            for p, (own, n) in enumerate(bundles)
            if n
        ]
        return _joined(list(place.compute(parts)))


def for_workers(estimator: Any) -> Any:
    """A copy that shares the fitted model. It takes one thread, since Dask runs a partition on each."""
    copy = object.__new__(type(estimator))
    changed = dict.fromkeys(_LEFT_BEHIND) | {"n_jobs": 1}
    copy.__dict__ = {name: changed.get(name, value) for name, value in vars(estimator).items()}
    return copy


def _answer(
    estimator: Any, bundle: Bundle, *, number: int, method: str, names: list[str], options: dict[str, Any]
) -> tuple[Any, Bundle]:
    with in_partition(number):
        found = getattr(estimator, method)(**{name: bundle[name] for name in names}, **options)
    return found, {name: own for name, own in bundle.items() if name not in names}


def _joined(parts: list[Any]) -> Any:
    if isinstance(parts[0], tuple):
        return tuple(_joined(list(own)) for own in zip(*parts, strict=True))
    if isinstance(parts[0], dict):
        if any(own.keys() != parts[0].keys() for own in parts):
            raise ValueError("For a model of a 2-D y, task picks one column of y for all rows.")
        return {key: _joined([own[key] for own in parts]) for key in parts[0]}
    return joined(parts) if has_rows(parts[0]) else parts[0]
