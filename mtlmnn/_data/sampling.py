"""Samples of labelled rows in which no class goes missing."""

import numpy as np

from .._utils.arrays import Array


def sample_by_class(codes: Array, count: int, power: float = 1.0) -> Array:
    """`count` ascending places in `codes`, or all. A class's share follows its size to this `power`.

    The draw is always the same, so that a model depends on its settings and its rows alone.
    """
    if len(codes) <= count:
        return np.arange(len(codes))
    generator = np.random.default_rng(0)
    shuffled = generator.permutation(len(codes))
    order = shuffled[np.argsort(codes[shuffled], kind="stable")]
    _, starts, sizes = np.unique(codes[order], return_index=True, return_counts=True)
    rank = np.arange(len(codes)) - np.repeat(starts, sizes)
    urgency = rank / np.repeat(sizes**power, sizes) + 1e-9 * generator.random(len(codes))
    return np.sort(order[np.argpartition(urgency, count)[:count]])
