"""`explain`, against refits and plain loops."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import samples
from mtlmnn import MultiTaskLMNNClassifier, MultiTaskLMNNClassifierCV, plot
from mtlmnn._data import sparse_rows
from mtlmnn._data.columns import encoder_of
from mtlmnn._inspection.contributions import Paths
from mtlmnn._rules import kernel_ridge

X, Y, TASK = samples.tasks(n=90, n_tasks=3, separation=0.8)
NEW, _, NEW_TASK = samples.tasks(seed=1, n=12, n_tasks=3, separation=0.8)
EUCLIDEAN = {"gamma0": np.inf, "gamma": np.inf}


def all_shares(model, rows=NEW, task=NEW_TASK, n_rows=90):
    voters = model.explain(rows, task=task, n_rows=n_rows).neighbors
    shares = np.zeros((rows.shape[0], n_rows))
    shares[voters.index, voters["row"]] = voters["share"]
    return shares


@pytest.mark.parametrize("reference", ["own", "pooled"])
def test_the_voters_are_the_nearest_rows(reference):
    names, sites = np.array(["ash", "elm", "oak"]), np.array(["east", "north", "west"])
    model = MultiTaskLMNNClassifier(reference=reference).fit(X, names[Y], task=sites[TASK])
    answers, voters, _ = model.explain(NEW, task=sites[NEW_TASK])
    nearest = np.sort(model.kneighbors(NEW, task=sites[NEW_TASK])[1]).ravel()
    assert voters.index.tolist() == np.repeat(range(12), 3).tolist()
    assert voters.to_dict("list") == {
        "row": nearest.tolist(),
        "task": sites[TASK[nearest]].tolist(),
        "label": names[Y[nearest]].tolist(),
        "share": [pytest.approx(1 / 3)] * 36,
    }
    assert_array_equal(answers["prediction"], model.predict(NEW, task=sites[NEW_TASK]))
    chances = np.sort(model.predict_proba(NEW, task=sites[NEW_TASK]))
    assert_array_equal(answers[["runner_up_probability", "probability"]], chances[:, -2:])


@settings(max_examples=12, derandomize=True)
@given(st.integers(0, 99), st.sampled_from(["vote", "distance"]), st.integers(1, 7))
def test_the_shares_of_a_weighted_vote_are_its_probabilities(seed, decision, n_voters):
    weights = np.random.default_rng(seed).choice([0, 0.4, 1, 2.5], 90)
    model = MultiTaskLMNNClassifier(decision=decision, n_voters=n_voters, **EUCLIDEAN)
    shares = all_shares(model.fit(X, Y, task=TASK, sample_weight=weights))
    assert_allclose(shares @ np.eye(3)[Y], model.predict_proba(NEW, task=NEW_TASK), atol=1e-9)
    assert not shares[:, weights == 0].any()


@pytest.mark.parametrize("borrow", [0, 0.6, 1])
@pytest.mark.parametrize("decision", ["soft", "gaussian", "laplace", "linear"])
def test_a_share_is_what_a_rows_label_moves_the_score_by(decision, borrow):
    """With a metric that no label changes, relabelling one row moves its share from class to class."""
    weights, tasks = 1 + np.arange(90) % 4, np.where(np.arange(12) < 2, 7, NEW_TASK)

    def fitted(y):
        model = MultiTaskLMNNClassifier(decision=decision, borrow=borrow, scale=None, **EUCLIDEAN)
        return model.set_params(unseen_task="shared").fit(X, y, task=TASK, sample_weight=weights)

    def score_gaps(model):
        """The first class's score less the last's, which these slopes pass through unchanged."""
        values = model.set_params(calibration=(1, 0, 0)).decision_function(NEW, task=tasks)
        return values[:, 0] - values[:, 2]

    model = fitted(Y)
    assert model.explain(NEW, task=tasks).answers["exact"].all()
    shares = all_shares(model, task=tasks)
    assert_allclose(shares.sum(axis=1), 1)
    for row in np.flatnonzero(Y == 0)[np.argsort(-shares[:, Y == 0].max(axis=0))[:2]]:
        moved = score_gaps(model) - score_gaps(fitted(np.where(np.arange(90) == row, 1, Y)))
        assert_allclose(moved, shares[:, row], atol=1e-8)


def test_a_blend_has_its_members_weighted_mean():
    members = [{"decision": "vote"}, {"decision": "laplace", "borrow": 0.5, "scale": "rank", "diagonal": 1}]
    model = MultiTaskLMNNClassifier(decision="blend", blend=members).fit(X, Y, task=TASK)
    first, second = (all_shares(model.set_params(blend=[own])) for own in members)
    model.set_params(blend=[members[0] | {"weight": 3}, members[1]], temperature=2)
    assert_allclose(all_shares(model), 0.75 * first + 0.25 * second, atol=1e-12)
    assert model.explain(NEW, task=NEW_TASK).answers["exact"].all()


def test_what_is_no_sum_of_shares_is_marked(monkeypatch):
    energy = MultiTaskLMNNClassifier(decision="energy").fit(X, Y, task=TASK)
    assert not energy.explain(NEW, task=NEW_TASK).answers["exact"].any()
    assert_array_equal(all_shares(energy), all_shares(energy.set_params(decision="vote")))

    rows, y, task = samples.tasks(n=900, n_tasks=3, separation=0.8)
    model = MultiTaskLMNNClassifier(decision="laplace", borrow=0.7)
    exact = all_shares(model.fit(rows, y, task=task), n_rows=900)
    monkeypatch.setattr(kernel_ridge, "MAX_EXACT_ROWS", 500)
    assert not model.fit(rows, y, task=task).explain(NEW, task=NEW_TASK).answers["exact"].any()
    estimated = all_shares(model, n_rows=900)
    assert_array_equal(estimated.argmax(axis=1), exact.argmax(axis=1))
    assert_allclose(estimated, exact, atol=0.05)


@pytest.mark.parametrize(
    ("d", "changed"),
    [(4, {}), (4, {"scale": "asinh"}), (6, {"n_components": 3}), (100, {}), (1100, {})],
    ids=["square", "bent", "reduced", "span", "floor"],
)
def test_contributions_add_up_to_the_margin_and_values_are_those_of_the_nearest_rows(d, changed):
    rows, y, task = samples.tasks(n=66, d=d, separation=2 / np.sqrt(d))
    model = MultiTaskLMNNClassifier(reference="own", **changed).fit(rows[6:], y[6:], task=task[6:])
    answers, _, columns = model.explain(rows[:6], task=task[:6], n_columns=d)
    bent = model.transform_columns(rows)
    for query, answer in answers.iterrows():
        metric, means = model.get_mahalanobis_matrix(task[query]), []
        for label in answer[["prediction", "runner_up"]]:
            own = 6 + np.flatnonzero((y[6:] == label) & (task[6:] == task[query]))
            cells = (bent[own] - bent[query]) * ((bent[own] - bent[query]) @ metric)
            nearest = np.argsort(cells.sum(axis=1))[:3]
            means.append(rows[own[nearest]].mean(axis=0))
        found = columns.loc[query]
        assert found["contribution"].is_monotonic_decreasing
        wanted = np.column_stack([rows[query], *means])
        assert_allclose(found.iloc[:, 2:], wanted[found["column"].tolist()], atol=1e-9)
        starts = Paths(model._model.rows, model._model.labels, encoder_of(model), np.ones(d))._starts
        proba = model.predict_proba(np.r_[rows[[query]], starts], task=task[query])
        margins = proba[:, answer["prediction"]] - proba[:, answer["runner_up"]]
        assert found["contribution"].sum() == pytest.approx(margins[0] - margins[1:].mean())


def test_contributions_are_the_shapley_values_of_an_additive_model():
    rows, slopes = np.random.default_rng(0).normal(size=(16, 5)), np.array([1, -2, 0, 0.5, 3])
    model = MultiTaskLMNNClassifier().fit(rows, np.arange(16) % 2)
    paths = Paths(model._model.rows, model._model.labels, encoder_of(model), np.ones(5))
    found = paths.contributions(
        rows[:3] * 2, lambda X: np.c_[X @ slopes, X[:, 2] * 0], np.tile([0, 1], (3, 1))
    )
    assert_allclose(found, (rows[:3] * 2 - rows.mean(axis=0)) * slopes, atol=1e-12)


def test_a_column_of_noise_with_many_levels_contributes_little():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"smoker": random.choice(["yes", "no"], 500), "ward": random.choice(60, 500)})
    y = random.random(500) < np.where(table["smoker"] == "yes", 0.5, 0.05)
    model = MultiTaskLMNNClassifier(
        decision="linear", ridge=30, categorical_features=["ward"], gamma0=np.inf, gamma=np.inf
    )
    sizes = model.fit(table, y).explain(table[:50]).columns.set_index("column")["contribution"].abs()
    assert sizes["smoker"].mean() > 3 * sizes["ward"].mean()


@pytest.mark.parametrize("kind", [MultiTaskLMNNClassifier, MultiTaskLMNNClassifierCV])
def test_the_telling_column_comes_first_by_its_name(kind):
    rows, y = samples.one_telling_column(0, 100, 2, d=4)
    table = pd.DataFrame(rows, columns=list("abcd"))
    table.insert(0, "site", np.arange(100) // 2 % 2)
    explained = kind(task_column="site").fit(table[:80], y[:80]).explain(table[80:], n_columns=1)
    assert explained.columns["column"].tolist() == ["c"] * 20
    assert_array_equal(explained.columns["value"], table["c"][80:])
    assert explained.answers["exact"].all()


def test_after_a_unanimous_vote_the_nearest_other_class_is_the_runner_up():
    rows, y = np.repeat([0.0, 10, 30], 4)[:, None] + np.arange(12)[:, None] / 100, np.repeat([5, 6, 7], 4)
    model = MultiTaskLMNNClassifier(reference="own").fit(
        np.r_[rows, rows[:4]], np.r_[y, y[:4]], task=[0] * 12 + [1] * 4
    )
    answers, _, columns = model.explain([[1], [9], [12], [25], [3]], task=[0, 0, 0, 0, 1])
    assert answers["prediction"].tolist() == [5, 6, 6, 7, 5]
    assert answers["runner_up"].tolist() == [6, 5, 5, 6, None]
    assert columns.index.tolist() == [0, 1, 2, 3]


def test_one_of_several_labels_is_explained_as_if_alone():
    labels = pd.DataFrame({"kind": Y, "side": np.where(np.arange(90) < 10, None, X[:, 0] > 0)})
    model = MultiTaskLMNNClassifier(decision="laplace").fit(X, labels)
    answers, voters, _ = model.explain(NEW, task="side", n_rows=90)
    assert answers["prediction"].tolist() == model.predict(NEW, task="side").tolist()
    assert answers["exact"].all()
    assert (set(voters["task"]), voters["row"].min()) == ({"side"}, 10)
    assert voters["label"].tolist() == labels["side"][voters["row"]].tolist()
    with pytest.raises(ValueError, match="one column of y at a time"):
        model.explain(NEW)


@pytest.mark.parametrize("decision", ["vote", "laplace", "linear"])
def test_sparse_rows_are_explained_as_dense_ones(decision, monkeypatch):
    rows = np.where(np.abs(X) > 0.5, X, 0)
    model = MultiTaskLMNNClassifier(decision=decision, scale=None, **EUCLIDEAN)
    wanted = model.fit(rows[9:], Y[9:]).explain(rows[:9] + 0.01)
    for limit in ("MAX_DENSE_COLUMNS", "MAX_DENSE_CELLS"):
        monkeypatch.setattr(sparse_rows, limit, 0)
    found = model.fit(sparse.csr_array(rows[9:]), Y[9:]).explain(sparse.csr_array(rows[:9] + 0.01))
    for tables in zip(found, wanted, strict=True):
        pd.testing.assert_frame_equal(*tables)


@pytest.mark.parametrize("counts", [{"n_rows": 0}, {"n_columns": -1}, {"n_rows": 2.5}])
def test_bad_counts_are_named(counts):
    with pytest.raises((ValueError, TypeError), match=next(iter(counts))):
        MultiTaskLMNNClassifier().fit(X, Y).explain(NEW, **counts)


def test_the_picture_shows_the_tables(tmp_path):
    model = MultiTaskLMNNClassifier(decision="soft").fit(X, np.array(["$a", "b$^$", "c"])[Y], task=TASK)
    explained = model.explain(NEW, task=NEW_TASK)
    figure = plot.explanation(explained, 4)
    left, right = ([bar.get_width() for bar in axes.patches] for axes in figure.axes)
    assert left == explained.neighbors.loc[4, "share"].tolist()
    assert right == explained.columns.loc[4, "contribution"].tolist()
    figure.savefig(tmp_path / "why.png")
    with pytest.raises(ValueError, match="from 0 to 11"):
        plot.explanation(explained, 12)


@pytest.mark.parametrize("decision", ["gaussian", "laplace", "manhattan"])
def test_the_shares_of_a_machine_in_float32_are_exact(decision):
    rows, y, task = samples.tasks(n=1220, separation=0.3)
    model = MultiTaskLMNNClassifier(decision=decision, ridge=0.05, borrow=0.9)
    model.fit(rows[20:], y[20:], task=task[20:])
    assert model.explain(rows[:20], task=task[:20]).answers["exact"].all()
