"""The files of release 747c2c2 still open, and give the same answers."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

import mtlmnn
import released
from mtlmnn._cli import main
from released import CODES, LABELS, SITE, TABLE, X, Y

FOLDER = Path(__file__).with_name("747c2c2")
ANSWERS, OPTIMA = (json.loads((FOLDER / f"{name}.json").read_text()) for name in ("answers", "optima"))
LEARNERS = [name for name in ANSWERS if not name.startswith(("lmnn", "kernel", "svc"))]

# The command line's pipeline is scikit-learn's class, which warns of another version's pickle.
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
each_form = pytest.mark.parametrize("form", ["npz", "pickle"])
# Rounding picks the axes of this map, as it did in the release, so they turn with the processor's BLAS.
TURNED = ("wide_added_task", "transform 0")


def opened(name, form):
    path = FOLDER / f"{name}.{form}"
    return mtlmnn.load(path) if form == "npz" else pickle.loads(path.read_bytes())


def assert_released_answers(name, model):
    found = released.answers(name, model)
    for question, wanted in ANSWERS[name].items():
        close = [pytest.approx(own, rel=1e-6, abs=1e-9) if type(own) is float else own for own in wanted]
        if (name, question) == TURNED:
            assert_map_keeps_the_metric(model)
        else:
            assert found[question] == close, question


def assert_map_keeps_the_metric(model):
    mapped = model.transform(np.eye(40), task="east")
    metric = model.shared_metric_ + model.task_metrics_["east"]
    np.testing.assert_allclose(mapped @ mapped.T, metric, atol=1e-9)


@each_form
@pytest.mark.parametrize("name", ANSWERS)
def test_a_released_model_gives_its_answers_also_when_stored_again(name, form, tmp_path):
    model = opened(name, form)
    assert_released_answers(name, model)
    mtlmnn.save(model, tmp_path / "model.npz")
    assert_released_answers(name, mtlmnn.load(tmp_path / "model.npz"))
    assert_released_answers(name, pickle.loads(pickle.dumps(model)))
    assert type(clone(model)) is type(model)


@each_form
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", LEARNERS)
def test_a_released_model_goes_on_learning(name, form):
    model, rows = opened(name, form), released.rows_for(name)
    if hasattr(model, "steps"):
        model, rows = model[-1], model[0].transform(rows)
    old, n_rows = model.tasks_[:1].repeat(36), np.shape(model.target_neighbors_)[-2]
    new = np.repeat(np.datetime64("2025-01-01", "ns"), 36) if name == "dates" else np.repeat("west", 36)

    def given(task):
        return {"X": rows.assign(site=task)} if name == "task_column" else {"X": rows, "task": task}

    before = model.transform(**given(old))
    model.add_task(y=CODES if name.startswith("several") else Y, **given(new))
    np.testing.assert_array_equal(model.transform(**given(old)), before)
    if name == "cluster_learner":
        with pytest.raises(ValueError, match="stayed on a Dask cluster"):
            model.partial_fit(y=Y, **given(old))
        return
    model.partial_fit(**{"X": rows, "y": LABELS} if name.startswith("several") else {"y": Y, **given(old)})
    assert np.shape(model.target_neighbors_)[-2] == n_rows + 72
    assert len(model.tasks_) == len(ANSWERS[name]["tasks_"]) + 1
    assert np.isfinite(np.asarray(model.transform(**given(new)))).all()


def test_every_estimator_has_released_files():
    public = {name for name in mtlmnn.__all__ if hasattr(getattr(mtlmnn, name), "fit")}
    public.remove("MultiTaskKernelRegressor")  # it is newer than these files
    assert public <= {type(opened(name, "npz")).__name__ for name in ANSWERS}


@each_form
def test_a_released_model_keeps_its_output_setting(form):
    assert opened("named", form).transform(released.NAMED, task="north").columns[0].endswith("classifier0")


@each_form
def test_a_released_command_line_model_still_finds_its_columns(form, tmp_path, capsys):
    model = opened("command_line", form)
    mtlmnn.save(model, tmp_path / "model.npz")
    TABLE[TABLE.columns[::-1]].to_csv(tmp_path / "new.csv", index=False)
    assert main(["predict", str(tmp_path / "model.npz"), str(tmp_path / "new.csv")]) == 0
    assert capsys.readouterr().out.split()[1:] == model.predict(TABLE, task=SITE).tolist()


def test_a_model_that_a_callback_saved():
    assert opened("in_callback", "npz").score(X, Y, task=SITE) > 0.8


def test_an_unfitted_estimator_and_a_distance_function():
    assert opened("unfitted", "pickle").fit(X, Y).target_neighbors_.shape == (36, 5)
    wanted = opened("lmnn", "npz").pair_distance([X[:2]])
    assert [opened("distance", "pickle")(*X[:2])] == pytest.approx(wanted)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", sorted(OPTIMA.keys() - {"tuned"}))
def test_a_released_checkpoint_is_taken_up(name, tmp_path):
    model, arguments, keywords = released.INTERRUPTED[name]
    path, rounds = shutil.copy(FOLDER / f"{name}.checkpoint", tmp_path), []
    model = clone(model).set_params(checkpoint=path, callback=lambda record: rounds.append(record["round"]))
    model.fit(*arguments, **keywords)
    assert rounds[0] == 3
    if name != "several_labels":  # which stops early, and so short of the optimum
        assert model.objective_ == pytest.approx(OPTIMA[name]["objective"], rel=2e-4)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("changed", [{}, {"gamma0s": "auto"}], ids=["as given", "today's default"])
def test_a_released_search_opens_and_starts_over(changed, tmp_path):
    model, arguments, keywords = released.INTERRUPTED["tuned"]
    model, path = clone(model).set_params(**changed), shutil.copy(FOLDER / "tuned.checkpoint", tmp_path)
    expected = model.fit(*arguments, **keywords).best_params_
    with pytest.raises(ValueError, match="from a fit with gammas="):
        clone(model).set_params(checkpoint=path, gammas=[7.0]).fit(*arguments, **keywords)
    with pytest.warns(UserWarning, match="other settings. The fit starts over"):
        assert model.set_params(checkpoint=path).fit(*arguments, **keywords).best_params_ == expected
