"""Test errors of the Euclidean metric, per-task LMNN, union LMNN and mt-LMNN on the same splits."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from .._classifier import MultiTaskLMNNClassifier
from .._estimator.base import check_parameters
from .._io.tables.table import InputError
from .._io.tables.training_table import TrainingTable
from .._lmnn import LMNN
from .report import progress, show, show_table

METHODS = {"euclidean": "Euclidean", "per_task": "per-task", "union": "union", "mt_lmnn": "mt-LMNN"}

_SOLVER_SETTINGS = "n_neighbors scale retarget tol max_iter n_components max_anchors max_memory n_jobs"
_VOTE_SETTINGS = (
    "n_neighbors push_weight n_voters decision bandwidth ridge calibration blend temperature n_jobs"
)


def _tasks(table: TrainingTable) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield each task's name, the mask of its rows, and the labels that apply to them."""
    if table.task is None:
        for name, labels in zip(table.columns.labels, table.y.reshape(len(table.y), -1).T, strict=True):
            yield name, pd.notna(labels), labels
    else:
        for task in np.unique(table.task):
            yield str(task), table.task == task, table.y


def compare(
    table: TrainingTable,
    classifier: Any,
    splits: int,
    test_fraction: float,
    prepare: Callable[[pd.DataFrame], Any] = lambda X: None,
) -> dict[str, Any]:
    """Return the report that `evaluate --json` prints. `prepare` fits a transformer to training rows."""
    check_parameters(classifier)
    table = _without_weightless_rows(table)
    methods = [name for name in METHODS if name != "union" or (table.task is not None)]
    tasks = list(_tasks(table))
    errors = np.full((len(methods), splits, len(tasks)), np.nan)
    seconds = dict.fromkeys(methods, 0.0)
    gaps: dict[str, list[float]] = {method: [] for method in methods}
    random = np.random.default_rng(classifier.random_state)
    with progress("fits", splits * len(methods)) as bar:
        for split in range(splits):
            test = draw_test_rows(table, test_fraction, random)
            preparation = prepare(table.X[~test])
            X = (preparation.transform(table.X) if preparation else table.X).to_numpy()
            for at, method in enumerate(methods):
                start = time.perf_counter()
                guesses = _guess(method, table, X, test, classifier, gaps[method])
                for position, ((_, rows, labels), guess) in enumerate(zip(tasks, guesses, strict=True)):
                    if len(guess):
                        wrong = guess != labels[rows & test]
                        errors[at, split, position] = 100 * np.average(
                            wrong, weights=table.weights_of(rows & test)
                        )
                seconds[method] += (time.perf_counter() - start) / splits
                bar.update()
    frames = {method: pd.DataFrame(errors[at]) for at, method in enumerate(methods)}
    return {
        "splits": splits,
        "test_fraction": test_fraction,
        "methods": {method: METHODS[method] for method in methods},
        "tasks": {
            name: {method: _summary(frames[method][position]) for method in methods}
            for position, (name, _, _) in enumerate(tasks)
        },
        "mean": {method: _summary(frames[method].mean(axis=1)) for method in methods},
        "seconds": seconds,
        "gap": {method: max(found) for method, found in gaps.items() if found},
    }


def _without_weightless_rows(table: TrainingTable) -> TrainingTable:
    if table.weights is None:
        return table
    if not (kept := table.weights > 0).any():
        raise InputError("--sample-weight is zero in every row")
    task = None if table.task is None else table.task[kept]
    return replace(table, X=table.X[kept], y=table.y[kept], task=task, weights=table.weights[kept])


def draw_test_rows(table: TrainingTable, fraction: float, random: np.random.Generator) -> np.ndarray:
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
    if not test.any():
        raise InputError("the classes are too small to spare any rows for testing")
    return test


def _guess(
    method: str, table: TrainingTable, X: np.ndarray, test: np.ndarray, classifier: Any, gaps: list[float]
) -> Iterator[np.ndarray]:
    """Yield each task's predictions for its test rows, and add each fit's proven gap to `gaps`."""
    if method == "mt_lmnn":
        train_task, test_task = (None, None) if table.task is None else (table.task[~test], table.task[test])
        model = clone(classifier).fit(
            X[~test], table.labels(~test), task=train_task, sample_weight=table.weights_of(~test)
        )
        gaps.append(float(model.dual_gap_))
        guesses = model.predict(X[test], task=test_task)
        for at, (_, rows, _) in enumerate(_tasks(table)):
            yield (guesses[:, at] if guesses.ndim == 2 else guesses)[rows[test]]
        return

    def fit(model: Any, rows: np.ndarray, features: np.ndarray, labels: np.ndarray) -> Any:
        """Fit on the places of the labels among their distinct values, with the classifier's weights."""
        (codes, classes), weight = pd.factorize(labels[rows]), classifier.class_weight
        if isinstance(weight, dict):
            weight = {code: weight[label] for code, label in enumerate(classes)}
        return model.set_params(class_weight=weight).fit(
            features, codes, sample_weight=table.weights_of(rows)
        )

    def learn(rows: np.ndarray, labels: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        if method == "euclidean" or len(pd.unique(labels[rows])) < 2:
            return np.asarray
        model = _alike(LMNN(regularization=1 / (1 + classifier.push_weight)), classifier, _SOLVER_SETTINGS)
        gaps.append(float(fit(model, rows, X[rows], labels).dual_gap_))
        return model.transform

    union = learn(~test, table.y) if method == "union" else None
    for _, rows, labels in _tasks(table):
        transform = union or learn(rows & ~test, labels)
        reference = ~test if classifier.reference == "pooled" else rows & ~test
        classes = pd.unique(labels[reference])
        if len(classes) == 1 or not (rows & test).any():
            yield np.repeat(classes[:1], np.count_nonzero(rows & test))
            continue
        # With both weights infinite the classifier is Euclidean, so all four methods decide by one rule.
        voter = MultiTaskLMNNClassifier(gamma0=np.inf, gamma=np.inf, scale=None, retarget=0)
        fit(_alike(voter, classifier, _VOTE_SETTINGS), reference, transform(X[reference]), labels)
        yield classes[voter.predict(transform(X[rows & test]))]


def _alike(model: Any, classifier: Any, names: str) -> Any:
    """Give `model` those of the named settings that the user changed on `classifier`."""
    given, defaults = classifier.get_params(), type(classifier)().get_params()
    shared = (name for name in names.split() if name in given and name in model.get_params())
    return model.set_params(**{name: given[name] for name in shared if given[name] != defaults[name]})


def _summary(errors: pd.Series) -> dict[str, float | None]:
    figures = {"error": errors.mean(), "standard_error": errors.sem()}
    return {name: None if np.isnan(value) else float(value) for name, value in figures.items()}


def show_report(report: dict[str, Any]) -> None:
    def cell(summary: dict[str, float | None]) -> str:
        error, spread = summary["error"], summary["standard_error"]
        return "-" if error is None else f"{error:.1f}" + ("" if spread is None else f" ({spread:.1f})")

    methods = list(report["mean"])
    rows = [["task", *(METHODS[method] for method in methods)]]
    for name, summaries in [*report["tasks"].items(), ("mean", report["mean"])]:
        rows.append([name, *map(cell, summaries.values())])
    rows.append([""] * len(rows[0]))
    rows.append(["seconds", *(f"{report['seconds'][method]:.2f}" for method in methods)])
    rows.append(["proven gap", *(f"{report['gap'][m]:.1e}" if m in report["gap"] else "-" for m in methods)])
    over = f", mean (standard error) of {report['splits']} splits" if report["splits"] > 1 else ""
    show(f"Test error in %{over}, with {report['test_fraction']:.0%} of the rows held out")
    show()
    show_table(rows)
