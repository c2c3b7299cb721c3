import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.neighbors import KNeighborsClassifier

import plain
import samples
import twins
from mtlmnn import MultiTaskLMNNClassifier
from mtlmnn._utils import arrays

DECISIONS = ["vote", "distance", "energy"]
EUCLIDEAN = {"gamma0": np.inf, "gamma": np.inf, "scale": None}


@pytest.fixture
def data():
    """Two named tasks that share only the class "b"."""
    X, y, task = samples.tasks(n_classes=2, separation=0.8)
    return X, np.array(["a", "b", "c"])[y + task], np.array(["north", "south"])[task]


@pytest.fixture
def queries():
    return samples.tasks(1, n=50)[0]


@pytest.mark.parametrize("reference", ["own", "pooled"])
@pytest.mark.parametrize(("decision", "weights"), [("vote", "uniform"), ("distance", "distance")])
@pytest.mark.parametrize("n_voters", [None, 1, 8])
def test_votes_match_scikit_learn_on_transformed_rows(data, queries, reference, decision, weights, n_voters):
    X, y, task = data
    model = MultiTaskLMNNClassifier(reference=reference, decision=decision, n_voters=n_voters)
    model.fit(X, y, task=task)
    for name in model.tasks_:
        rows = np.flatnonzero((task == name) | (reference == "pooled"))
        peer = KNeighborsClassifier(n_voters or 3, weights=weights, algorithm="kd_tree")
        peer.fit(model.transform(X[rows], task=name), y[rows])
        mapped, expected = model.transform(queries, task=name), np.zeros((50, 3))
        expected[:, np.isin(model.classes_, peer.classes_)] = peer.predict_proba(mapped)
        assert_allclose(model.predict_proba(queries, task=name), expected, atol=1e-9)
        distances, found = peer.kneighbors(mapped, 5)
        assert_allclose(model.kneighbors(queries, 5, task=name), (distances, rows[found]), rtol=1e-9)


@pytest.mark.parametrize("reference", ["own", "pooled"])
def test_the_energy_rule_picks_the_class_that_adds_least(data, queries, reference):
    X, y, task = data
    y[np.flatnonzero(task == "north")[:2]] = "z"  # fewer rows than targets
    model = MultiTaskLMNNClassifier(decision="energy", push_weight=0.5, reference=reference)
    model.fit(X, y, task=task)
    rows = (task == "north") | (reference == "pooled")
    z, labels = model.transform(X[rows], task="north"), y[rows]
    table = plain.targets(z, labels, np.zeros(len(z)), 3)
    reach = np.where(table < 0, 0, 1 + np.take_along_axis(twins.squared_distances(z, z), table, axis=1))
    energies = twins.class_energies(z, labels, None, reach, 0.5, model.transform(queries, task="north"))
    assert_array_equal(model.predict(queries, task="north"), np.unique(labels)[energies.argmin(axis=1)])


@pytest.mark.parametrize("decision", DECISIONS)
def test_text_classes_and_tasks_come_back_as_given(data, decision):
    X, y, task = data
    model = MultiTaskLMNNClassifier(decision=decision).fit(X, y, task=task)
    assert model.classes_.tolist() == ["a", "b", "c"]
    assert {name: own.tolist() for name, own in model.task_classes_.items()} == {
        "north": ["a", "b"],
        "south": ["b", "c"],
    }
    probabilities, predicted = model.predict_proba(X, task=task), model.predict(X, task=task)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert not probabilities[task == "north", 2].any()
    assert_array_equal(model.classes_[probabilities.argmax(axis=1)], predicted)
    assert_array_equal(predicted[task == "south"], model.predict(X[task == "south"], task="south"))
    assert model.score(X, y, task=task) == np.mean(predicted == y)
    assert model.score(X, y, (predicted == y) * 2.0, task=task) == 1
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X, task=task), probabilities)


@pytest.mark.parametrize(
    "names",
    [[False, True], [-5, 2**60 + 1], [1.0, 2.0], ["1", "01"], ["", "nan"], pd.Categorical(["y", "x"])],
)
def test_any_kind_of_name_serves_for_classes_and_tasks(names):
    X, y, task = samples.opposite_tasks()
    y, task = (pd.Series(names).iloc[codes] for codes in (y, task))
    model = MultiTaskLMNNClassifier().fit(X, y, task=task)
    predicted = model.predict(X, task=task).tolist()
    assert predicted == y.tolist()
    assert type(predicted[0]) is type(y.tolist()[0])
    assert_array_equal(model.task_metrics_[names[1]].shape, (3, 3))


@pytest.mark.parametrize("names", ["abc", "cba", "bca"])
@pytest.mark.parametrize("decision", ["vote", "distance"])
def test_a_tied_vote_goes_to_the_nearest_tied_neighbour(names, decision):
    positions = [1, 2, 3, 4, 5] if decision == "vote" else [1, -1, 1, -1, 1]
    model = MultiTaskLMNNClassifier(n_voters=5, decision=decision, **EUCLIDEAN)
    model.fit(np.c_[positions], [names[code] for code in (0, 1, 2, 2, 1)])
    assert model.predict([[0]]) == [names[1]]
    assert model.classes_[model.predict_proba([[0]]).argmax()] == names[1]
    assert_allclose(np.sort(model.predict_proba([[0]])), [[0.2, 0.4, 0.4]])


@pytest.mark.parametrize("decision", DECISIONS)
def test_renaming_classes_changes_nothing(decision):
    generator = np.random.default_rng(0)
    X, y = generator.integers(0, 4, (80, 3)), generator.integers(0, 4, 80)
    names = np.array([2, 3, 1, 0])
    first, second = (MultiTaskLMNNClassifier(decision=decision).fit(X, labels) for labels in (y, names[y]))
    assert_array_equal(names[first.predict(X + 0.5)], second.predict(X + 0.5))


def test_equally_distant_rows_come_in_order():
    model = MultiTaskLMNNClassifier().fit([[0.3], [0.1], [0.3], [0.1], [9]], [1, 0, 0, 1, 0])
    assert model.kneighbors([[0.2]], 4, return_distance=False).tolist() == [[0, 1, 2, 3]]


@pytest.mark.parametrize("reference", ["own", "pooled"])
def test_without_queries_each_row_leaves_itself_out(data, reference):
    X, y, task = data
    model = MultiTaskLMNNClassifier(reference=reference).fit(X, y, task=task)
    distances, found = model.kneighbors(X, 4, task=task)
    assert_array_equal(found[:, 0], np.arange(120))
    assert_allclose(model.kneighbors(), (distances[:, 1:], found[:, 1:]))


def test_a_repeated_row_finds_its_twin_and_not_itself():
    model = MultiTaskLMNNClassifier(n_neighbors=1).fit([[0], [0], [5], [5]], [0, 0, 1, 1])
    assert model.kneighbors(return_distance=False).tolist() == [[1], [0], [3], [2]]


def test_an_unseen_task_is_refused_or_gets_the_shared_metric(data, queries):
    X, y, task = data
    model = MultiTaskLMNNClassifier(n_voters=1, gamma=1.0, reference="own").fit(X, y, task=task)
    with pytest.raises(ValueError, match=r"'west' was not seen.*unseen_task"):
        model.predict(queries, task="west")
    L = model.set_params(unseen_task="shared").get_components(shared=True)
    assert_allclose(model.transform(queries, task="west"), queries @ L.T, atol=1e-12)
    expected = y[twins.nearest(X @ L.T, queries @ L.T, 1)[1][:, 0]]
    mixed = model.predict(queries, task=["west", "north", "east", "east", "west"] * 10)
    assert_array_equal(np.delete(mixed, np.s_[1::5]), np.delete(expected, np.s_[1::5]))
    assert_array_equal(mixed[1::5], model.predict(queries[1::5], task="north"))


def test_several_tasks_need_to_be_told_apart(data):
    X, y, task = data
    model = MultiTaskLMNNClassifier().fit(X, y, task=task)
    for method in (model.predict, model.predict_proba, model.transform, model.kneighbors):
        with pytest.raises(ValueError, match="task_column"):
            method(X)


@pytest.mark.parametrize("decision", DECISIONS)
def test_predicting_in_batches_changes_nothing(data, decision, monkeypatch):
    X, y, task = data
    model = MultiTaskLMNNClassifier(decision=decision).fit(X, y, task=task)
    expected = model.predict_proba(X, task=task)
    monkeypatch.setattr(arrays, "BATCH_VALUES", 28)
    assert_array_equal(model.predict_proba(X, task=task), expected)


def test_the_rule_can_change_after_the_fit(data, queries):
    X, y, task = data
    model = MultiTaskLMNNClassifier().fit(X, y, task=task)
    for change in ({"n_voters": 7}, {"reference": "pooled"}, {"decision": "energy"}):
        model.predict(queries, task="north")
        fresh = MultiTaskLMNNClassifier(**model.set_params(**change).get_params()).fit(X, y, task=task)
        assert_array_equal(*(m.predict_proba(queries, task="north") for m in (model, fresh)))
    for wrong in ({"decision": "lottery"}, {"decision": "vote", "n_voters": 0}, {"n_voters": 2.5}):
        with pytest.raises(ValueError, match=list(wrong)[-1]):
            model.set_params(**wrong).predict(queries, task="north")


def test_a_setting_is_checked_though_an_equal_one_passed(data, queries):
    X, y, task = data
    model = MultiTaskLMNNClassifier(n_voters=2).fit(X, y, task=task)
    with pytest.raises(ValueError, match="n_voters must be a whole number"):
        model.set_params(n_voters=2.0).predict(queries, task="north")
