"""The classifier that chooses its own settings."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.model_selection import KFold, StratifiedKFold

import samples
from mtlmnn import MultiTaskLMNNClassifier, MultiTaskLMNNClassifierCV
from mtlmnn._tuning import portfolio, search

GRID = {"gamma0s": [10.0, 0.1], "gammas": [np.inf, 1.0]}
UNLEARNED = {"gamma0s": [np.inf], "gammas": [np.inf], "diagonal": 0}
QUICK = UNLEARNED | {"scale": "standard"}
X, Y, TASK = samples.tasks(n=200, d=10, separation=0.5)


def brier(probabilities, y, weights=None):
    return np.average(
        np.square(probabilities - np.eye(probabilities.shape[1])[y]).sum(axis=1), weights=weights
    )


def members(model):
    return model.best_params_.get("blend", [model.best_params_])


def assert_is_rebuilt(model, X, y, task, **given):
    refit = MultiTaskLMNNClassifier(**model.best_params_, **given).fit(X, y, task=task)
    assert_array_equal(*(own.predict_proba(X + 0.1, task=task) for own in (model, refit)))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"cv": 2, **GRID},
        {"cv": KFold(2), "n_components": 3},
        {"cv": StratifiedKFold(2), "decision": "energy"},
    ],
    ids=str,
)
def test_the_search_reports_and_refits_on_all_rows(settings):
    model = MultiTaskLMNNClassifierCV(**settings).fit(X, Y, task=TASK)
    results = model.cv_results_
    assert len({len(column) for column in results.values()}) == 1
    assert model.best_score_ == results["mean_test_score"][model.best_index_]
    assert model.best_params_ == results["params"][model.best_index_]
    assert model.best_index_ == (results["rank_test_score"].argmin() if "decision" in settings else 0)
    assert_is_rebuilt(model, X, Y, TASK, n_components=settings.get("n_components"))


def stripes(n, n_tasks):
    """Each task's classes lie in stripes, along a direction of its own that mixes all the columns."""
    generator, stripe, task = np.random.default_rng(0), np.arange(n) % 4, np.arange(n) // 4 % n_tasks
    X = np.c_[(stripe - 1.5 + generator.normal(0, 0.15, n)) / 1.1, generator.normal(size=(n, 5))]
    rotations = np.linalg.qr(generator.normal(size=(n_tasks, 6, 6)))[0]
    return np.einsum("ij,ijk->ik", X, rotations[task]), stripe % 2, task


@pytest.mark.parametrize("n_tasks", [1, 3])
def test_lmnn_is_found_and_tuned_where_it_pays(n_tasks):
    (X, y, task), n = stripes(3000, n_tasks), 300 * n_tasks
    model = MultiTaskLMNNClassifierCV().fit(X[:n], y[:n], task=task[:n])
    assert model.score(X[n:], y[n:], task=task[n:]) > 0.93
    assert np.isfinite(model.best_params_["gamma"]) == (n_tasks > 1)


def test_lmnn_gets_one_trial_where_it_does_not_pay(monkeypatch):
    fit, fits = search.Fold.fit_metric, []
    monkeypatch.setattr(search.Fold, "fit_metric", lambda *given: fits.append(1) or fit(*given))
    generator = np.random.default_rng(0)
    MultiTaskLMNNClassifierCV().fit(generator.normal(size=(1500, 5)), generator.integers(2, size=1500))
    assert len(fits) == 1


def test_wide_rows_are_tried_under_lmnn():
    X, y, task = samples.tasks(n=150, d=1200, separation=0.1)
    gamma0s = MultiTaskLMNNClassifierCV(cv=2).fit(X, y, task=task).cv_results_["param_gamma0"]
    assert np.isfinite(gamma0s).any()


def test_the_search_does_without_lmnn_if_that_has_no_room(monkeypatch):
    def require_room(data, configs):
        if any(np.isfinite(config.penalties.shared) for config in configs):
            raise MemoryError

    monkeypatch.setattr(search, "require_room", require_room)
    assert set(MultiTaskLMNNClassifierCV(cv=2).fit(X, Y).cv_results_["param_gamma0"]) == {np.inf}
    with pytest.raises(MemoryError):
        MultiTaskLMNNClassifierCV(gamma0s=[1]).fit(X, Y)


def test_the_most_rows_get_a_vote_beside_one_machine(monkeypatch):
    for module in (search, portfolio):
        monkeypatch.setattr(module, "MAX_FITTED_ROWS", 500)
    for name in ("MAX_EXACT_ROWS", "_SEARCH_ROWS"):
        monkeypatch.setattr(search, name, 300)
    finalists = MultiTaskLMNNClassifierCV().fit(*stripes(1000, 1)[:2]).cv_results_["params"][1:]
    assert sorted(own["decision"] == "soft" for own in finalists) == [False, True]


def test_the_default_search_blends_rules_where_no_one_is_enough():
    generator, y = np.random.default_rng(0), np.arange(160) % 2
    X = generator.normal(size=(160, 5)) + 0.5 * y[:, None]
    first = MultiTaskLMNNClassifierCV(cv=2).fit(X, y).cv_results_["params"][0]
    assert first["decision"] == "blend" and len(first["blend"]) > 1


def test_given_values_stay_fixed():
    given = {"n_neighbors": 2, "scale": None, "reference": "own"}
    model = MultiTaskLMNNClassifierCV(cv=2, diagonal=1, **GRID, **given).fit(X, Y, task=TASK)
    results = model.cv_results_
    assert set(zip(results["param_gamma0"], results["param_gamma"], strict=True)) == {
        (a, b) for a in GRID["gamma0s"] for b in GRID["gammas"]
    }
    assert set(results["param_diagonal"]) == {1}
    assert set(results["param_borrow"]) - {None} == {0}
    assert not any("scale" in member for member in members(model))
    assert (model.scale_, model.target_neighbors_.shape[1]) == (None, 2)
    assert_is_rebuilt(model, X, Y, TASK, **given)


def test_a_mapping_may_be_among_the_weights():
    model = MultiTaskLMNNClassifierCV(cv=2, gamma0s=[1], gammas=[{0: 1, 1: np.inf}], decision="vote")
    assert model.fit(X, Y, task=TASK).best_params_["gamma"] == {0: 1, 1: np.inf}


@pytest.mark.parametrize("scoring", [None, "accuracy"])
def test_a_reported_score_is_that_of_a_fit_with_those_settings(scoring):
    # The classes' shares are the same on both sides, as calibration takes them from all rows.
    rank = np.argsort(np.argsort(Y, kind="stable"), kind="stable") - np.searchsorted(np.sort(Y), Y)
    train, test, weights = np.flatnonzero(rank < 40), np.flatnonzero((rank >= 40) & (rank < 60)), 1 + rank % 4
    X_, y, task, weights = (own[np.r_[train, test]] for own in (X, Y, TASK, weights))
    model = MultiTaskLMNNClassifierCV(cv=[(np.r_[:120], np.r_[120:180])], scoring=scoring)
    results = model.fit(X_, y, task=task, sample_weight=weights).cv_results_
    for params, score in list(zip(results["params"], results["mean_test_score"], strict=True))[::6]:
        alone = MultiTaskLMNNClassifier(**params).fit(
            X_[:120], y[:120], task=task[:120], sample_weight=weights[:120]
        )
        answers = alone.predict_proba(X_[120:], task=task[120:])
        accuracy = np.average(answers.argmax(axis=1) == y[120:], weights=weights[120:])
        assert score == pytest.approx(accuracy if scoring else -brier(answers, y[120:], weights[120:]))


def test_the_search_frees_the_tasks_when_they_need_it():
    X, y = map(np.concatenate, zip(*(samples.one_telling_column(t, 60, t) for t in range(3)), strict=True))
    model = MultiTaskLMNNClassifierCV(
        gamma0s=[np.inf], gammas=[np.inf, 1e9, 0.1], cv=2, diagonal=0, decision="soft"
    )
    assert model.fit(X, y, task=np.repeat(range(3), 60)).best_params_["gamma"] == 0.1


def test_tasks_borrow_only_if_it_helps():
    X, y, task = samples.opposite_tasks(240)
    assert (
        MultiTaskLMNNClassifierCV(**QUICK).fit(X[:40], y[:40], task=task[:40]).score(X, y, task=task) > 0.97
    )
    X, y, task = samples.tasks(n=1200, d=20, n_tasks=20, separation=0.5)
    own, auto = (
        MultiTaskLMNNClassifierCV(reference=reference, cv=2, **QUICK).fit(X[:200], y[:200], task=task[:200])
        for reference in ("own", "auto")
    )
    assert auto.score(X[200:], y[200:], task=task[200:]) > own.score(X[200:], y[200:], task=task[200:]) + 0.1


def test_skewed_columns_among_noise_are_found():
    X, y = samples.one_telling_column(0, 600, 3, d=20)
    X[:, 3] += np.random.default_rng(1).normal(0, 0.5, 600)
    model = MultiTaskLMNNClassifierCV(cv=3).fit(np.exp(2 * X[:200]), y[:200])
    assert model.score(np.exp(2 * X[200:]), y[200:]) > 0.93
    assert model.feature_importances_.argmax() == 3


def test_probabilities_are_close_to_the_true_ones():
    errors = []
    for generator in map(np.random.default_rng, range(3)):
        X, task = generator.normal(size=(1800, 3)), np.arange(1800) % 2
        truth = expit(1.5 * X[:, 0] + task - 2.5)
        y = generator.random(1800) < truth
        model = MultiTaskLMNNClassifierCV(**QUICK).fit(X[:1200], y[:1200], task=task[:1200])
        errors.append(model.predict_proba(X[1200:], task=task[1200:])[:, 1] - truth[1200:])
    assert np.abs(errors).mean() < 0.04


@pytest.mark.parametrize(("noise", "is_cautious"), [(1.5, True), (0.05, False)])
def test_only_noisy_labels_get_the_cautious_blend(noise, is_cautious):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(120, 4))
    X[:, 0] += np.sign(X[:, 0])
    model = MultiTaskLMNNClassifierCV().fit(X, X[:, 0] + noise * generator.logistic(size=120) > 0)
    members = model.best_params_["blend"]
    assert (sum(own["weight"] for own in members if own.get("ridge") == 4) > 0.7) == is_cautious


def test_a_scorer_that_needs_every_class_gets_them():
    rare = np.where(np.arange(200) < 6, 3, Y)
    model = MultiTaskLMNNClassifierCV(scoring="neg_log_loss", decision="soft", **QUICK)
    assert -2 < model.fit(X, rare, task=TASK).best_score_ < 0
    # By their sizes alone, the two groups that have the rare class would share a fold.
    groups = np.r_[[0, 3] * 3, np.repeat(range(4), [60, 50, 44, 40])]
    assert -2 < model.set_params(cv=2).fit(X, rare, task=TASK, groups=groups).best_score_ < 0


def test_unseen_tasks_are_validated_and_tempered_apart():
    X, y, task = samples.tasks(n=360, n_tasks=6, separation=2)
    y = np.where(task % 2, (y + 1) % 3, y)
    model = MultiTaskLMNNClassifierCV(unseen_task="shared", **QUICK).fit(X, y, task=task)
    scores = [model.cv_results_[f"split{number}_test_score"][model.best_index_] for number in range(6)]
    assert max(scores[3:]) < -0.4 < min(scores[:3])
    seen, unseen = model.best_params_["temperature"]
    assert seen < unseen
    assert_is_rebuilt(model, X, y, task, scale="standard")


def test_a_scorer_steers_the_search_and_may_ask_about_other_rows():
    def error(model, X, y):
        assert_allclose(model.predict_proba(X[::-1])[::-1], model.predict_proba(X), 1e-9)
        return np.mean(model.predict(X) != y)

    right, wrong = (
        MultiTaskLMNNClassifierCV(cv=2, scoring=own).fit(X[:80], Y[:80]) for own in ("accuracy", error)
    )
    assert 1 - wrong.best_score_ < right.best_score_ - 0.05


@pytest.mark.parametrize("several_labels", [False, True])
def test_many_rows_are_searched_on_a_sample(several_labels, monkeypatch):
    def note(model, X, y):
        sizes.add(len(model._held.train.rows))
        assert len(model.classes_) == 3 or np.array_equal(X[:, 0] > 0, y)
        return model.score(X, y)

    for name, value in {"_SEARCH_ROWS": 100, "_SEARCH_VALIDATION_ROWS": 50, "_FINAL_ROWS": 400}.items():
        monkeypatch.setattr(search, name, value)
    (X, y, task), sizes = samples.tasks(n=900, n_tasks=30, separation=2), set()
    y, task = (np.c_[y, X[:, 0] > 0], None) if several_labels else (y, task)
    model = MultiTaskLMNNClassifierCV(cv=2, scoring=note).fit(X, y, task=task)
    assert_allclose([min(sizes), max(sizes)], [158, 634] if several_labels else [100, 400], rtol=0.1)
    assert model.score(X, y, task=task) > 0.9
    assert len(model.cv_results_["params"]) <= 10


@pytest.mark.parametrize("last", [4, -2], ids=["scouting", "finalists"])
def test_an_interrupted_default_search_ends_as_a_whole_one(last, monkeypatch, tmp_path):
    def counted(bar):
        trials.append(1)
        if len(trials) == limit:
            raise KeyboardInterrupt

    monkeypatch.setattr(search.ProgressBar, "count_trial", counted)
    model, trials, limit = MultiTaskLMNNClassifierCV(), [], None
    expected = model.fit(X[:90], Y[:90], task=TASK[:90]).cv_results_["params"]
    trials, limit = [], last % len(trials)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(checkpoint=tmp_path / "checkpoint").fit(X[:90], Y[:90], task=TASK[:90])
    assert (tmp_path / "checkpoint").exists()
    assert model.fit(X[:90], Y[:90], task=TASK[:90]).cv_results_["params"] == expected


def test_threads_change_nothing():
    one, two = (MultiTaskLMNNClassifierCV(cv=2, n_jobs=own).fit(X[:90], Y[:90]).cv_results_ for own in (1, 2))
    assert one["params"] == two["params"]
    assert_array_equal(one["mean_test_score"], two["mean_test_score"])


def test_one_bar_covers_the_search_and_the_refit(capsys):
    model = MultiTaskLMNNClassifierCV(cv=2, gamma0s=[20], gammas=[30], verbose=True).fit(X, Y, task=TASK)
    shown = capsys.readouterr().err
    shares = list(map(int, re.findall(r"(\d+)%", shown)))
    assert (shown.count("\n"), shares, shares[-1]) == (1, sorted(shares), 100)
    assert "settings tried" in shown
    assert f"objective {model.objective_:.6g}, gap {model.dual_gap_:.2g}" in shown


def test_a_searched_model_goes_on_with_its_choices():
    X, y, task = samples.tasks(n=200, separation=2)
    model = MultiTaskLMNNClassifierCV(cv=2).partial_fit(X[:80], y[:80], task=task[:80])
    chosen = model.best_params_
    model.partial_fit(X[80:120], y[80:120], task=task[80:120]).add_task(X[120:150], y[120:150], task=2)
    assert model.best_params_ == chosen
    assert (len(model.target_neighbors_), model.tasks_.tolist()) == (150, [0, 1, 2])
    assert model.score(X[150:], y[150:], task=2) > 0.85
