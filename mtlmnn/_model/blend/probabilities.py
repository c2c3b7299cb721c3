"""From a rule's scores to probabilities: which classes a task may answer, and calibration."""

from functools import cached_property

import numpy as np

from ..._data.labels import Labels
from ..._utils.arrays import Array
from .recipe import Member

# A score well above this is taken as it is, and one below it is bent to stay positive.
_BEND = 0.01
# A task never answers a class that it is less likely than this to have.
_LEAST_CHANCE = 0.1
UNCALIBRATED = (0.0, 1.0, 0.0)


def log_of_positive(scores: Array) -> Array:
    """The logarithm of (s + sqrt(s^2 + 4 bend^2)) / 2, less a constant. It keeps the scores' order."""
    return np.arcsinh(scores / (2 * _BEND))


def class_shares(labels: Labels) -> list[Array]:
    """For each column of y, each class's share of the weight."""
    shares = []
    for column, classes in enumerate(labels.classes):
        entries = labels.entries_in(column)
        weights = None if labels.weights is None else labels.weights[entries]
        totals = np.bincount(labels.codes[entries], weights, len(classes))
        shares.append(totals / (totals.sum() or 1))
    return shares


def calibrated(scores: Array, slopes: tuple[float, ...] | None, shares: Array, offers: Array) -> Array:
    linear, logarithmic, prior = slopes or UNCALIBRATED
    logits = np.where(
        offers > 0, linear * scores + logarithmic * log_of_positive(scores) + prior * shares, -np.inf
    )
    return normalised(offers * np.exp(logits - logits.max(axis=1, keepdims=True)))


def normalised(values: Array) -> Array:
    return values / values.sum(axis=1, keepdims=True)


class Offers:
    """For each class, the chance that a task has it at all, which multiplies its probability."""

    def __init__(self, labels: Labels) -> None:
        self._labels = labels

    def _counts(self, task: int) -> Array:
        labels = self._labels
        return np.bincount(labels.codes_of(task), minlength=len(labels.classes[labels.column(task)]))

    @cached_property
    def _census(self) -> tuple[int, Array, Array]:
        """How many tasks have rows; how many have each class; and its mean share in those."""
        tasks = np.flatnonzero(self._labels.sizes).tolist()
        having, shares = np.zeros((2, len(self._labels.classes[0])))
        for counts in map(self._counts, tasks):
            having += counts > 0
            shares += counts / counts.sum()
        return len(tasks), having, shares / np.maximum(having, 1)

    def of(self, task: int | None, member: Member) -> Array:
        counts = np.zeros(1) if task is None else self._counts(task)
        if counts.any() and not member.borrows:
            return np.minimum(counts, 1.0)
        n_tasks, having, shares = self._census
        if member.pooled or not counts.any() or np.count_nonzero(having) <= 2:
            return np.minimum(having, 1.0)
        # The odds that a task has the class, times the chance that its rows would all have missed it.
        odds = (having > 0) * (having + 1) / np.maximum(n_tasks - having, 1) * (1 - shares) ** counts.sum()
        chances = np.where(counts > 0, 1, odds / (1 + odds))
        return chances * (chances >= _LEAST_CHANCE)
