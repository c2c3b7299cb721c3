"""Faults here would bend every reported figure without failing any run."""

import tracemalloc

import numpy as np
import pytest

from bench import problems
from bench.knn import prediction_errors, vote
from bench.paper.rivals import train_net
from bench.paper.splits import make_split
from bench.peers import worker
from bench.problems import Problem, Rows
from bench.rivals import cases, systems


def test_generating_needs_little_more_memory_than_its_result():
    tracemalloc.start()
    try:
        train = problems.generate(200_000, 50, 10, n_test=10).train
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert train.X.dtype == np.float32
    assert np.bincount(train.task).tolist() == [20_000] * 10
    assert peak < 1.2 * train.X.nbytes


def test_generated_test_rows_do_not_depend_on_the_training_size():
    small, large = problems.load("generated-100x8x2"), problems.load("generated-1000x8x2")
    np.testing.assert_array_equal(small.test.X, large.test.X)


@pytest.mark.parametrize("experiment", ["table3", "table5", "figure3-0", "figure3-80", "curve-40"])
def test_no_test_row_is_known(experiment):
    split = make_split(experiment, 0, None)
    assert not {row.tobytes() for row in split.test.X} & {row.tobytes() for row in split.known.X}


def test_splits_have_the_stated_sizes():
    split = make_split("table3", 0, None)
    assert [len(rows.by_task()[1]) for rows in (split.train, split.validation, split.test)] == [936, 312, 312]
    assert {len(set(rows.y)) for rows in make_split("table5", 0, None).train.by_task().values()} == {10}
    assert list(make_split("figure3-0", 0, None).train.by_task()) == [1, 2, 3, 4]
    assert len(make_split("curve-40", 0, None).train) == 40 * 26 * 5


def test_the_nearest_neighbour_breaks_a_tied_vote():
    assert vote(np.array([[5, 1, 3], [5, 1, 1]])).tolist() == [5, 1]


def test_errors_are_by_task_in_both_layouts():
    X = np.zeros((2, 1))
    assert prediction_errors(np.array([1, 1]), Rows(X, np.array([1, 0]), np.array([7, 3]))) == [100, 0]
    assert prediction_errors(np.ones((2, 2)), Rows(X, np.array([[1, 0], [1, 1]]))) == [0, 50]


def test_the_tasks_of_a_net_train_one_hidden_layer():
    epochs = train_net(problems.generate(600, 8, 2).train.by_task(), penalty=0.1)
    earlier = next(epochs)[0].coefs_[0].copy()
    first, second = next(epochs).values()
    np.testing.assert_array_equal(first.coefs_[0], second.coefs_[0])
    np.testing.assert_array_equal(first.intercepts_[0], second.intercepts_[0])
    assert not np.allclose(first.coefs_[0], earlier)
    assert not np.allclose(first.coefs_[1], second.coefs_[1])


def test_saving_maps_is_not_counted_as_fitting(tmp_path, monkeypatch):
    now = [100.0]
    monkeypatch.setattr(worker.time, "perf_counter", lambda: now[0])

    def slow_read():
        now[0] += 50
        return np.eye(2)

    recorder = worker.Recorder(tmp_path, spacing=1.0)
    now[0] += 2
    assert recorder.save(slow_read) == 2
    now[0] += 3
    assert recorder.save(slow_read) == 5


def test_a_rivals_split_keeps_shares_and_fills_gaps_from_training_rows():
    X = np.where(np.arange(300) % 7, np.arange(300.0), np.nan)[:, None]
    problem = cases.draw(
        Rows(np.c_[X, np.arange(300)], 1 * (np.arange(300) % 50 < 10), np.arange(300) // 100), 20, 0
    )
    train, test = problem.train, problem.test
    assert np.bincount(2 * train.task + train.y).tolist() == [16, 4] * 3
    assert sorted(np.r_[train.X[:, 1], test.X[:, 1]]) == list(range(300))
    assert set(test.X[test.X[:, 1] % 7 == 0, 0]) == {np.median(train.X[train.X[:, 1] % 7 > 0, 0])}


def test_three_splits_for_new_tasks_hold_out_each_task_once_and_whole():
    rows = Rows(np.zeros((140, 1)), np.arange(140) % 2, np.arange(140) // 20)
    splits = [cases.split(rows, 10, seed, new=True) for seed in range(3)]
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(140))
    assert not any(np.isin(rows.task[train], rows.task[test]).any() for train, test in splits)


def test_rivals_get_columns_that_only_the_training_rows_have_shaped():
    rows = Rows(np.array([[1, 5], [3, np.nan], [np.nan, 7], [9, np.nan]]), np.zeros(4), np.zeros(4))
    known, asked = systems.as_numbers(Problem(rows[:2], rows[2:]), [1], has_one_unit=False)
    assert (known.tolist(), asked.tolist()) == ([[-1, 1, 0], [1, 0, 1]], [[0, 0, 0], [7, 0, 1]])
    assert cases.as_frame(rows, [1])["x1"].fillna("gap").tolist() == ["c5", "gap", "c7", "gap"]


def test_knowing_only_base_rates_is_chance_within_tasks():
    test = Rows(np.zeros((20, 1)), np.array([0] * 9 + [1] * 10 + [0]), np.arange(20) // 10)
    scores = np.array([[0.9, 0.1], [0.1, 0.9]])[test.task]
    assert (cases.loss(scores, test.y), cases.loss_within_tasks(scores, test)) == pytest.approx((10, 50))
    assert cases.calibration(scores, test, test)["calibration error"] == pytest.approx(0, abs=1e-9)
    assert cases.calibration(scores.round(), test, test)["calibration error"] == pytest.approx(10)
