import errno
import os
import sys

from mtlmnn import load
from mtlmnn._utils.archive import read_archive

FIT = "fit train.csv --no-tune --label kind --task site --tol 1e-6 --retarget 1 -o model.npz"


def test_the_checkpoint_stays_until_the_model_is_saved(run, frame, monkeypatch):
    def disk_full(model, path, sources):
        raise OSError(errno.ENOSPC, "No space left on device", path)

    with monkeypatch.context() as patch:
        patch.setattr("mtlmnn._cli.fit.write_model", disk_full)
        assert run(f"{FIT} --checkpoint progress").status == 1
    seconds = read_archive("progress", "mtlmnn checkpoint", 3).arrays["history_seconds"].tolist()

    refused = run(f"{FIT} --checkpoint progress --push-weight 7")
    assert refused.status == 1
    assert "--push-weight" in refused.err

    assert run(f"{FIT} --checkpoint progress").status == 0
    assert [record["seconds"] for record in load("model.npz").history_[: len(seconds)]] == seconds
    assert sorted(os.listdir()) == ["model.npz", "train.csv"]


def test_a_checkpoint_must_have_a_file_of_its_own(run, frame):
    assert "different files" in run(f"{FIT} --checkpoint ./model.npz").err
    assert "also an input" in run(f"{FIT} --checkpoint train.csv").err
    assert os.listdir() == ["train.csv"]


def test_a_scheduler_without_dask_names_the_extra(run, frame, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "mtlmnn[dask]" in run(f"{FIT} --scheduler unused").err
