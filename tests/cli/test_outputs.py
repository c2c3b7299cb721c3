"""An output destroys no file of another kind, and exposes no more than its input."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import mtlmnn

FIT = "fit train.csv --no-tune --label kind --task site -o"
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions and descriptors")


@pytest.mark.parametrize(
    "command", [FIT, "predict model.npz train.csv -o", "transform model.npz train.csv -o"]
)
@pytest.mark.parametrize("name", ["east.csv", "east.parquet", "other"])
def test_a_file_of_another_kind_is_not_replaced(run, frame, model, command, name):
    if name == "other":
        run(f"predict model.npz train.csv -o {name}" if command == FIT else f"{FIT} {name}")
    else:
        getattr(frame, f"to_{name[5:]}")(name)
    before = Path(name).read_bytes()
    assert f"cannot write {name}: it exists, and is not a" in run(f"{command} {name}").err
    assert Path(name).read_bytes() == before


@pytest.mark.parametrize("header", ["x1,y1,z1", "x1,y1,z1,x2,y2,z2", "z1,z2,kind", "id,prediction,outcome"])
def test_a_table_that_only_shares_a_name_with_results_is_not_replaced(run, model, header):
    Path("mine.csv").write_text(f"{header}\n")
    assert "is not a table of results" in run("predict model.npz train.csv -o mine.csv").err


@pytest.mark.parametrize("name", ["out.csv", "out.tsv.gz", "out.parquet"])
def test_an_empty_file_or_one_of_the_same_kind_is_replaced(run, model, name):
    Path(name).touch()
    for command in ("transform", "predict --keep a", "predict --proba", "predict --explain", "transform"):
        assert run(f"{command} model.npz train.csv -o {name}")[::2] == (0, "")
    assert "holds these training rows" in run(f"{FIT} model.npz").out


@posix
def test_a_folder_that_takes_no_files_is_found_before_the_table_is_read(run):
    Path("link.npz").symlink_to("gone/model.npz")
    assert "cannot write link.npz: no such file" in run(f"{FIT} link.npz").err


@posix
@pytest.mark.parametrize(
    ("table", "folder", "wanted"),
    [(0o644, 0o755, 0o644), (0o640, 0o755, 0o640), (0o600, 0o755, 0o600), (0o644, 0o700, 0o600)],
)
def test_an_output_is_no_more_readable_than_its_input(run, frame, model, table, folder, wanted):
    Path("data").mkdir()
    Path("data").chmod(folder)
    Path("train.csv").rename(path := "data/train.csv").chmod(table)
    Path("model.npz").chmod(0o644)
    before = os.umask(0o022)
    try:
        run(f"fit {path} --label kind -o new.npz")
        run(f"fit {path} --label kind -o model.npz")
        run(f"transform model.npz {path} -o out.csv")
    finally:
        os.umask(before)
    assert [os.stat(name).st_mode & 0o777 for name in ("new.npz", "model.npz", "out.csv")] == [wanted] * 3


@posix
def test_standard_output_is_written_to_and_never_swapped(run, model):
    def into(name, mode, line):
        with open(name, mode) as stream:
            command = [sys.executable, "-m", "mtlmnn", *line.split(), "/dev/stdout"]
            subprocess.run(command, stdout=stream, stderr=subprocess.DEVNULL, check=True)

    Path("log").write_text("before\n")
    into("log", "ab", "predict model.npz train.csv -o")
    assert Path("log").read_text() == "before\n" + run("predict model.npz train.csv").out
    into("streamed.npz", "ab", FIT)
    assert mtlmnn.load("streamed.npz").objective_ == mtlmnn.load("model.npz").objective_
