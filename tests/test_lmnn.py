"""LMNN, used as metric-learn's class is."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import plain
import samples
from mtlmnn import LMNN


def test_a_metric_learn_script():
    X, y = load_iris(return_X_y=True)
    lmnn = LMNN(init="pca", n_neighbors=5, min_iter=10, learn_rate=1e-6, convergence_tol=1e-4, random_state=0)
    assert cross_val_score(make_pipeline(lmnn, KNeighborsClassifier()), X, y, cv=3).mean() > 0.93
    L = lmnn.fit(X, y).components_
    assert lmnn.n_iter_ >= 1
    assert_allclose(lmnn.transform(X), X @ L.T, atol=1e-12)
    assert_allclose(lmnn.get_mahalanobis_matrix(), L.T @ L, atol=1e-10)

    pairs = np.stack([X[:20], X[60:80]], axis=1)
    distances = np.linalg.norm((X[:20] - X[60:80]) @ L.T, axis=1)
    assert_allclose(lmnn.pair_distance(pairs), distances)
    assert_allclose(lmnn.pair_score(pairs.tolist()), -distances)
    with pytest.warns(FutureWarning, match="pair_distance"):
        assert_allclose(lmnn.score_pairs(pairs), distances)
    with pytest.raises(ValueError, match=r"\(n, 2, 4\)"):
        lmnn.pair_distance(X)

    metric = pickle.loads(pickle.dumps(lmnn.get_metric()))
    assert_allclose([metric(X[0], X[60]), metric(X[0], X[60], squared=True) ** 0.5], distances[0])
    assert KNeighborsClassifier(metric=metric).fit(X[::3], y[::3]).score(X[1::9], y[1::9]) > 0.85
    assert_array_equal(pickle.loads(pickle.dumps(lmnn)).transform(X), lmnn.transform(X))


def test_regularization_weighs_the_pull():
    X, y, _ = samples.tasks()
    model = LMNN(regularization=0.8, **plain.AS_STATED).fit(X, y)
    loss = plain.loss(X, y, 0 * y, [model.get_mahalanobis_matrix()], model.target_neighbors_, 0.2 / 0.8)
    assert model.objective_ == pytest.approx(loss, rel=1e-9)


def test_k_is_the_old_name_of_n_neighbors():
    with pytest.warns(FutureWarning, match="n_neighbors"):
        assert LMNN(k=5).fit(*samples.tasks()[:2]).target_neighbors_.shape == (120, 5)


@pytest.mark.parametrize("as_function", [False, True])
def test_a_preprocessor_looks_rows_up(as_function):
    X, y, _ = samples.tasks()
    model = LMNN(preprocessor=X.__getitem__ if as_function else X).fit(np.arange(120), y)
    direct = LMNN().fit(X, y)
    assert_array_equal(model.transform([3, 1]), direct.transform(X[[3, 1]]))
    assert_array_equal(model.transform(X), direct.transform(X))
    assert_array_equal(model.pair_distance([[0, 5], [2, 7]]), direct.pair_distance(X[[[0, 5], [2, 7]]]))


@pytest.mark.parametrize("shape", [(120, 4), (12, 20)])
@pytest.mark.parametrize("init", ["auto", "pca", "lda", "identity", "random", "array"])
def test_every_init_works_with_n_components(shape, init):
    X, y, _ = samples.tasks(0, *shape)
    model = LMNN(np.eye(2, shape[1]) if init == "array" else init, n_components=2).fit(X, y)
    assert model.components_.shape == (2, shape[1])
    assert model.dual_gap_ <= model.tol


def test_an_init_of_the_wrong_shape_is_refused():
    with pytest.raises(ValueError, match=r"init must have shape.*\(4, 4\)"):
        LMNN(np.eye(3)).fit(*samples.tasks()[:2])


def test_a_later_n_neighbors_replaces_k():
    X, y, _ = samples.tasks()
    assert LMNN(k=5).set_params(n_neighbors=2).fit(X, y).target_neighbors_.shape[1] == 2
    with pytest.warns(FutureWarning):
        assert LMNN().set_params(n_neighbors=2, k=4).fit(X, y).target_neighbors_.shape[1] == 4


def test_metric_learns_fitted_attributes():
    X, y, _ = samples.tasks()
    assert not hasattr(LMNN(), "preprocessor_")
    assert LMNN().fit(X, y).preprocessor_ is None
    model = pickle.loads(pickle.dumps(LMNN(preprocessor=X).fit(np.arange(120), y + 5)))
    assert model.labels_.tolist() == [0, 1, 2]
    assert_array_equal(model.preprocessor_([3, 1]), X[[3, 1]])


def test_what_metric_learn_takes_and_we_refuse():
    X, y, _ = samples.tasks()
    with pytest.raises(ValueError, match="regularization"):
        LMNN(regularization=1).fit(X, y)
    with pytest.raises(ValueError, match="continuous"):
        LMNN().fit(X, y / 2)
