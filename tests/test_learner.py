import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import plain
import samples
import twins
from mtlmnn import MultiTaskLMNN, MultiTaskLMNNClassifier


@pytest.mark.parametrize("d", [4, 130])
@pytest.mark.parametrize("n_components", [None, 2])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_maps_and_matrices_agree_in_the_units_of_x(d, n_components, dtype):
    X, y, task = samples.tasks(n=60, d=d)
    X = (X * np.geomspace(1, 1000, d)).astype(dtype)
    model = MultiTaskLMNN(gamma=1.0, n_components=n_components)
    mapped = model.fit_transform(X, y, task=task)
    assert (mapped.dtype, mapped.shape) == (dtype, (60, n_components or d))
    for name in model.tasks_:
        L, M = model.get_components(name), model.get_mahalanobis_matrix(name)
        assert_allclose(np.ptp(mapped[task == name] - X[task == name] @ L.T, axis=0), 0, atol=1e-5)
        assert_allclose(L.T @ L, M, atol=1e-10 * M.max())
        assert_allclose(model.shared_metric_ + model.task_metrics_[name], M, atol=1e-10 * M.max())
    L = model.get_components(shared=True)
    assert_allclose(L.T @ L, model.get_mahalanobis_matrix(shared=True), atol=1e-10 * M.max())


def test_a_map_needs_a_task_only_if_there_are_several():
    X, y, task = samples.tasks()
    alone = MultiTaskLMNN().fit(X, y)
    assert_allclose(alone.transform(X), X @ alone.get_components().T, atol=1e-12)
    model = MultiTaskLMNN().fit(X, y, task=task)
    with pytest.raises(ValueError, match="one of the tasks"):
        model.get_components()
    with pytest.raises(ValueError, match="not both"):
        model.get_mahalanobis_matrix(0, shared=True)


def test_n_components_keeps_the_telling_direction():
    (X, y), new = (samples.one_telling_column(seed, 200, 3) for seed in (0, 1))
    model = MultiTaskLMNNClassifier(n_components=1).fit(X, y)
    assert np.abs(model.get_components()).argmax() == 3
    assert model.score(*new) > 0.95


def test_given_targets_are_used_as_they_are():
    X, y, task = samples.tasks()
    table = plain.targets(X, y, task, 6)[:, [5, 3]]
    table[::4, 1] = -1
    model = MultiTaskLMNN(scale=None, retarget=2).fit(X, y, task=task, target_neighbors=table)
    assert_array_equal(model.target_neighbors_, table)
    assert model.objective_ == pytest.approx(plain.objective(model, X, y, task), rel=1e-9)


def test_wrong_targets_are_refused_by_row():
    X, y, task = samples.tasks()
    table = plain.targets(X, y, task, 2)
    wrong = {
        "another class": np.argmax((y != y[9]) & (task == task[9])),
        "another task": np.argmax((y == y[9]) & (task != task[9])),
        "the row itself": 9,
        "given twice": table[9, 1],
        "not a row number": 120,
    }
    for reason, target in wrong.items():
        table[9, 0] = target
        with pytest.raises(ValueError, match=f"row 9 is.* {reason}"):
            MultiTaskLMNN().fit(X, y, task=task, target_neighbors=table)
    with pytest.raises(ValueError, match="120 rows"):
        MultiTaskLMNN().fit(X, y, task=task, target_neighbors=table[1:])


@pytest.mark.parametrize("retarget", [1, 3])
def test_retarget_chooses_under_the_learned_metric(retarget):
    X, y = samples.one_telling_column(0, 100, 0)
    task = np.zeros(100, int)
    model = MultiTaskLMNN(scale=None, retarget=retarget, gamma0=0.1).fit(X, y)
    squares = twins.squared_distances(*[model.transform(X)] * 2)
    pulls = [
        np.take_along_axis(squares, table, axis=1).sum()
        for table in (model.target_neighbors_, plain.targets(X, y, task, 3))
    ]
    assert pulls[0] < pulls[1]
    assert model.objective_ == pytest.approx(plain.objective(model, X, y, task), rel=1e-9)


def test_auto_scale_fixes_the_mean_target_distance_and_leaves_like_columns_alone():
    means = []
    for seed, unit in ((0, 1), (1, 500)):
        X, y, task = samples.tasks(seed)
        model = MultiTaskLMNN(gamma0=np.inf, gamma=np.inf, retarget=0).fit(X * unit, y, task=task)
        assert_allclose(model.shared_metric_, model.shared_metric_[0, 0] * np.eye(4))
        z = model.transform(X * unit, task=task)
        means.append(np.mean(np.sum((z[:, None] - z[model.target_neighbors_]) ** 2, axis=2)))
    assert means[0] == pytest.approx(means[1])


def test_warm_start_goes_on_to_the_same_optimum():
    X, y, task = samples.tasks()
    settings = {"gamma0": 1.0, "gamma": 1.0, "tol": 1e-3, "retarget": 0}
    cold = MultiTaskLMNN(**settings).fit(X, y, task=task)
    warm = MultiTaskLMNN(warm_start=True, **settings | {"gamma": 2.0}).fit(X, y, task=task)
    warm.set_params(gamma=1.0).fit(X, y, task=task)
    plain.assert_same_optimum(cold, warm)
    assert warm.history_[0]["objective"] != cold.history_[0]["objective"]
    with pytest.raises(ValueError, match="expecting 4"):
        warm.fit(X[:, :3], y, task=task)
    with pytest.raises(ValueError, match="keep its 4 components"):
        warm.set_params(n_components=2).fit(X, y, task=task)


def test_warm_start_keeps_the_units():
    X, y, task = samples.tasks()
    model = MultiTaskLMNN(gamma0=np.inf, warm_start=True).fit(X, y, task=task)
    before = model.shared_metric_
    assert_array_equal(model.fit(3 * X, y, task=task).shared_metric_, before)


@pytest.mark.parametrize(
    "setting",
    [
        {"gamma": -1},
        {"gamma": np.nan},
        {"gamma": [1, 2]},
        {"gamma": {0: 1.0}},
        {"gamma0": "1"},
        {"push_weight": 0},
        {"n_neighbors": 0},
        {"tol": -1},
        {"tol": np.nan},
        {"max_iter": 0},
        {"n_components": 5},
        {"max_memory": 0},
        {"n_jobs": 0},
        {"scale": "robust"},
        {"task_groups": {"group": [7]}},
        {"task_groups": {"group": "01"}},
    ],
    ids=str,
)
def test_a_wrong_setting_is_named(setting):
    X, y, task = samples.tasks()
    with pytest.raises(ValueError, match=next(iter(setting))):
        MultiTaskLMNN(**setting).fit(X, y, task=task)


def two_families(n, seed):
    """Tasks 0 to 3 depend on one column, and tasks 4 to 7 on another."""
    parts = [samples.one_telling_column(seed + t, n, t // 4, d=10, noise=1.5) for t in range(8)]
    return *map(np.concatenate, zip(*parts, strict=True)), np.repeat(np.arange(8), n)


def test_groups_help_tasks_that_come_in_families():
    (X, y, task), (X_new, y_new, task_new) = two_families(10, 0), two_families(100, 50)
    gamma = dict.fromkeys(range(8), np.inf) | {"a": 1.0, "b": 1.0}
    without, grouped = (
        MultiTaskLMNNClassifier(gamma0=0.1, gamma=gamma, task_groups=groups, reference="own")
        .fit(X, y, task=task)
        .score(X_new, y_new, task=task_new)
        for groups in (None, {"a": range(4), "b": range(4, 8)})
    )
    assert grouped > without + 0.05


def test_task_similarity_finds_the_families():
    X, y, task = two_families(60, 0)
    model = MultiTaskLMNN(gamma0=1.0, gamma=1.0).fit(X, y, task=task)
    table, family = model.task_similarity(), np.arange(8) // 4
    assert table[family[:, None] == family].min() > 0.7 > 0.3 > table[family[:, None] != family].max()
    flat = np.array([metric.ravel() / np.linalg.norm(metric) for metric in model.task_metrics_.values()])
    assert_allclose(table, flat @ flat.T, atol=1e-9)
    assert_array_equal(model.set_params(gamma=np.inf).fit(X, y, task=task).task_similarity(), np.ones((8, 8)))


@pytest.mark.parametrize("d", [4, 130])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(("gamma0", "gamma"), [(np.inf, np.inf), (np.inf, 1.0), (1.0, np.inf)])
def test_a_fit_that_goes_on_obeys_infinite_weights(d, method, gamma0, gamma):
    X, y, task = samples.tasks(n=60, d=d)
    model = MultiTaskLMNN(warm_start=True, scale=None, gamma0=1.0, gamma=1.0, task_groups={"all": [0, 1]})
    model.fit(X, y, task=task).set_params(gamma0=gamma0, gamma=gamma)
    getattr(model, method)(X + 0.1, y, task=task)
    assert np.allclose(model.shared_metric_, np.eye(d)) == (gamma0 == np.inf)
    assert model.task_metrics_[0].any() == bool(model.group_metrics_) == (gamma != np.inf)
