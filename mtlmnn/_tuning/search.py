"""A whole search: choose on folds of a bearable size, and then calibrate and blend on the real ones."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, product
from typing import Any

import numpy as np

from .._data.dataset import Dataset
from .._data.sparse_rows import SparseRows
from .._data.splits import Split
from .._fit.checkpoint import Checkpoint, fingerprint
from .._fit.config import FitConfig
from .._fit.monitors import SearchBar
from .._fit.penalties import read_penalties
from .._fit.problem import require_room
from .._model.blend.recipe import KERNELS, SOFT, Columns, Member
from .._model.fitted import Tuning
from .._preprocessing.scalers import TRANSFORMS
from .._rules import RULES
from .._utils.arrays import Array
from .._utils.runtime import thread_map
from .budget import Budget
from .candidates import Candidate, Choice, Options, View
from .fold import Fold
from .plan import Plan
from .report import report
from .splits import is_within, n_rows_of, thinned
from .trials import Each, Result, Trials
from .validation import Scorer

# Settings are chosen on at most this many training rows, and on as many folds as validate on the second.
_SAMPLE_ROWS, _SCOUTING_ROWS = 2000, 500
# The finalists are calibrated and blended on at most these.
_FINAL_ROWS, _FINAL_HELD_ROWS = 200_000, 5000
# Past so many labels, only so many kernel machines are finalists.
_MANY_LABELS, _MOST_LARGE_MACHINES = 8000, 3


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
        self._check_memory()
        if not splits:
            raise ValueError("The splits of cv must not be empty.")
        each = partial(thread_map, threads=self.config.threads)
        if all(is_within(split, _SAMPLE_ROWS) for split in (*splits, *task_splits)):
            results = self._on_all_rows(splits, task_splits, each)
        else:
            results = self._on_a_sample(splits, task_splits, each)
        params = [self.options.parameters(result.choice) for result in results]
        return report(params, np.transpose([result.scores for result in results]))

    def _on_all_rows(self, splits: Sequence[Split], task_splits: Sequence[Split], each: Each) -> list[Result]:
        everything = [thinned(split, _FINAL_ROWS, _FINAL_HELD_ROWS) for split in (*splits, *task_splits)]
        folds, count = self._folds(everything, small=True), _count_for(splits, _SCOUTING_ROWS)
        places = list(range(len(folds)))
        # Whoever gives folds or a grid expects every point to be scored on every fold.
        if self.options.given["cv"] is None and len(self._grid) == 1 and count < len(splits):
            del places[len(splits) + 1 :], places[count : len(splits)]
        trials = self._trials([folds[at] for at in places], [everything[at] for at in places], each)
        pool = self._finalists(trials, False, 0.85 if len(places) == len(folds) else 0.55)
        if len(places) < len(folds):
            trials = self._trials(folds, everything, each)
        return self._results(trials, pool, 0.85)

    def _on_a_sample(self, splits: Sequence[Split], task_splits: Sequence[Split], each: Each) -> list[Result]:
        some = [*splits[: _count_for(splits, _SCOUTING_ROWS)], *task_splits[:1]]
        some = [thinned(split, _SAMPLE_ROWS, _SAMPLE_ROWS) for split in some]
        trials = self._trials(self._folds(some, small=True), some, each)
        pool = self._finalists(trials, True, 0.3)
        best = max(self._results(trials, pool, 0.3), key=lambda result: result.score).choice
        pool = self._shortlist(sorted(pool, key=lambda own: -trials.result(own).score), best)
        trials.release()
        everything = [thinned(split, _FINAL_ROWS, _FINAL_HELD_ROWS) for split in (*splits, *task_splits)]
        return self._results(self._trials(self._folds(everything, small=False), everything, map), pool, 0.6)

    def _shortlist(self, ranked: list[Candidate], best: Choice) -> list[Candidate]:
        """Votes and LMNN gain most from more rows, so they go on even if the winner has no use for them."""
        members = [own.with_settings(calibration=None, weight=1.0) for own in best.candidates]
        others = [own for own in ranked if own.view.joins(best.view)]
        vote = [own for own in others if own.member.decision == SOFT][:1]
        learned = [own for own in others if not own.view.light and own.member.decision != "laplace"]
        pool = list(dict.fromkeys(members + vote + learned))
        machines = [own for own in pool if own.member.decision in KERNELS]
        dropped = machines[_MOST_LARGE_MACHINES:] if len(self.data.labels.rows) > _MANY_LABELS else []
        return [own for own in pool if own not in dropped]

    def _finalists(self, trials: Trials, sampled: bool, share: float) -> list[Candidate]:
        """`share` is how far along the bar is once they are known."""
        budget = Budget(self.data, trials.folds, self.config.n_components, sampled)
        plan = Plan(
            self.options,
            trials,
            self._may_borrow,
            isinstance(self.data.X, SparseRows),
            budget.affords,
            lambda done: self.bar.reach(share * done),
        )
        return plan.finalists()

    @property
    def _may_borrow(self) -> bool:
        return self.options.given["reference"] != "own" and not self.data.labels.multi_label

    @property
    def _grid(self) -> list[tuple[Any, Any]]:
        return list(product(*(self.options.get(name, [1.0]) for name in ("gamma0s", "gammas"))))

    def _check_weights(self) -> None:
        if not self._grid:
            raise ValueError("gamma0s and gammas must not be empty.")
        for point in self._grid:
            read_penalties(
                *point, self.options.given["task_groups"], self.data.labels, {}
            ).require_known_groups()

    def _check_memory(self) -> None:
        """For the weights that the user has chosen. The search itself chooses none that it cannot afford."""
        options = self.options
        if not (options.allows_light and {"gamma0s", "gammas"} <= options.free):
            grid = product(options.weights("gamma0s", 1.0), options.weights("gammas", math.inf))
            views = [View(Columns("standard", 0), 1, *weights, light=False) for weights in grid]
            require_room(self.data, list(map(self._configure, views)))

    def _configure(self, view: View) -> FitConfig:
        return replace(
            self.config,
            penalties=read_penalties(*view.weights, self.options.given["task_groups"], self.data.labels, {}),
            n_neighbors=view.n_neighbors,
            transform=TRANSFORMS[view.columns.scale],
            diagonal=view.columns.diagonal,
        )

    def _folds(self, splits: Sequence[Split], small: bool) -> list[Fold]:
        """Small ones run side by side in this process. On a cluster, their steps would be all messages."""
        config = replace(self.config, threads=1, cluster=None) if small else self.config
        folds = [Fold(self.data, split, config, self._configure) for split in splits]
        if not all(fold.exams for fold in folds):
            raise ValueError("A split has no column of y with labels both to train on and to validate on.")
        return folds

    def _trials(self, folds: Sequence[Fold], splits: Sequence[Split], each: Each) -> Trials:
        checkpoint, given = self.checkpoint, self.options.given
        key = fingerprint(splits) if checkpoint else ""

        def remember(question: Any, compute: Callable[[], Array]) -> Array:
            return checkpoint.scores(question, key, compute) if checkpoint else compute()

        pooled = self._may_borrow and (given["reference"] == "pooled" or given["decision"] in RULES)
        widest = Member(SOFT, 1, 1, float(self._may_borrow), 1, pooled)
        return Trials(
            folds, widest, self.scorer, remember, self.bar.count_trial, each if len(folds) > 1 else map
        )

    def _results(self, trials: Trials, pool: list[Candidate], share: float) -> list[Result]:
        """All that may be chosen. The blend comes first, and so wins a tie."""
        for candidate in sorted(pool, key=lambda own: repr(own.view)):  # a fold keeps one metric's distances
            trials.result(candidate)
        blends = [trials.blend(pool)] if "decision" in self.options.free else []
        self.bar.reach(share)
        return blends + [result for own, result in trials.results.items() if self.options.allows(own)]


def _count_for(splits: Sequence[Split], n_rows: int) -> int:
    """How many of the first splits it takes to validate on so many rows."""
    return bisect_left(list(accumulate(n_rows_of(split.validation) for split in splits)), n_rows) + 1
