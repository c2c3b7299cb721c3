import json
from pathlib import Path

import numpy as np
import pytest

EVALUATE = "evaluate train.csv --label kind --task site --splits 2"
ADDED = ["tuned", "majority", "logistic", "forest"]


def test_evaluate_shows_that_a_learned_metric_helps(run, frame):
    report = json.loads(run(f"{EVALUATE} --json --plot errors.svg").out)
    assert list(report["tasks"]) == ["1", "2"]
    errors = {method: figures["error"] for method, figures in report["mean"].items()}
    assert list(errors) == ["euclidean", "per_task", "union", "mt_lmnn", *ADDED]
    assert errors["euclidean"] > 30 and errors["per_task"] < 5 and errors["mt_lmnn"] < 5
    mean_line = next(line for line in run(EVALUATE).out.splitlines() if line.startswith("mean"))
    assert mean_line.split()[1::2] == [f"{error:.1f}" for error in errors.values()]
    assert "<svg" in Path("errors.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize("flags", ["", "--reference pooled --standardize"])
def test_test_rows_do_not_leak(run, frame, flags):
    frame.assign(kind=np.random.default_rng(0).permutation(frame["kind"])).to_csv("train.csv", index=False)
    report = json.loads(run(f"{EVALUATE} --json --n-voters 1 {flags}").out)
    assert all(figures["error"] > 60 for figures in report["mean"].values())


def test_a_task_too_small_to_test_has_no_figure(run, frame):
    frame.loc[150] = [3, 0.0, 0.0, "hid"]
    for row in range(151, 156):
        frame.loc[row] = [4, row, 0.0, "hid"]
    frame.to_csv("train.csv", index=False)
    tasks = json.loads(run(f"{EVALUATE} --json").out)["tasks"]
    assert [figures["error"] for figures in tasks["3"].values()] == [None] * 8
    assert [figures["error"] for figures in tasks["4"].values()] == [0] * 8


@pytest.mark.parametrize(
    ("flags", "tasks"), [("--label kind", ["kind"]), ("--label kind,site", ["kind", "site"])]
)
def test_there_is_no_union_without_a_task_column(run, frame, flags, tasks):
    report = json.loads(run(f"evaluate train.csv {flags} --splits 1 --json").out)
    assert list(report["tasks"]) == tasks
    assert list(report["mean"]) == ["euclidean", "per_task", "mt_lmnn", *ADDED]


def test_inspect(run, model):
    status, out, err = run("inspect model.npz --plot model.png")
    assert (status, err) == (0, "")
    assert "'007', 'NA', 'None', 'hId', 'hid'" in out and out.splitlines()[-1].split() == ["2", "75", "5"]
    assert Path("model.png").read_bytes().startswith(b"\x89PNG")


def test_demo(run):
    status, out, err = run("demo")
    assert (status, err) == (0, "")
    rows = {line.split()[0]: line.split()[1:] for line in out.splitlines() if line}
    euclidean, _, _, multi_task = map(float, rows["mean"])
    assert multi_task < 6 < 17 < euclidean
    assert {"1", "5", "seconds", "proven"} <= set(rows)
