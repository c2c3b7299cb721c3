"""A kernel machine's answer as a vote. Ridge regression is linear in its labels, so each has a share."""

from dataclasses import dataclass

import numpy as np

from .. import _kernels
from .._data.labels import group_rows
from .._knn.exact import few_of
from .._metric.maps import squares_between
from .._model.blend.machine import Machine
from .._model.blend.ridge import INTERCEPT, MOST_EXACT_ROWS, factored, solve_factored
from .._model.blend.ruler import Ruler
from .._utils.arrays import Array
from .._utils.cache import Shelf

# A machine that was too large to solve exactly is solved again on so many rows around each query.
_OWN_ROWS, _POOLED_ROWS = 128, 256


@dataclass(frozen=True)
class MachineShares:
    """*Entries* are places in the ruler's distinct labels. Queries have passed through its `columns`."""

    machine: Machine
    ruler: Ruler
    shelf: Shelf
    threads: int

    def of(self, X: Array, task: int | None) -> tuple[Array, Array]:
        """For each query, row numbers and their shares, which add up to 1."""
        labels = self.ruler.distinct
        among = None if self.machine.design.borrow else task
        entries = np.arange(len(labels.rows))[slice(None) if among is None else labels.entries_of(among)]
        if len(entries) <= MOST_EXACT_ROWS:
            key = self.machine.design, among
            shares = self._shares(X, task, entries, self.shelf.get(key, lambda: self._factor(entries), key))
            return np.broadcast_to(labels.rows[entries], shares.shape), shares
        near, entries = self._near_rows(X, task), entries[np.argsort(labels.rows[entries])]
        ascending = labels.rows[entries]
        rows, shares = np.zeros(near.shape, np.intp), np.zeros(near.shape)
        for query, found in enumerate(near):
            own = entries[np.searchsorted(ascending, np.unique(found))]
            rows[query, : len(own)] = labels.rows[own]
            shares[query, : len(own)] = self._shares(X[query : query + 1], task, own, self._factor(own))
        return rows, shares

    def _near_rows(self, X: Array, task: int | None) -> Array:
        searches = [(_OWN_ROWS, False), (_POOLED_ROWS, bool(self.machine.design.borrow))]
        around, everyone = self.ruler.voters.around, np.arange(len(X))
        return np.hstack([around(X, everyone, task, *search, self.threads).rows for search in searches])

    def _kernel(self, task: int | None, X: Array | None, entries: Array) -> Array:
        """The shared kernel, or a task's own, between queries and entries. Without X, among the entries."""
        design, labels = self.machine.design, self.ruler.distinct
        part = self.machine.shared if task is None else self.machine.own[labels.key_at(task)]
        share = design.borrow if task is None else 1 - design.borrow
        if part is None or not share:
            return np.zeros((len(entries if X is None else X), len(entries)))
        rows, search_map = (
            self.ruler.stored_columns(labels.rows[entries]),
            self.ruler.predictor.search_map(task),
        )
        centre = search_map.centre(few_of(rows))
        z = search_map.apply(rows, None, centre, self.threads)
        queries = z if X is None else search_map.apply(X, None, centre, self.threads)
        squares = squares_between(queries, z, self.threads)
        return _kernels.decay(squares, design.takes_root, part.rate, design.height(share), self.threads)

    def _tasks_of(self, entries: Array) -> Array:
        return np.searchsorted(self.ruler.distinct.task_start, entries, side="right") - 1

    def _weights_of(self, entries: Array) -> Array:
        assert self.ruler.distinct.weights is not None
        return self.ruler.distinct.weights[entries]

    def _factor(self, entries: Array) -> Array:
        system = self._kernel(None, None, entries)
        for task, own in group_rows(self._tasks_of(entries)):
            system[np.ix_(own, own)] += self._kernel(task, None, entries[own]) + INTERCEPT
        system.flat[:: len(system) + 1] += self.machine.design.ridge / self._weights_of(entries)
        return factored(system, self.threads)

    def _shares(self, X: Array, task: int | None, entries: Array, factor: Array) -> Array:
        values, weights = self._kernel(None, X, entries), self._weights_of(entries)
        if task is not None and len(own := np.flatnonzero(self._tasks_of(entries) == task)):
            values[:, own] += self._kernel(task, X, entries[own]) + INTERCEPT
        shares = solve_factored(factor, values.T).T
        # The machine fits what the classes' base rates leave, and all rows have a part in those.
        return shares + (1 - shares.sum(axis=1, keepdims=True)) * (weights / weights.sum())
