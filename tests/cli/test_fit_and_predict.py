import io
import shlex
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import mtlmnn

FIT = "fit train.csv --no-tune --label kind --task site -o model.npz"


def test_labels_come_back_as_typed_in_the_order_of_the_rows(run, frame, model, monkeypatch):
    monkeypatch.setattr("mtlmnn._utils.arrays.BATCH_VALUES", 128)
    new = frame.sample(frac=1, random_state=0).assign(id=[f"{n:04}" for n in range(150)])
    new[["b", "id", "site", "a"]].rename(columns=str.upper).to_csv(
        "new.csv", index=False, sep=";", decimal=","
    )
    result = run("predict model.npz new.csv --keep ID").table
    assert result.to_dict("list") == {"ID": list(new["id"]), "prediction": list(new["kind"])}


def test_results_are_those_of_the_python_interface(run, frame, model):
    X = frame[["a", "b"]]
    wanted = mtlmnn.MultiTaskLMNNClassifier(random_state=0).fit(X, frame["kind"], task=frame["site"])
    run("predict model.npz train.csv --proba -o out.parquet")
    result = pd.read_parquet("out.parquet")
    assert list(result) == ["prediction", *(f"proba_{label}" for label in wanted.classes_)]
    np.testing.assert_array_equal(result.iloc[:, 1:], wanted.predict_proba(X, task=frame["site"]))
    mapped = run("transform model.npz train.csv --task-name 2").table.map(float)
    np.testing.assert_array_equal(mapped[["z1", "z2"]], wanted.transform(X, task=2))


@pytest.mark.parametrize("flag", ["--label", "--target"])
def test_repeated_measures_are_held_out_together_as_in_python(run, flag):
    """The readings of a person are too loosely alike to be found, and the labels follow no pattern."""
    random, who = np.random.default_rng(0), np.repeat(range(30), 6)
    X = pd.DataFrame(
        random.normal(size=(30, 3))[who] + 0.3 * random.normal(size=(180, 3)), columns=list("abc")
    )
    y = random.integers(2, size=30)[who]
    X.assign(who=[f"p{n:02}" for n in who], y=y).to_csv("t.csv", index=False)
    assert run(f"fit t.csv {flag} y --group who --no-familiarity -o model.npz").status == 0
    model = mtlmnn.load("model.npz")
    assert list(model.feature_names_in_) == list("abc")
    grouped, ungrouped = (clone(model).fit(X, y, groups=groups) for groups in (who, None))
    answer = "predict_proba" if flag == "--label" else "predict"
    found, wanted, other = (getattr(own, answer)(X + 0.2) for own in (model, grouped, ungrouped))
    np.testing.assert_allclose(found, wanted, atol=1e-6)
    assert np.abs(found - other).max() > 0.1


def test_memory_does_not_grow_with_the_file(run, frame, model, monkeypatch):
    monkeypatch.setattr("mtlmnn._utils.arrays.BATCH_VALUES", 8000)
    peaks = []
    for copies in (20, 120):
        pd.concat([frame] * copies).to_csv("big.csv", index=False)
        tracemalloc.start()
        assert run("predict model.npz big.csv -o out.csv").status == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 2 * peaks[0]


def test_no_header(run, frame, model):
    frame.to_csv("all.csv", index=False, header=False)
    frame.drop(columns="kind").to_csv("unlabelled.csv", index=False, header=False)
    run("fit all.csv --no-header --label -1 --task 1 -o bare.npz")
    for arguments in ("model.npz all.csv", "model.npz unlabelled.csv", "bare.npz unlabelled.csv"):
        assert list(run(f"predict {arguments} --no-header").table["prediction"]) == list(frame["kind"])


def test_a_task_for_each_file(run, frame):
    for site, rows in frame.groupby("site"):
        rows.drop(columns="site").to_csv(f"site{site}.csv.gz", index=False)
    run("fit site1.csv.gz site2.csv.gz --label kind --task-per-file -o model.npz")
    assert list(run("predict model.npz site1.csv.gz site2.csv.gz").table["prediction"]) == list(frame["kind"])
    reversed_labels = run("predict model.npz site1.csv.gz --task-name site2").table["prediction"]
    assert list(reversed_labels) == list(frame["kind"][75:])
    assert "use --task-name" in run("predict model.npz train.csv").err


def test_several_labels(run, frame):
    frame = frame[:75].assign(high=(frame["a"] > 2.5) * 1).drop(columns="site")
    frame.to_csv("two.csv", index=False)
    run("fit two.csv --label kind --label high --gamma high=5 -o model.npz")
    result = run("predict model.npz two.csv --proba").table
    assert list(result["prediction_kind"]) == list(frame["kind"])
    assert list(result["prediction_high"]) == list(frame["high"].astype(str))
    assert list(result)[-2:] == ["proba_high_0", "proba_high_1"]
    assert run("transform model.npz two.csv --task-name high").table.shape == (75, 2)
    assert "'kind', 'high'; use --task-name" in run("transform model.npz two.csv").err


def test_the_encoder_is_stored_in_the_model(run, frame):
    frame["hue"] = ["red", "blue"] * 75
    frame.loc[3, "b"] = np.nan
    frame.to_csv("train.csv", index=False)
    assert "row 5, column 'b'" in run(f"{FIT} --categorical hue --standardize").err
    Path("new.csv").write_text("site,a,b,hue\n1,2,?,red\n1,2,NA,red\n1,2,0,pink\n")
    result = run("transform model.npz new.csv")
    assert result.out.splitlines()[1] == result.out.splitlines()[2]
    assert "row 4, column 'hue': 'pink' is a new category" in result.err
    model = mtlmnn.load("model.npz")
    assert model.scale_ == "standard"
    assert list(model.predict(frame[["a", "b", "hue"]], task=frame["site"])) == list(frame["kind"])
    mtlmnn.save(model, "again.npz")
    assert run("transform again.npz new.csv").out == result.out


@pytest.mark.parametrize("chunk_cells", [3, 1000])
def test_a_dropped_row_keeps_its_place(run, frame, chunk_cells, monkeypatch):
    frame.assign(kind=frame["a"].round().astype(int)).to_csv("train.csv", index=False)
    run(FIT)
    monkeypatch.setattr("mtlmnn._utils.arrays.BATCH_VALUES", 2 * chunk_cells)
    Path("new.csv").write_text("site,a,b\n1,?,0\n1.0,3,0\n,1,0\n")
    result = run("predict model.npz new.csv --missing drop --keep b")
    assert result.out == "b,prediction\n0,\n0,3\n0,\n" and "2 row(s)" in result.err
    run("predict model.npz new.csv --missing drop -o out.parquet")
    assert pd.read_parquet("out.parquet")["prediction"].fillna(-1).tolist() == [-1, 3, -1]


def test_no_rows_give_a_header(run, frame, model):
    frame[:0].to_csv("none.csv", index=False)
    frame[:0].to_parquet("none.parquet")
    for name in ("none.csv", "none.parquet"):
        assert run(f"predict model.npz {name}") == (0, "prediction\n", "")


def test_unseen_tasks(run, frame, model):
    frame.assign(site=[1, "new"] * 75).to_csv("new.csv", index=False)
    assert "row 3, column 'site': the model has no task 'new'" in run("predict model.npz new.csv").err
    assert len(run("predict model.npz new.csv --unseen-task shared").table) == 150


def test_libsvm(run):
    Path("train.svm").write_text("".join(f"+1 1:{n}.5\n-1 7:{n}.5\n" for n in range(3, 9)))
    Path("new.svm").write_text("0 7:4 9:1\n")
    run("fit train.svm -o model.npz")
    assert run("predict model.npz new.svm").out == "prediction\n-1\n"


def test_settings_reach_the_estimator(run, frame):
    run(f"{FIT} --n-neighbors 2 --gamma inf --gamma 2=5 --scale none --max-memory 2M --task-groups both=1,2")
    wanted = {"n_neighbors": 2, "gamma": {1: np.inf, 2: 5}, "scale": None, "max_memory": 2**21}
    assert (wanted | {"task_groups": {"both": [1, 2]}}).items() <= mtlmnn.load(
        "model.npz"
    ).get_params().items()


def test_the_flags_that_tuning_prints_make_the_same_model(run, frame):
    frame.assign(a=frame["a"] + np.sin(frame["b"] * 99)).to_csv("train.csv", index=False)
    flags = shlex.split(run(f"{FIT} --tune --unseen-task shared").out.partition("Chose")[2])
    tuned = run("predict model.npz train.csv --proba").table
    assert "--blend" in flags
    assert run(" ".join([FIT, *(flag.replace(" ", "") for flag in flags)])).status == 0
    assert run("predict model.npz train.csv --proba").table.equals(tuned)


def test_tuning(run, frame):
    assert "--gamma0 7" in run(f"{FIT} --tune --gamma0 7").out
    assert list(run("predict model.npz train.csv").table["prediction"]) == list(frame["kind"])


@pytest.mark.parametrize(
    ("columns", "task_column", "as_array", "flags"),
    [
        (["a", "site", "b"], "site", False, ""),
        (["a", "b"], None, False, "--task site"),
        (["site", "a", "b"], 0, True, "--keep kind"),
        (["a", "b"], None, True, "--keep kind --task site"),
    ],
)
def test_models_from_python(run, frame, columns, task_column, as_array, flags):
    X = frame[columns].to_numpy() if as_array else frame[columns]
    task = frame["site"] if task_column is None else None
    mtlmnn.save(
        mtlmnn.MultiTaskLMNNClassifier(task_column=task_column).fit(X, frame["kind"], task=task), "py.npz"
    )
    assert list(run(f"predict py.npz train.csv {flags}").table["prediction"]) == list(frame["kind"])


def test_a_transformer_only_transforms(run, frame):
    mtlmnn.save(mtlmnn.LMNN(n_components=1).fit(frame[["a", "b"]], frame["kind"]), "lmnn.npz")
    assert list(run("transform lmnn.npz train.csv").table) == ["z1"]
    assert "has no predict" in run("predict lmnn.npz train.csv").err


def test_a_list_may_start_with_a_negative_position(run, frame):
    for labels in ("-1,-4", "-1--1,1"):
        assert "2 task(s)" in run(f"fit train.csv --label {labels} -o model.npz").out


def test_kept_cells_and_tasks_stay_as_typed_past_the_first_rows(run, frame, model):
    Path("new.csv").write_text("id,site,a,b\n" + "007,1,0.10,1e0\n" * 300)
    assert set(run("predict model.npz new.csv --keep id,a").out.splitlines()[1:]) == {"007,0.10,007"}


def test_a_row_of_gaps_keeps_its_place_past_the_first_rows(run, frame, model):
    Path("new.csv").write_text("a,b\n" + "0,1\n" * 300 + "NA,NA\n,\n0,1\n")
    result = run("predict model.npz new.csv --task-name 1 --missing drop")
    assert result.out.splitlines()[-4:] == ["007", '""', '""', "007"] and "row 302" in result.err


@pytest.mark.parametrize("flags", ["", "--categorical notes"])
def test_an_empty_column_is_left_out(run, frame, flags):
    frame.assign(notes=None).to_csv("train.csv", index=False)
    result = run(f"{FIT} {flags}")
    assert result.status == 0 and "no usable values in 'notes'" in result.err
    frame.assign(notes="filled in later").to_csv("new.csv", index=False)
    assert len(run("predict model.npz new.csv").table) == 150


def test_a_new_task_that_is_spelt_like_an_old_one_is_refused(run, frame):
    frame.assign(site=["north", "south"] * 75).to_csv("train.csv", index=False)
    run(FIT)
    result = run(line := "predict model.npz train.csv --task-name North --unseen-task shared")
    assert result.status == 1 and "the model has 'north'" in result.err
    assert len(run(f"{line} --as-typed").table) == 150


@pytest.mark.parametrize(
    ("flags", "tunes"),
    [
        ("", True),
        ("--gamma0 5", True),
        ("--no-tune", False),
        ("--decision soft", False),
        ("--n-voters 5", False),
    ],
)
def test_fit_tunes_unless_flags_fix_the_rule(run, frame, flags, tunes):
    printed = run(f"fit train.csv --label kind --task site -o model.npz {flags}").out
    assert ("Chose" in printed, hasattr(mtlmnn.load("model.npz"), "best_params_")) == (tunes, tunes)


def test_rows_too_few_to_tune_on_get_the_plain_fit(run, frame):
    frame[:5].to_csv("five.csv", index=False)
    status, _, message = run("fit five.csv --label kind --ignore site -o model.npz")
    assert status == 0 and "not tuned" in message
    assert run("fit five.csv --label kind --ignore site --tune -o other.npz").status


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_the_command_line_reads_a_table_as_python_does(run, frame, suffix):
    table = frame.assign(b=frame["b"].mask(frame.index % 9 == 0), ticked=["yes", None] * 75)
    table["day"] = pd.to_datetime(np.arange(150) * 7 % 31, unit="D").where(frame.index != 3)
    if suffix == "parquet":
        table["wait"] = pd.to_timedelta(np.arange(150) % 11, unit="h")
        table["image"] = [None, *np.random.default_rng(0).normal(size=(149, 3))]
    getattr(table, f"to_{suffix}")(f"t.{suffix}", index=False)
    assert run(f"fit t.{suffix} --label kind --task site --no-tune -o cli.npz").status == 0
    X = table.drop(columns="kind")
    model = mtlmnn.MultiTaskLMNNClassifier(task_column="site", random_state=0).fit(X, table["kind"])
    mtlmnn.save(model, "python.npz")
    for name in ("cli", "python"):
        found = pd.read_csv(io.StringIO(run(f"transform {name}.npz t.{suffix}").out))
        np.testing.assert_allclose(found, model.transform(X), atol=1e-6)
    reasons = pd.read_csv(io.StringIO(run(f"predict cli.npz t.{suffix} --explain").out))
    assert set(reasons["column_3"]) <= set(X)
    assert run(f"evaluate t.{suffix} --label kind --task site --splits 1").status == 0
    assert "'b', 'day'" in run("inspect cli.npz").out


def test_a_word_among_numbers_is_no_gap_unless_a_flag_says_so(run, frame):
    frame.astype({"b": object}).assign(b=["high", *frame["b"][1:]]).to_csv("train.csv", index=False)
    assert "column 'b' is 'high'" in (result := run(FIT)).err and result.status == 1
    assert run(f"{FIT} --missing median").status == 0
    assert run("predict model.npz train.csv").status == 1


@pytest.mark.parametrize("order", [np.arange(150), np.random.default_rng(0).permutation(150)])
def test_a_column_that_only_numbers_the_rows_is_left_out_whatever_its_name(run, frame, order):
    frame.assign(n=order + 1).to_csv("train.csv", index=False)
    assert "'n' is left out" in run(FIT).err
    assert list(mtlmnn.load("model.npz").feature_names_in_) == ["a", "b"]
    run(f"{FIT} --as-typed")
    assert list(mtlmnn.load("model.npz").feature_names_in_) == ["a", "b", "n"]
