"""Thin factors must solve, and prove, the problem in which no rank is limited."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import awkward
import plain
import samples
import twins
from interrupts import interrupt
from mtlmnn import MultiTaskLMNN, MultiTaskLMNNClassifier, kneighbors, load, save
from mtlmnn._fit import plan as form
from mtlmnn._solver.thin import descent, solver

CASES = json.loads(Path(__file__).with_name("reference_optima.json").read_text())
CASES = [case for case in CASES if case["gamma0"] and all(case["gamma"])]
STATED = {**plain.AS_STATED, "gamma0": 1.0, "gamma": 2.0, "tol": 0.01}
may_run_out = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(params=["square shared block", "floor"])
def thin(request, monkeypatch):
    """Small problems take the forms of wide ones, and their factors have to grow from a few columns."""
    monkeypatch.setattr(form, "_MIN_THIN_COLUMNS", 1)
    monkeypatch.setattr(form, "_MAX_ROWS_PER_COLUMN", 10**6)
    monkeypatch.setattr(solver, "_MAX_FULL_RANK", 0)
    monkeypatch.setattr(descent, "_MAX_FIRST_RANK", 3)
    if request.param == "floor":
        monkeypatch.setattr(form, "MAX_SQUARE_COLUMNS", 0)
    return monkeypatch


def wide(seed=0, n=90, d=40, n_tasks=3):
    X, y, task = samples.tasks(seed, n, d, n_tasks, separation=0.3)
    return 0.2 * X, y, task


@may_run_out
@pytest.mark.usefixtures("thin")
@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
def test_reaches_the_reference_optimum_and_no_bound_passes_it(case):
    given = {name: case[name] for name in ("n_neighbors", "gamma0", "push_weight")}
    model = MultiTaskLMNN(gamma=dict(enumerate(case["gamma"])), **given, **plain.AS_STATED, tol=1e-3)
    model.fit(case["X"], case["y"], task=case["task"], sample_weight=case.get("weight"))
    assert model.objective_ == pytest.approx(case["objective"], rel=2e-3)
    assert max(record["lower_bound"] for record in model.history_) <= case["objective"] * (1 + 1e-7)
    assert model.dual_gap_ <= 0.01


@may_run_out
@pytest.mark.usefixtures("thin")
@awkward.examples(12)
@given(
    st.integers(0, 10**6),
    st.integers(12, 60),
    st.integers(2, 70),
    st.sampled_from([(1.0, 2.0), (0.01, 100.0), (100.0, 0.01), (np.inf, 1.0)]),
)
def test_any_problem_reports_its_true_objective_and_a_valid_bound(seed, n, d, weights):
    X, y, task = wide(seed, n, d, 2)
    settings = STATED | dict(zip(("gamma0", "gamma"), weights, strict=True))
    early, late = (MultiTaskLMNN(**settings, max_iter=rounds).fit(X, y, task=task) for rounds in (1, 8))
    for model in (early, late):
        assert model.objective_ == pytest.approx(plain.objective(model, X, y, task), rel=1e-7)
    plain.assert_same_optimum(early, late)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"task_groups": {"low": [0, 1]}, "gamma": {0: 9.0, 1: np.inf, 2: 3.0, "low": 1.0}},
        {"max_memory": 4000},
        {"n_components": 12},
    ],
)
def test_has_the_optimum_of_square_factors(thin, settings):
    X, y, task = wide(n=45, d=20)
    model = MultiTaskLMNN(**STATED | settings).fit(X, y, task=task)
    thin.undo()
    assert model.dual_gap_ <= 0.01
    assert model.history_[-1]["streamed"] == ("max_memory" in settings)
    plain.assert_same_optimum(model, clone(model).fit(X, y, task=task))


@pytest.mark.usefixtures("thin")
def test_answers_agree_with_the_whole_metric_and_survive_saving(tmp_path):
    (X, y, task), queries = wide(), wide(1)[0]
    model = MultiTaskLMNNClassifier(n_voters=1, reference="own").fit(X, y, task=task)
    L, in_task = model.get_components(1), task == 1
    assert L.shape == (40, 40)
    assert_allclose(L.T @ L, model.get_mahalanobis_matrix(1), atol=1e-9)
    assert_allclose(twins.linear_part(model, queries, 1), queries @ L.T, atol=1e-9)
    expected = y[in_task][kneighbors(X[in_task] @ L.T, queries @ L.T, 1)[1][:, 0]]
    save(model, tmp_path / "model")
    for copy in (model, load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.predict(queries, task=1), expected)


@pytest.mark.parametrize("asked", [0, 2])
def test_more_columns_than_rows_are_measured_by_the_whole_metric_in_old_and_added_tasks(asked):
    (X, y, task), queries = wide(n=54, d=150), wide(1, d=150)[0]
    old = task < 2
    model = MultiTaskLMNNClassifier().fit(X[old], y[old], task=task[old]).add_task(X[~old], y[~old], task=2)
    M, L = model.get_mahalanobis_matrix(asked), model.get_components(asked)
    assert_allclose(L.T @ L, M, atol=1e-9)
    differences = queries[:, None] - X[task == asked]
    expected = np.sqrt(np.sum(differences @ M * differences, axis=2).min(axis=1))
    assert_allclose(model.kneighbors(queries, 1, task=asked)[0][:, 0], expected, rtol=1e-9)


def test_a_model_grows_with_its_tasks_rows_and_not_with_the_square_of_the_columns():
    X, y, task = wide(n=360, d=200, n_tasks=30)
    assert len(pickle.dumps(MultiTaskLMNN().fit(X, y, task=task))) < 6 * X.nbytes


@pytest.mark.usefixtures("thin")
@pytest.mark.parametrize("d", [10, 60])
def test_a_fit_goes_on_from_a_checkpoint(tmp_path, d):
    X, y, task = wide(n=45, d=d)
    expected = MultiTaskLMNN(**STATED | {"retarget": 1}).fit(X, y, task=task)
    model, seen = clone(expected).set_params(checkpoint=tmp_path / "fit"), []
    interrupt(model, 2, X, y, task=task)
    model.set_params(callback=lambda record: seen.append(record["round"])).fit(X, y, task=task)
    assert seen[0] == 3
    assert_array_equal(model.target_neighbors_, expected.target_neighbors_)
    plain.assert_same_optimum(model, expected)


@pytest.mark.usefixtures("thin")
def test_a_warm_start_and_a_new_task():
    X, y, task = wide(n=54, d=24)
    old = task < 2
    model = MultiTaskLMNN(**STATED, warm_start=True).fit(X[old], y[old], task=task[old])
    cold = clone(model).set_params(gamma=5.0).fit(X[old], y[old], task=task[old])
    plain.assert_same_optimum(model.set_params(gamma=5.0).fit(X[old], y[old], task=task[old]), cold)
    before = model.get_mahalanobis_matrix(0)
    model.add_task(X[~old], y[~old], task=2)
    assert_array_equal(model.get_mahalanobis_matrix(0), before)
    table, new_task = plain.targets(X[~old], y[~old], task[~old], 3), (X[~old], y[~old], task[~old])
    shared, whole = (
        plain.loss(*new_task, {2: M}, table) for M in (model.shared_metric_, model.get_mahalanobis_matrix(2))
    )
    assert whole + 5 * np.sum(model.task_metrics_[2] ** 2) < shared


@pytest.mark.usefixtures("thin")
def test_the_same_bits_on_any_number_of_threads():
    X, y, task = wide(n=600, d=100)
    alone, shared = (
        MultiTaskLMNN(n_jobs=n, callback=lambda record: record["round"] == 2).fit(X, y, task=task)
        for n in (1, 3)
    )
    assert (shared.objective_, shared.dual_gap_) == (alone.objective_, alone.dual_gap_)
    assert_array_equal(shared.transform(X, task=task), alone.transform(X, task=task))


def test_beside_a_floor_only_a_tighter_tol_than_the_default_needs_the_whole_proof(monkeypatch):
    monkeypatch.setattr(form, "MAX_SQUARE_COLUMNS", 0)
    X, y, _ = samples.tasks(n=300, d=280, n_classes=4, separation=0.1)
    loose, tight = MultiTaskLMNN().fit(X, y), MultiTaskLMNN(tol=0.19).fit(X, y)
    assert tight.dual_gap_ <= 0.19 < 0.2 < loose.dual_gap_ < 1
    assert loose.objective_ * (1 - loose.dual_gap_) <= tight.objective_ < loose.objective_
