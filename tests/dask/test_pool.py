from hypothesis import given, settings
from hypothesis import strategies as st

from mtlmnn._dask.pool import AnchorRange, divide


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.integers(1, 500), min_size=1, max_size=12),
    st.lists(st.integers(1, 8), min_size=1, max_size=9),
)
def test_each_anchor_goes_to_one_worker_and_loads_follow_threads(sizes, threads):
    plan = divide(sizes, threads)
    placed = [(part.task, a) for parts in plan for part in parts for a in range(part.begin, part.end)]
    assert placed == [(task, a) for task, size in enumerate(sizes) for a in range(size)]
    for parts, n_threads in zip(plan, threads, strict=True):
        assert sum(part.end - part.begin for part in parts) <= 1.1 * sum(sizes) * n_threads / sum(threads) + 2


def test_a_task_is_split_only_to_even_the_load():
    assert divide([100, 104], [1, 1]) == [[AnchorRange(0, 0, 100)], [AnchorRange(1, 0, 104)]]
    assert divide([10, 90], [1, 1]) == [
        [AnchorRange(0, 0, 10), AnchorRange(1, 0, 40)],
        [AnchorRange(1, 40, 90)],
    ]
