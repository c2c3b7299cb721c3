"""Answering for the rows of a Dask collection where they are, a partition at a time."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .collections import (
    Bundle,
    Partitioned,
    compute_together,
    delayed_call,
    delayed_constant,
    has_rows,
    is_lazy_table,
    joined,
    require_stable_order,
)
from .placement import placement
from .reading import in_partition
from .sampling import most_rows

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
