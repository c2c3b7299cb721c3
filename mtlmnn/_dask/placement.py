"""What estimators call at their entry points, so that no code below them sees a Dask collection.

`Placement.read` reads the arguments of a fit, and `call_on_rows` runs a method such as `predict`. Both pass
in-memory input straight through.
"""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._data.dataset import Dataset
from .._data.labels import Labels
from .._data.reading import read_dataset, read_labels
from .._data.row_weights import read_sample_weights
from .._utils.arrays import Array
from . import collections as lazy
from .collections import Bundle, Compute, Partitioned, delayed_call
from .rows import PartitionReader, read_remote
from .sampling import row_limit, sample_partitions

if TYPE_CHECKING:
    from .connection import Connection


class Sample(NamedTuple):
    """Some `rows` of a larger table, with their numbers in it. The command line passes one as X."""

    rows: Any
    origins: Array  # as in `Labels`
    weights: Array | None = None  # those of `sample_partitions`


class Placement:
    """Where a fit runs: on the cluster behind `connection`, or in this process if that is None.

    `compute` computes delayed values on that cluster, or else on Dask's default scheduler.
    """

    def __init__(self, connection: "Connection | None" = None) -> None:
        self.connection = connection
        self.compute: Compute = connection.results if connection else lazy.by_default_scheduler

    def read(
        self,
        estimator: Any,
        X: Any,
        y: Any,
        task: Any,
        sample_weight: Any = None,
        *,
        reset: bool,
        new_levels: str = "check",
        fetch: bool = True,
        whole: bool = False,
        known_tasks: Array | None = None,
        groups: Any = None,
    ) -> Dataset:
        """Return the arguments of a fit as a `Dataset` with sample weights. Any may be Dask collections.

        `reset`, `new_levels` and `known_tasks` are as in `read_dataset`. The rest decide about a Dask X:

        - With a cluster and without `fetch`, its rows stay on the workers.
        - With `whole`, all its rows are used, in a stable order, because the user refers to them by number.
        - Otherwise at most the estimator's `max_fetched_rows` come to this process, if it has that setting.
        """
        if whole:
            lazy.require_stable_order(X)
        values = {"X": X, "y": y, "task": task, "sample_weight": sample_weight, "groups": groups}
        if self.connection is not None and lazy.is_lazy(X) and not fetch:
            return read_remote(estimator, values | {"groups": None}, reset, self.compute)
        if isinstance(X, Sample):
            values["X"], origins, weights = X
        elif lazy.is_lazy_table(X) and not whole and getattr(estimator, "max_fetched_rows", None) is not None:
            values, origins, weights = _fetch_within_limit(estimator, values, self.compute)
        else:
            values, origins, weights = lazy.compute_together(values, self.compute), None, None
        given = {name: values[name] for name in ("X", "y", "task", "sample_weight")}
        data = read_dataset(
            estimator, **given, reset=reset, new_levels=new_levels, known_tasks=known_tasks, keep_sparse=True
        )
        labels = replace(data.labels, origins=origins)
        # Calibration needs the classes in their true shares. A plain vote would only be slowed by weights.
        if weights is not None and weights.min() < 1 and hasattr(estimator, "cv"):
            factors = 1 if labels.sample_weights is None else labels.sample_weights
            labels = replace(labels, sample_weights=factors * weights[labels.rows])
        if (groups := values["groups"]) is not None and len(groups) != labels.n_rows:
            raise ValueError(f"X has {labels.n_rows} rows, but groups has {len(groups)}.")
        return replace(data, labels=labels, groups=groups)


@contextmanager
def placement(client: Any) -> Iterator[Placement]:
    """Yield the `Placement` for a Dask `client` or None, and afterwards release its data there."""
    if client is None:
        yield Placement()
        return
    try:
        from .connection import Connection
    except ModuleNotFoundError as error:
        raise ImportError("client= needs Dask: pip install 'mtlmnn[dask]'") from error
    with closing(Connection(client)) as connection:
        yield Placement(connection)


def _fetch_within_limit(estimator: Any, values: Bundle, compute: Compute) -> tuple[Bundle, Any, Any]:
    """Return the `values` computed, or a sample of their rows if X passes `max_fetched_rows`.

    Also return the sample's `Labels.origins` and weights, which are None if all rows were fetched.
    """
    table = Partitioned(values, compute)
    n_rows, n_cells = table.measure()
    if (limit := row_limit(estimator.max_fetched_rows, n_rows, n_cells)) == n_rows:
        return table.whole(), None, None
    read = partial(_read_bundle, reader=PartitionReader.of(estimator, is_fitted=False))
    balanced = estimator.class_weight == "balanced"
    drawn, others, weights = [], [], []

    def parts_of_x() -> Iterator[Any]:
        for (rows, bundle), own in sample_partitions(
            table.bundles(), read, _take_rows, limit, balanced, compute
        ):
            yield bundle.pop("X")
            drawn.append(rows.copy())
            weights.append(own.copy())
            others.append(lazy.detach(bundle))

    X = lazy.concat_incrementally(parts_of_x())
    if estimator.max_fetched_rows == "auto":
        warnings.warn(
            f"The model is fitted on a sample of {X.shape[0]:,} of the {n_rows:,} rows, which it keeps. "
            "More may be more accurate: set max_fetched_rows.",
            stacklevel=2,
        )
    origins = np.concatenate([*map(np.add, drawn, table.starts["X"]), [n_rows]])
    return _concat_results(others) | {"X": X}, origins, np.concatenate(weights)


def _read_bundle(bundle: Bundle, number: int, reader: PartitionReader) -> Labels | None:
    """Check all rows of a partition, sampled or not, and return their labels, or None if it is empty."""
    if not (n_rows := bundle["X"].shape[0]):
        return None
    with lazy.in_partition(number):
        _, tasks, _ = reader.read(bundle["X"], bundle["task"], keep_sparse=True)
        if bundle["sample_weight"] is not None:
            read_sample_weights(bundle["sample_weight"], n_rows)
        return read_labels(bundle["y"], tasks, n_rows)


def _take_rows(bundle: Bundle, rows: Array) -> tuple[Array, Bundle]:
    """Return `rows`, and the bundle with only those rows of each value."""
    taken = {name: lazy.rows_of(value, rows) for name, value in bundle.items() if lazy.has_rows(value)}
    return rows, bundle | taken


def call_on_rows(
    estimator: Any, method: str, values: Mapping[str, Any], beside: Mapping[str, Any] = {}, **options: Any
) -> tuple[Any, Bundle]:
    """Call the estimator's `method` with `values` and `options` as keywords, where the rows of "X" are.

    A Dask X is answered on the workers, a partition at a time, unless there is no client and it is small. So
    the method must return arrays with an entry for each row: one, or several in tuples or dicts.

    Return the method's result for all rows, and a dict of the values `beside`, such as the y of `score`.
    Those are not passed to the method, but are computed with X so that their rows are in the same order.
    """
    if not beside:  # otherwise the caller matches the answers to those values, and not to X
        lazy.require_stable_order(values["X"])
    everything = {**values, **beside}
    call = partial(_call_method, method=method, names=list(values), options=options)
    if not lazy.is_lazy_table(values["X"]):
        return call(estimator, lazy.compute_together(everything))
    client = getattr(estimator, "client", None)
    with placement(client if getattr(client, "status", None) == "running" else None) as place:
        table = Partitioned(everything, place.compute)
        n_rows, n_cells = table.measure()
        # Dask's default scheduler may have workers without this package, so it gets only what is too large.
        if n_rows == 0 or (place.connection is None and row_limit("auto", n_rows, n_cells) == n_rows):
            return call(estimator, table.whole())
        model, bundles = lazy.delayed_constant(copy_for_workers(estimator)), table.bundles()
        not_empty = np.flatnonzero(np.diff(table.starts["X"])).tolist()
        calls = [delayed_call(_call_on_worker, model, bundles[p], number=p, call=call) for p in not_empty]
        return _concat_results(list(place.compute(calls)))


def copy_for_workers(estimator: Any) -> Any:
    """Return a shallow copy of a fitted estimator that can be sent to a worker.

    Settings that play no part in predicting, and may not survive a pickle, are None in it. It uses one
    thread, since Dask already runs a partition on each.
    """
    changed = dict.fromkeys(["client", "callback", "checkpoint", "cv", "scoring"]) | {"n_jobs": 1}
    copy = object.__new__(type(estimator))
    copy.__dict__ = {name: changed.get(name, value) for name, value in vars(estimator).items()}
    return copy


def _call_method(estimator: Any, bundle: Bundle, method: str, names: list[str], options: Bundle) -> Any:
    """Return the method's result for the values with these `names`, and the rest of the bundle."""
    answer = getattr(estimator, method)(**{name: bundle[name] for name in names}, **options)
    return answer, {name: value for name, value in bundle.items() if name not in names}


def _call_on_worker(estimator: Any, bundle: Bundle, *, number: int, call: Any) -> Any:
    with lazy.in_partition(number):
        return call(estimator, bundle)


def _concat_results(parts: list[Any]) -> Any:
    """Concatenate one result for each partition. Tuples and dicts are concatenated item by item.

    An item without rows, such as None, is the same in all parts and is taken from the first.
    """
    if isinstance(parts[0], tuple):
        return tuple(_concat_results(list(items)) for items in zip(*parts, strict=True))
    if isinstance(parts[0], dict):
        if any(part.keys() != parts[0].keys() for part in parts):
            raise ValueError("For a model of a 2-D y, task picks one column of y for all rows.")
        return {key: _concat_results([part[key] for part in parts]) for key in parts[0]}
    return lazy.concat_rows(parts) if lazy.has_rows(parts[0]) else parts[0]
