"""Where a fit's rows and shards live: in this process, or on a Dask cluster."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .._data.labels import Labelled
from .._data.reading import read_labelled
from .._solver.shards.protocol import Shards
from .._system.arrays import Array

if TYPE_CHECKING:
    from .._cluster.connection import Connection


def _is_lazy(value: Any) -> bool:
    return type(value).__module__.partition(".")[0] == "dask"


def computed(value: Any) -> Any:
    """The value, or if it is a Dask collection its result."""
    return value.compute() if _is_lazy(value) else value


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
        *,
        reset: bool,
        fetch: bool = True,
        default_task: Any = 0,
    ) -> Labelled:
        """As `read_labelled`. Unless asked to `fetch`, it leaves the rows of a Dask X on the cluster."""
        if self._connection is not None and _is_lazy(X) and not fetch:
            from .._cluster.rows import read_remote

            y, task = self._computed(y, task)
            return read_remote(estimator, X, y, task, reset, self._connection)
        X, y, task = self._computed(X, y, task)
        return read_labelled(estimator, X, y, task, reset=reset, default_task=default_task)

    def _computed(self, *values: Any) -> list[Any]:
        lazy = list(filter(_is_lazy, values))
        results = iter(self._connection.fetch(lazy) if lazy and self._connection else map(computed, lazy))
        return [next(results) if _is_lazy(value) else value for value in values]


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


def local_rows(X: Array) -> Array:
    """What a model keeps of X: all of it, or if it is on a cluster only its number of rows."""
    return X if isinstance(X, np.ndarray) else np.empty((len(X), 0))
