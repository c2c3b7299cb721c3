"""Timing calls side by side in one process."""

import time
from collections.abc import Callable
from statistics import median
from typing import Any

# Each library has its own pool, whose idle threads spin for a while before they sleep.
SETTLE_SECONDS = 0.4


def alternate(calls: dict[str, Callable[[], Any]], repeats: int) -> tuple[dict[str, float], dict[str, Any]]:
    """Each call's median seconds, and its answer from a first, untimed call."""
    answers = {name: call() for name, call in calls.items()}
    seconds = {name: [] for name in calls}
    for _ in range(repeats):
        for name, call in calls.items():
            time.sleep(SETTLE_SECONDS)
            start = time.perf_counter()
            call()
            seconds[name].append(time.perf_counter() - start)
    return {name: median(times) for name, times in seconds.items()}, answers
