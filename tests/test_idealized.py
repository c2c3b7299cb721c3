import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist, pdist
from sklearn.datasets import load_iris, load_wine
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import StratifiedShuffleSplit, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.utils.estimator_checks import parametrize_with_checks

from mtlmnn import IdealizedKernel, alignment

CASES = json.loads((Path(__file__).parent / "reference_pairs.json").read_text())
IRIS, SPECIES = load_iris(return_X_y=True)
any_margin = pytest.mark.filterwarnings("ignore:The margin is 0")


def noisy(n=120, d=8, seed=0):
    """The first column carries the class."""
    rng = np.random.default_rng(seed)
    y = np.arange(n) % 2
    X = rng.normal(size=(n, d))
    X[:, 0] += 5 * y
    return scale(X), y


def random_pairs(y, count=200, seed=0):
    pairs = np.random.default_rng(seed).integers(len(y), size=(count, 2))
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    alike = y[pairs[:, 0]] == y[pairs[:, 1]]
    return {"similar": pairs[alike], "dissimilar": pairs[~alike]}


def growth(X, pairs, metric):
    v = X[pairs[:, 0]] - X[pairs[:, 1]]
    return np.einsum("pi,ij,pj->p", v, metric - np.eye(X.shape[1]), v)


def fit_case(case, **settings):
    model = IdealizedKernel("linear", case["C_S"], case["C_D"], case["nu"], scale=None, **settings)
    return model.fit(case["X"], similar=case["similar"], dissimilar=case["dissimilar"])


@any_margin
@pytest.mark.parametrize("form", ["psd", "unconstrained"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_reference_optima(case, form):
    best = case[form]
    model = fit_case(case, psd=form == "psd", tol=1e-10)
    assert model.objective_ == pytest.approx(best["objective"], rel=1e-8)
    assert model.margin_ == pytest.approx(best["margin"], rel=1e-6, abs=1e-6)
    np.testing.assert_allclose(model.metric_, best["B"], atol=1e-4)
    for tol in (1e-1, 1e-2, 1e-4):
        loose = fit_case(case, psd=form == "psd", tol=tol)
        assert loose.dual_gap_ <= tol
        size = max(abs(loose.objective_), np.sum(loose.metric_**2) / 20)
        assert -1e-9 <= (loose.objective_ - best["objective"]) / size <= loose.dual_gap_ + 1e-9


@any_margin
@parametrize_with_checks([IdealizedKernel(), IdealizedKernel("rbf", nu=0.9), IdealizedKernel("precomputed")])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("nu", [0.2, 0.3, 0.75, 1.0])
def test_nu_bounds_the_share_that_misses_the_margin(nu):
    X, y = noisy()
    pairs = random_pairs(y)
    model = IdealizedKernel(nu=nu).fit(X, **pairs)
    grown = growth(X, pairs["dissimilar"], model.metric_)
    assert model.margin_ > 0
    assert np.mean(grown < model.margin_ * (1 - 1e-9)) <= nu <= np.mean(grown <= model.margin_ * (1 + 1e-9))


def test_alignment_rises_on_new_rows():
    model = IdealizedKernel().fit(*noisy())
    X, y = noisy(seed=1)
    assert alignment(model.kernel_matrix(X), y) > alignment(X @ X.T, y) + 0.2


def test_labels_give_the_nearest_partners():
    X, y = noisy(40)
    y[0] = 2  # a class of one row has only dissimilar partners
    distances = cdist(X, X)
    pairs = {"similar": [], "dissimilar": []}
    for row in range(len(X)):
        order = np.argsort(distances[row])[1:]
        pairs["similar"] += [(row, other) for other in order[y[order] == y[row]][:2]]
        pairs["dissimilar"] += [(row, other) for other in order[y[order] != y[row]][:2]]
    pairs = {name: np.unique(np.sort(found), axis=0) for name, found in pairs.items()}
    from_labels = IdealizedKernel(n_neighbors=2, tol=1e-9).fit(X, np.array(list("cab"))[y])
    from_pairs = IdealizedKernel(tol=1e-9).fit(X, **pairs)
    assert from_labels.objective_ == pytest.approx(from_pairs.objective_, rel=1e-8)


def test_pairs_pass_through_a_pipeline_whose_last_step_takes_y():
    X, y = noisy()
    pairs = random_pairs(y)
    pipeline = make_pipeline(IdealizedKernel(), KNeighborsClassifier(3))
    pipeline.fit(X, y, **{f"idealizedkernel__{name}": value for name, value in pairs.items()})
    np.testing.assert_array_equal(pipeline[0].transform(X), IdealizedKernel().fit_transform(X, **pairs))
    assert pipeline.score(*noisy(seed=1)) > 0.95


def test_auto_scale_is_the_rank_over_the_mean_squared_distance():
    X, y = noisy()
    pairs = random_pairs(y)
    both = np.vstack(list(pairs.values()))
    factor = X.shape[1] / np.mean(np.sum((X[both[:, 0]] - X[both[:, 1]]) ** 2, axis=1))
    plain = IdealizedKernel("linear", 2 * factor, 3 * factor, scale=None, tol=1e-9).fit(X, **pairs)
    padded = np.hstack([X, np.full((len(X), 1), 0.1)])
    auto = IdealizedKernel("linear", 2, 3, tol=1e-9).fit(padded, **pairs)
    assert auto.objective_ == pytest.approx(plain.objective_, rel=1e-8)


@pytest.mark.parametrize(("factor", "offset"), [(1e-90, 0), (1e-6, 0), (1e6, 0), (1e90, 0), (1, 1e8)])
def test_units_and_offsets_change_nothing(factor, offset):
    X, y = noisy()
    expected = IdealizedKernel(tol=1e-9).fit(X, y)
    model = IdealizedKernel(tol=1e-9).fit(X * factor + offset, y)
    np.testing.assert_allclose(model.metric_, expected.metric_, atol=1e-3)
    assert model.margin_ / factor**2 == pytest.approx(expected.margin_, rel=1e-3)


@any_margin
def test_a_column_of_unlike_scale_converges():
    X, y = load_wine(return_X_y=True)
    X[:, 0] *= 1e4
    assert IdealizedKernel().fit(X, y).dual_gap_ <= 1e-3


def test_transform_metric_and_kernel_agree():
    X, y = noisy()
    model = IdealizedKernel().fit(X, y)
    Z = model.transform(X)
    np.testing.assert_allclose(Z @ Z.T, X @ model.metric_ @ X.T, atol=1e-9)
    np.testing.assert_allclose(model.kernel_matrix(X[:3], X), Z[:3] @ Z.T, atol=1e-9)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).transform(X), Z)


def test_n_components_keeps_the_strongest_directions():
    frame = pd.DataFrame(IRIS, columns=list("abcd"), index=np.arange(150)[::-1])
    two = IdealizedKernel(n_components=2).set_output(transform="pandas").fit_transform(frame, SPECIES)
    assert list(two.columns) == ["idealizedkernel0", "idealizedkernel1"]
    model = IdealizedKernel().fit(IRIS, SPECIES)
    values, vectors = np.linalg.eigh(model.metric_)
    np.testing.assert_allclose(pdist(two), pdist(IRIS @ vectors[:, 2:] * np.sqrt(values[2:])), atol=1e-9)


def test_forms_of_input_and_threads_give_the_same_bits(tmp_path):
    X, y = noisy(1500, 12)
    expected = IdealizedKernel(n_jobs=1).fit(X, y).metric_
    np.save(tmp_path / "X.npy", X)
    for given in (np.load(tmp_path / "X.npy", mmap_mode="r"), sparse.csr_array(X), np.asfortranarray(X)):
        np.testing.assert_array_equal(IdealizedKernel(n_jobs=2).fit(given, y).metric_, expected)


def test_an_indefinite_matrix_has_a_kernel_but_no_transform():
    X = np.array([[0.0, 0], [1, 1], [1, 0]])
    pairs = {"similar": [[0, 1]], "dissimilar": [[0, 2]]}
    model = IdealizedKernel(psd=False).fit(X, **pairs)
    assert np.linalg.eigvalsh(model.metric_)[0] < -0.1
    np.testing.assert_allclose(model.kernel_matrix(X), X @ model.metric_ @ X.T, atol=1e-9)
    with pytest.raises(ValueError, match=r"indefinite.*psd=True"):
        model.transform(X)
    assert np.linalg.eigvalsh(IdealizedKernel().fit(X, **pairs).metric_)[0] > -1e-12
    assert fit_case(CASES[0], psd=False).transform(CASES[0]["X"]).shape == (20, 3)


def test_a_margin_of_zero_warns_with_advice():
    with pytest.warns(UserWarning, match="margin is 0.*Raise nu"):
        assert fit_case(CASES[1]).margin_ == 0
    assert fit_case(CASES[1] | {"nu": 0.9, "C_D": 2.0}).margin_ > 0


def test_auto_nu_rises_only_until_there_is_a_margin():
    assert IdealizedKernel().fit(*noisy()).nu_ == 0.3
    X, y = noisy(700, 4)
    y[:40] = 1 - y[:40]
    with pytest.warns(UserWarning, match="margin is 0"):
        low = IdealizedKernel(nu=0.3).fit(X, y)
    auto, fixed = IdealizedKernel().fit(X, y), IdealizedKernel(nu=0.7).fit(X, y)
    assert (auto.nu_, auto.objective_, auto.dual_gap_) == (0.7, fixed.objective_, fixed.dual_gap_)
    assert fixed.n_iter_ < auto.n_iter_ < low.n_iter_ + fixed.n_iter_


@any_margin
def test_running_out_of_steps_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        model = IdealizedKernel(max_iter=2, tol=1e-9).fit(*noisy())
    assert model.n_iter_ == 2
    assert model.dual_gap_ > 1e-9


@pytest.mark.parametrize("name", ["similar", "dissimilar"])
@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ([[0, 1], [3, 150]], r"Pair 1 of \w+, \[3, 150\], is out of range"),
        ([[-1, 2]], "out of range"),
        ([[2**32, 2]], "out of range"),
        ([[np.inf, 2]], "out of range"),
        ([[0, 1], [7, 7]], "Pair 1 .* joins a row to itself"),
        ([[0.5, 2]], "whole row numbers"),
        ([[np.nan, 2]], "whole row numbers"),
        ([0, 1], r"shape \(2,\)"),
        ([[0, 1, 2]], r"shape \(1, 3\)"),
        ([[0, 1], [2]], "differ in length"),
        ([["0", "1"]], "values of type"),
        ([[True, False]], "values of type bool"),
    ],
)
def test_bad_pairs(name, pairs, message):
    with pytest.raises(ValueError, match=message):
        IdealizedKernel().fit(IRIS, **{"dissimilar": [[0, 60]], name: pairs})


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({}, {"similar": [[0, 1]]}, "no dissimilar pairs"),
        ({}, {"similar": [[0, 1]], "dissimilar": []}, "no dissimilar pairs"),
        ({}, {"dissimilar": [[101, 142]]}, "two equal rows"),
        ({}, {}, "got neither"),
        ({}, {"y": np.zeros(150)}, "only one class"),
        ({}, {"y": SPECIES[1:]}, "150 rows"),
        ({}, {"y": np.c_[SPECIES, SPECIES]}, "1-D y"),
        ({"n_components": 5}, {"y": SPECIES}, "more than the 4 feature columns"),
        ({"nu": 0}, {"y": SPECIES}, "'nu' parameter"),
        ({"kernel": "precomputed"}, {"y": SPECIES}, "square"),
        ({"kernel": "rbf", "kernel_params": {"sigma": 1}}, {"y": SPECIES}, "'sigma'.* takes gamma"),
        ({"kernel": "poly", "kernel_params": {"degree": 900}}, {"y": SPECIES}, "infinity"),
    ],
)
def test_a_refused_fit_names_the_cause_and_keeps_the_model(settings, arguments, message):
    X, y = noisy()
    model = IdealizedKernel().fit(X, y)
    before, defaults = model.transform(X), model.get_params()
    with pytest.raises(ValueError, match=message):
        model.set_params(**settings).fit(IRIS, **arguments)
    np.testing.assert_array_equal(model.set_params(**defaults).transform(X), before)


def test_unfitted():
    with pytest.raises(NotFittedError):
        IdealizedKernel().kernel_matrix(IRIS)


def test_a_pair_in_both_sets_warns_and_is_solved():
    X, y = noisy()
    pairs = random_pairs(y)
    pairs["similar"] = np.vstack([pairs["similar"], pairs["dissimilar"][0, ::-1]])
    with pytest.warns(UserWarning, match=r"1 pair\(s\) are in both"):
        model = IdealizedKernel().fit(X, **pairs)
    assert model.dual_gap_ <= model.tol


@pytest.mark.parametrize("similar", [None, [], np.empty((0, 2))])
def test_an_empty_similar_set(similar):
    # With one pair, B is C_D ν v v'.
    model = IdealizedKernel(C_dissimilar=4, nu=0.5, scale=None)
    model.fit([[0, 0], [1, 2], [5, 5]], similar=similar, dissimilar=[[0, 1]])
    np.testing.assert_allclose(model.metric_, [[2, 4], [4, 8]])


@any_margin
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_repeated_rows_even_with_other_labels(kernel):
    X, y = noisy()
    model = IdealizedKernel(kernel).fit(np.vstack([X, X[:30], X[:5]]), np.r_[y, y[:30], 1 - y[:5]])
    assert model.dual_gap_ <= model.tol
    assert (
        KNeighborsClassifier(1).fit(model.transform(X), y).score(model.transform(noisy(seed=1)[0]), y) > 0.9
    )


def test_defaults_beat_the_euclidean_metric_on_wine():
    X, y = load_wine(return_X_y=True)
    folds = StratifiedShuffleSplit(10, test_size=0.5, random_state=0)
    plain, learned = (
        cross_val_score(
            make_pipeline(StandardScaler(), *steps, KNeighborsClassifier(3)), X, y, cv=folds
        ).mean()
        for steps in ([], [IdealizedKernel()])
    )
    assert learned > plain + 0.005
