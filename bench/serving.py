"""A served model on sentence embeddings: its latencies, its file's size, and how it learns a new class."""

import copy
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

import mtlmnn
from mtlmnn import MultiTaskLMNNClassifier, MultiTaskLMNNClassifierCV

from . import report
from .problems import Rows

MODELS = {"CV class": MultiTaskLMNNClassifierCV(), "plain": MultiTaskLMNNClassifier()}
N_FITTED, N_ADDED, N_INTENTS, N_EXAMPLES = 20, 100, 20, 5


def read(folder: Path, name: str) -> tuple[Rows, Rows]:
    """The training and the test rows, as float32 and in one task."""
    with np.load(folder / f"{name}.npz") as arrays:
        y, is_test = np.unique(arrays["y"], return_inverse=True)[1], arrays["test"]
        rows = Rows(arrays["X"].astype(np.float32), y, np.zeros(len(y), int))
    return rows[~is_test], rows[is_test]


def draw(rows: Rows, classes: Any, count: int, rng: np.random.Generator) -> Rows:
    return rows[np.concatenate([rng.permutation(np.flatnonzero(rows.y == own))[:count] for own in classes])]


def milliseconds(call: Callable[[], Any]) -> float:
    start = perf_counter()
    call()
    return 1000 * (perf_counter() - start)


def serve(model: Any, train: Rows, test: Rows, path: Path) -> dict[str, float]:
    """Each customer has some of the intents, and a few examples of each."""
    rng, asked = np.random.default_rng(0), test.X[:1]
    intents = [rng.choice(train.y.max() + 1, N_INTENTS, replace=False) for _ in range(N_FITTED + N_ADDED)]
    customers = [draw(train, own, N_EXAMPLES, rng) for own in intents]
    X, y = (np.concatenate([getattr(own, name) for own in customers[:N_FITTED]]) for name in "Xy")
    task, answer = (
        np.repeat(np.arange(N_FITTED), N_INTENTS * N_EXAMPLES),
        partial(model.predict, abstain_below=0.05),
    )

    def accuracy(tasks: range) -> float:
        tests = [test[np.isin(test.y, intents[own])] for own in tasks]
        return 100 * float(
            np.mean([model.score(own.X, own.y, task=t) for t, own in zip(tasks, tests, strict=True)])
        )

    found = {"fit, ms": milliseconds(partial(model.fit, X, y, task=task))}
    found["the first call that may abstain, ms"] = milliseconds(partial(answer, asked, task=0))
    found["a later one, ms"] = np.median([milliseconds(partial(answer, asked, task=0)) for _ in range(50)])
    mtlmnn.save(model, path)
    found["load, and the first such call, ms"] = milliseconds(
        lambda: mtlmnn.load(path).predict(asked, task=0, abstain_below=0.05)
    )
    before, times = np.c_[model.predict_proba(test.X, task=0), model.score_samples(test.X, task=0)], []
    classes = model.classes_
    for new, rows in enumerate(customers[N_FITTED:], N_FITTED):
        calls = (
            partial(model.add_task, rows.X, rows.y, task=new),
            *(partial(answer, asked, task=t) for t in (0, new, new)),
        )
        times.append(list(map(milliseconds, calls)))
    steps = "`add_task`", "the next call, for an old customer", "the first call for the new one", "the second"
    found |= {f"{step}, ms": time for step, time in zip(steps, np.median(times, axis=0), strict=True)}
    proba = model.predict_proba(test.X, task=0)[:, np.isin(model.classes_, classes)]
    found["largest change in an old customer's answers"] = np.abs(
        np.c_[proba, model.score_samples(test.X, task=0)] - before
    ).max()
    found["accuracy of fitted customers, %"] = accuracy(range(N_FITTED))
    found["accuracy of added customers, %"] = accuracy(range(N_FITTED, 2 * N_FITTED))
    fresh = MultiTaskLMNNClassifier(**getattr(model, "best_params_", {}))
    rest = partial(fresh.fit, X[task > 0], y[task > 0], task=task[task > 0])
    times = [[milliseconds(partial(mtlmnn.load(path).remove, task=0)), milliseconds(rest)] for _ in range(7)]
    steps = "`remove` of one fitted customer", "a fit on the rest, with the same settings"
    return found | {f"{step}, ms": time for step, time in zip(steps, np.median(times, axis=0), strict=True)}


def file_sizes(train: Rows, count: int, path: Path) -> list[str]:
    rows = train[np.random.default_rng(0).permutation(len(train))[:count]]
    model, sizes = MultiTaskLMNNClassifierCV().fit(rows.X, rows.y, task=np.arange(count) % 20), []
    for _ in range(2):
        mtlmnn.save(model, path)
        sizes.append(path.stat().st_size)
        model.score_samples(rows.X[:1], task=0)
    return [f"{count:,}", f"{rows.X.nbytes / 1e6:.1f}", *(f"{size / rows.X.nbytes:.1f}" for size in sizes)]


def new_class(train: Rows, test: Rows, size: int, seed: int) -> np.ndarray:
    """For one and five examples and each model: a new class's recall, and the accuracy on the old ones."""
    rng, found = np.random.default_rng(seed), []
    *old, new = rng.choice(train.y.max() + 1, N_INTENTS + 1, replace=False)
    known, tests = draw(train, old, size, rng), [test[test.y == new], test[np.isin(test.y, old)]]
    fitted = [clone(model).fit(known.X, known.y) for model in MODELS.values()]
    for count in (1, 5):
        added = draw(train, [new], count, rng)
        models = [copy.deepcopy(model).partial_fit(added.X, added.y) for model in fitted]
        logistic = LogisticRegression(C=10, class_weight="balanced", max_iter=300)
        models.append(logistic.fit(np.vstack([known.X, added.X]), np.r_[known.y, added.y]))
        found.append([[model.score(own.X, own.y) for own in tests] for model in models])
    return np.array(found)


def main() -> None:
    parser = report.command_parser("serving", __doc__)
    parser.add_argument("--splits", type=int, default=20)
    args = parser.parse_args()
    if args.data is None:
        parser.error("banking.npz and clinc.npz are needed: give their folder with --data")
    data, classes = {name: read(args.data, name) for name in ("banking", "clinc")}, []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.npz"
        served = [serve(clone(model), *data["banking"], path) for model in MODELS.values()]
        sizes = [file_sizes(data["banking"][0], count, path) for count in (300, 1000, 2000, 6000)]
    for name, rows in data.items():
        for size in (10, 30):
            means = np.mean([new_class(*rows, size, 100 + seed) for seed in range(args.splits)], axis=0)
            for count, line in zip((1, 5), means, strict=True):
                classes.append([f"{name}, {size}", count, *(f"{new:.2f} ({old:.3f})" for new, old in line)])
    steps = [
        [step, *(f"{own[step]:,.1f}" if own[step] > 0.05 else f"{own[step]:.1g}" for own in served)]
        for step in served[0]
    ]
    tables = {
        "Customers": (["", *MODELS], steps),
        "Files of the CV class": (["Rows", "Their MB", "File over rows", "With familiarity"], sizes),
        "A new class": (["Rows of each old class", "Examples", *MODELS, "logistic, balanced"], classes),
    }
    report.publish(
        args.output, "serving", tables, [report.table(title, *own) for title, own in tables.items()]
    )


if __name__ == "__main__":
    main()
