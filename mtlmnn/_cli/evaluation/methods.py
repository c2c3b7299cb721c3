"""Each method's answers for the test rows of one split."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from ..._classifier import MultiTaskLMNNClassifier
from ..._lmnn import LMNN
from ..tables.training import TrainingTable
from . import baselines as rivals

_SOLVER_SETTINGS = "n_neighbors retarget tol max_iter n_components max_anchors max_memory n_jobs"
_VOTE_SETTINGS = (
    "n_neighbors push_weight n_voters decision bandwidth ridge calibration blend temperature n_jobs"
)


class Label(NamedTuple):
    classes: pd.Index
    codes: np.ndarray  # -1 where a row lacks the label


class Answers(NamedTuple):
    """For the test rows that have the label."""

    guesses: np.ndarray  # codes of classes
    chances: np.ndarray  # of the last class

    @classmethod
    def of(cls, probabilities: np.ndarray) -> "Answers":
        return cls(probabilities.argmax(axis=1), probabilities[:, -1])


@dataclass
class Split:
    table: TrainingTable
    labels: list[Label]
    task: np.ndarray  # as codes
    columns: pd.DataFrame
    test: np.ndarray
    groups: np.ndarray | None  # for the tuned model's own folds
    classifier: Any  # what `fit` would use
    tuned: Any
    gaps: dict[str, list[float]]  # by method; each fit adds the gap that it proved

    def __post_init__(self) -> None:
        self.X, self.scale = self.columns.to_numpy(), self.classifier.scale

    def answers(self, method: str) -> list[Answers]:
        """One for each label. Ask for "mt_lmnn" first, so that the others can follow its units."""
        if method in ("mt_lmnn", "tuned"):
            return self._ours(method)
        with warnings.catch_warnings():
            # Advice on the table comes from our own fits. These would repeat it for every task.
            warnings.simplefilter("ignore", UserWarning)
            return [self._other(method, label) for label in self.labels]

    def _ours(self, method: str) -> list[Answers]:
        model = clone(self.classifier if method == "mt_lmnn" else self.tuned)
        table, train = self.table, ~self.test
        task, asked = (None, None) if table.task is None else (table.task[train], table.task[self.test])
        if task is not None and not np.isin(self.task[self.test], self.task[train]).all():
            model.set_params(unseen_task="shared")
        by_group = hasattr(model, "cv") and self.groups is not None and np.ptp(self.groups[train]) > 0
        more = {"groups": np.asarray(self.groups)[train]} if by_group else {}
        weights = None if table.weights is None else table.weights[train]
        model.fit(self.columns[train], table.labels()[train], task=task, sample_weight=weights, **more)
        self.gaps[method].append(float(model.dual_gap_))
        if method == "mt_lmnn":
            self.scale = getattr(model, "best_params_", {}).get("scale", self.scale)
        chances, classes = model.predict_proba(self.columns[self.test], task=asked), model.classes_
        if len(self.labels) == 1:
            chances, classes = [chances], [classes]
        return [
            _answers(own[label.codes[self.test] >= 0], label.classes.get_indexer(known), len(label.classes))
            for label, own, known in zip(self.labels, chances, classes, strict=True)
        ]

    def _other(self, method: str, label: Label) -> Answers:
        known, weights = label.codes >= 0, self.table.weights
        weights = np.ones(len(known)) if weights is None else weights
        rows = (known & ~self.test, known & self.test)
        problem = rivals.Problem(self.X, label.codes, len(label.classes), self.task, weights, *rows)
        if not problem.test.any():
            return Answers(np.empty(0, int), np.empty(0))
        if method == "majority":
            return Answers.of(rivals.majority(problem))
        if method not in ("logistic", "forest"):
            return self._by_neighbours(method, label, problem)
        problem, seed = self._with_class_weights(problem, label), self.classifier.random_state
        if method == "forest":
            return Answers.of(rivals.forest(problem, self.classifier.n_jobs, seed))
        return Answers.of(rivals.logistic(replace(problem, X=self._units.transform_columns(self.X)), seed))

    def _with_class_weights(self, problem: rivals.Problem, label: Label) -> rivals.Problem:
        if (given := self.classifier.class_weight) is None:
            return problem
        if given == "balanced":
            totals = problem.class_totals()
            shares = totals.sum(axis=1, keepdims=True) / np.count_nonzero(totals, axis=1, keepdims=True)
            factors = (shares / np.where(totals > 0, totals, np.inf))[problem.task, problem.codes]
        else:
            factors = np.array([given[name] for name in label.classes])[problem.codes]
        return replace(problem, weights=problem.weights * factors, train=problem.train & (factors > 0))

    @cached_property
    def _units(self) -> Any:
        """The classifier with nothing to learn: its map is the one that mt-LMNN starts from."""
        table, train = self.table, ~self.test
        model = _euclidean(self.scale).set_params(n_jobs=self.classifier.n_jobs, unseen_task="shared")
        task, weights = (None if own is None else own[train] for own in (table.task, table.weights))
        return model.fit(self.X[train], table.labels()[train], task=task, sample_weight=weights)

    def _by_neighbours(self, method: str, label: Label, problem: rivals.Problem) -> Answers:
        """The Euclidean, per-task or union metric, under the classifier's rule."""
        classifier, X, codes = self.classifier, self.X, label.codes

        def fit(model: Any, rows: np.ndarray, features: np.ndarray) -> Any:
            if isinstance(own := classifier.class_weight, dict):
                own = {code: own[label.classes[code]] for code in np.unique(codes[rows])}
            weights = None if self.table.weights is None else self.table.weights[rows]
            return model.set_params(class_weight=own).fit(features, codes[rows], sample_weight=weights)

        def learn(rows: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
            if method == "euclidean" or np.ptp(codes[rows]) == 0:
                return lambda X: self._units.transform(X, task=self._units.tasks_[0])
            model = LMNN(regularization=1 / (1 + classifier.push_weight), scale=self.scale)
            fit(_alike(model, classifier, _SOLVER_SETTINGS), rows, X[rows])
            self.gaps[method].append(float(model.dual_gap_))
            return model.transform

        found = Answers.of(rivals.majority(problem))
        shared = None if method == "per_task" else learn(problem.train)
        for task in np.unique(self.task[problem.test]):
            asked, own = (self.task == task) & problem.test, (self.task == task) & problem.train
            own = own if own.any() else problem.train
            reference = problem.train if classifier.reference == "pooled" else own
            if np.ptp(codes[reference]) > 0:
                transform = shared or learn(own)
                voter = _alike(_euclidean(None), classifier, _VOTE_SETTINGS)
                chances = fit(voter, reference, transform(X[reference])).predict_proba(transform(X[asked]))
                answers = _answers(chances, voter.classes_, problem.n_classes)
                found.guesses[asked[problem.test]], found.chances[asked[problem.test]] = answers
        return found


def _answers(chances: np.ndarray, codes: np.ndarray, n_classes: int) -> Answers:
    """`chances` has a column for each of `codes`."""
    return Answers(codes[chances.argmax(axis=1)], chances @ (codes == n_classes - 1))


def _euclidean(scale: str | None) -> MultiTaskLMNNClassifier:
    return MultiTaskLMNNClassifier(gamma0=np.inf, gamma=np.inf, scale=scale, retarget=0)


def _alike(model: Any, classifier: Any, names: str) -> Any:
    """Give `model` those of the named settings that the user changed on `classifier`."""
    given, defaults = classifier.get_params(), type(classifier)().get_params()
    shared = (name for name in names.split() if name in given and name in model.get_params())
    return model.set_params(**{name: given[name] for name in shared if given[name] != defaults[name]})
