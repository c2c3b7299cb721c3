"""No few cells decide the metric, and none makes a search inexact."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer, load_digits

import awkward
import plain
import samples
import twins
from mtlmnn import LMNN, MultiTaskLMNN, MultiTaskLMNNClassifier, MultiTaskLMNNClassifierCV

may_warn = pytest.mark.filterwarnings("ignore:Some cells look like a code")


def telling_and_noisy(n=1200):
    """Training rows and their labels, then test rows and theirs. The last column is mostly 0."""
    generator = np.random.default_rng(0)
    y = np.arange(n) % 8
    centres = np.pad(2.5 * generator.normal(size=(8, 4)), ((0, 0), (0, 5)))
    X = centres[y] + generator.normal(size=(n, 9)) * np.repeat([1, 2.5], [4, 5])
    X = np.c_[X, np.zeros(n), generator.integers(1, 4, n) * (generator.random(n) < 0.02)]
    return X[: n // 2], y[: n // 2], X[n // 2 :], y[n // 2 :]


@may_warn
@pytest.mark.parametrize("column", [0, 6, 9, 10], ids=["telling", "noisy", "constant", "mostly constant"])
@pytest.mark.parametrize("value", [9999, -99999, 31_415_926, 3.4e38])
@pytest.mark.parametrize("count", [1, 12])
def test_far_cells_cost_no_accuracy(column, value, count):
    X, y, queries, truth = telling_and_noisy()
    spoiled = X.copy()
    spoiled[:count, column] = value
    clean, model = (MultiTaskLMNNClassifier().fit(rows, y) for rows in (X, spoiled))
    for decision in ("vote", "energy"):
        scores = [fitted.set_params(decision=decision).score(queries, truth) for fitted in (clean, model)]
        assert scores[1] >= scores[0] - 0.02
    assert model.history_[-1]["n_pairs"] < 2 * clean.history_[-1]["n_pairs"]


@may_warn
@pytest.mark.parametrize("scale", ["standard", "asinh", None])
def test_every_scale_withstands_far_cells(scale):
    X, y, queries, truth = telling_and_noisy()
    spoiled = X.copy()
    spoiled[:12, 0], spoiled[20, 1] = -99999, 31_415_926
    scores = [
        MultiTaskLMNNClassifier(scale=scale).fit(rows, y).score(queries, truth) for rows in (X, spoiled)
    ]
    assert scores[1] >= scores[0] - 0.02


def test_maps_and_searches_take_far_cells_as_they_are():
    X, y, task = samples.tasks()
    X[0, 1] = 12345
    given = X.copy()
    model = MultiTaskLMNNClassifier().fit(X, y, task=task)
    assert_array_equal(X, given)
    assert_allclose(twins.linear_part(model, X, 0), X @ model.get_components(0).T)
    distances, rows = model.kneighbors(X[:1], 2, task=task[0])
    assert (rows[0, 0], distances[0, 0]) == (0, 0)
    assert distances[0, 1] > 100


def test_the_certificate_covers_the_clipped_rows():
    X, y, task = samples.tasks()
    X[:, 1] = np.linspace(-1, 1, len(X))
    X[-1, 1] = 50
    median = np.sort(X[:, 1])[len(X) // 2]
    deviations = np.sort(np.abs(X[:, 1] - median))[1:]
    clipped = X.copy()
    clipped[-1, 1] = median + 4 * deviations[round(0.9 * len(deviations)) - 1]
    model = MultiTaskLMNN(scale=None).fit(X, y, task=task)
    assert model.objective_ == pytest.approx(plain.objective(model, clipped, y, task), rel=1e-9)
    model = MultiTaskLMNN(**plain.AS_STATED).fit(X, y, task=task)
    assert model.objective_ == pytest.approx(plain.objective(model, X, y, task), rel=1e-9)


@pytest.mark.parametrize(("factor", "shift"), [(1, 1000), (30, 0)])
def test_a_small_task_that_lies_elsewhere_keeps_its_rows(factor, shift):
    X, y = samples.one_telling_column(0, 600, 0)
    task = np.arange(600) < 30
    X[task] = X[task] * factor + shift
    model = MultiTaskLMNN(scale=None).fit(X, y, task=task)
    assert model.objective_ == pytest.approx(plain.objective(model, X, y, task), rel=1e-9)


@pytest.mark.parametrize(
    "learner", [LMNN(), MultiTaskLMNNClassifier(), MultiTaskLMNNClassifierCV(cv=2)], ids=str
)
def test_one_warning_names_each_code_and_its_column(learner):
    X, y, _ = samples.tasks()
    table = pd.DataFrame(np.c_[X, np.zeros(120)], columns=["age", "dose", "pulse", "mass", "falls"])
    table.loc[3, "age"], table.loc[5:9, "pulse"], table.loc[:5, "falls"] = 999, -54321, -9999
    with pytest.warns(UserWarning, match="missing value") as said:
        learner.fit(table, y)
    (warning,) = said
    assert "999 in column 'age', -54321 in column 'pulse', -9999 in column 'falls'." in str(warning.message)


def test_a_column_is_counted_as_it_was_given_and_old_rows_are_not_named_again():
    X, y, task = samples.tasks()
    table = np.c_[task, X]
    table[0, 2] = 9999
    with pytest.warns(UserWarning, match="9999 in column 2"):
        model = MultiTaskLMNN(task_column=0).partial_fit(table[:60], y[:60])
    model.partial_fit(table[60:], y[60:])
    with pytest.warns(UserWarning, match="9999 in column 2"):
        model.add_task(np.c_[np.full(120, 7), table[:, 1:]], y)


def test_one_code_is_found_among_more_rows_than_are_sampled():
    X, y, _ = samples.tasks(n=9000, separation=5)
    X[4321, 2] = -9999
    with pytest.warns(UserWarning, match="-9999 in column 2"):
        LMNN(max_anchors=50).fit(X, y)


@pytest.mark.filterwarnings("error")
def test_ordinary_values_draw_no_warning():
    X, y, _ = samples.tasks()
    columns = np.c_[
        np.linspace(0, 999, 120), 999.0 * (y == 0), 1e9 * (np.arange(120) < 3), np.geomspace(1, 9999, 120)
    ]
    for table, labels in [
        (np.c_[X, columns], y),
        load_breast_cancer(return_X_y=True),
        load_digits(return_X_y=True),
    ]:
        assert LMNN().fit(table[:400], labels[:400]).dual_gap_ <= 0.2


@may_warn
@awkward.examples(25)
@given(
    awkward.generators,
    st.sampled_from([(60, 4), (12, 20)]),
    st.sampled_from([[0], [7], [0, 1], [0, 3, 5, 10]]),
    st.sampled_from([1e9, -1e18, 9.96921e36, 1e90]),
    st.sampled_from([0, 1e6]),
)
def test_an_extreme_value_leaves_every_search_exact(generator, shape, rows, value, offset):
    X, y = generator.normal(size=shape) + offset, np.arange(shape[0]) % 2
    X[rows, 1] = value
    model = MultiTaskLMNNClassifier().fit(X, y)
    columns = model.transform_columns(X)
    expected = np.linalg.norm((columns[:, None] - columns) @ model.get_components().T, axis=2)
    for queries, skipped in ((X, 0), (None, 1)):
        distances, found = model.kneighbors(queries, 4)
        assert_allclose(distances, np.sort(expected)[:, skipped : skipped + 4], rtol=1e-8)
        assert_allclose(distances, np.take_along_axis(expected, found, axis=1), rtol=1e-8)


@pytest.mark.parametrize("shape", [(60, 4), (20, 30)])
def test_the_stated_problem_is_solved_beside_an_extreme_first_row(shape):
    X, y, task = samples.tasks(0, *shape, n_tasks=1)
    X[0, 1], y[0] = 1e18, -1  # alone in its class, it adds no term
    model = MultiTaskLMNN(**plain.AS_STATED).fit(X, y)
    assert_array_equal(model.target_neighbors_, plain.targets(X, y, task, 3))
    assert model.objective_ == pytest.approx(plain.objective(model, X, y, task), rel=1e-7)
