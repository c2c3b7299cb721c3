import pytest

from mtlmnn._cli.tables.base import ReadOptions
from mtlmnn._cli.tables.read import find_sources
from mtlmnn._cli.tables.training import read_training_table


@pytest.fixture
def saved(tmp_path):
    def save(content, name="t.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.fixture
def table_of():
    """Read files, with the choices of columns as keywords."""

    def read(*paths, labels=("y",), options=None, **choices):
        return read_training_table(find_sources(paths), ReadOptions(labels, **choices, **options or {}))

    return read
