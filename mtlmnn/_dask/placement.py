"""Where a fit's rows and shards live: in this process, or on a Dask cluster."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from .._data.containers import is_lazy
from .._data.dataset import Dataset
from .._data.reading import read_dataset
from .._data.row_weights import with_sample_weights
from .._utils.arrays import Array
from .collections import Compute, by_default_scheduler, require_stable_order
from .reading import fetched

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
