"""`--target`: the command line's regression."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mtlmnn

FIT = "fit train.csv --target price --task site -o model.npz"


@pytest.fixture
def prices(run):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"site": np.arange(150) % 3, "a": random.normal(size=150), "b": random.normal(size=150)}
    )
    frame["price"] = 500 + 100 * np.sin(2 * frame["a"]) + 40 * frame["site"] + random.normal(0, 10, 150)
    frame = frame.round(2)
    frame.to_csv("train.csv", index=False)
    return frame


def test_it_predicts_what_the_estimator_does(run, prices):
    assert run(FIT).status == 0
    X, task = prices[["a", "b"]], prices["site"]
    model = mtlmnn.MultiTaskKernelRegressor().fit(X, prices["price"], task=task)
    table = run("predict model.npz train.csv --std").table
    assert_allclose(
        table[["prediction", "std"]].astype(float).T, model.predict(X, task=task, return_std=True)
    )
    assert list(run("predict model.npz train.csv").table) == ["prediction"]
    assert_allclose(run("transform model.npz train.csv").table.astype(float), model.transform(X))
    assert "task_intercept=" in run("inspect model.npz").out
    for _ in range(2):  # it knows its own results, and so may replace them
        assert run("predict model.npz train.csv --std -o out.csv").status == 0


def test_a_decimal_comma_gives_the_same_model(run, prices):
    run(FIT)
    expected = run("predict model.npz train.csv").table
    prices.to_csv("train.csv", index=False, sep=";", decimal=",")
    run(FIT)
    assert run("predict model.npz train.csv").table.equals(expected)


def test_reasons_and_abstentions(run, prices):
    run(FIT)
    pd.DataFrame({"site": 0, "a": [-0.8, 50], "b": 0}).to_csv("new.csv", index=False)
    usual, far = run("predict model.npz new.csv --std --explain --abstain-below 0.01").table.to_dict(
        "records"
    )
    assert far["prediction"] == far["std"] == "" != usual["std"]
    assert usual["column_1"] == "a" and float(usual["contribution_1"]) < -50
    assert float(usual["target_1"]) == prices["price"][int(usual["row_1"]) - 1]


@pytest.mark.parametrize("cell", ["", "unknown", "inf"])
def test_an_unusable_target_is_named_or_dropped(run, prices, cell):
    prices.assign(price=[cell, *prices["price"][1:]]).to_csv("train.csv", index=False)
    assert "row 2, column 'price'" in run(FIT).err
    assert "149 rows" in run(f"{FIT} --missing drop").out
    table = run("predict model.npz train.csv --explain").table[1:]
    assert_allclose(table["target_1"].astype(float), prices["price"][table["row_1"].astype(int) - 1])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{FIT} --label a", "not both"),
        (f"{FIT} --gamma 3", "--gamma is for classes"),
        (f"{FIT} --checkpoint c", "--checkpoint is for classes"),
        ("fit train.csv --label price -o model.npz", "use --target"),
        ("evaluate train.csv --target price --methods forest", "none of these --methods"),
        ("predict model.npz train.csv --proba", "has no predict_proba"),
        ("predict classes.npz train.csv --std", "--std needs a model of amounts"),
    ],
)
def test_mistakes(run, prices, line, message):
    run(FIT)
    run("fit train.csv --label site --no-tune -o classes.npz")
    result = run(line)
    assert result.status == 1 and message in result.err


def test_whole_amounts_are_classes_only_as_typed(run, prices):
    prices.assign(price=(100 * prices["price"]).astype(int)).to_csv("train.csv", index=False)
    assert "use --target" in run("fit train.csv --label price --no-tune -o model.npz").err
    assert run("fit train.csv --label price --no-tune --as-typed -o model.npz").status == 0


def test_evaluate(run, prices):
    report = json.loads(
        run("evaluate train.csv --target price --task site --splits 2 --json --plot e.png").out
    )
    errors = {method: summary["error"] for method, summary in report["mean"].items()}
    assert list(errors) == ["regressor", "task_mean", "ridge", "boosting"]
    assert errors["regressor"] == pytest.approx(100 * 10**2 / prices["price"].var(), rel=0.6)
    assert errors["regressor"] < errors["boosting"] < errors["ridge"] < 110
    assert report["verdict"]["helps"] and report["verdict"]["baseline"] == "boosting"


@pytest.mark.parametrize("flags", ["--task site --hold-out-tasks", "--in-order", "--group site"])
def test_evaluate_on_other_splits(run, prices, flags):
    result = run(f"evaluate train.csv --target price --splits 1 {flags}")
    assert (
        result.status == 0 and "% of the target's variance" in result.out and "proven gap" not in result.out
    )
