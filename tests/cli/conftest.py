import io
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from mtlmnn._cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def table(self):
        assert (self.status, self.err) == (0, "")
        return pd.read_csv(io.StringIO(self.out), dtype=str, keep_default_na=False)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command line in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        try:
            status = main(line.split())
        except SystemExit as stop:
            status = stop.code
        return Result(status, *capsys.readouterr())

    return run


@pytest.fixture
def frame(run):
    """Write train.csv: one telling column and one of louder noise, with labels reversed between two sites."""
    random = np.random.default_rng(0)
    level = np.arange(150) % 5
    site = np.repeat([1, 2], 75)
    labels = np.array(["007", "hid", "hId", "Na", "None"])[np.where(site == 1, level, 4 - level)]
    columns = {"a": level + random.normal(0, 0.05, 150), "b": random.normal(0, 8, 150)}
    frame = pd.DataFrame({"site": site, **columns, "kind": labels}).round(4)
    frame.to_csv("train.csv", index=False)
    return frame


@pytest.fixture(scope="session")
def saved_models():
    """The bytes of each model that has been fitted, so that the tests share one fit."""
    return {}


@pytest.fixture
def model(run, frame, saved_models):
    """Write model.npz, fitted to train.csv."""
    path = Path("model.npz")
    if path not in saved_models:
        assert run("fit train.csv --label kind --task site --no-tune -o model.npz")[::2] == (0, "")
        saved_models[path] = path.read_bytes()
    path.write_bytes(saved_models[path])
