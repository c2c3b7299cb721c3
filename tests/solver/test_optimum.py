"""The solver against optima from conic solvers, and against a plain loop over all triples."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning

import awkward
import plain
import samples
import twins
from mtlmnn import LMNN, MultiTaskLMNN

CASES = json.loads(Path(__file__).with_name("reference_optima.json").read_text())
each_case = pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
may_run_out = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def solve(case, **settings):
    given = {name: case[name] for name in ("n_neighbors", "gamma0", "push_weight")}
    model = MultiTaskLMNN(gamma=dict(enumerate(case["gamma"])), **given, **plain.AS_STATED, **settings)
    return model.fit(case["X"], case["y"], task=case["task"], sample_weight=case.get("weight"))


def fit(X, y, task=None, **settings):
    defaults = {**plain.AS_STATED, "gamma0": 1.0, "gamma": 2.0, "tol": 1e-3, "max_iter": 200}
    return MultiTaskLMNN(**defaults | settings).fit(X, y, task=task)


@each_case
def test_reaches_the_reference_optimum(case):
    model = solve(case, tol=1e-5)
    assert model.dual_gap_ <= 1e-5
    assert model.objective_ == pytest.approx(case["objective"], rel=1e-4)
    assert plain.lower_bound(model) <= case["objective"] * (1 + 1e-7)
    # The penalties make the objective strongly convex, so the gap also bounds the distance to the optimum.
    distance = case["gamma0"] * np.sum((model.shared_metric_ - case["shared_metric"]) ** 2)
    for task, (gamma, metric) in enumerate(zip(case["gamma"], case["task_metrics"], strict=True)):
        distance += gamma * np.sum((model.task_metrics_[task] - metric) ** 2)
    assert distance <= 2e-5 * case["objective"]


@each_case
@may_run_out
@pytest.mark.parametrize(("tol", "max_iter"), [(0, 1), (0, 2), (0, 5), (0, 12), (0.9, 50), (0.01, 50)])
def test_no_bound_passes_the_optimum(case, tol, max_iter):
    model, optimum = solve(case, tol=tol, max_iter=max_iter), case["objective"]
    assert plain.lower_bound(model) <= optimum * (1 + 1e-7)
    for record in model.history_:
        assert record["lower_bound"] <= optimum * (1 + 1e-7)
        assert record["objective"] >= optimum * (1 - 1e-7)
    data = (np.array(case[name]) for name in ("X", "y", "task"))
    assert model.objective_ == pytest.approx(
        plain.objective(model, *data, weight=case.get("weight")), rel=1e-9
    )


def test_running_out_of_rounds_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        model = solve(CASES[0], tol=1e-9, max_iter=2)
    assert model.n_iter_ == 2
    assert model.dual_gap_ > 1e-9


weights = st.sampled_from([1.0, 0.0, 1e-6, 0.03, 100.0, 1e9, np.inf])


@may_run_out
@awkward.examples(40)
@given(
    st.integers(0, 10**6),
    st.integers(6, 50),
    st.integers(1, 7),
    st.integers(1, 3),
    st.sampled_from([1.0, 1e-3, 1e3]),
    st.fixed_dictionaries(
        {
            "gamma0": weights,
            "gamma": weights,
            "n_neighbors": st.integers(1, 4),
            "push_weight": st.sampled_from([1.0, 0.1, 20.0]),
        }
    ),
)
def test_any_problem_reports_its_true_objective_and_a_valid_bound(seed, n, d, n_tasks, unit, settings):
    X, y, task = samples.tasks(seed, n, d, n_tasks)
    X *= unit
    early, late = (fit(X, y, task, tol=1e-4, max_iter=rounds, **settings) for rounds in (2, 12))
    assert_array_equal(late.target_neighbors_, plain.targets(X, y, task, settings["n_neighbors"]))
    for model in (early, late) if late.n_iter_ else ():
        assert model.objective_ == pytest.approx(plain.objective(model, X, y, task), rel=1e-6, abs=1e-7)
        assert plain.lower_bound(model, model.push_weight) <= min(early.objective_, late.objective_) + 1e-6
        for metric in (model.shared_metric_, *model.task_metrics_.values()):
            assert np.linalg.eigvalsh(metric)[0] >= -1e-12 * np.abs(metric).max()


@pytest.mark.parametrize(
    ("gamma0", "gamma"),
    [(0, 0), (0, 1), (1, 0), (0, np.inf), (np.inf, 0), (1, np.inf), (np.inf, 1), (1e12, 1e12), (1e-9, 1e-9)],
)
def test_zero_and_infinite_weights_converge(gamma0, gamma):
    X, y, task = samples.tasks(n=90)
    model = fit(X, y, task, gamma0=gamma0, gamma=gamma)
    assert model.dual_gap_ <= 1e-3
    assert model.objective_ == pytest.approx(plain.objective(model, X, y, task), rel=1e-8)
    if gamma0 == np.inf:
        assert_array_equal(model.shared_metric_, np.eye(4))
    if gamma == np.inf:
        assert not np.any(list(model.task_metrics_.values()))


def test_with_every_weight_infinite_the_metric_is_euclidean():
    X, y, task = samples.tasks()
    assert_allclose(fit(X, y, task, gamma0=np.inf, gamma=np.inf).transform(X, task=task), X, atol=1e-12)


def test_one_task_can_have_an_infinite_weight():
    X, y, task = samples.tasks()
    model = fit(X, y, task, gamma0=50.0, gamma={0: np.inf, 1: 1.0})
    assert not model.task_metrics_[0].any()
    assert model.task_metrics_[1].any()
    assert model.objective_ == pytest.approx(plain.objective(model, X, y, task), rel=1e-9)


def test_without_penalties_the_tasks_are_separate_problems():
    X, y, task = samples.tasks(n=90)
    joint = fit(X, y, task, gamma0=0, gamma=0)
    apart = [LMNN(tol=1e-3, **plain.AS_STATED).fit(X[task == t], y[task == t]) for t in (0, 1)]
    assert joint.objective_ == pytest.approx(sum(model.objective_ for model in apart), rel=1e-3)


def test_impostors_that_appear_late_are_counted():
    X, y, task = samples.tasks(n=600, d=8, separation=0.4)
    X *= np.geomspace(0.1, 10, 8)
    model = fit(X, y, task, tol=0.02)
    assert model.objective_ == pytest.approx(plain.objective(model, X, y, task), rel=1e-9)


def test_every_start_leads_to_one_optimum():
    X, y, _ = samples.tasks(n=90)
    starts = [("auto", 0), ("identity", 0), ("random", 1), ("random", 2), (np.ones((4, 4)), 0)]
    models = [LMNN(init, random_state=seed, tol=1e-3, **plain.AS_STATED).fit(X, y) for init, seed in starts]
    plain.assert_same_optimum(*models)
    assert len({model.history_[0]["objective"] for model in models}) > 1


def singular(kind):
    """Data whose target pairs span fewer directions than there are columns."""
    X, y, _ = samples.tasks(3, n=60, d=3, separation=0.7)
    extra = {
        "constant": np.full(60, 7.0),
        "repeated": X[:, 0] - 2 * X[:, 1],
        "differs between two classes alone": 0.1 * (y == 0),
        "set in a one-row class": np.arange(60) == 0,
    }[kind]
    return X, np.column_stack([X, extra]), np.where(np.arange(60) == 0, 9, y) if "one-row" in kind else y


@pytest.mark.parametrize(
    "kind", ["constant", "repeated", "differs between two classes alone", "set in a one-row class"]
)
def test_lmnn_proves_its_gap_with_a_singular_target_scatter(kind):
    narrow, X, y = singular(kind)
    task = np.zeros(len(X), int)
    table = plain.targets(narrow, y, task, 3)
    model = LMNN(tol=1e-3, max_iter=200, **plain.AS_STATED).fit(X, y, target_neighbors=table)
    assert model.dual_gap_ <= 1e-3
    metric = model.get_mahalanobis_matrix()
    assert model.objective_ == pytest.approx(plain.loss(X, y, task, [metric], table), rel=1e-6)
    # Any metric at all gives an upper bound: here, the optimum without the last column, stretched along it.
    without = LMNN(tol=1e-4, **plain.AS_STATED).fit(narrow, y).get_mahalanobis_matrix()
    for stretch in (0, 1e6):
        rival = np.pad(without, (0, 1)) + np.diag([0, 0, 0, stretch])
        assert plain.lower_bound(model) <= plain.loss(X, y, task, [rival], table) * (1 + 1e-9)


def test_lmnn_proves_its_gap_on_digits():

    X, y = (array[:300] for array in load_digits(return_X_y=True))
    loose, tight = (LMNN(tol=tol, retarget=0).fit(X, y) for tol in (0.3, 0.02))
    assert tight.dual_gap_ <= 0.02
    plain.assert_same_optimum(loose, tight)


def test_wide_data_has_the_optimum_of_the_whole_problem():
    X, y, task = samples.tasks(n=12, d=16, separation=0.3)
    X *= 0.2
    wide = fit(X, y, task, tol=1e-4)
    assert wide.objective_ == pytest.approx(plain.objective(wide, X, y, task), rel=1e-8)
    # Rows that are alone in their tasks add no term, but make the table taller than it is wide.
    padded = (np.vstack([X, np.eye(5, 16)]), np.r_[y, [0] * 5], np.r_[task, 2:7])
    plain.assert_same_optimum(wide, fit(*padded, tol=1e-4))
    outside = np.linalg.svd(X - X.mean(axis=0))[2][12:]
    # The optimum is I there, and the gap bounds the squared distance to it.
    assert np.sum((wide.shared_metric_ @ outside.T - outside.T) ** 2) <= 1e-4 * wide.objective_
    L = wide.get_components(1)
    assert_allclose(twins.linear_part(wide, X, 1), X @ L.T, atol=1e-9)
    assert_allclose(L.T @ L, wide.get_mahalanobis_matrix(1), atol=1e-9)


def test_overlapping_groups_add_their_blocks():
    X, y, task = samples.tasks(n=150, n_tasks=3)
    X *= 0.2  # so that the metric has to grow, which is all that a further block can do
    gamma = {0: 30.0, 1: 30.0, 2: 30.0, "low": 1.0, "high": 2.0}
    model = fit(X, y, task, gamma0=30.0, gamma=gamma, task_groups={"low": [0, 1], "high": [1, 2]})
    assert model.objective_ == pytest.approx(plain.objective(model, X, y, task), rel=1e-9)
    groups = model.group_metrics_
    whole = model.shared_metric_ + groups["low"] + groups["high"] + model.task_metrics_[1]
    assert_allclose(model.get_mahalanobis_matrix(1), whole, atol=1e-12)
    assert model.objective_ < plain.lower_bound(fit(X, y, task, gamma0=30.0, gamma=30.0))


def test_the_same_bits_on_any_number_of_threads():
    X, y, task = samples.tasks(n=900, d=20, separation=0.8)
    alone, *others = (
        MultiTaskLMNN(n_jobs=n, callback=lambda record: record["round"] == 3).fit(X, y, task=task)
        for n in (1, 2, 3)
    )
    for model in others:
        assert (model.objective_, model.dual_gap_) == (alone.objective_, alone.dual_gap_)
        assert_array_equal(model.transform(X, task=task), alone.transform(X, task=task))
