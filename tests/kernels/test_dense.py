import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import awkward
import twins
from mtlmnn import _kernels

pytestmark = pytest.mark.usefixtures("build")


@awkward.examples(50)
@given(
    awkward.generators,
    awkward.row_counts | st.sampled_from([1024, 1025]),
    awkward.widths,
    awkward.widths,
    st.tuples(awkward.dtypes, awkward.dtypes),
    st.tuples(awkward.layouts, awkward.layouts),
)
def test_map_rows(generator, n, d, r, dtypes, layouts):
    X = awkward.laid_out(awkward.values(generator, n, d, "offset", dtypes[0]), layouts[0])
    matrix = awkward.laid_out(generator.standard_normal((r, d)), layouts[1])
    index, centre = generator.permutation(n)[: n // 2].astype(np.intp), X.max(axis=0, initial=0).astype(float)
    rows = [_kernels.Rows(X, index, centre), _kernels.Rows(X, None, centre), _kernels.Rows(matrix)]
    results = _kernels.map_rows(rows, [matrix] * 3, 2, dtypes[1])
    for result, left in zip(results, (X[index] - centre, X - centre, matrix), strict=True):
        assert result.dtype == dtypes[1]
        assert_allclose(result, left @ matrix.T, rtol=np.finfo(dtypes[1]).eps, atol=1e-11)


@awkward.examples(40)
@given(
    awkward.generators,
    st.integers(0, 3),
    st.tuples(*[awkward.widths | st.just(0)] * 3),
    st.tuples(st.booleans(), st.booleans()),
)
def test_matmul(generator, count, shape, transposed):
    left, right = (
        generator.standard_normal((count, b, a)).transpose(0, 2, 1)
        if flip
        else np.broadcast_to(generator.standard_normal((a, b)), (count, a, b))
        for a, b, flip in zip(shape, shape[1:], transposed, strict=False)
    )
    assert_allclose(_kernels.matmul(left, right, 2), left @ right, atol=1e-12)


@pytest.mark.parametrize("share", [0, 0.01, 0.3, 0.7, 1, 2])
@pytest.mark.parametrize("spread", [0, 8])
def test_cholesky_reproduces_a_matrix_of_any_rank_and_scale(share, spread):
    generator = np.random.default_rng(0)
    for d in awkward.WIDTHS:
        factors = generator.standard_normal((4, d, int(np.ceil(share * d))))
        factors *= 10.0 ** generator.uniform(-spread, spread, (4, d, 1))
        factors[0, d // 2] = 0
        factors[1, -1] = factors[1, 0]
        matrices = factors @ factors.transpose(0, 2, 1)
        uppers = _kernels.cholesky(matrices, 2)
        assert_array_equal(uppers, np.triu(uppers))
        sizes = np.linalg.norm(factors, axis=2)
        errors = np.abs(uppers.transpose(0, 2, 1) @ uppers - matrices)
        assert (errors <= 1e-12 * sizes[:, :, None] * sizes[:, None]).all()


@pytest.mark.parametrize("m", [0, 1, 7])
def test_history_passes(m):
    generator = np.random.default_rng(m)
    for n in [0, *awkward.WIDTHS, *awkward.around(2048, 4096)]:
        history = generator.standard_normal((m, n)).astype(np.float32)
        vector, weights = generator.standard_normal(n), generator.standard_normal(m + 1)
        assert_allclose(_kernels.history_dots(history, vector, 2), history @ vector, atol=1e-11)
        expected = weights[:-1] @ history + weights[-1] * vector
        assert_allclose(_kernels.history_combine(history, weights, vector, 2), expected, atol=1e-13)


@awkward.examples(30)
@given(
    awkward.generators,
    st.lists(st.integers(1, 18), min_size=1, max_size=5),
    st.integers(0, 17),
    awkward.widths,
    st.integers(1, 5),
    st.sampled_from(["normal", "grid", "duplicates", "offset"]),
)
def test_class_energies(generator, sizes, n_queries, d, k, kind):
    both, n = awkward.values(generator, sum(sizes) + n_queries, d, kind), sum(sizes)
    reach = generator.uniform(1, 5 * d, (n, k)) * (generator.random((n, k)) < 0.8)
    start, labels = np.cumsum([0, *sizes]).astype(np.intp), np.repeat(np.arange(len(sizes)), sizes)
    for weight in (None, generator.uniform(0.1, 3, n)):
        rest = (weight, reach, 0.6, both[n:])
        energies = _kernels.class_energies(both[:n], start, *rest, 2)
        assert_allclose(energies, twins.class_energies(both[:n], labels, *rest), 1e-11, 1e-10)


@awkward.examples(15)
@given(awkward.generators, awkward.widths | st.just(9000))
def test_history_pair(generator, n):
    (s, old, new), pair = generator.standard_normal((3, n)), np.empty((2, n), np.float32)
    y = new - old
    assert_allclose(_kernels.history_pair(s, old, new, pair, 3), [s @ s, s @ y, y @ y], atol=1e-10)
    np.testing.assert_equal(pair, np.float32([s, y]))


@awkward.examples(15)
@given(awkward.generators, awkward.widths)
def test_penalise(generator, d):
    matrices, linear, gradient = generator.standard_normal((3, 3, d, d))
    weights, priors = np.array([2, 0, 0.3]), np.array([1.0, 0, 0])
    excess = matrices - priors[:, None, None] * np.eye(d)
    expected = gradient + linear + 2 * weights[:, None, None] * excess
    for given_gradient in (None, gradient):
        value = _kernels.penalise(matrices, weights, priors, linear, given_gradient, 3)
        assert value == pytest.approx(weights @ np.sum(excess**2, axis=(1, 2)), rel=1e-12)
    assert_allclose(gradient, expected, atol=1e-12)


@pytest.mark.parametrize("kind", ["normal", "grid"])
def test_energies_of_very_many_classes(kind):
    generator, labels = np.random.default_rng(0), np.sort(np.r_[:400, :400:2, :400:3])
    both, n = awkward.values(generator, len(labels) + 2, 3, kind), len(labels)
    start = np.searchsorted(labels, np.arange(401))
    for weight in (None, generator.uniform(0.1, 3, n)):
        rest = (weight, generator.uniform(0, 5, (n, 3)), 0.6, both[n:])
        energies = _kernels.class_energies(both[:n], start, *rest, 2)
        assert_allclose(energies, twins.class_energies(both[:n], labels, *rest), 1e-10)


@awkward.examples(30)
@given(awkward.generators, awkward.row_counts, awkward.widths, awkward.layouts, awkward.dtypes)
def test_survey_rows(generator, n, d, layout, dtype):
    values = generator.standard_normal((n, d)) * generator.integers(2, size=(n, d))  # zeros of either sign
    table = awkward.laid_out(values.astype(dtype), layout)
    np.testing.assert_equal(_kernels.survey_rows(_kernels.Rows(table), 2), twins.survey_rows(table))


@awkward.examples(30)
@given(
    awkward.generators,
    awkward.row_counts | st.just(513),
    awkward.widths,
    st.integers(1, 40),
    awkward.layouts,
    awkward.dtypes,
)
def test_interpolate_columns(generator, n, d, m, layout, dtype):
    knots = np.sort(generator.integers(-9, 9, (d, m)), axis=1) * 1.0
    X = awkward.laid_out((generator.integers(-44, 44, (n, d)) / 4).astype(dtype), layout)
    found = _kernels.interpolate_columns(_kernels.Rows(X), knots, np.sin(knots), 2)
    assert found.dtype == dtype
    for column, mapped, column_knots in zip(X.T, found.T, knots, strict=True):
        assert_allclose(
            mapped, np.interp(column, column_knots, np.sin(column_knots)), atol=4 * np.finfo(dtype).eps
        )


def test_rows_of_small_whole_numbers_all_hash_apart():
    grid = np.indices((7,) * 7, np.float32).reshape(7, -1).T - 3
    hashes = np.sort(_kernels.survey_rows(_kernels.Rows(grid), 2)[0])
    assert (hashes[1:] != hashes[:-1]).all()


def test_wrong_shapes_are_refused():
    with pytest.raises(ValueError, match="shapes"):
        _kernels.map_rows([_kernels.Rows(np.ones((2, 3)))], [np.ones((2, 4))], 1)
    with pytest.raises(ValueError, match="shapes"):
        _kernels.matmul(np.ones((1, 2, 3)), np.ones((1, 2, 3)), 1)
    with pytest.raises(ValueError, match="square"):
        _kernels.cholesky(np.ones((1, 2, 3)), 1)
    with pytest.raises(TypeError, match="shape"):
        _kernels.history_dots(np.ones((2, 3), np.float32), np.ones(4), 1)
