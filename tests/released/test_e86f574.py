"""The files of release e86f574 still open, and give the same answers."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import mtlmnn
import released_e86f574 as cases
from released import SITE, X, Y

FOLDER = Path(__file__).with_name("e86f574")
ANSWERS, OPTIMA = (json.loads((FOLDER / f"{name}.json").read_text()) for name in ("answers", "optima"))

# A pipeline is scikit-learn's class, which warns of another version's pickle.
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
each_form = pytest.mark.parametrize("form", ["npz", "pickle"])
# The release ruled out the classes that this task's twelve rows lack. They are now only unlikely.
CORRECTED = {("blend_added_task", "predict_proba east"), ("blend_added_task", "explain east")}


def opened(name, form):
    path = FOLDER / f"{name}.{form}"
    return mtlmnn.load(path) if form == "npz" else pickle.loads(path.read_bytes())


def assert_released_answers(name, model):
    found = cases.answers(name, model)
    tolerance = 1e-4 if name == "thin" else 1e-6  # its rows are float32
    for question, wanted in ANSWERS[name].items():
        # The release's importances were the metric's weights, which favour noise.
        if (name, question) in CORRECTED or question == "feature_importances_":
            continue
        close = [
            pytest.approx(x, rel=tolerance, abs=tolerance / 10) if type(x) is float else x for x in wanted
        ]
        assert found[question] == close, question


@each_form
@pytest.mark.parametrize("name", ANSWERS)
def test_a_released_model_gives_its_answers_also_when_stored_again(name, form, tmp_path):
    model = opened(name, form)
    assert_released_answers(name, model)
    mtlmnn.save(model, tmp_path / "model.npz")
    assert_released_answers(name, mtlmnn.load(tmp_path / "model.npz"))


@pytest.mark.parametrize("name", ["learner", "weighted", "blend", "novelty", "tuned"])
def test_a_released_model_goes_on_learning(name):
    model = opened(name, "npz")
    before = model.transform(X, task="north")
    model.add_task(X[:18], Y[:18], task="west")
    np.testing.assert_array_equal(model.transform(X, task="north"), before)
    assert len(model.partial_fit(X + 0.1, Y, task=SITE).target_neighbors_) == 36 + 18 + 36


@pytest.mark.parametrize("name", ["learner", "weighted", "blend", "blend_added_task", "novelty", "tuned"])
def test_rows_can_be_erased_from_a_released_model(name):
    model = opened(name, "npz").remove(task="north").remove([1])
    assert "north" not in model.tasks_
    assert not np.isin(model.fetched_rows_, [1, *np.flatnonzero(np.array(SITE) == "north")]).any()


def test_a_released_model_no_longer_rules_out_what_a_small_task_has_missed():
    rows, model = X[3:36:4] * 1.05, opened("blend_added_task", "npz")
    released = ANSWERS["blend_added_task"]["predict_proba east"]
    np.testing.assert_allclose(model.predict_proba(rows, task="east").ravel(), released, atol=0.1)


def test_an_unfitted_pipeline():
    pipeline = opened("unfitted", "pickle").fit(cases.GAPPY, Y)
    assert pipeline[-1].target_neighbors_.shape == (36, 5)


@pytest.mark.parametrize("suffix", ["", "_rank"])
def test_a_distance_function(suffix):
    wanted = opened(f"lmnn{suffix}", "npz").pair_distance([X[:2]])
    assert [opened(f"distance{suffix}", "pickle")(*X[:2])] == pytest.approx(wanted)


@pytest.mark.parametrize("name", sorted(OPTIMA.keys() - {"tuned"}))
def test_a_released_checkpoint_is_taken_up(name, tmp_path):
    model, arguments, keywords = cases.INTERRUPTED[name]
    path, rounds = shutil.copy(FOLDER / f"{name}.checkpoint", tmp_path), []
    model = clone(model).set_params(checkpoint=path, callback=lambda record: rounds.append(record["round"]))
    model.fit(*arguments, **keywords)
    assert rounds[0] == 3
    assert model.objective_ == pytest.approx(OPTIMA[name]["objective"], rel=2 * model.tol)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_released_search_opens_and_starts_over(tmp_path):
    model, arguments, keywords = cases.INTERRUPTED["tuned"]
    model, path = clone(model), shutil.copy(FOLDER / "tuned.checkpoint", tmp_path)
    expected = model.fit(*arguments, **keywords).predict_proba(X, task=SITE)
    with pytest.warns(UserWarning, match="other settings. The fit starts over"):
        model.set_params(checkpoint=path).fit(*arguments, **keywords)
    np.testing.assert_array_equal(model.predict_proba(X, task=SITE), expected)


def test_a_released_checkpoint_of_a_table_that_is_now_encoded_otherwise_is_set_aside(tmp_path):
    path = shutil.copy(FOLDER / "lmnn.checkpoint", tmp_path)
    model = clone(cases.INTERRUPTED["lmnn"][0]).set_params(checkpoint=path)
    with pytest.raises(ValueError, match="other data"):
        model.fit(X + 1, Y)

    table = pd.DataFrame(X).add_prefix("x")
    table.loc[::7, "x0"] = np.nan
    pipeline = mtlmnn.make_table_pipeline(model)
    with pytest.warns(UserWarning, match="has been moved to .*lmnn.checkpoint.v2. The fit starts over"):
        resumed = pipeline.fit(table, Y).transform(table)
    assert Path(f"{path}.v2").read_bytes() == (FOLDER / "lmnn.checkpoint").read_bytes()
    np.testing.assert_array_equal(resumed, pipeline.fit(table, Y).transform(table))


@each_form
def test_an_uncalibrated_vote_in_a_released_blend_keeps_its_bent_scores(form):
    assert [entry.get("calibration") for entry in opened("blend", form).blend[2:]] == [None, [0, 1, 0]]
