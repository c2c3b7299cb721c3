"""Comparing a kernel matrix with the ideal one, which is 1 for rows of one class and 0 otherwise."""

from numbers import Real
from typing import Any

import numpy as np

from ._base.docstrings import documented
from ._dask.collections import computed
from ._data.containers import as_matrix
from ._data.reading import label_columns
from ._data.values import encode
from ._utils.arrays import Array


def _read_kernel_and_ideal(K: Any, y: Any) -> tuple[Array, Array]:
    """Check the input. Return a float64 copy of K, and a mask of the entries whose rows share a label."""
    K = as_matrix(K, "K")
    if K.shape[0] != K.shape[1]:
        raise ValueError(f"K must be a square kernel matrix; it has shape {K.shape}.")
    if np.shape(y) not in ((len(K),), (len(K), 1)):
        raise ValueError(f"y must hold one label for each of K's {len(K)} rows; it has shape {np.shape(y)}.")
    (column,), _ = label_columns(computed(y), len(K))
    _, labels = encode(column)
    if (labels < 0).any():
        raise ValueError(f"y is missing (NaN or None) in row {np.argmax(labels < 0)}.")
    return K.astype(np.float64), labels[:, None] == labels


@documented
def idealize(K: Any, y: Any, margin: float) -> Array:
    """Add half a margin to the entries of a kernel matrix whose two rows have one label.

    Parameters
    ----------
    y : array of shape (n_samples,)
        Each row's class.
    margin : float
        What squared distances between classes grow by. Those within a class stay.

    Returns
    -------
    array of shape (n_samples, n_samples)
        A new matrix.

    Examples
    --------
    >>> idealize([[1, 0], [0, 1]], ["a", "b"], margin=4)
    array([[3., 0.],
           [0., 3.]])
    """
    if not isinstance(margin, Real) or not 0 <= float(margin) < np.inf:
        raise ValueError(f"margin must be a finite number that is not negative, got {margin!r}.")
    result, ideal = _read_kernel_and_ideal(K, y)
    return np.add(result, float(margin) / 2, out=result, where=ideal)


@documented
def alignment(K: Any, y: Any) -> float:
    """Compare a kernel matrix with the ideal one, which is 1 for rows of one class and 0 otherwise.

    Parameters
    ----------
    y : array of shape (n_samples,)
        Each row's class.

    Returns
    -------
    float
        The cosine between the two.

    Examples
    --------
    >>> alignment([[1, 1], [1, 1]], ["a", "a"])
    1.0
    """
    K, ideal = _read_kernel_and_ideal(K, y)
    largest = max(K.max(), -K.min())
    if largest == 0:
        raise ValueError("K is all zeros, so it has no alignment.")
    K /= largest  # squares of tiny entries would vanish
    return float(K.sum(where=ideal) / np.sqrt(np.vdot(K, K) * np.count_nonzero(ideal)))
