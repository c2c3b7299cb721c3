"""Python values as JSON and arrays. Only the types listed here can be written or read."""

import datetime
import math
import uuid
from collections.abc import Callable, Mapping
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._data.values import object_array


class _Codec(NamedTuple):
    """How values of a type are taken apart into a list of simpler ones, and built again from those."""

    type: type
    parts: Callable[[Any], Any]
    build: Callable[..., Any]


def _iso(kind: Any) -> _Codec:
    return _Codec(kind, lambda value: [value.isoformat()], kind.fromisoformat)


def _spelled(kind: type) -> _Codec:
    return _Codec(kind, lambda value: [str(value)], kind)


def _collection(kind: type) -> _Codec:
    return _Codec(kind, list, lambda *items: kind(items))


def _random_state(state: Any) -> np.random.RandomState:
    generator = np.random.RandomState(0)
    generator.set_state(state)
    return generator


def _objects(shape: tuple[int, ...], items: list[Any]) -> np.ndarray:
    return object_array(items).reshape(shape)


# These names are part of the file format: add to them, but never change one. A subclass precedes its base.
_CODECS = {
    "float": _spelled(float),
    "bytes": _Codec(bytes, lambda value: [value.hex()], bytes.fromhex),
    "tuple": _collection(tuple),
    "set": _collection(set),
    "frozenset": _collection(frozenset),
    "dict": _Codec(Mapping, lambda value: map(list, value.items()), lambda *pairs: dict(pairs)),
    "decimal": _spelled(Decimal),
    "fraction": _Codec(Fraction, lambda value: value.as_integer_ratio(), lambda a, b: Fraction(a, b)),
    "uuid": _spelled(uuid.UUID),
    "timestamp": _Codec(
        pd.Timestamp,
        lambda value: [value.isoformat(), value.unit],
        lambda t, unit: pd.Timestamp(t).as_unit(unit),
    ),
    "duration": _Codec(pd.Timedelta, lambda value: [value.to_timedelta64()], pd.Timedelta),
    "period": _Codec(
        pd.Period, lambda v: [v.ordinal, v.freqstr], lambda at, f: pd.Period(ordinal=at, freq=f)
    ),
    "interval": _Codec(pd.Interval, lambda value: [value.left, value.right, value.closed], pd.Interval),
    "datetime": _iso(datetime.datetime),
    "date": _iso(datetime.date),
    "time": _iso(datetime.time),
    "timedelta": _Codec(
        datetime.timedelta, lambda v: [v.days, v.seconds, v.microseconds], datetime.timedelta
    ),
    "series": _Codec(pd.Series, lambda value: [value.to_numpy(), value.index.to_numpy()], pd.Series),
    "random_state": _Codec(np.random.RandomState, lambda value: [value.get_state()], _random_state),
    "objects": _Codec(np.ndarray, lambda value: [value.shape, list(value.flat)], _objects),
}


class Encoder:
    """Turns values into JSON, setting their arrays aside."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self._seen: dict[int, tuple[str, np.ndarray]] = {}  # holding an array keeps its id from being reused

    def encode(self, value: Any) -> Any:
        """Return the value as JSON, or raise TypeError. Its arrays are added to `arrays`."""
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if isinstance(value, Enum) and value == value.value:  # text or a number, which finds it again
            return self.encode(value.value)
        if kind in (list, range):
            return [self.encode(item) for item in value]
        if kind is dict and all(type(key) is str and not key.startswith("$") for key in value):
            return {key: self.encode(item) for key, item in value.items()}
        if isinstance(value, np.generic):
            array = np.asarray(value)
            return {"$scalar": [array.dtype.str, array.tobytes().hex()]}
        if isinstance(value, np.ndarray) and value.dtype != object:
            name, _ = self._seen.setdefault(id(value), (f"array{len(self.arrays)}", value))
            # Dates from an older NumPy's pickle carry empty metadata, of which NumPy would warn.
            self.arrays[name] = value.view(value.dtype.str) if value.dtype.kind in "mM" else value
            return {"$array": [name]}
        for name, codec in _CODECS.items():
            if isinstance(value, codec.type):
                return {f"${name}": [self.encode(part) for part in codec.parts(value)]}
        raise TypeError(f"a model file cannot hold a value of type {kind.__name__}")


def decode(node: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """Return the value that `Encoder.encode` has turned into this JSON and these arrays."""
    if isinstance(node, list):
        return [decode(item, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    if not any(key.startswith("$") for key in node):
        return {key: decode(item, arrays) for key, item in node.items()}
    ((tag, parts),) = node.items()
    if tag == "$array":
        return arrays[parts[0]]
    if tag == "$scalar":
        return np.frombuffer(bytes.fromhex(parts[1]), np.dtype(parts[0]), count=1)[0]
    return _CODECS[tag[1:]].build(*decode(parts, arrays))
