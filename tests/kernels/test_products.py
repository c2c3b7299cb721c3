import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import awkward
import twins
from mtlmnn._kernels import Rows, Sparse, multiply
from mtlmnn._knn.sparse import SparsePoints

pytestmark = pytest.mark.usefixtures("build")


def small_integers(generator, *shape, share=1.0):
    """Their products are exact in either precision."""
    return generator.integers(-3, 4, shape) * (generator.random(shape) < share) * 1.0


@awkward.examples(40)
@given(
    awkward.generators,
    awkward.row_counts | st.just(1100),
    awkward.widths | st.just(700),
    awkward.widths,
    awkward.layouts,
    st.tuples(awkward.dtypes, awkward.dtypes, awkward.dtypes),
    st.booleans(),
)
def test_multiply(generator, n, d, m, layout, dtypes, transposed):
    table = awkward.laid_out(small_integers(generator, n + 2, d).astype(dtypes[0]), layout)
    index, centre = generator.permutation(n + 2)[:n].astype(np.intp), small_integers(generator, d)
    left = (table[index] - centre).T if transposed else table[index] - centre
    right, padded = small_integers(generator, left.shape[1], m), np.full((len(left), m + 3), 0.5, dtypes[1])
    multiply([(Rows(table, index, centre), right, padded[:, 1:-2])], 3, dtypes[2], transposed)
    assert_array_equal(padded, np.pad(left @ right, ((0, 0), (1, 2)), constant_values=0.5))


@awkward.examples(30)
@given(awkward.generators, awkward.row_counts, awkward.widths, awkward.widths, awkward.dtypes)
def test_sparse_times_dense(generator, n, d, m, dtype):
    left, right = small_integers(generator, n, d, share=0.2), small_integers(generator, d, m)
    assert_array_equal(Sparse(sparse.csr_array(left)).times(right, np.ones((n, m), dtype), 3), left @ right)


@awkward.examples(30)
@given(awkward.generators, awkward.row_counts, awkward.widths, st.integers(0, 3), st.sampled_from([0, 1e9]))
def test_nearest_sparse_rows(generator, n, d, n_dense, offset):
    rows, queries = (small_integers(generator, count, n_dense + d, share=0.3) for count in (n + 1, 9))
    rows[:, -1] += offset  # which would cancel in a sum of norms
    queries[:, -1] += offset
    spans = np.sort(generator.integers(0, n + 2, (9, 4), np.int32))
    points, asking = (SparsePoints(X[:, :n_dense], sparse.csr_array(X[:, n_dense:])) for X in (rows, queries))
    sq_distances, found = points.nearest(asking, spans, 4, 1e-12, 2)
    expected = twins.nearest(rows, queries, 4, spans)
    assert_allclose(sq_distances, expected[0], 1e-12)
    assert_array_equal(found, expected[1])


def test_shapes_that_do_not_match_are_refused():
    left = np.ones((4, 3))
    for right, out in ((np.ones((2, 5)), np.ones((4, 5))), (np.ones((3, 5)), np.ones((5, 4)).T)):
        with pytest.raises(ValueError, match="shape"):
            multiply([(Rows(left), right, out)], 1)
        with pytest.raises(ValueError, match="shape"):
            Sparse(sparse.csr_array(left)).times(right, out, 1)
