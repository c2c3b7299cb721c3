"""Names of tasks and classes. Equal values are one name, whatever their container or unit."""

import datetime
from collections.abc import Iterable, Sequence
from contextlib import suppress
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from .._utils.arrays import Array

_NUMBERS = ("integer", "floating", "mixed-integer-float", "boolean")

# pandas would size its hash table for all rows, and crashes if it cannot get that memory.
_FIRST_TABLE_SIZE = 256


def key_of(value: Any) -> Any:
    """What stands for a name in a dict. Dates need one, since equal dates of two types hash apart."""
    if isinstance(value, datetime.date | np.datetime64):
        moment = pd.Timestamp(value)
        return moment if moment.tz is None else moment.tz_convert(None)
    if isinstance(value, datetime.timedelta | np.timedelta64):
        with suppress(ValueError):  # months and years have no fixed length
            return pd.Timedelta(value)
    return value.item() if isinstance(value, np.generic) else value


def key_among(names: Array, value: Any) -> Any:
    """The key of a value that is to be found among `names`, even one that came from `names.tolist()`."""
    return key_of(np.array(value, names.dtype)[()] if type(value) is int and _lists_as_int(names) else value)


def _lists_as_int(values: Array) -> bool:
    return values.dtype.kind in "mM" and np.datetime_data(values.dtype)[0] == "ns"


def keys_of(values: Array) -> list[Any]:
    return list(map(key_of, values)) if values.dtype.kind in "mMO" else values.tolist()


def names_of(values: Array) -> list[Any]:
    """The values as a user knows them. `tolist` alone would turn dates in nanoseconds into integers."""
    return keys_of(values) if _lists_as_int(values) else values.tolist()


class ByName(dict[Any, Any]):
    """A dict from these names, in which an equal value of another type or unit finds its entry too."""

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


def objects(values: Sequence[Any]) -> Array:
    return np.fromiter(values, object, len(values))


def narrowed(numbers: list[Any]) -> Array:
    """An array of a plain type, unless that would round one of the numbers or make floats of integers."""
    array = np.array(numbers)
    floated = array.dtype.kind == "f" and all(isinstance(number, int) for number in numbers)
    return objects(numbers) if floated or array.tolist() != numbers else array


def encode(values: Array) -> tuple[Array, Array]:
    """The distinct values, sorted, and each value's place among them, or -1 if it is missing."""
    if values.dtype == object:
        distinct, codes = _encode_objects(values)
    elif values.dtype.kind in "US" or (values.dtype.kind in "iu" and len(values) < 100):
        distinct, codes = np.unique(values, return_inverse=True)
    else:
        codes, distinct = pd.factorize(
            values.astype(values.dtype.newbyteorder("="), copy=False), sort=True, size_hint=_FIRST_TABLE_SIZE
        )
    return distinct, codes.astype(np.int32)


def _encode_objects(values: Array) -> tuple[Array, Array]:
    codes, spellings = pd.factorize(values, size_hint=_FIRST_TABLE_SIZE)
    keys = keys_of(spellings)
    try:  # text comes last
        ordered = sorted(dict.fromkeys(keys), key=lambda key: (_kind(key) is str, _kind(key).__name__, key))
    except TypeError as error:
        raise ValueError(f"Labels and tasks must be values that can be sorted: {error}.") from None
    place_of = {key: place for place, key in enumerate(ordered)}
    places = np.array([*map(place_of.get, keys), -1])
    if pd.api.types.infer_dtype(ordered) in _NUMBERS:
        return narrowed(ordered), places[codes]
    return spellings[np.unique(places[:-1], return_index=True)[1]], places[codes]


def of_one_type(arrays: Sequence[Array]) -> list[Array]:
    """The arrays in a type that holds all their values: numbers never turn into text, or lose digits."""
    kinds = {array.dtype.kind for array in arrays}
    if len(kinds) == 1 or ("f" in kinds and kinds <= set("iuf")):
        common = np.result_type(*arrays)
        if all(_survives(array, common) for array in arrays):
            return [array.astype(common, copy=False) for array in arrays]
    if kinds == set("iu") and all(array.max(initial=0) < 2**63 for array in arrays):
        return [array.astype(np.int64) for array in arrays]
    return [objects(names_of(array)) for array in arrays]


def _survives(array: Array, dtype: Any) -> bool:
    """Python compares an integer with a float exactly, which NumPy does not."""
    return array.dtype == dtype or keys_of(array.astype(dtype)) == keys_of(array)


def union(arrays: Sequence[Array]) -> Array:
    present = [array for array in arrays if len(array)] or arrays
    return encode(np.concatenate(of_one_type(present)))[0]


def places_in(whole: Array, part: Array) -> Array:
    """Where each value of `part` stands in `whole`, or -1."""
    places = {key: place for place, key in enumerate(keys_of(whole))}
    return np.array([places.get(key, -1) for key in keys_of(part)], np.int32)


def require_like_labels(given: Array, known: Array, name: str) -> None:
    """Refuses labels that could equal none of the `known` ones, such as '1' for a model of 0 and 1."""
    kinds = set(map(_kind, keys_of(known)))
    for label, key in zip(names_of(given), keys_of(given), strict=True):
        if kinds and _kind(key) not in kinds:
            raise ValueError(
                f"{name} holds the label {label!r}, of another type than the model's "
                f"{names_of(known[:20])}. Give labels in the type that the model was fitted on."
            )


def _kind(key: Any) -> type:
    return next((kind for kind in (Number, str) if isinstance(key, kind)), type(key))
