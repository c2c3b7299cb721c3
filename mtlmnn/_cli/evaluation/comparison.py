"""Run every method on the same splits, and work out the report that `evaluate --json` prints.

The figures come from one table of outcomes. It has a line for each test row of each split and label, with
the columns "split", "task", "unit", "class" and "weight". For each method it has a column of that name,
which says whether the method was wrong, and one with " proba" added, which for a label of two classes holds
the probability that the method gave to the second. For amounts, the first has the squared error as a share of
the target's variance.
"""

import time
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.metrics import roc_auc_score

from ..._base.base import check_parameters
from ..._data.reading import read_labels
from ..._data.values import encode
from ..._metric.subjects import find_subjects
from ..._splits.splitter import deal
from ..._utils.runtime import thread_count
from ..output import progress
from ..tables.base import InputError, warn
from ..tables.training import TrainingTable
from . import AMOUNT_METHODS, METHODS
from .amounts import AmountRunner
from .baselines import LabelSplit
from .methods import SplitRunner

# How the verdict speaks of our methods, the preferred one first, and of those that learn no metric.
_OURS = {"tuned": "the tuned model", "mt_lmnn": "mt-LMNN", "regressor": "the regressor"}
_BASELINES = {
    "euclidean": "the Euclidean metric",
    "forest": "the forest",
    "logistic": "logistic regression",
    "majority": "always giving the commonest class",
    "ridge": "ridge regression",
    "boosting": "boosted trees",
    "task_mean": "always giving the task's mean",
}


class Holdout(NamedTuple):
    """Which rows each split tests on."""

    kind: str  # what is held out: "rows", "tasks", "groups" or "last rows"
    fraction: float
    tests: list[np.ndarray]  # for each split, the mask of its test rows
    # A code for each row. Rows with one code are not independent, so they count as one piece of evidence.
    units: np.ndarray


def draw_holdout(table: TrainingTable, kind: str, fraction: float, n_splits: int, seed: int) -> Holdout:
    """Return up to `n_splits` splits, each of which holds out this `fraction` of what `kind` names."""
    task = np.zeros(len(table.X), int) if table.task is None else pd.factorize(table.task)[0]
    if kind == "last rows":
        position, size = pd.Series(task).groupby(task).cumcount().to_numpy(), np.bincount(task)[task]
        # Neighbours in a series are alike, so each twentieth of a task is one unit.
        units = 20 * task + 20 * position // size
        tests = [position >= np.maximum(np.round((1 - fraction) * size), 1)]
    else:
        labels = read_labels(table.classes, None if table.task is None else encode(task), len(task), None)
        groups = None if table.groups is None else pd.factorize(table.groups)[0]
        units = task if kind == "tasks" else find_subjects(table.encode(), labels, groups, thread_count(-1))
        if kind != "rows":
            if (count := len(np.unique(units))) < 2:
                flag = "--task" if kind == "tasks" else "--group"
                raise InputError(f"holding out {kind} needs two or more {kind}; see {flag}")
            fraction = float(np.clip(round(fraction * count), 1, count - 1) / count)
        tests = deal(labels, units, fraction, n_splits, seed)
    if not (tests and all(test.any() for test in tests)):
        raise InputError("there are too few different rows to spare any for testing")
    return Holdout(kind, fraction, tests, units)


def compare(
    table: TrainingTable,
    holdout: Holdout,
    wanted: Collection[str],
    classifier: Any,
    tuned: Any,
) -> dict[str, Any]:
    """Run those of the `wanted` methods that suit the table, and return the report.

    `classifier` and `tuned` are the estimators of the methods "mt_lmnn" and "tuned", and may be one object.
    For amounts, the first is the regressor.
    docs/command-line.md lists the keys of the report.
    """
    check_parameters(classifier)
    is_unsuited = {"union": table.task is None, "per_task": holdout.kind == "tasks"}
    titles, make_runner = (AMOUNT_METHODS, AmountRunner) if table.has_amounts else (METHODS, SplitRunner)
    if not (methods := [name for name in titles if name in wanted and not is_unsuited.get(name)]):
        raise InputError("none of these --methods suits the table and its splits")
    groups = holdout.units if holdout.kind in ("groups", "last rows") else None
    frames, seconds = list[pd.DataFrame](), dict.fromkeys(methods, 0.0)
    gaps: dict[str, list[float]] = defaultdict(list)
    with progress("fits", len(holdout.tests) * len(methods)) as bar:
        for number, test in enumerate(holdout.tests):
            runner = make_runner(replace(table, groups=groups), test, classifier, gaps)
            _check_classes(runner.labels, test, holdout.kind)
            frames.append(frame := _list_test_rows(runner.labels, holdout.units).assign(split=number))
            for method in sorted(methods, key=lambda name: name != "mt_lmnn"):
                bar.update()
                if method == "tuned" and tuned is classifier and "mt_lmnn" in methods:
                    # With `--tune` the two methods are one model, which is fitted once.
                    frame["tuned"], frame["tuned proba"] = frame["mt_lmnn"], frame["mt_lmnn proba"]
                    seconds["tuned"], gaps["tuned"] = seconds["mt_lmnn"], gaps["mt_lmnn"]
                    continue
                start = time.perf_counter()
                try:
                    frame[method], frame[f"{method} proba"] = runner.grade(method, tuned)
                except ValueError as error:
                    if method != "tuned" or len(methods) == 1:
                        raise
                    warn(f"the tuned model is left out: {error}")  # it alone needs rows to validate on
                    methods.remove(method)
                seconds[method] += (time.perf_counter() - start) / len(holdout.tests)
    if (outcomes := pd.concat(frames, ignore_index=True)).empty:
        raise InputError("no test row has a label")
    scores = {method: _score(outcomes, method) for method in methods}
    if table.has_amounts:
        scores = {method: lines.assign(balanced_accuracy=np.nan) for method, lines in scores.items()}
    tasks = table.columns.labels if table.task is None else np.unique(table.task).tolist()
    return {
        "splits": len(holdout.tests),
        "test_fraction": holdout.fraction,
        "held_out": holdout.kind,
        "methods": {method: titles[method] for method in methods},
        "tasks": {
            str(task): {method: _summarize(lines[lines["task"] == code]) for method, lines in scores.items()}
            for code, task in enumerate(tasks)
        },
        "mean": {method: _summarize(lines.groupby("split").mean()) for method, lines in scores.items()},
        "seconds": {method: seconds[method] for method in methods},
        "gap": {method: max(gaps[method]) for method in methods if gaps[method]},
        "verdict": judge(outcomes, methods, holdout.kind, vars(classifier).get("class_weight") is not None),
    }


def _check_classes(labels: list[LabelSplit], test: np.ndarray, kind: str) -> None:
    """Refuse a split that leaves nothing to learn. Warn if a tenth of its test rows have a new class."""
    for label in labels:
        n_trained = len(np.unique(label.y[label.train]))
        if n_trained < 2 <= len(label.classes) and (len(labels) == 1 or not n_trained):
            raise InputError(f"holding out these {kind} leaves fewer than two classes to train on")
        # In a series, a class must have appeared earlier in the same task.
        keys = label.y + (len(label.classes) + 1) * label.task if kind == "last rows" else label.y
        if np.isin(keys[test], keys[~test]).mean() < 0.9:
            warn(f"many of the {kind} held out have a class that is new to their task; is the table sorted?")


def _list_test_rows(labels: list[LabelSplit], units: np.ndarray) -> pd.DataFrame:
    """Return a line for each label's test rows in turn. With several labels, each of them is a task."""
    frames = []
    for position, label in enumerate(labels):
        columns = {"task": label.task + position, "unit": units, "class": label.y, "weight": label.weights}
        frames.append(pd.DataFrame(columns)[label.test])
    return pd.concat(frames, ignore_index=True)


def _score(outcomes: pd.DataFrame, method: str) -> pd.DataFrame:
    """Return a method's error and balanced accuracy in %, and its AUC, for each split and task."""
    lines, names = [], ("class", "weight", method, f"{method} proba")
    for (split, task), rows in outcomes.groupby(["split", "task"]):
        y, weights, is_wrong, proba = (rows[name].to_numpy() for name in names)
        totals, missed = np.bincount(y, weights), np.bincount(y, weights * is_wrong)
        error = 100 * missed.sum() / totals.sum()
        balanced_accuracy = 100 - 100 * np.mean(missed[totals > 0] / totals[totals > 0])
        has_auc = np.count_nonzero(totals) == 2 and not np.isnan(proba).any()
        auc = roc_auc_score(y, proba, sample_weight=weights) if has_auc else np.nan
        lines.append((split, task, error, balanced_accuracy, auc))
    return pd.DataFrame(lines, columns=["split", "task", "error", "balanced_accuracy", "auc"])


def _summarize(by_split: pd.DataFrame) -> dict[str, float | None]:
    """Return the means of scores that have a line for each split, with None for what was not measured."""
    figures = {"error": by_split["error"].mean(), "standard_error": by_split["error"].sem()}
    figures |= {name: by_split[name].mean() for name in ("balanced_accuracy", "auc")}
    return {name: None if np.isnan(value) else float(value) for name, value in figures.items()}


def judge(outcomes: pd.DataFrame, methods: list[str], kind: str, balanced: bool) -> dict[str, Any] | None:
    """Return the verdict on whether learning helps, or None if the `methods` leave nothing to compare.

    Our method is named beforehand, while the baseline is the best on the test rows, which favours it. `kind`
    is what was held out. With `balanced`, every class counts equally in the errors.
    """
    ours = next((name for name in _OURS if name in methods), None)
    baselines = [name for name in _BASELINES if name in methods]
    if ours is None or not baselines:
        return None
    shares = _weigh_outcomes(outcomes, balanced)
    errors = {name: 100 * float(shares @ outcomes[name]) for name in methods}
    rival = min(baselines, key=errors.__getitem__)
    gain, noise = errors[rival] - errors[ours], _estimate_noise(outcomes, shares, ours, rival)
    helps = None if noise is None or abs(gain) <= noise else gain > 0

    opening = {True: "helps", False: "does not help", None: "makes no clear difference"}[helps]
    measure = "has a balanced error of" if balanced else "leaves" if ours == "regressor" else "errs"
    text = f"Learning {opening} here: {_OURS[ours]} {measure} {errors[ours]:.1f}% against "
    text += f"{errors[rival]:.1f}% for {'the best baseline, ' if baselines[1:] else ''}{_BASELINES[rival]}, "
    if noise is None:
        text += f"and too few {kind} were tested to tell"
    else:
        text += f"a difference {'within' if helps is None else 'beyond'} the noise of {noise:.1f} points"
    if not balanced and 0 < errors.get("majority", 0) < min(25, 1.25 * errors[ours]):
        text += "; but one class prevails, so error says less than balanced accuracy or AUC"
    return dict(helps=helps, method=ours, baseline=rival, gain=gain, noise=noise, sentence=text + ".")


def _weigh_outcomes(outcomes: pd.DataFrame, balanced: bool) -> pd.Series:
    """Return each line's share in the mean over splits, over their tasks, and if `balanced` over classes."""
    levels, shares = ["split", "task", "class"] if balanced else ["split", "task"], outcomes["weight"]
    # Make the shares sum to 1 within each group, from the innermost groups outwards.
    for depth in range(len(levels), 0, -1):
        shares = shares / shares.groupby([outcomes[name] for name in levels[:depth]]).transform("sum")
    return shares / shares.sum()


def _estimate_noise(outcomes: pd.DataFrame, shares: pd.Series, ours: str, rival: str) -> float | None:
    """Return half of a 95% confidence interval for the difference of two methods' errors, in points.

    Splits reuse the same rows, so their number must not shrink it. The variance is therefore that of a mean
    over the units, with each unit's tests added up, plus what the choice of splits still leaves. With fewer
    than two units there is no estimate, and the result is None.
    """
    differences = 100 * (outcomes[rival].astype(float) - outcomes[ours])
    deviations = shares * (differences - shares @ differences)
    by_unit = deviations.groupby(outcomes["unit"]).sum()
    by_split = deviations.groupby(outcomes["split"]).sum()
    if len(by_unit) < 2:
        return None
    variance = by_unit.var() * len(by_unit) + np.nan_to_num(by_split.var() * len(by_split))
    return float(stats.t.ppf(0.975, len(by_unit) - 1) * np.sqrt(variance))
