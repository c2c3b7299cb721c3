"""A block's sum of weighted outer products, G = x' L x, from the Laplacian L of the weights of pairs."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from ... import _kernels
from ..._system.arrays import Array
from .frames import Design, multiply
from .layout import Layout

# Past this share of its entries, a Laplacian multiplies faster as a dense matrix.
_DENSE_SHARE = 0.1
_KRYLOV_DEPTH = 3


class Scatter:
    def __init__(self, layout: Layout, block: int, laplacian: sparse.csr_array) -> None:
        self._layout, self._block, self._laplacian = layout, block, laplacian
        self._frame, self._threads = layout.frames[block], layout.threads
        self.is_sparse = layout.is_sparse and self._frame.design(layout.tasks[block][:1]).is_sparse

    def _parts(self) -> Iterator[tuple[Design, sparse.csr_array]]:
        """Runs of consecutive tasks, with their part of L."""
        layout, tasks, whole = self._layout, np.array(self._layout.tasks[self._block]), self._laplacian
        for run in np.split(tasks, np.flatnonzero(np.diff(tasks) > 1) + 1):
            for wave in layout.waves(run.tolist(), 0 if self.is_sparse else self._frame.size):
                begin, end = layout.start[wave[0]], layout.start[wave[-1] + 1]
                start = whole.indptr[begin : end + 1]
                own = slice(start[0], start[-1])
                arrays = whole.data[own], whole.indices[own] - begin, start - start[0]
                yield self._frame.design(wave), sparse.csr_array(arrays, (end - begin, end - begin))

    def _spread(self, laplacian: sparse.csr_array, rows: Array) -> Array:
        if laplacian.nnz > _DENSE_SHARE * len(rows) ** 2:
            return _kernels.map_rows([_kernels.Rows(laplacian.toarray())], [rows.T], self._threads)[0]
        return _kernels.Sparse(laplacian).times(rows, np.empty(rows.shape), self._threads)

    def diagonal(self) -> Array:
        total = np.zeros(self._frame.size)
        for design, laplacian in self._parts():
            rows = design.whole()
            if self.is_sparse:
                total += np.ravel(rows.multiply(laplacian @ rows).sum(axis=0))
            else:
                total += np.einsum("ij,ij->j", rows, self._spread(laplacian, rows))
        return total

    def times(self, vectors: Array | None = None) -> Array:
        """G @ vectors, or G itself."""
        size = self._frame.size
        total, part = np.zeros((2, size, size if vectors is None else vectors.shape[1]))
        for design, laplacian in self._parts():
            mapped = design.whole() if vectors is None else self._mapped(design, vectors)
            multiply([(design, self._spread(laplacian, mapped), part)], self._threads, transposed=True)
            total += part
        return total

    def within(self, vectors: Array) -> Array:
        """vectors.T @ G @ vectors."""
        total = np.zeros((vectors.shape[1],) * 2)
        for design, laplacian in self._parts():
            mapped = self._mapped(design, vectors)
            total += self._inner(mapped, self._spread(laplacian, mapped))
        return total

    def _mapped(self, design: Design, vectors: Array) -> Array:
        mapped = np.empty((len(design), vectors.shape[1]))
        multiply([(design, vectors, mapped)], self._threads)
        return mapped

    def squared_norm(self) -> float:
        """Of a sparse block's G, which is never formed."""
        rows, parts = zip(*((design.whole(), own) for design, own in self._parts()), strict=True)
        whole = sparse.vstack(rows, "csr")
        factors = whole.T.tocsr(), sparse.block_diag(parts, "csr"), whole
        columns, laplacian, design = map(_kernels.Sparse, factors)
        return float(columns.product_norms(laplacian, design, self._threads).sum())

    def ritz_pairs(
        self, start: Array, scale: Array | float = 1, apart_from: Array | None = None
    ) -> tuple[Array, Array]:
        """G's eigenvalues, ascending, and vectors within a few of its powers of `start`, each times `scale`."""
        basis = np.empty((len(start), 0)) if apart_from is None else self.orthonormal(apart_from)
        n_apart, images = basis.shape[1], []
        for _ in range(_KRYLOV_DEPTH):
            for _ in range(2):  # once leaves too much rounding
                before = np.linalg.norm(start, axis=0).max(initial=0)
                start = self.orthonormal(start - self._product(basis, self._inner(basis, start)), before)
            basis = np.hstack([basis, start])
            images.append(self.times(start))
            start = scale * images[-1]
        basis = basis[:, n_apart:]
        values, vectors = np.linalg.eigh(np.hstack([self._inner(basis, image) for image in images]))
        return values, self._product(basis, vectors)

    def orthonormal(self, columns: Array, size: float = 0) -> Array:
        """Without the directions that are no more than the rounding of columns of this size."""
        values, vectors = np.linalg.eigh(self._inner(columns, columns))
        kept = values > 1e-10 * max(values.max(initial=0), size**2, 1e-290)
        return self._product(columns, vectors[:, kept] / np.sqrt(values[kept]))

    def _product(self, left: Array, right: Array) -> Array:
        return _kernels.map_rows([_kernels.Rows(left)], [right.T], self._threads)[0]

    def _inner(self, left: Array, right: Array) -> Array:
        result = np.empty((left.shape[1], right.shape[1]))
        _kernels.multiply([(_kernels.Rows(left), right, result)], self._threads, transposed=True)
        return result
