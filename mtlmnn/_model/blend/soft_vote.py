"""A vote in which rows fade with distance, and other tasks' rows count by a weight."""

from dataclasses import dataclass

import numpy as np

from ... import _kernels
from ..._data.labels import Labels, RowsByTask
from ..._metric.index import Neighbours, Predictor
from ..._metric.metric import Metric
from ..._utils.arrays import Array

_OWN_ROWS = 32
_POOLED_ROWS = 64
# The bandwidth is in squared distances to this neighbour, so that it follows the rows' density.
_YARDSTICK = 4


@dataclass(frozen=True)
class Ballot:
    """For each query, its task's nearest rows and then the other tasks'. An empty place has no weight."""

    excess: Array  # squared distances beyond the nearest row's, in yardsticks
    rows: Array
    codes: Array
    weights: Array
    borrowed: Array  # for each query, whether it has own rows, beside which the others count for less
    n_classes: int

    @classmethod
    def collect(
        cls,
        voters: Predictor,
        metric: Metric,
        labels: Labels,
        X: Array,
        groups: RowsByTask,
        borrows: bool,
        threads: int,
    ) -> "Ballot":
        shape = len(X), _OWN_ROWS + _POOLED_ROWS
        found = Neighbours(
            np.full(shape, np.inf), np.zeros(shape, np.intp), np.zeros(shape, np.int32), np.zeros(shape)
        )

        def search(task: int | None, picked: Array, pooled: bool) -> None:
            first, count = (_OWN_ROWS, _POOLED_ROWS) if pooled else (0, _OWN_ROWS)
            for whole, part in zip(
                found, voters.around(X, picked, task, count, pooled, threads), strict=True
            ):
                whole[picked, first : first + part.shape[1]] = part

        borrowed, alike = np.zeros(len(X), bool), dict[object, RowsByTask]()
        owners: RowsByTask = [
            (task, picked) for task, picked in groups if task is not None and len(labels.rows_of(task))
        ]
        for task, picked in owners:
            search(task, picked, False)
            borrowed[picked] = True
        for task, picked in groups:
            if not borrowed[picked[0]] or (borrows and len(labels.rows_of(task)) < len(labels.rows)):
                alike.setdefault(metric.blocks_of(labels.key_at(task)), []).append((task, picked))
        for same in alike.values():
            search(same[0][0], np.concatenate([picked for _, picked in same]), True)
        for task, picked in owners if alike else ():
            own, rows = labels.rows_of(task), found.rows[picked, _OWN_ROWS:]
            twice = own[own.searchsorted(rows).clip(max=len(own) - 1)] == rows
            found.squares[picked, _OWN_ROWS:] = np.where(twice, np.inf, found.squares[picked, _OWN_ROWS:])
        n_classes = len(labels.classes[labels.column(groups[0][0])])
        return cls(_excess(found.squares), found.rows, found.codes, found.weights, borrowed, n_classes)

    def votes(self, bandwidth: float, borrow: float, threads: int) -> Array:
        """What each of `rows` counts for."""
        weights = self.weights * _kernels.decay(self.excess, False, 1 / bandwidth, 1, threads)
        weights[self.borrowed, _OWN_ROWS:] *= borrow
        return weights

    def shares(self, bandwidth: float, borrow: float, threads: int) -> Array:
        """Each class's share of the vote."""
        weights, n = self.votes(bandwidth, borrow, threads), len(self.codes)
        cells = self.codes + self.n_classes * np.arange(n)[:, None]
        votes = np.bincount(cells.ravel(), weights.ravel(), n * self.n_classes).reshape(n, -1)
        return votes / votes.sum(axis=1, keepdims=True)


def _excess(squares: Array) -> Array:
    nearest = np.sort(squares, axis=1)[:, :_YARDSTICK]
    yardstick = nearest.max(axis=1, keepdims=True, where=nearest < np.inf, initial=0)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return np.where(squares == nearest[:, :1], 0, (squares - nearest[:, :1]) / yardstick)
