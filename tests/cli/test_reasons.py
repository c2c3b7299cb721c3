"""`predict --explain` and `--abstain-below`."""

import numpy as np
import pandas as pd
import pytest

import mtlmnn


def test_the_reasons_are_those_of_the_python_interface(run, frame, model):
    new = frame[::7].assign(a=frame["a"] + 0.2)
    new.to_csv("new.csv", index=False)
    result = run("predict model.npz new.csv --explain").table
    answers, voters, columns = mtlmnn.load("model.npz").explain(new[["a", "b"]], task=new["site"])
    assert result["runner_up"].tolist() == answers["runner_up"].tolist()
    for rank in range(3):
        ranked = voters[rank::3]
        assert result[f"row_{rank + 1}"].tolist() == [str(row + 1) for row in ranked["row"]]
        assert result[f"label_{rank + 1}"].tolist() == frame["kind"][ranked["row"]].tolist()
        assert result[f"task_{rank + 1}"].tolist() == new["site"].astype(str).tolist()
        assert result[f"share_{rank + 1}"].map(float).tolist() == ranked["share"].tolist()
    assert result["contribution_1"].map(float).tolist() == columns["contribution"][::2].tolist()
    assert [set(result[f"column_{rank}"]) for rank in (1, 2, 3)] == [{"a"}, {"b"}, {""}]


def test_a_column_of_categories_counts_as_one_and_names_stay_text(run, frame):
    frame.assign(**{"=tone": "t" + frame["kind"]}).drop(columns="a").to_csv("words.csv", index=False)
    run("fit words.csv --label kind --ignore site --categorical =tone -o model.npz")
    result = run("predict model.npz words.csv --explain").table
    assert (set(result["column_1"]), set(result["column_2"]), "task_1" in result) == (
        {"'=tone"},
        {"b"},
        False,
    )
    model, rows = mtlmnn.load("model.npz"), pd.read_csv("words.csv")[["b", "=tone"]]
    columns = model.explain(rows).columns
    wanted = columns.loc[columns["column"] == "=tone", "contribution"]
    np.testing.assert_allclose(result["contribution_1"].map(float), wanted)


def test_rows_keep_their_places_and_columns_their_types_among_gaps(run, frame, model, monkeypatch):
    monkeypatch.setattr("mtlmnn._utils.arrays.BATCH_VALUES", 80)
    place = np.arange(150)
    frame.assign(a=np.where(place < 30, np.nan, frame["a"] + 99 * (place % 2))).to_csv("new.csv", index=False)
    assert (
        run("predict model.npz new.csv --missing drop --explain --abstain-below 0.05 -o out.parquet")[0] == 0
    )
    result = pd.read_parquet("out.parquet")
    assert result[:30].isna().all(axis=None)
    assert result["prediction"][30::2].tolist() == frame["kind"][30::2].tolist()
    assert result["prediction"][31::2].isna().all() and (result["familiarity"][31::2] < 0.001).all()
    assert result["row_1"][30:].between(1, 150).all()


def test_each_of_several_labels_gets_its_own(run, frame):
    run("fit train.csv --label kind,site -o model.npz")
    result = run("predict model.npz train.csv --explain --abstain-below 0").table
    assert {"familiarity_kind", "familiarity_site", "runner_up_kind", "column_1_site"} <= set(result)
    for label in ("kind", "site"):
        wanted = frame[label].astype(str)[result[f"row_1_{label}"].map(int) - 1]
        assert result[f"label_1_{label}"].tolist() == wanted.tolist()


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--explain", 1, "has no explain"),
        ("--abstain-below 0.1", 1, "has no score_samples"),
        ("--abstain-below 5", 2, "from 0 to 1"),
        ("--abstain-below nan", 2, "from 0 to 1"),
    ],
)
def test_what_cannot_be_given_is_refused(run, frame, flags, status, message):
    mtlmnn.save(mtlmnn.MultiTaskSVC().fit(frame[["a"]], frame["kind"]), "svc.npz")
    result = run(f"predict svc.npz train.csv {flags}")
    assert result.status == status and message in result.err
