"""Each kernel alone on one thread, as a share of the sgemm rate measured beside it.

Run with: python -m pytest bench/test_kernels.py -s --benchmark-columns=min,median
"""

import time

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from mtlmnn import _kernels
from mtlmnn._knn.index import make_spans

COLUMNS = [16, 50, 169, 512]
N_ROWS, N_QUERIES, K, PARTNERS = 20_000, 1920, 3, 24


def sgemm_rate():
    left, right, out = np.random.default_rng(0).standard_normal((3, 1536, 1536), dtype=np.float32)
    times = []
    with threadpool_limits(1):
        for _ in range(5):
            start = time.perf_counter()
            np.matmul(left, right, out=out)
            times.append(time.perf_counter() - start)
    return 2 * len(left) ** 3 / min(times)


@pytest.fixture
def rate(benchmark, request):
    """Times a call that needs so many floating-point operations, and reports its share."""

    def measure(call, operations):
        result = benchmark.pedantic(call, rounds=7, warmup_rounds=1)
        ours, sgemm = operations / benchmark.stats["min"], sgemm_rate()
        benchmark.extra_info.update(gflops=ours / 1e9, share_of_sgemm=ours / sgemm)
        print(f"\n{request.node.name}: {ours / 1e9:.0f} GFLOP/s, {ours / sgemm:.0%} of {sgemm / 1e9:.0f}")
        return result

    return measure


def cloud(n, d, seed=0):
    """One Gaussian cloud leaves nothing to prune."""
    return np.random.default_rng(seed).standard_normal((n, d), dtype=np.float32)


@pytest.mark.parametrize("d", COLUMNS)
def test_nearest(rate, d):
    (index,) = _kernels.open_indexes([_kernels.Index(_kernels.Rows(cloud(N_ROWS, d)))], 1)
    job = (index, _kernels.Rows(cloud(N_QUERIES, d, 1)), None)
    ((_, found),) = rate(lambda: _kernels.nearest([job], K, 0, 1), 2 * N_ROWS * N_QUERIES * d)
    assert (found >= 0).all()


@pytest.mark.parametrize("d", COLUMNS)
def test_impostors(rate, d):
    rows, queries = _kernels.Rows(cloud(N_ROWS, d)), _kernels.Rows(cloud(N_QUERIES, d, 1))
    (index,) = _kernels.open_indexes([_kernels.Index(rows)], 1)
    radius = _kernels.nearest([(index, queries, None)], PARTNERS, 0, 1)[0][0][:, -1].copy()
    everything = make_spans(np.zeros(N_QUERIES), 0, 0, N_ROWS)
    no_old_pairs = (np.zeros(N_QUERIES + 1, np.intp), np.empty(0, np.int32), np.empty(0))
    job = (index, queries, everything, radius, *no_old_pairs)
    ((_, other, _),) = rate(lambda: _kernels.impostors([job], 1, 0, 10**9, 1), 2 * N_ROWS * N_QUERIES * d)
    assert len(other) >= PARTNERS * N_QUERIES


@pytest.mark.parametrize("d", COLUMNS)
def test_gradient(rate, d):
    n, rng = 5000, np.random.default_rng(0)
    other = np.sort(rng.integers(n, size=(n, PARTNERS), dtype=np.int32)).ravel()
    targets = rng.integers(n, size=(n, K), dtype=np.int32)
    anchors, start = np.arange(n, dtype=np.int32), np.arange(n + 1) * PARTNERS
    pairs = _kernels.Pairs(_kernels.Rows(cloud(n, d)), 0, anchors, start, other, targets, np.ones(n))
    batch = _kernels.PairBatch([pairs], np.float32, 1)
    upper, gradient = np.eye(d)[None] / np.sqrt(d), np.zeros((1, d, d))
    # Two half products, and for each pair a distance and two weighted differences. Nearly all are active.
    operations = 2 * n * d * d + 9 * d * n * (PARTNERS + K)
    assert rate(lambda: batch.hinge(upper, 0.5, 1, gradient), operations)[1] > 0
