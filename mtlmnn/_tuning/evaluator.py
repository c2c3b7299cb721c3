"""Calibrating, blending and scoring candidates on the validation rows of a set of folds."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import nnls

from .._rules.base import Rule
from .._rules.calibration import Calibrator, apply_temperature, normalise
from .._utils.arrays import Array
from .._utils.cache import Cache
from .._utils.runtime import thread_map
from .candidates import BlendCandidate, Candidate
from .folds import CACHE_BYTES, Fold, Scorer

# The ridge penalty on a rule's weight in a blend is so many pseudo-rows of its own Brier score, plus the
# second number. Few rows cannot tell the rules apart, and then give them even weights, even if they make no
# mistakes. Tuned on small samples and on the cases of `bench.rivals`.
_BLEND_ROWS, _BASE_BRIER = 10, 0.15
# Each further rule slows every answer, so a blend has at most so many, and none lighter than this.
_MAX_RULES, _MIN_WEIGHT = 5, 0.05
# The cautious blend gets up to the first share, and half of that in either of two cases. The tuned one leads
# it by so many standard errors, which is far above the usual 2, since the same rows chose it. Or the labels
# have so little noise that the tuned one has this part of the base rates' Brier score. All three were tuned
# on the cases of `bench.rivals`.
_MAX_CAUTION, _CLEAR_LEAD, _LOW_NOISE = 0.75, 3.5, 0.3
# The prior of calibration: so many further validation rows, whose labels are drawn from the base rates.
_GUESSED_ROWS = 2


def _rounded(values: Iterable[float]) -> Array:
    """People read these in `best_params_`."""
    return np.array([float(f"{round(value, 4):.4g}") + 0.0 for value in values])


class OutOfFoldScores:
    """Lays out all folds' validation rows. A *table* has the shape (n_rows, n_columns).

    A row's columns are the classes that any rule could answer for it, and its true class. Where each task has
    few of the classes, that saves most of the work. `borrows` and `pooled` say how far any rule may go, as
    `ReferenceSet.support` takes them. `n_independent` is the number of subjects among the rows. Tables are in
    Fortran order, since most sums run across their few columns.
    """

    def __init__(self, folds: Sequence[Fold], borrows: bool, pooled: bool, n_independent: int) -> None:
        self._folds, self._supports = folds, dict[tuple[bool, bool], Array]()
        sets = [held for fold in folds for held in fold.sets]
        supports = self._class_supports(borrows, pooled)
        truths = [
            held.truth[:, None] == np.arange(table.shape[1])
            for held, table in zip(sets, supports, strict=True)
        ]
        is_open = [truth | (support > 0) for truth, support in zip(truths, supports, strict=True)]
        self._shapes, self._starts = [mask.shape for mask in is_open], np.cumsum([0, *map(np.size, is_open)])
        # For each cell of a table, its position among all sets' flattened scores. -1 is a zero after those.
        width, cells = max(mask.sum(axis=1).max() for mask in is_open), []
        for mask, start in zip(is_open, self._starts, strict=False):
            columns = np.argsort(~mask, axis=1, kind="stable")[:, :width]
            positions = start + mask.shape[1] * np.arange(len(mask))[:, None] + columns
            cells.append(np.pad(positions, [(0, 0), (0, width - columns.shape[1])], constant_values=-1))
        self._cells = np.ascontiguousarray(np.vstack(cells).T)

        self._truth = self.to_table(truths) > 0
        self._priors = self.to_table(
            np.tile(fold.priors[held.column], len(held.rows)) for fold in folds for held in fold.sets
        )
        weights, fold_numbers, is_unseen = [], [], []
        for number, fold in enumerate(folds):
            for held in fold.sets:
                row_weights = np.ones(len(held.rows)) if held.weights is None else held.weights
                weights.append(row_weights / row_weights.sum() / len(fold.sets))
                fold_numbers.append(np.full(len(held.rows), number))
                is_unseen.append(np.zeros(len(held.rows), bool))
                for task, rows in held.groups:
                    is_unseen[-1][rows] = not fold.reference.has_rows(task)
        # The weights of each fold add up to 1.
        self._weights, self._fold_of, self._is_unseen = map(
            np.concatenate, (weights, fold_numbers, is_unseen)
        )
        self._n_independent = n_independent
        # Whatever is fitted aims at these targets. Few rows without a mistake then give no certainty.
        self._guesses = normalise(self._priors * self.to_table(supports))
        self._targets = normalise(n_independent * self._truth + _GUESSED_ROWS * self._guesses)

    def _class_supports(self, borrows: bool, pooled: bool) -> list[Array]:
        return [
            fold.reference.supports(held.groups, borrows, pooled)
            for fold in self._folds
            for held in fold.sets
        ]

    def _support(self, rule: Rule) -> Array:
        kind = rule.may_borrow, rule.pooled
        if kind not in self._supports:
            self._supports[kind] = self.to_table(self._class_supports(*kind))
        return self._supports[kind]

    def to_table(self, parts: Iterable[Array]) -> Array:
        """Return a table from the values for all classes of each validation set in turn."""
        return np.concatenate([*map(np.ravel, parts), [0.0]])[self._cells].T

    def from_table(self, table: Array) -> list[list[Array]]:
        """Return, for each fold and each of its sets, a table's values in the shape (n_rows, n_classes)."""
        flat = np.zeros(self._starts[-1] + 1)
        flat[self._cells] = table.T
        parts = map(np.reshape, np.split(flat, self._starts[1:]), self._shapes)
        return [[next(parts) for _ in fold.sets] for fold in self._folds]

    def fit_calibrator(self, scores: Array, rule: Rule) -> Array:
        """Return the three slopes of the best `Calibrator` for a table of the rule's scores."""
        weights = self._weights * self._n_independent / len(self._folds)
        return _rounded(Calibrator.fit(scores, self._priors, self._support(rule), self._targets, weights))

    def calibrate(self, scores: Array, rule: Rule) -> Array:
        """Return a table of probabilities from one of scores, under the rule's calibrator."""
        assert rule.calibration is not None
        return rule.calibration.predict_proba(scores, self._priors, self._support(rule))

    def _losses(self, proba: Array, truth: Array) -> Array:
        return self._weights * np.square(proba - truth).sum(axis=1)

    def brier_scores(self, proba: Array) -> Array:
        """Return each fold's Brier score for a table of probabilities, of shape (n_folds,)."""
        return np.bincount(self._fold_of, self._losses(proba, self._truth))

    def fit_blend(self, probas: Sequence[Array], cautious: Array) -> Array:
        """Return weights of low Brier score for these tables. Few are above 0, and they add up to 1.

        `cautious` has the weights of the cautious blend, or zeros. The best of many candidates wins partly by
        luck, so it displaces that blend only as far as its lead is beyond doubt, or the labels are clean.
        """
        root_weights = np.sqrt(self._weights)[:, None]
        errors = np.array([((proba - self._targets) * root_weights).ravel("F") for proba in probas])
        products = errors @ errors.T / len(self._folds)
        penalties = _BLEND_ROWS / self._n_independent * (products.diagonal() + _BASE_BRIER)
        weights = _sparse_weights(products + np.diag(penalties))
        if cautious.any():
            weights += self._caution(_mix(probas, weights), _mix(probas, cautious)) * (cautious - weights)
            weights[np.argsort(-weights, kind="stable")[_MAX_RULES:]] = 0
            weights[weights < _MIN_WEIGHT] = 0
        return _rounded(weights / weights.sum())

    def _caution(self, tuned: Array, cautious: Array) -> float:
        """Return the share that the cautious blend deserves, given both blends' tables of probabilities."""
        losses = np.square(np.array([tuned, cautious, self._guesses]) - self._targets).sum(axis=2)
        of_tuned, of_cautious, of_base_rates = np.average(losses, axis=1, weights=self._weights) + 1e-12
        variance = np.cov(losses[1] - losses[0], aweights=self._weights, bias=True) + 1e-12
        lead = max(of_cautious - of_tuned, 0) / np.sqrt(variance / self._n_independent)
        return _MAX_CAUTION / (1 + (lead / _CLEAR_LEAD) ** 6 + (_LOW_NOISE * of_base_rates / of_tuned) ** 6)

    def fit_temperature(self, proba: Array) -> Array:
        """Return the temperatures of least Brier score for tasks with rows and for those without.

        If all the rows are of one kind, both are the same.
        """
        # From 0.71 to 1.41. Of equally good ones, the nearest to 1 wins.
        grid = sorted(np.round(2 ** (np.arange(-6, 7) / 12), 2), key=lambda value: abs(value - 1))
        losses = np.array([self._losses(apply_temperature(proba, value), self._targets) for value in grid])
        kinds = [rows if rows.any() else ~rows for rows in (~self._is_unseen, self._is_unseen)]
        return np.array([grid[(losses @ rows).round(12).argmin()] for rows in kinds])

    def temper(self, proba: Array, temperature: Sequence[float]) -> Array:
        """Return a table of probabilities under such a pair of temperatures."""
        return apply_temperature(proba, np.where(self._is_unseen, temperature[1], temperature[0]))


def _mix(probas: Sequence[Array], weights: Array) -> Array:
    return reduce(np.add, (weights[i] * probas[i] for i in np.flatnonzero(weights).tolist()))


def _sparse_weights(products: Array) -> Array:
    """Minimise w' products w over the simplex, and drop the lightest weight until few enough are left."""
    products = products / (products.mean() or 1) + 1e-8 * np.eye(len(products))
    kept = np.arange(len(products))
    while True:
        # With U'U = products, the solution is that of min |U w - U'^-1 1| for w >= 0, scaled to add up to 1.
        upper = cholesky(products[np.ix_(kept, kept)])
        weights, _ = nnls(
            upper, solve_triangular(upper, np.ones(len(kept)), trans="T"), maxiter=100 * len(kept)
        )
        kept, weights = kept[weights > 0], weights[weights > 0] / weights.sum()
        if len(kept) <= _MAX_RULES and weights.min() >= _MIN_WEIGHT:
            return np.bincount(kept, weights, len(products))
        kept = np.delete(kept, weights.argmin())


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

    def score_all(self, candidates: Iterable[Candidate]) -> None:
        """Work out their results metric after metric, since a fold keeps one metric's distances at a time."""
        for candidate in sorted(candidates, key=lambda candidate: repr(candidate.metric)):
            self.result(candidate)

    def blend(self, candidates: Iterable[Candidate], cautious: Mapping[Candidate, float]) -> Result:
        """Return how the best blend of some of these candidates does, with the `cautious` ones by weight."""
        pool = list(dict.fromkeys([*candidates, *cautious]))
        calibrated = [self.result(candidate).choice.candidates[0] for candidate in pool]

        def choice(weights: Array, temperature: Array) -> BlendCandidate:
            heaviest_first = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
            chosen = (calibrated[i].with_settings(weight=float(weights[i])) for i in heaviest_first)
            return BlendCandidate(tuple(chosen), tuple(temperature.tolist()))

        def compute() -> Array:
            probas = list(map(self._proba, pool))
            weights = self._table.fit_blend(
                probas, np.array([cautious.get(candidate, 0) for candidate in pool])
            )
            mixed = _mix(probas, weights)
            temperature = self._table.fit_temperature(mixed)
            proba = self._table.temper(mixed, temperature.tolist())
            return np.r_[weights, temperature, self._figures(choice(weights, temperature), proba)]

        settings = [[*candidate.describe(), cautious.get(candidate)] for candidate in pool]
        figures = self._through_checkpoint(settings, compute)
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
