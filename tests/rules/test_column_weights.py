"""Ranked columns, the diagonal metric, and the columns' importances."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import rankdata

import samples
from mtlmnn import MultiTaskLMNN, MultiTaskLMNNClassifier

UNLEARNED = {"gamma0": np.inf, "gamma": np.inf}


def test_ranks_are_mid_ranks_that_stay_level_beyond_the_ends():
    X, y, _ = samples.tasks()
    X = np.c_[X, X[:, 0].round(), np.ones(120)]
    model = MultiTaskLMNNClassifier(scale="rank").fit(X, y)
    ranks = (rankdata(X, axis=0) - 0.5) / 120
    assert_allclose(model.transform_columns(X), ranks)
    assert_allclose(model.transform_columns([[-1e9] * 6, [1e9] * 6]), [ranks.min(axis=0), ranks.max(axis=0)])
    bent = MultiTaskLMNNClassifier(scale="rank").fit(np.exp(X), y)
    assert_allclose(bent.transform(np.exp(X)), model.transform(X), atol=1e-9)


@pytest.mark.parametrize(("scale", "d"), [("rank", 4), ("standard", 1), ("asinh", 1), ("uniform", 4)])
def test_columns_of_equal_factors_still_get_the_usual_size(scale, d):
    X, y, _ = samples.tasks(d=d)
    model = MultiTaskLMNNClassifier(scale=scale, **UNLEARNED).fit(1e-100 * X, y)
    z = model.transform(1e-100 * X)
    assert np.square(z[:, None] - z[model.target_neighbors_]).sum(axis=2).mean() == pytest.approx(3)


def test_a_metric_learner_warns_of_long_tails_unless_the_units_were_chosen():
    X, y, _ = samples.tasks(n=300)
    X[:, 2:] = np.exp(1.5 * X[:, 2:])
    with pytest.warns(UserWarning, match="2 of the 4 columns have long tails, such as 2.*'rank'"):
        model = MultiTaskLMNN().fit(X, y)
    assert_allclose(model.partial_fit(X, y).transform_columns(X), X)
    for settings in ({"scale": "rank"}, {"scale": "standard"}, UNLEARNED):
        MultiTaskLMNN(**settings).fit(X, y)


def test_uniform_units_keep_the_columns_proportions():
    X, y, _ = samples.tasks()
    model = MultiTaskLMNNClassifier(scale="uniform", **UNLEARNED).fit(X * [1, 1, 1, 1000], y)
    assert_allclose(model.shared_metric_, model.shared_metric_[0, 0] * np.eye(4))


def test_a_round_weighs_each_column_by_the_slopes_of_a_laplace_ridge():
    X, y, task = samples.tasks(n=60)
    distances = np.linalg.norm(X[:, None] - X, axis=2)
    width = 2 * np.sort(distances[distances > 0])[60 * 59 // 2]
    relation, hot = np.where(task[:, None] == task, 1, 0.5), np.eye(3)[y]
    solution = np.linalg.solve(
        relation * np.exp(-distances / width) + 0.05 * np.eye(60), hot - hot.mean(axis=0)
    )

    def outputs(rows):
        """Each row's scores, projected on its own centred label."""
        scores = relation * np.exp(-np.linalg.norm(rows[:, None] - X, axis=2) / width) @ solution
        return (scores * (hot - hot.mean(axis=0))).sum(axis=1)

    slopes = np.array([np.square(outputs(X + step) - outputs(X - step)).sum() for step in 1e-5 * np.eye(4)])
    model = MultiTaskLMNNClassifier(scale=None, diagonal=1, **UNLEARNED).fit(X, y, task=task)
    assert_allclose(model.shared_metric_, np.diag(slopes / slopes.mean()), 1e-6)


@pytest.mark.parametrize("n", [40, 1500], ids=["wide", "sampled"])
def test_a_diagonal_metric_finds_the_telling_column(n):
    X, y = samples.one_telling_column(0, n + 200, 7, d=50)
    equal, weighted = (
        MultiTaskLMNNClassifier(scale="standard", diagonal=rounds, **UNLEARNED).fit(X[:n], y[:n])
        for rounds in (0, 4)
    )
    assert weighted.score(X[n:], y[n:]) > 0.98 > equal.score(X[n:], y[n:])
    assert weighted.feature_importances_[7] > 0.8


def test_a_column_of_categories_has_one_weight_and_a_vector_one_unit():
    X, y = samples.one_telling_column(0, 300, 0)
    table = pd.DataFrame({"a": X[:, 0], "kind": np.array(list("pqrs"))[y + (X[:, 1] > 1) * 2]})
    table["vector"] = list(X[:, :3] * [1, 10, 100])
    for scale in ("standard", "rank", "asinh", "auto"):
        model = MultiTaskLMNNClassifier(scale=scale, diagonal=2, **UNLEARNED).fit(table, y)
        weights = model.shared_metric_.diagonal()
        assert (np.ptp(weights[1:5]), np.ptp(weights[5:]), len(set(weights))) == (0, 0, 3)
        vectors = model.transform_columns(table)[:, 5:]
        assert_allclose(vectors / vectors[0, 0] * X[0, 0], X[:, :3] * [1, 10, 100])
