"""A search's results, in the shape of scikit-learn's."""

from typing import Any

import numpy as np
from scipy.stats import rankdata

from .._data.values import objects
from .._model.fitted import Tuning
from .._utils.arrays import Array


def report(params: list[dict[str, Any]], scores: Array) -> Tuning:
    """`scores` has a row for each split. Of equal settings the first wins."""
    means = scores.mean(axis=0)
    names = dict.fromkeys(name for point in params for name in point)
    results = {
        "params": params,
        **{f"param_{name}": _column([point.get(name) for point in params]) for name in names},
        **{f"split{number}_test_score": own for number, own in enumerate(scores)},
        "mean_test_score": means,
        "std_test_score": scores.std(axis=0),
        "rank_test_score": rankdata(-means, method="min").astype(np.int32),
    }
    return Tuning(results, int(means.argmax()), params[means.argmax()])


def _column(values: list[Any]) -> Array:
    return np.array(values) if all(map(np.isscalar, values)) else objects(values)
