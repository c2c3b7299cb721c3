"""The nearest-neighbour systems: Euclidean, plain LMNN, and three ways to run mt-LMNN."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import mtlmnn
from bench.knn import Maps, prediction_errors, task_errors
from bench.paper.splits import Outcome, Split
from bench.problems import Rows

N_TARGETS = 3
PATIENCE = 3  # rounds without a better validation error before a fit stops
PAPER_WEIGHTS = ((2.0, 1000.0), (2.0, 100.0), (200.0, 1000.0), (200.0, 100.0))  # gamma0, gamma


@dataclass(frozen=True)
class Candidate:
    validation_error: float
    maps: Maps
    chosen: dict[str, Any]


def _validate(maps: Maps, split: Split, **chosen: Any) -> Candidate:
    if split.validation is None:
        return Candidate(np.nan, maps, chosen | {"n_voters": split.voters[0]})
    errors = task_errors(maps, split.train, split.validation, split.voters, split.pooled).mean(axis=1)
    return Candidate(errors.min(), maps, chosen | {"n_voters": split.voters[errors.argmin()]})


def _test(candidate: Candidate, split: Split) -> Outcome:
    voters = [candidate.chosen["n_voters"]]
    errors = task_errors(candidate.maps, split.known, split.test, voters, split.pooled)
    return Outcome(errors[0].tolist(), candidate.chosen)


def _best_round(model: Any, fit: Callable[[], Any], read_maps: Callable[[], Maps], split: Split) -> Candidate:
    """Fit, and return the round with the least validation error; without validation rows, the last."""
    if split.validation is None:
        fit()
        return _validate(read_maps(), split)
    rounds: list[Candidate] = []

    def best() -> int:
        return int(np.argmin([candidate.validation_error for candidate in rounds]))

    def note_round(record: dict[str, Any]) -> bool:
        rounds.append(_validate(read_maps(), split, round=record["round"]))
        return len(rounds) - 1 - best() >= PATIENCE

    model.set_params(callback=note_round)
    fit()
    return rounds[best()]


def _identity(split: Split) -> np.ndarray:
    """Transforming this gives a model's map."""
    return np.eye(split.train.X.shape[1], dtype=np.float32)


def _plain_lmnn(rows: Rows, tasks: list[int], split: Split) -> Candidate:
    model = mtlmnn.LMNN(n_neighbors=N_TARGETS, random_state=0)
    return _best_round(
        model,
        lambda: model.fit(rows.X, rows.y),
        lambda: dict.fromkeys(tasks, model.transform(_identity(split))),
        split,
    )


def _per_task_fits(split: Split) -> dict[int, Candidate]:
    fits = {}
    for task, rows in split.train.by_task().items():
        # Rows without a task column are task 0.
        validation = None if split.validation is None else split.validation.by_task()[task]
        reference = Rows(split.train.X, split.train.y) if split.pooled else rows
        fits[task] = _plain_lmnn(rows, [0], replace(split, train=reference, validation=validation))
    return fits


def euclidean(split: Split) -> Outcome:
    return _test(_validate(dict.fromkeys(split.test.by_task(), _identity(split)), split), split)


def union_lmnn(split: Split) -> Outcome:
    return _test(_plain_lmnn(split.train, list(split.test.by_task()), split), split)


def per_task_lmnn(split: Split) -> Outcome:
    fits = _per_task_fits(split)
    rounds = [fit.chosen.get("round") for fit in fits.values()]
    return _test(_validate({task: fit.maps[0] for task, fit in fits.items()}, split, rounds=rounds), split)


def _targets_under_per_task_lmnn(split: Split) -> np.ndarray | None:
    """Targets as the authors' Isolet demo picks them. CoIL, which has no demo, keeps Euclidean ones."""
    train = split.train
    if train.task is None:
        return None
    targets = np.empty((len(train), N_TARGETS), dtype=np.int64)
    for task, fit in _per_task_fits(replace(split, pooled=False)).items():
        for label in np.unique(train.y[train.task == task]):
            members = np.flatnonzero((train.task == task) & (train.y == label))
            mapped = train.X[members] @ fit.maps[0]
            # Isolet has no repeated rows, so each row is its own nearest.
            targets[members] = members[mtlmnn.kneighbors(mapped, mapped, N_TARGETS + 1)[1][:, 1:]]
    return targets


def paper_method(split: Split) -> Outcome:
    train, tasks = split.train, list(split.train.by_task())
    targets = _targets_under_per_task_lmnn(split)

    def fit_with(gamma0: float, gamma: float) -> Candidate:
        model = mtlmnn.MultiTaskLMNN(
            n_neighbors=N_TARGETS, gamma0=gamma0, gamma=gamma, scale=None, retarget=0, max_anchors=None
        )
        best = _best_round(
            model,
            lambda: model.fit(train.X, train.y, task=train.task, target_neighbors=targets),
            lambda: {task: model.get_components(task).T.astype(np.float32) for task in tasks},
            split,
        )
        return replace(best, chosen=best.chosen | {"gamma0": gamma0, "gamma": gamma})

    candidates = (fit_with(*weights) for weights in PAPER_WEIGHTS)
    return _test(min(candidates, key=lambda candidate: candidate.validation_error), split)


def _classify(model: Any, split: Split) -> list[float]:
    return prediction_errors(model.predict(split.test.X, task=split.test.task), split.test)


def untuned(split: Split) -> Outcome:
    pooling = {"reference": "pooled", "unseen_task": "shared"} if split.pooled else {"reference": "own"}
    known = split.known
    model = mtlmnn.MultiTaskLMNNClassifier(random_state=0, **pooling).fit(known.X, known.y, task=known.task)
    return Outcome(_classify(model, split), {"rounds": int(model.n_iter_), "gap": float(model.dual_gap_)})


def cross_validated(split: Split) -> Outcome:
    train, held_out = split.train, split.validation
    model = mtlmnn.MultiTaskLMNNClassifierCV(reference="pooled" if split.pooled else "own", random_state=0)
    model.fit(train.X, train.y, task=train.task, X_val=held_out.X, y_val=held_out.y, task_val=held_out.task)
    return Outcome(_classify(model, split), {name: str(value) for name, value in model.best_params_.items()})
