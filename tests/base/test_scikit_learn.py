"""Estimator checks, pipelines, searches and metadata routing."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import samples
from mtlmnn import LMNN, MultiTaskLMNN, MultiTaskLMNNClassifier, MultiTaskLMNNClassifierCV


@parametrize_with_checks(
    [
        LMNN(),
        MultiTaskLMNN(),
        MultiTaskLMNNClassifier(),
        MultiTaskLMNNClassifierCV(3, gamma0s=(1.0,), gammas=(10.0,), cv=2, scale="standard", diagonal=0),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.fixture
def table():
    X, y, task = samples.opposite_tasks()
    frame = pd.DataFrame(X, columns=list("abc"))
    frame.insert(1, "site", np.array(["north", "south"])[task])
    return frame, y


def test_the_task_column_is_counted_but_not_transformed(table):
    frame, y = table
    model = MultiTaskLMNN(task_column="site").fit(frame, y)
    features = frame.drop(columns="site")
    expected = MultiTaskLMNN().fit_transform(features, y, task=frame["site"])
    assert (model.n_features_in_, model.feature_names_in_.tolist()) == (4, list(frame))
    assert_array_equal(model.transform(frame), expected)
    assert len(model.get_feature_names_out()) == 3
    numbered = frame.assign(site=frame["site"] == "south").to_numpy(float)
    for X in (frame, frame.to_numpy(), frame.to_numpy().tolist(), numbered):
        for position in (1, -3):
            assert_array_equal(MultiTaskLMNN(task_column=position).fit_transform(X, y), expected)


def test_task_numbers_too_large_for_a_float_stay_apart(table):
    frame, y = table
    frame["site"] = 2**60 + (frame["site"] == "south")
    assert MultiTaskLMNN(task_column="site").fit(frame, y).tasks_.tolist() == [2**60, 2**60 + 1]


def test_a_misused_task_column_is_named(table):
    frame, y = table
    for column, X, message in [
        ("place", frame, "one column of X"),
        (4, frame, "out of range"),
        ("site", frame.to_numpy(), "Pass a DataFrame or a position"),
        ("site", frame[["site"]], "no feature columns"),
        (None, frame[[]], "no feature columns"),
    ]:
        with pytest.raises(ValueError, match=message):
            MultiTaskLMNN(task_column=column).fit(X, y)
    with pytest.raises(ValueError, match="not both"):
        MultiTaskLMNN(task_column="site").fit(frame, y, task=frame["site"])
    scaled = make_pipeline(StandardScaler(), MultiTaskLMNN(task_column=1))
    with pytest.raises(ValueError, match=r"whole numbers.*scaler"):
        scaled.fit(frame.assign(site=np.arange(120) % 3), y)


def test_a_column_transformer_inside_a_search(table):
    frame, y = table
    scaler = ColumnTransformer(
        [("numbers", StandardScaler(), list("abc"))], remainder="passthrough", verbose_feature_names_out=False
    ).set_output(transform="pandas")
    pipeline = make_pipeline(scaler, MultiTaskLMNNClassifier(task_column="site"))
    grid = {"multitasklmnnclassifier__gamma": [1.0, 100.0]}
    search = GridSearchCV(pipeline, grid, scoring="accuracy", cv=3, error_score="raise").fit(frame, y)
    assert search.best_score_ > 0.95
    assert np.mean(cross_val_predict(pipeline, frame, y, cv=3) == y) > 0.95


@pytest.mark.parametrize("routing", [False, True])
def test_a_search_that_drops_the_task_fails_and_says_what_to_do(routing):
    X, y, task = samples.opposite_tasks()
    search = GridSearchCV(
        MultiTaskLMNNClassifier(), {"gamma": [1.0]}, scoring="accuracy", error_score="raise"
    )
    with (
        sklearn.config_context(enable_metadata_routing=routing),
        pytest.raises(ValueError, match="task_column"),
    ):
        search.fit(X, y, task=task)


@pytest.mark.parametrize("estimator", [MultiTaskLMNNClassifier(), MultiTaskLMNNClassifierCV(cv=2)], ids=str)
def test_routing_delivers_the_task_unasked(estimator):
    X, y, task = samples.opposite_tasks()
    assert not sklearn.get_config()["enable_metadata_routing"]
    with sklearn.config_context(enable_metadata_routing=True):
        assert cross_val_score(estimator, X, y, params={"task": task}, cv=2, error_score="raise").min() > 0.95
        pipeline = make_pipeline(StandardScaler(), MultiTaskLMNN(), estimator).fit(X, y, task=task)
        assert np.mean(pipeline.predict(X, task=task) == y) > 0.95
        assert pipeline.predict_proba(X, task=task).shape == (120, 2)
        assert pipeline.predict(X + 100, task=task, abstain_below=0.05).tolist() == [None] * 120


@pytest.mark.parametrize("estimator", [LMNN, MultiTaskLMNN, MultiTaskLMNNClassifier])
def test_pandas_output_names_the_components(estimator):
    X, y, _ = samples.tasks()
    frame = pd.DataFrame(X, np.arange(120)[::-1], list("abcd"))
    model = estimator(n_components=2).set_output(transform="pandas")
    for result in (model.fit_transform(frame, y), model.transform(frame)):
        assert list(result) == [f"{estimator.__name__.lower()}{number}" for number in (0, 1)]
        assert result.index.equals(frame.index)


@pytest.mark.parametrize("estimator", [LMNN(), MultiTaskLMNN(), MultiTaskLMNNClassifier()], ids=str)
def test_routed_weights_are_refused_until_they_are_requested(estimator):
    X, y, _ = samples.tasks()
    weights = np.arange(120) % 3
    with sklearn.config_context(enable_metadata_routing=True):
        with pytest.raises(UnsetMetadataPassedError):
            make_pipeline(clone(estimator)).fit(X, y, sample_weight=weights)
        routed = make_pipeline(clone(estimator).set_fit_request(sample_weight=True))
        found = routed.fit(X, y, sample_weight=weights).transform(X)
    assert_array_equal(found, clone(estimator).fit(X, y, sample_weight=weights).transform(X))


def test_a_splitter_gets_x_y_and_groups_as_they_were_given(table):
    class ByDate:
        def get_n_splits(self, *given):
            return 1

        def split(self, X, y, groups):
            seen.append((X, y, groups))
            yield np.flatnonzero(X.index.month < 4), np.flatnonzero(X.index.month >= 4)

    frame, y = table
    frame.index = pd.date_range("2024-01-01", periods=120)
    y, groups, seen = pd.Series(np.array(["no", "yes"])[y], frame.index), np.arange(120), []
    model = MultiTaskLMNNClassifierCV(cv=ByDate(), task_column="site", decision="soft", scale="standard")
    assert model.fit(frame, y, groups=groups).best_score_ > -0.1
    assert list(map(id, *seen)) == [id(frame), id(y), id(groups)]
