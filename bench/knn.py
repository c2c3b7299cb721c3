"""One nearest-neighbour rule for every learned map, whichever library learned it."""

from collections.abc import Mapping, Sequence

import numpy as np

import mtlmnn
from bench.problems import Rows

Maps = Mapping[int, np.ndarray]  # task -> A, which takes rows X to X @ A


def vote(labels: np.ndarray) -> np.ndarray:
    """Each row's commonest label. Neighbours come nearest first, and the nearest breaks a tie."""
    support = (labels[:, :, None] == labels[:, None, :]).sum(axis=2)
    return labels[np.arange(len(labels)), support.argmax(axis=1)]


def percent_wrong(predicted: np.ndarray, truth: np.ndarray) -> float:
    return 100 * float(np.mean(predicted != truth))


def task_errors(
    maps: Maps, reference: Rows, queries: Rows, voters: Sequence[int] = (3,), pooled: bool = False
) -> np.ndarray:
    """Errors in %: a row for each number of voters, and a column for each task of the queries."""
    own_rows = reference.by_task()
    errors = []
    for task, asked in queries.by_task().items():
        known = reference if pooled else own_rows[task]
        _, nearest = mtlmnn.kneighbors(known.X @ maps[task], asked.X @ maps[task], max(voters))
        errors.append([percent_wrong(vote(known.y[nearest[:, :k]]), asked.y) for k in voters])
    return np.transpose(errors)


def prediction_errors(predicted: np.ndarray, truth: Rows) -> list[float]:
    """Each task's error in %, for predictions of the shape of `truth.y`."""
    guesses = Rows(truth.X, predicted, truth.task).by_task()
    return [percent_wrong(guesses[task].y, rows.y) for task, rows in truth.by_task().items()]
