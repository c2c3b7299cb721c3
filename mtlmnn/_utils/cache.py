"""Keeping what is costly to build, within a budget of bytes."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from .memory import memory_for_caches


class Cache:
    """Holds values that have `nbytes`, and may be shared by threads.

    Room is made by dropping what has gone unused longest, but never what the present call has used. A call
    that needs more than fits thus keeps a fixed part, where it would otherwise push all of it out in turn.
    """

    def __init__(self, budget: float | None = None) -> None:
        self._budget, self._held = budget, 0
        self._entries: OrderedDict[Hashable, tuple[Any, object]] = OrderedDict()  # value, and its last call
        self._overflow: tuple[Hashable, Any] | None = None  # the latest value that found no room
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], Any], call: object) -> Any:
        """`call` is any object that stands for the present call."""
        with self._lock:
            if key in self._entries:
                value, _ = self._entries.pop(key)
                self._entries[key] = value, call
                return value
            if self._overflow is not None and self._overflow[0] == key:
                return self._overflow[1]
            self._overflow = None  # before another as large is made
        value = make()
        if self._budget is None:
            self._budget = memory_for_caches()
        with self._lock:
            if key not in self._entries:
                self._keep(key, value, call, self._budget - value.nbytes)
        return value

    def _keep(self, key: Hashable, value: Any, call: object, room: float) -> None:
        while self._held > room >= 0 and next(iter(self._entries.values()))[1] is not call:
            self._held -= self._entries.popitem(last=False)[1][0].nbytes
        if self._held <= room:
            self._entries[key], self._held = (value, call), self._held + value.nbytes
        else:
            self._overflow = key, value

    def only(self, wanted: Callable[[Any], bool]) -> "Cache":
        """A new cache that starts with the values whose keys are wanted."""
        cache = Cache(self._budget)
        with self._lock:
            cache._entries.update((key, entry) for key, entry in self._entries.items() if wanted(key))
        cache._held = sum(value.nbytes for value, _ in cache._entries.values())
        return cache


@dataclass(frozen=True)
class Shelf:
    """A share in a cache, for one of several users whose keys could be equal."""

    cache: Cache
    name: Hashable

    def get(self, key: Hashable, make: Callable[[], Any], call: object) -> Any:
        return self.cache.get((self.name, key), make, call)
