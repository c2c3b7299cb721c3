import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import awkward
import twins
from mtlmnn._kernels import Index, Rows, nearest, open_indexes

pytestmark = pytest.mark.usefixtures("build")


def search(rows, queries, k, spans=None, tie=0.0, threads=1):
    """Every layout of the index has to give the same bits."""
    generator, d = np.random.default_rng(len(rows)), rows.shape[1]
    rotation = np.linalg.qr(generator.standard_normal((d, d)))[0].copy()
    segments = awkward.random_segments(generator, len(rows))
    layouts = [(), (None, None, d), (None, segments), (rotation, segments, d // 2 + 1)]
    indexes = open_indexes([Index(Rows(rows), *layout) for layout in layouts], threads)
    first, *others = nearest([(index, Rows(queries), spans) for index in indexes], k, tie, threads)
    for other in others:
        assert_array_equal(other, first)
    return first


def assert_exact(rows, queries, k, spans=None, ties_are_exact=False):
    sq_distances, found = search(rows, queries, k, spans)
    expected_sq_distances, expected = twins.nearest(rows, queries, k, spans)
    assert_allclose(sq_distances, expected_sq_distances, rtol=1e-13)
    # Elsewhere, two rows whose distances differ in the last bits may swap.
    for query, place in np.argwhere(found != expected):
        assert not ties_are_exact
        row = found[query, place]
        assert twins.visible(spans, len(queries), len(rows))[query, row]
        assert list(found[query]).count(row) == 1
        true_square = twins.squared_distances(queries[[query]], rows[[row]]).item()
        assert true_square == pytest.approx(sq_distances[query, place], rel=1e-13, abs=0)


@awkward.examples(80)
@given(
    awkward.generators,
    awkward.row_counts,
    awkward.row_counts,
    awkward.widths,
    st.sampled_from([1, 2, 3, 17, 300]),
    st.sampled_from(awkward.VALUES),
    awkward.dtypes,
    awkward.layouts,
    st.booleans(),
)
def test_matches_brute_force(generator, n, n_queries, d, k, kind, dtype, layout, with_spans):
    both = awkward.laid_out(awkward.values(generator, n + n_queries, d, kind, dtype), layout)
    spans = awkward.random_spans(generator, n_queries, n) if with_spans else None
    assert_exact(both[:n], both[n:], k, spans, ties_are_exact=kind in ("grid", "duplicates", "offset"))


def test_every_size_at_an_edge():
    generator = np.random.default_rng(0)
    shapes = [(n, 7, 3) for n in awkward.ROW_COUNTS] + [(33, n, 3) for n in awkward.ROW_COUNTS]
    for n, n_queries, d in shapes + [(33, 9, d) for d in awkward.WIDTHS]:
        rows, queries = (awkward.values(generator, count, d, "grid") for count in (n, n_queries))
        assert_exact(rows, queries, 3, ties_are_exact=True)


@pytest.mark.parametrize("kind", awkward.VALUES)
def test_rows_that_span_several_levels(kind):
    both = awkward.values(np.random.default_rng(1), 2530, 30, kind)
    assert_exact(both[:2500], both[2500:], 5)


def test_enough_queries_to_fill_whole_tiles():
    both = awkward.values(np.random.default_rng(2), 1000, 3, "grid")
    assert_exact(both[:39], both[39:], 4, ties_are_exact=True)


def test_queries_far_outside_the_rows():
    generator = np.random.default_rng(3)
    rows = generator.standard_normal((200, 5))
    assert_exact(rows, generator.standard_normal((9, 5)) * np.logspace(0, 80, 9)[:, None], 3)


def test_rows_in_descending_order_of_distance():
    assert_exact(np.arange(3000.0, 0, -1)[:, None], np.zeros((1, 1)), 4, ties_are_exact=True)


def test_near_ties_go_to_the_lower_row_only_when_asked():
    rows, query = np.array([[1 + 1e-11], [1.0], [-1 - 1e-12], [0.999]]), np.zeros((1, 1))
    assert search(rows, query, 3)[1].tolist() == [[3, 1, 2]]
    assert search(rows, query, 3, tie=1e-9)[1].tolist() == [[3, 0, 1]]


def test_several_jobs_on_selected_rows():
    generator = np.random.default_rng(4)
    tables = [awkward.values(generator, 300, d, "grid") for d in (2, 40, 7)]
    chosen = [generator.integers(0, 300, n).astype(np.intp) for n in (100, 0, 33)]
    indexes = open_indexes([Index(Rows(X, index)) for X, index in zip(tables, chosen, strict=True)], 2)
    jobs = [(index, Rows(X, chosen[2]), None) for index, X in zip(indexes, tables, strict=True)]
    for found, X, index in zip(nearest(jobs, 4, 0, 2), tables, chosen, strict=True):
        assert_array_equal(found, twins.nearest(X[index], X[chosen[2]], 4))


def clusters(n, d):
    generator = np.random.default_rng(5)
    return 8 * generator.standard_normal((30, d))[np.arange(n) % 30] + generator.standard_normal((n, d))


@pytest.mark.parametrize(("d", "coded", "most"), [(2, 0, 0.03), (40, 0, 0.1), (40, 24, 0.1)])
def test_a_tree_skips_most_distances(d, coded, most):
    rows, queries = np.split(clusters(10_500, d), [10_000])
    (index,) = open_indexes([Index(Rows(rows), None, np.array([0, 10_000]), coded)], 2)
    ((_, found),) = nearest([(index, Rows(queries), None)], 3, 0, 2)
    assert_array_equal(found[:20], twins.nearest(rows, queries[:20], 3)[1])
    assert 0 < index.products < most * rows.size * len(queries)
    assert_array_equal(np.sort(index.order()), np.arange(10_000))


@pytest.mark.parametrize("code", [-9999, 1e9, 3e38])
def test_far_groups_of_rows_are_told_apart_as_well_as_near_ones(code):
    both = np.random.default_rng(6).standard_normal((4040, 4))
    both[::3, 0] = code
    assert_exact(both[:4000], both[4000:], 3)
    (index,) = open_indexes([Index(Rows(both), None, np.array([0, len(both)]))], 1)
    nearest([(index, Rows(both), None)], 3, 0, 1)
    assert index.products < 0.2 * both.size * len(both)


def test_no_jobs():
    assert open_indexes([], 2) == []
    assert nearest([], 1, 0, 2) == []


def test_wrong_arguments_are_refused():
    rows = np.zeros((4, 2))
    with pytest.raises(ValueError, match="same columns"):
        search(rows, np.zeros((1, 3)), 1)
    with pytest.raises(ValueError, match="positive k"):
        search(rows, rows, 0)
    with pytest.raises(ValueError, match="segments must ascend"):
        Index(Rows(rows), None, np.array([0, 3]))
    with pytest.raises(ValueError, match="not open"):
        nearest([(Index(Rows(rows)), Rows(rows), None)], 1, 0, 1)
    with pytest.raises(TypeError, match="int32"):
        search(rows, rows, 1, np.zeros((4, 4), np.int64))
    with pytest.raises(TypeError, match="float32 or float64"):
        Rows(rows.astype(int))
    with pytest.raises(ValueError, match="too many"):
        Rows(np.broadcast_to(rows[:1], (2**31, 2)))
