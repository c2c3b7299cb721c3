"""The data sets, how they are split, and how answers on them are scored."""

from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from bench.problems import Problem, Rows

# Each case is a data set with so many training rows for each task.
CASES = {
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
}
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


def draw(rows: Rows, size: int, seed: int) -> Problem:
    """Each class of each task gives its share of the training rows, and at least one."""
    generator, trains = np.random.default_rng(seed), np.zeros(len(rows), bool)
    task_sizes = np.bincount(rows.task)
    for task, label in np.unique(np.c_[rows.task, rows.y], axis=0):
        members = generator.permutation(np.flatnonzero((rows.task == task) & (rows.y == label)))
        count = round(min(size / task_sizes[task], MAX_TRAINING_SHARE) * len(members))
        trains[members[: max(count, 1)]] = True
    train, test = (generator.permutation(np.flatnonzero(side)) for side in (trains, ~trains))
    rows = filled(rows, train)
    return Problem(rows[train], rows[test[:MAX_TEST_ROWS]])


def filled(rows: Rows, known: np.ndarray) -> Rows:
    """Gaps get the median of the `known` rows, or 0 if those have none."""
    medians = np.ma.median(np.ma.masked_invalid(rows.X[known]), axis=0).filled(0)
    return Rows(np.where(np.isnan(rows.X), medians, rows.X), rows.y, rows.task)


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
