"""`decision="linear"`: kernel ridge regression with a linear kernel, a close relative of shrinkage LDA."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from .. import _kernels
from .._knn.sparse import SparsePoints
from .._metric.index import NeighborIndex, Queries, TaskIndex
from .._utils.arrays import Array
from .kernel_ridge import BORROW, RIDGE, KernelRule
from .machine import DualCoefs
from .terms import Job

# In median distances between rows. A row further from the centre is drawn in to this radius, or one wild cell
# would decide the fit. Chosen by judgement.
_MAX_RADIUS = 5


class Linear(KernelRule):
    """The kernel is the inner product of two mapped rows, less the mean of the reference rows."""

    name = "linear"
    hyperparameters: ClassVar = {"ridge": RIDGE._replace(grid=(*RIDGE.grid, 64.0)), "borrow": BORROW}
    family, is_stationary = "inner products", False

    @staticmethod
    def pairwise(z: Any, reference: TaskIndex, threads: int) -> Array:
        radius = _radius(reference)
        queries, rows = _clipped(z, radius), _clipped(reference.z, radius)
        mean = np.asarray(rows.mean(axis=0)).ravel()
        if not sparse.issparse(rows):
            return _kernels.map_rows([_kernels.Rows(queries, None, mean)], [rows - mean], threads)[0]
        # Subtracting the mean from sparse rows would fill their zeros in, so the product is expanded.
        return (queries @ rows.T).toarray() - (queries @ mean)[:, None] - rows @ mean + mean @ mean

    @property
    def height(self) -> float:
        return 2.0  # x'x - x'y averages half the squared distance between x and y

    def kernel(
        self, pairwise: Array, rate: float, height: float, threads: int, in_place: bool = False
    ) -> Array:
        return np.multiply(pairwise, rate * height, out=pairwise if in_place else None)

    def rank(self, index: NeighborIndex) -> float:
        return np.inf if sparse.issparse(index.reference.rows.batches[0]) else index.metric.space.size

    def features(self, reference: TaskIndex) -> Array:
        rows = _clipped(reference.z, _radius(reference))
        return rows - rows.mean(axis=0)

    @classmethod
    def add_terms(
        cls, rules: Sequence[Any], queries: Queries, scores: Array, reference: TaskIndex, jobs: list[Job]
    ) -> None:
        """A term is a linear function of the query, which is far cheaper than its products with all rows."""
        if not isinstance(reference.z, np.ndarray):
            return super().add_terms(rules, queries, scores, reference, jobs)
        radius, threads = _radius(reference), queries.threads

        def mean_and_slopes(coefs: DualCoefs) -> Array:
            rows = _clipped(reference.z, radius)
            mean = rows.mean(axis=0)
            (slopes,) = _kernels.map_rows([_kernels.Rows(coefs.coefficients)], [(rows - mean).T], threads)
            return np.vstack([mean, coefs.rate * slopes])

        for asking, terms in jobs:
            z = _clipped(reference.map(queries.X, asking, threads), radius)
            for machine, _, coefs in terms:
                line = queries.index.cached(coefs, None, partial(mean_and_slopes, coefs), queries.call, True)
                (sums,) = _kernels.map_rows([_kernels.Rows(z, None, line[0])], [line[1:]], threads)
                scores[machine, asking[:, None], coefs.classes] += sums


def _radius(reference: TaskIndex) -> float:
    return _MAX_RADIUS * np.sqrt(reference.median_sq_distance)


def _clipped(points: Any, radius: float) -> Any:
    """Return the points as a dense or a sparse matrix, with none further than `radius` from the origin."""
    if not isinstance(points, SparsePoints):
        norms = np.sqrt(np.einsum("ij,ij->i", points, points))
        return points if norms.max() <= radius else points * (radius / np.maximum(norms, radius))[:, None]
    matrix = sparse.csr_array(sparse.hstack([sparse.csr_array(points.dense), points.rest]))
    norms = np.sqrt(matrix.power(2).sum(axis=1)).ravel()
    matrix.data *= np.repeat(radius / np.maximum(norms, radius), np.diff(matrix.indptr))
    return matrix
