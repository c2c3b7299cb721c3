"""A whole search: find the finalists on a few small folds, then calibrate and blend them on all folds."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate, product
from typing import Any

import numpy as np
from scipy.stats import rankdata

from .._data.dataset import Dataset
from .._data.labels import Labels
from .._data.values import object_array
from .._fit.checkpoint import Checkpoint, fingerprint
from .._fit.config import FitConfig
from .._fit.monitors import ProgressBar
from .._fit.problem import require_room
from .._metric.index import NeighborIndex
from .._metric.metric import Metric
from .._metric.rows import ReferenceSet, StoredRows
from .._model.fitted import Tuning
from .._rules import RULES
from .._rules.base import ScalingParams
from .._rules.column_weights import fit_scaling
from .._rules.kernel_ridge import MAX_EXACT_ROWS, MAX_FITTED_ROWS
from .._rules.nearest_row import SCALING, choose_near_copies, choose_rare_class_rows
from .._splits.sampling import is_within, subsample
from .._splits.splitter import Split, n_rows_of
from .._utils.arrays import Array
from .._utils.cache import Cache
from .candidates import Candidate, Finalists, MetricParams, SearchOptions
from .evaluator import Evaluator, OutOfFoldScores, Result
from .folds import Fold, Scorer
from .portfolio import Portfolio

# Limits on cost, tuned on the cases of `bench.rivals`. Leave-one-out scores come from at most so many rows.
_LEAVE_ONE_OUT_ROWS = 600
# The finalists are found on at most so many training rows a fold, and on as many folds as it takes to
# validate on the second number.
_SEARCH_ROWS, _SEARCH_VALIDATION_ROWS = 2000, 30
# They are calibrated and blended on folds of at most these sizes, where LMNN has at most so many anchors.
_FINAL_ROWS, _FINAL_VALIDATION_ROWS, _FOLD_ANCHORS = 200_000, 5000, 10_000
# A machine that is too large to solve exactly takes seconds, so a second one needs this weight in the blend.
_HEAVY_WEIGHT = 0.2
# The rows of one task say little about other tasks. So where whole tasks are held out, each counts as at most
# so many independent rows, and few tasks lead to the cautious blend. Chosen on the data of `bench.rivals`.
_ROWS_PER_NEW_TASK = 100


@dataclass(frozen=True)
class Search:
    """The search of the CV class. It sets the units, targets and penalties of `config` itself."""

    data: Dataset
    subjects: Array  # as from `find_subjects`
    options: SearchOptions
    config: FitConfig
    scorer: Scorer | None
    has_given_splits: bool
    checkpoint: Checkpoint | None
    bar: ProgressBar

    def run(self, splits: Sequence[Split], task_splits: Sequence[Split]) -> Tuning:
        """Return the results on these splits of the rows, and on any that hold out whole tasks."""
        try:
            grid = self._checked_grid()
        except MemoryError:
            if not {"gamma0s", "gammas"} <= self.options.free:
                raise
            # The search is free to do without LMNN.
            given = {**self.options.given, "gamma0s": [math.inf], "gammas": [math.inf]}
            options = SearchOptions(given, self.data.labels.multi_label)
            return replace(self, options=options).run(splits, task_splits)
        every = [*splits, *task_splits]
        final = [subsample(split, _FINAL_ROWS, _FINAL_VALIDATION_ROWS) for split in every]
        is_small, n_subjects = all(is_within(split, _SEARCH_ROWS) for split in every), self._n_subjects(final)

        # The trials run on the first folds. Whoever gives folds or a grid expects scores from every fold.
        sizes = accumulate(n_rows_of(split.validation) for split in splits)
        count = min(bisect_left(list(sizes), _SEARCH_VALIDATION_ROWS) + 1, len(splits))
        first = [*range(count), *range(len(splits), len(every))[:1]]
        if is_small and (self.options.given["cv"] is not None or len(grid) > 1):
            first = list(range(len(every)))
        samples = [final[i] if is_small else subsample(final[i], _SEARCH_ROWS, _SEARCH_ROWS) for i in first]
        folds = [self._fold(split, is_small=True, runs_alone=len(first) == 1) for split in samples]
        evaluator = self._evaluator(folds, samples, n_subjects)
        quick_score = self._quick_score(self.data.labels if is_small else final[0].train)
        pool = Portfolio(self.data, self.options, evaluator, quick_score).finalists()

        # The finalists go on to all the folds. Small ones keep what they have worked out.
        if not is_small or len(first) < len(every):
            self.bar.reach(0.5)
            pool = self._shortlist(evaluator, pool, is_small)
            done = dict(zip(first, folds, strict=True)) if is_small else {}
            folds = [done.get(i) or self._fold(own, is_small, not is_small) for i, own in enumerate(final)]
            evaluator = self._evaluator(folds, final, n_subjects, is_small)
        results = self._results(evaluator, pool)
        self.bar.reach(0.85)
        best = self._best(results)
        nearest_rows = self._nearest_row_params(results[best].brier)
        params = [self.options.to_params(result.choice) | nearest_rows for result in results]
        return _report(params, np.transpose([result.scores for result in results]), best)

    def _nearest_row_params(self, brier: float) -> dict[str, Any]:
        """Return the settings for the queries that no validation row is like."""
        threads, rows = self.config.threads, StoredRows((self.data.X,))
        reference = ReferenceSet(rows, self.data.labels, self.config.cleans, None, self.subjects)
        params: dict[str, Any] = {"rare_class_rows": choose_rare_class_rows(reference, threads)}
        if np.mean(np.bincount(self.subjects)[self.subjects] > 1) > 0.5:
            index = NeighborIndex(
                Metric.of_columns(fit_scaling(reference, SCALING, self.config.bundles, threads)),
                reference,
                Cache(),
            )
            params["near_copies"] = choose_near_copies(index, brier, threads)
        return params

    def _checked_grid(self) -> list[FitConfig]:
        """Return a configuration for each pair of given penalties, and refuse any that cannot be fitted."""
        options, configs = self.options, []
        for pair in product(options.penalties("gamma0s", 1.0), options.penalties("gammas", math.inf)):
            metric = MetricParams(ScalingParams("standard", 0), 1, *pair, is_diagonal=False)
            configs.append(metric.fit_config(self.config, options.given["task_groups"], self.data.labels))
            configs[-1].penalties.require_known_groups()
        if not configs:
            raise ValueError("gamma0s and gammas must not be empty.")
        require_room(self.data, configs)
        return configs

    def _quick_score(self, labels: Labels) -> Callable[[Candidate], float] | None:
        """Return exact leave-one-out scores on a sample of these labels, if those can stand in for the folds.

        They cannot if the user has chosen the score or the splits, or if the columns' weights see the labels.
        """
        if self.scorer or self.has_given_splits or labels.multi_label or self.options.get("diagonal", 0):
            return None
        sample = subsample(Split(labels, labels), _LEAVE_ONE_OUT_ROWS, _LEAVE_ONE_OUT_ROWS).train
        return cache(
            Fold(self.data, Split(sample, sample), self.config, None, self.subjects).leave_one_out_score
        )

    def _fold(self, split: Split, is_small: bool, runs_alone: bool) -> Fold:
        """A small fold stays in this process, since on a cluster its time would go on messages."""
        anchors = self.config.max_anchors and min(self.config.max_anchors, _FOLD_ANCHORS)
        config = replace(self.config, cluster=None) if is_small else replace(self.config, max_anchors=anchors)
        config = config if runs_alone else replace(config, threads=1)
        return Fold(self.data, split, config, self.options.given["task_groups"], self.subjects)

    def _n_subjects(self, splits: Sequence[Split]) -> int:
        """Return how many independent rows these splits validate on."""
        count = len(np.unique(self.subjects[np.concatenate([split.validation.rows for split in splits])]))
        if any(not split.train.sizes[split.validation.sizes > 0].any() for split in splits):
            return min(count, _ROWS_PER_NEW_TASK * len(self.data.labels.tasks))
        return count

    def _evaluator(
        self, folds: Sequence[Fold], splits: Sequence[Split], n_subjects: int, are_small: bool = True
    ) -> Evaluator:
        options, checkpoint = self.options, self.checkpoint
        splits_key = fingerprint(splits) if checkpoint else ""

        def through_checkpoint(settings: Any, compute: Callable[[], Array]) -> Array:
            return checkpoint.scores(settings, splits_key, compute) if checkpoint else compute()

        # A rule that cannot borrow by degrees is also tried on the pooled rows.
        given = RULES.get(options.given["decision"])
        tries_pooling = given is not None and "borrow" not in given.hyperparameters
        may_pool = options.given["reference"] == "pooled" or tries_pooling
        table = OutOfFoldScores(folds, options.may_borrow, options.may_borrow and may_pool, n_subjects)
        threads = self.config.threads if are_small else 1
        return Evaluator(folds, table, self.scorer, through_checkpoint, self.bar.count_trial, threads)

    def _shortlist(self, evaluator: Evaluator, finalists: Finalists, is_small: bool) -> Finalists:
        """Return the finalists that go on to all the folds: mainly those of the best choice so far."""
        results = self._results(evaluator, finalists)
        as_tried = {result.choice.candidates[0]: candidate for candidate, result in evaluator.results.items()}
        chosen = results[self._best(results)].choice.candidates
        weights = {as_tried[own.with_settings(weight=1.0)]: own.rule.weight for own in chosen}
        pool, n_rows = list(weights), len(self.data.labels.rows)
        if is_small:
            # One fold is little to go by, and a machine costs little if its metric needs no further fit.
            metrics = {own.metric for own in pool}
            pool += [own for own in finalists.tuned if own.metric in metrics or not own.metric.is_learned]
            return Finalists(list(dict.fromkeys(pool)), finalists.cautious)
        if n_rows > MAX_EXACT_ROWS:
            machines = [own for own in pool if own.rule.state_type]
            heavy = machines[:1] + [own for own in machines[1:2] if weights[own] >= _HEAVY_WEIGHT]
            # A vote goes on gaining from more rows, so it is kept whatever its weight on a sample.
            votes = [own for own in finalists.tuned if not own.rule.state_type]
            pool = heavy[: 1 if n_rows > MAX_FITTED_ROWS else 2] + votes
        return Finalists(pool, finalists.cautious if finalists.cautious.keys() & pool else {})

    def _results(self, evaluator: Evaluator, pool: Finalists) -> list[Result]:
        """Return all that may be chosen. Any blend comes first."""
        evaluator.score_all([*pool.tuned, *pool.cautious])
        blends = [evaluator.blend(*pool)] if "decision" in self.options.free else []
        return blends + [result for key, result in evaluator.results.items() if self.options.allows(key)]

    def _best(self, results: list[Result]) -> int:
        """Return the place of the result to choose.

        A blend's weights already favour a rule as far as the rows justify. One that scores higher alone has
        been lucky, unless it does so by the user's own scorer.
        """
        trusts_blend = "decision" in self.options.free and self.scorer is None
        return 0 if trusts_blend else int(np.argmax([result.score for result in results]))


def _report(params: list[dict[str, Any]], scores: Array, best: int) -> Tuning:
    """Return `cv_results_` for scores of shape (n_splits, n_candidates)."""
    means, results = scores.mean(axis=0), dict[str, Any](params=params)
    for name in dict.fromkeys(name for point in params for name in point):
        values = [point.get(name) for point in params]
        results[f"param_{name}"] = np.array(values) if all(map(np.isscalar, values)) else object_array(values)
    results |= {
        **{f"split{number}_test_score": row for number, row in enumerate(scores)},
        "mean_test_score": means,
        "std_test_score": scores.std(axis=0),
        "rank_test_score": rankdata(-means, method="min").astype(np.int32),
    }
    return Tuning(results, best, params[best])
