"""Equal values are one task or class, whatever their container or unit."""

import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import samples
from mtlmnn import MultiTaskLMNN, MultiTaskLMNNClassifier, MultiTaskSVC, load, save
from mtlmnn._data.containers import as_values
from mtlmnn._data.values import places_in, union

X, Y, TASK = samples.tasks(n=48, n_classes=2)
DAYS = np.array(["2024-01-01", "2024-02-01"], "datetime64[D]")
DATES = {
    "days": lambda days: days,
    "ns": lambda days: days.astype("datetime64[ns]"),
    "pandas us": lambda days: pd.Series(days).dt.as_unit("us"),
    "pandas zoned": lambda days: pd.Series(days).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
    "categories": lambda days: pd.Categorical(days.astype("datetime64[ns]")),
    "date": lambda days: days.tolist(),
    "datetime": lambda days: days.astype("datetime64[s]").tolist(),
    "mixed": lambda days: [pd.Timestamp(day) if at % 2 else day.item() for at, day in enumerate(days)],
    "polars": lambda days: pl.Series(days.tolist()),
    "polars zoned": lambda days: (
        pl.Series(days.astype("datetime64[ms]"))
        .dt.replace_time_zone("UTC")
        .dt.convert_time_zone("Asia/Tokyo")
    ),
    "arrow ns": lambda days: pa.array(days.astype("datetime64[ns]")),
}


@pytest.mark.parametrize("fitted", DATES.values(), ids=DATES)
def test_a_date_is_one_task_and_one_class_in_any_form(fitted):
    model = MultiTaskLMNNClassifier(n_voters=1).fit(X, fitted(DAYS[Y]), task=fitted(DAYS[TASK]))
    svc = MultiTaskSVC().fit(X, fitted(DAYS[Y]), task=fitted(DAYS[TASK]))
    svc_score = MultiTaskSVC().fit(X, Y, task=TASK).score(X, Y, task=TASK)
    for form in DATES.values():
        assert model.score(X, form(DAYS[Y]), task=form(DAYS[TASK])) == 1
        assert svc.score(X, form(DAYS[Y]), task=form(DAYS[TASK])) == svc_score
        assert_array_equal(model.get_components(form(DAYS)[1]), model.get_components(model.tasks_[1]))
        with pytest.raises(ValueError, match="exists already"):
            model.add_task(X, Y, task=form(DAYS)[0])
    for form in DATES.values():
        model.partial_fit(X[:8], form(DAYS[Y[:8]]), task=form(DAYS[TASK[:8]]))
    assert (len(model.tasks_), len(model.classes_)) == (2, 2)


@pytest.mark.parametrize("unit", ["D", "us", "ns"])
def test_settings_and_attributes_find_a_date_in_any_form(unit, tmp_path):
    first, second = datetime.date(2024, 1, 1), pd.Timestamp("2024-02-01")
    model = MultiTaskLMNN(gamma={first: np.inf, second: 1.0}, task_groups={"late": [DAYS[1]]})
    save(model.fit(X, Y, task=DAYS.astype(f"datetime64[{unit}]")[TASK]), tmp_path / "model.npz")
    plain = MultiTaskLMNN(gamma={0: np.inf, 1: 1.0}, task_groups={"late": [1]}).fit(X, Y, task=TASK)
    for restored in (model, load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        assert [pd.Timestamp(name) for name in restored.task_classes_] == list(pd.to_datetime(DAYS))
        for name in (second, second.date(), DAYS[1], restored.tasks_[1], restored.tasks_.tolist()[1]):
            assert name in restored.task_classes_
            assert restored.task_classes_.get(name).tolist() == [0, 1]
            assert_array_equal(restored.task_metrics_[name], plain.task_metrics_[1])
            assert_array_equal(restored.get_components(name), plain.get_components(1))
        assert restored.task_classes_.get(datetime.date(2024, 3, 1)) is None


def test_durations_and_single_nanoseconds():
    model = MultiTaskLMNN().fit(X, Y, task=(1 + TASK).astype("timedelta64[h]").astype("timedelta64[ns]"))
    assert_array_equal(*map(model.get_components, (datetime.timedelta(hours=2), model.tasks_[1])))
    assert list(MultiTaskLMNN().fit(X, Y, task=TASK.astype("timedelta64[M]")).task_classes_) == [0, 1]
    close = np.datetime64("2024-01-01", "ns") + TASK.astype("timedelta64[ns]")
    assert (
        len(
            MultiTaskLMNN()
            .fit(X, Y, task=close)
            .add_task(X, Y, task=close.max() + np.timedelta64(1, "ns"))
            .task_classes_
        )
        == 3
    )


def test_a_date_past_the_range_of_nanoseconds_joins_those_within():
    dates = union([np.array(["2024-01-01"], "datetime64[ns]"), np.array(["9999-12-31"], "datetime64[s]")])
    assert [pd.Timestamp(date).year for date in dates] == [2024, 9999]


def containers_of(numbers):
    found = [numbers, np.array(numbers, object)]
    found += [np.array(numbers, dtype) for dtype in (np.int64, np.uint64) if fits(numbers, np.iinfo(dtype))]
    return found + [np.array(numbers, float)] * all(float(number) == number for number in numbers)


def fits(numbers, limits):
    return limits.min <= min(numbers) and max(numbers) <= limits.max


WHOLE = st.lists(
    st.builds(int.__add__, st.sampled_from([0, 2**53, 2**60, 2**63, 2**64, -(2**63)]), st.integers(-2, 2)),
    min_size=1,
    max_size=4,
)


@settings(derandomize=True, database=None)
@given(WHOLE, WHOLE)
def test_whole_numbers_never_merge_or_part(first, second):
    wanted = sorted({*first, *second})
    for one in map(as_values, containers_of(first)):
        for other in map(as_values, containers_of(second)):
            joined = union([one, other])
            assert joined.tolist() == wanted
            assert places_in(joined, other).tolist() == list(map(wanted.index, second))


def test_long_tasks_of_unlike_types_stay_whole_through_batches():
    model = MultiTaskLMNN().partial_fit(X, Y, task=2**60 + TASK)
    model.partial_fit(X, Y, task=(2**60 + 1 + TASK).astype(np.uint64)).add_task(X, Y, task=2.0**70)
    assert model.tasks_.tolist() == [2**60, 2**60 + 1, 2**60 + 2, 2**70]


def test_values_of_unlike_types_are_sorted_by_type():
    names = [2, 10, datetime.date(2024, 1, 1), "north"]
    assert MultiTaskLMNN().fit(X, Y, task=names[::-1] * 12).tasks_.tolist() == names
    with pytest.raises(ValueError, match="can be sorted"):
        MultiTaskLMNN().fit(X, Y, task=[object(), object()] * 24)
