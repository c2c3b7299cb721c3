from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cluster import keyed_table
from mtlmnn import load
from mtlmnn._cli import main
from mtlmnn._cli.tables import parquet, read

FIT = "fit rows --no-tune --label kind --task site --ignore key --sample-weight weight -o model.npz"


@pytest.fixture
def run(client, tmp_path, monkeypatch, capsys):
    """Runs a command line, on the cluster unless told otherwise. Returns its status and its messages."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(parquet, "_PIECE_CELLS", 700)

    def run(line, on_cluster=True):
        status = main([*line.split(), *["--scheduler", client.scheduler.address] * on_cluster])
        return status, capsys.readouterr().err

    return run


def write(table, folder="rows"):
    """A large file of several row groups, an empty one, and a small one."""
    Path(folder).mkdir()
    for number, part in enumerate([table[:500], table[:0], table[500:]]):
        part.to_parquet(f"{folder}/{number}.parquet", index=False, row_group_size=50)
    return table


@pytest.mark.parametrize("flags", ["", "--tune"])
def test_a_fit_past_the_limit_takes_a_sample_that_the_workers_have_read(run, monkeypatch, flags):
    table, read_here = write(keyed_table()), []
    read_parquet = read.read_parquet
    monkeypatch.setattr("mtlmnn._dask.sampling.MAX_SAMPLE_ROWS", 200)
    monkeypatch.setattr(read, "read_parquet", lambda *a, **k: read_here.append(k) or read_parquet(*a, **k))
    status, messages = run(f"{FIT} {flags}")
    assert (status, len(read_here)) == (0, 1)
    model = load("model.npz")
    assert f"sample of {len(model.target_neighbors_)} of the 600 rows" in messages
    assert 160 < len(model.fetched_rows_) < 240
    some = table.iloc[model.fetched_rows_]
    np.testing.assert_array_equal(
        model.kneighbors(some[["a", "b"]], 1, task=some["site"])[1][:, 0], some.index
    )
    assert model.score(table[["a", "b"]], table["kind"], task=table["site"]) > 0.9


def test_within_the_limit_all_rows_count(run):
    write(keyed_table())
    assert run(f"{FIT} --max-fetched-rows 600") == (0, "")
    assert len(load("model.npz").target_neighbors_) == 600


def test_gaps_categories_and_tasks_from_folder_names(run):
    table = keyed_table().assign(
        coat=["pale", "dark"] * 300, kind=lambda data: data["kind"].map(["NO", "07"].__getitem__)
    )
    table.loc[[3, 400, 599], "b"] = np.nan
    table.to_parquet("rows", partition_cols=["site"], index=False)
    status, messages = run(f"{FIT} --max-fetched-rows 300 --categorical coat")
    assert (status, messages.count("warning")) == (0, 1)
    assert "3 row(s) have gaps" in messages
    assert load("model.npz").tasks_.tolist() == ["north", "south"]
    status, messages = run("predict model.npz rows --keep kind -o answers")
    assert (status, "3 row(s) have gaps" in messages) == (0, True)
    answers = pd.read_parquet("answers")
    assert len(answers) == 600
    assert np.mean(answers["prediction"] == answers["kind"]) > 0.85


@pytest.mark.parametrize("command", ["predict --proba --explain --abstain-below 0.5", "transform"])
def test_the_folder_holds_what_one_process_writes(run, command):
    write(table := keyed_table())
    assert run(FIT, on_cluster=False) == (0, "")
    table.loc[[7, 300], "a"] = np.nan
    write(table, "new")
    line = f"{command} model.npz new --keep key --missing drop -o"
    Path("answers").mkdir()
    for status, messages in (run(f"{line} answers"), run(f"{line} local.parquet", on_cluster=False)):
        assert (status, "2 row(s) have gaps" in messages) == (0, True)
    assert [part.name for part in sorted(Path("answers").iterdir())] == [
        f"part-0000{n}.parquet" for n in range(7)
    ]
    pd.testing.assert_frame_equal(pd.read_parquet("answers"), pd.read_parquet("local.parquet"))


def test_a_bad_cell_is_located_and_leaves_nothing(run):
    write(table := keyed_table())
    run(FIT, on_cluster=False)
    table.loc[320, "b"] = np.inf
    write(table, "bad")
    before = set(Path().iterdir())
    for line in (FIT.replace("rows", "bad") + " --max-fetched-rows 50", "predict model.npz bad -o answers"):
        status, messages = run(line)
        assert (status, "0.parquet, row 321, column 'b'" in messages) == (1, True)
    assert set(Path().iterdir()) == before


def test_what_cannot_be_done_on_workers_is_refused(run):
    write(keyed_table()).to_csv("rows.csv", index=False)
    run(FIT, on_cluster=False)
    for line, message in [
        ("predict model.npz rows", "name it after -o"),
        ("predict model.npz rows -o answers.csv", "folder of Parquet"),
        ("predict model.npz rows -o rows", "exists already"),
        ("predict model.npz rows -o rows/answers", "part of the input"),
        ("predict model.npz rows -o absent/answers", "no folder absent"),
        ("predict model.npz rows.csv -o answers", "must be Parquet"),
        (FIT.replace("rows", "rows.csv") + " --max-fetched-rows 50", "needs Parquet"),
    ]:
        status, messages = run(line)
        assert (status, message in messages) == (1, True)
    assert "needs --scheduler" in run(f"{FIT} --max-fetched-rows 50", on_cluster=False)[1]


def test_files_that_a_worker_lacks_are_named(run, monkeypatch):
    write(keyed_table())
    run(FIT, on_cluster=False)
    pieces = read.split_for_workers(read.find_sources([Path("rows")]), read.ReadOptions())
    Path("rows/2.parquet").unlink()
    monkeypatch.setattr("mtlmnn._cli.cluster.split_for_workers", lambda *arguments: pieces)
    for line in (f"{FIT} --max-fetched-rows 50", "predict model.npz rows -o answers"):
        assert "a worker cannot reach" in run(line)[1]
