"""`MultiTaskKernelRegressor` as a user meets it. tests/regression/ has its arithmetic."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import mtlmnn
from mtlmnn import MultiTaskKernelRegressor as Regressor
from mtlmnn._regression import fit as fitting

NOISE = 0.3


def draw(n, seed=0, n_tasks=4):
    """A curve, a shared slope, each task's own slope and intercept, and a column of noise."""
    generator = np.random.default_rng(seed)
    X, task = generator.normal(size=(n, 4)), np.arange(n) % n_tasks
    mean = np.sin(1.5 * X[:, 0]) + 0.7 * X[:, 1] + 0.4 * (task % 3 - 1) * X[:, 2] + 0.5 * (task % 2)
    return X, mean + NOISE * generator.normal(size=n), task, mean


X, Y, TASK, _ = draw(240)
NEW_X, NEW_Y, NEW_TASK, NEW_MEAN = draw(2000, seed=1)


def error(model, truth=NEW_MEAN, X=NEW_X):
    return np.sqrt(np.mean(np.square(model.predict(X, task=NEW_TASK) - truth)))


def cover(model, y=NEW_Y, X=NEW_X, task=NEW_TASK):
    mean, std = model.predict(X, task=task, return_std=True)
    return np.mean(np.abs(mean - y) <= 1.645 * std)


@pytest.fixture(scope="module")
def model():
    return Regressor(unseen_task="shared").fit(X, Y, task=TASK)


@pytest.fixture
def in_blocks(monkeypatch):
    """Treat a few hundred rows as if they were many."""
    for name, value in {
        "MAX_EXACT_ROWS": 200,
        "_WORK": 1,
        "_MIN_BLOCK_ROWS": 60,
        "_SAMPLED_BLOCK_ROWS": 150,
    }.items():
        monkeypatch.setattr(fitting, name, value)


@parametrize_with_checks([Regressor()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_it_beats_one_model_for_all_and_one_for_each(model):
    apart = np.empty(len(NEW_X))
    for task in range(4):
        apart[task::4] = Regressor().fit(X[task::4], Y[task::4]).predict(NEW_X[task::4])
    assert error(model) < 0.2
    for predicted in (apart, Regressor().fit(X, Y).predict(NEW_X)):
        assert np.std(predicted - NEW_MEAN) > 1.2 * error(model)


def test_it_learns_how_much_tasks_share(model):
    alike = Regressor().fit(X, np.sin(1.5 * X[:, 0]) + NOISE * NEW_X[:240, 0], task=TASK)
    assert alike.kernel_["task_intercept"] < model.kernel_["task_intercept"] / 3
    assert alike.task_similarity().min() > 0.95


def test_intervals_hold_and_are_wider_for_an_unseen_task(model):
    assert 0.86 < cover(model) < 0.94
    known, unseen = (model.predict(NEW_X, task=task, return_std=True)[1] for task in (NEW_TASK, "new"))
    assert np.mean(unseen > known) > 0.98
    assert 0.85 < cover(model, task="new") < 0.99


def test_a_noisy_task_gets_wider_intervals():
    X, y, task, mean = draw(480)
    model = Regressor().fit(X, mean + (y - mean) * np.where(task, 1, 4), task=task)
    y = NEW_MEAN + (NEW_Y - NEW_MEAN) * np.where(NEW_TASK, 1, 4)
    for own in range(4):
        assert 0.8 < cover(model, y[own::4], NEW_X[own::4], own) < 0.97


def test_an_unseen_task_gets_what_known_tasks_near_it_have():
    generator, task = np.random.default_rng(0), np.arange(240) % 8
    x = task + generator.normal(0, 0.05, 240)
    y = 3.0 * (task > 3) + generator.normal(0, 0.5, 8)[task] + generator.normal(0, 0.1, 240)
    model = Regressor(unseen_task="shared").fit(x[:, None], y, task=task)
    assert np.diff(model.predict([[1], [6]], task="new")) > 2


@pytest.mark.parametrize("sign", [1, -1])
def test_a_skewed_target_gets_its_mean(sign):
    model, truth = Regressor().fit(X, sign * np.exp(Y), task=TASK), sign * np.exp(NEW_MEAN + NOISE**2 / 2)
    assert error(model, truth) < 0.4 * truth.std()
    assert (sign * model.predict(NEW_X, task=NEW_TASK) > 0).mean() > 0.995
    assert abs(model.predict(NEW_X, task=NEW_TASK).mean() / truth.mean() - 1) < 0.06
    assert 0.85 < cover(model, sign * np.exp(NEW_Y)) < 0.96


@pytest.mark.parametrize("wild", [[1e9], [-999] * 15, 1000 * Y[:10], [30, -30, 25]])
def test_wild_targets_spoil_nothing(model, wild):
    spoiled = Regressor().fit(X, np.r_[wild, Y[len(wild) :]], task=TASK)
    assert error(spoiled) < 1.2 * error(model)
    assert 0.85 < cover(spoiled) < 0.95


def test_far_targets_stay_if_a_column_or_a_task_explains_them():
    flags = [np.c_[rows, rows[:, 3] > 1.6] for rows in (X, NEW_X)]
    model = Regressor().fit(flags[0], Y + 100 * flags[0][:, 4], task=TASK)
    assert error(model, NEW_MEAN + 100 * flags[1][:, 4], flags[1]) < 0.4
    task = np.where(np.arange(240) < 12, 9, TASK)
    model = Regressor().fit(X, Y + 1000 * (task == 9), task=task)
    assert_allclose(model.predict(NEW_X, task=9).mean(), 1000, atol=1)
    assert error(model) < 0.3


def test_a_target_that_is_mostly_zero_keeps_its_mean():
    generator = np.random.default_rng(0)
    X = generator.normal(size=(600, 2))
    y = (generator.random(600) < 0.14 * (X[:, 0] > 0)) * generator.lognormal(0, 0.5, 600)
    predicted = Regressor().fit(X, y).predict(X)
    assert_allclose(
        [predicted[side].mean() for side in (X[:, 0] > 0, X[:, 0] < 0)], [2 * y.mean(), 0], atol=0.04
    )


@pytest.mark.parametrize(("factor", "offset"), [(1e-20, 0), (1e12, 0), (-1, 1e6)])
def test_the_units_of_y_play_no_part(model, factor, offset):
    mean, std = Regressor().fit(X, factor * Y + offset, task=TASK).predict(X, task=TASK, return_std=True)
    assert_allclose(
        [(mean - offset) / factor, std / abs(factor)], model.predict(X, task=TASK, return_std=True), atol=1e-3
    )


def test_a_wild_cell_decides_nothing(model):
    spoiled = X.copy()
    spoiled[:2, 1] = 1e8, -9999
    assert error(Regressor().fit(spoiled, Y, task=TASK)) < 1.2 * error(model)
    assert abs(model.predict([[0, 1e12, 0, 0]], task=0)) < 10


@pytest.mark.parametrize("value", [0, 7.5, -1e-30])
@pytest.mark.parametrize("n", [1, 2, 50])
def test_a_constant_target_is_predicted(value, n):
    model = Regressor().fit(X[:n], np.full(n, value))
    mean, std = model.predict(NEW_X[:5], return_std=True)
    assert_array_equal(mean, value)
    assert np.isfinite(std).all() and not model.feature_importances_.any()


def test_constant_columns_leave_the_tasks_means():
    model = Regressor().fit(np.ones((240, 2)), Y + 5 * TASK, task=TASK)
    assert_allclose(
        model.predict(np.ones((4, 2)), task=range(4)), [Y[t::4].mean() + 5 * t for t in range(4)], atol=0.15
    )


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([*Y[:-1], np.nan], "y contains NaN in row 239"),
        ([*Y[:-1], None], "y contains NaN in row 239"),
        (pd.array([*Y[:-1], None], "Float64"), "y contains NaN in row 239"),
        ([-np.inf, *Y[1:]], "y contains infinity in row 0"),
        (["low", "high"] * 120, "y must hold numbers"),
        (np.arange(240).astype("M8[D]"), "y must hold real numbers"),
        (np.c_[Y, Y], "y has 2 columns"),
    ],
)
def test_a_bad_target_is_named_and_leaves_the_model_as_it_was(model, y, message):
    copy = pickle.loads(pickle.dumps(model))
    with pytest.raises(ValueError, match=message):
        copy.fit(X[:, :2], y)
    assert_array_equal(copy.predict(X, task=TASK), model.predict(X, task=TASK))


@pytest.mark.parametrize(("jitter", "has_groups"), [(0, False), (0.02, False), (0.25, True)])
def test_repeated_measures_do_as_well_as_one_row_for_each_subject(jitter, has_groups):
    (X, y, task, _), subject = draw(80), np.arange(80).repeat(5)
    generator = np.random.default_rng(5)
    rows = X[subject] + jitter * generator.normal(size=(400, 4))
    y_of_rows, groups = y[subject] + 0.02 * generator.normal(size=400), subject if has_groups else None
    model = Regressor().fit(rows, y_of_rows, task=task[subject], groups=groups)
    assert error(model) < 1.3 * error(Regressor().fit(X, y, task=task))
    assert 0.82 < cover(model) < 0.98


def test_groups_that_are_the_tasks_change_nothing(model):
    grouped = clone(model).fit(X, Y, task=TASK, groups=TASK)
    assert_array_equal(*(own.predict(X, task=TASK, return_std=True) for own in (grouped, model)))


def test_weights_act_as_copies_and_zero_as_absence():
    weights = np.arange(240) % 5 % 3
    rows = np.arange(240).repeat(weights)
    weighted = Regressor().fit(X, np.where(weights, Y, 1e6), task=TASK, sample_weight=weights)
    repeated = Regressor().fit(X[rows], Y[rows], task=TASK[rows])
    assert_allclose(*(own.predict(X, task=TASK, return_std=True) for own in (weighted, repeated)), atol=1e-6)


def test_a_task_of_weight_zero_is_answered_as_an_unseen_one():
    model = Regressor(unseen_task="shared").fit(X, Y, task=TASK, sample_weight=TASK > 0)
    assert_array_equal(*(model.predict(X, task=task, return_std=True) for task in (0, "new")))


def test_partial_fit_is_a_fit_to_all_rows_so_far(model):
    grown = Regressor().partial_fit(X[:1], Y[:1], task=0).partial_fit(X[1:], Y[1:], task=TASK[1:])
    assert_allclose(grown.predict(X, task=TASK), model.predict(X, task=TASK))


@pytest.mark.parametrize("n", [120, 600])
def test_add_task_learns_the_task_and_moves_no_other(in_blocks, n):
    X, y, task, _ = draw(n)
    model = Regressor(unseen_task="shared").fit(X[task > 0], y[task > 0], task=task[task > 0])
    before = [model.predict(NEW_X, task=own, return_std=True) for own in (1, 3, 99)]
    unseen = np.std(model.predict(NEW_X[::4], task=0) - NEW_MEAN[::4])
    model.add_task(X[task == 0], np.r_[1e7, y[task == 0][1:]], task=0)
    assert_array_equal([model.predict(NEW_X, task=own, return_std=True) for own in (1, 3, 99)], before)
    assert np.std(model.predict(NEW_X[::4], task=0) - NEW_MEAN[::4]) < 0.7 * unseen
    assert 0.8 < cover(model, NEW_Y[::4], NEW_X[::4], 0) < 0.98
    with pytest.raises(ValueError, match="exists already"):
        model.add_task(X, y, task=0)


@pytest.mark.parametrize("n_tasks", [1, 4, 40])
def test_blocks_do_about_as_well_as_the_exact_process(request, n_tasks):
    (X, y, task, _), (new_X, new_y, new_task, _) = draw(800, 0, n_tasks), draw(2000, 1, n_tasks)
    exact = Regressor(unseen_task="shared").fit(X, y, task=task)
    request.getfixturevalue("in_blocks")
    model = clone(exact).fit(X, y, task=task)
    for asked in (new_task, "new"):
        errors = [np.mean(np.square(own.predict(new_X, task=asked) - new_y)) for own in (model, exact)]
        assert errors[0] < 1.15 * errors[1]
    assert 0.86 < cover(model, new_y, new_X, new_task) < 0.94
    answers, neighbors, _ = model.explain(new_X[:3], task=[0, 0, "new"], n_rows=800)
    assert not answers["exact"].any()
    assert_allclose(neighbors.groupby("query")["share"].sum(), 1)


def test_threads_and_batches_change_no_prediction(in_blocks):
    one, two = (Regressor(n_jobs=n_jobs).fit(X, Y, task=TASK % 2) for n_jobs in (1, 2))
    assert_array_equal(*(own.predict(X, task=TASK % 2, return_std=True) for own in (one, two)))
    assert_allclose([one.predict(row[None], task=1)[0] for row in X[:9]], one.predict(X, task=1)[:9], 1e-9)


def test_a_raw_table_with_its_task_column(tmp_path):
    coats = np.array(["pale", "dark", "red"])[np.arange(240) % 3]
    table = pd.DataFrame(
        {"site": TASK, "a": np.where(X[:, 3] > 1, np.nan, X[:, 0]), "coat": coats, "b": X[:, 3]}
    )
    y = X[:, 0] + 2.0 * (coats == "red") + NOISE * NEW_X[:240, 0]
    model = Regressor(task_column="site").fit(table, y)
    assert cross_val_score(model, table, y, cv=3).mean() > 0.75
    assert model.transform(table).shape[1] == len(model.encoded_features_) == 6
    assert model.feature_importances_[0] == 0 and model.feature_importances_[1:3].sum() > 0.9
    with pytest.warns(UserWarning, match="not seen in training"):
        model.predict(table.assign(site=77))
    assert Regressor().fit(table[["coat"]], y).score(table[["coat"]], y) > 0.3


def test_dask_input_gives_the_same_answers(model):
    rows = pytest.importorskip("dask.array").from_array(X, (100, -1))
    assert_allclose(clone(model).fit(rows, Y, task=TASK).predict(rows, task=1), model.predict(X, task=1))


def test_the_task_is_routed():
    with config_context(enable_metadata_routing=True):
        assert cross_val_score(Regressor(), X, Y, params={"task": TASK}, cv=3).min() > 0.8


def test_an_unknown_task_is_refused():
    with pytest.raises(ValueError, match="not seen in training"):
        Regressor().fit(X[:20], Y[:20], task=TASK[:20]).predict(X, task=7)


@pytest.mark.parametrize("n", [120, 300])
def test_files_and_pickles_give_the_same_answers(in_blocks, tmp_path, n):
    X, y, task, _ = draw(n)
    model = Regressor(unseen_task="shared").fit(X, np.exp(y), task=task, groups=np.arange(n) // 8)
    mtlmnn.save(model.add_task(X[:9], y[:9], task=-1), tmp_path / "model.npz")
    asked = np.arange(n) % 6 - 1
    for copy in (mtlmnn.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(*(own.predict(X, task=asked, return_std=True) for own in (copy, model)))
        assert copy.kernel_ == model.kernel_


@pytest.mark.parametrize("field", ["rows", "coefficients", "noise_factors"])
def test_a_damaged_file_is_refused(tmp_path, field):
    model = Regressor().fit(X[:20], Y[:20])
    landmarks = vars(model._model.posterior.landmarks)
    landmarks[field] = landmarks[field] + 1 if field == "rows" else landmarks[field][1:]
    mtlmnn.save(model, tmp_path / "model.npz")
    with pytest.raises(ValueError, match="damaged"):
        mtlmnn.load(tmp_path / "model.npz")


def test_transform_weighs_the_columns_and_keeps_their_order(model):
    z = model.transform(X)
    assert z[:, 3].std() < 0.3 * z[:, 0].std()
    assert_array_equal(np.argsort(z, axis=0), np.argsort(X, axis=0))


def test_explain(model):
    queries = np.array([[0, 2.0, 0, 0], [0, -2, 0, 0]])
    answers, neighbors, columns = model.explain(queries, task=1, n_rows=240, n_columns=4)
    assert_allclose(answers[["prediction", "std"]].T, model.predict(queries, task=1, return_std=True))
    assert answers["exact"].all()
    assert_array_equal(neighbors[["target", "task"]], np.c_[Y, TASK][neighbors["row"]])
    warp = model._model.warp
    weighted = (neighbors["share"] * warp.apply(neighbors["target"])).groupby("query").sum()
    assert_allclose(warp.mean(weighted), answers["prediction"])
    first = columns.groupby("query").first()
    assert first["column"].tolist() == [1, 1]
    assert_allclose(first["contribution"], [1.4, -1.4], atol=0.4)


def test_importances_pass_over_noise_and_wild_targets():
    shares = Regressor().fit(X, np.r_[1e6, Y[1:]], task=TASK).feature_importances_
    assert_allclose(shares, [0.45, 0.45, 0.1, 0], atol=0.1)


def test_opposed_tasks_are_called_so():
    model = Regressor().fit(X, np.where(TASK < 2, 1, -1) * X[:, 1] + NOISE * NEW_X[:240, 0], task=TASK)
    assert_allclose(model.task_similarity()[0], [1, 1, -1, -1], atol=0.1)


def test_score_samples(model):
    assert 0.02 < np.mean(model.score_samples(NEW_X, task=NEW_TASK) < 0.05) < 0.09
    assert 0.02 < np.mean(model.score_samples(NEW_X, task="new") < 0.05) < 0.12
    assert (model.score_samples(X, task=TASK) == 1).all()
    assert (model.score_samples(20 * np.eye(4), task=0) < 0.01).all()


def test_pictures_draw_it_or_say_that_they_do_not(model):
    pytest.importorskip("matplotlib")
    assert mtlmnn.plot.task_similarity(model).axes[0].images[0].get_clim() == (-1, 1)
    with pytest.raises(TypeError, match="regressor"):
        mtlmnn.plot.column_weights(model)
    with pytest.raises(TypeError, match="regressor"):
        mtlmnn.plot.explanation(model.explain(X[:1], task=0))


def test_tasks_share_all_slopes_of_more_columns_than_a_block_has_rows(in_blocks):
    generator = np.random.default_rng(0)
    X, task = generator.normal(size=(1200, 80)), np.arange(1200) % 20
    y = X.sum(axis=1) + generator.normal(size=1200)
    assert Regressor().fit(X[:800], y[:800], task=task[:800]).score(X[800:], y[800:], task=task[800:]) > 0.95


def test_verbose_shows_a_bar(capsys):
    Regressor(verbose=1).fit(X[:20], Y[:20])
    assert "100%" in capsys.readouterr().err
    Regressor().fit(X[:20], Y[:20])
    assert capsys.readouterr().err == ""
