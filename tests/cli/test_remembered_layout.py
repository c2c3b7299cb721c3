"""The layout of the training table settles what a later file leaves open, and nothing else."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

import mtlmnn

CLEAN = "a,b\n1.5,1.25\n1234.5,2.5\n1.234,3.5\n"


def write(name, text, encoding="utf-8"):
    Path(name).write_text(text, encoding=encoding)


def rows(form, sep=","):
    """Small and large values of the first column are the two classes."""
    return "".join(
        f"{form(a + n / 8)}{sep}{form(n % 3)}{sep}{y}\n"
        for n in range(8)
        for a, y in ((1, "lo"), (1234, "hi"))
    )


def predicted(run, text, flags="", **keywords):
    write("new.csv", text, **keywords)
    return list(run(f"predict model.npz new.csv {flags}").table["prediction"])


def test_the_decimal_mark(run):
    write("train.csv", "a;b;y\n" + rows(lambda x: f"{x:.3f}".replace(".", ","), ";"))
    run("fit train.csv --label y --decimal , --sep ; -o model.npz")
    assert predicted(run, "a;b\n1,234;1\n") == ["lo"]
    assert predicted(run, "a;b\n1.234;1\n") == ["hi"]
    assert predicted(run, "a;b\n1.234;1,5\n") == ["hi"]
    assert predicted(run, "a;b\n1.234;1\n", "--decimal .") == ["lo"]
    for sep in ",\t":
        assert predicted(run, f"a{sep}b\n1.234{sep}1\n") == ["lo"]
    assert predicted(run, CLEAN) == ["lo", "hi", "lo"]
    assert "sep=';', decimal=','" in run("inspect model.npz").out


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("top", ["Survey\n3 March\n", '"An open quote\n7,8,9,10\n', "Survey,2024,\n,,\n"])
def test_skipped_rows_and_the_separator_are_never_applied_blindly(run, header, top):
    names, flag = ("a:b:y\n", "--header") if header else ("", "--no-header")
    write("train.csv", top + names + rows(str, ":"))
    assert run(f"fit train.csv --label 3 --sep : --skip-rows 2 {flag} -o model.npz").status == 0
    assert predicted(run, top + names + rows(str, ":")) == ["lo", "hi"] * 8
    assert predicted(run, top + names + "1:1:lo\n") == ["lo"]
    assert predicted(run, CLEAN if header else CLEAN.partition("\n")[2]) == ["lo", "hi", "lo"]


def test_no_header_over_words(run):
    write("train.csv", "red,round,plum\ngreen,long,pear\n" * 8)
    run("fit train.csv --no-header --label 3 -o model.npz")
    assert predicted(run, "red,round\ngreen,long\n") == ["plum", "pear"]
    assert predicted(run, "green,long\n") == ["pear"]
    write("named.csv", "hue,shape\nred,round\ngreen,long\n")
    assert run("predict model.npz named.csv").out.split() == ["prediction", "plum", "pear"]


def test_no_header_over_numbers_that_count_up(run):
    write("train.csv", rows(str))
    run("fit train.csv --no-header --label 3 -o model.npz")
    assert predicted(run, "1,2\n1234,0\n") == ["lo", "hi"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_only_the_flag_names_an_encoding(run, encoding):
    text = "é,b,y\n" + rows(str) * 20
    write("train.csv", text, encoding)
    run(f"fit train.csv --label y --encoding {encoding} -o model.npz")
    assert predicted(run, text) == ["lo", "hi"] * 160
    assert "--encoding" in run("predict model.npz train.csv").err
    assert len(run(f"predict model.npz train.csv --encoding {encoding}").table) == 320


def test_the_sheet_and_its_days_and_truths(run):
    frame = pd.DataFrame({"a": [1, 9] * 8, "wet": [True] * 8 + [False] * 8, "y": ["lo", "hi"] * 8})
    frame["day"] = pd.to_datetime(["2024-01-01"] * 8 + ["2024-02-01"] * 8)
    with pd.ExcelWriter("train.xlsx") as book:
        frame[:1].to_excel(book, sheet_name="old", index=False)
        frame.to_excel(book, sheet_name="new", index=False)
    run("fit train.xlsx --sheet new --label y --task day -o model.npz")
    assert "choose one with --sheet" in run("predict model.npz train.xlsx").err
    assert list(run("predict model.npz train.xlsx --sheet new").table["prediction"]) == list(frame["y"])
    frame[:2].to_excel("other.xlsx", index=False)
    assert list(run("predict model.npz other.xlsx").table["prediction"]) == ["lo", "hi"]
    assert predicted(run, "a,wet,day\n9,TRUE,2024-01-01\n1,false,2024-02-01 00:00:00\n") == ["hi", "lo"]


@pytest.mark.parametrize("n_rows", [2, 3, 20])
def test_samples_in_columns(run, n_rows):
    y = np.arange(20) % 2
    X = np.random.default_rng(0).normal(size=(3, 20)) + 9 * y
    savemat("train.mat", {"X": X, "y": y})
    savemat("new.mat", {"X": X[:, :n_rows]})
    run("fit train.mat --label y -o model.npz")
    assert list(run("predict model.npz new.mat").table["prediction"].astype(int)) == list(y[:n_rows])


@pytest.mark.parametrize("first", [0, 1])
def test_libsvm_zeros_keep_their_places_for_a_model_without_names(run, first):
    X = np.tile(np.eye(3), (4, 1))
    mtlmnn.save(mtlmnn.MultiTaskLMNNClassifier().fit(X, X.argmax(axis=1)), "model.npz")
    write("new.svm", f"9 {first}:1\n9 {first + 2}:1\n")
    assert run("predict model.npz new.svm").out.split() == ["prediction", "0", "2"]
    write("new.svm", f"9 {first}:1 {first + 3}:1\n")
    assert "fitted on 3 columns" in run("predict model.npz new.svm").err


def test_a_released_model_finds_an_arff_name_that_it_holds_with_its_escape(run):
    X = pd.DataFrame({"baker\\'s": [0.0, 1, 2, 7, 8, 9]})
    mtlmnn.save(mtlmnn.MultiTaskLMNNClassifier().fit(X, list("pppqqq")), "model.npz")
    write("new.arff", "@relation r\n@attribute 'baker\\'s' real\n@data\n8\n")
    assert run("predict model.npz new.arff").out.split() == ["prediction", "q"]
