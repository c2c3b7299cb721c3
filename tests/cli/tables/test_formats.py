"""Formats that declare their types are taken at their word."""

import datetime
import gzip
from pathlib import Path
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl import Workbook
from scipy import sparse
from scipy.io import savemat

from mtlmnn._cli.tables.base import InputError, InputWarning

FRAME = pd.DataFrame({"a": [0.5, 1.5, 2.5, 3.5], "y": list("pqpq")})
ARFF = """% a comment
@RELATION 'odd ones'
@attribute a integer [0,9] % a range
@attribute 'baker\\'s choice' {3, 1,'?'}
@attribute flag{0,1}
@attribute when date "yyyy-MM-dd HH:mm"
@attribute y {p,"q, r"}
@DATA
1.5\t3\t1\t"2001-04-03 12:12"\tp % a note
2,, '?', 0, ?, 'q, r', {5}
{0 7, 1 1, 3 ?}, {0.5}
{}
"""


def test_arff_by_its_specification(saved, table_of):
    found = table_of(saved(ARFF, "t.arff"), labels=["-1"], ignore=["when"])
    wanted = {"a": [1.5, 2, 7, 0], "baker's choice": ["3", "?", "1", "3"], "flag": [1, 0, 0, 0]}
    assert found.X.to_dict("list") == wanted and found.categorical == ["baker's choice"]
    assert (found.y.tolist(), found.weights.tolist()) == (["p", "q, r", "p", "p"], [1, 5, 0.5, 1])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("1.5\t3", "1.5\t4", "line 9: \"baker's choice\" is not declared to hold '4'"),
        ("1.5\t3", "x\t3", "line 9: 'a' is not declared to hold 'x'"),
        ("{0 7", "{5 7", "line 11: no attribute has the index 5"),
        ("'q, r', {5}", "'q", "line 10 needs 5 values"),
        ("flag{0,1}", "bag relational", "line 5 is no numeric"),
        ("flag{0,1}", "a real", "line 5 declares 'a' a second time"),
    ],
)
def test_arff_faults(saved, table_of, old, new, cause):
    with pytest.raises(InputError, match=cause):
        table_of(saved(ARFF.replace(old, new), "t.arff"), ignore=["when"])


def test_an_arff_number_has_one_spelling_and_plain_rows_no_weights(saved, table_of):
    found = table_of(
        saved("@relation r\n@attribute a real\n@attribute y real\n@data\n1,1\n2,1.0\n", "t.arff")
    )
    assert found.y.tolist() == [1, 1] and found.weights is None


def test_libsvm_labels_are_numbers(saved, table_of):
    paths = saved("+1 1:1\n-1 1:2\n", "a.svm"), saved("1 1:3\n1.0 1:4\n-1.0 1:5\n", "b.svm")
    assert table_of(*paths, labels=()).y.tolist() == ["+1", "-1", "+1", "+1", "-1"]


def test_libsvm_with_several_labels(saved, table_of):
    found = table_of(saved("0,2 1:1\n2 1:2\n 1:3\n", "t.svm"), labels=())
    assert (found.columns.labels, found.y.tolist()) == (["label0", "label2"], [[1, 1], [0, 1], [0, 0]])


def test_libsvm_zeros_count_in_every_part_and_qid_is_no_feature(saved, table_of, monkeypatch):
    monkeypatch.setattr("mtlmnn._utils.arrays.BATCH_VALUES", 1)
    path = saved("0 qid:4 1:1\n1 qid:4 2:5 3:2 4:1\n0 qid:5\n", "t.svm")
    with pytest.warns(InputWarning, match="'qid' is left out"):
        found = table_of(path, labels=(), task="f2", categorical=["f3"], ignore=["f4"])
    assert (found.X.to_dict("list"), found.task.tolist()) == (
        {"f1": [1, 0, 0], "f3": ["0", "2", "0"]},
        [0, 5, 0],
    )


@pytest.mark.parametrize("name", ["t", "t.csv", "t.dat"])
@pytest.mark.parametrize("kind", ["excel", "parquet", "npz", "mat", "arff", "libsvm"])
def test_a_file_shows_its_format_where_the_suffix_does_not(tmp_path, table_of, kind, name):
    arrays = {"a": FRAME["a"].to_numpy()[:, None], "y": np.array([[0], [1], [0], [1]])}
    head = "@relation r\n@attribute a real\n@attribute y real\n@data\n"
    with open(tmp_path / name, "wb") as stream:
        {
            "excel": lambda: FRAME.to_excel(stream, index=False),
            "parquet": lambda: FRAME.to_parquet(stream),
            "npz": lambda: np.savez(stream, **arrays),
            "mat": lambda: savemat(stream, arrays),
            "arff": lambda: stream.write((head + "".join(f"{a},0\n" for a in FRAME["a"])).encode()),
            "libsvm": lambda: stream.write("".join(f"0 1:{a} # row\n" for a in FRAME["a"]).encode()),
        }[kind]()
    found = table_of(tmp_path / name, labels=() if kind == "libsvm" else ["y"])
    assert found.X.to_numpy().ravel().tolist() == FRAME["a"].tolist()


def test_the_format_flag_overrules_a_suffix(saved, table_of):
    path = saved(FRAME.to_csv(index=False, sep="\t"), "t.xls")
    with pytest.raises(InputError, match="--format"):
        table_of(path)
    assert table_of(path, options={"format": "csv"}).X.equals(FRAME[["a"]])


@pytest.mark.parametrize("kind", ["csv", "excel", "parquet", "arff", "libsvm", "npz", "mat"])
def test_every_format_flag_has_a_reader(run, kind):
    Path("t").write_text("this is not that")
    status, _, err = run(f"fit t --label y --format {kind} -o model.npz")
    assert status == 1 and repr(kind) not in err


def test_a_packed_file_is_not_blamed_on_its_encoding_alone(saved, table_of):
    with pytest.raises(InputError, match="unpack"):
        table_of(saved(gzip.compress(FRAME.to_csv().encode())))


@pytest.mark.parametrize("index", [pd.Index([7, 3, 9, 4]), pd.Index([7, 3, 9, 4], name="id")])
def test_a_parquet_index_is_no_feature_and_has_no_position(tmp_path, table_of, index):
    FRAME.set_axis(index).to_parquet(tmp_path / "t.parquet")
    found = table_of(tmp_path / "t.parquet", labels=["-1"])
    assert (found.columns.names, found.columns.features) == (["a", "y"], ["a"])


def test_a_parquet_index_can_be_the_task(tmp_path, table_of):
    FRAME.assign(site=[1, 1, 2, 2]).set_index("site").to_parquet(tmp_path / "t.parquet")
    assert table_of(tmp_path / "t.parquet", task="site").task.tolist() == [1, 1, 2, 2]


def test_parquet_types(tmp_path, table_of):
    columns = {"code": pd.Categorical([1, 2, 5, 2]), "zip": ["007", "8"] * 2, "typed": list("1234")}
    FRAME.assign(**columns, y=["?", "q"] * 2).to_parquet(tmp_path / "t.parquet")
    with (
        pytest.warns(InputWarning, match="'zip' is taken as categories"),
        pytest.warns(InputWarning, match="'typed' is stored as text"),
    ):
        found = table_of(tmp_path / "t.parquet")
    assert (found.categorical, found.y.tolist()) == (["code", "zip"], ["?", "q"] * 2)
    FRAME.assign(vector=[[1, 2]] * 4).to_parquet(tmp_path / "t.parquet")
    assert np.stack(table_of(tmp_path / "t.parquet").X["vector"]).tolist() == [[1, 2]] * 4


def test_no_part_of_a_parquet_folder_is_skipped(tmp_path, table_of):
    folder = tmp_path / "table"
    for row, name in enumerate(
        ["table/_site=1/0_0", "table/_site=2/1.parq", "table/_site=3/2.gz", "far/3.pq"]
    ):
        (tmp_path / name).parent.mkdir(parents=True)
        FRAME[row : row + 1].to_parquet(tmp_path / name)
    (folder / "_site=4").symlink_to(tmp_path / "far")
    (folder / "latest").symlink_to(folder / "_site=3")
    for name in ("loop", "second loop"):
        (tmp_path / "far" / name).symlink_to(tmp_path / "far")
    (folder / "_SUCCESS").touch()
    assert table_of(folder, task="_site").X.equals(FRAME[["a"]])
    FRAME.to_csv(folder / "stray.csv")
    with pytest.warns(InputWarning, match=r"left out.*stray\.csv"):
        table_of(folder, task="_site")


@pytest.mark.parametrize("fault", ["damaged", "broken link"])
def test_a_part_that_cannot_be_read_is_an_error(tmp_path, table_of, fault):
    FRAME.to_parquet(tmp_path / "0.parquet")
    if fault == "damaged":
        (tmp_path / "1.parquet").write_text("this is not that")
    else:
        (tmp_path / "1.parquet").symlink_to(tmp_path / "unmounted" / "1.parquet")
    with pytest.raises(InputError, match=r"cannot read .*1\.parquet"):
        table_of(tmp_path)


def test_partitions_keep_their_spelling(tmp_path, table_of):
    FRAME.assign(site=["007", "007", "08", "08"]).to_parquet(tmp_path / "parts", partition_cols=["site"])
    assert table_of(tmp_path / "parts", task="site").task.tolist() == ["007", "007", "08", "08"]


def workbook(path, **sheets):
    book = Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_sheet_cells_keep_their_types(tmp_path, table_of):
    rows = [
        [1.011, "2,5", datetime.datetime(2024, 1, 2), "1,2"],
        [2.022, 0.5, datetime.date(2024, 1, 3), 1.5],
    ]
    found = table_of(workbook(tmp_path / "t.xlsx", data=[["a", "b", "day", "y"], *rows]), task="day")
    assert found.X.to_dict("list") == {"a": [1.011, 2.022], "b": [2.5, 0.5]}
    assert (found.y.tolist(), found.task.tolist()) == (["1,2", "1.5"], ["2024-01-02", "2024-01-03"])


def test_the_sheet_is_chosen_or_found(tmp_path, table_of):
    notes = [["About the data"], ["y", "the kind"]]
    path = workbook(tmp_path / "t.xlsx", Notes=notes, Old=[["a", "y"], [1, "p"]], New=[["a", "y"], [2, "p"]])
    with pytest.raises(InputError, match="tables in the sheets 'Old', 'New'; choose one with --sheet"):
        table_of(path)
    for sheet in ("New", "new", "3"):
        assert table_of(path, options={"sheet": sheet}).X["a"].tolist() == [2]
    with pytest.raises(InputError, match="no sheet '4', only 'Notes', 'Old', 'New'"):
        table_of(path, options={"sheet": "4"})


@pytest.mark.parametrize("counts", [[], [150]])
def test_a_sheet_that_explains_the_columns_is_not_the_data(tmp_path, table_of, counts):
    glossary = [
        ["name", "meaning", "rows"][: 2 + len(counts)],
        ["a", "size", *counts],
        ["y", "kind", *counts],
    ]
    path = workbook(tmp_path / "t.xlsx", Glossary=glossary, Data=[["a", "y"], [1, "p"], [2, "q"]])
    with pytest.warns(InputWarning, match="only 'Data' is read"):
        assert table_of(path).X["a"].tolist() == [1, 2]


def test_error_cells_are_named_and_counted(tmp_path, table_of):
    rows = [["a", "b", "y"], [1, "#NAME?", "p"], [None, "#DIV/0!", "p"], [3, 4, "q"]]
    path = workbook(tmp_path / "t.xlsx", Data=rows)
    with pytest.raises(InputError, match="row 2, column 'b' is empty, or has an error"):
        table_of(path, missing="error")
    with pytest.warns(InputWarning, match="the most gaps: 2 in 'b', 1 in 'a'"):
        table_of(path, missing="median")


@pytest.mark.parametrize("log", ["_delta_log/0.json", ".hoodie/a", "metadata/v1.metadata.json"])
@pytest.mark.parametrize("named", ["table", "table/data", "table/data/0.parquet"])
@pytest.mark.filterwarnings("ignore:.*left out")
def test_a_table_with_a_log_is_refused(tmp_path, table_of, log, named):
    for name in (log, "data/0.parquet"):
        (path := tmp_path / "table" / name).parent.mkdir(parents=True)
        FRAME.to_parquet(path)
    with pytest.raises(InputError, match=r"table is a table of .*deleted and outdated rows"):
        table_of(tmp_path / named)


@pytest.mark.skipif(not hasattr(pa, "uuid"), reason="Arrow 18 brought the type")
def test_uuids_and_other_bytes_can_be_tasks(tmp_path, table_of):
    ids = [UUID(int=2**127 + number % 2) for number in range(4)]
    table = pa.Table.from_pandas(FRAME).append_column("raw", pa.array([b"\xff", b"\xfe"] * 2))
    table = table.append_column("site", pa.array([key.bytes for key in ids], pa.uuid()))
    pq.write_table(table, path := tmp_path / "t.parquet")
    assert table_of(path, task="site", ignore=["raw"]).task.tolist() == list(map(str, ids))
    assert table_of(path, task="raw", ignore=["site"]).task.tolist() == [r"\xff", r"\xfe"] * 2


def cells(arrays):
    return np.fromiter(arrays, object, len(arrays))


@pytest.mark.parametrize("form", [np.asarray, np.transpose, sparse.csc_array])
@pytest.mark.parametrize("sizes", [(5, 2, 0, 1), (2, 3)])
def test_matlab_cells_are_tasks(tmp_path, table_of, form, sizes):
    X, y = np.random.default_rng(0).normal(size=(sum(sizes), 3)), np.arange(sum(sizes)) % 2
    ends = np.cumsum(sizes)[:-1]
    savemat(
        tmp_path / "t.mat", {"X": cells(list(map(form, np.split(X, ends)))), "y": cells(np.split(y, ends))}
    )
    found = table_of(tmp_path / "t.mat")
    np.testing.assert_array_equal(found.X, X)
    assert (found.y.tolist(), found.task.tolist()) == (
        y.tolist(),
        np.repeat(range(1, len(sizes) + 1), sizes).tolist(),
    )


def test_matlab_cells_that_share_no_columns_are_refused(tmp_path, table_of):
    savemat(tmp_path / "t.mat", {"X": cells([np.ones((4, 2)), np.ones((5, 3))])})
    with pytest.raises(InputError, match="cells of 'X' differ in their columns"):
        table_of(tmp_path / "t.mat")


def test_small_cells_do_not_displace_a_matrix(tmp_path, table_of):
    savemat(
        tmp_path / "t.mat", {"X": np.eye(6, 2), "y": np.arange(6) % 2, "folds": cells([[1, 2], [3, 4, 5]])}
    )
    with pytest.warns(InputWarning, match="left out 'folds'"):
        assert table_of(tmp_path / "t.mat").X.shape == (6, 2)


@pytest.mark.parametrize("form", [np.asarray, np.vstack, lambda y: np.eye(3)[:, y - 1]])
def test_matlab_samples_in_columns(tmp_path, table_of, form):
    X, y = np.random.default_rng(0).normal(size=(9, 4)), np.arange(9) % 3 + 1
    savemat(tmp_path / "t.mat", {"X": X.T, "y": form(y)})
    with pytest.warns(InputWarning, match="'X' is transposed"):
        found = table_of(tmp_path / "t.mat")
    np.testing.assert_array_equal(found.X, X)
    assert found.y.tolist() == y.tolist()
