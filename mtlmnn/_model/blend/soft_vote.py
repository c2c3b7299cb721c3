"""A vote in which rows fade with distance, and other tasks' rows count by a weight."""

import numpy as np

from ... import _kernels
from ..._system.arrays import Array
from .recipe import Member
from .ruler import Ruler

_OWN_ROWS = 32
_POOLED_ROWS = 64
# The bandwidth is in squared distances to this neighbour, so that it follows the rows' density.
_YARDSTICK = 4


def soft_vote(member: Member, ruler: Ruler, task: int | None, X: Array, picked: Array, threads: int) -> Array:
    """Each class's share of the vote."""
    labels = ruler.distinct
    own = labels.rows[:0] if task is None else labels.rows_of(task)
    found = [ruler.around(task, X, picked, _OWN_ROWS, False, threads)] if len(own) else []
    if len(own) == 0 or (member.borrow and len(own) < len(labels.rows)):
        pooled = ruler.around(task, X, picked, _POOLED_ROWS, True, threads)
        if len(own):
            is_own = own[np.searchsorted(own, pooled.rows).clip(max=len(own) - 1)] == pooled.rows
            squares = np.where(is_own, np.inf, pooled.squares)
            pooled = pooled._replace(squares=squares, weights=member.borrow * pooled.weights)
        found.append(pooled)
    squares, _, codes, weights = map(np.hstack, zip(*found, strict=True))
    place = min(_YARDSTICK, len(labels.rows) if len(found) > 1 else squares.shape[1]) - 1
    yardstick = np.partition(squares, place, axis=1)[:, place, None]
    nearest = squares.min(axis=1, keepdims=True)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        excess = np.where(squares == nearest, 0, (squares - nearest) / yardstick)
    weights *= _kernels.decay(excess, False, 1 / member.bandwidth, 1, threads)
    n_classes = len(labels.classes[labels.column(task)])
    cells = codes + n_classes * np.arange(len(picked))[:, None]
    votes = np.bincount(cells.ravel(), weights.ravel(), len(picked) * n_classes).reshape(-1, n_classes)
    return votes / votes.sum(axis=1, keepdims=True)
