"""The regressor's compiled kernel against its twin, and its gradient against the twin's differences."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import awkward
import twins
from mtlmnn import _kernels
from mtlmnn._regression.kernel import Kernel, Points

pytestmark = pytest.mark.usefixtures("build")


def draw_points(generator, n, d):
    tasks, groups = generator.choice([0, 1, 2, np.nan], (2, n))
    return Points(generator.normal(size=(n, d)) / (3 * d**0.5), tasks, groups)


def draw_kernel(generator):
    return Kernel(*(Kernel(near_rate=5) * np.exp(generator.normal(size=10))))


@awkward.examples(30)
@given(awkward.generators, st.integers(1, 70), st.integers(1, 70), st.sampled_from([1, 3, 40]))
def test_covariance(generator, n, m, d):
    kernel, left, right = draw_kernel(generator), draw_points(generator, n, d), draw_points(generator, m, d)
    assert_allclose(kernel.between(left, right, 2), twins.covariance(kernel, left, right), 1e-11, 1e-12)


@awkward.examples(30)
@given(awkward.generators, st.integers(1, 70), st.sampled_from([1, 3, 40]))
def test_covariance_gradient(generator, n, d):
    kernel, points = draw_kernel(generator), draw_points(generator, n, d)
    weights, direction = generator.normal(size=(n, n)), 1e-6 * generator.normal(size=(n, d))
    weights += weights.T.copy()

    def loss(fields, z):
        moved = Points(z, points.tasks, points.groups)
        return np.sum(weights * twins.covariance(Kernel(*fields), moved, moved))

    matrix, squares = weights.copy(), _kernels.squared_distances(points.z, points.z, 1)
    by_fields = _kernels.covariance_gradient(kernel[:-1], squares, points.table, matrix, 2)
    expected = [
        loss(kernel + step, points.z) - loss(kernel - step, points.z) for step in 1e-5 * np.eye(9, 10)
    ]
    assert_allclose(by_fields, np.divide(expected, 2e-5), 1e-6, 1e-6)
    change = loss(kernel, points.z + direction) - loss(kernel, points.z - direction)
    assert_allclose(np.sum(matrix @ points.z * direction), change / 2, 1e-5, 1e-11)


def test_shapes_are_checked():
    table = np.zeros((3, 4))
    with pytest.raises(TypeError):
        _kernels.covariance(Kernel()[:-1], np.zeros((4, 5)), table, table, 1)
    with pytest.raises(IndexError):
        _kernels.covariance(Kernel(), np.zeros((4, 4)), table, table, 1)
