"""One split of a search: its metrics, and what any rule under them answers on its validation rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from .._data.dataset import Dataset
from .._data.labels import Labels, RowsByTask
from .._data.sparse_rows import SparseRows
from .._data.splits import Split
from .._fit.column_weights import learn_columns
from .._fit.config import FitConfig, Start
from .._fit.loop import Progress, run_rounds
from .._fit.problem import set_up
from .._metric.metric import Metric
from .._metric.rows import StoredRows
from .._metric.space import Space
from .._model.blend.panel import Fittings, Panel, member_scores
from .._model.blend.probabilities import Offers, class_shares
from .._model.blend.recipe import Columns, Member, Recipe
from .._model.blend.ridge import fit_machine
from .._model.blend.ruler import Ruler, distinct
from .._preprocessing.scalers import ColumnTransform
from .._utils.arrays import Array, fill_rows
from .._utils.cache import Cache
from .candidates import Candidate, Choice, View
from .splits import n_rows_of
from .validation import Scorer, exams_of

# Up to this many rows on both sides, a ruler keeps all the distances that it has measured.
_MOST_REMEMBERED = 4500
_INDEX_BYTES, _SCORE_BYTES = 1 << 28, 1 << 26


class _FoldRuler(Ruler):
    """The rules that are tried under one metric all ask for the same distances, so it can keep them."""

    def __init__(
        self, metric: Metric, X: Array, train: Labels, merged: Labels, cleans: bool, keeps: bool
    ) -> None:
        """X has passed through the metric's column transform."""
        metric = replace(metric, space=replace(metric.space, transform=ColumnTransform()))
        super().__init__(metric, StoredRows((X,)), train, cleans, Cache(_INDEX_BYTES))
        self.distinct, self._keeps, self._answers = merged, keeps, dict[Any, Any]()

    def _recall(self, method: Callable[..., Any], *arguments: Any) -> Any:
        if not self._keeps:
            return method(self, *arguments)
        key = method, *map(_key_of, arguments)
        if key not in self._answers:
            # Holding on to the arguments keeps their identities from being reused.
            self._answers[key] = method(self, *arguments), arguments
        return self._answers[key][0]

    def among(self, *arguments: Any) -> Any:
        return self._recall(Ruler.among, *arguments)

    def between(self, *arguments: Any) -> Any:
        return self._recall(Ruler.between, *arguments)

    def ballot(self, *arguments: Any) -> Any:
        return self._recall(Ruler.ballot, *arguments)


def _key_of(argument: Any) -> Any:
    if isinstance(argument, np.ndarray) and argument.ndim == 1:
        return argument.tobytes()
    return id(argument) if isinstance(argument, np.ndarray | SparseRows | list) else argument


class Fold:
    def __init__(
        self, data: Dataset, split: Split, config: FitConfig, configure: Callable[[View], FitConfig]
    ) -> None:
        X, self._config, self._configure = data.X, config, configure
        # Of all rows. The training rows' own shares would tell which classes the others have more of.
        self.shares = class_shares(data.labels)
        self._numbers = np.union1d(split.train.rows, split.validation.rows)
        if len(self._numbers) < len(X):  # a fit passes over all the rows that it is given
            X = X[self._numbers]
            parts = (split.train, split.validation)
            split = Split(
                *(replace(own, n_rows=len(X), rows=self._numbers.searchsorted(own.rows)) for own in parts)
            )
        self.train, self.exams = split.train.counted, exams_of(split)
        self._data, self._stored = Dataset(X, split.train), StoredRows((X,))
        self._queries, self._offers = [X[exam.rows] for exam in self.exams], Offers(self.train)
        self._merged = distinct(self.train, self._stored)
        self.n_distinct = len(distinct(split.validation, self._stored).rows)
        self._keeps = n_rows_of(self.train) + n_rows_of(split.validation) <= _MOST_REMEMBERED
        self._metrics: dict[View, Metric] = {}
        self._latest: tuple[View, Ruler, list[Array]] | None = None
        self._scores = Cache(_SCORE_BYTES)

    def _metric(self, view: View) -> Metric:
        if view not in self._metrics:
            if view.light:
                self._metrics[view] = Metric.of_columns(self._learn_columns(view.columns))
            else:
                config = replace(
                    self._configure(view), threads=self._config.threads, cluster=self._config.cluster
                )
                problem = set_up(self._data, config, Start())
                self._metrics[view] = problem.metric(run_rounds(Progress(problem), []).best)
        return self._metrics[view]

    def _learn_columns(self, columns: Columns) -> Space:
        return learn_columns(self._stored, self.train, self._config.cleans, self._config.threads, columns)

    def _ruler(self, view: View) -> tuple[Ruler, list[Array]]:
        """With each exam's rows, as it takes them. Only the latest is kept."""
        if self._latest is None or self._latest[0] != view:
            self._latest, metric = None, self._metric(view)
            X = metric.space.transform.apply(self._data.X)
            ruler = _FoldRuler(metric, X, self.train, self._merged, self._config.cleans, self._keeps)
            self._latest = view, ruler, [X[exam.rows] for exam in self.exams]
        return self._latest[1:]

    def release(self) -> None:
        self._latest = None

    def _recipe(self, choice: Choice) -> Recipe:
        return Recipe(choice.members, choice.temperature, choice.view.n_neighbors, self._config.push_weight)

    def scores(self, candidate: Candidate) -> Array:
        """Before calibration: the exams' tables, flattened and joined."""

        def compute() -> Array:
            (ruler, queries), threads = self._ruler(candidate.view), self._config.threads
            machine = cache(partial(fit_machine, ruler=ruler, threads=threads))
            answer = partial(
                member_scores, candidate.member, self._recipe(Choice((candidate,))), ruler, machine
            )
            pairs = zip(self.exams, queries, strict=True)
            return np.concatenate([answer(X, exam.groups, threads).ravel() for exam, X in pairs])

        return self._scores.get(candidate, compute, object())

    def offers(self, member: Member) -> list[Array]:
        """For each exam, with a row for each of its rows."""
        return [
            fill_rows(
                len(exam.rows),
                [
                    (rows, np.tile(self._offers.of(task, member), (len(rows), 1)))
                    for task, rows in exam.groups
                ],
            )
            for exam in self.exams
        ]

    def judged(self, scorer: Scorer, choice: Choice, probabilities: list[Array]) -> float:
        """The scorer's mean over the exams, for which the choice has given these probabilities."""
        spaces = {view.columns: self._metric(view).space for view, _ in choice.candidates if view.light}
        metric, recipe = self._metric(choice.view), self._recipe(choice)
        panel = Panel(metric, self._stored, self.train, self._config.cleans, Fittings(spaces), self.shares)

        def classify(X: Array, groups: RowsByTask) -> Array:
            return panel.classify(X, groups, recipe, self._learn_columns, self._config.threads)

        exams = (replace(exam, rows=self._numbers[exam.rows]) for exam in self.exams)
        return float(
            np.mean([scorer(*own, classify) for own in zip(exams, self._queries, probabilities, strict=True)])
        )
