"""One split of the rows, and how metrics and rules from its training side do on its validation side."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from .._data.dataset import Dataset
from .._data.labels import Labels, RowsByTask, group_rows
from .._fit.config import FitConfig
from .._fit.fit import fit_metric
from .._metric.index import NeighborIndex, Queries
from .._metric.metric import Metric
from .._metric.rows import ReferenceSet, StoredRows
from .._metric.space import Space
from .._rules.base import ScalingParams
from .._rules.blend import Blend, FittedRules
from .._rules.calibration import class_priors
from .._rules.column_weights import fit_scaling
from .._rules.kernel_ridge import MAX_EXACT_ROWS, Fitter, KernelRule
from .._splits.splitter import Split, n_rows_of
from .._utils.arrays import Array, fill_rows
from .._utils.cache import Cache
from .candidates import Candidate, MetricParams

# A limit on memory: the budget of each cache that a search has.
CACHE_BYTES = 1 << 27


@dataclass(frozen=True)
class ValidationSet:
    """The validation rows of one column of y, for a model that has the labels `train`."""

    train: Labels
    column: int
    rows: Array  # of shape (n_rows,), their numbers in the whole data set
    X: Array  # of shape (n_rows, n_features)
    truth: Array  # of shape (n_rows,), the codes of their classes
    groups: RowsByTask  # positions in X, by task
    weights: Array | None

    def subset(self, kept: Array) -> "ValidationSet":
        """Return the rows that a mask marks."""
        tasks = fill_rows(len(kept), [(rows, np.full(len(rows), task)) for task, rows in self.groups])
        weights = None if self.weights is None else self.weights[kept]
        parts = self.rows[kept], self.X[kept], self.truth[kept], group_rows(tasks[kept]), weights
        return ValidationSet(self.train, self.column, *parts)


# Gives class probabilities for any rows, which come with their positions by task.
PredictProba = Callable[[Array, RowsByTask], Array]
# Takes a validation set, its probabilities, and the means to classify other rows. Larger is better.
Scorer = Callable[[ValidationSet, Array, PredictProba], float]


def _accuracy(held: ValidationSet, proba: Array, predict_proba: PredictProba) -> float:
    return float(np.average(proba.argmax(axis=1) == held.truth, weights=held.weights))


def validation_sets(X: Array, split: Split) -> list[ValidationSet]:
    """Return the split's validation rows, for each column of y that has labels on both sides."""
    train, held, sets = split.train.without_zero_weights, split.validation.without_zero_weights, []
    for column in range(len(held.classes)):
        entries = np.arange(len(held.rows))[held.entries_in(column)]
        entries = entries[np.argsort(held.rows[entries], kind="stable")]
        if len(entries) and len(train.rows[train.entries_in(column)]):
            rows, groups = held.rows[entries], group_rows(held.task_of_entry[entries])
            weights = None if held.weights is None else held.weights[entries]
            sets.append(ValidationSet(train, column, rows, X[rows], held.codes[entries], groups, weights))
    if not sets:
        raise ValueError("A split has no column of y with labels both to train on and to validate on.")
    return sets


class Fold:
    """A split of `data`. Early stopping uses `score`, and the search the other methods too.

    Attributes
    ----------
    sets : list of ValidationSet
        One for each column of y that has labels on both sides.
    reference : ReferenceSet
        The training rows.
    """

    def __init__(
        self,
        data: Dataset,
        split: Split,
        config: FitConfig,
        task_groups: Any = None,
        subjects: Array | None = None,
    ) -> None:
        self._config, self._task_groups = config, task_groups
        self.sets = validation_sets(data.X, split)
        X, train, used = data.X, split.train, np.union1d(split.train.rows, split.validation.rows)
        if len(used) < len(X):  # a fit passes over all the rows that it is given
            X, train = X[used], replace(train, n_rows=len(used), rows=used.searchsorted(train.rows))
            subjects = None if subjects is None else np.unique(subjects[used], return_inverse=True)[1]
        self._train = Dataset(X, train)
        self.reference = ReferenceSet(StoredRows((X,)), train, config.cleans, None, subjects)
        # Those of all rows. The training rows' own would tell which classes the validation rows have more of.
        self.priors = class_priors(data.labels)
        self._is_small = n_rows_of(train) + n_rows_of(split.validation) <= MAX_EXACT_ROWS
        self._scalings: dict[ScalingParams, Space] = {}
        self._metrics: dict[MetricParams, Metric] = {}
        self._latest: tuple[MetricParams, FittedRules, list[Queries]] | None = None
        self._scores = Cache(CACHE_BYTES)

    def _scaling(self, params: ScalingParams) -> Space:
        if params not in self._scalings:
            self._scalings[params] = fit_scaling(
                self.reference, params, self._config.bundles, self._config.threads
            )
        return self._scalings[params]

    def metric(self, params: MetricParams) -> Metric:
        """Return the metric that these settings give on the training rows. It is fitted once."""
        if params.is_diagonal:
            return Metric.of_columns(self._scaling(params.scaling))
        if params not in self._metrics:
            config = params.fit_config(self._config, self._task_groups, self._train.labels)
            if params.scaling.diagonal:
                config = replace(config, column_scale=self._scaling(params.scaling).column_scale)
            self._metrics[params] = self.fit_metric(config)
        return self._metrics[params]

    def rule_scores(self, candidate: Candidate) -> Array:
        """Return the scores before calibration: each set's table, flattened, one after another."""

        def compute() -> Array:
            fitted, queries = self._under(candidate.metric)
            tables = [fitted.scores(candidate.rule, replace(part, call=object())) for part in queries]
            return np.concatenate([table.ravel() for table in tables])

        return self._scores.get(candidate, compute)

    def leave_one_out_score(self, candidate: Candidate) -> float:
        """Return the negative squared error of a machine on the training rows, held out by subject."""
        assert isinstance(candidate.rule, KernelRule)
        fitter = Fitter(candidate.rule, self._under(candidate.metric)[0].index(None, 1), self._config.threads)
        return -fitter.leave_one_out_error()

    def _under(self, params: MetricParams) -> tuple[FittedRules, list[Queries]]:
        """Rules are tried metric after metric, so only the latest one's distances are kept."""
        if self._latest is None or self._latest[0] != params:
            self.release()
            index = NeighborIndex(
                self.metric(params), self.reference, Cache(CACHE_BYTES), None, self._is_small
            )
            queries = [
                index.queries(self.reference.clipped(held.X, held.groups), held.groups, self._config.threads)
                for held in self.sets
            ]
            self._latest = params, FittedRules(index, {}, {}), queries
        return self._latest[1:]

    def release(self) -> None:
        """Free the distances that are kept."""
        self._latest = None

    def predictor(self, metric: Metric, blend: Blend, priors: list[Array] | None = None) -> PredictProba:
        """Return the blend's `predict_proba` under this metric, from the training rows."""
        scalings = {rule.scaling: self._scaling(rule.scaling) for rule in blend.rules if rule.scaling}
        fitted = FittedRules(NeighborIndex(metric, self.reference, Cache(CACHE_BYTES)), scalings, {}, priors)
        return partial(blend.predict_proba, fitted, threads=self._config.threads)

    def fit_metric(self, config: FitConfig) -> Metric:
        """Return the metric of a fresh fit to the training rows."""
        return fit_metric(self._train, config)

    def score(
        self, metric: Metric, blend: Blend, scorer: Scorer | None, probas: list[Array] | None = None
    ) -> float:
        """Return the mean over the sets of the blend's score under this metric. No scorer means accuracy.

        A search passes each set's probabilities, which it has worked out with `priors`.
        """
        predict_proba = self.predictor(metric, blend, self.priors if probas else None)
        pairs = zip(
            self.sets, probas or (predict_proba(held.X, held.groups) for held in self.sets), strict=True
        )
        return float(np.mean([(scorer or _accuracy)(held, proba, predict_proba) for held, proba in pairs]))
