"""What is timed. Each case prepares its data, and returns the call to time and a way to judge its result.

Both versions run this file, so it uses only what every release offers.
"""

import copy
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist

import mtlmnn
from bench import problems
from bench.growth import noisy
from bench.knn import vote
from bench.rivals import cases as rivals
from bench.updates import in_batches
from mtlmnn import LMNN, IdealizedKernel, MultiTaskLMNN, MultiTaskLMNNClassifier, MultiTaskLMNNClassifierCV

# Which test answers are wrong, or None, and numbers that two versions should agree on.
Judged = tuple[np.ndarray | None, np.ndarray]
Case = tuple[Callable[[], Any], Callable[[Any], Judged]]
_COMPARED_ROWS = 100


def _judge(test: problems.Rows, model: Any) -> Judged:
    wrong = model.predict(test.X, task=test.task) != test.y if hasattr(model, "score") else None
    rows = test.X[:_COMPARED_ROWS].astype(np.float64)
    if not hasattr(model, "transform"):
        return wrong, model.task_coef_
    return wrong, np.array([pdist(model.transform(rows, task=task)) for task in model.tasks_[:5]])


def _judge_answers(test: problems.Rows, predicted: np.ndarray) -> Judged:
    return predicted != test.y, predicted


def fit(model: Any, name: str, data: Path | None) -> Case:
    problem = noisy(1_000_000) if name == "noisy" else problems.load(name, data)
    train = problem.train
    return partial(model.fit, train.X, train.y, task=train.task), partial(_judge, problem.test)


def fit_one_task(model: Any, name: str, data: Path | None) -> Case:
    problem = problems.load(name, data)
    train, test = problem.train, problem.test

    def judge(model: Any) -> Judged:
        _, nearest = mtlmnn.kneighbors(model.transform(train.X), model.transform(test.X), 3)
        return vote(train.y[nearest]) != test.y, model.transform(test.X[:_COMPARED_ROWS].astype(np.float64))

    return partial(model.fit, train.X, train.y), judge


def fit_on_a_cluster(data: Path | None) -> Case:
    from distributed import Client

    client = Client(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        direct_to_workers=True,
    )
    return fit(MultiTaskLMNN(client=client), "generated-12000x32x4", data)


def batches(data: Path | None) -> Case:
    problem = problems.load("isolet-tasks")
    return partial(in_batches, problem.train), partial(_judge, problem.test)


def add_task(data: Path | None) -> Case:
    problem = problems.generate(51_000, 50, 51)
    old, new = (problem.train[mask] for mask in (problem.train.task > 0, problem.train.task == 0))
    model = MultiTaskLMNNClassifier().fit(old.X, old.y, task=old.task)

    def call() -> Any:
        grown = copy.copy(model)
        for name in (0, *range(100, 109)):
            grown.add_task(new.X, new.y, task=name)
        return grown

    return call, partial(_judge, problem.test)


def predict(model: Any, name: str, data: Path | None, *, how: str) -> Case:
    """`how` is "first" for a model's first call, "again" for a later one, or "by row"."""
    problem = problems.load(name, data)
    return _predict(model, problem.train, problem.test, how)


def _predict(model: Any, train: problems.Rows, test: problems.Rows, how: str) -> Case:
    test = test[:300] if how == "by row" else test
    model.fit(train.X, train.y, task=train.task)
    calls = {
        "first": lambda: copy.copy(model).predict(test.X, task=test.task),
        "again": lambda: model.predict(test.X, task=test.task),
        "by row": lambda: np.ravel(
            [model.predict(x[None], task=t) for x, t in zip(test.X, test.task, strict=True)]
        ),
    }
    return calls[how], partial(_judge_answers, test)


def tuned_on_table(case: rivals.Case, data: Path | None, *, how: str = "fit") -> Case:
    """The CV class on a case of `bench.rivals`. `how` is "fit", or as in `predict` for 10,000 rows."""
    rows, categorical = rivals.read(data, case.name), rivals.categorical_columns(data, case.name)
    train, test = (rows[side] for side in rivals.split(rows, case.size, 0, case.new))
    model = MultiTaskLMNNClassifierCV(unseen_task="shared" if case.new else "error")
    if how != "fit":
        return _predict(model, train, test[np.arange(10_000) % len(test)], how)
    model.set_params(task_column="task")
    if (categorical or np.isnan(rows.X).any()) and not hasattr(model, "categorical_features"):
        model = mtlmnn.make_table_pipeline(model)
    frame, queries = (rivals.as_frame(own, categorical) for own in (train, test))
    return partial(model.fit, frame, train.y), lambda _: _judge_answers(test, model.predict(queries))


def search(n_features: int, data: Path | None) -> Case:
    """One Gaussian cloud leaves nothing to prune."""
    X = np.random.default_rng(0).standard_normal((60_000, n_features), dtype=np.float32)
    return partial(mtlmnn.kneighbors, X[:50_000], X[50_000:], 3), lambda found: (
        None,
        found[0][:_COMPARED_ROWS],
    )


_Classifier = MultiTaskLMNNClassifier
_EUCLIDEAN = {"gamma0": np.inf, "gamma": np.inf}
CASES: dict[str, Callable[[Path | None], Case]] = {
    "lmnn-digits": partial(fit_one_task, LMNN(), "digits"),
    "lmnn-letter": partial(fit_one_task, LMNN(), "letter"),
    "lmnn-isolet": partial(fit_one_task, LMNN(), "isolet"),
    "isolet-tasks": partial(fit, _Classifier(), "isolet-tasks"),
    "coil": partial(fit, _Classifier(), "coil"),
    "200-tasks": partial(fit, _Classifier(), "generated-40000x50x200"),
    "100000-rows": partial(fit, _Classifier(), "generated-100000x50x10"),
    "reduced": partial(fit, _Classifier(n_components=64), "generated-20000x768x10"),
    "wide": partial(fit, _Classifier(), "generated-200x1000x2"),
    "early-stopping": partial(fit, _Classifier(early_stopping=True), "isolet-tasks"),
    "partial-fit": batches,
    "add-task": add_task,
    "cluster": fit_on_a_cluster,
    "svc": partial(fit, mtlmnn.MultiTaskSVC(), "generated-2000x20x4"),
    "pairs": partial(fit_one_task, IdealizedKernel(), "digits"),
    **{f"kneighbors-{d}": partial(search, d) for d in (16, 50, 169)},
    "narrow": partial(fit, _Classifier(), "generated-40000x8"),
    "narrow-predict": partial(predict, _Classifier(), "generated-40000x8", how="first"),
    "narrow-energy": partial(predict, _Classifier(decision="energy"), "generated-40000x8", how="first"),
    **{name: partial(fit, _Classifier(), name) for name in problems.EMBEDDINGS},
    "predict": partial(predict, _Classifier(), "isolet-tasks", how="again"),
    "predict-energy": partial(predict, _Classifier(decision="energy"), "isolet-tasks", how="again"),
    "predict-by-row": partial(predict, _Classifier(), "isolet-tasks", how="by row"),
    "first-predict-3000-tasks": partial(
        predict, _Classifier(**_EUCLIDEAN), "generated-60000x8x3000", how="first"
    ),
    "pooled-shared-metric": partial(
        predict, _Classifier(gamma=np.inf, reference="pooled"), "generated-20000x50x50", how="again"
    ),
    "pooled-own-metrics": partial(
        predict, _Classifier(reference="pooled"), "generated-20000x50x50", how="again"
    ),
}
# These take minutes, so they run only when named.
LONG_CASES: dict[str, Callable[[Path | None], Case]] = {
    **{f"cv-{case}".replace(" ", "-"): partial(tuned_on_table, case) for case in rivals.CASES},
    **{
        f"{label}-{name}": partial(tuned_on_table, rivals.Case(name, rivals.SIZES[name][-1]), how=how)
        for label, how in {"tuned-by-row": "by row", "tuned-predict": "again"}.items()
        for name in ("landmine", "gas", "emg", "isolet", "letter", "clinc")
    },
    "million-noisy": partial(fit, _Classifier(), "noisy"),
    "million-tuned": partial(fit, MultiTaskLMNNClassifierCV(), "noisy"),
    "million-in-tasks-tuned": partial(fit, MultiTaskLMNNClassifierCV(), "generated-1000000x50x10"),
    "million-rows": partial(fit, _Classifier(), "generated-1000000x50"),
    "million-rows-predict": partial(predict, _Classifier(), "generated-1000000x50", how="first"),
    "20-wide-tasks": partial(fit, _Classifier(), "generated-4000x768x20"),
    "1536-columns": partial(fit, _Classifier(), "generated-2000x1536"),
    "faint-1536-columns": partial(fit, _Classifier(), "wide"),
    "first-predict-10000-tasks": partial(
        predict, _Classifier(**_EUCLIDEAN), "generated-200000x8x10000", how="first"
    ),
}
# How many times as fast as release e86f574 these groups of cases should be, in the geometric mean. A group is
# named by how its cases' names begin. No case should take over 5% longer.
AIMS = {"cv": 3, "tuned-by-row": 5, "tuned-predict": 3, "million-noisy": 4, "million-tuned": 2, "1536": 4}
