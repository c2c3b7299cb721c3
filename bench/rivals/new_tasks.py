"""What a few labels do for a task that the search never saw."""

import copy
from pathlib import Path

import numpy as np
from scipy.stats import sem

from bench import report
from bench.rivals import cases
from mtlmnn import MultiTaskLMNNClassifierCV

# Training rows for each of the other tasks.
SIZES = {"gas": 80, "heart": 80, "wisdm": 15}
LABELS = (2, 10)
N_DRAWS = 3
MIN_TEST_ROWS = 20


def errors_on(folder: Path, name: str, task: int) -> list[float] | None:
    """With no labels, then each number of `LABELS` a class, on the rows that are never labelled."""
    rows = cases.read(folder, name)
    own, others = rows[rows.task == task], rows[rows.task != task]
    others = others[cases.split(others, SIZES[name], 0)[0]]
    if np.maximum(np.bincount(own.y) - LABELS[-1], 0).sum() < MIN_TEST_ROWS:
        return None
    model = MultiTaskLMNNClassifierCV(unseen_task="shared").fit(others.X, others.y, task=others.task)
    errors = []
    for generator in map(np.random.default_rng, range(N_DRAWS)):
        turn = np.empty(len(own), int)
        for label in np.unique(own.y):
            turn[own.y == label] = generator.permutation(np.count_nonzero(own.y == label))
        test, parts = own[turn >= LABELS[-1]], (own[turn < count] for count in LABELS)
        models = [model, *(copy.deepcopy(model).add_task(part.X, part.y, task=task) for part in parts)]
        errors.append([100 * (1 - each.score(test.X, test.y, task=task)) for each in models])
    return np.mean(errors, axis=0).tolist()


def section(results: dict[str, list[list[float]]]) -> str:
    rows = []
    for name, errors in results.items():
        steps = np.diff(errors, axis=1)
        changes = [
            f"{mean:+.1f} ± {error:.1f}" for mean, error in zip(steps.mean(axis=0), sem(steps), strict=True)
        ]
        rows.append([name, len(errors), *(f"{own:.1f}" for own in np.mean(errors, axis=0)), *changes])
    header = ["Data", "Tasks", "No labels", "2 a class", "10 a class", "From 0 to 2", "From 2 to 10"]
    return report.table("A new task", header, rows, "Test error in %, with standard errors over the tasks.")
