"""The cost of the search on large data, beside one plain fit."""

import time
from typing import Any

from bench import problems, report
from bench.rivals import cases
from mtlmnn import MultiTaskLMNNClassifier, MultiTaskLMNNClassifierCV


def measure(name: str) -> dict[str, Any]:
    problem, results = problems.load(name), {}
    train, test = problem.train, problem.test
    for label, model in {"plain": MultiTaskLMNNClassifier(), "CV class": MultiTaskLMNNClassifierCV()}.items():
        start = time.perf_counter()
        model.fit(train.X, train.y, task=train.task)
        fitted = time.perf_counter()
        probabilities = model.predict_proba(test.X, task=test.task)
        results[label] = {
            "fit": fitted - start,
            "predict": time.perf_counter() - fitted,
            "loss": cases.loss(probabilities, test.y),
            **cases.calibration(probabilities, train, test),
        }
        report.progress(f"{name}, {label}: {results[label]}")
    return results


def section(results: dict[str, dict[str, Any]]) -> str:
    rows = [
        [
            name,
            label,
            *(
                f"{value:.2f}"
                for value in (
                    own["fit"],
                    own["fit"] / both["plain"]["fit"],
                    own["predict"],
                    own["loss"],
                    own["calibration error"],
                )
            ),
        ]
        for name, both in results.items()
        for label, own in both.items()
    ]
    header = [
        "Rows",
        "System",
        "Fit, s",
        "In plain fits",
        "10,000 answers, s",
        "Error, %",
        "Calibration error",
    ]
    return report.table("Many rows", header, rows)
