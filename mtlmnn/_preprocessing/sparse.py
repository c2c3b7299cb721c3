"""The units of sparse columns. Nothing is clipped or centred, since that would fill the zeros in."""

import numpy as np

from .._data.sparse_rows import SparseRows, standard_deviations
from .._knn.task_rows import TaskRows
from .._solver.shards.local import column_deviations
from .._utils.arrays import Array
from .column_stats import Profile
from .scalers import ColumnTransform

_SAMPLE_ROWS, _JUDGED_COLUMNS = 512, 1024


def sparse_column_scale(X: SparseRows, rows: Array, transform: ColumnTransform) -> Array:
    """The columns that are set most often are judged as dense ones are, and the others follow them."""
    X, d = X[rows], X.shape[1]
    if transform.name == "standard":
        deviation = standard_deviations(X)
        return 1 / np.where(deviation > 0, deviation, deviation.max() or 1)
    n_set = np.bincount(X.indices, minlength=d)
    judged = np.argsort(-n_set, kind="stable")[:_JUDGED_COLUMNS]
    some = np.sort(np.random.default_rng(0).permutation(len(rows))[:_SAMPLE_ROWS])
    sample = X[some][:, judged].toarray()
    whole = TaskRows(np.arange(len(sample)), np.array([0, len(sample)]))
    own = transform.column_scale(column_deviations(sample, [whole]), Profile.of(sample))
    if np.ptp(own) == 0:
        return np.ones(d)
    spread = np.bincount(X.indices, np.abs(X.data), d) / np.maximum(n_set, 1)
    seen = sample.any(axis=0)
    scale = np.median((own * spread[judged])[seen]) / np.where(spread > 0, spread, spread.max())
    scale[judged[seen]] = own[seen]
    return scale
