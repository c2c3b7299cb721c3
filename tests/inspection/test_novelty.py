"""`score_samples` and abstaining."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import mtlmnn
import samples
from mtlmnn import MultiTaskLMNNClassifier, MultiTaskLMNNClassifierCV
from mtlmnn._data import sparse_rows
from mtlmnn._inspection import novelty

X, Y, TASK = samples.tasks(n=150)


def turned_away(model, rows, task=None):
    return np.mean(model.score_samples(rows, task=task) < 0.05)


def test_scores_of_new_known_rows_are_uniform_even_under_an_overfitted_metric():
    rows, y, task = samples.tasks(n=4600, d=60, n_classes=10, separation=0.4)
    model = MultiTaskLMNNClassifier().fit(rows[:600], y[:600], task=task[:600])
    scores = model.score_samples(rows[600:], task=task[600:])
    assert 0.025 < np.mean(scores < 0.05) < 0.075
    assert_allclose(np.quantile(scores, [0.25, 0.5, 0.75]), [0.25, 0.5, 0.75], atol=0.06)
    # What the training rows' own distances would have made of the same threshold:
    threshold = np.quantile(model.kneighbors(n_neighbors=1)[0], 0.95)
    assert np.mean(model.kneighbors(rows[600:], 1, task=task[600:])[0] > threshold) > 0.08


def test_each_task_is_judged_by_its_own_spread():
    rows, y, task = samples.tasks(n=5200)
    rows[task == 1] *= 20
    model = MultiTaskLMNNClassifier().fit(rows[:1200], y[:1200], task=task[:1200])
    for own in (0, 1):
        assert 0.025 < turned_away(model, rows[1200:][task[1200:] == own], own) < 0.075
    assert turned_away(model, rows[1200:][task[1200:] == 1], 0) > 0.95


def test_an_unseen_task_is_judged_as_other_tasks_would_be():
    rows, y, task = samples.tasks(n=3600, d=8, n_tasks=120)
    rows += 1.5 * np.random.default_rng(0).standard_normal((120, 8))[task]
    known = task < 30
    model = MultiTaskLMNNClassifier(unseen_task="shared").fit(rows[known], y[known], task=task[known])
    assert 0.01 < turned_away(model, rows[~known], task[~known]) < 0.1


@pytest.mark.parametrize("changed", [{"gamma0": 0}, {"n_components": 1}, {"scale": "rank"}, {"scale": None}])
def test_a_new_class_shows_where_the_models_metric_does_not_look(changed):
    rows, y = samples.one_telling_column(0, 300, 0, d=4, noise=1)
    model = MultiTaskLMNNClassifier(**changed).fit(rows[:200], y[:200])
    assert turned_away(model, rows[200:]) < 0.15
    assert turned_away(model, rows[200:] + np.array([0, 0, 0, 60])) == 1


def test_copies_and_weights_change_nothing_and_weightless_rows_are_unknown():
    def scores(rows, **more):
        model = MultiTaskLMNNClassifier().fit(X[rows], Y[rows], task=TASK[rows], **more)
        return model.score_samples(X[100:], task=TASK[100:])

    wanted, some = scores(np.arange(100)), np.arange(150) < 100
    assert_allclose(scores(np.tile(np.arange(100), 3)), wanted)
    assert_allclose(scores(np.arange(150), sample_weight=some * (1 + Y)), wanted)


@settings(max_examples=60, derandomize=True)
@given(st.lists(st.integers(0, 20), min_size=1, max_size=30))
def test_the_tail_is_a_rank_and_always_falls(known):
    known, values = np.sort(np.array(known, float)), np.arange(0, 40, 0.25)
    tail = novelty._survival(known, values)
    assert tail[0] == 1 and (np.diff(tail) <= 0).all() and tail.min() >= 0
    for value in known[known > 0]:
        assert tail[values == value] == pytest.approx(np.sum(known >= value) / (1 + len(known)))


@pytest.mark.parametrize("kind", [MultiTaskLMNNClassifier, MultiTaskLMNNClassifierCV])
def test_abstaining_leaves_none_under_the_threshold(kind):
    table = pd.DataFrame(X).add_prefix("x").assign(site=TASK)
    pipeline = mtlmnn.make_table_pipeline(kind(), task_column="site").fit(table[:100], Y[:100])
    new = table[100:].assign(x0=table["x0"][100:] + 100 * (np.arange(50) < 5))
    scores, plain = pipeline.score_samples(new), pipeline.predict(new).tolist()
    assert scores[:5].max() < 0.01 < 0.3 < np.median(scores)
    wanted = [None if score < 0.3 else label for score, label in zip(scores, plain, strict=True)]
    assert pipeline.predict(new, abstain_below=0.3).tolist() == wanted
    assert pipeline.predict(new, abstain_below=0).tolist() == plain


@pytest.mark.parametrize("threshold", [-0.1, 5, np.nan, "0.05"])
def test_a_threshold_is_a_share(threshold):
    with pytest.raises(ValueError, match="abstain_below must be a number from 0 to 1"):
        MultiTaskLMNNClassifier().fit(X, Y).predict(X, abstain_below=threshold)


def test_each_of_several_labels_has_a_column():
    labels = pd.DataFrame({"kind": Y, "side": np.where(X[:, 1] > np.median(X[:, 1]), None, X[:, 0] > 0)})
    model, new = MultiTaskLMNNClassifier().fit(X, labels), X[np.argsort(X[:, 1])[-5:]]
    scores = model.score_samples(new)
    assert_array_equal(scores[:, 1], model.score_samples(new, task="side"))
    assert (scores[:, 0] == 1).all() and (scores[:, 1] < 0.2).all()
    assert model.predict(new, abstain_below=0.2).tolist() == [[own, None] for own in model.predict(new)[:, 0]]


def test_the_calibration_is_stored_with_the_model_until_its_rows_change(tmp_path, monkeypatch):
    model = MultiTaskLMNNClassifier().fit(X[:100], Y[:100], task=TASK[:100])
    before = pickle.dumps(model)
    wanted = model.score_samples(X[100:], task=0)
    assert_array_equal(pickle.loads(before).set_params(n_jobs=1).score_samples(X[100:], task=0), wanted)
    mtlmnn.save(model, tmp_path / "model.npz")
    with monkeypatch.context() as patch:
        patch.delattr(novelty, "fit_metric")
        for copy in (mtlmnn.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
            assert_array_equal(copy.score_samples(X[100:], task=0), wanted)
    model.add_task(X[100:140] + 50, Y[100:140], task=-1)
    assert model.score_samples(X[140:] + 50, task=-1).mean() > 0.2
    model.partial_fit(X[140:], Y[140:], task=0)
    assert_allclose(model.score_samples(X[140:], task=0), 1)


@pytest.mark.parametrize("field", ["rows", "tasks"])
def test_a_file_with_a_wrong_calibration_is_refused(field, tmp_path):
    model = MultiTaskLMNNClassifier().fit(X, Y)
    model.score_samples(X[:1])
    getattr(model._model.novelty.folds[0], field)[0] = 150
    mtlmnn.save(model, tmp_path / "model.npz")
    with pytest.raises(ValueError, match="the calibration folds"):
        mtlmnn.load(tmp_path / "model.npz")


def test_sparse_rows_are_judged_without_being_made_dense(monkeypatch):
    for limit in ("MAX_DENSE_COLUMNS", "MAX_DENSE_CELLS"):
        monkeypatch.setattr(sparse_rows, limit, 0)
    rows, y, _ = samples.tasks(n=400, d=30)
    rows = np.c_[np.where(np.abs(rows) > 1, rows, 0), np.zeros(400)]
    model = MultiTaskLMNNClassifier().fit(sparse.csr_array(rows[:200]), y[:200])
    assert turned_away(model, sparse.csr_array(rows[200:])) < 0.12
    assert turned_away(model, sparse.csr_array(rows[200:] + 100 * np.eye(31)[30])) == 1


def test_classes_of_one_row_cannot_calibrate():
    with pytest.raises(ValueError, match="no rows to validate on"):
        MultiTaskLMNNClassifier().fit(X[:3], [0, 1, 2]).score_samples(X)
