"""How reference rows decide a query's class."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from .._metric.task_index import Queries
from .._utils.arrays import Array


@dataclass(frozen=True)
class Rule:
    name: ClassVar[str]

    n_voters: int
    n_neighbors: int
    push_weight: float

    @property
    def n_nearest(self) -> int:
        """How many neighbours of weight 1 the rule needs. Several rules share one search."""
        return self.n_voters

    def probabilities(self, queries: Queries) -> Array:
        """A row for each query and a column for each class, with a single largest entry in each row."""
        raise NotImplementedError

    def winners(self, queries: Queries) -> Array:
        """The class of each largest entry, which may cost less than all entries do."""
        return best_codes(self.probabilities(queries))


def best_codes(scores: Array) -> Array:
    return scores.argmax(axis=1)


def as_probabilities(scores: Array, preference: Array) -> Array:
    """Among tied classes the first in `preference` wins, and gains a trace so that argmax agrees."""
    everyone = np.arange(len(scores))
    best = scores.max(axis=1, keepdims=True)
    tied = scores >= best * (1 - 1e-12)
    winner = preference[everyone, np.take_along_axis(tied, preference, axis=1).argmax(axis=1)]
    scores[everyone, winner] = best[:, 0] * (1 + 1e-11 * (tied.sum(axis=1) > 1))
    return scores / scores.sum(axis=1, keepdims=True)
