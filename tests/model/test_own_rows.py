"""A model owns its rows."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import samples
from mtlmnn import MultiTaskLMNNClassifier, MultiTaskLMNNClassifierCV, load, save

X, Y, _ = samples.tasks(n=60)


def read_only(array):
    array.flags.writeable = False
    return array


def over_a_buffer(_):
    buffer = bytearray(X.tobytes())
    return np.frombuffer(memoryview(buffer).toreadonly()).reshape(X.shape), np.frombuffer(buffer)


def mapped(path, mode):
    np.save(path / "X.npy", X)
    return np.load(path / "X.npy", mmap_mode=mode)


# Each gives what the fit gets, and an array through which that can be changed.
CHANGEABLE = {
    "array": lambda _: (own := X.copy(), own),
    "columns first": lambda _: (own := np.asfortranarray(X), own),
    "read-only view": lambda _: (read_only((own := X.copy())[:]), own),
    "pandas": lambda _: (pd.DataFrame(own := X.copy(), copy=False), own),
    "polars": lambda _: (
        pl.DataFrame(dict(zip("abcd", columns := X.T.copy(), strict=True))),
        columns,
    ),
    "read-only buffer view": over_a_buffer,
    "writable memmap": lambda path: (own := mapped(path, "r+"), own),
    "read-only memmap": lambda path: (mapped(path, "r"), np.load(path / "X.npy", mmap_mode="r+")),
}


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("make", CHANGEABLE.values(), ids=CHANGEABLE)
@pytest.mark.parametrize("method", ["fit", "partial_fit", "add_task", "search"])
def test_changing_x_afterwards_changes_no_model(make, method, tmp_path):
    def learned(rows):
        if method == "search":
            return MultiTaskLMNNClassifierCV(gamma0s=[1], gammas=[1], cv=2).fit(rows, Y, task="own")
        model = MultiTaskLMNNClassifier()
        return getattr(model.fit(rows, Y, task="old") if method == "add_task" else model, method)(
            rows, Y, task="own"
        )

    rows, handle = make(tmp_path)
    model, expected = learned(rows), learned(X).kneighbors(X, task="own")
    handle[...] = np.nan
    save(model, tmp_path / "model.npz")
    for own in (model, load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(own.kneighbors(X, task="own"), expected)


def shares(model, rows):
    return np.shares_memory(model._model.rows.whole(), rows)


@pytest.mark.parametrize("estimator", [MultiTaskLMNNClassifier, MultiTaskLMNNClassifierCV])
def test_the_caller_may_opt_out(estimator):
    assert shares(estimator(copy_X=False).fit(X, Y), X)
    assert not shares(estimator(copy_X=False).partial_fit(X, Y), X)
