from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import awkward
import twins
from mtlmnn._kernels import Index, Rows, impostors, open_indexes

pytestmark = pytest.mark.usefixtures("build")

UNLIMITED = 2**40


@pytest.fixture(params=["as given", "coded", "tree", "coded tree"])
def job(request):
    return partial(laid_out_job, request.param)


def laid_out_job(layout, rows, anchors, upper, radius, spans=None, old=None):
    segments = (
        awkward.random_segments(np.random.default_rng(len(rows)), len(rows)) if "tree" in layout else None
    )
    coded = 24 * ("coded" in layout)
    (index,) = open_indexes([Index(Rows(rows), upper, segments, coded, triangular=segments is None)], 1)
    old = old or (np.zeros(len(anchors) + 1, np.intp), np.empty(0, np.int32), np.empty(0))
    return index, Rows(anchors), spans, radius, *old


def as_mask(start, other, n_rows):
    mask = np.zeros((len(start) - 1, n_rows), bool)
    for is_partner, rows in zip(mask, twins.partners(start, other), strict=True):
        assert len(set(rows)) == len(rows)
        is_partner[rows] = True
    assert (start[0], start[-1]) == (0, len(other))
    return mask


def mapped_sq_distances(anchors, rows, upper):
    differences = anchors.astype(np.float64)[:, None] - rows
    return ((differences @ upper.T) ** 2).sum(axis=2)


@awkward.examples(60)
@given(
    awkward.generators,
    awkward.row_counts,
    awkward.row_counts,
    awkward.widths,
    st.sampled_from(awkward.VALUES),
    awkward.dtypes,
    awkward.layouts,
)
def test_finds_every_row_within_the_radius(job, generator, n, n_anchors, d, kind, dtype, layout):
    both = awkward.laid_out(awkward.values(generator, n + n_anchors, d, kind, dtype), layout)
    rows, anchors, upper = both[:n], both[n:], awkward.random_upper(generator, d)
    spans, sq_distances = (
        awkward.random_spans(generator, n_anchors, n),
        mapped_sq_distances(anchors, rows, upper),
    )
    # Some row lies barely inside each radius.
    radius = np.quantile(sq_distances, 0.2, axis=1, method="lower") * (1 + 1e-12) if n else np.ones(n_anchors)
    ((start, other, capped),) = impostors([job(rows, anchors, upper, radius, spans)], 1, 0, UNLIMITED, 1)
    found, seen = as_mask(start, other, n), twins.visible(spans, n_anchors, n)
    assert not capped
    assert found[seen & (sq_distances < radius[:, None])].all()
    assert not found[~seen].any()
    if kind in ("normal", "grid", "offset"):  # the others are too close or too large for float32
        assert not found[sq_distances > radius[:, None] + 1e-3 * sq_distances.max(initial=0)].any()


@pytest.mark.parametrize("d", [3, 24, 50, 200, 800])
def test_is_exact_on_a_grid_through_every_stage(job, d):
    rows = awkward.values(np.random.default_rng(d), 400, d, "grid")
    rows[:, 20:] *= np.arange(400)[:, None] % 2
    sq_distances = twins.squared_distances(rows[:30], rows)
    radius = np.quantile(sq_distances, 0.4, axis=1, method="lower") + 0.25
    ((start, other, _),) = impostors([job(rows, rows[:30], np.eye(d), radius)], 1, 0, UNLIMITED, 1)
    assert_array_equal(as_mask(start, other, 400), sq_distances < radius[:, None])


@awkward.examples(25)
@given(awkward.generators, awkward.row_counts, awkward.row_counts, st.sampled_from([1.0, 1.3, 5.0]))
def test_keeps_old_partners_that_are_still_near(job, generator, n, n_anchors, keep):
    rows, anchors = (awkward.values(generator, count, 4, "grid") for count in (n, n_anchors))
    sq_distances, radius = twins.squared_distances(anchors, rows), generator.integers(0, 12, n_anchors) + 0.5
    had = generator.random(sq_distances.shape) < 0.3
    old = (np.r_[0, had.sum(axis=1).cumsum()], np.nonzero(had)[1].astype(np.int32), sq_distances[had])
    ((start, other, _),) = impostors([job(rows, anchors, np.eye(4), radius, old=old)], keep, 0, UNLIMITED, 1)
    expected = (sq_distances < radius[:, None]) | (had & (sq_distances < keep * radius[:, None]))
    assert_array_equal(as_mask(start, other, n), expected)


@awkward.examples(25)
@given(
    awkward.generators,
    awkward.row_counts,
    st.sampled_from([1, 2, 24, 100]),
    st.sampled_from(["grid", "duplicates"]),
)
def test_a_cap_keeps_the_nearest_and_says_so(job, generator, n, cap, kind):
    both = awkward.values(generator, n + 20, 3, kind)
    sq_distances, radius = twins.squared_distances(both[n:], both[:n]), np.full(20, 20.5)
    ((start, other, capped),) = impostors([job(both[:n], both[n:], np.eye(3), radius)], 1, cap, 0, 1)
    for to_rows, found in zip(sq_distances, as_mask(start, other, n), strict=True):
        assert_array_equal(np.sort(to_rows[found]), np.sort(to_rows[to_rows < 20.5])[:cap])
    most = (sq_distances < 20.5).sum(axis=1).max()
    assert capped == (most > cap) or most == cap


@pytest.mark.parametrize("threads", [1, 3])
def test_gives_up_past_max_pairs_over_all_jobs(job, threads):
    rows = np.random.default_rng(0).random((300, 2))
    jobs = [job(rows, rows, np.eye(2), np.full(300, 9.0))] * 2
    assert impostors(jobs, 1, 0, 2 * 300**2 - 1, threads) is None
    assert [len(other) for _, other, _ in impostors(jobs, 1, 0, 2 * 300**2, threads)] == [300**2] * 2


def test_no_jobs():
    assert impostors([], 1, 0, 0, 2) == []
