from importlib.resources import files

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

from mtlmnn.datasets import load_isolet


@pytest.fixture(scope="module")
def isolet():
    return load_isolet()


def test_every_speaker_group_has_every_letter(isolet):
    assert isolet.data.shape == (7797, 169)
    assert isolet.data.dtype == np.float32
    assert np.bincount(isolet.task).tolist() == [0, 1560, 1560, 1560, 1558, 1559]
    for group in range(1, 6):
        assert np.unique(isolet.target[isolet.task == group]).tolist() == list(range(1, 27))


def test_columns_are_unwhitened_principal_components(isolet):
    X = isolet.data.astype(np.float64)
    variances = X.var(axis=0)
    np.testing.assert_allclose(X.mean(axis=0), 0, atol=1e-4)
    np.testing.assert_allclose(np.corrcoef(X.T), np.eye(169), atol=1e-3)
    assert np.all(np.diff(variances) < 0)
    assert variances[0] > 100 * variances[-1]


def test_labels_belong_to_their_rows(isolet):
    test = isolet.task == 5
    model = KNeighborsClassifier(3).fit(isolet.data[~test], isolet.target[~test])
    assert model.score(isolet.data[test], isolet.target[test]) > 0.85


def test_a_caller_cannot_change_what_the_next_one_gets(isolet):
    expected = isolet.data.copy()
    load_isolet().data[:] = 0
    np.testing.assert_array_equal(load_isolet().data, expected)


def test_the_file_is_small_and_credited(isolet):
    assert len((files("mtlmnn.datasets") / "isolet.npz").read_bytes()) < 3_000_000
    assert "Ron Cole and Mark Fanty" in isolet.DESCR
