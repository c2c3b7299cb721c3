"""Sweep the rows of a task, the classes, imbalance and repeats, and check that the CV class stays right.

Rows are dealt into tasks at random, so the tasks are alike. Test rows are new subjects of the same tasks.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from joblib import Parallel, delayed, parallel_config
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from mtlmnn import MultiTaskLMNNClassifier, MultiTaskLMNNClassifierCV

from . import report

TEST_ROWS = 2000
BUNDLED = ("wine", "breast_cancer", "digits")


class Case(NamedTuple):
    sweep: str
    data: str
    subjects: int  # independent training rows
    task_rows: int
    classes: int | None = None  # None keeps those of the data
    rare_share: float | None = None  # of the second of two classes
    repeats: int = 1  # noisy readings of each subject


def cases() -> Iterator[Case]:
    for data, classes in (("generated", 10), ("letter", None)):
        for size in (2, 5, 20, 100, 1000):
            yield Case("rows a task", data, max(600, 3 * size), size, classes)
    for data in ("generated", "omniglot"):
        for classes in (2, 10, 50, 200):
            yield Case("classes", data, 6 * classes, 6, classes)
    for data, subjects in (("wine", 24), ("breast_cancer", 16), ("breast_cancer", 60), ("digits", 80)):
        yield Case("few rows", data, subjects, 8)
    for data in ("generated", "landmine"):
        for share in (0.3, 0.06, 0.02):
            yield Case("imbalance", data, 1000, 20, 2, share)
    for data, classes in (("generated", 2), ("digits", None)):
        for repeats in (2, 5, 20):
            yield Case("repeats", data, 100, 25 * repeats, classes, None, repeats)


def population(case: Case, folder: Path, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Independent rows in random order, with the case's classes in their shares."""
    if case.data == "generated":
        y = rng.integers(case.classes, size=20_000)
        X = rng.normal(size=(len(y), 10))
        # The more classes, the further apart they lie, so that the problem stays about as hard.
        centres = rng.normal(size=(case.classes, 6))
        centres -= centres.mean(axis=0)
        X[:, :6] += 0.45 * np.log2(1 + case.classes) ** 0.7 * centres[y] / centres.std()
    elif case.data in BUNDLED:
        X, y = getattr(datasets, f"load_{case.data}")(return_X_y=True)
    else:
        with np.load(folder / f"{case.data}.npz") as arrays:
            X, y = arrays["X"].astype(float), np.unique(arrays["y"], return_inverse=True)[1]
    chances = np.isin(y, rng.permutation(y.max() + 1)[: case.classes]).astype(float)
    if case.rare_share:
        chances = (np.array([1 - case.rare_share, case.rare_share]) / np.bincount(y))[y]
    kept = rng.permutation(np.flatnonzero(rng.random(len(y)) < chances / chances.max()))
    return X[kept], y[kept]


def measure(case: Case, folder: Path, seed: int) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    X, y = population(case, folder, rng)
    train, test = (
        np.repeat(np.arange(case.subjects), case.repeats),
        np.arange(case.subjects, len(y))[:TEST_ROWS],
    )
    noise = 0.15 * X.std(axis=0) * (case.repeats > 1)
    known, new = (X[rows] + noise * rng.normal(size=X[rows].shape) for rows in (train, test))
    task = np.arange(len(train)) // case.task_rows
    new_task, order = rng.choice(task, len(test)), rng.permutation(len(train))
    known, labels, task = known[order], y[train][order], task[order]

    model = MultiTaskLMNNClassifierCV().fit(known, labels, task=task)
    proba, truth = model.predict_proba(new, task=new_task), y[test][:, None] == model.classes_
    is_known = truth.any(axis=1)
    brier = np.square(proba - truth).sum(axis=1) + ~is_known
    logistic = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)).fit(known, labels)
    plain = MultiTaskLMNNClassifier()
    figures = {
        "error": 100 * (1 - model.score(new, y[test], task=new_task)),
        "error without tasks": 100 * (1 - MultiTaskLMNNClassifierCV().fit(known, labels).score(new, y[test])),
        "plain error": 100 * (1 - plain.fit(known, labels, task=task).score(new, y[test], task=new_task)),
        "plain error without tasks": 100 * (1 - plain.fit(known, labels).score(new, y[test])),
        "best_score_": model.best_score_,
        "score": -brier.mean(),
        "score noise": brier.std() * np.sqrt(1 / case.subjects + 1 / len(test)),
        "mean probability": 100 * proba[:, -1].mean(),
        "base rate": 100 * truth[:, -1].mean(),
        "log loss": -np.log(proba[truth].clip(1e-15)).mean(),
        "logistic log loss": -np.log(logistic.predict_proba(new)[truth].clip(1e-15)).mean(),
        "turned away": 100 * np.mean(model.score_samples(new, task=new_task)[is_known] < 0.05),
    }
    report.progress(f"{case}, seed {seed}")
    return figures


def table(results: pd.DataFrame) -> str:
    def checked(text: str, is_met: bool) -> str:
        return text if is_met else f"**{text}**"

    rows = []
    for case, runs in results.groupby("case", sort=False):
        mean = runs.drop(columns="case").mean()
        cost, ratio = (
            mean["error"] - mean["error without tasks"],
            mean["log loss"] / mean["logistic log loss"],
        )
        noise = 2 * mean["score noise"]
        rate = mean["base rate"]
        rate_noise = 2 * np.sqrt(rate * (100 - rate) / case.subjects)
        setting = {"rows a task": case.task_rows, "classes": case.classes, "few rows": case.subjects}
        rows.append(
            [
                case.sweep,
                case.data,
                (setting | {"imbalance": case.rare_share, "repeats": case.repeats})[case.sweep],
                f"{mean['error']:.1f}",
                checked(f"{cost:+.1f}", cost <= 2),
                checked(
                    f"{mean['best_score_']:.3f}, {mean['score']:.3f} ± {noise:.3f}",
                    abs(mean["best_score_"] - mean["score"]) <= noise,
                ),
                checked(
                    f"{mean['mean probability']:.1f}, {rate:.1f} ± {rate_noise:.1f}",
                    abs(mean["mean probability"] - rate) <= rate_noise,
                ),
                checked(f"{ratio:.2f}", ratio <= 1.3),
                checked(f"{mean['turned away']:.1f}", 2.5 <= mean["turned away"] <= 7.5),
                f"{mean['plain error']:.1f} ({mean['plain error'] - mean['plain error without tasks']:+.1f})",
            ]
        )
    header = [
        "Sweep",
        "Data",
        "Setting",
        "Error, %",
        "Cost of naming tasks",
        "`best_score_`, and on new rows",
    ]
    header += [
        "Mean probability and base rate, %",
        "Log loss over logistic's",
        "Turned away, %",
        "Plain error (cost)",
    ]
    note = (
        "Means over the seeds; ± is two standard errors of one fit's figure. Bold misses its aim: a cost of "
        "at most 2 points, a score and a rate within ±, a log loss of at most 1.3 times, and 2.5 to 7.5% "
        "turned away at 0.05. The probability and the rate are of the last class, the rare one if any is."
    )
    return report.table("The CV class on alike tasks", header, rows, note)


def main() -> None:
    parser = report.command_parser("sweeps", __doc__)
    parser.add_argument("--sweeps", nargs="+", help="only these, such as classes")
    parser.add_argument(
        "--seeds", nargs="+", type=int, default=range(100, 105), help="the design used those under 100"
    )
    parser.add_argument("--jobs", type=int, default=1, help="above 1, this many one-thread processes")
    args = parser.parse_args()
    runs = [
        (case, seed)
        for case in cases()
        if (args.data or case.data in ("generated", *BUNDLED)) and case.sweep in (args.sweeps or [case.sweep])
        for seed in args.seeds
    ]
    with parallel_config("loky", inner_max_num_threads=1):
        found = Parallel(args.jobs, batch_size=1)(
            delayed(measure)(case, args.data, seed) for case, seed in runs
        )
    records = [{"case": case, **figures} for (case, _), figures in zip(runs, found, strict=True)]
    report.publish(args.output, "sweeps", records, [table(pd.DataFrame(records))])


if __name__ == "__main__":
    main()
