"""Scoring a metric, under several rules, on the validation rows of a split."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from .._data.labels import Labels, RowsByTask, group_rows
from .._data.splits import Split
from .._fit.column_weights import learn_columns
from .._metric.index import Predictor
from .._metric.metric import Metric
from .._metric.rows import StoredRows
from .._model.blend.panel import Fittings, Panel
from .._model.blend.recipe import Recipe
from .._rules import Rule
from .._utils.arrays import Array
from .._utils.cache import Cache


@dataclass(frozen=True)
class Exam:
    """The validation rows of one column of y, for a model that has the labels `train`."""

    train: Labels
    column: int
    rows: Array
    truth: Array  # their codes
    groups: RowsByTask  # their tasks, by places in `rows`
    weights: Array | None


def exams_of(split: Split) -> list[Exam]:
    """One for each column of y that has labels on both sides."""
    train, held, exams = split.train.counted, split.validation.counted, []
    tasks = held.task_of_entry
    for column in range(len(held.classes)):
        entries = held.entries_in(column)
        rows, order = held.rows[entries], np.argsort(held.rows[entries], kind="stable")
        if len(rows) and len(train.rows[train.entries_in(column)]):
            groups, truth = group_rows(tasks[entries][order]), held.codes[entries][order]
            weights = None if held.weights is None else held.weights[entries][order]
            exams.append(Exam(train, column, rows[order], truth, groups, weights))
    return exams


# Gives class probabilities for any rows, by their tasks.
Classify = Callable[[Array, RowsByTask], Array]
# Takes an exam, the feature columns of its rows, their probabilities, and the means to classify others.
Scorer = Callable[[Exam, Array, Array, Classify], float]


class Validation:
    """Without a `scorer`, the score is the weighted accuracy. For a 2-D y it is the mean over the columns."""

    def __init__(self, X: Array, split: Split, scorer: Scorer | None, cleans: bool, threads: int) -> None:
        self.split, self.scorer, self._stored, self._X = split, scorer, StoredRows((X,)), X
        self._cleans, self._threads, self._exams = cleans, threads, exams_of(split)
        self._learn = cache(partial(learn_columns, self._stored, split.train, cleans, threads))

    def score(self, metric: Metric, recipe: Recipe) -> float:
        if recipe.is_plain:
            (member,) = recipe.members
            return float(self.scores(metric, [recipe.rule(member)], member.pooled)[0])
        panel = Panel(metric, self._stored, self.split.train, self._cleans, Fittings())
        classify = partial(panel.classify, recipe=recipe, learn=self._learn, threads=self._threads)
        scores = [self._judged(own, classify(self._X[own.rows], own.groups), classify) for own in self._exams]
        return float(np.mean(scores))

    def scores(self, metric: Metric, rules: Sequence[Rule], pooled: bool) -> Array:
        """Each rule's score, from one search."""
        # Each index serves once, so only the latest is kept.
        predictor = Predictor(metric, self._stored, self.split.train, self._cleans, Cache(budget=0))

        def classify(rule: Rule, X: Array, groups: RowsByTask) -> Array:
            return predictor.classify(X, groups, [rule], pooled, self._threads)[0]

        scores = np.zeros((len(self._exams), len(rules)))
        for scored, exam in zip(scores, self._exams, strict=True):
            answers = predictor.classify(self._X[exam.rows], exam.groups, rules, pooled, self._threads)
            for r, (rule, probabilities) in enumerate(zip(rules, answers, strict=True)):
                scored[r] = self._judged(exam, probabilities, partial(classify, rule))
        return scores.mean(axis=0)

    def _judged(self, exam: Exam, probabilities: Array, classify: Classify) -> float:
        if self.scorer is None:
            return float(np.average(probabilities.argmax(axis=1) == exam.truth, weights=exam.weights))
        return self.scorer(exam, self._X[exam.rows], probabilities, classify)
