"""A least-recently-used cache with a budget in bytes, and a memo for results too small to need one."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

from .memory import memory_for_caches


class Memo:
    """A base class for objects that keep small results for as long as they live."""

    def __init__(self) -> None:
        self._worked_out: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        """Return `make()`, which is called only the first time for each key."""
        if key not in self._worked_out:
            self._worked_out[key] = make()
        return self._worked_out[key]


class Cache:
    """Keeps values that have an `nbytes` attribute. Threads may share it.

    Room is made by dropping the least recently used values, but never one that the present call has used.
    Under plain LRU, a call that cycles through more values than fit would find none of them next time.

    Parameters
    ----------
    budget : float or None
        In bytes. None is a share of the memory that the process may use. The latest value that found no room
        is held beyond the budget, so that repeated calls do not build it again.
    """

    def __init__(self, budget: float | None = None) -> None:
        self._budget = budget
        self.n_bytes = 0
        self._entries: OrderedDict[Hashable, tuple[Any, object]] = OrderedDict()  # value, and its last call
        self._overflow: tuple[Hashable, Any] | None = None
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], Any], call: object = None) -> Any:
        """Return the value of `key`, which is `make()` if it is not held.

        `call` is any object that identifies the present call. None counts as a call of its own.
        """
        call = call or object()
        with self._lock:
            if key in self._entries:
                value, _ = self._entries.pop(key)
                self._entries[key] = value, call
                return value
            if self._overflow is not None and self._overflow[0] == key:
                return self._overflow[1]
            self._overflow = None  # freed before another value as large is made
        value = make()
        if self._budget is None:
            self._budget = memory_for_caches()
        with self._lock:
            if key not in self._entries:
                self._insert(key, value, call, self._budget - value.nbytes)
        return value

    def _insert(self, key: Hashable, value: Any, call: object, room: float) -> None:
        while self.n_bytes > room >= 0:
            oldest_key, (oldest, last_call) = next(iter(self._entries.items()))
            if last_call is call:
                break
            del self._entries[oldest_key]
            self.n_bytes -= oldest.nbytes
        if self.n_bytes <= room:
            self._entries[key] = value, call
            self.n_bytes += value.nbytes
        else:
            self._overflow = key, value

    def items(self) -> list[tuple[Any, Any]]:
        """Return the keys and values that are held within the budget."""
        with self._lock:
            return [(key, value) for key, (value, _) in self._entries.items()]

    def filtered(self, is_kept: Callable[[Any], bool]) -> "Cache":
        """Return a new cache that starts with the values whose keys pass `is_kept`."""
        cache = Cache(self._budget)
        with self._lock:
            cache._entries.update((key, entry) for key, entry in self._entries.items() if is_kept(key))
        cache.n_bytes = sum(value.nbytes for value, _ in cache._entries.values())
        return cache
