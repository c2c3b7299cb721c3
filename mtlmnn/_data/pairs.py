"""Checking the similar and dissimilar pairs of rows that users give to `IdealizedKernel`."""

import warnings
from typing import Any

import numpy as np

from .._knn.pairs import pair_codes
from .._utils.arrays import Array


def _as_pairs(given: Any, name: str, n_rows: int) -> Array:
    """Return the argument called `name` as row numbers of shape (n_pairs, 2), or raise a ValueError."""
    shape = f"{name} must hold two row numbers for each pair, in shape (n_pairs, 2)"
    try:
        pairs = np.asarray([] if given is None else given)
    except ValueError as error:
        raise ValueError(f"{shape}; its pairs differ in length.") from error
    if pairs.shape in ((0,), (0, 2)):
        return np.empty((0, 2), np.intp)
    if pairs.ndim != 2 or pairs.shape[1] != 2:
        raise ValueError(f"{shape}; it has shape {pairs.shape}.")
    if pairs.dtype.kind not in "iuf":
        raise ValueError(f"{shape}; it holds values of type {pairs.dtype}.")
    for wrong, reason in (
        (pairs != np.round(pairs), "is not made of whole row numbers"),
        ((pairs < 0) | (pairs >= n_rows), f"is out of range: the rows of X are numbered 0 to {n_rows - 1}"),
        (pairs[:, :1] == pairs[:, 1:], "joins a row to itself"),
    ):
        if wrong.any():
            number = np.argwhere(wrong)[0, 0]
            raise ValueError(f"Pair {number} of {name}, {pairs[number].tolist()}, {reason}.")
    return pairs.astype(np.intp, copy=False)


def check_pairs(similar: Any, dissimilar: Any, n_rows: int) -> tuple[Array, Array]:
    """Return both sets of pairs as arrays of row numbers below `n_rows`, each of shape (n_pairs, 2).

    Only `similar` may be empty or None. A pair that is in both sets is allowed, with a warning.
    """
    similar, dissimilar = _as_pairs(similar, "similar", n_rows), _as_pairs(dissimilar, "dissimilar", n_rows)
    if len(dissimilar) == 0:
        raise ValueError(
            "There are no dissimilar pairs. Give at least one: similar pairs alone shrink the metric to 0."
        )
    both = np.intersect1d(pair_codes(similar, n_rows), pair_codes(dissimilar, n_rows))
    if len(both):
        warnings.warn(
            f"{len(both)} pair(s) are in both similar and dissimilar, such as "
            f"{list(divmod(int(both[0]), n_rows))}. Each counts on both sides.",
            stacklevel=3,
        )
    return similar, dissimilar


def among_paired_rows(similar: Array, dissimilar: Array, n_rows: int) -> tuple[Array, Array, Array]:
    """Return the ascending rows that occur in some pair, and both sets of pairs as indices into them."""
    paired = np.zeros(n_rows, bool)
    paired[similar] = paired[dissimilar] = True
    position = np.cumsum(paired, dtype=np.int32) - 1
    return np.flatnonzero(paired), position[similar], position[dissimilar]
