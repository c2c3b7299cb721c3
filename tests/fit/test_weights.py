"""Copies are weights, and weights count in the loss, the vote and the search for settings."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import get_scorer, recall_score
from sklearn.model_selection import cross_validate

import awkward
import plain
import samples
from interrupts import interrupt
from mtlmnn import LMNN, MultiTaskLMNN, MultiTaskLMNNClassifier, MultiTaskLMNNClassifierCV, load, save
from mtlmnn._knn.task_rows import TaskRows
from mtlmnn._solver.shards.shard import sample_anchors

EUCLIDEAN = {"gamma0": np.inf, "gamma": np.inf}
QUERIES = samples.tasks(1, n=30)[0]


def assert_same_answers(model, other, task=0):
    assert_allclose(model.transform(QUERIES, task=task), other.transform(QUERIES, task=task), rtol=1e-9)
    assert_allclose(
        model.predict_proba(QUERIES, task=task), other.predict_proba(QUERIES, task=task), atol=1e-9
    )


def test_copies_of_every_row_change_nothing_that_is_learned():
    X, y, task = samples.tasks()
    once = MultiTaskLMNNClassifier(decision="energy").fit(X, y, task=task)
    often = clone(once).fit(np.tile(X, (5, 1)), np.tile(y, 5), task=np.tile(task, 5))
    assert_same_answers(often, once)
    assert (often.objective_, often.n_anchors_, often.sampled_) == (once.objective_, 120, False)
    assert_array_equal(often.target_neighbors_, np.tile(once.target_neighbors_, (5, 1)))
    assert_array_equal(often.kneighbors(X[:1], task=task[0], return_distance=False), [[0, 120, 240]])
    assert_same_answers(often.set_params(decision="vote"), once.set_params(decision="vote"))


def test_the_stated_problem_and_given_targets_keep_copies_as_targets():
    X, y, task = (np.repeat(array, 2, axis=0) for array in samples.tasks(n=40))
    model = MultiTaskLMNN(**plain.AS_STATED).fit(X, y, task=task)
    assert_array_equal(model.target_neighbors_[:, 0], np.arange(80) ^ 1)
    assert model.objective_ == pytest.approx(plain.objective(model, X, y, task), rel=1e-9)
    given = MultiTaskLMNN().fit(X, y, task=task, target_neighbors=model.target_neighbors_)
    assert_array_equal(given.target_neighbors_, model.target_neighbors_)


def test_given_targets_of_weighted_wide_rows_stay():
    X, y, task = samples.tasks(n=24, d=30)
    targets = plain.targets(X[:, :2], y, task, 2)
    model = MultiTaskLMNN().fit(X, y, task=task, sample_weight=1 + np.arange(24), target_neighbors=targets)
    assert_array_equal(model.target_neighbors_, targets)


def test_equal_rows_of_another_class_or_task_are_no_copies():
    X, y, _ = samples.tasks(n=30)
    model = MultiTaskLMNN().fit(np.tile(X, (4, 1)), np.r_[y, y, y + 1, y], task=np.repeat([0, 0, 0, 1], 30))
    assert model.n_anchors_ == 90
    labels = np.c_[np.r_[y, y], np.r_[y, y + 1]]
    model = MultiTaskLMNN().fit(np.tile(X, (2, 1)), labels)
    assert model.n_anchors_ == 90
    for column, table in zip(labels.T, model.target_neighbors_, strict=True):
        assert (column[table] == column[:, None]).all()
        assert (table % 30 != np.arange(60)[:, None] % 30).all()


def test_the_certificate_covers_distinct_rows_with_weights_that_average_one():
    X, y, task = samples.tasks(n=60)
    counts = np.arange(60) % 3 + 1
    counts[0] = 1000  # which counts as ten times the next heaviest of its class
    rows = np.r_[:60, np.repeat(np.arange(60), counts - 1)]
    model = MultiTaskLMNN(scale=None).fit(X[rows], y[rows], task=task[rows])
    counts[0] = 10 * counts[1:][(y[1:] == y[0]) & (task[1:] == task[0])].max()
    model.target_neighbors_ = model.target_neighbors_[:60]
    assert model.objective_ == pytest.approx(
        plain.objective(model, X, y, task, weight=counts / counts.mean())
    )


@awkward.examples(20)
@given(
    awkward.generators,
    st.fixed_dictionaries(
        {
            "decision": st.sampled_from(["vote", "distance", "energy"]),
            "reference": st.sampled_from(["own", "pooled"]),
            "n_voters": st.integers(1, 9),
            "max_anchors": st.sampled_from([None, 40]),
            "n_components": st.sampled_from([None, 2]),
        }
    ),
)
def test_a_whole_weight_is_that_many_copies(generator, settings):
    X, y, task = samples.tasks()
    weights = generator.integers(0, 5, 120)
    rows = np.repeat(np.arange(120), weights)
    model = MultiTaskLMNNClassifier(**settings)
    assert_same_answers(
        clone(model).fit(X, y, task=task, sample_weight=weights), model.fit(X[rows], y[rows], task=task[rows])
    )


@pytest.mark.parametrize("size", [1, 1e-4])
def test_even_weights_up_to_one_are_no_weights(size):
    X, y, task = samples.tasks()
    model = MultiTaskLMNNClassifier()
    assert_same_answers(
        clone(model).fit(X, y, task=task, sample_weight=[size] * 120), model.fit(X, y, task=task)
    )


def test_each_row_fills_its_weight_of_the_places():
    X, y = np.arange(6.0)[:, None], list("aabcab")
    model = MultiTaskLMNNClassifier(**EUCLIDEAN).fit(X, y, sample_weight=[0.25, 0, 0.5, 1, 5, 9])
    assert_allclose(model.predict_proba([[-1]]), [[1.5 / 3, 0.5 / 3, 1 / 3]])
    assert_array_equal(model.kneighbors(n_neighbors=1, return_distance=False).ravel(), [2, -1, 3, 2, 3, 4])


def test_balanced_weights_are_taken_within_each_task():
    X, y, task = samples.tasks(n=200, n_classes=2)
    y = np.where(np.arange(200) % 5, task, 1 - task)
    given = np.random.default_rng(0).uniform(1, 2, 200)
    by_task, by_class = (pd.Series(given).groupby(keys).transform("sum") for keys in ([task], [task, y]))
    model = MultiTaskLMNNClassifier(**plain.AS_STATED, class_weight="balanced")
    model.fit(X, y, task=task, sample_weight=given)
    weights = (given * by_task / by_class / 2).to_numpy()
    assert model.objective_ == pytest.approx(plain.objective(model, X, y, task, weight=weights), rel=1e-9)


def test_a_mapping_names_classes_or_tasks():
    X, y, task = samples.tasks()
    names = np.array(["ash", "elm", "oak"])[y]
    for mapping, weights in [({"elm": 4}, 1 + 3 * (y == 1)), ({1: {"oak": 0}}, (task != 1) | (y != 2))]:
        model = MultiTaskLMNNClassifier(class_weight=mapping).fit(X, names, task=task)
        assert_same_answers(
            model, MultiTaskLMNNClassifier().fit(X, names, task=task, sample_weight=weights), 1
        )


@pytest.mark.parametrize(
    "model",
    [
        *(MultiTaskLMNNClassifier(decision=decision) for decision in ("vote", "distance", "energy")),
        MultiTaskLMNNClassifierCV(cv=2, gamma0s=[20], gammas=[30]),
    ],
    ids=str,
)
def test_balancing_finds_a_rare_class(model):
    y = np.arange(2000) % 20 == 0
    X = np.random.default_rng(0).normal(size=(2000, 3)) + 0.9 * y[:, None]
    plain_recall, balanced = (
        recall_score(y[600:], model.set_params(class_weight=weights).fit(X[:600], y[:600]).predict(X[600:]))
        for weights in (None, "balanced")
    )
    assert balanced > plain_recall + 0.1


def test_batches_and_new_tasks_keep_their_weights(tmp_path):
    X, y, task = samples.tasks()
    weights = np.arange(120) % 4

    def grown(arguments):
        model = MultiTaskLMNNClassifier()
        model.partial_fit(X[:40], y[:40], task=task[:40]).partial_fit(**arguments(np.r_[40:80], task))
        save(model, tmp_path / "model.npz")
        model = pickle.loads(pickle.dumps(load(tmp_path / "model.npz")))
        return model.add_task(**arguments(np.r_[80:120], np.full(120, -1)))

    def copied(rows, task):
        rows = np.repeat(rows, weights[rows])
        return {"X": X[rows], "y": y[rows], "task": task[rows]}

    weighted = grown(
        lambda rows, task: {"X": X[rows], "y": y[rows], "task": task[rows], "sample_weight": weights[rows]}
    )
    for name in (-1, 0, 1):
        assert_same_answers(weighted, grown(copied), name)


def test_partial_fit_balances_all_rows_so_far():
    X, y, task = (
        array[np.argsort(samples.tasks(n=60)[1] == 0)][:45] for array in samples.tasks(n=60, n_tasks=1)
    )
    model = MultiTaskLMNN(**plain.AS_STATED, class_weight="balanced")
    model.partial_fit(X[:30], y[:30]).partial_fit(X[30:], y[30:])
    weights = 15 / np.bincount(y)[y]
    assert model.objective_ == pytest.approx(plain.objective(model, X, y, task, weight=weights), rel=1e-9)


def test_weights_apply_to_every_column_of_y():
    X, y, task = samples.tasks()
    labels, weights = np.c_[y, np.where(y, task, np.nan)], np.arange(120) % 3
    rows = np.repeat(np.arange(120), weights)
    weighted = MultiTaskLMNNClassifier().fit(X, labels, sample_weight=weights)
    assert_same_answers(weighted, MultiTaskLMNNClassifier().fit(X[rows], labels[rows]), task=1)


def test_a_sample_of_anchors_is_unbiased_and_has_the_heavy_rows():
    weights = np.r_[np.linspace(0.5, 2, 39), 100]
    task, totals = TaskRows.from_labels(np.arange(40), np.arange(40) // 20, weights), np.zeros(40)
    for seed in range(2000):
        anchors, stands_for = sample_anchors(task, 16, seed)
        assert (len(anchors), anchors[-1]) == (16, 39)
        totals[anchors] += stands_for
    assert_allclose(totals / 2000, weights, rtol=0.15)


@pytest.mark.parametrize("scoring", [None, "accuracy"])
def test_validation_is_weighted(scoring):
    X, y, _ = samples.tasks(separation=0.5)
    model = MultiTaskLMNNClassifier(class_weight={0: 1, 1: 2, 2: 5}, tol=1, retarget=0, scoring=scoring)
    expected = model.fit(X[:80], y[:80]).score(X[80:], y[80:], np.array([1, 2, 5])[y[80:]])
    model.set_params(early_stopping=True).fit(X[:80], y[:80], X_val=X[80:], y_val=y[80:])
    assert model.history_[0]["validation_score"] == pytest.approx(expected)


@pytest.mark.parametrize(
    "model",
    [
        MultiTaskLMNNClassifierCV(gamma0s=[20], gammas=[30], cv=2, scoring="accuracy"),
        MultiTaskLMNNClassifier(early_stopping=True),
    ],
    ids=str,
)
def test_no_row_is_validated_against_its_own_copy(model):
    X, y = samples.tasks()[0].repeat(4, axis=0), np.random.default_rng(0).integers(2, size=120).repeat(4)
    model.fit(X, y)
    assert (model.best_score_ if hasattr(model, "cv") else model.history_[0]["validation_score"]) < 0.75
    with pytest.raises(ValueError, match="no rows to validate on"):
        model.fit(X[[0, 4] * 10], [0, 1] * 10)


def test_validation_rows_that_are_given_weigh_the_mean():
    X, y, _ = samples.tasks()
    model, held = MultiTaskLMNNClassifier(early_stopping=True), {"X_val": X[80:], "y_val": y[80:]}
    assert_same_answers(
        clone(model).fit(X[:80], y[:80], sample_weight=0.01, **held), model.fit(X[:80], y[:80], **held)
    )


def test_weights_that_are_routed_to_a_scorer_alone_still_pass():
    X, y, _ = samples.tasks()
    with sklearn.config_context(enable_metadata_routing=True):
        scorer = get_scorer("accuracy").set_score_request(sample_weight=True)
        params = {"sample_weight": 1.0 + 9 * (y == 0)}
        ignoring = MultiTaskLMNNClassifier().set_fit_request(sample_weight=False)
        asking = clone(ignoring).set_fit_request(sample_weight=True)
        fits = [
            cross_validate(model, X, y, scoring=scorer, params=params, cv=2, return_estimator=True)[
                "estimator"
            ][0]
            for model in (ignoring, asking)
        ]
    assert fits[0].objective_ != fits[1].objective_


def test_other_weights_do_not_take_up_a_checkpoint(tmp_path):
    X, y, _ = samples.tasks()
    model = LMNN(tol=0, checkpoint=tmp_path / "job.npz")
    interrupt(model, 1, X, y)
    with pytest.raises(ValueError, match="other data"):
        model.fit(X, y, sample_weight=1 + y)


@pytest.mark.parametrize(
    ("sample_weight", "class_weight", "message"),
    [
        ([1, 1, -1, 1], None, "is -1 in row 2"),
        ([1, np.nan, 1, 1], None, "is nan in row 1"),
        ([np.inf, 1, 1, 1], None, "is inf in row 0"),
        ([1, 1], None, "each of 4 rows"),
        (list("abcd"), None, "must hold numbers"),
        ([0] * 4, None, "zero in every"),
        (None, {0: 0, 1: 0}, "every row with a weight of zero"),
        (None, {"1": 3}, "names the class '1'"),
        (None, {"north": {1: 3}}, "names the task 'north'"),
        (None, {1: -3}, "the weight -3"),
        (None, "even", "class_weight"),
    ],
)
def test_bad_weights_are_named(sample_weight, class_weight, message):
    with pytest.raises(ValueError, match=message):
        MultiTaskLMNN(class_weight=class_weight).fit(np.eye(4), [0, 0, 1, 1], sample_weight=sample_weight)
