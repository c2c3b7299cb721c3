"""Every answer, and every row that it cites, belongs to its record in the user's file."""

import io
from pathlib import Path

import pandas as pd
import pytest


def answers(result):
    assert result.status == 0, result.err
    return pd.read_csv(io.StringIO(result.out), dtype=str, keep_default_na=False, skip_blank_lines=False)


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize("name", [None, "Ann Lee", "Total Recall"])
def test_a_record_without_data_keeps_its_line(run, frame, model, suffix, name):
    new = pd.concat([frame] * 2, ignore_index=True).astype(object)
    new.insert(0, "who", [f"person {number}" for number in range(300)])
    void = [0, 7, 250] if name != "Total Recall" else [7]
    new.loc[void, ["kind"] if name == "Total Recall" else list(frame)] = None
    new.loc[void, "who"] = [name and f"{name} {number}" for number in void]
    getattr(new, "to_csv" if suffix == "csv" else "to_excel")(f"new.{suffix}", index=False)
    result = run(f"predict model.npz new.{suffix} --keep who")
    assert f"{len(void)} row(s) hold no data" in result.err
    assert answers(result).to_numpy().tolist() == new[["who", "kind"]].fillna("").to_numpy().tolist()


def test_a_blank_line_is_a_record_only_in_a_single_column(run, frame):
    frame[:75][["a", "kind"]].to_csv("train.csv", index=False)
    run("fit train.csv --label kind -o model.npz")
    for text, wanted in [("a\n1\n\n2\n", ["hid", "", "hId"]), ("a,b\n1,0\n\n# note\n2,0\n", ["hid", "hId"])]:
        Path("new.csv").write_text(text)
        assert answers(run("predict model.npz new.csv"))["prediction"].tolist() == wanted


def test_cited_rows_are_records_of_the_training_files(run, frame):
    train = frame.astype(object)
    train.loc[[0, 1, 90], "a"] = train.loc[[5, 100]] = None
    train[:80].to_csv("first.csv", index=False)
    train[80:].to_csv("second.csv", index=False)
    run("fit first.csv second.csv --label kind --task site --missing drop -o model.npz")
    reasons = answers(run("predict model.npz train.csv --explain"))
    for rank in "123":
        cited = train.iloc[reasons[f"row_{rank}"].astype(int) - 1]
        assert cited["kind"].tolist() == reasons[f"label_{rank}"].tolist()
        assert cited["a"].notna().all()


def test_a_model_remembers_the_codes_for_gaps(run, frame):
    frame.loc[3, "b"] = -99
    frame.to_csv("train.csv", index=False)
    assert (
        "1 row(s) were dropped"
        in run("fit train.csv --label kind --task site --na-values -9,-99 --missing drop -o model.npz").err
    )
    assert "row 5, column 'b' is '-99" in run("predict model.npz train.csv").err


def test_a_task_that_the_model_knows_is_no_gap_and_a_slip_is_no_new_category(run, frame):
    frame.assign(site=frame["site"].map({1: "NA", 2: "EU"}), hue="red").to_parquet("train.parquet")
    run("fit train.parquet --label kind --task site -o model.npz")
    Path("new.csv").write_text("site,a,b,hue\nNA,1,0,red\n")
    assert answers(run("predict model.npz new.csv"))["prediction"].tolist() == ["hid"]
    Path("new.csv").write_text("site,a,b,hue\nNA,1,0,Red\n")
    assert "has 'Red', and the model has 'red'" in run("predict model.npz new.csv").err
