"""Validation rows are a fair sample, and rows that belong together stay on one side."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.model_selection import KFold

import awkward
import samples
from mtlmnn import MultiTaskLMNNClassifier, MultiTaskLMNNClassifierCV
from mtlmnn._data.reading import read_dataset
from mtlmnn._metric import subjects as finder
from mtlmnn._splits.sampling import subsample
from mtlmnn._splits.splitter import Split, deal


def read(X, y, task=None):
    return read_dataset(MultiTaskLMNNClassifier(), X, y, task, reset=True, keep_sparse=True)


def labels_of(y, task=None):
    return read(np.zeros((len(y), 1)), y, task).labels


def subjects_in(X, y, task=None, groups=None):
    data = read(X, y, task)
    return finder.find_subjects(data.X, data.labels, groups, 1)


def share_together(subjects, who):
    """Of the pairs of rows of one person."""
    same = (who[:, None] == who) & ~np.eye(len(who), dtype=bool)
    return (subjects[:, None] == subjects)[same].mean()


@awkward.examples(40)
@given(awkward.generators, st.integers(2, 6), st.integers(2, 7))
def test_folds_hold_each_subject_once_and_each_class_evenly(generator, n_classes, n_folds):
    classes = np.repeat(np.arange(n_classes), generator.integers(4, 12, n_classes))
    who = generator.permutation(np.repeat(np.arange(len(classes)), generator.integers(1, 5, len(classes))))
    masks = np.array(deal(labels_of(classes[who]), who, 1 / n_folds, n_folds, 0))
    assert (len(masks), set(masks.sum(axis=0))) == (n_folds, {1})
    for mask in masks:
        assert not set(who[mask]) & set(who[~mask])
        held = np.bincount(classes[np.unique(who[mask])], minlength=n_classes)
        assert np.abs(held - np.bincount(classes) / n_folds).max() < 1


def test_every_row_is_as_likely_to_be_held_out_whatever_its_task_holds():
    y, task = np.array([0, 0, 0, 0, 0, 0, 1, 1, 1, 2]), np.array([0, 0, 1, 1, 2, 3, 0, 3, 3, 3])
    masks = np.array([deal(labels_of(y, task), np.arange(10), 0.3, 1, seed)[0] for seed in range(1000)])
    assert_allclose(masks.mean(axis=0), 0.3, atol=0.05)
    # Two rows of one class leave together as often within a task as across tasks.
    assert abs(masks[:, [0, 1]].all(axis=1).mean() - masks[:, [0, 2]].all(axis=1).mean()) < 0.03


@awkward.examples(10)
@given(awkward.generators, st.sampled_from([1, 30, 3000]))
def test_a_sample_is_weighed_back_to_the_whole(generator, n_small_tasks):
    task = np.r_[np.zeros(6000, int), 1 + generator.integers(n_small_tasks, size=24_000)]
    y = np.where(generator.random(30_000) < 0.002, 2, generator.random(30_000) < 0.04)
    split = Split.holding_out(labels_of(y, task), generator.random(30_000) < 0.3)
    sample = subsample(split, 4000, 1500)
    held = sample.validation
    assert len(sample.train.rows) < 5000 and 1000 < len(held.rows) < 2500
    for values in (y == 1, task == 0):
        found = np.average(values[held.rows], weights=held.weights)
        assert found == pytest.approx(values[split.validation.rows].mean(), rel=0.35)
    assert 0 < np.average(y[held.rows] == 2, weights=held.weights) < 0.006


@pytest.mark.parametrize(("repeats", "d", "noise"), [(2, 8, 0.1), (5, 8, 0.15), (20, 8, 0.1), (4, 60, 0.3)])
@pytest.mark.parametrize("batch", [2000, 50])
def test_near_copies_are_found_in_any_order_task_and_units(repeats, d, noise, batch, monkeypatch):
    monkeypatch.setattr(finder, "_BATCH_ROWS", batch)
    X, y, who = samples.repeated_measures(0, 60, repeats, d, noise)
    subjects = subjects_in(X * np.geomspace(1, 1e5, d), y, np.arange(len(y)) % 3)
    assert share_together(subjects, who) > 0.9
    assert len(set(subjects)) > 50


def test_near_copies_are_found_among_sparse_rows():
    generator, who = np.random.default_rng(0), np.arange(2100) // 3
    X = sparse.csr_array(sparse.random(700, 2048, 0.01, random_state=0))[who]
    X.data *= generator.uniform(0.95, 1.05, X.nnz)
    assert share_together(subjects_in(X, who % 2), who) > 0.99


@pytest.mark.parametrize("d", [2, 3, 10, 100])
def test_independent_rows_are_subjects_of_their_own(d):
    X, y, task = samples.tasks(n=400, d=d)
    assert len(set(subjects_in(X, y, task))) > 380


@pytest.mark.parametrize("shift", [0, 100])
def test_tight_classes_are_not_taken_for_near_copies(shift):
    X, y, task = samples.tasks(n=120, n_tasks=4, separation=50)
    assert len(set(subjects_in(X + shift * task[:, None], y, task))) > 110


def test_equal_rows_stay_together_unless_chance_explains_them():
    generator, who = np.random.default_rng(0), np.tile(np.arange(100), 3)
    y, task = generator.integers(2, size=(2, 300))
    assert_array_equal(subjects_in(generator.normal(size=(100, 4))[who], y, task), who)
    assert_array_equal(subjects_in(generator.integers(2, size=(300, 3)), y, task), range(300))


def test_copies_join_groups_but_do_not_chain_them_all():
    X, y, _ = samples.tasks(n=120)
    X[[10, 50, 90]] = X[0]
    assert len(set(subjects_in(X, y, groups=np.arange(120) // 2))) == 57
    assert len(set(subjects_in(X, y, groups=np.arange(120) // 40))) == 3


def test_splits_that_cannot_calibrate_are_refused():
    X, y, _ = samples.tasks(n=90)
    X, y, rows = X[np.argsort(y)], np.sort(y), np.arange(90)
    for cv, given_rows, message in (
        ([(rows, rows)], {}, "also training rows"),
        (None, {"X_val": X[::2], "y_val": y[::2]}, "also training rows"),
        (KFold(3), {}, "sorted by class"),
        ([(rows[10:], rows[:10])], {}, "one class"),
        (None, {"groups": y}, "no rows to validate on"),
        ([], {}, "must be a split"),
    ):
        with pytest.raises(ValueError, match=message):
            MultiTaskLMNNClassifierCV(cv=cv).fit(X, y, **given_rows)
    with pytest.raises(ValueError, match="copies"):
        MultiTaskLMNNClassifierCV(cv=KFold(3)).fit(np.tile(X, (3, 1)), np.tile(y, 3))
