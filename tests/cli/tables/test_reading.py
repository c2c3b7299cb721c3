"""One table, saved in many ways, is read as the same table or refused with the cause."""

import csv
import gzip
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.io import savemat

from mtlmnn._cli.tables.base import InputError, InputWarning, ReadOptions
from mtlmnn._cli.tables.read import find_sources
from mtlmnn._cli.tables.training import read_training_table

CLEAN = "site,a,b,kind\n1,0.5,-1.25,hid\n1,1.5,2,hId\n2,-0.001,3.75,007\n2,4,0.1,Na\n2,0,7,None\n"
FRAME = pd.read_csv(io.StringIO(CLEAN), dtype={"kind": object}, keep_default_na=False)
BODY = CLEAN.partition("\n")[2]
X = FRAME[["a", "b"]].to_numpy()


def read(*paths, label="kind", task="site", missing="error", **options):
    flags = ReadOptions([label] if label else [], task, missing=missing, **options)
    return read_training_table(find_sources(paths), flags)


def assert_clean(result):
    np.testing.assert_array_equal(result.X, X)
    assert result.y.tolist() == ["hid", "hId", "007", "Na", "None"]
    assert result.task.tolist() == [1, 1, 2, 2, 2]


DIALECTS = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": CLEAN.replace(",", "\t").replace(".", ","),
    "bars": CLEAN.replace(",", "|"),
    "runs of spaces": "  " + CLEAN.replace(",", "   ").replace("\n", " \n  "),
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "title": "Vowels, 1989\n\n" + CLEAN,
    "padded title": "Vowels,,,\nExported,2020,,\n,,,\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "stray spaces": CLEAN.replace(",", " , "),
    "margins": "," + CLEAN.replace("\n", ",\n,"),
    "typographic minus": CLEAN.replace("-", "−"),
    "quoted": '"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"') + '"',
}


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(("label", "task"), [("kind", "site"), ("-1", "1")])
def test_dialects(saved, dialect, label, task):
    result = read(saved(DIALECTS[dialect]), label=label, task=task)
    assert_clean(result)
    assert list(result.X) == ["a", "b"]


@pytest.mark.parametrize(
    ("content", "cause", "flags"),
    [
        (CLEAN.encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
        (CLEAN.replace("site", "cité").encode("cp1252"), "--encoding", {"encoding": "cp1252"}),
        ("0,1,2,3\n" + BODY, "--header or --no-header", {"header": True}),
        ("site,400,nm,kind\n" + BODY, "--header or --no-header", {"header": True}),
        ("A title\n" + BODY, "--skip-rows 1", {"skip_rows": 1, "header": False}),
        ("who,sound,sound,what\n" + CLEAN, "--skip-rows", {"skip_rows": 1}),
        (CLEAN.replace(",", ":"), "--sep", {"sep": ":"}),
    ],
)
def test_the_message_names_the_flag_that_settles_it(saved, content, cause, flags):
    with pytest.raises(InputError, match=cause):
        read(saved(content), label="-1", task="site" if "sep" in flags else "1")
    assert_clean(read(saved(content), label="-1", task="-4", **flags))


@pytest.mark.parametrize("encoding", ["utf-8", "UTF8", "utf-16-le"])
def test_a_byte_order_mark_is_no_part_of_a_quoted_name(saved, encoding):
    assert_clean(read(saved(("\ufeff" + DIALECTS["quoted"]).encode(encoding)), encoding=encoding))


def test_a_byte_of_another_encoding_is_refused_however_late(saved):
    path = saved((CLEAN + BODY * 2_000).encode() + "1,2,3,é\n".encode("cp1252"))
    with pytest.raises(InputError, match="is not utf-8 text; name its encoding with --encoding"):
        read(path)


def test_no_header_is_noticed_aloud(saved):
    with pytest.warns(InputWarning, match="--no-header"):
        assert_clean(read(saved(BODY), label="4", task="1"))


def test_a_chosen_name_marks_a_header_of_numbers(saved):
    assert_clean(read(saved("site,400,410,kind\n" + BODY)))


@pytest.mark.parametrize(("mark", "other"), [",.", ".,"])
def test_a_mark_that_may_group_thousands_needs_the_flag(saved, mark, other):
    path = saved(f"a;kind\n1{mark}234;x\n12{mark}500;y\n")
    with pytest.raises(InputError, match=r"row 2.*--decimal"):
        read(path, task=None)
    assert read(path, task=None, decimal=mark).X["a"].tolist() == [1.234, 12.5]
    assert read(path, task=None, decimal=other).X["a"].tolist() == [1234, 12500]


def test_a_late_decimal_comma_is_not_a_missing_value(saved):
    path = saved("a;kind\n" + "1;x\n" * 300 + "2,5;y\n")
    with pytest.raises(InputError, match=r"row 302, column 'a'.*--decimal"):
        read(path, task=None, missing="drop")


@pytest.mark.parametrize("cell", ["", "?", "n/a", "inf", "NaN", "18_24", "about 3"])
def test_bad_cells_are_located(saved, cell, monkeypatch):
    monkeypatch.setattr("mtlmnn._utils.arrays.BATCH_VALUES", 16)
    with pytest.raises(InputError, match=r"t\.csv, row 7, column 'b' is"):
        read(saved("Title\n\n" + CLEAN.replace("0.1", cell)))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN + "1,2,x\n", "row 7 has 3 cell"),
        (CLEAN + "1,2,3,x,y\n", "row 7 has 5 cell"),
        (CLEAN + '1,2,3,"x\n1,2,3,y\n', "row 7.*quotation"),
        (CLEAN.replace("site,", ""), "one cell fewer"),
        (CLEAN.replace(",a,", ",b,"), "2 columns are named 'b'"),
        ("site,a,b,kind\n", "no rows"),
        ("\n", "is empty"),
    ],
)
def test_broken_tables(saved, content, cause):
    with pytest.raises(InputError, match=cause):
        read(saved(content))


@pytest.mark.parametrize("suffix", ["parquet", "xlsx", "arff", "libsvm", "npz", "mat", "csv.gz"])
def test_a_damaged_file_of_any_format_is_named(saved, suffix):
    with pytest.raises(InputError, match=rf"t\.{suffix}"):
        read(saved("this is not that", f"t.{suffix}"))


def test_gzip(saved):
    assert_clean(read(saved(gzip.compress(CLEAN.replace(",", "\t").encode()), "t.TSV.gz")))


def test_parquet_parts_come_in_number_order(tmp_path):
    FRAME[:2].to_parquet(tmp_path / "part.9.parquet")
    FRAME.iloc[2:, ::-1].set_axis([9, 3, 5]).to_parquet(tmp_path / "part.10.parquet")
    (tmp_path / "_SUCCESS").touch()
    assert_clean(read(tmp_path))


def test_parquet_partitions_are_columns(tmp_path):
    FRAME.to_parquet(tmp_path / "parts", partition_cols=["site"])
    assert_clean(read(tmp_path / "parts"))


def test_excel(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        FRAME.to_excel(book, sheet_name="data", index=False, startrow=2, startcol=1)
        book.sheets["data"]["A1"] = "A title"
        FRAME[["a"]].to_excel(book, sheet_name="notes")
    for decimal in [None, ","]:
        with pytest.warns(InputWarning, match="only 'data' is read"):
            assert_clean(read(tmp_path / "t.xlsx", decimal=decimal))


def test_arff(saved):
    head = "@relation r\n@attribute site integer\n@attribute a real\n@attribute 'b' real\n@attribute kind "
    text = head + "{hid,hId,007,Na,None,é}\n@data\n% a comment\n" + BODY
    assert_clean(read(saved(text.replace("2,0,7,None", "{0 2, 2 7, 3 None}"), "t.arff")))
    with pytest.raises(InputError, match="row 11, column 'b' is empty"):
        read(saved(text.replace("0.1", "?"), "t.arff"))
    with pytest.raises(InputError, match="line 13"):
        read(saved(text + "1,2,3,hid,5\n", "t.arff"))


def test_libsvm_files_agree_on_features(saved):
    first = saved("+1 qid:1 2:0.5\n-1 qid:1 10:2 # note\n", "a.svm")
    second = saved("\n+1 qid:2 0:3 2:1\n", "b.libsvm")
    result = read(first, second, label=None, task="qid")
    assert result.X.to_dict("list") == {"f0": [0, 0, 3], "f2": [0.5, 0, 1], "f10": [0, 2, 0]}
    assert (result.y.tolist(), result.task.tolist()) == (["+1", "-1", "+1"], [1, 1, 2])
    with pytest.raises(InputError, match="row 2 is not LIBSVM"):
        read(saved("1 1:1\n1 1:x\n", "c.svm"))
    with pytest.raises(InputError, match="20,000 features"):
        read(saved("1 " + " ".join(f"{index}:1" for index in range(20_001)), "d.svm"))


def test_npz(tmp_path):
    arrays = {"X": X, "kind": FRAME["kind"].to_numpy(str), "site": FRAME["site"]}
    np.savez(tmp_path / "t.npz", **arrays)
    assert_clean(read(tmp_path / "t.npz"))
    np.savez(tmp_path / "t.npz", **arrays | {"X": X.astype(np.float32)})
    assert read(tmp_path / "t.npz").X.to_numpy().dtype == np.float32
    np.savez(tmp_path / "t.npz", **arrays, test=X[:3])
    with pytest.raises(InputError, match="'X' has 5 rows but 'test' has 3"):
        read(tmp_path / "t.npz")
    np.savez(tmp_path / "t.npz", **arrays | {"kind": FRAME["kind"].to_numpy(object)})
    with pytest.raises(InputError, match="pickle"):
        read(tmp_path / "t.npz")


@pytest.mark.parametrize(("matrix", "text"), [(np.asarray, str), (sparse.csc_array, object)])
def test_matlab(tmp_path, matrix, text):
    variables = {"X": matrix(X), "kind": FRAME["kind"].to_numpy(text), "site": FRAME["site"].to_numpy(float)}
    savemat(tmp_path / "t.mat", variables)
    assert_clean(read(tmp_path / "t.mat"))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    rows=st.lists(
        st.tuples(
            st.floats(allow_nan=False, allow_infinity=False),
            st.text('ab;,|"\t\n é', min_size=1).map(lambda text: f"x{text}x"),
        ),
        min_size=1,
        max_size=6,
    ),
    sep=st.sampled_from(",;\t|"),
)
def test_what_the_csv_module_writes_comes_back_exactly(tmp_path_factory, rows, sep):
    path = tmp_path_factory.getbasetemp() / "random.csv"
    with open(path, "w", newline="", encoding="utf-8") as stream:
        csv.writer(stream, delimiter=sep).writerows([("a", "kind"), *rows])
    result = read(path, task=None, sep=sep, decimal=".", as_typed=True)
    assert list(zip(result.X["a"], result.y, strict=True)) == rows
