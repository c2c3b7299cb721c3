"""The Gaussian process against scikit-learn's, against dense algebra, and against finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal, norm
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, DotProduct, Matern, WhiteKernel

import awkward
import twins
from mtlmnn._data.dataset import Dataset
from mtlmnn._data.reading import read_labels, read_tasks
from mtlmnn._metric.rows import StoredRows
from mtlmnn._regression.columns import ColumnMaps
from mtlmnn._regression.kernel import Points
from mtlmnn._regression.learning import Likelihood, Settings
from mtlmnn._regression.posterior import Block, Posterior
from mtlmnn._regression.rows import TrainingRows
from mtlmnn._regression.warp import Warp


def draw(generator, n, n_tasks=3, groups=None):
    """Rows of three skewed columns and a bundle of two, and random settings."""
    X = np.c_[generator.lognormal(size=(n, 3)), np.eye(2)[np.arange(n) % 2]]
    tasks = read_tasks(np.arange(n) % n_tasks, n)
    labels = read_labels(generator.normal(size=n), tasks, n, are_amounts=True)
    maps = ColumnMaps.fit(Dataset(X, labels), np.array([2]), 1)
    vector = np.r_[generator.normal(size=14) / 2, generator.random(3)]
    return TrainingRows(StoredRows((X,)), labels, groups), Settings(maps, vector)


def everyone(task, n):
    return [(task, np.arange(n))]


def dense(settings, train, rows, factors):
    points = train.points(rows, settings.column_map)
    noises = settings.kernel.noises(points, factors)
    return twins.covariance(settings.kernel, points, points) + np.diag(noises)


def held_out_by_refits(covariance, y, subjects):
    residuals, variances = np.empty((2, len(y)))
    for subject in np.unique(subjects):
        out, kept = subjects == subject, subjects != subject
        shares = np.linalg.solve(covariance[kept][:, kept], covariance[kept][:, out]).T
        residuals[out] = y[out] - shares @ y[kept]
        variances[out] = np.diag(covariance[out][:, out] - shares @ covariance[kept][:, out])
    return residuals, variances


@awkward.examples(10)
@given(awkward.generators)
def test_one_task_agrees_with_scikit_learn(generator):
    (train, settings), rows = draw(generator, 60, n_tasks=1), np.arange(60)
    k, column_map, queries = settings.kernel, settings.column_map, generator.lognormal(size=(20, 5))
    kernel = (
        (k.curve + k.task_curve) * Matern((3 / k.rate) ** 0.5, nu=1.5)
        + (k.slopes + k.task_slopes) * DotProduct(0)
        + k.near * RBF((2 * k.near_rate) ** -0.5)
        + (1 + k.task_intercept)
        + WhiteKernel(k.noise)
    )
    theirs = GaussianProcessRegressor(kernel, alpha=0, optimizer=None)
    with np.errstate(divide="ignore"):  # it takes the logarithm of the dot product's offset
        theirs.fit(column_map(train.stored.whole()), train.y)
    prior = Posterior(train, column_map, k, Block(rows, np.ones(60)), True)
    means, variances = prior.solved_exactly(train.y, rows, 1)[0].predict(queries, everyone(0, 20), True, 1)
    assert_allclose([means, variances**0.5], theirs.predict(column_map(queries), return_std=True), 1e-5, 1e-6)
    loss, _ = Likelihood(train, settings.maps, [rows], train.y, np.ones(60), None, 1).loss(settings)
    assert_allclose(loss + 30 * np.log(2 * np.pi), -theirs.log_marginal_likelihood_value_, 1e-6)


@awkward.examples(10)
@given(awkward.generators, st.booleans())
def test_the_loss_is_as_defined_and_its_gradient_that_of_finite_differences(generator, holds_out):
    subjects, factors = generator.integers(25, size=50), 0.5 + generator.random(50)
    (train, settings), blocks = draw(generator, 50, groups=subjects), np.split(np.arange(50), [30])
    likelihood = Likelihood(
        train, settings.maps, blocks, train.y, factors, subjects if holds_out else None, 2
    )
    (loss, gradient), expected = likelihood.loss(settings), 0
    for rows in blocks:
        covariance, y = dense(settings, train, rows, factors[rows]), train.y[rows]
        if holds_out:
            residuals, variances = held_out_by_refits(covariance, y, subjects[rows])
            weights = np.bincount(subjects[rows])[subjects[rows]] ** -0.5
            expected -= weights @ (norm.logpdf(residuals, 0, variances**0.5) - norm.logpdf(0))
        else:
            expected -= multivariate_normal(cov=covariance).logpdf(y) - len(y) * norm.logpdf(0)
    assert_allclose(loss, expected, 1e-9)

    def moved(step):
        return likelihood.loss(Settings(settings.maps, settings.vector + step))[0]

    assert_allclose(gradient, [(moved(step) - moved(-step)) / 2e-5 for step in 1e-5 * np.eye(17)], 1e-5, 1e-6)


@awkward.examples(10)
@given(awkward.generators)
def test_an_added_task_is_conditioned_exactly(generator):
    (train, settings), factors, rows = draw(generator, 60), 0.5 + generator.random(60), np.arange(60)
    old, new, X = rows[train.tasks < 2], rows[train.tasks == 2], generator.lognormal(size=(9, 5))
    prior = Posterior(train, settings.column_map, settings.kernel, Block(old, factors[old]), True)
    grown, _ = prior.solved_exactly(train.y, rows, 1)[0].extended(
        [Block(new, factors[new])], train.y, rows, 1
    )
    whole, _ = replace(prior, landmarks=Block(rows, factors), cache=type(prior.cache)()).solved_exactly(
        train.y, rows, 1
    )
    assert_allclose(*(posterior.predict(X, everyone(2, 9), True, 1) for posterior in (grown, whole)), 1e-8)


@awkward.examples(10)
@given(awkward.generators)
def test_blocks_give_the_partially_independent_conditional(generator):
    (train, settings), factors, rows = draw(generator, 90), 0.5 + generator.random(90), np.arange(90)
    kernel, subjects, parts = settings.kernel, rows // 6 * 3 + train.tasks, [rows[t::3] for t in range(3)]
    landmarks = Block(rows[:12], np.full(12, 0.01))
    prior = Posterior(train, settings.column_map, kernel, landmarks, False)
    posterior, held = prior.solved_in_blocks(
        [Block(own, factors[own]) for own in parts], train.y, subjects, 2
    )

    points, X = train.points(rows, settings.column_map), generator.lognormal(size=(9, 5))
    queries, marks = Points(settings.column_map(X), 1), Points(points.z[:12])
    among = twins.covariance(kernel, marks, marks) + np.diag(kernel.noises(marks, 0.01))

    def approximated(left):
        low_rank = twins.covariance(kernel, left, marks) @ np.linalg.solve(
            among, twins.covariance(kernel, marks, points)
        )
        return np.where(
            left.table[1][:, None] == train.tasks, twins.covariance(kernel, left, points), low_rank
        )

    covariance = approximated(points) + np.diag(kernel.noises(points, factors))
    expected = approximated(queries) @ np.linalg.solve(covariance, train.y)
    assert_allclose(posterior.predict(X, everyone(1, 9), False, 1)[0], expected, 1e-6, 1e-8)
    assert_allclose(
        held.residuals, held_out_by_refits(covariance, train.y, subjects)[0][held.rows], 1e-6, 1e-8
    )


@awkward.examples(20)
@given(awkward.generators, st.integers(1, 40), st.booleans())
def test_a_partition_has_each_row_once_and_keeps_small_tasks_whole(generator, n_tasks, are_equal):
    train, settings = draw(generator, 300, n_tasks)
    train = replace(train, stored=StoredRows((train.stored.whole() * (not are_equal),)))
    blocks = train.partition(np.arange(300), settings.column_map, 20, 1)
    assert_array_equal(np.sort(np.concatenate(blocks)), np.arange(300))
    assert max(map(len, blocks)) <= 30
    n_blocks = np.bincount(np.concatenate([np.unique(train.tasks[rows]) for rows in blocks]))
    assert (n_blocks[train.labels.sizes <= 20] == 1).all()


@pytest.mark.parametrize("sign", [1, -1])
def test_warps_standardise_rise_and_can_be_undone(sign):
    y = sign * np.random.default_rng(0).lognormal(size=500)
    for warp in Warp.candidates(y):
        warped, beyond = warp.apply(y), np.array([y.min() - 50, y.max() + 50])
        assert_allclose([warped.mean(), warped.std()], [0, 1], atol=1e-9)
        assert_array_equal(np.argsort(warped), np.argsort(y))
        assert_allclose(warp.mean(warp.apply(np.r_[y, beyond])), np.r_[y, beyond], atol=1e-6)
    assert np.corrcoef(warped, sign * np.log(sign * y))[0, 1] > 0.99
