"""A block's sum of weighted outer products, G = x' L x, from the Laplacian L of the weights of pairs."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from ... import _kernels
from ..._utils.arrays import Array
from .frames import as_array
from .layout import Layout

# Past this share of its entries, a Laplacian multiplies faster as a dense matrix.
_DENSE_SHARE = 0.1
_KRYLOV_DEPTH = 3


class Scatter:
    def __init__(self, layout: Layout, block: int, laplacian: sparse.csr_array) -> None:
        self._layout, self._block, self._laplacian = layout, block, laplacian
        self._frame, self._threads = layout.frames[block], layout.threads

    def _parts(self) -> Iterator[tuple[_kernels.Rows, sparse.csr_array]]:
        """Runs of consecutive tasks, with their part of L."""
        layout, tasks, whole = self._layout, np.array(self._layout.tasks[self._block]), self._laplacian
        for run in np.split(tasks, np.flatnonzero(np.diff(tasks) > 1) + 1):
            for wave in layout.waves(run.tolist(), self._frame.size):
                begin, end = layout.start[wave[0]], layout.start[wave[-1] + 1]
                start = whole.indptr[begin : end + 1]
                own = slice(start[0], start[-1])
                arrays = whole.data[own], whole.indices[own] - begin, start - start[0]
                yield self._frame.rows_of(wave), sparse.csr_array(arrays, (end - begin, end - begin))

    def _spread(self, laplacian: sparse.csr_array, rows: Array) -> Array:
        if laplacian.nnz > _DENSE_SHARE * len(rows) ** 2:
            return _kernels.map_rows([_kernels.Rows(laplacian.toarray())], [rows.T], self._threads)[0]
        return _kernels.Sparse(laplacian).times(rows, np.empty(rows.shape), self._threads)

    def diagonal(self) -> Array:
        total = np.zeros(self._frame.size)
        for rows, laplacian in self._parts():
            whole = as_array(rows)
            total += np.einsum("ij,ij->j", whole, self._spread(laplacian, whole))
        return total

    def times(self, vectors: Array | None = None) -> Array:
        """G @ vectors, or G itself."""
        size = self._frame.size
        total, part = np.zeros((2, size, size if vectors is None else vectors.shape[1]))
        for rows, laplacian in self._parts():
            mapped = as_array(rows) if vectors is None else self._mapped(rows, vectors)
            _kernels.multiply([(rows, self._spread(laplacian, mapped), part)], self._threads, transposed=True)
            total += part
        return total

    def within(self, vectors: Array) -> Array:
        """vectors.T @ G @ vectors."""
        total = np.zeros((vectors.shape[1],) * 2)
        for rows, laplacian in self._parts():
            mapped = self._mapped(rows, vectors)
            total += self._inner(mapped, self._spread(laplacian, mapped))
        return total

    def _mapped(self, rows: _kernels.Rows, vectors: Array) -> Array:
        return _kernels.map_rows([rows], [vectors.T], self._threads)[0]

    def ritz_pairs(self, start: Array, scale: Array, apart_from: Array) -> tuple[Array, Array]:
        """G's eigenvalues, ascending, and vectors within a few of its powers of `start`, each times `scale`,
        and orthogonal to `apart_from`."""
        basis = self.orthonormal(apart_from)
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

    def eigen_pairs(self, apart_from: Array) -> tuple[Array, Array]:
        """As `ritz_pairs`, within all directions."""
        apart = self.orthonormal(apart_from)
        basis = np.linalg.qr(apart, "complete")[0][:, apart.shape[1] :]
        values, vectors = np.linalg.eigh(self.within(basis))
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
