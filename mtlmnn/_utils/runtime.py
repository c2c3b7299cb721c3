"""Which vector build runs, and on how many threads."""

import functools
import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from numbers import Integral
from typing import Any

import joblib
import scipy.linalg  # noqa: F401  Its BLAS must be loaded before the controller looks for libraries.
from threadpoolctl import ThreadpoolController

from .. import _kernels


def _choose_build() -> None:
    name = os.environ.get("MTLMNN_SIMD")
    if not name:
        return
    if name not in _kernels.runnable_builds():
        choices = ", ".join(_kernels.runnable_builds())
        raise ImportError(f"MTLMNN_SIMD={name} is not a build that this CPU can run. Choose from: {choices}.")
    _kernels.use_build(name)


@functools.cache
def _physical_cores() -> int:
    # Unlike OpenMP's own count, this one sees a container's CPU quota.
    # Without lscpu, as in a bare container, asking for physical cores would warn and print a traceback.
    physical = sys.platform != "linux" or shutil.which("lscpu") is not None
    return int(joblib.cpu_count(only_physical_cores=physical))


def thread_count(n_jobs: int | None = -1) -> int:
    """Threads for `n_jobs`, read as in scikit-learn: None is 1, -1 every core allowed, -2 all but one."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a non-zero integer, got {n_jobs!r}.")
    allowed = openmp_threads()
    if n_jobs is None or allowed == 0 or _forked:
        return 1
    if n_jobs > 0:
        return min(int(n_jobs), 4 * (os.cpu_count() or 1))
    if not os.environ.get("OMP_NUM_THREADS"):
        allowed = min(allowed, _physical_cores())
    return max(1, allowed + 1 + int(n_jobs))


def thread_map(function: Callable[[Any], Any], items: Sequence[Any], threads: int) -> list[Any]:
    """Return `list(map(function, items))`, computed on up to `threads` threads, each with serial BLAS.

    `concurrent.futures` would refuse the work once the main thread has ended, though a fit on another thread
    may still be running then.
    """
    if min(threads, len(items)) < 2:
        return list(map(function, items))
    results: list[Any] = [None] * len(items)
    errors: list[BaseException] = []
    pending = iter(range(len(items)))

    def work() -> None:
        try:
            with serial_blas():
                while not errors and (index := next(pending, None)) is not None:
                    results[index] = function(items[index])
        except BaseException as error:  # Ctrl-C too, so that the other threads take no further item
            errors.append(error)

    helpers = [threading.Thread(target=work) for _ in range(min(threads, len(items)) - 1)]
    for helper in helpers:
        helper.start()
    work()
    for helper in helpers:
        helper.join()
    if errors:
        raise errors[0]
    return results


def _after_fork() -> None:
    # GNU OpenMP hangs in a forked child that asks for more than one thread.
    global _forked
    _forked = True
    _in_process.lock = threading.Lock()


def was_forked() -> bool:
    return _forked


def show_config() -> None:
    """Print the version, the instruction set and the number of threads in use."""
    openmp = "OpenMP" if _kernels.openmp_threads() else "built without OpenMP"
    print(f"mtlmnn {version('mtlmnn')}")
    print(f"instruction set: {_kernels.current_build()} (can run: {', '.join(_kernels.runnable_builds())})")
    print(f"threads: {thread_count()} ({openmp})")


_forked = False

_choose_build()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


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


_in_thread, _in_process = _ThreadHold(), _Hold()
