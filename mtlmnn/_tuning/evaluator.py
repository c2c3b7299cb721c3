"""Scoring candidates, and blends of them, on a set of folds."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from .._rules.calibration import Calibrator
from .._utils.arrays import Array
from .._utils.cache import Cache
from .._utils.runtime import thread_map
from .candidates import BlendCandidate, Candidate
from .folds import CACHE_BYTES, Fold, Scorer
from .out_of_fold import OutOfFoldScores


@dataclass(frozen=True)
class Result:
    """How a choice did. `scores` has one for each fold: the scorer's, or else the negative Brier score."""

    choice: BlendCandidate
    brier: float
    scores: Array

    @property
    def score(self) -> float:
        """The mean over the folds. Larger is better."""
        return float(self.scores.mean())


class Evaluator:
    """Scores each candidate once.

    Parameters
    ----------
    folds : list of Fold
    table : OutOfFoldScores
        Of those folds.
    scorer : Scorer or None
    through_checkpoint : callable
        Takes some settings as plain values, and a function that computes their figures. It returns the
        figures, which a checkpoint may have already.
    after_trial : callable
        Called after each new candidate.
    threads : int
        How many folds run at once.

    Attributes
    ----------
    results : dict from Candidate to Result
        All that have been scored alone.
    """

    def __init__(
        self,
        folds: Sequence[Fold],
        table: OutOfFoldScores,
        scorer: Scorer | None,
        through_checkpoint: Callable[[Any, Callable[[], Array]], Array],
        after_trial: Callable[[], None],
        threads: int,
    ) -> None:
        self.folds, self._table, self._scorer, self._threads = folds, table, scorer, threads
        self._through_checkpoint, self._after_trial = through_checkpoint, after_trial
        self._probas = Cache(CACHE_BYTES)
        self.results: dict[Candidate, Result] = {}

    def result(self, candidate: Candidate) -> Result:
        """Return how the candidate does alone, once it is calibrated."""

        def calibrated(slopes: Array) -> Candidate:
            return candidate.with_settings(calibration=Calibrator(*slopes.tolist()))

        def compute() -> Array:
            scores = self._scores(candidate)
            fitted = calibrated(slopes := self._table.fit_calibrator(scores, candidate.rule))
            proba = self._probas.get(candidate, lambda: self._table.calibrate(scores, fitted.rule))
            return np.r_[slopes, self._figures(BlendCandidate((fitted,)), proba)]

        if candidate not in self.results:
            slopes, (brier,), scores = np.split(
                self._through_checkpoint(candidate.describe(), compute), [3, 4]
            )
            self.results[candidate] = Result(BlendCandidate((calibrated(slopes),)), brier, scores)
            self._after_trial()
        return self.results[candidate]

    def blend(self, candidates: Iterable[Candidate]) -> Result:
        """Return how the best blend of some of these candidates does."""
        pool = list(dict.fromkeys(candidates))
        calibrated = [self.result(candidate).choice.candidates[0] for candidate in pool]

        def choice(weights: Array, temperature: Array) -> BlendCandidate:
            heaviest_first = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
            chosen = (calibrated[i].with_settings(weight=float(weights[i])) for i in heaviest_first)
            return BlendCandidate(tuple(chosen), tuple(temperature.tolist()))

        def compute() -> Array:
            probas = list(map(self._proba, pool))
            weights = self._table.fit_blend(probas)
            mixed = reduce(np.add, (weights[i] * probas[i] for i in np.flatnonzero(weights)))
            temperature = self._table.fit_temperature(mixed)
            proba = self._table.temper(mixed, temperature.tolist())
            return np.r_[weights, temperature, self._figures(choice(weights, temperature), proba)]

        figures = self._through_checkpoint([candidate.describe() for candidate in pool], compute)
        weights, temperature, (brier,), scores = np.split(figures, len(pool) + np.array([0, 2, 3]))
        return Result(choice(weights, temperature), brier, scores)

    def _scores(self, candidate: Candidate) -> Array:
        return self._table.to_table(
            thread_map(lambda fold: fold.rule_scores(candidate), self.folds, self._threads)
        )

    def _proba(self, candidate: Candidate) -> Array:
        rule = self.result(candidate).choice.candidates[0].rule
        return self._probas.get(candidate, lambda: self._table.calibrate(self._scores(candidate), rule))

    def _figures(self, choice: BlendCandidate, proba: Array) -> Array:
        """Return the Brier score, followed by each fold's score."""
        losses = self._table.brier_scores(proba)
        if self._scorer is None:
            return np.r_[losses.mean(), -losses]
        scores = [
            fold.score(fold.metric(choice.metric), choice.blend, self._scorer, probas)
            for fold, probas in zip(self.folds, self._table.from_table(proba), strict=True)
        ]
        return np.r_[losses.mean(), scores]
