import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mtlmnn import alignment, idealize


def squared_distances(K):
    return K.diagonal() + K.diagonal()[:, None] - 2 * K


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from("abcd"), min_size=2, max_size=15), st.floats(0.01, 100), st.integers(0, 99))
def test_idealizing_parts_only_the_classes_and_raises_the_alignment(y, margin, seed):
    X = np.random.default_rng(seed).normal(size=(len(y), 3))
    K = X @ X.T
    result = idealize(K, y, margin)
    np.testing.assert_array_equal(K, X @ X.T)
    apart = np.array(y)[:, None] != np.array(y)
    np.testing.assert_allclose(squared_distances(result) - squared_distances(K), margin * apart, atol=1e-9)
    assert np.linalg.eigvalsh(result)[0] > -1e-9
    assert alignment(K, y) < alignment(result, y) <= 1


@pytest.mark.parametrize("unit", [1e-200, 1, 1e90])
def test_alignment_by_hand(unit):
    assert alignment(unit * np.eye(3), [0, 0, 1]) == pytest.approx(3 / np.sqrt(3 * 5))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: alignment(np.ones((2, 3)), [0, 1]), "square"),
        (lambda: alignment(np.eye(3), [0, 1]), "K's 3 rows"),
        (lambda: alignment(np.eye(2), ["a", None]), "missing .* row 1"),
        (lambda: alignment(np.zeros((2, 2)), [0, 1]), "all zeros"),
        (lambda: idealize([[1, np.nan], [0, 1]], [0, 1], 1), "NaN in row 0, column 1"),
        (lambda: idealize(np.eye(2), [0, 1], -1), "margin"),
        (lambda: idealize(np.eye(2), [0, 1], np.nan), "margin"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
