"""Dask collections whose rows belong together, such as X and y.

A shuffle need not give the same order twice, so they are only ever computed in one graph. Dask is optional,
and is imported once such a collection has been seen.
"""

import pickle
import re
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby, pairwise, zip_longest
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from .._data.containers import as_table, as_values, is_lazy
from .._utils.arrays import Array

# Gives the results of delayed values.
Compute = Callable[[Sequence[Any]], Iterable[Any]]
# One partition's share of each value, by name.
Bundle = dict[str, Any]
# The names of Dask's tasks. That of a result identifies its shuffle, but a persisted frame keeps it too.
_SHUFFLE_RESULT = re.compile("(disk|task|simple|p2p)shuffle|hashjoinp2p|broadcastjoin")
_SHUFFLE_WORK = re.compile("shuffle-(partition|transfer)|split-.*shuffle|join-transfer|inter-broadcastjoin")


def by_default_scheduler(delayed: Sequence[Any]) -> Iterable[Any]:
    import dask

    return dask.compute(*delayed)


def delayed_call(function: Callable[..., Any], /, *arguments: Any, **constants: Any) -> Any:
    """A delayed call with a key of its own. Dask does not look into the `constants`."""
    import dask

    key = f"mtlmnn-{function.__name__.strip('_')}-{uuid.uuid4().hex}"
    return dask.delayed(partial(function, **constants), pure=False)(*arguments, dask_key_name=key)


def delayed_constant(value: Any) -> Any:
    """A delayed constant, which stands in the graph once however many calls need it."""
    import dask

    return dask.delayed(value, traverse=False, pure=False)


def has_partitions(value: Any) -> bool:
    return is_lazy(value) and hasattr(type(value), "ndim") and value.ndim > 0


def is_lazy_table(value: Any) -> bool:
    return has_partitions(value) and value.ndim == 2


def _partitions(values: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Those of each value that has any. Refuses values whose rows cannot be shown to be in one order."""
    lazy = {name: value for name, value in values.items() if has_partitions(value)}
    # Dask would optimise each for its own columns, and so give each a shuffle of its own.
    found = {name: _as_delayed(value, optimise=len(lazy) == 1) for name, value in lazy.items()}
    shuffles = {name: _shuffles(found.get(name, [])) for name, value in values.items() if has_rows(value)}
    for name in (name for name, own in shuffles.items() if own != shuffles.get("X", own)):
        raise ValueError(
            f"X and {name} do not come out of the same Dask shuffle, so their rows may be in different "
            "orders. Pass both as columns of one Dask DataFrame, or persist that frame first."
        )
    return found


def _as_delayed(value: Any, optimise: bool) -> list[Any]:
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
    """The steps of their graph after which rows need not come in the same order twice."""
    keys = partitions[0].dask if partitions else ()
    steps = {str(key[0]) for key in keys if isinstance(key, tuple)}
    return set(filter(_SHUFFLE_RESULT.search, steps)) if any(map(_SHUFFLE_WORK.search, steps)) else set()


def require_stable_order(*tables: Any) -> None:
    """For tables whose rows are matched by position to answers, or to row numbers that the user gave."""
    if any(_shuffles(_as_delayed(table, optimise=False)) for table in filter(has_partitions, tables)):
        raise ValueError(
            "X comes out of a Dask shuffle, as after merge or set_index, so its rows need not come in the "
            "same order twice. Persist the frame first, or call the model within map_partitions."
        )


def has_rows(value: Any) -> bool:
    if is_lazy(value):
        return has_partitions(value)
    is_sequence = hasattr(value, "__len__") and not isinstance(value, str | bytes)
    return is_sequence and getattr(value, "ndim", 1) > 0


def joined(parts: Sequence[Any]) -> Any:
    parts = [part for part in parts if part.shape[0]] or parts[:1]  # an empty one may have other types
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], pd.Index):
        return parts[0].append(list(parts[1:]))
    if isinstance(parts[0], pd.DataFrame | pd.Series):
        return pd.concat(parts)
    return sparse.vstack(parts) if sparse.issparse(parts[0]) else np.concatenate(parts)


def rows_of(part: Any, rows: Array | slice) -> Any:
    if isinstance(part, pd.DataFrame | pd.Series):
        return part.iloc[rows]
    return (part.tocsr() if sparse.issparse(part) else part)[rows]


def compute_together(values: Mapping[str, Any], compute: Compute = by_default_scheduler) -> dict[str, Any]:
    """The values, with the result of each Dask collection in its place."""
    if not any(map(is_lazy, values.values())):
        return dict(values)
    return Partitioned.of(values).whole(compute)


def _computed_parts(
    values: Mapping[str, Any], partitions: Mapping[str, list[Any]], compute: Compute
) -> dict[str, list[Any]]:
    """The results of the `partitions`, and of any other value that is lazy as its only one."""
    others = {
        name: [_as_argument(own)] for name, own in values.items() if is_lazy(own) and name not in partitions
    }
    wanted = {**partitions, **others}
    # Those of one number are one result, so that a lost worker cannot have only some of them computed anew.
    results = compute([delayed_constant(list)(list(parts)) for parts in zip_longest(*wanted.values())])
    found = zip(wanted.items(), zip(*results, strict=True), strict=True)
    return {name: list(parts[: len(own)]) for (name, own), parts in found}


def _as_argument(value: Any) -> Any:
    """Dask cannot pass a DataFrame's reduction to a delayed call. It is one value, so it has no order."""
    return value.compute() if hasattr(type(value), "divisions") else value


@dataclass(frozen=True)
class Partitioned:
    """A table "X", and other values of any kind that go with its rows. Any may be Dask collections."""

    values: Mapping[str, Any]
    partitions: dict[str, list[Any]]

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> "Partitioned":
        return cls(values, _partitions(values))

    @property
    def is_all_lazy(self) -> bool:
        return all(name in self.partitions for name, value in self.values.items() if has_rows(value))

    def whole(self, compute: Compute) -> dict[str, Any]:
        return self._with(_computed_parts(self.values, self.partitions, compute))

    def beside(self, summaries: list[Any], compute: Compute) -> tuple[list[Any], Bundle]:
        """The results of one delayed summary for each partition of X, and the other values whole."""
        parts = _computed_parts(self.values, self.partitions | {"X": summaries}, compute)
        return parts.pop("X"), self._with(parts)

    def _with(self, parts: Mapping[str, list[Any]]) -> Bundle:
        whole = {name: joined(own) if name in self.partitions else own[0] for name, own in parts.items()}
        return {**self.values, **whole}

    def measured(self, compute: Compute) -> "Sizes":
        """It takes a pass over the data, but nothing of ours has to be installed where that runs."""
        measure = delayed_constant(attrgetter("shape", "size"))
        measures = {name: list(map(measure, own)) for name, own in self.partitions.items()}
        found = _computed_parts({}, measures, compute)
        starts = {name: np.cumsum([0, *(shape[0] for shape, _ in own)]) for name, own in found.items()}
        return Sizes(starts, sum(size for _, size in found["X"]))

    def bundles(self, sizes: "Sizes", compute: Compute) -> list[Any]:
        """A delayed `Bundle` for each partition of X. Rows are matched by position."""
        bounds, constants, columns = sizes.starts["X"], {}, {}
        others = {name: value for name, value in self.values.items() if name not in self.partitions}
        for name, value in compute_together(others, compute).items():
            if not has_rows(value):
                constants[name] = value
                continue
            value = _sliceable(value)
            _require_rows(name, value.shape[0], bounds[-1])
            columns[name] = [delayed_constant(rows_of(value, slice(*own))) for own in pairwise(bounds)]
        for name, parts in self.partitions.items():
            _require_rows(name, sizes.starts[name][-1], bounds[-1])
            columns[name] = _cut_anew(parts, sizes.starts[name], bounds)
        return [
            delayed_call(_bundle, *parts, names=list(columns), constants=constants)
            for parts in zip(*columns.values(), strict=True)
        ]


@dataclass(frozen=True)
class Sizes:
    starts: dict[str, Array]  # of each value's partitions, and last its end
    n_cells: int  # that X stores

    @property
    def n_rows(self) -> int:
        return int(self.starts["X"][-1])


def _sliceable(value: Any) -> Any:
    if (table := as_table(value)) is not None and not isinstance(value, pd.DataFrame):
        return pd.DataFrame({name: table.column(at) for at, name in enumerate(table.names)})
    return value if table is not None or sparse.issparse(value) else as_values(value)


def _require_rows(name: str, count: int, n_rows: int) -> None:
    if count != n_rows:
        raise ValueError(f"X has {n_rows} rows, but {name} has {count}.")


def _cut_anew(parts: list[Any], starts: Array, bounds: Array) -> list[Any]:
    if np.array_equal(starts, bounds):
        return parts
    cut = []
    for begin, end in pairwise(bounds):
        first = min(int(np.searchsorted(starts, begin, side="right")), len(parts)) - 1
        last = max(int(np.searchsorted(starts, end)), first + 1)
        cut.append(
            delayed_call(_span, *parts[first:last], rows=slice(begin - starts[first], end - starts[first]))
        )
    return cut


def _span(*parts: Any, rows: slice) -> Any:
    return rows_of(joined(parts), rows)


def _bundle(*parts: Any, names: list[str], constants: Bundle) -> Bundle:
    counts = {name: part.shape[0] for name, part in zip(names, parts, strict=True)}
    if len(set(counts.values())) > 1:
        raise ValueError(
            f"A partition had other sizes when it was computed again: {counts}. Persist it first."
        )
    return constants | dict(zip(names, parts, strict=True))


def detached(value: Any) -> Any:
    """A copy that keeps no larger buffer alive, as a view into a worker's message would."""
    return pickle.loads(pickle.dumps(value))


def stacked_as_they_come(parts: Iterable[Any]) -> Any:
    """As `joined`. A frame gets a new index."""
    runs = [_stacked(run) for _, run in groupby(parts, _types)]
    return joined(runs).reset_index(drop=True) if len(runs) > 1 and _is_frame(runs[0]) else joined(runs)


def _is_frame(part: Any) -> bool:
    return isinstance(part, pd.DataFrame)


def _types(part: Any) -> list[str]:
    return list(map(str, part.dtypes if _is_frame(part) else [part.dtype]))


def _extended(matrix: Array | None, rows: Array) -> Array:
    if matrix is None:
        return np.array(rows, order="C")
    count = len(matrix)
    matrix.resize((count + len(rows), rows.shape[1]), refcheck=False)  # which moves pages, not their bytes
    matrix[count:] = rows
    return matrix


def _stacked(parts: Iterable[Any]) -> Any:
    """All have the same types."""
    matrix, rests = None, []
    for part in parts:
        if _is_frame(part):
            is_float = max((np.array(_types(part)) == own for own in ("float64", "float32")), key=np.sum)
            matrix = _extended(matrix, part.iloc[:, is_float].to_numpy())
            rests.append(detached(part.iloc[:, ~is_float].reset_index(drop=True)))
        elif sparse.issparse(part):
            rests.append(part)
        else:
            matrix = _extended(matrix, part)
    if matrix is None or not rests:
        return joined(rests) if rests else matrix
    frame, rest = pd.DataFrame(matrix, copy=False), joined(rests).reset_index(drop=True)
    whole = pd.concat([frame, rest], axis=1, ignore_index=True)
    return whole.iloc[:, np.argsort(np.argsort(~is_float, kind="stable"))].set_axis(part.columns, axis=1)
