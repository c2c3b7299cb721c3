import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

import mtlmnn
from mtlmnn import MultiTaskLMNNClassifier, make_table_pipeline
from mtlmnn._cli import main
from mtlmnn._pipeline import ColumnPreparation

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
PREPARED = ["a", "code=0", "code=1", "code=2", "hue=blue", "hue=red"]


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


def test_gaps_get_the_median_and_the_commonest_category():
    pipeline = make_table_pipeline(MultiTaskLMNNClassifier(task_column="site")).fit(TABLE, Y)
    new = pd.DataFrame({"code": [1, 1], "hue": [None, "pink"], "site": "north", "a": [None, 2], "id": 0})
    assert pipeline[0].transform(new).to_numpy().tolist() == [
        [TABLE["a"].median(), 1, 0, 1, "north"],
        [2, 1, 0, 0, "north"],
    ]


@pytest.mark.parametrize("named", [True, False])
def test_the_command_line_takes_the_same_steps(tmp_path, monkeypatch, named):
    monkeypatch.chdir(tmp_path)
    X = TABLE if named else TABLE.to_numpy()
    pipeline = pipeline_of(task_column=1, categorical=[3]).fit(X, Y)
    mtlmnn.save(pipeline, "python.npz")
    TABLE.assign(y=Y).to_csv("train.csv", index=False)
    TABLE.to_csv("new.csv", index=False)
    line = "fit train.csv --label y --task site --categorical code --missing median --no-tune -o cli.npz"
    assert main(line.split()) == 0
    for model in ("python.npz", "cli.npz"):
        assert main(["transform", model, "new.csv", "-o", "out.parquet"]) == 0
        np.testing.assert_allclose(pd.read_parquet("out.parquet"), pipeline.transform(X), atol=1e-9)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda X: X.drop(columns="site"), "task_column names the column 'site'"),
        (lambda X: X.assign(day=pd.Timestamp(0)), "'day' holds times"),
        (lambda X: X.assign(a=X["a"].astype(str)), "'a' is text that mostly holds amounts"),
        (lambda X: X.assign(a=np.inf), "'a' holds infinity"),
        (lambda X: X.rename(columns={"hue": "a"}), "several columns named 'a'"),
    ],
)
def test_a_bad_table_is_explained(change, cause):
    with pytest.raises(ValueError, match=cause):
        pipeline_of().fit(change(TABLE), Y)


def test_bad_new_rows_are_explained():
    pipeline = pipeline_of().fit(TABLE, Y)
    for X, cause in (
        (TABLE.assign(a="x"), "'a' holds numbers, but has 'x'"),
        (TABLE[["a"]], "no column 'code'"),
    ):
        with pytest.raises(ValueError, match=cause):
            pipeline.predict(X)


def test_preparation_fills_scales_and_encodes_with_what_it_learned():
    train = pd.DataFrame({"hue": ["red", "blue", "red", np.nan], "a": [1.0, np.nan, 2.0, 9.0]})
    preparation = ColumnPreparation(["hue"], fill=True, standardize=True).fit(train)
    result = preparation.transform(pd.DataFrame({"a": [np.nan, 5, 5], "hue": [np.nan, "blue", "pink"]}))
    scaled = StandardScaler().fit([[1], [2], [2], [9]]).transform([[2], [5], [5]]).ravel().tolist()
    assert result.to_dict("list") == {"a": scaled, "hue=blue": [0, 1, 0], "hue=red": [1, 0, 0]}


def test_too_many_categories_are_refused():
    with pytest.raises(ValueError, match="limit is 1,000"):
        ColumnPreparation(["id"]).fit(pd.DataFrame({"id": [f"p{number}" for number in range(1001)]}))
