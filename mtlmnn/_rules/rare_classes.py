"""Finding classes that have too few rows for validation to vouch for them.

A rule that is tuned on the larger classes may smooth such a class away. So a query whose nearest row is of
such a class gives it the share 1 - (that row's distance / the distance of the next class)**2 outright, up to
0.95.
"""

import numpy as np

from .._data.labels import Labels
from .._metric.index import Queries
from .._utils.arrays import Array
from .base import ScalingParams

# A learned metric may have discarded the directions that set such a class apart.
SCALING = ScalingParams("auto", 0)
# A rare class has at most the first number of rows, and a quarter as many as the largest. Small classes are
# not rare once they give the second number of validation rows between them. Both were chosen by judgement.
_MAX_ROWS, _ENOUGH_ROWS = 9, 30


def rare_class_rows(labels: Labels) -> int:
    """Return the number of rows up to which a class is rare, among classes like these."""
    sizes = np.unique(labels.class_of_entry, return_counts=True)[1]
    # A class of n rows is validated with n - 1 of them or fewer, and so vouches for smaller classes.
    limits = range(1, np.clip(sizes.max() // 4, 1, _MAX_ROWS) + 1)
    return int(sum(sizes[(sizes > 1) & (sizes <= limit + 1)].sum() < _ENOUGH_ROWS for limit in limits))


def with_rare_classes(proba: Array, queries: Queries, max_rows: int, borrows: bool) -> Array:
    """Return the probabilities with those shares given to the classes of at most `max_rows` rows."""
    reference, proba = queries.index.reference, proba.copy()
    entries = reference.distinct.entries_in(reference.labels.column(queries.groups[0][0]))
    is_rare = np.bincount(reference.distinct.codes[entries], minlength=proba.shape[1]) <= max_rows
    for task, rows in queries.groups:
        distances, _, codes, _ = queries.neighbors(task, rows, max_rows + 1, borrows, distinct=True)
        rival = distances[np.arange(len(rows)), (codes != codes[:, :1]).argmax(axis=1)]
        ratios = np.divide(distances[:, 0], rival, out=np.ones(len(rows)), where=rival > 0)
        shares = (1 - ratios**2).clip(max=0.95) * (is_rare * reference.support(task, borrows))[codes[:, 0]]
        proba[rows] *= 1 - shares[:, None]
        proba[rows, codes[:, 0]] += shares
    return proba
