"""What held-out residuals say about each row's noise, and about how wide intervals must be."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._utils.arrays import Array
from .rows import TrainingRows

# So many standard deviations on each side of the mean hold 90% of a normal distribution.
_Z_90 = 1.645
# A residual of more standard deviations than this counts for less. Tuned on the data of `bench.amounts`.
_MAX_SCORE = 3
# What all tasks say about one task's noise counts as so many of its own rows. Tuned likewise.
_PSEUDO_ROWS = 20


class HeldOut(NamedTuple):
    """What is left of each of these rows' targets by a fit without its subject, and the variance of that."""

    rows: Array
    residuals: Array
    variances: Array

    @classmethod
    def joined(cls, parts: Sequence["HeldOut"]) -> "HeldOut":
        """Return the parts one after another."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def noise_factors(self, train: TrainingRows, weights: Array, noise: float) -> Array:
        """Return a factor for the `noise` of each stored row, given each one's weight.

        A noisy task's rows get more. So does an outlier, which bounds its influence as a Student-t
        likelihood would.
        """
        scores, tasks, factors = self.residuals / np.sqrt(self.variances), train.tasks[self.rows], 1 / weights
        scores /= robust_deviation(scores, train.y[self.rows])
        of_task = task_variances(scores, tasks)[tasks]
        excess = np.maximum(np.square(scores / _MAX_SCORE) / of_task - 1, 0)
        factors[self.rows] = factors[self.rows] * of_task + self.variances / noise * excess
        return factors


def robust_deviation(values: Array, y: Array) -> float:
    """Return the standard deviation of normal values of mean 0 whose sizes have the same 90th percentile.

    Rows whose target is the median are left out. Where most targets are 0, all others would be outliers.
    """
    return float(np.quantile(np.abs(values[y != np.median(y)]), 0.9) / _Z_90) or 1 if np.ptp(y) else 1


def task_variances(scores: Array, tasks: Array, pooled: float | None = None) -> Array:
    """Return for each task number its mean squared score over the `pooled` one, shrunk towards 1."""
    squares = np.square(scores).clip(max=_MAX_SCORE**2)
    totals = np.bincount(tasks, squares / (pooled or squares.mean() or 1))
    return (totals + _PSEUDO_ROWS) / (np.bincount(tasks) + _PSEUDO_ROWS)


def interval_factor(scores: Array) -> float:
    """Return the factor for standard deviations under which 90% intervals would have held 90% of the rows.

    With few rows it stays near 1.
    """
    trust = len(scores) / (len(scores) + _PSEUDO_ROWS)
    return float(1 + trust * (np.quantile(np.abs(scores), 0.9, method="weibull") / _Z_90 - 1))
