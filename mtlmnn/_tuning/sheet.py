"""All folds' validation rows as one sheet, on which answers are calibrated, blended and scored."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import nnls

from .._model.blend.probabilities import UNCALIBRATED, log_of_positive
from .._model.blend.recipe import Member
from .._utils.arrays import Array
from .fold import Fold

_RULED_OUT = -1e30
# Holds the slopes of a rule that makes no mistakes, against a loss that is summed over rows.
_SLOPE_PENALTIES = np.array([0.02, 0.02, 0.1])
_MOST_STEPS = 50
# A blend pays for its squared weights as if for so many more rows. The first that beats every rule is used.
_EVENNESS = (20, 10, 5, 2, 0)
_MOST_MEMBERS = 6
_LEAST_WEIGHT = 0.03
_TEMPERATURES = sorted(np.round(2 ** (np.arange(-6, 7) / 12), 2).tolist(), key=lambda own: abs(own - 1))


def rounded(values: Array) -> Array:
    """Settings are for people to read too."""
    return np.array([float(f"{round(value, 4):.4g}") + 0.0 for value in values])


class Sheet:
    """A *cell* is a validation row with a class that the `widest` member could answer for it.

    Answers come as one number for each cell, which saves much where each task has few of the classes.
    """

    def __init__(self, folds: Sequence[Fold], widest: Member) -> None:
        self._folds, self._log_offers = folds, dict[tuple[bool, bool], Array]()
        self._open = [[offers > 0 for offers in fold.offers(widest)] for fold in folds]
        self._cells = np.concatenate([cells.ravel() for own in self._open for cells in own])
        sizes, truth, weights, numbers, unseen = [], [], [], [], []
        for number, fold in enumerate(folds):
            for exam, cells in zip(fold.exams, self._open[number], strict=True):
                own = np.ones(len(cells)) if exam.weights is None else exam.weights
                weights.append(own / own.sum() / len(fold.exams))
                sizes.append(cells.sum(axis=1))
                truth.append((exam.truth[:, None] == np.arange(cells.shape[1]))[cells])
                numbers.append(np.full(len(cells), number))
                unseen.append(np.zeros(len(cells), bool))
                for task, rows in exam.groups:
                    unseen[-1][rows] = task is None or len(fold.train.rows_of(task)) == 0
        self._sizes, self._truth, self._weights, self._fold_of, self._unseen = map(
            np.concatenate, (sizes, truth, weights, numbers, unseen)
        )
        self._starts, self._n_rows = (
            np.cumsum(self._sizes) - self._sizes,
            sum(own.n_distinct for own in folds),
        )
        self._shares = self.packed(
            np.tile(own.shares[exam.column], len(exam.rows)) for own in folds for exam in own.exams
        )
        self._hopeless = self._by_row(self._truth * 1.0) == 0

    def _by_row(self, values: Array) -> Array:
        return np.add.reduceat(values, self._starts, axis=-1)

    def _by_cell(self, values: Array) -> Array:
        return np.repeat(values, self._sizes)

    def packed(self, flat_tables: Iterable[Array]) -> Array:
        """From the tables of all exams of all folds, flattened."""
        return np.concatenate(list(flat_tables))[self._cells]

    def unpacked(self, values: Array) -> list[list[Array]]:
        tables, end = [[np.zeros(cells.shape) for cells in own] for own in self._open], 0
        for own, masks in zip(tables, self._open, strict=True):
            for table, cells in zip(own, masks, strict=True):
                begin, end = end, end + int(cells.sum())
                table[cells] = values[begin:end]
        return tables

    def _offsets(self, member: Member) -> Array:
        kind = member.borrows, member.pooled
        if kind not in self._log_offers:
            offers = self.packed(table.ravel() for fold in self._folds for table in fold.offers(member))
            self._log_offers[kind] = np.log(offers, out=np.full(len(offers), _RULED_OUT), where=offers > 0)
        return self._log_offers[kind]

    def _softmax(self, logits: Array) -> tuple[Array, Array]:
        """The probabilities, and the logarithm of each row's sum."""
        largest = np.maximum.reduceat(logits, self._starts)
        values = np.exp(logits - self._by_cell(largest))
        sums = self._by_row(values)
        return values / self._by_cell(sums), largest + np.log(sums)

    def _features(self, scores: Array) -> Array:
        return np.array([scores, log_of_positive(scores), self._shares])

    def calibrated(self, scores: Array, member: Member) -> Array:
        slopes = np.array(member.calibration or UNCALIBRATED)
        return self._softmax(slopes @ self._features(scores) + self._offsets(member))[0]

    def slopes(self, scores: Array, member: Member) -> Array:
        """The calibration of least log loss, among those in which no probability falls as its score rises."""
        features, offsets, free = self._features(scores), self._offsets(member), np.ones(3, bool)
        while True:
            slopes = np.zeros(3)
            slopes[free] = self._newton(
                features[free], offsets, np.array(UNCALIBRATED)[free], _SLOPE_PENALTIES[free]
            )
            if slopes[:2].min() >= 0:
                return rounded(slopes)
            free[slopes[:2].argmin()] = False

    def _newton(self, features: Array, offsets: Array, usual: Array, penalties: Array) -> Array:
        possible = self._truth & (offsets > _RULED_OUT)
        weights = self._weights * self._by_row(possible * 1.0) * self._n_rows / len(self._folds)
        cell_weights = self._by_cell(weights)
        wanted = features @ (cell_weights * possible)

        def loss_at(slopes: Array) -> tuple[float, Array]:
            probabilities, log_sums = self._softmax(slopes @ features + offsets)
            penalty = penalties @ np.square(slopes - usual) / 2
            return weights @ log_sums - slopes @ wanted + penalty, probabilities

        slopes, (loss, probabilities) = usual, loss_at(usual)
        for _ in range(_MOST_STEPS):
            shares = features * probabilities
            means = self._by_row(shares)
            gradient = means @ weights - wanted + penalties * (slopes - usual)
            curvature = (shares * cell_weights) @ features.T - (means * weights) @ means.T
            step = np.linalg.solve(curvature + np.diag(penalties), gradient)
            if gradient @ step < 1e-4:
                return slopes - step
            while (tried := loss_at(slopes - step))[0] > loss:
                step /= 2
            slopes, (loss, probabilities) = slopes - step, tried
        return slopes

    def _losses(self, probabilities: Array) -> Array:
        return self._weights * (self._by_row(np.square(probabilities - self._truth)) + self._hopeless)

    def brier_scores(self, probabilities: Array) -> Array:
        """For each fold, the mean squared distance between a row's probabilities and its one-hot label."""
        return np.bincount(self._fold_of, self._losses(probabilities))

    def mixture(self, answers: Array) -> Array:
        """Weights for these rows of probabilities. Few are above 0, and they sum to 1."""
        errors = (answers - self._truth) * np.sqrt(self._by_cell(self._weights))
        products = errors @ errors.T
        alone = products.diagonal()
        for evenness in _EVENNESS:
            weights = _few_weights(products + np.diag(evenness / self._n_rows * alone))
            if weights @ products @ weights < alone.min():
                break
        return rounded(weights)

    def tempered(self, probabilities: Array, temperature: Sequence[float]) -> Array:
        values = probabilities ** self._by_cell(1 / np.where(self._unseen, temperature[1], temperature[0]))
        return values / self._by_cell(self._by_row(values))

    def temperature(self, probabilities: Array) -> Array:
        """The best for tasks with rows, and for those without. If one kind is missing, both are alike."""
        losses = np.array([self._losses(self.tempered(probabilities, (own, own))) for own in _TEMPERATURES])
        kinds = [rows if rows.any() else ~rows for rows in (~self._unseen, self._unseen)]
        return np.array([_TEMPERATURES[(losses @ rows).round(12).argmin()] for rows in kinds])


def _few_weights(products: Array) -> Array:
    """The least w' products w on the simplex, dropping the lightest until few are left."""
    products = products / (products.mean() or 1) + 1e-8 * np.eye(len(products))
    kept = np.arange(len(products))
    while True:
        upper = cholesky(products[np.ix_(kept, kept)])
        own = nnls(upper, solve_triangular(upper, np.ones(len(kept)), trans="T"), maxiter=100 * len(kept))[0]
        kept, own = kept[own > 0], own[own > 0] / own.sum()
        if len(kept) <= _MOST_MEMBERS and own.min() >= _LEAST_WEIGHT:
            return np.bincount(kept, own, len(products))
        kept = np.delete(kept, own.argmin())
