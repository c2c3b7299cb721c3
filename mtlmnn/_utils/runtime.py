"""How many threads the package uses, how it shares cores with BLAS, and which instruction set runs.

The kernels run on OpenMP threads. NumPy's and SciPy's BLAS have thread pools of their own, whose idle workers
busy-wait and so slow the kernels down. Entry points therefore compute inside `serial_blas()`.

Importing this module selects the build of the kernels that the variable MTLMNN_SIMD names, if it is set.
"""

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


@functools.cache
def _physical_cores() -> int:
    """Return the number of physical cores that this process may use."""
    # Unlike OpenMP's own count, this one sees a container's CPU quota.
    # Without lscpu, as in a bare container, asking for physical cores would warn and print a traceback.
    physical = sys.platform != "linux" or shutil.which("lscpu") is not None
    return int(joblib.cpu_count(only_physical_cores=physical))


def thread_count(n_jobs: int | None = -1) -> int:
    """Return the number of threads for `n_jobs`, as in scikit-learn: None is 1, -1 all cores, -2 all but one.

    "All cores" means OMP_NUM_THREADS if that is set, and otherwise the physical cores that the process may
    use. A forked child, or a build without OpenMP, always gets one thread.
    """
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a non-zero integer, got {n_jobs!r}.")
    # An OpenMP build of OpenBLAS is limited by lowering OpenMP's own count, so use the count from before.
    allowed = _in_thread.openmp_threads if _in_thread.users else _kernels.openmp_threads()
    if n_jobs is None or allowed == 0 or _forked:
        return 1
    if n_jobs > 0:
        return min(int(n_jobs), 4 * (os.cpu_count() or 1))
    if not os.environ.get("OMP_NUM_THREADS"):
        allowed = min(allowed, _physical_cores())
    return max(1, allowed + 1 + int(n_jobs))


class _BlasLimit:
    """Holds some BLAS libraries to one thread for as long as it has users.

    Fits may overlap, so a plain `threadpool_limits` block will not do: the first fit to end would lift the
    limit under the others, and the last would restore a limit of one. Here the first user sets the limit,
    and the last restores what the first one found.
    """

    def __init__(self) -> None:
        self.users, self.lock = 0, threading.Lock()

    def enter(self, libraries: list[Any]) -> None:
        with self.lock:
            if self.users == 0:
                self.openmp_threads = _kernels.openmp_threads()
                self._before = [(library, n) for library in libraries if (n := library.num_threads) != 1]
                _set_threads([(library, 1) for library, _ in self._before])
            self.users += 1

    def leave(self) -> None:
        with self.lock:
            self.users -= 1
            if self.users == 0:
                _set_threads(self._before)


class _ThreadBlasLimit(_BlasLimit, threading.local):
    """The same with separate state in each thread, for libraries whose limit applies to the caller alone."""


def _set_threads(counts: list[tuple[Any, int]]) -> None:
    """Set the number of threads of each library in these pairs."""
    for library, threads in counts:
        library.set_num_threads(threads)
    if counts:
        # After a limit is set, threadpoolctl ignores other threads' limits until this thread has left one of
        # its `with` blocks. So enter and leave one that selects no library.
        with _controller().select(user_api="none").limit():
            pass


@functools.cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@functools.cache
def _libraries(per_thread: bool) -> list[Any]:
    """Return the loaded BLAS libraries whose limit applies per thread, or else those where it is global."""

    def is_per_thread(library: Any) -> bool:
        on_openmp = library.internal_api == "openblas" and library.threading_layer == "openmp"
        return on_openmp or library.internal_api == "mkl"

    return [library for library in _controller().lib_controllers if is_per_thread(library) == per_thread]


@contextmanager
def serial_blas() -> Iterator[None]:
    """Limit every BLAS library to one thread inside this block. Blocks may nest or overlap."""
    _in_thread.enter(_libraries(per_thread=True))
    _in_process.enter(_libraries(per_thread=False))
    try:
        yield
    finally:
        _in_process.leave()
        _in_thread.leave()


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


def thread_sum(
    function: Callable[[Any], Any], items: Sequence[Any], threads: int, at_once: int, start: Any = 0
) -> Any:
    """Return `sum(thread_map(function, items, threads), start)`, holding only `at_once` results at a time.

    The sum keeps its order on any number of threads. An array `start` is added to in place.
    """
    for first in range(0, len(items), at_once):
        for part in thread_map(function, items[first : first + at_once], threads):
            start += part
    return start


def _after_fork() -> None:
    # GNU OpenMP hangs in a forked child that asks for more than one thread.
    global _forked
    _forked = True
    _in_process.lock = threading.Lock()  # the thread that may have held it does not exist here


def was_forked() -> bool:
    """Return whether this process was forked from one that had imported the package."""
    return _forked


def show_config() -> None:
    """Print the version, the instruction set and the number of threads in use."""
    openmp = "OpenMP" if _kernels.openmp_threads() else "built without OpenMP"
    print(f"mtlmnn {version('mtlmnn')}")
    print(f"instruction set: {_kernels.current_build()} (can run: {', '.join(_kernels.runnable_builds())})")
    print(f"threads: {thread_count()} ({openmp})")


_forked = False
_in_thread, _in_process = _ThreadBlasLimit(), _BlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

if _build := os.environ.get("MTLMNN_SIMD"):
    if _build not in _kernels.runnable_builds():
        raise ImportError(
            f"MTLMNN_SIMD={_build} is not a build that this CPU can run. "
            f"Choose from: {', '.join(_kernels.runnable_builds())}."
        )
    _kernels.use_build(_build)
