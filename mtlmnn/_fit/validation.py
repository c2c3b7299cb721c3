"""Holding rows out within each task and class, and scoring metrics on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import get_scorer

from .._data.labels import Labelled
from .._model.metric import Metrics
from .._model.reference import Reference, Rule
from .._system.arrays import Array


def hold_out(data: Labelled, begin: float, end: float, seed: int) -> Array:
    """A mask of the labels from share `begin` to share `end` of each shuffled class of each task.

    Every class keeps at least one row outside the mask.
    """
    generator = np.random.default_rng(seed)
    held = np.zeros(data.labels.shape, bool)
    for number, task in enumerate(data.task_rows()):
        sizes = np.diff(task.class_start)
        label = np.repeat(np.arange(len(sizes)), sizes)
        shuffled = task.rows[np.lexsort((generator.random(len(label)), label))]
        rank = np.arange(len(label)) - task.class_start[label]
        # A random offset rounds each class's share up or down without bias.
        place = (rank + generator.random(len(sizes))[label]) / sizes[label]
        chosen = (place >= begin) & (place < end)
        whole = np.bincount(label, chosen, len(sizes)) == sizes
        held[shuffled[chosen & ~(whole[label] & (rank == 0))], data.column(number)] = True
    return held


class _Answers(ClassifierMixin, BaseEstimator):
    """Hands finished predictions to a scorer, which would not pass tasks on to a real model."""

    def __init__(self, classes: Array, probabilities: Array) -> None:
        self.classes, self.probabilities = classes, probabilities
        self.classes_ = classes

    def predict(self, X: Any) -> Array:
        return self.classes[self.probabilities.argmax(axis=1)]

    def predict_proba(self, X: Any) -> Array:
        return self.probabilities


@dataclass(frozen=True)
class Split:
    """Two sets of labels on the same rows."""

    train: Labelled
    validation: Labelled

    @classmethod
    def from_mask(cls, data: Labelled, held: Array) -> "Split":
        return cls(data.only(~held), data.only(held))

    def __post_init__(self) -> None:
        if not (self.validation.labels >= 0).any():
            raise ValueError(
                "There are no validation rows: the classes are too small to spare any. "
                "Raise validation_fraction, pass X_val and y_val, or fit without validation."
            )

    def scores(
        self, metrics: Metrics, rules: Sequence[Rule], pooled: bool, scoring: Any, threads: int
    ) -> Array:
        """Each rule's score on the validation rows; for a 2-D y, the mean over its columns."""
        data = self.validation
        answers: dict[int, list[tuple[Array, list[Array]]]] = {}
        tasks = zip(data.tasks.tolist(), data.rows_by_task(), self.train.rows_by_task(), strict=True)
        for number, (name, rows, training_rows) in enumerate(tasks):
            if len(rows) == 0 or (data.multi_label and len(training_rows) == 0):
                continue
            # A task that is only among the validation rows is a cold start.
            own = None if pooled or len(training_rows) == 0 else number
            reference = Reference(self.train, own, metrics.linear_map(name), threads)
            probabilities = reference.classify(reference.mapped(data.X, rows, threads), list(rules), threads)
            answers.setdefault(data.column(number), []).append((rows, probabilities))

        scores = np.zeros((len(answers), len(rules)))
        for scored, (column, parts) in zip(scores, answers.items(), strict=True):
            rows = np.concatenate([rows for rows, _ in parts])
            truth, classes = data.labels[rows, column], data.classes[column]
            for r in range(len(rules)):
                joined = np.concatenate([probabilities[r] for _, probabilities in parts])
                if scoring is None:
                    scored[r] = np.mean(joined.argmax(axis=1) == truth)
                else:
                    scored[r] = get_scorer(scoring)(_Answers(classes, joined), data.X[rows], classes[truth])
        if np.isnan(scores).any():
            raise ValueError(f"scoring={scoring!r} gave NaN on the validation rows.")
        return scores.mean(axis=0)
