"""Computing Dask collections whose rows belong together, such as X and y, without misaligning them.

A *partition* is one piece of a collection's rows. A *shuffle*, as in `merge` or `set_index`, need not give
its rows in the same order twice. So the arguments of one call are only ever computed in one graph, and are
refused if that cannot keep their rows together.

Dask is optional, so it is imported only once a Dask collection has been seen.
"""

import pickle
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import groupby, pairwise, zip_longest
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from .._data.containers import as_table, as_values
from .._utils.arrays import Array

# A function that computes delayed values, and gives their results in the same order.
Compute = Callable[[Sequence[Any]], Iterable[Any]]
# Arguments by name, such as "X" and "y": either whole, or only the rows of one partition.
Bundle = dict[str, Any]
# Patterns in the names of Dask's tasks. The name of a shuffle's result identifies the shuffle. A persisted
# frame keeps that name though its order is fixed, so a shuffle counts only if its work is in the graph too.
_SHUFFLE_RESULT = re.compile("(disk|task|simple|p2p)shuffle|hashjoinp2p|broadcastjoin")
_SHUFFLE_WORK = re.compile("shuffle-(partition|transfer)|split-.*shuffle|join-transfer|inter-broadcastjoin")


def by_default_scheduler(delayed: Sequence[Any]) -> Iterable[Any]:
    """Return the results of delayed values. This is the `Compute` of an estimator that has no client."""
    import dask

    return dask.compute(*delayed)


def delayed_call(function: Callable[..., Any], /, *arguments: Any, **constants: Any) -> Any:
    """Return a delayed `function(*arguments, **constants)`, under a key that no other call shares.

    Delayed values among the `arguments` are computed first. Dask does not look into the `constants`.
    """
    import dask

    key = f"mtlmnn-{function.__name__.strip('_')}-{uuid.uuid4().hex}"
    return dask.delayed(partial(function, **constants), pure=False)(*arguments, dask_key_name=key)


def delayed_constant(value: Any) -> Any:
    """Return `value` as a delayed object, which is in the graph only once however many calls use it."""
    import dask

    return dask.delayed(value, traverse=False, pure=False)


def is_lazy(value: Any) -> bool:
    """Return whether `value` is a Dask object, without importing Dask."""
    return type(value).__module__.partition(".")[0] == "dask"


def computed(value: Any) -> Any:
    """Return the result of `value` if it is a Dask object, and otherwise `value` itself."""
    return value.compute() if is_lazy(value) else value


def _has_partitions(value: Any) -> bool:
    """Return whether `value` is a Dask collection with rows, and not a scalar or a delayed object."""
    return is_lazy(value) and hasattr(type(value), "ndim") and value.ndim > 0


def is_lazy_table(value: Any) -> bool:
    """Return whether `value` is a Dask DataFrame or a 2-D Dask array."""
    return _has_partitions(value) and value.ndim == 2


def _as_delayed(value: Any, optimise: bool) -> list[Any]:
    """Return a delayed object for each partition of a Dask collection, each with whole rows."""
    from dask.delayed import Delayed
    from dask.highlevelgraph import HighLevelGraph

    if not hasattr(value, "chunks"):
        return list(value.to_delayed(optimize_graph=optimise))
    parts = value.rechunk(dict.fromkeys(range(1, value.ndim), -1)).to_delayed(optimize_graph=optimise).ravel()
    # Dask expands a lazy layer anew for each delayed value. Those of a peer-to-peer rechunk then give
    # different tasks the same key, and all partitions get the rows of one. So the graph is expanded once.
    layer = f"mtlmnn-partitions-{uuid.uuid4().hex}"
    graph = HighLevelGraph.from_collections(layer, dict(parts[0].dask))
    return [Delayed(part.key, graph, layer=layer) for part in parts]


def _shuffles(partitions: list[Any]) -> set[str]:
    """Return the names of the shuffles that computing these delayed partitions would run."""
    keys = partitions[0].dask if partitions else ()
    steps = {str(key[0]) for key in keys if isinstance(key, tuple)}
    return set(filter(_SHUFFLE_RESULT.search, steps)) if any(map(_SHUFFLE_WORK.search, steps)) else set()


def require_stable_order(*tables: Any) -> None:
    """Raise a ValueError if any of these values comes out of a Dask shuffle.

    Call it where rows are matched by position to something that is not computed with them: the answers that
    the user gets back, or row numbers that the user gave.
    """
    if any(_shuffles(_as_delayed(table, optimise=False)) for table in filter(_has_partitions, tables)):
        raise ValueError(
            "X comes out of a Dask shuffle, as after merge or set_index, so its rows need not come in the "
            "same order twice. Persist the frame first, or call the model within map_partitions."
        )


def has_rows(value: Any) -> bool:
    """Return whether `value` has an entry for each row, unlike None or a single task's name."""
    if is_lazy(value):
        return _has_partitions(value)
    is_sequence = hasattr(value, "__len__") and not isinstance(value, str | bytes)
    return is_sequence and getattr(value, "ndim", 1) > 0


def concat_rows(parts: Sequence[Any]) -> Any:
    """Return arrays, sparse matrices or pandas objects of one kind, concatenated along their rows."""
    parts = [part for part in parts if part.shape[0]] or parts[:1]  # an empty one may have other types
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], pd.Index):
        return parts[0].append(list(parts[1:]))
    if isinstance(parts[0], pd.DataFrame):  # categories that differ between the parts would lose their type
        names = set.intersection(*(set(part.select_dtypes("category")) for part in parts))
        whole = pd.concat(parts)
        return whole.astype(dict.fromkeys(names.difference(whole.select_dtypes("category")), "category"))
    if isinstance(parts[0], pd.Series):
        return pd.concat(parts)
    return sparse.vstack(parts) if sparse.issparse(parts[0]) else np.concatenate(parts)


def rows_of(part: Any, rows: Array | slice) -> Any:
    """Return these rows, by position, of an array, a sparse matrix or a pandas object."""
    if isinstance(part, pd.DataFrame | pd.Series):
        return part.iloc[rows]
    return (part.tocsr() if sparse.issparse(part) else part)[rows]


def compute_together(values: Mapping[str, Any], compute: Compute = by_default_scheduler) -> Bundle:
    """Return the `values` with each Dask collection replaced by its result, and their rows aligned."""
    return Partitioned(values, compute).whole() if any(map(is_lazy, values.values())) else dict(values)


class Partitioned:
    """The arguments of one call by name: a table "X", and values such as "y" that go with its rows.

    Any of them may be Dask collections. `partitions` has the delayed partitions of each that is, and
    `is_all_lazy` says whether that is every value that has rows. Values whose rows cannot be shown to be in
    the order of X raise a ValueError.
    """

    def __init__(self, values: Mapping[str, Any], compute: Compute) -> None:
        self._values, self.compute = values, compute
        lazy = {name: value for name, value in values.items() if _has_partitions(value)}
        # Dask would optimise each for its own columns, and so give each a shuffle of its own.
        self.partitions = {name: _as_delayed(value, optimise=len(lazy) == 1) for name, value in lazy.items()}
        with_rows = [name for name, value in values.items() if has_rows(value)]
        self.is_all_lazy = len(lazy) == len(with_rows)
        shuffles = {name: _shuffles(self.partitions.get(name, [])) for name in with_rows}
        if unaligned := [name for name in with_rows if "X" in shuffles and shuffles[name] != shuffles["X"]]:
            raise ValueError(
                f"X and {unaligned[0]} do not come out of the same Dask shuffle, so their rows may be in "
                "different orders. Pass both as columns of one Dask DataFrame, or persist that frame first."
            )

    def _compute_parts(self, delayed: Mapping[str, list[Any]]) -> dict[str, list[Any]]:
        """Return the results of all these lists of delayed values, computed in one graph."""
        # Parts with the same number form one result, so that losing a worker never recomputes only some.
        groups = [delayed_constant(list)(list(parts)) for parts in zip_longest(*delayed.values())]
        by_name = zip(delayed, zip(*self.compute(groups), strict=True), strict=True)
        return {name: list(parts[: len(delayed[name])]) for name, parts in by_name}

    def whole(self, summaries: list[Any] | None = None) -> Bundle:
        """Return all the values, computed and in this process.

        `summaries` may hold a delayed function of each partition of X. Then X stays where it is, and "X" in
        the result is the list of their results.
        """
        delayed = self.partitions | ({"X": summaries} if summaries else {})
        for name, value in self._values.items():
            if is_lazy(value) and name not in delayed:
                # Dask cannot pass a DataFrame's reduction to a delayed call. As one value, it has no order.
                delayed[name] = [value.compute() if hasattr(type(value), "divisions") else value]
        result = dict(self._values)
        for name, parts in self._compute_parts(delayed).items():
            if summaries and name == "X":
                result[name] = parts
            else:
                result[name] = concat_rows(parts) if name in self.partitions else parts[0]
        return result

    def measure(self) -> tuple[int, int]:
        """Return the number of rows of X, and the number of cells that it stores.

        This also sets `starts`: for each collection, the first row of each partition and then the total. It
        takes a pass over the data, but works on workers where this package is not installed.
        """
        measure = delayed_constant(attrgetter("shape", "size"))
        found = self._compute_parts(
            {name: list(map(measure, parts)) for name, parts in self.partitions.items()}
        )
        self.starts = {name: np.cumsum([0, *(shape[0] for shape, _ in found[name])]) for name in found}
        return int(self.starts["X"][-1]), sum(size for _, size in found["X"])

    def bundles(self) -> list[Any]:
        """Return a delayed `Bundle` for each partition of X, with the same rows of all values.

        Rows are matched by position, so `measure` must have been called.
        """
        bounds, constants, columns = self.starts["X"], {}, {}
        others = {name: value for name, value in self._values.items() if name not in self.partitions}
        for name, value in compute_together(others, self.compute).items():
            if has_rows(value):
                value = _as_sliceable(value)
                columns[name] = _repartition(name, [value], np.array([0, value.shape[0]]), bounds)
            else:
                constants[name] = value
        for name, parts in self.partitions.items():
            columns[name] = _repartition(name, parts, self.starts[name], bounds)
        return [
            delayed_call(_bundle, *parts, names=list(columns), constants=constants)
            for parts in zip(*columns.values(), strict=True)
        ]


def _as_sliceable(value: Any) -> Any:
    """Return an in-memory value in a container that `rows_of` takes."""
    if (table := as_table(value)) is not None and not isinstance(value, pd.DataFrame):
        return pd.DataFrame({name: table.column(at) for at, name in enumerate(table.names)})
    return value if table is not None or sparse.issparse(value) else as_values(value)


def _repartition(name: str, parts: list[Any], starts: Array, bounds: Array) -> list[Any]:
    """Return delayed pieces that begin at the rows `bounds`, cut from `parts` that begin at `starts`.

    `parts` holds the delayed partitions of the value called `name`, or that value itself if it is in memory.
    """
    if starts[-1] != bounds[-1]:
        raise ValueError(f"X has {bounds[-1]} rows, but {name} has {starts[-1]}.")
    if not is_lazy(parts[0]):
        return [delayed_constant(rows_of(parts[0], slice(*ends))) for ends in pairwise(bounds)]
    if np.array_equal(starts, bounds):
        return parts
    pieces = []
    for begin, end in pairwise(bounds):
        first = min(int(np.searchsorted(starts, begin, side="right")), len(parts)) - 1
        last = max(int(np.searchsorted(starts, end)), first + 1)
        rows = slice(begin - starts[first], end - starts[first])
        pieces.append(delayed_call(_slice_parts, *parts[first:last], rows=rows))
    return pieces


def _slice_parts(*parts: Any, rows: slice) -> Any:
    return rows_of(concat_rows(parts), rows)


def _bundle(*parts: Any, names: list[str], constants: Bundle) -> Bundle:
    """Return the `Bundle` of one partition. It runs on a worker."""
    counts = {name: part.shape[0] for name, part in zip(names, parts, strict=True)}
    if len(set(counts.values())) > 1:
        raise ValueError(
            f"A partition had other sizes when it was computed again: {counts}. Persist it first."
        )
    return constants | dict(zip(names, parts, strict=True))


@contextmanager
def in_partition(number: int) -> Iterator[None]:
    """Add the partition's number to any ValueError, since row numbers in it count from that partition."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"In partition {number} of X: {error}") from None


def detach(value: Any) -> Any:
    """Return a deep copy. A view into a worker's message would keep that whole message in memory."""
    return pickle.loads(pickle.dumps(value))


def concat_incrementally(parts: Iterable[Any]) -> Any:
    """Concatenate the parts of a table as an iterator yields them, without holding its numbers twice.

    The result is that of `concat_rows`, except that a frame gets a new index.
    """
    runs = [_concat_run(run) for _, run in groupby(parts, _dtype_names)]
    whole = concat_rows(runs)
    return whole.reset_index(drop=True) if len(runs) > 1 and isinstance(whole, pd.DataFrame) else whole


def _dtype_names(part: Any) -> list[str]:
    return list(map(str, part.dtypes if isinstance(part, pd.DataFrame) else [part.dtype]))


def _append_rows(matrix: Array | None, rows: Array) -> Array:
    """Return `matrix` grown in place by `rows`, or a copy of `rows` if there is no matrix yet."""
    if matrix is None:
        return np.array(rows, order="C")
    count = len(matrix)
    matrix.resize((count + len(rows), rows.shape[1]), refcheck=False)  # realloc remaps pages without copying
    matrix[count:] = rows
    return matrix


def _concat_run(parts: Iterable[Any]) -> Any:
    """Concatenate parts that all have the same dtypes.

    Dense arrays, and a frame's columns of its commonest float type, go into one matrix that grows in place.
    Sparse parts and a frame's other columns are small, and are concatenated at the end.
    """
    matrix, others = None, []
    for part in parts:
        if isinstance(part, pd.DataFrame):
            dtypes = np.array(_dtype_names(part))
            is_float = max(dtypes == "float64", dtypes == "float32", key=np.sum)
            matrix = _append_rows(matrix, part.iloc[:, is_float].to_numpy())
            others.append(detach(part.iloc[:, ~is_float].reset_index(drop=True)))
        elif sparse.issparse(part):
            others.append(part)
        else:
            matrix = _append_rows(matrix, part)
    if matrix is None or not others:
        return concat_rows(others) if others else matrix
    floats, rest = pd.DataFrame(matrix, copy=False), concat_rows(others).reset_index(drop=True)
    whole = pd.concat([floats, rest], axis=1, ignore_index=True)
    original_order = np.argsort(np.argsort(~is_float, kind="stable"))
    return whole.iloc[:, original_order].set_axis(part.columns, axis=1)
