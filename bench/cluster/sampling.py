"""What a classifier loses by keeping a sample of its rows, and whether a metric from all would help."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import dask.array as da

from bench import problems, report
from bench.report import table
from mtlmnn import MultiTaskLMNNClassifier, MultiTaskLMNNClassifierCV
from mtlmnn._base.base import fitted_model
from mtlmnn._utils.cache import Cache

PROBLEMS = ("generated-1000000x50x8", "letter", "isolet-tasks")
SHARES = (4, 16)
TEST_ROWS = 30_000
Result = dict[str, Any]


def measure(name: str, data: Path | None) -> Result:
    if size := problems.GENERATED.fullmatch(name):
        problem = problems.generate(*map(int, size.groups("1")), n_test=TEST_ROWS)
    else:
        problem = problems.load(name, data)
    train, test = problem.train, problem.test
    X, y, task = (
        own
        if own is None
        else da.from_array(own, {0: len(train) // 8, **dict.fromkeys(range(1, own.ndim), -1)})
        for own in (train.X, train.y, train.task)
    )

    def error(model: Any) -> float:
        return 100 * (1 - model.score(test.X, test.y, task=test.task))

    result: Result = {}
    for kind in (MultiTaskLMNNClassifier, MultiTaskLMNNClassifierCV):
        report.progress(f"{name}: {kind.__name__}")
        whole = kind(copy_X=False).fit(train.X, train.y, task=train.task)
        errors = result[kind.__name__] = {"all rows": error(whole)}
        for share in SHARES:
            model = kind(max_fetched_rows=len(train) // share).fit(X, y, task=task)
            errors[f"1 in {share}"] = error(model)
        if kind is MultiTaskLMNNClassifier:
            # The old cache holds the rows as the sample's metric mapped them.
            metric = fitted_model(whole).metric
            vars(model)["_model"] = replace(fitted_model(model), metric=metric, cache=Cache())
            errors[f"1 in {share}, under the metric of all"] = error(model)
    return result


def section(results: dict[str, Result]) -> str:
    header = list(next(iter(results.values()))["MultiTaskLMNNClassifier"])
    rows = [
        [name, kind, *(report.cell(errors.get(column), ".2f") for column in header)]
        for name, result in results.items()
        for kind, errors in result.items()
    ]
    return table("Test error, %, by the rows that are kept", ["Problem", "Class", *header], rows)
