"""The solver's own basis, and the first metric in it."""

import numpy as np

from .._utils.arrays import Array

# The mean squared distance from a row to its targets, under the metric that a fit starts from.
_START_SQUARE = 4
# A direction whose target scatter is below this share of the largest counts as having none.
NULL = 1e-12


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


def trusted_diagonal(scatter: Array, natural: Array, weight: float, identity_prior: bool) -> Array:
    """A block's first diagonal: what the data suggest, weighed against the prior, each by its curvature."""
    trust = (scatter + 1e-6 * (scatter.mean() or 1)) / natural
    share = 1.0 if identity_prior else 0.1
    return (trust * share * natural + weight * identity_prior) / (trust + weight)
