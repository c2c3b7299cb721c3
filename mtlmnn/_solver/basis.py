"""The linear algebra behind a fit's coordinates: evening, reduction, rotation and the first metric."""

import numpy as np
from scipy.linalg import eigh

from .._system.arrays import Array

# Columns whose spreads differ by more than this were measured in different units. Principal components
# stay well inside it, and evening them out would only raise their noise.
_GROSS_RATIO = 50
# The mean squared distance from a row to its targets, under the metric that a fit starts from.
_START_SQUARE = 4
# A direction whose target scatter is below this share of the largest counts as having none.
NULL = 1e-12


def even_out(deviations: Array) -> Array:
    """A factor for each column: all ones, unless the columns' spreads are grossly unlike.

    A spread is the mean distance from the median among rows that are not at it, so that a column which is
    rarely set does not look small.
    """
    total, count = deviations
    varies = count > 0
    spread = total[varies] / count[varies]
    factors = np.ones(len(total))
    if varies.any() and spread.max() > _GROSS_RATIO * spread.min():
        factors[:] = 1 / spread.max()
        factors[varies] = 1 / spread
    return factors


def reduction(within: Array, between: Array, targets: Array, n_pairs: float, n_components: int) -> Array:
    """Orthonormal rows spanning the directions in which targets are closest, relative to other rows.

    Class means lead. The spread within classes ranks the remaining directions, where classes of several
    clusters differ without their means doing so.
    """
    d = len(within)
    total = between + 0.05 * within
    ridge = 10 * d / max(n_pairs, 1)  # few pairs leave the smallest scatters to chance
    noise = targets / max(np.trace(targets), np.finfo(float).tiny) + ridge * np.eye(d) / d
    _, vectors = eigh(total, noise, subset_by_index=(d - n_components, d - 1))
    return np.linalg.qr(vectors[:, ::-1])[0].T


def rotation(scatter: Array) -> Array:
    """Rows that diagonalise the target scatter, so that scaling each coordinate preconditions the fit.

    Rotating changes no penalty. The widest come first, which lets the impostor search give up early.
    """
    return np.linalg.eigh(scatter)[1].T[::-1].copy()


def damped(spread: Array, amount: float) -> Array:
    """`spread` plus `amount` times its typical entry, so that near-constant directions are not magnified."""
    present = spread > NULL * spread.max()
    return (
        np.maximum(spread, 0) + amount * np.median(spread[present]) if present.any() else np.ones(len(spread))
    )


def starting_diagonal(spread: Array) -> Array:
    """A first metric, given each coordinate's mean squared target difference: partly whitened."""
    diagonal = 1 / damped(spread, 5)
    return diagonal * (_START_SQUARE / (diagonal @ spread)) if spread.any() else diagonal
