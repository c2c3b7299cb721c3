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
