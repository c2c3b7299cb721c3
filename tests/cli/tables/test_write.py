import csv

import pandas as pd
import pytest

from mtlmnn._cli.tables.base import InputError
from mtlmnn._cli.tables.write import write_table

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =A1", "\t=A1"]
HARMLESS = ["-1", "+1", "-1,5", "-", "+", "007", "a=b"]


def test_formulas_stay_text_in_csv_and_untouched_in_parquet(tmp_path):
    frame = pd.DataFrame({"=name": [*FORMULAS, *HARMLESS, "a\r=b"], "x": -0.5})
    write_table([frame], tmp_path / "out.csv")
    with open(tmp_path / "out.csv", newline="") as stream:
        cells = [row[0] for row in csv.reader(stream)]
    assert cells == ["'=name", *(f"'{text}" for text in FORMULAS), *HARMLESS, "a\n=b"]
    write_table([frame], tmp_path / "out.parquet")
    assert pd.read_parquet(tmp_path / "out.parquet").to_dict() == frame.to_dict()


@pytest.mark.parametrize("name", ["out.csv", "out.TSV", "out.csv.gz", "out.parquet"])
def test_chunks_make_one_table(tmp_path, name):
    frames = [pd.DataFrame({"a": [None], "x": [0.1]}), pd.DataFrame({"a": ["é"], "x": [1.0000000001]})]
    write_table(frames, tmp_path / name)
    if name.endswith("parquet"):
        table = pd.read_parquet(tmp_path / name)
    else:
        table = pd.read_csv(tmp_path / name, sep="\t" if "TSV" in name else ",")
    assert table.fillna("").to_dict("list") == {"a": ["", "é"], "x": [0.1, 1.0000000001]}


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_late_error_leaves_the_old_output(tmp_path, name):
    def frames():
        yield pd.DataFrame({"a": [1]})
        raise InputError("a bad row")

    (tmp_path / name).write_text("old")
    with pytest.raises(InputError):
        write_table(frames(), tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_an_unknown_suffix_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"\.parquet"):
        write_table([], tmp_path / "out.xlsx")


@pytest.mark.parametrize("name", ["out.csv", "out.tsv"])
@pytest.mark.parametrize("sep", ";,\t")
def test_no_separator_frees_a_formula(tmp_path, name, sep):
    cells = [f"x{other}{formula}" for other in ";,\t\n" for formula in ("=1+1", ' "@A1', "-A1")]
    write_table([pd.DataFrame({"a": "first", "b;=A1": cells})], tmp_path / name)
    with open(tmp_path / name, newline="") as stream:
        found = [cell.strip(' "') for row in csv.reader(stream, delimiter=sep) for cell in row]
    assert len(found) > len(cells) and [cell for cell in found if cell.startswith(("=", "@", "-"))] == []
