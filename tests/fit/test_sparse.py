"""Wide sparse rows, which are never made dense."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

from interrupts import interrupt
from mtlmnn import (
    LMNN,
    MultiTaskLMNN,
    MultiTaskLMNNClassifier,
    MultiTaskLMNNClassifierCV,
    kneighbors,
    load,
    save,
)


def documents(seed=0, n=180, d=1500):
    """A third of each row's words are those of its class."""
    generator, y = np.random.default_rng(seed), np.arange(n) % 3
    words = np.hstack(
        [20 * y[:, None] + generator.integers(20, size=(n, 8)), generator.integers(d, size=(n, 16))]
    )
    values = generator.uniform(0.5, 1, words.size)
    return (
        sparse.csr_array((values, (np.arange(n).repeat(24), words.ravel())), (n, d)),
        y,
        np.arange(n) // 3 % 2,
    )


@pytest.fixture
def small_is_large(monkeypatch):
    monkeypatch.setattr("mtlmnn._data.sparse_rows.MAX_DENSE_CELLS", 0)
    return monkeypatch


@pytest.fixture
def in_a_range(small_is_large):
    small_is_large.setattr("mtlmnn._fit.plan._MAX_SPAN_SIZE", 0)


@pytest.mark.usefixtures("small_is_large")
@pytest.mark.parametrize("decision", ["vote", "energy"])
@pytest.mark.parametrize("weights", [{}, {"gamma0": np.inf, "gamma": np.inf}])
def test_few_rows_give_the_answers_of_dense_ones(weights, decision):
    (X, y, task), queries = documents(), documents(1)[0]
    model = MultiTaskLMNNClassifier(scale=None, decision=decision, **weights).fit(X, y, task=task)
    dense = clone(model).fit(X.toarray(), y, task=task)
    expected = dense.predict_proba(queries.toarray(), task=task)
    for fitted, asking in ((model, queries), (model, queries.toarray()), (dense, queries)):
        assert_allclose(fitted.predict_proba(asking, task=task), expected, atol=1e-6)


@pytest.mark.usefixtures("in_a_range")
@pytest.mark.parametrize(
    "settings", [{}, {"n_components": 8}, {"decision": "energy"}, {"early_stopping": True}]
)
def test_a_model_in_a_range_predicts_and_is_saved_whole(tmp_path, settings):
    (X, y, task), queries = documents(), documents(1)[0]
    model = MultiTaskLMNNClassifier(**settings).fit(X, y, task=task)
    assert model.score(queries, y, task=task) > 0.95
    mapped = model.transform(queries, task=1)
    assert mapped.shape == (180, settings.get("n_components", 1500))
    assert_allclose(mapped, queries @ model.get_components(1).T, atol=1e-9)
    save(model, tmp_path / "model")
    for copy in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.predict_proba(queries, task=task), model.predict_proba(queries, task=task))


@pytest.mark.usefixtures("in_a_range")
def test_updates_and_a_checkpoint(tmp_path):
    (X, y, task), more, queries = documents(), documents(1)[0], documents(2)[0]
    model, seen = MultiTaskLMNNClassifier(tol=0.02, checkpoint=tmp_path / "fit"), []
    interrupt(model, 1, X, y, task=task)

    def stop(record):
        seen.append(record["round"])
        return True

    model.set_params(callback=stop).fit(X, y, task=task)
    assert seen == [2]
    model.set_params(tol=0.2, checkpoint=None, callback=None).partial_fit(more, y, task=task).add_task(
        more, y + 3, task=2
    )
    assert model.score(queries, y, task=task) > 0.95
    assert model.score(queries, y + 3, task=2) > 0.95


@pytest.mark.usefixtures("in_a_range")
def test_the_other_estimators():
    (X, y, task), queries = documents(), documents(1)[0]
    assert MultiTaskLMNNClassifierCV(cv=2).fit(X, y, task=task).score(queries, y, task=task) > 0.95
    for model in (LMNN(n_components=4), MultiTaskLMNN(n_components=4)):
        _, nearest = kneighbors(model.fit(X, y).transform(X), model.transform(queries), 1)
        assert np.mean(y[nearest[:, 0]] == y) > 0.9


def test_no_dense_copy_is_made():
    X, y, task = documents(n=3000, d=30_000)
    tracemalloc.start()
    MultiTaskLMNNClassifier().fit(X, y, task=task).predict(X, task=task)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000 * 30_000 * 2


@pytest.mark.usefixtures("small_is_large")
def test_a_missing_value_is_named():
    X, y, _ = documents()
    X.data[X.indptr[7]] = np.nan
    with pytest.raises(ValueError, match=rf"row 7.*column {X.indices[X.indptr[7]]}"):
        MultiTaskLMNNClassifier().fit(X, y)
