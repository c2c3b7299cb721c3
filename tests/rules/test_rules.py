"""The soft vote, the kernel machines and their blends, beside plain formulas."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, pdist
from scipy.special import softmax
from sklearn.linear_model import Ridge
from sklearn.metrics import get_scorer

import awkward
import samples
from mtlmnn import MultiTaskLMNNClassifier, load, save
from mtlmnn._rules import kernel_ridge, kernel_system, radial
from mtlmnn._utils import arrays

BLEND = [
    {"decision": "soft", "weight": 2, "calibration": [1, 0.5, -1]},
    {"decision": "gaussian", "bandwidth": 2},
    {"decision": "laplace", "scale": "rank", "diagonal": 2},
    {"decision": "vote", "n_voters": 5, "scale": "standard"},
]
RULES = [{"decision": name} for name in ("soft", "gaussian", "laplace", "linear")] + [
    {"decision": "blend", "blend": BLEND}
]
each_rule = pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule["decision"])


def squares_under(model, task, left, right):
    L = model.get_components(task, shared=task is None)
    return cdist(left @ L.T, right @ L.T, "sqeuclidean")


def as_probabilities(scores):
    positive = scores + np.sqrt(scores**2 + 4e-4)
    return positive / positive.sum(axis=1, keepdims=True)


def plain_machine(model, X, y, task, weights, queries, asked):
    """The scores of kernel ridge regression on all rows at once."""
    power = 0.5 if model.decision == "laplace" else 1

    def kernel(metric, left, rows):
        among = np.sort(squares_under(model, metric, X[rows], X[rows]), axis=None)[rows.sum() :]
        if model.decision == "linear":
            L, mean = model.get_components(metric, shared=metric is None), X[rows].mean(axis=0)
            return 2 * (left - mean) @ L.T @ L @ (X - mean).T / among[len(among) // 2]
        relative = squares_under(model, metric, left, X) / among[len(among) // 2] / model.bandwidth**2
        return np.exp(-(relative**power)) / (1 - np.exp(-(model.bandwidth ** (-2 * power))))

    def both(left, tasks):
        total = model.borrow * kernel(None, left, task >= 0)
        for own in np.unique(task):
            total += np.outer(tasks == own, task == own) * (
                (1 - model.borrow) * kernel(own, left, task == own) + 0.2 / len(model.classes_)
            )
        return total

    hot = np.eye(y.max() + 1)[y]
    shares = np.array(
        [np.average(hot, 0, weights * ((task == own) | (model.borrow > 0))) for own in np.unique(task)]
    )
    system = both(X, task) + np.diag(model.ridge * weights.mean() / weights)
    return shares[asked] + both(queries, asked) @ np.linalg.solve(system, hot - shares[task])


@awkward.examples(18)
@given(
    awkward.generators,
    st.sampled_from(["gaussian", "laplace", "linear"]),
    st.sampled_from([0, 0.3, 1]),
    st.floats(0.3, 4),
    st.floats(1e-3, 3),
)
def test_a_kernel_machine_is_ridge_regression(generator, decision, borrow, bandwidth, penalty):
    X, y, task = samples.tasks(generator.integers(99), n=150, n_tasks=3)
    known, weights = (X[:110], y[:110], task[:110]), generator.uniform(0.2, 2, 110)
    model = MultiTaskLMNNClassifier(
        decision=decision, borrow=borrow, bandwidth=bandwidth, ridge=penalty, gamma=3
    )
    model.fit(*known[:2], task=known[2], sample_weight=weights)
    expected = as_probabilities(plain_machine(model, *known, weights, X[110:], task[110:]))
    assert_allclose(model.predict_proba(X[110:], task=task[110:]), expected, 1e-6)


@pytest.mark.parametrize("decision", ["gaussian", "laplace", "manhattan"])
@pytest.mark.parametrize("ridge", [1e-6, 0.05, 4])
def test_a_large_machine_answers_as_in_float64_and_alone_as_in_a_batch(decision, ridge, monkeypatch):
    X, y, task = samples.tasks(n=900, d=30, separation=0.3)
    model = MultiTaskLMNNClassifier(decision=decision, ridge=ridge, borrow=0.5, gamma=np.inf)
    fast = model.fit(X[:800], y[:800], task=task[:800]).predict_proba(X[700:], task=task[700:])
    assert_allclose(model.predict_proba(X[-1:], task=task[-1]), fast[-1:], 1e-9)
    for module in (kernel_system, radial):
        monkeypatch.setattr(module, "MIN_FLOAT32_ROWS", np.inf)
    exact = model.fit(X[:800], y[:800], task=task[:800]).predict_proba(X[700:], task=task[700:])
    assert_allclose(fast, exact, atol=5e-4)
    assert ridge < 1 or not np.array_equal(fast, exact)


@awkward.examples(10)
@given(awkward.generators, st.integers(2, 40))
def test_held_out_residuals_are_those_of_refits(generator, n_subjects):
    rows, targets = generator.standard_normal((2, 40, 3))
    kernel, noise = np.exp(-cdist(rows, rows)), generator.uniform(0.01, 1, 40)
    subjects = generator.permutation(40) % n_subjects
    residuals, _ = kernel_system.KernelSystem(kernel.copy(), [], noise, 1).held_out(targets, subjects)
    for held in subjects == np.arange(n_subjects)[:, None]:
        solution = np.linalg.solve((kernel + np.diag(noise))[~held][:, ~held], targets[~held])
        assert_allclose(residuals[held], targets[held] - kernel[held][:, ~held] @ solution, atol=1e-9)


@awkward.examples(10)
@given(awkward.generators, st.sampled_from([0, 0.2, 1]), st.floats(0.03, 3), st.sampled_from([3, np.inf]))
def test_a_soft_vote(generator, borrow, bandwidth, gamma):
    X, y, task = samples.tasks(generator.integers(99), n=170, n_tasks=3)
    weights, (known, queries) = generator.uniform(0.2, 2, 150), np.split(X, [150])
    model = MultiTaskLMNNClassifier(decision="soft", borrow=borrow, bandwidth=bandwidth, gamma=gamma)
    model.fit(known, y[:150], task=task[:150], sample_weight=weights)
    for query, asked, found in zip(
        queries, task[150:], model.predict_proba(queries, task=task[150:]), strict=True
    ):
        squares = squares_under(model, asked, query[None], known)[0]
        order, own = np.argsort(squares), task[:150] == asked
        voters = np.union1d(
            order[own[order]][:32], order[: 64 * (borrow > 0)][~own[order[: 64 * (borrow > 0)]]]
        )
        near = np.sort(squares[voters])
        votes = np.exp((near[0] - squares) / near[3] / bandwidth) * weights * np.where(own, 1, borrow)
        shares = np.bincount(y[voters], votes[voters], 3) / votes[voters].sum()
        assert_allclose(found, as_probabilities(shares[None])[0], 1e-7)


def test_a_blend_is_the_weighted_mean_of_its_calibrated_members():
    X, y, task = samples.tasks(n=140)

    def answers(**settings):
        model = MultiTaskLMNNClassifier(borrow=0.5, **settings).fit(X[:100], y[:100], task=task[:100])
        return model.predict_proba(X[100:], task=task[100:])

    unlearned = {"gamma0": np.inf, "gamma": np.inf}
    soft, votes = answers(decision="soft"), answers(n_voters=5, scale="standard", **unlearned)
    squared = softmax(2 * np.log(soft) + 3 * np.bincount(y[:100]) / 100, axis=1)
    assert_allclose(answers(decision="soft", calibration=[0, 2, 3]), squared)
    members = [2 * answers(decision="soft", calibration=[1, 0.5, -1])]
    members += [answers(**BLEND[1]), answers(**BLEND[2], **unlearned), votes]
    expected = softmax(np.log(sum(members)) / 0.7, axis=1)
    assert_allclose(answers(decision="blend", blend=BLEND, temperature=0.7), expected, 1e-6)


@pytest.mark.parametrize("decision", ["gaussian", "laplace", "linear"])
@pytest.mark.parametrize("borrow", [0, 0.5, 1])
def test_landmarks_come_close_to_the_exact_machine(decision, borrow, monkeypatch):
    X, y, task = samples.tasks(n=1500, d=2, separation=1)
    y = np.where(task & (X[:, 0] > 0), (y + 1) % 3, y)
    model = MultiTaskLMNNClassifier(decision=decision, borrow=borrow, ridge=3, gamma0=np.inf, gamma=np.inf)
    exact = model.fit(X[:1200], y[:1200], task=task[:1200]).predict_proba(X[1200:], task=task[1200:])
    monkeypatch.setattr(kernel_ridge, "MAX_EXACT_ROWS", 500)
    near = model.fit(X[:1200], y[:1200], task=task[:1200]).predict_proba(X[1200:], task=task[1200:])
    assert 0 < np.abs(near - exact).mean() < 0.025


def test_many_rows_make_no_square_array_and_keep_a_rare_class(monkeypatch):
    for name, value in {"MAX_EXACT_ROWS": 200, "MAX_FITTED_ROWS": 2000}.items():
        monkeypatch.setattr(kernel_ridge, name, value)
    X, y, task = samples.tasks(n=12_000, separation=3)
    X[:12] += 20
    y[:12] = 3
    model = MultiTaskLMNNClassifier(decision="gaussian", borrow=0.5, gamma0=np.inf, gamma=np.inf, scale=None)
    tracemalloc.start()
    try:
        right = model.fit(X, y, task=task).predict(X, task=task) == y
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 6000**2 * 8 / 4
    assert right.mean() > 0.95
    assert right[:12].mean() > 0.5


@each_rule
def test_answers_do_not_depend_on_batches_threads_or_storage(rule, monkeypatch, tmp_path):
    X, y, task = samples.tasks(n=300, n_tasks=3)
    model = MultiTaskLMNNClassifier(borrow=0.5, unseen_task="shared", **rule).fit(
        X[:200], y[:200], task=task[:200]
    )
    task[::7] = 9
    expected = model.predict_proba(X, task=task)
    save(model, tmp_path / "model.npz")
    monkeypatch.setattr(arrays, "BATCH_VALUES", 128 * 20)
    monkeypatch.setattr(kernel_ridge, "KernelSystem", None)  # a stored model solves nothing again
    for other in (load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model)).set_params(n_jobs=1)):
        assert_array_equal(other.predict_proba(X, task=task), expected)


@each_rule
def test_a_rule_may_be_set_after_the_fit(rule):
    X, y, task = samples.tasks()
    later = (
        MultiTaskLMNNClassifier(decision="laplace", ridge=7)
        .fit(X, y, task=task)
        .set_params(ridge=0.1, **rule)
    )
    expected = MultiTaskLMNNClassifier(**rule).fit(X, y, task=task)
    assert_array_equal(later.predict_proba(X + 1, task=0), expected.predict_proba(X + 1, task=0))


@each_rule
def test_weights_act_as_copies(rule):
    X, y, task = samples.tasks()
    weights, model = np.arange(120) % 3, MultiTaskLMNNClassifier(borrow=0.5, **rule)
    rows = np.repeat(np.arange(120), weights)
    copied = model.fit(X[rows], y[rows], task=task[rows]).predict_proba(X + 0.1, task=task)
    assert_allclose(
        model.fit(X, y, task=task, sample_weight=weights).predict_proba(X + 0.1, task=task), copied, 1e-6
    )


@each_rule
def test_a_task_answers_only_classes_that_it_could_have(rule):
    X, y, task = samples.tasks(n=240, separation=4)
    names = np.array(["ash", "elm", "oak", "cod", "eel", "ray"])[y + 3 * task]
    model = MultiTaskLMNNClassifier(borrow=0.9, **rule).fit(X, names, task=task)
    trees = np.isin(model.classes_, ["ash", "elm", "oak"])
    assert not model.predict_proba(X, task=0)[:, ~trees].any()
    assert model.score(X, names, task=task) > 0.95
    assert model.set_params(reference="pooled").predict_proba(X, task=0).all()


@each_rule
def test_a_new_task_borrows_the_classes_that_its_few_labels_missed(rule):
    X, y, task = samples.tasks(n=300, n_tasks=5, separation=4)
    model = MultiTaskLMNNClassifier(borrow=0.9, **rule).fit(X[task < 4], y[task < 4], task=task[task < 4])
    few = np.flatnonzero((task == 4) & (y == 0))[:2]
    assert model.add_task(X[few], y[few], task=4).score(X[task == 4], y[task == 4], task=4) > 0.9


@pytest.mark.parametrize("borrow", [0, 0.9])
@pytest.mark.parametrize("decision", ["gaussian", "laplace", "linear"])
def test_a_new_task_with_a_new_class_leaves_the_others_machines(decision, borrow):
    X, y, task = samples.tasks(n=300, n_tasks=3, separation=4)
    old, y = task < 2, np.where((task == 2) & (y == 2), -1, y)
    model = MultiTaskLMNNClassifier(decision=decision, borrow=borrow, unseen_task="shared", ridge=0.01)
    before = model.fit(X[old], y[old], task=task[old]).predict_proba(X, task=0)
    assert model.score(X[old], y[old], task="unseen") > 0.95
    model.add_task(X[~old], y[~old], task=2)
    assert_allclose(model.predict_proba(X, task=0), np.c_[np.zeros(300), before])
    assert model.score(X[~old], y[~old], task=2) > 0.95


@each_rule
def test_several_labels_with_gaps_batches_and_a_new_column(rule):
    X, y, _ = samples.tasks(n=240, separation=3)
    labels = pd.DataFrame(
        {"kind": y, "side": np.where(np.arange(240) % 5, X[:, 0] > np.median(X[:, 0]), np.nan)}
    )
    model = (
        MultiTaskLMNNClassifier(**rule)
        .partial_fit(X[:20], labels[:20])
        .partial_fit(X[20:180], labels[20:180])
    )
    assert model.score(X[180:], labels[180:]) > 0.85
    assert model.add_task(X[:90], y[:90] == 1, task="one").score(X[180:], y[180:] == 1, task="one") > 0.8
    assert [own.shape for own in model.predict_proba(X[:4])] == [(4, 3), (4, 2), (4, 2)]


@each_rule
def test_rows_that_are_all_alike_or_far_away_get_probabilities(rule):
    X, y, task = samples.tasks(n=30)
    for rows in (0 * X, X[:, :1].round(), 1e90 * X, 1e-90 * X):
        model = MultiTaskLMNNClassifier(borrow=0.5, **rule).fit(rows, y, task=np.r_[7, task[1:]])
        for asked in (0, 7):
            assert_allclose(
                model.predict_proba(np.r_[rows, 1e100 * np.ones_like(rows)], task=asked).sum(axis=1), 1
            )


@pytest.mark.parametrize("rule", [{}, *RULES], ids=str)
def test_decision_function_ranks_as_the_probabilities_do(rule):
    X, y, _ = samples.tasks(separation=0.7)
    model = MultiTaskLMNNClassifier(**rule)
    assert_array_equal(model.fit(X, y).decision_function(-X).argmax(axis=1), model.predict(-X))
    second = model.fit(X, y == 0).predict_proba(-X)[:, 1]
    assert_allclose(
        model.decision_function(-X), np.log(second / (1 - second)) if rule else 2 * second - 1, atol=1e-9
    )
    flags = np.c_[y == 0, y == 1] * 1
    assert get_scorer("roc_auc")(model.fit(X, flags), X, flags) > 0.8


@pytest.mark.parametrize("decision", ["vote", "distance", "energy"])
def test_a_vote_is_the_shortest_blend(decision):
    X, y, task = samples.tasks(n=600, n_classes=30, separation=3)
    model = MultiTaskLMNNClassifier(decision=decision).fit(X, y, task=task)
    shares, values = model.predict_proba(X + 0.1, task=task), model.decision_function(X + 0.1, task=task)
    tempered = shares ** (1 / 0.99) / (shares ** (1 / 0.99)).sum(axis=1, keepdims=True)
    assert_allclose(model.set_params(temperature=0.99).predict_proba(X + 0.1, task=task), tempered)
    assert_allclose(model.decision_function(X + 0.1, task=task), values, atol=0.01)
    model.set_params(decision="blend", blend=[{"decision": decision}] * 2, temperature=1)
    assert_allclose(model.predict_proba(X + 0.1, task=task), shares)


def test_the_linear_rule_on_one_task_is_ridge_regression():
    X, y, _ = samples.tasks(n=150)
    model = MultiTaskLMNNClassifier(decision="linear", ridge=2, scale=None, gamma0=np.inf, gamma=np.inf)
    unit = np.sort(np.repeat(pdist(X[:100], "sqeuclidean"), 2))[100 * 99 // 2]
    scores = Ridge(alpha=unit).fit(X[:100], np.eye(3)[y[:100]]).predict(X[100:])
    assert_allclose(model.fit(X[:100], y[:100]).predict_proba(X[100:]), as_probabilities(scores), 1e-7)


def test_one_wild_cell_does_not_decide_the_linear_rule():
    X, y, _ = samples.tasks(n=400, separation=3)
    model = MultiTaskLMNNClassifier(decision="linear", ridge=1e-3)
    clean = model.fit(X[:200], y[:200]).score(X[200:], y[200:])
    X[7, 2] = 1.2345e30
    assert model.fit(X[:200], y[:200]).score(X[200:], y[200:]) >= clean - 0.02 > 0.9


def test_early_stopping_judges_by_the_rule():
    X, y, _ = samples.tasks(n=200, separation=0.5)
    settings = {"decision": "blend", "blend": BLEND, "tol": 1, "retarget": 0}
    model = MultiTaskLMNNClassifier(early_stopping=True, scoring="neg_log_loss", **settings)
    model.fit(X[:120], y[:120], X_val=X[120:], y_val=y[120:])
    alone = MultiTaskLMNNClassifier(**settings).fit(X[:120], y[:120])
    assert model.history_[0]["validation_score"] == pytest.approx(
        get_scorer("neg_log_loss")(alone, X[120:], y[120:])
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bandwidth": 0}, "bandwidth must be a number from"),
        ({"ridge": np.nan}, "ridge"),
        ({"borrow": 1.5}, "borrow must be a number from 0 to 1"),
        ({"calibration": [1, 2]}, "calibration must be 3 numbers"),
        ({"temperature": [1, 0]}, "temperature must be a number from"),
        ({"decision": "blend"}, "needs blend"),
        ({"blend": BLEND}, "only with decision='blend'"),
        ({"decision": "blend", "blend": [{"decision": "soft", "weight": 0}]}, "weights in blend are zero"),
        (
            {"decision": "blend", "blend": [{"decision": "soft"}, {"gamma": 1}]},
            r"no setting 'gamma' in blend\[1\]",
        ),
        ({"decision": "blend", "blend": [{"decision": "blend"}]}, r"decision in blend\[0\] must be one of"),
        ({"decision": "blend", "blend": [{"decision": "soft", "scale": "log"}]}, "scale in blend"),
        ({"decision": "soft", "borrow": 0.5}, "no meaning for a 2-D y"),
    ],
)
def test_bad_settings_are_named_before_the_fit(settings, message):
    X, y, task = samples.tasks()
    with pytest.raises(ValueError, match=message):
        MultiTaskLMNNClassifier(callback=pytest.fail, **settings).fit(X, np.c_[y, task])
