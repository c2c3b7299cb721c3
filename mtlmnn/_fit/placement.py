"""Where a fit's rows and shards live: in this process, or on a Dask cluster."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from .._data.containers import computed, is_lazy
from .._data.dataset import Dataset
from .._data.reading import read_dataset
from .._data.row_weights import with_sample_weights
from .._solver.shards.protocol import Shards
from .._system.arrays import Array

if TYPE_CHECKING:
    from .._cluster.connection import Connection


class Placement:
    def __init__(self, connection: "Connection | None" = None) -> None:
        self._connection = connection
        self.shards: Callable[..., Shards] | None = None
        if connection is not None:
            from .._cluster.remote_shards import ClusterShards

            self.shards = partial(ClusterShards, connection)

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
        known_tasks: Array | None = None,
    ) -> Dataset:
        """As `read_dataset`. Unless asked to `fetch`, it leaves the rows of a Dask X on the cluster."""
        if self._connection is not None and is_lazy(X) and not fetch:
            from .._cluster.rows import read_remote

            y, task, sample_weight = self._computed(y, task, sample_weight)
            data = read_remote(estimator, X, y, task, reset, self._connection)
        else:
            X, y, task, sample_weight = self._computed(X, y, task, sample_weight)
            data = read_dataset(estimator, X, y, task, reset=reset, known_tasks=known_tasks, keep_sparse=True)
        return replace(data, labels=with_sample_weights(data.labels, sample_weight))

    def _computed(self, *values: Any) -> list[Any]:
        lazy = list(filter(is_lazy, values))
        results = iter(self._connection.fetch(lazy) if lazy and self._connection else map(computed, lazy))
        return [next(results) if is_lazy(value) else value for value in values]


@contextmanager
def placement(client: Any) -> Iterator[Placement]:
    if client is None:
        yield Placement()
        return
    try:
        from .._cluster.connection import Connection
    except ModuleNotFoundError as error:
        raise ImportError("client= needs Dask: pip install 'mtlmnn[dask]'") from error
    with closing(Connection(client)) as connection:
        yield Placement(connection)
