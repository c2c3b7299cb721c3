"""Scoring a metric, under several rules, on the validation rows of a split."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from .._data.labels import Groups, Labels, grouped
from .._data.splits import Split
from .._model.cache import Cache
from .._model.metric import Metric
from .._model.predictor import Predictor
from .._model.rows import StoredRows
from .._model.rules import Rule
from .._system.arrays import Array


@dataclass(frozen=True)
class Exam:
    """The validation rows of one column of y, for a model that has the labels `train`."""

    train: Labels
    column: int
    rows: Array
    truth: Array  # their codes
    groups: Groups  # their tasks, by places in `rows`
    weights: Array | None


# Gives class probabilities for any rows, by their tasks.
Classify = Callable[[Array, Groups], Array]
# Takes an exam, the feature columns of its rows, their probabilities, and the means to classify others.
Scorer = Callable[[Exam, Array, Array, Classify], float]


class Validation:
    """Without a `scorer`, the score is the weighted accuracy."""

    def __init__(
        self, X: Array, split: Split, pooled: bool, scorer: Scorer | None, cleans: bool, threads: int
    ) -> None:
        self.split, self._X, self._pooled, self._scorer = split, X, pooled, scorer
        self._cleans, self._threads = cleans, threads
        train, held, self._exams = split.train.counted, split.validation.counted, []
        tasks = held.task_of_entry
        for column in range(len(held.classes)):
            entries = held.entries_in(column)
            rows, order = held.rows[entries], np.argsort(held.rows[entries], kind="stable")
            if len(rows) and len(train.rows[train.entries_in(column)]):
                groups, truth = grouped(tasks[entries][order]), held.codes[entries][order]
                weights = None if held.weights is None else held.weights[entries][order]
                self._exams.append(Exam(train, column, rows[order], truth, groups, weights))

    def score(self, metric: Metric, rule: Rule) -> float:
        return float(self.scores(metric, [rule])[0])

    def scores(self, metric: Metric, rules: Sequence[Rule]) -> Array:
        """Each rule's score; for a 2-D y, the mean over its columns."""
        # Each index serves once, so only the latest is kept.
        predictor = Predictor(metric, StoredRows((self._X,)), self.split.train, self._cleans, Cache(budget=0))

        def classify(rule: Rule, X: Array, groups: Groups) -> Array:
            return predictor.classify(X, groups, [rule], self._pooled, self._threads)[0]

        scores = np.zeros((len(self._exams), len(rules)))
        for scored, exam in zip(scores, self._exams, strict=True):
            X = self._X[exam.rows]
            answers = predictor.classify(X, exam.groups, rules, self._pooled, self._threads)
            for r, (rule, probabilities) in enumerate(zip(rules, answers, strict=True)):
                if self._scorer is None:
                    scored[r] = np.average(probabilities.argmax(axis=1) == exam.truth, weights=exam.weights)
                else:
                    scored[r] = self._scorer(exam, X, probabilities, partial(classify, rule))
        return scores.mean(axis=0)
