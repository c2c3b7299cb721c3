"""Small, odd and badly scaled inputs."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_iris, load_wine
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import scale

import awkward
import plain
import samples
from mtlmnn import LMNN, MultiTaskLMNN, MultiTaskLMNNClassifier, MultiTaskLMNNClassifierCV
from mtlmnn._metric.metric import Metric
from mtlmnn._metric.space import Space
from mtlmnn.datasets import load_isolet

each_learner = pytest.mark.parametrize("learner", [LMNN, MultiTaskLMNN])
each_decision = pytest.mark.parametrize("decision", ["vote", "distance", "energy"])


@pytest.mark.parametrize(
    "estimator", [LMNN, MultiTaskLMNN, MultiTaskLMNNClassifier, MultiTaskLMNNClassifierCV]
)
@pytest.mark.parametrize("n", [1, 10])
def test_one_class_is_an_error(estimator, n):
    with pytest.raises(ValueError, match="only one class"):
        estimator().fit(np.random.default_rng(0).random((n, 2)), ["a"] * n)


@each_decision
@pytest.mark.parametrize("size", [1, 6])
def test_a_one_class_task_predicts_its_class(decision, size):
    X, y, task = samples.tasks()
    y[:size], task[:size] = 7, 9
    model = MultiTaskLMNNClassifier(decision=decision).fit(X, y, task=task)
    assert set(model.predict(X, task=9)) == {7}
    assert model.score(X, y, task=task) > 0.7


def test_small_classes_have_fewer_targets_and_never_themselves():
    X, y, task = samples.tasks()
    y[:3], task[:3] = 7, 0  # exactly k rows
    y[3] = 8  # alone in all the data
    y[4], task[4] = 7, 1  # alone within its task
    model = MultiTaskLMNNClassifier(n_neighbors=3, n_voters=1, **plain.AS_STATED).fit(X, y, task=task)
    assert (model.target_neighbors_ >= 0).sum(axis=1).tolist() == [2, 2, 2, 0, 0] + [3] * 115
    assert_array_equal(model.target_neighbors_, plain.targets(X, y, task, 3))
    assert_array_equal(model.predict(X[:5], task=task[:5]), y[:5])


def degenerate_tables():
    X, y, _ = samples.tasks(n=40, d=3)
    return {
        "no impostors": ([[0], [1], [100], [101]], list("aabb")),
        "two rows": ([[0, 1], [1, 3]], [0, 1]),
        "three rows": ([[0, 1], [1, 3], [2, 2]], [0, 1, 1]),
        "one column": (X[:, :1], y),
        "a constant column": (np.c_[X, np.full(40, 0.1)], y),
        "a repeated column": (np.c_[X, X[:, 0]], y),
        "repeated rows": (np.tile(X[:9], (5, 1)), np.tile(y[:9], 5)),
        "repeated rows with other labels": (np.tile(X, (2, 1)), np.r_[y, (y + 1) % 3]),
        "all rows alike": (np.ones((12, 3)), np.arange(12) % 2),
        "every row its own class": (X, np.arange(40)),
        "8 rows of 20 columns": samples.tasks(n=8, d=20, n_classes=2)[:2],
        "one far outlier": (np.vstack([X[1:], [3e9, 0, 0]]), y),
    }


@each_learner
@pytest.mark.parametrize("scaling", ["auto", None])
@pytest.mark.parametrize("name", degenerate_tables())
def test_degenerate_tables_give_finite_real_output(learner, scaling, name):
    X, y = degenerate_tables()[name]
    model = learner(scale=scaling).fit(X, y)
    for result in (model.transform(X), model.get_mahalanobis_matrix(), model.objective_, model.dual_gap_):
        assert np.isrealobj(result)
        assert np.isfinite(result).all()


@each_decision
def test_fewer_reference_rows_than_voters(decision):
    model = MultiTaskLMNNClassifier(n_voters=9, decision=decision).fit([[0], [1], [10], [11]], list("aabb"))
    assert model.predict([[0.4], [10.4]]).tolist() == ["a", "b"]
    with pytest.raises(ValueError, match="4 rows searched"):
        model.kneighbors([[0]], 9)


@pytest.mark.parametrize("factor", [1e-6, 1e3, 1e6, 1e-60, 1e60])
def test_a_change_of_units_changes_no_prediction(factor):
    X, y = load_iris(return_X_y=True)
    plain_units, other_units = (
        MultiTaskLMNNClassifier().fit(table[::2], y[::2]).predict(table[1::2]) for table in (X, X * factor)
    )
    assert_array_equal(other_units, plain_units)


@pytest.mark.parametrize("factor", [1e-6, 1e3, 1e6])
def test_a_stall_is_never_called_convergence(factor, recwarn):
    X, y = load_iris(return_X_y=True)
    settings = {"tol": 1e-3, "max_iter": 30, **plain.AS_STATED}
    # Plain LMNN has the same optimum in any units.
    scaled = LMNN(**settings).fit(X * factor, y)
    warned = any(issubclass(warning.category, ConvergenceWarning) for warning in recwarn)
    assert warned == (scaled.dual_gap_ > 1e-3)
    plain.assert_same_optimum(scaled, LMNN(**settings).fit(X, y))


def test_one_column_in_other_units_does_no_harm():
    X, y = load_wine(return_X_y=True)
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    standardised, skewed = (
        cross_val_score(MultiTaskLMNNClassifier(), table, y, cv=folds).mean()
        for table in (scale(X), X * np.r_[1e4, np.ones(12)])
    )
    assert skewed >= standardised - 0.02 >= 0.9


@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 1e4), (np.float64, 1e8)])
def test_a_large_offset_changes_no_neighbour(dtype, offset):
    X, y = load_iris(return_X_y=True)
    far = (X + offset).astype(dtype)
    near = far - dtype(offset)
    models = [MultiTaskLMNNClassifier().fit(table, y) for table in (far, near)]
    assert_array_equal(models[0].target_neighbors_, models[1].target_neighbors_)
    assert_array_equal(*(model.kneighbors(return_distance=False) for model in models))


@pytest.mark.parametrize(("rank", "size"), [(1, 1.0), (1, 1e-9), (5, 1e-9), (3, 1e12)])
def test_a_factor_reproduces_its_metric_in_relative_terms(rank, size):
    factor = np.pad(np.random.default_rng(0).standard_normal((5, rank)), ((0, 0), (0, 5 - rank))) * size**0.5
    L = Metric(Space(np.ones(5)), factor).linear_map(None).dense()
    assert_allclose(L.T @ L, factor @ factor.T, rtol=0, atol=1e-12 * size)


@pytest.mark.parametrize(("value", "word"), [(np.inf, "infinity"), (-1e200, "over")])
def test_a_bad_number_is_named_by_row_and_column(value, word):
    X, y, task = samples.tasks()
    model, bad = MultiTaskLMNNClassifier().fit(X, y, task=task), X.copy()
    bad[17, 2] = value
    for call in (LMNN().fit, MultiTaskLMNN().fit, lambda X, y: model.predict(X, task=0)):
        with pytest.raises(ValueError, match=f"{word}.* row 17, column 2"):
            call(bad, y)
    with pytest.raises(ValueError, match="row 17, column 'c'"):
        MultiTaskLMNN(task_column="site").fit(pd.DataFrame(bad, columns=list("abcd")).assign(site=task), y)
    with pytest.raises(ValueError, match="row 17, column 3"):
        MultiTaskLMNN(task_column=0).fit(np.c_[task, bad], y)


def with_gap(values, form):
    text = [None if row == 5 else f"v{value}" for row, value in enumerate(values)]
    numbers = np.where(np.arange(len(values)) == 5, np.nan, values)
    return {
        "None": text,
        "NaN among text": [np.nan if value is None else value for value in text],
        "float": numbers,
        "Int64": pd.Series(numbers).astype("Int64"),
        "string": pd.Series(text, dtype="string"),
        "category": pd.Series(text, dtype="category"),
    }[form]


@pytest.mark.parametrize("form", ["None", "NaN among text", "float", "Int64", "string", "category"])
def test_a_missing_task_or_label_is_named_by_row(form):
    X, y, task = samples.tasks()
    with pytest.raises(ValueError, match=r"y is missing.* row 5"):
        MultiTaskLMNN().fit(X, with_gap(y, form), task=task)
    with pytest.raises(ValueError, match="task is missing in row 5"):
        MultiTaskLMNN().fit(X, y, task=with_gap(task, form))


def test_misuse_is_named():
    X, y, task = samples.tasks()
    frame, model = pd.DataFrame(X, columns=list("abcd")), MultiTaskLMNNClassifier()
    for method in (model.predict, model.predict_proba, model.transform, model.kneighbors, LMNN().transform):
        with pytest.raises(NotFittedError):
            method(X)
    with pytest.raises(ValueError, match="120 rows, but y has 119"):
        model.fit(X, y[1:], task=task)
    with pytest.raises(ValueError, match=r"each of .*120 rows.*119"):
        model.fit(X, y, task=task[1:])
    with pytest.raises(ValueError, match="continuous"):
        model.fit(X, X[:, 0])
    with pytest.raises(ValueError, match="Column 'a' of X is not numeric"):
        model.fit(frame, y).predict(frame.assign(a="north"))
    with pytest.raises(ValueError, match=r"3 features.*expecting 4"):
        model.fit(X, y).predict(X[:, :3])
    for other in (frame[list("bacd")], frame.rename(columns={"a": "z"}), frame[list("abc")]):
        with pytest.raises(ValueError, match="feature names should match"):
            model.fit(frame, y).predict(other)


def test_a_failed_fit_leaves_the_model_as_it_was():
    X, y, task = samples.tasks()
    model = MultiTaskLMNNClassifier().fit(X, y, task=task)
    before = model.predict_proba(X, task=task)
    with pytest.raises(ValueError, match="only one class"):
        model.fit(X[:, :2], 0 * y)
    assert_array_equal(model.predict_proba(X, task=task), before)


@pytest.mark.parametrize("form", ["shuffled index", "csr", "memmap", "lists", *awkward.LAYOUTS])
def test_every_container_gives_the_result_of_the_plain_array(form, tmp_path):
    X, y, task = samples.tasks()
    expected = MultiTaskLMNNClassifier().fit(X, y, task=task).kneighbors(X, task=task)
    if form == "shuffled index":
        indexes = [np.random.default_rng(seed).permutation(120) for seed in range(3)]
        X, y, task = pd.DataFrame(X, indexes[0]), pd.Series(y, indexes[1]), pd.Series(task, indexes[2])
    elif form == "memmap":
        np.save(tmp_path / "X.npy", X)
        X = np.load(tmp_path / "X.npy", mmap_mode="r")
    elif form == "lists":
        X, y, task = X.tolist(), y.tolist(), task.tolist()
    else:
        X = sparse.csr_matrix(X) if form == "csr" else awkward.laid_out(X, form)
    assert_array_equal(MultiTaskLMNNClassifier().fit(X, y, task=task).kneighbors(X, task=task), expected)


def test_defaults_on_isolet():
    isolet = load_isolet()
    train = np.zeros(len(isolet.data), bool)
    generator, scores = np.random.default_rng(0), []
    for task in np.unique(isolet.task):
        rows = generator.permutation(np.flatnonzero(isolet.task == task))
        train[rows[: int(0.6 * len(rows))]] = True
    model = MultiTaskLMNNClassifier().fit(isolet.data[train], isolet.target[train], task=isolet.task[train])
    for task in model.tasks_:
        old, new = ((isolet.data[m], isolet.target[m]) for m in (isolet.task == task) & [train, ~train])
        scores.append([model.score(*new, task=task), KNeighborsClassifier(3).fit(*old).score(*new)])
    learned, euclidean = 1 - np.mean(scores, axis=0)
    assert learned < 0.06
    assert euclidean > 0.15
