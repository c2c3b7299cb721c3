"""A whole search: choose on folds of a bearable size, and then calibrate and blend on the real ones."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, product
from typing import Any

import numpy as np

from ..._data.dataset import Dataset
from ..._data.splits import Split
from ..._model.blend.recipe import SOFT, Member
from ..._model.columns import TRANSFORMS
from ..._model.fitted import Tuning
from ..._model.rules import RULES
from ..._system.arrays import Array
from ..checkpoint import Checkpoint, fingerprint
from ..config import FitConfig
from ..monitors import SearchBar
from ..validation import Scorer
from ..weights import read_weights
from .budget import Budget
from .candidates import Candidate, Options, View
from .fold import Fold
from .plan import Plan
from .report import report
from .splits import is_within, n_rows_of, thinned
from .trials import Result, Trials

# Rows to train on and to validate on: while choosing, and for the finalists.
_CHOOSING, _FINAL = (2000, 2000), (200_000, 5000)
_ENOUGH_TO_CHOOSE_BY = 1500


@dataclass(frozen=True)
class Search:
    """The units, the targets and the weights in `config` play no part."""

    data: Dataset
    options: Options
    config: FitConfig
    scorer: Scorer | None
    checkpoint: Checkpoint | None
    bar: SearchBar

    def run(self, splits: Sequence[Split], task_splits: Sequence[Split]) -> Tuning:
        self._check_weights()
        if not splits:
            raise ValueError("The splits of cv must not be empty.")
        choosing = everything = [*splits, *task_splits]
        if sampled := not all(is_within(split, _CHOOSING[0]) for split in everything):
            held = list(accumulate(n_rows_of(split.validation) for split in splits))
            choosing = [*splits[: bisect_left(held, _ENOUGH_TO_CHOOSE_BY) + 1], *task_splits[:1]]
        trials = self._trials([thinned(split, *_CHOOSING if sampled else _FINAL) for split in choosing])
        budget = Budget(self.data, trials.folds, self.config.n_components, sampled)
        share = 0.4 if sampled else 0.85
        plan = Plan(
            self.options, trials, self._may_borrow, budget.affords, lambda done: self.bar.reach(share * done)
        )
        pool = plan.finalists()
        results = self._results(trials, pool)
        if sampled:
            finalists = self._finalists(trials, pool, max(results, key=lambda result: result.score))
            del plan, trials, budget  # their folds hold many distances
            results = self._results(
                self._trials([thinned(split, *_FINAL) for split in everything]), finalists
            )
            self.bar.reach(0.6)
        params = [self.options.parameters(result.choice) for result in results]
        return report(params, np.transpose([result.scores for result in results]))

    @property
    def _may_borrow(self) -> bool:
        return self.options.given["reference"] != "own" and not self.data.labels.multi_label

    def _check_weights(self) -> None:
        gamma0s, gammas = (self.options.get(name, [1.0]) for name in ("gamma0s", "gammas"))
        if not (len(gamma0s) and len(gammas)):
            raise ValueError("gamma0s and gammas must not be empty.")
        for gamma0, gamma in product(gamma0s, gammas):
            groups = self.options.given["task_groups"]
            read_weights(gamma0, gamma, groups, self.data.labels, {}).require_known_groups()

    def _configure(self, view: View) -> FitConfig:
        return replace(
            self.config,
            weights=read_weights(*view.weights, self.options.given["task_groups"], self.data.labels, {}),
            n_neighbors=view.n_neighbors,
            transform=TRANSFORMS[view.columns.scale],
            diagonal=view.columns.diagonal,
        )

    def _trials(self, splits: Sequence[Split]) -> Trials:
        checkpoint, given = self.checkpoint, self.options.given
        key = fingerprint(splits) if checkpoint else ""

        def remember(question: Any, compute: Callable[[], Array]) -> Array:
            return checkpoint.scores(question, key, compute) if checkpoint else compute()

        folds = [Fold(self.data.X, split, self.config, self._configure) for split in splits]
        if not all(fold.exams for fold in folds):
            raise ValueError("A split has no column of y with labels both to train on and to validate on.")
        pooled = self._may_borrow and (given["reference"] == "pooled" or given["decision"] in RULES)
        widest = Member(SOFT, 1, 1, float(self._may_borrow), 1, pooled)
        return Trials(folds, widest, self.scorer, remember, self.bar.count_trial)

    def _results(self, trials: Trials, pool: list[Candidate]) -> list[Result]:
        """All that may be chosen. The blend comes first, and so wins a tie."""
        alone = list(map(trials.result, pool))
        blends = [trials.blend(pool)] if "decision" in self.options.free and len(alone) > 1 else []
        return blends + [result for own, result in trials.results.items() if self.options.allows(own)]

    def _finalists(self, trials: Trials, pool: list[Candidate], best: Result) -> list[Candidate]:
        """The winner's members, and the best vote, since votes gain most from more rows."""
        members = [own.with_settings(calibration=None, weight=1.0) for own in best.choice.candidates]
        votes = [
            own
            for own in pool
            if own.member.decision == SOFT
            and (own.view.light or own.view == best.choice.view or best.choice.view.light)
        ]
        members += sorted(votes, key=lambda own: -trials.result(own).score)[:1]
        return sorted(members, key=lambda own: repr(own.view))  # a fold keeps one metric's indexes at a time
