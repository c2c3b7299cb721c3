import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

import mtlmnn
from mtlmnn import MultiTaskLMNNClassifier, make_table_pipeline, plot
from mtlmnn._cli import main

LEVEL = np.arange(60) % 2
TABLE = pd.DataFrame(
    {
        "a": np.where(np.arange(60) == 7, np.nan, 4 * LEVEL + np.sin(np.arange(60)).round(3)),
        "site": np.repeat(["north", "south"], 30),
        "hue": [None, *["red", "blue", "red"] * 19, "red", "red"],
        "code": np.arange(60) % 3,
    }
)
Y = np.where(TABLE["site"] == "north", LEVEL, 1 - LEVEL)
PREPARED = ["a", "a is missing", "hue=", "hue=blue", "hue=red", "code=0", "code=1", "code=2"]


def pipeline_of(estimator=None, **keywords):
    keywords = {"task_column": "site", "categorical": ["code"]} | keywords
    return make_table_pipeline(estimator or MultiTaskLMNNClassifier(random_state=0), **keywords)


@pytest.mark.parametrize("name", [name for name in mtlmnn.__all__ if hasattr(getattr(mtlmnn, name), "fit")])
def test_every_estimator_fits_and_is_saved(name, tmp_path):
    estimator = getattr(mtlmnn, name)()
    pipeline = pipeline_of(estimator).fit(TABLE, Y)
    assert type(pipeline) is Pipeline and getattr(estimator, "task_column", None) is None
    assert list(pipeline[-1].feature_names_in_) == PREPARED + ["site"] * hasattr(estimator, "task_column")
    method = "predict" if hasattr(estimator, "predict") else "transform"
    mtlmnn.save(pipeline, tmp_path / "model.npz")
    for copy in (mtlmnn.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(pipeline))):
        np.testing.assert_array_equal(getattr(copy, method)(TABLE), getattr(pipeline, method)(TABLE))


def test_the_task_survives_a_search():
    search = GridSearchCV(
        pipeline_of(),
        {"model__gamma": [3, 30]},
        scoring="accuracy",
        cv=[(np.arange(60) % 5 > 0, np.arange(0, 60, 5))],
    )
    assert search.fit(TABLE, Y).best_score_ > 0.9


@pytest.mark.parametrize(
    ("form", "keywords"),
    [
        (lambda X: X.convert_dtypes(), {}),
        (lambda X: X.convert_dtypes(dtype_backend="pyarrow"), {}),
        (lambda X: X.astype({"code": "category"}), {"categorical": []}),
        (lambda X: X.set_axis([0, 1] * 30), {}),
        (pl.from_pandas, {}),
        (lambda X: pl.from_pandas(X).to_arrow(), {}),
        (lambda X: X.to_numpy(), {"task_column": 1, "categorical": [-1]}),
        (lambda X: X.to_numpy().tolist(), {"task_column": 1, "categorical": [-1]}),
    ],
)
def test_any_table_is_prepared_alike(form, keywords):
    found = pipeline_of(**keywords).fit(form(TABLE), Y)[0].transform(form(TABLE))
    wanted = pipeline_of().fit(TABLE, Y)[0].transform(TABLE)
    assert sorted(map(list, found.to_numpy().T[:-1])) == sorted(map(list, wanted.to_numpy().T[:-1]))
    assert found.iloc[:, -1].tolist() == TABLE["site"].tolist()


def test_the_step_encodes_as_the_estimators_do_and_finds_its_columns_by_name():
    model = MultiTaskLMNNClassifier(task_column="site", categorical_features=["code"], scale="standard")
    prepared = pipeline_of().fit(TABLE, Y)[0].transform(TABLE.iloc[:, ::-1].assign(id=0))
    np.testing.assert_array_equal(prepared[PREPARED], model.fit(TABLE, Y).transform_columns(TABLE))


@pytest.mark.parametrize("named", [True, False])
def test_the_command_line_takes_a_saved_pipeline(tmp_path, monkeypatch, named):
    monkeypatch.chdir(tmp_path)
    X = TABLE if named else TABLE.to_numpy()
    pipeline = pipeline_of(task_column=1, categorical=[3]).fit(X, Y)
    mtlmnn.save(pipeline, "python.npz")
    TABLE.to_csv("new.csv", index=False)
    assert main(["transform", "python.npz", "new.csv", "-o", "out.parquet"]) == 0
    np.testing.assert_allclose(pd.read_parquet("out.parquet"), pipeline.transform(X), atol=1e-9)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda X: X.drop(columns="site"), "task_column='site' must name one column"),
        (lambda X: X.assign(a=X["a"].astype(str)), "'a' is text that mostly holds amounts"),
        (lambda X: X.assign(a=np.inf), "infinity in row 0, column 'a'"),
        (lambda X: X.rename(columns={"hue": "a"}), "several columns named 'a'"),
    ],
)
def test_a_bad_table_is_explained(change, cause):
    with pytest.raises(ValueError, match=cause):
        pipeline_of().fit(change(TABLE), Y)


def test_bad_new_rows_are_explained():
    pipeline = pipeline_of().fit(TABLE, Y)
    for X, cause in (
        (TABLE.assign(a="x"), "'a' of X is not numeric.*'x'"),
        (TABLE[["a"]], "no column 'hue', 'code'"),
    ):
        with pytest.raises(ValueError, match=cause):
            pipeline.predict(X)


def test_standardize_scales_the_numbers_alone():
    plain, scaled = (
        pipeline_of(standardize=flag).fit(TABLE, Y)[0].transform(TABLE) for flag in (False, True)
    )
    np.testing.assert_allclose(scaled[["a"]], StandardScaler().fit_transform(plain[["a"]]))
    pd.testing.assert_frame_equal(scaled.drop(columns="a"), plain.drop(columns="a"))


@pytest.mark.parametrize(
    "draw", [plot.column_weights, plot.embedding, plot.task_similarity, plot.convergence]
)
def test_a_pipeline_can_be_drawn(draw):
    pytest.importorskip("matplotlib")
    assert draw(pipeline_of().fit(TABLE, Y)).axes[0].has_data()
