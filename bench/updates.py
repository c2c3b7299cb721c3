"""What searching, growing and grouping cost and gain: the CV class, partial_fit, add_task and task_groups."""

from collections.abc import Callable
from functools import partial
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np
from sklearn.base import clone

from mtlmnn import MultiTaskLMNNClassifier, MultiTaskLMNNClassifierCV

from . import problems, report
from .problems import Rows


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = perf_counter()
    result = call()
    return perf_counter() - start, result


def error(model: Any, test: Rows) -> float:
    return 100 * (1 - model.score(test.X, test.y, task=test.task))


def fit(model: Any, rows: Rows) -> Any:
    return clone(model).fit(rows.X, rows.y, task=rows.task)


def in_batches(rows: Rows) -> Any:
    model = MultiTaskLMNNClassifier()
    for batch in np.array_split(np.arange(len(rows)), 10):
        model.partial_fit(rows.X[batch], rows.y[batch], task=rows.task[batch])
    return model


def isolet_costs(splits: int) -> list[list[str]]:
    ways = {
        "one fit": partial(fit, MultiTaskLMNNClassifier()),
        "ten calls of `partial_fit`": in_batches,
        "`MultiTaskLMNNClassifierCV`": partial(fit, MultiTaskLMNNClassifierCV()),
    }
    seconds, errors = np.zeros((2, splits, len(ways)))
    for seed in range(splits):
        problem = problems.load("isolet-tasks", seed=seed)
        for number, way in enumerate(ways.values()):
            seconds[seed, number], model = timed(partial(way, problem.train))
            errors[seed, number] = error(model, problem.test)
    columns = zip(
        ways, np.median(seconds, 0), np.median(seconds / seconds[:, :1], 0), errors.mean(0), strict=True
    )
    return [[name, f"{time:.2f}", f"{ratio:.1f}", f"{mean:.2f}"] for name, time, ratio, mean in columns]


def adding_costs() -> list[list[str]]:
    table = []
    for n_tasks in (5, 50):
        rows = problems.generate(1000 * (n_tasks + 1), 50, n_tasks + 1).train
        model, new = fit(MultiTaskLMNNClassifier(), rows[rows.task > 0]), rows[rows.task == 0]
        times = [timed(partial(model.add_task, new.X, new.y, task=name))[0] for name in range(1000, 1005)]
        table.append([str(n_tasks), f"{median(times):.3f}"])
    return table


def two_kinds_of_sensor(rows_per_task: int, rng: np.random.Generator) -> Rows:
    """Twelve tasks. The class shows in columns 0 and 1 for the first six, and in 2 and 3 for the others."""
    task = np.repeat(np.arange(12), rows_per_task)
    y = np.arange(len(task)) % 4
    X = rng.normal(size=(len(task), 12))
    for bit in (0, 1):
        X[np.arange(len(task)), 2 * (task >= 6) + bit] = (
            2 * (y >> bit & 1) - 1 + rng.normal(0, 0.4, len(task))
        )
    return Rows(X, y, task)


def grouping_gain(splits: int) -> list[list[str]]:
    choices = {
        "no groups": None,
        "the true groups": {"first": range(6), "second": range(6, 12)},
        "wrong groups": {"even": range(0, 12, 2), "odd": range(1, 12, 2)},
    }
    errors = np.zeros((splits, len(choices)))
    for seed in range(splits):
        rng = np.random.default_rng(seed)
        train, test = two_kinds_of_sensor(16, rng), two_kinds_of_sensor(400, rng)
        errors[seed] = [
            error(fit(MultiTaskLMNNClassifier(task_groups=g), train), test) for g in choices.values()
        ]
    spread = errors.std(axis=0, ddof=1) / np.sqrt(splits)
    return [
        [name, f"{m:.1f} ± {s:.1f}"] for name, m, s in zip(choices, errors.mean(axis=0), spread, strict=True)
    ]


def main() -> None:
    parser = report.command_parser("updates", __doc__)
    parser.add_argument("--splits", type=int, default=5)
    arguments = parser.parse_args()
    tables = {
        "Isolet's five tasks": (["", "Seconds", "Single fits", "Error, %"], isolet_costs(arguments.splits)),
        "Adding a task of 1,000 rows": (["Tasks of that size so far", "Seconds"], adding_costs()),
        "Twelve tasks of two kinds, 16 rows each": (["task_groups", "Error, %"], grouping_gain(10)),
    }
    sections = [report.table(title, header, rows) for title, (header, rows) in tables.items()]
    report.publish(arguments.output, "updates", tables, sections)


if __name__ == "__main__":
    main()
