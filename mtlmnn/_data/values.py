"""Comparing, sorting and encoding the names of tasks and classes.

Names may be numbers, text, dates or any other sortable values. Equal values are one name whatever their
container or unit: 3 and 3.0, or a date and its midnight in nanoseconds. To that end each name has a *key*, a
plain hashable Python value that is the same for all spellings of the name.
"""

import datetime
from collections.abc import Iterable, Sequence
from contextlib import suppress
from enum import Enum
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from .._utils.arrays import Array


def key_of(value: Any) -> Any:
    """Return the key of one name. Dates need converting, since equal dates of two types hash differently."""
    if isinstance(value, datetime.date | np.datetime64):
        moment = pd.Timestamp(value)
        return moment if moment.tz is None else moment.tz_convert(None)
    if isinstance(value, datetime.timedelta | np.timedelta64):
        with suppress(ValueError):  # months and years have no fixed length
            return pd.Timedelta(value)
    return value.item() if isinstance(value, np.generic) else value


def key_among(names: Array, value: Any) -> Any:
    """Return the key of a value that is to be looked up among the array `names`.

    Unlike `key_of`, it understands the integers that `names.tolist()` gives for dates in nanoseconds.
    """
    return key_of(np.array(value, names.dtype)[()] if type(value) is int and _lists_as_int(names) else value)


def _lists_as_int(values: Array) -> bool:
    """Return whether these are dates or durations that `tolist` would turn into integers."""
    return values.dtype.kind in "mM" and np.datetime_data(values.dtype)[0] == "ns"


def keys_of(values: Array) -> list[Any]:
    """Return the key of each value in a 1-D array, as a list."""
    return list(map(key_of, values)) if values.dtype.kind in "mMO" else values.tolist()


def names_of(values: Array) -> list[Any]:
    """Return a 1-D array as a list of the values that a user would recognise, with dates still as dates."""
    return keys_of(values) if _lists_as_int(values) else values.tolist()


class ByName(dict[Any, Any]):
    """A dict from `names` to `values`, in which any spelling of a name finds its entry.

    It is pickled as a plain dict, so that no stored file names this class.
    """

    def __init__(self, names: Array, values: Iterable[Any]) -> None:
        super().__init__(zip(names_of(names), values, strict=True))
        self._names, self._by_key = names, dict(zip(keys_of(names), self.values(), strict=True))

    def __missing__(self, name: Any) -> Any:
        return self._by_key[key_among(self._names, name)]

    def __contains__(self, name: Any) -> bool:
        return super().__contains__(name) or key_among(self._names, name) in self._by_key

    def get(self, name: Any, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (list(self.items()),)


def object_array(values: Sequence[Any]) -> Array:
    """Return a 1-D array of dtype object that holds these values, even if they are sequences themselves."""
    return np.fromiter(values, object, len(values))


def exact_array(numbers: list[Any]) -> Array:
    """Return Python numbers as an array of a numeric dtype, or of dtype object if that would change any.

    NumPy would round very large integers, or turn them into floats.
    """
    array = np.array(numbers)
    floated = array.dtype.kind == "f" and all(isinstance(number, int) for number in numbers)
    return object_array(numbers) if floated or array.tolist() != numbers else array


def encode(values: Array) -> tuple[Array, Array]:
    """Return the sorted distinct values of a 1-D array, and an int32 code for each of its entries.

    A code is the entry's index among the distinct values, or -1 for a missing value such as None or NaN.
    """
    if values.dtype.kind in "USiu" and len(values) == 1:  # as for each row that is answered alone
        return values.copy(), np.zeros(1, np.int32)
    if values.dtype.kind in "US" or (values.dtype.kind in "iu" and len(values) < 100):
        # These cannot be missing, and for a few integers NumPy is faster than pandas.
        distinct, codes = np.unique(values, return_inverse=True)
    else:
        native = values.astype(values.dtype.newbyteorder("="), copy=False)
        # Without a hint pandas sizes its hash table for all rows, and crashes if it cannot get that memory.
        codes, distinct = pd.factorize(native, sort=values.dtype != object, size_hint=256)
    if values.dtype == object:
        distinct, places = _sort_objects(distinct)
        codes = np.append(places, -1)[codes]
    return distinct, codes.astype(np.int32)


def _sort_objects(values: Array) -> tuple[Array, Array]:
    """Return the sorted distinct names among Python objects, and each object's index among them.

    Names of different types are grouped by type, with text last. Numbers get a numeric dtype if they can.
    """
    keys = keys_of(values)
    try:
        ordered = sorted(dict.fromkeys(keys), key=_sort_key)
    except TypeError as error:
        raise ValueError(f"Labels and tasks must be values that can be sorted: {error}.") from None
    place_of = {key: place for place, key in enumerate(ordered)}
    places = np.array([place_of[key] for key in keys], np.intp)
    if pd.api.types.infer_dtype(ordered) in ("integer", "floating", "mixed-integer-float", "boolean"):
        return exact_array(ordered), places
    return values[np.unique(places, return_index=True)[1]], places


def _sort_key(key: Any) -> tuple[Any, ...]:
    """The members of an Enum have no order of their own, unless they are numbers or text."""
    kind = _kind(key)
    return kind is str, kind.__name__, key.name if issubclass(kind, Enum) else key


def unify_dtypes(arrays: Sequence[Array]) -> list[Array]:
    """Return the arrays in one dtype that holds all their values exactly, which may be object.

    NumPy's own promotion would turn numbers into text, or round large integers.
    """
    kinds = {array.dtype.kind for array in arrays}
    if len(kinds) == 1 or ("f" in kinds and kinds <= set("iuf")):
        common = np.result_type(*arrays)
        if all(_survives(array, common) for array in arrays):
            return [array.astype(common, copy=False) for array in arrays]
    if kinds == set("iu") and all(array.max(initial=0) < 2**63 for array in arrays):
        return [array.astype(np.int64) for array in arrays]
    return [object_array(names_of(array)) for array in arrays]


def _survives(array: Array, dtype: Any) -> bool:
    """Return whether a cast keeps every value. Unlike NumPy, Python compares int and float exactly."""
    try:
        return array.dtype == dtype or keys_of(array.astype(dtype)) == keys_of(array)
    except OverflowError:  # From 2.6 on, NumPy refuses to cast a date that the finer unit cannot hold.
        return False


def union(arrays: Sequence[Array]) -> Array:
    """Return the sorted distinct names in all these 1-D arrays."""
    present = [array for array in arrays if len(array)] or arrays
    return encode(np.concatenate(unify_dtypes(present)))[0]


def places_in(whole: Array, part: Array) -> Array:
    """Return the index in `whole` of each name in `part`, or -1 if it is absent, in shape (len(part),)."""
    places = {key: place for place, key in enumerate(keys_of(whole))}
    return np.array([places.get(key, -1) for key in keys_of(part)], np.int32)


def require_like_labels(given: Array, known: Array, name: str) -> None:
    """Raise a ValueError for a label of another type than all `known` ones, such as "1" beside 0 and 1.

    Such a label could never match, so every prediction would silently count as wrong. `name` is the argument
    that held the `given` labels.
    """
    kinds = set(map(_kind, keys_of(known)))
    for label, key in zip(names_of(given), keys_of(given), strict=True):
        if kinds and _kind(key) not in kinds:
            raise ValueError(
                f"{name} holds the label {label!r}, of another type than the model's "
                f"{names_of(known[:20])}. Give labels in the type that the model was fitted on."
            )


def _kind(key: Any) -> type:
    """Return the type of a key, with all numbers as one type and all text as another."""
    return next((kind for kind in (Number, str) if isinstance(key, kind)), type(key))
