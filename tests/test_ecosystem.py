"""scikit-learn's tools and MAPIE on a raw table, and whether the model's own account agrees with them."""

import numpy as np
import pandas as pd
import pytest
from mapie.classification import SplitConformalClassifier
from numpy.testing import assert_allclose
from sklearn.inspection import permutation_importance
from sklearn.model_selection import LeaveOneGroupOut, cross_val_score

from mtlmnn import MultiTaskLMNN, MultiTaskLMNNClassifier, MultiTaskLMNNClassifierCV, MultiTaskSVC, plot


def patients(n, seed):
    """Return a table in which age, smoker and sex decide the label, in this order of strength."""
    random = np.random.default_rng(seed)
    site = random.choice(list("abc"), n)
    table = pd.DataFrame(
        {
            "day": pd.Timestamp("2020") + pd.to_timedelta(random.integers(365, size=n), unit="D"),
            "smoker": random.choice(np.array(["yes", None]), n),
            "site": site,
            "ward": np.char.add(site, random.choice(list("1234"), n)),
            "age": random.normal(50, 10, n),
            "sex": random.choice(["f", "m"], n),
            "scan": list(random.normal(size=(n, 4))),
        }
    )
    risk = (table["age"] - 50) / 5 + 2.5 * table["smoker"].notna() + 1.5 * (table["sex"] == "m") - 2
    return table, np.where(risk + random.logistic(size=n) / 2 > 0, "ill", "well")


X, Y = patients(400, 0)
NEW_X, NEW_Y = patients(1000, 1)


@pytest.fixture(scope="module")
def model():
    return MultiTaskLMNNClassifierCV(task_column="site").fit(X, Y)


@pytest.mark.parametrize("is_tuned", [True, False])
def test_importances_agree_with_permutation_importance_on_new_rows(model, is_tuned):
    model = model if is_tuned else MultiTaskLMNNClassifier(task_column="site").fit(X, Y)

    def negative_brier(model, rows, truth):
        return -np.mean(np.square(model.predict_proba(rows)[:, 0] - (truth == "ill")))

    rises = permutation_importance(model, NEW_X, NEW_Y, scoring=negative_brier, n_repeats=2, random_state=0)
    wanted = rises.importances_mean.clip(0)
    assert_allclose(model.feature_importances_, wanted / wanted.sum(), atol=0.08)
    assert X.columns[np.argsort(-model.feature_importances_)[:3]].tolist() == ["age", "smoker", "sex"]
    assert model.feature_importances_.sum() == pytest.approx(1)


def test_explain_and_the_plots_name_the_same_columns(model):
    features = X.columns.drop("site")
    why = model.explain(NEW_X[:100], n_columns=99)
    assert sorted(why.columns.loc[0, "column"]) == sorted(features)
    sizes = why.columns.set_index("column")["contribution"].abs().groupby("column").mean()
    assert sizes.nlargest(3).index.tolist() == ["age", "smoker", "sex"]
    shown = why.columns.pivot(columns="column", values="value")
    for name in ("day", "smoker", "ward", "age"):
        assert shown[name].fillna("gap").tolist() == NEW_X[name][:100].astype(object).fillna("gap").tolist()
    assert set(why.columns.query("column == 'sex'")["prediction_value"]) == {"f", "m"}
    labels = [label.get_text() for label in plot.explanation(why).axes[1].get_yticklabels()]
    assert any(label.startswith(f"ward = {NEW_X['ward'][0]}") for label in labels)
    bars, by_task, _ = plot.column_weights(model).axes
    assert [label.get_text() for label in by_task.get_xticklabels()] == list(features)
    assert_allclose(
        [bar.get_height() for bar in bars.patches], 100 * np.delete(model.feature_importances_, 2)
    )


def test_a_metric_learner_s_weights_are_drawn_by_the_user_s_columns():
    bars = plot.column_weights(MultiTaskLMNN(task_column="site").fit(X, Y)).axes[0].patches
    assert (len(bars), sum(bar.get_height() for bar in bars)) == (2 * 6, pytest.approx(100))


def test_importances_of_a_wide_table_single_out_the_telling_columns():
    rows = np.random.default_rng(0).normal(size=(300, 100))
    model = MultiTaskLMNNClassifier(scale="standard", diagonal=3, gamma0=np.inf, gamma=np.inf)
    assert model.fit(rows, rows[:, 17] + rows[:, 80] > 0).feature_importances_[[17, 80]].min() > 0.3


def test_the_chance_importances_of_many_useless_columns_do_not_add_up():
    model, shares = MultiTaskLMNNClassifier(decision="linear", gamma0=np.inf, gamma=np.inf), []
    for seed in range(5):
        random = np.random.default_rng(seed)
        rows = random.normal(size=(300, 60))
        shares.append(model.fit(rows, rows[:, 0] + 1.5 * random.normal(size=300) > 0).feature_importances_[0])
    assert np.mean(shares) > 0.75


def test_importances_need_no_rows_to_spare():
    model = MultiTaskLMNNClassifier(1).fit([[0, 5], [1, 5], [2, 5]], list("abc"))
    assert model.feature_importances_.tolist() == [1, 0]


@pytest.mark.parametrize("kind", [MultiTaskLMNNClassifier, MultiTaskLMNNClassifierCV])
def test_task_similarity_compares_the_answers(kind):
    rows, task = np.random.default_rng(0).normal(size=(320, 3)), np.arange(320) % 4
    y = np.choose(task, [rows[:, 0], rows[:, 0], -rows[:, 0], rows[:, 1]]) > 0
    similarity = kind().fit(rows, y, task=task).task_similarity()
    assert_allclose(similarity[0], [1, 1, -1, 0], atol=0.25)
    assert_allclose(similarity, similarity.T)


def test_task_similarity_of_several_labels_and_of_tasks_with_one_class():
    rows = np.random.default_rng(0).normal(size=(100, 2))
    is_high = rows[:, 0] > 0
    y = np.c_[is_high, ~is_high, np.ones((100, 2)), np.zeros(100)].astype(int)
    similarity = MultiTaskLMNNClassifier().fit(rows, y).task_similarity()
    assert_allclose(similarity[[0, 2]], [[1, -1, 0, 0, 0], [0, 0, 1, 1, 0]], atol=1e-9)


@pytest.mark.parametrize("kind", [MultiTaskLMNNClassifier, MultiTaskLMNNClassifierCV, MultiTaskSVC])
def test_each_task_can_be_left_out_in_turn(kind):
    table = X.assign(age=(X["age"] - 50) / 10)
    with pytest.warns(UserWarning, match="was not seen in training|No value of column 'ward'"):
        scores = cross_val_score(
            kind(task_column="site"), table, Y, groups=X["site"], cv=LeaveOneGroupOut(), scoring="roc_auc"
        )
    assert scores.min() > 0.8


@pytest.mark.parametrize(("known", "slip"), [(["north", "south"], "North"), (["01", "02"], 1), ([1, 2], "2")])
def test_a_task_that_is_only_misspelt_is_still_refused(known, slip):
    table = pd.DataFrame({"age": X["age"], "site": known * 200})
    with pytest.raises(ValueError, match="was not seen in training"):
        MultiTaskLMNNClassifier(task_column="site").fit(table, Y).predict(table.assign(site=slip))


# MAPIE asks about a bare row of zeros, to learn whether the model is fitted.
@pytest.mark.filterwarnings("ignore:X does not have valid feature names", "ignore:Task 0 was not seen")
def test_mapie_s_prediction_sets_cover_the_truth(model):
    conformal = SplitConformalClassifier(model, confidence_level=0.95).conformalize(NEW_X[:500], NEW_Y[:500])
    _, sets = conformal.predict_set(NEW_X[500:])
    assert 0.91 < sets[np.arange(500), model.classes_.searchsorted(NEW_Y[500:]), 0].mean() < 0.99
    assert sets.sum() / 500 < 1.5
