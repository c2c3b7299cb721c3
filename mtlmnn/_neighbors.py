"""Exact Euclidean nearest neighbours."""

from typing import Any

import numpy as np

from . import _kernels
from ._base.docstrings import documented
from ._data.containers import as_matrix
from ._knn.index import check_neighbour_count, plan_index
from ._utils.arrays import Array
from ._utils.runtime import thread_count


@documented
def kneighbors(X: Any, queries: Any, k: int, *, n_jobs: int | None = -1) -> tuple[Array, Array]:
    """Find the rows that are nearest to each query, exactly, by Euclidean distance.

    Parameters
    ----------
    X : array or table of shape (n_samples, n_features)
        The rows to search.
    queries : array or table of shape (n_queries, n_features)
        The rows to ask about.
    k : int
        How many to find for each.

    Returns
    -------
    distances : array of shape (n_queries, k)
        In float64, not squared, and the least first.
    rows : array of shape (n_queries, k)
        Positions in X. Of equally distant rows the lower comes first.

    Examples
    --------
    >>> kneighbors([[0, 0], [3, 4], [9, 9]], [[3, 4]], k=2)[0]
    array([[0., 5.]])
    """
    X, queries = as_matrix(X), as_matrix(queries, "queries", min_rows=0)
    if X.shape[1] != queries.shape[1]:
        raise ValueError(f"X has {X.shape[1]} columns, but the queries have {queries.shape[1]}.")
    check_neighbour_count(k, len(X), len(queries), "k")
    threads = thread_count(n_jobs)
    (index,) = _kernels.open_indexes([plan_index(_kernels.Rows(X), len(X) * len(queries))], threads)
    ((sq_distances, neighbours),) = _kernels.nearest([(index, _kernels.Rows(queries), None)], k, 0, threads)
    return np.sqrt(sq_distances, out=sq_distances), neighbours
