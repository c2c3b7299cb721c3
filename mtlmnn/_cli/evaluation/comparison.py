"""Every method on the same splits, and the figures that `evaluate --json` prints."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from ..._base.base import check_parameters
from ..report import progress
from ..tables.table import InputError, warn
from ..tables.training_table import TrainingTable
from . import METHODS
from .holdout import Holdout
from .methods import Answers, Label, Split
from .verdict import verdict

_LEAST_FAMILIAR = 0.9


def without_weightless_rows(table: TrainingTable) -> TrainingTable:
    if table.weights is None:
        return table
    if not (kept := table.weights > 0).any():
        raise InputError("--sample-weight is zero in every row")
    by_row = {name: getattr(table, name) for name in ("X", "y", "task", "weights", "groups")}
    return replace(table, **{name: own[kept] for name, own in by_row.items() if own is not None})


def compare(
    table: TrainingTable,
    holdout: Holdout,
    wanted: Collection[str],
    classifier: Any,
    tuned: Any = None,
    prepare: Callable[[pd.DataFrame], Any] = lambda X: None,
) -> dict[str, Any]:
    """Return the report. `prepare` fits a transformer to training rows."""
    check_parameters(classifier)
    unsuited = {"union": table.task is None, "per_task": holdout.kind == "tasks"}
    if not (methods := [name for name in METHODS if name in wanted and not unsuited.get(name)]):
        raise InputError("none of these --methods suits the table and its splits")
    labels = [Label(*_coded(column)) for column in table.y.reshape(len(table.y), -1).T]
    names, task = (
        (table.columns.labels, np.zeros(len(table.y), int)) if table.task is None else _coded(table.task)
    )
    groups = holdout.units if holdout.kind in ("groups", "last rows") else None
    # With `--tune`, two methods are one model.
    is_twin = tuned is classifier and {"tuned", "mt_lmnn"} <= {*methods}
    tested, seconds = [], dict.fromkeys(methods, 0.0)
    gaps: dict[str, list[float]] = defaultdict(list)
    with progress("fits", len(holdout.tests) * (len(methods) - is_twin)) as bar:
        for number, test in enumerate(holdout.tests):
            _check_classes(labels, task, test, holdout.kind)
            preparation = prepare(table.X[~test])
            X = preparation.transform(table.X) if preparation else table.X
            split = Split(table, labels, task, X, test, groups, classifier, tuned, gaps)
            found: dict[str, list[Answers]] = {}
            for method in sorted(methods, key=lambda name: name != "mt_lmnn"):
                if method == "tuned" and is_twin:
                    found[method], seconds[method] = found["mt_lmnn"], seconds["mt_lmnn"]
                    gaps[method] = gaps["mt_lmnn"]
                    continue
                start = time.perf_counter()
                try:
                    found[method] = split.answers(method)
                except ValueError as error:
                    if method != "tuned" or len(methods) == 1:
                        raise
                    warn(f"the tuned model is left out: {error}")  # it alone needs rows to validate on
                    methods.remove(method)
                seconds[method] += (time.perf_counter() - start) / len(holdout.tests)
                bar.update()
            tested += [rows.assign(split=number) for rows in _tested_rows(split, holdout, found)]
    rows = pd.concat(tested, ignore_index=True)
    if rows.empty:
        raise InputError("no test row has a label")
    figures = {method: _figures(rows, method) for method in methods}
    return {
        "splits": len(holdout.tests),
        "test_fraction": holdout.fraction,
        "held_out": holdout.kind,
        "methods": {method: METHODS[method] for method in methods},
        "tasks": {
            str(name): {method: _summary(own[own["task"] == at]) for method, own in figures.items()}
            for at, name in enumerate(names)
        },
        "mean": {method: _summary(own.groupby("split").mean()) for method, own in figures.items()},
        "seconds": {method: seconds[method] for method in methods},
        "gap": {method: max(gaps[method]) for method in methods if gaps[method]},
        "verdict": verdict(rows, methods, holdout, balanced=classifier.class_weight is not None),
    }


def _coded(values: np.ndarray) -> tuple[pd.Index, np.ndarray]:
    codes, distinct = pd.factorize(values, sort=True)
    return pd.Index(distinct.tolist()), codes


def _check_classes(labels: list[Label], task: np.ndarray, test: np.ndarray, kind: str) -> None:
    for label in labels:
        trained = np.setdiff1d(label.codes[~test], -1)
        if len(trained) < 2 <= len(label.classes) and (len(labels) == 1 or not len(trained)):
            raise InputError(f"holding out these {kind} leaves fewer than two classes to train on")
        cells = label.codes + (len(label.classes) + 1) * task * (kind == "last rows")
        if np.isin(cells[test], cells[~test]).mean() < _LEAST_FAMILIAR:
            warn(f"many of the {kind} held out have a class that is new to their task; is the table sorted?")


def _tested_rows(split: Split, holdout: Holdout, found: dict[str, list[Answers]]) -> Iterator[pd.DataFrame]:
    """For each label, a line for each test row: who was wrong, and with two classes how sure."""
    for at, label in enumerate(split.labels):
        rows, weights = split.test & (label.codes >= 0), split.table.weights
        columns = {
            "task": split.task[rows] + at,
            "unit": holdout.units[rows],
            "class": label.codes[rows],
            "weight": 1.0 if weights is None else weights[rows],
        }
        for method, answers in found.items():
            columns[method] = answers[at].guesses != label.codes[rows]
            columns[f"{method} chance"] = answers[at].chances if len(label.classes) == 2 else np.nan
        yield pd.DataFrame(columns)


def _figures(rows: pd.DataFrame, method: str) -> pd.DataFrame:
    """A line for each task in each split that tests it."""
    lines = []
    for (split, task), own in rows.groupby(["split", "task"]):
        classes, weights, wrong, chances = (
            own[name].to_numpy() for name in ("class", "weight", method, f"{method} chance")
        )
        totals, missed = np.bincount(classes, weights), np.bincount(classes, weights * wrong)
        ranked = np.count_nonzero(totals) == 2 and not np.isnan(chances).any()
        lines.append(
            {
                "split": split,
                "task": task,
                "error": 100 * missed.sum() / totals.sum(),
                "balanced_accuracy": 100 - 100 * np.mean(missed[totals > 0] / totals[totals > 0]),
                "auc": roc_auc_score(classes, chances, sample_weight=weights) if ranked else np.nan,
            }
        )
    return pd.DataFrame(lines)


def _summary(by_split: pd.DataFrame) -> dict[str, float | None]:
    figures = {"error": by_split["error"].mean(), "standard_error": by_split["error"].sem()}
    figures |= {name: by_split[name].mean() for name in ("balanced_accuracy", "auc")}
    return {name: None if np.isnan(value) else float(value) for name, value in figures.items()}
