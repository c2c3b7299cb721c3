"""Each kernel gets enough work here to start three threads."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_equal

import awkward
from mtlmnn import _kernels
from mtlmnn._kernels import Rows

N, D = 1500, 40


def neighbours(generator, threads):
    rows = Rows(awkward.values(generator, N, D, "grid") / 3)
    (index,) = _kernels.open_indexes([_kernels.Index(rows, None, np.array([0, len(rows)]), D)], threads)
    return _kernels.nearest([(index, rows, None)], 5, 1e-9, threads)


def impostors(generator, threads):
    rows = Rows(generator.standard_normal((N, D)))
    (index,) = _kernels.open_indexes([_kernels.Index(rows, np.eye(D), np.array([0, len(rows)]), D)], threads)
    none = (np.zeros(N + 1, np.intp), np.empty(0, np.int32), np.empty(0))
    job = (index, rows, awkward.random_spans(generator, N, N), np.full(N, 55.0), *none)
    return [_kernels.impostors([job], 1.3, cap, 2**40, threads) for cap in (0, 10)]


def pair_passes(generator, threads):
    pieces, results = [], []
    for slot, n in ((0, N), (0, 200), (1, 700)):
        other, targets = (generator.integers(0, n, shape, np.int32) for shape in (20 * n, (n, 3)))
        arrays = (
            np.arange(n, dtype=np.int32),
            20 * np.arange(n + 1),
            other,
            targets,
            *generator.random((2, n)),
        )
        pieces.append(_kernels.Pairs(Rows(generator.standard_normal((n, D))), slot, *arrays))
    uppers = np.array([awkward.random_upper(generator, D) for _ in range(2)])
    for dtype in (np.float32, np.float64):
        batch, (gradient, total) = _kernels.PairBatch(pieces, dtype, threads), np.zeros((2, 2, D, D))
        batch.outer_sum([generator.random(piece.n_pairs) for piece in pieces], total)
        results += [batch.measure(uppers), batch.hinge(uppers, 0.3, 1, gradient), gradient, total]
    return results


def dense(generator, threads):
    X, stack = generator.standard_normal((N, D)), generator.standard_normal((7, D, D))
    history, vector = generator.random((8, 20_000), np.float32), generator.random(20_000)
    grams = _kernels.matmul(stack, stack.transpose(0, 2, 1), threads)
    large, scores = X[:400] @ X[:400].T + np.eye(400), np.zeros((1, N, 7))
    coefs = SimpleNamespace(coefficients=X[:400, :7].T.astype("f4", "C"), classes=np.arange(7), rate=0.01)
    jobs = [(np.arange(N), [(0, 0, coefs)])]
    _kernels.add_terms(scores, Rows(X), _kernels.Panels(X[:400], np.float32), False, [True], jobs, threads)
    squares, table = _kernels.squared_distances(X[:400], X[:400], 1), X[:400, :3].T.round().copy()
    return [
        grams,
        scores,
        (_kernels.factor_in_place(single := large.copy(), threads, np.float32), single),
        (_kernels.factor_in_place(large, threads), large),
        _kernels.cholesky(grams, threads),
        _kernels.map_rows([Rows(X)], [stack[0]], threads),
        _kernels.history_dots(history, vector, threads),
        _kernels.history_combine(history, vector[:9], vector, threads),
        _kernels.survey_rows(Rows(X), threads),
        _kernels.squared_distances(X[:200], X, threads),
        _kernels.decay(X**2, True, 0.5, 1, threads),
        _kernels.covariance(np.ones(9), squares, table, table, threads),
        (_kernels.covariance_gradient(np.ones(9), squares, table, matrix := squares.copy(), threads), matrix),
        _kernels.class_energies(
            X, np.array([0, 900, N]), vector[:N], 80 * generator.random((N, 2)), 1, X[:50], threads
        ),
    ]


@pytest.mark.parametrize("run", [neighbours, impostors, pair_passes, dense])
def test_the_same_bits_on_any_number_of_threads(build, run):
    alone = run(np.random.default_rng(0), 1)
    for threads in (2, 3):
        assert_equal(run(np.random.default_rng(0), threads), alone)
