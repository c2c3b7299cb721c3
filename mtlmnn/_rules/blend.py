"""The one way to predict: each rule's scores are calibrated, averaged and tempered."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from .._data.labels import RowsByTask
from .._data.values import keys_of
from .._metric.index import NeighborIndex, Queries
from .._metric.metric import Metric
from .._metric.space import Space
from .._utils.arrays import Array, batch_size, batched_by_size, fill_rows
from .._utils.runtime import serial_blas
from .base import Rule, RuleKey, ScalingParams
from .calibration import Calibrator, apply_temperature, class_priors
from .column_weights import fit_scaling
from .nearest_row import MAX_RARE_ROWS, SCALING, with_nearest_rows


class FittedRules:
    """All that rules need in order to answer under one model: an index for each metric, and their states.

    What `scalings` and `states` lack is fitted on demand, so a rule's settings may change after a fit.

    Parameters
    ----------
    index : NeighborIndex
        Of the model's learned metric.
    scalings : dict from ScalingParams to Space
        The diagonal metrics that have been fitted.
    states : dict from RuleKey to state
        What `Rule.fit` has returned.
    priors : list of arrays, or None
        As `class_priors` gives them, if not those of the reference rows.
    new_classes : sequence
        The names of the classes that came after the first fit.
    """

    def __init__(
        self,
        index: NeighborIndex,
        scalings: dict[ScalingParams, Space],
        states: dict[RuleKey, object],
        priors: list[Array] | None = None,
        new_classes: Sequence[Any] = (),
    ) -> None:
        self._scalings, self._states, self._priors = scalings, states, priors
        self._indexes: dict[ScalingParams | None, NeighborIndex] = {None: index}
        self.reference, self._new_classes = index.reference, set(new_classes)

    @cached_property
    def priors(self) -> list[Array]:
        """Each class's share of the training weight, for each column of y."""
        return self._priors or class_priors(self.reference.labels)

    @cached_property
    def is_new(self) -> list[Array]:
        """A mask of the new classes, for each column of y."""
        columns = map(keys_of, self.reference.labels.classes)
        return [np.array([key in self._new_classes for key in keys], bool) for keys in columns]

    def has_rare_classes(self, rare_class_rows: int) -> bool:
        """Return whether any task may see a class as rare."""
        limit = max(rare_class_rows, MAX_RARE_ROWS * bool(self._new_classes))
        return limit > 0 and self._smallest_class <= limit

    @cached_property
    def _smallest_class(self) -> int:
        labels = self.reference.distinct
        # Added tasks do not see each other's rows, so each one's are counted apart.
        classes = np.where(labels.is_fitted, labels.class_of_entry, -1 - labels.strata)
        return int(np.unique(classes, return_counts=True)[1].min())

    def index(self, scaling: ScalingParams | None, threads: int) -> NeighborIndex:
        """Return the index of a diagonal metric, or for None of the model's learned metric."""
        if scaling is not None and scaling not in self._indexes:
            bundles = self._indexes[None].metric.space.transform.bundles
            with serial_blas():
                space = self._scalings.get(scaling) or fit_scaling(
                    self.reference.fitted, scaling, bundles, threads
                )
            self._indexes[scaling] = self._indexes[None].under(Metric.of_columns(space), scaling)
        return self._indexes[scaling]

    def state(self, rule: Rule, threads: int, call: object = None) -> object:
        """Return what the rule has learned for all the present tasks. `call` is as in `Cache.get`."""
        index, key = self.index(rule.scaling, threads), rule.key

        def fit() -> object:
            with serial_blas():
                return rule.fit(index, threads, self._states.get(key))

        return index.cached(key, None, fit, call, uses_all_tasks=True)

    def scores(self, rule: Rule, queries: Queries) -> Array:
        """Return the rule's scores before calibration, of shape (n_queries, n_classes)."""
        return rule.scores(queries, partial(self.state, threads=queries.threads, call=queries.call))


@dataclass(frozen=True)
class Blend:
    """A weighted list of rules. A plain vote is the shortest.

    The methods take X of shape (n_queries, n_features), and its rows by task. All these tasks belong to one
    column of y.
    """

    rules: tuple[Rule, ...]
    temperature: tuple[float, ...] = (1.0, 1.0)  # for a task that has rows, and for one that has none
    rare_class_rows: int = 0
    near_copies: tuple[float, ...] = (0.0, 0.0)

    @property
    def is_calibrated(self) -> bool:
        """Whether any rule's scores pass through a calibrator."""
        return any(rule.calibration is not None for rule in self.rules)

    def _places_by(self, key: Callable[[Rule], Any]) -> dict[Any, list[int]]:
        places: dict[Any, list[int]] = {}
        for place, rule in enumerate(self.rules):
            places.setdefault(key(rule), []).append(place)
        return places

    @cached_property
    def _families(self) -> list[tuple[Array, tuple[Rule, ...]]]:
        """The rules that share their distances, with their places in the blend."""
        by_family = self._places_by(lambda rule: (rule.scaling, rule.family))
        return [(np.array(places), tuple(self.rules[i] for i in places)) for places in by_family.values()]

    @cached_property
    def _calibrators(self) -> list[tuple[Array, Calibrator, tuple[bool, bool]]]:
        """One calibrator, with arrays for slopes, for all the rules that can answer the same classes."""
        by_reach = self._places_by(lambda rule: rule.calibration and (rule.may_borrow, rule.pooled))
        slopes = np.array([rule.calibration or Calibrator() for rule in self.rules]).T[:, :, None, None]
        return [
            (np.array(own), Calibrator(*slopes[:, own]), reach) for reach, own in by_reach.items() if reach
        ]

    @cached_property
    def _shares(self) -> Array:
        weights = np.array([rule.weight for rule in self.rules])
        return (weights / weights.sum())[:, None, None]

    def scalings(self, fitted: FittedRules) -> list[ScalingParams | None]:
        """Return the metric of each rule, followed by that of the nearest rows if those are used."""
        uses_nearest = self.near_copies[1] > 0 or fitted.has_rare_classes(self.rare_class_rows)
        return [rule.scaling for rule in self.rules] + [SCALING] * uses_nearest

    def predict_proba(self, fitted: FittedRules, X: Array, groups: RowsByTask, threads: int) -> Array:
        """Return the class probabilities, of shape (n_queries, n_classes)."""
        return self._in_batches(self._proba, fitted, X, groups, threads)

    def predict(self, fitted: FittedRules, X: Array, groups: RowsByTask, threads: int) -> Array:
        """Return the code of the likeliest class, of shape (n_queries,)."""
        return self._in_batches(self._best_classes, fitted, X, groups, threads)

    def _in_batches(
        self,
        answer: Callable[[FittedRules, list[Queries]], Array],
        fitted: FittedRules,
        X: Array,
        groups: RowsByTask,
        threads: int,
    ) -> Array:
        scalings = self.scalings(fitted)
        indexes = {scaling: fitted.index(scaling, threads) for scaling in scalings}
        widths = [len(self.rules) * fitted.reference.n_classes(groups[0][0])]
        for rule in self.rules:
            widths += [
                indexes[rule.scaling].values_per_query(X),
                rule.values_per_query(indexes[rule.scaling]),
            ]
        call, parts = object(), []
        for rows, batch, batch_groups in _split(X, groups, batch_size(max(widths))):
            batch = fitted.reference.clipped(batch, batch_groups)
            queries = {
                key: index.queries(batch, batch_groups, threads, call) for key, index in indexes.items()
            }
            parts.append((rows, answer(fitted, [queries[scaling] for scaling in scalings])))
        return fill_rows(len(X), parts)

    def _best_classes(self, fitted: FittedRules, queries: list[Queries]) -> Array:
        if len(queries) > 1 or self.is_calibrated:
            return self._proba(fitted, queries).argmax(axis=1)
        # Nothing that follows the scores could change their order.
        return self.rules[0].best_classes(queries[0], partial(fitted.state, threads=queries[0].threads))

    def _proba(self, fitted: FittedRules, queries: list[Queries]) -> Array:
        groups, reference = queries[0].groups, fitted.reference
        probas = np.empty((len(self.rules), len(queries[0].X), queries[0].n_classes))
        for places, rules in self._families:
            own = queries[places[0]]
            state_of = partial(fitted.state, threads=own.threads, call=own.call)
            probas[places] = rules[0].joint_scores(rules, own, state_of)
        priors = fitted.priors[column := reference.labels.column(groups[0][0])]
        for places, calibrator, reach in self._calibrators:
            probas[places] = calibrator.predict_proba(
                probas[places], priors, reference.supports(groups, *reach)
            )
        total = (self._shares * probas).sum(axis=0)
        if self.temperature != (1, 1):
            temperature = np.empty(len(total))
            for task, rows in groups:
                temperature[rows] = self.temperature[not fitted.reference.has_rows(task)]
            total = apply_temperature(total, temperature)
        if len(queries) == len(self.rules):
            return total
        borrows = any(rule.may_borrow for rule in self.rules)
        return with_nearest_rows(
            total, queries[-1], self.rare_class_rows, fitted.is_new[column], self.near_copies, borrows
        )


def _split(X: Array, groups: RowsByTask, size: int) -> Iterator[tuple[Array, Array, RowsByTask]]:
    """Yield batches of at most `size` rows, task after task: their numbers, their values, and their tasks."""
    if len(X) <= size:
        yield np.arange(len(X)), X, groups
        return
    pieces = ((task, rows[at : at + size]) for task, rows in groups for at in range(0, len(rows), size))
    for batch in batched_by_size(pieces, lambda piece: len(piece[1]), size):
        tasks, task_rows = zip(*batch, strict=True)
        rows, ends = np.concatenate(task_rows), np.cumsum(list(map(len, task_rows)))
        yield rows, X[rows], list(zip(tasks, np.split(np.arange(len(rows)), ends[:-1]), strict=True))
