"""A fit shares its process: with other threads, other libraries and a limit on memory."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.datasets import load_iris
from threadpoolctl import ThreadpoolController, threadpool_info, threadpool_limits

from child import output_of
from mtlmnn import LMNN, MultiTaskLMNN, MultiTaskSVC, _kernels
from mtlmnn._utils import memory, runtime


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def overlapping_fits(pool, look):
    """The first to begin is the first to end. Returns what the second saw after that."""
    first_in, second_in, first_out = (threading.Event() for _ in range(3))
    seen = []

    def fit(signal, wait):
        def callback(record):
            signal.set()
            assert wait.wait(300)
            seen.append(look())

        LMNN(callback=callback).fit(*load_iris(return_X_y=True))

    first = pool.submit(fit, first_in, second_in)
    assert first_in.wait(300)
    second = pool.submit(fit, second_in, first_out)
    first.result()
    first_out.set()
    second.result()
    return seen[-1]


def test_blas_is_serial_until_its_last_user_leaves():
    with threadpool_limits(2, "blas"):
        before = blas_threads()
        with runtime.serial_blas():
            with runtime.serial_blas():
                pass
            assert min(blas_threads(), default=1) == 1
        assert blas_threads() == before


def test_overlapping_fits_leave_blas_as_they_found_it():
    printed = output_of(
        f"""
        import runpy
        globals().update(runpy.run_path({__file__!r}))
        before = blas_threads()
        with ThreadPoolExecutor(2) as pool:
            print(overlapping_fits(pool, blas_threads) <= {{1}}, blas_threads() == before)
            with threadpool_limits(1, "blas"):  # while the pool's threads still live
                print(blas_threads() <= {{1}})
        """,
        OPENBLAS_NUM_THREADS="2",
    )
    assert printed.split() == ["True"] * 3


@pytest.mark.skipif(not _kernels.openmp_threads() or sys.platform == "win32", reason="needs counts by thread")
def test_a_blas_that_is_limited_through_openmp(monkeypatch):
    """OpenMP's own controllers stand in for such a build."""
    openmp = ThreadpoolController().select(user_api="openmp")
    monkeypatch.setattr(runtime, "_libraries", lambda per_thread: openmp.lib_controllers * per_thread)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")  # so that the number of cores plays no part

    def look():
        in_pool = runtime.thread_map(lambda _: _kernels.openmp_threads(), [0, 1], 2)
        return runtime.thread_count(), _kernels.openmp_threads(), in_pool

    both = threading.Barrier(2)
    with ThreadPoolExecutor(2, initializer=lambda: openmp.limit(limits=3)) as pool:
        assert overlapping_fits(pool, look) == (3, 1, [1, 1])
        assert list(pool.map(lambda _: (both.wait(300), _kernels.openmp_threads())[1], [0, 1])) == [3, 3]


def test_seeded_svc_fits_repeat_in_threads():
    generator = np.random.default_rng(0)
    X = generator.normal(size=(1500, 8))
    y = X[:, 0] + generator.normal(size=1500) > 0

    def fit(seed):
        return MultiTaskSVC(random_state=seed).fit(X, y).shared_coef_

    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_equal(list(pool.map(fit, range(6))), list(map(fit, range(6))))


needs_limits = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits")


@needs_limits
@pytest.mark.parametrize(
    ("groups", "files"),
    [
        (None, {"memory.max": 16e6}),
        ("0::/\n", {"memory.max": 16e6}),
        ("0::/jobs/job:7\n", {"jobs/job:7/memory.max": "max", "jobs/memory.max": 16e6, "memory.max": 1e9}),
        ("0::/jobs/7\n", {"jobs/7/memory.max": 16e6, "jobs/8/memory.max": 1e3}),
        ("4:memory:/jobs/7\n2:cpu,cpuacct:/\n", {"memory/jobs/7/memory.limit_in_bytes": 16e6}),
        ("4:memory:/docker/1a2b\n", {"memory/memory.limit_in_bytes": 16e6}),
    ],
)
def test_the_guard_knows_a_containers_limit(groups, files, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "cgroup")
    for name, content in (files | ({"cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content if isinstance(content, str) else f"{content:.0f}\n")
    assert memory.memory_for_caches() == 4e6
    X, numbers = np.random.default_rng(0).normal(size=(6000, 200)), np.arange(6000)
    with pytest.raises(MemoryError, match="container or job may use 16 MB"):
        MultiTaskLMNN().fit(X, numbers // 20 % 2, task=numbers % 20)


@needs_limits
@pytest.mark.parametrize(("kind", "flag"), [("RLIMIT_AS", "-v"), ("RLIMIT_DATA", "-d")])
def test_the_guard_knows_the_processs_limit(kind, flag, monkeypatch):
    import resource

    limits = {getattr(resource, kind): (20_000_000, resource.RLIM_INFINITY)}
    monkeypatch.setattr(resource, "getrlimit", lambda kind: limits.get(kind, (resource.RLIM_INFINITY,) * 2))
    memory.require_memory(19e6, "This", "Do less")
    with pytest.raises(MemoryError, match=f"21 MB, and this process may use, by ulimit {flag}, 20 MB"):
        memory.require_memory(21e6, "This", "Do less")
