import tracemalloc

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.spatial.distance import pdist
from sklearn.datasets import make_circles
from sklearn.metrics.pairwise import polynomial_kernel, rbf_kernel
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from mtlmnn import IdealizedKernel


def blobs(n, d, seed=0):
    y = np.arange(n) % 2
    X = np.random.default_rng(seed).normal(size=(n, d)) + 1
    X[:, 0] += 4 * y
    return X, y


@pytest.mark.filterwarnings("ignore:The margin is 0")
@pytest.mark.parametrize("psd", [True, False])
@pytest.mark.parametrize("shape", [(60, 5), (8, 20), (20, 20), (700, 4)], ids=str)
def test_the_linear_kernel_agrees_with_its_gram_matrix(shape, psd):
    (X, y), (new, _) = blobs(*shape), blobs(9, shape[1], seed=1)
    linear = IdealizedKernel(psd=psd, tol=1e-10).fit(X, y)
    gram = IdealizedKernel("precomputed", psd=psd, tol=1e-10).fit(X @ X.T, y)
    assert gram.objective_ == pytest.approx(linear.objective_, rel=1e-8)
    expected = linear.kernel_matrix(new, X)
    np.testing.assert_allclose(gram.kernel_matrix(new @ X.T, X @ X.T), expected, atol=1e-5 * expected.max())


def test_rounding_in_a_float32_gram_matrix_adds_no_directions():
    X, y = blobs(200, 5)
    assert IdealizedKernel("precomputed").fit((X @ X.T).astype(np.float32), y).metric_.shape == (5, 5)


@pytest.mark.parametrize("d", [2, 3])
@pytest.mark.parametrize(
    ("name", "params", "of_matrices", "of_rows"),
    [
        ("rbf", {"gamma": 0.7}, rbf_kernel, lambda a, b, gamma: np.exp(-gamma * np.sum((a - b) ** 2))),
        ("poly", {"degree": 2}, polynomial_kernel, lambda a, b, degree: (a @ b / len(a) + 1) ** degree),
    ],
)
def test_named_callable_and_precomputed_kernels_agree(name, params, of_matrices, of_rows, d):
    (X, y), (new, _) = blobs(30, d), blobs(9, d, seed=1)
    given = IdealizedKernel("precomputed", tol=1e-10).fit(of_matrices(X, X, **params), y)
    expected = pdist(given.transform(of_matrices(new, X, **params)))
    for kernel in (name, of_matrices, of_rows):
        model = IdealizedKernel(kernel, kernel_params=params, tol=1e-10).fit(X, y)
        np.testing.assert_allclose(pdist(model.transform(new)), expected, atol=1e-4 * expected.max())


def test_the_published_form_matches_its_dual_in_kernel_values():
    (X, _), (new, _) = blobs(12, 3), blobs(5, 3, seed=1)
    pairs = np.array([[0, 2], [1, 3], [4, 6], [5, 9], [0, 1], [2, 5], [4, 7], [8, 9], [3, 10]])
    incidence = np.eye(12)[pairs[:, 0]] - np.eye(12)[pairs[:, 1]]
    products = incidence @ rbf_kernel(X) @ incidence.T
    hessian, sq_distances = products**2, products.diagonal()
    dual = minimize(
        lambda w: (w @ hessian @ w / 2 - w @ sq_distances, hessian @ w - sq_distances),
        np.zeros(9),
        jac=True,
        bounds=[(-2 / 4, 0)] * 4 + [(0, 8 / 5)] * 5,
        constraints={"type": "ineq", "fun": lambda w: w[4:].sum() - 0.5 * 8},
        tol=1e-13,
    )
    model = IdealizedKernel("rbf", 2, 8, 0.5, psd=False, scale=None, tol=1e-12)
    model.fit(X, similar=pairs[:4], dissimilar=pairs[4:])
    assert model.objective_ == pytest.approx(-dual.fun, rel=1e-8)
    along = rbf_kernel(new, X) @ incidence.T
    np.testing.assert_allclose(model.kernel_matrix(new), (along * dual.x) @ along.T, atol=1e-5)


def test_many_rows_use_a_seeded_nystrom_map():
    X, y = make_circles(3000, noise=0.05, factor=0.5, random_state=0)
    sizes = []

    def kernel(A, B):
        sizes.append(len(B))
        return rbf_kernel(A, B, gamma=2)

    model = IdealizedKernel(kernel, tol=0.01, random_state=1).fit(X[:2000], y[:2000])
    assert max(sizes) == 500
    assert SVC(kernel=model.kernel_matrix).fit(X[:300], y[:300]).score(X[2000:], y[2000:]) > 0.99
    first = model.transform(X[:5])
    np.testing.assert_array_equal(model.fit(X[:2000], y[:2000]).transform(X[:5]), first)
    assert not np.array_equal(
        model.set_params(random_state=2).fit(X[:2000], y[:2000]).transform(X[:5]), first
    )


def test_wide_rows_need_no_square_of_the_columns():
    X, y = blobs(20, 30_000)
    tracemalloc.start()
    model = IdealizedKernel().fit(X, y)
    Z = model.transform(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert Z.shape == (20, 19)
    assert peak < 10 * X.nbytes


def test_a_wide_fit_equals_the_fit_before_zero_columns_were_added():
    X, y = blobs(20, 4)
    wide = IdealizedKernel(n_components=6, tol=1e-10).fit(np.pad(X, ((0, 0), (0, 40))), y)
    expected = np.pad(IdealizedKernel(tol=1e-10).fit(X, y).metric_, (0, 40))
    np.testing.assert_allclose(wide.metric_, expected, atol=1e-4)
    Z = wide.transform(np.ones((1, 44)))
    assert Z.shape == (1, 6)
    assert not Z[:, 4:].any()


def test_cross_validation_slices_a_precomputed_kernel():
    X, y = blobs(90, 4)
    linear, gram = (
        cross_val_score(make_pipeline(IdealizedKernel(kernel), KNeighborsClassifier(3)), rows, y, cv=3)
        for kernel, rows in (("linear", X), ("precomputed", X @ X.T))
    )
    np.testing.assert_array_equal(gram, linear)


def test_matrices_that_are_no_kernels():
    X, y = blobs(20, 3)
    model = IdealizedKernel("precomputed")
    with pytest.raises(ValueError, match="not symmetric"):
        model.fit(np.triu(X @ X.T), y)
    with pytest.raises(ValueError, match="cannot tell any of the rows apart"):
        model.fit(np.ones((20, 20)), y)
    with pytest.warns(UserWarning, match="not positive semidefinite"):
        model.fit(X @ X.T - np.eye(20), y)


def test_a_fit_that_cannot_fit_in_memory_is_refused(monkeypatch):
    monkeypatch.setattr("mtlmnn._utils.memory.memory_limit", lambda: (1e5, "this machine has"))
    with pytest.raises(MemoryError, match="Use fewer pairs"):
        IdealizedKernel("rbf").fit(*blobs(200, 3))


@pytest.mark.filterwarnings("ignore:The margin is 0")
@pytest.mark.parametrize("n", [4, 12])
def test_a_kernel_of_two_rows_gets_nothing_but_rows_of_the_data(n):
    X, y = blobs(n, 4)
    calls = []

    def kernel(a, b):
        calls.extend([a.tolist(), b.tolist()])
        return a[0] * b[0] + a[3] * b[3]

    found = IdealizedKernel(kernel, tol=1e-8).fit(X, y).transform(X)
    assert calls and all(row in X.tolist() for row in calls)
    expected = IdealizedKernel("precomputed", tol=1e-8).fit_transform(X[:, ::3] @ X[:, ::3].T, y)
    np.testing.assert_allclose(pdist(found), pdist(expected), atol=1e-5)


@pytest.mark.filterwarnings("ignore:The margin is 0")
@pytest.mark.parametrize("n", [4, 12])
@pytest.mark.parametrize(
    ("kernel", "takes_matrices"),
    [
        (lambda A, B: A @ B.T, True),
        (lambda A, B: np.dot(A / 2, (2 * B).T), True),
        (lambda A, B: np.atleast_2d(A) @ np.atleast_2d(B).T, True),
        (lambda A, B: np.einsum("id,jd->ij", A, B), True),
        (lambda a, b: b.T @ a, False),  # which for square matrices has the right shape, and other values
        (np.dot, False),
    ],
)
def test_a_kernel_of_two_matrices_is_not_called_pair_by_pair(kernel, takes_matrices, n):
    X, y = blobs(n, 4)
    calls = []
    model = IdealizedKernel(lambda a, b: calls.append(1) or kernel(a, b), tol=1e-8).fit(X, y)
    assert (len(calls) < 10) == takes_matrices
    expected = IdealizedKernel("precomputed", tol=1e-8).fit_transform(X @ X.T, y)
    np.testing.assert_allclose(pdist(model.transform(X)), pdist(expected), atol=1e-5)
