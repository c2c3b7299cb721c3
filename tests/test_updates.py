"""`remove`, `add_task` and `partial_fit` on a fitted model, against fresh fits and earlier answers."""

import os
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_regressor

import mtlmnn
import samples
from mtlmnn import MultiTaskKernelRegressor, MultiTaskLMNN, MultiTaskLMNNClassifier, MultiTaskLMNNClassifierCV
from mtlmnn._data import sparse_rows
from mtlmnn._inspection import novelty

X, Y, TASK = samples.tasks(n=120, n_tasks=3)
BLEND = [
    {"decision": "gaussian", "borrow": 0.5},
    {"decision": "linear", "scale": "rank"},
    {"decision": "soft", "borrow": 0.2, "scale": "standard", "diagonal": 1},
]
MODELS = {
    "vote": MultiTaskLMNNClassifier(),
    "energy": MultiTaskLMNNClassifier(decision="energy", class_weight="balanced"),
    "soft": MultiTaskLMNNClassifier(decision="soft", gamma=np.inf),
    "blend": MultiTaskLMNNClassifier(
        decision="blend", blend=BLEND, rare_class_rows=2, near_copies=(0.1, 0.5)
    ),
    "tuned": MultiTaskLMNNClassifierCV(),
    "regressor": MultiTaskKernelRegressor(),
}


def answers(model, rows, task):
    """All that a caller learns about the rows, as a table with a line for each and named columns."""
    table = {"familiarity": model.score_samples(rows, task=task)}
    if is_regressor(model):
        table["mean"], table["std"] = model.predict(rows, task=task, return_std=True)
    else:
        table |= dict(zip(model.classes_.tolist(), model.predict_proba(rows, task=task).T, strict=True))
    return pd.DataFrame(table)


def assert_same(found, wanted, tolerance=1e-12):
    """A class that one of the models lacks must have no probability in the other."""
    found, wanted = found.align(wanted, fill_value=0)
    assert_allclose(found, wanted, rtol=tolerance, atol=tolerance)


def stored(model, path):
    mtlmnn.save(model, path)
    return mtlmnn.load(path)


def untuned(model):
    """An unfitted estimator with the settings that the model has chosen."""
    if not hasattr(model, "best_params_"):
        return clone(model)
    return MultiTaskLMNNClassifier(unseen_task=model.unseen_task, **model.best_params_)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", MODELS)
def test_random_sequences_of_updates_agree_with_fresh_fits(name, seed, tmp_path):
    rng = np.random.default_rng(seed)
    rows, y, _ = samples.tasks(seed, n=900, n_classes=4)
    y = y + rows[:, 0] if is_regressor(MODELS[name]) else y
    queries, task, weights = rows[-20:] * 1.3, rng.integers(3, size=900) * 10, rng.choice([0, 1, 1, 2], 900)
    model, count = clone(MODELS[name]).set_params(unseen_task="shared"), 90
    model.fit(rows[:count], y[:count], task=task[:count], sample_weight=weights[:count])
    is_stored = (np.arange(900) < count) & (weights > 0)

    def every_answer(tasks):
        return answers(model, np.tile(queries, (len(tasks), 1)), np.repeat(tasks, len(queries)))

    for step in rng.permutation(["add", "add", "add", "more", "rows", "task", "file", "file", "pickle"]):
        tasks, new = [*model.tasks_, -1], slice(count, count + rng.choice([1, 4, 30]))
        before = every_answer(tasks)
        if step in ("add", "more"):
            task[new] = count if step == "add" else tasks[0]
            task[new] += step == "add" and rng.choice([0, -1000])  # which renumbers the other tasks
            weights[count], is_stored[new], count = 1, weights[new] > 0, new.stop
            is_stored[new.start] = True
            learn = model.add_task if step == "add" else model.partial_fit
            learn(rows[new], y[new], task=task[new], sample_weight=weights[new])
        elif step == "rows":
            model.remove(gone := rng.choice(count, 12))
            is_stored[gone] = False
        elif step == "task":
            model.remove(task=(gone := rng.choice(model.tasks_)))
            is_stored &= task != gone
        else:
            model = stored(model, tmp_path / "m.npz") if step == "file" else pickle.loads(pickle.dumps(model))
        assert_array_equal(model.fetched_rows_, np.flatnonzero(is_stored))
        if step in ("rows", "task"):
            fresh = untuned(model)
            fresh.fit(rows[is_stored], y[is_stored], task=task[is_stored], sample_weight=weights[is_stored])
            assert_array_equal(model.tasks_, fresh.tasks_)
            asked = np.resize([*fresh.tasks_, -1], len(queries))
            assert_same(answers(model, queries, asked), answers(fresh, queries, asked), 1e-5)
        elif step != "more":
            assert_same(every_answer(tasks), before)


@pytest.mark.parametrize("name", MODELS)
def test_an_added_task_changes_no_other_whenever_they_are_first_asked(name, tmp_path):
    """The new tasks bring classes, copies, outliers and heavy rows, and some tasks are short of rows."""
    task, queries = np.minimum(np.arange(120) // 4, 10) * 2, np.vstack([X[::5] + 0.1, X[:3] * 500])
    model = clone(MODELS[name]).set_params(unseen_task="shared").fit(X, Y, task=task)
    never_asked = stored(model, tmp_path / "m.npz")
    additions = {1: (X[:6] + 0.1, Y[:6]), -5: (X[:40] * 300, Y[:40] - 2), 3: (X[:9] + 0.1, np.arange(9) + 1)}
    wanted = {known: answers(model, queries, known) for known in (0, 20, 99)}
    for new, (rows, y) in additions.items():
        model.add_task(rows, y, task=new, sample_weight=7)
        wanted[new] = answers(model, queries, new)
    for new, (rows, y) in reversed(additions.items()):
        never_asked.add_task(rows, y, task=new, sample_weight=7)
    for own in (model, stored(model, tmp_path / "m.npz"), never_asked):
        for known, table in wanted.items():
            assert_same(answers(own, queries, known), table)
    assert model.explain(queries[:2], task=0).neighbors["row"].max() < 120
    assert set(model.explain(X[:9] + 0.1, task=3, n_rows=200).neighbors["task"]) - set(task) == {3}


@pytest.mark.parametrize("name", ["vote", "regressor"])
def test_a_category_that_one_added_task_brings_stays_unknown_to_the_others(name):
    table = pd.DataFrame(X).add_prefix("x").assign(ward=np.array(["a", "b", "c"])[Y])
    model, queries = clone(MODELS[name]).fit(table, Y, task=TASK), table[:3].assign(ward="new")
    before = answers(model, queries, 0)
    model.add_task(table[:30].replace({"ward": {"a": "new"}}), Y[:30], task=7)
    assert_same(answers(model, queries, 0), before)
    assert model.score_samples(table[:30][Y[:30] == 0].assign(ward="new"), task=7) == pytest.approx(1)


def test_a_code_for_a_gap_in_an_added_task_stays_a_number_where_it_is_ordinary():
    rows = (X * 20 + 90).round()
    model, queries = MultiTaskLMNNClassifier().fit(rows, Y, task=TASK), np.c_[np.full(120, 99), rows[:, 1:]]
    before = model.transform(queries, task=0)
    model.add_task(np.vstack([X[:40], [[99, 0, 0, 0]] * 3]), Y[:43], task=7)  # no warning claims otherwise
    assert_array_equal(model.transform(queries, task=0), before)


def test_pooled_rows_include_those_of_added_tasks():
    model = MultiTaskLMNNClassifier().fit(X, Y, task=TASK).add_task(X[:30] + 50, Y[:30] + 3, task=7)
    assert (model.predict(X[:30] + 50, task=0) < 3).all()
    assert (model.set_params(reference="pooled").predict(X[:30] + 50, task=0) >= 3).all()
    assert (model.kneighbors(X[:30] + 50, task=0)[1] >= 120).all()


def test_a_small_added_task_borrows_and_an_opposed_one_does_not():
    rows, y = samples.one_telling_column(0, 700, 0, d=3, noise=0.3)
    model = MultiTaskLMNNClassifier().fit(rows[:200], y[:200], task=np.arange(200) // 100)
    model.add_task(rows[200:201], y[200:201], task=2).add_task(rows[210:250], 1 - y[210:250], task=3)
    assert model.score(rows[300:], y[300:], task=2) > 0.95
    assert model.score(rows[300:], 1 - y[300:], task=3) > 0.95


@pytest.mark.parametrize("name", ["vote", "regressor"])
def test_an_added_task_is_calibrated_on_its_own_spread(name):
    rows, y, task = samples.tasks(n=3000)
    model = clone(MODELS[name]).fit(rows[:300], y[:300], task=task[:300])
    model.add_task(5 * rows[300:900], y[300:900], task=9)
    assert 0.02 < np.mean(model.score_samples(5 * rows[900:], task=9) < 0.05) < 0.08


@pytest.mark.parametrize("name", ["vote", "regressor"])
def test_a_loaded_model_learns_nothing_again_in_order_to_abstain(name, tmp_path, monkeypatch):
    model = clone(MODELS[name]).set_params(unseen_task="shared").fit(X, Y, task=TASK)
    wanted = model.score_samples(X + 0.2, task=TASK + 1)
    for step in ("fit_metric", "_within_tasks", "_across_tasks"):
        monkeypatch.delattr(novelty, step)
    model = stored(model.add_task(X[:20], Y[:20], task=9), tmp_path / "m.npz")
    assert_array_equal(model.score_samples(X + 0.2, task=TASK + 1), wanted)


def secret_table():
    """A table whose row 7 alone has its number, its date, its category, its class and its task."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(X[:41]).add_prefix("x")
    table["ward"] = np.array(["a", "b", "c"], object)[Y[:41]]
    table["seen"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(1e7, size=41), "s")
    table["scan"] = list(rng.standard_normal((41, 3)))
    table.loc[[3, 9], "x1"], table.loc[5, "scan"] = np.nan, None
    table.loc[7, ["x0", "ward"]] = table["x0"].median() + 1e-9, "Quimper"
    return table


def holds(content, value):
    spellings = (
        [value.encode(), value.encode("utf-32-le")]
        if isinstance(value, str)
        else [np.float64(value).tobytes()]
    )
    return any(spelling in content for spelling in spellings)


@pytest.mark.parametrize("way", ["rows", "task", "weight", "later weight"])
@pytest.mark.parametrize("name", ["blend", "tuned", "regressor"])
def test_no_value_of_a_row_that_is_left_out_is_in_the_file(name, way, tmp_path):
    table, model, is_secret = secret_table(), clone(MODELS[name]), np.arange(41) == 7
    label = 0.123456789 if is_regressor(model) else "Zephyrine"
    y = np.where(is_secret, label, Y[:41] if is_regressor(model) else Y[:41].astype(str))
    task, secrets = np.where(is_secret, "Ximena", "known"), ["Quimper", *table.loc[7, ["x0", "x2"]]]

    def in_file():
        model.score_samples(table[:1], task="known")
        mtlmnn.save(model, tmp_path / "m.npz")
        content = (tmp_path / "m.npz").read_bytes() + pickle.dumps(model)
        return [secret for secret in secrets if holds(content, secret)]

    if way in ("rows", "task"):
        model.fit(table, y, task=task)
        secrets += [label, "Ximena"]
        assert in_file() == secrets
        model.remove(7) if way == "rows" else model.remove(task="Ximena")
        fresh = untuned(model).fit(table[~is_secret], y[~is_secret], task="known")
        assert_array_equal(model.encoded_features_, fresh.encoded_features_)
        assert_same(answers(model, table[:7], "known"), answers(fresh, table[:7], "known"), 1e-4)
    else:
        secrets += [label] * is_regressor(model)
        if way == "later weight":
            model.fit(table[10:], y[10:], task="known")
        (model.fit if way == "weight" else model.partial_fit)(
            table, y, task="known", sample_weight=~is_secret
        )
    assert in_file() == []


def test_rows_keep_their_numbers_and_a_correction_holds():
    model = MultiTaskLMNNClassifier(n_voters=1).fit(X, Y, task=TASK).remove([2, 50]).remove([50, 7])
    assert model.kneighbors(X[[9, 119]], 1, task=TASK[[9, 119]])[1].ravel().tolist() == [9, 119]
    distances, rows = model.kneighbors()
    assert np.flatnonzero(np.isnan(distances[:, 0])).tolist() == [2, 7, 50]
    assert (TASK[rows[8:50]] == TASK[8:50, None]).all()
    assert (Y[model.target_neighbors_[8:50]] == Y[8:50, None]).all()
    model.partial_fit(X[[7]], [wrong := (Y[7] + 1) % 3], task=TASK[7])
    assert model.predict(X[[7]], task=TASK[7]) == wrong
    assert model.explain(X[[7]], task=TASK[7]).neighbors["row"].tolist() == [120]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "Say what to remove"),
        ({"rows": [120]}, "from 0 to 119"),
        ({"rows": [-1]}, "from 0 to 119"),
        ({"rows": Y == 0}, "whole numbers"),
        ({"task": "0"}, "no task '0'"),
        ({"rows": np.flatnonzero(TASK == 1), "task": 0}, "is not in task 0"),
        ({"task": [0, 1, 2]}, "every row"),
    ],
)
def test_a_wrong_removal_is_refused_and_changes_nothing(arguments, message):
    model = MultiTaskLMNN().fit(X, Y, task=TASK)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.remove(**arguments)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    "settings",
    [
        {"early_stopping": True, "scoring": "f1_macro", "task_column": "site"},
        {"task_groups": {"gone": [1], "rest": [0, 1]}, "n_components": 2, "task_column": "site"},
    ],
)
def test_a_removal_keeps_the_groups_and_the_settings_of_the_fit(settings):
    table, people, stays = pd.DataFrame(X).add_prefix("x").assign(site=TASK), np.arange(120) // 6, TASK != 1
    model = MultiTaskLMNNClassifier(**settings).fit(table, Y, groups=people).remove(task=1)
    fresh = clone(model).set_params(task_groups=model.task_groups and {"rest": [0, 1]})
    fresh.fit(table[stays], Y[stays], groups=people[stays])
    assert_array_equal(model.transform(table[stays]), fresh.transform(table[stays]))
    assert_array_equal(
        model.score_samples(table[stays] + [0.1, 0, 0, 0, 0]),
        fresh.score_samples(table[stays] + [0.1, 0, 0, 0, 0]),
    )


def test_a_column_of_labels_can_be_removed_whole_or_from_some_rows():
    labels = pd.DataFrame({"a": Y, "b": TASK, "c": Y % 2}, dtype=float)
    labels.loc[:9, ["a", "c"]] = np.nan
    model = MultiTaskLMNNClassifier().fit(X, labels).remove(task="b").remove([20, 21], task="c")
    labels.loc[[20, 21], "c"] = np.nan
    fresh = MultiTaskLMNNClassifier().fit(X[10:], labels[10:][["a", "c"]])
    assert model.fetched_rows_.tolist() == list(range(10, 120))
    assert_array_equal(model.predict_proba(X + 0.1)[1], fresh.predict_proba(X + 0.1)[1])
    before = model.score_samples(X + 0.1)
    assert_array_equal(model.add_task(X[:50], Y[:50], task="d").score_samples(X + 0.1)[:, :2], before)


def test_a_task_whose_rows_all_had_no_weight_can_be_removed():
    model = MultiTaskLMNNClassifier().fit(X, Y, task=TASK, sample_weight=TASK > 0)
    assert model.remove(task=0).tasks_.tolist() == [1, 2]


def test_sparse_rows_can_be_removed(monkeypatch):
    monkeypatch.setattr(sparse_rows, "MAX_DENSE_CELLS", 0)
    rows = sparse.hstack([X, sparse.random(120, 600, 0.01, random_state=0)], "csr")
    model = MultiTaskLMNNClassifier().fit(rows, Y).remove(range(20))
    assert_array_equal(
        model.transform(rows), MultiTaskLMNNClassifier().fit(rows[20:], Y[20:]).transform(rows)
    )


@pytest.mark.parametrize("name", ["vote", "tuned"])
def test_a_new_class_is_found_from_one_row_and_costs_the_others_little(name, tmp_path):
    rows, y, _ = samples.tasks(n=3300, d=60, n_tasks=1, n_classes=11, separation=0.75)
    first, (new, *others) = np.flatnonzero(y[:330] > 0), np.flatnonzero(y == 0)
    model = clone(MODELS[name]).fit(rows[first], y[first])
    old = rows[330:][y[330:] > 0], y[330:][y[330:] > 0]
    before = model.score(*old)
    model = stored(model.partial_fit(rows[[new]], [0]), tmp_path / "m.npz").remove([0])
    assert (found := model.score(rows[others], y[others])) > 0.4
    at_once = untuned(model).fit(rows[[*first, new]], y[[*first, new]])
    assert at_once.score(rows[others], y[others]) < found - 0.1  # there the class seems to be rare
    assert model.score(*old) > before - 0.02


@pytest.mark.parametrize(("n", "d"), [(600, 200), (120, 1500)])
def test_a_tuned_models_file_is_at_most_three_times_its_wide_rows(n, d, tmp_path):
    rows, y, task = samples.tasks(n=n, d=d, n_classes=6, separation=0.2)
    model = MultiTaskLMNNClassifierCV(gamma0s=[5.0]).fit(rows, y, task=task)
    wanted = answers(model, rows[:9] + 0.1, 0)
    assert_same(answers(stored(model, tmp_path / "m.npz"), rows[:9] + 0.1, 0), wanted, 0)
    assert os.path.getsize(tmp_path / "m.npz") < 3 * rows.nbytes
    assert_same(answers(untuned(model).fit(rows, y, task=task), rows[:9] + 0.1, 0), wanted, 1e-4)
