"""Untuned accuracy on many data sets and arrangements of tasks, beside Euclidean, per-task and union LMNN.

It then spoils the training rows, and compares the error and the time with those of the clean fit.
Settings other than the defaults can be tried with --set, as in --set gamma=10 retarget=0.
"""

import ast
import time
import warnings
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.preprocessing import scale

from mtlmnn import LMNN, MultiTaskLMNNClassifier

from . import report
from .problems import Rows, all_rows, load

BUNDLED = ("iris", "wine", "breast_cancer", "digits")
ARRANGEMENTS = ("one task", "related", "contradictory", "unrelated", "one column x 10,000")
SYSTEMS = ("Euclidean", "per-task LMNN", "union LMNN", "mt-LMNN")
N_TASKS = 3
FEW = 4
SPOILS = ("one huge cell", "2% of a column at -99999", "five copies")
# It is spelt like no code for a missing value, so only clipping can deal with it.
HUGE = 123_456_789
TIMINGS = 3


def arrange(X: np.ndarray, y: np.ndarray, arrangement: str, rng: np.random.Generator) -> Rows:
    """Deals the rows to tasks. Contradictory tasks rotate the labels, and unrelated ones the columns too."""
    X = X.astype(np.float64)
    task = rng.permutation(len(X)) % (1 if arrangement == "one task" else N_TASKS)
    if arrangement in ("contradictory", "unrelated"):
        y = (y + task) % (y.max() + 1)
    if arrangement == "unrelated":
        for t in range(1, N_TASKS):
            X[task == t] = X[task == t][:, rng.permutation(X.shape[1])]
    if arrangement == "one column x 10,000":
        X[:, rng.integers(X.shape[1])] *= 1e4
    return Rows(X, y, task)


def cases(data: Path | None, seed: int) -> Iterator[tuple[str, str, Rows]]:
    rng = np.random.default_rng(seed)
    for name, standardised, arrangement in product(BUNDLED, (False, True), ARRANGEMENTS):
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        label = name.replace("_", " ") + ", standardised" * standardised
        yield label, arrangement, arrange(scale(X) if standardised else X, y, arrangement, rng)
    yield "Isolet", "its own", all_rows("isolet-tasks")
    if data is None:
        return
    letter = all_rows("letter", data)[rng.permutation(20_000)[:5000]]
    for arrangement in ARRANGEMENTS:
        yield "Letter, 5000 rows", arrangement, arrange(letter.X, letter.y, arrangement, rng)
    vowel = pd.read_csv(data / "vowel.csv")
    features = vowel.drop(columns=["speaker", "vowel"]).to_numpy()
    yield "vowel", "its own", Rows(features, pd.factorize(vowel.vowel)[0], vowel.speaker.to_numpy())
    coil = load("coil", data).train
    task = np.arange(len(coil)) % coil.y.shape[1]
    yield (
        "CoIL, a sixth of the rows a task",
        "its own",
        Rows(coil.X, coil.y[np.arange(len(coil)), task], task),
    )


def split(rows: Rows, few: bool, rng: np.random.Generator) -> tuple[Rows, Rows]:
    """Two thirds of each class of each task train; with `few`, at most FEW rows and at most half."""
    train = np.zeros(len(rows), bool)
    for members in pd.DataFrame({"task": rows.task, "y": rows.y}).groupby(["task", "y"]).indices.values():
        count = min(FEW, (len(members) + 1) // 2) if few else -(-2 * len(members) // 3)
        train[rng.permutation(members)[:count]] = True
    return rows[train], rows[~train]


def error(train: Rows, test: Rows, maps: dict[int, Any]) -> float:
    """The 3-NN error in %, each task against its own rows after its map."""
    plain = MultiTaskLMNNClassifier(gamma0=np.inf, gamma=np.inf, scale=None, reference="own", n_jobs=1)
    train_X, test_X = train.X.astype(np.float64), test.X.astype(np.float64)
    for task, model in maps.items():
        for X, rows in ((train_X, train), (test_X, test)):
            X[rows.task == task] = X[rows.task == task] @ model.components_.T
    return 100 * (1 - plain.fit(train_X, train.y, task=train.task).score(test_X, test.y, task=test.task))


def rivals(train: Rows, test: Rows) -> list[float]:
    per_task = {task: LMNN(n_jobs=1).fit(rows.X, rows.y) for task, rows in train.by_task().items()}
    union = dict.fromkeys(per_task, LMNN(n_jobs=1).fit(train.X, train.y))
    return [error(train, test, maps) for maps in ({}, per_task, union)]


def ours(train: Rows, test: Rows, settings: dict[str, Any]) -> float:
    model = MultiTaskLMNNClassifier(n_jobs=1, **settings).fit(train.X, train.y, task=train.task)
    return 100 * (1 - model.score(test.X, test.y, task=test.task))


def problems(data: Path | None, seeds: range) -> Iterator[tuple[tuple[str, str, str], Rows, Rows]]:
    for seed in seeds:
        rng = np.random.default_rng([seed, 1])
        for (name, arrangement, rows), few in product(cases(data, seed), (False, True)):
            yield (name, arrangement, "few" if few else "plenty"), *split(rows, few, rng)


def spoil(rows: Rows, how: str, rng: np.random.Generator) -> Rows:
    if how == "five copies":
        return rows[np.repeat(np.arange(len(rows)), 5)]
    X = rows.X.copy()
    count, value = (1, HUGE) if how == "one huge cell" else (max(1, round(0.02 * len(X))), -99999)
    X[rng.choice(len(X), count, replace=False), rng.integers(X.shape[1])] = value
    return Rows(X, rows.y, rows.task)


def clean_and_spoiled(train: Rows, test: Rows, how: str, seed: int, settings: dict[str, Any]) -> list[float]:
    """Both errors in %, then the least seconds of both fits, which take turns."""
    versions = train, spoil(train, how, np.random.default_rng([seed, 2]))
    voters = {"n_voters": 1} if how == "five copies" else {}  # copies fill the places of a wider vote
    models = [MultiTaskLMNNClassifier(n_jobs=1, **settings | voters) for _ in versions]
    seconds = np.empty((TIMINGS, 2))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Some cells look like a code")
        for turn, which in np.ndindex(seconds.shape):
            rows, started = versions[which], time.perf_counter()
            models[which].fit(rows.X, rows.y, task=rows.task)
            seconds[turn, which] = time.perf_counter() - started
    return [
        *(100 * (1 - model.score(test.X, test.y, task=test.task)) for model in models),
        *seconds.min(axis=0),
    ]


def spoiled_results(data: Path | None, seeds: range, settings: dict[str, Any]) -> pd.DataFrame:
    """Each data set once, in three related tasks or in its own, with plenty of rows."""
    rows = [
        [name, how, *clean_and_spoiled(train, test, how, seed, settings)]
        for seed in seeds
        for (name, arrangement, size), train, test in problems(data, range(seed, seed + 1))
        if arrangement in ("related", "its own") and size == "plenty" and "standardised" not in name
        for how in SPOILS
    ]
    return pd.DataFrame(
        rows, columns=["data", "spoil", "clean", "spoiled", "clean seconds", "spoiled seconds"]
    )


def spoiled_table(results: pd.DataFrame) -> str:
    def cell(group: pd.DataFrame) -> str:
        excess, ratio = (
            group["spoiled"] - group["clean"],
            group["spoiled seconds"].sum() / group["clean seconds"].sum(),
        )
        return f"{excess.mean():+.1f} ± {excess.sem():.1f}, {ratio:.2f} x"

    rows = (
        [
            name,
            f"{own['clean'][own['spoil'] == SPOILS[0]].mean():.1f}",
            *(cell(own[own["spoil"] == how]) for how in SPOILS),
        ]
        for name, own in results.groupby("data", sort=False)
    )
    title = "Spoiled training rows: points of test error above the clean fit, and time as a multiple of its"
    return report.table(title, ["data", "clean error", *SPOILS], rows)


def tables(results: pd.DataFrame) -> Iterator[str]:
    keys = ["data", "tasks", "rows"]
    for key in keys:
        means = results.groupby(key, sort=False)[list(SYSTEMS)].mean()
        rows = ([name, *(f"{value:.1f}" for value in row)] for name, row in means.iterrows())
        yield report.table(f"Mean test error in %, by {key}", [key, *SYSTEMS], rows)
    behind = []
    for key, group in results.groupby(keys, sort=False):
        best = group[list(SYSTEMS[:-1])].mean().idxmin()
        excess = group[SYSTEMS[-1]] - group[best]
        if excess.mean() > max(1, 2 * excess.sem()):
            behind.append(
                [*key, best, f"{group[best].mean():.1f}", f"{excess.mean():.1f} ± {excess.sem():.1f}"]
            )
    title = f"Behind the best rival by over a point and two standard errors: {len(behind)} of "
    header = [*keys, "best rival", "its error", "our excess"]
    yield report.table(
        f"{title}{results.groupby(keys).ngroups} cases", header, behind or [["none"] + [""] * 5]
    )


def main() -> None:
    parser = report.command_parser("defaults", __doc__)
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument(
        "--first-seed", type=int, default=100, help="the defaults were chosen on seeds below 100"
    )
    parser.add_argument("--set", nargs="*", default=[], metavar="NAME=VALUE")
    arguments = parser.parse_args()
    settings = {name: ast.literal_eval(value) for name, value in (item.split("=") for item in arguments.set)}
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.splits)
    rows = [
        [*key, *rivals(train, test), ours(train, test, settings)]
        for key, train, test in problems(arguments.data, seeds)
    ]
    results = pd.DataFrame(rows, columns=["data", "tasks", "rows", *SYSTEMS])
    spoiled = spoiled_results(arguments.data, seeds, settings)
    records = [*results.to_dict("records"), *spoiled.to_dict("records")]
    report.publish(arguments.output, "defaults", records, [*tables(results), spoiled_table(spoiled)])


if __name__ == "__main__":
    main()
