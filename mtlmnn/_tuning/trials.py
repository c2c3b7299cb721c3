"""Scoring candidates and their blends on all folds, each once, and keeping the results."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._model.blend.recipe import Member
from .._utils.arrays import Array
from .._utils.cache import Cache
from .candidates import Candidate, Choice
from .fold import Fold
from .sheet import Sheet
from .validation import Scorer

_ANSWER_BYTES = 1 << 27

# Gives the numbers that answer a question, from a checkpoint or else by the function that it is passed.
Remember = Callable[[Any, Callable[[], Array]], Array]
# As `map`, perhaps on several threads.
Each = Callable[[Callable[[Fold], Array], Sequence[Fold]], Iterable[Array]]


@dataclass(frozen=True)
class Result:
    choice: Choice
    brier: float
    scores: Array  # for each fold, by the scorer if there is one; larger is better

    @property
    def score(self) -> float:
        return float(self.scores.mean())


class Trials:
    def __init__(
        self,
        folds: Sequence[Fold],
        widest: Member,
        scorer: Scorer | None,
        remember: Remember,
        after_each: Callable[[], None],
        each: Each,
    ) -> None:
        self.folds, self._sheet, self._scorer = folds, Sheet(folds, widest), scorer
        self._remember, self._after_each, self._answers = remember, after_each, Cache(_ANSWER_BYTES)
        self._each = each
        self.results: dict[Candidate, Result] = {}

    def release(self) -> None:
        """Lets go of the distances that the folds keep."""
        for fold in self.folds:
            fold.release()

    def _scores(self, candidate: Candidate) -> Array:
        def compute() -> Array:
            return self._sheet.packed(self._each(lambda fold: fold.scores(candidate), self.folds))

        return self._answers.get(candidate, compute, object())

    def _figures(self, choice: Choice, probabilities: Array) -> Array:
        """The Brier score, then each fold's score."""
        losses = self._sheet.brier_scores(probabilities)
        if self._scorer is None:
            return np.r_[losses.mean(), -losses]
        tables = zip(self.folds, self._sheet.unpacked(probabilities), strict=True)
        return np.r_[losses.mean(), [fold.judged(self._scorer, choice, own) for fold, own in tables]]

    def result(self, candidate: Candidate) -> Result:
        """Of the candidate alone, once it is calibrated."""

        def choice_with(slopes: Array) -> Choice:
            return Choice((candidate.with_settings(calibration=tuple(slopes.tolist())),))

        def compute() -> Array:
            scores = self._scores(candidate)
            slopes = self._sheet.slopes(scores, candidate.member)
            choice = choice_with(slopes)
            return np.r_[slopes, self._figures(choice, self._sheet.calibrated(scores, choice.members[0]))]

        if candidate not in self.results:
            found = self._remember(repr(candidate), compute)
            self.results[candidate] = Result(choice_with(found[:3]), found[3], found[4:])
            self._after_each()
        return self.results[candidate]

    def blend(self, candidates: Iterable[Candidate]) -> Result:
        """Of the best blend of some of these."""
        pool = list(dict.fromkeys(candidates))
        calibrated, n = [self.result(own).choice.candidates[0] for own in pool], len(pool)

        def choice_with(weights: Array, temperature: Array) -> Choice:
            places = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
            chosen = (calibrated[place].with_settings(weight=float(weights[place])) for place in places)
            return Choice(tuple(chosen), tuple(temperature.tolist()))

        def compute() -> Array:
            sheet, pairs = self._sheet, zip(pool, calibrated, strict=True)
            answers = np.array([sheet.calibrated(self._scores(own), fitted.member) for own, fitted in pairs])
            weights = sheet.mixture(answers)
            temperature = sheet.temperature(mixed := weights @ answers)
            choice = choice_with(weights, temperature)
            return np.r_[
                weights, temperature, self._figures(choice, sheet.tempered(mixed, choice.temperature))
            ]

        found = self._remember(repr(pool), compute)
        return Result(choice_with(found[:n], found[n : n + 2]), found[n + 2], found[n + 3 :])
