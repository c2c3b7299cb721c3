"""Every method on the same splits, and the figures that `evaluate --json` prints."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import t as student
from sklearn.metrics import roc_auc_score

from ..._base.base import check_parameters
from ..output import progress
from ..tables.base import InputError, warn
from ..tables.training import TrainingTable
from . import BASELINES, METHODS
from .methods import Answers, Label, Split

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
    holdout: "Holdout",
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


def _tested_rows(split: Split, holdout: "Holdout", found: dict[str, list[Answers]]) -> Iterator[pd.DataFrame]:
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


_STRETCHES = 20


@dataclass(frozen=True)
class Holdout:
    kind: str  # "rows", "tasks", "groups" or "last rows"
    fraction: float
    tests: list[np.ndarray]  # each split's mask of test rows
    units: np.ndarray  # rows of one unit are taken to be alike, so together they are one piece of evidence


def hold_out(table: TrainingTable, kind: str, fraction: float, splits: int, seed: int | None) -> Holdout:
    random, n_rows = np.random.default_rng(seed), len(table.y)
    task = np.zeros(n_rows, int) if table.task is None else pd.factorize(table.task)[0]
    if kind == "rows":
        units, tests = np.arange(n_rows), [_random_rows(table, fraction, random) for _ in range(splits)]
    elif kind == "last rows":
        place, size = pd.Series(task).groupby(task).cumcount().to_numpy(), np.bincount(task)[task]
        units = task * _STRETCHES + place * _STRETCHES // size
        tests = [place >= np.maximum(np.round((1 - fraction) * size), 1)]
    else:
        units = task if kind == "tasks" else pd.factorize(table.groups)[0]
        if not units.any():
            flag = "--hold-out-tasks" if kind == "tasks" else "--group"
            raise InputError(f"{flag} needs a column with two or more {kind}")
        # Taking turns tests every unit about equally often.
        order = random.permutation(units.max() + 1)
        count = int(np.clip(round(fraction * len(order)), 1, len(order) - 1))
        turns = order.take(np.arange(splits * count), mode="wrap").reshape(splits, count)
        tests = [np.isin(units, turn) for turn in np.unique(np.sort(turns), axis=0)]
    if not all(test.any() for test in tests):
        raise InputError("the classes are too small to spare any rows for testing")
    return Holdout(kind, fraction, tests, units)


def _random_rows(table: TrainingTable, fraction: float, random: np.random.Generator) -> np.ndarray:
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
    return test


_OURS = {"tuned": "the tuned model", "mt_lmnn": "mt-LMNN"}
_RIVALS = {
    "majority": "always giving the commonest class",
    "logistic": "logistic regression",
    "forest": "the forest",
    "euclidean": "the Euclidean metric",
}


def verdict(
    rows: pd.DataFrame, methods: list[str], holdout: "Holdout", balanced: bool
) -> dict[str, Any] | None:
    """Our model is named beforehand, while the baseline is the best on the test rows, which favours it.

    `rows` has a line for each tested row, with a column for each method that says whether it was wrong.
    """
    ours, baselines = next((name for name in _OURS if name in methods), None), BASELINES.keys() & methods
    if ours is None or not baselines:
        return None
    shares = _shares(rows, balanced)
    errors = {name: 100 * float(shares @ rows[name]) for name in methods}
    rival = min(sorted(baselines), key=errors.__getitem__)
    gain, noise = errors[rival] - errors[ours], _noise(rows, shares, ours, rival, holdout)
    helps = None if noise is None or abs(gain) <= noise else gain > 0
    opening = {True: "helps", False: "does not help", None: "makes no clear difference"}[helps]
    measure = "has a balanced error of" if balanced else "errs"
    doubt = f"{'within' if helps is None else 'beyond'} the noise of {noise or 0:.1f} points"
    sentence = (
        f"Learning {opening} here: {_OURS[ours]} {measure} {errors[ours]:.1f}% against {errors[rival]:.1f}% "
        f"for {'the best baseline, ' * (len(baselines) > 1)}{_RIVALS[rival]}, "
        + (f"and too few {holdout.kind} were tested to tell" if noise is None else f"a difference {doubt}")
    )
    if not balanced and "majority" in errors and 0 < errors["majority"] < min(25, 1.25 * errors[ours]):
        sentence += "; but one class prevails, so error says less than balanced accuracy or AUC"
    return {
        "helps": helps,
        "method": ours,
        "baseline": rival,
        "gain": gain,
        "noise": noise,
        "sentence": sentence + ".",
    }


def _shares(rows: pd.DataFrame, balanced: bool) -> pd.Series:
    """Each line's share of the mean over splits, over their tasks, and if `balanced` over their classes."""
    levels = ["split", "task", "class"][: 3 if balanced else 2]
    shares = rows["weight"] / rows.groupby(levels)["weight"].transform("sum")
    for depth in range(len(levels) - 1, 0, -1):
        shares = shares / shares.groupby([rows[name] for name in levels[:depth]]).transform("sum")
    return shares / shares.sum()


def _noise(rows: pd.DataFrame, shares: pd.Series, ours: str, rival: str, holdout: "Holdout") -> float | None:
    """Half of a 95% interval for the difference in errors, in points.

    Splits reuse the same rows, so their number must not shrink it. The variance is therefore that of a mean
    over the units, with each unit's tests added up, plus what the choice of splits still leaves.
    """
    lead = 100 * (rows[rival].astype(float) - rows[ours])
    parts = shares * (lead - shares @ lead)
    by_unit, by_split = parts.groupby(rows["unit"]).sum(), parts.groupby(rows["split"]).sum()
    if len(by_unit) < 2:
        return None
    variance = by_unit.var() * len(by_unit) + np.nan_to_num(by_split.var() * len(by_split))
    return float(student.ppf(0.975, len(by_unit) - 1) * np.sqrt(variance))
