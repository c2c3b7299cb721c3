"""Small forms of `bench.sweeps`, and the other settings in which defaults must stay right."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from sklearn.datasets import load_digits, load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import awkward
import samples
from mtlmnn import MultiTaskLMNN, MultiTaskLMNNClassifier, MultiTaskLMNNClassifierCV
from mtlmnn._data.class_support import ClassSupport
from mtlmnn._data.reading import read_dataset
from mtlmnn._rules import kernel_ridge

QUICK = {"gamma0s": [np.inf], "gammas": [np.inf], "diagonal": 0, "scale": "standard"}
EUCLIDEAN = {"gamma0": np.inf, "gamma": np.inf}
DIGITS, DIGIT = (
    values[np.random.default_rng(0).permutation(1797)] for values in load_digits(return_X_y=True)
)


def classes(generator, n, n_classes, shares=None):
    y = generator.choice(n_classes, n, p=shares)
    return generator.normal(size=(n, 6)) + 1.5 * generator.normal(size=(n_classes, 6))[y], y


@pytest.mark.parametrize(
    ("task_rows", "n_classes", "shares"),
    [(2, 10, None), (5, 60, None), (100, 2, None), (10, 2, [0.94, 0.06])],
)
def test_alike_tasks_of_any_size_get_right_answers_and_a_true_score(task_rows, n_classes, shares):
    generator = np.random.default_rng(1)
    (X, new), (y, truth) = (np.split(own, [300]) for own in classes(generator, 2300, n_classes, shares))
    task, asked = np.arange(300) // task_rows, np.arange(2000) % (300 // task_rows)
    model = MultiTaskLMNNClassifierCV(**QUICK).fit(X, y, task=task)
    without = MultiTaskLMNNClassifierCV(**QUICK).fit(X, y)
    assert model.score(new, truth, task=asked) > without.score(new, truth) - 0.02

    proba, is_true = model.predict_proba(new, task=asked), truth[:, None] == model.classes_
    brier = np.square(proba - is_true).sum(axis=1) + ~is_true.any(axis=1)
    assert abs(model.best_score_ + brier.mean()) < 3 * brier.std() / np.sqrt(300)
    assert_allclose(proba.mean(axis=0), is_true.mean(axis=0), atol=0.05)
    logistic = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, y).predict_proba(new)
    assert -np.log(proba[is_true]).mean() < -1.3 * np.log(logistic[is_true]).mean()
    assert 0.02 < np.mean(model.score_samples(new, task=asked) < 0.05) < 0.075


def test_noise_scores_as_chance_in_tiny_tasks():
    generator = np.random.default_rng(0)
    X, y = generator.normal(size=(400, 4)), generator.integers(8, size=400)
    model = MultiTaskLMNNClassifierCV(scoring="accuracy", **QUICK).fit(X, y, task=np.arange(400) // 4)
    assert model.best_score_ < 0.19


@pytest.mark.parametrize("named", [False, True])
def test_repeated_measures_neither_flatter_nor_turn_new_people_away(named):
    # Only `groups` can tell that such loose readings belong together.
    X, y, who = samples.repeated_measures(0, 150, 4, noise=0.4 if named else 0.15)
    new, truth, _ = samples.repeated_measures(1, 1500, 1, noise=0.4 if named else 0.15)
    groups = who if named else None
    model = pickle.loads(pickle.dumps(MultiTaskLMNNClassifierCV(**QUICK).fit(X, y, groups=groups)))
    assert abs(model.predict_proba(new).max(axis=1).mean() - model.score(new, truth)) < 0.06
    assert 0.025 < np.mean(model.score_samples(new) < 0.05) < 0.075
    stopped = MultiTaskLMNNClassifier(early_stopping=True).fit(X, y, groups=groups)
    is_held = stopped.target_neighbors_[:, 0] < 0
    assert np.isin(who[is_held], who[~is_held]).mean() < 0.1


def test_further_readings_of_known_people_get_their_classes_though_new_people_cannot():
    X, _, who = samples.repeated_measures(0, 60, 8, noise=0.1)
    y = np.random.default_rng(0).integers(4, size=60)[who]
    model = MultiTaskLMNNClassifierCV(**QUICK).fit(X[:360], y[:360])
    assert model.best_score_ < -0.6 and model.score(X[360:], y[360:]) > 0.9
    assert model.predict_proba(samples.repeated_measures(1, 500, 1)[0]).max(axis=1).mean() < 0.5
    same = MultiTaskLMNNClassifier(**model.best_params_, scale="standard").fit(X[:360], y[:360])
    assert_array_equal(same.predict_proba(X), model.predict_proba(X))


def test_few_rows_give_humble_probabilities():
    (X, y), losses = load_wine(return_X_y=True), []
    for generator in map(np.random.default_rng, range(3)):
        train = np.concatenate([generator.permutation(np.flatnonzero(y == own))[:8] for own in range(3)])
        own, rival = (
            model.fit(X[train], y[train]).predict_proba(np.delete(X, train, axis=0))
            for model in (MultiTaskLMNNClassifierCV(), make_pipeline(StandardScaler(), LogisticRegression()))
        )
        assert np.mean(own > 0.999) < 0.01
        losses.append([log_loss(np.delete(y, train), proba) for proba in (own, rival)])
    assert np.divide(*np.mean(losses, axis=0)) < 1.3


@pytest.mark.parametrize("scoring", [None, "neg_log_loss", "roc_auc_ovr"])
def test_a_class_of_one_row_is_found(scoring):
    generator = np.random.default_rng(0)
    y, truth = np.r_[np.repeat(range(4), 20), range(4, 8)], np.repeat(range(4, 8), 30)
    centres = 3 * generator.normal(size=(8, 12))
    X, new = (centres[own] + generator.normal(size=(len(own), 12)) for own in (y, truth))
    model = MultiTaskLMNNClassifierCV(scoring=scoring, **QUICK).fit(X, y)
    assert model.score(new, truth) > 0.8
    assert model.best_score_ > {None: -0.15, "neg_log_loss": -0.3, "roc_auc_ovr": 0.95}[scoring]


@awkward.examples(25)
@given(awkward.generators, st.integers(2, 30), st.integers(3, 100), st.integers(20, 60))
def test_tasks_share_their_classes_as_far_as_their_sizes_allow(generator, task_rows, n_classes, n_tasks):
    task = np.repeat(np.arange(n_tasks), task_rows)
    y = generator.integers(n_classes, size=len(task))

    def support_of_the_next_rows(y):
        labels = read_dataset(MultiTaskLMNNClassifier(), np.zeros((len(y), 1)), y, task, reset=True).labels
        support = np.array(list(map(ClassSupport(labels).of_task, range(n_tasks))))
        support[task, labels.codes] = 1
        return support

    assert support_of_the_next_rows(y).mean() > 0.6
    private = support_of_the_next_rows(3 * task + y % 3)
    assert private[private < 1].max(initial=0) < (0.2 if task_rows < 6 else 0.01)


def test_repeats_are_no_evidence_that_a_task_lacks_a_class():
    generator, who = np.random.default_rng(0), np.repeat(np.arange(80), 15)
    X, y = classes(generator, 80, 10)
    model = MultiTaskLMNNClassifier(decision="soft", borrow=1, **EUCLIDEAN)
    model.fit(X[who] + 0.02 * generator.normal(size=(1200, 6)), y[who], task=who % 8)
    for task in range(8):
        assert np.mean(model.predict(X, task=task) == y) > 0.95


@pytest.mark.parametrize(("borrow", "n_tasks"), [(1, 1), (0, 1), (0.5, 2)])
def test_rows_past_a_machines_exact_limit_only_help(borrow, n_tasks, monkeypatch):
    monkeypatch.setattr(kernel_ridge, "MAX_EXACT_ROWS", 512)
    generator = np.random.default_rng(0)
    cluster = generator.integers(120, size=4000)
    X, y = generator.normal(size=(120, 10))[cluster] + 0.3 * generator.normal(size=(4000, 10)), cluster % 10
    model = MultiTaskLMNNClassifier(decision="laplace", borrow=borrow, ridge=0.003, **EUCLIDEAN)
    task = np.arange(4000) % n_tasks
    scores = [
        model.fit(X[:n], y[:n], task=task[:n]).score(X[2000:], y[2000:], task=task[2000:])
        for n in (512, 520, 600, 2000)
    ]
    assert np.diff(scores).min() > -0.01


@pytest.mark.parametrize("decision", ["vote", "energy", "soft", "laplace"])
def test_a_tasks_first_labels_do_no_harm(decision):
    model = MultiTaskLMNNClassifier(decision=decision, unseen_task="shared")
    model.fit(DIGITS[:500], DIGIT[:500], task=np.arange(500) % 2)
    before = model.score(DIGITS[1200:], DIGIT[1200:], task="new")
    for rows in (500 + np.flatnonzero(DIGIT[500:] == 3)[:5], *(np.r_[500 : 500 + n] for n in (1, 5, 20, 60))):
        added = pickle.loads(pickle.dumps(model)).add_task(DIGITS[rows], DIGIT[rows], task=2)
        assert added.score(DIGITS[1200:], DIGIT[1200:], task=2) > before - 0.03
    assert added.set_params(reference="own").score(DIGITS[1200:], DIGIT[1200:], task=2) < before - 0.03


@pytest.mark.parametrize("relabel", [lambda y, task: (y + task) % 10, lambda y, task: y + 10 * task])
def test_unlike_tasks_keep_to_their_own_rows(relabel):
    task = np.arange(1797) % 3
    auto, own = (
        MultiTaskLMNNClassifier(reference=reference)
        .fit(DIGITS[:90], relabel(DIGIT, task)[:90], task=task[:90])
        .predict(DIGITS, task=task)
        for reference in ("auto", "own")
    )
    assert_array_equal(auto, own)


def test_a_new_task_is_not_misled_by_what_holds_only_within_tasks():
    generator, task = np.random.default_rng(0), np.arange(1600) // 100
    X, y = classes(generator, 1600, 4)
    # Within a task these columns give the class away, but in another way in each.
    X = np.c_[X, generator.normal(size=(16, 4, 2))[task, y] + 0.02 * generator.normal(size=(1600, 2))]
    learned, euclidean = (
        MultiTaskLMNNClassifier(unseen_task="shared", **settings).fit(X[:600], y[:600], task=task[:600])
        for settings in ({}, EUCLIDEAN)
    )
    least = euclidean.score(X[600:], y[600:], task=-1) - 0.02
    assert learned.score(X[600:], y[600:], task=-1) > least
    assert learned.set_params(reference="own").score(X[600:], y[600:], task=-1) < least


@pytest.mark.parametrize("columns", [slice(0, 2), slice(None)])
def test_long_tails_are_drawn_in(columns):
    X, y = classes(np.random.default_rng(0), 1500, 4)
    skewed = X.copy()
    skewed[:, columns] = np.exp(X[:, columns])
    ideal, found = (
        MultiTaskLMNNClassifier().fit(A[:500], y[:500]).score(A[500:], y[500:]) for A in (X, skewed)
    )
    assert found > ideal - 0.03


@pytest.mark.filterwarnings("ignore:Some cells look like a code")
@pytest.mark.parametrize("scale", ["auto", "rank"])
@pytest.mark.parametrize("update", ["fit", "partial_fit", "add_task"])
def test_a_code_for_a_gap_is_filled_in_queries_too(scale, update):
    X, y = classes(np.random.default_rng(0), 400, 3)
    train, coded, filled = X[:200].copy(), X[200:].copy(), X[200:].copy()
    train[100::20, 2] = coded[:, 2] = -9999
    model = MultiTaskLMNNClassifier(scale=scale).fit(train[:100], y[:100], task=0)
    getattr(model, update)(train[100:], y[100:200], task=1)
    filled[:, 2] = np.median(X[:200, 2])
    model = pickle.loads(pickle.dumps(model))
    assert model.score(coded, y[200:], task=1) > model.score(filled, y[200:], task=1) - 0.03
    assert np.ptp(model.transform_columns(train)[:, 2]) < 20


def test_one_wild_cell_does_not_decide_an_answer():
    X, y = samples.one_telling_column(0, 400, 0, noise=1)
    model, wild = MultiTaskLMNNClassifier().fit(X[:200], y[:200]), X[200:].copy()
    wild[:, 3] = 1e7
    assert model.score(wild, y[200:]) > 0.9
    assert model.score_samples(wild).max() < 0.01


@pytest.mark.parametrize("decision", ["vote", "distance", "energy"])
def test_survey_weights_in_the_thousands_do_no_harm(decision):
    X, y, _ = samples.tasks(n=3000, separation=0.7)
    weights = np.random.default_rng(0).uniform(0.5, 1.5, 600)
    small, large = (
        MultiTaskLMNNClassifier(decision=decision).fit(X[:600], y[:600], sample_weight=own).predict(X[600:])
        for own in (weights, 4000 * weights)
    )
    assert np.mean(small == large) > 0.97


@pytest.mark.parametrize(("n", "d"), [(240, 5), (60, 80)])
def test_each_tasks_map_is_the_closest_to_the_shared_one(n, d):
    X, y, task = samples.tasks(n=n, d=d, n_tasks=3)
    X, old = X + 50, task < 2
    model = MultiTaskLMNN(gamma=1, scale="uniform").fit(X[old], y[old], task=task[old])
    model = pickle.loads(pickle.dumps(model.add_task(X[~old], y[~old], task=2)))
    shared = model.get_components(shared=True)
    for name in range(3):
        own, L = X[task == name], model.get_components(name)
        mapped = model.transform(own, task=name)
        assert_allclose(pdist(mapped), pdist(own, "mahalanobis", VI=model.get_mahalanobis_matrix(name)))
        assert_allclose(mapped.mean(axis=0), shared @ own.mean(axis=0), atol=1e-8)
        # No rotation brings L closer just if this product is symmetric and positive semidefinite.
        assert_allclose(shared @ L.T, L @ shared.T, atol=1e-8)
        assert np.linalg.eigvalsh(shared @ L.T).min() > -1e-8
    assert (
        KNeighborsClassifier(1).fit(model.transform(X[old], task=task[old]), y[old]).score(mapped, y[~old])
        > 0.7
    )


def test_the_map_of_an_only_task_stays_linear_when_others_join():
    X, y, _ = samples.tasks(n=200)
    model = MultiTaskLMNN(gamma=1).fit(X[:100] + 50, y[:100]).add_task(X[100:] + 50, y[100:], task=1)
    assert_array_equal(model.transform(np.zeros((1, 4)), task=0), 0)
    first, second = (model.transform(X + 50, task=name) for name in range(2))
    assert np.linalg.norm((first - second).mean(axis=0)) < 0.5 * np.linalg.norm(first.std(axis=0))
