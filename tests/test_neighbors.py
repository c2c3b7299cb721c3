import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import twins
from mtlmnn import kneighbors


@pytest.mark.parametrize("convert", [np.asarray, np.float32, np.ndarray.tolist, sparse.csr_matrix])
def test_distances_are_exact_and_ties_go_to_the_lower_row(convert):
    X, queries = np.split(np.random.default_rng(0).integers(0, 3, (330, 5)) + 10**6, [300])
    sq_distances, expected = twins.nearest(X, queries, 7)
    assert_array_equal(kneighbors(convert(X), convert(queries), 7), (np.sqrt(sq_distances), expected))


def test_no_queries():
    assert [part.shape for part in kneighbors(np.eye(3), np.empty((0, 3)), 2)] == [(0, 2)] * 2


@pytest.mark.parametrize("k", [0, 4, 1.0, True, None])
def test_k_must_be_a_count_of_rows(k):
    with pytest.raises(ValueError, match="from 1 to the 3 rows"):
        kneighbors(np.eye(3), np.eye(3), k)


def test_bad_queries_are_named():
    with pytest.raises(ValueError, match="3 columns, but the queries have 2"):
        kneighbors(np.eye(3), np.eye(2), 1)
    with pytest.raises(ValueError, match="queries contains NaN in row 0, column 1"):
        kneighbors(np.eye(2), [[0, np.nan]], 1)
