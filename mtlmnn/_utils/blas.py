"""Holding BLAS to one thread while we compute, since its idle workers would spin against OpenMP's."""

import functools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import scipy.linalg  # noqa: F401  Its BLAS must be loaded before the controller looks for libraries.
from threadpoolctl import ThreadpoolController

from .. import _kernels


class _Hold:
    """Its first user limits the libraries, and its last one restores them."""

    def __init__(self) -> None:
        self.users, self.lock = 0, threading.Lock()

    def enter(self, libraries: list[Any]) -> None:
        with self.lock:
            if self.users == 0:
                self.openmp_threads = _kernels.openmp_threads()
                self._before = [(library, library.num_threads) for library in libraries]
                _set_threads([(library, 1) for library, threads in self._before if threads != 1])
            self.users += 1

    def leave(self) -> None:
        with self.lock:
            self.users -= 1
            if self.users == 0:
                _set_threads([(library, threads) for library, threads in self._before if threads != 1])


class _ThreadHold(_Hold, threading.local):
    pass


def _set_threads(counts: list[tuple[Any, int]]) -> None:
    for library, threads in counts:
        library.set_num_threads(threads)
    if counts:
        # threadpoolctl now ignores all other threads, until this one has left a `with` block.
        with _controller().select(user_api="none").limit():
            pass


@functools.cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@functools.cache
def _libraries(per_thread: bool) -> list[Any]:
    """Those whose limit holds for the calling thread alone, or those with one limit for the process."""

    def is_per_thread(library: Any) -> bool:
        on_openmp = library.internal_api == "openblas" and library.threading_layer == "openmp"
        return on_openmp or library.internal_api == "mkl"

    return [library for library in _controller().lib_controllers if is_per_thread(library) == per_thread]


@contextmanager
def serial_blas() -> Iterator[None]:
    _in_thread.enter(_libraries(per_thread=True))
    _in_process.enter(_libraries(per_thread=False))
    try:
        yield
    finally:
        _in_process.leave()
        _in_thread.leave()


def openmp_threads() -> int:
    """As the caller left it: an OpenMP build of OpenBLAS is limited by lowering this very count."""
    return _in_thread.openmp_threads if _in_thread.users else _kernels.openmp_threads()


def _after_fork() -> None:
    _in_process.lock = threading.Lock()


_in_thread, _in_process = _ThreadHold(), _Hold()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
