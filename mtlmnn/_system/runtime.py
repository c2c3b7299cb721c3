"""Which vector build runs, and on how many threads."""

import functools
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version
from numbers import Integral
from typing import Any

import joblib

from .. import _kernels
from .blas import openmp_threads, serial_pool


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


def side_by_side(function: Callable[[Any], Any], items: Sequence[Any], threads: int) -> list[Any]:
    """As `map`, for work that LAPACK does on one thread and without the GIL."""
    if min(threads, len(items)) < 2:
        return list(map(function, items))
    with serial_pool(threads) as pool:
        return list(pool.map(function, items))


def _after_fork() -> None:
    # GNU OpenMP hangs in a forked child that asks for more than one thread.
    global _forked
    _forked = True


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
