"""`mtlmnn update`, `fit --metric-only`, and the familiarity that a model file holds."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mtlmnn
from mtlmnn._cli import update
from mtlmnn._inspection import novelty


def test_new_tasks_change_no_answer_of_the_others(run, frame, model):
    ask = "predict model.npz asked.csv --proba --abstain-below 0.3"
    frame.assign(a=frame["a"] + 0.05).to_csv("asked.csv", index=False)
    before = run(ask).table
    frame[:20].assign(site=[9, 0] * 10).to_csv("new.csv", index=False, sep=";", decimal=",")
    assert run("update model.npz new.csv").out.splitlines() == [
        "Added the task '9' as rows 151 to 160.",
        "Added the task '0' as rows 161 to 170.",
        "Saved model.npz: 170 rows, 4 task(s).",
    ]
    assert run(ask).table.equals(before)
    assert mtlmnn.load("model.npz").tasks_.tolist() == [0, 1, 2, 9]


def test_an_erasure_gives_the_model_of_the_remaining_rows(run, frame, model):
    assert run("update model.npz --remove-task 2 --remove-rows 1,4-6 -o less.npz")[::2] == (0, "")
    frame[:75].drop([0, 3, 4, 5]).to_csv("rest.csv", index=False)
    run("fit rest.csv --label kind --task site --no-tune -o fresh.npz")
    less, fresh = (run(f"transform {name}.npz rest.csv").table for name in ("less", "fresh"))
    assert less.equals(fresh)
    assert run("predict less.npz rest.csv --explain").table["row_1"][:3].tolist() == ["2", "3", "7"]
    assert len(mtlmnn.load("model.npz").tasks_) == 2


def test_a_label_is_corrected_in_one_step(run, frame, model):
    frame[2:3].assign(kind="fresh").to_csv("fix.csv", index=False)
    assert "rows 151 to 151" in run("update model.npz fix.csv --remove-rows 3").out
    assert run("predict model.npz fix.csv").table["prediction"].tolist() == ["fresh"]


@pytest.mark.parametrize("role", ["--target a --task site", "--label kind --label site", "--label site"])
def test_every_kind_of_model_is_updated_and_saved_as_a_map(run, frame, role):
    frame.assign(w=np.arange(150) % 3).to_csv("weighted.csv", index=False)
    flags = role if "target" in role else f"{role} --no-tune"
    assert (
        run(f"fit train.csv {flags} -o m.npz").status
        == run(f"fit train.csv {flags} --metric-only -o map.npz").status
        == 0
    )
    task = "--task-name kind" if role.count("label") == 2 else ""
    whole, bare = (run(f"transform {name}.npz train.csv {task}").table.astype(float) for name in ("m", "map"))
    assert np.allclose(whole - whole.mean(), bare - bare.mean())
    with np.load("map.npz") as archive:
        assert max(len(archive[name]) for name in archive.files if name != "header") < 20
    assert "has no predict" in run("predict map.npz train.csv").err
    assert "holds no rows" in run("update map.npz --remove-rows 1").err
    assert run("inspect map.npz").status == 0
    assert "Saved m.npz: 249 rows" in run("update m.npz weighted.csv --sample-weight w --remove-rows 9").out


def test_one_of_two_labels_is_erased_and_the_other_goes_on(run, frame):
    run("fit train.csv --label kind --label site --no-tune -o m.npz")
    assert run("update m.npz --remove-task site").status == run("update m.npz train.csv").status == 0
    table = run("predict m.npz train.csv --proba").table
    assert table.shape == (150, 6)
    assert np.allclose(table.iloc[:, 1:].astype(float).sum(axis=1), 1)


@pytest.mark.parametrize(
    ("flags", "change", "message"),
    [
        ("--remove-rows 151", {}, "there is no row 151"),
        ("--remove-rows 1-999999999999", {}, "there is no row"),
        ("--remove-rows 0", {}, "row numbers from 1 up"),
        ("--remove-task 3", {}, "has no task '3'"),
        ("--remove-task 1 --remove-task 2", {}, "every row"),
        ("--remove-rows 1", {"kind": ["hid", None]}, "--missing drop"),
        ("--remove-rows 1", {"kind": ["hid", "0 07"]}, "spell them alike"),
        ("--remove-rows 1", {"kind": ["hid", "-"]}, "a gap or a total"),
        ("--remove-rows 1", {"a": [1, "much"]}, "much"),
        ("--label a,b", {}, "must name 1 column"),
        ("-o train.csv", {}, "is not a model"),
    ],
)
def test_a_refused_update_leaves_the_file_as_it_was(run, frame, model, flags, change, message):
    frame[:2].assign(**change).to_csv("new.csv", index=False)
    before, result = Path("model.npz").read_bytes(), run(f"update model.npz new.csv {flags}")
    assert result.status in (1, 2)
    assert message in result.err
    assert Path("model.npz").read_bytes() == before


def test_rows_without_a_label_can_be_dropped(run, frame, model):
    frame[:3].assign(kind=["hid", None, "hId"]).to_csv("new.csv", index=False)
    result = run("update model.npz new.csv --missing drop")
    assert "152 rows" in result.out
    assert "left out" in result.err


def test_a_failed_write_leaves_the_old_file_and_no_draft(run, model, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    before = Path("model.npz").read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    assert "No space" in run("update model.npz --remove-task 1").err
    assert Path("model.npz").read_bytes() == before
    assert sorted(os.listdir()) == ["model.npz", "train.csv"]


def test_an_update_does_not_undo_one_that_ended_meanwhile(run, model, monkeypatch):
    def erase_meanwhile(*arguments):
        mtlmnn.save(mtlmnn.load("model.npz").remove(task=2), "model.npz")

    monkeypatch.setattr(update, "_remove", erase_meanwhile)
    assert "was changed during the update" in run("update model.npz --remove-rows 1").err
    assert mtlmnn.load("model.npz").tasks_.tolist() == [1]


def test_a_model_from_python_is_updated_and_prepared_to_abstain(run, frame, monkeypatch):
    model = mtlmnn.MultiTaskLMNNClassifier(task_column="site").fit(frame.drop(columns="kind"), frame["kind"])
    mtlmnn.save(model, "m.npz")
    assert "'mtlmnn update' stores" in run("predict m.npz train.csv --abstain-below 0.05").err
    assert "use --label" in run("update m.npz train.csv").err
    assert "the task '3'" in run("update m.npz train.csv --label kind --task-name 3").out
    monkeypatch.delattr(novelty, "fit_metric")
    assert len(run("predict m.npz train.csv --abstain-below 0.05").table) == 150
    assert isinstance(mtlmnn.load("m.npz").explain(frame.iloc[:1, :3]).answers, pd.DataFrame)
