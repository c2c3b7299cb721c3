"""Which rows each split tests on."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..tables.table import InputError
from ..tables.training_table import TrainingTable

_STRETCHES = 20


@dataclass(frozen=True)
class Holdout:
    kind: str  # "rows", "tasks", "groups" or "last rows"
    fraction: float
    tests: list[np.ndarray]  # each split's mask of test rows
    units: np.ndarray  # rows of one unit are taken to be alike, so together they are one piece of evidence


def hold_out(table: TrainingTable, kind: str, fraction: float, splits: int, seed: int | None) -> Holdout:
    random, n_rows = np.random.default_rng(seed), len(table.y)
    task = np.zeros(n_rows, int) if table.task is None else pd.factorize(table.task)[0]
    if kind == "rows":
        units, tests = np.arange(n_rows), [_random_rows(table, fraction, random) for _ in range(splits)]
    elif kind == "last rows":
        place, size = pd.Series(task).groupby(task).cumcount().to_numpy(), np.bincount(task)[task]
        units = task * _STRETCHES + place * _STRETCHES // size
        tests = [place >= np.maximum(np.round((1 - fraction) * size), 1)]
    else:
        units = task if kind == "tasks" else pd.factorize(table.groups)[0]
        if not units.any():
            flag = "--hold-out-tasks" if kind == "tasks" else "--group"
            raise InputError(f"{flag} needs a column with two or more {kind}")
        # Taking turns tests every unit about equally often.
        order = random.permutation(units.max() + 1)
        count = int(np.clip(round(fraction * len(order)), 1, len(order) - 1))
        turns = order.take(np.arange(splits * count), mode="wrap").reshape(splits, count)
        tests = [np.isin(units, turn) for turn in np.unique(np.sort(turns), axis=0)]
    if not all(test.any() for test in tests):
        raise InputError("the classes are too small to spare any rows for testing")
    return Holdout(kind, fraction, tests, units)


def _random_rows(table: TrainingTable, fraction: float, random: np.random.Generator) -> np.ndarray:
    """Draw within each task and class, and leave every class at least one row to train on."""
    groups = pd.DataFrame(
        {"task": 0 if table.task is None else table.task, "y": table.y if table.y.ndim == 1 else 0},
        index=range(len(table.y)),
    )
    test = np.zeros(len(table.y), dtype=bool)
    for rows in groups.groupby(["task", "y"]).indices.values():
        # Rounding at random gives small classes their share on average.
        count = min(int(fraction * len(rows) + random.random()), len(rows) - 1)
        test[random.choice(rows, count, replace=False)] = True
    return test
