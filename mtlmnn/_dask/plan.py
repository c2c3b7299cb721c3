"""Dividing the anchors among workers."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .._utils.arrays import Array

# A split task is held twice, so a cut moves by up to this share of a worker's load to fall between tasks.
_SLACK = 0.05


class Part(NamedTuple):
    """Anchors `begin` to `end` of a task."""

    task: int
    begin: int
    end: int

    def among(self, n_anchors: int) -> Array:
        """Its ascending places. Anchors go by class, and some classes cost more, so it gets some of each."""
        return np.sort(np.random.default_rng(0).permutation(n_anchors)[self.begin : self.end])


def divide(n_anchors: Sequence[int], threads: Sequence[int]) -> list[list[Part]]:
    """Each worker's parts: the tasks stand in a line, which is cut in proportion to the workers' threads."""
    bounds = np.concatenate([[0], np.cumsum(n_anchors)])
    cuts = np.concatenate([[0], np.cumsum(threads)]) * bounds[-1] // sum(threads)
    nearest = bounds[np.abs(bounds - cuts[:, None]).argmin(axis=1)]
    cuts = np.where(np.abs(nearest - cuts) <= _SLACK * np.diff(cuts).min(), nearest, cuts)
    plan = []
    for low, high in pairwise(cuts):
        edges = np.clip(bounds, low, high)
        plan.append(
            [
                Part(int(t), int(edges[t] - bounds[t]), int(edges[t + 1] - bounds[t]))
                for t in np.flatnonzero(np.diff(edges))
            ]
        )
    return plan
