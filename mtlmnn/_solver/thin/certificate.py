"""The lower bound for thin factors, and the scatters that it and the factors' growth are computed from.

The bound takes every eigenvalue of each block's gradient G = pull + s * push, where pull and push are
scatters. So it holds for the whole problem, in which no rank is limited. docs/methods.md derives it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ... import _kernels
from ..._utils.arrays import Array
from ..._utils.runtime import thread_map
from ..blocks import Block
from ..descent import ScaleSearch, dual_penalty
from .layout import Factors, Layout, as_array
from .working_set import WeightedPairs

Spectrum = Callable[[float], Array]  # from the multipliers' scale s to the eigenvalues of a block's G


def pair_laplacian(pairs: Sequence[WeightedPairs], n_rows: int) -> sparse.csr_array:
    """Return the Laplacian of weighted pairs, of shape (n_rows, n_rows)."""
    first, second, weights = map(np.concatenate, zip(*pairs, strict=True))
    degrees = np.bincount(first, weights, n_rows) + np.bincount(second, weights, n_rows)
    rows, columns = np.r_[first, second, :n_rows], np.r_[second, first, :n_rows]
    values = np.r_[-weights, -weights, degrees]
    # SciPy's constructor would also sort each row and merge repeated entries, which costs more than it saves
    # the few products that follow. Transposing a matrix with one entry in each row only groups them by row.
    entries = np.ones(len(rows), bool), rows, np.arange(len(rows) + 1)
    by_row = sparse.csr_array(entries, (len(rows), n_rows)).tocsc()
    order = by_row.indices
    return sparse.csr_array((values[order], columns[order], by_row.indptr), (n_rows, n_rows))


@dataclass
class Scatter:
    """The scatter G = X' L X of a block's tasks, in its frame. It is formed only if `times()` asks for it."""

    layout: Layout
    block: int
    laplacian: sparse.csr_array  # over all tasks' rows

    def diagonal(self) -> Array:
        """Return G's diagonal, of shape (size,)."""
        return reduce(add, (np.einsum("ij,ij->j", X, LX) for _, X, LX in self._batches(None)))

    def times(self, vectors: Array | None = None) -> Array:
        """Return G @ vectors, of shape (size, n_vectors), or for None G itself."""
        return reduce(add, (self.inner(X, LXV) for X, _, LXV in self._batches(vectors)))

    def within(self, vectors: Array) -> Array:
        """Return vectors.T @ G @ vectors, of shape (n_vectors, n_vectors)."""
        return reduce(add, (self.inner(XV, LXV) for _, XV, LXV in self._batches(vectors)))

    def eigenpairs(self, apart_from: Array) -> tuple[Array, Array]:
        """Return G's ascending eigenvalues and its eigenvectors, outside the span of these columns."""
        apart = self.orthonormalise(apart_from)
        basis = np.linalg.qr(apart, "complete")[0][:, apart.shape[1] :]
        values, vectors = np.linalg.eigh(self.within(basis))
        return values, self._product(basis, vectors)

    def ritz_pairs(self, start: Array, preconditioner: Array, apart_from: Array) -> tuple[Array, Array]:
        """Return a cheap estimate of `eigenpairs`, from three block Krylov steps on the columns of `start`.

        Each step multiplies by G, and then by `preconditioner`, of shape (size, 1).
        """
        basis = self.orthonormalise(apart_from)
        n_apart, images = basis.shape[1], []
        for _ in range(3):
            for _ in range(2):  # orthogonalising once would leave too much rounding
                norm = np.linalg.norm(start, axis=0).max(initial=0)
                start = self.orthonormalise(start - self._product(basis, self.inner(basis, start)), norm)
            basis = np.hstack([basis, start])
            images.append(self.times(start))
            start = preconditioner * images[-1]
        basis = basis[:, n_apart:]
        values, vectors = np.linalg.eigh(np.hstack([self.inner(basis, image) for image in images]))
        return values, self._product(basis, vectors)

    def orthonormalise(self, columns: Array, norm: float = 0) -> Array:
        """Return an orthonormal basis of the columns' span, less what is mere rounding beside this `norm`."""
        values, vectors = np.linalg.eigh(self.inner(columns, columns))
        kept = values > 1e-10 * max(values.max(initial=0), norm**2, 1e-290)
        return self._product(columns, vectors[:, kept] / np.sqrt(values[kept]))

    def _batches(self, vectors: Array | None) -> Iterator[tuple[_kernels.Rows, Array, Array]]:
        """Yield X, X V and L X V for batches of consecutive tasks, where V is `vectors`, or I for None."""
        layout, frame, whole = self.layout, self.layout.frames[self.block], self.laplacian
        tasks = np.array(layout.tasks[self.block])
        for run in np.split(tasks, np.flatnonzero(np.diff(tasks) > 1) + 1):
            for batch in layout.task_batches(run.tolist(), frame.size):
                # No pair joins two tasks, so the batch's rows of L have all their entries in its columns.
                begin, end = layout.start[batch[0]], layout.start[batch[-1] + 1]
                indptr = whole.indptr[begin : end + 1]
                entries = slice(indptr[0], indptr[-1])
                arrays = whole.data[entries], whole.indices[entries] - begin, indptr - indptr[0]
                part = _kernels.Sparse(sparse.csr_array(arrays, (end - begin, end - begin)))
                rows = frame.rows_of(batch)
                mapped = as_array(rows) if vectors is None else self._product(rows, vectors)
                yield rows, mapped, part.times(mapped, np.empty(mapped.shape), layout.threads)

    def _product(self, left: Array | _kernels.Rows, right: Array) -> Array:
        """Return left @ right. NumPy would use one thread, since BLAS is held to that during a fit."""
        rows = left if isinstance(left, _kernels.Rows) else _kernels.Rows(left)
        return _kernels.map_rows([rows], [right.T], self.layout.threads)[0]

    def inner(self, left: Array | _kernels.Rows, right: Array) -> Array:
        """Return left.T @ right, of shape (n_left_columns, n_right_columns)."""
        rows = left if isinstance(left, _kernels.Rows) else _kernels.Rows(left)
        result = np.empty((rows.array.shape[1], right.shape[1]))
        _kernels.multiply([(rows, right, result)], self.layout.threads, transposed=True)
        return result


class PairWeights(NamedTuple):
    """The weights of pairs in the pull or in the push."""

    laplacian: sparse.csr_array
    trace: float  # of their scatter over all tasks; needed only if the shared block has a floor


class ThinCertificate:
    """Computes lower bounds for one choice of targets, whose pairs have the weights `pull`."""

    def __init__(self, layout: Layout, blocks: Sequence[Block], pull: PairWeights) -> None:
        self._layout, self._blocks, self._pull = layout, blocks, pull
        # Free blocks with the same tasks and frame have the same G, so each such group needs one spectrum.
        groups: dict[Any, list[int]] = {}
        for b, block in enumerate(blocks):
            if not block.frozen:
                groups.setdefault((block.tasks, layout.frames[b]), []).append(b)
        self._groups = list(groups.values())
        self._pull_scatter = cache(lambda b: Scatter(layout, b, pull.laplacian).times())
        self._search = ScaleSearch()

    def bound(
        self, factors: Factors, multipliers: float, push: PairWeights, wanted: float, min_useful: float
    ) -> tuple[float, bool]:
        """Return a bound or an estimate, as `ObjectiveValues.bound` does, given the multipliers' sum."""
        constant = self._frozen_part(factors, self._pull)
        slope = multipliers + self._frozen_part(factors, push)
        spectra, estimated = [], []
        for place, group in enumerate(self._groups):
            rank = sum(factors.blocks[b].shape[1] for b in group)
            if 2 * rank < self._layout.frames[group[0]].size:
                estimated.append(place)
                spectra.append(self._estimated_spectrum(group, factors, push))
            else:
                spectra.append(self._spectrum(group[0], push))

        def bound_at(scale: float) -> float:
            eigenvalues = thread_map(lambda spectrum: spectrum(scale), spectra, self._layout.threads)
            return constant + scale * slope + sum(map(self._penalised_part, self._groups, eigenvalues))

        estimate = self._search.maximise(bound_at, np.inf)
        if estimate < min_useful:
            return estimate, False
        for place in estimated:
            spectra[place] = self._spectrum(self._groups[place][0], push)
        return self._search.maximise(bound_at, wanted), True

    def _penalised_part(self, group: list[int], eigenvalues: Array) -> float:
        blocks = (self._blocks[b] for b in group)
        return sum(dual_penalty(eigenvalues, block.weight, block.identity_prior) for block in blocks)

    def _frozen_part(self, factors: Factors, weights: PairWeights) -> float:
        """Return the weighted sum of the pairs' squared distances under the frozen blocks alone."""
        total = factors.floor * weights.trace if self._blocks[0].frozen else 0.0
        for b, block in enumerate(self._blocks):
            if block.frozen:
                total += float(Scatter(self._layout, b, weights.laplacian).within(factors.blocks[b]).trace())
        return total

    def _spectrum(self, b: int, push: PairWeights) -> Spectrum:
        pulls, pushes = self._pull_scatter(b), Scatter(self._layout, b, push.laplacian).times()
        return lambda scale: np.linalg.eigvalsh(pulls + scale * pushes)

    def _estimated_spectrum(self, group: list[int], factors: Factors, push: PairWeights) -> Spectrum:
        """Give G's eigenvalues within the factors' span, and for the shared block the mean of the rest.

        `dual_penalty` is concave, so these can only overrate the bound.
        """
        first, size = group[0], self._layout.frames[group[0]].size
        pull_scatter = Scatter(self._layout, first, self._pull.laplacian)
        basis = pull_scatter.orthonormalise(np.hstack([factors.blocks[b] for b in group]))
        pulls, pushes = pull_scatter.within(basis), Scatter(self._layout, first, push.laplacian).within(basis)

        def spectrum(scale: float) -> Array:
            values = np.linalg.eigvalsh(pulls + scale * pushes)
            if first > 0:  # without the identity prior, the other eigenvalues add at most 0
                return values
            rest, n_rest = self._pull.trace + scale * push.trace - values.sum(), size - len(values)
            return np.r_[values, np.full(n_rest, rest / n_rest)]

        return spectrum
