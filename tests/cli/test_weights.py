import json

import numpy as np
import pandas as pd
import pytest

import mtlmnn
import samples

FIT = "fit rows.csv --no-tune --label kind -o model.npz"


@pytest.fixture
def rows(run):
    X, y, _ = samples.tasks(separation=0.7)
    rows = pd.DataFrame(X.round(3), columns=list("abcd")).assign(kind=y, w=np.arange(120) % 4 / 2)
    rows.to_csv("rows.csv", index=False)
    return rows


@pytest.mark.parametrize(
    ("flags", "class_weight"),
    [
        ("", None),
        ("--class-weight balanced", "balanced"),
        ("--class-weight 1=3 --class-weight 2=.5", {1: 3, 2: 0.5}),
    ],
)
def test_weights_give_the_python_model_and_are_not_needed_to_predict(run, rows, flags, class_weight):
    assert run(f"{FIT} --sample-weight w {flags}")[::2] == (0, "")
    X = rows[list("abcd")]
    X.to_csv("new.csv", index=False)
    wanted = mtlmnn.MultiTaskLMNNClassifier(class_weight=class_weight).fit(
        X, rows["kind"], sample_weight=rows["w"]
    )
    found = run("predict model.npz new.csv --proba").table.iloc[:, 1:].map(float)
    np.testing.assert_array_equal(found, wanted.predict_proba(X))


def test_evaluate_gives_every_method_the_weights(run, rows):
    rows.assign(w=np.where(rows["kind"], 1e-6, 1)).to_csv("rows.csv", index=False)
    for flags, least, most in [
        ("--sample-weight w", 0, 0.01),
        ("--ignore w --class-weight 1=0 --class-weight 2=0", 60, 70),
    ]:
        report = json.loads(run(f"evaluate rows.csv --label kind --splits 1 --json {flags}").out)
        # Older scikit-learn grows its trees to pure leaves, whatever the rows weigh.
        assert report["mean"].pop("forest")["error"] >= least
        assert all(least <= figures["error"] <= most for figures in report["mean"].values())


@pytest.mark.parametrize(
    ("cell", "flags", "message"),
    [
        ("-2", "--sample-weight w", "row 7, column 'w' is -2, but a weight cannot be negative"),
        ("", "--sample-weight w", "row 7, column 'w' is empty"),
        ("1", "--sample-weight kind", "both --label and --sample-weight"),
        ("1", "--sample-weight w,a", "takes one column"),
        ("1", "--class-weight 5=2", "no class '5'"),
        ("1", "--class-weight 1=2 --class-weight balanced", "not both"),
        ("1", "--class-weight 3", "needs 'balanced' or CLASS=NUMBER"),
    ],
)
def test_bad_weights_are_named(run, rows, cell, flags, message):
    rows.assign(w=rows["w"].astype(object).mask(rows.index == 5, cell)).to_csv("rows.csv", index=False)
    result = run(f"{FIT} {flags}")
    assert result.status != 0
    assert message in result.err


@pytest.mark.parametrize("missing", ["drop", "median"])
def test_a_row_without_a_weight_is_dropped(run, rows, missing):
    rows.assign(w=rows["w"].mask(rows.index == 5)).to_csv("rows.csv", index=False)
    result = run(f"{FIT} --sample-weight w --missing {missing}")
    assert "119 rows" in result.out
    assert "1 row(s) were dropped" in result.err


@pytest.mark.filterwarnings("default:Some cells look like a code")
def test_a_code_draws_a_warning_and_inspect_tells_the_scale(run, rows):
    rows.assign(b=rows["b"].mask(rows.index < 3, -999), c=1000 * rows["c"]).to_csv("rows.csv", index=False)
    assert "-999 in column 'b'" in run(f"{FIT} --ignore w").err
    assert "each is divided by its spread" in run("inspect model.npz").out
    run(f"{FIT} --ignore w --scale asinh")
    assert "long tails are compressed" in run("inspect model.npz").out
