import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import awkward
import twins
from mtlmnn._kernels import MappedBatch, PairBatch, Pairs, Rows, renumber
from mtlmnn._utils.arrays import aligned_empty

pytestmark = pytest.mark.usefixtures("build")

TOLERANCE = {np.float64: 1e-11, np.float32: 2e-4}


class Piece:
    """Random pairs among selected and centred rows of a table with a large offset."""

    def __init__(self, generator, slot, n, n_anchors, d, layout="plain", table_dtype=np.float64, most=40):
        n_anchors, k = n_anchors if n else 0, generator.integers(1, 6)
        table = awkward.laid_out((generator.standard_normal((n + 3, d)) + 1e3).astype(table_dtype), layout)
        index, centre = generator.permutation(n + 3)[:n].astype(np.intp), np.full(d, 1e3)
        self.slot, self.x = slot, table[index] - centre
        self.anchors = generator.integers(0, n, n_anchors, np.int32)
        counts = generator.integers(0, most, n_anchors) * (generator.random(n_anchors) < 0.8)
        self.start = np.cumsum([0, *counts]).astype(np.intp)
        self.other = generator.integers(0, n, self.start[-1], np.int32)
        self.targets = generator.integers(0, n, (n_anchors, k), np.int32)
        self.targets[np.arange(k) >= generator.integers(0, k + 2, (n_anchors, 1))] = -1
        self.weight = generator.uniform(0.5, 3, n_anchors)
        row_weight = generator.uniform(0.1, 4, n) if generator.random() < 0.5 else None
        self.arrays = (self.anchors, self.start, self.other, self.targets, self.weight, row_weight)
        self.pairs = Pairs(Rows(table, index, centre), slot, *self.arrays)


@st.composite
def batches(draw):
    generator, d = draw(awkward.generators), draw(awkward.widths)
    slots = draw(st.sampled_from([[0], [0, 0], [0, 1], [1, 1, 3]]))
    sizes = [(draw(awkward.row_counts), draw(st.sampled_from([5, 0, 1, 30, 127, 128, 129]))) for _ in slots]
    form = (d, draw(awkward.layouts), draw(awkward.dtypes))
    pieces = [Piece(generator, slot, *size, *form) for slot, size in zip(slots, sizes, strict=True)]
    return pieces, np.array([awkward.random_upper(generator, d) for _ in range(slots[-1] + 1)])


def batch_of(pieces, dtype, threads=1):
    return PairBatch([piece.pairs for piece in pieces], dtype, threads)


def assert_close(actual, expected, dtype):
    assert_allclose(actual, expected, rtol=0, atol=TOLERANCE[dtype] * (1 + np.abs(expected).max(initial=0)))


def assert_hinge(pieces, uppers, dtype, smoothing):
    gradients, expected, expected_sums = np.ones(uppers.shape), np.ones(uppers.shape), np.zeros(3)
    sums = batch_of(pieces, dtype).hinge(uppers, smoothing, 0.7, gradients)
    for piece in pieces:
        piece_sums, gradient = twins.hinge(piece.x, uppers[piece.slot], *piece.arrays, smoothing)
        expected_sums += 0.7 * piece_sums
        expected[piece.slot] += 0.7 * gradient
    assert_close(sums, expected_sums, dtype)
    assert_close(gradients, expected, dtype)
    assert_array_equal(gradients, gradients.transpose(0, 2, 1))


@awkward.examples(20)
@given(batches(), awkward.dtypes)
def test_measure(batch, dtype):
    pieces, uppers = batch
    for piece, *found in zip(pieces, *batch_of(pieces, dtype).measure(uppers), strict=True):
        expected = twins.measure(piece.x @ uppers[piece.slot].T, *piece.arrays[:4])
        assert_close(found[0], expected[0], dtype)
        assert_close(found[1], expected[1], dtype)


@awkward.examples(30)
@given(batches(), awkward.dtypes, st.sampled_from([1.0, 0.05, 30.0]))
def test_hinge(batch, dtype, smoothing):
    assert_hinge(*batch, dtype, smoothing)


@awkward.examples(30)
@given(batches(), awkward.dtypes, awkward.generators)
def test_outer_sum(batch, dtype, generator):
    pieces, uppers = batch
    weights = [generator.integers(-2, 3, piece.pairs.n_pairs) / 3 for piece in pieces]
    totals, expected = np.ones(uppers.shape), np.ones(uppers.shape)
    batch_of(pieces, dtype).outer_sum(weights, totals)
    for piece, pair_weights in zip(pieces, weights, strict=True):
        expected[piece.slot] += twins.outer_sum(piece.x, *piece.arrays[:3], pair_weights)
    assert_close(totals, expected, dtype)


@awkward.examples(20)
@given(awkward.generators, awkward.row_counts, st.sampled_from([16, 48, 80]), awkward.dtypes, st.booleans())
def test_rows_that_come_mapped(generator, n, d, dtype, has_floor):
    """Further columns, which the kernel sees only as squared distances, stand for the floor."""
    piece, floor, pull = Piece(generator, 0, n + 1, 30, d), 0.4 * has_floor, 0.7
    anchors, start, other, targets, weight, _ = piece.arrays
    z, spread = aligned_empty((n + 1, d), dtype), aligned_empty((n + 1, d), dtype)
    z[:], hidden = piece.x / d**0.5, generator.standard_normal((n + 1, 2))
    bases = twins.squared_distances(hidden, hidden)
    bases = (bases[np.repeat(anchors, np.diff(start)), other], bases[anchors[:, None], targets])
    batch = MappedBatch([Pairs(Rows(z), 0, *piece.arrays, bases if has_floor else None)], dtype, 2)
    x, upper = np.hstack([z, hidden]), np.diag([1] * d + [floor**0.5] * 2)
    (reach,), (sq_distances,) = batch.measure_mapped(z, floor)
    for found, expected in zip(
        (reach, sq_distances), twins.measure(x @ upper, *piece.arrays[:4]), strict=True
    ):
        assert_close(found, expected, dtype)

    sums = batch.hinge_mapped(z, floor, 0.5, pull, spread)
    expected, gradient = twins.hinge(x, upper, *piece.arrays, 0.5)
    counts = (targets >= 0).sum(axis=1)
    pulls = twins.outer_sum(
        x, anchors, np.r_[0, counts.cumsum()], targets[targets >= 0], weight.repeat(counts)
    )
    gradient += pull * pulls
    linear = expected[2] + np.trace(upper**2 @ (gradient - pull * pulls))
    assert_close(
        sums, [*expected, linear, np.trace(upper**2 @ pulls), has_floor * gradient[d:, d:].trace()], dtype
    )
    assert_close(z.T @ spread, gradient[:d, :d], dtype)


@awkward.examples(20)
@given(awkward.generators, st.integers(0, 20), st.integers(1, 300))
def test_renumber(generator, first, max_rows):
    anchors, start, other, targets, *_ = Piece(generator, 0, 200, 30, 1, most=9).arrays
    places = np.full(200, -1, np.int32)
    rows, new_anchors, new_targets, new_other = renumber(
        anchors, targets, start, other, first, max_rows, places
    )
    end, touched = first, set()
    while end < 30 and len(touched) < max_rows:
        touched |= {anchors[end], *targets[end], *other[start[end] : start[end + 1]]} - {-1}
        end += 1
    assert sorted(rows) == sorted(touched)
    assert_array_equal(rows[new_anchors], anchors[first:end])
    assert_array_equal(np.r_[rows, -1][new_targets], targets[first:end])
    assert_array_equal(rows[new_other], other[start[first] : start[end]])
    assert (places == -1).all()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_every_size_at_an_edge(dtype):
    generator = np.random.default_rng(0)
    for n, d in [(n, 5) for n in (*awkward.ROW_COUNTS, 513, 17_000)] + [(20, d) for d in awkward.WIDTHS]:
        uppers = awkward.random_upper(generator, d)[None]
        assert_hinge([Piece(generator, 0, n, 8, d)], uppers, dtype, 0.5)


def test_a_tiny_smoothing_gives_the_plain_hinge():
    generator = np.random.default_rng(1)
    assert_hinge(
        [Piece(generator, 0, 50, 50, 6)], awkward.random_upper(generator, 6)[None], np.float64, 1e-12
    )


def test_the_gradient_is_the_derivative_of_the_smoothed_loss():
    generator = np.random.default_rng(2)
    batch, change = batch_of([Piece(generator, 0, 60, 40, 5)], np.float64), generator.standard_normal((5, 5))
    change += change.T

    def loss(step, gradient):
        upper = np.linalg.cholesky(0.2 * np.eye(5) + step * change).T
        return batch.hinge(upper[None].copy(), 0.5, 1, gradient)[0]

    gradient, unused = np.zeros((2, 1, 5, 5))
    loss(0, gradient)
    slope = (loss(1e-7, unused) - loss(-1e-7, unused)) / 2e-7
    assert slope == pytest.approx(np.vdot(gradient, change), rel=1e-5)


def test_a_call_leaves_no_trace_in_the_next():
    generator = np.random.default_rng(3)
    pieces = [Piece(generator, 0, 100, 100, 9)]
    first, second = (awkward.random_upper(generator, 9)[None] for _ in range(2))
    used, results = batch_of(pieces, np.float32), np.zeros((3, 1, 9, 9))
    used.hinge(first, 1, 1, results[0])
    used.outer_sum([np.ones(pieces[0].pairs.n_pairs)], results[0])
    used.hinge(second, 1, 1, results[1])
    batch_of(pieces, np.float32).hinge(second, 1, 1, results[2])
    assert_array_equal(results[1], results[2])


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("shortfall", [0, 1])
def test_given_memory_is_used_if_it_is_large_enough(dtype, shortfall):
    generator = np.random.default_rng(5)
    pieces = [Piece(generator, 0, n, n, 19) for n in (25, 7)]
    uppers, results = awkward.random_upper(generator, 19)[None], np.zeros((2, 1, 19, 19))
    fresh = batch_of(pieces, dtype)
    full_of_nan = np.full(len(fresh.memory) + 1, 255, np.uint8)[1 + shortfall :]
    reusing = PairBatch([piece.pairs for piece in pieces], dtype, 1, full_of_nan)
    assert (reusing.memory is full_of_nan) == (shortfall == 0)
    assert_array_equal(fresh.hinge(uppers, 1, 1, results[0]), reusing.hinge(uppers, 1, 1, results[1]))
    assert_array_equal(*results)


def test_wrong_arguments_are_refused():
    generator = np.random.default_rng(4)
    low, high, wide = (Piece(generator, slot, 9, 9, d) for slot, d in ((0, 3), (1, 3), (1, 4)))
    for pieces in ([high, low], [low, wide]):
        with pytest.raises(ValueError, match="same columns and be sorted"):
            batch_of(pieces, np.float64)
    with pytest.raises(TypeError, match="shape"):
        batch_of([low, high], np.float64).measure(np.eye(3)[None])
    with pytest.raises(TypeError, match="shape"):
        Pairs(low.pairs.rows, 0, low.anchors, low.start, low.other[:-1])
