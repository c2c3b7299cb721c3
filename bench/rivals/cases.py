"""The data sets, how they are split, and how answers on them are scored."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from bench.problems import Problem, Rows


class Case(NamedTuple):
    """A data set with so many training rows for each task. With `new`, a third of the tasks only test."""

    name: str
    size: int
    new: bool = False

    def __str__(self) -> str:
        return f"{self.name} {self.size}" + " new" * self.new


SIZES = {
    "heart": (25, 80),
    "landmine": (40, 100),
    "school": (15,),
    "sentiment": (100, 400),
    "gas": (20, 80),
    "wisdm": (15, 60),
    "office": (30, 100),
    "isolet": (104, 416),
    "letter": (2000,),
    "banking": (770,),
    "clinc": (150,),
    "birdstrike": (40,),
    "crash": (300, 3000),
    "emg": (21,),
    "flights": (150, 2000),
    "jobs": (100,),
    "omniglot": (120,),
    "vote": (20,),
}
CASES = [Case(name, size) for name, sizes in SIZES.items() for size in sizes]
CASES += [Case("emg", 60, new=True), Case("vote", 40, new=True)]
# Standardising these would only raise their noise.
ONE_UNIT = ("office", "isolet", "banking", "clinc", "emg", "omniglot")
MAX_TRAINING_SHARE = 0.7
MAX_TEST_ROWS = 4000
PASS_MARK = 20  # of the school data's exam
ISOLET_COMPONENTS = 169
N_BINS = 10


def read(folder: Path, name: str) -> Rows:
    """With classes and tasks numbered from 0. Gaps stay."""
    with np.load(folder / f"{name}.npz") as arrays:
        X, y = arrays["X"].astype(np.float64), arrays["y"]
        task = arrays.get("task", np.zeros(len(y)))
    if name == "school":
        y = y >= PASS_MARK
    elif name == "office":
        X = np.sqrt(X / X.sum(axis=1, keepdims=True))
    elif name == "isolet":
        X = X @ np.linalg.eigh(np.cov(X, rowvar=False)).eigenvectors[:, -ISOLET_COMPONENTS:]
    return Rows(X, *(np.searchsorted(np.unique(own), own) for own in (y, task)))


def categorical_columns(folder: Path, name: str) -> list[int]:
    """The positions of the columns whose numbers are codes for categories."""
    with np.load(folder / f"{name}.npz") as arrays:
        return np.flatnonzero(arrays.get("categorical", [])).tolist()


def as_frame(rows: Rows, categorical: list[int]) -> pd.DataFrame:
    """The table as a user would have it: with its gaps, its categories as text, and the task as a column."""
    frame = pd.DataFrame(rows.X)
    for column in categorical:
        frame[column] = frame[column].map("c{:.0f}".format, na_action="ignore")
    return frame.add_prefix("x").assign(task=rows.task)


def split(rows: Rows, size: int, seed: int, new: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the training and test rows. Each class of each task gives its share, and at least one.

    With `new`, any three seeds in a row hold out each task once.
    """
    generator, trains = np.random.default_rng(seed), np.zeros(len(rows), bool)
    task_sizes = np.bincount(rows.task)
    for task, label in np.unique(np.c_[rows.task, rows.y], axis=0):
        members = generator.permutation(np.flatnonzero((rows.task == task) & (rows.y == label)))
        count = round(min(size / task_sizes[task], MAX_TRAINING_SHARE) * len(members))
        trains[members[: max(count, 1)]] = True
    tests = ~trains
    if new:
        tasks = np.random.default_rng(seed // 3).permutation(len(task_sizes))
        tests = np.isin(rows.task, tasks[seed % 3 :: 3])
    train, test = (generator.permutation(np.flatnonzero(side)) for side in (trains & ~tests, tests))
    return train, test[:MAX_TEST_ROWS]


def draw(rows: Rows, size: int, seed: int) -> Problem:
    """The rows of a `split`, with their gaps filled in."""
    train, test = split(rows, size, seed)
    rows = Rows(filled(rows.X, train), rows.y, rows.task)
    return Problem(rows[train], rows[test])


def filled(X: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Gaps get the median of the `known` rows, or 0 if those have none."""
    return np.where(np.isnan(X), np.ma.median(np.ma.masked_invalid(X[known]), axis=0).filled(0), X)


def loss(scores: np.ndarray, y: np.ndarray) -> float:
    """The error in %, or for two classes 100 (1 - AUC)."""
    if scores.shape[1] > 2:
        return 100 * float(np.mean(scores.argmax(axis=1) != y))
    return 100 * (1 - float(roc_auc_score(y, scores[:, 1] - scores[:, 0])))


def loss_within_tasks(scores: np.ndarray, test: Rows) -> float:
    """The mean of `loss` over the tasks that have test rows of two classes, by their sizes."""
    tasks = [test.task == task for task in np.unique(test.task) if np.ptp(test.y[test.task == task])]
    return float(np.average([loss(scores[own], test.y[own]) for own in tasks], weights=np.sum(tasks, axis=1)))


def calibration(probabilities: np.ndarray, train: Rows, test: Rows) -> dict[str, float]:
    """In %: the top label's calibration error, what chance alone would make of it, and two Brier scores."""
    confidence, truth = probabilities.max(axis=1), np.eye(probabilities.shape[1])[test.y]
    bins = np.minimum(N_BINS * confidence, N_BINS - 1).astype(int)

    def error(right: np.ndarray) -> float:
        return 100 * np.abs(np.bincount(bins, confidence - right)).sum() / len(right)

    draws = np.random.default_rng(0).random((200, len(test))) < confidence
    base_rate = np.bincount(train.y, minlength=truth.shape[1]) / len(train)
    return {
        "calibration error": error(probabilities.argmax(axis=1) == test.y),
        "if calibrated": float(np.mean([error(right) for right in draws])),
        "brier": 100 * np.square(probabilities - truth).sum(axis=1).mean(),
        "base rate brier": 100 * np.square(base_rate - truth).sum(axis=1).mean(),
    }
