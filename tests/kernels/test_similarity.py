from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import awkward
import twins
from mtlmnn import _kernels

pytestmark = pytest.mark.usefixtures("build")


@awkward.examples(40)
@given(
    awkward.generators,
    awkward.row_counts,
    awkward.row_counts | st.sampled_from([512, 513, 1030]),
    awkward.widths,
    st.sampled_from(["normal", "grid", "duplicates", "offset"]),
)
def test_squared_and_manhattan_distances(generator, n, m, d, kind):
    both = awkward.values(generator, n + m, d, kind)
    left, right = both[:n], both[n // 2 : n // 2 + m]
    assert_allclose(_kernels.squared_distances(left, right, 2), cdist(left, right, "sqeuclidean"), 1e-9)
    assert_allclose(_kernels.manhattan_distances(left, right, 2), cdist(left, right, "cityblock"), 1e-9)
    assert_allclose(_kernels.squared_distances(left, left, 2), cdist(left, left, "sqeuclidean"), 1e-9)


@awkward.examples(40)
@given(
    awkward.generators,
    awkward.row_counts.filter(bool) | st.just(600),
    awkward.widths,
    st.booleans(),
    st.sampled_from([np.float32, np.float64]),
)
def test_add_terms(generator, m, d, manhattan, dtype):
    rows = generator.standard_normal((m, d))
    queries = np.r_[generator.standard_normal((60, d)), rows[:1]]
    jobs, expected = [], np.zeros((2, 61, 5))
    distances = cdist(queries, rows, "cityblock" if manhattan else "sqeuclidean")
    for asking in np.split(generator.permutation(61), [1, 8]):
        terms = []
        for machine in generator.integers(2, size=3).tolist():
            first, classes = int(generator.integers(m)), generator.permutation(5)[:3]
            weights = generator.standard_normal((3, generator.integers(1, m - first + 1))).astype(dtype)
            terms.append((machine, first, SimpleNamespace(coefficients=weights, classes=classes, rate=1 / d)))
            values = twins.decay(distances[asking, first : first + weights.shape[1]], machine, 1 / d, 1)
            expected[machine, asking[:, None], classes] += values @ weights.T
        jobs.append((asking, terms))
    scores, order = np.zeros(expected.shape), np.concatenate([asking for asking, _ in jobs])
    panels = _kernels.Panels(rows, dtype)
    _kernels.add_terms(scores, _kernels.Rows(queries[order]), panels, manhattan, [False, True], jobs, 2)
    assert_allclose(scores, expected, atol=1e-4 if dtype == np.float32 else 1e-11)


def test_rows_whose_products_overflow_are_still_measured():
    rows = np.array([[1e200, 0], [1e200, 3], [-1e200, 0]] * 4)
    assert_array_equal(_kernels.squared_distances(rows[:1], rows, 1), [[0, 9, np.inf] * 4])


@awkward.examples(30)
@given(awkward.generators, awkward.row_counts | st.just(16_390), st.booleans(), st.floats(1e-3, 1e3))
def test_decay(generator, n, root, rate):
    sq_distances = np.r_[0, np.inf, 1e300, generator.lognormal(0, 4, n)]
    expected = twins.decay(sq_distances, root, rate, 2.5)
    assert_allclose(_kernels.decay(sq_distances, root, rate, 2.5, 2), expected, 1e-13)
    _kernels.decay(sq_distances, root, rate, 2.5, 2, out=sq_distances)
    assert_allclose(sq_distances, expected, 1e-13)


@awkward.examples(25)
@given(awkward.generators, awkward.row_counts.filter(bool) | st.sampled_from([240, 300]))
def test_factor_in_place(generator, n):
    rows = generator.standard_normal((n, n // 2))
    matrix = rows @ rows.T + 1e-3 * np.eye(n)
    given = np.where(np.tri(n, k=-1), np.nan, matrix)
    assert _kernels.factor_in_place(given, 2)
    assert_allclose(given, np.where(np.tri(n, k=-1), np.nan, np.linalg.cholesky(matrix).T), atol=1e-7)
    # The kernel lifts the diagonal by a few roundings, which a nearly singular matrix magnifies in U alone.
    upper = np.triu(given)
    assert_allclose(upper.T @ upper, matrix, rtol=0, atol=1e-13 * matrix.max())
    place = generator.integers(n)
    for spoiled in (-1, np.nan):
        matrix[place, place] = spoiled
        assert not _kernels.factor_in_place(matrix.copy(), 2)


@awkward.examples(10)
@given(awkward.generators, st.integers(90, 400))
def test_factor_in_float32(generator, n):
    rows = generator.standard_normal((n, 3))
    matrix = np.exp(-4 * cdist(rows, rows, "sqeuclidean")) + 0.1 * np.eye(n)
    expected = np.linalg.cholesky(matrix).T
    assert _kernels.factor_in_place(matrix, 2, np.float32)
    assert_allclose(np.triu(matrix), expected, atol=1e-5)
