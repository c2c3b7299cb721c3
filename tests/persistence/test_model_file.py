import datetime
import json
import pickle
import re
import runpy
import uuid
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsClassifier

import mtlmnn
from mtlmnn import LMNN, MultiTaskLMNN, MultiTaskLMNNClassifier, MultiTaskLMNNClassifierCV, load, save
from mtlmnn._persistence.codec import Encoder, decode
from mtlmnn._utils.archive import read_archive, write_archive

VERSION_1 = Path(__file__).with_name("version1")
SAMPLE = runpy.run_path(str(VERSION_1 / "write.py"))
ANSWERS = json.loads((VERSION_1 / "answers.json").read_text())
X, Y, SITE = SAMPLE["X"], SAMPLE["Y"], SAMPLE["SITE"]
WIDE = np.random.default_rng(1).normal(size=(36, 50))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


def reloaded(model, path):
    save(model, path)
    return load(path)


@pytest.mark.parametrize(
    ("model", "rows"),
    [
        (MultiTaskLMNN(gamma={"north": 1, "south": np.inf}), X.astype(np.float32)),
        (MultiTaskLMNNClassifier(decision="energy", random_state=np.random.RandomState(3)), X),
        (MultiTaskLMNNClassifier(task_groups={"g": {"north"}}), pd.DataFrame(X, columns=list("abc"))),
        (MultiTaskLMNNClassifier(), WIDE),
        (MultiTaskLMNNClassifier(n_components=4), WIDE[::-1]),
        (MultiTaskLMNNClassifierCV(gamma0s=np.array([1.0]), gammas=(10, np.inf), cv=2), X),
    ],
)
def test_a_loaded_model_gives_the_same_bits_and_goes_on_alike(model, rows, path):
    model.fit(rows, Y, task=SITE)
    copy = reloaded(model, path)
    assert type(copy) is type(model) and copy.history_ == model.history_
    for step in (None, "add_task", "partial_fit"):
        for method in ("transform", "predict_proba")[: 1 + hasattr(model, "predict")]:
            found, wanted = (getattr(m, method)(rows + 0.1, task=SITE) for m in (copy, model))
            np.testing.assert_array_equal(found, wanted, strict=True)
        for own in (model, copy):
            if step == "add_task":
                own.add_task(rows[:12], Y[:12], task="east", gamma=2)
            elif step:
                own.partial_fit(rows[:9] * 1.1, Y[:9], task="south")
    np.testing.assert_array_equal(copy.transform(rows, task="east"), model.transform(rows, task="east"))


@pytest.mark.parametrize(("kernel", "rows"), [("linear", X), ("rbf", X), ("precomputed", X @ X.T)])
def test_idealized_kernel(kernel, rows, path):
    model = mtlmnn.IdealizedKernel(kernel).fit(rows, Y)
    np.testing.assert_array_equal(reloaded(model, path).transform(rows), model.transform(rows))


def test_a_kernel_function_cannot_be_saved(path):
    with pytest.raises(TypeError, match="parameter kernel"):
        save(mtlmnn.IdealizedKernel().fit(X, Y).set_params(kernel=np.dot), path)


def test_svc(path):
    model = mtlmnn.MultiTaskSVC().fit(X, Y, task=SITE)
    found, wanted = (own.decision_function(X, task=SITE) for own in (reloaded(model, path), model))
    np.testing.assert_array_equal(found, wanted)


def test_lmnn(path):
    model = LMNN(init=np.eye(3)).fit(X, Y)
    np.testing.assert_array_equal(reloaded(model, path).components_, model.components_)


@pytest.mark.parametrize(
    "values",
    [
        np.array([3, 1], np.uint8),
        np.array([True, False]),
        np.array([b"a", b"b"]),
        np.array(["007", "é\n"], object),
        np.array([2**70, 1], object),
        np.array([datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)]),
        np.array(["2020-01-01", "2021-01-01"], "datetime64[D]"),
        np.array([uuid.UUID(int=1), uuid.UUID(int=2)]),
        np.array([Decimal("1.50"), Decimal(2)]),
        np.asarray(pd.cut([1, 9], [0, 5, 10])),
        np.asarray(pd.period_range("2020-01", periods=2, freq="M")),
        np.asarray(pd.date_range("2020", periods=2, tz="UTC")),
    ],
    ids=lambda values: type(values[0]).__name__,
)
def test_labels_and_tasks_come_back_as_given(values, path):
    y, task = np.tile(values, 18), np.repeat(values, 18)
    model = MultiTaskLMNNClassifier().fit(X, y, task=task)
    copy = reloaded(model, path)
    for found, wanted in [
        (copy.tasks_, model.tasks_),
        (copy.predict(X, task=task), model.predict(X, task=task)),
    ]:
        np.testing.assert_array_equal(found, wanted, strict=True)
        assert list(map(type, found)) == list(map(type, wanted))


LEAVES = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | st.binary()
    | st.datetimes()
    | st.times()
    | st.timedeltas()
    | st.fractions()
    | st.text("ab").map(np.str_)
    | st.floats(width=32).map(np.float32)
)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.recursive(
        LEAVES,
        lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner),
        max_leaves=8,
    )
)
def test_plain_values_survive_json(value):
    text = json.dumps(Encoder().encode(value), allow_nan=False)
    assert repr(decode(json.loads(text), {})).replace(", fold=1", "") == repr(value).replace(", fold=1", "")


def test_code_among_the_parameters_is_left_out(path):
    model = MultiTaskLMNNClassifierCV(gamma0s=[1], gammas=[1], cv=KFold(2), callback=lambda record: False)
    with pytest.warns(UserWarning, match="cannot hold this cv"):
        copy = reloaded(model.fit(X, Y), path)
    assert copy.cv is None and copy.callback is None
    assert model.cv is not None and model.callback is not None


def test_what_cannot_be_saved_leaves_the_old_file(path):
    path.write_text("old")
    with pytest.raises(NotFittedError):
        save(LMNN(), path)
    with pytest.raises(TypeError, match="not a KNeighborsClassifier"):
        save(KNeighborsClassifier().fit(X, Y), path)
    with pytest.raises(TypeError, match="Path"):
        save(MultiTaskLMNN().fit(X, [Path(label) for label in Y]), path)
    assert path.read_text() == "old"


def rewritten(path, change):
    _, content, arrays = read_archive(VERSION_1 / "classifier.npz", "mtlmnn model", 1)
    change(content["estimator"]["record"], arrays)
    write_archive(path, "mtlmnn model", 1, content, arrays)
    return path


def array_of(record, *names):
    node = record[1]["_parts"][0] if names[0] == "rows" else record[1]["_metrics"]
    return node["record"][1][names[1]]["array"][0]


@pytest.mark.parametrize(
    "change",
    [
        lambda record, arrays: record.__setitem__(0, "collections.Counter"),
        lambda record, arrays: record[1].update(tol={"import": ["math"]}),
        lambda record, arrays: record[1].update(n_features_in_=10**12),
        lambda record, arrays: record[1].update(n_neighbors=10**12),
        lambda record, arrays: record[1].pop("_metrics"),
        lambda record, arrays: arrays.pop(array_of(record, "rows", "X")),
        lambda record, arrays: arrays.update({array_of(record, "rows", "X"): np.empty((10**12, 0))}),
        lambda record, arrays: arrays[array_of(record, "rows", "labels")].fill(99),
        lambda record, arrays: arrays[array_of(record, "metrics", "shared")].fill(np.nan),
    ],
)
def test_a_file_whose_parts_disagree_is_refused(change, path):
    with pytest.raises(ValueError, match=r"model\.npz is damaged"):
        load(rewritten(path, change))


def test_a_parameter_newer_than_the_file_takes_its_default(path):
    assert (
        load(rewritten(path, lambda record, arrays: record[1].pop("n_voters"))).get_params()["n_voters"]
        is None
    )


@pytest.mark.parametrize("name", ANSWERS)
def test_version_1_files_still_give_their_answers(name):
    model = load(VERSION_1 / f"{name}.npz")
    found = SAMPLE["answers"](model)
    assert found.get("predict") == ANSWERS[name].get("predict")
    np.testing.assert_allclose(found.get("transform", 0), ANSWERS[name].get("transform", 0), atol=1e-6)


@pytest.mark.parametrize("name", ["classifier", "tuned"])
def test_version_1_files_can_go_on_learning(name):
    model = load(VERSION_1 / f"{name}.npz").set_params(max_iter=100, tol=0.5)
    model.add_task(X, Y, task="west").partial_fit(X, Y, task="isle")
    assert {"west", "isle", "north"} <= set(model.tasks_)


def test_every_estimator_has_a_version_1_file():
    public = {name for name in mtlmnn.__all__ if hasattr(getattr(mtlmnn, name), "fit")}
    public.remove("MultiTaskKernelRegressor")  # it is newer than these files
    assert public <= {type(load(VERSION_1 / f"{name}.npz")).__name__ for name in ANSWERS}


@pytest.mark.parametrize("estimator", [MultiTaskLMNNClassifier, mtlmnn.MultiTaskSVC])
def test_requests_for_metadata_are_kept(estimator, path):
    with sklearn.config_context(enable_metadata_routing=True):
        model = estimator().set_score_request(sample_weight="weight").set_fit_request(task=False)
    routing = reloaded(model.fit(X, Y), path).get_metadata_routing()
    assert routing.score.requests == {"sample_weight": "weight", "task": True}
    assert routing.fit.requests == model.get_metadata_routing().fit.requests


def keys_in(node):
    if isinstance(node, dict):
        yield from node
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from keys_in(child)


@pytest.mark.parametrize("name", [*ANSWERS, "wide", "blend"])
def test_the_schema_is_documented_and_names_nothing_private(name, path):
    model = (
        load(VERSION_1 / f"{name}.npz")
        if name in ANSWERS
        else LMNN().fit(WIDE, Y)
        if name == "wide"
        else blended()
    )
    save(model, path)
    version, content, _ = read_archive(path, "mtlmnn model", 3)
    assert version == 3
    assert [key for key in keys_in(content) if key.startswith("_")] == []
    # The keys of these are the user's, or those of attributes that the reference describes.
    open_ended = {"parameters", "history", "cv_results", "best_params", "categories", "modes"}
    closed = json.loads(
        json.dumps(content), object_hook=lambda own: {k: 0 if k in open_ended else own[k] for k in own}
    )
    manual = (Path(__file__).parents[2] / "docs" / "file-formats.md").read_text("utf-8")
    assert {key for key in keys_in(closed) if f"`{key.lstrip('$')}`" not in manual} == set()


@pytest.mark.parametrize("name", ANSWERS)
def test_a_pickle_names_no_private_class(name):
    model = load(VERSION_1 / f"{name}.npz")
    named = set(re.findall(rb"mtlmnn[\w.]*", pickle.dumps(model)))
    assert named == {type(own).__module__.encode() for own in (model if hasattr(model, "steps") else [model])}


def test_a_pickle_from_a_later_release_says_to_upgrade():
    with pytest.raises(ValueError, match="upgrade"):
        LMNN().__setstate__({"_format_version": 99})


def in_model(*keys, value):
    def change(model):
        for key in keys[:-1]:
            model = model[key]
        model[keys[-1]] = value(model[keys[-1]]) if callable(value) else value

    return change


@pytest.mark.parametrize(
    "change",
    [
        in_model("batches", value=None),
        in_model("batches", value=lambda batches: batches[:1]),
        in_model("batches", 0, value=lambda rows: rows[:, :2]),
        in_model("labels", "n_rows", value=10**12),
        in_model("labels", "rows", value=lambda rows: rows + 1),
        in_model("labels", "rows", value=lambda rows: rows[::-1]),
        in_model("labels", "codes", value=lambda codes: codes - 1),
        in_model("labels", "task_start", value=lambda start: start * 10**10),
        in_model("labels", "task_start", value=lambda start: start[[0, 2, 1, 3]]),
        in_model("labels", "tasks", value=lambda tasks: tasks[[0, 0, 1]]),
        in_model("labels", "multi_label", value=True),
        in_model("targets", 0, value=lambda table: table[1:]),
        in_model("metric", "space", "transform", "name", value="unknown"),
        in_model("metric", "space", "column_scale", value=lambda scale: scale[:2]),
        in_model("metric", "group_blocks", 0, "factor", value=lambda factor: factor[:2]),
    ],
)
def test_a_present_file_whose_parts_disagree_is_refused(change, path):
    assert_refused(load(VERSION_1 / "classifier.npz"), change, path)


def blended():
    blend = [{"decision": "laplace", "borrow": 0.5, "scale": "rank"}]
    return MultiTaskLMNNClassifier(decision="blend", blend=blend).fit(X, np.arange(len(X)) % 3)


@pytest.mark.parametrize(
    "change",
    [
        in_model("fittings", "spaces", 0, "space", "column_scale", value=lambda scale: scale[:1]),
        in_model("fittings", "spaces", 0, "space", "transform", "fields", "knots", value=lambda own: own[:1]),
        in_model("fittings", "machines", 0, "shared", value=None),
        in_model("fittings", "machines", 0, "shared", "rows", value=lambda rows: rows + 1),
        in_model("fittings", "machines", 0, "shared", "classes", value=lambda codes: codes + 1),
        in_model("fittings", "machines", 0, "shared", "coefficients", value=lambda own: own[:, 1:]),
        in_model("fittings", "machines", 0, "shared", "rate", value=-1.0),
        in_model("fittings", "machines", 0, "task_parts", 0, "task", value="other"),
    ],
)
def test_a_file_whose_kernel_machine_disagrees_is_refused(change, path):
    assert_refused(blended(), change, path)


def assert_refused(model, change, path):
    save(model, path)
    archive = read_archive(path, "mtlmnn model", 3)
    content, encoder = decode(archive.content, archive.arrays), Encoder()
    change(content["model"])
    write_archive(path, "mtlmnn model", 3, encoder.encode(content), encoder.arrays)
    with pytest.raises(ValueError, match=r"model\.npz is damaged"):
        load(path)
