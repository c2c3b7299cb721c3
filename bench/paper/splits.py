"""The rows that each experiment trains, validates and tests on."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bench import problems
from bench.problems import Rows

TARGET_GROUP = 5
TEST_ROWS_PER_CLASS = 12


@dataclass(frozen=True)
class Split:
    train: Rows
    validation: Rows | None  # None where nothing is tuned
    test: Rows
    pooled: bool = False
    voters: tuple[int, ...] = (3,)
    unlike_columns: bool = False  # nets and SVMs standardise these

    @property
    def known(self) -> Rows:
        """The training and validation rows, against which test rows are classified."""
        if self.validation is None:
            return self.train
        a, b = self.train, self.validation
        task = None if a.task is None else np.concatenate([a.task, b.task])
        return Rows(np.concatenate([a.X, b.X]), np.concatenate([a.y, b.y]), task)


@dataclass(frozen=True)
class Outcome:
    errors: list[float]  # each task's test error in %
    chosen: dict[str, Any]


def make_split(experiment: str, seed: int, data: Path | None) -> Split:
    """`experiment` is table3 to table6, figure3-PERCENT or curve-ROWS."""
    rng = np.random.default_rng(seed)
    kind, _, amount = experiment.partition("-")
    if kind == "table6":
        coil = problems.load("coil", data)
        validation, train = np.split(rng.permutation(len(coil.train)), [len(coil.train) // 5])
        return Split(coil.train[train], coil.train[validation], coil.test, voters=(1, 3), unlike_columns=True)

    rows = problems.all_rows("isolet-tasks")
    if kind == "curve":
        rank = _shuffled_rank(rows.task * 100 + rows.y, rng)[0] - TEST_ROWS_PER_CLASS
        return Split(rows[(rank >= 0) & (rank < int(amount))], None, rows[rank < 0])
    if kind == "table5":
        rows = _ten_letters_a_task(rows, rng)
    rank, size = _shuffled_rank(rows.task, rng)
    percentile = 100 * rank // size
    if kind == "figure3":
        target = rows.task == TARGET_GROUP
        labelled = percentile < np.where(target, int(amount), 80)
        return Split(rows[labelled], None, rows[target & (percentile >= 80)], pooled=True)
    train, validation, test = (rows[np.digitize(percentile, [60, 80]) == part] for part in range(3))
    return Split(train, validation, test, pooled=kind == "table4")


def _shuffled_rank(groups: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each row's place in a random order of its group, and the size of that group."""
    rank, size = np.empty((2, len(groups)), dtype=np.int64)
    for group in np.unique(groups):
        members = np.flatnonzero(groups == group)
        rank[members], size[members] = rng.permutation(len(members)), len(members)
    return rank, size


def _ten_letters_a_task(rows: Rows, rng: np.random.Generator) -> Rows:
    keep = np.zeros(len(rows), dtype=bool)
    for task in np.unique(rows.task):
        keep |= (rows.task == task) & np.isin(rows.y, rng.choice(np.unique(rows.y), 10, replace=False))
    return rows[keep]
